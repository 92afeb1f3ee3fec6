"""Straight-line coordinates around an estimate, which keep simplexes and covariances what they are.

Unlike logarithms and log odds they do not put a boundary at infinity, so a maximum on one shows as a slope.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import free_mask


class Elements:
    """All the elements of all the parameters as one vector."""

    def __init__(self, domains: Mapping[str, Domain], params: Arrays) -> None:
        self.domains, self.shapes = domains, {name: np.shape(params[name]) for name in domains}
        sizes = [np.size(params[name]) for name in domains]
        stops = np.cumsum(sizes).tolist()
        self.slices = {
            name: slice(stop - n, stop) for name, n, stop in zip(domains, sizes, stops, strict=True)
        }
        self.size = stops[-1]
        bounds = [(domain.low, domain.high) for domain in domains.values()]
        self.low, self.high = np.repeat(bounds, sizes, axis=0).T
        self.kinds = np.repeat([domain.kind for domain in domains.values()], sizes)
        self.places = self.split(np.arange(self.size))

    def join(self, arrays: Arrays) -> Array:
        return np.concatenate([np.ravel(arrays[name]) for name in self.shapes])

    def split(self, vector: Array) -> Arrays:
        return {name: vector[self.slices[name]].reshape(shape) for name, shape in self.shapes.items()}

    def held_by(self, fixed: Arrays) -> Array:
        return ~self.join({name: free_mask(shape, fixed.get(name)) for name, shape in self.shapes.items()})


class Coordinate(NamedTuple):
    places: Array  # the elements that it moves
    amounts: Array  # and by how much
    owned: Array  # the elements that are on a boundary if it is
    magnitude: float  # of the values that it changes, which sets their rounding


class Normals(NamedTuple):
    """Of the edges that the estimate must stay on."""

    rows: Array  # (edges, elements)
    scale: Array  # (elements,): how much each changes a typical margin


class Tangent:
    """Coordinates for the elements that are neither `held` nor exactly on a boundary, which are `edge`."""

    def __init__(
        self, elements: Elements, values: Array, held: Array, normals: Normals | None = None
    ) -> None:
        self.elements, self.values = elements, values
        nearest = np.minimum(values - elements.low, elements.high - values)
        is_simplex = elements.kinds == "simplex"  # whose largest entry may round to 1
        self.edge = ~held & np.where(
            is_simplex, values < np.finfo(float).tiny, nearest <= 4 * np.spacing(np.abs(values))
        )
        self.whiteners: list[tuple[Array, Array]] = []  # each covariance's places, and its inverse factor
        self.coordinates = list(self._coordinates(~held & ~self.edge))
        self.tied = np.zeros(elements.size, bool)  # the elements that can move only along an edge
        if normals and self.coordinates:
            self.coordinates = list(self._along(normals))
        self.size = len(self.coordinates)
        places = [np.empty(0, int), *(each.places for each in self.coordinates)]
        self._places = np.concatenate(places)
        self._columns = np.repeat(np.arange(self.size), [len(each) for each in places[1:]])
        self._amounts = np.concatenate([np.empty(0), *(each.amounts for each in self.coordinates)])
        self.leading = np.array([each.places[0] for each in self.coordinates], int)

    def _coordinates(self, free: Array) -> Iterator[Coordinate]:
        for name, domain in self.elements.domains.items():
            places = self.elements.places[name]
            if domain.kind == "covariance":
                for matrix in places.reshape(-1, *places.shape[-2:]):
                    yield from self._of_covariance(matrix, free[matrix])
            elif domain.kind == "simplex":
                for row in places.reshape(-1, places.shape[-1]):
                    *others, largest = sorted(row[free[row]], key=self.values.__getitem__) or [None]
                    for place in others:
                        pair = np.array([place, largest])
                        yield Coordinate(pair, np.array([1.0, -1.0]), pair[:1], self.values[place])
            else:
                for only in places[free[places]].reshape(-1, 1):
                    yield Coordinate(only, np.ones(1), only, abs(self.values[only[0]]))

    def _along(self, normals: Normals) -> Iterator[Coordinate]:
        """For each edge, one coordinate follows the others. If it follows none, it is on a boundary."""
        basis = np.array([np.bincount(c.places, c.amounts, self.elements.size) for c in self.coordinates])
        scale = np.where(normals.scale > 0, normals.scale, 1.0)
        sizes = np.abs(basis) @ scale
        rows = normals.rows / np.linalg.norm(normals.rows / scale, axis=1, keepdims=True)
        triangle, order = linalg.qr(rows @ basis.T / sizes, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)
        following, leading = order[:rank], order[rank:]
        shares = -np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:])
        shares = np.where(np.abs(shares) > 1e-10, shares * sizes[leading] / sizes[following, None], 0.0)
        for index, follows in zip(following, np.count_nonzero(shares, axis=1), strict=True):
            (self.tied if follows else self.edge)[self.coordinates[index].owned] = True
        for place in np.argsort(leading):
            own = self.coordinates[leading[place]]
            self.tied[own.owned] |= shares[:, place].any()
            change = basis[leading[place]] + shares[:, place] @ basis[following]
            places = np.concatenate([own.places, np.setdiff1d(np.flatnonzero(change), own.places)])
            yield own._replace(places=places, amounts=change[places])

    def _of_covariance(self, places: Array, free: Array) -> Iterator[Coordinate]:
        """A wholly free matrix moves in its own whitened basis, in which correlations do no harm."""
        if not free.any():
            return
        try:
            factor = np.linalg.cholesky(self.values[places])
        except np.linalg.LinAlgError:
            self.edge[places[free]] = True
            return
        whitener = np.linalg.inv(factor)
        self.whiteners.append((places, whitener))
        magnitude = np.max(np.abs(whitener) @ np.abs(self.values[places]) @ np.abs(whitener).T)
        basis = factor if free.all() else np.diag(np.sqrt(np.diag(self.values[places])))
        owned = places[free]
        for row, column in np.argwhere(np.tril(free)):
            change = np.outer(basis[:, row], basis[:, column])
            change += change.T
            yield Coordinate(
                places[change != 0], change[change != 0], owned, magnitude if free.all() else 1.0
            )

    def lift(self, step: Array) -> Array:
        """(elements,): the change that a step (coordinates,) makes."""
        return np.bincount(self._places, self._amounts * step[self._columns], self.elements.size)

    def project(self, gradient: Array) -> Array:
        """(coordinates,): the slopes along the coordinates, from those by each element."""
        return np.bincount(self._columns, self._amounts * gradient[self._places], self.size)

    def spread(self, sizes: Array) -> Array:
        """(elements,): how far each moves at most, under steps of these sizes along the coordinates."""
        return np.bincount(self._places, np.abs(self._amounts) * sizes[self._columns], self.elements.size)

    def room(self, step: Array) -> tuple[float, Array]:
        """The multiple of a step that reaches the boundary, and the elements that are then on it."""
        change, elements = self.lift(step), self.elements
        gaps = np.where(change > 0, elements.high, elements.low) - self.values
        # An entry of a simplex reaches 1 only when the others have reached 0.
        bounded = (change < 0) | ((change > 0) & (elements.kinds != "simplex"))
        rooms = np.where(bounded, gaps / change, np.inf)
        least, hit = float(rooms.min()), np.array([rooms.argmin()])
        for places, whitener in self.whiteners:
            if change[places].any():
                shrinking = -np.linalg.eigvalsh(whitener @ change[places] @ whitener.T)[0]
                if shrinking > 1 / least:
                    least, hit = 1 / shrinking, places.ravel()
        return least, hit
