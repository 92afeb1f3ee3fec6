"""Vectors that are mostly 0, such as a row of a sparse matrix or a join. They cost their filled cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from symem.runtime.layout import Array
from symem.runtime.pairs import filled_cells
from symem.simulation.terms import Filled, Frame, Term, Value, constant, entry, looked_up

PLACE = "#place"
Element = Callable[[Term], Term]  # from an index to that element of a vector


@dataclass(frozen=True)
class SparseTable(Term):
    """A whole matrix, which only `dense` makes dense."""

    matrix: Any = None

    @classmethod
    def of(cls, matrix: Any) -> SparseTable:
        return cls(lambda frame: matrix, matrix.shape, matrix=matrix)

    @cached_property
    def dense(self) -> Term:
        pairs, values = filled_cells(self.matrix)
        return constant(pairs.dense(values))

    def part(self, row: Term | None, column: Term | None = None) -> Term:
        if row is None:
            return self if column is None else SparseTable.of(csr_array(self.matrix.T)).part(column)
        matrix = self.matrix

        def line(frame: Frame) -> Value:
            return matrix[np.ravel(row.each(frame))].toarray().reshape(*frame.shape, -1)

        def cell(index: Term) -> Term:
            def run(frame: Frame) -> Value:
                places = np.ravel(row.each(frame)), np.ravel(index.each(frame))
                return matrix[places].reshape(frame.shape) if frame.turns else np.empty(0)

            return Term(run, width=max(row.width, index.width))

        whole = Term(line, self.shape[1:], width=max(row.width, self.shape[1]))
        return cell(column) if column else whole.knowing(element=cell, filled=_rows_of(matrix, row))


def _rows_of(matrix: Any, row: Term) -> Filled:
    def run(frame: Frame) -> tuple[Any, Array]:
        used, places = np.unique(row.each(frame), return_inverse=True)
        return matrix[used], places

    return Filled(run, int(np.diff(matrix.indptr).max(initial=1)), row.width)


def element_of(vector: Term) -> Element | None:
    """None if one element costs as much as all."""
    view = vector.view
    if view is None or view.steps in view.open_axes:
        return vector.element
    return lambda index: looked_up(replace(view, places=tuple(place or index for place in view.places)))


def joined(keys: Array, wanted: Term) -> Filled:
    """keys == wanted"""
    values, codes = np.unique(keys, return_inverse=True)
    members = csr_array((np.ones(len(keys)), (codes, np.arange(len(keys)))), (len(values) + 1, len(keys)))

    def row(frame: Frame) -> Value:
        at = values.searchsorted(own := wanted.run(frame))
        return np.where(values.take(at, mode="clip") == own, at, len(values))

    return _rows_of(members, Term(row, whole=True, width=wanted.width))


def scaled(filled: Filled, other: Term, operation: np.ufunc) -> Filled | None:
    """Times or over a scalar or a vector."""
    element = element_of(other) if other.shape else lambda index: other
    if element is None:
        return None
    factor = element(entry(PLACE, whole=True))

    def run(frame: Frame) -> tuple[Any, Array]:
        matrix = by_turn(filled, frame)
        counts = np.diff(matrix.indptr)
        if not other.shape:
            matrix.data = operation(matrix.data, other.each(frame).repeat(counts))
        elif matrix.nnz:
            cells = frame.take(np.arange(frame.turns).repeat(counts))
            cells[PLACE] = matrix.indices
            matrix.data = operation(matrix.data, factor.run(cells))
        return matrix, np.arange(frame.turns)

    return Filled(run, filled.longest, max(filled.width, filled.longest * factor.width))


def normalized(filled: Filled) -> Filled:
    def run(frame: Frame) -> tuple[Any, Array]:
        matrix, rows = filled.run(frame)
        matrix.data = matrix.data / matrix.sum(1).repeat(np.diff(matrix.indptr))
        return matrix, rows

    return filled._replace(run=run)


def by_turn(filled: Filled, frame: Frame) -> Any:
    matrix, rows = filled.run(frame)
    return matrix[rows]


def from_cells(dense: Term, filled: Filled | None, find: Callable[[Any, Array], Array]) -> Term:
    """The same scalar, which `find` takes from the filled cells for a batch of turns."""
    if filled is None:
        return dense

    def run(frame: Frame) -> Value:
        return find(*filled.run(frame)) if frame.shape else dense.run(frame)

    return Term(run, (), dense.whole, filled.width).coded(*dense.code or [None])


def total(dense: Term, vector: Term) -> Term:
    return from_cells(dense, vector.filled, lambda matrix, rows: matrix.sum(1)[rows])
