"""The functions that decide what residuals are taken about, so that sums of squares never cancel."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add, Expr, Mul

from symem.algebra.construct import substitute
from symem.algebra.nodes import (
    CONDITIONS,
    Tensor,
    free_indices,
    has_params,
    in_order,
    is_call,
    is_local,
    roles,
)
from symem.algebra.terms import Term, is_mixed, sum_of
from symem.codegen.context import Context, function_of
from symem.codegen.m_step import reader
from symem.expectation.plan import Plan
from symem.program.values import (
    DATA,
    PARAMS,
    STATS,
    Value,
    as_value,
    folded,
)


def _squares(context: Context) -> Iterator[tuple[Term, Expr, Expr]]:
    """The terms that multiply two residuals, with those two."""
    for term in context.terms:
        groups = [
            base
            for base, exponent in (factor.as_base_exp() for factor in term.factors)
            if is_call(base, "group") and is_mixed(base) and exponent in (1, 2)
            for _ in range(exponent)
        ]
        if len(groups) == 2 and context.statistics.separated(term) is not None:
            yield term, groups[0], groups[1]


def cheap_plan(context: Context) -> Plan | None:
    """The plan with residuals multiplied out about one centre, if scores are then a matrix product."""
    statistics, squares = context.statistics, list(_squares(context))
    if context.expectation.bounds or not any("latent" in roles(term.body) for term, _, _ in squares):
        return None
    if any(not (node.is_table or node.is_finite_chain) for node in context.expectation.plan.nodes):
        return None
    for term, first, second in squares:
        others = Term(term.without(*CONDITIONS, "row", "seen")).split(is_local)[0]
        if others != first * second or "latent" in roles(first * second):
            return None
    terms = [part for term in context.terms for part in statistics.separated(term) or [term]]
    terms = [Term(statistics.cheaply(term.body), term.indices) for term in terms]
    return context.expectation.planned(terms, with_gaps=False)


def cancellation_function(context: Context, name: str) -> str:
    statistics, compiler = context.statistics, context.compiler()

    def squared_size(residual: Expr) -> Expr:
        parts = Add.make_args(statistics.anchored(residual.operands[0]))
        still = Add(*(part for part in parts if not has_params(part)))
        level = Add(*(part for part in parts if not is_local(part)))
        return statistics.centre(statistics.cheaply(still) ** 2) + statistics.cheaply(level) ** 2

    largest = []
    for term, first, second in _squares(context):
        precision = Mul(*(factor for factor in term.factors if not is_local(factor)))
        size = substitute(precision, _diagonal(first, second)) * squared_size(first)
        squares = compiler.held("squares", compiler.array(size))
        largest.append(compiler.call("largest", "largest_size", [squares]))
    summary = "The largest square in the centred scores, in variances: their rounding grows with it."
    return function_of(compiler, name, (DATA, PARAMS), summary, folded("add", largest))


def _diagonal(first: Expr, second: Expr) -> dict[Expr, Expr]:
    """The indices that make the second residual the first."""
    own = in_order(free_indices(first) - free_indices(second))
    other = in_order(free_indices(second) - free_indices(first))
    return dict(zip(other, own, strict=False)) if [i.size for i in own] == [i.size for i in other] else {}


def moved_far_function(context: Context, name: str) -> str | None:
    compiler, tests = reader(context), []
    for term, first, second in _squares(context):
        summand, coefficient = term.split(is_local)
        diagonal = _diagonal(first, second)
        if substitute(second, diagonal) != first:
            continue
        inner, split = free_indices(coefficient), context.model.split_axes
        rows = [index for index in term.indices if index.size in split or index not in inner]
        parts = context.statistics.express([Term(summand, tuple(rows))])
        now, before = sum_of(parts), sum_of(part for part in parts if not has_params(part.body))
        squares = compiler.held("squares", compiler.array(substitute(now, diagonal)))
        arrays = [squares, compiler.array(substitute(before, diagonal))]
        tests.append(compiler.broadcast("cancelled", "has_cancelled", arrays))
    summary = "Whether the parameters are so far from the anchors that the statistics must be taken again."
    return function_of(compiler, name, (STATS, PARAMS), summary, folded("either", tests)) if tests else None


def centres_function(context: Context, name: str) -> str | None:
    """Comes last, as the other functions say which centres there are."""
    centres = context.labelled("centre")
    if not centres:
        return None
    compiler = context.compiler()
    compiler.keeps = False

    def computed(tensor: Tensor) -> Value:
        return context.stored(compiler, tensor, compiler.array(context.statistics.definitions[tensor].expr))

    compiler.loaders["centre"] = computed
    with compiler.visitor() as visit:
        visit.result = as_value({context.label(tensor): compiler.source(tensor) for tensor in centres})
    summary = "Typical values of the data, from its first rows. They affect nothing but rounding."
    return function_of(compiler, name, (DATA,), summary, visit.name(DATA.method("head")))
