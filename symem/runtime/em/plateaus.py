"""Ways off a plateau: a scale that is wrong by orders of magnitude, or a function that is saturated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from symem.runtime.em.driver import Climb, Iterate, Problem
from symem.runtime.em.stopping import ROUNDING
from symem.runtime.layout import Arrays
from symem.runtime.optimize.chart import free_mask

NOTICEABLE = 0.01  # a change of the objective
MOST_SCALES = 24  # elements that are tried, at a pass or a few each
SCALE_FACTOR, MOST_SCALE_STEPS = 30.0, 16
EXTREME_SCALE = 1e8
LARGE_EXPONENT = 4.0  # a real parameter of this size may stand for an extreme scale
MOST_ELEMENTS = 20_000  # of a parameter whose elements are looked at one by one

Cell = tuple[str, tuple[int, ...]]  # a parameter's name, and the index of one of its elements


def with_elements(params: Arrays, values: dict[Cell, float]) -> Arrays:
    changed = {name: np.array(params[name]) for name in {name for name, _ in values}}
    for (name, index), value in values.items():
        changed[name][index] = value
    return params | changed


def free_elements(problem: Problem, params: Arrays, *kinds: str) -> dict[Cell, float]:
    """Those that are not 0, in these kinds of domain. Of a covariance, only the variances."""
    found: dict[Cell, float] = {}
    for name, domain in problem.domains.items():
        if domain.kind in kinds and np.size(params[name]) <= MOST_ELEMENTS:
            free = free_mask(np.shape(params[name]), problem.fixed.get(name)) & (params[name] != 0)
            if domain.kind == "covariance":
                free &= np.eye(free.shape[-1], dtype=bool)
            found |= {(name, index): params[name][index] for index in map(tuple, np.argwhere(free))}
    return found


def starts_off_plateau(problem: Problem, point: Iterate, start: Arrays) -> Iterator[Arrays]:
    """Points to climb from, if a climb from `start` ends at a `point` where some parameter hardly matters."""
    params = point.params
    scales = free_elements(problem, params, "positive", "nonnegative", "covariance")
    reals = free_elements(problem, params, "real")
    flat = flat_elements(problem, point, scales, reals)
    flat_scales = [cell for cell in flat if cell in scales]
    if found := rescaled(problem, params, point.objective, flat_scales):
        yield found
    # A sigmoid wakes up when its argument goes to 0. A coefficient of no effect changes nothing by that.
    if zeros := {cell: 0.0 for cell in flat if cell in reals}:
        centred = with_elements(params, zeros)
        if abs(problem.e_step(centred)[1] - point.loglik) > len(zeros):
            yield centred
    # A component that starts too narrow loses all its weight at once, and then its width is of no account.
    others = {cell: value for cell, value in scales.items() if cell not in flat}
    widened = {
        cell: max([value for (name, _), value in others.items() if name == cell[0]] or others.values())
        for cell in flat_scales
        if others and scales[cell] == start[cell[0]][cell[1]]
    }
    if any(scales[cell] < value / 100 for cell, value in widened.items()):
        yield with_elements(start, widened)


def flat_elements(
    problem: Problem, point: Iterate, scales: dict[Cell, float], reals: dict[Cell, float]
) -> list[Cell]:
    """Those that are small beside their standard errors, as the score after one small step shows."""
    if not (problem.q_gradient and (scales or reals)):
        return []
    steps = dict.fromkeys(scales, 0.05) | dict.fromkeys(reals, 0.01)
    moved = {cell: value * (1 + steps[cell]) for cell, value in (scales | reals).items()}
    trial = with_elements(point.params, moved)
    score = problem.q_gradient(problem.e_step(trial)[0], trial)
    before = problem.q_gradient(point.stats, point.params)  # on a plateau, a climb may end with some left

    def change(cell: Cell, value: float) -> float:
        name, index = cell
        slope = score[name][index] * value
        return min(abs(slope), abs(slope - before[name][index] * point.params[name][index]))

    def is_flat_by_value(cell: Cell) -> bool:
        """Where a climb ends with as much score as a step away, that score may be only rounding."""
        name, index = cell
        if abs(reals[cell]) < LARGE_EXPONENT or abs(before[name][index]) < abs(score[name][index]) / 100:
            return False
        nearer = with_elements(point.params, {cell: 0.95 * reals[cell]})
        return bool(abs(problem.e_step(nearer)[1] - point.loglik) < NOTICEABLE)

    return [
        cell
        for cell, value in moved.items()
        if not change(cell, value) > steps[cell] / (1 if cell in scales else 10)
        # There the score may be only the rounding of large terms.
        or (cell in scales and not 1 / EXTREME_SCALE < value < EXTREME_SCALE)
        or (cell in reals and len(reals) <= 4 * MOST_SCALES and is_flat_by_value(cell))
    ]


def rescaled(problem: Problem, params: Arrays, objective: float, scales: Sequence[Cell]) -> Arrays | None:
    """`params`, with each scale moved by as many orders of magnitude as pay. None if none pays.

    Then they all move together, since the data may hold only their ratios or their products.
    """
    best = None
    for powers, factor in product(ways_to_rescale(params, scales), (SCALE_FACTOR, 1 / SCALE_FACTOR)):
        base, level = best or params, objective
        values = {(name, index): base[name][index] for name, index in powers}
        cell = next(iter(powers))
        scale = values[cell]
        # Terms such as lgamma(scale) round by this much, and `level` with them.
        slack = NOTICEABLE + 200 * ROUNDING * scale * problem.weight * (factor < 1)
        for value in scale_steps(scale, factor):
            moved = {each: own * (value / scale) ** powers[each] for each, own in values.items()}
            climb = Climb(problem, with_elements(base, moved), tol=0, accelerate=False)
            if not climb.point.objective > level - slack:
                break
            # The other parameters may have to move before the new scale shows its worth.
            result = climb.advance(1).unless_interrupted()
            gain = result.objective - objective
            if result.outcome == "cap" and gain > NOTICEABLE and not is_rounding(climb, cell, gain):
                best, objective = result.params, result.objective
    return best


def ways_to_rescale(params: Arrays, scales: Sequence[Cell]) -> Iterator[dict[Cell, int]]:
    """The power of a common factor that each scale takes. The largest scale comes first."""
    yield from ({cell: 1} for cell in scales[:MOST_SCALES])
    values = dict(sorted((((n, i), params[n][i]) for n, i in scales), key=lambda item: -item[1]))
    if len(values) > 1:
        yield dict.fromkeys(values, 1)
    if len({value > 1 for value in values.values()}) > 1:
        yield {cell: 1 if value > 1 else -1 for cell, value in values.items()}


def is_rounding(climb: Climb, cell: Cell, gain: float) -> bool:
    """Whether the objective is so rough in a huge scale that it could show this gain by chance."""
    point = climb.point
    if (value := point.params[cell[0]][cell[1]]) < EXTREME_SCALE:
        return False
    beside = [climb.evaluate(with_elements(point.params, {cell: value * each})) for each in (0.9999, 1.0001)]
    return not all(abs(each.objective - point.objective) < gain / 100 for each in beside)


def scale_steps(value: float, factor: float) -> Iterator[float]:
    """Values that grow or shrink by `factor`. Towards 1, they first cut down an exponent that is far out."""
    while (value < 1) == (factor > 1) and EXTREME_SCALE**2 < max(value, 1 / value) < np.inf:
        value = value**0.75
        yield value
    for _ in range(MOST_SCALE_STEPS):
        value *= factor
        yield value
