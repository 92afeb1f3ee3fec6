"""A variable with the set in which it lies."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from math import isfinite

from symem.algebra.construct import size_value
from symem.algebra.nodes import Tensor, fresh_indices
from symem.render.formula import (
    label,
    DOTS,
    INFINITY,
    ZERO,
    Big,
    Formula,
    Letter,
    Symbol,
    minus,
    number,
    op,
    parts,
    power,
)
from symem.render.notation import Notation
from symem.render.writer import Writer
from symem.runtime.layout import Domain, Variable

REALS, COUNTS = (Symbol(Letter(sign, upright=True)) for sign in "ℝℕ")
MOST_LISTED = 4  # codes


def membership(variable: Variable, notation: Notation) -> Formula:
    domain, tensor = variable.domain, Tensor(variable)
    indices = fresh_indices(variable.shape)
    is_vector = domain.kind == "real" and len(indices) > 0 and notation.is_coordinate(indices[-1])
    kept = indices[: len(indices) - (2 if domain.kind == "covariance" else is_vector)]
    if is_vector and kept and notation.is_coordinate(kept[-1]):
        kept = kept[:-1]
    writer = Writer(notation).binding(*kept)
    cell = writer.variable(tensor[kept])
    sizes = [writer.formula(size_value(index.size)) for index in indices[len(kept) :]]
    if domain.kind == "covariance":
        return op("phrase", cell, "(positive definite)")
    if domain.kind == "simplex":
        total = op("=", Big("sum", writer.letters[indices[-1]], cell), number(1))
        return op("phrase", op("≥", cell, ZERO), "with", total)
    if domain.kind == "real":
        return op(
            "∈", cell, power(REALS, sizes[0] if len(sizes) == 1 else op("cross", *sizes)) if sizes else REALS
        )
    if domain.kind in ("positive", "nonnegative"):
        return op(">" if domain.kind == "positive" else "≥", cell, ZERO)
    return op("∈", cell, _values(domain, writer))


def _values(domain: Domain, writer: Writer) -> Formula:
    if domain.kind == "count":
        return COUNTS
    if domain.labels:
        return op("set", *map(label, domain.labels))
    if isinstance(domain.size, int) and domain.size <= MOST_LISTED:
        return op("set", *map(number, range(domain.size)))
    if domain.size is not None:
        first, last = (
            writer.subscript(code, domain.size) for code in (size_value(0), size_value(domain.size) - 1)
        )
        return op("set", first, DOTS, last)
    low, high = (
        number(Fraction(repr(end))) if isfinite(end) else INFINITY for end in (domain.low, domain.high)
    )
    return op("interval", low if isfinite(domain.low) else minus(INFINITY), high)


def whole(variable: Variable | Tensor, notation: Notation) -> Symbol:
    """The variable with no subscript."""
    return replace(Symbol(notation.letter(variable.name), variable.name), bold=bool(variable.shape))
