"""Newton steps on the objective itself, for where EM has all but stopped short of the top.

Beside a variance near 0, say, EM moves the other parameters by next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from symem.runtime.acceleration import LONGEST_LOG_LEAP
from symem.runtime.chart import Chart
from symem.runtime.layout import Array, Arrays

PROBING_DROP = 0.01  # of Q, over the step of a finite difference
LONGEST_LOG_PROBE = 0.05
FINISHING_DAMPINGS = (1e-9, 1e-6, 1e-4, 1e-2, 1.0)


def probing_steps(chart: Chart, point: Array, q_value: Callable[[Arrays], float]) -> Array:
    """For each coordinate a step that Q just notices, whatever its unit."""
    real = chart.of_kind("real")
    steps, peak = 1e-4 * np.where(real & (point != 0), np.abs(point), 1), q_value(chart.restore(point))
    for place, axis in enumerate(np.eye(chart.size)):
        for _ in range(8):
            ends = [q_value(chart.restore(point + sign * steps[place] * axis)) for sign in (1, -1)]
            stretch = np.nan_to_num(np.sqrt(PROBING_DROP / np.abs(peak - np.mean(ends))), nan=0)
            steps[place] *= np.clip(stretch, 1e-3, 1e3)
            if 0.1 < stretch < 10 or (steps[place] > LONGEST_LOG_PROBE and not real[place]):
                break
    return np.where(real, steps, np.minimum(steps, LONGEST_LOG_PROBE))


def newton_proposals(
    chart: Chart, params: Arrays, q_value: Callable[[Arrays], float], score: Callable[[Arrays], Arrays]
) -> Iterator[Arrays]:
    """Ever more cautious steps from `params`. The Hessian costs two scores for each coordinate."""

    def joined(arrays: Arrays) -> Array:
        return np.concatenate([np.ravel(arrays[name]) for name in chart.parts])

    point = chart.flatten(params)
    steps = probing_steps(chart, point, q_value)
    probes = [[chart.restore(point + sign * step) for step in np.diag(steps)] for sign in (1, -1)]
    ahead, behind = np.array([[joined(probe) for probe in side] for side in probes])
    # An element that no coordinate moves may have an infinite score.
    moved = (ahead != behind).any(axis=0)
    scores = np.array([[joined(score(probe))[moved] for probe in side] for side in probes])
    here, directions = joined(score(params))[moved], (ahead - behind)[:, moved] / 2
    bends = (ahead + behind - 2 * joined(params))[:, moved] @ here
    hessian = directions @ (scores[0] - scores[1]).T / 2 + np.diag(bends)
    if not np.isfinite(hessian).all():
        return
    units = 1 / np.sqrt(np.abs(np.diag(hessian)) + 1e-14)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 * units * units[:, None])
    slopes, limits = (
        (units * (directions @ here)) @ axes,
        np.where(chart.of_kind("real"), np.inf, LONGEST_LOG_LEAP),
    )
    for damping in FINISHING_DAMPINGS:
        # The absolute value turns the step away from a saddle.
        leap = steps * units * (axes @ (slopes / (np.abs(curvatures) + damping)))
        yield chart.restore(point + np.clip(leap, -limits, limits))
