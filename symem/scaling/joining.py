"""Gives each part the rows that its own rows join."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.runtime.layout import MEMBERS, ROW_SHARE, Arrays, Join, Layout
from symem.scaling.members import (
    JoinedAxis,
    extent_of,
    found_in,
    joins_by_axis,
    members_of,
    of_rows,
    second_tables,
    slices_of,
    with_members,
)
from symem.scaling.parts import Part, Parts, on_part
from symem.scaling.program import Program
from symem.scaling.workers import Handle


def with_first_rows(layout: Layout, keywords: dict[str, Any], first: Dataset) -> dict[str, Any]:
    """A second table is read once. Its first row and its labels then serve to bind each part."""
    extra, labels = dict(keywords["extra"]), dict(keywords["all_labels"])
    for name in second_tables(layout):
        extra[name] = first.arrays[name][:1]
        if name in first.labels:
            known = np.array(first.labels[name], object)
            extra[name], labels[name] = known[extra[name]], known[np.unique(first.arrays[name])].tolist()
    return keywords | {"extra": extra, "all_labels": labels}


def with_joined_rows(parts: Parts, program: Program, filled: list[Handle], first: Dataset | None) -> Parts:
    """For the module for parts. Those that are `filled` may have no weight, and yet be joined."""
    workers, layout, tables, axes = parts.workers, parts.layout, second_tables(parts.layout), []
    for axis, joins in joins_by_axis(layout).items():
        if first and axis != layout.rows:
            names = {name: name for name in tables if tables[name] == axis}
            slices = workers.keep(copy, slices_of(members_of(joins, names, first)))
        else:
            copies = (name for name in program.layout.variables if name.startswith(MEMBERS))
            names = {name: name.removeprefix(MEMBERS) for name in copies}
            slices = workers.keep(partial(on_part, partial(_as_members, joins, names)), filled)
        axes.append(JoinedAxis.of(workers, MEMBERS if axis == layout.rows else str(axis), joins, slices))
    joined = {axis.name: axis.joins for axis in axes}
    near = [
        [axis.near(extent) for axis, extent in zip(axes, extents, strict=True)]
        for extents in parts.each(partial(_extents, joined))
    ]
    shared = {ROW_SHARE: np.array(1 / parts.summary.weight)} if ROW_SHARE in program.layout.variables else {}
    handles = workers.keep(
        partial(on_part, partial(_with_joins, program, joined, shared)), parts.handles, near
    )
    parts = replace(parts, program=program, handles=handles, axes=axes)
    if not first:
        return parts
    summary = replace(
        parts.summary,
        columns=parts.summary.columns | {n: first.columns[n] for n in tables if n in first.columns},
    )
    parts = replace(parts, summary=summary, tables={name: first.arrays[name] for name in tables})
    return parts.with_sizes({axis: first.sizes[axis] for axis in tables.values()})


def _as_members(joins: list[Join], names: dict[str, str], part: Part) -> Any:
    return members_of(joins, names, part.dataset)


def _extents(joined: dict[str, list[Join]], part: Part) -> list[Any]:
    return [extent_of(of_rows(joins, part.dataset)) for joins in joined.values()]


def _with_joins(
    program: Program, joined: dict[str, list[Join]], shared: Arrays, part: Part, near: list[list[Handle]]
) -> Part:
    dataset = replace(part.dataset, arrays=part.dataset.arrays | shared)
    for (axis, joins), slices in zip(joined.items(), near, strict=True):
        unions = of_rows(joins, dataset)
        dataset = with_members(dataset, axis, [found_in(unions, each) for each in slices])
    return replace(part, program=program, dataset=dataset)
