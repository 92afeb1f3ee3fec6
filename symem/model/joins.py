"""Models whose rows read other rows only through joins, or only those of their own tree.

Their data can be cut into parts all the same, if each part holds the rows that it reads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sympy import Add, Expr, Mul

from symem.algebra.construct import opened, substitute, total
from symem.algebra.nodes import (
    Binder,
    Element,
    Index,
    Serial,
    Size,
    free_indices,
    is_call,
    tensors,
)
from symem.model.factors import Factor, Model
from symem.model.formulas import formula_of
from symem.model.relations import Relation, find_relation
from symem.runtime.axes import size_name
from symem.runtime.layout import Axis, Join, Layout


class Tied(Exception):
    """An axis is read in some other way."""


def with_joins(model: Model, layout: Layout) -> Layout:
    """With `separable`, `joins` and `forest`."""
    rows = layout.rows
    is_special = layout.has_sequences or layout.group or layout.approximation or layout.truncated
    if not isinstance(rows, str) or is_special or layout.joint or layout.terms or model.joined_axes:
        return layout
    random = [v for v in layout.variables.values() if v.role == "latent" or v.name in layout.observed]
    if any(variable.shape[:1] != (rows,) for variable in random):
        return layout
    axes = dict.fromkeys([rows, *(v.shape[0] for v in layout.of_role("data").values() if v.shape)])
    if len(axes) == 1 and not layout.whole:
        return layout
    factors = by_row(model)
    found: dict[Axis, list[Join]] = {}
    for axis in axes:
        try:
            found[axis] = Reading(layout, axis).joins(factors)
        except Tied:
            if axis == rows:
                return layout
    if layout.rows_are_linked:
        is_plain = not found[rows] and all(f.plate_over(rows) or f.kind in ("prior", "fix") for f in factors)
        return replace(layout, forest=layout.parents[0]) if is_plain else layout
    joins = tuple(dict.fromkeys(join for own in found.values() for join in own))
    sums_rows = any(_sums_over(term, rows) for f in _without_rows(model) for term in Add.make_args(f.value))
    return (
        replace(layout, separable=True, joins=joins, sums_rows=sums_rows) if joins or layout.whole else layout
    )


def by_row(model: Model) -> list[Factor]:
    """With each term that is a sum over the rows as a factor of those rows."""
    rows, factors, without_rows = model.layout.rows, [], _without_rows(model)
    for factor in model.factors:
        if factor not in without_rows:
            factors.append(factor)
            continue
        for term in Add.make_args(factor.value):
            if not (sums := _sums_over(term, rows)):
                factors.append(replace(factor, value=term))
                continue
            body, indices = opened(sums[0], factor.plates)
            row = next(index for index in indices if index.size == rows)
            value = term / sums[0] * total(body, *(index for index in indices if index != row))
            factors.append(replace(factor, plates=(row, *factor.plates), value=value))
    return factors


def _without_rows(model: Model) -> list[Factor]:
    return [factor for factor in model.of_kind("term") if not factor.plate_over(model.layout.rows)]


def _sums_over(term: Expr, axis: Axis | None) -> list[Expr]:
    return [part for part in Mul.make_args(term) if is_call(part, "total") and binds(part, axis)]


def binds(node: Expr, axis: Axis | None) -> bool:
    return isinstance(node, Binder) and any(index.size == axis for index in node.indices)


class Reading:
    """How the factors read one axis. Nothing may depend on the number of its rows, or on their places."""

    def __init__(self, layout: Layout, axis: Axis) -> None:
        self.layout, self.axis = layout, axis
        self.parent = layout.parents[0] if layout.rows_are_linked and axis == layout.rows else None
        for name, variable in layout.variables.items():
            is_along = axis in variable.shape[variable.role != "param" :]
            is_joined = name in layout.joined and axis != layout.rows
            names_one = is_joined or (name == self.parent and variable.shape == (axis,))
            is_along |= any(
                size_name(each) == axis != each for each in (*variable.shape, variable.domain.size)
            )
            if not isinstance(axis, str) or is_along or (variable.domain.size == axis and not names_one):
                raise Tied

    def joins(self, factors: list[Factor]) -> list[Join]:
        found: list[Join] = []
        for factor in factors:
            row = factor.plate_over(self.layout.rows)
            if any(plate.size == self.axis and plate != row for plate in factor.plates):
                raise Tied
            if factor.kind == "draw" and factor.target is not None and self._names_one(factor.target):
                found.append(self._confining(factor, factor.target, row))
            for part in (factor.guard, factor.value, factor.support):
                found += self._within(part, row)
            for place in factor.target.indices[1:] if factor.target is not None else ():
                found += self._within(place, row)
            if factor.target is not None and row and factor.target.indices[:1] != (row,):
                raise Tied
        return found

    def _names_one(self, node: Expr) -> bool:
        return isinstance(node, Element) and node.tensor.domain.size == self.axis

    def _within(self, node: Expr, row: Index | None) -> Iterator[Join]:
        is_place = self._names_one(node) or (isinstance(node, Index) and node.size == self.axis)
        if is_place or (isinstance(node, Size) and size_name(node.name) == self.axis):
            raise Tied
        children = node.args
        if isinstance(node, Binder):
            body, indices = opened(node, [row] if row else [])
            children = (body,)
            for member in (index for index in indices if index.size == self.axis):
                yield self._join(Mul.make_args(body) if node.name == "total" else (), row, member)
        elif isinstance(node, Element) and node.tensor.shape[:1] == (self.axis,):
            place, *children = node.indices
            is_member = isinstance(place, Index) and place.size == self.axis
            is_named = self._names_one(place) and place.indices == (row,)
            is_known = node.tensor.role != "latent" and node.tensor.name not in self.layout.gaps
            if not (place == row or (is_named and self.parent) or (is_known and (is_member or is_named))):
                raise Tied
        elif self.parent and is_call(node, "eq", "ne") and row in node.operands:
            children = [each for each in node.operands if each != row]
            children = [each for each in children if not (self._names_one(each) and each.indices == (row,))]
        for child in children:
            yield from self._within(child, row)

    def _confining(self, draw: Factor, latent: Element, row: Index | None) -> Join:
        """The draw of a latent that names a row must hold the logarithm of a join."""
        member = Index(self.axis, Serial.STATE)
        logs = (
            part for part in Add.make_args(substitute(draw.value, {latent: member})) if is_call(part, "log")
        )
        return self._join([each for log in logs for each in Mul.make_args(log.operands[0])], row, member)

    def _join(self, factors: tuple[Expr, ...] | list[Expr], row: Index | None, member: Index) -> Join:
        conditions = [each for each in factors if free_indices(each) == {row, member}]
        relation: Relation | None = find_relation(conditions, [member], self.layout.rows)
        if relation is None:
            raise Tied
        sides = dict(zip(relation.indices, [(relation.low, relation.high), (relation.key,) * 2], strict=True))
        limits = [
            formula_of(limit, [index], ("table", "constant", "data"))
            for index in (row, member)
            for limit in sides[index]
        ]
        if None in limits or any(t.name in self.layout.gaps for c in conditions for t in tensors(c)):
            raise Tied
        return Join(self.axis, (limits[0], limits[1]), (limits[2], limits[3]))
