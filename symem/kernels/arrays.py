"""Stand-ins for the moves of `runtime.arrays` at which NumPy is several times slower than a loop."""

from inspect import unwrap

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from symem.kernels.compiling import kernel, reads, writes
from symem.kernels.scalars import clipped
from symem.kernels.vectors import LINE_WIDTH, item, store
from symem.runtime import arrays
from symem.runtime.layout import Array

plain_take, plain_rows_last = unwrap(arrays.take), unwrap(arrays.rows_last)


@kernel(reads(2), writes(2))
def transpose(source: Array, target: Array) -> None:
    rows, cells = source.shape
    whole = rows - rows % LINE_WIDTH
    for start in range(0, whole, LINE_WIDTH):
        for cell in range(cells):
            for row in range(LINE_WIDTH):
                store(target, cell * rows + start + row, item(source, (start + row) * cells + cell))
    for row in range(whole, rows):
        for cell in range(cells):
            target[cell, row] = source[row, cell]


@kernel(reads(2), reads(1, types.intp), writes(2))
def take_columns(source: Array, places: Array, target: Array) -> None:
    size = source.shape[1]
    for line in range(len(source)):
        for t in range(len(places)):
            target[line, t] = item(source, line * size + clipped(places[t], size))


@kernel(reads(2), reads(1, types.intp), writes(2))
def add_columns(source: Array, places: Array, target: Array) -> None:
    size = target.shape[1]
    for line in range(len(source)):
        for t in range(len(places)):
            at = line * size + clipped(places[t], size)
            store(target, at, item(target, at) + source[line, t])


def _flat(places: ArrayLike) -> Array:
    return np.ascontiguousarray(places, np.intp).reshape(-1)


def rows_last(array: Array) -> Array:
    if array.dtype != float or not array.flags.c_contiguous or array.size in (0, len(array)):
        return plain_rows_last(array)
    moved = np.empty((*array.shape[1:], len(array)))
    transpose(array.reshape(len(array), -1), moved.reshape(-1, len(array)))
    return moved


def take(array: Array, index: ArrayLike, axis: int) -> Array:
    is_long = array.ndim > 1 or np.size(index) > arrays.SLAB_CELLS
    if (
        array.dtype != float
        or axis != array.ndim - 1
        or not (array.size and is_long)
        or array.shape[axis] == 1
    ):
        return plain_take(array, index, axis)
    lines = np.ascontiguousarray(array).reshape(-1, array.shape[-1])
    places = _flat(index)
    taken = np.empty((len(lines), len(places)))
    take_columns(lines, places, taken)
    return taken.reshape(array.shape[:-1] + np.shape(index))


def sums_by_place(values: Array, places: Array, size: int) -> Array:
    sums = np.zeros((len(values), size))
    if size:
        add_columns(np.ascontiguousarray(values, float), _flat(places), sums)
    return sums
