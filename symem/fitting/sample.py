"""A sample of the data that depends neither on the order of its rows nor on its units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.collapsing import find_patterns
from symem.fitting.structure import (
    Units,
    as_columns,
    count_rows,
    groupings,
    roots_and_depths,
    row_weights,
    sequence_lengths,
    sequence_units,
)
from symem.runtime.arrays import has_fractions, is_sparse, row_slabs
from symem.runtime.layout import Array, Layout

WINDOWS = 24  # a sequence that would fill much of the sample is cut, so that all its parts are seen
MOST_BINS = 1 << 18

Keys = Callable[[slice], Array]  # of some rows


def draw_sample(layout: Layout, dataset: Dataset, size: int, rng: np.random.Generator) -> Dataset:
    """About `size` rows, or all if there are fewer, in a canonical order. Groups and sequences stay whole.

    Independent rows are repeated as their weights say, so that weight 3 and three rows give one sample.
    """
    if layout.forest:
        return some_trees(layout.forest, dataset, size, rng)
    if layout.whole or not count_rows(dataset):
        return dataset
    keys_of = _row_keys(layout, dataset, rng)
    grouping = groupings(layout, dataset).get(layout.group or "")
    if not (layout.sequential or grouping):
        total = float(count_rows(dataset) if dataset.weights is None else math.fsum(dataset.weights))
        is_whole = total <= size and (dataset.weights is None or not has_fractions(dataset.weights))
        count = int(total) if is_whole else size
        rows = _rows_at(dataset, keys_of, (np.arange(count) + 0.4321) * (total / count))
        return replace(dataset.take(rows), weights=None if total >= count else np.full(count, total / count))
    keys = keys_of(slice(None))
    if layout.sequential or not grouping:
        if count_rows(dataset) > size and not layout.per_sequence and layout.group is None:
            dataset = cut_sequences(dataset, size // WINDOWS)
        return dataset.take(_whole_units(sequence_units(dataset), keys, size, np.arange(len(keys))))
    return without_empty_groups(layout, dataset.take(_whole_units(grouping, keys, size, np.argsort(keys))))


def some_trees(parents: str, dataset: Dataset, size: int, rng: np.random.Generator) -> Dataset:
    """Trees at random, and the top of one more, in their own order."""
    if count_rows(dataset) <= size:
        return dataset
    root, depth = roots_and_depths(dataset.arrays[parents])
    rows = np.sort(np.argpartition(rng.permutation(len(root))[root] * len(root) + depth, size)[:size])
    sample = dataset.take(rows)
    return replace(sample, arrays=sample.arrays | {parents: np.searchsorted(rows, sample.arrays[parents])})


def _rows_at(dataset: Dataset, keys_of: Keys, targets: Array) -> Array:
    """The rows, in the order of their keys, at which the running total of the weights passes the targets.

    A histogram of the keys leaves few rows to sort, so the memory hardly grows with the data.
    """
    rows, weights = count_rows(dataset), dataset.weights
    runs, bins = row_slabs(rows, 1), min(rows, MOST_BINS)
    low, high = np.quantile(keys_of(slice(None, None, len(runs))), [0.001, 0.999], method="nearest")

    def bins_of(keys: Array) -> Array:
        return np.clip((keys - low) / ((high - low) or 1.0) * bins, 0, bins - 1).astype(np.intp)

    totals = np.zeros(bins)
    for run in runs:
        np.add.at(totals, bins_of(keys_of(run)), 1.0 if weights is None else weights[run])
    wanted = np.zeros(bins, bool)
    wanted[np.searchsorted(np.cumsum(totals), targets)] = True

    def candidates(run: slice) -> tuple[Array, Array]:
        picked = np.flatnonzero(wanted[bins_of(keys := keys_of(run))])
        return picked, keys[picked]

    found = find_patterns(dataset, candidates)
    totals[wanted] = 0.0
    passed = np.cumsum(found.weights) + np.cumsum(totals, out=totals)[bins_of(found.codes)]
    return found.examples.take(np.searchsorted(passed, targets), mode="clip")


def glance(layout: Layout, dataset: Dataset, size: int) -> Dataset:
    """About `size` rows that cost nothing to find. Groups and sequences may be cut short."""
    rows = count_rows(dataset)
    if layout.whole or rows <= size:
        return dataset
    return dataset.take(np.arange(size) if layout.sequential else np.arange(size) * rows // size)


def _row_keys(layout: Layout, dataset: Dataset, rng: np.random.Generator) -> Keys:
    """A number for each row that only equal rows share: a random direction through the scaled columns."""
    parts = []
    for name in layout.variables:
        if name in dataset.row_axes:
            cells, axis = dataset.arrays[name], dataset.row_axes[name]
            if is_sparse(cells):
                cells, axis = (cells.T if axis else cells) @ rng.normal(size=cells.shape[1 - axis]), 0
            cells = as_columns(cells, axis)
            ranges = [_column_ranges(cells[slab]) for slab in row_slabs(*cells.shape)]
            lowest, highest, has_gaps = (np.array(each) for each in zip(*ranges, strict=True))
            gaps = rng.normal(size=cells.shape[1]) if has_gaps.any() else None
            span = highest.max(0) - lowest.min(0)
            parts.append(
                (cells, lowest.min(0), gaps, rng.normal(size=len(span)) / np.where(span > 0, span, np.inf))
            )

    def keys_of(rows: slice) -> Array:
        keys = np.zeros(len(range(count_rows(dataset))[rows]))
        for table, lowest, gaps, direction in parts:
            cells = table[rows]
            if gaps is not None:
                present = np.isfinite(cells)
                keys += ~present @ gaps
                cells = np.where(present, cells, lowest)
            keys += cells.dot(direction)
        return keys

    return keys_of


def _column_ranges(cells: Array) -> tuple[Array, Array, bool]:
    """The least and the greatest finite value of each column, and whether any value is not finite."""
    columns, largest = np.ascontiguousarray(cells.T, float), np.finfo(float).max
    present = np.isfinite(columns)
    where = True if present.all() else present
    return (
        columns.min(1, where=where, initial=largest),
        columns.max(1, where=where, initial=-largest),
        where is not True,
    )


def without_empty_groups(layout: Layout, sample: Dataset) -> Dataset:
    """The latents of groups that were left out would cost time, and slow EM as missing data does."""
    group = layout.variables[layout.group or ""]
    size = group.domain.size
    others = [variable for variable in layout.variables.values() if variable is not group]
    tied = any(v.domain.size == size or (v.role == "param" and size in v.shape) for v in others)
    if tied or not isinstance(size, str) or group.name in layout.numbered:
        return sample
    kept, codes = np.unique(sample.arrays[group.name], return_inverse=True)
    arrays = sample.arrays | {group.name: codes}
    for variable in others:
        for axis, each in enumerate(variable.shape, start=-len(variable.shape)):
            if each == size and variable.name in arrays:
                arrays[variable.name] = arrays[variable.name].take(kept, axis)
    return replace(sample, arrays=arrays, sizes=sample.sizes | {size: len(kept)})


def cut_sequences(dataset: Dataset, longest: int) -> Dataset:
    lengths = sequence_lengths(dataset)
    pieces = np.maximum(lengths // longest, 1)
    place = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    whole, parts = np.repeat(lengths, pieces), np.repeat(pieces, pieces)
    return replace(dataset, lengths=whole // parts + (place < whole % parts), sequence_labels=None)


def _whole_units(units: Units, keys: Array, size: int, order: Array) -> Array:
    """The rows of evenly spaced units, taken by their mean key. Within a unit they come as in `order`."""
    owners = np.asarray(units.owners)
    counts = np.bincount(owners, minlength=units.count)
    filled = np.flatnonzero(counts)
    ranking = filled[np.argsort(np.bincount(owners, keys)[filled] / counts[filled], kind="stable")]
    wanted = min(len(ranking), max(WINDOWS, -(-len(ranking) * size // len(keys))))
    place = np.full(units.count, -1)
    place[ranking[((np.arange(wanted) + 0.5) * len(ranking) / wanted).astype(int)]] = np.arange(wanted)
    rows = order[place[owners[order]] >= 0]
    return np.asarray(rows[np.argsort(place[owners[rows]], kind="stable")])


def stacked(layout: Layout, samples: list[Dataset]) -> Dataset:
    """End to end. No two of them share a group or a sequence."""
    first, groups = samples[0], layout.group_axis
    arrays = dict(first.arrays)
    for name in arrays:
        if name in first.per_sequence or {layout.rows, groups} & set(layout.variables[name].shape[:1]):
            arrays[name] = _end_to_end(name, samples)
    sizes = {
        name: sum(sample.sizes[name] for sample in samples) if name in (layout.rows, groups) else size
        for name, size in first.sizes.items()
    }
    if codes := layout.group or layout.forest:
        offsets = np.cumsum([0, *(sample.sizes[str(groups or layout.rows)] for sample in samples[:-1])])
        arrays[codes] += np.repeat(offsets, list(map(count_rows, samples)))
    weights = np.concatenate(list(map(row_weights, samples)))
    has_lengths = layout.has_sequences or any(sample.lengths is not None for sample in samples)
    return Dataset(
        arrays,
        sizes,
        None if (weights == 1).all() else weights,
        np.concatenate(list(map(sequence_lengths, samples))) if has_lengths else None,
        first.labels,
        first.columns,
        row_size=first.row_size,
        row_axes=first.row_axes,
        per_sequence=first.per_sequence,
        designs=first.designs,
    )


def _end_to_end(name: str, samples: list[Dataset]) -> Array:
    """A sample that lacks the known labels of a latent gets missing cells."""
    like = samples[0].arrays[name]
    gap = np.full(like.shape[1:], np.nan if like.dtype.kind == "f" else -1)
    parts = [s.arrays.get(name, np.broadcast_to(gap, (count_rows(s), *gap.shape))) for s in samples]
    if not is_sparse(like):
        return np.concatenate(parts)
    from scipy import sparse

    return type(like)(sparse.vstack(list(map(sparse.csr_array, parts))))
