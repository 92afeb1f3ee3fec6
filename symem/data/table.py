"""Named columns, from a file, a frame or a mapping."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import Deferred, TextColumn, as_cells
from symem.data.wording import choices, listing, numbered_row, quoted
from symem.errors import DataError
from symem.runtime.layout import Array

# No name, and what pandas and readr call such a column on reading it back.
ROW_NAMES = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.1")
UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")  # as pandas and Dask store one


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def wildcard(pattern: str) -> re.Pattern[str]:
    """Matches folded names, with * for any text."""
    first, *rest = map(re.escape, folded(pattern).split("*"))
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    return re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first)


@dataclass(frozen=True)
class Table:
    source: str  # a file's name, or "the data"
    names: list[str]
    columns: list[Any]  # whatever `as_cells` takes; they are converted only when used
    place: Callable[[int], str] = numbered_row  # of a row
    frame: Callable[[], Any] | None = None  # the rows as a pyarrow.Table, or the pandas frame that was given
    index: Any = None  # row names that are kept apart from the columns
    keyed: bool = False  # a mapping, whose entries have shapes of their own
    notes: tuple[str, ...] = ()
    is_piece: bool = False  # of a longer table, and already rid of its empty rows
    index_names: tuple[str, ...] = ()  # the columns that hold a stored index

    @property
    def length(self) -> int:
        """The number of rows, of a table that has columns of one length."""
        return len(self.columns[0])

    @property
    def is_text(self) -> bool:
        """Whether it comes from a text file or a sheet."""
        return any(isinstance(column, TextColumn) for column in self.columns)

    @cached_property
    def variables(self) -> list[int]:
        """The columns that are not row names. The others are taken only by name."""
        first = len(list(takewhile(ROW_NAMES.fullmatch, self.names[:-1])))
        stored = [name in self.index_names or name.startswith(UNNAMED_INDEX) for name in self.names]
        return [at for at in range(first, len(self.names)) if not stored[at]]

    @property
    def row_names(self) -> Any:
        has_own = self.index is None and self.names and self.variables[:1] != [0]
        return self.columns[0] if has_own else self.index

    @cached_property
    def empty_rows(self) -> Array:
        """Whether nothing is typed in each row."""
        empty = np.ones(self.length, bool)
        columns = [column for column in self.columns if isinstance(column, TextColumn)]
        for column in columns:  # first without fetching any text
            if empty.any():
                empty &= arrow.is_blank(column.text if column.floats is None else column.floats)
        for column in columns if empty.any() else ():
            empty &= arrow.is_blank(column.text)
        return empty

    def find(self, name: str) -> int | None:
        """The column of this name: spelt exactly so, or else letter case and surrounding spaces aside."""
        if self.names.count(name) == 1:
            return self.names.index(name)
        wanted = folded(name)
        found = [position for position, each in enumerate(self.names) if folded(each) == wanted]
        if len(found) > 1:
            alike = listing(self.names[position] for position in found)
            raise DataError(f"{self.source} has several columns named {alike}", "rename all but one")
        return found[0] if found else None

    def require(self, name: str, option: str) -> int:
        position = self.find(name)
        if position is None:
            cause = f"{option} names the column {quoted(name)}, which {self.source} does not have"
            raise DataError(cause, choices(name, self.names, "columns"))
        return position

    def select(self, patterns: str | Sequence[Any], option: str) -> list[int]:
        """The columns of a list, or of a pattern such as "a,b,c", "item*" or "first:last"."""
        if isinstance(patterns, str):
            patterns = [patterns] if self.find(patterns) is not None else patterns.split(",")
        chosen = [position for pattern in patterns for position in self._expand(str(pattern), option)]
        if not chosen:
            raise DataError(f"{option} names no column", f"the columns are: {listing(self.names)}")
        if len(set(chosen)) < len(chosen):
            repeated = self.names[int(np.bincount(chosen).argmax())]
            raise DataError(f"{option} names the column {quoted(repeated)} twice", "name each column once")
        return chosen

    def _expand(self, pattern: str, option: str) -> Sequence[int]:
        if self.find(pattern) is None and ":" in pattern:
            first, last = (self.require(end, option) for end in pattern.split(":", 1))
            return range(first, last + 1) if first <= last else range(first, last - 1, -1)
        if self.find(pattern) is None and "*" in pattern:
            matcher = wildcard(pattern)
            if found := [at for at in self.variables if matcher.fullmatch(folded(self.names[at]))]:
                return found
        return [self.require(pattern, option)]

    def without_empty_rows(self, keep_gaps: bool = False) -> Table:
        """Drops the rows of a file in which nothing is typed; with `keep_gaps`, only those at its end."""
        if not self.is_text or not (empty := self.empty_rows).any():
            return self
        rows = np.flatnonzero(~empty)
        if not (keep_gaps and len(rows) and len(rows) <= rows[-1]):
            return self.subset(rows)
        first = self.place(int(empty.argmax()))
        note = f"Empty rows, the first being {first}, were read as missing steps of the sequence."
        return replace(self.subset(np.arange(rows[-1] + 1)), notes=(*self.notes, note))

    def subset(self, rows: Array) -> Table:
        """Some rows, which keep their places."""
        return replace(
            self,
            columns=[_cells_among(column, rows) for column in self.columns],
            place=partial(_place_among, self.place, rows),
            frame=self.frame and partial(_frame_among, self.frame, rows),
            index=None if self.index is None else np.asarray(self.index)[rows],
        )


def are_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(row, Mapping) for row in value)


def keyed_table(source: str, entries: Mapping[Any, Any] | Sequence[Mapping[Any, Any]]) -> Table:
    """Of a mapping, or of records."""
    if not isinstance(entries, Mapping):
        keys = dict.fromkeys(key for record in entries for key in record)
        entries = {key: [record.get(key) for record in entries] for key in keys}
    place = partial(numbered_row, source=source)
    return Table(source, list(map(str, entries)), list(entries.values()), place, keyed=True)


def _cells_among(column: Any, rows: Array) -> Any:
    if isinstance(column, TextColumn) or type(column) is np.ndarray:
        return column[rows]
    if hasattr(column, "iloc"):  # which keeps a categorical type
        return column.iloc[rows]
    if hasattr(column, "type"):
        return arrow.take(column, rows)
    return Deferred(len(rows), lambda: np.asarray(as_cells(column, "a column"))[rows])


def _place_among(place: Callable[[int], str], rows: Array, row: int) -> str:
    return place(int(rows[row]))


def _frame_among(frame: Callable[[], Any], rows: Array) -> Any:
    whole = frame()
    return whole.iloc[rows] if hasattr(whole, "iloc") else arrow.take(whole, rows)
