"""When a climb is over: the gain still to come, and maxima that only rounding has made."""

from __future__ import annotations

from itertools import pairwise, takewhile

import numpy as np

from symem.runtime.domains.covariance import singular_to_rounding
from symem.runtime.layout import Arrays, Domain

NEAR_ENOUGH = 1e-3  # a tenth of the promised distance from the maximum, because the gain to come is estimated
ROUNDING = 2.0**-52
SCORE_NOISE = 1e-13  # of the objective's: a promised gain is a product of two errors
RATE_KINDS = "positive", "nonnegative", "probability", "simplex", "sparse_simplex"
MANY_RATES, MANY_RATES_IN_SUMS = 200_000, 10_000  # EM is slower where a bound or a join spreads each count
CREEP_OF_A_RATE = 1e-6 / 40**3
MANY_PARAMETERS, MANY_OBSERVATIONS, GAIN_OF_A_PARAMETER = 200, 20_000, 0.01


def negligible_creep(rates: int, iterations: int) -> float:
    """The gain of 20 iterations at which a fit of so many rates ends. The longer it takes, the less is asked.

    The objective creeps up for thousands of iterations, and noise alone is worth half a unit to each rate.
    """
    return CREEP_OF_A_RATE * rates * iterations**3


def negligible_gain_of_a_bound(parameters: int, observations: float) -> float:
    """The same for a variational fit, whose groups and components come to favour each other's noise."""
    is_large = parameters >= MANY_PARAMETERS and observations >= MANY_OBSERVATIONS
    return GAIN_OF_A_PARAMETER * parameters if is_large else 0.0


def rounding_noise(objective: float, weight: float) -> float:
    return 4 * ROUNDING * (abs(objective) + weight)


def gain_to_come(history: list[float], noise: float, horizon: float) -> float:
    """Extrapolates the gains of the last two stretches of iterations as a geometric series.

    A fast direction that is dying out can hide a slow one, so the estimate is never less than
    `horizon` more iterations would gain at the present pace.
    """
    stretch = min(max(2, len(history) // 10), 8)
    if len(history) <= stretch:
        return np.inf
    recent = history[-1] - history[-1 - stretch]
    if recent <= noise:
        return 0.0
    earlier = history[-1 - stretch] - history[max(-1 - 2 * stretch, -len(history))]
    # A saddle takes a few iterations to show, so until then only gains that vanish fast are believed.
    shrinking = 0.01 if len(history) < 7 else 1
    if recent >= earlier or history[-1] - history[-2] > shrinking * (history[-2] - history[-3]) + noise:
        return np.inf
    return recent * max(recent / (earlier - recent), horizon / stretch)


def near_maximum(history: list[float], weight: float) -> bool:
    """The default stopping rule. While it costs little (few rows, few iterations) it asks for more."""
    wanted = min(NEAR_ENOUGH, 1e-16 * min(weight, 1e9) ** 3 * 1.2 ** min(len(history), 500))
    noise = rounding_noise(history[-1], weight)
    return gain_to_come(history, noise, horizon=min(50 * len(history), 3000)) <= wanted


def is_creeping(history: list[float], enough: float) -> bool:
    """Whether the last 20 iterations gained less than `enough`, and the last 10 less than half of that."""
    if len(history) <= 20:
        return False
    return 2 * (history[-1] - history[-11]) <= history[-1] - history[-21] < enough


def has_died_out(promises: list[float], enough: float, noise: float) -> bool:
    """Whether the gains that the score promises are small and falling. Beside a saddle they rise."""
    small = list(takewhile(lambda promise: promise <= enough, reversed(promises)))[::-1]
    if not small:
        return False
    falls = sum(later <= earlier for earlier, later in pairwise(small))
    return falls >= 3 or small[-1] <= max(max(small) / 10, SCORE_NOISE * noise)


def within_noise(fall: float, objective: float, weight: float) -> bool:
    """Whether rounding, or the error of a quadrature, can explain a fall of the objective."""
    size = abs(objective) + weight
    return fall <= min(1e-6 * size, 10 * NEAR_ENOUGH) + 1e-12 * size


def widen_singular(domains: dict[str, Domain], params: Arrays) -> Arrays:
    """The covariances that are singular to rounding, with their variances a hair larger."""
    widened = {}
    for name, value in params.items():
        if domains[name].kind == "covariance" and (singular := singular_to_rounding(value)).any():
            widened[name] = value * (1 + 1e-10 * singular[..., None, None] * np.eye(value.shape[-1]))
    return widened


def nudge(domains: dict[str, Domain], params: Arrays, ulps: int) -> Arrays:
    """Changes the last digits, by unequal amounts so that two parameters cannot make up for one another."""
    return {
        name: value * (1 + ulps * (1 + place % 4 / 2) * ROUNDING)
        if domains[name].kind in ("real", "positive", "nonnegative", "ordered", "unit_product")
        else value
        for place, (name, value) in enumerate(params.items())
    }
