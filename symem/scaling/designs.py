"""The designs of data in pieces, with the levels that any piece has."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from symem.data.design.aliasing import root_beside_ones
from symem.data.design.binding import (
    Designs,
    may_have_aliases,
    raw_columns,
    with_aliases,
    with_dots,
    with_ones,
)
from symem.data.design.coding import MOST_COLUMNS, Columns, design_matrix, with_levels
from symem.data.design.formula import Covariate
from symem.data.design.record import Design
from symem.data.selection import Request, choose_columns, gather_fields
from symem.data.sizes import Sizes
from symem.data.table import Table
from symem.errors import DataError
from symem.runtime.layout import Array, Layout
from symem.scaling.program import Program
from symem.scaling.workers import Handle, Workers, opened

Factors = dict[str, tuple[Design, list[Covariate]]]  # by matrix


def survey_designs(
    workers: Workers, program: Program, request: Request, pieces: list[Handle], known: Designs, sizes: Sizes
) -> tuple[Request, Designs]:
    """The first rows say which columns are text. Only then are all the pieces read for their labels."""
    looks = (
        look for piece in pieces for look in workers.run(partial(_first_look, program, request), [piece])
    )
    request, factors = (
        next(filter(None, looks), (request, {})) if program.layout.intercepts else (request, {})
    )
    factors = {
        name: each for name, each in factors.items() if not (name in known and known[name].is_like(each[0]))
    }
    labels = {name: {factor: set[str]() for factor in each} for name, (_, each) in factors.items()}
    rows = 0
    for count, found in workers.run(
        partial(_labels, program, request, factors), pieces * any(labels.values())
    ):
        rows += count
        for (name, factor), more in found.items():
            labels[name][factor].update(more)
            if len(labels[name][factor]) > MOST_COLUMNS:
                cause = f"{factor.title} has more than the limit of {MOST_COLUMNS:,} levels"
                raise DataError(cause, "leave it out, or make it a category of the spec")
    layout, designs = program.layout, dict(known)
    for name in factors:
        designs[name] = with_ones(layout, name, with_levels(factors[name][0], labels[name], rows), designs)
        if may_have_aliases(layout, name, designs[name]):
            whole, root = designs[name], np.zeros((0, 1 + len(designs[name].names)))
            for piece in pieces:
                (root,) = workers.run(partial(_root, program, request, name, whole, root), [piece])
                if len(root):
                    designs[name], warnings = with_aliases(layout, name, designs, root, sizes)
                    if not (designs[name].aliases or warnings):
                        break  # as most often after the first piece
    return request, designs


def _root(
    program: Program, request: Request, name: str, design: Design, earlier: Array, piece: Handle
) -> Array:
    table = opened(piece)
    if not table.length:
        return earlier
    columns = next(each for _, each in _raw(program.layout, request, table) if each.name == name)
    return root_beside_ones(design_matrix(design, columns), earlier)


def _raw(layout: Layout, request: Request, table: Table) -> list[tuple[Design, Columns]]:
    chosen = choose_columns(layout, table, request, with_latents=table.keyed)
    chosen = {name: chosen[name] for name in layout.intercepts if name in chosen}
    fields = gather_fields(layout, table, chosen, replace(request, extra={}))
    return list(raw_columns(layout, table, request, fields))


def _first_look(program: Program, request: Request, piece: Handle) -> tuple[Request, Factors] | None:
    table, factors = opened(piece), {}
    if not table.length:
        return None
    request = with_dots(program.layout, table, request)
    for design, columns in _raw(program.layout, request, table):
        factors[columns.name] = design, list(filter(columns.is_factor, design.covariates))
    named = {name: design for name, (design, _) in factors.items() if set(design.rest) <= set(table.names)}
    return replace(request, columns=request.columns | named), factors


def _labels(
    program: Program, request: Request, factors: Factors, piece: Handle
) -> tuple[int, dict[tuple[str, Covariate], list[str]]]:
    table = opened(piece)
    return table.length, {
        (columns.name, factor): columns.labels(factor)[0]
        for _, columns in (_raw(program.layout, request, table) if table.length else ())
        for factor in factors.get(columns.name, (None, ()))[1]
    }
