"""The posterior of latents u whose log joint is f(u) = -u'Λu/2 + h'u + c.

u stacks several parts. Their own axes lead; the rest is a batch that broadcasts, with the rows last.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from symem.runtime.gaussian.small_matrices import (
    batch_apply,
    batch_cholesky,
    batch_diagonal,
    batch_product,
    invert_lower,
    lower_square,
)
from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable

PrecisionBlocks = Sequence[Sequence[Array | None]]
Places = Mapping[int, slice | Array]  # the cells of each part
KnownParts = Sequence[Array | None] | None
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian:
    """`mean[p]` is (size_p, *batch), and log ∫ exp f = f(mean) + `correction` (*batch)."""

    mean: list[Array]
    correction: Array

    def covariance(self, p: int, q: int) -> Array:
        """Between two parts: (size_p, size_q, *batch)."""
        raise NotImplementedError

    def variance(self, p: int) -> Array:
        """(size_p, *batch)"""
        return batch_diagonal(self.covariance(p, p))

    def weighted_covariance(self, p: int, q: int, weight: Array) -> Array:
        """The sum over the rows of weight (*batch) times the covariance: (size_p, size_q, *batch[:-1])."""
        covariance = self.covariance(p, q)
        weight = np.broadcast_to(weight, np.broadcast_shapes(weight.shape, self.mean[p].shape[-1:]))
        if covariance.shape[-1] == 1:
            return covariance[..., 0] * weight.sum(axis=-1)
        return np.einsum("ab...j,...j->ab...", covariance, weight)


class DenseGaussian(Gaussian):
    """Holds a whole covariance matrix for each distinct element of the batch."""

    def __init__(self, precision: Array, linear: Array, known: Array | None, parts: list[slice]) -> None:
        count: Array | int = len(linear)
        if known is not None:
            free = np.isnan(known)
            values = np.where(free, 0.0, known)
            precision, linear = condition_quadratic(precision, linear, values, free)
            batch_diagonal(precision)[...] += ~free
            count = free.sum(axis=0)
        root, log_scale = covariance_root(precision)
        # Two triangular products stay accurate in the stiff directions, where one with the inverse does not.
        mean = batch_apply(root.swapaxes(0, 1), batch_apply(root, linear))
        if known is not None:
            mean = np.where(free, mean, values)
            root = root * free
        self.parts = parts
        self.joint = lower_square(root)
        self.mean = [mean[part] for part in parts]
        self.correction = count * LOG_ROOT_TWO_PI + log_scale

    def covariance(self, p: int, q: int) -> Array:
        return self.joint[self.parts[p], self.parts[q]]


class PatternGaussian(Gaussian):
    """Rows share a precision and differ in their free cells: one small inverse for each pattern."""

    def __init__(self, precision: Array, linear: Array, known: Array, parts: list[slice]) -> None:
        free = np.isnan(known)
        values = np.where(free, 0.0, known)
        pull = batch_apply(precision, values)
        shape = np.broadcast_shapes(pull.shape, linear.shape)
        residual = np.subtract(linear, pull, out=pull if pull.shape == shape else None).ravel()
        self.correction = np.zeros((*precision.shape[2:-1], shape[-1]))
        self.groups, solved = [], []
        for rows, pattern, cells in missing_patterns(free.reshape(len(free), -1)):
            pairs = cells[:, None] * len(free) + cells
            root, log_scale = covariance_root(precision.take(cell_offsets(pairs, precision.shape[2:-1])))
            at = cell_offsets(cells[:, pattern], shape[1:-1]) * shape[-1] + rows
            by_row = root.take(pattern, axis=-1)
            solved.append((at, batch_apply(by_row.swapaxes(0, 1), batch_apply(by_row, residual[at]))))
            self.correction[..., rows] = (len(cells) * LOG_ROOT_TWO_PI + log_scale).take(pattern, axis=-1)
            self.groups.append((rows, pattern, pairs, batch_product(root.swapaxes(0, 1), root)))
        mean = residual.reshape(shape)  # a second array of this size would cost as much as the solving
        mean[...] = values
        for at, solution in solved:
            mean.ravel()[at] = solution
        self.parts, self.size = parts, len(free)
        self.mean = [mean[part] for part in parts]

    def covariance(self, p: int, q: int) -> Array:
        *batch, length = self.correction.shape
        joint = np.zeros((self.size, self.size, *batch, length))
        for rows, pattern, pairs, block in self.groups:
            joint.ravel()[cell_offsets(pairs[..., pattern], batch) * length + rows] = block[..., pattern]
        return joint[self.parts[p], self.parts[q]]

    def variance(self, p: int) -> Array:
        *batch, length = self.correction.shape
        diagonal = np.zeros((self.size, *batch, length))
        for rows, pattern, pairs, block in self.groups:
            at = cell_offsets(pairs[0][:, pattern] % self.size, batch) * length + rows
            diagonal.ravel()[at] = batch_diagonal(block)[..., pattern]
        return diagonal[self.parts[p]]

    def weighted_covariance(self, p: int, q: int, weight: Array) -> Array:
        weight = np.broadcast_to(weight, np.broadcast_shapes(weight.shape, self.correction.shape))
        total = np.zeros((self.size, self.size, *weight.shape[:-1]))
        for rows, pattern, pairs, block in self.groups:
            first_rows = np.searchsorted(pattern, np.arange(pairs.shape[-1]))
            share = np.add.reduceat(weight.take(rows, axis=-1), first_rows, axis=-1)
            np.add.at(total.ravel(), cell_offsets(pairs, weight.shape[:-1]).ravel(), (block * share).ravel())
        return total[self.parts[p], self.parts[q]]


def gaussian(precision: PrecisionBlocks, linear: Sequence[Array], known: KnownParts = None) -> Gaussian:
    """The posterior from Λ and h, given the known cells.

    `precision[p][q]` is (size_p, size_q, *batch) for q <= p, or None for zeros, and `linear[p]` is
    (size_p, *batch). `known[p]` is None, or (size_p, *batch) with NaN in the free cells.
    """
    parts = part_slices([len(part) for part in linear])
    places = dict(enumerate(parts))
    size, axes = parts[-1].stop, linear[0].ndim - 1
    matrix = stack_precision(precision, places, places, (size, size), axes)
    vector = stack_parts(linear, places, size, axes, 0.0)
    if known is None or all(part is None for part in known):
        return DenseGaussian(matrix, vector, None, parts)
    values = stack_parts(known, places, size, axes, np.nan)
    if axes and matrix.shape[-1] == 1 and 1 < values.shape[-1] == values[0].size and size > 1:
        return pattern_gaussian(matrix, vector, values, parts)
    return DenseGaussian(matrix, vector, values, parts)


def part_slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def stack_parts(parts: Sequence[Array | None], places: Places, size: int, axes: int, fill: float) -> Array:
    """One (size, *batch) array that holds part p at places[p], and `fill` elsewhere."""
    given = [(place, part) for p, place in places.items() if (part := parts[p]) is not None]
    batch = np.broadcast_shapes((1,) * axes, *(part.shape[1:] for _, part in given))
    stacked = np.full((size, *batch), fill)
    for place, part in given:
        stacked[place] = part
    return stacked


def stack_precision(
    blocks: PrecisionBlocks,
    rows: Places,
    columns: Places,
    shape: tuple[int, int],
    axes: int,
) -> Array:
    """One (*shape, *batch) matrix that holds block (p, q) at rows[p], columns[q]."""
    given = [
        (row, column, block if q <= p else block.swapaxes(0, 1))
        for p, row in rows.items()
        for q, column in columns.items()
        if (block := blocks[max(p, q)][min(p, q)]) is not None
    ]
    stacked = np.zeros(shape + np.broadcast_shapes((1,) * axes, *(block.shape[2:] for *_, block in given)))
    for row, column, block in given:
        is_a_slab = isinstance(row, slice) and isinstance(column, slice)
        stacked[(row, column) if is_a_slab else np.ix_(np.r_[row], np.r_[column])] = block
    return stacked


def condition_quadratic(precision: Array, linear: Array, values: Array, free: Array) -> tuple[Array, Array]:
    """Λ and h of the free cells, with zeros for the others. `values` is 0 in the free cells."""
    linear = np.where(free, linear - batch_apply(precision, values), 0.0)
    return np.where(free[:, None] & free, precision, 0.0), linear


def covariance_root(precision: Array) -> tuple[Array, Array]:
    """A triangular W (n, n, *batch) such that W'W inverts the precision, and log det W (*batch)."""
    root = invert_lower(batch_cholesky(precision))
    return root, np.log(batch_diagonal(root)).sum(axis=0)


def cell_offsets(cells: Array, batch: Sequence[int]) -> Array:
    """Flat indices (..., *batch, n) into an array (all cells, *batch), for some cells (..., n)."""
    width = math.prod(batch)
    offsets = cells[..., None, :] * width + np.arange(width)[:, None]
    return offsets.reshape(*cells.shape[:-1], *batch, cells.shape[-1])


def missing_patterns(free: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Group the rows of a mask (size, rows) by their number m > 0 of free cells.

    Each group is its rows in order of pattern, each row's pattern, and each pattern's cells (m, patterns).
    """
    counts = free.sum(axis=0, dtype=np.min_scalar_type(len(free)))
    keys = np.packbits(free, axis=0)
    order = np.lexsort((*keys, counts))
    keys = keys[:, order]
    is_first = np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    for count, run in enumerate(part_slices(np.bincount(counts).tolist())):
        if count and run.stop > run.start:
            rows = order[run]
            cells = np.nonzero(free[:, rows[is_first[run]]].T)[1].reshape(-1, count).T
            yield rows, np.cumsum(is_first[run]) - 1, cells


@replaceable
def pattern_gaussian(*arguments: Any) -> Gaussian:
    return PatternGaussian(*arguments)
