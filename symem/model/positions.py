"""Factors along a sequence: the row that each belongs to, and its place in the sequence as a number."""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr, Integer, Mul, S

from symem.algebra.construct import apply, opened, rebuilt, rewrite, size_value, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Size,
    Tensor,
    call,
    calls,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
)
from symem.model.factors import Factor
from symem.runtime.layout import SEQUENCES, Axis, Domain, Variable


def row_plate(factor: Factor, rows: Axis | None) -> Index | None:
    return None if factor.kind in ("prior", "fix") else factor.plate_over(rows)


def sequence_of(row: Index) -> Element:
    return Tensor(Variable(SEQUENCES, "data", (row.size,), Domain("category", 0, size=SEQUENCES)))[row]


def _on_rows(element: Element, rows: Axis | None) -> bool:
    return element.tensor.role in ("data", "latent") and element.tensor.shape[:1] == (rows,)


def _row_elements(factor: Factor, rows: Axis | None) -> list[Element]:
    return [found for found in factor.elements if _on_rows(found, rows)]


def anchored(factor: Factor, rows: Axis | None) -> Factor:
    """The factor as one about the latest row that it draws: `z[t]` given `z[t-1]`, with a guard on t."""
    found = _row_elements(factor, rows)
    places = [e.indices[0] for e in found if e.tensor.role == "latent" or e == factor.target]
    places = places or [e.indices[0] for e in found]
    step = row_plate(factor, rows)
    if rows is None or not places or factor.kind in ("prior", "fix"):
        return factor
    if step is not None:
        ahead = max((place - step for place in places if (place - step).is_Integer), default=S.Zero)
        moved = factor.mapped(lambda expr: substitute(expr, {step: step - ahead})) if ahead > 0 else factor
        return replace(moved, guard=moved.guard * apply("le", ahead, step))
    if not all(substitute(e.indices[0], {size_value(rows): S.Zero}).is_number for e in found):
        return factor
    latest = max(places, key=lambda place: substitute(place, {size_value(rows): Integer(10**9)}))
    (step,) = fresh_indices([rows], factor.plates)

    def relative(node: Expr) -> Expr:
        if isinstance(node, Element) and _on_rows(node, rows):
            return node.tensor[(step + node.indices[0] - latest, *node.indices[1:])]
        return node

    moved = factor.mapped(lambda expr: rewrite(expr, relative, is_local))
    at_latest = apply("eq", call("position", step), latest)
    return replace(moved, plates=(step, *factor.plates), guard=moved.guard * at_latest)


def with_positions(expr: Expr, step: Index, sequential: bool) -> Expr:
    """Where a row index serves as a number it is a place in the sequence, and the size is its length."""
    start = step - call("position", step)

    def is_row(node: Expr) -> bool:
        return node == step or (sequential and isinstance(node, Index) and node.size == step.size)

    def visit(node: Expr) -> Expr:
        if is_row(node):
            return call("position", node)
        if sequential and isinstance(node, Size) and node.name == step.size:
            return call("length", step)
        if sequential and is_call(node, "total") and any(map(is_row, node.indices)):
            body, indices = opened(node, [step])
            return _within_sequence(visit(body), indices, step)
        if isinstance(node, Element) and step.size in node.tensor.shape:
            places = [
                row(place) if size == step.size else visit(place)
                for place, size in zip(node.indices, node.tensor.shape, strict=True)
            ]
            return node.tensor[tuple(places)]
        return rebuilt(node, visit, [step]) if node.args and not is_call(node, "position") else node

    def row(place: Expr) -> Expr:
        summed = any(index.size == step.size for index in free_indices(place) - {step})
        is_absolute = is_row(place.as_coeff_Add()[1]) if sequential else summed
        return place if is_absolute else start + visit(place)

    return visit(expr)


def _within_sequence(body: Expr, indices: tuple[Index, ...], step: Index) -> Expr:
    """A sum over the rows, kept to the sequence of `step`. Going by the sequence's index keeps it linear."""
    (sequence,) = fresh_indices([SEQUENCES])
    belongs = Mul(*(apply("eq", sequence_of(row), sequence) for row in indices if row.size == step.size))
    return total(apply("eq", sequence_of(step), sequence) * total(belongs * body, *indices), sequence)


def is_ordered(factor: Factor, rows: Axis | None) -> bool:
    """Whether the order of the rows matters to it."""
    step = row_plate(factor, rows)
    if step is None:
        return False
    places = [found.indices[0] for found in _row_elements(factor, rows)]
    if any(place != step and step in free_indices(place) for place in places):
        return True
    return any("position" in calls(with_positions(part, step, False)) for part in factor.parts)
