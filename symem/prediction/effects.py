"""Predicting an outcome with the effects, which are the latents that tie rows together."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.wording import listing
from symem.errors import SymemError
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.fitting.structure import sequence_lengths
from symem.prediction.posteriors import Moments, Posteriors, all_missing
from symem.prediction.rewriting import with_replica
from symem.prediction.seen_groups import effects_of, group_labels, is_same, sequence_places
from symem.runtime.layout import Array, Layout, Variable


def predicted(fit: FitRecord, posteriors: Posteriors, name: str | None) -> Array:
    """As `Posteriors.best`, with the fit's effects where it has them for these rows, or else the data's."""
    if name is None and not fit.model.layout.of_role("latent"):
        name = next(iter(fit.model.layout.observed), None)
    if name not in fit.model.layout.observed:
        return posteriors.best(name)
    found = _outcome(fit, posteriors, name)
    return (
        found
        if not fit.model.layout.variables[name].domain.finite
        else posteriors.labelled(name, found.argmax(-1))
    )


def _outcome(fit: FitRecord, posteriors: Posteriors, name: str) -> Array:
    """Means, or the probabilities of a finite outcome."""
    if not fit.model.layout.of_role("latent") and fit.model.layout.variables[name].domain.kind == "count":
        from symem.prediction.plain import stated_means

        if (means := stated_means(posteriors, name)) is not None:
            return means
    dataset, effects = posteriors.dataset, effects_of(fit.model)
    if not effects and not fit.is_variational:
        return _of_independent_rows(posteriors, name)
    hidden = posteriors.hiding(name)
    if fit.dataset and _has_rows_of(fit.model.layout, fit.dataset, dataset, name):
        own = posteriors.given({name: fit.dataset.arrays[name]})
        return _values(_replicated(own, name))
    gaps = is_missing(dataset.arrays[name])
    is_carried = not effects or hidden.after_fitted
    if (
        gaps.all()
        and not is_carried
        and (seen := [each.name for each in effects if _is_seen(fit, dataset, each)])
    ):
        reason = "these are not its rows" if fit.dataset else "a saved or streamed fit holds no rows"
        raise SymemError(
            f"{name} depends on {listing(seen)}, which the fit cannot carry to these rows, since {reason}",
            f"give the old rows and the new ones in one table, with {name} left empty in the new ones",
        )
    if gaps.all() or (is_carried and not gaps.any()):
        return _values(hidden.of(name))
    if not (gaps.any() or fit.dataset):
        warnings.warn(
            f"The fit holds no rows, so the effects come from the values of {name} in this data.",
            stacklevel=5,
        )
    found = _values(_replicated(posteriors, name))
    if is_carried:  # a row's own outcome stays out of its prediction
        known = (
            posteriors.in_input_order(~gaps, dataset.row_axes[name]) if name in dataset.row_axes else ~gaps
        )
        found = np.where(known[..., *[None] * (found.ndim - known.ndim)], _values(hidden.of(name)), found)
    return found


def _of_independent_rows(posteriors: Posteriors, name: str) -> Array:
    """The density serves where a missing cell has no posterior, as under a hurdle."""
    try:
        return _values(posteriors.hiding(name).of(name))
    except SymemError:
        from symem.prediction.means import means_by_density

        found = None
        with suppress(SymemError), running_module():
            means = means_by_density(posteriors, name)
            found = means(posteriors.params) if means else None
        if found is None:
            raise
    is_binary = posteriors.model.layout.variables[name].domain.kind == "binary"
    return np.stack([1 - found, found], -1) if is_binary else found


def _replicated(posteriors: Posteriors, name: str) -> Array | Moments:
    """Of a second draw of each cell, given the effects that these rows inform."""
    posteriors, dataset = replace(posteriors, fitted=None), posteriors.dataset
    if exact := posteriors.at_factors:
        return exact.hiding(name).of(name)
    doubled = replace(posteriors, fitted=dataset).hiding(name)
    if len(posteriors.model.layout.observed) == 1 and doubled.after_fitted:  # which spares a derivation
        return doubled.of(name)
    posteriors.check_possible()
    model, replica = with_replica(posteriors.model, name)
    dataset = replace(
        dataset,
        arrays=dataset.arrays | {replica: all_missing(dataset.arrays[name])},
        row_axes=dataset.row_axes | ({replica: dataset.row_axes[name]} if name in dataset.row_axes else {}),
    )
    try:
        return replace(posteriors, model=model, dataset=dataset).of(replica)
    except SymemError as error:
        raise SymemError(
            f"{name} has no fitted values, since this model cannot integrate over a second draw of it",
            f"fit.posterior gives the latents, and fills the gaps of {name}",
        ) from error


def _has_rows_of(layout: Layout, own: Dataset, new: Dataset, name: str) -> bool:
    """Whether the data is the fit's own, with or without this outcome."""
    old, added = own.arrays[name], new.arrays[name]
    before, now = (group_labels(layout, each.labels, each.sizes) for each in (own, new))
    return (
        old.shape == added.shape
        and own.sequence_labels == new.sequence_labels
        and is_same(sequence_lengths(own), sequence_lengths(new))
        and all(labels == before.get(each) for each, labels in now.items() if each != name)
        and all(
            is_same(own.arrays.get(each, np.empty(0)), new.arrays[each])
            for each in new.arrays
            if each != name
        )
        and (bool(is_missing(added).all()) or is_same(old, added))
    )


def _is_seen(fit: FitRecord, dataset: Dataset, effect: Variable) -> bool:
    """False if all its copies are known to be new ones, for which the prior is right."""
    layout = fit.model.layout
    before, now = (group_labels(layout, each.labels, each.sizes) for each in (fit.schema, dataset))
    for name in before.keys() & now.keys():
        if layout.variables[name].domain.size in effect.shape and set(before[name]).isdisjoint(now[name]):
            return False
    is_by_sequence = effect.name in layout.per_sequence or layout.rows in effect.shape
    if fit.dataset and layout.has_sequences and is_by_sequence:
        return bool(sequence_places(fit.dataset, dataset).min() < len(sequence_lengths(fit.dataset)))
    return True


def _values(posterior: Array | Moments) -> Array:
    return posterior.means if isinstance(posterior, Moments) else posterior
