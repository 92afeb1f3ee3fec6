"""Truncation, as the rows that were drawn and thrown away.

For each recorded row, the draws that failed the condition add E[S]/P - E[S | condition] to a statistic S,
where P is the probability of the condition. So each row gets an unseen twin, with a latent `trial` of two
states: 0 for any draw, 1 for a draw that meets the condition. The planner weighs them by 1/P and -1.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from sympy import Expr

from symem.algebra.construct import apply, rewrite
from symem.algebra.nodes import Element, Index, Tensor, call, is_local
from symem.errors import SpecError
from symem.expectation.latents import lag_of
from symem.model.factors import Factor, Model
from symem.runtime.layout import Domain, Variable

TRIAL, UNSEEN = "#trial", "#unseen "


def unseen_factors(model: Model) -> list[Factor]:
    conditions = model.of_kind("given")
    if not conditions:
        return []
    rows = model.layout.rows
    for condition in conditions:
        if rows is None or condition.plate_over(rows) is None:
            remedy = "truncate a variable that has a value in each row, inside the loop over the rows"
            raise SpecError("`given` needs rows that could have been drawn again", remedy, condition.span)
    twins = {
        tensor: Tensor(Variable(UNSEEN + tensor.name, "latent", tensor.shape, tensor.domain))
        for tensor in _drawn_again(model, conditions)
    }
    trial = Tensor(Variable(TRIAL, "latent", (rows or 0,), Domain("category", 0, 1, 2)))
    factors = []
    for factor in model.of_kind("draw", "constraint", "given"):
        step = factor.plate_over(rows)
        is_the_condition = factor.kind == "constraint" and replace(factor, kind="given") in conditions
        if step is None or factor.target is None or factor.target.tensor not in twins or is_the_condition:
            continue
        twin = factor.mapped(partial(_for_twins, twins=twins, step=step))
        guard = twin.guard * call("unseen", trial[step])
        if factor.kind == "given":
            twin, guard = replace(twin, kind="constraint"), guard * apply("eq", trial[step], 1)
        factors.append(replace(twin, guard=guard))
    return factors


def _for_twins(expr: Expr, twins: dict[Tensor, Tensor], step: Index) -> Expr:
    def change(node: Expr) -> Expr:
        if isinstance(node, Element) and node.tensor in twins and node.indices[0] == step:
            return twins[node.tensor][node.indices]
        return node

    return rewrite(expr, change, is_local)


def _drawn_again(model: Model, conditions: list[Factor]) -> list[Tensor]:
    """The truncated variables, and all that is drawn in the same row on the way to them."""
    used = [found for factor in model.factors for found in factor.elements]
    chains = {e.tensor for e in used if e.tensor.role == "latent" and e.indices and lag_of(e.indices[0])}
    found: list[Tensor] = []
    pending = list(conditions)
    while pending:
        factor = pending.pop(0)
        for element in factor.elements:
            tensor, draws = element.tensor, model.draws_of(element.tensor)
            in_row = element.indices[:1] == (factor.plate_over(model.layout.rows),)
            if in_row and draws and tensor not in found and tensor not in chains:
                found.append(tensor)
                pending += draws
    return found
