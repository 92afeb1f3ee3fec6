"""What a simulation returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import groups_of_rows, is_missing
from symem.data.selection import group_keys
from symem.data.wording import numbered_row
from symem.runtime.arrays import is_sparse
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Layout, Variable
from symem.simulation.design import BYTES_PER_CELL, check_room

if TYPE_CHECKING:
    import pandas as pd


class Simulation(dict[str, Array]):
    """By name, each data variable and latent in its declared shape. A category holds its labels.

    With `lengths`, the sequences lie end to end, and what each has just once has a first axis over them.
    A latent that its row's branch leaves out is NaN, -1 or an empty label.
    """

    def __init__(self, layout: Layout, design: Dataset, codes: Arrays, notes: list[str]) -> None:
        self.variables, self._rows, self._observed = dict(layout.variables), layout.rows, layout.observed
        self.codes, self.notes, self.lengths, self.sizes = codes, notes, design.lengths, design.sizes
        self._design = replace(design, arrays={}, frame=None, place_in_input=numbered_row)
        self._groups = {name: group_keys(layout, self.variables[name]) for name in codes}
        self._nested = groups_of_rows(layout, codes)
        self._labels = design.labels | {
            name: variable.domain.labels
            for name, variable in self.variables.items()
            if variable.domain.labels
        }
        for name, values in codes.items():
            is_single = self.lengths is None and self._has_copies(name)
            self[name] = self._readable(name, values[0, ...] if is_single else values)

    @property
    def data(self) -> Arrays:
        """Without the latents, which `Model.fit` would take as known."""
        return {name: values for name, values in self.items() if self.variables[name].role == "data"}

    @property
    def dataset(self) -> Dataset:
        """The data as a generated module takes it."""
        arrays = {name: self.codes[name] for name in self.data}
        for name in (name for name in arrays if self.variables[name].domain.kind == "binary"):
            arrays[name] = arrays[name].astype(float)
        shapes = {name: self.variables[name].shape for name in arrays}
        return replace(
            self._design,
            arrays=arrays,
            notes=(),
            row_size=self._rows if isinstance(self._rows, str) else None,
            row_axes={name: shape.index(self._rows) for name, shape in shapes.items() if self._rows in shape},
            per_sequence=tuple(filter(self._has_copies, arrays)),
        )

    def table(self) -> pd.DataFrame:
        """A row for each row or step, with columns such as x[0] and x[1]. The data comes first.

        What belongs to a group or a sequence is repeated on its rows.
        """
        import pandas as pd

        columns = {}
        if self.lengths is not None:
            columns[self.sequence_column] = pd.Series(self._sequences())
        for name in sorted(self, key=lambda name: self.variables[name].role):
            columns |= {title: pd.Series(self._column(name, cells)) for title, cells in self._cells(name)}
        return pd.DataFrame(columns)

    @property
    def sequence_column(self) -> str:
        title = "sequence"
        while title in map(str.casefold, self.variables):
            title += "_number"
        return title

    @property
    def left_out(self) -> list[str]:
        """The data that has no place in the table, such as a known matrix."""
        return [name for name in self.data if self._by_row(name) is None]

    def _has_copies(self, name: str) -> bool:
        return self.codes[name].ndim > len(self.variables[name].shape)

    def _sequences(self) -> Array:
        lengths = [extent(self._rows or 1, self.sizes)] if self.lengths is None else self.lengths
        return np.arange(len(lengths)).repeat(lengths)

    def _readable(self, name: str, values: Array) -> Array:
        if is_sparse(values):
            is_count = name in self._observed and not np.mod(values.data, 1).any()
            return values.astype(np.int64) if is_count else values
        if labels := self._labels.get(name):
            return np.asarray(_label_array(labels, bool((values < 0).any()))[values])
        is_count = self.variables[name].domain.discrete and values.max(initial=0) < 2**53
        return values.astype(np.int64, copy=False) if is_count and not (values % 1).any() else values

    def _by_row(self, name: str) -> Array | None:
        variable, values = self.variables[name], self.codes[name]
        if is_sparse(values):
            return (
                (values if variable.shape[0] == self._rows else values.T) if name in self._observed else None
            )
        if self._rows in variable.shape:
            return np.moveaxis(values, variable.shape.index(self._rows), 0)
        if self._has_copies(name):
            return values[self._sequences()]
        for key in self._groups[name]:
            if key in self._nested:
                return values[self._nested[key]]
            if key in self.codes and self.variables[key].shape == (self._rows,):
                return values[self.codes[key]]
        if not variable.shape:
            return values.repeat(len(self._sequences()))
        return values if self._is_sample(variable) else None

    def _is_sample(self, variable: Variable) -> bool:
        """Whether it runs along the axis of a further sample, as y[m] does beside x[n]."""
        return any(self.variables[name].shape[:1] == variable.shape[:1] for name in self._observed)

    def _cells(self, name: str) -> Iterator[tuple[str, Array]]:
        if (values := self._by_row(name)) is None:
            return
        if is_sparse(values):
            remedy = f"in Python, save the draws of {name} with scipy.sparse.save_npz"
            check_room(prod(values.shape), BYTES_PER_CELL, "a table of", remedy)
            values = np.asarray(values)
        for place in np.ndindex(values.shape[1:]):
            yield name + "".join(f"[{index}]" for index in place), values[:, *place]

    def _column(self, name: str, cells: Array) -> Any:
        import pandas as pd

        missing = is_missing(cells)
        if labels := self._labels.get(name):
            return pd.Categorical.from_codes(cells, labels)
        whole = self._readable(name, np.where(missing, 0, cells))
        return pd.arrays.IntegerArray(whole, missing) if whole.dtype.kind == "i" else cells


def _label_array(labels: Sequence[str], has_gaps: bool) -> Array:
    """Indexed by codes. Labels that were read from numbers are numbers again."""
    for kind in (int, float):
        with suppress(ValueError, OverflowError):
            numbers = np.array([kind(label) for label in labels], kind)
            if list(map(str, numbers.tolist())) == list(labels):
                return np.append(numbers, np.nan) if has_gaps else numbers
    return np.array([*labels, ""])
