"""A first look at every piece, where the model needs one: for labels, single values and the cuts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symem.data.field import Field, Owners
from symem.data.numerals import MISSING_LABELS
from symem.data.selection import Request, choose_columns, gather_fields
from symem.data.table import Table
from symem.data.wording import quoted
from symem.errors import DataError
from symem.runtime.layout import Layout, Variable
from symem.scaling.cutting import Cut, Ends, find_ends, whole_units
from symem.scaling.forests import whole_trees
from symem.scaling.program import Program
from symem.scaling.workers import Handle, Workers, opened

MOST_LABELS = 5_000_000


@dataclass(frozen=True)
class Plan:
    cuts: list[Cut]
    sources: list[list[Handle]]  # the pieces that each cut is made from
    labels: dict[str, list[str]]  # by category variable; groups are coded within each part


class Wanted(NamedTuple):
    key: str | None  # the column that keeps rows together
    labelled: list[str]  # the category variables that all parts must code alike
    single: dict[str, int]  # the variables that have one value for all the rows, and their columns
    parents: int | None  # the column of a forest


class Single(NamedTuple):
    value: Any
    typed: str
    place: str


def survey(workers: Workers, program: Program, request: Request, pieces: list[Handle], to_fit: bool) -> Plan:
    """To predict, the labels are known already, and the rows must stay in their order."""
    (wanted,) = workers.run(partial(_wanted, program, request), pieces[:1])
    wanted = wanted if to_fit else wanted._replace(labelled=[])
    labels: dict[str, set[str]] = {name: set() for name in wanted.labelled}
    singles: dict[str, Single] = {}
    ends, needs_look = [], wanted.key or wanted.labelled or wanted.single
    for found, values, each in workers.run(
        partial(_look, program, request, wanted), pieces * bool(needs_look)
    ):
        ends.append(each)
        for name, more in found.items():
            labels[name].update(more)
            if len(labels[name]) > MOST_LABELS:
                raise DataError(
                    f"{name} has more than {MOST_LABELS:,} labels, which is the limit",
                    "check that no column of identifiers or measurements is read as a category",
                )
        for name, own in values.items():
            if (first := singles.setdefault(name, own)).value != own.value:
                cause = f"{own.place} has {own.typed}, but the single value {name} has {first.typed}"
                raise DataError(f"{cause} on {first.place}", "give it the same value on each of its rows")
    if wanted.parents is not None:
        cuts, sources = whole_trees(workers, program.layout, pieces, wanted.parents, may_regroup=to_fit)
    elif wanted.key is not None and any(ends):
        cuts, sources = whole_units(workers, pieces, ends, wanted.key, may_regroup=to_fit)
    else:
        cuts, sources = [Cut()] * len(pieces), [[piece] for piece in pieces]
    cells = {wanted.single[name]: own.value for name, own in singles.items()}
    cuts = [replace(cut, cells={**cut.cells, **cells}) for cut in cuts]
    return Plan(cuts, sources, {name: sorted(found) for name, found in labels.items()})


def _chosen(layout: Layout, request: Request, table: Table) -> dict[str, list[int]]:
    return choose_columns(layout, table, request, with_latents=table.keyed)


def _wanted(program: Program, request: Request, piece: Handle) -> Wanted:
    layout, table = program.layout, opened(piece)
    chosen = _chosen(layout, request, table)
    labelled = [
        name
        for name in chosen
        if (domain := layout.variables[name].domain).kind == "category"
        if not domain.labels and name not in (layout.group, layout.forest)
    ]
    single = {
        name: columns[0]
        for name, columns in chosen.items()
        if not (layout.variables[name].shape or name in layout.per_sequence or columns[1:])
    }
    key = request.sequence if layout.has_sequences else None
    key = table.names[chosen[layout.group][0]] if layout.group else key
    return Wanted(key, labelled, single, chosen[layout.forest][0] if layout.forest else None)


def _look(
    program: Program, request: Request, wanted: Wanted, piece: Handle
) -> tuple[dict[str, list[str]], dict[str, Single], Ends | None]:
    layout, table, names = program.layout, opened(piece), {*wanted.labelled, *wanted.single}
    if not table.length:
        return {}, {}, None
    chosen = {name: positions for name, positions in _chosen(layout, request, table).items() if name in names}
    fields = gather_fields(layout, table, chosen, replace(request, extra={}))
    labels = {name: fields[name].levels()[0] for name in wanted.labelled}
    values = {
        name: own for name in wanted.single if (own := _single(layout, layout.variables[name], fields[name]))
    }
    return labels, values, None if wanted.key is None else find_ends(table, wanted.key)


def _single(layout: Layout, variable: Variable, field: Field) -> Single | None:
    """The value that the filled cells agree on, if there are any."""
    if variable.domain.kind == "category":
        found, codes = field.levels()
        labels, places = np.unique(found, return_inverse=True)
        is_gap = np.isin(labels, list(MISSING_LABELS.difference(variable.domain.labels)))
        values = np.where(is_gap[places], np.nan, places)[codes]
    else:
        values = field.checked(variable.domain, variable.name, variable.name in layout.open_ended)[0]
    owners = Owners(np.zeros(len(values), np.intp), 1, lambda _: f"the single value {variable.name}")
    if np.isnan(value := field.one_for_each(values, owners).item()):
        return None
    first = np.argmax(values == value)
    value = labels[int(value)] if variable.domain.kind == "category" else value
    return Single(value, quoted(field.value(first)), field.where(first))
