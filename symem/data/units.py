"""The row of dashes that stands below many a header: a rule, or the units of numbers that have none."""

from __future__ import annotations

import re
from dataclasses import replace

from symem.data.cells import typed
from symem.data.header import HEAD_ROWS
from symem.data.table import Table

DASHES = re.compile(r"[\[(]?[-–—]+[\])]?")


def without_dashes(table: Table) -> Table:
    """Drops a first row of dashes, unless the rows below have such a gap too, or have + as a label."""
    if not table.is_typed or table.length < 2 or not _are_dashes(_row(table, 0)):
        return table
    below = (_row(table, row) for row in range(1, min(table.length, HEAD_ROWS)))
    if any(_are_dashes(cells) or "+" in cells for cells in below):
        return table
    note = f"The first row, {table.place(0)}, holds only dashes. It was taken for units and left out."
    return replace(table.subset(range(1, table.length)), notes=(*table.notes, note))


def _row(table: Table, row: int) -> list[str]:
    return [typed(column, row) for column in table.columns]


def _are_dashes(cells: list[str]) -> bool:
    return any(cells) and all(map(DASHES.fullmatch, filter(None, cells)))
