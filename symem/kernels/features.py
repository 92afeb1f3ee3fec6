"""Stand-ins for `runtime.features`, with features that are never written out for a whole block."""

import math
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any

import numpy as np

from symem.kernels.arrays import sums_by_place, take
from symem.kernels.bits import Bits, as_bits
from symem.kernels.bundles import BUNDLE, VECTORS
from symem.kernels.memory import rounded_up, zero_lines
from symem.kernels.sharing import map_shares
from symem.kernels.sweep import sweep
from symem.kernels.table import normalise
from symem.runtime.arrays import added
from symem.runtime.blocks import add_up
from symem.runtime.layout import Array

TILE_FEATURES, TILE_ROWS = 8 * VECTORS, 96  # whole bundles. With fewer features, a tile has more rows
SHARE_ROWS = 1 << 17  # for one thread. Only a long sequence makes a block longer
NO_WEIGHTS = np.empty(0)

Part = tuple[str, int]  # "ones", "plain", "Squares" or "Products", and the lines of its array


@cache
def factors_of(parts: tuple[Part, ...]) -> tuple[Array, Array]:
    """For both factors of each feature, (F, 2): the part that it is from, or -1 for ones, and its line."""
    factors = []
    for number, (kind, count) in enumerate(parts):
        lines = np.array(np.triu_indices(count)) if kind == "Products" else np.tile(np.arange(count), (2, 1))
        is_read = np.array([[kind != "ones"], [kind in ("Squares", "Products")]])
        factors.append(np.stack([np.where(is_read, number, -1) + 0 * lines, lines * is_read]))
    source, line = np.concatenate(factors, -1).transpose(0, 2, 1).copy()
    return source, line


class Features:
    """As `runtime.features.stack_features`. It holds the arrays, so that their addresses stay valid."""

    def __init__(self, rows: int, *features: Array | tuple[Array] | float, threads: int | None = 1) -> None:
        self.rows, self.threads = rows, threads
        self.first, self.width = 0, rows  # its first row in the arrays, and all that they have
        self.arrays: dict[int, Array] = {}
        parts, sources = [], list[int | None]()
        for feature in features:
            if isinstance(feature, int) and feature == 1:
                parts.append(("ones", 1))
                sources.append(None)
                continue
            kind, values = (
                (type(feature).__name__, *feature) if isinstance(feature, tuple) else ("plain", feature)
            )
            if id(values) not in self.arrays:
                lines = np.reshape(values, (math.prod(np.shape(values)[:-1]), -1))
                lines = lines if lines.shape[1] == rows else np.broadcast_to(lines, (len(lines), rows))
                self.arrays[id(values)] = np.ascontiguousarray(lines, float)
            parts.append((kind, len(self.arrays[id(values)])))
            sources.append(id(values))
        self.parts, self.sources = tuple(parts), sources
        self.addresses = self._addresses()
        self.count = len(self.addresses)
        self.nbytes = sum(array.nbytes for array in self.arrays.values())
        self.known: dict[Callable[..., Any], Any] = {}

    def _addresses(self) -> Array:
        source, line = factors_of(self.parts)
        starts = [0 if key is None else self.arrays[key].ctypes.data for key in self.sources]
        return np.array([*starts, 0], np.intp)[source] + 8 * (line * self.width + self.first * (source >= 0))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickled arrays lie elsewhere."""
        vars(self).update(state)
        self.addresses = self._addresses()

    def reordered(self, order: Array) -> "Features":
        other = copy(self)
        other.arrays, other.known = {key: lines.take(order, 1) for key, lines in self.arrays.items()}, {}
        other.rows = other.width = len(order)
        other.addresses = other._addresses()
        return other

    def once(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        """What follows from the same rows of data as these features, and so can be kept with them."""
        if compute not in self.known:
            self.known[compute] = compute(*arguments)
        return self.known[compute]

    def of_rows(self, rows: slice) -> "Features":
        part = copy(self)
        part.rows, part.threads = min(rows.stop, self.rows) - rows.start, 1
        part.first += rows.start
        part.addresses = part._addresses()
        return part


class Coded:
    """As `runtime.indicators.with_indicators`."""

    def __init__(self, dense: Features | Bits, places: Array, count: int) -> None:
        self.dense, self.places, self.rows, self.count = dense, places, dense.rows, dense.count + count

    def scores(self, coefficients: Array) -> Array:
        own, table = np.hsplit(np.pad(coefficients, [(0, 0), (0, 1)]), [self.dense.count])
        return added(scores_of(own, self.dense), *(take(table, line, 1) for line in self.places))

    def totals(self, posterior: Array) -> Array:
        counts = np.zeros((len(posterior), self.count - self.dense.count + 1))
        added(counts, *(sums_by_place(posterior, line, counts.shape[1]) for line in self.places))
        return np.hstack([totals_of(posterior, self.dense), counts[:, :-1]])


def stack_features(
    rows: int, *features: Array | tuple[Array] | float, threads: int | None
) -> Features | Bits:
    return as_bits(rows, features) or Features(rows, *features, threads=threads)


def _swept(
    features: Features, coefficients: Array | None, table: Array, weights: Array, with_totals: bool
) -> tuple[float, Array]:
    count, states = features.count, len(table)
    even, whole = rounded_up(states, 2), rounded_up(count, VECTORS)
    height = min(whole, TILE_FEATURES)
    length = min(TILE_FEATURES // height * TILE_ROWS, 8 * BUNDLE)
    padded = np.zeros((even * (coefficients is not None), count))
    if coefficients is not None:
        padded[:states] = coefficients.reshape(states, count)

    def work(begin: int) -> tuple[float, Array]:
        space = zero_lines(height + even + 2, length)
        totals, loglik = np.zeros((even * with_totals, whole)), np.zeros(1)
        inputs = features.addresses, begin, min(begin + SHARE_ROWS, features.rows), padded, weights
        sweep(*inputs, table, totals, space[:height], space[height:], loglik)
        return loglik[0], totals[:states, :count]

    if features.rows <= SHARE_ROWS:
        return work(0)
    return add_up(map_shares(work, range(0, features.rows, SHARE_ROWS), features.threads))


def scores_of(coefficients: Array, features: Features | Bits | Coded) -> Array:
    if not isinstance(features, Features):
        return features.scores(coefficients.reshape(-1, features.count)).reshape(*coefficients.shape[:-1], -1)
    score = np.empty((*coefficients.shape[:-1], features.rows))
    _swept(features, coefficients, score.reshape(-1, features.rows), NO_WEIGHTS, False)
    return score


def totals_of(posterior: Array, features: Features | Bits | Coded) -> Array:
    if not isinstance(features, Features):
        return features.totals(posterior.reshape(-1, features.rows)).reshape(*posterior.shape[:-1], -1)
    table = np.require(posterior.reshape(-1, features.rows), float, ["C", "W"])
    return _swept(features, None, table, NO_WEIGHTS, True)[1].reshape(*posterior.shape[:-1], -1)


def softmax_totals(
    coefficients: Array, features: Features | Bits, weights: Array | None
) -> tuple[float, Array]:
    if isinstance(features, Bits):
        posterior, log_totals = normalise(features.scores(coefficients))
        if weights is None:
            return log_totals.sum(), features.totals(posterior)
        return float(weights @ log_totals), features.totals(posterior * weights)
    weights = NO_WEIGHTS if weights is None else np.ascontiguousarray(weights, float)
    return _swept(features, coefficients, np.empty((len(coefficients), 0)), weights, True)
