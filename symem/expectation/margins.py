"""Margins: functions of parameters and data that must not be negative, or the model has no meaning.

The rate of `Poisson(a + b*x)` is one, and so are p and 1 - p of a Bernoulli, and whatever stands under a
logarithm or a root. Each becomes a term `penalty(0, margin)`. The solver chooses that function, and
`penalty(order, margin)` is its derivative of that order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite

from sympy import Add, Expr, Mul, Rational, S

from symem.algebra.bounds import bounds, is_nonnegative, operand_with_edge
from symem.algebra.calculus import degree
from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import (
    CONDITIONS,
    Element,
    Tensor,
    call,
    calls,
    elements,
    find,
    free_indices,
    has_params,
    is_call,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, sum_of
from symem.expectation.complete import log_joint_terms, seen
from symem.expectation.expectation import Expectation
from symem.expectation.planner import row_weights
from symem.model.factors import Model
from symem.runtime.layout import Domain, Variable

SLACK = Rational(1, 2**48)  # 1 - p - q may round to just below 0 where it is not
FEATURE = Tensor(Variable("#feature", "work", (), Domain("real")))[()]


def margin_terms(expectation: Expectation) -> list[Term]:
    """Those that the declared domains do not prove. They hold for every value of the latents."""
    model = expectation.model
    declared = [replace(factor, value=factor.log_margins) for factor in model.factors if factor.log_margins]
    of_arguments = log_joint_terms(declared, model, expectation.plan.plates, expectation.masked)
    found = [(term, margin) for term in of_arguments for margin in _margins_in(term, model)]
    # Where no data is involved, the static checks have already seen to the domain.
    found += [(t, m) for t in expectation.terms for m in _margins_in(t, model) if rests_on_data(m)]
    terms: dict[Expr, Term] = {}
    for term, margin in found:
        guard, number = _guard(term, expectation), margin.as_coeff_Add()[0]
        body = guard * call("penalty", S.Zero, margin + SLACK * abs(number))
        own = Term(body, tuple(index for index in term.indices if index in free_indices(body)))
        terms.setdefault(own.expr, own)
    return [term for term in terms.values() if not _is_implied(term, list(terms.values()))]


def rests_on_data(margin: Expr) -> bool:
    return has_params(margin) and not roles(margin).isdisjoint(["data", "constant"])


def _is_implied(term: Term, terms: Sequence[Term]) -> bool:
    """Whether another term asks the same under fewer conditions."""
    return any(set(other.factors) < set(term.factors) for other in terms)


def _guard(term: Term, expectation: Expectation) -> Expr:
    """The rows that the term reaches under some value of the latents, less those that do not count."""
    guard = [
        apply("lt", 0, weight) for weight in Mul.make_args(row_weights(term.body, (), expectation.model))
    ]
    for factor in term.factors:
        if is_call(factor, *CONDITIONS, "row", "seen") and "latent" not in roles(factor):
            for cell in elements(factor, expectation.promoted.__contains__):
                factor = apply("or", factor, apply("eq", seen(cell), 0))
            guard.append(factor)
    return Mul(*guard)


def _margins_in(term: Term, model: Model) -> Iterator[Expr]:
    if "unseen" in calls(term.body):
        return
    for node in find(term.body, lambda node: operand_with_edge(node) is not None):
        if has_params(node) and free_indices(node) <= set(term.indices):
            margin = _same_sign(operand_with_edge(node))
            yield from filter(has_params, _for_all_latents(margin, model))


def _is_root(expr: Expr) -> bool:
    return expr.is_Pow and operand_with_edge(expr) is not None


def _same_sign(value: Expr) -> Expr:
    """A simpler expression that is negative just where `value` is."""
    value = Mul(*(part for part in Mul.make_args(value) if not (is_nonnegative(part) or _is_root(part))))
    if all(map(is_nonnegative, value.as_numer_denom())):  # such as 1 - a/(a + b)
        return S.One
    if is_call(value, "group"):
        return _same_sign(value.operands[0])
    return _same_sign(-(1 - value).operands[0]) if is_call(1 - value, "exp") else value


def _for_all_latents(margin: Expr, model: Model) -> list[Expr]:
    """A margin that is linear in a function of continuous latents is least at an end of its range.

    Of any other nothing is said, nor of one that some value of the latents must make negative.
    """
    if "latent" not in roles(margin):
        return [margin]
    features = find(margin, lambda node: "latent" in roles(node) and _is_feature(node))
    latents = [tensor for tensor in tensors(margin) if tensor.role == "latent"]
    is_cut = any(factor.reads(latent) for factor in model.of_kind("constraint") for latent in latents)
    if is_cut or not free_indices(features[0]) <= free_indices(margin):
        return []
    line, (low, high) = substitute(margin, {features[0]: FEATURE}), bounds(features[0])
    if degree(line, [FEATURE.tensor]) != 1 or tensors(features[0]) & tensors(line) & set(latents):
        return []
    if not (isfinite(low) or isfinite(high)):
        return []

    def at(value: float) -> Expr:
        return substitute(line, {FEATURE: Rational(repr(value))})

    slope = sum_of(expand(Add(at(1), -at(0))))
    ends = [at(low) if isfinite(low) else -slope, at(high) if isfinite(high) else slope]
    if any(bounds(end)[1] <= 0 and end != 0 for end in ends):
        return []
    return [found for end in ends for found in _for_all_latents(_same_sign(end), model)]


def _is_feature(node: Expr) -> bool:
    """Whether its bounds are those that it reaches."""
    return isinstance(node, Element) or is_call(node, "exp", "sigmoid", "Phi", "softplus")
