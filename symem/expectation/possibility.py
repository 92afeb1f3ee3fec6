"""A state that cannot occur in a row is never taken there, so what it would draw need not be defined."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative, is_singular
from symem.algebra.conditions import truth
from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    call,
    elements,
    find,
    find_calls,
    free_indices,
    fresh_indices,
    has_unknowns,
    is_call,
    is_condition,
    roles,
    tensors,
)
from symem.algebra.tautology import implies
from symem.expectation.complete import known
from symem.model.factors import Factor, Model


def where_possible(model: Model) -> Model:
    """Guards each factor that a covariate can leave undefined by the states that the covariates allow.

    The guard fails only where another factor is 0, so the likelihood stays as it is.
    """
    factors = [_guarded(f, model) if _may_be_undefined(f, model) else f for f in model.factors]
    changed = (new.target for old, new in zip(model.factors, factors, strict=True) if new != old)
    absent = {cell.tensor.name for cell in changed if cell is not None and cell.tensor.role == "latent"}
    return replace(
        model,
        factors=tuple(factors),
        arguments=tuple(_guarded(argument, model) for argument in model.arguments),
        sometimes_absent=model.sometimes_absent | absent,
    )


def _covariates(expr: Expr, model: Model) -> list[Element]:
    return elements(expr, lambda t: t.role in ("data", "constant") and t.name not in model.layout.observed)


def _may_be_undefined(factor: Factor, model: Model) -> bool:
    def is_of_a_parameter(node: Expr) -> bool:  # whichever element the data picks, it lies in its domain
        parts = Mul.make_args(node.operands[0]) if is_call(node, "log") else [node]
        return all(
            is_condition(own)
            or (isinstance(own, Element) and own.tensor.role == "param" and is_nonnegative(own))
            for own in parts
        )

    doubtful = (node for node in find(factor.value, is_singular) if not is_of_a_parameter(node))
    return factor.kind in ("draw", "term") and any(_covariates(node, model) for node in doubtful)


def _states(factor: Factor) -> list[Element]:
    """The finite latents that it is conditional on."""
    cells = (cell for cell in factor.elements if cell.tensor.role == "latent" and cell.tensor.domain.finite)
    return [c for c in dict.fromkeys(cells) if c != factor.target and free_indices(c) <= set(factor.plates)]


def _guarded(factor: Factor, model: Model) -> Factor:
    equations = (part.operands for part in Mul.make_args(factor.guard) if is_call(part, "eq"))
    stated = {left: right for left, right in equations if left in _states(factor) and not tensors(right)}
    guard = factor.guard
    for cell in _states(factor):
        possible = substitute(_possible(cell, model, ()), stated)
        guard *= S.One if implies(guard, possible) else possible
        if factor.target is None or factor.target.tensor.role != "latent":  # a known label rules states out
            guard *= call("seen", call("agrees", stated.get(cell, cell), known(cell)))
    return replace(factor, guard=guard)


def _possible(cell: Element, model: Model, below: Collection[object]) -> Expr:
    """A condition on the cell and the covariates that holds wherever its value has any probability."""
    conditions = []
    for factor in model.of_kind("draw", "constraint"):
        own = [c for c in factor.elements if c.tensor == cell.tensor]
        own = own if factor.kind == "constraint" else [c for c in own if c == factor.target]
        if len(set(own)) != 1 or not all(isinstance(place, Index) for place in own[0].indices):
            continue
        fails = _is_log_zero(factor.value) if factor.kind == "draw" else apply("not", factor.value)
        parents = [other for other in _states(factor) if other != own[0]]
        allowed = apply("not", factor.guard * fails)
        for parent in parents if factor.kind == "draw" and fails != 0 else ():
            if parent.tensor not in (cell.tensor, *below):
                allowed *= _possible(parent, model, (cell.tensor, *below))
        states = fresh_indices([parent.tensor.domain.size or 0 for parent in parents], factor.plates)
        allowed = truth(total(substitute(allowed, dict(zip(parents, states, strict=True))), *states))
        others = set(elements(allowed)) - {own[0], *_covariates(allowed, model)}
        if free_indices(allowed) <= set(own[0].indices) and all(c.tensor.role == "table" for c in others):
            conditions.append(substitute(allowed, dict(zip(own[0].indices, cell.indices, strict=True))))
    return Mul(*conditions)


def _any(conditions: Collection[Expr]) -> Expr:
    return reduce(partial(apply, "or"), dict.fromkeys(conditions), S.Zero)


def _is_log_zero(log_density: Expr) -> Expr:
    """A condition, free of parameters, under which it is log 0."""
    if is_call(log_density, "log"):
        return _is_zero(log_density.operands[0])
    if log_density.is_Add:
        return _any([_is_log_zero(part) for part in log_density.args])
    logs = [factor for factor in Mul.make_args(log_density) if find_calls(factor, "log")]
    if not log_density.is_Mul or len(logs) != 1 or has_unknowns(weight := log_density / logs[0]):
        return S.Zero
    return apply("lt", 0, weight) * _is_log_zero(logs[0])


def _is_zero(value: Expr) -> Expr:
    if not has_unknowns(value):
        return apply("eq", value, 0)
    for choice in find_calls(value, "if", "pick"):
        selector, *options = choice.operands
        if not has_unknowns(selector) and free_indices(selector) <= free_indices(value):
            zeros = [_is_zero(substitute(value, {choice: option})) for option in options]
            return truth(apply(choice.name, selector, *zeros))
    if value.is_Mul:
        return _any([_is_zero(factor) for factor in value.args])
    if value.is_Pow and is_nonnegative(value.exp):
        return _is_zero(value.base)
    if value.is_Add and all(map(is_nonnegative, Add.make_args(value))):
        return Mul(*map(_is_zero, value.args))
    data = [cell for cell in elements(value) if roles(cell) <= {"data", "constant"}]
    vanishing = (
        c for c in data if free_indices(c) <= free_indices(value) and substitute(value, {c: S.Zero}) == 0
    )
    return _any([apply("eq", cell, 0) for cell in vanishing])
