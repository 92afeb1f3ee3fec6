"""Annotating a table of any length, part by part."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.inputs import Inputs
from symem.data.selection import Request
from symem.data.sequences import no_rows
from symem.errors import DataError
from symem.fitting.record import FitRecord
from symem.inference.units import by_terms
from symem.prediction.annotation import annotation, find_gaps
from symem.prediction.posteriors import posteriors_of
from symem.runtime.layout import Arrays
from symem.scaling.cutting import Cut, why_whole
from symem.scaling.placement import InMemory, InPieces, Placement, read_whole
from symem.scaling.program import Program
from symem.scaling.survey import survey
from symem.scaling.workers import Handle, opened

PARTS_AT_ONCE = 16  # that a cluster sends back


def annotated_parts(
    fit: FitRecord, inputs: Inputs, placement: Placement, tell: Callable[[str], None]
) -> Iterator[Any]:
    """The `annotation` of consecutive parts. All the data is checked, and `tell` is given the notes on it,
    before the first."""
    layout, hints = by_terms(fit.model.layout), fit.schema.hints(inputs)
    hoped = replace(inputs, sequence=inputs.sequence or fit.schema.sequence)
    with placement.opened(layout, hoped, hints=hints) as placed:
        if isinstance(placed, InPieces):
            (request,) = placed.workers.run(partial(_request, fit, inputs), placed.pieces[:1])
            if not (reason := why_whole(layout, request, None, ())):
                yield from _in_parts(fit, inputs, replace(placed, request=request), tell)
                return
            if str(inputs.data) == "-":
                raise DataError(f"standard input cannot be streamed, because {reason}", "leave out --stream")
            placed = read_whole(inputs, hints, reason)
    assert isinstance(placed, InMemory)
    posteriors = posteriors_of(fit, replace(inputs, data=placed.inputs.data), any_rows=True)
    for note in (*placed.notes, *posteriors.dataset.notes):
        tell(note)
    yield annotation(posteriors)


def _in_parts(fit: FitRecord, inputs: Inputs, placed: InPieces, tell: Callable[[str], None]) -> Iterator[Any]:
    workers = placed.workers
    plan = survey(workers, Program(fit.model.code), placed.request, placed.pieces, to_fit=False)
    checks = list(workers.run(partial(_check, fit, inputs), plan.cuts, plan.sources))
    filled = [part for part, check in enumerate(checks) if check]
    if not filled:
        raise no_rows()
    masks, of_tables, of_columns = zip(*filter(None, checks), strict=True)
    everywhere = [note for note in of_columns[0] if all(note in notes for notes in of_columns)]
    for note in dict.fromkeys([*placed.notes, *(note for notes in of_tables for note in notes), *everywhere]):
        tell(note)
    gaps = {name: np.any([each[name] for each in masks], axis=0) for name in masks[0]}
    for start in range(0, len(filled), PARTS_AT_ONCE):
        jobs = [(plan.cuts[part], plan.sources[part]) for part in filled[start : start + PARTS_AT_ONCE]]
        yield from workers.run(partial(_annotate, fit, inputs, gaps), *zip(*jobs, strict=True))


def _request(fit: FitRecord, inputs: Inputs, piece: Handle) -> Request:
    return fit.schema.recall(fit.model.layout, inputs, opened(piece))[0].request(optional=True)


def _check(
    fit: FitRecord, inputs: Inputs, cut: Cut, pieces: list[Handle]
) -> tuple[Arrays, tuple[str, ...], tuple[str, ...]] | None:
    """The cells that have gaps, and the notes on the table and on the data in it."""
    table = cut.table(pieces)
    if not table.length:
        return None
    dataset = posteriors_of(fit, replace(inputs, data=table)).dataset
    return find_gaps(dataset), table.notes, dataset.notes


def _annotate(fit: FitRecord, inputs: Inputs, gaps: Arrays, cut: Cut, pieces: list[Handle]) -> Any:
    return annotation(posteriors_of(fit, replace(inputs, data=cut.table(pieces))), gaps)
