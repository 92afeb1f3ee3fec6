"""From the cells that each variable takes to its checked array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from symem.data.categories import Categories, Coding, distinct_labels, marks_unknown_labels
from symem.data.cells import numbers, truth_values
from symem.data.domains import check_domain
from symem.data.field import Field
from symem.data.groups import is_missing, one_for_each
from symem.data.numerals import CellFault
from symem.data.selection import group_keys
from symem.data.sequences import Sequences
from symem.data.sizes import Sizes
from symem.data.wording import declared, quoted
from symem.errors import DataError
from symem.runtime.layout import Array, Arrays, Layout, Variable


class Variables:
    """Settles shapes first, since a category's coding depends on whether anything fixes its size."""

    def __init__(self, layout: Layout, fields: dict[str, Field], sizes: Sizes) -> None:
        self.layout, self.fields, self.sizes = layout, fields, sizes
        self.keys: dict[str, str] = {}  # for a variable with several rows to a group, what names the groups
        self.repeated: set[str] = set()  # with an axis, of rows or sequences, ahead of those declared
        self.notes: list[str] = []
        self.missing_cells: dict[str, int] = {}
        for name, field in fields.items():
            self._settle_shape(layout.variables[name], field)

    def _settle_shape(self, variable: Variable, field: Field) -> None:
        name, axes, rows = variable.name, variable.shape, self.layout.rows
        origin = f"the data for {name}"
        if 0 in field.shape:
            raise DataError(f"{origin} is empty: it has no rows", "give at least one row of data")
        if key := self._group_key(variable, field):
            self.keys[name] = key
            field.shape = self.sizes.arrange(axes, field.shape)
            self.sizes.match(variable, field.shape[1:], f"each row of {origin}", skip=1)
        elif self._is_repeated(variable, field):
            self.repeated.add(name)
            field.shape = self.sizes.arrange((rows or 0, *axes), field.shape)
            self.sizes.match(variable, field.shape[1:], f"each row of {origin}")
        elif field.long and len(axes) == 2 and axes[0] != rows == axes[1]:  # a table has its rows first
            field.shape = self.sizes.arrange(axes[::-1], field.shape)
            self.sizes.match(variable, field.shape[::-1], origin)
        else:
            field.shape = self.sizes.arrange(axes, field.shape)
            self.sizes.match(variable, field.shape, origin)

    def _group_key(self, variable: Variable, field: Field) -> str | None:
        for key in group_keys(self.layout, variable):
            labels = self.fields.get(key)
            if labels is None:
                continue
            if field.key:
                return key
            if labels.width > 1 or labels.shape[:1] != field.shape[:1]:
                continue
            if field.long:
                return key if labels.long or not self.layout.variables[key].shape[1:] else None
            # An array as long as the table is a column of it, unless there are as many groups as rows.
            groups = self.sizes.get(variable.shape[0]) or len(distinct_labels(labels.levels()[0]))
            if groups != field.shape[0]:
                return key
        return None

    def _is_repeated(self, variable: Variable, field: Field) -> bool:
        if self.layout.rows in variable.shape:
            return False
        if variable.name in self.layout.per_sequence:
            return field.long or len(field.shape) > len(variable.shape)
        return field.long and not variable.shape

    def read(self, categories: Categories, sequences: Sequences) -> Arrays:
        """The arrays in their declared shapes, with the rows in the order of the input."""
        codes = categories.encode(self.fields) if categories.variables else {}
        arrays = {}
        for name, field in self.fields.items():
            variable = self.layout.variables[name]
            values, has_gaps = (
                (codes[name], codes[name].min() < 0)
                if name in codes
                else _numbers(variable, field, name in self.layout.open_ended)
            )
            owner: Callable[[int], str] | None = None
            if name in self.keys:
                coding = categories.codings[self.keys[name]]
                owner = partial(_group_name, self.keys[name], coding)
                owners = _labelled_owners(field.key, coding) if field.key else codes[self.keys[name]].ravel()
                values = one_for_each(field, values, owners, coding.size, owner)
            elif name in self.repeated:
                values, owner = self._for_each_sequence(variable, field, values, sequences)
            if has_gaps or owner:
                self._check_gaps(variable, field, values, owner)
            if has_gaps and (count := int(is_missing(values).sum())):
                self.missing_cells[name] = count
            if has_gaps and len(field.columns) == field.width:
                empty = np.compress(is_missing(values).all(axis=0).ravel(), field.columns)
                self.notes += [f"The column {quoted(str(column))} has no values." for column in empty]
            arrays[name] = self._finish(variable, field, values, categories, len(sequences.lengths))
        return arrays

    def _for_each_sequence(
        self, variable: Variable, field: Field, values: Array, sequences: Sequences
    ) -> tuple[Array, Callable[[int], str]]:
        if variable.name not in self.layout.per_sequence:
            whole = partial(_words, f"the single value {variable.name}")
            return one_for_each(field, values, np.zeros(len(values), np.intp), 1, whole), whole
        count, rows = len(sequences.lengths), sequences.lengths.sum()
        if len(values) == count and not field.long:
            return values, sequences.name
        if len(values) != rows:
            raise DataError(
                f"the data for {variable.name} has {len(values)} rows, but there are {count} sequences",
                "give it a value for each sequence",
            )
        return sequences.one_for_each(field, values), sequences.name

    def _check_gaps(
        self, variable: Variable, field: Field, values: Array, owner: Callable[[int], str] | None
    ) -> None:
        name, allowed = variable.name, self.layout.gaps.get(variable.name)
        if variable.role == "latent" or allowed == "cell":
            return
        missing = is_missing(values)
        if allowed == "vector":
            last = tuple(range(-max(variable.domain.trailing_axes, 1), 0))
            missing = missing & ~missing.all(last, keepdims=True) if values.ndim > 1 else np.zeros(0, bool)
        if not missing.any():
            return
        if allowed:
            why = f"a vector of {name} can be missing only as a whole"
        elif name in self.layout.observed:
            why = f"this model cannot integrate out a missing value of {name}"
        else:
            why = f"{name} has no distribution in the spec, so it cannot be missing"
        if owner:
            whose = owner(int(missing.argmax()) // field.width)
            raise DataError(f"{declared(variable)} is missing for {whose}, but {why}", "give it a value")
        removal = (
            "end the sequence before this row, and start another after it"
            if self.layout.sequential
            else "remove the row"
        )
        raise field.error(missing.argmax(), f"but {why}", f"fill in the cell, or {removal}")

    def _finish(
        self, variable: Variable, field: Field, values: Array, categories: Categories, count: int
    ) -> Array:
        axes, rows = variable.shape, self.layout.rows
        if variable.name in self.layout.per_sequence and rows not in axes:
            return values if variable.name in self.repeated else np.repeat(values[None], count, axis=0)
        if variable.name in self.repeated:
            return values.reshape(())
        if field.long and len(axes) == 2 and axes[0] != rows == axes[1]:
            values = values.T
        elif (
            len(axes) == 2 and len(field.columns) > 1
        ):  # columns named by labels go in the order of the codes
            for name, labels in categories.labels().items():
                if self.layout.variables[name].domain.size == axes[1] and set(labels) == set(field.columns):
                    position = {column: at for at, column in enumerate(field.columns)}
                    values, field.columns = values[:, [position[label] for label in labels]], labels
        return np.asarray(values, order="C")


def _numbers(variable: Variable, field: Field, open_ended: bool) -> tuple[Array, bool]:
    kind = variable.domain.kind
    values = field.read(truth_values if kind == "binary" else partial(numbers, whole=kind == "count"))
    if kind == "binary" and marks_unknown_labels(variable, field):
        values = np.where(values == -1, np.nan, values)
    try:
        return check_domain(values, variable.domain, variable.name, open_ended)
    except CellFault as fault:
        raise field.error(fault.index, fault.reason, fault.remedy) from None


def _labelled_owners(key: Field, coding: Coding) -> Array:
    found, indices = key.levels()
    return coding.codes(found)[indices]


def _group_name(key: str, coding: Coding, code: int) -> str:
    return f"{key} {quoted(coding.label(code))}"


def _words(words: str, code: int) -> str:
    return words
