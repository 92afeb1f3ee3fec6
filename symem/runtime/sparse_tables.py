"""A table of which only some cells are stored. Their sorted keys are row × columns + column."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array


class AskedCells:
    """Stands in for the keys while a pass shows which cells the data reaches."""

    def __init__(self) -> None:
        self.parts: list[Array] = []


def cell_of(key: Array, keys: Array | AskedCells) -> Array:
    if isinstance(keys, AskedCells):
        keys.parts.append(np.unique(key))
        return np.zeros(np.shape(key), np.intp)
    # Keys in rough order are found several times faster. This is quicker than `argsort`.
    last = (1 << np.size(key).bit_length()) - 1  # the bits that carry each key's place through the sort
    order = np.sort(np.ravel(np.asarray(key, float)).view(np.int64) & ~last | np.arange(np.size(key))) & last
    places = np.empty(order.size, np.intp)
    places[order] = np.searchsorted(keys, np.ravel(key)[order])
    return np.minimum(places, len(keys) - 1).reshape(np.shape(key))


def has_cell(key: Array, keys: Array | AskedCells, cell: Array) -> Array:
    return np.ones(np.shape(key), bool) if isinstance(keys, AskedCells) else keys[cell] == key


def row_starts(keys: Array, columns: int) -> Array:
    """Where each row that has a cell begins, and where the last one ends."""
    return np.append(np.flatnonzero(np.diff(keys // columns, prepend=-1)), len(keys))


def over_rows(reduce: np.ufunc, values: Array, starts: Array) -> Array:
    """For each cell, the sum or the maximum of its row."""
    return np.repeat(reduce.reduceat(values, starts[:-1]), np.diff(starts))
