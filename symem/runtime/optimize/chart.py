"""Parameters as one vector of free, unconstrained coordinates, and the elements that are held fixed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symem.runtime.layout import Array, Arrays, Domain


def free_mask(shape: tuple[int, ...], held: Array | None) -> Array:
    return np.ones(shape, dtype=bool) if held is None else np.isnan(np.broadcast_to(held, shape))


def count_free(domains: Mapping[str, Domain], shapes: Mapping[str, tuple[int, ...]], fixed: Arrays) -> int:
    """The number of free parameters. `fixed` is NaN where an element is free."""
    total = 0
    for name, domain in domains.items():
        free = free_mask(shapes[name], fixed.get(name))
        if domain.kind == "simplex":
            remains = 1 - np.nansum(np.broadcast_to(fixed.get(name, 0.0), free.shape), axis=-1)
            total += int(np.sum(np.maximum(free.sum(axis=-1) - 1, 0) * (remains > 1e-12)))
        else:
            total += int(np.sum(np.tril(free) if domain.kind == "covariance" else free))
    return total


def impose_fixed(domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> Arrays:
    """`params` with the fixed values written over it. A simplex's free entries share what remains."""
    result = {name: np.array(params[name], dtype=float) for name in domains}
    for name, held in fixed.items():
        value = result[name]
        free = free_mask(value.shape, held)
        if np.all(free | (value == held)):
            continue
        if domains[name].kind == "simplex":
            shares = value * free
            shares = np.where(shares.any(axis=-1, keepdims=True), shares, free)
            remains = np.maximum(1 - np.where(free, 0, held).sum(axis=-1, keepdims=True), 0)
            value = remains * shares / np.maximum(shares.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
        result[name] = np.where(free, value, held)
    return result


def covariance_coordinates(matrices: Array) -> Array:
    """(..., d, d) Cholesky factors with each row divided by its last entry, whose log is the diagonal."""
    try:
        factor = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)
    pivots = np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    return np.where(np.eye(factor.shape[-1], dtype=bool), np.log(pivots), factor / pivots)


class ParameterChart:
    """Coordinates for the elements of one parameter that are neither fixed nor on a boundary."""

    def __init__(self, domain: Domain, value: Array, held: Array | None) -> None:
        self.kind, self.base = domain.kind, np.asarray(value, dtype=float)
        self.low = domain.low if domain.kind == "interval" else -np.inf if domain.kind == "real" else 0.0
        self.high = (
            domain.high if domain.kind == "interval" else 1.0 if self.kind == "probability" else np.inf
        )
        free = free_mask(self.base.shape, held)
        if self.kind == "covariance":
            # A Cholesky factor cannot hold single entries, so a partly fixed matrix keeps its own.
            self.factored = free.all(axis=(-2, -1), keepdims=True)
            free = np.tril(free)
        if self.kind == "simplex":
            self.sharing = free & (self.base > 0)
            self.reference = np.argmax(self.base * self.sharing, axis=-1, keepdims=True)
            self.mass = np.sum(self.base * self.sharing, axis=-1, keepdims=True)
            free = self.sharing & (np.arange(self.base.shape[-1]) != self.reference)
        self.origin = self.unconstrain(self.base)
        self.moving = free & np.isfinite(self.origin)

    def unconstrain(self, value: Array) -> Array:
        if self.kind == "simplex":
            return np.log(value) - np.log(np.take_along_axis(value, self.reference, axis=-1))
        if self.kind == "covariance":
            return np.where(self.factored, covariance_coordinates(value), value)
        if self.low == -np.inf:
            return np.asarray(value if self.high == np.inf else -np.log(self.high - value))
        above = np.log(value - self.low)
        return np.asarray(above if self.high == np.inf else above - np.log(self.high - value))

    def constrain(self, coordinates: Array) -> Array:
        """The parameter whose moving elements have these coordinates."""
        full = self.origin.copy()
        full[self.moving] = coordinates
        if self.kind == "simplex":
            full = np.where(self.sharing, full, -np.inf)
            odds = np.exp(full - full.max(axis=-1, keepdims=True))
            return np.where(self.sharing, self.mass * odds / odds.sum(axis=-1, keepdims=True), self.base)
        if self.kind == "covariance":
            below = np.tril(full, -1)
            pivots = np.exp(np.diagonal(full, axis1=-2, axis2=-1))[..., None]
            factor = (below + np.eye(full.shape[-1])) * pivots
            value = np.tril(np.where(self.factored, factor @ factor.swapaxes(-2, -1), full))
            value = value + np.tril(value, -1).swapaxes(-2, -1)
            return np.where(self.moving.any(axis=(-2, -1), keepdims=True), value, self.base)
        if self.low == -np.inf:
            value = full if self.high == np.inf else self.high - np.exp(-full)
        elif self.high == np.inf:
            value = self.low + np.exp(full)
        else:
            value = np.minimum(self.low + (self.high - self.low) / (1 + np.exp(-full)), self.high)
        return np.where(self.moving, value, self.base)

    def pull_back(self, value: Array, gradient: Array) -> Array:
        """A gradient at `value`, as one in the coordinates."""
        if self.kind == "simplex":
            slope = np.where(self.sharing & (value > 0), value * gradient, 0)
            slope = slope - value * slope.sum(axis=-1, keepdims=True) / self.mass
        elif self.kind == "covariance":
            full, diagonal = self.unconstrain(value), np.eye(value.shape[-1], dtype=bool)
            pivots = np.exp(np.diagonal(full, axis1=-2, axis2=-1))[..., None]
            factor, both = np.where(diagonal, 1, full) * pivots, gradient + gradient.swapaxes(-2, -1)
            slope = both @ factor
            slope = np.where(diagonal, np.sum(slope * factor, axis=-1, keepdims=True), slope * pivots)
            slope = np.where(self.factored, slope, np.where(diagonal, gradient, both))
        elif self.low == -np.inf and self.high == np.inf:
            slope = gradient
        else:
            slope = gradient / (1 / (value - self.low) + 1 / (self.high - value))
        return np.asarray(slope)[self.moving]


class Chart:
    """A one-to-one map between the parameters near `params` and a vector of `size` real numbers.

    Fixed elements, and elements that lie on a boundary in `params`, have no coordinate and keep
    their values to the bit.
    """

    def __init__(self, domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> None:
        self.parts = {name: ParameterChart(domains[name], params[name], fixed.get(name)) for name in domains}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, part in self.parts.items():
            self.slices[name] = slice(self.size, self.size + int(part.moving.sum()))
            self.size = self.slices[name].stop

    def flatten(self, params: Arrays) -> Array:
        pieces = [part.unconstrain(params[name])[part.moving] for name, part in self.parts.items()]
        return np.concatenate([np.empty(0), *pieces])

    def restore(self, vector: Array) -> Arrays:
        return {name: part.constrain(vector[self.slices[name]]) for name, part in self.parts.items()}

    def pull_back(self, params: Arrays, gradient: Arrays) -> Array:
        pieces = [part.pull_back(params[name], gradient[name]) for name, part in self.parts.items()]
        return np.concatenate([np.empty(0), *pieces])

    def of_kind(self, *kinds: str) -> Array:
        """Which coordinates belong to parameters with one of these kinds of domain."""
        chosen = np.zeros(self.size, dtype=bool)
        for name, where in self.slices.items():
            chosen[where] = self.parts[name].kind in kinds
        return chosen
