"""The rows to simulate: how many, in which sequences, and with which covariates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import SymemError
from symem.fitting.memory import memory_limit
from symem.runtime.arrays import is_sparse
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Layout

BYTES_PER_CELL = 32  # the cell, and the indices of the loops that draw it


def check_memory(layout: Layout, sizes: dict[str, int], given: Arrays) -> None:
    """What is `given` as a sparse matrix stays one."""
    dense = (each for name, each in layout.variables.items() if not is_sparse(given.get(name)))
    cells = sum(prod(extent(axis, sizes) for axis in each.shape) for each in dense if not each.domain.sparse)
    remedy = "ask for fewer rows at a time, with a different seed for each part"
    if any(
        layout.variables[name].domain.discrete and layout.variables[name].shape[1:]
        for name in layout.observed
    ):
        remedy += "; or give the counts as a sparse matrix in the data, and they are drawn as one"
    check_room(cells, BYTES_PER_CELL, "a simulation of", remedy)


def check_room(cells: int, bytes_per_cell: int, what: str, remedy: str) -> None:
    """Ahead of the work, since a system may grant memory and then kill the process that uses it."""
    if cells * bytes_per_cell > (limit := memory_limit()).size:
        raise SymemError(f"{what} {cells:,} values does not fit in memory: {limit}", remedy)


def row_count(layout: Layout, dataset: Dataset) -> int:
    return extent(layout.rows or 1, dataset.sizes)


def without_weights(layout: Layout, source: Dataset) -> Dataset:
    """With each row or sequence as often as its weight says. Weights that are not whole stay as they are."""
    weights = source.weights
    if weights is None or (weights % 1).any() or not _can_resize(layout):
        return source
    check_memory(layout, source.sizes | {str(layout.rows): int(weights.sum())}, source.arrays)
    if layout.sequential:
        lengths = _lengths(layout, source)
        sequences = np.arange(len(lengths)).repeat(weights[lengths.cumsum() - 1].astype(int))
        return repeating(layout, source, sequences, lengths[sequences])
    return replace(source.take(np.arange(len(weights)).repeat(weights.astype(int))), weights=None, order=None)


def resampled(
    layout: Layout, source: Dataset, rows: int, lengths: Array | None, rng: np.random.Generator
) -> Dataset:
    """Rows drawn with replacement. A sequence repeats the steps of a drawn one, from its start."""
    if layout.rows in layout.numbered_axes:
        raise SymemError(
            f"there cannot be {rows:,} rows: the data names its own {row_count(layout, source):,} by number",
            "leave out the number of rows, or give data of that size",
        )
    if not _can_resize(layout):
        raise SymemError(
            f"there cannot be {rows:,} rows: the parameters are for {row_count(layout, source):,}",
            "leave out the number of rows",
        )
    check_memory(layout, source.sizes | {str(layout.rows): rows}, source.arrays)
    own = _lengths(layout, source) if layout.has_sequences else np.ones(row_count(layout, source), int)
    weights = None if source.weights is None else source.weights[own.cumsum() - 1]
    count = rows if not layout.has_sequences else 1 if lengths is None else len(lengths)
    chosen = rng.choice(len(own), count, p=None if weights is None else weights / weights.sum())
    if not layout.has_sequences:
        taken = replace(source, lengths=None, sequence_labels=None).take(chosen)
        return replace(taken, weights=None, order=None)
    taken = repeating(layout, source, chosen, np.array([rows]) if lengths is None else lengths)
    return replace(taken, lengths=lengths)


def split_sequences(layout: Layout, design: Dataset) -> Iterator[Dataset]:
    lengths = _lengths(layout, design)
    for stop, length in zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True):
        single = design.take(np.arange(stop - length, stop))
        yield replace(single, sizes=design.sizes | {str(layout.rows): length})


def join_sequences(layout: Layout, parts: list[Arrays]) -> Arrays:
    joined = dict(parts[0])
    for name in joined:
        shape = layout.variables[name].shape
        if layout.rows in shape or name in layout.per_sequence:
            axis = shape.index(layout.rows) if layout.rows in shape else 0
            joined[name] = np.concatenate([part[name] for part in parts], axis)
    return joined


def _can_resize(layout: Layout) -> bool:
    return isinstance(layout.rows, str) and not any(
        layout.rows in each.shape for each in layout.of_role("param").values()
    )


def _lengths(layout: Layout, dataset: Dataset) -> Array:
    return np.array([row_count(layout, dataset)]) if dataset.lengths is None else dataset.lengths


def repeating(layout: Layout, source: Dataset, sequences: Array, lengths: Array) -> Dataset:
    """The sequences at these indices, each cut or repeated to its length."""
    own = _lengths(layout, source)
    steps = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    rows = (own.cumsum() - own)[sequences].repeat(lengths) + steps % own[sequences].repeat(lengths)
    taken = replace(source, lengths=None, weights=None, sequence_labels=None).take(rows)
    copies = {name: source.arrays[name][sequences] for name in source.per_sequence}
    return replace(taken, arrays=taken.arrays | copies, lengths=lengths, order=None)
