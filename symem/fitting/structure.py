"""What the shapes of a model say about how its latents and its data hang together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError
from symem.runtime.arguments import NO_ROW
from symem.runtime.axes import extent
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Axis, Layout, Variable

# Runs a task on each part of the data, wherever that lies, and gives the results.
EachPart = Callable[[Callable[[Fitter, Dataset], Any]], Iterable[Any]]


@dataclass(frozen=True)
class Units:
    """The things (rows, groups or sequences) that each have their own copy of a latent."""

    kind: str  # "rows", "sequences", "none", or the name of the data that holds each row's group
    count: int
    owners: Array | None = None  # (rows,), the unit of each row, unless the units are rows
    axis: int | None = 0  # of the latent's array; None if it has none for the units

    def means(self, columns: Array) -> Array:
        """(units, columns): the mean of each unit's rows. A unit with no rows gets the mean of all."""
        if self.owners is None:
            return columns
        middle = columns.mean(axis=0)
        return np.asarray(middle + mean_by(self.owners, columns - middle, self.count))


def size_of(axis: Axis | None, dataset: Dataset) -> int:
    return extent(axis or 0, dataset.sizes)


def shape_of(variable: Variable, dataset: Dataset) -> tuple[int, ...]:
    return tuple(size_of(axis, dataset) for axis in variable.shape)


def count_rows(dataset: Dataset) -> int:
    return next((dataset.arrays[name].shape[axis] for name, axis in dataset.row_axes.items()), 0)


def row_weights(dataset: Dataset) -> Array:
    return np.ones(count_rows(dataset)) if dataset.weights is None else dataset.weights


def sequence_lengths(dataset: Dataset) -> Array:
    return np.array([count_rows(dataset)]) if dataset.lengths is None else np.asarray(dataset.lengths)


def sequence_units(dataset: Dataset) -> Units:
    lengths = sequence_lengths(dataset)
    return Units("sequences", len(lengths), np.repeat(np.arange(len(lengths)), lengths))


def groupings(layout: Layout, dataset: Dataset) -> dict[str, Units]:
    """The category covariates, each of which sorts the rows into groups. The model's own comes first."""
    found = {
        name: Units(name, size_of(variable.domain.size, dataset), dataset.arrays[name].astype(np.intp))
        for name, variable in layout.of_role("data").items()
        if variable.domain.kind == "category"
        and variable.shape == (layout.rows,)
        and name in dataset.arrays
        and name not in layout.observed
    }
    return dict(sorted(found.items(), key=lambda entry: entry[0] != layout.group))


def units_of(latent: Variable, layout: Layout, dataset: Dataset) -> Units:
    if layout.rows in latent.shape:
        return Units("rows", count_rows(dataset), axis=latent.shape.index(layout.rows))
    if latent.name in layout.per_sequence:
        return sequence_units(dataset)
    for name, units in groupings(layout, dataset).items():
        size = layout.variables[name].domain.size
        if size in latent.shape:
            return Units(name, units.count, units.owners, latent.shape.index(size))
    return Units("none", 1, axis=None)


def as_columns(array: Array, axis: int = 0) -> Array:
    """(entries along `axis`, all the other cells)."""
    moved = np.moveaxis(np.atleast_1d(array), axis, 0)
    return moved.reshape(len(moved), int(np.prod(moved.shape[1:])))


def sum_by(owners: Array, values: Array, count: int) -> Array:
    """(count, columns): the sums of the rows of `values` that have the same owner."""
    width = values.shape[1]
    cells = (owners[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, values.ravel(), count * width).reshape(count, width)


def mean_by(owners: Array, values: Array, count: int) -> Array:
    return sum_by(owners, values, count) / np.maximum(np.bincount(owners, minlength=count), 1)[:, None]


def roots_and_depths(parent: Array) -> tuple[Array, Array]:
    """Of each row of a forest."""
    above, depth = parent, 1 * (parent != np.arange(len(parent)))
    while ((further := above[above]) != above).any():
        above, depth = further, depth + depth[above]
    return above, depth


def transitions_of(latent: Variable, layout: Layout) -> list[str]:
    """The parameters that look like a latent's table of transitions."""
    square = (latent.domain.size, latent.domain.size)
    return [
        name
        for name, param in layout.of_role("param").items()
        if layout.sequential and param.domain.kind == "simplex" and param.shape[-2:] == square
    ]


def plain_blocks(fitter: Fitter, dataset: Dataset, latents: Arrays | None = None) -> Any:
    """The module's blocks with every row in its place, and with these values for the latents."""
    arrays = dataset.arrays | (latents or {})
    return fitter.prepare(
        arrays, sizes=dataset.sizes, weights=dataset.weights, lengths=dataset.lengths, check_arguments=False
    )


def check_arguments(fitter: Fitter, dataset: Dataset) -> None:
    """Refuses data that takes an argument of a distribution out of its domain."""
    if fitter.layout.requirements and (fault := fitter.faulty_argument(plain_blocks(fitter, dataset))):
        cause, row = fault
        raise DataError(
            cause if row == NO_ROW else f"in {dataset.place(row)}, {cause}",
            "correct the data, or the expression in the spec",
        )
