"""The posterior of coupled finite chains, at the cost of the moves that they can make."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symem.runtime.chains.chain import Chain
from symem.runtime.chains.moves import MoveLayer, graph_of
from symem.runtime.chains.scaled_chain import smooth_chain
from symem.runtime.chains.sweeps import (
    SmoothedWalk,
    Walk,
    best_walk,
    filter_walk,
    smooth_walk_in_logs,
    stacked_results,
)
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO, Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import normalise

SQUARE_CELLS_A_MOVE = 100  # of a full matrix, which NumPy multiplies in the time of one move in log space
LARGEST_SQUARE = 256


@replaceable
def walk_cost(walk: Walk, sizes: tuple[int, ...], emitting: tuple[int, ...]) -> float:
    """Of one step, in the cells of a full matrix of transitions that take as long."""
    return SQUARE_CELLS_A_MOVE * len(walk.score)


@replaceable
def smooth_walk(walk: Walk, weight: Array, sizes: tuple[int, ...], emitting: tuple[int, ...]) -> SmoothedWalk:
    """No move has a score above 0. A state has axes of those `sizes`, and its class the `emitting` ones."""
    return smooth_walk_in_logs(walk, weight)


def smooth_as_square(walk: Walk, weight: Array | None) -> SmoothedWalk:
    """For a graph with no hubs, and so few states that their full matrix is faster."""
    states, starts = walk.graph.states, np.flatnonzero(walk.position == 0)
    cells, emission = (walk.graph.source, walk.graph.target - states), walk.emission[walk.classes]
    transition = np.full((states, states), LOG_ZERO)
    np.logaddexp.at(transition, cells, walk.score)  # several moves may join the same two states
    emission[:, starts] += walk.first[:, None]
    (log_total,), (gamma,), count = smooth_chain(emission[None], transition[None, ..., None], walk.position)
    firsts = gamma[:, starts].sum(1) if weight is None else gamma[:, starts] @ weight[starts]
    posterior = gamma if len(walk.emission) == states else np.eye(len(walk.emission))[:, walk.classes] @ gamma
    pairs = count(None if weight is None else weight[None])[0, ..., 0]
    return log_total, posterior, pairs[cells] * np.exp(walk.score - transition[cells]), firsts


class SparseChain(Chain):
    """Like `Chain`, but `emission` and `posterior` have axes for only the `emitting` chains.

    `first` scores the first step, (*values, *context). `scores` has (*context, moves) for each layer up to
    `last`. All of these broadcast. The state leaves out the `transient` latents, which neither the data nor
    the next step reads. If it `only_smooths`, and counts nothing, `emission` may be overwritten.
    """

    def __init__(
        self,
        emission: Array,
        first: Array,
        last: MoveLayer,
        scores: Sequence[Array],
        position: Array,
        sizes: tuple[int, ...],
        emitting: tuple[int, ...],
        transient: tuple[int, ...] = (),
        only_smooths: bool = False,
    ) -> None:
        super().__init__(emission, position, len(emitting))
        self.only_smooths = only_smooths
        carried = [axis for axis in range(len(sizes)) if axis not in transient]
        self.state_sizes, self.emitting = (
            tuple(sizes[axis] for axis in carried),
            tuple(map(carried.index, emitting)),
        )
        self.layers, self.columns = last.all, tuple(axis - len(sizes) for axis in carried)
        full = [
            np.broadcast_to(np.asarray(score, float), (*self.context, len(layer)))
            for score, layer in zip(scores, self.layers, strict=True)
        ]
        full = [score.reshape(len(self.emission), -1) for score in full]
        peaks = [score.max(1, keepdims=True, initial=LOG_ZERO) for score in full]
        self.peak = np.hstack(peaks).sum(1, keepdims=True)
        self.scores = np.hstack([*map(np.subtract, full, peaks), 0 * self.peak])  # the last is of no part
        first = np.moveaxis(np.broadcast_to(first, sizes + self.context), transient, range(len(transient)))
        shares, self.first = normalise(
            first.reshape(-1, math.prod(self.state_sizes), len(self.emission)).copy()
        )
        self.first_shares, self.transient = shares.reshape(first.shape), transient
        lengths = [sizes[axis] if axis in emitting else 1 for axis in carried]
        self.classes = np.broadcast_to(
            np.arange(math.prod(lengths)).reshape(lengths), self.state_sizes
        ).ravel()
        impossible = (self.scores[:, :-1] < IMPOSSIBLE).all(0)
        self.impossible = impossible.tobytes() if 2 * impossible.sum() > impossible.size else b""
        states, cost = len(self.classes), walk_cost(self.walks()[0], self.state_sizes, self.emitting)
        self.is_square = states <= LARGEST_SQUARE and states**2 <= cost
        log_total, posterior, *self.unweighted = self.smoothed(None)
        self.log_total = self.in_declared_axes(self.with_peak(log_total))
        self.posterior = self.in_declared_axes(posterior, self.sizes)

    def walks(self, has_hubs: bool = True) -> list[Walk]:
        graph, parts = graph_of(self.layers[-1], self.columns, self.state_sizes, self.impossible, has_hubs)
        problems = zip(self.scores[:, parts].sum(1), self.first.T, self.emission, strict=True)
        return [Walk(graph, *own, self.classes, self.position, self.only_smooths) for own in problems]

    def with_peak(self, log_total: Array) -> Array:
        return log_total + np.where(self.position > 0, self.peak, 0.0)

    def smoothed(self, weights: Array | None) -> list[Array]:
        found = []
        for number, walk in enumerate(self.walks(not self.is_square)):
            weight = None if weights is None else weights[number]
            if self.is_square:
                found.append(smooth_as_square(walk, weight))
            else:
                weight = np.ones(len(self.position)) if weight is None else weight
                found.append(smooth_walk(walk, weight, self.state_sizes, self.emitting))
        return stacked_results(found)

    def counts(self, weight: Array | None) -> list[Array]:
        """The expected number of first steps in each state, and then of each layer's moves, shaped as scores.

        A weight is constant within a sequence.
        """
        moves, firsts = self.unweighted
        if weight is not None:
            weight = np.broadcast_to(weight, self.log_total.shape).reshape(len(self.emission), -1)
            *_, moves, firsts = self.smoothed(np.array(weight, float))
        _, parts = graph_of(
            self.layers[-1], self.columns, self.state_sizes, self.impossible, not self.is_square
        )
        places, size = parts.ravel() % self.scores.shape[1], self.scores.shape[1]
        totals = np.reshape(
            [np.bincount(places, np.tile(own, len(parts)), size) for own in moves], (*self.context, -1)
        )
        by_layer = np.split(totals, np.cumsum(list(map(len, self.layers))), -1)[:-1]
        firsts = self.first_shares * firsts.T.reshape(self.state_sizes + self.context)
        return [np.moveaxis(firsts, range(len(self.transient)), self.transient), *by_layer]

    def filtered(self) -> Array:
        return self.in_declared_axes(np.stack([filter_walk(walk)[1] for walk in self.walks()]), self.sizes)

    def evidence(self) -> Array:
        return self.in_declared_axes(
            self.with_peak(np.stack([filter_walk(walk)[0] for walk in self.walks()]))
        )

    def best_values(self) -> Array:
        return np.stack([self.classes[best_walk(walk)] for walk in self.walks()])
