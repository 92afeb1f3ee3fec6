"""The moves that coupled chains can make in one step, listed one latent at a time.

A step draws its latents in turn. A layer lists the partial moves after one more draw, by the values that
still matter: those drawn so far, and the earlier step's values that a later draw reads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.layout import Array, PastLimit

MOST_MOVES = 1 << 26


@dataclass(eq=False)
class MoveLayer:
    """`values` is (variables, moves). Moves that agree on what still matters meet at one node."""

    values: Array
    source: Array  # the node that each move leaves
    arrival: Array  # the node that each move of the `earlier` layer reaches
    earlier: MoveLayer | None = None

    def __len__(self) -> int:
        return self.values.shape[1]

    def then(self, kept: tuple[int, ...], size: int, only: ArrayLike = np.nan) -> MoveLayer:
        """Keeps those variables, and draws one of `size` values, or the `only` one where that is not NaN."""
        return next_layer(self, kept, size, np.broadcast_to(np.asarray(only, float), len(self)).tobytes())

    @property
    def all(self) -> list[MoveLayer]:
        """From the first draw to this one."""
        return [*self.earlier.all, self] if self.earlier else []


def refuse_many_moves(count: int) -> None:
    if count > MOST_MOVES:
        raise PastLimit(
            f"One step of the chain has {count:,} possible moves, which is past the limit of {MOST_MOVES:,}. "
            "Use fewer states, or rule moves out with a Point."
        )


@lru_cache(maxsize=4)
def every_state(sizes: tuple[int, ...]) -> MoveLayer:
    """The joint values of the earlier step."""
    refuse_many_moves(math.prod(sizes))
    return MoveLayer(np.indices(sizes).reshape(len(sizes), -1), *np.empty((2, 0), np.intp))


@lru_cache(maxsize=32)
def next_layer(layer: MoveLayer, kept: tuple[int, ...], size: int, only: bytes) -> MoveLayer:
    values, keys = layer.values[list(kept)], np.zeros(len(layer), np.intp)
    for row in values:
        keys = np.unique(keys * (row.max(initial=0) + 1) + row, return_inverse=True)[1]
    examples = np.unique(keys, return_index=True)[1]
    pinned = np.frombuffer(only)[examples]
    is_free, is_valid = np.isnan(pinned), (pinned >= 0) & (pinned < size) & (pinned == np.floor(pinned))
    counts = np.where(is_free, size, is_valid)
    refuse_many_moves(counts.sum())
    source = np.repeat(np.arange(len(counts)), counts)
    drawn = np.where(is_free[source], places_in_runs(counts), pinned[source]).astype(np.intp)
    return MoveLayer(np.vstack([values[:, examples[source]], drawn]), source, keys, layer)


def places_in_runs(counts: Array) -> Array:
    """0, 1, ... up to each of the counts in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


@dataclass(eq=False)
class MoveGraph:
    """The nodes are the S states of the earlier step, then some hubs, then the S states of this step.

    Many moves may pass through a hub, and share their cost there. A move leads to a node of a higher `level`.
    """

    states: int
    level: Array  # (nodes,)
    source: Array  # (moves,)
    target: Array

    @property
    def hubs(self) -> int:
        return len(self.level) - 2 * self.states

    @cached_property
    def stages(self) -> list[Array]:
        """The moves into each level, in the order of their targets."""
        order = np.lexsort((self.target, self.level[self.target]))
        cuts = np.flatnonzero(np.diff(self.level[self.target[order]])) + 1
        return np.split(order, cuts) if len(order) else []

    @cached_property
    def backwards(self) -> MoveGraph:
        own, last = np.arange(self.states), self.states + self.hubs
        swapped = np.concatenate([own + last, np.arange(self.states, last), own])
        return MoveGraph(self.states, -self.level[swapped], swapped[self.target], swapped[self.source])


@lru_cache(maxsize=8)
def graph_of(
    last: MoveLayer, columns: tuple[int, ...], sizes: tuple[int, ...], impossible: bytes, has_hubs: bool
) -> tuple[MoveGraph, Array]:
    """The graph, and the parts (layers, moves) of each of its moves: a place among all layers' moves, or -1.

    Those `columns` of the last layer, of those `sizes`, are the state. A node becomes a hub only if joining
    the moves into it with those out of it would make more of them.
    """
    layers, level, first = last.all, [np.zeros(math.prod(sizes), int)], 0
    is_possible = ~np.frombuffer(impossible, bool) if impossible else np.ones(sum(map(len, layers)), bool)
    # Each open move has its source, and its parts so far. It `ends` in a move of the latest layer.
    ends = np.arange(len(level[0]))
    open_moves, done = np.vstack([ends, np.full((len(layers), len(ends)), -1)]), []
    for depth, layer in enumerate(layers, 1):
        onward = np.flatnonzero(is_possible[first : first + len(layer)])
        node, count = layer.arrival[ends], layer.arrival.max(initial=0) + 1
        into, out = np.bincount(node, minlength=count), np.bincount(layer.source[onward], minlength=count)
        is_hub = (into * out > into + out) & has_hubs
        number, closed = sum(map(len, level)) + np.cumsum(is_hub) - 1, is_hub[node]
        done.append(np.vstack([number[node[closed]], open_moves[:, closed]]))
        level.append(np.full(is_hub.sum(), depth))
        from_hubs = np.vstack([number[is_hub], np.full((len(layers), is_hub.sum()), -1)])
        open_moves = np.hstack([open_moves[:, ~closed], from_hubs])
        node = np.append(node[~closed], np.flatnonzero(is_hub))
        ends = onward[np.repeat((np.cumsum(out) - out)[node], out[node]) + places_in_runs(out[node])]
        open_moves = open_moves.repeat(out[node], 1)
        open_moves[depth], first = first + ends, first + len(layer)
    arrivals = sum(map(len, level)) + np.ravel_multi_index(tuple(last.values[list(columns)][:, ends]), sizes)
    moves = np.hstack([*done, np.vstack([arrivals, open_moves])])
    levels = np.concatenate([*level, level[0] + len(level)])
    return MoveGraph(len(level[0]), levels, moves[1], moves[0]), moves[2:]
