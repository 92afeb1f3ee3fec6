"""Features, scores, softmax and totals, a tile of rows at a time, so that none of them leaves the cache.

A feature is the product of two rows of numbers, each given by its address; the address 0 stands for ones.
The K states are padded to an even number, and the F features to whole bundles of vectors.
"""

from numba import types

from symem.kernels.bundles import (
    BUNDLE,
    VECTORS,
    WIDTH,
    add_scaled,
    add_up_each,
    load,
    load_bundle,
    spread,
    store_bundle,
    zeros,
)
from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import log
from symem.kernels.table import exponentiate, fill, scale
from symem.kernels.vectors import LONG_WIDTH, add_up, item, load_long, numbers_at, store
from symem.runtime.layout import Array

MOST_MULTIPLIED = 1000  # states; this to the power of half the rows of a tile does not overflow


@subroutine
def copy(source: Array, target: Array, count: int) -> None:
    whole = count - count % LONG_WIDTH
    for t in range(0, whole, LONG_WIDTH):
        store(target, t, load_long(source, t))
    for t in range(whole, count):
        target[t] = source[t]


@subroutine
def write_features(addresses: Array, start: int, count: int, tile: Array) -> None:
    """Of `count` rows from `start` on. The rest of each line of `tile` is zeros."""
    whole = count - count % LONG_WIDTH
    for f in range(len(addresses)):
        line = tile[f]
        first, second = numbers_at(addresses[f, 0] + 8 * start), numbers_at(addresses[f, 1] + 8 * start)
        if addresses[f, 1]:
            for t in range(0, whole, LONG_WIDTH):
                store(line, t, load_long(first, t) * load_long(second, t))
            for t in range(whole, count):
                line[t] = first[t] * second[t]
        elif addresses[f, 0]:
            copy(first, line, count)
        else:
            fill(line, 1.0)
        if count < len(line):
            fill(line[count:], 0.0)


@subroutine
def add_scores(coefficients: Array, tile: Array, score: Array, adds: bool) -> None:
    """coefficients @ tile, which overwrites `score` unless it `adds`."""
    rows, down, along = tile.shape[1], coefficients.strides[0] // 8, coefficients.strides[1] // 8
    for t in range(0, rows, BUNDLE):
        for k in range(0, len(score), 2):
            at = k * rows + t
            a = load_bundle(score, at, WIDTH) if adds else zeros()
            b = load_bundle(score, at + rows, WIDTH) if adds else zeros()
            for f in range(coefficients.shape[1]):
                own = k * down + f * along
                p, q = spread(item(coefficients, own)), spread(item(coefficients, own + down))
                a, b = add_scaled(a, b, tile, f * rows + t, WIDTH, p, q)
            store_bundle(score, at, a)
            store_bundle(score, at + rows, b)


@subroutine
def add_totals(posterior: Array, first: int, count: int, tile: Array, totals: Array) -> None:
    rows = tile.shape[1]
    for k in range(0, len(posterior), 2):
        for f in range(0, count, VECTORS):
            a = b = zeros()
            for t in range(0, rows, WIDTH):
                p, q = load(posterior, k * rows + t), load(posterior, (k + 1) * rows + t)
                a, b = add_scaled(a, b, tile, f * rows + t, rows, p, q)
            add_up_each(totals[k, first + f :], a)
            add_up_each(totals[k + 1, first + f :], b)


@subroutine
def normalise_tile(score: Array, weights: Array, peak: Array, total: Array) -> float:
    """Turn scores into weighted probabilities, and return the weighted sum of their log totals."""
    exponentiate(score, 0, peak, total)
    # No total is above the number of states, so one logarithm serves the product of many.
    whole = 0 if len(weights) or len(score) > MOST_MULTIPLIED else len(peak) - len(peak) % WIDTH
    peaks, product = spread(0.0), spread(1.0)
    for t in range(0, whole, WIDTH):
        peaks, product = peaks + load(peak, t), product * load(total, t)
    loglik = add_up(peaks)
    if whole:
        store(peak, 0, product)
        for t in range(0, WIDTH, 2):
            loglik += log(peak[t] * peak[t + 1])
    rest, sums = peak[whole:], total[whole:]
    for t in range(len(rest)):
        rest[t] += log(sums[t])
    for t in range(len(rest)):
        loglik += rest[t] * (weights[t] if len(weights) else 1.0)
    for t in range(len(total)):
        total[t] = 1 / total[t]
    for t in range(len(weights)):
        total[t] *= weights[t]
    scale(score, 0, total)
    return loglik


@kernel(reads(2, types.intp), types.intp, types.intp, reads(2), reads(1), *[writes(2)] * 4, writes(1))
def sweep(
    addresses: Array,  # (F, 2)
    begin: int,  # the first row to take
    end: int,
    coefficients: Array,  # (K, F); or (0, F), and then `table` holds the posterior
    weights: Array,  # (rows or 0,)
    table: Array,  # (K unpadded, rows), or (K unpadded, 0) where both products are taken
    totals: Array,  # (K, F) zeros; or (0, F), and then the scores go to `table`
    tile: Array,  # (some features, some rows) zeros, to work in
    space: Array,  # (K + 2, some rows) zeros, to work in
    loglik: Array,  # (1,) zeros
) -> None:
    features, states, score = len(addresses), len(table), space[2:]
    for start in range(begin, end, tile.shape[1]):
        count = min(end - start, tile.shape[1])
        for first in range(0, features if len(coefficients) else 0, len(tile)):
            some = addresses[first : first + len(tile)]
            write_features(some, start, count, tile)
            add_scores(coefficients[:, first : first + len(some)], tile, score, first > 0)
        if not len(totals):
            for k in range(states):
                copy(score[k], table[k, start:], count)
            continue
        if len(coefficients):
            own = weights[start : start + count]
            loglik[0] += normalise_tile(score[:states], own, space[0, :count], space[1, :count])
        for k in range(states):
            if not len(coefficients):
                copy(table[k, start:], score[k], count)
            fill(score[k, count:], 0.0)
        last = (features - 1) // len(tile) * len(tile)
        for first in range(last, -1, -len(tile)):
            some = addresses[first : first + len(tile)]
            if first < last or not len(coefficients):
                write_features(some, start, count, tile)
            add_totals(score, first, len(some), tile, totals)
