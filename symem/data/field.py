"""The cells that one variable takes, and where each of them stands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsInt

import numpy as np

from symem.data.cells import Cells, as_cells, levels, numbers, truth_values, typed
from symem.data.domains import check_domain
from symem.data.groups import is_missing
from symem.data.numerals import MISSING_LABELS, CellFault
from symem.data.table import Table
from symem.data.wording import numbered_row, quoted
from symem.errors import DataError
from symem.runtime.layout import Array, Domain


@dataclass(frozen=True)
class Owners:
    """The groups or the sequences that rows belong to."""

    codes: Array  # (rows,), negative for a row that belongs to none
    count: int
    name: Callable[[int], str]  # the words for one of them


@dataclass
class Field:
    """One array, or columns side by side. An index counts cells row by row, so reshaping leaves it valid."""

    parts: list[Cells]
    shape: tuple[int, ...]
    place: Callable[[int], str]  # of a row
    columns: tuple[str, ...] = ()  # their names, if the cells come from a table
    long: bool = False  # it has a row for each row of the main table
    key: Field | None = None  # the group that each of its rows belongs to, if it comes with labels
    missing: tuple[str, ...] = ()  # further codes for a missing cell

    @classmethod
    def of_array(cls, value: Any, name: str) -> Field:
        cells = as_cells(value, name)
        return cls([cells], cells.shape, partial(numbered_row, source=name))

    @classmethod
    def of_columns(cls, table: Table, positions: Sequence[int], long: bool = False) -> Field:
        names = tuple(table.names[position] for position in positions)
        parts = [as_cells(table.columns[position], table.names[position]) for position in positions]
        for name, part in zip(names, parts, strict=True):
            if len(parts) > 1 and (len(part.shape) != 1 or part.shape != parts[0].shape):
                cause = f"{quoted(name)} and {quoted(names[0])} of {table.source} differ in length"
                raise DataError(cause, "give each one value for each row")
        shape = parts[0].shape + ((len(parts),) if len(parts) > 1 else ())
        return cls(parts, shape, table.place, names, long)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_integer(self) -> bool:
        return all(isinstance(part, np.ndarray) and part.dtype.kind == "i" for part in self.parts)

    def read(self, convert: Callable[[Cells, Sequence[str]], Array]) -> Array:
        """Converts each part, and joins them in the field's shape."""
        arrays = []
        for column, part in enumerate(self.parts):
            try:
                arrays.append(convert(part, self.missing))
            except CellFault as fault:
                is_stray = len(self.parts) > 1 and fault.index == 0
                remedy = fault.remedy + "; or leave this column out, with --column" * is_stray
                raise self.error(fault.index * len(self.parts) + column, fault.reason, remedy) from None
        return (arrays[0] if len(arrays) == 1 else np.stack(arrays, axis=1)).reshape(self.shape)

    def checked(self, domain: Domain, name: str, open_ended: bool = False) -> tuple[Array, bool]:
        """Numbers of the domain, and whether any is missing."""
        kind = domain.kind
        values = self.read(truth_values if kind == "binary" else partial(numbers, whole=kind == "count"))
        try:
            return check_domain(values, domain, name, open_ended)
        except CellFault as fault:
            raise self.error(fault.index, fault.reason, fault.remedy) from None

    def levels(self) -> tuple[list[str], Array]:
        """The labels that occur (with repeats), and for each cell the index of its label."""
        found: list[str] = []

        def indices(part: Cells, missing: Sequence[str]) -> Array:
            labels, codes = levels(part, missing)
            offset = len(found)
            found.extend(labels)
            return codes + offset if offset else codes

        return found, self.read(indices)

    def gaps(self) -> Array:
        """Whether each cell is missing."""
        with suppress(DataError):  # numbers are quicker to read than labels
            return np.isnan(self.read(numbers))
        found, indices = self.levels()
        return np.array([label in MISSING_LABELS for label in found])[indices]

    def filled_rows(self) -> int:
        """The number of rows, down to the last that has a value."""
        return int(np.flatnonzero(~self.gaps()).max(initial=-1)) // self.width + 1

    def cut(self, rows: int) -> None:
        self.parts, self.shape = [part[:rows] for part in self.parts], (rows, *self.shape[1:])

    def where(self, index: SupportsInt) -> str:
        row, column = divmod(int(index), self.width)
        if len(self.columns) == self.width:
            return f"{self.place(row)}, column {quoted(self.columns[column])}"
        entry = f", entry {quoted(self.columns[0])}" if self.columns else ""
        return self.place(row) + entry + (f", column {column}" if self.width > 1 else "")

    def value(self, index: SupportsInt) -> str:
        row, column = divmod(int(index), len(self.parts))
        return typed(self.parts[column], row)

    def error(self, index: SupportsInt, reason: str, remedy: str) -> DataError:
        content = f"has {quoted(value)}" if (value := self.value(index)) else "is empty"
        return DataError(f"{self.where(index)} {content}, {reason}", remedy)

    def one_for_each(self, values: Array, owners: Owners, remedy: str = "") -> Array:
        """(rows, ...) to (owners, ...): the value that an owner's filled cells agree on, if it has any."""
        cells = values.reshape(len(values), -1)
        rows, columns = np.nonzero(~is_missing(cells) & (owners.codes >= 0)[:, None])
        first = np.full((owners.count, cells.shape[1]), len(cells))
        np.minimum.at(first, (owners.codes[rows], columns), rows)
        firsts = first[owners.codes[rows], columns]
        for at in np.flatnonzero(cells[rows, columns] != cells[firsts, columns])[:1]:
            index, earlier = (row * cells.shape[1] + columns[at] for row in (rows[at], firsts[at]))
            other = f"{quoted(self.value(earlier))} on {self.place(firsts[at])}"
            reason = f"but {owners.name(owners.codes[rows[at]])} has {other}"
            raise self.error(index, reason, remedy or "give it the same value on each of its rows")
        found = np.take_along_axis(cells, np.minimum(first, len(cells) - 1), axis=0)
        gap = np.nan if values.dtype.kind == "f" else -1
        return np.where(first < len(cells), found, gap).reshape(owners.count, *values.shape[1:])
