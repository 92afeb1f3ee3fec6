"""Quasi-Newton steps on the objective itself, for where EM has all but stopped short of the top.

Beside a saddle or a variance near 0, or on a flat ridge, EM's gains can be smaller than rounding.
The score still shows the way. The method is L-BFGS, with EM's move in place of the scaled score
(Jamshidian and Jennrich, 1997), so units do not matter.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symem.runtime.em.acceleration import MIXING_DEPTH
from symem.runtime.layout import Array

MOST_REMEMBERED_STEPS, REMEMBERED_NUMBERS = 30, 10_000_000
MOST_STRETCHES = 20  # of one step, by a factor of 4


class Foothold(NamedTuple):
    """A point, the score there and EM's move from there, all (coordinates,) in one chart."""

    point: Array
    score: Array
    move: Array
    objective: float


def quasi_newton_direction(here: Foothold, steps: Sequence[tuple[Array, Array, Array]]) -> Array:
    """The two-loop recursion over earlier steps, each with the fall of the score and of EM's move."""
    score, direction, shares = here.score, here.move, []
    for step, score_fall, move_fall in reversed(steps):
        shares.append(step @ score / (step @ score_fall))
        score, direction = score - shares[-1] * score_fall, direction - shares[-1] * move_fall
    for step, score_fall, _ in steps:
        direction = direction + step * (shares.pop() - score_fall @ direction / (step @ score_fall))
    return direction


def stride(
    here: Foothold, direction: Array, limits: Array, noise: float, visit: Callable[[Array], Foothold | None]
) -> Foothold | None:
    """Shortens a step while the objective falls, or lengthens it while the slope holds.

    `limits` bounds the step in each coordinate. `visit` gives None where the objective has no value.
    """
    found, overshot = None, False
    for _ in range(MOST_STRETCHES):
        step = np.clip(direction, -limits, limits)
        trial, rises = visit(here.point + step), here.score * step
        if trial and trial.objective >= here.objective - noise:
            found, is_clipped = trial, np.any(rises[step != direction] > rises.sum() / 10)
            if overshot or is_clipped or trial.score @ step <= 0.9 * rises.sum():
                break
            direction = 4 * direction
        elif found or rises.sum() < noise:
            break
        else:
            direction, overshot = direction / 4, True
    return found


def promised_gains(
    here: Foothold, limits: Array, noise: float, visit: Callable[[Array], Foothold | None]
) -> Iterator[float]:
    """Climbs by calling `visit`, for as long as it is asked. Before each step, gives the gain in sight."""
    depth = min(MOST_REMEMBERED_STEPS, MIXING_DEPTH + REMEMBERED_NUMBERS // (3 * len(limits) + 1))
    steps: deque[tuple[Array, Array, Array]] = deque(maxlen=depth)
    while True:
        direction, found = quasi_newton_direction(here, steps), None
        if (promise := float(here.score @ direction)) > 0:
            yield promise
            found = stride(here, direction, limits, noise, visit)
        if found:
            step, score_fall = found.point - here.point, here.score - found.score
            if step @ score_fall > 0:
                steps.append((step, score_fall, here.move - found.move))
            here = found
        elif steps:
            steps.clear()
        else:
            return
