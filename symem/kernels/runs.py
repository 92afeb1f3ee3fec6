"""A chain's moves as runs of neighbours in memory, which one loop of vectors takes together."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from symem.kernels.vectors import LONG_WIDTH
from symem.runtime.chains.moves import MoveGraph, places_in_runs
from symem.runtime.layout import Array

# Along a run, the target advances, or the source, or both.
FAN_OUT, FAN_IN, DIAGONAL, SINGLE = range(4)
SHORTEST_RUN = 3


@dataclass(frozen=True)
class Runs:
    """A step's states lie in `rows` rows of `width` places. Either a row or a column has one class.

    Places count from the earlier step's states, past the hubs, to this step's, which are `stride` further on.
    """

    rows: int
    width: int
    stride: int
    by_column: bool
    order: Array  # the classes, in the order of the rows or the columns
    place: Array  # of each state
    table: Array  # (runs, 5): the kind, the first source, target and slot, and the number of slots
    slot: Array  # of each move

    @property
    def slots(self) -> int:
        return int(self.table[:, 4].sum())


def _padded(count: Array | int) -> Array:
    return np.asarray(-(-count // LONG_WIDTH) * LONG_WIDTH)


@lru_cache(maxsize=8)
def runs_of(graph: MoveGraph, sizes: tuple[int, ...], emitting: tuple[int, ...]) -> Runs:
    by_size = sorted(range(len(sizes)), key=sizes.__getitem__)
    by_column = by_size[-1] in emitting
    inner = [axis for axis in by_size if (axis in emitting) == by_column]
    axes = [*(axis for axis in by_size if axis not in inner), *inner]
    length = math.prod(sizes[axis] for axis in inner)
    rows, width = graph.states // length, int(_padded(length))
    places = (np.arange(rows)[:, None] * width + np.arange(length)).reshape([sizes[axis] for axis in axes])
    place, stride = places.transpose(np.argsort(axes)).ravel(), rows * width + int(_padded(graph.hubs))
    classes = np.arange(math.prod(shape := [sizes[axis] for axis in emitting])).reshape(shape)
    order = classes.transpose([emitting.index(axis) for axis in axes if axis in emitting]).ravel()

    nodes = np.concatenate([place, rows * width + np.arange(graph.hubs), stride + place])
    ends = np.stack([graph.level[graph.target], nodes[graph.source], nodes[graph.target]])
    lengths = np.zeros((SINGLE, ends.shape[1]), np.intp)
    for kind in range(SINGLE):
        moves, counts = _in_runs(ends, np.full(ends.shape[1], kind))
        lengths[kind, moves] = counts.repeat(counts)
    kinds = np.where(lengths.max(0) < SHORTEST_RUN, SINGLE, lengths.argmax(0))
    moves, counts = _in_runs(ends, kinds)
    heads = moves[np.cumsum(counts) - counts]
    room = np.where(kinds[heads] == SINGLE, 1, _padded(counts))
    firsts, slot = np.cumsum(room) - room, np.empty(len(moves), np.intp)
    slot[moves] = firsts.repeat(counts) + places_in_runs(counts)
    table = np.stack([kinds[heads], *ends[1:, heads], firsts, room], 1).astype(np.intp)
    return Runs(rows, width, stride, by_column, order, place, table, slot)


def _in_runs(ends: Array, kinds: Array) -> tuple[Array, Array]:
    """The moves, by level and run, and the length of each run."""
    level, source, target = ends
    fixed = np.choose(kinds, [source, target, target - source, np.arange(len(kinds))])
    keys = np.stack([np.where(kinds == FAN_OUT, target, source), fixed, kinds, level])
    moves = np.lexsort(keys)
    follows = (np.diff(keys[:, moves]) == [[1], [0], [0], [0]]).all(0)
    return moves, np.diff(np.flatnonzero(np.concatenate([[True], ~follows, [True]])))[: len(moves)]
