"""Starts climb side by side, and those that can no longer win are left behind."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from symem.fitting.options import Options
from symem.runtime.em.driver import Climb, Problem, Result
from symem.runtime.em.stopping import gain_to_come
from symem.runtime.layout import Arrays

SAME_VALUE = 0.01
LAP = 6  # iterations between looks at the field, at first
LONGEST_RACE = 400  # iterations; only the winner goes on from there
CREEPING_RACE = 32  # the same, where a climb would take hundreds
FINISHING_IN_A_RACE = 100  # quasi-Newton passes, of which only the winner may take more

Observer = Callable[[int, Arrays, float], None]


def _is_same(first: float, second: float) -> bool:
    return abs(first - second) < 1e-13 * abs(first)


@dataclass(eq=False)
class Runner:
    start: Arrays
    climb: Climb
    result: Result
    handicap: float = 0.0  # the part of the objective that a near-collapse accounts for

    @property
    def alive(self) -> bool:
        return self.result.outcome in ("cap", "converged", "interrupted")

    @property
    def score(self) -> float:
        return self.result.objective - self.handicap


@dataclass
class Race:
    problem: Problem
    options: Options
    handicap: Callable[[Arrays], float]
    observer: Observer | None
    margin: float = SAME_VALUE  # scores that differ by less are one value
    longest: int = LONGEST_RACE
    optimism: float = 30  # the laps for which a straggler is believed to keep its pace
    runners: list[Runner] = field(default_factory=list)
    handicaps: dict[float, float] = field(default_factory=dict)  # by objective
    maxima: list[float] = field(default_factory=list)  # the objectives at which runners have come to rest

    def enter(self, start: Arrays, in_place_of: Runner | None = None) -> Runner:
        if in_place_of:
            self.runners[:] = [runner for runner in self.runners if runner is not in_place_of]
        climb = self._climb(start)
        climb.finishing_budget = FINISHING_IN_A_RACE
        # Guesses often agree up to the order of their labels, and then one climb serves them all.
        twins = (each for each in self.runners if _is_same(each.result.history[0], climb.point.objective))
        self.runners.append(next(twins, None) or Runner(start, climb, climb.advance(0)))
        return self.runners[-1]

    def restart(self, runner: Runner) -> None:
        """From where it is, once the objective has changed."""
        passes, runner.climb = runner.climb.n_passes, self._climb(runner.result.params)
        runner.climb.n_passes += passes
        runner.result = runner.climb.advance(0)

    def _climb(self, start: Arrays) -> Climb:
        options = self.options
        return Climb(
            self.problem,
            start,
            tol=options.tol,
            stop=options.stop,
            accelerate=options.accelerate,
            trace=options.trace,
        )

    def advance(
        self, runner: Runner, n_iter: int, until: Callable[[list[float]], bool] | None = None
    ) -> None:
        runner.result = runner.climb.advance(min(n_iter, self.options.cap), self.observer, until)
        runner.result.unless_interrupted()

    def run(self, running: list[Runner]) -> None:
        """Runs these until each has arrived, collapsed or fallen hopelessly behind."""
        limit, laps = min(self.longest, self.options.cap), 0
        until = self._has_arrived if self.options.tol is None else None
        running = [runner for runner in dict.fromkeys(running) if not runner.result.n_iter]
        while running and laps < limit:
            laps = min(laps + max(LAP, laps // 3), limit)
            for place, runner in enumerate(sorted(running, key=lambda runner: -runner.result.objective)):
                # The best goes on ahead, so that the others can stop when they reach its maximum.
                is_ahead = until and laps > LAP and not place and not self.maxima
                self.advance(runner, min(4 * laps, limit) if is_ahead else laps, until)
                if runner.alive and (runner.result.converged or self._is_at_rest(runner.result.history)):
                    self.maxima.append(runner.result.objective)
            for runner in sorted(running, key=lambda runner: -runner.result.objective):
                if runner.alive and (
                    runner.handicap or runner.result.objective >= self.best_score - self.margin
                ):
                    self._assess(runner)
            running = [runner for runner in running if self._has_hope(runner, self.best_score)]

    def finish(self) -> Runner | None:
        """Takes the leader to its maximum, or the next if that one collapses on the way."""
        finished: set[Runner] = set()
        while (leader := self.leader) and leader not in finished:
            leader.climb.finishing_budget = np.inf
            self.advance(leader, self.options.cap)
            if leader.alive and len(self.runners) > 1:
                self._assess(leader)
            finished.add(leader)
        return leader

    @property
    def best_fallen(self) -> Runner | None:
        """An objective that falls is most often a collapse that rounding cut short, so it wins only alone."""
        if any(runner.result.outcome == "collapsed" for runner in self.runners):
            return None
        fallen = [runner for runner in self.runners if runner.result.outcome == "fell"]
        return max(fallen, key=lambda runner: runner.score, default=None)

    @property
    def best_score(self) -> float:
        return max((runner.score for runner in self.runners if runner.alive), default=-np.inf)

    @property
    def leader(self) -> Runner | None:
        """The first of the runners that share the best score, so that rounding does not choose."""
        best = self.best_score - self.margin / 5
        return next((runner for runner in self.runners if runner.alive and runner.score >= best), None)

    @property
    def reached(self) -> int:
        best = self.best_score - self.margin
        return sum(runner.alive and runner.score >= best for runner in self.runners)

    def _assess(self, runner: Runner) -> None:
        """Sets the handicap. That costs a pass, which runners on one hill share."""
        objective = runner.result.objective
        known = next(
            (value for value in self.handicaps if abs(value - objective) < 5 * self.margin), objective
        )
        if known not in self.handicaps:
            self.handicaps[known] = self.handicap(runner.result.params)
        runner.handicap = self.handicaps[known]

    def _is_at_rest(self, history: list[float]) -> bool:
        return len(history) > LAP and gain_to_come(history, 0, horizon=100) < self.margin / 10

    def _has_arrived(self, history: list[float]) -> bool:
        """Whether a climb is at rest, or is slowing down just short of where another came to rest."""
        if len(history) < 3:
            return False
        near, earlier, last = min(self.margin, 0.1), history[-2] - history[-3], history[-1] - history[-2]
        is_slowing = last < min(earlier, 10 * near)
        is_known = is_slowing and any(0 <= top - history[-1] < 0.9 * near for top in self.maxima)
        return is_known or self._is_at_rest(history)

    def _has_hope(self, runner: Runner, best: float) -> bool:
        history = runner.result.history
        if runner.result.outcome != "cap" or self._has_arrived(history):
            return False
        if gain_to_come(history, 0, horizon=100) == np.inf and len(history) < 4 * LAP:
            return True  # it is gathering speed
        recent = history[-1] - history[-min(LAP - 1, len(history))]
        return runner.score + self.optimism * recent >= best - self.margin / 2 and recent > self.margin / 1000
