"""DuckDB's CSV reader: it finds the separator of a text, and splits it into cells."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkstemp
from typing import Any

SEPARATORS = {"tab": "\t", "space": " ", "none": "\x1f"}  # by name; no text has the last
DECIMAL_COMMA = r"(?m)(?:(?<=[;|\t])|^)([^,;|\t\n]*\d),(?=\d+(?:[eE][-+]?\d+)?(?:[;|\t]|$))"


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str = '"'  # before a quote inside quotes; R's write.table has a backslash

    @classmethod
    def of(cls, text: str, separator: str) -> Dialect:
        """If quotes are doubled, only a quote or the end of a cell can follow a backslash and a quote."""
        after = '\n"' + separator.strip(" ")
        return cls(separator, "\\" if re.search(rf'\\"[^{re.escape(after)}]', text) else '"')

    @property
    def quoted(self) -> str:
        """The pattern of a cell in quotes."""
        return r'"(?:[^"]++|"")*+"' if self.escape == '"' else r'"(?:[^"\\]++|\\.|\\\n)*+"'

    @property
    def row(self) -> str:
        """The pattern of a row with its line end. A line that ends inside quotes does not end a row."""
        between = re.escape(self.separator)
        cell = rf' *+(?:{self.quoted}|(?!"))[^{between}\r\n]*+'
        return rf"{cell}(?:{between}{cell})*+(?:\r?\n|\r(?=[^\n]))"

    def records(self, text: str) -> Iterator[str]:
        """Each row with its line end. A quote that stays open takes no further line."""
        ended = text if text[-1:] in "\n" else f"{text}\n"
        return (match[0] for match in re.finditer(rf"{self.row}|.+\n", ended))

    def without_padding(self, text: str) -> str:
        """DuckDB takes each space for a separator, and a quote after two spaces for a letter."""
        start = rf"(?<![^{re.escape(self.separator)}\n])"
        if self.separator == " " and (text[:1] == " " or any(pad in text for pad in ("  ", " \n", "\n "))):
            return re.sub(rf"(?m){start}({self.quoted})|{start} +| +$", r"\1", text)
        return re.sub(rf"{start} *({self.quoted})", r"\1", text) if '  "' in text else text

    def split(self, records: Sequence[str]) -> list[list[str]]:
        """The cells of a few rows, of any lengths."""
        # Each row gets its number as a first cell, so that an empty one is not skipped.
        lines = [self.without_padding(record).removesuffix("\n") for record in records]
        text = "".join(f"{number}{self.separator}{line}\n" for number, line in enumerate(lines))
        types = ["VARCHAR"] * (max(line.count(self.separator) for line in lines) + 2)
        # Only the cells that a row lacks are null, since no cell is two line ends.
        options = {"null_padding": True, "nullstr": "\n\n", "strict_mode": False, "ignore_errors": True}
        with _cursor() as cursor, _as_file(text) as path:
            found = self._read(cursor, path, types, "*", options | _in_one_buffer(path)).fetchall()
        rows = {number: [cell for cell in cells if cell is not None] for number, *cells in found}
        return [rows.get(str(number), [line]) for number, line in enumerate(lines)]

    def parse(self, text: str, width: int) -> tuple[Any, dict[str, str]]:
        """A pyarrow.Table of the rows that have `width` cells, and the fault of any other by its text."""
        faults = "SELECT csv_line, error_type::VARCHAR FROM reject_errors ORDER BY line, error_type"
        with _cursor() as cursor, _as_file(self.without_padding(text)) as path:
            options = _in_one_buffer(path)
            options |= {"store_rejects": True, "rejects_line_size_limit": options["max_line_size"]}
            cells = self._read(cursor, path, ["VARCHAR"] * width, "ifnull(COLUMNS(*), '')", options)
            return cells.to_arrow_table(), {
                row.strip("\n"): kind for row, kind in cursor.sql(faults).fetchall()
            }

    def parse_file(self, path: Path, numeric: Sequence[bool], has_header: bool, gap: str) -> Any:
        """A pyarrow.Table with numbers in the `numeric` columns, or None if any row or cell is irregular."""
        import duckdb

        types = ["DOUBLE" if each else "VARCHAR" for each in numeric]
        cells = ", ".join(f"ifnull(c{at}, '{'nan' if each else gap}')" for at, each in enumerate(numeric))
        options = {"header": has_header, "nullstr": gap}
        with _cursor() as cursor:
            try:
                return self._read(cursor, path, types, cells, options).to_arrow_table()
            except (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.NotImplementedException):
                return None

    def _read(self, cursor: Any, path: Path, types: list[str], cells: str, options: dict[str, Any]) -> Any:
        columns = {f"c{position}": kind for position, kind in enumerate(types)}
        dialect = {"delim": self.separator, "quote": '"', "escape": self.escape}
        fixed = {"auto_detect": False, "header": False, "hive_partitioning": False, "compression": "none"}
        return _query(cursor, cells, "read_csv", path, {"columns": columns} | dialect | fixed | options)


def sniff_separator(lines: Sequence[str]) -> str:
    """A comma, a semicolon, a tab or a bar. A title as the first line would mislead it."""
    import duckdb

    rows = (line for line in lines if line.strip() and line[0] != "#" and not line.count('"') % 2)
    sample = "".join(f"{line}\n" for line in rows)
    sample = re.sub(DECIMAL_COMMA, r"\1.", sample)  # or it would take 1,5;2,5 for three cells
    options = {"quote": '"', "ignore_errors": True, "all_varchar": True, "comment": ""}
    with _cursor() as cursor, _as_file(sample) as path, suppress(duckdb.InvalidInputException):
        return _query(cursor, "Delimiter", "sniff_csv", path, options).fetchall()[0][0]
    return ","  # the parser will give the place of the fault


def _in_one_buffer(path: Path) -> dict[str, Any]:
    """Of a faulty row that crosses the end of a buffer, DuckDB may keep no record."""
    size = path.stat().st_size + 64
    return {"max_line_size": size, "buffer_size": size, "parallel": False}


def _query(cursor: Any, cells: str, function: str, path: Path, options: dict[str, Any]) -> Any:
    arguments = ", ".join(f"{name} = ${name}" for name in options)
    return cursor.sql(
        f"SELECT {cells} FROM {function}($path, {arguments})", params={"path": str(path), **options}
    )


@cache
def _database(process: int) -> Any:
    """One for each process, since its threads do not survive a fork."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


def _cursor() -> Any:
    return _database(os.getpid()).cursor()


@contextmanager
def _as_file(text: str) -> Iterator[Path]:
    handle, name = mkstemp(prefix="symem-")
    try:
        with open(handle, "wb") as file:
            file.write(text.encode())
        yield Path(name)
    finally:
        os.unlink(name)
