"""How much of the data each component holds: empty ones, states never left, and spikes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import (
    Units,
    count_rows,
    mean_by,
    plain_blocks,
    row_weights,
    sequence_lengths,
    shape_of,
    size_of,
    units_of,
)
from symem.fitting.symmetries.labels import labelling_of
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Layout, Variable
from symem.runtime.optimize.chart import free_mask

EMPTY = 0.02  # of the lightest row
MOST_NAMED = 8
Axes = dict[str, tuple[int, ...]]  # of each parameter, those that run over a latent's states


class Occupancy(NamedTuple):
    """Of some of the data, by latent: the weight (K,) of each state, and of the steps that leave it."""

    lightest: float  # row
    held: Arrays
    departures: Arrays


def measure_occupancy(params: Arrays, fitter: Fitter, dataset: Dataset) -> Occupancy:
    layout, weights = fitter.layout, row_weights(dataset)
    found = Occupancy(float(np.min(weights, where=weights > 0, initial=1)), {}, {})
    posteriors = fitter.posteriors(plain_blocks(fitter, dataset), params)["probabilities"]
    for name, latent in layout.of_role("latent").items():
        if name not in posteriors or not _has_components(latent, layout):
            continue
        units = units_of(latent, layout, dataset)
        shares = weighted_shares(posteriors[name], units, dataset)
        found.held[name] = shares.sum(axis=0)
        if units.kind == "rows" and layout.sequential:
            ends = np.cumsum(sequence_lengths(dataset)) - 1
            found.departures[name] = np.delete(shares, ends, axis=0).sum(axis=0)
    return found


def occupancy_warnings(
    layout: Layout, dataset: Dataset, parts: list[Occupancy], fixed: Arrays
) -> dict[str, Arrays]:
    """Each warning, and by parameter the elements that it says have no data."""
    least = EMPTY * min(part.lightest for part in parts)
    warnings = {}
    for name in parts[0].held:
        latent, labels = layout.variables[name], dataset.labels.get(name)
        labelling = labelling_of(layout, name)
        axes = labelling.axes
        without_data = partial(_without_data, layout, dataset, fixed, axes)
        sharing = [other for other in labelling.latents if other in parts[0].held]  # the same parameters
        empty = np.sum([part.held[other] for part in parts for other in sharing], axis=0) < least
        if (reported := empty & ~_is_ruled_out(layout, fixed, axes, len(empty))).any():
            marks = without_data(axes, reported)
            effect = f", so the values of {', '.join(marks)} there mean nothing" if marks else ""
            remedy = "fewer components" if can_have_fewer(latent, layout, dataset) else "a spec without it"
            subject = _listed("Component", reported, labels, name)
            warnings[f"{subject} empty: no data belongs there{effect}. Try another start, or {remedy}."] = (
                marks
            )
        if name in parts[0].departures:
            final = (np.sum([part.departures[name] for part in parts], axis=0) < least) & ~empty
            if marks := without_data([table for table, own in axes.items() if len(own) > 1], final):
                subject = _listed("State", final, labels, name)
                warnings[
                    f"{subject} never left (seen only at the end of a sequence), so the data says nothing of "
                    f"{', '.join(marks)} there. Hold those transitions fixed, or give them a prior."
                ] = marks
    return warnings


def tells_of_empty(warning: str) -> bool:
    return warning.startswith("Component")


def _without_data(
    layout: Layout, dataset: Dataset, fixed: Arrays, axes: Axes, names: Iterable[str], states: Array
) -> Arrays:
    """The free elements of those parameters that belong to these states, and have no prior."""
    found = {}
    for name in names:
        param, axis = layout.variables[name], axes[name][0]
        if _is_own(param, axis) and name not in layout.with_prior + layout.penalised:
            along = states.reshape(-1, *[1] * (len(param.shape) - axis - 1))
            found[name] = along & free_mask(shape_of(param, dataset), fixed.get(name))
    return {name: marks for name, marks in found.items() if marks.any()}


def _is_own(param: Variable, axis: int) -> bool:
    """Whether each state along the axis has an element to itself, and not a share of a simplex."""
    return axis < len(param.shape) - param.domain.trailing_axes


def _is_ruled_out(layout: Layout, fixed: Arrays, axes: Axes, count: int) -> Array:
    """(K,): the states whose probability is held at 0."""
    tables = [
        np.all(fixed[name].reshape(-1, count) == 0, axis=0)
        for name in axes.keys() & fixed.keys()
        if layout.variables[name].domain.kind == "simplex" and axes[name][-1] == fixed[name].ndim - 1
    ]
    return np.asarray(np.any(tables, axis=0))


def can_have_fewer(latent: Variable, layout: Layout, dataset: Dataset) -> bool:
    """Whether its states are components whose number the user chooses, and there are several."""
    size = latent.domain.size
    if latent.domain.kind != "category" or latent.domain.labels or not _has_components(latent, layout):
        return False
    by_data = any(size in (*each.shape, each.domain.size) for each in layout.of_role("data").values())
    least = layout.size_limits.get(str(size), (1, None))[0]
    return size_of(size, dataset) > least and not (by_data and isinstance(size, str))


def has_spare_components(layout: Layout, dataset: Dataset) -> bool:
    return any(can_have_fewer(latent, layout, dataset) for latent in layout.of_role("latent").values())


def spike_handicap(fitter: Fitter, sample: Dataset, blocks: Any, params: Arrays) -> float:
    """What the objective owes to components that hug a handful of rows.

    Where a density can collapse, the likelihood has maxima on the way there: a few rows that happen
    to lie close. Such a component is denied the height by which it lifts its rows above the usual,
    and pays for each row. A small cluster far from the others gains much more than that.
    """
    layout = fitter.layout
    measured = [name for name in sample.row_axes if not layout.variables[name].domain.discrete]
    finite = layout.state_latents
    if not finite or not set(measured) & set(layout.observed):
        return 0.0
    rows = count_rows(sample)
    handful = 6 + 2 * sum(sample.arrays[name].size for name in measured) / rows
    found, handicap = fitter.posteriors(blocks, params), 0.0
    for latent in finite:
        units = units_of(latent, layout, sample)
        if units.kind != "rows" or len(latent.shape) > 1 or not _has_own_scale(latent, layout):
            continue
        shares = weighted_shares(found["probabilities"][latent.name], units, sample)
        sizes = shares.sum(axis=0)
        in_spikes = shares[:, sizes < min(handful, sizes.mean() / 3)].sum(axis=1)
        lift = np.maximum(found["loglik"] - np.median(found["loglik"]), 0) if found["units"] == "rows" else 1
        handicap += float(np.sum(in_spikes * (lift + 2)))
    return handicap if np.isfinite(handicap) else 0.0


def _has_components(latent: Variable, layout: Layout) -> bool:
    """A state of any other latent can be empty by design, or is just a probability of 0."""
    if latent.domain.kind != "category":
        return latent.domain.kind == "binary"
    axes = labelling_of(layout, latent.name).axes
    return any(_is_own(layout.variables[name], own[0]) for name, own in axes.items())


def _has_own_scale(latent: Variable, layout: Layout) -> bool:
    scales = [p for p in layout.of_role("param").values() if p.domain.kind not in ("simplex", "probability")]
    if latent.domain.kind == "binary":
        return len(scales) > 2
    return any(latent.domain.size in p.shape and p.domain.kind != "real" for p in scales)


def weighted_shares(probabilities: Array, units: Units, dataset: Dataset) -> Array:
    """(units, K): the weight that each unit gives to each state."""
    moved = probabilities[None] if units.axis is None else np.moveaxis(probabilities, units.axis, 0)
    shares = moved.reshape(units.count, -1, probabilities.shape[-1]).sum(axis=1)
    weights = row_weights(dataset)[:, None]
    if units.owners is not None:
        return np.asarray(shares * mean_by(units.owners, weights, units.count))
    return np.asarray(shares * weights if units.kind == "rows" else shares)


def _listed(noun: str, chosen: Array, labels: tuple[str, ...] | None, latent: str) -> str:
    """As in "Components 1, 2 of z are"."""
    names = [repr(labels[code]) if labels else str(code) for code in np.flatnonzero(chosen)]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    ending, verb = ("s", "are") if len(names) > 1 else ("", "is")
    return f"{noun}{ending} {', '.join(names[:MOST_NAMED])}{more} of {latent} {verb}"
