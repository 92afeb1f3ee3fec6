"""How much of the data each component holds: empty ones, states never left, and spikes."""

from __future__ import annotations

from types import ModuleType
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
    transitions_of,
    units_of,
)
from symem.runtime.layout import Array, Arrays, Layout, Variable

EMPTY = 0.02  # of the lightest row
MOST_NAMED = 8


class Occupancy(NamedTuple):
    """Of some of the data, by latent: the weight (K,) of each state, and of the steps that leave it."""

    lightest: float  # row
    held: Arrays
    departures: Arrays


def measure_occupancy(params: Arrays, module: ModuleType, dataset: Dataset) -> Occupancy:
    layout, weights = module.LAYOUT, row_weights(dataset)
    found = Occupancy(float(np.min(weights, where=weights > 0, initial=1)), {}, {})
    for name, probabilities in module.posteriors(plain_blocks(module, dataset), params)[
        "probabilities"
    ].items():
        latent = layout.variables[name]
        if not _indexes_parameters(latent, layout):
            continue
        units = units_of(latent, layout, dataset)
        shares = weighted_shares(probabilities, units, dataset)
        found.held[name] = shares.sum(axis=0)
        if units.kind == "rows" and transitions_of(latent, layout):
            found.departures[name] = np.delete(shares, np.cumsum(sequence_lengths(dataset)) - 1, axis=0).sum(
                axis=0
            )
    return found


def occupancy_warnings(layout: Layout, dataset: Dataset, parts: list[Occupancy]) -> list[str]:
    least = EMPTY * min(part.lightest for part in parts)
    warnings = []
    for name in parts[0].held:
        empty = np.sum([part.held[name] for part in parts], axis=0) < least
        if empty.any():
            warnings.append(
                f"{_listed('Component', empty, dataset.labels.get(name))} of {name} "
                f"{'is' if empty.sum() == 1 else 'are'} empty: no data belongs there, so the parameters "
                "there mean nothing. Try another start, or fewer components."
            )
        if name in parts[0].departures:
            tables = transitions_of(layout.variables[name], layout)
            departures = np.sum([part.departures[name] for part in parts], axis=0)
            if (final := (departures < least) & ~empty).any():
                warnings.append(
                    f"{_listed('State', final, dataset.labels.get(name))} of {name} "
                    f"{'is' if final.sum() == 1 else 'are'} never left (seen only at the end of a sequence), "
                    f"so the data says nothing of {tables[0]} there, and it keeps its old values."
                )
    return warnings


def spike_handicap(module: ModuleType, sample: Dataset, blocks: Any, params: Arrays) -> float:
    """What the objective owes to components that hug a handful of rows.

    Where a density can collapse, the likelihood has maxima on the way there: a few rows that happen
    to lie close. Such a component is denied the height by which it lifts its rows above the usual,
    and pays for each row. A small cluster far from the others gains much more than that.
    """
    layout = module.LAYOUT
    measured = [name for name in sample.row_axes if not layout.variables[name].domain.discrete]
    finite = [latent for latent in layout.of_role("latent").values() if latent.domain.finite]
    if not finite or not set(measured) & set(layout.observed):
        return 0.0
    rows = count_rows(sample)
    handful = 6 + 2 * sum(sample.arrays[name].size for name in measured) / rows
    found, handicap = module.posteriors(blocks, params), 0.0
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


def _indexes_parameters(latent: Variable, layout: Layout) -> bool:
    """A state of any other latent can be empty by design."""
    params = layout.of_role("param").values()
    return latent.domain.kind == "binary" or any(latent.domain.size in param.shape for param in params)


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


def _listed(noun: str, chosen: Array, labels: tuple[str, ...] | None) -> str:
    names = [repr(labels[code]) if labels else str(code) for code in np.flatnonzero(chosen)]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names[:MOST_NAMED])}{more}"
