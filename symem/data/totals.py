"""The row of totals that ends many a spreadsheet."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from symem.data.cells import TextColumn, levels, numbers, typed
from symem.data.numerals import CellFault
from symem.data.table import Table

SUMMARY = re.compile(r"(grand )?totals?|sum|summe|gesamt|all|mean|average", re.IGNORECASE)
ROUNDING = 5e-3


def without_totals(table: Table) -> Table:
    """Drops the last row if it is labelled as a total or a mean, and a column bears that out.

    The last piece of a long file cannot check the sums, so there the label must be one of a kind.
    """
    if not table.is_typed or table.length < 3:
        return table
    last = table.length - 1
    labels = [column for column in table.columns if SUMMARY.fullmatch(typed(column, last).rstrip(":"))]
    if not labels or typed(labels[0], last) == typed(labels[0], last - 1):
        return table
    if not (_stands_alone(labels[0]) if table.is_piece else any(map(_is_summary, table.columns))):
        return table
    note = f"The last row, {table.place(last)}, sums up the others and was left out."
    return replace(table.subset(np.arange(last)), notes=(*table.notes, note))


def _stands_alone(column: TextColumn) -> bool:
    codes = levels(column)[1]
    return not (codes[:-1] == codes[-1]).any()


def _is_summary(column: TextColumn) -> bool:
    try:
        values = numbers(column)
    except CellFault:
        return False
    above = values[:-1][np.isfinite(values[:-1])]
    if not len(above) or above.min() == above.max() == values[-1]:
        return False
    return bool(np.isclose([above.sum(), above.mean()], values[-1], rtol=ROUNDING, atol=0).any())
