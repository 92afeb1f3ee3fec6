"""Stand-ins for the products of `runtime.pairs`."""

from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import Kernel, kernel, reads, writes
from symem.kernels.scalars import clipped
from symem.kernels.vectors import LINE_WIDTH, add_up, item, load_line, prefetch, spread_line, store
from symem.runtime.layout import Array
from symem.runtime.pairs import Cells, Lines, Pairs

AHEAD = 8  # pairs, whose lines are on their way from memory
CODES = np.dtype(np.int32), np.dtype(np.int64)


def for_codes(function: Any, *others: types.Type) -> dict[np.dtype, Kernel]:
    """By the type of its first two arguments."""
    return {dtype: kernel(*[reads(1, getattr(types, dtype.name))] * 2, *others)(function) for dtype in CODES}


def add_lines(sources: Array, targets: Array, values: Array, lines: Array, sums: Array) -> None:
    width = lines.shape[1]
    for pair in range(len(values)):
        source, target = clipped(sources[pair], len(lines)) * width, clipped(targets[pair], len(sums)) * width
        value, later = values[pair], min(pair + AHEAD, len(values) - 1)
        next_source, next_target = sources[later] * width, targets[later] * width
        for k in range(0, width, LINE_WIDTH):
            prefetch(lines, next_source + k)
            prefetch(sums, next_target + k)
            store(sums, target + k, load_line(sums, target + k) + value * load_line(lines, source + k))


def multiply_lines(left: Array, right: Array, first: Array, second: Array, dots: Array) -> None:
    width = first.shape[1]
    for pair in range(len(dots)):
        one, other = clipped(left[pair], len(first)) * width, clipped(right[pair], len(second)) * width
        total, later = spread_line(0.0), min(pair + AHEAD, len(dots) - 1)
        for k in range(0, width, LINE_WIDTH):
            prefetch(first, left[later] * width + k)
            prefetch(second, right[later] * width + k)
            total = total + load_line(first, one + k) * load_line(second, other + k)
        dots[pair] = add_up(total)


def times_vector(starts: Array, right: Array, values: Array, vector: Array, sums: Array) -> None:
    """Two sums take turns, since each addition waits for the one before."""
    for row in range(len(sums)):
        start, stop = np.uintp(starts[row]), np.uintp(starts[row + 1])
        even = odd = 0.0
        for pair in range(start + np.uintp(1), stop, np.uintp(2)):
            even += values[pair - np.uintp(1)] * item(vector, right[pair - np.uintp(1)])
            odd += values[pair] * item(vector, right[pair])
        if (stop - start) & np.uintp(1):
            even += values[stop - np.uintp(1)] * item(vector, right[stop - np.uintp(1)])
        sums[row] = even + odd


def vector_times(starts: Array, right: Array, values: Array, vector: Array, sums: Array) -> None:
    for row in range(len(vector)):
        factor = vector[row]
        for pair in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            store(sums, right[pair], item(sums, right[pair]) + factor * values[pair])


ADD_LINES = for_codes(add_lines, reads(1), reads(2), writes(2))
MULTIPLY_LINES = for_codes(multiply_lines, reads(2), reads(2), writes(1))
WITH_VECTOR = [
    for_codes(function, reads(1), reads(1), writes(1)) for function in (vector_times, times_vector)
]


def _zeros(count: int, width: int) -> Array:
    """Each row fills whole lines of the cache."""
    width += -width % LINE_WIDTH
    memory = np.zeros(count * width + LINE_WIDTH)
    return memory[-memory.ctypes.data // 8 % LINE_WIDTH :][: count * width].reshape(count, width)


def _padded(lines: Array) -> Array:
    padded = _zeros(*lines.shape)
    padded[:, : lines.shape[1]] = lines
    return padded


def pair_sums(pairs: Pairs, side: int, values: Any, table: Lines) -> Array:
    lines = table.view
    values, dtype = np.ascontiguousarray(np.broadcast_to(values, len(pairs)), float), pairs.right.dtype
    assert len(lines) == pairs.shape[side]
    if lines.shape[1] == 1 and not isinstance(pairs, Cells):
        vector, sums = np.ascontiguousarray(lines[:, 0], float), np.zeros(pairs.shape[1 - side])
        WITH_VECTOR[side][dtype](pairs.starts, pairs.right, values, vector, sums)
        return sums[:, None]
    ends, sums = (pairs.left, pairs.right), _zeros(pairs.shape[1 - side], lines.shape[1])
    ADD_LINES[dtype](ends[side], ends[1 - side], values, table.copied(_padded), sums)
    return sums[:, : lines.shape[1]]


def pair_dots(pairs: Pairs, first: Lines, second: Lines) -> Array:
    dots = np.empty(len(pairs))
    MULTIPLY_LINES[pairs.right.dtype](
        pairs.left, pairs.right, first.copied(_padded), second.copied(_padded), dots
    )
    return dots
