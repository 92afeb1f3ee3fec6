"""What is drawn: a generated module, its estimates, and data seen as columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.wording import choices, element
from symem.errors import SymemError
from symem.fitting.sample import draw_sample
from symem.fitting.structure import as_columns, count_rows, plain_blocks, row_weights, size_of
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Layout, Variable

if TYPE_CHECKING:
    from symem.maximization.derivation import Derivation

MOST_POINTS, SAMPLE_ROWS = 2000, 25_000


class NotDrawable(SymemError):
    """This kind of picture does not apply to the model or to its data."""


@dataclass(frozen=True)
class Column:
    """One cell of every row of a data variable."""

    variable: Variable
    cell: int
    title: str


@dataclass(frozen=True)
class Subject:
    fitter: Fitter
    predictor: Callable[[], Fitter]  # a fitter whose posteriors also cover missing cells
    params: Arrays
    fixed: Arrays
    dataset: Dataset
    derivation: Callable[[], Derivation]
    trace: Sequence[Arrays]  # empty unless the fit kept it
    history: Sequence[float]
    is_brief: bool = False  # as one picture among several, it has one panel unless columns are named

    @property
    def layout(self) -> Layout:
        return self.fitter.layout

    def posteriors(self, dataset: Dataset, kind: str = "smoothed") -> dict[str, Any]:
        return self.fitter.posteriors(plain_blocks(self.fitter, dataset), self.params, kind)

    @cached_property
    def columns(self) -> list[Column]:
        """Of all the data that has rows, in the order of the spec."""
        found = []
        for name, variable in self.layout.of_role("data").items():
            if self.dataset.row_axes.get(name) == 0:
                titles = element_names(name, self.dataset.arrays[name].shape[1:])
                given = self.dataset.columns.get(name, ())
                titles = list(given) if len(given) == len(titles) else titles
                found += [Column(variable, cell, title) for cell, title in enumerate(titles)]
        return found

    @property
    def outcomes(self) -> list[Column]:
        return [column for column in self.columns if column.variable.name in self.layout.observed]

    def values(self, column: Column, dataset: Dataset | None = None) -> Array:
        """(rows,), NaN where missing."""
        values = as_columns((dataset or self.dataset).arrays[column.variable.name])[:, column.cell]
        return np.where(values < 0, np.nan, values) if column.variable.domain.finite else values

    def labels(self, variable: Variable) -> list[str]:
        """Of the values of a finite variable."""
        labels = self.dataset.labels.get(variable.name) or variable.domain.labels
        return list(labels or map(str, range(size_of(variable.domain.size, self.dataset))))

    def states(self, latent: Variable) -> list[str]:
        return [f"{latent.name} = {label}" for label in self.labels(latent)]

    def chosen(
        self, columns: list[Column], titles: Sequence[str] | None, most: int, fewest: int = 1
    ) -> list[Column]:
        return chosen(columns, titles, fewest if self.is_brief and titles is None else most)

    def typical_rows(self, most: int) -> Dataset:
        """Evenly spaced by weight, so that each counts the same. Groups and sequences are cut."""
        weights = row_weights(self.dataset)
        if self.dataset.weights is None and len(weights) <= most:
            return self.dataset
        # An offset at random in each step keeps a period in the rows from showing.
        marks = (np.arange(most) + np.random.default_rng(0).random(most)) * (weights.sum() / most)
        rows = np.searchsorted(np.cumsum(weights), marks).clip(max=len(weights) - 1)
        return replace(self.dataset.take(rows), weights=None)

    @cached_property
    def points(self) -> Dataset:
        """The rows that a scatter plot shows."""
        return self.typical_rows(MOST_POINTS)

    @cached_property
    def sample(self) -> Dataset:
        """For what takes many passes, or needs groups and sequences whole."""
        layout = self.layout
        if count_rows(self.dataset) <= 2 * SAMPLE_ROWS or (layout.per_sequence and not layout.sequential):
            return self.dataset
        return draw_sample(layout, self.dataset, SAMPLE_ROWS, np.random.default_rng(0))

    @property
    def thinning(self) -> str:
        return first_of(MOST_POINTS, count_rows(self.dataset), "rows")


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Of the cells of a row that has this shape."""
    return [element(name, (":", *place)) if place else name for place in product(*map(range, shape))]


def chosen(columns: list[Column], titles: Sequence[str] | str | None, most: int) -> list[Column]:
    """The columns that the user names, or else the first few."""
    if titles is None:
        return columns[:most]
    by_title = {column.title: column for column in columns}
    titles = [titles] if isinstance(titles, str) else list(dict.fromkeys(titles))
    for title in titles:
        if title not in by_title:
            cause = f"this picture cannot show a column {title!r}"
            raise SymemError(cause, choices(str(title), by_title, "columns that it can show"))
    if not 0 < len(titles) <= most:
        raise SymemError(f"this picture cannot show {len(titles)} columns", f"name from 1 to {most}")
    return [by_title[title] for title in titles]


def first_of(shown: int, total: int, things: str = "columns") -> str:
    return f" ({shown:,} of {total:,} {things})" if shown < total else ""
