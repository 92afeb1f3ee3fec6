"""Sums inside and outside a window that slides along each row.

A row has `length` cells, each with a code and a value. Those arrays broadcast to (length, rows). The window
that starts at p has the cell p + w + `shift` at its offset w, and may run off the ends.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.arrays import Shape, scatter_add
from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable


def sums_outside(values: Array, low: Array, high: Array) -> Array:
    """For each window from `low` to `high`, both included: the sum along the first axis of all the rest."""
    places = np.arange(len(values))
    first, end = np.searchsorted(places, low, "left"), np.searchsorted(places, high, "right")
    lines = values.reshape(len(values), math.prod(values.shape[1:]))
    return before_and_after(lines, first, np.maximum(first, end)).reshape(len(first), *values.shape[1:])


@replaceable
def before_and_after(values: Array, first: Array, end: Array) -> Array:
    """From running sums in both directions, so that nothing cancels."""
    before, after = np.zeros((2, len(values) + 1, values.shape[1]))
    np.cumsum(values, 0, out=before[1:])
    np.cumsum(values[::-1], 0, out=after[-2::-1])
    return before[first] + after[end]


def cells_by_offset(width: int, starts: int, length: int, shift: int) -> Iterator[tuple[int, slice, slice]]:
    """Each offset, the windows that have a cell there, and those cells."""
    for offset in range(width):
        first = max(-offset - shift, 0)
        stop = max(min(starts, length - offset - shift), first)
        yield offset, slice(first, stop), slice(first + offset + shift, stop + offset + shift)


@replaceable
def sliding_sums(
    table: Array, codes: ArrayLike, values: ArrayLike, length: int, shift: int, shape: Shape
) -> Array:
    """Of value × table (..., offsets, codes) over each window. Gives (..., *shape): starts and rows."""
    codes, values = (np.broadcast_to(each, (length, shape[1])) for each in (codes, values))
    sums = np.zeros(table.shape[:-2] + shape)
    for offset, starts, cells in cells_by_offset(table.shape[-2], shape[0], length, shift):
        sums[..., starts, :] += table[..., offset, :].take(codes[cells], -1, mode="clip") * values[cells]
    return sums


@replaceable
def sliding_totals(
    weight: Array, codes: ArrayLike, values: ArrayLike, length: int, shift: int, shape: Shape
) -> Array:
    """Of value × weight (..., starts, rows) over all windows. Gives (..., *shape): offsets and codes."""
    codes, values = (np.broadcast_to(each, (length, weight.shape[-1])) for each in (codes, values))
    totals = np.empty(weight.shape[:-2] + shape)
    for offset, starts, cells in cells_by_offset(shape[0], weight.shape[-2], length, shift):
        totals[..., offset, :] = scatter_add(
            weight[..., starts, :] * values[cells], [codes[cells]], shape[1:]
        )
    return totals
