"""The compiled upward-downward recursion. Shapes are as in `runtime.chains.upward_downward`.

The S states are padded to P, a whole number of vectors, and the nodes are taken in the order of their ranks.
Messages multiply as probabilities where the smallest transition shows that nothing of weight can underflow.
Elsewhere they add as logarithms.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import Kernel, kernel, reads, subroutine, writes
from symem.kernels.elementary import exp, larger, log
from symem.kernels.recursions import product
from symem.kernels.table import fill, raise_peak
from symem.kernels.vectors import LONG_WIDTH, WIDTH, add_up, borrow, item, load, load_long, spread, store
from symem.runtime.chains.forest import Forest
from symem.runtime.chains.upward_downward import SmoothedForest
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.table import NEGLIGIBLE, exponentiate

TILE = 256
SAFE_LOG_PRODUCT = -500.0  # of the messages that meet at a node
FAINT = 1e-250  # a sum of probabilities below this may lack what underflowed
INPUTS = reads(3), reads(4), reads(4), reads(1, types.intp), *[reads(1, types.uint32)] * 3, types.intp
OUTPUTS = reads(1), reads(1, types.intp), writes(4), writes(3), writes(2), writes(2), writes(1), writes(2)


@subroutine
def read_scores(scores: Array, b: int, rank: Array, below: Array, peak: Array, tile: Array) -> None:
    """Write exp(scores - peak), of problem b, to `below`, (N, P)."""
    size = below.shape[1]
    for start in range(0, len(rank), TILE):
        top, places = peak[start : start + TILE], rank[start : start + TILE]
        fill(top, LOG_ZERO)
        for i in range(len(scores)):
            raise_peak(top, scores[i, b, start:])
        whole = len(top) - len(top) % LONG_WIDTH
        for i in range(len(scores)):
            row = scores[i, b, start:]
            for t in range(0, whole, LONG_WIDTH):
                store(tile, i * TILE + t, exp(load_long(row, t) - load_long(top, t)))
            for t in range(whole, len(top)):
                store(tile, i * TILE + t, exp(row[t] - top[t]))
        for i in range(0, size, WIDTH):
            for t in range(len(top)):
                for j in range(WIDTH):
                    store(below, np.intp(places[t]) * size + i + j, item(tile, (i + j) * TILE + t))


@subroutine
def write_results(below: Array, b: int, rank: Array, posterior: Array, tile: Array) -> None:
    for start in range(0, len(rank), TILE):
        places = rank[start : start + TILE]
        for i in range(0, len(posterior), WIDTH):
            for t in range(len(places)):
                store(tile, t * WIDTH, load(below, np.intp(places[t]) * below.shape[1] + i))
            for j in range(min(WIDTH, len(posterior) - i)):
                line = posterior[i + j, b, start:]
                for t in range(len(places)):
                    store(line, t, item(tile, t * WIDTH + j))


@subroutine
def ascend(size: int, transposed: Array, forest: Any, below: Array, scale: Array) -> None:
    """Turn the emissions in `below` into β, which each rank's `scale` divides."""
    node, above, roots = forest
    for r in range(len(node) - 1, -1, -1):
        at, sums = r * size, spread(NEGLIGIBLE)
        for j in range(0, size, WIDTH):
            sums = sums + load(below, at + j)
        total = add_up(sums)
        store(scale, r, total)
        table = np.intp(node[r]) * size * size if len(transposed) > 1 else 0
        for i in range(0, size if r >= roots else 0, WIDTH):
            place, message = np.intp(above[r]) * size + i, product(below, at, transposed, table + i, size)
            store(below, place, load(below, place) * (message * (1 / total)))


@subroutine
def descend(
    size: int, tables: Any, forest: Any, below: Array, weight: float, pairs: Array, ratio: Array
) -> None:
    """Turn β into γ, and add weight * ξ to `pairs`, (N or 1 or 0, P, P)."""
    (transition, transposed), (node, above, roots) = tables, forest
    for r in range(roots, len(node)):
        at, parent, own = r * size, np.intp(above[r]) * size, np.intp(node[r]) * size * size
        table, entry = own if len(transition) > 1 else 0, own if len(pairs) > 1 else 0
        for i in range(0, size, WIDTH):
            message = product(below, at, transposed, table + i, size)
            store(ratio, i, load(below, parent + i) / (message + NEGLIGIBLE))
        for j in range(0, size, WIDTH):
            beta, gamma = load(below, at + j), spread(0.0)
            for i in range(size):
                xi = load(transition, table + i * size + j) * beta * item(ratio, i)
                gamma = gamma + xi
                if len(pairs):
                    store(pairs, entry + i * size + j, load(pairs, entry + i * size + j) + xi * weight)
            store(below, at + j, gamma)


@cache
def scaled_kernel(fixed_size: int) -> Kernel:
    """A `fixed_size`, unless it is 0, is P. Loops over a single vector then vanish."""

    def smooth_trees(
        scores: Array,  # (S, B, N)
        transition: Array,  # (tables, N or 1, P, P), probabilities of at most 1
        transposed: Array,
        which: Array,  # (B,)
        node: Array,
        rank: Array,
        above: Array,
        roots: int,
        weight: Array,  # (B,)
        into: Array,  # (B,)
        pairs: Array,  # (entries, N or 1 or 0, P, P), the first output
        posterior: Array,  # (S or 0, B, N)
        log_total: Array,  # (B, N)
        below: Array,  # (N, P) of working space
        scale: Array,  # (N,)
        space: Array,  # (2 P, TILE) zeros
    ) -> None:
        size, forest = fixed_size or below.shape[1], (node, above, roots)
        for b in range(len(which)):
            tables, totals, spare = (transition[which[b]], transposed[which[b]]), log_total[b], space[size:]
            read_scores(scores, b, rank, below, totals, space)
            ascend(size, tables[1], forest, below, scale)
            for at in range(roots * size):
                store(below, at, item(below, at) / scale[at // size])
            descend(size, tables, forest, below, weight[b], pairs[into[b]], spare)
            write_results(below, b, rank, posterior, spare)
            for r in range(len(scale)):
                scale[r] = log(scale[r])
            for v in range(len(rank)):
                totals[v] += scale[rank[v]]

    smooth_trees.__name__ += f"_{fixed_size}"
    return Kernel(smooth_trees, INPUTS + OUTPUTS)


@subroutine
def log_message(logs: Array, transition: Array, log_beta: Array, beta: Array, shares: Array) -> float:
    """log Σ transition * β, from probabilities where that is safe. `shares` gets each state's part of it."""
    peak, total = 0.0, 0.0
    for j in range(len(logs)):
        shares[j] = transition[j] * beta[j]
        total += shares[j]
    if total < FAINT:
        peak, total = LOG_ZERO, NEGLIGIBLE
        for j in range(len(logs)):
            peak = larger(peak, logs[j] + log_beta[j])
        for j in range(len(logs)):
            shares[j] = exp(logs[j] + log_beta[j] - peak)
            total += shares[j]
    for j in range(len(logs)):
        shares[j] *= 1 / total
    return peak + math.log(total)


@kernel(*INPUTS, *OUTPUTS)
def smooth_trees_in_logs(
    scores: Array,
    transition: Array,
    logs: Array,  # (tables, N or 1, S, S)
    which: Array,
    node: Array,
    rank: Array,
    above: Array,
    roots: int,
    weight: Array,
    into: Array,
    pairs: Array,
    posterior: Array,
    log_total: Array,
    below: Array,
    scale: Array,
    space: Array,
) -> None:
    """Like `smooth_trees`."""
    scores, transition, logs, below = borrow(scores), borrow(transition), borrow(logs), borrow(below)
    states, nodes, beta, log_beta, shares = len(scores), len(node), space[0], space[1], space[2]
    for b in range(len(which)):
        for v in range(nodes):
            for j in range(states):
                below[rank[v], j] = scores[j, b, v]
        for turn in range(2 * nodes):
            is_upward, r = turn < nodes, nodes - 1 - turn if turn < nodes else turn - nodes
            peak, total, v, parent = LOG_ZERO, NEGLIGIBLE, int(node[r]), above[r]
            for j in range(states):
                peak = larger(peak, below[r, j])
            for j in range(states):
                log_beta[j] = below[r, j] - peak
                beta[j] = exp(log_beta[j])
                total += beta[j]
            if not is_upward:
                log_total[b, v] = peak + math.log(total) if r < roots else peak
                for j in range(states):
                    below[r, j] = beta[j] / total if r < roots else 0.0
            table, step = which[b], min(int(v), logs.shape[1] - 1)
            for i in range(states if r >= roots else 0):
                message = log_message(
                    logs[table, step, i], transition[table, step, i], log_beta, beta, shares
                )
                below[parent, i] += message if is_upward else 0.0
                for j in range(0 if is_upward else states):
                    below[r, j] += below[parent, i] * shares[j]
                    if pairs.shape[1]:
                        pairs[into[b], min(v, pairs.shape[1] - 1), i, j] += (
                            weight[b] * below[parent, i] * shares[j]
                        )
        for j in range(len(posterior)):
            for v in range(nodes):
                posterior[j, b, v] = below[rank[v], j]


def smooth_forest(emission: Array, transition: Array, which: Array, forest: Forest) -> SmoothedForest:
    """As `runtime.chains.upward_downward.smooth_forest`."""
    problems, states, nodes = emission.shape
    size, scores = -(-states // WIDTH) * WIDTH, np.ascontiguousarray(emission.swapaxes(0, 1), float)
    logs, varies = np.array(np.moveaxis(transition, -1, 1), float, order="C"), transition.shape[-1] > 1
    if varies:
        logs[:, forest.roots] = 0.0
    padded = np.zeros((*logs.shape[:2], size, size))
    peak = exponentiate((scaled := logs.copy()).reshape(*logs.shape[:2], -1), -1)
    logs -= peak[..., None]
    padded[..., :states, :states] = scaled
    smooth, table = smooth_trees_in_logs, logs
    if logs.min() * (forest.most_children + 1) > SAFE_LOG_PRODUCT:
        smooth, table = scaled_kernel(WIDTH * (size == WIDTH)), padded.swapaxes(2, 3).copy()
    ranks = [
        each.astype(np.int32, copy=False).view(np.uint32) for each in (forest.node, forest.rank, forest.above)
    ]

    def run(weight: Array, into: Array, entries: int, steps: int, posterior: Array) -> tuple[Array, Array]:
        pairs, log_total = np.zeros((entries, steps, size, size)), np.empty((problems, nodes))
        space = np.empty((nodes, size)), np.empty(nodes), np.zeros((2 * size, max(size, TILE)))
        smooth(
            scores,
            padded,
            table,
            which,
            *ranks,
            len(forest.roots),
            weight,
            into,
            pairs,
            posterior,
            log_total,
            *space,
        )
        return np.moveaxis(pairs[..., :states, :states], 1, -1), log_total

    posterior = np.empty(scores.shape)
    counts, log_total = run(np.ones(problems), np.arange(problems), problems, int(not varies), posterior)
    at_roots = log_total[:, forest.roots]
    log_total += peak[which, :, 0]
    log_total[:, forest.roots] = at_roots

    def add_pairs(weight: Array, into: Array, sums: Array) -> None:
        if sums.shape[-1] == counts.shape[-1]:
            np.add.at(sums, into, weight[:, None, None, None] * counts)
        else:
            sums += run(weight, into, len(sums), sums.shape[-1], posterior[:0])[0]

    return log_total, posterior.swapaxes(0, 1), add_pairs
