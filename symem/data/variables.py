"""From the cells that each variable takes to its checked array."""

from __future__ import annotations

import numpy as np

from symem.data.categories import Categories, distinct_labels
from symem.data.field import Field, Owners
from symem.data.groups import is_missing
from symem.data.selection import group_keys
from symem.data.sequences import Sequences
from symem.data.sizes import Sizes
from symem.data.wording import FILL_OR_DROP, declared, quoted
from symem.errors import DataError
from symem.runtime.arrays import is_sparse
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
        name, axes, origin = variable.name, variable.shape, f"the data for {variable.name}"
        if 0 in field.shape:
            raise DataError(f"{origin} is empty: it has no rows", "give at least one row of data")
        if key := self._group_key(variable, field):
            self.keys[name] = key
            field.shape = self.sizes.arrange(axes, field.shape)
            self.sizes.match(variable, field.shape[1:], f"each row of {origin}", skip=1)
        elif self._is_repeated(variable, field):
            self.repeated.add(name)
            field.shape = self.sizes.arrange((self.layout.rows or 0, *axes), field.shape)
            self.sizes.match(variable, field.shape[1:], f"each row of {origin}")
        else:
            step = -1 if self._is_transposed(variable, field) else 1
            field.shape = self.sizes.arrange(axes[::step], field.shape)
            self.sizes.match(variable, field.shape[::step], origin)

    def _is_transposed(self, variable: Variable, field: Field) -> bool:
        """A table has its rows first, though the spec may have x[d, n]."""
        axes = variable.shape
        return field.long and len(axes) == 2 and axes[0] != self.layout.rows == axes[1]

    def _group_key(self, variable: Variable, field: Field) -> str | None:
        for key in group_keys(self.layout, variable):
            labels = self.fields.get(key)
            if labels and field.key:
                return key
            if not labels or labels.width > 1 or labels.shape[:1] != field.shape[:1]:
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
            if name in codes:
                values, has_gaps = codes[name], codes[name].min() < 0
            else:
                values, has_gaps = field.checked(variable.domain, name, name in self.layout.open_ended)
            owners = self._owners(name, categories, codes, sequences)
            if owners and (name in self.keys or field.long or len(values) != owners.count):
                values = field.one_for_each(values, owners)
            if has_gaps or owners:
                self._check_gaps(variable, field, values, owners)
            if has_gaps and (count := int(is_missing(values).sum())):
                self.missing_cells[name] = count
            if has_gaps and len(field.columns) == field.width:
                empty = np.compress(is_missing(values).all(axis=0).ravel(), field.columns)
                self.notes += [f"The column {quoted(str(column))} has no values." for column in empty]
            arrays[name] = self._finish(variable, field, values, categories, len(sequences.lengths))
        return arrays

    def _owners(
        self, name: str, categories: Categories, codes: Arrays, sequences: Sequences
    ) -> Owners | None:
        """Of a variable that is given row by row, but has one value for each group, sequence or data set."""
        field = self.fields[name]
        if key := self.keys.get(name):
            coding = categories.codings[key]
            groups = coding.apply(*field.key.levels()) if field.key else codes[key].ravel()
            return Owners(groups, coding.size, lambda code: f"{key} {quoted(coding.label(code))}")
        if name not in self.repeated:
            return None
        rows, count = field.shape[0], len(sequences.lengths)
        if name not in self.layout.per_sequence:
            return Owners(np.zeros(rows, np.intp), 1, lambda _: f"the single value {name}")
        if rows != sequences.lengths.sum() and (field.long or rows != count):
            cause = f"the data for {name} has {rows} rows, but there are {count} sequences"
            raise DataError(cause, "give it a value for each sequence")
        return sequences.owners

    def _check_gaps(self, variable: Variable, field: Field, values: Array, owners: Owners | None) -> None:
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
        if owners:
            whose = owners.name(int(missing.argmax()) // field.width)
            raise DataError(f"{declared(variable)} is missing for {whose}, but {why}", "give it a value")
        restart = "fill in the cell, or end the sequence before this row, and start another after it"
        raise field.error(missing.argmax(), f"but {why}", restart if self.layout.sequential else FILL_OR_DROP)

    def _finish(
        self, variable: Variable, field: Field, values: Array, coded: Categories, count: int
    ) -> Array:
        axes = variable.shape
        if variable.name in self.layout.per_sequence and self.layout.rows not in axes:
            return values if variable.name in self.repeated else np.repeat(values[None], count, axis=0)
        if variable.name in self.repeated:
            return values.reshape(())
        if self._is_transposed(variable, field):
            values = values.T
        elif len(axes) == 2 and len(field.columns) > 1:  # if labels name them, in the order of the codes
            for name, labels in coded.labels().items():
                if self.layout.variables[name].domain.size == axes[1] and set(labels) == set(field.columns):
                    position = {column: at for at, column in enumerate(field.columns)}
                    values, field.columns = values[:, [position[label] for label in labels]], labels
        return values if is_sparse(values) else np.asarray(values, order="C")
