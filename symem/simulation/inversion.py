"""Random numbers from scalar densities, for many sets of arguments at once.

A continuous density is cut into panels until their masses add up to the known total. A draw picks a panel by
its mass, and a point in it by rejection. Panels lie on the logarithm of the distance from a landmark, so that
no scale is assumed, and tails and poles are smooth.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symem.runtime.layout import Array
from symem.simulation.primitives import first_above
from symem.simulation.terms import CELLS_AT_ONCE

PANEL_ERROR = 1e-6  # of a coarser rule than the one that is used
SOUGHT, ACCEPTED = 1e-6, 1e-4  # errors in the total mass
MOST_HALVINGS = 60
MOST_PANELS = 300_000  # at one halving
NARROWEST_BLIND = 0.1  # of a panel that is halved although its density is 0 at every node
MOST_PROPOSALS = 200
FARTHEST = 700.0  # the logarithm of the largest distance
ENUMERATED = 2**16  # whole numbers; above these, a mass function is integrated as a density of steps

NODES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2


def _weights(nodes: Array) -> Array:
    """Of the Clenshaw-Curtis rule on 0 to 1."""
    legendre = np.polynomial.legendre.legvander(2 * nodes - 1, len(nodes) - 1)
    return np.linalg.inv(legendre)[0]


FINE, COARSE = _weights(NODES), _weights(NODES[::2])


class LostMass(Exception):
    def __init__(self, place: int, mass: float) -> None:
        self.place, self.mass = place, mass


@dataclass(frozen=True)
class Problem:
    log_density: Callable[[Array, Array], Array]  # of sets (m,) at values (m, points)
    marks: Array  # (sets, landmarks): where the density may peak, kink or jump
    low: Array  # (sets,)
    high: Array
    mass: Array  # between low and high


class _Rays:
    """Each runs from a landmark to halfway to the next one. A point on it is the logarithm of a distance."""

    def __init__(self, problem: Problem) -> None:
        low, high = problem.low[:, None], problem.high[:, None]
        inside = np.clip(np.where(np.isnan(problem.marks), low, problem.marks), low, high)
        cuts = np.sort(np.hstack([low, inside, high]), axis=1)
        origins = np.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1)
        gaps = np.diff(cuts, axis=1)[..., None] / 2
        nearest = np.maximum(np.log(np.abs(origins) * np.finfo(float).eps ** 1.5), -FARTHEST)
        farthest = np.broadcast_to(np.minimum(np.log(gaps), FARTHEST), origins.shape)
        exists = nearest < farthest
        self.problem, (self.sets, _, ends) = problem, np.nonzero(exists)
        self.origins, self.signs = origins[exists], 1.0 - 2 * ends
        self.nearest, self.farthest = nearest[exists], farthest[exists]

    def values(self, rays: Array, points: Array) -> Array:
        return self.origins[rays, None] + self.signs[rays, None] * np.exp(points)

    def log_density(self, rays: Array, points: Array) -> Array:
        return self.problem.log_density(self.sets[rays], self.values(rays, points)) + points


def _panels(rays: _Rays, blindly: bool = False) -> Array:
    """(5, panels): the ray, start, width, mass and highest log density of each.

    Where the density seems to be 0 they are searched only `blindly`, once all else has left mass missing.
    """
    problem = rays.problem
    ray, start, width = np.arange(len(rays.sets)), rays.nearest, rays.farthest - rays.nearest
    finished, found = [], np.zeros(len(problem.mass))
    for halving in range(MOST_HALVINGS + 1):
        logs = rays.log_density(ray, start[:, None] + width[:, None] * NODES)
        heights, top, sets = np.exp(logs), logs.max(axis=1), rays.sets[ray]
        mass = heights @ FINE * width
        rough = np.abs(mass - heights[:, ::2] @ COARSE * width) > PANEL_ERROR * problem.mass[sets]
        # A peak can hide between the nodes. While mass is missing, close in on the highest point of each ray.
        is_short = found + np.bincount(sets, mass * ~rough, len(found)) < problem.mass * (1 - SOUGHT)
        best = np.full(len(rays.sets), -np.inf)
        np.maximum.at(best, ray, top)
        promising = is_short[sets] & (top >= best[ray]) & (_drop_beside_peak(logs) > 0.5)
        if blindly and len(ray) < MOST_PANELS / 4:
            promising |= is_short[sets] & (top == -np.inf) & (width > NARROWEST_BLIND)
        halve = (rough | promising) & (halving < MOST_HALVINGS) & (len(ray) < MOST_PANELS)
        finished.append(np.stack([ray, start, width, mass, top])[:, ~halve & (mass > 0)])
        found += np.bincount(sets, mass * ~halve, len(found))
        if not halve.any():
            break
        ray, width = ray[halve].repeat(2), width[halve].repeat(2) / 2
        start = start[halve].repeat(2) + np.resize([0, 1], len(ray)) * width
    if not (errors := np.abs(found - problem.mass)).max() <= ACCEPTED:
        if not blindly:
            return _panels(rays, blindly=True)
        worst = int(errors.argmax())
        raise LostMass(worst, 1 - problem.mass[worst] + found[worst])
    return np.concatenate(finished, axis=1)


def _drop_beside_peak(logs: Array) -> Array:
    """Where this is large, the density may be far higher between the nodes than at any of them."""
    rows, peak = np.arange(len(logs)), logs.argmax(axis=1)
    beside = np.minimum(logs[rows, np.maximum(peak - 1, 0)], logs[rows, np.minimum(peak + 1, len(NODES) - 1)])
    return logs[rows, peak] - beside


def draw_continuous(problem: Problem, sets: Array, rng: np.random.Generator) -> Array:
    rays = _Rays(problem)
    panels = _panels(rays)
    panels = panels[:, panels[0].argsort(kind="stable")]
    ray, (start, width, mass, top) = panels[0].astype(int), panels[1:]
    edges, totals = rays.sets[ray].searchsorted(np.arange(len(problem.mass) + 1)), np.append(0, mass.cumsum())
    before, after = totals[edges[sets]], totals[edges[sets + 1]]
    chosen = totals.searchsorted(before + (after - before) * rng.random(len(sets)), "right") - 1
    chosen = np.minimum(chosen, edges[sets + 1] - 1)
    values, pending = np.empty(len(sets)), np.arange(len(sets))
    for _ in range(MOST_PROPOSALS + 1):
        panel = chosen[pending]
        points = (start[panel] + width[panel] * rng.random(len(panel)))[:, None]
        logs = rays.log_density(ray[panel], points)[:, 0]
        values[pending] = rays.values(ray[panel], points)[:, 0]
        pending = pending[~(logs - top[panel] - 0.2 > -rng.standard_exponential(len(panel)))]
        if not len(pending):
            return values
    return values


def draw_discrete(problem: Problem, sets: Array, categories: int | None, rng: np.random.Generator) -> Array:
    """By adding up the masses of 0, 1, 2, ... until they pass a uniform level."""
    levels, values = rng.random(len(sets)), np.empty(len(sets))
    found, pending, first = np.zeros(len(problem.mass)), np.arange(len(sets)), 0
    while len(pending) and first < (categories or ENUMERATED):
        open_sets, rows = np.unique(sets[pending], return_inverse=True)
        stop = min(first + min(first + 16, 4 * CELLS_AT_ONCE // len(open_sets)), categories or ENUMERATED)
        numbers = np.broadcast_to(np.arange(first, stop, dtype=float), (len(open_sets), stop - first))
        sums = found[open_sets, None] + np.exp(problem.log_density(open_sets, numbers)).cumsum(axis=1)
        found[open_sets] = sums[:, -1]
        values[pending] = first + first_above(sums, (rows,), levels[pending])
        pending, first = pending[levels[pending] >= sums[rows, -1]], stop
    if found.max() > 1 + ACCEPTED:
        raise LostMass(int(found.argmax()), found.max())
    if len(pending):
        values[pending] = _beyond(problem, sets[pending], found, categories, rng)
    return values


def _beyond(
    problem: Problem, sets: Array, found: Array, categories: int | None, rng: np.random.Generator
) -> Array:
    """Draws whose level is above all the mass that was added up."""
    open_sets, rows = np.unique(sets, return_inverse=True)
    if categories:
        raise LostMass(int(open_sets[0]), found[open_sets[0]])
    tail = replace(
        problem,
        log_density=lambda turns, values: problem.log_density(open_sets[turns], np.floor(values)),
        marks=problem.marks[open_sets],
        low=np.full(len(open_sets), float(ENUMERATED)),
        high=problem.high[open_sets],
        mass=1 - found[open_sets],
    )
    try:
        return np.floor(draw_continuous(tail, rows, rng))
    except LostMass as lost:
        raise LostMass(int(open_sets[lost.place]), lost.mass) from None
