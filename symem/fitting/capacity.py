"""Refuses, before any work, a fit that memory cannot hold."""

from __future__ import annotations

import math

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError
from symem.fitting.memory import in_gigabytes, memory_limit
from symem.fitting.structure import as_columns, count_rows, shape_of, size_of
from symem.runtime.layout import Layout, Variable

PARAMETER_COPIES = 60  # statistics, the steps that acceleration remembers, and their coordinates
TABLE_COPIES = 4  # of a posterior table or a Hessian
FEWEST_IDS = 1000  # distinct values in a column, from which it is taken for an id


def count_elements(layout: Layout, dataset: Dataset) -> int:
    """Of the parameters, and of the variational factors that all rows share."""
    return layout.count_kept(dataset.sizes)


def check_capacity(layout: Layout, dataset: Dataset) -> None:
    _refuse_ids(layout, dataset)
    needs, limit = _bytes_needed(layout, dataset), memory_limit()
    if sum(needs.values()) <= limit.size:
        return
    largest = layout.variables[max(needs, key=needs.__getitem__)]
    sizes = ", ".join(f"{axis} = {dataset.sizes[axis]}" for axis in _named_axes(largest, dataset))
    raise DataError(
        f"this fit would need about {in_gigabytes(sum(needs.values()))} of memory, most of it for "
        f"{largest.name}{f' ({sizes})' if sizes else ''}, and {limit}",
        f"{_way_to_shrink(largest, layout, dataset)}, or {limit.remedy}",
    )


def way_to_save_memory(layout: Layout, dataset: Dataset, is_in_parts: bool) -> str:
    """For a fit that has run out of it: what would shrink the data or the model, whichever is larger."""
    needs = _bytes_needed(layout, dataset)
    if sum(needs.values()) > TABLE_COPIES * sum(array.nbytes for array in dataset.arrays.values()):
        return _way_to_shrink(layout.variables[max(needs, key=needs.__getitem__)], layout, dataset)
    return _way_to_hold_fewer_rows(layout, is_in_parts)


def _bytes_needed(layout: Layout, dataset: Dataset) -> dict[str, int]:
    return {
        name: 8 * _numbers_needed(variable, layout, dataset)
        for name, variable in layout.variables.items()
        if variable.role != "data"
    }


def _named_axes(variable: Variable, dataset: Dataset) -> list[str]:
    return [
        str(axis) for axis in dict.fromkeys([*variable.shape, variable.domain.size]) if axis in dataset.sizes
    ]


def _numbers_needed(variable: Variable, layout: Layout, dataset: Dataset) -> int:
    shape = shape_of(variable, dataset)
    cells = math.prod(shape)
    if variable.role == "latent":
        # Independent rows are taken block by block, so only a sample's worth is ever held.
        streamed = layout.rows in variable.shape and not (layout.sequential or layout.whole)
        rows = max(count_rows(dataset), 1)
        states = size_of(variable.domain.size, dataset) if variable in layout.state_latents else 1
        return TABLE_COPIES * states * (cells // rows * min(rows, 4000) if streamed else cells)
    # Coefficients of a table of covariates are solved for together.
    covariate_axes = {
        data.shape[-1]
        for name, data in layout.of_role("data").items()
        if len(data.shape) > 1 and name not in layout.observed and data.domain.kind != "category"
    }
    coupled = [n for axis, n in zip(variable.shape, shape, strict=True) if axis in covariate_axes]
    hessian = max(coupled, default=0) if variable.domain.kind == "real" else 0
    return cells * (PARAMETER_COPIES + TABLE_COPIES * hessian)


def _way_to_shrink(variable: Variable, layout: Layout, dataset: Dataset) -> str:
    """It depends on what sets the variable's longest axis: the rows, labels, columns or the user."""
    axis = max(_named_axes(variable, dataset), key=dataset.sizes.__getitem__, default=None)
    if axis is None:
        return f"declare {variable.name} smaller"
    if axis == layout.rows:
        return _way_to_hold_fewer_rows(layout) if variable.role == "latent" else "use fewer rows"
    for name, data in layout.of_role("data").items():
        if data.domain.kind == "category" and data.domain.size == axis:
            columns = ", ".join(dataset.columns.get(name, (name,))[:5])
            if 2 * dataset.sizes[axis] > count_rows(dataset):
                remedy = "most rows have one of their own, so check that it is no id or measurement"
            else:
                remedy = "merge some of them"
            return f"{axis} counts the distinct values of {columns}: {remedy}"
    owners = [name for name, data in layout.of_role("data").items() if axis in data.shape]
    return f"give {owners[0]} fewer columns" if owners else f"make {axis} smaller"


def _way_to_hold_fewer_rows(layout: Layout, is_in_parts: bool = False) -> str:
    if layout.sequential:
        return "use fewer or shorter sequences"
    return "use fewer rows" if is_in_parts or layout.whole else "fit from a file with --stream"


def _refuse_ids(layout: Layout, dataset: Dataset) -> None:
    """An outcome that differs in every row can be learnt by heart, and that is all."""
    rows = count_rows(dataset)
    for name in layout.observed:
        domain = layout.variables[name].domain
        if domain.kind != "category" or name not in dataset.row_axes or dataset.weights is not None:
            continue
        if FEWEST_IDS <= rows <= size_of(domain.size, dataset):
            codes = np.sort(as_columns(dataset.arrays[name], dataset.row_axes[name]), axis=0)
            for cell in np.flatnonzero(np.all(np.diff(codes, axis=0) > 0, axis=0)):
                columns = dataset.columns.get(name, ())
                raise DataError(
                    f"{columns[cell] if cell < len(columns) else name} has another value in each of its "
                    f"{rows} rows, so it is an id and not a category",
                    f"choose the columns of {name} with --column {name}=...",
                )
