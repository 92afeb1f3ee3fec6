"""The data, bound part by part, and what holds of all the parts together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from symem.data.binding import bind
from symem.data.dataset import Dataset
from symem.data.selection import Request
from symem.data.sequences import no_rows, no_weight
from symem.data.sizes import Sizes
from symem.data.table import Table
from symem.data.wording import listing
from symem.errors import DataError
from symem.fitting.collapsing import collapsed
from symem.fitting.execution import Execution
from symem.fitting.structure import count_rows, row_weights
from symem.runtime.layout import Layout
from symem.scaling.cutting import Cut
from symem.scaling.designs import survey_designs
from symem.scaling.pieces import check_same_columns
from symem.scaling.program import Program
from symem.scaling.survey import survey
from symem.scaling.workers import Handle, Workers, opened


@dataclass(frozen=True)
class Summary:
    """Of one part, or of several."""

    heading: Table  # with no rows
    sizes: dict[str, int]
    columns: dict[str, tuple[str, ...]]
    rows: int
    kept_rows: int  # once equal ones are merged
    weight: float
    units: int  # rows, groups or sequences
    has_gaps: bool
    missing_cells: dict[str, int]
    notes: tuple[str, ...]  # that hold of a column, and so must hold in every part


@dataclass
class Part:
    """It never changes, but for caches, which are not stored with it."""

    program: Program
    dataset: Dataset
    summary: Summary

    def __getstate__(self) -> dict[str, Any]:
        return {"program": self.program, "dataset": self.dataset, "summary": self.summary}

    def __sizeof__(self) -> int:
        """Dask goes by it in choosing what to move and what to spill."""
        return sum(array.nbytes for array in self.dataset.arrays.values())

    @cached_property
    def cache(self) -> dict[Any, Any]:
        return {}

    def prepared(self, backend: str) -> Any:
        """The part's blocks for this back end."""
        if backend not in self.cache:
            execution = Execution(self.program.fitter, self.dataset, backend)
            blocks = execution.prepare(self.dataset)
            blocks.room = min(blocks.room, self.__sizeof__())
            self.cache[backend] = blocks
        return self.cache[backend]


@dataclass(frozen=True)
class Parts:
    workers: Workers
    program: Program
    handles: list[Handle]  # of the parts that have weight
    summary: Summary
    spans: list[range]  # their rows among all

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.summary.heading.notes, *self.summary.notes]))

    def each(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """The results of `task(part, ...)`, where the further arguments are lists with an entry for each."""
        return self.workers.run(partial(on_part, task), self.handles, *arguments)


def on_part(task: Callable[..., Any], handle: Handle, *arguments: Any) -> Any:
    return task(opened(handle), *arguments)


def bind_parts(
    workers: Workers, program: Program, request: Request, pieces: list[Handle], known: dict[str, Any]
) -> Parts:
    """`known` has the keywords of `bind` that do not come with the data."""
    sizes = Sizes(program.layout, known.get("sizes") or {})
    sizes.match_parameters(known.get("shapes") or {})
    request, designs = survey_designs(workers, program, request, pieces, known.get("designs") or {}, sizes)
    plan = survey(workers, program, request, pieces, to_fit=True)
    keywords = vars(request) | known | {"all_labels": plan.labels, "designs": designs}
    if (layout := program.layout).params_by_row:  # given values have the rows of all the parts
        keywords |= {"shapes": {}, "sizes": {n: size for n, size in sizes.values.items() if n != layout.rows}}
    handles, total, stops = [], None, [0]
    bound = workers.keep(partial(_bind, program, keywords), plan.cuts, plan.sources)
    for handle, summary in zip(bound, workers.run(_summary, bound), strict=True):
        if summary is not None:
            total = summary if total is None else _merged(layout, total, summary)
            handles += [handle] * (summary.weight > 0)
            stops += [total.rows] * (summary.weight > 0)
    if total is None:
        raise no_rows()
    if not handles:
        raise no_weight()
    return Parts(workers, program, handles, total, [range(*ends) for ends in pairwise(stops)])


def _bind(program: Program, keywords: dict[str, Any], cut: Cut, pieces: list[Handle]) -> Part | None:
    layout, table = program.layout, cut.table(pieces)
    if not table.length:
        return None
    keywords = keywords | {"data": table}
    dataset = bind(layout, **keywords)
    lengths = dataset.lengths if layout.has_sequences else None
    rows, weight = count_rows(dataset), float(row_weights(dataset).sum())
    groups = dataset.sizes.get(str(layout.group_axis))
    labels = {name: each for name, each in dataset.labels.items() if name != layout.group}
    lean = replace(dataset, lengths=lengths, labels=labels, sequence_labels=None, frame=None)
    lean = collapsed(program.fitter.layout, lean) if weight else lean
    summary = Summary(
        Table(table.source, table.names, [], notes=table.notes),
        dataset.sizes,
        {} if table.keyed else dataset.columns,
        rows,
        count_rows(lean),
        weight,
        groups or (rows if lengths is None else len(lengths)),
        program.fitter.prepare(
            dataset.arrays, sizes=dataset.sizes, lengths=lengths, check_arguments=False
        ).has_gaps,
        dataset.missing_cells or {},
        dataset.notes,
    )
    return Part(program, lean, summary)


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
