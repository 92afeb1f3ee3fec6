"""Stand-ins for the products of `runtime.pairs`."""

from functools import cache
from inspect import unwrap
from typing import Any

import numpy as np
from numba import from_dtype, types

from symem.kernels.compiling import Kernel, reads, subroutine, writes
from symem.kernels.memory import padded, zero_lines
from symem.kernels.scalars import TILE, clipped, on_stack
from symem.kernels.vectors import LINE_WIDTH, add_up, item, load_line, prefetch, spread_line, store
from symem.runtime import pairs as plain
from symem.runtime.layout import Array
from symem.runtime.pairs import Cells, Lines, Pairs

FAR_AHEAD, FAR = np.uintp(64), 100_000  # pairs, and the length of a vector
AHEAD = np.uintp(12)  # pairs, whose lines are on their way from memory
FEW_ROWS = 4  # times fewer than the columns
STRANDS = 4
VECTORS = reads(1), reads(1), writes(1)
SUMS = reads(1, types.intp), reads(1), reads(2), writes(2)
DOTS = reads(1, types.intp), reads(2), reads(2), writes(1)


@cache
def _kernel(function: Any, first: np.dtype, second: np.dtype, *others: types.Type) -> Kernel:
    return Kernel(function, (reads(1, from_dtype(first)), reads(1, from_dtype(second)), *others))


def _run(function: Any, others: tuple[types.Type, ...], *arrays: Array) -> None:
    """The first two arrays are of whole numbers."""
    _kernel(function, arrays[0].dtype, arrays[1].dtype, *others)(*arrays)


@subroutine
def fetched(indices: Array, at: Any, table: Array, width: int) -> int:
    """Where the line of an index starts. That of a later one is asked for."""
    later = indices[min(at + AHEAD, np.uintp(len(indices) - 1))] * width
    for k in range(0, width, LINE_WIDTH):
        prefetch(table, later + k)
    return clipped(indices[at], len(table)) * width


@subroutine
def copy_line(source: Any, start: int, target: Any, at: int, width: int) -> None:
    for k in range(0, width, LINE_WIDTH):
        store(target, at + k, load_line(source, start + k))


@cache
def _for_width(width: int) -> tuple[Any, Any, Any]:
    """With the length of a line as a constant, its loops are unrolled and a run's own stays in registers."""

    def add_to_other(
        starts: Array, other: Array, shared: Array, values: Array, lines: Array, sums: Array
    ) -> None:
        own = on_stack()
        for run in range(len(shared)):
            copy_line(lines, fetched(shared, np.uintp(run), lines, width), own, 0, width)
            for pair in range(np.uintp(starts[run]), np.uintp(starts[run + 1])):
                at, value = fetched(other, pair, sums, width), values[pair]
                for k in range(0, width, LINE_WIDTH):
                    store(sums, at + k, load_line(sums, at + k) + value * load_line(own, k))

    def add_to_shared(
        starts: Array, other: Array, shared: Array, values: Array, lines: Array, sums: Array
    ) -> None:
        own = on_stack()
        for run in range(len(shared)):
            target = fetched(shared, np.uintp(run), sums, width)
            copy_line(sums, target, own, 0, width)
            for pair in range(np.uintp(starts[run]), np.uintp(starts[run + 1])):
                at = fetched(other, pair, lines, width)
                for k in range(0, width, LINE_WIDTH):
                    store(own, k, load_line(own, k) + values[pair] * load_line(lines, at + k))
            copy_line(own, 0, sums, target, width)

    def multiply_lines(
        starts: Array, other: Array, shared: Array, first: Array, second: Array, dots: Array
    ) -> None:
        for run in range(len(shared)):
            own = fetched(shared, np.uintp(run), first, width)
            for pair in range(np.uintp(starts[run]), np.uintp(starts[run + 1])):
                at, total = fetched(other, pair, second, width), spread_line(0.0)
                for k in range(0, width, LINE_WIDTH):
                    total = total + load_line(first, own + k) * load_line(second, at + k)
                dots[pair] = add_up(total)

    return add_to_other, add_to_shared, multiply_lines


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


@cache
def _in_strands(strands: int) -> Any:
    """An addition to a place waits for the one before. So sorted places need several parts to take turns."""

    def add_at_places(sources: Array, targets: Array, vector: Array, sums: Array) -> None:
        length = np.uintp(len(sources) // strands)
        for first in range(length):
            for strand in range(strands):
                pair = first + np.uintp(strand) * length
                store(sums, targets[pair], item(sums, targets[pair]) + item(vector, sources[pair]))
        for rest in range(strands * np.intp(length), len(sources)):
            sums[targets[rest]] += vector[sources[rest]]

    return add_at_places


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
        if not has_values and pairs.shape[1] > max(FAR, FEW_ROWS * pairs.shape[0]):
            ends = pairs.by_right  # the long vector is then taken in order, and the short one is in the cache
            _run(_in_strands(1 if side else STRANDS), VECTORS[1:], ends[side], ends[1 - side], vector, sums)
            return sums[:, None]
        function = _for_a_vector(has_values, pairs.shape[1] > FAR)[side > 0]
        _run(function, VECTORS, pairs.starts, pairs.narrow_right, values, vector, sums)
        return sums[:, None]
    runs, sums = pairs.runs, zero_lines(pairs.shape[1 - side], width)
    _run(_for_width(sums.shape[-1])[side != runs.side], SUMS, *runs[1:], values, table.copied(padded), sums)
    return sums[:, :width]


def pair_dots(pairs: Pairs, left: Lines, right: Lines) -> Array:
    dots, runs, lines = np.empty(len(pairs)), pairs.runs, (left.copied(padded), right.copied(padded))
    assert lines[0].shape[1] == lines[1].shape[1]
    _run(_for_width(lines[0].shape[1])[2], DOTS, *runs[1:], lines[runs.side], lines[1 - runs.side], dots)
    return dots
