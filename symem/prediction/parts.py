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
from symem.prediction.annotation import annotation, find_gaps
from symem.prediction.folding import are_new, notes_on_rows, of_rows
from symem.prediction.posteriors import posteriors_of
from symem.runtime.layout import Arrays
from symem.scaling.cutting import Cut, why_whole
from symem.scaling.placement import InMemory, InPieces, Placement, read_whole
from symem.scaling.program import Program, at_rows, layout_of_parts
from symem.scaling.survey import survey
from symem.scaling.workers import Handle, opened

PARTS_AT_ONCE = 16  # that a cluster sends back


def annotated_parts(
    fit: FitRecord, inputs: Inputs, placement: Placement, tell: Callable[[str], None], rows: str | None
) -> Iterator[Any]:
    """The `annotation` of consecutive parts. All the data is checked, and `tell` is given the notes on it,
    before the first."""
    layout, hints = layout_of_parts(fit.model.fitter), fit.schema.hints(inputs)
    layout = replace(layout, whole=True) if layout.separable and fit.model.layout.whole else layout
    saved = {
        n: v
        for n, v in fit.schema.constants.items()
        if n in layout.of_role("data") and n not in inputs.columns
    }
    hoped = replace(inputs, sequence=inputs.sequence or fit.schema.sequence, extra=saved | inputs.extra)
    with placement.opened(layout, hoped, hints=hints) as placed:
        if isinstance(placed, InPieces):
            (request,) = placed.workers.run(partial(_request, fit, inputs), placed.pieces[:1])
            if not (reason := why_whole(layout, request, None, ())):
                yield from _in_parts(fit, inputs, replace(placed, request=request), tell, rows)
                return
            if str(inputs.data) == "-":
                raise DataError(f"standard input cannot be streamed, because {reason}", "leave out --stream")
            placed = read_whole(inputs, hints, reason)
    assert isinstance(placed, InMemory)
    posteriors = posteriors_of(fit, replace(inputs, data=placed.inputs.data), rows=rows)
    for note in (*placed.notes, *posteriors.dataset.notes):
        tell(note)
    yield annotation(posteriors)


def _in_parts(
    fit: FitRecord, inputs: Inputs, placed: InPieces, tell: Callable[[str], None], rows: str | None
) -> Iterator[Any]:
    workers = placed.workers
    plan = survey(workers, Program(fit.model.code), placed.request, placed.pieces, to_fit=False)
    fits, own, count = [fit] * len(plan.cuts), of_rows(fit.model.layout), 0
    if own:  # each part gets its rows of the parameters. New rows are only checked with them
        for part, length in enumerate(workers.run(_length, plan.cuts, plan.sources)):
            arrays = at_rows(fit.model.layout, fit.arrays, np.arange(count, count + length) % fit.n_rows)
            fits[part], count = replace(fit, arrays=arrays, n_rows=length), count + length
    settled = "new" if own and are_new(fit, count, rows) else "same" if own else rows
    checks = list(
        workers.run(partial(_check, inputs, "same" if own else rows), fits, plan.cuts, plan.sources)
    )
    filled = [part for part, check in enumerate(checks) if check]
    if not filled:
        raise no_rows()
    masks, of_tables, of_columns, logliks = zip(*filter(None, checks), strict=True)
    everywhere = [note for note in of_columns[0] if all(note in notes for notes in of_columns)]
    everywhere += notes_on_rows(fit, count, partial(sum, logliks)) if own and not rows else []
    for note in dict.fromkeys([*placed.notes, *(note for notes in of_tables for note in notes), *everywhere]):
        tell(note)
    gaps = {name: np.any([each[name] for each in masks], axis=0) for name in masks[0]}
    for start in range(0, len(filled), PARTS_AT_ONCE):
        jobs = [(fits[at], plan.cuts[at], plan.sources[at]) for at in filled[start : start + PARTS_AT_ONCE]]
        for table, added in workers.run(partial(_annotate, inputs, settled, gaps), *zip(*jobs, strict=True)):
            if fit.model.layout.forest:  # the last column has the log-likelihood of all the data
                added.iloc[:, -1] = sum(logliks)
            yield table, added


def _request(fit: FitRecord, inputs: Inputs, piece: Handle) -> Request:
    return fit.schema.recall(fit.model.layout.as_declared, inputs, opened(piece))[0].request(optional=True)


def _length(cut: Cut, pieces: list[Handle]) -> int:
    return cut.table(pieces).length


def _check(
    inputs: Inputs, rows: str | None, fit: FitRecord, cut: Cut, pieces: list[Handle]
) -> tuple[Arrays, tuple[str, ...], tuple[str, ...], float] | None:
    """The cells that have gaps, the notes on the table and on the data in it, and its log-likelihood."""
    table = cut.table(pieces)
    if not table.length:
        return None
    found = posteriors_of(fit, replace(inputs, data=table), rows=rows)
    loglik = found.loglik if rows or fit.model.layout.forest else np.nan
    return find_gaps(found.dataset), table.notes, found.dataset.notes, loglik


def _annotate(
    inputs: Inputs, rows: str | None, gaps: Arrays, fit: FitRecord, cut: Cut, pieces: list[Handle]
) -> Any:
    return annotation(posteriors_of(fit, replace(inputs, data=cut.table(pieces)), rows=rows), gaps)
