"""Refuses, before any work, a fit that memory cannot hold."""

from __future__ import annotations

import math

import numpy as np
import psutil

from symem.data.dataset import Dataset
from symem.errors import DataError
from symem.fitting.structure import as_columns, count_rows, shape_of, size_of
from symem.runtime.layout import Layout, Variable

PARAMETER_COPIES = 60  # statistics, the steps that acceleration remembers, and their coordinates
TABLE_COPIES = 4  # of a posterior table or a Hessian
FEWEST_IDS = 1000  # distinct values in a column, from which it is taken for an id


def count_elements(layout: Layout, dataset: Dataset) -> int:
    return sum(math.prod(shape_of(param, dataset)) for param in layout.of_role("param").values())


def check_capacity(layout: Layout, dataset: Dataset) -> None:
    _refuse_ids(layout, dataset)
    needs = {
        name: 8 * _numbers_needed(variable, layout, dataset)
        for name, variable in layout.variables.items()
        if variable.role != "data"
    }
    memory = psutil.virtual_memory().total
    if sum(needs.values()) <= memory:
        return
    largest = layout.variables[max(needs, key=needs.__getitem__)]
    axes = [axis for axis in (*largest.shape, largest.domain.size) if isinstance(axis, str)]
    sizes = ", ".join(f"{axis} = {dataset.sizes[axis]}" for axis in dict.fromkeys(axes))
    raise DataError(
        f"this fit would need about {sum(needs.values()) / 1e9:,.0f} GB of memory, most of it for "
        f"{largest.name}{f' ({sizes})' if sizes else ''}, and the machine has {memory / 1e9:,.0f} GB",
        _remedy(axes, layout, dataset),
    )


def _numbers_needed(variable: Variable, layout: Layout, dataset: Dataset) -> int:
    shape = shape_of(variable, dataset)
    cells = math.prod(shape)
    if variable.role == "latent":
        # Independent rows are taken block by block, so only a sample's worth is ever held.
        streamed = layout.rows in variable.shape and not (layout.sequential or layout.whole)
        rows = max(count_rows(dataset), 1)
        states = size_of(variable.domain.size, dataset) if variable.domain.finite else 1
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


def _remedy(axes: list[str], layout: Layout, dataset: Dataset) -> str:
    largest = max(axes, key=dataset.sizes.__getitem__, default=None)
    for name, variable in layout.of_role("data").items():
        if variable.domain.kind == "category" and variable.domain.size == largest:
            columns = ", ".join(dataset.columns.get(name, (name,))[:5])
            return f"{largest} counts the distinct values of {columns}: check that no id column is among them"
    return f"make {largest or 'it'} smaller"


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
