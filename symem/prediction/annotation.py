"""The rows of a data set, with what a fit says about each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from symem.data.dataset import Dataset
from symem.data.groups import groups_of_rows, is_missing
from symem.data.selection import group_keys
from symem.errors import DataError
from symem.fitting.structure import sequence_units
from symem.prediction.folding import of_rows
from symem.prediction.posteriors import Posteriors
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Arrays, Variable

Columns = Iterator[tuple[str, Any]]
Cells = Iterator[tuple[str, Array]]


def find_gaps(dataset: Dataset) -> Arrays:
    """By variable, whether each cell of a row is missing in any row."""
    return {
        name: np.asarray(not is_sparse(values := dataset.arrays[name]) and is_missing(values).any(axis))
        for name, axis in dataset.row_axes.items()
    }


def annotate(posteriors: Posteriors) -> pd.DataFrame:
    table, added = annotation(posteriors)
    if not isinstance(table, pd.DataFrame):
        table = table.to_pandas(integer_object_nulls=True)
    return pd.concat([table, added.set_axis(table.index)], axis=1)


def input_frame(posteriors: Posteriors) -> pd.DataFrame:
    """The input's rows. Text that has numbers only is read as numbers."""
    from symem.data.column_types import typed

    table = Rows(posteriors, {}).table()
    return table if isinstance(table, pd.DataFrame) else typed(table).to_pandas()


def annotation(posteriors: Posteriors, gaps: Arrays | None = None) -> tuple[Any, pd.DataFrame]:
    """The input's rows, as a pandas frame or a pyarrow.Table, and the columns to add to them.

    `gaps` are those of all the data, where these rows are a part of it.
    """
    dataset = posteriors.dataset
    rows = Rows(posteriors, gaps or find_gaps(dataset))
    table = rows.table()
    taken = table.columns if isinstance(table, pd.DataFrame) else table.column_names
    return table, new_columns(set(taken), rows.results())


def with_columns(table: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    return pd.concat([table, new_columns(set(table.columns), columns).set_axis(table.index)], axis=1)


def new_columns(taken: set[str], columns: Columns) -> pd.DataFrame:
    added: dict[str, Any] = {}
    for name, column in columns:
        while name in taken or name in added:  # no column of the input is ever replaced
            name += "_fit"
        added[name] = column
    return pd.DataFrame(added)


def titled_cells(name: str, columns: Sequence[str], values: Array, trailing: int = 0) -> Cells:
    """A title and an array (rows, *trailing axes) for each cell that a row has. `columns` may name them."""
    shape = values.shape[1 : values.ndim - trailing]
    for position, index in enumerate(np.ndindex(shape)):
        title = columns[position] if len(columns) == np.prod(shape) else "_".join([name, *map(str, index)])
        yield title, values[:, *index]


class Rows:
    """Spreads values that belong to rows, groups or sequences over the rows, in the order of the input."""

    def __init__(self, posteriors: Posteriors, gaps: Arrays) -> None:
        if not posteriors.dataset.row_axes:
            raise DataError("the data of this spec has no rows to add to", "use Fit.posterior in Python")
        self.gaps = gaps
        self.posteriors, self.dataset, self.layout = posteriors, posteriors.dataset, posteriors.model.layout
        self.inputs = {
            name: posteriors.in_input_order(self.dataset.arrays[name], axis)
            for name, axis in self.dataset.row_axes.items()
        }
        self.sequences = posteriors.in_input_order(np.asarray(sequence_units(self.dataset).owners))
        self.keys = self.inputs | groups_of_rows(self.layout, self.dataset.arrays | self.inputs)
        self.loglik = self._unit_logliks()
        self.impossible = ~(self.loglik > -np.inf)
        self.filtered: dict[str, Any] = {}
        if self.layout.sequential or self.layout.row_chains:
            with suppress(DataError):  # not every chain can be filtered, and the rest is still of use
                self.filtered = posteriors.filtered

    def table(self) -> Any:
        return (
            self.dataset.frame()
            if self.dataset.frame
            else pd.DataFrame(dict(self.given()), range(len(self.sequences)))
        )

    def given(self) -> Columns:
        """Data that came as arrays, not as a table."""
        for name, values in self.inputs.items():
            if is_sparse(values):  # a column for each of its own would be far larger
                continue
            for title, cells in self._cells(self.layout.variables[name], values):
                yield title, self._labels(name, cells) if cells.dtype.kind == "i" else cells

    def results(self) -> Columns:
        for variable in self.layout.of_role("latent").values():
            yield from self._finite(variable) if variable.domain.finite else self._moments(variable)
        for name in self.layout.observed:
            if name in self.inputs and self.gaps[name].any():
                yield from self._filled(self.layout.variables[name])
        for name in of_rows(self.layout):
            yield from self._cells(self.layout.variables[name], self.posteriors.params[name])
        if not (self.layout.observed or self.layout.of_role("latent")):
            for title, column in self.posteriors.implied.columns():
                yield title, self._labels(title, column) if column.dtype.kind == "i" else column
        units = self.posteriors.smoothed["units"]
        yield "loglik" if units == "rows" else f"{units.removesuffix('s')}_loglik", self.loglik

    def _finite(self, variable: Variable) -> Columns:
        name, probabilities = variable.name, self.posteriors.smoothed["probabilities"][variable.name]
        for title, codes in self._cells(variable, self.posteriors.paths.get(name, probabilities.argmax(-1))):
            yield title, self._labels(name, np.where(self.impossible, -1, codes))
        if name in self.layout.joined:  # it has too many values for a column each
            yield f"{name}_prob", self._where_possible(probabilities.max(-1).toarray().ravel())
            return
        labels = self.dataset.labels.get(name, range(probabilities.shape[-1]))
        for prefix, found in self._kinds():
            for title, cells in self._cells(variable, found["probabilities"][name], trailing=1):
                for label, column in zip(labels, cells.T, strict=True):
                    yield f"{title}_{prefix}prob_{label}", self._where_possible(column)

    def _moments(self, variable: Variable) -> Columns:
        for prefix, found in self._kinds():
            for key, suffix in (("means", "mean"), ("variances", "var")):
                if variable.name in found[key]:
                    for title, column in self._cells(variable, found[key][variable.name]):
                        yield f"{title}_{prefix}{suffix}", self._where_possible(column)

    def _filled(self, variable: Variable) -> Columns:
        """A gap gets its posterior mean, or its most probable label."""
        name, found = variable.name, self.posteriors.imputed
        is_category = variable.domain.kind == "category"
        if name in found["probabilities"]:
            chances = found["probabilities"][name]
            guesses = np.where(np.isnan(chances[..., 0]), -1 if is_category else np.nan, chances.argmax(-1))
        elif name in found["means"] and not is_category:
            guesses = found["means"][name]
        elif not is_missing(self.inputs[name]).any():
            guesses = self.inputs[name]
        else:
            return
        pairs = zip(self._cells(variable, self.inputs[name]), self._cells(variable, guesses), strict=True)
        for ((title, cells), (_, guess)), has_gaps in zip(pairs, self.gaps[name].flat, strict=True):
            if has_gaps:
                filled = np.where(is_missing(cells) & ~self.impossible, guess, cells)
                yield f"{title}_filled", self._labels(name, filled) if is_category else filled

    def _kinds(self) -> Iterator[tuple[str, dict[str, Any]]]:
        yield "", self.posteriors.smoothed
        if self.filtered:
            yield "filtered_", self.filtered

    def _cells(self, variable: Variable, values: Array, trailing: int = 0) -> Cells:
        columns = self.dataset.columns.get(variable.name, ()) if variable.role == "data" else ()
        return titled_cells(variable.name, columns, self._by_row(variable, values), trailing)

    def _by_row(self, variable: Variable, values: Array) -> Array:
        if self.layout.rows in variable.shape:
            return np.moveaxis(values, variable.shape.index(self.layout.rows), 0)
        if variable.name in self.layout.per_sequence:
            return self._by_group(variable, values, self.sequences)
        return self._by_group(variable, values[None], np.zeros_like(self.sequences))

    def _by_group(self, variable: Variable, values: Array, copies: Array) -> Array:
        """`values` has a leading axis, and `copies` (rows,) is each row's place along it."""
        for key in group_keys(self.layout, variable):
            if key in self.keys and self.keys[key].ndim == 1:
                return values[copies, self.keys[key]]
        return values[copies]

    def _unit_logliks(self) -> Array:
        loglik, units = self.posteriors.smoothed["loglik"], self.posteriors.smoothed["units"]
        if units in ("rows", "data"):
            return np.broadcast_to(loglik, len(self.sequences))
        return loglik[self.keys[self.posteriors.group] if units == "groups" else self.sequences]

    def _labels(self, name: str, codes: Array) -> Any:
        """Missing where the code is negative."""
        column = pd.array(self.posteriors.labelled(name, np.maximum(codes, 0)))
        column[codes < 0] = None
        return column

    def _where_possible(self, column: Array) -> Array:
        return np.where(self.impossible, np.nan, column)
