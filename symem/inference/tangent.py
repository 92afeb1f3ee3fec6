"""Straight-line coordinates around an estimate, which keep each parameter in its domain.

Unlike logarithms and log odds they do not put a boundary at infinity, so a maximum on one shows as a slope.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from symem.runtime.domains.kinds import space_of
from symem.runtime.domains.space import Direction, Space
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


class Normals(NamedTuple):
    """Of the edges that the estimate must stay on."""

    rows: Array  # (edges, elements)
    scale: Array  # (elements,): how much each changes a typical margin


class Curved:
    """Between the tangent space of a curved domain and the domain's own coordinates."""

    def __init__(self, space: Space, places: Array) -> None:
        self.space, self.places = space, places
        jacobian = space.derivatives()
        sizes = np.abs(jacobian).max(2, keepdims=True) + 1e-100
        self.inverse = np.linalg.pinv(jacobian / sizes, 1e-10) * (sizes > 1e-100).mT / sizes.mT

    def coordinates(self, change: Array) -> Array:
        step = self.inverse @ change[self.places].reshape(len(self.inverse), -1, 1)
        return np.asarray(self.space.origin + step.reshape(self.places.shape) * self.space.moving)

    def straightened(self, gradient: Array, change: Array) -> Array:
        """The gradient by the straight change, from that at the point to which it bends."""
        slopes = self.space.pull_back(self.coordinates(change), gradient[self.places]) * self.space.moving
        gradient = gradient.copy()
        gradient[self.places.ravel()] = np.ravel(slopes.reshape(len(self.inverse), 1, -1) @ self.inverse)
        return gradient


class Tangent:
    """Coordinates for the elements that are neither `held` nor on a boundary, which are `edge`.

    Beside those that are exactly on one, `edge` may name more.
    """

    def __init__(
        self,
        elements: Elements,
        values: Array,
        held: Array,
        normals: Normals | None = None,
        edge: Array | bool = False,
    ) -> None:
        self.elements, self.values = elements, values
        spaces = [
            (space_of(elements.domains[name]).centre(values[places], ~held[places]), places)
            for name, places in elements.places.items()
        ]
        self.edge = ~held & (edge | np.concatenate([space.on_boundary().ravel() for space, _ in spaces]))
        free = ~held & ~self.edge
        self.coordinates = [each for space, at in spaces for each in space.directions(at, free[at])]
        self.shaped = [(space, places) for space, places in spaces if space.axes]
        self.curved = [Curved(space, places) for space, places in spaces if space.is_curved]
        self.tied = np.zeros(elements.size, bool)  # the elements that can move only along an edge
        if normals and self.coordinates:
            self.coordinates = list(self._along(normals))
        self.size = len(self.coordinates)
        places = [np.empty(0, int), *(each.places for each in self.coordinates)]
        self._places = np.concatenate(places)
        self._columns = np.repeat(np.arange(self.size), [len(each) for each in places[1:]])
        self._amounts = np.concatenate([np.empty(0), *(each.amounts for each in self.coordinates)])
        self.leading = np.array([each.places[0] for each in self.coordinates], int)

    def _along(self, normals: Normals) -> Iterator[Direction]:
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

    def lift(self, step: Array) -> Array:
        """(elements,): the change that a step (coordinates,) makes."""
        return np.bincount(self._places, self._amounts * step[self._columns], self.elements.size)

    def point(self, step: Array) -> Array:
        """(elements,): the values after a step. Where a domain is curved, the step bends with it."""
        change = self.lift(step)
        values = self.values + change
        for each in self.curved:
            values[each.places] = each.space.point(each.coordinates(change))
        return values

    def project(self, gradient: Array, step: Array | None = None) -> Array:
        """(coordinates,): the slopes along the coordinates, from those by each element after a step."""
        if step is not None:
            for each in self.curved:
                gradient = each.straightened(gradient, self.lift(step))
        return np.bincount(self._columns, self._amounts * gradient[self._places], self.size)

    def spread(self, sizes: Array) -> Array:
        """(elements,): how far each moves at most, under steps of these sizes along the coordinates."""
        return np.bincount(self._places, np.abs(self._amounts) * sizes[self._columns], self.elements.size)

    def room(self, step: Array) -> tuple[float, Array]:
        """The multiple of a step that reaches the boundary, and the elements that are then on it."""
        change, elements = self.lift(step), self.elements
        gaps = np.where(change > 0, elements.high, elements.low) - self.values
        rooms = np.where(change == 0, np.inf, gaps / change)
        for space, places in self.shaped:
            if change[places].any():
                rooms[places] = space.room(change[places])
        return float(rooms.min()), np.flatnonzero(rooms == rooms.min())
