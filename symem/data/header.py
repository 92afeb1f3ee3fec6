"""The rows of a sheet or a text file that are not data: titles, names, units and totals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import mode
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import TextColumn, numbers, typed
from symem.data.numerals import CellFault, is_numeral, is_value, means_missing
from symem.data.table import Table, folded, wildcard
from symem.errors import DataError
from symem.runtime.layout import Array

SEPARATORS = {"tab": "\t", "space": " ", "none": "\x1f"}  # by name; no text has the last
SUMMARY = re.compile(r"(grand )?totals?|sum|summe|gesamt|all|mean|average", re.IGNORECASE)
ROUNDING = 5e-3  # of a total
HEAD_ROWS = 100  # how far down the header is looked for
DASHES = re.compile(r"[\[(]?[-–—]+[\])]?")
UNITS = "The dashes in {unit} {above} of {source} were taken for units, and left out."

Row = list[str]  # of cells with no surrounding spaces


@dataclass(frozen=True)
class Hints:
    """What the spec and the options say about a file."""

    names: tuple[str, ...] = ()  # of the columns that are looked for; * stands for any text
    decimal: str | None = None
    separator: str | None = None
    header: int | None = None  # the row with the names, counting from 1; 0 if there is none
    sheet: str | None = None
    whole: bool = False  # no number that is wanted has a fraction
    has_labels: bool = True  # a column may be wanted for them
    several: bool = False  # one column would not do
    any_width: bool = False  # a matrix takes however many there are

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"the decimal mark cannot be {self.decimal!r}", "give . or ,")
        if self.separator not in (None, *SEPARATORS, *" \t,;|:~^"):
            remedy = f"give one of , ; | : ~ ^ or the word {', '.join(SEPARATORS)}"
            raise DataError(f"the separator cannot be {self.separator!r:.60}", remedy)
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            remedy = "give the row that has the names, counting from 1, or 0 if there is none"
            raise DataError(f"the header cannot be {self.header!r:.60}", remedy)

    def check(self, source: str, is_text: bool, is_workbook: bool) -> None:
        applies = {"separator": is_text, "header": is_text or is_workbook, "sheet": is_workbook}
        for option in (name for name in applies if getattr(self, name) is not None and not applies[name]):
            raise DataError(f"--{option} does not apply to the format of {source}", "leave it out")


@dataclass(frozen=True)
class Header:
    names: Row | None
    start: int  # the first row of data
    note: str = ""  # on what was assumed, with fields for `table` to fill
    has_row_names: bool = False  # in a first column that the header, if there is one, leaves out

    @classmethod
    def absent(cls, start: int) -> Header:
        return cls(None, start, "No row names the columns, so {unit} {first} of {source} was read as data.")

    def table(self, source: str, unit: str, columns: list[Any], lines: Sequence[int]) -> Table:
        """Of the rows below, with the number of each. It leaves out margins: empty columns with no name."""
        names = self.names or numbered_names(len(columns))
        kept = [at for at, each in enumerate(columns) if (self.names and names[at]) or _is_filled(each)]
        place = partial(_place, source, unit, lines)
        note = self.note.format(source=source, unit=unit, above=self.start, first=self.start + 1)
        table = Table(source, [names[at] for at in kept], [columns[at] for at in kept], place)
        return replace(table, notes=(note,) * bool(note), index_names=(names[0],) * self.has_row_names)


def _is_filled(column: Any) -> bool:
    is_text = isinstance(column, TextColumn) and column.floats is None
    return not (is_text and arrow.is_blank(column.text).all())


def _place(source: str, unit: str, lines: Sequence[int], row: int) -> str:
    return f"{unit} {lines[row]} of {source}"


def extent(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return next((position for position in range(len(row), 0, -1) if row[position - 1]), 0)


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "sep=")) and not means_missing(row[0])


def find_header(rows: list[Row], hints: Hints) -> Header:
    """`rows` are the first rows of the file."""
    if hints.header == 0:
        width = mode(map(len, reversed(rows)))
        starts = (at for at, row in enumerate(rows) if len(row) >= width or any(map(is_numeral, row)))
        return Header.absent(next(starts))
    if hints.header and (hints.header > len(rows) or not extent(rows[hints.header - 1])):
        cause = f"--header is {hints.header}, but that row is empty or too far down"
        raise DataError(cause, f"give the row that has the names, from 1 to {HEAD_ROWS}")
    at = hints.header - 1 if hints.header else row_with_names(rows, hints)
    if at is None:
        at = _first_full_row(rows)
        if _is_data(rows, at):  # NumPy writes the names as a comment
            is_named = at and is_comment(rows[at - 1]) and len(rows[at - 1]) == len(rows[at]) > 1
            return Header(rows[at - 1], at) if is_named else Header.absent(at)
    return Header(rows[at], at + 2, UNITS) if _are_units(rows[at + 1 :]) else Header(rows[at], at + 1)


def row_with_names(rows: list[Row], hints: Hints) -> int | None:
    """The row that has most of the names looked for. A name in several rows is a label, and tells nothing."""
    cells = [set(map(folded, row)) for row in rows[:HEAD_ROWS]] if hints.names else []
    counts: Counter[int] = Counter()
    for name in map(folded, hints.names):
        having = [name in row or "*" in name and any(map(wildcard(name).fullmatch, row)) for row in cells]
        counts.update([having.index(True)] if sum(having) == 1 else [])
    best = max(counts, key=lambda number: (counts[number], extent(rows[number]), -number), default=None)
    if best is None or (counts[best] > 1 and not all(map(is_numeral, rows[best]))):
        return best
    # One name alone, or numbers, may lie among the data, or a title above the header.
    below = next(filter(extent, rows[best + 1 :]), [])
    is_title = extent(rows[best]) == 1 < extent(below) and not any(map(is_numeral, below))
    return None if is_title or (best and extent(rows[best - 1]) and _is_data(rows, best - 1)) else best


def _first_full_row(rows: list[Row]) -> int:
    filled = [number for number, row in enumerate(rows) if extent(row)]
    filled = [number for number in filled if not is_comment(rows[number])] or filled or [0]
    width = mode(extent(rows[number]) for number in reversed(filled))
    full = [number for number in filled if _is_full(rows[number], [*rows, []][number + 1], width)]
    # Titles may be as wide as the table, but then an empty row and a row of words follow them.
    for above, number in zip(full, full[1:HEAD_ROWS], strict=False):
        if _is_data(rows, above):
            break
        below = next(filter(extent, rows[number + 1 :]), [])
        pairs = zip(rows[number], below, strict=False)
        words = [cell for cell, value in pairs if is_numeral(value) or DASHES.fullmatch(value)]
        if not extent(rows[number - 1]) and words and not any(map(is_value, words)):
            return number
    return full[0]


def _is_full(row: Row, below: Row, width: int) -> bool:
    """A row of numbers may end in a gap, and R gives no name to its row names."""
    if extent(row) >= width or (len(row) >= width and all(map(is_value, row))):
        return True
    if not (extent(row) == len(row) == len(below) - 1 and any(map(is_numeral, below))):
        return False
    return len(row) == 1 or not re.search(r"^-\d|\.|\d,\d", below[0])  # a lone name may stand above -1,5


def _is_data(rows: list[Row], number: int) -> bool:
    """Whether each cell is a number, or a label that its column has again."""
    row, below = rows[number], rows[number + 1 :]
    cells = row[1:] if len(row) > 1 and not row[0] else row
    if cells == numbered_names(len(cells)):  # as pandas names columns
        fractions = any("." in cell for other in below for cell in other)
        if fractions or len(cells) < len(row) or len(cells) > 3:
            return False
    return all(
        is_value(cell) or any(other[column : column + 1] == [cell] for other in below)
        for column, cell in enumerate(row)
    ) or (len(row) > 2 and bool(row[0]) and all(map(is_numeral, row[1:])))


def _are_units(rows: list[Row]) -> bool:
    """Whether the first has dashes, perhaps with words above numbers, and no other is like it or has a +."""

    def are_dashes(cells: Row) -> bool:
        return any(cells) and all(map(DASHES.fullmatch, filter(None, cells)))

    if len(rows) < 2 or not any(map(DASHES.fullmatch, rows[0])):
        return False
    pairs = zip(rows[0], rows[1], strict=False)
    rest = [top for top, below in pairs if DASHES.fullmatch(top) or is_value(top) or not is_numeral(below)]
    return are_dashes(rest) and not any(are_dashes(row) or "+" in row for row in rows[1:])


def numbered_names(width: int) -> Row:
    return [str(position) for position in range(width)]


def without_totals(table: Table, earlier: Iterable[Table] = ()) -> Table:
    """Drops the last row if it is labelled as a total or a mean, and a column bears that out.

    `earlier` are the pieces of the file before this one. They are read only if there is such a label.
    """
    words = [column for column in table.columns if isinstance(column, TextColumn) and column.floats is None]
    if not words or table.length - np.count_nonzero(table.empty_rows) < 3:
        return table
    last = table.length - 1 - int(table.empty_rows[::-1].argmin())
    labels = [column for column in words if SUMMARY.fullmatch(typed(column, last).rstrip(":"))]
    if not labels or typed(labels[0], last) == typed(labels[0], last - 1):
        return table
    above = table.subset(np.arange(last))
    sums, counts, squares = sum(map(_moments, chain(earlier, [above])), np.zeros((3, 1)))
    stated, is_stated, _ = _moments(table.subset(np.array([last])))
    is_constant = np.isclose(squares, counts * stated**2) & np.isclose(sums, counts * stated)
    agrees = np.isclose([sums, sums / np.maximum(counts, 1)], stated, rtol=ROUNDING, atol=0)
    if not (agrees & (is_stated > 0) & ~is_constant).any():
        return table
    note = f"The last row, {table.place(last)}, sums up the others and was left out."
    return replace(above, notes=(*table.notes, note))


def _moments(table: Table) -> Array:
    """(3, columns): the sum, the count and the sum of squares of each column's numbers."""
    found = np.zeros((3, len(table.columns)))
    for position, column in enumerate(table.columns):
        with suppress(CellFault):
            values = numbers(column) if isinstance(column, TextColumn) else np.empty(0)
            values = values[np.isfinite(values)]
            found[:, position] = values.sum(), len(values), values @ values
    return found
