"""The steps after the end of a sequence. They are rows whose data is missing, so any chain can do it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from symem.api.posteriors import Posteriors, all_missing
from symem.data.dataset import Dataset
from symem.errors import DataError, SymemError
from symem.fitting.structure import count_rows
from symem.runtime.layout import Array, Arrays, Layout

MOST_STEPS = 1_000_000
ROWS_AT_ONCE = 500_000  # of the copies that candidates are appended to


@dataclass(frozen=True)
class Forecast:
    """By variable, arrays (steps, ...), or (sequences, steps, ...) for data divided into sequences."""

    probabilities: Arrays  # of each finite variable, with a last axis over its values
    means: Arrays  # of other latents, and of the observations
    variances: Arrays


def forecast(past: Posteriors, steps: int, future: Dataset | None) -> Forecast:
    """`future` has the covariates: `steps` rows that serve every sequence, or `steps` for each in turn."""
    layout, lengths = past.model.layout, _lengths(past)
    _check_steps("steps", steps)
    tail = _tail(layout, past.dataset, future, len(lengths) * steps, missing=True)
    if future is not None and count_rows(future) not in (steps, len(lengths) * steps):
        cause = f"future has {count_rows(future)} rows, but the forecast has {steps} steps"
        raise DataError(cause, "give a row for each step, or for each step of each sequence in turn")
    tail_rows = np.arange(len(lengths) * steps).reshape(-1, steps)
    longer = _extended(past.dataset, lengths, np.arange(len(lengths)), tail, tail_rows)
    posteriors = replace(past, dataset=longer)
    past.check_possible()
    new_rows = np.cumsum(lengths + steps)[:, None] + np.arange(-steps, 0)
    new_rows = new_rows[0] if past.dataset.lengths is None else new_rows
    parts = (
        {
            name: np.moveaxis(values, shape.index(layout.rows), 0)[new_rows]
            for name, values in posteriors.smoothed[key].items()
            if layout.rows in (shape := layout.variables[name].shape)
        }
        for key in ("probabilities", "means", "variances")
    )
    return Forecast(*parts)


def score_next(past: Posteriors, candidates: Dataset, ahead: int) -> Array:
    """log p(sequence, candidate) - log p(sequence), for each sequence and each row of `candidates`."""
    layout, lengths, count = past.model.layout, _lengths(past), count_rows(candidates)
    _check_steps("ahead", ahead)
    past.check_possible()
    tail = _tail(layout, past.dataset, candidates, count, missing=False)
    if ahead > 1:
        gap = _tail(layout, past.dataset, None, 1, missing=True)
        tail = {
            name: np.concatenate([tail[name], gap[name]], axis)
            for name, axis in past.dataset.row_axes.items()
        }
    pairs, scores = np.arange(len(lengths) * count), []
    batches = np.cumsum(lengths[pairs // count] + ahead) // ROWS_AT_ONCE
    for batch in np.split(pairs, np.flatnonzero(np.diff(batches)) + 1):
        sequences, rows = np.divmod(batch, count)
        tail_rows = np.column_stack([np.full((len(batch), ahead - 1), count), rows])
        longer = _extended(past.dataset, lengths, sequences, tail, tail_rows)
        scores.append(replace(past, dataset=longer).smoothed["loglik"] - past.smoothed["loglik"][sequences])
    return np.concatenate(scores).reshape(-1 if past.dataset.lengths is None else (len(lengths), count))


def _lengths(past: Posteriors) -> Array:
    if not past.model.layout.sequential:
        raise SymemError("only a chain has next steps", "use predict or score_samples for new rows")
    return np.array([count_rows(past.dataset)]) if past.dataset.lengths is None else past.dataset.lengths


def _check_steps(keyword: str, steps: int) -> None:
    if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= MOST_STEPS:
        raise SymemError(f"{keyword} cannot be {steps!r}", f"give a whole number from 1 to {MOST_STEPS:,}")


def _tail(layout: Layout, past: Dataset, known: Dataset | None, rows: int, missing: bool) -> Arrays:
    """`rows` rows of each array that has rows, repeating `known`. With `missing`, nothing is observed."""
    tail = {}
    for name, axis in past.row_axes.items():
        values = past.arrays[name]
        is_latent = layout.variables[name].role == "latent"
        if is_latent or (missing and name in layout.gaps):
            tail[name] = all_missing(values, (*values.shape[:axis], rows, *values.shape[axis + 1 :]))
        elif missing and name in layout.observed:
            raise SymemError(
                f"this model cannot integrate out a missing step of {name}, which a forecast needs",
                "score_next gives the density of the next step",
            )
        elif known is None:
            remedy = f"give its values, as in fit.forecast(steps, future={{{name!r}: values}})"
            raise DataError(f"the coming steps depend on the covariate {name}", remedy)
        else:
            tail[name] = known.arrays[name].take(np.arange(rows), axis, mode="wrap")
    return tail


def _extended(past: Dataset, lengths: Array, sequences: Array, tail: Arrays, tail_rows: Array) -> Dataset:
    """The sequences at these indices, each followed by its `tail_rows` (sequences, steps) of `tail`."""
    kept, steps = lengths[sequences], tail_rows.shape[1]
    owners = np.repeat(np.arange(len(sequences)), kept + steps)
    step = np.arange(len(owners)) - (np.cumsum(kept + steps) - kept - steps)[owners]
    rows = (np.cumsum(lengths) - lengths)[sequences][owners] + step
    rows[step >= kept[owners]] = lengths.sum() + tail_rows.ravel()
    arrays = {
        name: np.concatenate([past.arrays[name], tail[name]], axis).take(rows, axis)
        for name, axis in past.row_axes.items()
    }
    arrays |= {name: past.arrays[name][sequences] for name in past.per_sequence}
    sizes = past.sizes | ({past.row_size: len(rows)} if past.row_size else {})
    return replace(
        past, arrays=past.arrays | arrays, sizes=sizes, weights=None, lengths=kept + steps, order=None
    )
