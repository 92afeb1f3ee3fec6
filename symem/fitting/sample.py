"""A sample of the data that depends neither on the order of its rows nor on its units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import (
    Units,
    as_columns,
    count_rows,
    groupings,
    row_weights,
    sequence_lengths,
    sequence_units,
)
from symem.runtime.layout import Array, Layout

WINDOWS = 24  # a sequence that would fill much of the sample is cut, so that all its parts are seen


def draw_sample(layout: Layout, dataset: Dataset, size: int, rng: np.random.Generator) -> Dataset:
    """About `size` rows, or all if there are fewer, in a canonical order. Groups and sequences stay whole.

    Independent rows are repeated as their weights say, so that weight 3 and three rows give one sample.
    """
    if layout.whole or not count_rows(dataset):
        return dataset
    keys = _row_keys(layout, dataset, rng)
    if layout.sequential:
        if count_rows(dataset) > size and not layout.per_sequence and layout.group is None:
            dataset = cut_sequences(dataset, size // WINDOWS)
        return dataset.take(_whole_units(sequence_units(dataset), keys, size, np.arange(len(keys))))
    order = np.argsort(keys)
    if grouping := groupings(layout, dataset).get(layout.group or ""):
        return without_empty_groups(layout, dataset.take(_whole_units(grouping, keys, size, order)))
    weights = row_weights(dataset)[order]
    total = weights.sum()
    count = int(total) if total <= size and np.all(weights % 1 == 0) else size
    rows = order[np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.4321) * (total / count))]
    shrunk = None if total >= count else np.full(count, total / count)
    return replace(dataset.take(rows), weights=shrunk)


def glance(layout: Layout, dataset: Dataset, size: int) -> Dataset:
    """About `size` rows that cost nothing to find. Groups and sequences may be cut short."""
    rows = count_rows(dataset)
    if layout.whole or rows <= size:
        return dataset
    return dataset.take(np.arange(size) if layout.sequential else np.arange(size) * rows // size)


def _row_keys(layout: Layout, dataset: Dataset, rng: np.random.Generator) -> Array:
    """A number for each row that only equal rows share: a random direction through the scaled columns."""
    keys = np.zeros(count_rows(dataset))
    for name in layout.variables:
        if name in dataset.row_axes:
            cells = as_columns(dataset.arrays[name], dataset.row_axes[name])
            present = np.isfinite(cells)
            if not present.all():
                keys += ~present @ rng.normal(size=cells.shape[1])
                lowest = np.min(cells, axis=0, where=present, initial=np.finfo(float).max)
                cells = np.where(present, cells, lowest)
            span = np.ptp(cells, axis=0).astype(float)
            keys += cells @ (rng.normal(size=len(span)) / np.where(span > 0, span, np.inf))
    return keys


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
