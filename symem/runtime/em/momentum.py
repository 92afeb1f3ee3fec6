"""Nesterov's momentum, which restarts when a leap fails.

It compares no coordinate with another, so it serves where Q cannot measure them, as with the moments of
factors, and where they are too many for that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

LONGEST_LOG_MOMENTUM = 1.0
FEWEST_SCALED = 1000  # elements, for which a chart is too slow


def extrapolated_rates(old: Array, new: Array, share: float) -> Array:
    """`new` times a share of the factor by which it has just changed. It takes no logarithm, to be quick."""
    factor = old + 1e-300
    np.clip(
        np.divide(new, factor, out=factor),
        np.exp(-LONGEST_LOG_MOMENTUM),
        np.exp(LONGEST_LOG_MOMENTUM),
        out=factor,
    )
    factor *= share
    factor += 1 - share
    return np.multiply(factor, new, out=factor)


class Momentum:
    escaping, longest = False, 0.0

    def __init__(self, domains: Mapping[str, Domain], fixed: Arrays) -> None:
        self.domains, self.fixed = domains, fixed
        self.before: Arrays = {}  # the last update
        self.run = 0  # leaps since the restart

    def propose(self, params: Arrays, updated: Arrays, q_value: Callable[[Arrays], float]) -> Arrays | None:
        before, self.before = self.before, updated
        if not before:
            return None
        share, leap, charted = (self.run + 1) / (self.run + 4), dict(updated), {}
        for name, domain in self.domains.items():
            old, new = before[name], updated[name]
            if domain.kind == "real":
                leap[name] = new + share * (new - old)
            elif name in self.fixed or np.size(new) < FEWEST_SCALED and domain.kind != "simplex":
                charted[name] = domain
            elif domain.kind in ("positive", "nonnegative"):
                leap[name] = extrapolated_rates(old, new, share)
            elif domain.kind == "probability":
                yes, no = extrapolated_rates(old, new, share), extrapolated_rates(1 - old, 1 - new, share)
                leap[name] = yes / (yes + no)
            elif domain.kind == "simplex":
                leap[name] = (raised := extrapolated_rates(old, new, share)) / raised.sum(-1, keepdims=True)
            elif domain.kind == "sparse_simplex":
                leap[name] = space_of(domain).nearest(extrapolated_rates(old, new, share))
            else:
                charted[name] = domain
        if charted:
            chart = Chart(charted, updated, self.fixed)
            end = chart.flatten(updated)
            step = np.nan_to_num(end - chart.flatten(before))
            step = np.where(chart.real, step, np.clip(step, -LONGEST_LOG_MOMENTUM, LONGEST_LOG_MOMENTUM))
            leap |= chart.restore(end + share * step)
        return leap

    def learn(self, accepted: bool) -> None:
        self.run = (self.run + 1) * accepted
        if not accepted:
            self.before = {}
