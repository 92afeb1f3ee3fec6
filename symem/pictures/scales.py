"""Where along a column to draw: its range, its bins and the points at which to evaluate the model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from symem.fitting.structure import row_weights
from symem.pictures.subject import Column, Subject
from symem.runtime.layout import Array, Domain

MOST_BINS, MOST_BARS = 80, 50
MARGIN = 0.08  # of the range, to either side


@dataclass(frozen=True)
class Scale:
    column: Column
    values: Array  # those that are not missing
    shares: Array  # their weights, which sum to 1
    low: float
    high: float

    @classmethod
    def of(cls, subject: Subject, column: Column) -> Scale:
        """The range leaves out values so far off that they would squeeze all the others into a line."""
        values, weights, domain = subject.values(column), row_weights(subject.dataset), column.variable.domain
        seen = np.isfinite(values) & (weights > 0)
        values, shares = values[seen], weights[seen] / weights[seen].sum()
        if domain.finite:
            return cls(column, values, shares, 0, len(subject.labels(column.variable)) - 1)
        least, lower, upper, most = _quantiles(values, shares, np.array([0, 0.02, 0.98, 1]))
        reach = (upper - lower) or (most - least) or abs(most) or 1.0
        low, high = max(least, lower - reach), min(most, upper + reach)
        margin = MARGIN * ((high - low) or reach)
        low, high = max(low - margin, domain.low), min(high + margin, domain.high)
        if domain.discrete:
            low, high = math.ceil(low), math.floor(high)
        return cls(column, values, shares, low, high)

    @property
    def has_bars(self) -> bool:
        """Whether each value can have a bar of its own."""
        domain = self.column.variable.domain
        return domain.finite or (domain.discrete and self.high - self.low < MOST_BARS)

    def grid(self, count: int) -> Array:
        """About `count` points, closer where the data is dense. They avoid a value that many rows share."""
        if self.has_bars:
            return np.arange(self.low, self.high + 1)
        dense = _quantiles(self.values, self.shares, np.linspace(0, 1, count // 3))
        marks = np.unique(
            [*np.linspace(self.low, self.high, 2 * count // 3), *dense.clip(self.low, self.high)]
        )
        middles = (marks[1:] + marks[:-1]) / 2
        return np.unique(middles.round()) if self.column.variable.domain.discrete else middles

    def histogram(self) -> tuple[Array, Array]:
        """The data's density in each bin, and the edges."""
        edges = np.arange(self.low, self.high + 2) - 0.5 if self.has_bars else self._edges()
        return np.histogram(self.values, edges, weights=self.shares)[0] / np.diff(edges), edges

    def _edges(self) -> Array:
        """Rounded data gets bins that hold equally many of its possible values."""
        count = int(np.clip(2.5 * np.sum(self.shares**2) ** -0.4, 8, MOST_BINS))
        width = (self.high - self.low) / count
        distinct = np.unique(self.values[:: 1 + len(self.values) // 100_000])
        step = np.diff(distinct).min() if len(distinct) > 1 else 0.0
        if step < width / 20:
            return np.linspace(self.low, self.high, count + 1)
        width = step * max(1, round(width / step))
        anchor = distinct[np.searchsorted(distinct, self.low)] - step / 2
        return anchor + width * np.arange(math.ceil((self.high - anchor) / width) + 1)


def spread(means: Array, variances: Array, domain: Domain) -> Array:
    """(2, ...): two standard deviations below and above, within the domain."""
    reach = 2 * np.sqrt(np.maximum(variances, 0))
    return np.clip([means - reach, means + reach], domain.low, domain.high)


def _quantiles(values: Array, shares: Array, levels: Array) -> Array:
    if not len(values):
        return np.zeros(len(levels))
    return np.quantile(values, levels, weights=shares, method="inverted_cdf")
