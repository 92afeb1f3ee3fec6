"""Equal rows as one row with a weight. Counts and categories often have far fewer patterns than rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import as_columns, count_rows
from symem.runtime.arrays import SLAB_CELLS, is_sparse
from symem.runtime.layout import VARIATIONAL, Array, Layout

FEWEST_ROWS = 2000
MOST_SORTED_CELLS = 100_000
MOST_CODES = 1 << 62
TRIAL_ROWS = 8192


class Digits(NamedTuple):
    table: Array
    lowest: float
    places: Array  # the value of each column in the code


class Patterns(NamedTuple):
    codes: Array
    examples: Array  # a row that has each
    weights: Array


def collapsed(layout: Layout, dataset: Dataset) -> Dataset:
    """The same likelihood from fewer rows, where that pays; otherwise the dataset itself."""
    rows = count_rows(dataset)
    if not rows or layout.sequential or layout.whole or dataset.lengths is not None:
        return dataset
    by_row = [latent for latent in layout.of_role("latent").values() if layout.rows in latent.shape]
    if layout.approximation == VARIATIONAL and len(by_row) > 1:  # the fit keeps moments in the rows' order
        return dataset
    if any(map(is_sparse, dataset.arrays.values())):
        return dataset
    tables = [as_columns(dataset.arrays[name], axis) for name, axis in dataset.row_axes.items()]
    if rows < FEWEST_ROWS and sum(table.size for table in tables) <= MOST_SORTED_CELLS:
        return _in_canonical_order(dataset, tables)
    if not all(layout.variables[name].domain.discrete for name in dataset.row_axes):
        return dataset
    digits = _digits_of(tables)
    if digits is None:
        return dataset
    trial = _codes(digits, slice(None, None, max(rows // TRIAL_ROWS, 1)))
    if len(np.unique(trial)) > 0.8 * len(trial):
        return dataset
    return _merged(dataset, find_patterns(dataset, lambda run: (slice(None), _codes(digits, run))))


def find_patterns(dataset: Dataset, coded: Callable[[slice], tuple[Array | slice, Array]]) -> Patterns:
    """`coded` picks some rows of a run, and gives their codes. Memory follows the patterns, not the rows."""
    patterns = Patterns(np.empty(0, np.int64), np.empty(0, np.intp), np.empty(0))
    start, rows, weights = 0, count_rows(dataset), dataset.weights
    while start < rows:
        run = slice(start, start := min(start + max(SLAB_CELLS, len(patterns.codes)), rows))
        picked, codes = coded(run)
        found = _distinct(codes, None if weights is None else weights[run][picked])
        examples = np.append(patterns.examples, np.arange(run.start, run.stop)[picked][found.examples])
        patterns = _distinct(
            np.append(patterns.codes, found.codes), np.append(patterns.weights, found.weights)
        )
        patterns = patterns._replace(examples=examples[patterns.examples])
    return patterns


def _in_canonical_order(dataset: Dataset, tables: list[Array]) -> Dataset:
    """Few rows leave many maxima, between which rounding can decide. So shuffled or repeated rows must give
    the same sums to the bit."""
    cells = np.ascontiguousarray(np.hstack(tables, dtype=float))
    as_bytes = cells.view(f"V{cells.itemsize * cells.shape[1]}").ravel()
    return _merged(dataset, _distinct(np.unique(as_bytes, return_inverse=True)[1], dataset.weights))


def _distinct(codes: Array, weights: Array | None) -> Patterns:
    """In the order of their codes, and without those of no weight."""
    names, places = None, codes
    if codes.dtype == float or codes.max(initial=0) >= len(codes):
        names, places = np.unique(codes, return_inverse=True)
    totals = np.bincount(places, weights).astype(float)
    examples, kept = np.empty(len(totals), np.intp), np.flatnonzero(totals)
    examples[places] = np.arange(len(places))
    return Patterns(kept if names is None else names[kept], examples[kept], totals[kept])


def _merged(dataset: Dataset, patterns: Patterns) -> Dataset:
    weights = None if (patterns.weights == 1).all() else patterns.weights
    return replace(dataset.take(patterns.examples), weights=weights)


def gap_patterns(blocks: Any) -> Array | None:
    """A key for each row, to bring together those that lack the same cells and so share a matrix."""
    layout = blocks.layout
    masks = [mask for name, mask in blocks.gaps.items() if blocks.leading_axis(name) == layout.rows]
    widest = max(masks, key=np.size, default=np.empty(0, bool))
    if widest.ndim != 2 or layout.whole or blocks.units or blocks.rows < FEWEST_ROWS:
        return None
    return widest.sum(1, dtype=np.uint16) << 8 | np.packbits(widest[:, :8], 1)[:, 0]  # 16 bits sort fast


def _digits_of(tables: list[Array]) -> list[Digits] | None:
    """A code for each row that only equal rows share, if 62 bits can hold one."""
    digits, span = [], 1
    for table in tables:
        lowest = np.nan_to_num(table.min(), nan=-1)
        base = int(np.fmax.reduce(table, None, initial=lowest) - lowest) + 1
        if span * base ** min(table.shape[1], 64) > MOST_CODES:
            return None
        digits.append(Digits(table, lowest, span * base ** np.arange(table.shape[1])))
        span *= base ** table.shape[1]
    return digits


def _codes(digits: list[Digits], rows: slice) -> Array:
    parts = []
    for table, lowest, places in digits:
        cells = np.fmax(table[rows] - lowest, 0).astype(np.int64, copy=False)  # a gap is the lowest
        parts.append(cells[:, 0] * places[0] if len(places) == 1 else cells @ places)
    return reduce(np.add, parts)
