"""The objective near an estimate, with its exact score, and its curvature along each coordinate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symem.inference.tangent import Tangent
from symem.runtime.em.driver import Problem
from symem.runtime.em.stopping import ROUNDING
from symem.runtime.layout import Array, Arrays

# In standard errors. The score is exact, so the finest serves unless rounding has spoiled it.
STEPS = (1e-5, 1e-3, 0.05)
MOST_PROBES = 14
NEGLIGIBLE = 1e-4  # of a standard error: nearer than this to a boundary is on it


class OutOfPasses(Exception):
    """The analysis has used up the passes over the data that it was allowed."""


@dataclass
class Objective:
    """The log-likelihood plus the log prior."""

    problem: Problem
    q_gradient: Callable[[Any, Arrays], Arrays]
    scale: float = 1.0  # makes up for weights that add to fewer than the rows
    has_kinks: bool = False
    has_random_scale: bool = False  # a positive latent, whose integral can have a kink that no term shows
    passes_left: float = np.inf
    addition: Callable[[Arrays], tuple[float, Arrays]] | None = None  # a further term, and its gradient

    def __call__(self, params: Arrays) -> tuple[float, Arrays]:
        """The value and the score, which by Fisher's identity is the gradient of Q."""
        self.passes_left -= 1
        if self.passes_left < 0:
            raise OutOfPasses
        if not self.problem.is_feasible(params):
            return np.nan, {name: np.nan * value for name, value in params.items()}
        stats, loglik = self.problem.e_step(params)
        value, score = loglik + self.problem.log_prior(params), self.q_gradient(stats, params)
        if not self.addition:
            return value, score
        more, slopes = self.addition(params)
        return value + more, {name: score[name] + slopes[name] for name in score}


class Probe(NamedTuple):
    """What moving one coordinate shows."""

    kind: str  # curved, edge (on a boundary), absent (nothing changes), flat (nothing reliably), or kink
    unit: float  # its standard error if all the others were known
    column: Array  # (coordinates,) of the information


class Surface:
    def __init__(self, objective: Objective, tangent: Tangent, step: float) -> None:
        self.objective, self.tangent, self.step = objective, tangent, step
        self.height, self.slope = self.at(np.zeros(tangent.size))

    def at(self, step: Array) -> tuple[float, Array]:
        """The objective and its gradient (coordinates,) after a step."""
        tangent, scale = self.tangent, self.objective.scale
        value, score = self.objective(tangent.elements.split(tangent.point(step)))
        return scale * value, scale * tangent.project(tangent.elements.join(score), step)

    def step_for(self, magnitude: float) -> float:
        """In standard errors, for a value of that many: rounding it must not blur the step."""
        return float(np.clip(10 * np.sqrt(ROUNDING * magnitude), self.step, STEPS[-1]))

    def probe(self, index: int) -> Probe:
        tangent = self.tangent
        coordinate, axis = tangent.coordinates[index], np.eye(1, tangent.size, index)[0]
        value, magnitude = tangent.values[coordinate.places[0]], coordinate.magnitude
        ahead, behind = tangent.room(axis)[0], tangent.room(-axis)[0]
        # Away from the nearer boundary, or else towards zero, where a saturated term comes back to life.
        sign = -1.0 if behind > ahead or (behind == ahead and value > 0) else 1.0
        near, far = sorted((ahead, behind))
        scale = near if near < np.inf else magnitude or 1.0
        # A standard error is typically the value over the root of the number of rows.
        guess = (
            self.step * scale * min(1.0, 8 / np.sqrt(self.objective.problem.weight * self.objective.scale))
        )
        step, column, tries = self._search(axis * sign, guess, far / 2, magnitude)
        curvature = column[index] * sign
        unit = 1 / np.sqrt(abs(curvature))
        is_curved = np.isfinite(unit) and np.isfinite(column).all()
        if is_curved and (self.objective.has_kinks or step > 1e-2 * scale or tries > 2):
            check, _ = self._difference(axis * sign, -step / 4 if step < near / 100 else step / 4)
            is_curved = abs(check[index] * sign - curvature) < 0.05 * abs(curvature)
        gain = -sign * self.slope[index] * near  # of going all the way to the nearer boundary
        is_near = near < NEGLIGIBLE * unit if is_curved else gain > 1e-9 or near < 1e-9 * far < np.inf
        if is_near and near < np.inf:
            return Probe("edge", unit, column)
        if self.objective.has_random_scale and near == np.inf and self._is_peak_with_kink(axis, 30 * step):
            return Probe("kink", np.inf, np.zeros_like(column))
        if not is_curved:
            kind = "absent" if not tries else "kink" if self.objective.has_kinks else "flat"
            return Probe(kind, np.inf, np.zeros_like(column))
        return Probe("curved", unit, column * sign)

    def _is_peak_with_kink(self, axis: Array, step: float) -> bool:
        """The objective then falls on either side by the whole slope, and not by half of it."""
        sides = [(by, *self.at(by * axis)) for by in (-step, step)]
        falls = [(self.height - height, -by * (slope @ axis)) for by, height, slope in sides]
        noise = 100 * ROUNDING * abs(self.height)
        return all(noise < fall and abs(fall - linear) < 0.1 * fall for fall, linear in falls)

    def _difference(self, direction: Array, step: float) -> tuple[Array, float]:
        """The fall of the gradient per unit of a step, and how far the objective leaves its tangent."""
        height, ahead = self.at(step * direction)
        sag = abs(self.height + step * (self.slope @ direction) - height)
        if self.step == STEPS[0] or self.tangent.room(-step * direction)[0] < 4:
            return (self.slope - ahead) / step, sag
        return (self.at(-step * direction)[1] - ahead) / (2 * step), sag

    def _search(
        self, direction: Array, step: float, most: float, magnitude: float
    ) -> tuple[float, Array, int]:
        """A step of about the usual length, the fall of the gradient per unit of it, and the tries.

        The tries are 0 if the gradient never changed at all.
        """
        short, long, leap, has_changed = 0.0, np.inf, 1e3, False
        for tries in range(1, MOST_PROBES + 1):
            step = 2.0 ** np.floor(np.log2(min(max(step, 1e-300), most)))  # so that adding it is exact
            column, sag = self._difference(direction, step)
            root = np.sqrt(abs(column @ direction))
            if sag > 1:  # so far that a component may have lost its rows, and with them its gradient
                root = max(root, np.sqrt(2 * sag) / step)
            has_changed |= root > 0
            wanted = self.step_for(magnitude * root)
            excess = step * root / wanted
            if 0.25 < excess < min(30, 0.2 / wanted):
                return step, column, tries
            short, long = (step, long) if excess < 1 else (short, step)
            if long < 4 * short or 2 * short > most or short > 1e100:
                break
            step = step / excess * 1.5 if 0 < excess < np.inf else step * leap if excess == 0 else step / leap
            leap = min(leap**2, 1e48)
            if not 2 * short <= step < long:
                step = np.sqrt(short) * np.sqrt(long) if short and long < np.inf else max(2 * short, step / 2)
        return step, np.zeros_like(direction), MOST_PROBES * has_changed
