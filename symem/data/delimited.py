"""CSV, TSV and other text files with a row on each line."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from symem.data import arrow
from symem.data.header import (
    HEAD_ROWS,
    Hints,
    Row,
    extent,
    find_header,
    is_comment,
    numbered_names,
    text_table,
)
from symem.data.numerals import Notation, marks_that_fit
from symem.data.table import Table
from symem.errors import DataError

SEPARATORS = "\t;,| "  # where a header has several, the first is taken: a name may well hold a comma
NO_SEPARATOR = "\x1f"  # of a file with one column
END = "\uffff"  # no character; read after the last line, it shows whether a quote is still open
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
BLOCK_BYTES = 1 << 22  # Arrow needs a whole row in each block


@dataclass(frozen=True)
class DelimitedFile:
    """The rows below the header, and how to split them."""

    source: str
    body: bytes  # in UTF-8
    lines_above: int
    separator: str
    names: Row

    def read(self) -> Any:
        """A pyarrow.Table of strings, whose columns are numbered since names may repeat."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        positions = numbered_names(len(self.names))
        if self._suits_arrow():
            with suppress(pa.ArrowInvalid):  # rows of unequal length, which `records` sorts out
                return arrow_csv.read_csv(
                    arrow.reader_of_copy(self.body),
                    arrow_csv.ReadOptions(column_names=positions, block_size=BLOCK_BYTES),
                    arrow_csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=b'"' in self.body,
                        ignore_empty_lines=len(positions) > 1,
                    ),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
                )
        columns = zip(positions, *(row for _, row in self.records()), strict=True)
        return pa.table({position: arrow.to_text(cells) for position, *cells in columns})

    def table(self, named: bool, notation: Notation) -> Table:
        names = self.names if named else None
        return text_table(self.source, names, self.read().columns, notation, self.place, self.frame)

    def _suits_arrow(self) -> bool:
        """Arrow knows no padding with spaces, and lets an unclosed quote swallow the rest of the file."""
        if self.separator == " ":
            return False
        return b'"' not in self.body or not (
            self.body.count(b'"') % 2 or f'{self.separator} "'.encode() in self.body
        )

    def records(self) -> Iterator[tuple[int, Row]]:
        """The cells of each row of data, with the number of its first line."""
        width = len(self.names)
        footnote = None  # a line of text, which is no fault if no data follows it
        for line, row in self._split():
            if len(row) == width or extent(row) <= width < len(row) or (width == 1 and not row):
                if footnote and extent(row):
                    raise self._ragged(*footnote)
                yield line, row[:width] or [""]
            elif extent(row) and not is_comment(row):
                if len(row) > width or any(marks_that_fit(cell.strip()) for cell in row):
                    raise self._ragged(line, row)
                footnote = footnote or (line, row)

    def _split(self) -> Iterator[tuple[int, Row]]:
        reader = _reader(chain(_lines(self.body), [END]), self.separator)
        line = self.lines_above + 1
        with suppress(csv.Error):  # a cell past the size limit, as an open quote makes in a long file
            for row in reader:
                if row == [END]:
                    return
                if row and row[-1].endswith(END):
                    break
                yield line, row
                line = self.lines_above + reader.line_num + 1
        cause = f"line {line} of {self.source} opens a quote that is not closed"
        raise DataError(cause, 'close it, and write a quote inside quotes as ""')

    def _ragged(self, line: int, row: Row) -> DataError:
        return DataError(
            f"line {line} of {self.source} should have {len(self.names)} cells, but has {len(row)}",
            "give each row a cell for each column, and put quotes round a cell that holds the separator",
        )

    def place(self, row: int) -> str:
        line, _ = next(islice(self.records(), row, None))
        return f"line {line} of {self.source}"

    def frame(self) -> Any:
        return self.read().to_pandas().set_axis(self.names, axis=1)


def encoding_of(content: bytes) -> str | None:
    import chardet

    return chardet.detect(content, max_bytes=len(content), include_encodings=ENCODINGS)["encoding"]


def decode(source: str, content: bytes) -> str:
    if encoding := encoding_of(content):
        with suppress(UnicodeError):
            return content.decode(encoding)
    raise DataError(
        f"{source} is not text in UTF-8, UTF-16 or Windows-1252",
        "save it as CSV in UTF-8, or give it the ending of its format, such as .xlsx",
    )


def read_delimited(source: str, content: bytes, hints: Hints) -> Table:
    file, named, notation = open_delimited(source, content, hints)
    return file.table(named, notation)


def open_delimited(source: str, content: bytes, hints: Hints) -> tuple[DelimitedFile, bool, Notation]:
    """The file, whether a row names its columns, and how it writes numbers. Its first lines are enough."""
    try:
        file, named, head = _open(source, decode(source, content).encode(), hints)
    except csv.Error as error:
        raise DataError(f"{source} cannot be read as a table: {error}", "save it as CSV") from None
    return file, named, Notation.of(chain.from_iterable(head), file.separator, hints.decimal)


def _open(source: str, content: bytes, hints: Hints) -> tuple[DelimitedFile, bool, list[Row]]:
    """The file, whether a row names its columns, and its first rows of data."""
    lines = list(islice(_lines(content), HEAD_ROWS))
    # A title need not have the table's separator, so each line is split by its own until the header is known.
    tail = [line for line in lines[1:] if line.strip()][-10:] or lines
    aligned = 2 * sum(map(_has_spaced_numbers, tail)) > len(tail)
    separators = [_separator(line, aligned) for line in lines]
    rows: list[Row] = [
        next(_reader([line], separator), []) for line, separator in zip(lines, separators, strict=True)
    ]
    if not any(map(extent, rows)):
        raise DataError(f"{source} is empty", "give a file with a row of names, and rows of data below it")
    header = find_header(rows, hints)
    separator = separators[header.row]
    reader = _reader(lines[header.row :], separator)
    names = next(reader)
    if names[0] == "#" and separator == " ":  # NumPy writes its header as a comment
        del names[0]
    if names[0] not in hints.names:
        names[0] = names[0].removeprefix("# ")
    above = header.row + (reader.line_num if header.named else 0)
    head = [row for row in _reader(lines[above:], separator) if extent(row)]
    if not header.named:
        names = numbered_names(len(names))
    elif head and _has_row_names(head, len(names), quoted=lines[above].startswith('"')):
        names = ["", *names]
    elif head and len(head[0]) < len(names):
        names = names[: max(extent(names), len(head[0]))]
    body = content[len("".join(lines[:above]).encode()) :]
    return DelimitedFile(source, body, above, separator, names), header.named, head


def _has_row_names(head: list[Row], width: int, quoted: bool) -> bool:
    """R's write.table gives them no heading. A decimal comma, too, makes a cell too many."""
    if not all(len(row) == extent(row) == width + 1 for row in head[:-1] or head):
        return False
    firsts = [row[0] for row in head]
    counted = firsts == numbered_names(len(head) + 1)[1:]
    return len(set(firsts)) == len(firsts) and (quoted or counted or not any(map(marks_that_fit, firsts)))


def _separator(line: str, aligned: bool) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(line.strip(" \r\n")[:2000], SEPARATORS if aligned else SEPARATORS[:-1]).delimiter
    except csv.Error:
        return NO_SEPARATOR


def _has_spaced_numbers(line: str) -> bool:
    words = line.split()
    if len(words) < 2 or marks_that_fit(line.strip()) or any(mark in line for mark in SEPARATORS[:-1]):
        return False
    return line.lstrip().startswith('"') and '" "' in line or any(map(marks_that_fit, words))


def _lines(content: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)
