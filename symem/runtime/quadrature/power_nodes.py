"""Nodes for a latent whose log joint is (s - 1) log u - b uˢ + c, so that b uˢ is a standard exponential.

Its integral and its quantiles have closed forms, so nothing is searched for.
"""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.quadrature.conjugate import point_of_bounds
from symem.runtime.quadrature.integrand import LARGEST_NODE, LogDensity
from symem.runtime.quadrature.quadrature import place_nodes

QUANTILE_STEP, QUANTILES_A_SIDE = 0.18, 18  # of a tanh-sinh rule, which suits logarithms at both ends
LEAST_POWER = 0.15  # below this, the variance of u lies beyond the last quantile


def place_at_quantiles(
    log_joint: LogDensity,
    lower: Array,
    upper: Array,
    coefficients: tuple[Array, Array, Array],
    for_moments: bool = True,
) -> tuple[Array, Array]:
    """Like `place_nodes`, for the log joint a log u - b uˢ + c, with the `coefficients` a, b and s.

    One node gives the integral exactly, so there are more only `for_moments`.
    """
    slope, scale, power = coefficients
    if not for_moments:  # an outer search reaches so far only where its own prior leaves nothing
        scale = np.where(scale >= 0, np.clip(scale, 1e-250, 1e250), scale)
    point, empty = point_of_bounds(lower, upper)
    has_form = (np.abs(slope + 1 - power) < 1e-13 * power) & (np.abs(np.log(scale)) < 600)
    has_form &= power > LEAST_POWER * for_moments
    if not (has_form | (lower == upper) | empty).all():
        return place_nodes(log_joint, lower, upper)
    side = QUANTILES_A_SIDE * for_moments
    steps = QUANTILE_STEP * np.arange(-side, side + 1).reshape(-1, *[1] * (lower.ndim - 1))
    below, above = (1 / (1 + np.exp(sign * np.pi * np.sinh(steps))) for sign in (-1, 1))
    shares = below * above * np.cosh(steps)

    start = scale * lower**power
    width = np.where(
        start > 0, start * np.expm1(power * np.log1p((upper - lower) / lower)), scale * upper**power
    )
    mass = -np.expm1(-width)
    beyond = np.where(below * mass < 0.5, -np.log1p(-below * mass), -np.log(above + below * np.exp(-width)))
    nodes = np.clip(((start + beyond) / scale) ** (1 / power), lower, upper).clip(
        1 / LARGEST_NODE, LARGEST_NODE
    )
    log_integral = np.log(mass / (scale * power)) - start
    log_weights = np.log(shares / shares.sum()) + log_integral - slope * np.log(nodes) + scale * nodes**power
    log_weights = np.where(lower == upper, -np.log(len(steps)), log_weights)
    return np.where(lower < upper, nodes, point)[None], np.where(empty, LOG_ZERO, log_weights)
