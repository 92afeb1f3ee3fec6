"""An intercept and its slopes as one vector or matrix, and the moments of their regressors."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr

from symem.algebra.nodes import Element
from symem.render.formula import (
    ONE,
    Formula,
    Symbol,
    descend,
    is_op,
    number,
    op,
    parts,
    power,
    role_of,
    times,
    transposed,
)
from symem.render.writing.linear import Stack
from symem.render.writing.matrices import is_array
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer


def stack_definitions(stack: Stack, update: Formula, notation: Notation) -> list[Formula]:
    design = _stacked(stack.design, stack.regressors, stack, notation)
    moments = (_moment(part, *parts(design, "=")) for part in descend(update) if is_op(part, "expect"))
    coefficients = _stacked(stack.coefficients, stack.unknowns, stack, notation)
    return [coefficients, design, *dict.fromkeys(filter(None, moments))]


def _stacked(symbol: Element, pieces: Sequence[Expr], stack: Stack, notation: Notation) -> Formula:
    *batch, _ = symbol.indices
    if symbol == stack.coefficients and batch and notation.is_coordinate(batch[-1]):
        blocks = [
            (piece, (batch[-1], axis) if axis else (batch[-1],))
            for piece, axis in zip(pieces, stack.axes, strict=True)
        ]
        if all(is_array(piece, axes, notation.is_coordinate) for piece, axes in blocks):
            writer = Writer(notation).binding(*batch[:-1])
            row = op("list", *(writer.formula(piece, axes) for piece, axes in blocks))
            return op("=", writer.formula(symbol.tensor[tuple(batch[:-1])]), op("blocks", row))
    writer, lying = Writer(notation).binding(*batch), []
    for piece, axis in zip(pieces, stack.axes, strict=True):
        if axis is None:
            lying.append(writer.formula(piece))
        elif notation.is_coordinate(axis) and is_array(piece, (axis,), notation.is_coordinate):
            lying.append(transposed(writer.formula(piece, (axis,))))
        else:
            within = writer.binding(axis)
            lying.append(op("entry", within.formula(piece), within.letters[axis]))
    return op("=", writer.formula(symbol.tensor[tuple(batch)]), op("stack", *lying))


def _moment(moment: Formula, design: Formula, stacked: Formula) -> Formula | None:
    """𝔼[z̃ z̃ᵀ] block by block."""
    value, *given = parts(moment, "expect")
    factors, lying = parts(value, "times"), parts(stacked, "stack")
    others = [factor for factor in factors if not _is_the_same(parts(factor, "transpose")[0], design)]
    has_columns = _is_the_same(transposed(factors[-1]), design)
    has_rows = len(factors) - len(others) > has_columns
    meanings = {getattr(part, "meaning", None) for factor in others for part in descend(factor)}
    if (
        not (has_rows or has_columns)
        or getattr(design, "meaning", 0) in meanings
        or any(is_op(p, "entry") for p in lying)
    ):
        return None
    standing = [transposed(piece) if is_op(piece, "transpose") else piece for piece in lying]
    rows = [
        [_mean([*others, row, column], given) for column in (lying if has_columns else [ONE])]
        for row in (standing if has_rows else [ONE])
    ]
    if has_columns:
        return op("=", moment, op("blocks", *(op("list", *row) for row in rows)))
    cells = (
        transposed(cell) if is_op(piece, "transpose") else cell
        for (cell,), piece in zip(rows, lying, strict=True)
    )
    return op("=", moment, op("stack", *cells))


def _is_the_same(symbol: Formula, design: Formula) -> bool:
    """An index is known by its letter."""

    def key(own: Symbol) -> list[object]:
        return [own.meaning, own.bold, *(getattr(place, "letter", place) for place in own.subscripts)]

    return isinstance(symbol, Symbol) and isinstance(design, Symbol) and key(symbol) == key(design)


def _mean(factors: Sequence[Formula], given: Sequence[Formula]) -> Formula:
    """With the factors at either end outside the expectation, unless they contain a latent."""
    factors = [factor for factor in factors if factor != ONE]
    roles = [set(map(role_of, descend(f))) for f in factors]
    random = [place for place, own in enumerate(roles) if "latent" in own]
    if not random:
        return times(*factors)
    inside = factors[random[0] : random[-1] + 1]
    if len(inside) == 1 and is_op(inside[0], "transpose"):
        mean = transposed(op("expect", transposed(inside[0]), *given))
    else:
        is_square = len(inside) == 2 and inside[0] == inside[1]
        mean = op("expect", power(inside[0], number(2)) if is_square else times(*inside), *given)
    return times(*factors[: random[0]], mean, *factors[random[-1] + 1 :])
