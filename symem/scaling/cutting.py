"""Where the data may be cut: anywhere between independent rows, but never in a group or a sequence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from symem.data.cells import as_cells, levels
from symem.data.selection import Request, group_keys
from symem.data.sources import is_path
from symem.data.table import Table
from symem.data.wording import quoted
from symem.errors import DataError
from symem.runtime.layout import Array, Layout
from symem.scaling.members import second_tables
from symem.scaling.pieces import join_tables
from symem.scaling.workers import Handle, Workers, opened

KEYS_AT_ONCE = 1 << 20
MOST_REGROUPED_PIECES = 600  # each is dealt out among as many


def why_whole(layout: Layout, request: Request, lengths: Any, sizes: Iterable[str]) -> str | None:
    """Why the data cannot be cut into parts, if it cannot."""
    if layout.whole or not isinstance(layout.rows, str):
        return "the model ties all its rows together"
    if lengths is not None or any(
        not isinstance(option, str | None) for option in (request.weights, request.sequence)
    ):
        return "its weights or its sequences are not given by a column"
    if layout.params_by_row and (request.weights or request.sequence):
        return "its rows have weights or sequences as well as parameters of their own"
    if layout.sums_rows and request.weights:
        return "a factor sums over the rows without their weights"
    if request.drop_incomplete:
        return "incomplete rows are to be left out"
    if layout.has_sequences and request.sequence is None:
        return "it is one sequence"
    groups = layout.group_axis
    if isinstance(groups, int) or layout.group in layout.numbered or groups in (*sizes, *layout.defaults):
        return "the number of groups is fixed"
    if layout.rows in sizes:
        return "the number of rows is fixed"
    if reason := _why_beside_table(layout, request, sizes):
        return reason
    for name, value in request.extra.items():
        shape = layout.variables[name].shape
        by_sequence = name in layout.per_sequence and (is_path(value) or np.ndim(value) > len(shape))
        if by_sequence or layout.rows in shape or groups in shape:
            return f"{name} is given apart from the table"
    return None


def _why_beside_table(layout: Layout, request: Request, sizes: Iterable[str]) -> str | None:
    """Each part would have only its own stretch of a column that does not run along the rows."""
    for name, variable in layout.of_role("data").items():
        is_owned = (
            name in layout.per_sequence or group_keys(layout, variable) or layout.rows in variable.shape
        )
        if variable.shape and not (is_owned or name in request.extra):
            return f"{name} does not run along the rows, and is not given apart from them, with --data"
    for axis in set(second_tables(layout).values()):
        known = [name for name in (*request.columns, *request.extra) if name in layout.joined]
        if known or axis in (*sizes, *layout.defaults):
            return f"the rows of {axis} are named, or their number is fixed"
    return None


@dataclass(frozen=True)
class Ends:
    """What a piece holds of the key, which is the column that names each row's group or sequence."""

    first: str
    last: str
    lead: int  # rows with the first key, before any other
    extremes: list[str]  # the least and the greatest key after those rows


@dataclass(frozen=True)
class Cut:
    """A part: rows from the start of the first of some pieces to the end of the last, but for these."""

    skipped: int = 0  # of the first, which belong to the part before
    taken: int | None = None  # of the last, where the others belong to the part after
    cells: Mapping[int, Any] = field(default_factory=dict)  # in place of some columns: all, or one for all

    def table(self, pieces: Sequence[Handle]) -> Table:
        tables = [table for table in map(opened, pieces) if table.length] or [opened(pieces[0])]
        if self.skipped:
            tables[0] = tables[0].subset(np.arange(self.skipped, tables[0].length))
        if self.taken:
            tables[-1] = tables[-1].subset(np.arange(self.taken))
        table = join_tables(tables)
        columns = [
            np.broadcast_to(self.cells[at], table.length) if at in self.cells else column
            for at, column in enumerate(table.columns)
        ]
        return replace(table, columns=columns)


def find_ends(table: Table, key: str) -> Ends | None:
    if not table.length:
        return None
    found, codes = _keys(table, key)
    lead = _lead(found, codes)
    rest = _labels_of(found, codes[lead:])
    extremes = [min(rest, key=_rank), max(rest, key=_rank)] if rest else []
    return Ends(found[codes[0]], found[codes[-1]], lead, extremes)


def whole_units(
    workers: Workers, pieces: list[Handle], ends: list[Ends | None], key: str, may_regroup: bool
) -> tuple[list[Cut], list[list[Handle]]]:
    """The cuts, and the pieces that each is made from."""
    filled = [(piece, each) for piece, each in zip(pieces, ends, strict=True) if each]
    pieces, found = [piece for piece, _ in filled], [each for _, each in filled]
    goes_on = [False, *(before.last == after.first for before, after in pairwise(found))]
    if not _is_sorted(found, goes_on) and (stray := _stray_key(workers, pieces, goes_on, key)):
        if not may_regroup or len(pieces) > MOST_REGROUPED_PIECES:
            raise DataError(
                f"the rows of {key} {quoted(stray[0])} do not lie together: some are at {stray[1]}, and "
                f"others at {stray[2]}",
                f"sort the data by {key}, with a stable sort that keeps the order of each one's rows",
            )
        hands = workers.deal(partial(_dealt, key, len(pieces)), pieces)
        return [Cut()] * len(pieces), [list(pile) for pile in zip(*hands, strict=True)]
    cuts: list[Cut] = []
    sources: list[list[Handle]] = []
    for piece, each, continues in zip(pieces, found, goes_on, strict=False):
        if continues:
            sources[-1].append(piece)
            cuts[-1] = replace(cuts[-1], taken=each.lead if each.extremes else None)
        if each.extremes or not continues:
            cuts.append(Cut(skipped=each.lead * continues))
            sources.append([piece])
    return cuts, sources


def _keys(table: Table, key: str) -> tuple[list[str], Array]:
    found, codes = levels(as_cells(table.columns[table.require(key, key)], key))
    return found, codes.reshape(len(codes), -1)[:, 0]


def _lead(found: list[str], codes: Array) -> int:
    first = found[codes[0]]
    differs = np.array([label != first for label in found])[codes]
    return int(differs.argmax()) if differs.any() else len(codes)


def _labels_of(found: list[str], codes: Array) -> list[str]:
    return [found[code] for code in np.flatnonzero(np.bincount(codes)).tolist()]


def _rank(label: str) -> tuple[int, str]:
    return len(label), label  # which puts whole numbers in order


def _is_sorted(ends: list[Ends], goes_on: list[bool]) -> bool:
    """Keys that rise from piece to piece cannot come back, so they need not be compared one by one."""
    spans = [
        sorted(map(_rank, keys))
        for each, continues in zip(ends, goes_on, strict=False)
        if (keys := each.extremes + [each.first] * (not continues))
    ]
    return all(before[-1] < after[0] for before, after in pairwise(spans))


def _stray_key(workers: Workers, pieces: list[Handle], goes_on: list[bool], key: str) -> list[str] | None:
    """A key that two parts would share, and a place in each. Keys are compared a bounded number at a time."""
    hashes = workers.keep(partial(_own_hashes, key), pieces, goes_on)
    rounds = -(-sum(workers.run(_count, hashes)) // KEYS_AT_ONCE)
    for turn in range(rounds):
        some = np.sort(np.concatenate(list(workers.run(partial(_every, rounds, turn), hashes))))
        for repeated in np.unique(some[1:][some[1:] == some[:-1]]):
            places: dict[str, str] = {}
            for label, place in filter(None, workers.run(partial(_locate, key, repeated), pieces, goes_on)):
                if label in places:  # and not merely a label with the same hash
                    return [label, places[label], place]
                places[label] = place
    return None


def _hashed(labels: list[str]) -> Array:
    from pandas.util import hash_array

    return hash_array(np.array(labels, object), categorize=False)


def _own_hashes(key: str, piece: Handle, continues: bool) -> Array:
    found, codes = _keys(opened(piece), key)
    return np.unique(_hashed(_labels_of(found, codes[_lead(found, codes) * continues :])))


def _count(hashes: Handle) -> int:
    return len(opened(hashes))


def _every(rounds: int, turn: int, hashes: Handle) -> Array:
    values = opened(hashes)
    return values[values % rounds == turn]


def _locate(key: str, wanted: int, piece: Handle, continues: bool) -> tuple[str, str] | None:
    found, codes = _keys(table := opened(piece), key)
    start = _lead(found, codes) * continues
    rows = start + np.flatnonzero((_hashed(found) == wanted)[codes[start:]])
    return (found[codes[rows[0]]], table.place(int(rows[0]))) if len(rows) else None


def _dealt(key: str, count: int, piece: Handle) -> list[Table]:
    """The rows, shared out by their keys. Those of one key stay in their order."""
    found, codes = _keys(table := opened(piece), key)
    return shared_out(table, (_hashed(found) % count).astype(np.intp)[codes], count)


def shared_out(table: Table, owners: Array, count: int) -> list[Table]:
    stops = np.cumsum(np.bincount(owners, minlength=count))
    plain = replace(table, columns=list(map(as_cells, table.columns, table.names)), frame=None, index=None)
    return list(map(plain.subset, np.split(np.argsort(owners, kind="stable"), stops[:-1])))
