"""Sequences side by side, so that one array operation takes a step in all of them.

A long sequence is cut into pieces, each with a lane of its own. In the packed order, the first steps of
all lanes come first, then the second steps, and so on. The longest lanes lead, so those still running
at any step are the first few.
"""

from __future__ import annotations

import math
import weakref

import numpy as np

from symem.runtime.arrays import SLAB_CELLS
from symem.runtime.layout import Array

STEP_CELLS = 8_000  # numbers that NumPy works through in the time that one step of a Python loop takes


class Lanes:
    """The packed order of rows whose places in their sequences are `position`, in pieces of up to `span`."""

    def __init__(self, position: Array, span: int) -> None:
        step = position % span
        starts = np.flatnonzero(step == 0)
        lengths = np.diff(starts, append=len(position))
        self.piece = np.argsort(-lengths, kind="stable")  # of each lane
        self.lane = np.argsort(self.piece)  # of each piece
        self.piece_position = position[starts] // span
        self.there_and_back = np.append(self.piece_position, reversed_position(self.piece_position))
        self.is_cut = bool(self.piece_position.any())
        self.opens = self.piece_position[self.piece] == 0  # whether a lane starts a sequence

        widths = np.bincount(step)
        offsets = np.cumsum(widths) - widths
        self.column = offsets[step] + np.repeat(self.lane, lengths)  # of each row, in the packed order
        self.row = np.empty_like(self.column)  # of each column
        self.row[self.column] = np.arange(len(position))
        self.columns = list(map(slice, offsets.tolist(), (offsets + widths).tolist()))  # of each step
        self.last_column = self.column[starts + lengths - 1][self.piece]  # of each lane
        going_on = np.append(widths[1:], 0)
        # The lanes that end at a step, from the last step back.
        self.endings = [(s, slice(going_on[s], None)) for s in np.flatnonzero(going_on < widths)[::-1]]

    def allocate(self, shape: tuple[int, ...]) -> list[Array]:
        """A contiguous array (*shape, lanes) for each step. One allocation is far cheaper than many."""
        cells = math.prod(shape)
        space = np.empty(cells * len(self.row))
        return [space[step.start * cells : step.stop * cells].reshape(*shape, -1) for step in self.columns]

    def pack(self, values: Array) -> Array:
        """A copy with the last axis in packed order. If that has length 1, it serves every step."""
        return values.copy() if values.shape[-1] == 1 else values.take(self.row, -1, mode="clip")

    def unpack(self, packed: Array) -> Array:
        return packed.take(self.column, -1, mode="clip")

    def split(self, packed: Array) -> list[Array]:
        """A contiguous copy for each step, on which NumPy works twice as fast as on a view."""
        if packed.shape[-1] == 1:
            return [packed.copy()] * len(self.columns)
        steps = self.allocate(packed.shape[:-1])
        for step, columns in zip(steps, self.columns, strict=True):
            step[...] = packed[..., columns]
        return steps

    def join(self, steps: list[Array]) -> Array:
        """From an array for each step to the order of the rows."""
        return self.unpack(np.concatenate(steps, -1))


KNOWN_LANES: dict[tuple[int, int], Lanes] = {}


def choose_span(rows: int, longest: int, cells: int, cells_if_cut: int) -> int:
    """The length of a piece, for work on `cells` numbers a row, and on more if sequences are cut."""
    span = max(int(longest**0.45), rows * cells // SLAB_CELLS, 2) | 1  # even strides collide in the cache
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
