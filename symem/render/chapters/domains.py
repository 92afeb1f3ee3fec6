"""A variable with the set in which it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import isfinite

from sympy import Expr

from symem.algebra.calculus import generic
from symem.algebra.construct import size_value
from symem.algebra.nodes import Element, Tensor, fresh_indices
from symem.render.formula import (
    DOTS,
    INFINITY,
    ZERO,
    Big,
    Formula,
    Letter,
    Symbol,
    label,
    minus,
    number,
    op,
    parts,
    power,
    transposed,
)
from symem.render.outline import Block, Paragraph, run_on, say, show
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer
from symem.runtime.layout import Domain, Variable

REALS, COUNTS = (Symbol(Letter(sign, upright=True)) for sign in "ℝℕ")
MOST_LISTED = 4  # codes
WORDS = {
    "covariance": "(positive definite)",
    "correlation": "(a correlation matrix)",
    "orthogonal": "(orthogonal)",
    "ordered": "(increasing)",
}


def membership(variable: Variable, notation: Notation) -> Formula:
    domain, tensor = variable.domain, Tensor(variable)
    indices = fresh_indices(variable.shape)
    is_vector = domain.kind == "real" and len(indices) > 0 and notation.is_coordinate(indices[-1])
    kept = indices[
        : len(indices) - (2 if domain.trailing_axes == 2 else is_vector or domain.kind == "ordered")
    ]
    if is_vector and kept and notation.is_coordinate(kept[-1]):
        kept = kept[:-1]
    writer = Writer(notation).binding(*kept)
    cell = writer.variable(tensor[kept])
    sizes = [writer.formula(size_value(index.size)) for index in indices[len(kept) :]]
    if domain.kind in WORDS:
        return op("phrase", cell, WORDS[domain.kind])
    if domain.trailing_axes:
        operator, sign = ("sum", "≥") if domain.kind == "simplex" else ("product", ">")
        total = op("=", Big(operator, writer.letters[indices[-1]], cell), number(1))
        return op("phrase", op(sign, cell, ZERO), "with", total)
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


def declarations(notation: Notation) -> Paragraph:
    sentences = []
    for role, word in (("data", "data"), ("latent", "latents"), ("param", "parameters")):
        if variables := notation.model.layout.of_role(role):
            members = [membership(variable, notation) for variable in variables.values()]
            sentences.append(say(f"The {word} {{}} are {{}}.", notation.named(word), members))
    return run_on(sentences)


def vectors(notation: Notation) -> list[Block]:
    """The letters that stand for many coefficients, for what they multiply, and for diagonal matrices."""
    lists: dict[Element, Sequence[Expr]] = {}
    for name, members in notation.model.layout.packed.items():
        cell = generic(notation.model.tensors[name])
        lists[cell] = [
            Tensor(notation.model.layout.variables[member])[cell.indices[:-1]] for member in members
        ]
    lists |= {symbol: entry.operands[1:] for symbol, entry in notation.vectors.items()}
    formulas = []
    for symbol, items in lists.items():
        writer = Writer(notation).binding(*symbol.indices[:-1])
        formulas.append(
            op(
                "=",
                writer.formula(symbol.tensor[symbol.indices[:-1]]),
                op("stack", *map(writer.formula, items)),
            )
        )
    for cell in map(generic, notation.diagonals):
        writer = Writer(notation).binding(*cell.indices[:-1])
        vector, matrix = parts(writer.diagonal(cell, cell.indices[-1]), "diag")
        formulas.append(op("=", matrix, op("diag", vector)))
    return [say("The formulas below are written with"), show(*formulas)] if formulas else []


def conventions(notation: Notation) -> list[Paragraph]:
    layout, sentences = notation.model.layout, []
    variables = layout.variables.values()
    axes = [
        *(axis for v in variables for axis in v.shape),
        *(v.domain.size for v in variables if v.domain.kind == "category"),
    ]
    if any(isinstance(axis, str) for axis in axes):
        numbered = ", except along a size that is a number" * any(isinstance(axis, int) for axis in axes)
        sentences.append(say(f"Indices count from 1{numbered}; the spec and the code count from 0."))
    for variable in layout.of_role("param").values():
        indices = fresh_indices(variable.shape)
        if (
            variable.domain.kind == "real"
            and len(indices) > 1
            and all(map(notation.is_coordinate, indices[-2:]))
        ):
            writer = Writer(notation).binding(*indices[:-1])
            row, matrix = (writer.formula(Tensor(variable)[indices[:end]]) for end in (-1, -2))
            sentences.append(say("Vectors are columns, so {} is a row of {}.", transposed(row), matrix))
            break
    if "pi" in layout.variables and notation.letter("pi") == Letter("ϖ"):
        sentences.append(say("The spec's pi is written {}, beside the circle constant.", Symbol(Letter("ϖ"))))
    if layout.has_sequences:
        sentence = (
            "The formulas are for one sequence. With several, the terms of {} add up over them all, and "
            "so do the numerator and the denominator of each update."
        )
        sentences.append(say(sentence, notation.named("Q")))
    return [run_on(sentences)] if sentences else []
