"""The interface of a module for Laplace's method. Its E-step gives the approximation and the exact score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symem.runtime.blocks import Blocks
from symem.runtime.em.driver import Climb, Problem
from symem.runtime.fitter import Fitter, Given, Statistics, as_arrays
from symem.runtime.layout import Arrays


class Score(Statistics):
    """`sums` is the gradient of the approximate log-likelihood at `params`."""


@dataclass(frozen=True)
class LaplaceFitter(Fitter):
    """Q is the objective itself, as with no latent. Only the complete data of starts has another."""

    prior_gradient: Callable[[Blocks, Arrays], Arrays] | None = None

    def statistics(self, data: Blocks, params: Arrays) -> tuple[Statistics, float]:
        stats, loglik = super().statistics(data, params)
        stats.retake, stats.anchors = None, {"loglik": np.asarray(loglik)}
        return stats, loglik

    def at(self, stats: Statistics, params: Arrays) -> Statistics:
        is_same = all(np.array_equal(value, params[name]) for name, value in stats.params.items())
        return stats if is_same and stats.anchors else self.statistics(stats.data, params)[0]

    @np.errstate(all="ignore")
    def q_value(self, stats: Statistics, params: Given) -> float:
        if not isinstance(stats, Score):
            return super().q_value(stats, params)
        return float(self.at(stats, as_arrays(params)).anchors["loglik"]) + self.log_prior(stats.data, params)

    def slopes(self, stats: Statistics, params: Arrays) -> Arrays:
        if not isinstance(stats, Score):
            return super().slopes(stats, params)
        of_prior = self.prior_gradient(stats.data, params) if self.prior_gradient else {}
        return {name: slope + of_prior.get(name, 0.0) for name, slope in self.at(stats, params).sums.items()}

    def updated(self, stats: Statistics, params: Arrays, free: Arrays) -> Arrays:
        """One safeguarded Newton step."""
        if not isinstance(stats, Score):
            return super().updated(stats, params, free)
        held = {name: np.where(mask, np.nan, params[name]) for name, mask in free.items()}
        climb = Climb(self.em_problem(stats.data, held), params)
        climb.iterate()
        return climb.point.params

    def em_problem(self, data: Blocks, fixed: Given | None = None) -> Problem:
        return replace(super().em_problem(data, fixed), em_steps=0)
