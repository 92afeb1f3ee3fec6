"""Nesterov's momentum, which restarts when a leap fails.

It compares no coordinate with another, so it serves where Q cannot measure them: the moments of factors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from symem.runtime.layout import Arrays, Domain
from symem.runtime.optimize.chart import Chart

LONGEST_LOG_MOMENTUM = 1.0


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
            elif domain.kind == "simplex" and name not in self.fixed:  # too large, often, for a chart
                limit = np.exp(LONGEST_LOG_MOMENTUM)
                raised = new * np.clip(new / (old + 1e-300), 1 / limit, limit) ** share
                leap[name] = raised / raised.sum(-1, keepdims=True)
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
