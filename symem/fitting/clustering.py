"""Quick partitions of points (rows, columns) into `count` clusters."""

from __future__ import annotations

import numpy as np

from symem.runtime.arrays import row_slabs
from symem.runtime.layout import Array

LLOYD_STEPS = 8
MOST_POINTS = 20_000  # that place the centres
MOVES_WORK = 1e7  # in distances, of which one costs as much again for every COLUMNS_A_DISTANCE columns
COLUMNS_A_DISTANCE = 32


def squared_distances(centres: Array, points: Array) -> Array:
    """(centres, points), up to a term that is the same for every centre."""
    return np.asarray(np.sum(centres**2, axis=1)[:, None] - 2 * centres @ points.T)


def seed_centres(
    points: Array, count: int, rng: np.random.Generator, known: Array | None, tries: int
) -> Array:
    """k-means++, taking the best of `tries` draws for each centre. A labelled cluster starts at its mean."""
    norms = np.einsum("ij,ij->i", points, points)
    centres, nearest = np.empty((count, points.shape[1])), np.full(len(points), np.inf)
    labelled = np.zeros(count, dtype=bool) if known is None else np.isin(np.arange(count), known)
    for cluster in np.argsort(~labelled, kind="stable"):
        if labelled[cluster]:
            candidates = points[known == cluster].mean(axis=0, keepdims=True)
        elif np.isinf(nearest[0]):
            candidates = points[rng.integers(len(points), size=1)]
        else:
            mass = np.cumsum(np.maximum(nearest, 0) + 1e-14)
            candidates = points[np.searchsorted(mass, rng.random(tries) * mass[-1])]
        distances = np.minimum(squared_distances(candidates, points) + norms, nearest)
        best = np.argmin(distances.sum(axis=1))
        centres[cluster], nearest = candidates[best], distances[best]
    return centres


def nearest_centre(centres: Array, points: Array) -> Array:
    runs = row_slabs(len(points), len(centres) // 16)
    return np.concatenate([squared_distances(centres, points[run]).argmin(axis=0) for run in runs])


def _some(points: Array, rng: np.random.Generator) -> Array:
    return points if len(points) <= MOST_POINTS else rng.choice(points, MOST_POINTS, replace=False)


def lloyd(centres: Array, points: Array) -> Array:
    labels = nearest_centre(centres, points)
    for _ in range(LLOYD_STEPS):
        members = (labels == np.arange(len(centres))[:, None]).astype(float)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
        labels, before = nearest_centre(centres, points), labels
        if np.mean(labels != before) < 0.003:
            break
    return centres


def kmeans(points: Array, count: int, rng: np.random.Generator, known: Array | None = None) -> Array:
    """A label for each point. `known` holds labels that are given, and -1 elsewhere."""
    some = _some(points, rng) if known is None else points
    centres = seed_centres(some, count, rng, known, tries=2 + int(2 * np.log(count)))
    return nearest_centre(lloyd(centres, some), points)


def thorough_kmeans(all_points: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means that then moves the least needed centre into the cluster best split, while that pays."""
    points = _some(all_points, rng)
    work = count * len(points) * (1 + points.shape[1] / COLUMNS_A_DISTANCE)
    centres = lloyd(seed_centres(points, count, rng, None, tries=2 + int(2 * np.log(count))), points)
    for _ in range(min(count - 2, int(MOVES_WORK / work))):
        distances = squared_distances(centres, points)
        labels, (first, second) = distances.argmin(axis=0), np.partition(distances, 1, axis=0)[:2]
        members = (labels == np.arange(count)[:, None]).astype(float)
        halves, gains = splits(points - centres[labels], labels, members, rng)
        losses = members @ (second - first)
        freed = np.argmin(losses)
        split = np.argmax(np.where(np.arange(count) == freed, -1, gains))
        # The loss is overstated: the neighbours of the freed centre will move in.
        if gains[split] <= losses[freed] / 2:
            break
        moved = centres.copy()
        moved[[freed, split]] = centres[split] + halves[split], centres[split] - halves[split]
        moved = lloyd(moved, points)
        if squared_distances(moved, points).min(axis=0).sum() >= first.sum():
            break
        centres = moved
    return nearest_centre(centres, all_points)


def splits(offsets: Array, labels: Array, members: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """For each cluster, the step from its centre to one of its halves, and what halving it would gain."""
    sizes = members.sum(axis=1)
    halves = rng.normal(size=(len(members), offsets.shape[1]))
    for _ in range(4):
        sides = np.sign(np.einsum("ij,ij->i", offsets, halves[labels]))
        halves = members * sides @ offsets / np.maximum(sizes, 1)[:, None]
    return halves, sizes * np.sum(halves**2, axis=1)


def voronoi(points: Array, count: int, rng: np.random.Generator, known: Array | None = None) -> Array:
    """The cells round random points: rougher than k-means, and so more varied."""
    return nearest_centre(seed_centres(points, count, rng, known, tries=1), points)


def slices(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """Cuts scores of any shape at random quantiles, and numbers the slices from the lowest up."""
    shares = np.cumsum(rng.dirichlet(np.full(count, 2.0)))[:-1]
    return np.asarray(np.searchsorted(np.quantile(scores, shares), scores))
