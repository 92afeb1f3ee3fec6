"""Rows with no outcome, among a fit's own rows, so that a group keeps the effect that the fit found."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.fitting.structure import count_rows, row_weights, sequence_lengths, sequence_units
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import SEQUENCES, VARIATIONAL, Array, Axis, Layout, Variable

Labels = dict[str, tuple[str, ...]]


class Appended(NamedTuple):
    dataset: Dataset
    places: dict[Axis | None, Array]  # by axis, where the new rows, groups and sequences lie in it

    def of_new(self, shape: tuple[Axis, ...], values: Array) -> Array:
        for number, axis in enumerate(shape):
            values = values.take(self.places[axis], number) if axis in self.places else values
        return values


def effects_of(model: CompiledModel) -> list[Variable]:
    """The continuous latents that rows share, or that link one row to others. A fit holds none of them."""
    layout, linked = model.layout, model.layout.joint * model.layout.whole
    latents = [v for v in layout.of_role("latent").values() if not v.domain.finite and v not in layout.kept]
    if latents and (layout.sequential or layout.parents or layout.whole):
        from symem.prediction.rewriting import read_from_earlier

        linked += read_from_earlier(model)
    return [each for each in latents if layout.rows not in each.shape or each.name in linked]


def stored_axes(layout: Layout, name: str) -> tuple[Axis, ...]:
    shape = layout.variables[name].shape
    return (SEQUENCES,) * (name in layout.per_sequence and layout.rows not in shape) + shape


def sequence_places(own: Dataset, new: Dataset) -> Array:
    """A sequence is one of the fit's if it has its label, or if neither data set is divided."""
    if own.sequence_labels and new.sequence_labels:
        return _places(own.sequence_labels, new.sequence_labels)
    old, added = len(sequence_lengths(own)), len(sequence_lengths(new))
    return np.arange(added) + (0 if old == added == 1 else old)


def group_labels(layout: Layout, labels: Labels, sizes: dict[str, int]) -> Labels:
    """Groups that came as codes are known by those, since other data numbers its own groups afresh."""
    sizes_of = {name: each.domain.size for name, each in layout.of_role("data").items()}
    own = sizes.keys() - layout.kept_sizes - layout.numbered_axes
    return {
        name: tuple(map(str, range(sizes[size]))) for name, size in sizes_of.items() if size in own
    } | labels


def appended(model: CompiledModel, own: Dataset, new: Dataset) -> Appended | None:
    """None unless the new rows share effects with the fit's rows, and can stand among them."""
    layout = model.layout
    can_stand = isinstance(layout.rows, str) and not (
        layout.sequential or layout.rows in layout.numbered_axes
    )
    if not (can_stand and effects_of(model)):
        return None
    places: dict[Axis | None, Array] = {layout.rows: count_rows(own) + np.arange(count_rows(new))}
    before, now = (group_labels(layout, each.labels, each.sizes) for each in (own, new))
    for name in before.keys() & now.keys():
        if before[name] != now[name]:
            places[layout.variables[name].domain.size] = _places(before[name], now[name])
    sizes = {
        size: max(count, int(places[size].max()) + 1) if size in places else count
        for size, count in own.sizes.items()
    }
    if any(sizes[size] != new.sizes[size] for size in sizes.keys() - places.keys()):
        return None
    if layout.per_sequence:
        places[SEQUENCES] = sequence_places(own, new)
    arrays = {name: own.arrays[name] for name in layout.of_role("cells")}
    for name, variable in layout.of_role("data").items():
        old, added, shape = own.arrays[name], new.arrays[name], stored_axes(layout, name)
        if variable.domain.kind == "category" and variable.domain.size in places:
            added = np.where(added < 0, -1, places[variable.domain.size][added])
        axes = [number for number, axis in enumerate(shape) if axis in places]
        if axes[1:] or not (axes or name in layout.observed or is_same(old, added)):
            return None
        arrays[name] = old
        if axes:
            unseen = np.flatnonzero(places[shape[axes[0]]] >= old.shape[axes[0]])
            arrays[name] = _joined(old, added.take(unseen, axes[0]), axes[0])
    # Under a product of factors, even a row with no outcome would pull at those that it shares.
    weight = 0.0 if layout.approximation == VARIATIONAL else 1.0
    weights = np.concatenate([row_weights(own), np.full(count_rows(new), weight)])
    both = replace(own, arrays=arrays, sizes=sizes, weights=None if (weights == 1).all() else weights)
    if layout.per_sequence:
        owners = np.concatenate(
            [np.asarray(sequence_units(own).owners), places[SEQUENCES].repeat(sequence_lengths(new))]
        )
        order = np.argsort(owners, kind="stable")
        both = replace(replace(both, lengths=None, order=None).take(order), lengths=np.bincount(owners))
        places[layout.rows] = np.argsort(order)[places[layout.rows]]
    return Appended(both, places)


def is_same(old: Array, new: Array) -> bool:
    if old.shape == new.shape and is_sparse(old) and is_sparse(new):
        return not (old != new).sum()
    return old.shape == new.shape and np.array_equal(old, new, equal_nan=True)


def _places(old: tuple[str, ...], new: tuple[str, ...]) -> Array:
    codes = {label: code for code, label in enumerate(dict.fromkeys(old + new))}
    return np.array([codes[label] for label in new])


def _joined(old: Array, new: Array, axis: int) -> Array:
    if not is_sparse(old):
        return np.concatenate([old, new], axis)
    from scipy.sparse import csr_array, hstack, vstack

    return type(old)((hstack if axis else vstack)([old, csr_array(new)]))
