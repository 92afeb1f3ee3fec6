"""Sequences with further steps at their ends, whose data is missing or is a candidate."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.errors import DataError, SpecError, SymemError, check_count
from symem.fitting.structure import count_rows, sequence_lengths
from symem.language import syntax
from symem.language.parser import parse_spec
from symem.model.interpret_program import descendants, root_of
from symem.prediction.posteriors import Posteriors, all_missing
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Layout

MOST_STEPS, MOST_COMING_ROWS = 1_000_000, 10_000_000
ROWS_AT_ONCE = 500_000  # of the copies of sequences that one pass takes


def with_coming_steps(past: Posteriors, steps: int, future: Dataset | None) -> Dataset:
    """`future` has the covariates: `steps` rows that serve every sequence, or `steps` for each in turn."""
    lengths = sequence_lengths(past.dataset)
    if len(lengths) * int(steps) > MOST_COMING_ROWS:
        cause = (
            f"{steps:,} steps of {len(lengths):,} sequences are past the limit of {MOST_COMING_ROWS:,} in all"
        )
        raise SymemError(cause, "ask for fewer steps, or fewer sequences at a time")
    if future is not None and count_rows(future) not in (steps, len(lengths) * steps):
        cause = f"future has {count_rows(future)} rows, but the forecast has {steps} steps"
        raise DataError(cause, "give a row for each step, or for each step of each sequence in turn")
    tail = _tail(past.model.layout, past.dataset, future, len(lengths) * steps, missing=True)
    tail_rows = _places_in(future, past.dataset, steps)[:, None] * steps + np.arange(steps)
    return _extended(past.dataset, lengths, np.arange(len(lengths)), tail, tail_rows)


def score_next(past: Posteriors, candidates: Dataset, ahead: int) -> Array:
    """log p(sequence, candidate) - log p(sequence), for each sequence and each row of `candidates`."""
    layout, lengths, count = past.model.layout, sequence_lengths(past.dataset), count_rows(candidates)
    check_count("ahead", ahead, MOST_STEPS)
    check_continues(past)
    tail = _tail(layout, past.dataset, candidates, count, missing=False)
    if ahead > 1:
        for name in never_missing(past):
            raise SymemError(
                f"this model cannot integrate out a step of {name}, so only the next one has a density",
                "leave out ahead, or take the samples of a forecast",
            )
        gap = _tail(layout, past.dataset, None, 1, missing=True)
        tail = {
            name: np.concatenate([tail[name], gap[name]], axis)
            for name, axis in past.dataset.row_axes.items()
        }
    scores = []
    for batch in batches(lengths.repeat(count) + ahead):
        sequences, rows = np.divmod(batch, count)
        tail_rows = np.column_stack([np.full((len(batch), ahead - 1), count), rows])
        longer = _extended(past.dataset, lengths, sequences, tail, tail_rows)
        scores.append(replace(past, dataset=longer).smoothed["loglik"] - past.smoothed["loglik"][sequences])
    return np.concatenate(scores).reshape(-1 if past.dataset.lengths is None else (len(lengths), count))


def batches(lengths: Array) -> list[Array]:
    """The indices of sequences, for one pass at a time."""
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(lengths.cumsum() // ROWS_AT_ONCE)) + 1)


def never_missing(past: Posteriors) -> tuple[str, ...]:
    """The observed variables of which the model cannot integrate out a step."""
    layout = past.model.layout
    return tuple(
        name for name in layout.observed if name in past.dataset.row_axes and name not in layout.gaps
    )


def check_continues(past: Posteriors) -> None:
    """That the model says what comes after each sequence."""
    layout, lengths = past.model.layout, sequence_lengths(past.dataset)
    if not layout.sequential:
        raise SymemError(
            "only a chain along the rows has next steps",
            "use predict for new rows; in a wide table, add empty columns for the next steps",
        )
    _refuse_known_end(past.model)
    past.check_possible()
    for name, first in layout.conditioned.items():
        least = extent(first, past.dataset.sizes)
        if lengths.min() < least:
            raise DataError(
                f"{past.unit_name(int(lengths.argmin()))} is too short to go on from: the spec takes the "
                f"first {least} steps of {name} as given, and it has {lengths.min()}",
                "leave it out, or give those steps a distribution in the spec",
            )


@lru_cache(maxsize=8)
def _refuse_known_end(model: CompiledModel) -> None:
    """Where the length does more than end a loop, further steps would change the model of the past."""
    nodes = list(descendants(*parse_spec(model.text, model.name).statements))
    stops = set(descendants(*(node.over.stop for node in nodes if isinstance(node, syntax.For))))
    for node in nodes:
        if isinstance(node, syntax.Draw) and root_of(node.target).span.text in model.layout.drawn_from_later:
            cause = "this is drawn behind its loop's latents, so a further step would change the past"
            raise SpecError(cause, "let each step depend on its own and earlier ones alone", node.target.span)
        if isinstance(node, syntax.Name) and node.name == model.layout.rows and node not in stops:
            raise SpecError(
                "this spec depends on where a sequence ends, so it does not say what comes after that",
                f"use {node.name} only to end loops; a covariate can hold what is computed from it",
                node.span,
            )


def _places_in(future: Dataset | None, past: Dataset, steps: int) -> Array:
    """The place of each sequence among those of `future`: by its label, if both have labels."""
    if future is None or not (future.sequence_labels and past.sequence_labels):
        return np.arange(len(sequence_lengths(past)))
    places = {label: place for place, label in enumerate(future.sequence_labels)}
    if places.keys() != set(past.sequence_labels) or (sequence_lengths(future) != steps).any():
        raise DataError(
            f"future does not have {steps} rows for each sequence of the data",
            "give it those, or leave out its column of sequences if the same rows serve them all",
        )
    return np.array([places[label] for label in past.sequence_labels])


def _tail(layout: Layout, past: Dataset, known: Dataset | None, rows: int, missing: bool) -> Arrays:
    """`rows` rows of each array that has rows, repeating `known`. With `missing`, nothing is observed."""
    tail = {}
    for name, axis in past.row_axes.items():
        values = past.arrays[name]
        if layout.variables[name].role == "latent" or (missing and name in layout.observed):
            tail[name] = all_missing(values, (*values.shape[:axis], rows, *values.shape[axis + 1 :]))
        elif known is None:
            remedy = f"give its values with --future FILE, or as in fit.forecast(future={{{name!r}: values}})"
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
