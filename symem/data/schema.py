"""How a fit read its data, so that new data is read the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from symem.data.cross_table import cell_variables
from symem.data.dataset import Dataset
from symem.data.design.record import Design
from symem.data.design.saved import recall_design
from symem.data.groups import is_missing
from symem.data.header import Hints, numbered_names
from symem.data.inputs import Inputs
from symem.data.parameters import shapes_of
from symem.data.sequences import join_frames
from symem.data.sources import MEMORY, is_path, load
from symem.data.table import Table
from symem.data.wording import listing, quoted
from symem.errors import DataError
from symem.runtime.axes import extent, size_name
from symem.runtime.layout import Arrays, Axis, Layout

NO_OUTCOME = "so the posteriors use none."


@dataclass(frozen=True)
class Schema:
    sizes: dict[str, int]
    labels: dict[str, tuple[str, ...]]  # by category variable, in code order
    columns: dict[str, tuple[str, ...]]  # that each variable took
    constants: Arrays  # data that belongs to no row or group, such as a known matrix
    weights: str | None = None  # the names of these columns
    sequence: str | None = None
    missing: tuple[str, ...] = ()  # the user's codes for a missing cell
    missing_cells: dict[str, int] | None = None  # of each variable that had any; an older pickle has none
    designs: dict[str, Design] | None = None  # by matrix; its `columns` are then those that the design gives

    @classmethod
    def of(cls, layout: Layout, inputs: Inputs, dataset: Dataset) -> Schema:
        # These include the entries of a mapping, which the dataset does not count as columns.
        columns = {name: tuple(map(str, np.atleast_1d(each))) for name, each in inputs.columns.items()}
        units = _unit_axes(layout)
        constants = {
            name: dataset.arrays[name].copy()
            for name, variable in layout.of_role("data").items()
            if name not in (*layout.observed, *layout.per_sequence)
            and (variable.domain.kind != "category" or variable.domain.size in layout.numbered_axes)
            and units.isdisjoint(variable.shape)
        }
        constants |= {name: dataset.arrays[name] for name in layout.of_role("cells")}
        weights, sequence = map(inputs.column_options().get, ("--weights", "--sequence"))
        read = weights, sequence, inputs.missing_codes, dataset.missing_cells
        columns |= dataset.columns | {name: design.names for name, design in (dataset.designs or {}).items()}
        return cls(dataset.sizes, dataset.labels, columns, constants, *read, dataset.designs or None)

    def bind(self, layout: Layout, params: Arrays, inputs: Inputs, optional: bool) -> Dataset:
        """New data. With `optional`, a variable that may have gaps may be left out altogether."""
        shapes = shapes_of(params) | {
            name: tuple(extent(axis, self.sizes) for axis in table.shape)
            for name, table in layout.tables.items()
        }
        cells = {name: self.constants[name] for name in layout.of_role("cells")}
        return self._bind(layout.as_declared, shapes, inputs, optional).having(cells)

    def _bind(
        self, layout: Layout, shapes: dict[str, tuple[int, ...]], inputs: Inputs, optional: bool
    ) -> Dataset:
        inputs, table = self._open(inputs)
        inputs, notes = self.recall(layout, inputs, table)
        needed = [name for name in layout.of_role("data") if name not in self.constants]
        if optional and not (len(table.names) > 1 and cell_variables(layout)):  # a matrix is no covariate
            inputs = inputs.with_array_as([name for name in needed if name not in layout.observed])
        unsettled = _varying_sizes(layout) | _parameter_sizes(layout) | self.constants.keys()
        dataset = inputs.bind(
            layout,
            sizes={name: size for name, size in self.sizes.items() if name not in unsettled},
            shapes=shapes,
            labels=self.labels,
            designs=self.designs,
            is_new=True,
            optional=optional and len(needed) > 1,
        )
        self._check_order(dataset)
        absent = [name for name in needed if name in layout.gaps and is_missing(dataset.arrays[name]).all()]
        if optional and len(needed) > 1 and absent == needed:
            return self._bind(layout, shapes, inputs, optional=False)  # which says what it could not find
        if absent and layout.of_role("latent"):
            notes.append(f"The data has no values of {' or '.join(absent)}, {NO_OUTCOME}")
        return replace(dataset, notes=(*dataset.notes, *notes))

    def hints(self, inputs: Inputs) -> Hints:
        wanted = [name for columns in (self.columns | (self.designs or {})).values() for name in columns]
        return inputs.looking_for([*wanted, *filter(None, [self.weights, self.sequence])])

    def _open(self, inputs: Inputs) -> tuple[Inputs, Table]:
        """The data's columns. A file is read only once, since it may be standard input."""
        table, _ = load(join_frames(inputs.data)[0], MEMORY, self.hints(inputs))
        if not isinstance(table, Table):
            width = table.shape[1] if isinstance(table, np.ndarray) and table.ndim == 2 else 0
            return inputs, Table(MEMORY, numbered_names(width), [], keyed=True)
        return (replace(inputs, data=table) if is_path(inputs.data) and not table.keyed else inputs), table

    def recall(self, layout: Layout, inputs: Inputs, table: Table) -> tuple[Inputs, list[str]]:
        """The fit's options, wherever the new data has those columns and the user has not said otherwise."""
        columns, extra, notes = dict(inputs.columns), dict(inputs.extra), []
        designs = self.designs or {}
        for name in designs.keys() - extra.keys():
            if (recalled := recall_design(name, designs[name], columns.get(name), table)) is not None:
                columns[name] = recalled
        for name, before in self.columns.items():
            if name in columns or name in extra or name in designs or (table.keyed and name in table.names):
                continue
            found = any(table.find(column) is not None for column in before)
            if layout.variables[name].role == "latent":
                if found:  # they may be the answers against which the predictions are to be judged
                    notes.append(
                        f"The known values of {name} in {listing(before)} were not used. "
                        f"To condition on them, bind them to {name} again."
                    )
            elif found or (len(layout.of_role("data")) == 1 and _are_named(name, before, table.names)):
                columns[name] = before
        for name, value in self.constants.items():
            if name in layout.variables and name not in columns and table.find(name) is None:
                extra.setdefault(name, value)
        weights, sequence = inputs.weights, inputs.sequence
        if weights is None and self.weights and table.find(self.weights) is not None:
            weights = self.weights
        if sequence is None and inputs.lengths is None and self.sequence and not join_frames(inputs.data)[1]:
            if table.find(self.sequence) is not None:
                sequence = self.sequence
            elif not table.keyed:
                notes.append(f"There is no column {quoted(self.sequence)}, so the rows are one sequence.")
        missing = self.missing if inputs.missing is None else inputs.missing
        recalled = replace(inputs, columns=columns, extra=extra, weights=weights, sequence=sequence)
        return replace(recalled, missing=missing), notes

    def _check_order(self, dataset: Dataset) -> None:
        for name, columns in dataset.columns.items():
            before = self.columns.get(name, columns)
            if columns != before and sorted(columns) == sorted(before):
                cause = f"the columns of {name} are in another order than in the fit"
                raise DataError(cause, f"give them as {listing(before)}")


def _are_named(variable: str, before: Sequence[str], now: Sequence[str]) -> bool:
    """Whether both sets of columns have names of their own, so that to match them by position is a guess."""
    if f"{variable}[0]" in now:  # the positions are spelt out
        return False
    return all(len(names) > 1 and list(names) != numbered_names(len(names)) for names in (before, now))


def _parameter_sizes(layout: Layout) -> set[str | None]:
    return {size_name(axis) for variable in layout.of_role("param").values() for axis in variable.shape}


def _unit_axes(layout: Layout) -> set[Axis | None]:
    """Those of the rows, of groups and of further samples."""
    data = layout.of_role("data")
    axes = {variable.domain.size for variable in data.values()}
    axes |= {axis for name in data if name in layout.observed for axis in data[name].shape[:1]}
    shared = layout.numbered_axes - {layout.group_axis}  # one tree under all the rows
    return (axes & _varying_sizes(layout) - shared) | {layout.rows}


def _varying_sizes(layout: Layout) -> set[Axis | None]:
    """The sizes that each data set has for itself, such as the numbers of rows and of groups."""
    axes: set[Axis | None] = set()
    for name, variable in layout.of_role("data").items():
        axes |= {*variable.shape, None if name in layout.numbered else variable.domain.size}
    latent_states = {v.domain.size for v in layout.of_role("latent").values() if v.name not in layout.joined}
    settled = layout.kept_sizes | {*map(size_name, latent_states), None}
    return {size for axis in axes if (size := size_name(axis)) not in settled}
