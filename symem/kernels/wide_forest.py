"""A stand-in for `forest_totals` that takes eight nodes of a level at once, each in one lane of a vector.

The features are kept in the order of the ranks, so no node is far from its parent's neighbours. `below`,
(vectors, S, LANES), holds first the product of the messages from a node's children, then β, and then γ.
"""

from functools import cache
from inspect import unwrap
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import Kernel, reads, subroutine, writes
from symem.kernels.elementary import exp, log
from symem.kernels.features import Features, scores_of, totals_of
from symem.kernels.forest import SAFE_LOG_PRODUCT
from symem.kernels.memory import zero_lines
from symem.kernels.scalars import shifted
from symem.kernels.table import fill
from symem.kernels.vectors import borrow, gather, item, larger_of, spread_line, store
from symem.kernels.vectors import load_line as load
from symem.kernels.wide_chain import (
    LANES,
    added_lanes,
    count_pairs,
    padded_both_ways,
    propagate,
    unrolled,
)
from symem.runtime.chains import upward_downward
from symem.runtime.chains.forest import Forest
from symem.runtime.layout import LOG_ZERO, Array

RUN_CELLS = 130_000  # scores that are at hand together. A power of 2 would collide in the cache
PRESENT = np.repeat([1.0, 0.0], LANES)
FEWEST_NODES = 8192  # that repay compiling one more kernel
FEWEST_FILLED = 4  # lanes of a vector, on average


class Levels:
    """The ranks, with each level filled up to whole vectors. A filler repeats the last node of its level."""

    def __init__(self, forest: Forest, features: Features, states: int) -> None:
        ends = np.array([len(forest.roots), *(level.stop for level in forest.levels)])
        sizes = np.diff(ends, prepend=0)
        widths = sizes + -sizes % LANES
        self.roots, self.runs = widths[0] // LANES, list[tuple[int, Features]]()
        if FEWEST_FILLED * widths.sum() > LANES * ends[-1]:
            return
        counted = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths - ends + sizes, widths)
        rank = np.minimum(counted, np.repeat(ends - 1, widths))
        parent = np.flatnonzero(rank == counted)[forest.above[rank]]
        self.parent = (parent // LANES * LANES * states + parent % LANES).astype(np.uint32)  # in `below`
        self.parent[: widths[0]] = 0
        self.filled = (rank == counted).reshape(-1, LANES).sum(1, np.uint8)
        features, rows = (
            features.reordered(forest.node[rank]),
            max(RUN_CELLS // states // LANES**2, 1) * LANES**2,
        )
        self.runs = [
            (at // LANES, features.of_rows(slice(at, at + rows))) for at in range(0, len(rank), rows)
        ]


@subroutine
def ascend(
    states: int, first: int, scores: Array, tree: Any, matrix: Array, below: Array, space: Array
) -> None:
    """Of the vectors from `first` on. `scores[0]` gets each node's part of the log normaliser."""
    (parent, filled, roots), size, rows = tree, states * LANES, scores.shape[1]
    message, totals = space[0], space[1]
    later = first * LANES + rows  # the nodes from here on have been taken, and have made their parents ready
    ready = np.intp(parent[later]) & -LANES if later < len(parent) else len(below)
    fill(below[np.intp(parent[first * LANES]) & -LANES : ready], 1.0)
    for own in range(rows // LANES - 1, -1, -1):
        v, column = first + own, own * LANES
        peak, total = spread_line(LOG_ZERO), spread_line(0.0)
        for j in range(states):
            peak = larger_of(peak, load(scores, j * rows + column))
        for j in range(states):
            beta = exp(load(scores, j * rows + column) - peak) * load(below, v * size + j * LANES)
            store(below, v * size + j * LANES, beta)
            total = total + beta
        scale = 1.0 / total
        for j in range(v * size, (v + 1) * size, LANES):
            store(below, j, load(below, j) * scale)
        store(scores, column, peak)
        store(totals, column, total)
        for lane in range(column + filled[v], column + LANES):
            scores[0, lane], totals[lane] = 0.0, 1.0
        propagate(states, below, v * size, matrix, message)
        for lane in range(filled[v] if v >= roots else 0):
            at = np.intp(parent[np.uintp(v * LANES + lane)])
            for i in range(states):
                store(below, at + i * LANES, item(below, at + i * LANES) * item(message, i * LANES + lane))
    for t in range(rows):
        store(scores, t, item(scores, t) + log(item(totals, t)))


@subroutine
def descend(
    states: int,
    first: int,
    posterior: Array,
    tree: Any,
    tables: Any,
    below: Array,
    space: Array,
    pairs: Array,
) -> None:
    (parent, filled, roots), size, rows = tree, states * LANES, posterior.shape[1]
    message, ratio, beta = space[0], space[1], space[2]
    for own in range(rows // LANES):
        v, at = first + own, own % LANES * size
        present = load(PRESENT, LANES - np.intp(filled[v]))
        for j in range(0, size, LANES):
            store(beta, at + j, load(below, v * size + j))
            store(ratio, at + j, spread_line(0.0))
            store(message, j, present)
        if v >= roots:
            above = shifted(parent[v * LANES :], 0)
            propagate(states, beta, at, tables[1], message)
            for i in range(0, size, LANES):
                store(ratio, at + i, gather(below, shifted(above, i)) * present / load(message, i))
            propagate(states, ratio, at, tables[0], message)
        for j in range(states):
            gamma = load(beta, at + j * LANES) * load(message, j * LANES)
            store(below, v * size + j * LANES, gamma)
            store(posterior, j * rows + own * LANES, gamma)
        if own % LANES == LANES - 1 or own == rows // LANES - 1:
            count_pairs(states, own % LANES + 1, (ratio, 0), (beta, 0), pairs)


@cache
def levels_kernel(fixed_states: int) -> Kernel:
    def pass_levels(
        table: Array,  # (S, nodes): their scores going up, and room for their posteriors going down
        first: int,  # vector
        is_upward: bool,
        parent: Array,
        filled: Array,
        roots: int,
        transition: Array,  # (2, S, P), and its transpose
        below: Array,
        space: Array,  # (3, nodes or LANES * S * LANES)
        pairs: Array,  # (S, P, LANES), flat. It gains ξ without its factor of `transition`
    ) -> None:
        states, tree = fixed_states or len(table), (borrow(parent), borrow(filled), roots)
        if is_upward:
            ascend(states, first, table, tree, transition[1], below, space)
        else:
            descend(states, first, table, tree, (transition[0], transition[1]), below, space, pairs)

    pass_levels.__name__ += f"_{fixed_states}"
    tree = reads(1, types.uint32), reads(1, types.uint8), types.intp
    return Kernel(
        pass_levels, (writes(2), types.intp, types.boolean, *tree, reads(3), writes(1), writes(2), writes(1))
    )


def forest_totals(
    coefficients: Array, features: Any, transition: Array, forest: Forest
) -> tuple[float, Array, Array]:
    """As `runtime.chains.upward_downward.forest_totals`."""
    states, nodes = len(coefficients), len(forest.node)
    logs = np.broadcast_to(transition, (states, states, 1))[..., 0]
    logs = logs - (highest := logs.max())
    is_safe = (
        logs.min() * (forest.most_children + 1) > SAFE_LOG_PRODUCT
        and FEWEST_NODES <= nodes < (1 << 30) // states
    )
    if (
        is_safe
        and isinstance(features, Features)
        and (levels := features.once(Levels, forest, features, states)).runs
    ):
        tables, kernel = padded_both_ways(np.exp(logs)), levels_kernel(unrolled(states))
        below, pairs = (
            zero_lines(1, len(levels.parent) * states, np.empty)[0],
            np.zeros(tables[0].size * LANES),
        )
        space = zero_lines(3, levels.runs[0][1].rows + (states + 1) * LANES**2)
        rest = levels.parent, levels.filled, levels.roots, tables, below, space, pairs
        loglik, totals = highest * (nodes - len(forest.roots)), np.zeros(coefficients.shape)
        for first, own in reversed(levels.runs):
            kernel(scores := scores_of(coefficients, own), first, True, *rest)
            loglik += scores[0].sum()
        for first, own in levels.runs:
            kernel(posterior := np.empty((states, own.rows)), first, False, *rest)
            totals += totals_of(posterior, own)
        if np.isfinite(loglik):
            return loglik, totals, added_lanes(pairs, tables)
    return unwrap(upward_downward.forest_totals)(coefficients, features, transition, forest)
