"""Stand-ins for `runtime.sliding`. A cell lies in neighbouring windows, which one vector serves together.

A few rows at a time are turned, so that each row's windows lie side by side, with room at both ends.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from symem.kernels.compiling import kernel, reads, writes
from symem.kernels.memory import padded, zero_lines
from symem.kernels.scalars import clipped
from symem.kernels.table import fill
from symem.kernels.vectors import LINE_WIDTH, item, load_line, store
from symem.runtime.arrays import Shape
from symem.runtime.layout import Array

ROWS = 64  # which take turns, so that no addition waits for another. Fewer would read memory in short runs
CELLS = reads(2, types.intp, "A"), reads(2, order="A"), types.intp, types.intp
FEW_CELLS = 512  # of a table, which each of those rows can then have to itself


@kernel(reads(2), *CELLS, writes(2), writes(2))
def add_to_windows(
    table: Array, codes: Array, values: Array, base: int, first: int, sums: Array, turned: Array
) -> None:
    """`table` (codes, offsets) has the last offset first. In `turned`, cells count from `base` on."""
    width, room = table.shape[1], turned.shape[1]
    for start in range(0, sums.shape[1], ROWS):
        count = min(ROWS, sums.shape[1] - start)
        for row in range(count):
            fill(turned[row], 0.0)
        for cell in range(len(codes)):
            for row in range(count):
                own = np.uintp(start + row)
                line, value = clipped(codes[cell, own], len(table)) * width, values[cell, own]
                for k in range(0, width, LINE_WIDTH):
                    at = row * room + base + cell + k
                    store(turned, at, load_line(turned, at) + value * load_line(table, line + k))
        for window in range(len(sums)):
            for row in range(count):
                store(sums, window * sums.shape[1] + start + row, item(turned, row * room + first + window))


@kernel(reads(2), *CELLS, writes(3), writes(2))
def add_to_table(
    weight: Array, codes: Array, values: Array, base: int, first: int, tables: Array, turned: Array
) -> None:
    """The transpose. The number of tables is a power of 2."""
    (copies, size, width), room, rows = tables.shape, turned.shape[1], weight.shape[1]
    for start in range(0, rows, ROWS):
        count = min(ROWS, rows - start)
        for window in range(len(weight)):
            for row in range(count):
                store(turned, row * room + first + window, item(weight, window * rows + start + row))
        for cell in range(len(codes)):
            for row in range(count):
                own = np.uintp(start + row)
                line = ((row & copies - 1) * size + clipped(codes[cell, own], size)) * width
                value = values[cell, own]
                for k in range(0, width, LINE_WIDTH):
                    gain = value * load_line(turned, row * room + base + cell + k)
                    store(tables, line + k, load_line(tables, line + k) + gain)


def _placed(
    codes: ArrayLike, values: ArrayLike, length: int, shift: int, width: int, shape: Shape
) -> tuple[tuple[Any, ...], Array]:
    """The arguments that `CELLS` lists, and the space in which rows are turned."""
    (starts, rows), kinds = shape, ((codes, np.intp), (values, float))
    first = min(max(shift, -starts - width), length) + width - 1
    cells = (np.broadcast_to(np.asarray(each, dtype), (length, rows)) for each, dtype in kinds)
    return (*cells, max(-first, 0), max(first, 0)), zero_lines(
        ROWS, abs(first) + max(starts, length + width + LINE_WIDTH)
    )


def sliding_sums(
    table: Array, codes: ArrayLike, values: ArrayLike, length: int, shift: int, shape: Shape
) -> Array:
    cells, turned = _placed(codes, values, length, shift, table.shape[-2], shape)
    sums = np.empty(table.shape[:-2] + shape)
    for lead in np.ndindex(table.shape[:-2]):
        add_to_windows(padded(table[lead][::-1].T), *cells, sums[lead], turned)
    return sums


def sliding_totals(
    weight: Array, codes: ArrayLike, values: ArrayLike, length: int, shift: int, shape: Shape
) -> Array:
    (width, size), totals = shape, np.empty(weight.shape[:-2] + shape)
    cells, turned = _placed(codes, values, length, shift, width, weight.shape[-2:])
    copies = ROWS if size * width <= FEW_CELLS else 1
    for lead in np.ndindex(weight.shape[:-2]):
        tables = zero_lines(copies * size, width).reshape(copies, size, -1)
        add_to_table(np.ascontiguousarray(weight[lead], float), *cells, tables, turned)
        totals[lead] = tables.sum(0).T[width - 1 :: -1]
    return totals


@kernel(reads(2), reads(1, types.intp), reads(1, types.intp), writes(2), writes(2))
def add_both_sides(values: Array, first: Array, end: Array, sums: Array, running: Array) -> None:
    length, rows, across = len(values), values.shape[1], running.shape[1]
    for start in range(0, rows, across):
        count = min(across, rows - start)
        for cell in range(length):
            for at, own in ((cell, cell), (length + 1 + cell, length - 1 - cell)):
                for row in range(count):
                    total = item(running, at * across + row) + item(values, own * rows + start + row)
                    store(running, (at + 1) * across + row, total)
        for window in range(len(sums)):
            before, after = first[window] * across, (2 * length + 1 - end[window]) * across
            for row in range(count):
                store(
                    sums,
                    window * rows + start + row,
                    item(running, before + row) + item(running, after + row),
                )


def before_and_after(values: Array, first: Array, end: Array) -> Array:
    sums = np.empty((len(first), values.shape[1]))
    running = np.zeros((2 * len(values) + 2, min(max(values.shape[1], 1), ROWS)))
    add_both_sides(np.ascontiguousarray(values, float), first, end, sums, running)
    return sums
