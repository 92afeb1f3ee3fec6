"""Stand-ins for the products of `runtime.pairs`."""

from functools import cache
from inspect import unwrap
from typing import Any

import numpy as np
from numba import from_dtype, types

from symem.kernels.compiling import Kernel, reads, writes
from symem.kernels.scalars import TILE, clipped, on_stack
from symem.kernels.vectors import LINE_WIDTH, add_up, item, load_line, prefetch, spread_line, store
from symem.runtime import pairs as plain
from symem.runtime.layout import Array
from symem.runtime.pairs import Cells, Lines, Pairs

AHEAD = 8  # pairs, whose lines are on their way from memory


@cache
def _kernel(function: Any, codes: np.dtype, *others: types.Type) -> Kernel:
    """`codes` is the type of its first two arguments."""
    return Kernel(function, (*[reads(1, from_dtype(codes))] * 2, *others))


@cache
def _for_width(width: int) -> tuple[Any, Any]:
    """With the length of a line as a constant, its loops are unrolled and its sums stay in registers."""

    def add_lines(sources: Array, targets: Array, values: Array, lines: Array, sums: Array) -> None:
        run, target = on_stack(), 0
        for k in range(0, width, LINE_WIDTH):
            store(run, k, spread_line(0.0))
        for pair in range(len(values)):
            source, later = clipped(sources[pair], len(lines)) * width, min(pair + AHEAD, len(values) - 1)
            value, next_source, next_target = values[pair], sources[later] * width, targets[later] * width
            if clipped(targets[pair], len(sums)) * width != target:
                for k in range(0, width, LINE_WIDTH):
                    prefetch(sums, next_target + k)
                    store(sums, target + k, load_line(sums, target + k) + load_line(run, k))
                    store(run, k, value * load_line(lines, source + k))
                target = clipped(targets[pair], len(sums)) * width
            else:
                for k in range(0, width, LINE_WIDTH):
                    prefetch(lines, next_source + k)
                    store(run, k, load_line(run, k) + value * load_line(lines, source + k))
        for k in range(0, width if len(values) else 0, LINE_WIDTH):
            store(sums, target + k, load_line(sums, target + k) + load_line(run, k))

    def multiply_lines(left: Array, right: Array, first: Array, second: Array, dots: Array) -> None:
        for pair in range(len(dots)):
            one, other = clipped(left[pair], len(first)) * width, clipped(right[pair], len(second)) * width
            total, later = spread_line(0.0), right[min(pair + AHEAD, len(dots) - 1)] * width
            for k in range(0, width, LINE_WIDTH):
                prefetch(second, later + k)
                total = total + load_line(first, one + k) * load_line(second, other + k)
            dots[pair] = add_up(total)

    return add_lines, multiply_lines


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


def zero_lines(count: int, width: int) -> Array:
    """Each row fills whole lines of the cache."""
    width += -width % LINE_WIDTH
    memory = np.zeros(count * width + LINE_WIDTH)
    return memory[-memory.ctypes.data // 8 % LINE_WIDTH :][: count * width].reshape(count, width)


def padded(lines: Array) -> Array:
    copy = zero_lines(*lines.shape)
    copy[:, : lines.shape[1]] = lines
    return copy


def pair_sums(pairs: Pairs, side: int, values: Any, table: Lines) -> Array:
    (count, width), codes = table.view.shape, pairs.right.dtype
    if width > TILE:
        return unwrap(plain.pair_sums)(pairs, side, values, table)
    values = np.ascontiguousarray(np.broadcast_to(values, len(pairs)), float)
    assert count == pairs.shape[side]
    if width == 1 and not isinstance(pairs, Cells):
        vector, sums = np.ascontiguousarray(table.view[:, 0], float), np.zeros(pairs.shape[1 - side])
        product = _kernel(times_vector if side else vector_times, codes, reads(1), reads(1), writes(1))
        product(pairs.starts, pairs.right, values, vector, sums)
        return sums[:, None]
    ends, sums = (pairs.left, pairs.right), zero_lines(pairs.shape[1 - side], width)
    product = _kernel(_for_width(sums.shape[1])[0], codes, reads(1), reads(2), writes(2))
    product(ends[side], ends[1 - side], values, table.copied(padded), sums)
    return sums[:, :width]


def pair_dots(pairs: Pairs, left: Lines, right: Lines) -> Array:
    dots, first, second = np.empty(len(pairs)), left.copied(padded), right.copied(padded)
    assert first.shape[1] == second.shape[1]
    product = _kernel(_for_width(first.shape[1])[1], pairs.right.dtype, reads(2), reads(2), writes(1))
    product(pairs.left, pairs.right, first, second, dots)
    return dots
