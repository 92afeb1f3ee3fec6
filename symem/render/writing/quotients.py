"""The ratio of two sums, in lowest terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sympy import Expr, Mul, S

from symem.algebra.construct import size_value
from symem.algebra.nodes import Index, free_indices, roles
from symem.algebra.terms import Term
from symem.maximization.blocks import scaled
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain, summed


def common_scale(
    top: Sequence[Term], bottom: Sequence[Term], notation: Notation, open_axes: Iterable[Index] = ()
) -> Expr:
    """The coefficient of the sum over rows in `bottom`, times the factors that every term shares."""
    if not bottom:
        return S.One
    rows = [size_value(axis) for axis in notation.model.split_axes]
    leading = max(bottom, key=lambda term: (len(term.indices), term.body.has(*rows)))
    varying = {*open_axes, *(index for term in (*top, *bottom) for index in term.indices)}
    number, body = leading.body.as_coeff_Mul()
    shared = [
        factor
        for factor in Mul.make_args(body)
        if "latent" not in roles(factor) and free_indices(factor).isdisjoint(varying)
        if all(factor in term.factors for term in (*top, *bottom))
    ]
    return Mul(number, *shared)


def quotient(top: Iterable[Term], bottom: Iterable[Term], notation: Notation) -> Expr:
    top, bottom = plain(top, notation), plain(bottom, notation)
    scale = common_scale(top, bottom, notation)
    numbers = {term.body.as_coeff_Mul()[0] / scale.as_coeff_Mul()[0] for term in top}
    front = numbers.pop() if len(numbers) == 1 else S.One
    return (
        front * summed(scaled(top, 1 / scale / front), notation) / summed(scaled(bottom, 1 / scale), notation)
    )
