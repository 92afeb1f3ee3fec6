"""Sums inside a logarithm in print: the bound on each, the latent that it stands for, and its E-step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sympy import Expr, S

from symem.algebra.construct import rewrite
from symem.algebra.nodes import (
    Index,
    Tensor,
    call,
    calls,
    free_indices,
    in_order,
    is_call,
    is_condition,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.minorants import Bound, with_shares_written_out
from symem.render.formula import ONE, Formula, minus, op, plus
from symem.render.outline import Block, say, show
from symem.render.writing.notation import Notation
from symem.render.writing.plain import unmarked
from symem.render.writing.writer import Writer


def share_definitions(bounds: Sequence[Bound], notation: Notation) -> Iterator[Block]:
    for is_tangent, sentence in (
        (False, "Each term takes its share of the sum:"),
        (True, "The slope of each tangent is"),
    ):
        formulas = [
            _writer(notation, share).equation(
                unmarked(share, notation), unmarked(part.body / _closed(bound.whole), notation), shape=S.One
            )
            for bound in bounds
            if bound.is_tangent == is_tangent
            for share, part in bound.shares
        ]
        if formulas:
            yield from (say(sentence), show(*formulas))


def bounds_argument(bounds: Sequence[Bound], notation: Notation) -> Iterator[Block]:
    yield say(
        "A sum inside a logarithm ties its parameters together. So each such logarithm gives way to a lower "
        "bound that touches it at the current parameters, and what raises the bound raises the likelihood."
    )
    for bound in bounds:
        yield from (_tangent if bound.is_tangent else _jensen)(bound, notation)


def written_out(formula: Expr, bounds: Sequence[Bound], notation: Notation) -> tuple[Expr, list[Tensor]]:
    """A formula of the print with each share as its value, and the tensors of the old parameters in it."""
    shares = {unmarked(share, notation).tensor: share.tensor for bound in bounds for share, _ in bound.shares}
    formula = with_shares_written_out(formula.xreplace(shares), bounds, "old")
    old = {
        tensor: notation.invent(tensor, tensor.shape, notation.letter(tensor.name), "param")
        for tensor in tensors(formula)
        if tensor.role == "old"
    }

    def change(node: Expr) -> Expr:
        return _closed(node.operands[0]) if is_call(node, "divisor") else node

    return rewrite(formula.xreplace(old), change, lambda node: "divisor" in calls(node)), list(old.values())


def _closed(whole: Expr) -> Expr:
    return call("group", whole)


def _writer(notation: Notation, *exprs: Expr) -> Writer:
    indices: list[Index] = [index for expr in exprs for index in in_order(free_indices(expr))]
    return Writer(notation).binding(*dict.fromkeys(indices))


def _jensen(bound: Bound, notation: Notation) -> Iterator[Block]:
    writer = _writer(notation, bound.whole, bound.count)

    def written(expr: Expr) -> Formula:
        return writer.formula(unmarked(expr, notation))

    split, shares = [], []
    for share, part in bound.shares:
        ratio = call("group", part.split(is_condition)[1] / share)
        split.append(Term(share * call("log", ratio), part.indices))
        shares.append(_writer(notation, bound.whole, share).formula(unmarked(share, notation)))
    yield say(
        "No term of this sum is negative. By Jensen's inequality, for any shares {} that add up to 1,", shares
    )
    yield show(op("≥", written(call("log", bound.whole)), written(sum_of(split))))
    if bound.count == 1:
        latent = say("This is EM with a latent that names the term that is responsible.")
    else:
        latent = say(
            "This is EM with a latent that splits the count {} among the terms. Given the data it is "
            "multinomial, and the shares are its probabilities.",
            written(bound.count),
        )
    yield from (say("The two sides are equal where each share is in proportion to its term."), latent)


def _tangent(bound: Bound, notation: Notation) -> Iterator[Block]:
    ((slope, _),), writer = bound.shares, _writer(notation, bound.whole, bound.count)
    whole, u, line, count = (
        writer.formula(unmarked(expr, notation))
        for expr in (bound.whole, slope, slope * _closed(bound.whole), bound.count)
    )
    yield say("This logarithm is subtracted, and it lies below each of its tangents. So for any {} > 0,", u)
    yield show(op("≥", minus(op("log", whole)), plus(op("log", u), minus(line), ONE)))
    yield say(
        "The two sides are equal where {} is 1 over the sum. This is EM with a latent that has a Gamma "
        "distribution, whose shape is {} and whose rate is the sum.",
        u,
        count,
    )
