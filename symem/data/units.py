"""A row of units below the header, whose dashes would pass for missing values."""

from __future__ import annotations

import re
from dataclasses import replace

from symem.data.cells import typed
from symem.data.header import HEAD_ROWS, Row
from symem.data.numerals import marks_that_fit, means_missing
from symem.data.table import Table

DASHES = re.compile(r"[\[(]?[-–—]+[\])]?")


def without_units(table: Table) -> Table:
    """Drops a first row of dashes, unless the rows below have such a gap too, or have + as a label."""
    if not table.is_typed or table.length < 2:
        return table
    pairs = zip(_row(table, 0), _row(table, 1), strict=True)
    if not _are_dashes([cell for cell, below in pairs if not _names_a_unit(cell, below)]):
        return table
    others = (_row(table, row) for row in range(1, min(table.length, HEAD_ROWS)))
    if any(_are_dashes(cells) or "+" in cells for cells in others):
        return table
    note = f"The first row, {table.place(0)}, has dashes and no values. It was taken for units and left out."
    return replace(table.subset(range(1, table.length)), notes=(*table.notes, note))


def _row(table: Table, row: int) -> Row:
    return [typed(column, row) for column in table.columns]


def _names_a_unit(cell: str, below: str) -> bool:
    is_word = not (DASHES.fullmatch(cell) or marks_that_fit(cell) or means_missing(cell))
    return is_word and bool(marks_that_fit(below))


def _are_dashes(cells: Row) -> bool:
    return any(cells) and all(map(DASHES.fullmatch, filter(None, cells)))
