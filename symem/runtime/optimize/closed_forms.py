"""Maxima that have a formula.

`old` is the current value, which stays wherever the data says nothing. `free` is None, or a boolean
array that is False at the elements to hold.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.layout import Array, Domain
from symem.runtime.optimize.held_covariance import fit_free_covariances


def on_simplex(counts: Array, old: Array, free: Array | None) -> Array:
    """Maximise sum(counts * log p) along the last axis. The free entries share what the held ones leave."""
    if np.shape(counts) != old.shape:
        counts = np.broadcast_to(counts, old.shape)
    if free is not None:
        counts = np.where(free, counts, 0.0)
    total = counts.sum(-1, keepdims=True)
    if free is None and counts.min() > 0:
        return counts / total
    if (counts < -1e-14 * np.abs(total)).any():  # more than rounding
        raise ArithmeticError(
            "The prior makes the objective unbounded: it grows without limit as a probability goes to 0. "
            "Use a prior whose concentrations are at least 1."
        )
    shares = np.maximum(counts, 0.0) / total
    if free is None:
        return np.where(total == 0, old, shares)
    left = np.maximum(1 - np.where(free, 0.0, old).sum(-1, keepdims=True), 0.0)
    return np.where(free & (total != 0), left * shares, old)


def as_covariance(scatter: Array, count: ArrayLike, old: Array, free: Array | None) -> Array:
    """Maximise -count/2 logdet S - tr(inv(S) scatter)/2, for scatter (..., d, d) and count (...)."""
    count = np.asarray(count)[..., None, None]
    best = np.divide(scatter + scatter.swapaxes(-1, -2), 2 * count, out=old.astype(float), where=count != 0)
    if free is None:
        return best
    free = free & free.swapaxes(-1, -2) & (count != 0)
    partly = free.any((-2, -1)) & ~free.all((-2, -1))
    if partly.any():
        best[partly] = fit_free_covariances(best[partly], old[partly], free[partly])
    return np.where(free, best, old)


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """The u that maximises a function whose slope has the sign of top - bottom * u. NaN for 0/0."""
    bottom = np.maximum(bottom, 0.0)
    bottom += 0.0  # which turns -0 into 0
    return np.divide(top, bottom)


def downward_root(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Where a u² + b u + c crosses zero downward. With no such root, infinity of its sign for large u."""
    size = np.maximum(np.maximum(np.abs(a), np.abs(b)), np.abs(c))  # so that the squares stay in range
    a, b, c = np.divide(a, size), np.divide(b, size), np.divide(c, size)
    root = np.sqrt(b * b - 4 * a * c)
    crossing = np.where(b > 0, -(b + root) / (2 * a), 2 * c / (root - b))
    leading = np.where(a != 0, a, np.where(b != 0, b, c))
    return np.where((root > 0) & ((a != 0) | (b < 0)), crossing, leading * np.inf)


def clip(value: ArrayLike, old: Array, domain: Domain, free: Array | None) -> Array:
    """The nearest point of the domain to a maximiser. NaN means that the data says nothing."""
    new = np.maximum(value, domain.low, out=np.empty(np.shape(old)))
    if domain.high < np.inf:
        np.minimum(new, domain.high, out=new)
    if free is None and np.isfinite(new).all():
        return new
    np.copyto(new, old, where=np.isnan(new) if free is None else np.isnan(new) | ~free)
    if np.isinf(new).any():
        raise ArithmeticError(
            "The objective has no maximum: it keeps rising as a parameter goes to infinity. "
            "Give that parameter a prior, or hold it fixed."
        )
    return new
