"""The search of variational EM. A start holds moments too, so even given parameters leave one to make."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from symem.fitting.effort import choose_effort
from symem.fitting.factor_starts import FactorStarts
from symem.fitting.race import SAME_VALUE, Race
from symem.fitting.search import Search, Searcher
from symem.runtime.em.driver import Result
from symem.runtime.em.escape import may_escape
from symem.runtime.layout import Arrays
from symem.runtime.mean_field import MeanFieldFitter


class FactorSearcher(Searcher):
    fitter: MeanFieldFitter

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.blocks, self.in_params = self.prepare(self.dataset), self.problem
        self.rng = np.random.default_rng(self.options.seed or 0)
        self.neutral = self.fitter.neutral_moments(self.blocks, self.rng)
        self.problem = self.fitter.joint_problem(self.blocks, self.neutral, self.options.fixed)
        self.final = self.heats = Race(self.problem, self.options, self.handicap, self.progress)

    @property
    def may_move(self) -> bool:
        return False

    def given_start(self) -> Arrays | None:
        return None

    def new_starts(self, least_rows: int = 0) -> Any:
        return None

    def explore(self) -> None:
        starts: Any = FactorStarts(self.fitter, self.dataset, self.options, self.rng)
        self.run_heats(starts, choose_effort(self.fitter, self.dataset, self.dataset, self.options.restarts))
        if self.options.init:
            self.improve_leader(starts)

    def improve_leader(self, starts: Any) -> None:
        """The factors of a row or a group may keep to a maximum that only early parameters favoured."""
        options = self.options
        while may_escape(options.max_iter, options.tol, options.accelerate) and (best := self.final.finish()):
            before = best.result
            learnt = before.params | self.fitter.learnt(self.blocks, before.params)
            best.climb.move_to(self.fitter.settled(self.blocks, learnt)[0])
            self.final.advance(best, options.cap)
            if best.result.objective <= before.objective + SAME_VALUE:
                return

    def canonical(self, result: Result) -> Result:
        return result

    def occupancy(self, result: Result) -> dict[str, Arrays]:
        return {}

    def report(self, result: Result) -> Search:
        """With what the fit has learnt of the factors beside its parameters."""
        self.problem, estimates = self.in_params, self.fitter.estimates(result.params)
        found = super().report(replace(result, params=estimates))
        learnt = self.fitter.learnt(self.blocks, result.params)
        warnings = tuple(
            each for each in found.warnings if "starts collapsed" not in each
        )  # a bound has no pole
        return replace(found, warnings=warnings, result=replace(result, params=estimates | learnt))
