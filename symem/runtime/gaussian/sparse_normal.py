"""One normal posterior for several arrays of latents: exact, or at the mode for Laplace's method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.arrays import Shape, flat_places
from symem.runtime.blocks import Block
from symem.runtime.gaussian.ordering import Ordering, sorted_distinct
from symem.runtime.gaussian.sparse_factor import SparseFactor
from symem.runtime.layout import Array

Entries = Sequence[tuple[Array, ArrayLike]]  # places or slots, each with the values to add there
Pair = tuple[str, Array, Array]  # a name under which to remember its slots, and the places of two cells
Parts = list[Array]
SINGULAR_PIVOT, ROUGH_PIVOT = 1e-13, 1e-5  # as shares of the diagonal
MOST_MODE_STEPS, MOST_SHORT_STEPS, SHORT_STEP = 200, 10, 1e-3  # the last is a share of Newton's
# Squared lengths of Newton's step, in posterior standard deviations. The first lets the score be differenced.
AT_THE_MODE, NEAR_THE_MODE, SAFE_STEP = 1e-18, 1e-9, 1e-4


class SparseSystem:
    """The arrays laid end to end as one vector, and the pattern of its precision. The data settles both.

    The last arrays are the Lagrange multipliers of `constraints`. An array has weights on one axis, or None.
    """

    def __init__(self, shapes: Sequence[Shape], weights: Sequence[Array | None], constraints: int) -> None:
        self.shapes, counts = shapes, [math.prod(shape) for shape in shapes]
        self.offsets = np.cumsum([0, *counts])
        self.size = int(self.offsets[-1])
        self.parts = np.repeat(np.arange(len(shapes)), counts)
        self.multipliers = self.parts >= len(shapes) - constraints
        each = zip(weights, shapes, strict=True)
        self.copies = np.concatenate([np.broadcast_to(1.0 if w is None else w, s).ravel() for w, s in each])
        self.known: dict[str, Array] = {}
        self.ordering: Ordering | None = None
        self.latest: tuple[Array, tuple[SparseFactor, float]] | None = None
        self.last_mode: tuple[Array, SparseFactor] | None = None

    def split(self, vector: Array) -> Parts:
        return [
            vector[a:b].reshape(s)
            for a, b, s in zip(self.offsets, self.offsets[1:], self.shapes, strict=False)
        ]

    def places(self, name: str, part: int, *indices: ArrayLike) -> Array:
        if name not in self.known:
            self.known[name] = self.offsets[part] + flat_places(indices, self.shapes[part])
        return self.known[name]

    def with_pattern(self, pairs: Sequence[Pair]) -> SparseSystem:
        if self.ordering is None:
            size, diagonal = self.size, np.arange(self.size) * (self.size + 1)
            keys = sorted_distinct(np.concatenate([diagonal, *((a * size + b)[a != b] for _, a, b in pairs)]))
            self.keys = keys = sorted_distinct(np.concatenate([keys, keys % size * size + keys // size]))
            self.transposed = np.argsort(keys % size, kind="stable")
            self.diagonal = np.searchsorted(keys, diagonal)
            self.ordering = Ordering(keys, self.parts, self.copies != 1, self.multipliers)
        return self

    def slots(self, name: str, first: Array, second: Array) -> Array:
        if name not in self.known:
            is_diagonal = np.array_equal(first, second)
            keys = first * self.size + second
            self.known[name] = self.diagonal[first] if is_diagonal else np.searchsorted(self.keys, keys)
            assert (self.keys[self.known[name]] == keys).all(), "a covariance is read off the pattern"
        return self.known[name]

    def vector(self, entries: Entries) -> Array:
        return added_at(entries, self.size)

    def precision(self, hessian: Entries, squares: Entries) -> Array:
        """Adding the `squares` of the constraints changes no result, and gives every variable a pivot."""
        values = -added_at(hessian, len(self.keys))
        if squares:
            sizes = values[self.diagonal][~self.multipliers]
            typical = np.exp(np.log(sizes[sizes > 0]).mean()) if (sizes > 0).any() else 1.0
            values += typical * added_at(squares, len(self.keys))
        values[self.diagonal[self.copies == 0]] = 1.0
        return (values + values[self.transposed]) / 2

    def factorised(self, values: Array) -> tuple[SparseFactor, float]:
        """With its least pivot, as a share of the diagonal."""
        if not (self.latest and np.array_equal(self.latest[0], values)):
            self.latest = None  # to free its memory first
            self.latest = values.copy(), self._factorised(values)
        return self.latest[1]

    def _factorised(self, values: Array) -> tuple[SparseFactor, float]:
        assert self.ordering
        factor = SparseFactor(self.ordering, values, self.multipliers, self.copies)
        shares = factor.sizes / np.abs(values[self.diagonal])
        is_free = ~self.multipliers
        is_free[self.ordering.tail] &= factor.is_definite
        is_valid = np.isfinite(np.log(factor.sizes)).all()
        return factor, float(shares[is_free].min(initial=1.0)) if is_valid else 0.0


def added_at(entries: Entries, size: int) -> Array:
    total = np.zeros(size)
    for places, values in entries:
        total += np.bincount(np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel(), size)
    return total


def sparse_system(block: Block, name: str, *arguments: Any) -> SparseSystem:
    """Every routine that visits these rows shares it."""
    key, known = (name, block.span.start, block.span.stop), block.data.results
    if key not in known:
        known[key] = SparseSystem(*arguments)
    return known[key]


class SparseNormal:
    """The log normaliser is the log joint at `mean`, plus `correction`. That is NaN without a maximum."""

    def __init__(self, system: SparseSystem, point: Array, factor: SparseFactor, is_valid: bool) -> None:
        self.system, self.factor, self.mean = system, factor, system.split(point)
        copies = system.copies
        shares = np.where(copies > 0, np.log(2 * math.pi * copies / factor.sizes) / 2, 0.0)
        self.corrections = system.split(shares if is_valid else np.nan * shares)
        self.correction = float(copies @ shares) if is_valid else np.nan

    def covariance(self, slots: Array) -> Array:
        return self.factor.inverse.take(slots)

    def variance(self, part: int) -> Array:
        return self.system.split(self.covariance(self.system.diagonal))[part]

    def among(self, parts: Sequence[int]) -> Array:
        """The whole covariance of some of the arrays, laid end to end."""
        places = np.concatenate([np.flatnonzero(self.system.parts == part) for part in parts])
        return np.array([self.factor.solve(np.eye(1, self.system.size, at)[0])[places] for at in places])

    def solved(self, entries: Entries) -> Parts:
        return self.system.split(self.factor.solve(self.system.vector(entries)))


def sparse_normal(
    system: SparseSystem, slopes: Callable[[Parts], Entries], hessian: Entries, squares: Entries
) -> SparseNormal:
    """Of a quadratic log joint."""
    factor, least = system.factorised(system.precision(hessian, squares))
    point = np.zeros(system.size)
    # Slopes from residuals restore the digits that an ill-conditioned system loses.
    for _ in range(1 if least > ROUGH_PIVOT else 3):
        point = point + factor.solve(system.vector(slopes(system.split(point))))
    return SparseNormal(system, point, factor, least > SINGULAR_PIVOT)


class ModeSearch:
    """Newton's method from the last mode. An older factorisation serves while it converges fast."""

    def __init__(
        self,
        system: SparseSystem,
        log_joint: Callable[[Parts], float],
        slopes: Callable[[Parts], Entries],
        hessian: Callable[[Parts], Entries],
        squares: Entries,
    ) -> None:
        self.system = system
        self.height = lambda point: float(np.nan_to_num(log_joint(system.split(point)), nan=-np.inf))
        self.slope = lambda point: system.vector(slopes(system.split(point)))
        self.precision = lambda point: system.precision(hessian(system.split(point)), squares)

    def factorised(self, point: Array) -> tuple[SparseFactor, bool]:
        """And whether the log joint is concave here. If not, the diagonal is raised until it leads uphill."""
        system, values = self.system, self.precision(point)
        diagonal = system.diagonal[~system.multipliers]
        sizes = np.abs(values[diagonal]) + 1e-8
        for attempt in range(12):
            factor, least = system.factorised(values)
            if least > SINGULAR_PIVOT or not np.isfinite(values).all():
                break
            values[diagonal] += 1e-2 * 5**attempt * sizes
        return factor, least > SINGULAR_PIVOT and not attempt

    def origin(self) -> Array:
        """Or a point that meets the constraints."""
        point = np.zeros(self.system.size)
        if self.system.multipliers.any():
            point += self.factorised(point)[0].solve(self.slope(point) * self.system.multipliers)
        return point

    def climb(self, point: Array, factor: SparseFactor | None) -> SparseNormal:
        previous, is_concave, crawls = np.inf, False, 0
        height: float | None = None
        for _ in range(MOST_MODE_STEPS):
            slope = self.slope(point)
            length = float(slope @ (step := factor.solve(slope))) if factor else np.inf
            if is_fresh := not AT_THE_MODE < length < min(previous / 300, self.system.size):
                factor, is_concave = self.factorised(point)
                length = float(slope @ (step := factor.solve(slope)))
                if not length > AT_THE_MODE or previous / 4 < length < NEAR_THE_MODE:
                    break
            previous = length
            if length < SAFE_STEP and (is_concave or not is_fresh):
                point, height = point + step, None
                continue
            height = self.height(point) if height is None else height
            noise = 1e-13 * abs(height) if math.isfinite(height) else 0.0
            for share in 0.3 ** np.arange(30 if is_fresh else 1):
                # A short step that gains only rounding errors would be taken again and again.
                if (trial := self.height(point + share * step)) >= height + (noise if share < 1 else -noise):
                    point, height = point + share * step, trial
                    break
            else:
                if is_fresh:
                    break
            if (crawls := crawls + (share < SHORT_STEP)) > MOST_SHORT_STEPS:
                break
        assert factor
        if is_valid := is_concave and length < NEAR_THE_MODE:
            self.system.last_mode = point, factor
        return SparseNormal(self.system, point, factor, is_valid)


def normal_at_mode(system: SparseSystem, *functions: Any) -> SparseNormal:
    search = ModeSearch(system, *functions)
    origin = search.origin()
    # A mode that was found under far other parameters can lead to a lesser peak.
    if system.last_mode and search.height(system.last_mode[0]) >= search.height(origin):
        found = search.climb(*system.last_mode)
        if math.isfinite(found.correction):
            return found
    return search.climb(origin, None)
