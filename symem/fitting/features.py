"""Unit-free views of the rows, in which clusters and factors can be looked for."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.clustering import kmeans
from symem.fitting.structure import as_columns, count_rows, mean_by, sequence_units, size_of
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Layout

WIDEST = 96  # columns of a view; more are projected at random
MOST_CELLS = 4_000_000  # in the view of a category, beyond 8 columns


def numeric_cells(dataset: Dataset, name: str) -> Array:
    """(rows, cells) of a variable, NaN where a cell is missing or infinite."""
    cells, axis = dataset.arrays[name], dataset.row_axes[name]
    if is_sparse(cells) and cells.shape[1 - axis] > WIDEST:  # the projection is the same at every call
        projection = np.random.default_rng(0).normal(size=(cells.shape[1 - axis], WIDEST))
        return (cells.T if axis else cells) @ projection / np.sqrt(len(projection))
    cells = as_columns(np.asarray(cells), axis).astype(float)
    return np.where(np.isfinite(cells), cells, np.nan)


def centred(columns: Array) -> Array:
    """Deviations from each column's mean, and 0 in the gaps."""
    present = ~np.isnan(columns)
    # Taking out one of its own values first leaves a constant column exactly 0.
    shifted = np.where(present, columns - np.fmax.reduce(columns, axis=0, initial=-np.inf), 0)
    return np.where(present, shifted - shifted.sum(axis=0) / np.maximum(present.sum(axis=0), 1), 0)


def standardised(columns: Array) -> Array:
    deviations = centred(columns)
    deviations /= np.abs(deviations).max(axis=0, initial=1e-300)
    return deviations / np.maximum(np.sqrt(np.mean(deviations**2, axis=0)), 1e-300)


def principal_scores(columns: Array) -> Array:
    """Scores of variance 1 on the principal components that are more than rounding, the largest first."""
    deviations = centred(columns)
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(columns))
    kept = np.flatnonzero(variances > 1e-10 * variances.max(initial=0))[::-1]
    scores = deviations @ (axes[:, kept] / np.sqrt(variances[kept]))
    return scores * np.where(np.sum(scores**3, axis=0) < 0, -1, 1)  # an eigenvector's sign is an accident


def ranks(columns: Array) -> Array:
    """Each value's rank in its column. Ties share the mean of theirs."""
    ranked = np.empty_like(columns)
    for index, (column, ordered) in enumerate(zip(columns.T, np.sort(columns.T), strict=True)):
        ranked[:, index] = np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")
    return ranked


class Features:
    """Each view is (rows, columns), and stays the same under a change of any column's unit or origin."""

    def __init__(self, layout: Layout, dataset: Dataset, rng: np.random.Generator) -> None:
        self.layout, self.dataset, self.rng = layout, dataset, rng
        self.n_rows = count_rows(dataset)
        on_rows = [name for name in layout.of_role("data") if name in dataset.row_axes]
        # Where no data has a distribution, it says what is known of a latent.
        self.outcomes = [name for name in on_rows if name in layout.observed] or on_rows
        self.numeric = [name for name in on_rows if layout.variables[name].domain.kind != "category"]
        self.covariate_names = [name for name in self.numeric if name not in self.outcomes]

    @cached_property
    def response(self) -> Array:
        return self.encode(self.outcomes)

    @cached_property
    def covariates(self) -> Array:
        return self.encode(self.covariate_names)

    def encode(self, names: Iterable[str]) -> Array:
        parts = [np.zeros((self.n_rows, 0))]
        for name in names:
            if name in self.numeric:
                parts.append(standardised(numeric_cells(self.dataset, name)))
                continue
            count = size_of(self.layout.variables[name].domain.size, self.dataset)
            codes = as_columns(self.dataset.arrays[name], self.dataset.row_axes[name]).astype(np.intp)
            width = max(2, min(4 * WIDEST // max(codes.shape[1], 4), max(MOST_CELLS // codes.size, 8)))
            table = np.eye(count) if count <= width else self.rng.normal(size=(count, width)) / np.sqrt(width)
            parts.append(centred(as_columns(np.vstack([table, np.full(table.shape[1], np.nan)])[codes])))
        columns = np.hstack(parts)
        if columns.shape[1] > WIDEST:
            columns = columns @ self.rng.normal(size=(columns.shape[1], WIDEST)) / np.sqrt(WIDEST)
        return columns

    def names(self) -> list[str]:
        """The views that suit this data, the most often useful first."""
        wide, explained = self.response.shape[1] > 1, self.covariates.shape[1] > 0
        chained = self.layout.sequential
        suited = {
            "response": True,
            "context": chained,
            "residual": explained,
            "smoothed": chained,
            "whitened": wide,
            "slopes": explained or chained,
            "ranked": bool(self.numeric),
            "joint": explained,
            "spread": bool(self.numeric),
            "profile": wide and bool(self.numeric),
        }
        return [name for name, suits in suited.items() if suits]

    def view(self, name: str) -> Array:
        columns: Array = getattr(self, name)
        return columns if columns.size else np.zeros((self.n_rows, 1))

    @cached_property
    def whitened(self) -> Array:
        return principal_scores(self.response)

    @cached_property
    def ranked(self) -> Array:
        return standardised(ranks(self.response))

    @cached_property
    def joint(self) -> Array:
        return np.hstack([self.response, self.covariates])

    @cached_property
    def profile(self) -> Array:
        """The direction of each row from the centre."""
        return self.response / (np.linalg.norm(self.response, axis=1, keepdims=True) + 1e-9)

    @cached_property
    def regressors(self) -> Array:
        lagged = [self.shifted(self.response, 1)] if self.layout.sequential else []
        return principal_scores(np.hstack([self.covariates, *lagged]))

    @cached_property
    def residual(self) -> Array:
        return self.response - self.regressors @ (self.regressors.T @ self.response / self.n_rows)

    @cached_property
    def slopes(self) -> Array:
        """Residuals times regressors, which tell lines that cross apart."""
        products = as_columns(self.residual[:, :8, None] * self.regressors[:, None, :8])
        return self.averaged(np.tanh(2 * standardised(products)), 2)

    @cached_property
    def spread(self) -> Array:
        """How far out each row lies, which tells components with one centre apart."""
        distance = np.linalg.norm(self.residual if self.covariates.size else self.response, axis=1)
        return self.averaged(distance[:, None], 2)

    @cached_property
    def smoothed(self) -> Array:
        return self.averaged(self.response, 3)

    @cached_property
    def context(self) -> Array:
        """What tends to come before and after rows like this one: the emissions of one state share that."""
        count = min(40, max(2, self.n_rows // 25))
        kinds = kmeans(self.view("response"), count, self.rng)
        marks = np.eye(count)[kinds]
        neighbours = np.hstack([self.shifted(marks, 1), self.shifted(marks, -1)])
        return np.sqrt(mean_by(kinds, neighbours, count))[kinds]

    def shifted(self, columns: Array, lag: int) -> Array:
        """The row `lag` steps before in the same sequence, or else the row itself."""
        owners, here = np.asarray(sequence_units(self.dataset).owners), np.arange(self.n_rows)
        there = np.clip(here - lag, 0, self.n_rows - 1)
        return columns[np.where(owners[there] == owners, there, here)]

    def averaged(self, columns: Array, reach: int) -> Array:
        """A moving average, where the rows are in time order."""
        if not self.layout.sequential:
            return columns
        return np.asarray(sum(self.shifted(columns, lag) for lag in range(-reach, reach + 1))) / (
            2 * reach + 1
        )
