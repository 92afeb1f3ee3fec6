"""Sparse matrices, which stay sparse from the file to the statistics."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from symem.data.cells import CellFault
from symem.data.domains import check_domain
from symem.data.field import Field
from symem.data.table import numbered_row
from symem.runtime.layout import Array, Domain, Variable
from symem.runtime.pairs import filled_cells


class SparseMatrix(sparse.csr_array):
    """It has what a dataset asks of an array. Whatever has no sparse way takes a dense copy."""

    def take(self, rows: Array, axis: int = 0) -> SparseMatrix:
        return self[:, rows] if axis else self[rows]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        pairs, values = filled_cells(self)
        return np.asarray(pairs.dense(values), dtype)

    def tolist(self) -> list[Any]:
        return np.asarray(self).tolist()


class SparseField(Field):
    def checked(self, domain: Domain, name: str, open_ended: bool = False) -> tuple[Any, bool]:
        matrix: Any = self.parts[0]
        if self.missing and np.isin(matrix.data, _numbers_among(self.missing)).any():
            return Field.checked(
                Field([matrix.toarray()], self.shape, self.place, missing=self.missing), domain, name
            )
        try:
            check_domain(matrix.data, domain, name, open_ended)
        except CellFault as fault:
            row = int(np.searchsorted(matrix.indptr, fault.index, "right")) - 1
            one_row = Field([matrix[[row]].toarray()], (1, self.shape[1]), lambda _: self.place(row))
            raise one_row.error(matrix.indices[fault.index], fault.reason, fault.remedy) from None
        return matrix, False


def _numbers_among(codes: tuple[str, ...]) -> list[float]:
    return [float(code) for code in codes if code.lstrip("-").replace(".", "", 1).isdecimal()]


def sparse_field(variable: Variable, given: Any, source: str) -> Field:
    """Dense where the variable cannot be 0 in most cells, or where some are missing."""
    domain = variable.domain
    may_be_sparse = domain.kind in ("real", "nonnegative", "probability", "binary", "count")
    if not (may_be_sparse and given.ndim == len(variable.shape) == 2) or np.isnan(given.tocsr().data).any():
        return Field.of_array(given.toarray(), source)
    matrix = SparseMatrix(given, dtype=float)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the caller's stays as it is
        matrix.sum_duplicates()
    return SparseField([matrix], matrix.shape, lambda row: numbered_row(row, source))
