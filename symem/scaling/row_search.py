"""The search where rows have parameters of their own, so that a sample's fit covers only the sample."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.online import OnlineSearcher
from symem.fitting.options import Options
from symem.fitting.race import Race, Runner
from symem.fitting.search import Searcher, search
from symem.fitting.starts import given_values, softened
from symem.fitting.structure import plain_blocks
from symem.fitting.zeros import given_zeros
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays
from symem.runtime.optimize.chart import impose_fixed
from symem.scaling.program import at_rows
from symem.scaling.sampling import some_rows

SOFTENING = 0.02  # so that what the sample never showed is possible


class RowSearcher(OnlineSearcher):
    def new_starts(self, least_rows: int = 0) -> Any:
        return None

    def promote(self, runner: Runner | None) -> Runner | None:
        return None

    def fall_back(self) -> Runner | None:
        """A start is impossible. The part that makes it so fails in the same way, and can name the row."""
        if (first := self.final.runners[0]).result.outcome == "invalid":
            blocks, layout = self.prepare(self.dataset), self.fitter.layout
            starts = [at_rows(layout, first.start, span) for span in blocks.parts.spans]
            list(blocks.each_dataset(_try_start, starts))
        return None

    def explore(self) -> None:
        given = given_values(self.options.init, self.problem.fixed)
        start, self.heats = self.start_from_sample(given, self.options.restarts)
        self.final.enter(start)

    def without_init(self) -> Arrays | None:
        zeros = given_zeros(self.problem, self.options.init)
        return self.start_from_sample(given_values(self.problem.fixed, zeros))[0]

    def start_from_sample(self, given: Arrays, restarts: int | None = None) -> tuple[Arrays, Race]:
        """The sample's shared parameters, with its average for each row's own, and the race that it ran."""
        layout, seed, parts = self.fitter.layout, self.options.seed, self.prepare(self.dataset).parts
        axes, is_given = layout.params_by_row, np.zeros(parts.summary.rows, bool)
        for name in axes.keys() & given.keys():  # such rows say which component is which
            is_given |= np.isfinite(np.moveaxis(given[name], axes[name], 0)).reshape(len(is_given), -1).any(1)
        sample = some_rows(parts, seed or 0, is_given)
        options = Options(fixed=at_rows(layout, given, sample.order), restarts=restarts, seed=seed)
        other = Searcher(self.fitter, sample, options, self.prepare, self.progress, self.each_part, None)
        other.explore()
        assert other.starts
        typical, leader = other.starts.pooled, other.heats.leader
        start = softened(self.problem.domains, leader.result.params if leader else typical, typical, 0)
        start = {name: value + SOFTENING * (typical[name] - value) for name, value in start.items()}
        for name, axis in axes.items():
            start[name] = start[name].mean(axis, keepdims=True).repeat(len(is_given), axis)
        return impose_fixed(self.problem.domains, start, given), other.heats


def _try_start(fitter: Fitter, dataset: Dataset, start: Arrays) -> None:
    search(fitter, dataset, Options(init=start, max_iter=0), partial(plain_blocks, fitter))
