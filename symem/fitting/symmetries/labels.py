"""Renumbering the states of finite latents.

An order is (K,), or (*parents, K) where each parent has its own. It gives the old number of each new state.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import size_of
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.tables import Cells, cross_table, known_cells, places_along, shared_cells
from symem.runtime.layout import Array, Arrays, Layout
from symem.runtime.symmetries import Labelling


class Match(NamedTuple):
    latent: str
    data: str
    same: Array  # (codes, K), 1 where a code of the data has the label of a state


def labelling_of(layout: Layout, latent: str) -> Labelling:
    return next(each for each in layout.symmetries.labellings if latent in each.latents)


def parents_first(layout: Layout) -> list[Labelling]:
    own = (each for each in layout.symmetries.labellings if set(each.latents).isdisjoint(layout.joined))
    return sorted(own, key=lambda labelling: len(labelling.parents))


def has_known_labels(labelling: Labelling, dataset: Dataset) -> bool:
    return not dataset.arrays.keys().isdisjoint(labelling.latents)


def shared_labels(layout: Layout, dataset: Dataset, labelling: Labelling) -> Iterator[Match]:
    """The observations that have labels of one of these latents."""
    for pair in labelling.observed:
        latent, data = (layout.variables[name] for name in pair)
        size = latent.domain.size
        ours, theirs = (each.domain.labels or dataset.labels.get(each.name) for each in (latent, data))
        if not data.domain.finite:
            if isinstance(size, str) and data.shape[-1:] == (size,):  # a count of votes for each label
                yield Match(*pair, np.eye(size_of(size, dataset)))
        elif ours and theirs:
            if (same := np.equal.outer(theirs, ours)).any():
                yield Match(*pair, same)
        elif data.domain.size == size:
            yield Match(*pair, np.eye(size_of(size, dataset)))


def is_unchanged(order: Array) -> bool:
    return bool(np.all(np.diff(order) == 1))


def relabelled(invariance: Invariance, labelling: Labelling, order: Array, params: Arrays) -> Arrays:
    """`params` itself, unless the order is new and a symmetry."""
    if is_unchanged(order) or not labelling.axes:
        return params
    return invariance.moved(partial(_permuted, labelling, order), params)


def _permuted(labelling: Labelling, order: Array, arrays: Arrays) -> Arrays:
    result = dict(arrays)
    for name in labelling.axes.keys() & arrays.keys():
        places: list[Array] = list(np.indices(arrays[name].shape, sparse=True))
        parents = [places[axis] for axis in labelling.parent_axes[name]] if order.ndim > 1 else []
        for axis in labelling.axes[name]:
            places[axis] = order[(*parents, places[axis])]
        result[name] = arrays[name][tuple(places)]
    return result


def agreement(
    layout: Layout, dataset: Dataset, labelling: Labelling, posteriors: Arrays, name: str, other: Cells
) -> Array:
    """(*parents, K, codes): the weight of the cells with each state of a latent and each code of `other`."""
    own, parents = shared_cells(layout.variables[name], np.nan_to_num(posteriors[name])), []
    for parent, axis in labelling.parents:
        variable = layout.variables[parent]
        if axis is not None:
            parents.append(places_along(shared_cells(variable, posteriors[parent]), axis, dataset))
        elif variable.role == "latent":
            parents.append(shared_cells(variable, np.nan_to_num(posteriors[parent])))
        else:
            parents.append(known_cells(variable, dataset))
    return cross_table(layout, dataset, [*parents, own, other])
