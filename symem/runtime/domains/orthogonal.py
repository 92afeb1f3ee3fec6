"""Square matrices with orthonormal columns, of either determinant."""

from __future__ import annotations

from typing import Self

import numpy as np

from symem.runtime.domains.space import Space
from symem.runtime.layout import Array

HELD_ROUNDING = 1e-12


def with_implied_zeros(held: Array) -> Array:
    """Held elements whose squares sum to 1 in a row or a column leave only zeros in it."""
    filled = np.maximum(np.nansum(held**2, -1, keepdims=True), np.nansum(held**2, -2, keepdims=True))
    return np.where(np.isnan(held) & (filled > 1 - HELD_ROUNDING), 0.0, held)


class Orthogonal(Space):
    """The base times the Cayley transform of a skew matrix, whose lower triangle holds the angles.

    They are the coordinates if no element is held. Otherwise the coordinates are the combinations of angles
    that keep the held elements to first order, and the other combinations follow from them.
    """

    is_curved = True

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return np.full(shape, np.eye(shape[-1]))

    def arbitrary(self, shares: Array) -> Array:
        return self.nearest(shares - 0.5)

    def nearest(self, value: Array) -> Array:
        left, _, right = np.linalg.svd(np.nan_to_num(value))
        return np.asarray(left @ right)

    def contains(self, value: Array) -> Array:
        return np.asarray((np.abs(value.mT @ value - np.eye(value.shape[-1])) < 1e-9).all(self.axes))

    def impose(self, value: Array, held: Array) -> Array:
        written = super().impose(value, held)
        for at in map(tuple, np.argwhere(~self.contains(written) & np.isfinite(written).all(self.axes))):
            written[at] = self.completed(value[at], with_implied_zeros(held[at]))
        return written

    def completed(self, start: Array, held: Array) -> Array:
        """Gauss-Newton steps on the free elements, from the start and then from random matrices."""
        free, rng, eye = np.isnan(held), np.random.default_rng(0), np.eye(len(held))
        for _ in range(20):
            value = np.where(free, start, held)
            for _ in range(100):
                if np.abs(faults := value.T @ value - eye).max() < HELD_ROUNDING / 100:
                    return value
                slopes = np.einsum("ra,bc->abrc", value, eye)[:, :, free]
                slopes = (slopes + slopes.swapaxes(0, 1)).reshape(eye.size, free.sum())
                value[free] -= np.linalg.lstsq(slopes, faults.ravel(), 1e-9)[0].clip(-0.5, 0.5)
            if np.abs(faults).max() < 1e-9:  # the held elements themselves are rounded
                return value
            start = self.arbitrary(rng.random(held.shape))
        raise ValueError("No orthogonal matrix has the elements that are held. Hold fewer, or other values.")

    def centre(self, base: Array, free: Array) -> Self:
        self.base, self.origin = base, np.zeros(base.shape)
        self.rows, self.columns = np.tril_indices(base.shape[-1], -1)
        self.free = np.isnan(with_implied_zeros(np.where(free, np.nan, base)))
        self.follows = np.zeros((*base.shape[:-2], len(self.rows)), bool)
        if not self.free.all() and len(self.rows):
            left, sizes, self.basis = np.linalg.svd(self.held_slopes(self.follows * 0.0), full_matrices=False)
            self.follows = sizes > 1e-7
            self.measure = left.mT / np.where(self.follows, sizes, np.inf)[..., None]
        self.moving = self.triangle(~self.follows)
        return self

    def triangle(self, entries: Array) -> Array:
        matrix = np.zeros((*entries.shape[:-1], *self.base.shape[-2:]), entries.dtype)
        matrix[..., self.rows, self.columns] = entries
        return matrix

    def resolvent(self, angles: Array) -> Array:
        """inv(I - A/2). The Cayley transform is twice this, less I."""
        below = self.triangle(angles)
        return np.linalg.inv(np.eye(below.shape[-1]) - (below - below.mT) / 2)

    def turned(self, angles: Array) -> Array:
        return np.asarray(2 * self.base @ self.resolvent(angles) - self.base)

    def held_slopes(self, angles: Array) -> Array:
        """(..., elements, angles)."""
        right = self.resolvent(angles)
        left, right = (self.base @ right)[..., :, None, :], right.mT[..., None, :, :]
        slopes = (
            left[..., self.rows] * right[..., self.columns] - left[..., self.columns] * right[..., self.rows]
        )
        return np.reshape(slopes * ~self.free[..., None], (*slopes.shape[:-3], -1, len(self.rows)))

    def angles(self, coordinates: Array) -> Array:
        angles = coordinates[..., self.rows, self.columns]
        if not self.follows.any():
            return angles
        angles = (angles[..., None, :] @ self.basis)[..., 0, :]
        for _ in range(100):
            drift = (self.turned(angles) - self.base) * ~self.free
            correction = self.basis.mT @ self.measure @ drift.reshape(*drift.shape[:-2], -1, 1)
            angles = angles - correction[..., 0]
            if not np.abs(correction).max() > 1e-15:
                break
        return angles

    def coordinates(self, value: Array) -> Array:
        shifted = self.base.mT @ value + np.eye(value.shape[-1])
        is_reached = np.abs(np.linalg.det(shifted))[..., None, None] > 1e-6  # a reflection is not
        inverse = np.linalg.inv(np.where(is_reached, shifted, np.nan))
        angles = -4 * inverse[..., self.rows, self.columns]
        return self.triangle((self.basis @ angles[..., None])[..., 0] if self.follows.any() else angles)

    def point(self, coordinates: Array) -> Array:
        value = self.turned(self.angles(coordinates))
        is_kept = (self.free | (np.abs(value - self.base) < 1e-10)).all(self.axes, keepdims=True)
        return np.where(self.free, np.where(is_kept, value, np.nan), self.base)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        angles = self.angles(coordinates)
        resolvent = self.resolvent(angles).mT
        slope = resolvent @ self.base.mT @ np.where(self.free, gradient, 0.0) @ resolvent
        slope = (slope - slope.mT)[..., self.rows, self.columns]
        if self.follows.any():  # by the implicit function theorem
            system = np.where(self.follows[..., None], self.measure @ self.held_slopes(angles), self.basis)
            slope = np.linalg.solve(system.mT, slope[..., None])[..., 0]
        return self.triangle(slope)
