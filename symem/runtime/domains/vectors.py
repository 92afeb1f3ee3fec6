"""Domains of vectors: those that sum to 1, those whose product is 1, and those that increase."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np

from symem.runtime.domains.space import Direction, Space
from symem.runtime.layout import Array, Domain

SUM_ROUNDING = 1e-12


def largest_among(values: Array, among: Array) -> Array:
    """A mask of one entry of each vector."""
    return among & (np.arange(values.shape[-1]) == np.argmax(values * among, -1, keepdims=True))


class Simplex(Space):
    """The coordinates are log odds against the largest free entry. Zeros stay zero."""

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return np.full(shape, 1 / shape[-1])

    def nearest(self, value: Array) -> Array:
        return value / value.sum(-1, keepdims=True)

    def contains(self, value: Array) -> Array:
        return np.asarray((value >= 0).all(-1) & (np.abs(value.sum(-1) - 1) < 1e-6))

    def impose(self, value: Array, held: Array) -> Array:
        free = np.isnan(held)
        shares = np.where((value * free).any(-1, keepdims=True), value * free, free)
        remains = 1 - np.nansum(held, -1, keepdims=True)
        total = np.maximum(shares.sum(-1, keepdims=True), np.finfo(float).tiny)
        return np.where(free, remains * (remains > SUM_ROUNDING) * shares / total, held)

    def centre(self, base: Array, free: Array) -> Self:
        self.base, self.sharing = base, free & (base > 0)
        self.reference = np.arange(base.shape[-1]) == np.argmax(base * self.sharing, -1, keepdims=True)
        self.mass = np.sum(base * self.sharing, -1, keepdims=True)
        self.moving = self.sharing & ~largest_among(base, self.sharing)
        self.origin = np.where(self.moving, self.coordinates(base), 0.0)
        return self

    def coordinates(self, value: Array) -> Array:
        return (logs := np.log(value)) - np.where(self.reference, logs, 0).sum(-1, keepdims=True)

    def point(self, coordinates: Array) -> Array:
        odds = np.exp(coordinates - coordinates.real.max(-1, keepdims=True)) * self.sharing
        return np.where(self.sharing, self.mass * odds / odds.sum(-1, keepdims=True), self.base)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        value = self.point(coordinates)
        slope = np.where(self.sharing & (value.real > 0), value * gradient, 0)
        return slope - value * slope.sum(-1, keepdims=True) / self.mass

    def on_boundary(self) -> Array:
        return self.base < np.finfo(float).tiny  # the largest entry may round to 1

    def directions(self, places: Array, free: Array) -> Iterator[Direction]:
        for row in np.ndindex(places.shape[:-1]):
            own, values = places[row][free[row]], self.base[row][free[row]]
            order = np.argsort(values, kind="stable")
            for entry in order[:-1]:
                pair = own[[entry, order[-1]]]
                yield Direction(pair, np.array([1.0, -1.0]), pair[:1], values[entry])

    def room(self, change: Array) -> Array:
        return np.where(change < 0, -self.base / change, np.inf)


class UnitProduct(Space):
    """The coordinates are changes in logarithms, for which the largest free entry makes up."""

    is_curved = True

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return np.ones(shape)

    def nearest(self, value: Array) -> Array:
        return value / np.exp(np.log(value).mean(-1, keepdims=True))

    def contains(self, value: Array) -> Array:
        return np.asarray(np.abs(np.log(value).sum(-1)) < 1e-6)

    def impose(self, value: Array, held: Array) -> Array:
        free = np.isnan(held)
        excess = np.log(np.where(free, value, held)).sum(-1, keepdims=True)
        return np.where(free, value / np.exp(excess / np.maximum(free.sum(-1, keepdims=True), 1)), held)

    def centre(self, base: Array, free: Array) -> Self:
        self.base, self.origin, self.reference = base, np.zeros(base.shape), largest_among(base, free)
        self.moving = free & ~self.reference
        return self

    def coordinates(self, value: Array) -> Array:
        return np.log(value / self.base)

    def point(self, coordinates: Array) -> Array:
        return self.base * np.exp(coordinates - self.reference * coordinates.sum(-1, keepdims=True))

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        slope = self.point(coordinates) * gradient
        return slope - np.where(self.reference, slope, 0).sum(-1, keepdims=True)


class Ordered(Space):
    """The coordinates are the first entry and then the gaps, so a tie is a face of their box.

    Below a held entry, a gap is a share of the way that is left to it.
    """

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        self.is_logarithmic = False

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return np.full(shape, centre + scale * np.linspace(-2, 2, shape[-1] + 2)[1:-1])

    def arbitrary(self, shares: Array) -> Array:
        return shares.cumsum(-1) - shares.shape[-1] / 4

    def nearest(self, value: Array) -> Array:
        return np.sort(value, -1)

    def contains(self, value: Array) -> Array:
        return np.asarray(np.isfinite(value).all(-1) & (np.diff(value) >= 0).all(-1))

    def repaired(self, value: Array, typical: Array, smallest: float) -> Array:
        """Ties open by a part of the typical gap."""
        value = super().repaired(value, typical, smallest)
        opening = (np.diff(value, prepend=-np.inf) <= 0) * np.diff(typical, prepend=typical[..., :1]) / 4
        return value + opening.cumsum(-1)

    def impose(self, value: Array, held: Array) -> Array:
        """Where the free entries do not fit, they are spread evenly between the held ones."""
        written = super().impose(value, held)
        for row in np.argwhere(~(np.diff(written) > 0).all(-1) & ~np.isnan(held).all(-1)):
            own, known = value[tuple(row)], np.flatnonzero(~np.isnan(held[tuple(row)]))
            places, gap = np.arange(len(own)), np.ptp(own) / (len(own) - 1)
            beyond = places - np.clip(places, known[0], known[-1])
            written[tuple(row)] = np.interp(places, known, held[tuple(row)][known]) + gap * beyond
        return written

    def centre(self, base: Array, free: Array) -> Self:
        self.base, self.free = base, free
        self.ceiling = np.minimum.accumulate(np.where(free, np.inf, base)[..., ::-1], -1)[..., ::-1]
        is_first = np.arange(base.shape[-1]) == 0
        self.is_share = (self.ceiling < np.inf) & ~is_first
        self.low = np.where(is_first, -np.inf, np.zeros(base.shape))
        self.high = np.where(self.is_share, 1.0, self.ceiling)
        origin = self.coordinates(base)
        self.moving = free & np.isfinite(origin)
        self.origin = np.where(np.isfinite(origin), origin, 1.0)
        return self

    def spans(self, value: Array) -> Array:
        """What a coordinate of 1 adds to the entry before."""
        return np.where(self.is_share, self.ceiling - np.roll(value, 1, -1), 1.0)

    def coordinates(self, value: Array) -> Array:
        return np.diff(value, prepend=0.0) / self.spans(value)

    def point(self, coordinates: Array) -> Array:
        value = np.where(self.is_share, coordinates * self.ceiling, coordinates)
        carried = 1 - self.is_share * coordinates
        for k in range(1, value.shape[-1]):
            value[..., k] += carried[..., k] * value[..., k - 1]
        return np.where(self.free, value, self.base)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        carried = 1 - self.is_share * coordinates
        slope = np.where(self.free, gradient, 0 * coordinates)
        for k in range(slope.shape[-1] - 1, 0, -1):
            slope[..., k - 1] += carried[..., k] * slope[..., k]
        return slope * self.spans(self.point(coordinates))

    def on_boundary(self) -> Array:
        """Those that are tied with the entry before."""
        return np.diff(self.base, prepend=-np.inf) <= 4 * np.spacing(np.abs(self.base))

    def directions(self, places: Array, free: Array) -> Iterator[Direction]:
        """Tied entries move together, unless one of them is held."""
        leads = ~self.on_boundary() & (free | ~self.free)
        for row in np.ndindex(places.shape[:-1]):
            for run in np.split(np.arange(places.shape[-1]), np.flatnonzero(leads[row][1:]) + 1):
                if self.free[row][run].all() and free[row][run[0]]:
                    own = places[row][run]
                    yield Direction(own, np.ones(len(run)), own, abs(self.base[row][run[0]]))

    def room(self, change: Array) -> Array:
        closing = -np.diff(change, prepend=change[..., :1])
        return np.where(closing > 0, np.diff(self.base, prepend=-np.inf) / closing, np.inf)
