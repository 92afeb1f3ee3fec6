"""Quasi-Newton steps on an objective that has an exact score but no M-step.

The inverse Hessian starts from differences of the score, so that units do not matter. BFGS updates it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symem.runtime.em.acceleration import LONGEST_LOG_LEAP
from symem.runtime.em.finishing import Foothold, stride
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

MOST_DIFFERENCED = 300  # coordinates; with more, BFGS starts from a multiple of the identity
FEWEST_BETWEEN_HESSIANS = 12  # steps
FLAT_VARIANCE = 2.0  # of a logarithm's estimate
LEAST_CURVATURE = 1e-9  # of a Hessian whose diagonal is 1


class Ascent:
    """`evaluate` gives a point with `params` and `objective`, and `score` the gradient there."""

    evaluate: Callable[[Arrays], Any]
    score: Callable[[Any], Arrays]

    def __init__(self, domains: Mapping[str, Domain], fixed: Arrays) -> None:
        self.domains, self.fixed = domains, fixed
        self.point: Any = None  # to which `here` and `inverse` belong
        self.visited: dict[int, Any] = {}

    def foothold(self, vector: Array, point: Any) -> Foothold | None:
        if not np.isfinite(point.objective):
            return None
        score = self.chart.pull_back(point.params, self.score(point))
        found = Foothold(vector, score, score, point.objective)
        self.visited[id(found)] = point
        return found if np.isfinite(score).all() else None

    def visit(self, vector: Array) -> Foothold | None:
        return self.foothold(vector, self.evaluate(self.chart.restore(vector)))

    def restart(self, point: Any) -> None:
        self.chart = chart = Chart(self.domains, point.params, self.fixed)
        self.point, self.age, vector = point, 0, chart.flatten(point.params)
        self.here = here = self.foothold(vector, point) or Foothold(
            vector, 0 * vector, vector, point.objective
        )
        if not 0 < chart.size <= MOST_DIFFERENCED:
            self.inverse = np.eye(chart.size) / max(np.abs(here.score).max(initial=0), 1)
            return
        information = np.array([self.fall_along(axis) for axis in range(chart.size)])
        # Where the objective is not concave, its curvature is no guide to the length of a step.
        scale = np.sqrt(np.maximum(np.abs(information.diagonal()), np.abs(here.score) * ~chart.real / 2))
        units = np.divide(1, scale, out=np.zeros(chart.size), where=scale > 0)
        scaled = (information + information.T) / 2 * units * units[:, None]
        np.fill_diagonal(scaled, np.where(information.diagonal() < 0, -1, 1))
        curvatures, axes = np.linalg.eigh(scaled)
        axes *= units[:, None]
        self.inverse = axes / np.maximum(np.abs(curvatures), LEAST_CURVATURE) @ axes.T

    def fall_along(self, axis: int) -> Array:
        """A row of the information, from a step that is small beside a standard error."""
        here, direction = self.here, np.eye(1, self.chart.size, axis)[0]
        step = min(1e-4 * max(abs(here.point[axis]) * self.chart.real[axis], 1), 1e-3 / abs(here.score[axis]))
        for _ in range(8):
            there = self.visit(here.point + step * direction)
            fall = (here.score - there.score) / step if there else np.full(self.chart.size, np.inf)
            length = step * np.sqrt(abs(fall[axis]))
            if length < 0.1 and (length > 1e-7 or not length or not self.chart.real[axis]):
                return fall
            step *= np.clip(1e-3 / length, 1e-4, 1e4)
        return np.nan_to_num(fall, posinf=0)

    def step(self, point: Any, enough: float, noise: float) -> tuple[Any, bool]:
        """The next point, which is never lower, and whether less than `enough` is left to gain."""
        if point is not self.point or self.age >= max(FEWEST_BETWEEN_HESSIANS, 2 * self.chart.size):
            self.restart(point)
        here, real = self.here, self.chart.real
        direction = self.inverse @ here.score
        direction /= max(1, np.abs(direction[~real]).max(initial=0) / LONGEST_LOG_LEAP)
        self.visited.clear()
        limits = np.where(real, np.inf, LONGEST_LOG_LEAP)
        found = stride(here, direction, limits, noise, self.visit) if here.score @ direction > 0 else None
        if found is None or found.objective < here.objective:
            if self.age and here.score @ direction > enough:
                self.point = None  # to try again with the true curvature
                return point, False
            return self.off_boundary() or point, self.point is point
        moved, fall = found.point - here.point, here.score - found.score
        if (bend := moved @ fall) > 0:
            if not self.age and self.chart.size > MOST_DIFFERENCED:
                self.inverse = np.eye(len(moved)) * bend / (fall @ fall)
            gap = moved - (image := self.inverse @ fall)
            update = np.outer(gap + moved * (fall @ image / bend - 1) / 2, moved / bend)
            self.inverse += update + update.T
        self.here, self.point, self.age = found, self.visited[id(found)], self.age + 1
        promise = max(found.score @ self.inverse @ found.score, (found.objective - here.objective) / 100)
        if promise > enough:
            return self.point, False
        point = self.point
        return self.off_boundary() or point, self.point is point

    def off_boundary(self) -> Any:
        """A higher point, if a variance that is all but 0 should grow, which at first gains very little."""
        here = self.here
        is_flat = ~self.chart.real & (self.inverse.diagonal() > FLAT_VARIANCE)
        step = LONGEST_LOG_LEAP * np.sign(here.score) * is_flat
        if step.any() and (there := self.visit(here.point + step)):
            is_growing = there.score * step > 2 * here.score * step
            if is_growing.any() and there.objective >= here.objective:
                self.point = None
                return self.visited[id(there)]
        return None
