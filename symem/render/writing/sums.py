"""A list of terms as a textbook nests it: Σⱼ Σₖ γⱼₖ [ … ], with common factors in front."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sympy import Expr, Mul, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.calculus import degree
from symem.algebra.construct import rename
from symem.algebra.nodes import (
    Element,
    Index,
    calls,
    elements,
    free_indices,
    fresh_indices,
    has_params,
    in_order,
    is_call,
    is_local,
    node_count,
    tensors,
)
from symem.algebra.terms import Term
from symem.render.formula import Big, Formula, is_negative, plus
from symem.render.writing.base import BaseWriter
from symem.render.writing.factors import write_product
from symem.render.writing.matrices import Axes, Link, as_product
from symem.render.writing.notation import Notation
from symem.render.writing.plain import Range, range_within
from symem.render.writing.weights import enumerated, in_time_order, is_indicator, is_random

Order = Callable[[Term], tuple[Any, ...]]


@dataclass(frozen=True)
class Summand:
    """`number`, times the sums and the event in `path`, outermost first, of `scalars` and `chains`."""

    number: Expr
    path: tuple[Range | Expr, ...]
    scalars: tuple[Expr, ...]
    chains: tuple[tuple[Link, ...], ...]

    @property
    def head(self) -> tuple[Range | Expr, ...]:
        """Summands nest under one sign if they share this: all the sums before an event, or the first."""
        event = next((place for place, step in enumerate(self.path) if not isinstance(step, Range)), 0)
        return self.path[: max(event, 1)]


def by_parameter(notation: Notation) -> Order:
    """The terms of the data before those of a prior, in the order of the parameters, and constants last."""
    places = {tensor.name: place for place, tensor in enumerate(notation.model.of_role("param"))}

    def rank(term: Term) -> tuple[Any, ...]:
        last = max((places.get(tensor.name, -1) for tensor in tensors(term.body)), default=-1)
        lagged = any(index.is_Add for cell in elements(term.body) for index in cell.indices)
        moments = [each.operands[0] for each in term.factors if is_call(each, "expect")]
        return (
            sum(degree(moment, [t for t in tensors(moment) if t.role == "latent"]) for moment in moments),
            bool(moments) and last >= 0,
            last < 0,
            not is_local(term.body) and bool(term.indices),
            last,
            not term.indices,
            lagged,
            node_count(term.body),
        )

    return rank


def as_residual(terms: Sequence[Term]) -> Order:
    """x − μ − Wz, b₀ + b₁x, 1 − p, ν + 1 and 1 + μ/r."""
    is_ratio = any(f.as_base_exp()[1] == -1 or is_call(f, "exp") for term in terms for f in term.factors)
    is_difference = any(term.body.as_coeff_Mul()[0] < 0 for term in terms)

    def rank(term: Term) -> tuple[Any, ...]:
        body = term.body
        is_observed = is_difference and is_local(body) and not has_params(body) and not is_random(body)
        is_heads = isinstance(body, Element) and body.tensor.role == "scalar" and 1 in body.indices
        return (
            bool(body.as_coeff_Mul()[0] < 0),
            (-1 if is_ratio and body == 1 and len(terms) == 2 else body.is_number),
            not is_observed,
            node_count(term.expr),
            not is_heads,
        )

    return rank


def write_sum(
    writer: BaseWriter, terms: Iterable[Term], axes: Axes, order: Order, has_events: bool
) -> Formula:
    """With `has_events`, indicators of latents are taken out of their terms and shared among them."""
    taken = frozenset([*writer.letters, *axes])
    if writer.expects:
        terms = [case for term in terms for case in enumerated(term, taken)]
    terms = sorted((term for term in terms if term.body != 0), key=order)
    return _nested(writer, [_summand(writer, term, axes, has_events) for term in terms])


def _summand(writer: BaseWriter, term: Term, axes: Axes, has_events: bool) -> Summand:
    notation = writer.notation
    indicators = in_time_order([f for f in term.factors if has_events and is_indicator(f)], notation)
    product = as_product(term, axes, notation.is_coordinate)
    assert product is not None, "the caller chose axes that can stay open"
    rows = [
        index
        for size in notation.model.split_axes
        for index in in_order(product.explicit)
        if index.size == size
    ]
    in_event = [index for f in indicators for side in f.operands for index in in_order(free_indices(side))]
    outer = [index for index in dict.fromkeys(rows + in_event) if index in product.explicit]
    ordered = list(dict.fromkeys([*outer, *in_order(product.explicit), *term.indices]))
    names = fresh_indices((index.size for index in ordered), [*writer.letters, *axes])
    number, body = rename(term.body, dict(zip(ordered, names, strict=True))).as_coeff_Mul()
    backward = [factor for factor in Mul.make_args(body) if factor.is_Add and is_nonnegative(-factor)]
    number *= (-1) ** len(backward)  # 1 − y, and not y − 1
    term = Term(Mul(*(-factor if factor in backward else factor for factor in Mul.make_args(body))), names)
    path: list[Range | Expr] = []
    for place, index in enumerate(names[: len(product.explicit)]):
        span, term = range_within(term, index, [*writer.letters, *names[:place]])
        path.append(span)
    hidden = names[len(product.explicit) :]
    product = as_product(Term(term.body, hidden), axes, notation.is_coordinate)
    assert product is not None
    event = [factor for factor in product.scalars if has_events and is_indicator(factor)]
    path[len(outer) : len(outer)] = [Mul(*event)] if event else []
    return Summand(number, tuple(path), tuple(f for f in product.scalars if f not in event), product.chains)


def _nested(writer: BaseWriter, summands: Sequence[Summand]) -> Formula:
    groups: dict[object, list[Summand]] = {}
    for place, summand in enumerate(summands):
        groups.setdefault(summand.head or place, []).append(summand)
    terms = [_group(writer, members) for members in groups.values()]
    depths = [len(members[0].path) for members in groups.values()]
    positive = (
        place for place, term in enumerate(terms) if not is_negative(term) and depths[place] >= depths[0]
    )
    first = next(positive, 0)
    return plus(*terms[first : first + 1], *terms[:first], *terms[first + 1 :])


def _factored(writer: BaseWriter, summands: Sequence[Summand]) -> Formula:
    """The body of a sum, with what all its parts share outside a bracket: Σ (y − p) x."""
    first = summands[0]
    if len(summands) == 1 or any(isinstance(step, Range) for summand in summands for step in summand.path):
        return _nested(writer, summands)

    def is_steady(factor: Expr) -> bool:
        """An expectation is conditional on the event before it."""
        return not is_random(factor) and not ("expect" in calls(factor) and any(s.path for s in summands))

    scalars = [f for f in first.scalars if is_steady(f) and all(f in other.scalars for other in summands)]
    is_shared = all(other.chains[-1:] == first.chains[-1:] for other in summands)
    chains = (
        first.chains[-1:] if is_shared and all(is_steady(k.factor) for c in first.chains for k in c) else ()
    )
    if not scalars and not chains:
        return _nested(writer, summands)
    inside = [
        replace(
            s,
            scalars=tuple(f for f in s.scalars if f not in scalars),
            chains=s.chains[: len(s.chains) - len(chains)],
        )
        for s in summands
    ]
    return write_product(writer, S.One, scalars, chains, _nested(writer, inside))


def _group(writer: BaseWriter, members: Sequence[Summand]) -> Formula:
    first = members[0]
    if not first.path:
        return write_product(writer, first.number, first.scalars, first.chains)
    step = first.path[0]
    if not isinstance(step, Range) and len(members) == len(first.path) == 1:
        return write_product(writer.given_that(step), first.number, first.scalars, first.chains, event=step)
    number = abs(first.number) if len({abs(member.number) for member in members}) == 1 else S.One
    number *= -1 if all(member.number < 0 for member in members) else 1
    common = [factor for factor in first.scalars if all(_can_precede(factor, member) for member in members)]
    inside = [
        replace(
            m,
            number=m.number / number,
            path=m.path[1:],
            scalars=tuple(f for f in m.scalars if f not in common),
        )
        for m in members
    ]
    if not isinstance(step, Range):
        return write_product(
            writer, number, common, (), _factored(writer.given_that(step), inside), event=step
        )
    within = writer.binding(step.index)
    return write_product(
        writer, number, common, (), write_big(within, "sum", step, _factored(within, inside))
    )


def _can_precede(factor: Expr, summand: Summand) -> bool:
    summed = {step.index for step in summand.path if isinstance(step, Range)}
    is_simple = not calls(factor) or (factor.is_Pow and factor.exp.is_negative)
    is_of_event = not isinstance(summand.path[0], Range) and isinstance(factor.as_base_exp()[0], Element)
    return (
        factor in summand.scalars
        and is_simple
        and not (is_random(factor) or is_of_event or free_indices(factor) & summed)
    )


def write_big(writer: BaseWriter, name: str, span: Range, body: Formula) -> Big:
    """`writer` has a letter for the index."""
    index: Index = span.index
    low, high = (writer.subscript(limit, index.size) for limit in span.limits(writer.notation))
    return Big(name, writer.letters[index], body, low, high, whole=span == Range(index))
