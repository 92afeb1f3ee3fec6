"""A stand-in for the runtime's `PatternGaussian`, which solves for the free cells of one row at a time.

A vector holds one number for each of a group of WIDTH elements of the batch. Vectors are indexed flat.
A run is neighbouring rows with the same free cells. They share a factorisation, so sorted rows are faster.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import log
from symem.kernels.table import fill
from symem.kernels.vectors import WIDTH, borrow, item, load, spread, store
from symem.runtime import arrays
from symem.runtime.arrays import Shape
from symem.runtime.gaussian import gaussian
from symem.runtime.gaussian.gaussian import LOG_ROOT_TWO_PI
from symem.runtime.layout import Array

RUNS = reads(2, types.boolean), reads(1, types.intp), writes(1, types.intp)  # the first three arguments


@subroutine
def get(vectors: Array, at: int) -> Any:
    return load(vectors, at * WIDTH)


@subroutine
def put(vectors: Array, at: int, value: Any) -> None:
    store(vectors, at * WIDTH, value)


@subroutine
def find_cells(free: Array, row: int, cells: Array) -> int:
    count = 0
    for cell in range(len(free)):
        cells[count] = cell
        count += free[cell, row]
    return count


@subroutine
def triangle(size: int) -> int:
    """The entries of a lower triangle, and so the place where its next line would start."""
    return size * (size + 1) >> 1


@subroutine
def invert(matrix: Array, size: int, lines: Array, scales: Array) -> None:
    """Sweep the lower triangle of a matrix into that of minus its inverse.

    The inverse is also W' diag(scales) W, where W is the lower triangle of `lines`.
    """
    for j in range(size):
        for b in range(size):
            at = triangle(max(j, b)) + min(j, b)
            put(lines, j * size + b, get(matrix, at))
            put(matrix, at, spread(0.0))
        scale = 1.0 / get(lines, j * size + j)
        put(scales, j, scale)
        put(lines, j * size + j, spread(1.0))
        for a in range(size):
            factor, start = scale * get(lines, j * size + a), triangle(a)
            for b in range(a + 1):
                put(matrix, start + b, get(matrix, start + b) - factor * get(lines, j * size + b))


@subroutine
def write_correction(size: int, scales: Array, space: Array) -> None:
    """To the first vector of `space`. It is NaN where a matrix is not positive definite."""
    for at in range(size * WIDTH):
        store(space, at, log(item(scales, at)) if item(scales, at) > 0 else np.nan)
    correction = spread(size * LOG_ROOT_TWO_PI)
    for a in range(size):
        correction = correction + 0.5 * get(space, a)
    put(space, 0, correction)


@subroutine
def apply_inverse(size: int, lines: Array, scales: Array, right: Array, solution: Array) -> None:
    """By two triangular products, as in `DenseGaussian`."""
    for j in range(size):
        white = get(right, j)
        for b in range(j):
            white = white + get(lines, j * size + b) * get(right, b)
        white = white * get(scales, j)
        put(solution, j, white)
        for b in range(j):
            put(solution, b, get(solution, b) + white * get(lines, j * size + b))


@subroutine
def pull(precision: Array, cell: int, values: Array, row: int) -> Any:
    """One line of the precision times the values of one row."""
    size, rows = values.shape
    even = odd = spread(0.0)
    for b in range(0, size - 1, 2):
        even = even + get(precision, cell * size + b) * item(values, b * rows + row)
        odd = odd + get(precision, cell * size + b + 1) * item(values, (b + 1) * rows + row)
    if size % 2:
        even = even + get(precision, cell * size + size - 1) * item(values, (size - 1) * rows + row)
    return even + odd


@kernel(*RUNS, reads(2), reads(3), reads(2), writes(3), writes(2), writes(2), writes(2))
def solve_runs(
    free: Array,  # (size, rows)
    starts: Array,  # (runs + 1,)
    cells: Array,  # (size,), to work in
    precisions: Array,  # (groups, size * size vectors)
    linear: Array,  # (groups, rows or 1, size vectors)
    values: Array,  # (size, rows), 0 in the free cells
    mean: Array,  # (batch, size, rows), whose free cells are filled
    correction: Array,  # (batch, rows), to fill
    triangles: Array,  # (groups, vectors), to fill with minus the covariance of each run
    space: Array,  # (size + 3, size vectors), to work in
) -> None:
    precisions, linear, correction = borrow(precisions), borrow(linear), borrow(correction)
    triangles, space = borrow(triangles), borrow(space)
    (size, rows), scales, right, solution, lines = values.shape, space[0], space[1], space[2], space[3:]
    for group in range(len(precisions)):
        precision, first, used = precisions[group], group * WIDTH, 0
        lanes = min(WIDTH, len(mean) - first)
        for run in range(len(starts) - 1):
            count, matrix = find_cells(free, starts[run], cells), triangles[group, used * WIDTH :]
            used += triangle(count)
            for a in range(count):
                for b in range(a + 1):
                    put(matrix, triangle(a) + b, get(precision, cells[a] * size + cells[b]))
            invert(matrix, count, lines, scales)
            write_correction(count, scales, right)
            for lane in range(lanes):
                fill(correction[first + lane, starts[run] : starts[run + 1]], item(right, lane))
            for row in range(starts[run], starts[run + 1] if count else 0):
                own = linear[group, min(row, linear.shape[1] - 1)]
                for a in range(count):
                    put(right, a, get(own, cells[a]) - pull(precision, cells[a], values, row))
                apply_inverse(count, lines, scales, right, solution)
                for a in range(count):
                    for lane in range(lanes):
                        at = ((first + lane) * size + cells[a]) * rows + row
                        store(mean, at, item(solution, a * WIDTH + lane))


@kernel(*RUNS, reads(2), reads(2), writes(2), writes(1))
def add_covariances(
    free: Array,
    starts: Array,
    cells: Array,
    triangles: Array,
    weight: Array,  # (batch, rows)
    totals: Array,  # (groups, size * size vectors) zeros
    shares: Array,  # (WIDTH,) zeros, to work in
) -> None:
    size, rows = free.shape
    for group in range(len(triangles)):
        total, matrices, first, used = totals[group], triangles[group], group * WIDTH, 0
        for run in range(len(starts) - 1):
            count = find_cells(free, starts[run], cells)
            for lane in range(min(WIDTH, len(weight) - first) if count else 0):
                share = 0.0
                for row in range(starts[run], starts[run + 1]):
                    share += item(weight, (first + lane) * rows + row)
                store(shares, lane, share)
            for a in range(count):
                for b in range(a + 1):
                    entry = get(total, cells[a] * size + cells[b]) - get(shares, 0) * get(matrices, used)
                    put(total, cells[a] * size + cells[b], entry)
                    put(total, cells[b] * size + cells[a], entry)
                    used += 1


@kernel(*RUNS, reads(2), writes(3))
def fill_variances(free: Array, starts: Array, cells: Array, triangles: Array, variances: Array) -> None:
    """`variances` is (size, batch, rows) zeros."""
    for k in range(variances.shape[1]):
        matrices, used = triangles[k // WIDTH, k % WIDTH :], 0
        for run in range(len(starts) - 1):
            for a in range(find_cells(free, starts[run], cells)):
                used += a + 1
                fill(variances[cells[a], k, starts[run] : starts[run + 1]], -matrices[(used - 1) * WIDTH])


def _in_vectors(array: Array, batch: Shape) -> Array:
    """From (cells, *batch, rows) to (groups, rows, cells vectors). The last element fills its group."""
    cells, rows = len(array), array.shape[-1]
    lines = arrays.spread(array, (cells, *batch, rows)).reshape(cells, -1, rows)
    places = np.arange(-(-lines.shape[1] // WIDTH) * WIDTH).reshape(-1, WIDTH)
    grouped = np.ascontiguousarray(lines.take(places, 1, mode="clip").transpose(1, 3, 0, 2))
    return grouped.reshape(len(places), rows, -1)


class PatternGaussian(gaussian.Gaussian):
    def __init__(self, precision: Array, linear: Array, known: Array, parts: list[slice]) -> None:
        self.arguments, self.parts, self.size = (precision, linear, known, parts), parts, len(known)
        size, rows = len(known), known.shape[-1]
        batch = np.broadcast_shapes(precision.shape[2:-1], linear.shape[1:-1])
        free = np.isnan(known).reshape(size, rows)
        values = np.where(free, 0.0, known.reshape(size, rows))
        starts = np.flatnonzero(np.concatenate([[True], (free[:, 1:] != free[:, :-1]).any(0), [True]]))
        self.runs = free, starts, np.empty(size, np.intp)
        counts = free.take(starts[:-1], 1).sum(0)
        precisions = _in_vectors(precision.reshape(-1, *precision.shape[2:]), batch)[:, 0]
        self.triangles = np.empty((len(precisions), counts @ (counts + 1) // 2 * WIDTH))
        mean, self.correction = np.empty((*batch, size, rows)), np.empty((*batch, rows))
        mean[...] = values
        inputs = precisions, _in_vectors(linear, batch), values
        outputs = mean.reshape(-1, size, rows), self.correction.reshape(-1, rows), self.triangles
        solve_runs(*self.runs, *inputs, *outputs, np.empty((size + 3, size * WIDTH)))
        self.mean = [np.moveaxis(mean, -2, 0)[part] for part in parts]

    @cached_property
    def plain(self) -> gaussian.PatternGaussian:
        """For what few models ask: a matrix for each row, or weights with axes that the posterior lacks."""
        return gaussian.PatternGaussian(*self.arguments)

    def covariance(self, p: int, q: int) -> Array:
        return self.plain.covariance(p, q)

    def variance(self, p: int) -> Array:
        variances = np.zeros((self.size, *self.correction.shape))
        fill_variances(*self.runs, self.triangles, variances.reshape(self.size, -1, variances.shape[-1]))
        return variances[self.parts[p]]

    def weighted_covariance(self, p: int, q: int, weight: Array) -> Array:
        if weight.shape != self.correction.shape:
            return self.plain.weighted_covariance(p, q, weight)
        size, lines = self.size, np.ascontiguousarray(weight, float).reshape(-1, weight.shape[-1])
        totals = np.zeros((len(self.triangles), size * size * WIDTH))
        add_covariances(*self.runs, self.triangles, lines, totals, np.zeros(WIDTH))
        total = (
            totals.reshape(-1, size * size, WIDTH).swapaxes(0, 1).reshape(size * size, -1)[:, : len(lines)]
        )
        return total.reshape(size, size, *weight.shape[:-1])[self.parts[p], self.parts[q]]
