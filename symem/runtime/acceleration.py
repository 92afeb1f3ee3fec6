"""Anderson mixing: from the last few EM steps, a guess at where they lead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from symem.runtime.coordinates import Chart
from symem.runtime.layout import Array, Arrays, Domain

MIXING_DEPTH = 5


class AndersonMixer:
    def __init__(self, domains: Mapping[str, Domain], fixed: Arrays) -> None:
        self.domains, self.fixed = domains, fixed
        self.steps: list[tuple[Arrays, Arrays]] = []
        self.escaping = False

    def proposals(self, params: Arrays, updated: Arrays) -> Iterator[Arrays]:
        """Points to try in place of the EM step from `params` to `updated`, the boldest first."""
        self.steps = [*self.steps[-MIXING_DEPTH:], (params, updated)]
        if len(self.steps) < 3:
            return
        chart = Chart(self.domains, updated, self.fixed)
        points = np.array([[chart.flatten(end) for end in step] for step in self.steps])
        usable = np.isfinite(points).all(axis=(0, 1))
        target = points[-1, 1]
        starts, ends = points[:, 0, usable], points[:, 1, usable]
        moves = ends - starts
        scaled = moves / (np.abs(moves).max(axis=0) + 1e-12 * np.abs(ends[-1]) + 1e-300)
        mix = np.linalg.lstsq(np.diff(scaled, axis=0).T, scaled[-1], rcond=1e-10)[0]
        leap: Array = np.zeros(chart.size)
        leap[usable] = -mix @ np.diff(ends, axis=0)
        for share in (1, 0.25):
            yield chart.restore(target + share * leap)
