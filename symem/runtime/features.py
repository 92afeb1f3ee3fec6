"""Scores and statistics as two matrix products: coefficients @ features, and posterior @ features.T."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symem.runtime.arrays import Shape, spread
from symem.runtime.layout import Array


class Products(NamedTuple):
    """The features vector[a] * vector[b], of which only a <= b are kept."""

    vector: Array  # (d, rows)


@cache
def upper_triangle(size: int) -> tuple[Array, Array, Array, Array]:
    """The rows and columns of its entries, their shares of a symmetric sum, and each entry's place in it."""
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, np.where(rows == columns, 0.5, 1.0), places


def stack_features(rows: int, *features: Array | Products | float) -> Array:
    """(features, rows), from arrays (..., rows)."""
    counts = [
        math.comb(len(feature.vector) + 1, 2)
        if isinstance(feature, Products)
        else math.prod(np.shape(feature)[:-1])
        for feature in features
    ]
    stack, start = np.empty((sum(counts), rows)), 0
    for feature, count in zip(features, counts, strict=True):
        if isinstance(feature, Products):
            write_products(feature.vector, stack[start : start + count])
        else:
            stack[start : start + count] = np.reshape(feature, (count, -1))
        start += count
    return stack


def write_products(vector: Array, out: Array) -> None:
    start = 0
    for first in range(len(vector)):
        stop = start + len(vector) - first
        np.multiply(vector[first:], vector[first], out=out[start:stop])
        start = stop


def folded(matrix: Array) -> Array:
    """The coefficients (..., d, d) of all products, as those of `Products`."""
    rows, columns, share, _ = upper_triangle(matrix.shape[-1])
    return (matrix + matrix.swapaxes(-1, -2))[..., rows, columns] * share


def unfolded(totals: Array, size: int) -> Array:
    return totals[..., upper_triangle(size)[3]]


def stack_coefficients(states: Shape, *coefficients: Array | float) -> Array:
    """(*states, features), from arrays (*states, ...)."""
    full = [spread(part, states + np.shape(part)[len(states) :]) for part in coefficients]
    return np.concatenate([part.reshape(*states, -1) for part in full], axis=-1, dtype=float)


def scores_of(coefficients: Array, features: Array) -> Array:
    """(*states, rows)"""
    return (coefficients.reshape(-1, len(features)) @ features).reshape(*coefficients.shape[:-1], -1)


def totals_of(posterior: Array, features: Array) -> Array:
    """(*states, features)"""
    return (posterior.reshape(-1, features.shape[-1]) @ features.T).reshape(*posterior.shape[:-1], -1)


def unstack(totals: Array, shapes: Sequence[Shape]) -> list[Array]:
    """The totals (*states, features), as one array (*states, *shape) for each feature."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(totals[..., start:stop].reshape(totals.shape[:-1] + shape))
        start = stop
    return parts
