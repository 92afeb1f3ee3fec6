"""A stand-in for `forest_totals` that takes eight nodes of a level at once, each in one lane of a vector.

The features are kept in the order of the ranks, so no node is far from its parent's neighbours. `below`,
(vectors, S, LANES), holds first the product of the messages from a node's children, then β, and then γ.
"""

from functools import cache
from inspect import unwrap
from typing import Any

import numpy as np
from numba import types

from symem.kernels import wide_chain
from symem.kernels.compiling import Kernel, reads, subroutine, writes
from symem.kernels.elementary import exp, log
from symem.kernels.features import Coded, Features
from symem.kernels.forest import SAFE_LOG_PRODUCT
from symem.kernels.memory import rounded_up, zero_lines
from symem.kernels.scalars import shifted
from symem.kernels.table import fill
from symem.kernels.vectors import borrow, gather, item, larger_of, numbers_at, prefetch, spread_line, store
from symem.kernels.vectors import load_line as load
from symem.kernels.wide_chain import LANES, SUMS, count_pairs, propagate
from symem.runtime.chains import upward_downward
from symem.runtime.chains.forest import Forest
from symem.runtime.layout import LOG_ZERO, Array

TILE = 16  # vectors, whose steps overlap in each stage
PRESENT = np.repeat([1.0, 0.0], LANES)
FEWEST_NODES = 8192  # that repay compiling one more kernel
FEWEST_FILLED = 4  # lanes of a vector, on average


class Levels:
    """The ranks, with each level filled up to whole vectors. A filler repeats the last node of its level."""

    def __init__(self, forest: Forest, features: Features, codes: Array, states: int) -> None:
        ends = np.array([len(forest.roots), *(level.stop for level in forest.levels)])
        sizes = np.diff(ends, prepend=0)
        widths = sizes + -sizes % LANES
        self.roots, self.pays = widths[0] // LANES, FEWEST_FILLED * widths.sum() <= LANES * ends[-1]
        if not self.pays:
            return
        counted = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths - ends + sizes, widths)
        rank = np.minimum(counted, np.repeat(ends - 1, widths))
        parent = np.flatnonzero(rank == counted)[forest.above[rank]]
        self.parent = (parent // LANES * LANES * states + parent % LANES).astype(np.uint32)  # in `below`
        self.parent[: widths[0]] = 0
        self.filled = (rank == counted).reshape(-1, LANES).sum(1, np.uint8)
        self.features, codes = features.reordered(forest.node[rank]), codes.take(forest.node[rank], 1)
        self.codes = ((features.count + codes) * rounded_up(states, SUMS)).astype(np.uint32)


@subroutine
def read_features(addresses: Array, first: int, count: int, tile: Any) -> None:
    """(count, F, LANES), of the vectors from `first` on."""
    for f in range(len(addresses)):
        one, other = addresses[f, 0], addresses[f, 1]
        for own in range(count):
            value = load(numbers_at(one), (first + own) * LANES) if one else spread_line(1.0)
            if other:
                value = value * load(numbers_at(other), (first + own) * LANES)
            store(tile, (own * len(addresses) + f) * LANES, value)


@subroutine
def fetch(v: int, ahead: int, size: int, addresses: Array, parent: Array, below: Array) -> None:
    """What a vector that far `ahead` will need. The processor does not foresee reads that come in bursts."""
    for f in range(len(addresses)):
        if addresses[f, 0]:
            prefetch(numbers_at(addresses[f, 0]), (v + ahead) * LANES)
    prefetch(parent, (v + ahead) * LANES)
    for j in range(0, size, LANES):
        prefetch(below, (v + ahead) * size + j)
        prefetch(below, np.intp(parent[np.uintp(v * LANES)]) + ahead * size + j)


@subroutine
def ascend(states: int, first: int, count: int, tree: Any, tables: Any, space: Any, logs: Array) -> None:
    """`logs` gains each node's part of the log normaliser."""
    (parent, filled, roots, codes, addresses), (below, features, emission, message, totals) = tree, space
    lines, size = len(addresses), states * LANES
    later = (first + count) * LANES  # the nodes from here on have made their parents ready
    ready = np.intp(parent[later]) & -LANES if later < len(parent) else len(below)
    fill(below[np.intp(parent[first * LANES]) & -LANES : ready], 1.0)
    for own in range(count):
        propagate(lines, states, features, own * lines * LANES, tables[2], message)
        for line in range(len(codes)):
            places = shifted(codes[line, (first + own) * LANES :], 0)
            for j in range(states):
                store(message, j * LANES, load(message, j * LANES) + gather(tables[2], shifted(places, j)))
        peak, present = spread_line(LOG_ZERO), load(PRESENT, LANES - np.intp(filled[first + own]))
        for j in range(0, size, LANES):
            peak = larger_of(peak, load(message, j))
        for j in range(0, size, LANES):
            store(emission, own * size + j, load(message, j) - peak)
        store(logs, own * LANES, load(logs, own * LANES) + peak * present)
    for at in range(0, count * size, LANES):
        store(emission, at, exp(load(emission, at)))
    for own in range(count - 1, -1, -1):
        v, total = first + own, spread_line(0.0)
        fetch(v, -2 * TILE, size, addresses, parent, below)
        for j in range(0, size, LANES):
            store(message, j, load(emission, own * size + j) * load(below, v * size + j))
            total = total + load(message, j)
        scale, present = 1.0 / total, load(PRESENT, LANES - np.intp(filled[v]))
        for j in range(0, size, LANES):
            store(below, v * size + j, load(message, j) * scale)
        store(totals, own * LANES, total * present + (1.0 - present))
        propagate(states, states, below, v * size, tables[1], message)
        for lane in range(filled[v] if v >= roots else 0):
            place = np.intp(parent[np.uintp(v * LANES + lane)])
            for i in range(0, size, LANES):
                store(below, place + i, item(below, place + i) * item(message, i + lane))
    for t in range(count * LANES):
        store(logs, t, item(logs, t) + log(item(totals, t)))


@subroutine
def descend(states: int, first: int, count: int, tree: Any, tables: Any, space: Any, sums: Any) -> None:
    (parent, filled, roots, codes, addresses), (below, features, beta, message, ratio) = tree, space
    lines, size, (pairs, totals, counts) = len(addresses), states * LANES, sums
    for own in range(count):
        v, at = first + own, own * size
        fetch(v, 2 * TILE, size, addresses, parent, below)
        present = load(PRESENT, LANES - np.intp(filled[v]))
        for j in range(0, size, LANES):
            store(beta, at + j, load(below, v * size + j))
            store(ratio, at + j, spread_line(0.0))
            store(message, j, present)
        if v >= roots:
            above = shifted(parent[v * LANES :], 0)
            propagate(states, states, beta, at, tables[1], message)
            for i in range(0, size, LANES):
                store(ratio, at + i, gather(below, shifted(above, i)) * present / load(message, i))
            propagate(states, states, ratio, at, tables[0], message)
        for j in range(0, size, LANES):
            store(below, v * size + j, load(beta, at + j) * load(message, j))
    count_pairs(states, states, count, (ratio, 0), (beta, 0), pairs)
    count_pairs(lines, states, count, (features, 0), (below, first * size), totals)
    for line in range(len(codes)):
        for v in range(first, first + count):
            for lane, place in enumerate(shifted(codes[line, v * LANES :], 0)):
                for j in range(states):
                    gamma = item(below, v * size + j * LANES + lane)
                    store(counts, place + j, item(counts, place + j) + gamma)


@cache
def levels_kernel(fixed_states: int) -> Kernel:
    def pass_levels(
        addresses: Array,  # (F, 2), as in `kernels.sweep`
        codes: Array,  # (lines, nodes): places in `coefficients`
        coefficients: Array,  # (F + indicators + 1, P)
        transition: Array,  # (2, S, P), and its transpose
        parent: Array,
        filled: Array,
        roots: int,
        below: Array,
        work: Array,  # (4, TILE * (F + S) * LANES)
        logs: Array,  # (TILE * LANES,), the first of the outputs, which are flat and start as zeros
        pairs: Array,  # (S, P, LANES): ξ without its factor of `transition`
        totals: Array,  # (F, P, LANES)
        counts: Array,  # like `coefficients`, for the indicators
    ) -> None:
        states, tables = fixed_states or transition.shape[1], (transition[0], transition[1], coefficients)
        tree = borrow(parent), borrow(filled), roots, borrow(codes), borrow(addresses)
        space = borrow(below), borrow(work[0]), borrow(work[1]), borrow(work[2]), borrow(work[3])
        for first in range((len(filled) - 1) // TILE * TILE, -1, -TILE):
            count = min(TILE, len(filled) - first)
            read_features(addresses, first, count, space[1])
            ascend(states, first, count, tree, tables, space, logs)
        for first in range(0, len(filled), TILE):
            count = min(TILE, len(filled) - first)
            read_features(addresses, first, count, space[1])
            descend(states, first, count, tree, tables, space, (pairs, totals, counts))

    pass_levels.__name__ += f"_{fixed_states}"
    scores = reads(2, types.intp), reads(2, types.uint32), reads(2), reads(3)
    tree = reads(1, types.uint32), reads(1, types.uint8), types.intp
    return Kernel(pass_levels, (*scores, *tree, writes(1), writes(2), *[writes(1)] * 4))


def forest_totals(
    coefficients: Array, features: Any, transition: Array, forest: Forest
) -> tuple[float, Array, Array]:
    """As `runtime.chains.upward_downward.forest_totals`."""
    states, nodes = len(coefficients), len(forest.node)
    logs = np.broadcast_to(transition, (states, states, 1))[..., 0]
    logs = logs - (highest := logs.max())
    coded = features if isinstance(features, Coded) else Coded(features, np.empty((0, nodes), np.intp), 0)
    if (
        logs.min() * (forest.most_children + 1) > SAFE_LOG_PRODUCT
        and FEWEST_NODES <= nodes < (1 << 30) // states - coded.count
        and isinstance(dense := coded.dense, Features)
        and (levels := dense.once(Levels, forest, dense, coded.places, states)).pays
    ):
        tables, width = wide_chain.padded_both_ways(np.exp(logs)), rounded_up(states, SUMS)
        table, counts = np.zeros((2, coded.count + 1, width))  # the last line is for rows without a code
        table[:-1, :states], tree = coefficients.T, (levels.parent, levels.filled, levels.roots)
        sums = [zero_lines(size, LANES).ravel() for size in (TILE, states * width, dense.count * width)]
        below = zero_lines(1, len(levels.parent) * states, np.empty)[0]
        space, (parts, pairs, totals) = (below, zero_lines(4, TILE * (dense.count + states) * LANES)), sums
        kernel = levels_kernel(wide_chain.unrolled(states))
        kernel(levels.features.addresses, levels.codes, table, tables, *tree, *space, *sums, counts.ravel())
        counts[: dense.count] = totals.reshape(dense.count, -1, LANES).sum(-1)
        if np.isfinite(loglik := parts.sum() + highest * (nodes - len(forest.roots))):
            return loglik, counts.T[:states, :-1], wide_chain.added_lanes(pairs, tables)
    return unwrap(upward_downward.forest_totals)(coefficients, features, transition, forest)
