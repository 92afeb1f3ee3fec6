"""A sample of all the parts, from which starts are made and raced."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.effort import sample_size
from symem.fitting.sample import WINDOWS, cut_sequences, some_trees, stacked, without_empty_groups
from symem.fitting.structure import count_rows, row_weights, sequence_units
from symem.runtime.layout import Array, Layout
from symem.scaling.members import joined_sample, without_members
from symem.scaling.parts import Part, Parts, on_part

SURPLUS = 8  # over the sample of the race, which is drawn from this one
FEWEST_UNITS = SURPLUS * WINDOWS
CELLS_A_PARAMETER = 50


@dataclass(frozen=True)
class Quota:
    rows: int
    share_of_weight: float  # draws for each unit of weight, where rows are independent
    share_of_units: float  # of the groups or the sequences
    share_of_rows: float


def pooled_sample(parts: Parts, seed: int) -> Dataset:
    layout, total = parts.layout, parts.summary
    if layout.params_by_row:
        return some_rows(parts, seed)
    (size,) = parts.workers.run(partial(on_part, _size), parts.handles[:1])
    quota = Quota(size, size / total.weight, FEWEST_UNITS / total.units, size / total.rows)
    # Systematic sampling: each part takes up the count of draws where the one before left off.
    expected = np.array(list(parts.each(partial(_expected, quota))))
    stops = np.floor(np.cumsum(expected) + np.random.default_rng(seed).random())
    counts = np.diff(stops, prepend=0).astype(int).tolist()
    seeds = np.random.SeedSequence(seed).spawn(len(counts))
    sample = _joined(parts, parts.each(partial(_draw, layout, quota), counts, seeds))
    return joined_sample(parts.workers, parts.axes, sample).having(parts.cells)


def some_rows(parts: Parts, seed: int, favoured: Array | None = None) -> Dataset:
    """As many as a part has, or the shared parameters need. Its `order` says which they are."""
    layout, total = parts.program.layout, parts.summary
    (cells,) = parts.workers.run(partial(on_part, _cells_of_a_row), parts.handles[:1])
    shared = layout.count_kept(total.sizes | {str(layout.rows): 0})
    size = max(parts.workers.piece_bytes // 8, CELLS_A_PARAMETER * shared) // cells + 1
    keys = np.random.default_rng(seed).random(total.rows)
    if favoured is not None:
        keys[np.flatnonzero(favoured)[np.argsort(keys[favoured])[: size // 2]]] = -1
    rows = np.sort(np.argsort(keys)[:size])
    own = [rows[(span.start <= rows) & (rows < span.stop)] - span.start for span in parts.spans]
    return replace(_joined(parts, parts.each(_take, own)), order=rows)


def _cells_of_a_row(part: Part) -> int:
    return sum(part.dataset.arrays[name].size for name in part.dataset.row_axes) // count_rows(part.dataset)


def _take(part: Part, rows: Array) -> Dataset | None:
    return part.dataset.take(rows) if len(rows) else None


def _joined(parts: Parts, samples: Iterable[Dataset | None]) -> Dataset:
    sample, total = stacked(parts.program.layout, list(filter(None, samples))), parts.summary
    return replace(sample, columns=total.columns, notes=parts.notes, missing_cells=dict(total.missing_cells))


def _size(part: Part) -> int:
    return SURPLUS * sample_size(part.program.layout, part.dataset)


def _units(quota: Quota, part: Part) -> tuple[Dataset, Array | None]:
    """The part, with long sequences cut into windows, and each row's group or sequence."""
    layout, dataset = part.program.layout, part.dataset
    if layout.group:
        return dataset, dataset.arrays[layout.group]
    if dataset.lengths is None:
        return dataset, None
    if not layout.per_sequence:
        dataset = cut_sequences(dataset, quota.rows // FEWEST_UNITS)
    return dataset, sequence_units(dataset).owners


def _expected(quota: Quota, part: Part) -> float:
    """The rows or the units that the part owes to the sample."""
    owners = _units(quota, part)[1]
    if owners is None:
        return part.summary.weight * quota.share_of_weight
    count = int(owners.max()) + 1
    return min(max(count * quota.share_of_rows, part.summary.units * quota.share_of_units), count)


def _draw(
    layout: Layout, quota: Quota, part: Part, count: int, seed: np.random.SeedSequence
) -> Dataset | None:
    rng = np.random.default_rng(seed)
    dataset, owners = _units(quota, part)
    weights = row_weights(dataset)
    if quota.share_of_rows >= 1:
        drawn = part.dataset
    elif not count:
        return None
    elif layout.forest:
        drawn = some_trees(layout.forest, dataset, count, rng)
    elif owners is None:
        cumulated = np.cumsum(weights)
        rows = np.searchsorted(cumulated, (np.arange(count) + rng.random(count)) * (cumulated[-1] / count))
        drawn = replace(dataset.take(rows), weights=np.full(count, min(1, 1 / quota.share_of_weight)))
    else:
        units = int(owners.max()) + 1
        rows = np.flatnonzero(np.isin(owners, rng.choice(units, min(count, units), replace=False)))
        drawn = dataset.take(rows[_place_in_unit(owners[rows]) < quota.rows // WINDOWS])
        drawn = without_empty_groups(layout, drawn) if layout.group else drawn
    return replace(without_members(layout, drawn), weights=row_weights(drawn))


def _place_in_unit(owners: Array) -> Array:
    order = np.argsort(owners, kind="stable")
    places = np.empty(len(owners), np.intp)
    places[order] = np.arange(len(owners)) - np.searchsorted(owners[order], owners[order])
    return places
