"""A matrix whose filled cells are the rows of the data, such as counts of words by document."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.selection import Request
from symem.data.sizes import Sizes
from symem.data.table import Table
from symem.errors import DataError
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Layout, Variable

COUNT = "the counts"  # the column of the weights, under a name that no spec can write
WIDEST_TABLE = 10  # a dense array of no more columns may be a table of which the spec takes a few


def cell_variables(layout: Layout) -> list[Variable]:
    """The categories of a matrix's rows and columns, and any number in its cells. Empty for other specs."""
    data = [each for each in layout.of_role("data").values() if layout.rows in each.shape]
    data.sort(key=lambda each: (each.domain.kind != "category", each.name != layout.group))
    is_category = [each.domain.kind == "category" for each in data]
    are_columns = all(len(each.shape) == 1 for each in data) and not layout.sequential
    return data if are_columns and is_category in ([True, True], [True, True, False]) else []


def is_cross_table(layout: Layout, data: Any, sizes: Sizes | None = None) -> bool:
    """A dense array is one only of counts, since it does not say which of its zeros are values."""
    if not (variables := cell_variables(layout)) or getattr(data, "ndim", None) != 2:
        return False
    if not isinstance(data, np.ndarray):
        return is_sparse(data)
    width, size = data.shape[1], sizes and sizes.get(variables[1].domain.size or 0)
    is_wide = width > WIDEST_TABLE or width == size and width > 3  # three may be two labels and a count
    return is_wide and len(variables) == 2 and data.dtype.kind in "biuf"


def filled_cells_as_rows(
    layout: Layout, matrix: Any, source: str, request: Request, sizes: Sizes, labelled: Collection[str]
) -> tuple[Table, Request]:
    """`labelled` are the variables for which a fit has labels. The numbers are then looked up among those."""
    from scipy import sparse

    variables = cell_variables(layout)
    if request.weights is not None:
        raise DataError(f"{source} is a matrix of cells, which take no weights", "leave them out")
    cells = sparse.csr_array(matrix, dtype=float, copy=True)
    cells.sum_duplicates()
    if len(variables) == 2:
        cells.eliminate_zeros()
        request = replace(request, weights=COUNT)
    if not cells.nnz and request.optional and len(variables) == 2:  # a table needs a row, of some weight
        cells = sparse.csr_array(([1e-100], ([0], [0])), cells.shape)
    if not cells.nnz:
        raise DataError(f"{source} has no filled cell", "give a matrix with at least one")
    for variable, length in zip(variables, cells.shape, strict=False):
        is_coded = variable.name in labelled and variable.domain.size in layout.kept_sizes
        if isinstance(variable.domain.size, str) and not is_coded:
            sizes.settle(variable.domain.size, length, f"the shape of {source}")
    rows, columns = (each.astype(np.intp) for each in cells.tocoo().coords)
    names = [*(each.name for each in variables), COUNT][:3]
    return Table(source, names, [rows, columns, cells.data], partial(_place, source, rows, columns)), request


def _place(source: str, rows: Array, columns: Array, at: int) -> str:
    return f"cell ({rows[at]}, {columns[at]}) of {source}"


def matrix_or_table(layout: Layout, source: str, option: str = "--column {0}=0 --column {1}=1") -> DataError:
    first, second, *_ = (each.name for each in cell_variables(layout))
    return DataError(
        f"{source} is one dense array, which may be a table of columns or a matrix of {first} by {second}",
        f"name a table's columns, as in {option.format(first, second)}, or make a matrix sparse, "
        "with scipy.sparse.csr_array",
    )
