"""Sparse parameters: which cells the data reaches, and their values as users give and get them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.parameters import check_parameters
from symem.errors import SymemError
from symem.fitting.structure import plain_blocks, shape_of
from symem.runtime.arguments import arbitrary_params
from symem.runtime.arrays import is_sparse
from symem.runtime.fitter import Fitter
from symem.runtime.layout import CELLS, Array, Arrays, Layout
from symem.runtime.sparse_tables import AskedCells


def with_reached_cells(fitter: Fitter, dataset: Dataset) -> Dataset:
    return (
        dataset.having(union_of_cells([reached_cells(fitter, dataset)])) if fitter.layout.tables else dataset
    )


def union_of_cells(parts: Iterable[Arrays]) -> Arrays:
    """A table that the data never reaches has its first cell, since no axis may be empty."""
    found = reduce(lambda first, other: {n: np.union1d(first[n], other[n]) for n in first}, parts)
    return {cells: keys if len(keys) else np.zeros(1) for cells, keys in found.items()}


def with_any_cells(layout: Layout, dataset: Dataset) -> Dataset:
    """For what does not read the keys."""
    return dataset.having({CELLS + name: np.zeros(1) for name in layout.tables})


def reached_cells(fitter: Fitter, dataset: Dataset) -> Arrays:
    """One pass asks for cells, and a second shows which of those have any weight."""
    tables = {name: CELLS + name for name in fitter.layout.tables}
    blocks = plain_blocks(fitter, with_any_cells(fitter.layout, dataset))
    asked = {cells: AskedCells() for cells in tables.values()}
    blocks.arrays |= asked
    fitter.e_step(blocks, arbitrary_params(blocks))
    keys = {cells: np.unique(np.concatenate([[0.0], *own.parts])) for cells, own in asked.items()}
    params = arbitrary_params(blocks := plain_blocks(fitter, dataset.having(keys)))
    slopes = fitter.q_gradient(fitter.e_step(blocks, params)[0], params)
    return {cells: keys[cells][slopes[name] > 0] for name, cells in tables.items()}


def as_matrix(values: Array, keys: Array, shape: Sequence[int]) -> Any:
    from symem.data.sparse import SparseMatrix

    rows, columns = np.divmod(keys.astype(np.int64), shape[1])
    return SparseMatrix((values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))), tuple(shape))


def from_json(entry: Mapping[str, Any]) -> Any:
    from scipy.sparse import coo_array

    return coo_array((np.array(entry["values"], float), tuple(entry["indices"])), tuple(entry["shape"]))


def on_cells(
    layout: Layout, values: Mapping[str, Any] | None, dataset: Dataset, option: str
) -> Mapping[str, Any] | None:
    """With each sparse parameter as its reached cells. One number stands for the uniform table."""
    if not isinstance(values, Mapping):
        return values
    found: Arrays = {}
    for name in layout.tables.keys() & values.keys():
        given, shape = values[name], shape_of(layout.tables[name], dataset)
        places = np.divmod(dataset.arrays[CELLS + name].astype(np.int64), shape[1])
        try:
            given = from_json(given) if isinstance(given, Mapping) else given
        except (KeyError, TypeError, ValueError):
            raise SymemError(
                f"{option} does not give {name} as a sparse table", 'give "shape", "indices" and "values"'
            ) from None
        if isinstance(given, int | float):
            found[name] = np.full(len(places[0]), 1 / shape[1])
        elif not is_sparse(given):
            found[name] = check_parameters(layout.as_declared, {name: given}, dataset.sizes, option, False)[
                name
            ][places]
        elif given.shape == shape and np.max(given.sum(1)) < 1 + 1e-6:
            found[name] = np.ravel(given.tocsr()[places])
        else:
            remedy = f"give {shape[0]} rows of {shape[1]} columns, none of which sums to more than 1"
            raise SymemError(f"{option} gives {name} a table that does not fit it", remedy)
    return {**values, **found}
