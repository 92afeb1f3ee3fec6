"""The rows of a CSV, a TSV or another text file."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import TextColumn
from symem.data.header import HEAD_ROWS, Hints, Row, is_comment
from symem.data.numerals import Notation, is_numeral, is_value
from symem.data.table import Table, text_table
from symem.data.text import decode, open_bytes
from symem.data.text_head import HEAD_LETTERS, Head, read_head
from symem.errors import DataError

PLAIN_NUMBER = re.compile(r"(-?\d+(\.\d+)?([eE][-+]?\d+)?|NA|NaN|nan)?")


@dataclass(frozen=True)
class Body:
    """Some or all of the rows below the header. Their text is fetched whenever it is needed."""

    head: Head
    text: Callable[[], str]
    lines_above: int
    ends_file: bool = True

    def table(self, notations: list[Notation]) -> Table:
        cells, _, notes = self._parse()
        return self.table_of(list(map(TextColumn, cells.columns, notations)), notes)

    def table_of(self, columns: list[TextColumn], notes: tuple[str, ...] = ()) -> Table:
        header, source = self.head.header, self.head.source
        table = text_table(source, header.names, columns, self.place, header.notes(source, "line") + notes)
        return replace(table, index_names=("0",)) if header.has_row_names else table

    def column(self, position: int) -> arrow.Text:
        return self._cells.column(position)

    def place(self, row: int) -> str:
        return f"line {self._parse()[1][row]} of {self.head.source}"

    @cached_property
    def _cells(self) -> Any:
        return self._parse()[0]

    def _parse(self) -> tuple[Any, Sequence[int], tuple[str, ...]]:
        """The cells, the line of each row, and a note on footnotes. Other lines must be empty or comments."""
        text, line = self.text(), self.lines_above + 1
        dialect, source, width = self.head.dialect, self.head.source, self.head.width
        cells = dialect.parse(text, width)
        if len(cells) == text.count("\n") + (text[-1:] not in "\n"):
            return cells, range(line, line + len(cells)), ()
        lines, whole = [], re.compile(dialect.row)
        odd: list[tuple[int, Row]] = []  # with too few or too many cells
        for record in dialect.records(dialect.without_padding(text)):
            if '"' in record and not whole.fullmatch(record):
                cause = f"line {line} of {source} opens a quote that is not closed where its cell ends"
                raise DataError(cause, 'close it, and write a quote inside quotes as ""')
            row = dialect.split(record)
            is_blank = not "".join(row).strip()
            if len(row) >= width and not any(row[width:]):
                if odd and not is_blank:
                    raise self._ragged(*odd[0])
                lines.append(line)
            elif not is_blank and not is_comment(row):
                odd.append((line, row))
            line += record.count("\n")
        if odd and not (
            self.ends_file and len(odd) < HEAD_ROWS and all(self._is_note(row) for _, row in odd)
        ):
            raise self._ragged(*odd[0])
        if len(lines) != len(cells):
            raise DataError(f"the rows of {source} cannot be told apart", "check its quotes")
        return (
            cells,
            lines,
            tuple(f"The footnote in line {at} of {source} was left out." for at, _ in odd[:1]),
        )

    def _is_note(self, row: Row) -> bool:
        """It has words and no numbers, and too few cells, unless each of its words is one."""
        may_be_long = self.head.dialect.separator == " " and any(map(is_numeral, self.head.rows[0]))
        cells = [cell.strip() for cell in row]
        are_words = not any(map(is_numeral, cells)) and not all(map(is_value, cells))
        return are_words and (may_be_long or len(row) < self.head.width)

    def _ragged(self, line: int, row: Row) -> DataError:
        return DataError(
            f"line {line} of {self.head.source} should have {self.head.width} cells, but has {len(row)}",
            "give each row a cell for each column, and put quotes round a cell that holds the separator;"
            " if the rows are right, give --separator or --header",
        )


def read_delimited(source: str, content: bytes, hints: Hints) -> Table:
    text = decode(content, source)
    head = read_head(source, text, hints)
    return Body(head, partial(str, text[len(head.above) :]), head.above.count("\n")).table(head.notations)


def read_in_place(path: Path, hints: Hints) -> Table | None:
    """A short cut for a large file that is just a header and rows. Its numbers never become text."""
    with open_bytes(path) as stream:
        start = stream.read(HEAD_LETTERS) + stream.readline()
    if b"\0" in start or glob.has_magic(str(file := path.resolve())):
        return None
    head = read_head(str(path), text := decode(start, str(path)), hints)
    lines_above = head.above.count("\n")
    if lines_above != bool(head.header.names) or head.dialect.without_padding(text) != text:
        return None
    numeric = list(map(partial(_is_numeric, hints), head.columns, head.notations))
    gap = "NA" if any("NA" in cells for cells in head.columns) else ""  # as R writes one
    cells = head.dialect.parse_file(file, numeric, bool(lines_above), gap)
    if cells is None or lines_above + len(cells) != _count_lines(file):
        return None
    body = Body(head, partial(_text_again, file, _stamp(file), len(head.above)), lines_above)
    return body.table_of([
        TextColumn(partial(body.column, at), notation, arrow.to_numpy(cells[at]))
        if numeric[at] else TextColumn(cells[at], notation)
        for at, notation in enumerate(head.notations)
    ])  # fmt: skip


def _is_numeric(hints: Hints, cells: set[str], notation: Notation) -> bool:
    return (
        all(map(PLAIN_NUMBER.fullmatch, cells))
        and notation.is_decimal(".")
        and not (hints.has_labels and "." not in "".join(cells))
    )


def _count_lines(path: Path) -> int:
    count, last = 0, b""
    with open_bytes(path) as stream:
        for last in iter(partial(stream.read, HEAD_LETTERS), b""):
            count += int(np.count_nonzero(np.frombuffer(last, np.uint8) == ord("\n")))
    return count + (last[-1:] != b"\n")


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _text_again(path: Path, stamp: tuple[int, int] | None, start: int) -> str:
    if _stamp(path) != stamp:
        raise DataError(f"{path} has changed since it was read", "pass the data again")
    with open_bytes(path) as stream:
        return decode(stream.read(), str(path))[start:]
