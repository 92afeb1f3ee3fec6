"""Contingency tables of finite variables, whose cells may be known, uncertain or counted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.fitting.structure import row_weights, size_of, units_of
from symem.runtime.arrays import SLAB_CELLS
from symem.runtime.layout import Array, Layout, Variable


class Cells(NamedTuple):
    """Each cell gives its weight to one of `size` codes. Both arrays broadcast along `axes`."""

    variable: Variable
    axes: tuple[Hashable, ...]  # the same name is the same axis, in any variable
    codes: Array
    weights: Array
    size: int


def _axes(variable: Variable, ndim: int) -> tuple[Hashable, ...]:
    """A variable of which each sequence has a copy has one more than it declares."""
    shape = ("sequences",) * (ndim - len(variable.shape)) + variable.shape
    return tuple((size, shape[:axis].count(size)) for axis, size in enumerate(shape))


def known_cells(variable: Variable, dataset: Dataset) -> Cells:
    values = dataset.arrays[variable.name]
    seen, count = ~is_missing(values), size_of(variable.domain.size, dataset)
    return Cells(
        variable, _axes(variable, values.ndim), np.where(seen, values, 0).astype(np.intp), seen, count
    )


def shared_cells(variable: Variable, shares: Array, axes: tuple[Hashable, ...] | None = None) -> Cells:
    """`shares` (*shape, K) are probabilities or counts."""
    axes = _axes(variable, shares.ndim - 1) if axes is None else axes
    codes = np.arange(shares.shape[-1]).reshape((1,) * len(axes) + (-1,))
    return Cells(variable, (*axes, object()), codes, shares, shares.shape[-1])


def counted_cells(variable: Variable, dataset: Dataset) -> Cells:
    """Of counts whose last axis runs over the codes."""
    counts = np.nan_to_num(dataset.arrays[variable.name])
    return shared_cells(variable, counts, _axes(variable, counts.ndim)[:-1])


def places_along(cells: Cells, axis: int, dataset: Dataset) -> Cells:
    """Each cell's own index along one of the variable's declared axes."""
    size = cells.variable.shape[axis]
    places = np.arange(size_of(size, dataset))
    name = _axes(cells.variable, len(cells.variable.shape))[axis]
    return Cells(
        Variable("", "data", (size,), cells.variable.domain), (name,), places, np.ones(1), len(places)
    )


def cross_table(layout: Layout, dataset: Dataset, parts: Sequence[Cells]) -> Array:
    """(*counts): the total weight of each combination of codes."""
    rows = (layout.rows, 0)
    if by_rows := any(rows in part.axes for part in parts):
        parts = [_for_each_row(layout, dataset, part) for part in parts]
    axes = list(dict.fromkeys([rows] * by_rows + [axis for part in parts for axis in part.axes]))

    def spread(array: Array, own: Sequence[Hashable]) -> Array:
        padded = array.reshape(array.shape + (1,) * (len(axes) - array.ndim))
        return np.moveaxis(padded, range(len(own)), [axes.index(axis) for axis in own])

    codes = [spread(part.codes, part.axes) for part in parts]
    weights = [spread(part.weights, part.axes) for part in parts]
    weights += [spread(row_weights(dataset), [rows])] if by_rows else []
    shape = np.broadcast_shapes(*(array.shape for array in codes + weights))
    counts = [part.size for part in parts]
    table, step = np.zeros(int(np.prod(counts))), max(1, SLAB_CELLS // int(np.prod(shape[1:])))
    for start in range(0, shape[0] if shape else 1, step):

        def slab(array: Array, start: int = start) -> Array:
            return array[start : start + step] if array.ndim and len(array) > 1 else array

        places = np.ravel_multi_index([slab(each) for each in codes], counts)
        both = np.broadcast_arrays(places, reduce(np.multiply, map(slab, weights)))
        table += np.bincount(both[0].ravel(), both[1].ravel(), len(table))
    return table.reshape(counts)


def _for_each_row(layout: Layout, dataset: Dataset, cells: Cells) -> Cells:
    """A group's or a sequence's cells, repeated for each of its rows."""
    units = units_of(cells.variable, layout, dataset)
    if units.owners is None or (axis := units.axis) is None or not cells.variable.name:
        return cells
    codes, weights = (
        each.take(units.owners, axis, mode="clip") if each.shape[axis] > 1 else each
        for each in (cells.codes, cells.weights)
    )
    axes = (*cells.axes[:axis], (layout.rows, 0), *cells.axes[axis + 1 :])
    return cells._replace(axes=axes, codes=codes, weights=weights)
