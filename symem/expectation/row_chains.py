"""Finite chains within each row of a wide table, such as `z[j, t]` given `z[j, t-1]`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations

from sympy import Expr

from symem.algebra.construct import apply, rewrite, size_value, substitute
from symem.algebra.nodes import (
    Element,
    Index,
    Serial,
    Tensor,
    call,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    tensors,
)
from symem.model.factors import Factor, Model
from symem.runtime.layout import Axis


def find_row_chains(factors: Sequence[Factor], model: Model) -> list[Tensor]:
    """The latents that are tied to their earlier values along their second axis, at more than one step."""
    steps: dict[Tensor, set[Expr]] = {}
    for factor in () if model.layout.sequential else factors:
        cells = [cell for cell in factor.elements if _is_wide(cell, model) and cell.tensor.domain.finite]
        for cell, other in permutations(cells, 2):
            gap = cell.indices[1] - other.indices[1]
            if cell.tensor == other.tensor and gap.is_Integer and gap > 0:
                steps.setdefault(cell.tensor, set()).add(cell.indices[1])
    return [tensor for tensor, own in steps.items() if len(own) > 1 or any(map(free_indices, own))]


def _is_wide(cell: Element, model: Model) -> bool:
    return (
        cell.tensor.role == "latent" and len(cell.indices) > 1 and cell.tensor.shape[0] == model.layout.rows
    )


def about_a_step(factor: Factor, axes: Collection[Axis], model: Model) -> Factor:
    """The factor as one about a step. It tests the step's `position`, which no sum will put a number for."""

    def change(node: Expr) -> Expr:
        if is_call(node, "eq", "ne") and node.operands[1].is_Integer:
            step, number = node.operands
            if isinstance(step, Index) and step.size in axes:
                return call(node.name, call("position", step), number)
        return node

    if factor.kind in ("prior", "fix"):
        return factor
    return _at_latest_step(factor, axes, model).mapped(lambda expr: rewrite(expr, change, free_indices))


def _at_latest_step(factor: Factor, axes: Collection[Axis], model: Model) -> Factor:
    """The factor with a plate over all the steps, at which its latest cell stands, and a guard on that."""
    cells = [cell for cell in factor.elements if _is_wide(cell, model) and cell.tensor.shape[1] in axes]
    if (
        cells
        and (target := factor.target) is not None
        and target.tensor.shape[:2] == cells[0].tensor.shape[:2]
    ):
        cells.append(target)  # data belongs to its own step, or a filter would see it too soon
    places = [cell.indices[1] for cell in cells]
    if not places or not all((place - places[0]).is_Integer for place in places):
        return factor
    latest, size = max(places, key=lambda place: place - places[0]), cells[0].tensor.shape[1]
    shift, plate = latest.as_coeff_Add()
    if tensors(latest) or any(index.serial >= Serial.BOUND for index in free_indices(latest)):
        return factor
    if isinstance(latest, Index) and latest.size == size:
        return factor
    (step,) = fresh_indices([size], factor.plates)
    if plate in factor.plates:
        moved = factor.mapped(lambda expr: substitute(expr, {plate: step - shift}))
        within = apply("le", shift, step) * apply("lt", step - shift, size_value(plate.size))
        plates = tuple(step if own == plate else own for own in factor.plates)
        return replace(moved, plates=plates, guard=moved.guard * within)

    def relative(node: Expr) -> Expr:
        if node not in cells:
            return node
        row, place, *rest = node.indices
        return node.tensor[(row, step + place - latest, *rest)]

    moved = factor.mapped(lambda expr: rewrite(expr, relative, is_local, [step]))
    return replace(moved, plates=(*factor.plates, step), guard=moved.guard * apply("eq", step, latest))
