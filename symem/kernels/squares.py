"""Stand-ins for the products of a vector with itself in `runtime.arrays`. By symmetry, a triangle serves."""

from inspect import unwrap

import numpy as np

from symem.kernels.bundles import VECTORS
from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.memory import zero_lines
from symem.kernels.sweep import add_totals, copy
from symem.kernels.table import fill
from symem.kernels.vectors import LONG_WIDTH, item, load_long, store
from symem.runtime import arrays
from symem.runtime.layout import Array

TILE_ROWS = 192
LONGEST_VECTOR = 128  # beyond this a tile leaves the cache, and BLAS is faster


@subroutine
def read_tile(vectors: Array, start: int, count: int, tile: Array) -> None:
    for a in range(len(vectors)):
        copy(vectors[a, start:], tile[a], count)
        fill(tile[a, count:], 0.0)


@kernel(reads(3), reads(3), writes(2), writes(2))
def fill_forms(
    matrices: Array,  # (batch, d, d), each with its upper triangle added to its lower
    vectors: Array,  # (batch, d, rows)
    forms: Array,  # (batch, rows)
    tile: Array,  # (d + 1, some rows), to work in
) -> None:
    (_, size, rows), length = vectors.shape, tile.shape[1]
    for k in range(len(vectors)):
        matrix = matrices[k]
        for start in range(0, rows, length):
            count = min(rows - start, length)
            read_tile(vectors[k], start, count, tile)
            for t in range(0, count, LONG_WIDTH):
                form = item(matrix, 0) * load_long(tile, t) * load_long(tile, t)
                for a in range(1, size):
                    line = item(matrix, a * size) * load_long(tile, t)
                    for b in range(1, a + 1):
                        line = line + item(matrix, a * size + b) * load_long(tile, b * length + t)
                    form = form + line * load_long(tile, a * length + t)
                store(tile, size * length + t, form)
            copy(tile[size], forms[k, start:], count)


@kernel(reads(2), reads(3), writes(3), writes(2), writes(2))
def add_products(
    weights: Array,  # (batch, rows)
    vectors: Array,  # (batch, d, rows)
    totals: Array,  # (batch, D, D) zeros, with d padded to whole bundles. Its lower triangle is filled
    tile: Array,  # (D, some rows) zeros, to work in
    space: Array,  # (3, some rows) zeros, to work in
) -> None:
    (_, size, rows), length = vectors.shape, tile.shape[1]
    for k in range(len(vectors)):
        for start in range(0, rows, length):
            count = min(rows - start, length)
            read_tile(vectors[k], start, count, tile)
            read_tile(weights[k : k + 1], start, count, space[2:])
            for a in range(0, size, 2):
                for t in range(0, length, LONG_WIDTH):
                    weight = load_long(space, 2 * length + t)
                    store(space, t, weight * load_long(tile, a * length + t))
                    store(space, length + t, weight * load_long(tile, (a + 1) * length + t))
                add_totals(space[:2], 0, a + 2, tile, totals[k, a:])


def _lines(array: Array, shape: arrays.Shape, own: int) -> Array:
    """At full size, with one axis for all but the last `own`."""
    return np.ascontiguousarray(arrays.spread(array, shape), float).reshape(-1, *shape[-own:])


def quadratic_form(matrix: Array, vector: Array) -> Array:
    *batch, size, rows = vector.shape
    if size > LONGEST_VECTOR:
        return unwrap(arrays.quadratic_form)(matrix, vector)
    folded = _lines(np.where(np.eye(size), matrix, matrix + matrix.mT), (*batch, size, size), 2)
    forms = np.empty((len(folded), rows))
    fill_forms(folded, _lines(vector, vector.shape, 2), forms, zero_lines(size + 1, TILE_ROWS))
    return forms.reshape(*batch, rows)


def weighted_products(weight: Array, vector: Array) -> Array:
    *batch, size, rows = vector.shape
    if size > LONGEST_VECTOR:
        return unwrap(arrays.weighted_products)(weight, vector)
    weights, whole = _lines(weight, (*batch, rows), 1), -(-size // VECTORS) * VECTORS
    totals = np.zeros((len(weights), whole, whole))
    spaces = zero_lines(whole, TILE_ROWS), zero_lines(3, TILE_ROWS)
    add_products(weights, _lines(vector, vector.shape, 2), totals, *spaces)
    lower = totals[:, :size, :size].reshape(*batch, size, size)
    return np.where(np.tri(size), lower, lower.mT)
