"""Named columns, from a file, a frame or a mapping."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import Deferred, TextColumn, as_cells
from symem.data.wording import choices, listing, numbered_row, quoted
from symem.errors import DataError
from symem.runtime.layout import Array

ROW_NAMES = ("", "Unnamed: 0")  # the second is what pandas calls the first on reading it back


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def wildcard(pattern: str) -> re.Pattern[str]:
    """Matches folded names, with * for any text."""
    first, *rest = map(re.escape, folded(pattern).split("*"))
    return re.compile(
        "".join([first, *(f"(?>.*?{piece})" for piece in rest[:-1]), *(f".*{end}" for end in rest[-1:])])
    )


@dataclass(frozen=True)
class Table:
    source: str  # a file's name, or "the data"
    names: list[str]
    columns: list[Any]  # whatever `as_cells` takes; they are converted only when used
    place: Callable[[int], str] = numbered_row  # of a row
    frame: Callable[[], Any] | None = None  # the rows as a pandas frame
    index: Any = None  # row names that are kept apart from the columns
    keyed: bool = False  # a mapping, whose entries have shapes of their own
    notes: tuple[str, ...] = ()
    is_piece: bool = False  # of a longer table, and already rid of its empty rows and its totals

    @property
    def length(self) -> int:
        """The number of rows, of a table that has columns of one length."""
        return len(self.columns[0])

    @property
    def is_typed(self) -> bool:
        """Whether it comes from a text file or a sheet."""
        return bool(self.columns) and isinstance(self.columns[0], TextColumn)

    @property
    def has_row_names(self) -> bool:
        return len(self.names) > 1 and self.names[0] in ROW_NAMES

    @property
    def row_names(self) -> Any:
        return self.columns[0] if self.has_row_names else self.index

    def find(self, name: str) -> int | None:
        """The column of this name: spelt exactly so, or else letter case and surrounding spaces aside."""
        if self.names.count(name) == 1:
            return self.names.index(name)
        wanted = folded(name)
        found = [position for position, each in enumerate(self.names) if folded(each) == wanted]
        if len(found) > 1:
            alike = listing(self.names[position] for position in found)
            raise DataError(
                f"{self.source} has several columns named {quoted(name)}: {alike}", "rename all but one"
            )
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
            named = range(self.has_row_names, len(self.names))
            if found := [position for position in named if matcher.fullmatch(folded(self.names[position]))]:
                return found
        return [self.require(pattern, option)]

    def without_empty_rows(self, keep_gaps: bool = False) -> Table:
        """Drops the rows of a file in which nothing is typed; with `keep_gaps`, only those at its end."""
        if not self.is_typed:
            return self
        empty = np.ones(self.length, bool)
        for column in self.columns:
            if empty.any():
                empty &= is_blank(column)
        if not empty.any():
            return self
        rows = np.flatnonzero(~empty)
        if not (keep_gaps and len(rows) and len(rows) <= rows[-1]):
            return self.subset(rows)
        first = self.place(int(empty.argmax()))
        note = f"Empty rows, the first being {first}, were read as missing steps of the sequence."
        return replace(self.subset(np.arange(rows[-1] + 1)), notes=(*self.notes, note))

    def subset(self, rows: Array | range) -> Table:
        """Some rows, which keep their places."""
        return replace(
            self,
            columns=[_cells_among(column, rows) for column in self.columns],
            place=partial(_place_among, self.place, rows),
            frame=self.frame and partial(_frame_among, self.frame, rows),
        )


def is_blank(column: TextColumn) -> Array:
    import pyarrow.compute as pc

    return arrow.to_numpy(pc.binary_length(pc.utf8_trim_whitespace(column.text))) == 0


def _cells_among(column: Any, rows: Array | range) -> Any:
    if isinstance(column, TextColumn):
        return replace(column, text=arrow.take(column.text, _indices(rows)))
    if type(column) is np.ndarray:
        return column[_indices(rows)]
    return Deferred(len(rows), lambda: np.asarray(as_cells(column, "a column"))[_indices(rows)])


def _indices(rows: Array | range) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def _place_among(place: Callable[[int], str], rows: Array | range, row: int) -> str:
    return place(int(rows[row]))


def _frame_among(frame: Callable[[], Any], rows: Array | range) -> Any:
    return frame().iloc[_indices(rows)].reset_index(drop=True)
