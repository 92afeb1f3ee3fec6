"""The distribution of a cell given the rest of its unit, for a batch of cells in different units.

It is the unit's likelihood as a function of the cell, so the engine's own sums and integrals give it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.errors import SymemError
from symem.fitting.structure import as_columns, count_rows, size_of
from symem.prediction.tails import smooth_tails
from symem.runtime.layout import IMPOSSIBLE, Array, Domain, Layout
from symem.runtime.quadrature.counts import place_counts, place_every_count
from symem.runtime.quadrature.quadrature import place_nodes

MASS_ERROR = 1e-3
MOST_STATES = 100
CORRECTIONS = 3  # Metropolis steps, which take a draw from the nodes' histogram to the density itself

Logliks = Callable[[Dataset], Array]  # of the unit of each cell


@dataclass(frozen=True)
class Conditional:
    layout: Layout
    name: str
    dataset: Dataset
    rows: Array
    cells: Array  # the place of each in its row
    logliks: Logliks
    seen: Array  # values that the variable takes in the data, which suggest its scale and its point masses

    def __post_init__(self) -> None:
        if self.layout.approximation:
            raise SymemError(
                f"the distribution of a cell of {self.name} cannot be found from an approximate likelihood",
                "compare the data with fit.simulate()",
            )

    def log_density(self, values: Array) -> Array:
        """(S, batch) to (S, batch), up to a constant for each cell. NaN stands for a missing cell."""
        found = np.array([self.logliks(self.having(each)) for each in values.clip(-1e150, 1e150)])
        return np.where(found > IMPOSSIBLE, found, -np.inf)

    def having(self, values: Array) -> Dataset:
        array = self.dataset.arrays[self.name].copy()
        as_columns(array)[self.rows, self.cells] = (
            np.nan_to_num(values, nan=-1) if array.dtype.kind == "i" else values
        )
        return replace(self.dataset, arrays=self.dataset.arrays | {self.name: array})

    def residuals(self, rng: np.random.Generator, is_quick: bool) -> Array:
        """The normal quantiles of the cells' own values. Those on a point mass lie at random within it.

        `is_quick` leaves NaN where a density needs nodes of its own.
        """
        values = as_columns(self.dataset.arrays[self.name])[self.rows, self.cells].astype(float)
        if (normals := self._as_normals(values)) is not None:
            weights, means, deviations = normals
            return normal_quantiles(
                *(logsumexp(weights + log_ndtr(sign * (values - means) / deviations), 0) for sign in (1, -1))
            )
        if self.is_angle:  # the data may run over several turns
            low, high = self._ends
            values = np.where(values > high, low + (values - low) % (2 * np.pi), values)
        nodes, masses = self._points()
        if is_quick and not self.domain.discrete:
            if (whole := self._total) is None:
                return np.nan * values
            rest = 1 - np.exp(masses - whole).sum(0)
            tails = smooth_tails(
                lambda at: np.exp(self.log_density(at) - whole),
                values,
                self._ends,
                float(np.std(self.seen)),
                rest,
            )
            nodes = np.vstack([nodes, np.outer([-np.inf, np.inf], np.ones(len(values)))])
            masses = np.vstack([masses - whole, np.log(tails)])
            return _placed(values, nodes, masses, rng)
        if not self.domain.finite:
            gap, low, high = 1.0 * self.domain.discrete, *self._ends
            place = place_counts if gap else place_nodes
            sides = [self._nodes(place, low, values - gap), self._nodes(place, values + gap, high)]
            if gap:
                nodes, masses = values[None], self.log_density(values[None])
            nodes = np.vstack(
                [nodes, np.full(sides[0][0].shape, -np.inf), np.full(sides[1][0].shape, np.inf)]
            )
            masses = np.vstack([masses, sides[0][1], sides[1][1]])
        return _placed(values, nodes, masses - self._checked_total(masses), rng)

    def draws(self, rng: np.random.Generator) -> Array:
        if (normals := self._as_normals(np.full(len(self.rows), np.median(self.seen)))) is not None:
            chosen = pick(np.exp(normals[0]), rng)
            return rng.normal(_at(normals[1], chosen), _at(normals[2], chosen))
        points, point_masses = self._points()
        nodes = masses = points[:0]
        if not self.domain.finite:
            nodes, masses = self._nodes(list_counts if self.domain.discrete else place_nodes, *self._ends)
        total = self._checked_total(both := np.vstack([point_masses, masses]))
        chosen = pick(np.exp(both - total), rng)
        values = _at(np.vstack([points, nodes]), chosen)
        if not self.domain.discrete:
            values = np.where(chosen < len(points), values, self._between(nodes, masses, rng))
        return values + 0 * total

    def rule(self) -> tuple[Array, Array]:
        """Values (S, batch) and log weights, by which the density is summed at these or nearby parameters."""
        nodes, masses = self._points()
        if not self.domain.finite:
            more = self._nodes(place_counts if self.domain.discrete else place_nodes, *self._ends)
            nodes, masses = np.vstack([nodes, more[0]]), np.vstack([masses, more[1]])
        masses = masses - self._checked_total(masses)
        return nodes, np.where(masses == -np.inf, masses, masses - self.log_density(nodes))

    @property
    def domain(self) -> Domain:
        return self.layout.variables[self.name].domain

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """Those of the domain, or for an angle, of the turn that the data lies in."""
        batch, low, high = np.ones(len(self.rows)), self.domain.low, self.domain.high
        if self.is_angle:
            least, most = self.seen.min(), self.seen.max()
            low = min(least, max(np.pi * np.floor(least / np.pi), most - 2 * np.pi))
            high = low + 2 * np.pi
        return low * batch, high * batch

    @cached_property
    def is_angle(self) -> bool:
        if self.domain.discrete or self.domain.high < np.inf:
            return False
        turns = self.log_density(self.seen[0] + 2 * np.pi * np.arange(3)[:, None] * np.ones(len(self.rows)))
        return bool(np.isfinite(turns).any()) and np.allclose(turns, turns[0], 0, 1e-9)

    @cached_property
    def _total(self) -> Array | None:
        """The logarithm of the density's integral, if it is known."""
        if self.name not in self.layout.observed:  # `observe` ties it to a latent
            return None if self.domain.finite else np.zeros(len(self.rows))
        if self.layout.truncated or self.name not in self.layout.gaps:
            return None
        return self.log_density(np.full((1, len(self.rows)), np.nan))[0]

    def _checked_total(self, masses: Array) -> Array:
        """NaN for a cell that no statement draws, and which therefore leaves the likelihood as it is."""
        total = logsumexp(masses, 0)
        is_wrong = ~np.isfinite(total) if self._total is None else ~(np.abs(total - self._total) < MASS_ERROR)
        if is_wrong.any():
            ends = self.log_density(np.array([[self.seen.min()], [self.seen.max()]]).repeat(len(total), 1))
            if not (np.isclose(ends[0], ends[1], 1e-12, 1e-12) & np.isfinite(ends[0]))[is_wrong].all():
                raise SymemError(
                    f"the distribution of a cell of {self.name} cannot be found: its density does not add up "
                    "to 1, as where a point mass differs from row to row",
                    "compare the data with fit.simulate()",
                )
        if self._total is None and self.name in self.layout.sometimes_undrawn:
            is_wrong |= self._is_flat()
        return np.where(is_wrong, np.nan, total)

    def _is_flat(self) -> Array:
        least, most = self.seen.min(), self.seen.max()
        values = np.array([least, most, min(most + 1e6 * (1 + most - least), self.domain.high)])
        if self.domain.finite:
            values = np.arange(size_of(self.domain.size, self.dataset))
        found = self.log_density(np.outer(values, np.ones(len(self.rows))))
        return np.isclose(found, found[0], 1e-12, 1e-12).all(0)

    def _as_normals(self, near: Array) -> Array | None:
        """(3, states, batch): log weights, means and standard deviations, for the values of a row's finite
        latents. None unless the parabolas through three points have all of each cell's mass."""
        latents = [
            each
            for each in self.layout.of_role("latent").values()
            if each.domain.finite and each.shape == (self.layout.rows,)
        ]
        latents = [each for each in latents if (known_labels(self.dataset, each.name)[self.rows] < 0).any()]
        counts = [size_of(each.domain.size, self.dataset) for each in latents]
        if self.domain.kind != "real" or self._total is None or prod(counts) > MOST_STATES:
            return None
        step, found, is_target = (
            np.std(self.seen),
            [],
            np.bincount(self.rows, minlength=count_rows(self.dataset)) > 0,
        )
        for codes in np.ndindex(*counts):
            labels = {
                each.name: np.where(is_target, code, known_labels(self.dataset, each.name))
                for each, code in zip(latents, codes, strict=True)
            }
            given = replace(self, dataset=replace(self.dataset, arrays=self.dataset.arrays | labels))
            left, middle, right = given.log_density(near + step * np.array([[-1], [0], [1]])) - self._total
            deviations = step / np.sqrt(2 * middle - left - right)
            distances = (right - left) / (2 * step) * deviations
            weights = middle + distances**2 / 2 + np.log(deviations * np.sqrt(2 * np.pi))
            found.append(
                np.where(
                    middle > -np.inf,
                    [weights, near + distances * deviations, deviations],
                    np.array([[-np.inf], [0], [1]]),
                )
            )
        normals = np.swapaxes(found, 0, 1)
        return normals if (np.abs(logsumexp(normals[0], 0)) < 1e-6).all() else None

    def _points(self) -> tuple[Array, Array]:
        """Values (S, batch) and their log masses: every code, or where a density jumps for one value."""
        domain, batch = self.domain, np.ones(len(self.rows))
        if domain.finite:
            codes = np.arange(size_of(domain.size, self.dataset))[:, None] * batch
            return codes, self.log_density(codes)
        values, counts = np.unique(self.seen, return_counts=True)
        common = values[np.argsort(-counts)[: min(np.sum(counts > 1), 2)]]
        candidates = [
            each
            for each in {0.0, *common}
            if domain.low <= each <= domain.high and (each or domain.kind != "positive")
        ]
        points = np.array([] if domain.discrete else candidates)[:, None] * batch
        masses = np.empty(points.shape)
        for point, mass in zip(points, masses, strict=True):
            beside = point + np.array([[-1], [1]]) * (4 * np.abs(np.spacing(point)) + 1e-300)
            own, *others = self.log_density(
                np.vstack([point, beside[(domain.low < beside[:, 0]) & (beside[:, 0] < domain.high)]])
            )
            mass[:] = np.where(np.isclose(own, others, 0, 1e-6).any(0) | (own == np.inf), -np.inf, own)
        return points, masses

    def _nodes(
        self, place: Callable[..., tuple[Array, Array]], low: Array, high: Array
    ) -> tuple[Array, Array]:
        """Nodes (S, batch) between these ends, and their log masses."""
        is_empty = high < low if self.domain.discrete else high <= low
        low, high = (np.where(is_empty, self.seen[0], end)[None] for end in (low, high))
        nodes, log_weights = place(lambda values: self.log_density(values[0]), low, high)
        return nodes[0], np.where(is_empty, -np.inf, self.log_density(nodes[0]) + log_weights)

    def _between(self, nodes: Array, masses: Array, rng: np.random.Generator) -> Array:
        """A draw from the density. Each node proposes the stretch that lies nearest to it."""
        is_used = masses > IMPOSSIBLE
        order = np.argsort(np.where(is_used, nodes, np.inf), 0)
        nodes = np.take_along_axis(
            np.where(is_used, nodes, np.where(is_used, nodes, -np.inf).max(0)), order, 0
        )
        shares = np.exp(np.take_along_axis(masses, order, 0) - logsumexp(masses, 0))
        edges = np.vstack([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
        values, excess = nodes[0], np.full(len(self.rows), -np.inf)
        for _ in range(1 + CORRECTIONS):
            chosen = pick(shares, rng)
            start, width = _at(edges, chosen), _at(np.diff(edges, axis=0), chosen)
            new = np.nan_to_num(start + width * rng.random(len(start)), nan=self.seen[0])
            more = self.log_density(new[None])[0] - np.log(_at(shares, chosen) / width)
            is_taken = ~(more - excess < -rng.standard_exponential(len(new)))
            values, excess = np.where(is_taken, new, values), np.where(is_taken, more, excess)
        return values


def known_labels(dataset: Dataset, latent: str) -> Array:
    """(rows,), with -1 where there is none."""
    return np.nan_to_num(dataset.arrays.get(latent, np.full(count_rows(dataset), -1)), nan=-1).astype(int)


def seen_values(layout: Layout, name: str, values: Array) -> Array:
    """Those that are there, or if they do not vary, any of the domain."""
    if len(seen := values[~is_missing(values)]) and np.ptp(seen):
        return seen.astype(float)
    domain = layout.variables[name].domain
    low = domain.low if domain.low > -np.inf else min(domain.high - 1, 0)
    return np.array([0.0, 1.0]) if domain.discrete else low + np.array([0.3, 0.7]) * min(domain.high - low, 1)


def pick(chances: Array, rng: np.random.Generator) -> Array:
    """A place along the first axis for each column."""
    sums = np.nan_to_num(chances).cumsum(0)
    return (sums[:-1] < sums[-1] * rng.random(sums.shape[1])).sum(0)


def _placed(values: Array, nodes: Array, masses: Array, rng: np.random.Generator) -> Array:
    """The normal quantiles of the values, among nodes (S, batch) with these log probabilities."""
    share = rng.random(len(values))
    below, above = (
        logsumexp(masses + np.log(beyond + part * (nodes == values)), 0)
        for beyond, part in ((nodes < values, share), (nodes > values, 1 - share))
    )
    return normal_quantiles(below, above)


def normal_quantiles(below: Array, above: Array) -> Array:
    """From the logarithms of both tails, of which the smaller has the digits."""
    return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))


def _at(table: Array, places: Array) -> Array:
    return np.take_along_axis(table, places[None], 0)[0]


def list_counts(log_joint: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    return place_every_count(log_joint, low, high, smooth_part=log_joint)
