"""The parts of the data that a model takes as independent: rows, groups or sequences."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import groups_of_rows
from symem.errors import SymemError
from symem.fitting.structure import count_rows, plain_blocks, row_weights, sequence_lengths, sequence_units
from symem.runtime.arguments import arbitrary_params
from symem.runtime.axes import extent
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Layout


def by_terms(layout: Layout) -> Layout:
    """With the rows of each term of the likelihood as a group, which a part or a resample keeps together."""
    return replace(layout, group=layout.term_key, whole=False) if layout.term_key else layout


def has_units(fitter: Fitter, dataset: Dataset) -> bool:
    """Groups of groups are never cut into blocks. They are units if some alone keep their likelihoods."""
    layout = fitter.layout
    if not (layout.whole and layout.outer_groups):
        return not layout.whole and layout.rows is not None
    owners = owners_of(layout, dataset)
    rows = np.argsort(owners, kind="stable")
    units, lengths = np.unique(owners, return_counts=True)
    units, lengths = (each[: (len(each) + 1) // 2] for each in (units, lengths))
    try:
        parts = [
            plain_blocks(fitter, each)
            for each in (dataset, as_units(layout, dataset, rows[: lengths.sum()], lengths))
        ]
        among_all, alone = (fitter.posteriors(each, arbitrary_params(parts[0]))["loglik"] for each in parts)
    except (SymemError, ValueError, IndexError):
        return False
    return not layout.has_sequences and np.allclose(among_all[units], alone, 1e-9, 1e-5)


def require_units(fitter: Fitter, dataset: Dataset, purpose: str, remedy: str) -> None:
    if not has_units(fitter, dataset):
        cause = f"{purpose} need independent rows, groups or sequences, and this model ties its rows together"
        raise SymemError(cause, remedy)


def unit_noun(layout: Layout) -> str:
    return "group" if layout.group else "sequence" if layout.has_sequences else "row"


def owners_of(layout: Layout, dataset: Dataset) -> Array:
    """(rows,): the place of each row's unit among the log-likelihoods of the units."""
    if layout.group:
        return groups_of_rows(layout, dataset.arrays)[layout.nested_groups[-1]]
    return (
        np.asarray(sequence_units(dataset).owners) if layout.has_sequences else np.arange(count_rows(dataset))
    )


def unit_weights(layout: Layout, dataset: Dataset) -> Array:
    """How often each unit counts. The weights of a group's rows are part of its likelihood."""
    weights = row_weights(dataset)
    if layout.sequential:
        return weights[sequence_lengths(dataset).cumsum() - 1]
    if not (layout.group or layout.has_sequences):
        return weights
    size = layout.variables[layout.nested_groups[-1]].domain.size if layout.group else None
    count = extent(size or 0, dataset.sizes)
    return 1.0 * (np.bincount(owners_of(layout, dataset), weights, count) > 0)


def runs(starts: Array, lengths: Array) -> Array:
    """The whole numbers of each run, end to end."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)


def as_units(layout: Layout, dataset: Dataset, rows: Array, lengths: Array) -> Dataset:
    """Data in which each run of `rows`, which come from one unit, is a unit of its own."""
    taken = replace(dataset, lengths=None, sequence_labels=None).take(rows)
    arrays, sizes = dict(taken.arrays), dict(taken.sizes)
    if layout.has_sequences:
        sequences = owners_of(layout, dataset)[rows[lengths.cumsum() - 1]]
        copies = {name: dataset.arrays[name][sequences] for name in dataset.per_sequence}
        return replace(taken, arrays=arrays | copies, lengths=lengths, order=None)
    units = np.arange(len(lengths)).repeat(lengths)
    for name in layout.nested_groups:
        size = _free_size(layout, name)
        count = dataset.sizes[size]
        pairs, arrays[name] = np.unique(units * count + arrays[name], return_inverse=True)
        units, groups = np.divmod(pairs, count)
        arrays |= _along(layout, arrays, size, groups)
        sizes[size] = len(pairs)
    return replace(taken, arrays=arrays, sizes=sizes, order=None)


def _along(layout: Layout, arrays: Arrays, size: str, groups: Array) -> Arrays:
    return {
        name: each[groups] for name, each in arrays.items() if layout.variables[name].shape[:1] == (size,)
    }


def _free_size(layout: Layout, group: str) -> str:
    size = layout.variables[group].domain.size
    sharing = [name for name, each in layout.variables.items() if each.domain.size == size]
    if not isinstance(size, str) or sharing != [group] or group in layout.numbered:
        raise SymemError(
            f"this needs copies of the groups, and the spec ties down the number or the codes of {group}",
            f"declare it as category(G), with a G that only {group} has as its domain",
        )
    return size
