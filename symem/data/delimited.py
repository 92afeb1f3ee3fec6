"""The rows of a CSV, a TSV or another text file."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import TextColumn
from symem.data.dialect import FURTHER_LINES, HEAD_LETTERS, Head, decode, read_head, records
from symem.data.header import HEAD_ROWS, Hints, Row, is_comment, numbered_names
from symem.data.numerals import Notation, is_numeral, is_value
from symem.data.table import Table
from symem.errors import DataError
from symem.runtime.layout import Array

HEAD = re.compile(rb"(?s).{%d}(?:[^\n]*+\n){%d}" % (4 * HEAD_LETTERS, FURTHER_LINES + 1))
GAPS = ["", "NA"]  # the usual ones; with any other, numbers are parsed from their text
NEWLINE, QUOTE = b'\n"'

Content = Callable[[], Any]  # gives the bytes as a pyarrow.Buffer, as often as they are needed
Parsed = tuple[list[Any], Any, tuple[str, ...]]  # columns, the line of each row, and notes


@dataclass(frozen=True)
class Body:
    """Some or all of the rows below the header."""

    head: Head
    content: Content
    notations: list[Notation]
    lines_above: int
    skipped: int = 0  # how many of those lines come with the rows
    ends_file: bool = True

    def table(self) -> Table:
        """Plain numbers go straight to float64. Their text, as for a message, takes a second parse."""
        parsed, lines, notes = self._parse(as_numbers=True)
        again = replace(self)  # whose cache goes with the table
        columns = [
            TextColumn(cells, notation)
            if cells.type == "string"
            else TextColumn(partial(again._column, at), notation, cells)
            for at, (cells, notation) in enumerate(zip(parsed, self.notations, strict=True))
        ]
        table = self.head.header.table(self.head.source, "line", columns, lines)
        return replace(table, frame=self._frame, notes=table.notes + notes)

    @cached_property
    def _text(self) -> list[arrow.Text]:
        return self._parse()[0]

    def _column(self, at: int) -> arrow.Text:
        return self._text[at]

    def _frame(self) -> Any:
        names = self.head.header.names or numbered_names(self.head.width)
        return arrow.table_of_text(names, self._parse()[0])

    def _parse(self, as_numbers: bool = False) -> Parsed:
        content = self.content()
        if parsed := (as_numbers and self._parse_regular(content, True)) or self._parse_regular(
            content, False
        ):
            return parsed
        text = decode(content.to_pybytes(), self.head.source)
        return self._parse_regular(arrow.buffer_of(text.encode()), False) or self._parse_irregular(text)

    def _parse_regular(self, content: Any, as_numbers: bool) -> Parsed | None:
        """By Arrow, if each line is a row in UTF-8. It knows no padding, and lets a faulty quote pass."""
        import pyarrow as pa
        from pyarrow import csv

        between, names = self.head.separator, numbered_names(self.head.width)
        letters = np.frombuffer(content, np.uint8)
        newlines, quotes, nuls = count_letters(letters, [NEWLINE, QUOTE, 0])
        if nuls or (quotes and not quotes_enclose_cells(letters, between)):
            return None
        mark = "." if any(each.is_decimal(".") for each in self.notations) else ","
        are_plain = (as_numbers and each.is_plain and each.is_decimal(mark) for each in self.notations)
        kinds = ["float64" if is_plain else "string" for is_plain in are_plain]
        block = min(max(len(names) << 13, 4 << 20), 1 << 30)
        with suppress(pa.ArrowInvalid):
            cells = csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(column_names=names, skip_rows=self.skipped, block_size=block),
                csv.ParseOptions(
                    delimiter=between, quote_char=quotes > 0 and '"', ignore_empty_lines=len(names) > 1
                ),
                csv.ConvertOptions(
                    column_types=dict(zip(names, kinds, strict=True)),
                    null_values=GAPS,
                    decimal_point=mark,
                ),
            )
            first, count = self.lines_above + 1, newlines + int(letters[-1] != NEWLINE) - self.skipped
            lines: Any = range(first, first + count)
            if count > len(cells):
                lines = first + _filled_lines(letters, self.skipped)
            is_padded = between == " " and any(arrow.is_blank(column).any() for column in cells.columns)
            if len(lines) == len(cells) and not is_padded:
                return cells.columns, lines, ()
        return None

    def _parse_irregular(self, text: str) -> Parsed:
        """Row by row. A line with too few or too many cells must be empty, a comment or a footnote."""
        import pyarrow.compute as pc

        source, width, line = self.head.source, self.head.width, self.lines_above + 1
        text = "".join(text.split("\n", self.skipped)[self.skipped :])
        rows, lines = [], []
        odd: list[tuple[int, Row]] = []
        try:
            for end, row in records(text, self.head.separator, strict=True):
                if len(row) >= width and not any(row[width:]):
                    if odd and "".join(row).strip():
                        raise self._ragged(*odd[0])
                    rows.append("\0".join(row))  # a string for each cell would take far more memory
                    lines.append(line)
                elif "".join(row).strip() and not is_comment(row):
                    odd.append((line, row))
                line = self.lines_above + 1 + end
        except csv.Error:
            cause = f"line {line} of {source} opens a quote that is not closed where its cell ends"
            raise DataError(cause, 'close it, and write a quote inside quotes as ""') from None
        if odd and not (self.ends_file and len(odd) < HEAD_ROWS and all(self._is_note(r) for _, r in odd)):
            raise self._ragged(*odd[0])
        cells = pc.split_pattern(arrow.to_text(rows, "large_string"), "\0")
        columns = [pc.list_flatten(pc.list_slice(cells, at, at + 1)).cast("string") for at in range(width)]
        notes = tuple(f"The footnote in line {at} of {source} was left out." for at, _ in odd[:1])
        return columns, np.array(lines), notes

    def _is_note(self, row: Row) -> bool:
        """It has words and no numbers, and too few cells, unless each of its words is one."""
        may_be_long = self.head.separator == " " and any(map(is_numeral, chain(*self.head.rows[:1])))
        cells = [cell.strip() for cell in row]
        are_words = not any(map(is_numeral, cells)) and not all(map(is_value, cells))
        return are_words and (may_be_long or len(row) < self.head.width)

    def _ragged(self, line: int, row: Row) -> DataError:
        return DataError(
            f"line {line} of {self.head.source} should have {self.head.width} cells, but has {len(row)}",
            "give each row a cell for each column, and put quotes round a cell that holds the separator;"
            " if the rows are right, give --separator or --header",
        )


def count_letters(letters: Array, wanted: list[int]) -> list[int]:
    """In parts that stay in the processor's cache."""
    parts = np.array_split(letters, len(letters) >> 18 or 1)
    return np.sum([[np.count_nonzero(part == each) for each in wanted] for part in parts], axis=0).tolist()


def _filled_lines(letters: Array, skipped: int) -> Array:
    """The numbers of those that are not empty, counting from 0 below the skipped ones."""
    starts = np.append(0, np.flatnonzero(letters[:-1] == NEWLINE) + 1)[skipped:]
    return np.flatnonzero(~np.isin(letters[starts], list(b"\r\n")))


def quotes_enclose_cells(letters: Array, separator: str) -> bool:
    quotes = np.flatnonzero(letters == QUOTE)
    outside = letters.take(np.append(quotes[::2] - 1, quotes[1::2] + 1), mode="clip")
    return len(quotes) % 2 == 0 and not outside.tobytes().translate(None, f'{separator}"\r\n'.encode())


def notations_of(head: Head, hints: Hints) -> list[Notation]:
    columns = [{cell for row in head.rows for cell in row[at : at + 1]} for at in range(head.width)]
    notations = Notation.of_columns(columns, head.separator, hints.decimal)
    pairs = zip(notations, columns, strict=True)
    return [replace(each, is_plain=_are_plain(cells, each, hints)) for each, cells in pairs]


def _are_plain(cells: set[str], notation: Notation, hints: Hints) -> bool:
    """Whether they are numbers as Arrow reads them. Whole ones may be labels, of which 007 is not 7."""
    mark, text = "." if notation.is_decimal(".") else ",", "".join(cells.difference(GAPS))
    return bool(text) and not text.strip(f"0123456789eE+-{mark}") and (mark in text or not hints.has_labels)


def read_delimited(source: str, content: Content, hints: Hints) -> Table:
    whole = content()
    start = HEAD.match(whole)
    is_cut = start and b"\0" not in start[0]  # UTF-16 cannot be cut at a byte
    head = read_head(source, decode(start[0] if start and is_cut else whole.to_pybytes(), source), hints)
    return Body(head, content, notations_of(head, hints), len(head.above), len(head.above)).table()
