"""Zeros in the starting values. EM keeps them, which is right for a forbidden move and wrong for a guess."""

from __future__ import annotations

import numpy as np

from symem.data.wording import element
from symem.runtime.em.driver import Problem, Result, run_em
from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.chart import free_mask

LIFT = 1e-3
SIGNIFICANT = 2.0  # a gain of the objective: what a likelihood ratio test at 5% asks of one parameter
ITERATIONS = 200
MOST_NAMED = 4


def given_zeros(problem: Problem, init: Arrays) -> Arrays:
    """The probabilities that start at 0 or 1 and are not fixed. Other elements are NaN."""
    zeros = {}
    for name, value in init.items():
        kind = problem.domains[name].kind
        if kind in ("simplex", "probability", "nonnegative"):
            at_edge = (value == 0) | ((value == 1) & (kind == "probability"))
            if (at_edge := at_edge & free_mask(value.shape, problem.fixed.get(name))).any():
                zeros[name] = np.where(at_edge, value, np.nan)
    return zeros


def zero_warnings(problem: Problem, init: Arrays, result: Result) -> list[str]:
    """Climbs on with the zeros lifted, and names those that grow if the objective gains by it."""
    params = result.params
    kept = {name: zeros == params[name] for name, zeros in given_zeros(problem, init).items()}
    kept = {name: mask for name, mask in kept.items() if mask.any()}
    if not kept:
        return []
    lifted = params | {name: _lifted(problem, name, params[name], mask) for name, mask in kept.items()}
    freed = _climbed(problem, lifted)
    if freed.outcome not in ("converged", "cap") or not freed.objective > result.objective + SIGNIFICANT:
        return []
    # After a loose `--tol`, the fit would have gained something with its zeros too.
    gain = freed.objective - _climbed(problem, params).objective
    moves = {name: np.abs(freed.params[name] - params[name]) * mask for name, mask in kept.items()}
    largest = max(move.max() for move in moves.values())
    if not (gain > SIGNIFICANT and largest > 1e-6):
        return []
    grown = [(name, index) for name, move in moves.items() for index in np.argwhere(move > largest / 100)]
    named = ", ".join(
        "1 - " * bool(params[name][tuple(index)]) + element(name, tuple(index))
        for name, index in grown[:MOST_NAMED]
    )
    more = f" and {len(grown) - MOST_NAMED} more" if len(grown) > MOST_NAMED else ""
    return [
        f"A zero in --init holds the fit down ({named}{more}): EM keeps a zero, and the objective is at "
        f"least {gain:.1f} higher without it. Start from a small number in its place, "
        "or give the zero in --fix if it is part of the model."
    ]


def _climbed(problem: Problem, start: Arrays) -> Result:
    return run_em(problem, start, max_iter=ITERATIONS, tol=1e-3 / problem.weight).unless_interrupted()


def _lifted(problem: Problem, name: str, value: Array, zeros: Array) -> Array:
    kind = problem.domains[name].kind
    if kind == "simplex":
        free = free_mask(value.shape, problem.fixed.get(name))
        share = LIFT * np.sum(value * free, axis=-1, keepdims=True) / value.shape[-1]
        return np.where(free, value * (1 - LIFT * zeros.mean(axis=-1, keepdims=True)) + share * zeros, value)
    step = LIFT * (value.max() or 1) if kind == "nonnegative" else LIFT
    return np.where(zeros, np.abs(value - step), value)
