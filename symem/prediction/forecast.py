"""What a forecast returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.errors import SymemError
from symem.keywords import checked_calls
from symem.runtime.layout import Array, Arrays

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Estimates:
    """By variable, arrays (steps, ...), or (sequences, steps, ...) for data divided into sequences."""

    probabilities: Arrays  # of each finite variable, with a last axis over its values
    means: Arrays  # of the other latents and observations
    variances: Arrays


@dataclass(frozen=True)
class Titles:
    keys: dict[str, Array]  # the first columns of the table: the sequence, if there are any, and the step
    columns: dict[str, tuple[str, ...]]  # that each observed variable took
    labels: dict[str, tuple[str, ...]]


@checked_calls
@dataclass(frozen=True)
class Forecast(Estimates):
    draws: int  # the simulated paths of each sequence; 0 if none was needed or asked for
    errors: Estimates  # Monte Carlo standard errors, which are 0 for what is exact
    samples: Arrays = field(
        repr=False
    )  # the paths, with a first axis over the draws and codes for categories
    _titles: Titles = field(repr=False)

    def table(self, quantiles: Sequence[float] = ()) -> pd.DataFrame:
        """A row for each step of each sequence. The `quantiles` of the samples are added, as in x_q0.95."""
        import pandas as pd

        from symem.prediction.annotation import with_columns

        levels = np.atleast_1d(quantiles)
        if levels.dtype.kind not in "iuf" or levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise SymemError(f"the quantiles cannot be {quantiles!r}", "give numbers from 0 to 1")
        if len(levels) and not self.draws:
            raise SymemError(
                "quantiles need samples, and this forecast has none", "give forecast draws=10_000"
            )
        return with_columns(pd.DataFrame(self._titles.keys), self._columns(levels))

    def _columns(self, levels: Array) -> Iterator[tuple[str, Any]]:
        for name, values in self.probabilities.items():
            errors = self.errors.probabilities[name]
            for code, label in enumerate(self._titles.labels.get(name, range(values.shape[-1]))):
                yield from self._cells(name, f"prob_{label}", values[..., code], errors[..., code])
        for name, means in self.means.items():
            yield from self._cells(name, "mean", means, self.errors.means[name])
            yield from self._cells(name, "var", self.variances[name], self.errors.variances[name])
            for level in levels:
                found = np.quantile(self.samples[name], level, axis=0, method="inverted_cdf")
                yield from self._cells(name, f"q{level:g}", found, np.zeros(0))

    def _cells(self, name: str, suffix: str, values: Array, errors: Array) -> Iterator[tuple[str, Any]]:
        from symem.prediction.annotation import titled_cells

        for ending, cells in [(suffix, values), *[(f"{suffix}_mcse", errors)] * bool(errors.any())]:
            by_row = cells.reshape(-1, *cells.shape[len(self._titles.keys) :])
            for title, column in titled_cells(name, self._titles.columns.get(name, ()), by_row):
                yield f"{title}_{ending}", column
