"""Simplexes of unequal lengths that lie end to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from symem.runtime.domains.space import Direction, Space
from symem.runtime.layout import Array, Domain
from symem.runtime.sparse_tables import over_rows


@dataclass(frozen=True)
class BoundRows(Domain):
    """The domain of a sparse simplex, once the data has shown where each row `starts`."""

    starts: Array = field(default_factory=lambda: np.zeros(1, np.intp), compare=False)


class SparseSimplex(Space):
    """The coordinates are those of `Simplex`, row by row."""

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        assert isinstance(domain, BoundRows)
        self.starts, self.is_logarithmic = domain.starts, True

    def _sums(self, values: Array) -> Array:
        return over_rows(np.add, values, self.starts)

    def neutral(self, shape: tuple[int, ...], centre: float = 0, scale: float = 1) -> Array:
        return self.nearest(np.ones(shape))

    def nearest(self, value: Array) -> Array:
        return value / self._sums(value)

    def centre(self, base: Array, free: Array) -> Self:
        self.base, self.sharing = base, free & (base > 0)
        shares, places = base * self.sharing, np.arange(len(base))
        is_largest = shares == over_rows(np.maximum, shares, self.starts)
        self.reference = over_rows(np.maximum, places * is_largest, self.starts)
        self.mass, self.moving = self._sums(shares), self.sharing & (places != self.reference)
        self.origin = np.where(self.moving, self.coordinates(base), 0.0)
        return self

    def coordinates(self, value: Array) -> Array:
        return np.log(value / value[self.reference])

    def point(self, coordinates: Array) -> Array:
        odds = np.exp(coordinates - over_rows(np.maximum, coordinates, self.starts)) * self.sharing
        return np.where(self.sharing, self.mass * odds / self._sums(odds), self.base)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        value = self.point(coordinates)
        slope = np.where(self.sharing & (value > 0), value * gradient, 0)
        return slope - value * self._sums(slope) / self.mass

    def on_boundary(self) -> Array:
        return self.base < np.finfo(float).tiny

    def directions(self, places: Array, free: Array) -> Iterator[Direction]:
        for cell in np.flatnonzero(free & free[self.reference] & self.moving):
            pair = places[[cell, self.reference[cell]]]
            yield Direction(pair, np.array([1.0, -1.0]), pair[:1], self.base[cell])


def on_sparse_simplex(counts: Array, old: Array, free: Array | None, rows: BoundRows) -> Array:
    """The table is held as a whole or not at all."""
    if free is not None and not free.any():
        return old
    totals, lengths = np.add.reduceat(counts, rows.starts[:-1]), np.diff(rows.starts)
    shares = np.repeat(totals, lengths)
    np.divide(counts, shares, out=shares)
    return shares if (totals > 0).all() else np.where(np.repeat(totals > 0, lengths), shares, old)
