"""Maxima at infinity, such as that of a logistic regression whose classes are separated."""

from __future__ import annotations

import numpy as np

from symem.inference.surface import Surface
from symem.runtime.layout import Array

SMALL = (1e-3, 0.03, 1.0)  # sizes of an estimate, in standard errors
FLAT = 1e-3


def find_runaway(surface: Surface, units: Array, information: Array, among: Array) -> Array:
    """The coordinates of a step along which the objective never falls, though it does the other way.

    Far out the objective is flat, so the step is the part of the estimate that has no curvature.
    `information` is in `units`, which are infinite where there is none. `among` marks the real coordinates.
    """
    values = np.where(among, surface.tangent.values[surface.tangent.leading], 0.0)
    sizes, tried = values / units, [np.zeros_like(values)]
    for small in SMALL:
        alone = among & (np.abs(sizes) < small)
        rest = among & ~alone
        curvatures, directions = np.linalg.eigh(information[np.ix_(rest, rest)])
        flat, together = directions[:, np.abs(curvatures) < FLAT], np.zeros_like(values)
        together[rest] = units[rest] * (flat @ (flat.T @ sizes[rest]))
        for step in (values * alone + together, values * alone):
            if not any(np.array_equal(step, other) for other in tried):
                tried.append(step)
                if _only_rises(surface, step):
                    return np.asarray(np.abs(step) > 1e-3 * np.abs(values))
    return np.zeros_like(among)


def _only_rises(surface: Surface, step: Array) -> bool:
    def gain(multiple: float) -> float:
        return surface.at(multiple * step)[0] - surface.height

    return -1e-3 < gain(10) < 0.5 and gain(1) > -1e-3 and gain(-1) < -0.02
