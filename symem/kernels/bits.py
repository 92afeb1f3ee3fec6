"""Features that are all 0 or 1, four to a code. A score is then a sum of lookups, and zeros stay exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, writes
from symem.kernels.pairs import padded, zero_lines
from symem.kernels.vectors import LINE_WIDTH, load_line, spread_line, store
from symem.runtime.layout import Array

BITS, CODES = 4, 16
IS_SET = np.arange(CODES)[:, None] >> np.arange(BITS) & 1
PATTERNS = np.hstack([IS_SET, 1 - IS_SET]).astype(float)  # each code's features, and then their complements
FEWEST_FEATURES = 16


@kernel(reads(2, types.uint8), reads(2), writes(2))
def add_looked_up(codes: Array, table: Array, scores: Array) -> None:
    width = table.shape[1]
    for row in range(len(codes)):
        for k in range(0, width, LINE_WIDTH):
            total = spread_line(0.0)
            for place in range(codes.shape[1]):
                total = total + load_line(table, (place * CODES + codes[row, place]) * width + k)
            store(scores, row * width + k, total)


@kernel(reads(2, types.uint8), reads(2), writes(2))
def tally(codes: Array, posterior: Array, table: Array) -> None:
    width = table.shape[1]
    for row in range(len(codes)):
        for k in range(0, width, LINE_WIDTH):
            own = load_line(posterior, row * width + k)
            for place in range(codes.shape[1]):
                at = (place * CODES + codes[row, place]) * width + k
                store(table, at, load_line(table, at) + own)


class Bits:
    """`features` (codes, 2 * BITS) numbers each bit and its complement, with `count` for none."""

    nbytes = 0  # it is always kept, being a small part of the data

    def __init__(self, parts: Sequence[Array]) -> None:
        distinct: list[Array] = []
        numbers: list[Array] = []
        self.count, self.rows = 0, parts[0].shape[1]
        for part in parts:
            own, self.count = self.count + np.arange(len(part)), self.count + len(part)
            if distinct and numbers[-1][1, 0] < 0 and np.array_equal(part, ~distinct[-1]):
                numbers[-1][1] = own
            else:
                distinct.append(part)
                numbers.append(np.stack([own, np.full(len(part), -1)]))
        spare = -sum(map(len, distinct)) % BITS
        bits = (
            np.vstack([*distinct, np.zeros((spare, self.rows), bool)])
            .view(np.uint8)
            .reshape(-1, BITS, self.rows)
        )
        self.codes = np.ascontiguousarray(
            (bits << np.arange(BITS, dtype=np.uint8)[:, None]).sum(1, np.uint8).T
        )
        features = np.hstack([*numbers, np.full((2, spare), -1)]) % (self.count + 1)
        self.features = np.hstack(features.reshape(2, -1, BITS))

    def scores(self, coefficients: Array) -> Array:
        """(K, rows), from (K, features)."""
        table = PATTERNS @ padded(np.vstack([coefficients.T, np.zeros(len(coefficients))]))[self.features]
        scores = zero_lines(self.rows, len(coefficients))
        add_looked_up(self.codes, padded(table.reshape(-1, table.shape[-1])), scores)
        return np.ascontiguousarray(scores[:, : len(coefficients)].T)

    def totals(self, posterior: Array) -> Array:
        """(K, features), from (K, rows)."""
        table = zero_lines(CODES * len(self.features), len(posterior))
        tally(self.codes, padded(posterior.T), table)
        totals = np.empty((self.count + 1, table.shape[1]))
        totals[self.features] = PATTERNS.T @ table.reshape(len(self.features), CODES, -1)
        return totals[:-1, : len(posterior)].T


def as_bits(rows: int, features: Sequence[object]) -> Bits | None:
    if any(isinstance(feature, tuple) for feature in features) or not rows:
        return None
    arrays = [np.atleast_1d(np.asarray(feature)) for feature in features]
    lines = [array.reshape(-1, array.shape[-1]) for array in arrays]
    for columns in (slice(8), slice(None)):  # most features fail at once
        if sum(map(len, lines)) < FEWEST_FEATURES or not all(_is_binary(each[:, columns]) for each in lines):
            return None
    return Bits([np.broadcast_to(each == 1, (len(each), rows)) for each in lines])


def _is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())
