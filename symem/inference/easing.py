"""Boundaries found by the objective's value alone, for where rounding has spoiled the score.

Fisher's identity divides by a latent's variance, so one that has all but vanished magnifies every error.
"""

from __future__ import annotations

import numpy as np

from symem.inference.surface import Surface
from symem.runtime.layout import Array

HARMLESS = 1e-3  # a fall of the objective
LEAP, MOST_LEAPS = 30.0, 16


def ease_off_boundaries(surface: Surface) -> tuple[Array, Array]:
    """The elements that are on a boundary, and a step (coordinates,) that takes them just clear of it."""
    tangent = surface.tangent
    edge, step = np.zeros(tangent.elements.size, bool), np.zeros(tangent.size)
    for index, coordinate in enumerate(tangent.coordinates):
        axis = np.eye(1, tangent.size, index)[0]
        near = tangent.room(-axis)[0]
        if near == np.inf or tangent.room(axis)[0] < np.inf:
            continue
        falls = (surface.height - surface.at(axis * near * LEAP**leap)[0] for leap in range(MOST_LEAPS))
        if not abs(next(falls)) < HARMLESS / 10:
            continue
        for leap, fall in enumerate(falls):
            if not abs(fall) < HARMLESS:
                edge[coordinate.owned], step[index] = True, near * LEAP**leap
                break
    return edge, step
