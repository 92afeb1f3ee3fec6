"""The two tails of densities whose integral is known, by double-exponential rules that all cells share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from symem.runtime.layout import Array

REACH, STEPS = 3.25, (1 / 4, 1 / 8, 1 / 16)
SETTLED = 1e-4  # a change on halving the step, which about squares the error
UNEXPLAINED = 3e-3  # the share of the mass that the last two rules may miss, at a kink
LEAST_BY_DIFFERENCE = 1e-3


@np.errstate(all="ignore")
def smooth_tails(
    density: Callable[[Array], Array], values: Array, ends: tuple[Array, Array], scale: float, mass: Array
) -> Array:
    """(2, batch): the mass below and above the values, or NaN where a finer rule is needed.

    One side is enough if the other is the rest of the `mass`, so a kink does no harm.
    """
    tails = np.zeros((2, len(values)))
    for step in STEPS:
        grid = np.arange(-REACH, REACH + step / 2, step)
        new = grid if step == STEPS[0] else grid[1::2]
        earlier = tails
        tails = earlier / 2 + step * np.array([_sum(density, values, end, scale, new) for end in ends])
        errors = np.where(tails > 0, np.abs(tails - earlier) / tails, np.where(ends == values, 0, np.inf))
        is_settled, rest = errors < SETTLED, (mass - tails)[::-1]
        is_rest = ~is_settled & (errors[::-1] < SETTLED / 100) & (rest > LEAST_BY_DIFFERENCE)
        gap, earlier_gap = (np.abs(each.sum(0) - mass) for each in (tails, earlier))
        is_rest &= np.maximum(gap, earlier_gap / 4) < UNEXPLAINED
        is_done = (is_settled | is_rest).all(0) & (is_rest.any(0) | (gap < 1e-7))
        if is_done.all():
            break
    return np.where(is_done, np.where(is_rest, rest, tails), np.nan)


def _sum(density: Callable[[Array], Array], values: Array, end: Array, scale: float, grid: Array) -> Array:
    """Of the density times the slope of the map from the grid, which runs from the values to the end."""
    place, slope = np.pi / 2 * np.sinh(grid)[:, None], np.pi / 2 * np.cosh(grid)[:, None]
    if np.isinf(end).all():
        nodes, weights = values + np.sign(end) * scale * np.exp(place), scale * np.exp(place) * slope
    else:
        gone, left, width = expit(2 * place), expit(-2 * place), end - values
        nodes = np.where(gone < left, values + width * gone, end - width * left)
        weights = 2 * np.abs(width) * gone * left * slope
    return np.where((nodes != values) & (nodes != end), weights * density(nodes), 0).sum(0)
