"""Stand-ins for the products of `runtime.pairs`."""

from collections.abc import Callable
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

FAR_AHEAD, FAR = np.uintp(64), 100_000  # pairs, and the length of a vector
AHEAD = 8  # pairs, whose lines are on their way from memory
VECTORS = reads(1), reads(1), writes(1)
SUMS, DOTS = (reads(1), reads(2), writes(2)), (reads(2), reads(2), writes(1))


@cache
def _kernel(function: Any, first: np.dtype, second: np.dtype, *others: types.Type) -> Kernel:
    return Kernel(function, (reads(1, from_dtype(first)), reads(1, from_dtype(second)), *others))


def _run(function: Any, others: tuple[types.Type, ...], *arrays: Array) -> None:
    """The first two arrays are of whole numbers."""
    _kernel(function, arrays[0].dtype, arrays[1].dtype, *others)(*arrays)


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


@cache
def _for_a_vector(has_values: bool, is_far: bool) -> tuple[Any, Any]:
    """Without values each pair counts as 1. A vector that is far from the cache is fetched ahead."""

    def vector_times(starts: Array, right: Array, values: Array, vector: Array, sums: Array) -> None:
        last = np.uintp(len(right) - 1)
        for row in range(len(vector)):
            factor = vector[row]
            for pair in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                if is_far:
                    prefetch(sums, right[min(pair + FAR_AHEAD, last)])
                store(
                    sums,
                    right[pair],
                    item(sums, right[pair]) + (factor * values[pair] if has_values else factor),
                )

    def times_vector(starts: Array, right: Array, values: Array, vector: Array, sums: Array) -> None:
        last = np.uintp(len(right) - 1)
        for row in range(len(sums)):
            one = other = 0.0  # they take turns, since each addition waits for the one before
            for pair in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                if is_far:
                    prefetch(vector, right[min(pair + FAR_AHEAD, last)])
                term = item(vector, right[pair])
                one, other = other, one + (values[pair] * term if has_values else term)
            sums[row] = one + other

    return vector_times, times_vector


def zero_lines(count: int, width: int, make: Callable[[int], Array] = np.zeros) -> Array:
    """Each row fills whole lines of the cache."""
    width += -width % LINE_WIDTH
    memory = make(count * width + LINE_WIDTH)
    return memory[-memory.ctypes.data // 8 % LINE_WIDTH :][: count * width].reshape(count, width)


def padded(lines: Array) -> Array:
    copy = zero_lines(*lines.shape)
    copy[:, : lines.shape[1]] = lines
    return copy


def pair_sums(pairs: Pairs, side: int, values: Any, table: Lines) -> Array:
    count, width = table.view.shape
    if width > TILE:
        return unwrap(plain.pair_sums)(pairs, side, values, table)
    assert count == pairs.shape[side]
    is_a_vector = width == 1 and not isinstance(pairs, Cells)
    has_values = not (is_a_vector and np.isscalar(values) and values == 1)
    values = np.ascontiguousarray(np.broadcast_to(values, len(pairs) * has_values), float)
    if is_a_vector:
        vector, sums = np.ascontiguousarray(table.view[:, 0], float), np.zeros(pairs.shape[1 - side])
        function = _for_a_vector(has_values, pairs.shape[1] > FAR)[side > 0]
        _run(function, VECTORS, pairs.starts, pairs.narrow_right, values, vector, sums)
        return sums[:, None]
    ends, sums = (pairs.left, pairs.right), zero_lines(pairs.shape[1 - side], width)
    _run(_for_width(sums.shape[-1])[0], SUMS, ends[side], ends[1 - side], values, table.copied(padded), sums)
    return sums[:, :width]


def pair_dots(pairs: Pairs, left: Lines, right: Lines) -> Array:
    dots, first, second = np.empty(len(pairs)), left.copied(padded), right.copied(padded)
    assert first.shape[1] == second.shape[1]
    _run(_for_width(first.shape[1])[1], DOTS, pairs.left, pairs.right, first, second, dots)
    return dots
