"""Modified Bessel functions in logarithms and ratios, which stay in range where the functions do not."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from symem.runtime.layout import Array

LARGE_ORDER = 30.0  # K overflows below it only where its first term in x is all of it


def log_besseli(order: ArrayLike, value: Array) -> Array:
    return np.log(special.ive(order, value)) + np.abs(value)


def besseli_ratio(order: Array, value: Array) -> Array:
    return special.ive(order + 1, value) / special.ive(order, value)


def log_scaled_besselk(order: ArrayLike, value: ArrayLike) -> Array:
    """log K + x. Where SciPy's is out of range, the expansion for a large order or for a small x."""
    result = np.log(special.kve(order, value))
    if np.isfinite(result).all():
        return result
    nu, x = np.abs(order), np.asarray(value, float)
    root = np.hypot(nu, x)
    t = (nu / root) ** 2
    series = (81 - 462 * t + 385 * t**2) / (1152 * root**2) - (3 - 5 * t) / (24 * root)  # Debye's
    series -= (30375 - 369603 * t + 765765 * t**2 - 425425 * t**3) / (414720 * root**3)
    debye = (
        np.log(np.pi / (2 * root)) / 2 - nu**2 / (root + x) + nu * np.log((nu + root) / x) + np.log1p(series)
    )
    small = special.gammaln(nu) + (nu - 1) * np.log(2) - nu * np.log(x)
    return np.where(np.isfinite(result), result, np.where(root > LARGE_ORDER, debye, small))


def log_besselk(order: ArrayLike, value: ArrayLike) -> Array:
    return log_scaled_besselk(order, value) - value


def besselk_ratio(order: Array, value: ArrayLike) -> Array:
    return np.exp(log_scaled_besselk(order + 1, value) - log_scaled_besselk(order, value))


def log_besselk_by_order(order: Array, value: ArrayLike) -> Array:
    """The derivative has no closed form, so it is a central difference of the fourth order."""
    step = 3e-3 * np.maximum(np.abs(order), 1 / (1 + np.abs(np.log(np.minimum(value, 1)))))
    near, far = (
        log_scaled_besselk(order + k * step, value) - log_scaled_besselk(order - k * step, value)
        for k in (1, 2)
    )
    return (8 * near - far) / (12 * step)
