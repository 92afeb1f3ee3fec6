"""The rows of a CSV, a TSV or another text file."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import TextColumn
from symem.data.dialect import Dialect, Head, decode, read_head
from symem.data.header import HEAD_ROWS, Hints, Row, is_comment, numbered_names
from symem.data.numerals import Notation, is_numeral, is_value
from symem.data.table import Table
from symem.errors import DataError
from symem.runtime.layout import Array

HEAD_BYTES = 1 << 20

Parsed = tuple[list[arrow.Text], Any, tuple[str, ...]]  # columns, the line of each row, and notes


@dataclass(frozen=True)
class Body:
    """Some or all of the rows below the header."""

    head: Head
    lines_above: int
    skipped: int = 0  # how many of those lines come with the rows
    ends_file: bool = True

    def table(self, content: bytes, notations: list[Notation]) -> Table:
        header, source = self.head.header, self.head.source
        cells, lines, notes = (
            self._parse_regular(content)
            or self._parse_regular((text := decode(content[:], source)).encode())
            or self._parse_irregular(text)
        )
        table = header.table(source, "line", list(map(TextColumn, cells, notations)), lines)
        frame = partial(arrow.table_of_text, header.names or numbered_names(len(cells)), cells)
        return replace(table, frame=frame, notes=table.notes + notes)

    def _parse_regular(self, content: bytes) -> Parsed | None:
        """By Arrow, if each line is a row in UTF-8. It knows no padding, and lets a faulty quote pass."""
        from pyarrow import ArrowInvalid, csv

        between, names = self.head.dialect.separator, numbered_names(self.head.width)
        letters = np.frombuffer(content, np.uint8)
        if content.find(b"\0") >= 0 or (
            content.find(b'"') >= 0 and not _quotes_enclose_cells(letters, between)
        ):
            return None
        parts = np.array_split(letters, len(letters) >> 20 or 1)
        lines = sum(np.count_nonzero(part == ord("\n")) for part in parts) + (content[-1:] != b"\n")
        block = min(max(len(names) << 13, 4 << 20), 1 << 30)
        with suppress(ArrowInvalid):
            cells = csv.read_csv(
                arrow.reader_of_copy(content),
                csv.ReadOptions(column_names=names, skip_rows=self.skipped, block_size=block),
                csv.ParseOptions(delimiter=between, ignore_empty_lines=len(names) > 1),
                csv.ConvertOptions(column_types=dict.fromkeys(names, "string")),
            )
            is_padded = between == " " and any(arrow.is_blank(column).any() for column in cells.columns)
            if self.skipped + len(cells) == lines and not is_padded:
                return cells.columns, range(self.lines_above + 1, self.lines_above + 1 + len(cells)), ()
        return None

    def _parse_irregular(self, text: str) -> Parsed:
        """Row by row. A line with too few or too many cells must be empty, a comment or a footnote."""
        import pyarrow.compute as pc

        dialect, source, width = self.head.dialect, self.head.source, self.head.width
        dialect = (
            Dialect.of(text, dialect.separator) if dialect.escape == '"' else dialect
        )  # it may show late
        rows, lines, line, whole = [], [], self.lines_above + 1, re.compile(dialect.row)
        odd: list[tuple[int, Row]] = []
        for record in dialect.records("".join(text.split("\n", self.skipped)[self.skipped :])):
            if '"' in record and not whole.fullmatch(record):
                cause = f"line {line} of {source} opens a quote that is not closed where its cell ends"
                raise DataError(cause, 'close it, and write a quote inside quotes as ""')
            row = dialect.split(record)
            is_blank = not "".join(row).strip()
            if len(row) >= width and not any(row[width:]):
                if odd and not is_blank:
                    raise self._ragged(*odd[0])
                rows.append(
                    "\0".join(row)
                )  # no text has it; a string for each cell would take far more memory
                lines.append(line)
            elif not is_blank and not is_comment(row):
                odd.append((line, row))
            line += record.count("\n")
        if odd and not (
            self.ends_file and len(odd) < HEAD_ROWS and all(self._is_note(row) for _, row in odd)
        ):
            raise self._ragged(*odd[0])
        cells = pc.split_pattern(arrow.to_text(rows, "large_string"), "\0")
        columns = [pc.list_flatten(pc.list_slice(cells, at, at + 1)).cast("string") for at in range(width)]
        notes = tuple(f"The footnote in line {at} of {source} was left out." for at, _ in odd[:1])
        return columns, np.array(lines), notes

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


def _quotes_enclose_cells(letters: Array, separator: str) -> bool:
    quotes = np.flatnonzero(letters == ord('"'))
    outside = letters.take(np.append(quotes[::2] - 1, quotes[1::2] + 1), mode="clip")
    return len(quotes) % 2 == 0 and not outside.tobytes().translate(None, f'{separator}"\r\n'.encode())


def read_delimited(source: str, content: bytes, hints: Hints) -> Table:
    end = (
        None if b"\0" in content[:HEAD_BYTES] else content.find(b"\n", HEAD_BYTES) + 1 or None
    )  # UTF-16 is not cut
    head = read_head(source, decode(content[:end], source), hints)
    lines = head.above.count("\n")
    return Body(head, lines, lines).table(content, head.notations)
