"""Recognising a posterior from the algebraic form of the log joint in its latent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import NamedTuple

from sympy import Add, Expr, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import apply, rewrite, substitute
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    calls,
    elements,
    find_calls,
    free_indices,
    is_call,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.plan import Limits
from symem.model.factors import Factor
from symem.runtime.layout import Domain, Variable


class Limit(NamedTuple):
    """A comparison, solved for one cell of a latent."""

    side: str  # lower, upper or known
    cell: Element
    value: Expr
    slope: Expr  # by which the comparison multiplies the cell


def is_constraint(term: Term) -> bool:
    return any(is_call(factor, "require") for factor in term.factors)


def has_degree(
    wanted: int, latents: Sequence[Tensor], terms: Sequence[Term], draws: Sequence[Factor]
) -> bool:
    """Whether the log joint is a polynomial of that degree in every branch."""
    return (
        not any("message" in calls(term.body) for term in terms)
        and all(degree(term.body, latents) <= wanted for term in terms)
        and all(degree(draw.value, latents) == wanted or draw.value == 0 for draw in draws)
    )


def goes_round_for_ever(tensor: Tensor, draws: Sequence[Factor], limits: Limits) -> bool:
    """Whether its density is periodic and its range has no end, so that its integral has none."""

    def is_periodic(expr: Expr) -> bool:
        waves = dict.fromkeys(find_calls(expr, "sin", "cos"), S.One)
        return tensor in tensors(expr) and tensor not in tensors(expr.xreplace(waves))

    domain, is_observed = tensor.domain, tensor.role == "latent" and limits.known
    has_ends = (limits.lower or isfinite(domain.low)) and (limits.upper or isfinite(domain.high))
    return not (has_ends or is_observed) and any(is_periodic(draw.value) for draw in draws)


def limits_of(
    cell: Element, event: tuple[Index, ...], constraints: Sequence[Term]
) -> tuple[Limits, list[Term]]:
    """What the constraints on a latent say of its range, and those that say something else."""
    found: dict[str, list[Expr]] = {"lower": [], "upper": [], "known": []}
    others = []
    for term in constraints:
        required, guard = term.split(lambda factor: is_call(factor, "require"))
        condition = required.operands[0]
        exact = limit_in(condition, cell.tensor) if cell.tensor not in tensors(guard) else None
        is_a_gap_of_no_width = is_call(condition, "ne") and not cell.tensor.domain.discrete
        is_stated = exact is not None or is_a_gap_of_no_width
        implied = [] if cell.tensor in tensors(guard) else _limits_of_rounding(condition, cell.tensor)
        for limit in [exact] if exact else implied:
            bound = _bound(limit, Term(guard).without("row", "unseen", "weight"), term.indices, event)
            if free_indices(bound) <= free_indices(cell):
                found[limit.side].append(bound)
            else:
                is_stated = False
        if not is_stated:
            others.append(term)
    return Limits(event, tuple(found["lower"]), tuple(found["upper"]), tuple(found["known"])), others


def _bound(limit: Limit, guard: Expr, summed: Sequence[Index], event: tuple[Index, ...]) -> Expr:
    """The limit's value at the generic cell, and NaN wherever it says nothing."""
    own = limit.cell.indices[len(limit.cell.indices) - len(event) :]
    names = {mine: axis for mine, axis in zip(own, event, strict=True) if mine in summed}
    for mine, axis in zip(own, event, strict=True):
        guard *= apply("eq", mine, axis)
    return substitute(call("only_if", guard, limit.value), names)


def _limits_of_rounding(condition: Expr, tensor: Tensor) -> list[Limit]:
    """Where a count must lie if a comparison is linear in it but for `//` and `%`, as `k // 5 == y` is."""
    cells = elements(condition, tensor.__eq__)
    if not (tensor.domain.discrete and is_call(condition, "eq", "lt", "le") and len(cells) == 1):
        return []
    fractions: list[Element] = []

    def unrounded(node: Expr) -> Expr:
        if not is_call(node, "floor", "mod"):
            return node
        fractions.append(Tensor(Variable(f"#fraction {len(fractions)}", "work", (), Domain("real")))[()])
        return node.operands[0] - fractions[-1] if node.name == "floor" else node.operands[1] * fractions[-1]

    gap = rewrite(condition.operands[1] - condition.operands[0], unrounded, lambda n: tensor in tensors(n))
    if degree(gap, [tensor, *(fraction.tensor for fraction in fractions)]) != 1:
        return []
    slopes = [sum_of(differentiate([Term(gap)], unknown)) for unknown in (cells[0], *fractions)]
    if slopes[0] == 0 or not all(is_nonnegative(slope) or is_nonnegative(-slope) for slope in slopes):
        return []
    rest = substitute(gap, dict.fromkeys([cells[0], *fractions], S.Zero))
    limits = []
    for sign in (1, -1) if condition.name == "eq" else (1,):  # sign * gap is not negative
        reach = Add(*(slope for slope in slopes[1:] if is_nonnegative(sign * slope)))
        side, margin = ("lower", -1) if is_nonnegative(sign * slopes[0]) else ("upper", 1)
        limits.append(Limit(side, cells[0], margin - (rest + reach) / slopes[0], slopes[0]))
    return limits


def jacobians(tensor: Tensor, terms: Sequence[Term]) -> Iterator[Term]:
    """An equation c·u = y pins a continuous latent at y/c, and the density of y is that of u over |c|."""
    if tensor.domain.discrete:
        return
    for term in filter(is_constraint, terms):
        required, guard = term.split(lambda factor: is_call(factor, "require"))
        limit = limit_in(required.operands[0], tensor)
        if limit and limit.side == "known" and abs(limit.slope) != 1:
            yield Term(-guard * apply("log", abs(limit.slope)), term.indices)


def limit_in(condition: Expr, tensor: Tensor) -> Limit | None:
    """None unless the condition is a comparison that is linear in one cell of the latent."""
    cells = elements(condition, tensor.__eq__)
    if not is_call(condition, "eq", "lt", "le") or len(cells) != 1:
        return None
    gap = condition.operands[1] - condition.operands[0]
    if degree(gap, [tensor]) != 1:
        return None
    rest = substitute(gap, {cells[0]: S.Zero})
    slope = substitute(gap, {cells[0]: S.One}) - rest
    if not slope.is_number or slope == 0:
        return None
    value = -rest / slope
    if condition.name == "eq":
        return Limit("known", cells[0], value, slope)
    sign = 1 if slope > 0 else -1
    if tensor.domain.discrete:  # the nearest whole number that is allowed
        strict = sign * (apply("floor", sign * value) + 1)
        value = strict if condition.name == "lt" else -sign * apply("floor", -sign * value)
    return Limit("lower" if slope > 0 else "upper", cells[0], value, slope)
