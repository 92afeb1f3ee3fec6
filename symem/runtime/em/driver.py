"""The EM loop, for any model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symem.runtime.em.acceleration import LONGEST_LOG_LEAP, AndersonMixer
from symem.runtime.em.ascent import Ascent
from symem.runtime.em.finishing import Foothold, promised_gains
from symem.runtime.em.stopping import (
    NEAR_ENOUGH,
    RATE_KINDS,
    has_died_out,
    is_creeping,
    near_maximum,
    negligible_creep,
    nudge,
    rounding_noise,
    widen_singular,
    within_noise,
)
from symem.runtime.layout import IMPOSSIBLE, Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart, impose_fixed, into_domains

DEFAULT_MAX_ITER = 10_000
STOPPING_RULES = ("loglik", "params", "q")
SLOW_CLIMB, LONG_LEAP = 60, 1000  # in iterations and in EM steps; after either, a `tol` is not trusted
MOST_FINISHING_PASSES = 1000
PETTY_GAIN = 1e-7  # a gain that is not worth another pass of a slow climb


@dataclass(frozen=True)
class Problem:
    """A model bound to its data."""

    e_step: Callable[[Arrays], tuple[Any, float]]  # params -> statistics, log-likelihood
    m_step: Callable[[Any, Arrays], Arrays]  # honours `fixed`; raises ArithmeticError where Q is unbounded
    q_value: Callable[[Any, Arrays], float]
    log_prior: Callable[[Arrays], float]
    domains: dict[str, Domain]
    fixed: Arrays  # only parameters with a held element; NaN where free
    weight: float  # of all the rows
    q_gradient: Callable[[Any, Arrays], Arrays] | None = None
    margins: Sequence[Any] = ()  # `Margins`: where one is negative, the likelihood has no meaning
    projected_step: Callable[..., Arrays | None] | None = None  # where there are margins
    mixer: Callable[[dict[str, Domain], Arrays], Any] = AndersonMixer  # what accelerates
    em_steps: float = np.inf  # after which an accelerated climb takes Newton's. With 0, every climb does
    partial_m_step: Callable[[Any, Arrays], Arrays] | None = None  # a numeric update may stop after one step
    # Given params and the log-likelihood, makes the E-step more exact if need be, and says whether it has.
    refine: Callable[[Arrays, float], bool] | None = None
    enough: float = 0.0  # without a `tol`, a slowing climb is over once 20 iterations gain less
    many_rates: int = 0  # unless it is 0, a climb in which so many rates move ends at `negligible_creep`

    def is_feasible(self, params: Arrays) -> bool:
        return not any(each.violated(params).any() for each in self.margins)

    @np.errstate(all="ignore")
    def feasible(self, params: Arrays) -> Arrays:
        """`params`, or a point nearby at which no margin is negative."""
        for each in self.margins:
            params = each.interior(params, self.free)
        return params

    @property
    def free(self) -> Arrays:
        return {name: np.isnan(held) for name, held in self.fixed.items()}


@dataclass(frozen=True)
class Result:
    params: Arrays
    loglik: float  # at `params`, without the prior
    history: list[float]  # the objective at the start and after each iteration
    n_iter: int
    n_passes: int  # E-steps
    outcome: str  # converged, cap, collapsed, fell, invalid (the start) or interrupted
    refused: Arrays | None = None  # the update that made the objective fall, or left it without a value
    reason: str = ""  # why the M-step found no maximum
    trace: Sequence[Arrays] = ()  # the parameters at each entry of `history`, if they were kept

    @property
    def converged(self) -> bool:
        return self.outcome == "converged"

    @property
    def objective(self) -> float:
        return self.history[-1]

    def unless_interrupted(self) -> Result:
        """For a climb that is only a step of a larger job, which Ctrl-C must stop too."""
        if self.outcome == "interrupted":
            raise KeyboardInterrupt
        return self


class Iterate(NamedTuple):
    params: Arrays
    stats: Any
    loglik: float
    objective: float


class Climb:
    """EM from one start. It can be paused, so that several starts can race."""

    def __init__(
        self,
        problem: Problem,
        init: Arrays,
        *,
        tol: float | None = None,
        stop: str = "loglik",
        accelerate: bool = True,
        trace: bool = False,
    ) -> None:
        if stop not in STOPPING_RULES:
            raise ValueError(f"stop must be one of {', '.join(STOPPING_RULES)}, not {stop!r}")
        self.problem, self.tol, self.stop = problem, tol, stop
        self.mixer = problem.mixer(problem.domains, problem.fixed) if accelerate else None
        self.ascent = Ascent(problem.domains, problem.fixed)
        self.n_passes, self.calm_steps, self.reason = 0, 0, ""
        self.refused: Arrays | None = None
        self.finishing_budget = np.inf  # passes in all; without any left, the climb cannot converge
        self.summit = -np.inf  # what acceleration reaches, for a plain climb to measure itself by
        with np.errstate(all="ignore"):
            self.point = self.evaluate(impose_fixed(problem.domains, init, problem.fixed))
        self.history = [self.point.objective]
        self.keeps_trace = trace
        self.earlier: list[Arrays] = []  # the parameters at each entry of `history` but the last
        self.outcome = "cap"  # for as long as the climb can go on
        if not np.isfinite(self.point.objective):
            self.outcome = "collapsed" if self.point.objective > 0 else "invalid"

    def advance(
        self,
        max_iter: int,
        observer: Callable[[int, Arrays, float], None] | None = None,
        until: Callable[[list[float]], bool] | None = None,
    ) -> Result:
        """Goes on until the climb ends, has made `max_iter` iterations, or its history meets `until`."""
        before = len(self.history)
        try:
            with np.errstate(all="ignore"):
                while self.outcome == "cap" and len(self.history) <= max_iter:
                    if until and until(self.history):
                        break
                    done = len(self.history)
                    self.outcome = self.iterate()
                    if observer and len(self.history) > done:
                        observer(done, self.point.params, self.point.objective)
                if len(self.history) > before and self.outcome != "collapsed" and self.held_by_rounding():
                    self.outcome = "collapsed"
        except KeyboardInterrupt:
            self.outcome = "interrupted"
        params, _, loglik, objective = self.point
        history = [*self.history[:-1], objective]
        ending = (self.outcome, self.refused, self.reason)
        return Result(params, loglik, history, len(history) - 1, self.n_passes, *ending, self.trace)

    @property
    def trace(self) -> list[Arrays]:
        return [*self.earlier, self.point.params] if self.keeps_trace else []

    def step_to(self, point: Iterate) -> None:
        if self.keeps_trace:
            self.earlier.append(self.point.params)
        self.point = point
        self.history.append(point.objective)

    def move_to(self, params: Arrays) -> None:
        """Goes on from a higher point that was found in some other way, which counts as an iteration."""
        with np.errstate(all="ignore"):
            point = self.evaluate(params)
        if point.objective > self.point.objective:
            self.outcome, self.calm_steps = "cap", 0
            self.refused, self.reason = None, ""
            self.step_to(point)
            self.mixer = self.mixer and self.problem.mixer(self.problem.domains, self.problem.fixed)

    def evaluate(self, params: Arrays) -> Iterate:
        if not self.problem.is_feasible(params):
            return Iterate(params, None, np.nan, np.nan)
        self.n_passes += 1
        stats, loglik = self.problem.e_step(params)
        objective = float(loglik + self.problem.log_prior(params))
        if abs(objective) > -IMPOSSIBLE:
            objective *= np.inf
        return Iterate(params, stats, float(loglik), objective)

    def iterate(self) -> str:
        """One iteration, and the outcome so far."""
        old, weight = self.point, self.problem.weight
        if not self.problem.em_steps or (self.mixer and self.prefers_newton):
            return self.ascend(self.ascent)
        try:
            updated = self.m_step(old)
        except ArithmeticError as error:
            self.reason = str(error)
            return "collapsed"
        new = self.leap(updated) or self.evaluate(updated)
        fall = old.objective - new.objective
        if not -np.inf < fall < np.inf:
            self.refused = updated
            return "collapsed"
        if fall > 0 and not within_noise(fall, old.objective, weight):
            self.refused = updated
            return "fell"
        if fall > 0 and self.tol != 0:
            new = old
        self.step_to(new)
        if self.tol == 0 or (self.tol is None and self.mixer and self.mixer.escaping):
            return "cap"
        if new is not old and not self.settled(old, updated):
            return "cap"
        is_slow = self.mixer and (len(self.history) >= SLOW_CLIMB or self.mixer.longest >= LONG_LEAP)
        if (
            self.mixer
            and (is_slow or self.tol is None)
            and self.problem.q_gradient
            and not self.moving_rates(old, updated)
        ):
            passes = self.n_passes
            if self.finishing_budget > 0:
                self.finish(self.problem.q_gradient)
            self.finishing_budget -= self.n_passes - passes
            if self.finishing_budget <= 0:
                return "cap"
        # After a real gain EM has the last word: the way may have led to a collapse.
        return "converged" if self.point.objective - new.objective <= NEAR_ENOUGH else "cap"

    def m_step(self, at: Iterate) -> Arrays:
        """Near the maximum, one step of Newton's method serves an accelerated climb as well as many."""
        is_partial = self.mixer and len(self.history) > 1
        return ((is_partial and self.problem.partial_m_step) or self.problem.m_step)(at.stats, at.params)

    @property
    def prefers_newton(self) -> bool:
        """Newton's method starts with a pass for each parameter."""
        done = len(self.history)
        return done > self.problem.em_steps and done > sum(map(np.size, self.point.params.values())) / 2

    def ascend(self, ascent: Ascent) -> str:
        problem, q_gradient = self.problem, self.problem.q_gradient
        assert q_gradient
        noise = rounding_noise(self.point.objective, problem.weight)
        enough = max(PETTY_GAIN if self.tol is None else self.tol * problem.weight, noise)
        ascent.evaluate, ascent.score = self.evaluate, lambda at: q_gradient(at.stats, at.params)
        new, is_over = ascent.step(self.point, enough, noise)
        self.step_to(new)
        return "converged" if is_over and self.tol != 0 else "cap"

    def leap(self, updated: Arrays) -> Iterate | None:
        """An extrapolation past the EM step that raises the objective, if the mixer finds one."""
        if not self.mixer:
            return None
        params, stats, _, objective = self.point
        proposal = self.mixer.propose(params, updated, partial(self.problem.q_value, stats))
        if proposal is None:
            return None
        trial = self.evaluate(proposal)
        accepted = objective < trial.objective < np.inf
        self.mixer.learn(accepted)
        return trial if accepted else None

    def settled(self, old: Iterate, updated: Arrays) -> bool:
        """Whether the iteration from `old`, whose plain EM step was `updated`, meets the stopping rule."""
        problem, new = self.problem, self.point
        if self.tol is None:
            if self.mixer:
                creep = negligible_creep(self.moving_rates(old, updated), len(self.history))
                if is_creeping(self.history, problem.enough + creep):
                    return True
            return near_maximum(self.history, problem.weight) and (bool(self.mixer) or self.near_summit())
        if self.stop == "loglik":
            change = (new.objective - old.objective) / problem.weight
        elif self.stop == "q":
            change = problem.q_value(old.stats, updated) - problem.q_value(old.stats, old.params)
        else:
            change = np.sqrt(sum(np.sum((new.params[name] - old.params[name]) ** 2) for name in old.params))
        self.calm_steps = self.calm_steps + 1 if change < self.tol else 0
        # One extrapolation may gain little by bad luck.
        return self.calm_steps >= (2 if self.mixer else 1)

    def moving_rates(self, old: Iterate, updated: Arrays) -> int:
        """0 unless they are many. A rate that is held, or that no row reaches, does not move."""
        problem = self.problem
        rates = (
            name for name, own in problem.domains.items() if problem.many_rates and own.kind in RATE_KINDS
        )
        count = sum(int(np.count_nonzero(old.params[name] != updated[name])) for name in rates)
        return count if count >= problem.many_rates else 0

    def near_summit(self) -> bool:
        """Plain EM can be too slow for its gains to tell what is left, so a faster climb scouts ahead."""
        reach = self.point.objective + 5 * NEAR_ENOUGH
        if reach >= self.summit:
            scout = run_em(self.problem, self.point.params).unless_interrupted()
            self.summit = scout.objective if scout.converged else self.summit
        return reach >= self.summit or self.history[-1] <= self.history[len(self.history) * 3 // 4 - 1]

    def settle_edges(self, q_gradient: Callable[[Any, Arrays], Arrays]) -> bool:
        """Adds a projected step to the last iteration, or a part that gains. False if no edge is near."""
        problem, is_near = self.problem, False
        for margins in problem.margins:
            assert problem.projected_step
            params, stats, _, objective = self.point
            end = problem.projected_step(
                margins, params, q_gradient(stats, params), problem.free, problem.weight
            )
            if end is None:
                continue
            is_near = True
            for share in (1, 0.1, 0.01):
                mix = {name: old + share * (end[name] - old) for name, old in params.items()}
                trial = self.evaluate(into_domains(problem.domains, mix, problem.fixed))
                if objective + PETTY_GAIN < trial.objective < np.inf:
                    self.point, self.history[-1] = trial, trial.objective
                if abs(trial.objective - objective) < PETTY_GAIN or self.point is trial:
                    break
        return is_near

    def finish(self, q_gradient: Callable[[Any, Arrays], Arrays]) -> None:
        """Adds quasi-Newton steps to the last iteration, until the score too shows nothing to gain."""
        # At an edge the score is not 0, and the last of the barrier's room is no gain worth having.
        least = PETTY_GAIN * self.settle_edges(q_gradient)
        problem, chart = self.problem, Chart(self.problem.domains, self.point.params, self.problem.fixed)

        def foothold(point: Array, at: Iterate) -> Foothold | None:
            if not np.isfinite(at.objective):
                return None
            try:
                move = chart.flatten(self.m_step(at)) - point
            except ArithmeticError:
                return None
            if at.objective > self.point.objective + least:
                self.point, self.history[-1] = at, at.objective
            score = chart.pull_back(at.params, q_gradient(at.stats, at.params))
            score, move = np.nan_to_num([score, move], posinf=0, neginf=0)
            return Foothold(point, score, move, at.objective)

        def visit(point: Array) -> Foothold | None:
            return foothold(point, self.evaluate(chart.restore(point)))

        if not (start := foothold(chart.flatten(self.point.params), self.point)):
            return
        limits = np.where(chart.real, np.inf, LONGEST_LOG_LEAP)
        noise, promises = max(rounding_noise(start.objective, problem.weight), least), []
        petty = PETTY_GAIN if len(self.history) >= SLOW_CLIMB else 0
        enough = max(noise, petty, (self.tol or 0) * problem.weight)
        most = self.n_passes + min(MOST_FINISHING_PASSES, self.finishing_budget)
        for promise in promised_gains(start, limits, noise, visit):
            promises.append(promise)
            if self.n_passes >= most or has_died_out(promises, enough, noise):
                return

    def held_by_rounding(self) -> bool:
        """Whether the likelihood hangs on the last digits of a parameter, as it does after a collapse."""
        problem, (params, stats, loglik, _) = self.problem, self.point
        widened = widen_singular(problem.domains, params)
        if widened and not abs(problem.e_step(params | widened)[1] - loglik) <= 0.5:
            return True
        slack = 0.01 + problem.weight / 1000
        nudged = [nudge(problem.domains, params, ulps) for ulps in (7, -9, 12)]
        # Q spares the passes. It cannot convict: it is as sharp where only a latent's variance vanishes.
        sparing = self.outcome == "cap" or (self.outcome == "converged" and problem.weight > 1e4)
        if sparing and abs(problem.q_value(stats, nudged[-1]) - problem.q_value(stats, params)) <= slack:
            return False
        return not all(
            abs(problem.e_step(each)[1] - loglik) <= slack for each in filter(problem.is_feasible, nudged)
        )


def objective_at(problem: Problem, params: Arrays) -> float:
    """Minus infinity where a climb could not start."""
    climb = Climb(problem, params, accelerate=False)
    return climb.point.objective if climb.outcome == "cap" else -np.inf


def run_em(
    problem: Problem,
    init: Arrays,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
    stop: str = "loglik",
    accelerate: bool = True,
    observer: Callable[[int, Arrays, float], None] | None = None,
    trace: bool = False,
) -> Result:
    """Climbs from `init`, calling `observer(iteration, params, objective)` after each iteration.

    With no `tol`, it ends within 0.01 of the maximum, unless it has very many rates. Otherwise `tol` bounds
    the gain per observation ("loglik"), the Euclidean length of the step ("params") or the gain of Q ("q"),
    and `tol=0` runs exactly `max_iter` iterations.
    """
    climb = Climb(problem, init, tol=tol, stop=stop, accelerate=accelerate, trace=trace)
    return climb.advance(DEFAULT_MAX_ITER if max_iter is None else max_iter, observer)
