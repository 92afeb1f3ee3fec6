"""The function that finds data which takes an argument out of its domain."""

from __future__ import annotations

from sympy import Expr, Rational

from symem.algebra.construct import apply, rewrite, substitute, total
from symem.algebra.nodes import Element, elements, free_indices, fresh_indices, roles
from symem.codegen.context import Context, function_of
from symem.expectation.complete import row_mark, seen
from symem.expectation.constraints import harmless_value
from symem.expectation.planner import row_weights
from symem.model.factors import Factor, Model
from symem.program.values import (
    BLOCK,
    DATA,
    PARAMS,
    as_value,
    runtime,
)


def arguments_function(context: Context, name: str) -> str | None:
    model = context.model
    if not model.arguments:
        return None
    compiler = context.compiler()
    compiler.keeps = False
    with compiler.visitor() as visit:
        faults = [compiler.array(_faults(argument, model)) for argument in model.arguments]
        visit.result = as_value(tuple(runtime("faulty_rows", BLOCK, array) for array in faults))
    summary = "For each of the layout's requirements, the rows that do not meet it."
    result = compiler.over_blocks(visit)
    return function_of(compiler, name, (DATA, PARAMS), summary, result)


def _faults(argument: Factor, model: Model) -> Expr:
    """Their number in each row that counts, over all values of the finite latents."""
    row, counted = argument.plate_over(model.layout.rows), argument.guard
    for cell in argument.elements:
        if cell.tensor.name in model.layout.observed and free_indices(cell) <= set(argument.plates):
            counted *= seen(cell)
    if row is not None:
        counted *= row_weights(row_mark([row], model), (), model)
    faults = rewrite(
        apply("if", counted, argument.value, 0), _at_an_inner_point, lambda node: "latent" in roles(node)
    )
    cells = [cell for cell in elements(faults) if cell.tensor.role == "latent"]
    states = fresh_indices([cell.tensor.domain.size or 0 for cell in cells], argument.plates)
    faults = substitute(faults, dict(zip(cells, states, strict=True)))
    kept = row if row in free_indices(argument.value) else None
    return total(faults, *(index for index in free_indices(faults) if index != kept))


def _at_an_inner_point(node: Expr) -> Expr:
    if not isinstance(node, Element) or node.tensor.role != "latent" or node.tensor.domain.finite:
        return node
    domain = node.tensor.domain
    return harmless_value(node.tensor) + (
        1 if domain.discrete else Rational(min(domain.high - domain.low, 1) / 8)
    )
