"""Elements of the parameters on which the objective does not depend. A few passes find them at any size.

Near the estimate the score of such an element is 0, however the others move. The test that decides is to
move it far, and to find the objective unchanged.
"""

from __future__ import annotations

import numpy as np

from symem.fitting.symmetries.invariance import objective_at, same_objective
from symem.inference.tangent import Elements
from symem.runtime.domains.covariance import least_eigenvalue, outer_deviations
from symem.runtime.em.driver import Problem
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays

NUDGE = 1e-4  # relative
NO_INFORMATION, NO_INFORMATION_BY_QUADRATURE = 1e-6, 1e-2  # as a share of that of the complete data
FAR = 1e8  # times a variance that has all but vanished
MOST_TESTS = 24


class Uninformed:
    def __init__(self, fitter: Fitter, problem: Problem, params: Arrays) -> None:
        self.fitter, self.problem, self.params = fitter, problem, params
        self.elements = Elements(problem.domains, params)
        self.free = self.elements.split(~self.elements.held_by(problem.fixed))
        for name, domain in problem.domains.items():
            if domain.trailing_axes and domain.kind not in ("simplex", "covariance"):
                self.free[name][...] = False  # no element moves alone, so the information matrix must tell
        self.rng = np.random.default_rng(0)

    def suspects(self) -> Arrays:
        """By parameter that has any, the elements with no score. A row of a simplex counts as a whole."""
        nudged, other = (self._moved(self.params, self.free, NUDGE) for _ in range(2))
        stats = self.problem.e_step(nudged)[0]
        score, displaced = (self.fitter.q_gradient(stats, at) for at in (nudged, other))
        share = NO_INFORMATION_BY_QUADRATURE if self.fitter.layout.by_quadrature else NO_INFORMATION
        found = {}
        for name, free in self.free.items():
            slope, change = score[name], displaced[name] - score[name]
            if self.problem.domains[name].kind == "simplex":
                slope, change = _range(slope, free), _range(change, free)
                has_room = (self.params[name] * free).any(-1, keepdims=True)
                free = free & has_room & (free.sum(-1, keepdims=True) > 1)
            found[name] = free & np.isfinite(slope) & (np.abs(slope) <= share * np.abs(change))
        return {name: marks for name, marks in found.items() if marks.any()}

    def confirmed(self, suspects: Arrays) -> Arrays:
        """Those that can move far. They are tried all at once, and then in smaller and smaller sets."""
        matrices = (name for name in suspects if self.problem.domains[name].kind == "covariance")
        start = self.params | {name: _inflated(self.params[name]) for name in matrices}
        height, pending = objective_at(self.problem, start), [suspects]
        found = {name: np.zeros_like(marks) for name, marks in suspects.items()}
        for _ in range(MOST_TESTS):
            if not pending:
                break
            marks = pending.pop(0)
            if self._is_level(start, height, marks):
                found |= {name: found[name] | own for name, own in marks.items()}
            else:
                pending += self._halves(marks)
        return {name: np.asarray(marks) for name, marks in found.items() if marks.any()}

    def _is_level(self, start: Arrays, height: float, marks: Arrays) -> bool:
        """A term may have died out at the estimate, and the units may be any, so one move is not enough."""
        for share, reach in ((0.1, 1.0), (1.0, 1.0), (0.5, FAR)):
            value = objective_at(self.problem, self._moved(start, marks, share, reach))
            has_overflowed = share > 0.1 and np.isnan(value)
            if not (has_overflowed or same_objective(self.fitter.layout, self.problem.weight, height, value)):
                return False
        return True

    def _halves(self, marks: Arrays) -> list[Arrays]:
        if len(marks) > 1:
            return [{name: own} for name, own in marks.items()]
        ((name, own),) = marks.items()
        kind, numbers = self.problem.domains[name].kind, self.elements.places[name]
        if kind == "simplex":
            numbers = np.broadcast_to(numbers[..., :1], own.shape)
        elif kind == "covariance":
            numbers = np.minimum(numbers, numbers.swapaxes(-1, -2))
        distinct = np.unique(numbers[own])
        is_early = numbers < distinct[len(distinct) // 2]
        return [{name: own & is_early}, {name: own & ~is_early}] if len(distinct) > 1 else []

    def _moved(self, params: Arrays, marks: Arrays, share: float, reach: float = 1.0) -> Arrays:
        """The marked elements go a share of the way to a random point of their domain.

        That point is of the element's own size, times `reach` on a half-line, or of size 1 if the share is 1.
        """
        moved = dict(params)
        for name, own in marks.items():
            value, domain = params[name], self.problem.domains[name]
            noise = self.rng.uniform(0.2, 0.8, own.shape) * own
            if domain.kind == "simplex":
                noise *= (value > 0) | (share > NUDGE)  # a state of probability 0 keeps out the rows
                target = noise * np.sum(value * own, -1, keepdims=True) / noise.sum(-1, keepdims=True)
            elif domain.kind == "covariance":
                growth = (reach - 1) * value + (share == 1)
                target = _another_covariance(value, noise) + growth * noise * np.eye(value.shape[-1])
            elif domain.high - domain.low < np.inf:
                target = domain.low + noise * (domain.high - domain.low)
            else:
                edges = [each for each in (domain.low, domain.high) if np.isfinite(each)]
                edge, unit = sum(edges), -1.0 if domain.high < np.inf else 1.0
                size = np.where((value == edge) | (share == 1), unit, value - edge)
                target = edge + noise * size * (reach if edges else 1.0)
            moved[name] = np.where(own, value + share * (target - value), value)
        return moved


def _range(values: Array, among: Array) -> Array:
    """Along the last axis."""
    most, least = values.max(-1, where=among, initial=-np.inf), values.min(-1, where=among, initial=np.inf)
    return np.asarray(most - least)[..., None]


def _inflated(matrices: Array) -> Array:
    """Far from singular, so that each element has room to move."""
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    least = variances.max(-1, keepdims=True) / FAR**0.5
    return np.asarray(matrices + np.maximum(variances, least)[..., None] * np.eye(matrices.shape[-1]))


def _another_covariance(value: Array, noise: Array) -> Array:
    """It differs where the noise is not 0, by half of what would make it singular."""
    change = noise + noise.swapaxes(-1, -2)
    most = change.sum(-1).max(-1)[..., None, None]
    scales = outer_deviations(value.diagonal(0, -2, -1))
    return np.asarray(value + scales * change * least_eigenvalue(value)[..., None, None] / (2 * most))
