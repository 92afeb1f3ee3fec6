"""Sequences side by side, so that one array operation takes a step in all of them.

A long sequence is cut into pieces, each with a lane of its own. In the packed order, the first steps of
all lanes come first, then the second steps, and so on. The longest lanes lead, so those still running
at any step are the first few.
"""

from __future__ import annotations

import math
import weakref
from functools import cached_property
from itertools import pairwise

import numpy as np

from symem.runtime.arrays import SLAB_CELLS
from symem.runtime.layout import Array

STEP_CELLS = 8_000  # numbers that NumPy works through in the time that one step of a Python loop takes


class Lanes:
    """The packed order of rows whose places in their sequences are `position`, in pieces of up to `span`."""

    def __init__(self, position: Array, span: int) -> None:
        starts = np.flatnonzero(position // span * span == position)  # twice as fast as %
        lengths = np.diff(starts, append=len(position))
        self.piece = np.argsort(-lengths, kind="stable")  # of each lane
        self.lane = np.argsort(self.piece)  # of each piece
        self.piece_position = position[starts] // span
        self.there_and_back = np.append(self.piece_position, reversed_position(self.piece_position))
        self.is_cut = bool(self.piece_position.any())
        self.opens = self.piece_position[self.piece] == 0  # whether a lane starts a sequence
        self.first_row, self.length = starts[self.piece], lengths[self.piece]  # of each lane
        self.last_row = self.first_row + self.length - 1

        widths = len(lengths) - np.cumsum(np.bincount(lengths))  # at each step, and then 0
        self.offsets = np.cumsum(widths) - widths
        self.columns = [slice(*ends) for ends in pairwise(self.offsets.tolist())]  # of each step
        self.stages = list(pairwise([0, *np.unique(lengths).tolist()]))  # runs of steps with the same lanes

    @cached_property
    def column(self) -> Array:
        """Of each row."""
        lane = np.repeat(self.lane, self.length[self.lane])
        return self.offsets[np.arange(len(lane)) - self.first_row[lane]] + lane

    @cached_property
    def row(self) -> Array:
        """Of each column."""
        row = np.empty_like(self.column)
        row[self.column] = np.arange(len(row))
        return row

    def pack(self, values: Array) -> Array:
        """A copy with the last axis in packed order. If that has length 1, it serves every step."""
        return values.copy() if values.shape[-1] == 1 else values.take(self.row, -1, mode="wrap")

    def join(self, steps: list[Array]) -> Array:
        """From an array for each step to the order of the rows."""
        return np.concatenate(steps, -1).take(self.column, -1, mode="wrap")

    def by_stage(self, space: Array) -> list[Array]:
        """Share out the memory of (..., rows), as a contiguous array (steps, ..., lanes) for each stage."""
        shape, starts = space.shape[:-1], (self.offsets * math.prod(space.shape[:-1])).tolist()
        return [space.ravel()[starts[a] : starts[b]].reshape(b - a, *shape, -1) for a, b in self.stages]

    def by_step(self, space: Array) -> list[Array]:
        """The same memory as an array for each step, on which NumPy works twice as fast as on a view."""
        return [step for stage in self.by_stage(space) for step in stage]


KNOWN_LANES: dict[tuple[int, int], Lanes] = {}


def choose_span(rows: int, longest: int, cells: int, cells_if_cut: int) -> int:
    """The length of a piece, for work on `cells` numbers a row, and on more if sequences are cut."""
    span = (
        max(int((rows * longest) ** 0.22), rows * cells // SLAB_CELLS, 2) | 1
    )  # even strides collide in the cache
    return span if (longest - 2 * span - 16) * STEP_CELLS > rows * cells_if_cut else longest


def lanes_for(position: Array, cells: int, cells_if_cut: int) -> Lanes:
    """The lanes are remembered for as long as `position` lives."""
    span = choose_span(len(position), int(position.max()) + 1, cells, cells_if_cut)
    key = id(position), span
    if key not in KNOWN_LANES:
        KNOWN_LANES[key] = Lanes(position, span)
        weakref.finalize(position, KNOWN_LANES.pop, key, None)
    return KNOWN_LANES[key]


def at_steps(transition: Array, steps: slice | Array) -> Array:
    """Select along the last axis, unless it has length 1 and so serves every step."""
    return transition if transition.shape[-1] == 1 else transition[..., steps]


def sequence_bounds(position: Array) -> Array:
    """The first row of each sequence, and then the number of rows."""
    return np.append(np.flatnonzero(position == 0), len(position))


def reversed_position(position: Array) -> Array:
    """The `position` of the rows when they are read from last to first."""
    lengths = np.diff(sequence_bounds(position))
    return (np.repeat(lengths - 1, lengths) - position)[::-1].copy()
