"""Leaving the points where a climb stops and that are no maximum. No derivative shows the way from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from symem.runtime.em.driver import DEFAULT_MAX_ITER, Climb, Problem, run_em
from symem.runtime.em.plateaus import NOTICEABLE, starts_off_plateau
from symem.runtime.em.saddles import starts_off_saddle
from symem.runtime.layout import Arrays

MOST_ESCAPES, LONGEST_TRIAL = 8, 500
FEW_ROWS = 10_000  # on more, the first start that pays is taken


def may_escape(max_iter: int | None, tol: float | None, accelerate: bool) -> bool:
    """Whoever asks for plain EM, or counts the iterations, wants the climb from the start and no other."""
    return accelerate and tol != 0 and max_iter is None


@np.errstate(all="ignore")
def escape(climb: Climb, start: Arrays, observer: Callable[[int, Arrays, float], None] | None = None) -> bool:
    """Takes a climb that has ended on to a maximum. Gives whether it was short of one."""
    problem, before, rng = climb.problem, climb.point.objective, np.random.default_rng(0)
    for _ in range(MOST_ESCAPES):
        point = climb.point
        if not may_be_stuck(climb):
            break
        try:
            higher = higher_maximum(problem, starts_off_plateau(problem, point, start), point.objective)
            higher = higher or higher_maximum(
                problem, starts_off_saddle(problem, point, rng), point.objective
            )
        except KeyboardInterrupt:
            higher, climb.outcome = None, "interrupted"
        if not higher:
            break
        climb.move_to(higher)
        climb.advance(DEFAULT_MAX_ITER, observer)
    return climb.point.objective > before


def may_be_stuck(climb: Climb) -> bool:
    """Far out on a plateau, rounding can look like a fall, or like a collapse."""
    if climb.outcome == "collapsed":
        return bool(np.isfinite(climb.point.objective)) and not climb.reason and climb.refused is None
    return climb.outcome in ("converged", "fell")


def higher_maximum(problem: Problem, starts: Iterable[Arrays], objective: float) -> Arrays | None:
    """Where the best of the starts leads, unless each collapses or gains nothing over `objective`."""
    best = None
    for start in starts:
        result = run_em(problem, problem.feasible(start), max_iter=LONGEST_TRIAL).unless_interrupted()
        if result.outcome in ("converged", "cap") and result.objective > objective + NOTICEABLE:
            best, objective = result.params, result.objective
            if problem.weight > FEW_ROWS:
                break
    return best
