"""Equal rows as one row with a weight. Counts and categories often have far fewer patterns than rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import as_columns, count_rows
from symem.runtime.layout import Array, Layout

FEWEST_ROWS = 2000
MOST_SORTED_CELLS = 100_000
MOST_CODES = 1 << 62
TRIAL_ROWS = 8192


def collapsed(layout: Layout, dataset: Dataset) -> Dataset:
    """The same likelihood from fewer rows, where that pays; otherwise the dataset itself."""
    rows = count_rows(dataset)
    if not rows or layout.sequential or layout.whole or dataset.lengths is not None:
        return dataset
    tables = [as_columns(dataset.arrays[name], axis) for name, axis in dataset.row_axes.items()]
    if rows < FEWEST_ROWS and sum(table.size for table in tables) <= MOST_SORTED_CELLS:
        return _in_canonical_order(dataset, tables)
    if not all(layout.variables[name].domain.discrete for name in dataset.row_axes):
        return dataset
    trial = _pattern_codes([table[:: max(rows // TRIAL_ROWS, 1)] for table in tables])
    if trial is None or len(np.unique(trial)) > 0.8 * len(trial) or (codes := _pattern_codes(tables)) is None:
        return dataset
    if codes.max() >= rows:
        codes = np.unique(codes, return_inverse=True)[1]
    return _merged(dataset, codes)


def _in_canonical_order(dataset: Dataset, tables: list[Array]) -> Dataset:
    """Few rows leave many maxima, between which rounding can decide. So shuffled or repeated rows must give
    the same sums to the bit."""
    cells = np.ascontiguousarray(np.hstack(tables, dtype=float))
    as_bytes = cells.view(f"V{cells.itemsize * cells.shape[1]}").ravel()
    return _merged(dataset, np.unique(as_bytes, return_inverse=True)[1])


def _merged(dataset: Dataset, codes: Array) -> Dataset:
    totals = np.bincount(codes, dataset.weights).astype(float)
    example = np.empty(len(totals), np.intp)
    example[codes] = np.arange(len(codes))
    weights = totals[totals > 0]
    return replace(dataset.take(example[totals > 0]), weights=None if (weights == 1).all() else weights)


def gap_patterns(blocks: Any) -> Array | None:
    """A key for each row, to bring together those that lack the same cells and so share a matrix."""
    layout = blocks.layout
    masks = [mask for name, mask in blocks.gaps.items() if blocks.leading_axis(name) == layout.rows]
    widest = max(masks, key=np.size, default=np.empty(0))
    if widest.ndim != 2 or layout.whole or blocks.units or blocks.rows < FEWEST_ROWS:
        return None
    return widest.sum(1, dtype=np.uint16) << 8 | np.packbits(widest[:, :8], 1)[:, 0]  # 16 bits sort fast


def _pattern_codes(tables: list[Array]) -> Array | None:
    """A number for each row that only equal rows share, if 62 bits can hold one."""
    codes, span = np.zeros(len(tables[0]), np.int64), 1
    for table in tables:
        if np.isnan(lowest := table.min()):
            table, lowest = np.nan_to_num(table, nan=-1), -1
        base = int(table.max() - lowest) + 1
        if span * base ** min(table.shape[1], 64) > MOST_CODES:
            return None
        places = span * base ** np.arange(table.shape[1])
        digits = (table - lowest if lowest else table).astype(np.int64, copy=False)
        codes += digits[:, 0] * span if len(places) == 1 else digits @ places
        span *= base ** table.shape[1]
    return codes
