"""Adaptive Gauss-Hermite quadrature, for a smooth log joint in three dimensions, where grids are dear."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from symem.runtime.layout import Array
from symem.runtime.quadrature.grids import WeightedNodes
from symem.runtime.quadrature.integrand import Integrand, LogDensity
from symem.runtime.quadrature.peaks import centre_on_peak, finite_top

HERMITE_ORDERS = (6, 9, 12, 16, 22, 30, 42)  # points along an axis
HERMITE_AGREEMENT = 5e-5  # of the log integrals at two orders. The error of the higher is far less
HERMITE_FALL = 17.0  # in logs: a node this far below the largest adds nothing


@cache
def hermite_rule(order: int, dim: int) -> tuple[Array, Array]:
    """Points (dim, S) and log weights (S,) for plain integrals, without the corners of the cube."""
    line, weights = hermegauss(order)
    cells = np.indices((order,) * dim).reshape(dim, -1)
    squares = (line[cells] ** 2).sum(axis=0)
    kept = squares < order + 28
    return line[cells[:, kept]], (np.log(weights)[cells].sum(axis=0) + squares / 2)[kept]


def nodes_in_space(log_joint: LogDensity, lower: Array, upper: Array) -> WeightedNodes:
    integrand, previous = Integrand(log_joint, lower, upper), np.inf
    axes = centre_on_peak(integrand)[0][:, :, 0]
    log_scale = np.linalg.slogdet(axes.transpose(2, 0, 1))[1]
    for order in HERMITE_ORDERS:
        points, log_weights = hermite_rule(order, len(axes))
        nodes, log_volume = integrand.locate(points.T @ axes)
        log_weights = log_weights[:, None] + log_volume + log_scale
        terms = log_weights + log_joint(nodes)
        terms -= (top := finite_top(terms))
        integral = top + np.log(np.exp(terms).sum(axis=0))
        if not (np.abs(integral - previous) > HERMITE_AGREEMENT).any():
            break
        previous = integral
    return WeightedNodes(nodes, log_weights, terms > -HERMITE_FALL)
