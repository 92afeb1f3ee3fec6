"""Maxima of a batch of quadratics, gradient @ step - step @ curvature @ step / 2.

Vectors are (batch, n) and matrices (batch, n, n). Each system is scaled to a unit diagonal first, so
no tolerance depends on units. A `SparseCurvature` may stand for the matrices.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symem.runtime.layout import Array, PastLimit

FLAT_CURVATURE = 1e-13  # beside the largest eigenvalue, one this small is rounding
MOST_JOINT_UNKNOWNS = 6000
MOST_SYSTEM_CELLS = 200_000_000


def check_system_size(batch: int, size: int, what: str) -> None:
    if size > MOST_JOINT_UNKNOWNS or batch * size * size > MOST_SYSTEM_CELLS:
        raise PastLimit(
            f"Updating {what} takes {batch:,} system(s) of {size:,} coupled unknowns. The limit is "
            f"{MOST_JOINT_UNKNOWNS:,} unknowns in a system, and {MOST_SYSTEM_CELLS:,} coefficients in all. "
            "Use fewer parameters, or a model in which they do not all depend on one another."
        )


def equilibrate(curvature: Array, movable: Array) -> tuple[Array, Array]:
    """The matrix scaled to a diagonal of ±1, and the scale, which is 0 for a held or a flat unknown."""
    diagonal = np.abs(curvature.diagonal(0, 1, 2))
    scale = diagonal**-0.5 * movable
    scaled = curvature * scale[:, :, None] * scale[:, None, :]
    if not (movable.all() and math.isfinite(scaled.sum())):
        scale[~np.isfinite(scale)] = 0.0
        scaled[~np.isfinite(scaled)] = 0.0
        np.einsum("bii->bi", scaled)[scale == 0] = 1.0
    return scaled, scale


def diagonal_of(curvature: Any) -> Array:
    """As a view that can be written."""
    return np.einsum("bii->bi", curvature) if isinstance(curvature, np.ndarray) else curvature.diagonal()


def in_units(curvature: Any, units: Array) -> Any:
    is_dense = isinstance(curvature, np.ndarray)
    return curvature * units[:, :, None] * units[:, None, :] if is_dense else curvature.rescaled(units)


def made_concave(curvature: Any, movable: Array) -> tuple[Any, Array]:
    """With positive eigenvalues, and the unknowns that can move. A sparse one's steps see to that."""
    if not isinstance(curvature, np.ndarray):
        return curvature, movable
    scaled, scale = equilibrate(curvature, movable)
    values, vectors = np.linalg.eigh(scaled)
    concave = (vectors * np.maximum(np.abs(values), 1e-10)[:, None, :]) @ vectors.swapaxes(1, 2)
    return in_units(concave, np.where(scale > 0, 1 / scale, 0.0)), scale > 0


def is_definite(matrices: Array) -> Array:
    """Whether each symmetric matrix is positive definite by more than rounding."""
    scaled, scale = equilibrate(matrices, np.asarray(np.isfinite(matrices).all(2)))
    return scale.all(1) & (np.linalg.eigvalsh(scaled)[:, 0] > 1e-15 * matrices.shape[1])


def definite_step(gradient: Array, curvature: Array, movable: Array) -> Array | None:
    """The step to the maximum, if every system is clearly positive definite."""
    scaled, scale = equilibrate(curvature, movable)
    try:
        if np.linalg.cholesky(scaled).diagonal(0, 1, 2).min() > 1e-4:
            return scale * np.linalg.solve(scaled, (gradient * scale)[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:
        pass
    return None


def newton_step(gradient: Array, curvature: Any, movable: Array, noise: Array | None = None) -> Array:
    """The step to the maximum: uphill even where the curvature is wrong, and never along flat directions.

    Given `noise` (batch), the rounding error of the objective, it also leaves a saddle, and follows a
    direction with no curvature if the slope along it is more than rounding.
    """
    if not isinstance(curvature, np.ndarray):
        return curvature.step(gradient, movable, noise)
    is_ratio = gradient.shape[1] == 1 and noise is None
    if not is_ratio and (step := definite_step(gradient, curvature, movable)) is not None:
        return step
    scaled, scale = equilibrate(curvature, movable)
    slope = gradient * scale
    if is_ratio:
        return slope * scale
    values, vectors = np.linalg.eigh(scaled)
    slope = (slope[:, None, :] @ vectors)[:, 0]
    least = FLAT_CURVATURE * np.abs(values).max(1, keepdims=True)
    moving = np.abs(values) > least
    step = slope / np.maximum(np.abs(values), least)
    if noise is not None:
        moving |= slope * step > noise[:, None]
        saddle = (values[:, 0] < -1e-3) & ((slope * step).sum(1) <= noise)
        step[:, 0] += saddle * np.copysign(100 * np.sqrt(noise), slope[:, 0])
    return scale * (vectors @ (step * moving)[:, :, None])[:, :, 0]


def quadratic_gain(gradient: Array, curvature: Array, step: Array) -> Array:
    return (step * (gradient - (curvature @ step[:, :, None])[:, :, 0] / 2)).sum(1)


def bounded_step(gradient: Array, curvature: Array, movable: Array, low: Array, high: Array) -> Array:
    """The maximum of a concave quadratic for low <= step <= high, by an active set."""
    result = np.where(movable, np.clip(0.0, low, high), 0.0)
    pinned = np.zeros_like(movable)
    rows = np.arange(len(result))  # the systems still unsolved
    for _ in range(20 + 10 * result.shape[1]):
        step = result[rows]
        slope = gradient - (curvature @ step[:, :, None])[:, :, 0]
        move = newton_step(slope, curvature, movable & ~pinned)
        room = np.where(move == 0, np.inf, (np.where(move > 0, high, low) - step) / move)
        reach = np.minimum(room.min(1, keepdims=True), 1.0)
        # Pinning every unknown that overshoots saves many rounds, but only the first is sure to gain.
        clipped = np.minimum(room, 1.0) * move
        leap = quadratic_gain(slope, curvature, clipped) > quadratic_gain(slope, curvature, reach * move)
        reach[leap] = 1.0
        blocked = room <= reach
        result[rows] = step = np.where(blocked, np.where(move > 0, high, low), step + reach * move)

        slope = gradient - (curvature @ step[:, :, None])[:, :, 0]
        rounding = 1e-14 * (np.abs(gradient) + (abs(curvature) @ np.abs(step)[:, :, None])[:, :, 0])
        inward = np.where(step <= low, slope, -slope) > rounding
        released = pinned & inward & ~blocked.any(1, keepdims=True)
        pinned = (pinned | blocked) & ~released
        going = (blocked | released).any(1)
        if not going.any():
            break
        rows, gradient, curvature, movable, pinned, low, high = (
            array[going] for array in (rows, gradient, curvature, movable, pinned, low, high)
        )
    return result
