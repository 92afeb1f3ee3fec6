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
DECIMAL_COMMA = r"(?m)(?:(?<=[;|\t])|^)([^,;|\t\n]*\d),(?=[\d.]+(?:[eE][-+]?\d+)?(?:[;|\t]|$))"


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
        cell = rf' *+(?:{self.quoted}(?:(?!{between}) )*+|(?!")[^{between}\r\n]*+)'
        return rf"{cell}(?:{between}{cell})*+(?:\r?\n|\r(?=[^\n]))"

    def records(self, text: str) -> Iterator[str]:
        """Each row with its line end. A quote that stays open takes no further line."""
        ended = text if text[-1:] in "\n" else f"{text}\n"
        return (match[0] for match in re.finditer(rf"{self.row}|.+\n", ended))

    def without_padding(self, text: str) -> str:
        """DuckDB takes each space for a separator, and a quote after two spaces for a letter."""
        start = rf"(?<![^{re.escape(self.separator)}\n])"
        if self.separator == " " and (
            " " in (text[:1], text[-1:]) or any(pad in text for pad in ("  ", " \n", "\n "))
        ):
            return re.sub(rf"(?m){start}({self.quoted})|{start} +| +$", r"\1", text)
        return re.sub(rf"{start} *({self.quoted})", r"\1", text) if '"' in text and '  "' in text else text

    def split(self, record: str) -> list[str]:
        """The cells of one row, which may be a title or a note: DuckDB reads only rows of one length."""
        line, between = self.without_padding(record).removesuffix("\n"), re.escape(self.separator)
        if '"' not in line:
            return line.split(self.separator)
        cells = re.findall(rf"(?:^|{between})(?: *({self.quoted}))?([^{between}]*)", line)
        return [quoted[1:-1].replace(f'{self.escape}"', '"') + rest for quoted, rest in cells]

    def parse(self, text: str, width: int) -> Any:
        """A pyarrow.Table of the rows that have `width` cells."""
        with _as_file(self.without_padding(text)) as path:
            size = path.stat().st_size + 64  # a row that is longer than a buffer would be dropped
            options = {"max_line_size": size, "buffer_size": size, "parallel": False, "ignore_errors": True}
            return self._read(path, ["VARCHAR"] * width, "", options)

    def parse_file(self, path: Path, numeric: Sequence[bool], has_header: bool, gap: str) -> Any:
        """A pyarrow.Table with numbers in the `numeric` columns, or None if any row or cell is irregular."""
        import duckdb

        types = ["DOUBLE" if each else "VARCHAR" for each in numeric]
        with suppress(
            duckdb.InvalidInputException, duckdb.ConversionException, duckdb.NotImplementedException
        ):
            return self._read(path, types, gap, {"header": has_header})

    def _read(self, path: Path, types: list[str], gap: str, options: dict[str, Any]) -> Any:
        """A cell that is `gap` is null among numbers only."""
        columns = {f"c{position}": kind for position, kind in enumerate(types)}
        cells = ", ".join(
            f"ifnull({name}, '{gap}')" if columns[name] == "VARCHAR" else name for name in columns
        )
        dialect = {"delim": self.separator, "quote": '"', "escape": self.escape, "nullstr": gap}
        fixed = {"auto_detect": False, "header": False, "hive_partitioning": False, "compression": "none"}
        return _query(f"{cells} FROM read_csv", path, {"columns": columns} | dialect | fixed | options)


def sniff_separator(lines: Sequence[str]) -> str:
    """A comma, a semicolon, a tab or a bar. A title as the first line would mislead it."""
    import duckdb

    sample = re.sub(r'"[^"\n]*"', "q", "\n".join(lines))  # a faulty quote is for the parser to report
    sample = re.sub(DECIMAL_COMMA, r"\1.", sample)  # or it would take 1,5;2,5 for three cells
    starts = re.findall(r"(?m)^(?!#)(?:[^,;|\t\n]*[,;|\t]?){200}", sample)  # each cell costs it much memory
    sample = "".join(f"{line}\n" for line in starts if line.strip() and '"' not in line)
    options = {"quote": "", "ignore_errors": True, "all_varchar": True, "comment": ""}
    with _as_file(sample) as path, suppress(duckdb.InvalidInputException):
        return _query("Delimiter FROM sniff_csv", path, options)[0][0].as_py()
    return ","  # the parser will give the place of the fault


def _query(call: str, path: Path, options: dict[str, Any]) -> Any:
    import duckdb

    arguments = ", ".join(f"{name} = ${name}" for name in options)
    try:
        with _database(os.getpid()).cursor() as cursor:
            rows = cursor.sql(f"SELECT {call}($path, {arguments})", params={"path": str(path), **options})
            return rows.to_arrow_table()
    except duckdb.OutOfMemoryException:
        raise MemoryError("the cells of a text file do not fit") from None


@cache
def _database(process: int) -> Any:
    """One for each process, since its threads do not survive a fork."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


@contextmanager
def _as_file(text: str) -> Iterator[Path]:
    handle, name = mkstemp(prefix="symem-")
    try:
        with open(handle, "wb") as file:
            file.write(text.encode())
        yield Path(name)
    finally:
        os.unlink(name)
