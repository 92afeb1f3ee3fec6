"""Symmetric positive definite matrices, with or without a diagonal of ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from symem.runtime.domains.space import Direction, Space
from symem.runtime.layout import Array


def cholesky_or_nan(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.nan * matrices if matrices.ndim == 2 else np.array(list(map(cholesky_or_nan, matrices)))


def outer_deviations(variances: Array) -> Array:
    """(..., d, d): by what to divide a covariance with these variances, for its correlations."""
    deviations = np.sqrt(variances)
    return np.asarray(deviations[..., :, None] * deviations[..., None, :])


def least_eigenvalue(matrices: Array) -> Array:
    """(...), of the correlations, so that units play no part."""
    correlations = matrices / outer_deviations(matrices.diagonal(0, -2, -1))
    return np.linalg.eigvalsh(np.where(np.isfinite(correlations), correlations, 0.0))[..., 0]


def singular_to_rounding(matrices: Array) -> Array:
    """For covariances (..., d, d), whether each is singular as far as its digits can tell."""
    return least_eigenvalue(matrices) < 256 * np.finfo(float).eps * matrices.shape[-1]


class Covariance(Space):
    """The coordinates lie in the lower triangle.

    A wholly free matrix is M exp(D) Mᵀ, where D is diagonal, M = L inv(N), N is unit triangular and L Lᵀ
    is the base. A normal log density is quadratic in N. That form cannot hold single elements, so the other
    matrices have log variances and Fisher's z of the correlations.
    """

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return self.nearest(np.full(shape, scale**2 * np.eye(shape[-1])))

    def arbitrary(self, shares: Array) -> Array:
        return self.nearest(shares @ shares.mT + np.eye(shares.shape[-1]))

    def nearest(self, value: Array) -> Array:
        return (value + value.mT) / 2

    def contains(self, value: Array) -> Array:
        return np.isfinite(value).all(self.axes) & (least_eigenvalue(value) > 1e-15 * value.shape[-1])

    def repaired(self, value: Array, typical: Array, smallest: float) -> Array:
        variances, usual = value.diagonal(0, -2, -1), typical.diagonal(0, -2, -1)
        sound = np.isfinite(variances) & (variances > smallest * usual)
        diagonal = np.where(sound, variances, usual)[..., None] * np.eye(value.shape[-1])
        return np.where((sound.all(-1) & ~singular_to_rounding(value))[..., None, None], value, diagonal)

    def centre(self, base: Array, free: Array) -> Self:
        size = base.shape[-1]
        self.base, self.free, self.diagonal = base, free & free.mT, np.eye(size, dtype=bool)
        self.below = np.tri(size, k=-1, dtype=bool)
        self.moving = self.free & ~self.below.T
        self.factored = self.free.all(self.axes, keepdims=True)
        self.root = cholesky_or_nan(base)
        self.whitener = np.linalg.inv(self.root)
        self.origin = self.either(lambda: 0 * self.root, lambda: self.coordinates(base))
        return self

    def either(self, factored: Callable[[], Array], by_element: Callable[[], Array]) -> Array:
        if self.factored.all():
            return factored()
        return np.where(self.factored, factored(), by_element()) if self.factored.any() else by_element()

    def coordinates(self, value: Array) -> Array:
        def factored() -> Array:
            factor = self.whitener @ cholesky_or_nan(value)
            pivots = factor.diagonal(0, -2, -1)[..., None, :]
            return np.where(self.diagonal, 2 * np.log(pivots), np.linalg.inv(factor / pivots))

        def by_element() -> Array:
            scales = outer_deviations(value.diagonal(0, -2, -1))
            return np.where(self.diagonal, np.log(scales), np.arctanh(value / scales * self.below))

        return self.either(factored, by_element)

    def factors(self, coordinates: Array) -> tuple[Array, Array]:
        """M, and M exp(D)."""
        left = self.root @ np.linalg.inv(coordinates * self.below + self.diagonal)
        return left, left * np.exp(coordinates.diagonal(0, -2, -1))[..., None, :]

    def elements(self, coordinates: Array) -> tuple[Array, Array]:
        """The correlations, and what multiplies them."""
        below = np.tanh(coordinates * self.below)
        return below + below.mT + self.diagonal, outer_deviations(np.exp(coordinates.diagonal(0, -2, -1)))

    def point(self, coordinates: Array) -> Array:
        def factored() -> Array:
            left, scaled = self.factors(coordinates)
            return self.nearest(scaled @ left.mT)

        def by_element() -> Array:
            return np.where(self.free, np.multiply(*self.elements(coordinates)), self.base)

        return self.either(factored, by_element)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        both = np.where(self.free, gradient + gradient.mT, 0.0)

        def factored() -> Array:
            left, scaled = self.factors(coordinates)
            slope = left.mT @ both @ scaled
            return np.where(self.diagonal, slope / 2, -slope @ (self.whitener @ left).mT)

        def by_element() -> Array:
            correlations, scales = self.elements(coordinates)
            by_variances = (both * scales * correlations).sum(-1, keepdims=True) / 2
            return np.where(self.diagonal, by_variances, both * scales * (1 - correlations**2))

        return self.either(factored, by_element)

    def derivatives(self, gradient: Array | None = None) -> Array:
        """Where S is far too large, Q is straight in D, and rounding alone would steer N. So curve it."""
        found = super().derivatives(gradient)
        if gradient is not None:
            slopes = np.where(self.moving, np.abs(self.pull_back(self.origin, gradient)), 0.0)
            found -= 1e-6 * slopes.max(self.axes).reshape(-1, 1, 1) * np.diag(self.below.ravel())
        return found

    def on_boundary(self) -> Array:
        return np.isnan(self.root) & self.free

    def directions(self, places: Array, free: Array) -> Iterator[Direction]:
        """A wholly free matrix moves in its own whitened basis, in which correlations do no harm."""
        for at in np.ndindex(places.shape[:-2]):
            value, own, whitener = self.base[at], free[at] & self.free[at], np.abs(self.whitener[at])
            basis = self.root[at] if own.all() else np.diag(np.sqrt(value.diagonal()))
            magnitude = np.max(whitener @ np.abs(value) @ whitener.T) if own.all() else 1.0
            for row, column in np.argwhere(np.tril(own)):
                change = np.outer(basis[:, row], basis[:, column])
                change += change.T
                yield Direction(places[at][change != 0], change[change != 0], places[at][own], magnitude)

    def room(self, change: Array) -> Array:
        whitened = np.nan_to_num(self.whitener @ change @ self.whitener.mT)
        shrinking = -np.linalg.eigvalsh(whitened)[..., :1, None]
        return np.broadcast_to(np.where(shrinking > 0, 1 / shrinking, np.inf), change.shape)


class Correlation(Covariance):
    def contains(self, value: Array) -> Array:
        return super().contains(value) & (np.abs(value - self.nearest(value)) < 1e-9).all(self.axes)

    def nearest(self, value: Array) -> Array:
        value = super().nearest(value) / outer_deviations(value.diagonal(0, -2, -1))
        return np.where(np.eye(value.shape[-1]), 1.0, value)

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return super().neutral(shape)

    def impose(self, value: Array, held: Array) -> Array:
        """If the free elements do not fit the held ones, alternating projections complete the matrix."""
        value = super().impose(value, held)
        for floor in np.geomspace(0.1, 1e-8, 2000):
            outside = ~self.contains(value) & np.isfinite(value).all(self.axes)
            if not outside.any():
                break
            sizes, axes = np.linalg.eigh(value[outside])
            definite = self.nearest(axes * np.maximum(sizes, floor)[..., None, :] @ axes.mT)
            value[outside] = super().impose(definite, held[outside])
        return value

    def centre(self, base: Array, free: Array) -> Self:
        return super().centre(base, free & ~np.eye(base.shape[-1], dtype=bool))
