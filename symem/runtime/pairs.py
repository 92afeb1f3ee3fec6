"""An axis that lists pairs of indices: a join, a window, or the filled cells of a sparse matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symem.runtime.arrays import Shape, flat_places, narrowed, row_slabs
from symem.runtime.features import unfolded, upper_triangle
from symem.runtime.layout import LOG_ZERO, Array, PastLimit
from symem.runtime.replaceable import replaceable
from symem.runtime.table import NEGLIGIBLE

MOST_PAIRS = 1 << 30


class Lines:
    """A table (..., n) as n lines, in which the numbers for one index lie side by side. It is copied once."""

    def __init__(self, table: Array) -> None:
        self.lead, self.view = table.shape[:-1], table.reshape(-1, table.shape[-1]).T
        self.copies: dict[object, Array] = {}

    def copied(self, copy: Callable[[Array], Array] = np.ascontiguousarray) -> Array:
        if copy not in self.copies:
            self.copies[copy] = copy(self.view)
        return self.copies[copy]

    @cached_property
    def triangle(self) -> Lines | None:
        """Half the numbers, if each line is a symmetric matrix."""
        table = self.view.T.reshape(*self.lead, -1)
        if len(self.lead) != 2 or not np.array_equal(table, table.swapaxes(0, 1)):
            return None
        return Lines(self.view[:, upper_triangle(len(table))[0]].T)


class Runs(NamedTuple):
    """Neighbouring pairs that have the same index on one side."""

    side: int
    starts: Array  # and the end of the last
    other: Array  # each pair's index on the other side
    shared: Array  # each run's own


class Pairs:
    """Sorted by their left index, whose pairs begin at `starts`. `values` has a number for each pair."""

    def __init__(self, starts: Array, right: Array, shape: tuple[int, int]) -> None:
        whole = np.int32 if max(*shape, len(right)) < 2**31 else np.int64  # as SciPy has them
        self.starts: Array = np.asarray(starts, whole)
        self.right: Array = np.asarray(right, whole)
        self.shape = shape

    def __len__(self) -> int:
        return len(self.right)

    @cached_property
    def left(self) -> Array:
        return np.repeat(np.arange(self.shape[0], dtype=self.right.dtype), np.diff(self.starts))

    @cached_property
    def runs(self) -> Runs:
        return Runs(0, self.starts, self.right, np.arange(self.shape[0]))

    @cached_property
    def by_right(self) -> tuple[Array, Array]:
        """The left indices and the right ones, sorted by the right."""
        columns = sparse.csr_array((np.ones(len(self), bool), self.right, self.starts), self.shape).tocsc()
        return columns.indices, np.repeat(
            np.arange(self.shape[1], dtype=self.right.dtype), np.diff(columns.indptr)
        )

    @cached_property
    def narrow_right(self) -> Array:
        return narrowed(self.right, max(self.shape[1], 1 << 16))

    def where(self, holds: Array) -> Pairs:
        if holds.all():
            return self
        return Pairs(np.append(0, np.cumsum(holds))[self.starts], self.right[holds], self.shape)

    def to_cells(self, indices: Sequence[Array], shape: Shape) -> Pairs:
        """With the cell of a flattened table in place of each right index."""
        return Pairs(self.starts, flat_places(indices, shape), (self.shape[0], math.prod(shape)))

    def totals_in(self, table: Array, weights: Array) -> Array:
        """For pairs with its cells: the table, times the weights of the left indices that reach each cell."""
        totals = self.sum_over(0, 1, Lines(weights)).reshape(table.shape)
        return np.multiply(totals, table, out=totals)

    def matrix(self, values: Any) -> Any:
        values = np.ascontiguousarray(np.broadcast_to(values, len(self)), float)
        return sparse.csr_array((values, self.right, self.starts), self.shape)

    def dense(self, values: Array) -> Array:
        if self.shape[0] * self.shape[1] > MOST_PAIRS:
            raise PastLimit(
                f"This needs a table of {self.shape[0]:,} × {self.shape[1]:,} numbers, all in memory."
            )
        return self.matrix(values).toarray()

    def sum_over(self, side: int, values: Any, table: Lines | None) -> Array:
        """The sum of values × table (..., side) over the left index (0) or the right (1): (..., other)."""
        table = table or Lines(np.ones(self.shape[side]))
        if table.triangle:
            return np.moveaxis(unfolded(pair_sums(self, side, values, table.triangle), table.lead[0]), 0, -1)
        return pair_sums(self, side, values, table).T.reshape(*table.lead, -1)

    def dots(self, first: Lines, second: Lines) -> Array:
        """For each pair, the sum of first (..., left) × second (..., right)."""
        return pair_dots(self, first, second)

    def normalise(self, score: Array) -> tuple[Array, Array]:
        """The softmax over the pairs of each left index, and its log totals."""
        counts = np.diff(self.starts)
        peak, total, firsts = (
            np.full(len(counts), LOG_ZERO),
            np.zeros(len(counts)),
            self.starts[:-1][counts > 0],
        )
        peak[counts > 0] = np.maximum(np.maximum.reduceat(score, firsts), LOG_ZERO)
        shares = np.exp(score - np.repeat(peak, counts))
        total[counts > 0] = np.add.reduceat(shares, firsts)
        total += NEGLIGIBLE
        shares /= np.repeat(total, counts)
        return shares, peak + np.log(total)


class Cells(Pairs):
    """The pairs that the rows name, in the rows' order. A pair may come twice."""

    def __init__(self, left: Array, right: Array, shape: tuple[int, int]) -> None:
        self.left, self.right = (np.ascontiguousarray(side, np.int64) for side in (left, right))
        self.shape = shape

    @cached_property
    def runs(self) -> Runs:
        ends = self.left, self.right
        changes = [own[1:] != own[:-1] for own in ends]
        side = int(np.count_nonzero(changes[1]) < np.count_nonzero(changes[0]))
        starts = np.flatnonzero(np.append(len(self) > 0, changes[side]))
        return Runs(side, np.append(starts, len(self)), ends[1 - side], ends[side][starts])

    def matrix(self, values: Any) -> Any:
        return sparse.coo_array((np.ascontiguousarray(values, float), (self.left, self.right)), self.shape)


@replaceable
def pair_sums(pairs: Pairs, side: int, values: Any, lines: Lines) -> Array:
    matrix = pairs.matrix(values)
    return ((matrix if side else matrix.T) @ lines.copied()).reshape(pairs.shape[1 - side], -1)


@replaceable
def pair_dots(pairs: Pairs, left: Lines, right: Lines) -> Array:
    dots, first, second = np.empty(len(pairs)), left.copied(), right.copied()
    for run in row_slabs(len(pairs), first.shape[1]):
        dots[run] = np.einsum("pk,pk->p", first.take(pairs.left[run], 0), second.take(pairs.right[run], 0))
    return dots


def where_it_holds(values: Array, holds: Array) -> Array:
    return values if holds.all() else values[holds]


def filled_cells(matrix: Any) -> tuple[Pairs, Array]:
    matrix = sparse.csr_array(matrix)
    return Pairs(matrix.indptr, matrix.indices, matrix.shape), np.asarray(matrix.data, float)


def pairs_within(keys: Array, low: Array, high: Array, side: int) -> Pairs:
    """Those whose key, on that side, lies between the other side's limits, or within rounding of them."""
    if low is high and not side:  # equality reads both ways, which spares a transpose
        return pairs_within(low, keys, keys, 1)
    order = np.argsort(keys, kind="stable")
    keys, sizes = keys[order], np.abs(np.concatenate([keys, low, high], dtype=float))
    slack = 1e-15 * sizes[np.isfinite(sizes)].max(initial=0.0)
    first = np.searchsorted(keys, low - slack)
    counts = np.maximum(np.searchsorted(keys, high + slack, "right") - first, 0)
    if counts.sum() > MOST_PAIRS:
        raise PastLimit(
            f"A join or a window has {counts.sum():,} pairs, which is past the limit of {MOST_PAIRS:,}. "
            "Use a narrower condition."
        )
    starts = np.concatenate([[0], np.cumsum(counts)])
    members = order[np.arange(starts[-1]) + np.repeat(first - starts[:-1], counts)]
    found = Pairs(starts, members, (len(low), len(keys)))
    return found if side else filled_cells(found.matrix(1.0).T)[0]
