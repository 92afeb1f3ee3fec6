"""Features that are all 0 or 1, four to a code. A score is then a sum of lookups, and zeros stay exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.memory import padded, zero_lines
from symem.kernels.scalars import pointer_to, spaced
from symem.kernels.vectors import LINE_WIDTH, item, load_line, spread_line, store, transpose_tile
from symem.runtime.layout import Array

BITS, CODES = 4, 16
IS_SET = np.arange(CODES)[:, None] >> np.arange(BITS) & 1
PATTERNS = np.hstack([IS_SET, 1 - IS_SET]).astype(float)  # each code's features, and then their complements
FEWEST_FEATURES = 16
PLACES, TILE_ROWS = 6, 256  # codes of a row that are taken together, and rows


@subroutine
def to_rows(lines: Array, first: int, start: int, count: int, tile: Array) -> None:
    """Write `count` columns of some lines, each as one vector. Spare lanes repeat the last line."""
    rows, last = lines.shape[1], (len(lines) - 1) * lines.shape[1]
    for t in range(0, count, LINE_WIDTH):
        for k in range(LINE_WIDTH):
            at, own = min((first + k) * rows, last) + start + t, (t + k) * LINE_WIDTH
            if t + LINE_WIDTH <= count:
                store(tile, own, load_line(lines, at))
            else:
                for row in range(count - t):
                    store(tile, own + row, item(lines, at + row))
        transpose_tile(tile, spaced(t * LINE_WIDTH, LINE_WIDTH), tile, spaced(t * LINE_WIDTH, LINE_WIDTH))


@subroutine
def from_rows(tile: Array, lines: Array, first: int, start: int, count: int) -> None:
    for t in range(0, count, LINE_WIDTH):
        transpose_tile(tile, spaced(t * LINE_WIDTH, LINE_WIDTH), tile, spaced(t * LINE_WIDTH, LINE_WIDTH))
        for k in range(min(LINE_WIDTH, len(lines) - first)):
            at, own = (first + k) * lines.shape[1] + start + t, (t + k) * LINE_WIDTH
            if t + LINE_WIDTH <= count:
                store(lines, at, load_line(tile, own))
            else:
                for row in range(count - t):
                    store(lines, at + row, item(tile, own + row))


@kernel(reads(2, types.uint8), reads(2), writes(2), writes(1))
def add_looked_up(codes: Array, tables: Array, scores: Array, tile: Array) -> None:
    """There is a table for every LINE_WIDTH states. Only a small part of it is in use at a time."""
    (places, rows), code = codes.shape, pointer_to(codes)
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        for k in range(len(tables)):
            table = pointer_to(tables[k])
            for first in range(0, places, PLACES):
                for t in range(count):
                    total = load_line(tile, t * LINE_WIDTH) if first else spread_line(0.0)
                    for place in range(first, first + PLACES):
                        total = total + load_line(
                            table, (place * CODES + code[place * rows + start + t]) * LINE_WIDTH
                        )
                    store(tile, t * LINE_WIDTH, total)
            from_rows(tile, scores, k * LINE_WIDTH, start, count)


@kernel(reads(2, types.uint8), reads(2), writes(2), writes(1))
def tally(codes: Array, posterior: Array, tables: Array, tile: Array) -> None:
    (places, rows), code = codes.shape, pointer_to(codes)
    for start in range(0, rows, TILE_ROWS):
        count = min(TILE_ROWS, rows - start)
        for k in range(len(tables)):
            table = pointer_to(tables[k])
            to_rows(posterior, k * LINE_WIDTH, start, count, tile)
            for first in range(0, places, PLACES):
                for t in range(count):
                    own = load_line(tile, t * LINE_WIDTH)
                    for place in range(first, first + PLACES):
                        at = (place * CODES + code[place * rows + start + t]) * LINE_WIDTH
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
        spare = -sum(map(len, distinct)) % (BITS * PLACES)
        bits = (
            np.vstack([*distinct, np.zeros((spare, self.rows), bool)])
            .view(np.uint8)
            .reshape(-1, BITS, self.rows)
        )
        self.codes = bits[:, 0] | bits[:, 1] << 1 | bits[:, 2] << 2 | bits[:, 3] << 3
        features = np.hstack([*numbers, np.full((2, spare), -1)]) % (self.count + 1)
        self.features = np.hstack(features.reshape(2, -1, BITS))

    def scores(self, coefficients: Array) -> Array:
        """(K, rows), from (K, features)."""
        lines = padded(np.vstack([coefficients.T, np.zeros(len(coefficients))]))
        tables, scores = self._tables(len(coefficients)), np.empty((len(coefficients), self.rows))
        by_line = lines.reshape(len(lines), -1, LINE_WIDTH).swapaxes(0, 1)[:, self.features]
        np.matmul(PATTERNS, by_line, out=tables.reshape(len(tables), -1, CODES, LINE_WIDTH))
        add_looked_up(self.codes, tables, scores, zero_lines(TILE_ROWS, 1).ravel())
        return scores

    def totals(self, posterior: Array) -> Array:
        """(K, features), from (K, rows)."""
        tables = self._tables(len(posterior))
        tally(self.codes, np.ascontiguousarray(posterior, float), tables, zero_lines(TILE_ROWS, 1).ravel())
        totals = np.empty((len(tables), self.count + 1, LINE_WIDTH))
        totals[:, self.features] = PATTERNS.T @ tables.reshape(len(tables), -1, CODES, LINE_WIDTH)
        return totals.mT.reshape(-1, self.count + 1)[: len(posterior), :-1]

    def _tables(self, states: int) -> Array:
        return zero_lines(-(-states // LINE_WIDTH), len(self.codes) * CODES * LINE_WIDTH)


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
