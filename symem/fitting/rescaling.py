"""EM cannot move a scale that is wrong by orders of magnitude, because the objective is flat there."""

from __future__ import annotations

from itertools import product

import numpy as np

from symem.runtime.chart import free_mask
from symem.runtime.driver import Climb, Problem
from symem.runtime.layout import Arrays

MOST_SCALES = 24  # elements that are tried, at a pass or a few each
FACTOR, MOST_STEPS = 30.0, 16
NOTICEABLE = 0.01  # a change of the objective


def rescaled(problem: Problem, params: Arrays, objective: float) -> Arrays | None:
    """`params`, with each scale moved by as many orders of magnitude as pay. None if none pays."""
    best = None
    for (name, place), factor in product(_scales(problem, params)[:MOST_SCALES], (FACTOR, 1 / FACTOR)):
        trial, level = best or params, objective
        for _ in range(MOST_STEPS):
            trial = trial | {name: np.array(trial[name])}
            trial[name][place] *= factor
            climb = Climb(problem, trial, tol=0, accelerate=False)
            if not climb.point.objective > level - NOTICEABLE:
                break
            # The other parameters may have to move before the new scale shows its worth.
            result = climb.advance(1).unless_interrupted()
            if result.outcome == "cap" and result.objective > objective + NOTICEABLE:
                best, objective = result.params, result.objective
    return best


def _scales(problem: Problem, params: Arrays) -> list[tuple[str, tuple[int, ...]]]:
    """The free positive elements, and the variances of covariances."""
    found = []
    for name, domain in problem.domains.items():
        free = free_mask(np.shape(params[name]), problem.fixed.get(name))
        if domain.kind == "covariance":
            free = free & np.eye(free.shape[-1], dtype=bool)
        if domain.kind in ("positive", "covariance"):
            found += [(name, tuple(place)) for place in np.argwhere(free)[:MOST_SCALES]]
    return found
