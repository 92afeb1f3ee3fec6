"""The row of totals that ends many a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from symem.data.cells import TextColumn, numbers, typed
from symem.data.numerals import CellFault
from symem.data.table import Table
from symem.runtime.layout import Array

SUMMARY = re.compile(r"(grand )?totals?|sum|summe|gesamt|all|mean|average", re.IGNORECASE)
ROUNDING = 5e-3


def without_totals(table: Table, earlier: Iterable[Table] = ()) -> Table:
    """Drops the last row if it is labelled as a total or a mean, and a column bears that out.

    `earlier` are the pieces of the file before this one. They are read only if there is such a label.
    """
    words = [column for column in table.columns if isinstance(column, TextColumn) and column.values is None]
    if not words or table.length - np.count_nonzero(table.empty_rows) < 3:
        return table
    last = table.length - 1 - int(table.empty_rows[::-1].argmin())
    labels = [column for column in words if SUMMARY.fullmatch(typed(column, last).rstrip(":"))]
    if not labels or typed(labels[0], last) == typed(labels[0], last - 1):
        return table
    above = table.subset(range(last))
    sums, counts, squares = sum(map(_moments, chain(earlier, [above])), np.zeros((3, 1)))
    stated, is_stated, _ = _moments(table.subset(range(last, last + 1)))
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
        try:
            values = numbers(column) if isinstance(column, TextColumn) else np.empty(0)
        except CellFault:
            continue
        values = values[np.isfinite(values)]
        found[:, position] = values.sum(), len(values), values @ values
    return found
