"""A latent whose log joint has a known form, but is given by its values, since other latents lie inside it.

A few values give the coefficients. A few points then have the moments that Q asks for, so they give the
integral and the expectations exactly.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from symem.runtime.gaussian.gaussian import LOG_ROOT_TWO_PI, covariance_root
from symem.runtime.gaussian.small_matrices import batch_apply, batch_diagonal, batch_product
from symem.runtime.layout import IMPOSSIBLE, Array
from symem.runtime.quadrature.integrand import NODES_A_CALL, LogDensity

MOST_PROBES = 40  # each gains six digits or more in the scale and in the distance
LONGER, NEAR_ZERO = 1e3, 1e-100


def place_normal_points(log_joint: LogDensity, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Nodes (dim, S, *batch) and log weights (S, *batch), for a latent of the `shape` (dim, *batch).

    The log joint is quadratic, and two points on each axis have its mean and covariance.
    """
    dim, unit = shape[0], np.eye(shape[0])
    identity = np.multiply.outer(unit, np.ones(shape[1:]))
    mean, axes, reach = np.zeros(shape), identity.copy(), np.ones(shape[1:])

    def at(steps: Array) -> Array:
        return mean[:, None] + np.einsum("ab...,sb->as...", axes, steps)

    first, second = np.tril_indices(dim, -1)
    stencil = np.concatenate([0 * unit[:1], unit, -unit, unit[first] + unit[second]])
    runs = np.array_split(stencil, -(-len(stencil) // NODES_A_CALL))
    standard = np.multiply.outer(-0.5 * (stencil**2).sum(1), np.ones(shape[1:]))
    for _ in range(MOST_PROBES):
        axes *= reach
        values = np.concatenate([log_joint(at(steps)) for steps in runs])
        values = np.where(values[0] < IMPOSSIBLE, standard, values)
        here, ahead, behind, between = np.split(values, [1, 1 + dim, 1 + 2 * dim])
        # Rounding could make a faint curvature negative, so that much is added.
        rounding = 4 * dim * np.finfo(float).eps * (1 + np.abs(values).max(0))
        precision = np.zeros(axes.shape)
        precision[first, second] = precision[second, first] = ahead[first] + ahead[second] - between - here
        batch_diagonal(precision)[...] = 2 * here - ahead - behind + rounding
        root, log_scale = covariance_root(precision)
        # The log joint may round far worse than that. Longer steps then show the curvature, if there is one.
        is_lost = np.isnan(log_scale) & np.isfinite(values).all(0)
        root = np.where(is_lost, LONGER * identity, root)
        step = np.where(is_lost, 0.0, batch_apply(root, (ahead - behind) / 2))
        axes = batch_product(axes, root.swapaxes(0, 1))
        mean = mean + batch_apply(axes, step)
        spread, distance = np.sqrt((root**2).sum((0, 1))), np.abs(step).max(0)
        gain = spread * (1 + spread * (1 + distance))  # by which rounding has been multiplied
        can_improve = (gain * np.abs(values).max(0) > 20 * dim * np.abs(here[0])) | (distance > 1)
        if not (is_lost | ((gain * rounding > 1e-10) & can_improve)).any():
            break
        reach = np.maximum(1e-3 * np.sqrt(np.abs(here[0])), 1.0)
    axes = np.where(is_lost, np.nan, axes)
    log_weight = np.log(batch_diagonal(axes)).sum(0) + dim * (LOG_ROOT_TWO_PI + 0.5) - np.log(2 * dim)
    return at(np.sqrt(dim) * np.concatenate([unit, -unit])), np.repeat(log_weight[None], 2 * dim, 0)


def place_gamma_points(
    log_joint: LogDensity, shape: tuple[int, ...], for_variances: bool = False
) -> tuple[Array, Array]:
    """The same for a scalar whose log joint is linear in u and log u.

    Two points have the means of u and log u, or `for_variances` those of 1/u, u and u².
    """
    mean, factors = np.ones(shape[1:]), np.array([0.5, 1.0, 2.0])
    standard = np.multiply.outer(-factors, mean)
    for _ in range(MOST_PROBES):
        values = log_joint(np.multiply.outer(factors, mean)[None])
        half, here, double = np.where(values[1] < IMPOSSIBLE, standard, values)
        rounding = 16 * np.finfo(float).eps * (1 + np.abs(here) + np.abs(double))
        count = np.maximum(1 + (3 * here - 2 * half - double) / np.log(2), rounding)
        move = count / np.maximum(2 * (2 * here - half - double), rounding)
        mean = mean * move
        if not (np.abs(np.log(move)) > 7).any():
            break
    if for_variances:  # Gauss's rule. Up to a count of 1 the mean of 1/u is infinite, and a point is near 0.
        offset = np.minimum(1 / np.sqrt(count), 1.0)
        ratios = np.array([np.maximum(1 - offset, NEAR_ZERO), 1 + 1 / (count * offset)])
    else:
        log_product = 2 * (special.digamma(count) - np.log(count))
        high = 1 + np.sqrt(-np.expm1(log_product))
        ratios = np.array([np.exp(log_product) / high, high])
    shares = np.abs(ratios[::-1] - 1) / (ratios[1] - ratios[0])
    log_integral = special.gammaln(count) - count * np.log(count) + np.log(mean * shares)
    return (mean * ratios)[None], log_integral - (count - 1) * np.log(ratios) + count * ratios
