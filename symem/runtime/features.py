"""Scores and statistics as two matrix products: coefficients @ features, and posterior @ features.T."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symem.runtime.arrays import Shape, spread
from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import NEGLIGIBLE, exponentiate


class Products(NamedTuple):
    """The features vector[a] * vector[b], of which only a <= b are kept."""

    vector: Array  # (d, rows)


class Squares(NamedTuple):
    """The features values ** 2."""

    values: Array  # (..., rows)


@cache
def upper_triangle(size: int) -> tuple[Array, Array, Array]:
    """The flat indices of its entries, their shares of a symmetric sum, and each entry's place in it."""
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows * size + columns, np.where(rows == columns, 0.5, 1.0), places


@replaceable
def stack_features(rows: int, *features: Array | Products | Squares | float) -> Array:
    """(features, rows), from arrays (..., rows)."""
    counts = [count_features(feature) for feature in features]
    stack, start = np.empty((sum(counts), rows)), 0
    for feature, count in zip(features, counts, strict=True):
        if isinstance(feature, Products):
            write_products(feature.vector, stack[start : start + count])
        elif isinstance(feature, Squares):
            np.square(feature.values.reshape(count, -1), out=stack[start : start + count])
        else:
            stack[start : start + count] = np.reshape(feature, (count, -1))
        start += count
    return stack


def count_features(feature: Array | Products | Squares | float) -> int:
    if isinstance(feature, Products):
        return count_pairs(len(feature.vector))
    return math.prod(np.shape(feature.values if isinstance(feature, Squares) else feature)[:-1])


def count_pairs(size: int) -> int:
    return size * (size + 1) // 2


def products_width(size: int, is_compiled: bool) -> int:
    """What `Products` count for in sizing a block. Many are better out of the cache than in short lines."""
    return size if is_compiled else max(min(size * size, 256), size * size // 16)


def write_products(vector: Array, out: Array) -> None:
    start = 0
    for first in range(len(vector)):
        stop = start + len(vector) - first
        np.multiply(vector[first:], vector[first], out=out[start:stop])
        start = stop


def folded(matrix: Array) -> Array:
    """The coefficients (..., d, d) of all products, as those of `Products`."""
    entries, share, _ = upper_triangle(matrix.shape[-1])
    return (matrix + matrix.mT).reshape(*matrix.shape[:-2], -1).take(entries, -1) * share


def unfolded(totals: Array, size: int) -> Array:
    return totals.take(upper_triangle(size)[2], -1)


def stack_coefficients(states: Shape, *coefficients: Array | float) -> Array:
    """(*states, features), from arrays (*states, ...)."""
    full = [spread(part, states + part.shape[len(states) :]) for part in map(np.asarray, coefficients)]
    return np.concatenate([part.reshape(*states, -1) for part in full], axis=-1, dtype=float)


@replaceable
def scores_of(coefficients: Array, features: Array) -> Array:
    """(*states, rows)"""
    if len(features) == 1:  # NumPy's matrix product is slow on a single term
        return coefficients * features[0]
    return (coefficients.reshape(-1, len(features)) @ features).reshape(*coefficients.shape[:-1], -1)


@replaceable
def totals_of(posterior: Array, features: Array) -> Array:
    """(*states, features)"""
    return (posterior.reshape(-1, features.shape[-1]) @ features.T).reshape(*posterior.shape[:-1], -1)


@replaceable
def softmax_totals(coefficients: Array, features: Array, weights: Array | None) -> tuple[float, Array]:
    """The log-likelihood and the totals (K, features) of a mixture whose scores are all in the features."""
    score = coefficients @ features
    peak = exponentiate(score, 0)[0]
    total = score.sum(0, initial=NEGLIGIBLE)
    if weights is None:  # no total is above K, so one logarithm serves the product of many
        loglik = peak.sum() + np.log(np.multiply.reduceat(total, np.arange(0, len(total), 32))).sum()
    else:
        loglik = weights @ (peak + np.log(total))
    score *= np.divide(1.0 if weights is None else weights, total, out=total)
    return loglik, score @ features.T


def unstack(totals: Array, shapes: Sequence[Shape]) -> list[Array]:
    """The totals (*states, features), as one array (*states, *shape) for each feature."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(totals[..., start:stop].reshape(totals.shape[:-1] + shape))
        start = stop
    return parts
