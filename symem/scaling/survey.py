"""A first look at every piece, where the model needs one: for the labels of categories, and for the cuts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from symem.data.selection import Request, choose_columns, gather_fields
from symem.data.table import Table
from symem.errors import DataError
from symem.runtime.layout import Layout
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


def survey(workers: Workers, program: Program, request: Request, pieces: list[Handle], to_fit: bool) -> Plan:
    """To predict, the labels are known already, and the rows must stay in their order."""
    ((key, names, parents),) = workers.run(partial(_wanted, program, request), pieces[:1])
    names = names if to_fit else []
    labels: dict[str, set[str]] = {name: set() for name in names}
    ends = []
    for found, each in workers.run(
        partial(_look, program, request, key, names), pieces if key or names else []
    ):
        ends.append(each)
        for name, more in found.items():
            labels[name].update(more)
            if len(labels[name]) > MOST_LABELS:
                raise DataError(
                    f"{name} has more than {MOST_LABELS:,} labels, which is the limit",
                    "check that no column of identifiers or measurements is read as a category",
                )
    if parents is not None:
        cuts, sources = whole_trees(workers, program.layout, pieces, parents, may_regroup=to_fit)
    elif key is not None and any(ends):
        cuts, sources = whole_units(workers, pieces, ends, key, may_regroup=to_fit)
    else:
        cuts, sources = [Cut()] * len(pieces), [[piece] for piece in pieces]
    return Plan(cuts, sources, {name: sorted(found) for name, found in labels.items()})


def _chosen(layout: Layout, request: Request, table: Table) -> dict[str, list[int]]:
    return choose_columns(layout, table, request, with_latents=table.keyed)


def _wanted(program: Program, request: Request, piece: Handle) -> tuple[str | None, list[str], int | None]:
    """The column that keeps rows together, the variables that all parts must code alike, and the parents."""
    layout, table = program.layout, opened(piece)
    chosen = _chosen(layout, request, table)
    names = [
        name
        for name in chosen
        if (domain := layout.variables[name].domain).kind == "category"
        if not domain.labels and name not in (layout.group, layout.forest)
    ]
    if layout.group:
        return table.names[chosen[layout.group][0]], names, None
    parents = chosen[layout.forest][0] if layout.forest else None
    return request.sequence if layout.has_sequences else None, names, parents


def _look(
    program: Program, request: Request, key: str | None, names: list[str], piece: Handle
) -> tuple[dict[str, list[str]], Ends | None]:
    layout, table = program.layout, opened(piece)
    if not table.length:
        return {}, None
    chosen = {name: positions for name, positions in _chosen(layout, request, table).items() if name in names}
    fields = gather_fields(layout, table, chosen, replace(request, extra={}))
    labels = {name: field.levels()[0] for name, field in fields.items()}
    return labels, None if key is None else find_ends(table, key)
