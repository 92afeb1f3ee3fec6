"""Maxima over vectors whose product is 1, correlation matrices and orthogonal matrices.

`old` is the current value, which stays wherever the data says nothing. `free` is None, or a boolean
array that is False at the elements to hold.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.closed_forms import as_covariance
from symem.runtime.optimize.newton import Q_ROUNDING, QDerivatives, maximize
from symem.runtime.optimize.unknowns import Unknown

MOST_SWEEPS = 100


def with_unit_product(weights: Array, old: Array, free: Array | None, rate: float) -> Array:
    """Minimise sum(weights * x**rate) along the last axis. Its terms are then all equal."""
    free = np.ones(old.shape, bool) if free is None else free
    free = free & (weights * free != 0).any(-1, keepdims=True) & (free.sum(-1, keepdims=True) > 1)
    logs = np.where(free, np.log(weights) / -rate, np.log(old))
    if not np.isfinite(logs).all():
        raise ArithmeticError(
            "The objective has no maximum: an entry of a vector whose product is 1 goes to 0, as when a "
            "covariance becomes singular. Use fewer components or columns, or let the components share it."
        )
    return np.where(free, np.exp(logs - logs.sum(-1, keepdims=True) / free.sum(-1, keepdims=True)), old)


def as_correlation(scatter: Array, count: ArrayLike, old: Array, free: Array | None) -> Array:
    off_diagonal = np.broadcast_to(~np.eye(old.shape[-1], dtype=bool), old.shape)
    return as_covariance(scatter, count, old, off_diagonal if free is None else off_diagonal & free)


def about_means(cross: Array, left: Array, right: Array, count: ArrayLike, held: Array | None) -> Array:
    """A cross product, less that of its two sums. That is unless the intercept is held."""
    count = np.asarray(count)[..., None, None]
    return cross - np.where((count > 0) & (held is None), left[..., :, None] * right[..., None, :] / count, 0)


def procrustes(cross: Array, old: Array, free: Array | None) -> Array:
    """Maximise tr(crossᵀ D), by the singular value decomposition."""
    cross = np.broadcast_to(cross, old.shape)
    size = np.abs(cross).max((-2, -1), keepdims=True)
    # A trace of the old value settles the directions that a cross product of low rank leaves open.
    left, _, right = np.linalg.svd(np.where(size > 0, cross / size, 0.0) + 1e-14 * old)
    return where_free(left @ right, old, free, cross, np.zeros((1, 1, 1)))


def principal_axes(scatter: Array, weights: Array, old: Array, free: Array | None) -> Array:
    """Minimise Σ weights[m] dₘᵀ scatter dₘ over the columns: the least weight has the top eigenvector."""
    scatter, weights = (
        np.broadcast_to(scatter + scatter.mT, old.shape),
        np.broadcast_to(weights, old.shape[:-1]),
    )
    is_informed = np.abs(scatter).sum((-2, -1), keepdims=True) > 0
    axes = np.linalg.eigh(np.where(is_informed, scatter, 0.0))[1][..., ::-1]
    axes = np.take_along_axis(axes, weights.argsort(stable=True).argsort()[..., None, :], -1)
    new = np.where(is_informed, axes * np.copysign(1, (axes * old).sum(-2, keepdims=True)), old)
    return (
        new
        if free is None
        else where_free(new, old, free, 0 * old, weights[..., None, None] * scatter[..., None, :, :])
    )


def common_axes(scatters: Array, old: Array, free: Array | None) -> Array:
    """Lower Σ dₘᵀ scatters[m] dₘ by Jacobi's method: the best rotation in the plane of each two columns."""
    size = old.shape[-1]
    scatters, axes = np.broadcast_to(scatters + scatters.mT, (*old.shape, size)), old.mT.copy()
    # Columns whose numbers have one sum modulo the size are in disjoint pairs, which can turn at once.
    first, second = np.triu_indices(size, 1)
    pairs = [
        (first[own], second[own]) for own in (first + second) % size == np.arange(size)[:, None] if own.any()
    ]
    rounds = [(p, q, scatters[..., p, :, :] - scatters[..., q, :, :]) for p, q in pairs]
    enough = Q_ROUNDING**2 * np.abs(np.einsum("...ma,...mab,...mb->", axes, scatters, axes))
    for sweep in range(MOST_SWEEPS):
        gain = 0.0
        for p, q, difference in rounds:
            plane = np.stack([axes[..., p, :], axes[..., q, :]], -2)
            form = plane @ difference @ plane.mT
            across, along = -2 * form[..., 0, 1], form[..., 1, 1] - form[..., 0, 0]
            angles = np.nan_to_num(np.arctan2(across, along + 0.0))[..., None] / 2
            cosine, sine = np.cos(angles), np.sin(angles)
            axes[..., p, :] = cosine * plane[..., 0, :] + sine * plane[..., 1, :]
            axes[..., q, :] = cosine * plane[..., 1, :] - sine * plane[..., 0, :]
            gain += np.vdot(np.hypot(across, along), sine**2)
        enough = enough if sweep else max(enough, 1e-10 * gain)
        if not gain > enough:
            break
    return where_free(axes.mT.copy(), old, free, 0 * old, scatters)


def where_free(new: Array, old: Array, free: Array | None, cross: Array, scatters: Array) -> Array:
    """`new`, but where some elements are held, Newton climbs tr(crossᵀ D) - Σ dₘᵀ scatters[m] dₘ / 2."""
    if free is None:
        return new
    free, size = np.broadcast_to(free, old.shape), old.shape[-1]
    new = np.where(free, new, old)
    partly = free.any((-2, -1)) & ~free.all((-2, -1))
    if partly.any():
        cross, scatters = cross[partly], np.broadcast_to(scatters, (*old.shape, size))[partly]
        hessian = -np.einsum("nmab,ml->nambl", scatters, np.eye(size))

        def derivatives(at: Arrays) -> QDerivatives:
            pull = np.einsum("nmab,nbm->nam", scatters, at["D"])
            return ((cross - pull / 2) * at["D"]).sum((1, 2)), [cross - pull], [[hessian]]

        unknowns = [Unknown("D", Domain("orthogonal", -1, 1, size), (0,))]
        (new[partly],) = maximize(
            unknowns, {"D": old[partly]}, lambda at: derivatives(at)[0], derivatives, {"D": free[partly]}
        )
    return new
