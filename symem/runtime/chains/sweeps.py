"""Recursions over the graph of a chain's possible moves, in log space, where nothing underflows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symem.runtime.arrays import row_slabs, sums_by_place
from symem.runtime.chains.lanes import Lanes, reversed_position, sequence_bounds
from symem.runtime.chains.log_chain import below_peak
from symem.runtime.chains.moves import MoveGraph
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import LOG_UNDERFLOW, normalise


class Walk(NamedTuple):
    """One problem, with S states and T rows. States with the same emission share one of M classes."""

    graph: MoveGraph
    score: Array  # of each move
    first: Array  # (S,), the score of a sequence's first state
    emission: Array  # (M, T)
    classes: Array  # (S,)
    position: Array  # (T,)
    is_spare: bool = False  # smoothing may overwrite the emission

    def at_rows(self, rows: Array) -> Walk:
        return self._replace(emission=self.emission[:, rows], position=self.position[rows])

    def seen(self, arrived: Array, rows: Array | slice) -> Array:
        """The scores (S, rows) of the states in `arrived`, with their emissions less the peak of those."""
        return arrived[rows, self.graph.hubs :].T + below_peak(self.emission[:, rows], 0)[self.classes]

    def by_class(self, probability: Array) -> Array:
        return sums_by_place(probability.T, self.classes, len(self.emission)).T

    @property
    def slabs(self) -> list[Array]:
        rows = np.arange(len(self.position))
        return [rows[slab] for slab in row_slabs(len(rows), len(self.score) + len(self.graph.level))]


# Log totals (T,), posteriors (M, T), and the weighted counts of each move and of each first state.
SmoothedWalk = tuple[Array, Array, Array, Array]


def stacked_results(found: list[SmoothedWalk]) -> list[Array]:
    """Each of the arrays, with a first axis for the problems."""
    return [np.stack(parts) if len(parts) > 1 else parts[0][None] for parts in zip(*found, strict=True)]


@replaceable
def log_sweep(walk: Walk, best: bool) -> tuple[Array, Array]:
    """What the earlier rows say of each row's hubs and states, (T, hubs + S).

    The row before has a peak of 0. With `best`, only the best path to each counts, and the second array has
    that path's earlier state.
    """
    graph, states, position = walk.graph, walk.graph.states, walk.position
    arrived = np.full((len(position), graph.hubs + states), LOG_ZERO)
    arrived[position == 0, graph.hubs :] = walk.first
    origins = np.zeros((len(position) * best, arrived.shape[1]), np.int32)
    stages = [
        (graph.source[moves], walk.score[moves, None], *np.unique(graph.target[moves], True, True))
        for moves in graph.stages
    ]
    lanes = Lanes(position, len(position))
    for rows in (lanes.row[columns] for columns in lanes.columns[1:]):
        nodes = np.vstack([below_peak(walk.seen(arrived, rows - 1), 0), arrived[rows].T])
        origin = np.indices(nodes.shape)[0] % states if best else nodes
        for source, score, targets, firsts, owner in stages:
            terms = nodes[source] + score
            nodes[targets] = peak = np.maximum(np.maximum.reduceat(terms, firsts), LOG_ZERO)
            if best:
                origin[targets] = np.minimum.reduceat(
                    np.where(terms < peak[owner], states - 1, origin[source]), firsts
                )
            else:
                nodes[targets] += np.log(
                    np.add.reduceat(np.exp(np.maximum(terms - peak[owner], LOG_UNDERFLOW)), firsts)
                )
        arrived[rows] = nodes[states:].T
        if best:
            origins[rows] = origin[states:].T
    return arrived, origins


def filter_walk(walk: Walk) -> tuple[Array, Array, Array]:
    """Each row's log score given those before it, its filtered classes (M, T), and the sweep."""
    arrived, _ = log_sweep(walk, False)
    filtered, (total, peak) = np.empty(walk.emission.shape), np.empty((2, len(arrived)))
    for rows in walk.slabs:
        peak[rows] = (scores := walk.seen(arrived, rows)).max(0, initial=LOG_ZERO)
        probability, total[rows] = normalise(scores)
        filtered[:, rows] = walk.by_class(probability)
    earlier = np.where(walk.position > 0, np.roll(total - peak, 1), 0.0)
    return total - earlier + walk.emission.max(0, initial=LOG_ZERO), filtered, arrived


def smooth_walk_in_logs(walk: Walk, weight: Array) -> SmoothedWalk:
    graph, hubs = walk.graph, walk.graph.hubs
    log_total, posterior, forward = filter_walk(walk)
    back = Walk(
        graph.backwards,
        walk.score,
        0 * walk.first,
        walk.emission[:, ::-1],
        walk.classes,
        reversed_position(walk.position),
    )
    backward, _ = log_sweep(back, False)
    backward, counts, firsts = backward[::-1], np.zeros(len(walk.score)), np.zeros(graph.states)
    for rows in walk.slabs:
        after, is_first = below_peak(walk.seen(backward, rows), 0), walk.position[rows] == 0
        gamma, total = normalise(forward[rows, hubs:].T + after)
        posterior[:, rows] = walk.by_class(gamma)
        firsts += gamma @ (weight[rows] * is_first)
        before = np.vstack([below_peak(walk.seen(forward, rows - 1), 0), forward[rows, :hubs].T])
        after = np.vstack([backward[rows - 1, :hubs].T, after]) - total
        shares = before[graph.source] + walk.score[:, None] + after[graph.target - graph.states]
        counts += np.exp(np.minimum(shares[:, ~is_first], 0.0)) @ weight[rows[~is_first]]
    return log_total, posterior, counts, firsts


def best_walk(walk: Walk) -> Array:
    """The most probable state at each row."""
    arrived, origins = log_sweep(walk, True)
    path, ends = np.empty(len(arrived), np.intp), sequence_bounds(walk.position)[1:] - 1
    path[ends] = walk.seen(arrived, ends).argmax(0)
    origins = origins[:, walk.graph.hubs :]
    for row in np.flatnonzero(walk.position)[::-1].tolist():
        path[row - 1] = origins[row, path[row]]
    return path
