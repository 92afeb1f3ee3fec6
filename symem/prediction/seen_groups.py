"""Rows with no outcome, after a fit's own rows, so that a group keeps the effect that the fit found."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.fitting.structure import count_rows, row_weights
from symem.runtime.layout import Array, Axis, Layout


class Appended(NamedTuple):
    dataset: Dataset
    places: dict[Axis | None, Array]  # by axis, where the new rows and their groups lie in it

    def of_new(self, shape: tuple[Axis, ...], values: Array) -> Array:
        for number, axis in enumerate(shape):
            values = values.take(self.places[axis], number) if axis in self.places else values
        return values


def appended(layout: Layout, own: Dataset, new: Dataset) -> Appended | None:
    """None unless the new rows have no outcome, and share continuous latents with the fit's rows."""
    latents = [each for each in layout.of_role("latent").values() if not each.domain.finite]
    is_shared = any(layout.rows not in each.shape for each in latents)
    is_plain = not (layout.has_sequences or layout.numbered_axes) and isinstance(layout.rows, str)
    if not (is_shared and is_plain and all(is_missing(new.arrays[name]).all() for name in layout.observed)):
        return None
    places: dict[Axis | None, Array] = {layout.rows: count_rows(own) + np.arange(count_rows(new))}
    for name in own.labels.keys() & new.labels.keys():
        if own.labels[name] != new.labels[name]:
            codes = {
                label: code for code, label in enumerate(dict.fromkeys(own.labels[name] + new.labels[name]))
            }
            places[layout.variables[name].domain.size] = np.array(
                [codes[label] for label in new.labels[name]]
            )
    sizes = {
        size: max(count, int(places[size].max()) + 1) if size in places else count
        for size, count in own.sizes.items()
    }
    arrays = {}
    for name, variable in layout.of_role("data").items():
        old, added = own.arrays[name], new.arrays[name]
        if variable.domain.kind == "category" and variable.domain.size in places:
            added = np.where(added < 0, -1, places[variable.domain.size][added])
        arrays[name] = old
        if axes := [number for number, axis in enumerate(variable.shape) if axis in places]:
            if axes[1:]:
                return None
            unseen = np.flatnonzero(places[variable.shape[axes[0]]] >= old.shape[axes[0]])
            arrays[name] = np.concatenate([old, added.take(unseen, axes[0])], axes[0])
    weights = None if own.weights is None else np.concatenate([row_weights(own), np.ones(count_rows(new))])
    return Appended(replace(own, arrays=arrays, sizes=sizes, weights=weights), places)
