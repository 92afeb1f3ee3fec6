"""A forest of rows, cut between its trees. Each part numbers its rows from 0."""

from __future__ import annotations

from bisect import bisect_right
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from symem.data.field import Field
from symem.data.row_numbers import read_row_numbers, refuse_cycles
from symem.data.table import Table
from symem.errors import DataError
from symem.fitting.structure import roots_and_depths
from symem.runtime.layout import Array, Layout
from symem.scaling.cutting import MOST_REGROUPED_PIECES, Cut, shared_out
from symem.scaling.workers import Handle, Workers, opened


def whole_trees(
    workers: Workers, layout: Layout, pieces: list[Handle], column: int, may_regroup: bool
) -> tuple[list[Cut], list[list[Handle]]]:
    """The cuts, and the pieces that each is made from. The whole column of parents comes to this process."""
    name, lengths = str(layout.forest), list(workers.run(_length, pieces))
    pieces = [piece for piece, length in zip(pieces, lengths, strict=True) if length]
    starts = [0, *accumulate(filter(None, lengths))]
    if not pieces:
        return [], []
    parent = np.concatenate(list(workers.run(partial(_parents, name, column, starts[-1]), pieces)))
    refuse_cycles(layout, {name: parent}, {name: partial(_place, workers, pieces, starts)})
    root = roots_and_depths(parent)[0]
    stops = _ends_of_stretches(root, starts)
    usual = max(*lengths, np.bincount(root).max())
    if np.diff(stops, prepend=0).max() <= 3 * usual or not may_regroup:
        return _in_order(pieces, starts, stops, column, parent)
    if len(pieces) > MOST_REGROUPED_PIECES:
        raise DataError(f"the rows of the trees of {name} do not lie together", "sort the rows by their tree")
    return _regrouped(workers, pieces, starts, root, column, parent)


def _ends_of_stretches(root: Array, starts: list[int]) -> list[int]:
    """For each end of a piece, the next place at which every tree that has begun is complete."""
    rows, last = np.arange(len(root)), np.zeros_like(root)
    np.maximum.at(last, root, rows)
    ends = np.flatnonzero(np.maximum.accumulate(last[root]) == rows) + 1
    return np.unique(ends[np.searchsorted(ends, starts[1:])]).tolist()


def _in_order(
    pieces: list[Handle], starts: list[int], stops: list[int], column: int, parent: Array
) -> tuple[list[Cut], list[list[Handle]]]:
    cuts, sources = [], []
    for start, stop in pairwise([0, *stops]):
        first, last = (bisect_right(starts, row) - 1 for row in (start, stop - 1))
        taken = stop - max(start, starts[last])
        cuts.append(Cut(start - starts[first], taken, {column: parent[start:stop] - start}))
        sources.append(pieces[first : last + 1])
    return cuts, sources


def _regrouped(
    workers: Workers, pieces: list[Handle], starts: list[int], root: Array, column: int, parent: Array
) -> tuple[list[Cut], list[list[Handle]]]:
    count, sizes = len(pieces), np.bincount(root)
    owner = ((np.cumsum(sizes) - sizes) * count // len(root))[root]
    order, own_sizes = np.argsort(owner, kind="stable"), np.bincount(owner, minlength=count)
    number = np.empty_like(order)
    number[order] = np.arange(len(order)) - (np.cumsum(own_sizes) - own_sizes).repeat(own_sizes)
    parents = np.split(number[parent[order]], np.cumsum(own_sizes)[:-1])
    hands = workers.deal(partial(_dealt, count), pieces, np.split(owner, starts[1:-1]))
    return [Cut(cells={column: own}) for own in parents], [list(pile) for pile in zip(*hands, strict=True)]


def _length(piece: Handle) -> int:
    return opened(piece).length


def _parents(name: str, column: int, count: int, piece: Handle) -> Array:
    return read_row_numbers(name, Field.of_columns(opened(piece), [column]), count, is_parent=True).ravel()


def _place(workers: Workers, pieces: list[Handle], starts: list[int], row: int) -> str:
    at = bisect_right(starts, row) - 1
    (place,) = workers.run(_place_in_piece, [pieces[at]], [row - starts[at]])
    return place


def _place_in_piece(piece: Handle, row: int) -> str:
    return opened(piece).place(row)


def _dealt(count: int, piece: Handle, owners: Array) -> list[Table]:
    return shared_out(opened(piece), owners, count)
