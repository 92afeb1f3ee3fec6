"""From the pieces of a table to parts, each of which has all that its rows read."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from symem.compiled import CompiledModel
from symem.data.binding import bind
from symem.data.dataset import Dataset
from symem.data.selection import Request
from symem.data.sequences import no_rows, no_weight
from symem.data.sizes import Sizes
from symem.data.table import Table
from symem.data.wording import listing, numbered_row
from symem.errors import DataError
from symem.fitting.collapsing import collapsed
from symem.fitting.sparse_tables import reached_cells, union_of_cells, with_any_cells
from symem.fitting.structure import count_rows, row_weights
from symem.runtime.layout import Layout
from symem.scaling.cutting import Cut
from symem.scaling.designs import survey_designs
from symem.scaling.joining import with_first_rows, with_joined_rows
from symem.scaling.members import second_tables
from symem.scaling.parts import Part, Parts, Summary
from symem.scaling.pieces import check_same_columns
from symem.scaling.program import Program
from symem.scaling.survey import survey
from symem.scaling.workers import Handle, Shelf, Workers, opened


def bind_parts(
    workers: Workers, model: CompiledModel, request: Request, pieces: list[Handle], known: dict[str, Any]
) -> Parts:
    """`known` has the keywords of `bind` that do not come with the data."""
    program = Program(model.code)
    sizes = Sizes(program.layout, known.get("sizes") or {})
    sizes.match_parameters(known.get("shapes") or {})
    request, designs = survey_designs(workers, program, request, pieces, known.get("designs") or {}, sizes)
    plan = survey(workers, program, request, pieces, to_fit=True)
    keywords = vars(request) | known | {"all_labels": plan.labels, "designs": designs}
    del keywords["data"]
    if (layout := program.layout).params_by_row:  # given values have the rows of all the parts
        keywords |= {"shapes": {}, "sizes": {n: size for n, size in sizes.values.items() if n != layout.rows}}
    first = None
    if second_tables(layout):
        jobs = zip(plan.cuts, plan.sources, strict=True)
        tries = (workers.run(partial(_dataset, layout, keywords), [cut], [own]) for cut, own in jobs)
        if first := next((dataset for (dataset,) in tries if dataset), None):
            keywords = with_first_rows(layout, keywords, first)
    handles, filled, total, stops = [], [], None, [0]
    bound = workers.keep(partial(_bind, program, keywords, workers.shelf), plan.cuts, plan.sources)
    for handle, summary in zip(bound, workers.run(_summary, bound), strict=True):
        if summary is not None:
            total = summary if total is None else _merged(layout, total, summary)
            filled.append(handle)
            handles += [handle] * (summary.weight > 0)
            stops += [total.rows] * (summary.weight > 0)
    if total is None:
        raise no_rows()
    if not handles:
        raise no_weight()
    parts = Parts(workers, program, handles, total, [range(*ends) for ends in pairwise(stops)], layout)
    if layout.separable:
        parts = with_joined_rows(parts, Program(model.code_for_parts), filled, first)
    if model.layout.tables:
        cells = union_of_cells(parts.each_dataset(reached_cells))
        parts = replace(parts, cells=cells).with_sizes({name: len(keys) for name, keys in cells.items()})
    return parts


def _dataset(layout: Layout, keywords: dict[str, Any], cut: Cut, pieces: list[Handle]) -> Dataset | None:
    if not (table := cut.table(pieces)).length:
        return None
    return replace(bind(layout, table, **keywords), frame=None, place_in_input=numbered_row)


def _bind(
    program: Program, keywords: dict[str, Any], shelf: Shelf | None, cut: Cut, pieces: list[Handle]
) -> Part | None:
    layout, table = program.layout, cut.table(pieces)
    if not table.length:
        return None
    dataset = bind(layout, table, **keywords)
    lengths = dataset.lengths if layout.has_sequences else None
    rows, weight = count_rows(dataset), float(row_weights(dataset).sum())
    groups = dataset.sizes.get(str(layout.group_axis))
    labels = {name: each for name, each in dataset.labels.items() if name != layout.group}
    lean = replace(dataset, lengths=lengths, labels=labels, sequence_labels=None, frame=None)
    lean = collapsed(program.fitter.layout, lean) if weight else lean
    full = with_any_cells(program.fitter.layout, dataset)
    summary = Summary(
        Table(table.source, table.names, [], notes=table.notes),
        dataset.sizes,
        {} if table.keyed else dataset.columns,
        rows,
        count_rows(lean),
        weight,
        groups or (rows if lengths is None else len(lengths)),
        program.fitter.prepare(
            full.arrays, sizes=full.sizes, lengths=lengths, check_arguments=False
        ).has_gaps,
        dataset.missing_cells or {},
        dataset.notes,
    )
    return Part(program, lean, summary, shelf)


def _summary(handle: Handle) -> Summary | None:
    part = opened(handle)
    return part and part.summary


def _merged(layout: Layout, first: Summary, other: Summary) -> Summary:
    check_same_columns(first.heading, other.heading)
    summed = {layout.rows, layout.group_axis}
    for name, size in first.sizes.items():
        if name not in summed and other.sizes[name] != size:
            cause = f"{name} is {size} in {first.heading.source}, but {other.sizes[name]} further on"
            raise DataError(cause, f"check the columns of {listing(first.columns)} in {other.heading.source}")
    return Summary(
        replace(first.heading, notes=tuple(dict.fromkeys(first.heading.notes + other.heading.notes))),
        {name: size + other.sizes[name] * (name in summed) for name, size in first.sizes.items()},
        first.columns,
        first.rows + other.rows,
        first.kept_rows + other.kept_rows,
        first.weight + other.weight,
        first.units + other.units,
        first.has_gaps or other.has_gaps,
        Counter(first.missing_cells) + Counter(other.missing_cells),
        tuple(note for note in first.notes if note in other.notes),
    )
