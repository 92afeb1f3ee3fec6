"""Quick partitions of points (rows, columns) into `count` clusters."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array

LLOYD_STEPS = 8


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
    return np.asarray(np.argmin(squared_distances(centres, points), axis=0))


def kmeans(points: Array, count: int, rng: np.random.Generator, known: Array | None = None) -> Array:
    """A label for each point. `known` holds labels that are given, and -1 elsewhere."""
    centres = seed_centres(points, count, rng, known, tries=2 + int(2 * np.log(count)))
    labels = nearest_centre(centres, points)
    for _ in range(LLOYD_STEPS):
        members = (labels == np.arange(count)[:, None]).astype(float)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
        labels, before = nearest_centre(centres, points), labels
        if np.mean(labels != before) < 0.003:
            break
    return labels


def voronoi(points: Array, count: int, rng: np.random.Generator, known: Array | None = None) -> Array:
    """The cells round random points: rougher than k-means, and so more varied."""
    return nearest_centre(seed_centres(points, count, rng, known, tries=1), points)


def slices(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """Cuts scores of any shape at random quantiles, and numbers the slices from the lowest up."""
    shares = np.cumsum(rng.dirichlet(np.full(count, 2.0)))[:-1]
    return np.asarray(np.searchsorted(np.quantile(scores, shares), scores))
