"""Boundaries found by the objective's value alone, for where rounding has spoiled the score.

Fisher's identity divides by a latent's variance, so one that has all but vanished magnifies every error.
"""

from __future__ import annotations

from collections.abc import Iterable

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
        move = axis * near
        if not _is_harmless(surface, move, HARMLESS / 10):
            continue
        if (
            leaps := _first_harmful(surface, (move * LEAP**leap for leap in range(1, MOST_LEAPS)))
        ) is not None:
            edge[coordinate.owned], step[index] = True, near * LEAP**leaps
        elif _first_harmful(surface, (move * (LEAP**-leap - 1) for leap in range(1, 8))) is not None:
            edge[coordinate.owned] = True  # at infinity
    return edge, step


def _is_harmless(surface: Surface, step: Array, most: float = HARMLESS) -> bool:
    return bool(abs(surface.at(step)[0] - surface.height) < most)


def _first_harmful(surface: Surface, steps: Iterable[Array]) -> int | None:
    return next((place for place, step in enumerate(steps) if not _is_harmless(surface, step)), None)
