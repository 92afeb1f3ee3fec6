"""Wald intervals that stay inside each element's domain."""

from __future__ import annotations

from numbers import Real
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from symem.errors import SymemError
from symem.runtime.layout import Array, Domain


class Interval(NamedTuple):
    """Each end is shaped like the parameter, with NaN where there is none."""

    low: Array | float
    high: Array | float


def tail_of(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SymemError(
            f"a confidence level lies between 0 and 1, and {level!r} does not", "as in level=0.95"
        )
    return (1 - level) / 2


@np.errstate(all="ignore")
def wald_interval(domain: Domain, value: Array, stderr: Array, level: float) -> Interval:
    """Symmetric in the logarithm of the distance from one bound, or in the log odds between two."""
    reach = -NormalDist().inv_cdf(tail_of(level)) * stderr
    low, high = domain.low, domain.high
    is_variance = np.eye(value.shape[-1], dtype=bool) if domain.kind == "covariance" else False
    above, below = value - np.where(is_variance, 0.0, low), high - value

    def end(reach: Array) -> Array:
        odds = np.exp(reach / above + reach / below)
        between = low + (high - low) / (1 + below / (above * odds))
        has_low, has_high = np.isfinite(above), np.isfinite(below)
        ends = [between, value + above * (odds - 1), value + below * (1 - 1 / odds)]
        return np.select([has_low & has_high, has_low, has_high], ends, value + reach)[()]

    return Interval(end(-reach), end(reach))
