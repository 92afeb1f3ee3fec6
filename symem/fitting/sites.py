"""Each peak, bend or wave of a model, with the covariates along which it can be moved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.formulas import mentions, on_data
from symem.fitting.structure import size_of
from symem.runtime.em.plateaus import Cell, with_elements
from symem.runtime.layout import Array, Arrays, Layout, Location

NEARBY_VALUES = 6  # on either side of a kink


class Position(NamedTuple):
    """In the units of the covariates, with an entry for each of their columns."""

    centre: Array
    width: Array
    angle: float = 0.0


@dataclass(frozen=True, eq=False)
class Site:
    """One copy of a location: peak k of several, or the bend of one group."""

    location: Location
    layout: Layout
    sample: Dataset
    copy: dict[str, int]  # the values of the indices
    points: Array  # (points, columns): the covariates, each dimension in a column of its own
    rows: Array | None  # (points,), the row of each, if the covariates come by rows
    distinct: list[Array]  # the sorted values of each column

    def at_quantiles(self, quantiles: Array | float, share: float) -> Position:
        """As wide as a `share` of the distinct values there, which suits doses in powers of ten too."""
        centres, widths = [], []
        for values, middle in zip(self.distinct, np.broadcast_to(quantiles, len(self.distinct)), strict=True):
            reach = max(2 * share, 0.02)
            low, high = max(middle - reach, 0), min(middle + reach, 1)
            below, centre, above = np.interp([low, middle, high], np.linspace(0, 1, len(values)), values)
            centres.append(centre)
            widths.append((above - below) / (high - low) * share)
        return Position(np.array(centres), np.array(widths))

    @cached_property
    def quantiles(self) -> Array:
        """(points, columns): where each point lies among the distinct values."""
        pairs = zip(self.distinct, self.points.T, strict=True)
        return np.column_stack([np.searchsorted(values, own) / (len(values) - 1) for values, own in pairs])

    def assignments(self) -> Iterator[tuple[int, Cell, object, dict[str, int]]]:
        """For each dimension by number: an element, its formula and the values of the indices."""
        sizes = [size_of(self.location.sizes[name], self.sample) for name in self.location.dimensions]
        for (_, name, *places), formula in self.location.values:
            for number, own in enumerate(product(*map(range, sizes))):
                indices = self.copy | dict(zip(self.location.dimensions, own, strict=True))
                index = tuple(indices[place[1]] if isinstance(place, tuple) else place for place in places)
                yield number, (name, index), formula, indices

    @property
    def cells(self) -> list[Cell]:
        return [cell for _, cell, _, _ in self.assignments()]

    def placed(self, params: Arrays, position: Position, fixed: Arrays) -> Arrays:
        """`params` with the site at `position`, as far as the domains and the fixed values allow."""
        count = len(self.location.covariates)
        centres, widths = (np.reshape(each, (count, -1)) for each in position[:2])
        for number, (name, index), formula, indices in self.assignments():
            symbols = {"centre": centres[:, number], "width": widths[:, number], "angle": position.angle}
            value = float(on_data(formula, self.sample, params, indices | symbols))
            domain = self.layout.variables[name].domain
            if domain.low == 0 and value < 0:
                value = value + 2 * np.pi if formula == ("angle",) else -value
            if is_free((name, index), fixed) and domain.low < value < domain.high:
                params = with_elements(params, {(name, index): value})
        return params

    def at_nearby_values(self, params: Arrays) -> list[Arrays]:
        """Each value of the covariate puts a kink in the likelihood, so it and each gap can be a maximum."""
        values, width = self.distinct[0], self.at_quantiles(0.5, 0.2).width
        now, moved = self._line(params, lambda centre: Position(np.array([centre]), width), *values[[0, -1]])
        middle = int(np.searchsorted(values, now))
        near = values[max(middle - NEARBY_VALUES, 0) : middle + NEARBY_VALUES]
        return [moved(centre) for centre in np.append(near, (near[1:] + near[:-1]) / 2)]

    def whole_turns_away(self, params: Arrays) -> list[Arrays]:
        """Far from 0, frequencies that give the middle of the data the same phase fit almost equally well."""
        centre, span = self.at_quantiles(0.5, 1).centre, np.ptp(self.distinct[0])
        if not mentions(self.location.values[0], "width") or abs(centre[0]) < 2 * span:
            return []
        fastest = 1e6 / span
        now, moved = self._line(
            params, lambda rate: Position(centre, centre * 0 + 1 / rate), 1e-12 * fastest, fastest
        )
        turns = 2.0 ** np.arange(np.log2(abs(centre[0]) / span)) * 2 * np.pi / centre[0]
        return [moved(rate) for rate in now + np.append(turns, -turns) if rate > 0]

    def _line(
        self, params: Arrays, position: Callable[[float], Position], low: float, high: float
    ) -> tuple[float, Callable[[float], Arrays]]:
        """Where the first element lies on a line of positions, and a function that moves only that one."""
        name, index = self.cells[0]

        def value_at(place: float) -> float:
            return float(self.placed(params, position(place), {})[name][index])

        is_rising = value_at(high) > value_at(low)
        for _ in range(80):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if (value_at(middle) < params[name][index]) == is_rising else (low, middle)
            )
        return low, lambda place: with_elements(params, {(name, index): value_at(place)})

    def is_within_reach(self, params: Arrays) -> bool:
        """Whether each element has a value that some centre and some sensible width would give it."""
        narrowest = 0.2 / len(self.distinct[0])
        extremes = [self.at_quantiles(end, share) for end, share in product((0, 1), (narrowest, 2))]
        extremes += [each._replace(width=-each.width) for each in extremes]
        corners = [self.placed(params, each._replace(angle=0.0), {}) for each in extremes]
        for _, (name, index), formula, _ in self.assignments():
            values, own = np.array([corner[name][index] for corner in corners]), params[name][index]
            if not mentions(formula, "centre"):
                values, own = np.abs(values), np.abs(own)
            if not (mentions(formula, "angle") or values.min() <= own <= values.max()):
                return False
        return True


def is_free(cell: Cell, fixed: Arrays) -> bool:
    name, index = cell
    return name not in fixed or bool(np.isnan(fixed[name][index] if fixed[name].ndim else fixed[name]))


def find_sites(layout: Layout, sample: Dataset) -> list[list[Site]]:
    """By location. A copy that has fewer than two distinct values of a covariate is left out."""
    return [sites for location in layout.locations if (sites := list(_copies(location, layout, sample)))]


def _copies(location: Location, layout: Layout, sample: Dataset) -> Iterator[Site]:
    sizes = {name: size_of(size, sample) for name, size in location.sizes.items()}
    read = (*location.covariates, *location.groups.values())
    along = [
        name
        for name in sizes
        if mentions(read, name) and name not in (*location.copies, *location.dimensions)
    ]
    axes = [*along, *location.dimensions]
    shape = [sizes[name] for name in axes]
    grid = dict(zip(axes, np.indices(shape, sparse=True), strict=True))

    def table(formula: object, copy: dict[str, int]) -> Array:
        values = np.broadcast_to(on_data(formula, sample, {}, grid | copy), shape)
        return values.reshape(int(np.prod(shape[: len(along)])), -1)

    row = next((name for name in along if location.sizes[name] == layout.rows), None)
    for own in product(*(range(sizes[name]) for name in location.copies)):
        copy = dict(zip(location.copies, own, strict=True))
        points = np.hstack([table(covariate, copy) for covariate in location.covariates]).astype(float)
        kept = np.isfinite(points).all(axis=1)
        for name, formula in location.groups.items():
            kept &= table(formula, copy)[:, 0] == copy[name]
        distinct = [np.unique(column) for column in points[kept].T]
        if min(map(len, distinct)) > 1:
            rows = None if row is None else table(("index", row), copy)[kept, 0]
            yield Site(location, layout, sample, copy, points[kept], rows, distinct)
