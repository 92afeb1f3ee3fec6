"""Data as columns of numbers by title, which is what two specs of one table have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from zlib import crc32

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError
from symem.fitting.execution import Execution
from symem.fitting.record import FitRecord
from symem.fitting.structure import as_columns, row_weights
from symem.runtime.axes import extent
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Layout

Titles = dict[str, tuple[str, ...]]  # by variable


def titles_of(fit: FitRecord) -> Titles:
    """Of the data, and of the latents whose values were given in part."""
    layout, found = fit.model.layout, {}
    for name in {*layout.of_role("data"), *(fit.dataset.arrays if fit.dataset else fit.columns)}:
        shape = layout.variables[name].shape
        others = [extent(axis, fit.sizes) for axis in shape if axis != layout.rows]
        found[name] = _titles(name, fit.columns, prod(others) if layout.rows in shape else 1)
    return found


def _titles(name: str, columns: Titles, count: int) -> tuple[str, ...]:
    if len(own := columns.get(name, ())) == count:
        return own
    return (name,) if count == 1 else tuple(f"{name}[{place}]" for place in range(count))


def number_for(label: str) -> float:
    """So that a column has the same numbers whether it is read as numbers or as categories."""
    try:
        return float(label)
    except ValueError:
        return crc32(label.encode(errors="replace")) / 2**32


def cells_of(dataset: Dataset, name: str) -> Array:
    """(rows, columns), NaN where missing. What has no rows is one column."""
    values = dataset.arrays[name]
    if labels := dataset.labels.get(name):
        values = np.array([*map(number_for, labels), np.nan])[values]
    elif values.dtype.kind == "i":
        values = np.where(values < 0, np.nan, values)
    return as_columns(values, dataset.row_axes[name]) if name in dataset.row_axes else values.reshape(-1, 1)


def columns_of(dataset: Dataset, titles: Titles) -> Arrays:
    """In the order of the input."""
    found: Arrays = {}
    for name, own in titles.items():
        cells = cells_of(dataset, name)
        is_sorted = dataset.order is not None and name in dataset.row_axes
        found |= dict(zip(own, (cells[np.argsort(dataset.order)] if is_sorted else cells).T, strict=True))  # type: ignore[arg-type]
    return found


def with_columns(dataset: Dataset, titles: Titles, columns: Arrays) -> Dataset:
    """The reverse of `columns_of`, for the columns that are given."""
    arrays = {}
    for name, own in titles.items():
        if columns.keys().isdisjoint(own):
            continue
        old, columns = dataset.arrays[name], columns_of(dataset, {name: own}) | columns
        cells, axis = np.column_stack([columns[title] for title in own]), dataset.row_axes.get(name, 0)
        if dataset.order is not None and name in dataset.row_axes:
            cells = cells[dataset.order]
        if labels := dataset.labels.get(name):
            cells = _codes(name, cells, labels)
        cells = np.nan_to_num(cells, nan=-1).astype(old.dtype) if old.dtype.kind == "i" else cells
        arrays[name] = (
            np.moveaxis(cells.reshape(np.moveaxis(old, axis, 0).shape), 0, axis)
            if old.ndim
            else cells[0, 0, ...]
        )
    return replace(dataset, arrays=dataset.arrays | arrays)


def _codes(name: str, cells: Array, labels: tuple[str, ...]) -> Array:
    numbers = np.array(list(map(number_for, labels)))
    order = np.argsort(numbers)
    codes = order[np.searchsorted(numbers[order], cells).clip(max=len(order) - 1)]
    if ((numbers[codes] != cells) & ~np.isnan(cells)).any():
        raise DataError(
            f"one fit allows a value of {name} that the other has no label for",
            "list the labels in both specs",
        )
    return np.where(np.isnan(cells), -1, codes)


def column_sums(fit: FitRecord) -> Arrays:
    """By title, the weighted sums of 1, x and x² over the filled cells. An older saved fit has none."""
    return sums_of_part(fit.model.fitter, fit.dataset) if fit.dataset else fit.saved_sums


def sums_of_parts(parts: Iterable[Arrays]) -> Arrays:
    total: Arrays = {}
    for part in parts:
        total |= {title: sums + total.get(title, 0) for title, sums in part.items()}
    return total


def sums_over_parts(layout: Layout, execution: Execution) -> Arrays:
    """What no row, group or sequence owns counts once, though each part may have it."""
    whole = execution.as_declared
    shared = {
        name: array
        for name, array in whole.arrays.items()
        if name not in whole.per_sequence
        and {layout.rows, layout.group_axis}.isdisjoint(layout.variables[name].shape)
    }
    own = partial(_sums_of, [name for name in layout.variables if name not in shared])
    return sums_of_parts(execution.each_part(own)) | _sums_of(list(shared), execution.fitter, whole)


def _sums_of(names: list[str], fitter: Fitter, dataset: Dataset) -> Arrays:
    return sums_of_part(
        fitter, replace(dataset, arrays={n: a for n, a in dataset.arrays.items() if n in names})
    )


def sums_of_part(fitter: Fitter, dataset: Dataset) -> Arrays:
    dense = (name for name, values in dataset.arrays.items() if isinstance(values, np.ndarray))
    return {
        title: sums
        for name in dense
        if name not in fitter.layout.nested_groups
        for title, sums in _sums(dataset, name)
    }


@np.errstate(all="ignore")
def _sums(dataset: Dataset, name: str) -> Iterator[tuple[str, Array]]:
    cells = cells_of(dataset, name)
    weights = row_weights(dataset) if name in dataset.row_axes else np.ones(len(cells))
    counts = np.full(cells.shape[1], weights.sum())
    if not np.isfinite(weights @ cells).all():
        counts, cells = weights @ np.isfinite(cells), np.nan_to_num(cells, posinf=0, neginf=0)
    sums = np.array([counts, weights @ cells, np.einsum("j,ji,ji->i", weights, cells, cells)])
    return zip(_titles(name, dataset.columns, cells.shape[1]), sums.T, strict=True)


def are_alike(first: Array, second: Array) -> bool:
    """Of two columns' sums."""
    scale = np.array([first[0], np.sqrt(first[0] * first[2]), first[2]])
    return not (np.abs(first - second) > 1e-10 * scale).any()
