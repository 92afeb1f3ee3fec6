"""What every domain offers, and the domain whose elements each lie in an interval."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from symem.runtime.layout import Array, Domain

COMPLEX_STEP = 1e-30


class Direction(NamedTuple):
    """A straight line through a point, along which its standard errors are measured."""

    places: Array  # the elements that it moves
    amounts: Array  # and by how much
    owned: Array  # the elements that are on a boundary if it is
    magnitude: float  # of the values that it changes, which sets their rounding


class Space:
    """The values of a domain, and coordinates about one of them.

    An array holds many points, each on its trailing axes. `held` is NaN where an element is free.

    After `centre`, `point` maps the box from `low` to `high` onto the domain. Coordinates are shaped like
    the values, and only those that are `moving` may leave the `origin`. `point` and `pull_back` must be
    analytic and broadcast, because complex steps differentiate them. In this class the map is the identity.
    """

    is_curved = False  # a straight line between two points leaves the domain
    low: Array | float = -np.inf
    high: Array | float = np.inf

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.axes = tuple(range(-domain.trailing_axes, 0))
        # Coordinates with no unit, of which a step of 1 is a long one. Newton's method bounds the others.
        self.is_logarithmic = bool(self.axes) or domain.kind == "positive"

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        """A value well inside the domain that favours nothing."""
        low, high = self.domain.low, self.domain.high
        if self.domain.kind in ("real", "positive", "nonnegative"):
            return np.full(shape, centre if low < 0 else scale, float)
        return np.full(shape, next(filter(np.isfinite, [(low + high) / 2, low + 1, high - 1, 0])), float)

    def arbitrary(self, shares: Array) -> Array:
        """A value with no special relation among its elements, from random numbers between 0 and 1."""
        low, high = self.domain.low, self.domain.high
        return self.nearest(low + shares * (high - low) if high < np.inf else max(low, 0) + shares)

    def nearest(self, value: Array) -> Array:
        """A value of the domain, from one that has strayed a little."""
        return np.clip(value, self.domain.low, self.domain.high)

    def contains(self, value: Array) -> Array:
        """For each point. The boundary counts."""
        inside = np.isfinite(value) & (self.domain.low <= value) & (value <= self.domain.high)
        return np.asarray(inside.all(self.axes))

    def repaired(self, value: Array, typical: Array, smallest: float) -> Array:
        """`value`, with `typical` for what is missing, on a boundary or below `smallest` times it."""
        if self.domain.kind in ("positive", "nonnegative"):
            return np.where(np.isfinite(value) & (value > smallest * typical), value, typical / 4)
        sound = np.expand_dims(self.contains(value), self.axes)
        if self.domain.kind == "interval":
            sound = sound & (self.domain.low < value) & (value < self.domain.high)
        return np.where(sound, value, typical)

    def impose(self, value: Array, held: Array) -> Array:
        """A value near this one that has the held elements."""
        return np.where(np.isnan(held), value, held)

    def centre(self, base: Array, free: Array) -> Self:
        """Lays the coordinates about `base`."""
        self.base, self.origin, self.moving = base, base, free
        if not self.axes:
            self.low, self.high = self.domain.low, self.domain.high
        return self

    def coordinates(self, value: Array) -> Array:
        return value

    def point(self, coordinates: Array) -> Array:
        return coordinates

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        """A gradient by the elements, at these coordinates, as one by the coordinates."""
        return gradient

    def derivatives(self, gradient: Array | None = None) -> Array:
        """(points, n, n) at the origin: the Jacobian of `point`, or the Hessian of `gradient` · `point`."""
        shape = self.base.shape[self.base.ndim - len(self.axes) :]
        size = math.prod(shape)
        steps = np.eye(size).reshape(size, *[1] * (self.base.ndim - len(shape)), *shape) * self.moving
        nearby = self.origin + 1j * COMPLEX_STEP * steps
        found = self.point(nearby) if gradient is None else self.pull_back(nearby, gradient)
        slopes = np.moveaxis(found.imag.reshape(size, -1, size), 0, -1) / COMPLEX_STEP
        return np.where(np.isfinite(slopes) & self.moving.reshape(-1, 1, size), slopes, 0.0)

    def on_boundary(self) -> Array:
        """The elements of the base that are on one, to rounding."""
        gaps = np.minimum(self.base - self.low, self.high - self.base)
        return np.asarray(gaps <= 4 * np.spacing(np.abs(self.base)))

    def directions(self, places: Array, free: Array) -> Iterator[Direction]:
        """A basis of the tangent space, less the elements that are not `free`. `places` numbers them."""
        if not self.axes:
            for place, value in zip(places[free].reshape(-1, 1), self.base[free], strict=True):
                yield Direction(place, np.ones(1), place, abs(value))
            return
        jacobians = self.derivatives()
        for own, jacobian in zip(places.reshape(jacobians.shape[:2]), jacobians, strict=True):
            for column in jacobian.T[jacobian.any(0)]:
                yield Direction(own[column != 0], column[column != 0], own[column != 0], 1.0)

    def room(self, change: Array) -> Array:
        """With trailing axes: the multiple of a straight step that takes each element to a boundary."""
        return np.full(change.shape, np.inf)
