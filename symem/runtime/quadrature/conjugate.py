"""Posteriors of a scalar latent u whose log joint f has a closed-form integral.

All arguments broadcast. Equal bounds mean that u is known, and the integral is then exp f at that point.
Bounds that hold no value give LOG_ZERO and finite moments.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from symem.runtime.layout import LOG_ZERO, Array

ScalarMoments = tuple[Array, Array, Array]
GENTLE_FALL = 1.0  # where f varies by less than this between the bounds, closed forms cancel
FAR_TAIL = 4.0  # in standard deviations


def bounded_gaussian(precision: Array, linear: Array, lower: Array, upper: Array) -> ScalarMoments:
    """For f = -precision u²/2 + linear u: the mean, the variance, and log ∫ exp f - f(mean)."""
    precision, linear, lower, upper = np.broadcast_arrays(precision, linear, lower, upper)
    mean, impossible = point_of_bounds(lower, upper)
    variance, correction = np.zeros(mean.shape), np.where(impossible, LOG_ZERO, 0.0)
    free = ~(lower >= upper)
    precision, linear, lower, upper = precision[free], linear[free], lower[free], upper[free]
    centre, sd = linear / precision, 1 / np.sqrt(np.where(precision > 0, precision, np.nan))
    # Standardise, facing so that the bound nearer to the centre is the lower one.
    flipped = upper - centre < centre - lower
    edge, unit = np.where(flipped, upper, lower), np.where(flipped, -sd, sd)
    near, far, width = (
        (edge - centre) / unit,
        (np.where(flipped, lower, upper) - centre) / unit,
        (upper - lower) / sd,
    )
    narrow = width * (np.abs(near) + width / 2) < GENTLE_FALL
    tail = ~narrow & (near > FAR_TAIL)
    central = ~(narrow | tail)
    moments = np.empty((3, len(near)))
    moments[:, central] = central_normal_moments(near[central], far[central])
    if not central.all():
        moments[:, narrow] = narrow_moments(near[narrow], 1.0, width[narrow])
        moments[:, tail] = tail_normal_moments(near[tail], width[tail])
    shift, spread, log_mass = moments
    mean[free] = np.where(central, centre, edge) + unit * shift
    variance[free] = spread * sd**2
    correction[free] = np.log(sd) + log_mass + shift * (np.where(central, 0.0, near) + shift / 2)
    return mean, variance, correction


def bounded_exponential(rate: Array, lower: Array, upper: Array) -> ScalarMoments:
    """For f = -rate u: the mean, the variance, and log ∫ exp f. The rate may have either sign."""
    rate, lower, upper = np.broadcast_arrays(rate, lower, upper)
    mean, impossible = point_of_bounds(lower, upper)
    variance, log_total = np.zeros(mean.shape), np.where(impossible, LOG_ZERO, -rate * mean)
    free = ~(lower >= upper)
    rate, lower, upper = rate[free], lower[free], upper[free]
    edge, decay, width = np.where(rate < 0, upper, lower), np.abs(rate), upper - lower
    fall = decay * width
    beyond = np.where(np.isinf(fall), 0.0, fall / (2 * np.sinh(fall / 2)))
    moments = np.array(
        [
            (1 - beyond * np.exp(-fall / 2)) / decay,
            (1 - beyond**2) / decay**2,
            np.log(-np.expm1(-fall) / decay),
        ]
    )
    narrow = fall < GENTLE_FALL
    moments[:, narrow] = narrow_moments(decay[narrow], 0.0, width[narrow])
    shift, variance[free], log_mass = np.where(np.isfinite(edge), moments, np.nan)
    mean[free] = edge + np.where(rate < 0, -shift, shift)
    log_total[free] = log_mass - rate * edge
    return mean, variance, log_total


def as_positive(argument: Array) -> Array:
    """NaN where the integral does not exist."""
    return np.where(argument > 0, argument, np.nan)


def as_nonnegative(argument: Array) -> Array:
    """The same, with a number near 0 for 0, at which the formulas have only a limit."""
    return np.where(argument >= 0, np.maximum(argument, 1e-150), np.nan)


def point_of_bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A finite point, which is the value where that is known, and where the bounds hold no value."""
    point = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 1.0))
    return point, (lower > upper) | (lower == np.inf) | (upper == -np.inf)


def central_normal_moments(low: Array, high: Array) -> ScalarMoments:
    """The mean, variance and log integral of exp(-z²/2) on [low, high], where low + high >= 0."""
    low, high = np.maximum(low, -40.0), np.minimum(high, 40.0)  # the density underflows there
    mass = math.sqrt(2 * math.pi) * (special.ndtr(-low) - special.ndtr(-high))
    at_low, at_high = np.exp(-(low**2) / 2) / mass, np.exp(-(high**2) / 2) / mass
    mean = at_low - at_high
    return mean, 1 + (low - mean) * at_low - (high - mean) * at_high, np.log(mass)


def tail_normal_moments(slope: Array, width: Array) -> ScalarMoments:
    """The mean, variance and log integral of exp(-slope t - t²/2) on [0, width], for a large slope."""
    width = np.minimum(width, 800 / slope)  # the density underflows there
    starts = np.array([slope, slope + width])
    # Laplace's continued fraction gives the ratios of successive moments on a half-line.
    ratio = np.zeros(starts.shape)
    for k in range(40, 1, -1):
        ratio = k / (starts + ratio)
    first = 1 / (starts + ratio)
    second, mass = first * ratio, 1 / (starts + first)
    cut = np.exp(-width * (slope + width / 2)) * mass[1] / mass[0]
    mean = (first[0] - cut * (first[1] + width)) / (1 - cut)
    square = (second[0] - cut * (second[1] + width * (2 * first[1] + width))) / (1 - cut)
    return mean, square - mean**2, np.log(mass[0]) + np.log1p(-cut)


def narrow_moments(slope: Array, curvature: float, width: Array) -> ScalarMoments:
    """The same for exp(-slope t - curvature t²/2) where it varies little, so that Gauss's rule is exact."""
    points, weights = special.roots_sh_legendre(12)
    t = points[:, None] * width
    density = weights[:, None] * np.exp(-t * (slope + curvature * t / 2))
    mass = density.sum(axis=0)
    mean = (density * t).sum(axis=0) / mass
    return mean, (density * (t - mean) ** 2).sum(axis=0) / mass, np.log(mass * width)
