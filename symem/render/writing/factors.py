"""One product as it is printed: its order, its fraction, and the expectation round what is random."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply
from symem.algebra.functions import function
from symem.algebra.nodes import CONDITIONS, Call, Element, Size, calls, is_call, is_local
from symem.render.formula import (
    ONE,
    Formula,
    has_big,
    is_op,
    is_ratio,
    minus,
    number,
    op,
    over,
    power,
    times,
    transposed,
)
from symem.render.writing.base import BaseWriter
from symem.render.writing.functions import LOGARITHMS, antilog
from symem.render.writing.matrices import Link
from symem.render.writing.notation import Notation
from symem.render.writing.weights import is_random

# The order of the factors. Up to PARAMETER they can be the numerator of a leading fraction.
NUMBER, SIZE, WEIGHT, CONDITION, PARAMETER, EXPECTATION, SYMBOL, BRACKET, FUNCTION, MATRIX, BIG = range(11)


@dataclass(frozen=True)
class Piece:
    rank: int
    formula: Formula


def write_product(
    writer: BaseWriter,
    coefficient: Expr,
    scalars: Iterable[Expr],
    chains: Sequence[Sequence[Link]],
    tail: Formula | None = None,
    event: Expr | None = None,
) -> Formula:
    """`event` is a product of indicators, and `tail` a sum that the rest multiplies."""
    inner = replace(writer, expects=False)
    scalars = [part for factor in scalars for part in _with_fractions_apart(factor) if part != 1]
    random = [factor for factor in scalars if writer.expects and is_random(factor)]
    top, bottom = _pieces(inner, [factor for factor in scalars if factor not in random])
    if event is not None:
        top.append(Piece(WEIGHT, writer.event(event)))
    if any(writer.expects and is_random(link.factor) for chain in chains for link in chain):
        top.append(Piece(MATRIX, _expected_chains(writer, write_product(inner, S.One, random, ()), chains)))
    else:
        top += [Piece(MATRIX, _chains(inner, chains))] if chains else []
        if random:
            rank = FUNCTION if all(is_call(factor, *LOGARITHMS) for factor in random) else EXPECTATION
            top.append(Piece(rank, writer.expectation(write_product(inner, S.One, random, ()))))
    top += (
        [] if tail is None else [Piece(BIG if has_big(tail) and not is_op(tail, "plus") else BRACKET, tail)]
    )
    formula = _fraction(abs(coefficient), top, bottom)
    return minus(formula) if coefficient < 0 else formula


def _with_fractions_apart(factor: Expr) -> Iterator[Expr]:
    """exp(a − log Σ exp a) is a fraction, and so is the reciprocal of a function that is printed as one."""
    base, order = factor.as_base_exp()
    if order == -1 and isinstance(base, Call) and (spelled_out := function(base.name).spelled_out):
        yield from Mul.make_args(1 / spelled_out(*base.operands))
        return
    exponent = factor.operands[0] if is_call(factor, "exp") else S.Zero
    normaliser = next((-part for part in Add.make_args(exponent) if is_call(-part, "logsumexp")), None)
    yield from (
        [factor] if normaliser is None else [apply("exp", exponent + normaliser), 1 / antilog(normaliser)]
    )


def _pieces(writer: BaseWriter, factors: Iterable[Expr]) -> tuple[list[Piece], list[Piece]]:
    top: list[Piece] = []
    bottom: list[Piece] = []
    for factor in sorted(factors, key=partial(_seniority, notation=writer.notation)):
        base, exponent = factor.args if factor.is_Pow else (factor, S.One)
        is_below = exponent.is_number and exponent.is_negative
        formula = power(writer.atom(base), writer.formula(-exponent if is_below else exponent))
        (bottom if is_below else top).append(Piece(_rank(base, formula), formula))
    return top, bottom


def _seniority(factor: Expr, notation: Notation) -> tuple[int, str]:
    """Among equals: the number of rows before other sizes, and variables in their declared order."""
    if isinstance(factor, Element):
        names = [*notation.model.tensors, factor.tensor.name]
        return names.index(factor.tensor.name), factor.tensor.name
    return -1 if isinstance(factor, Size) and factor.name in notation.model.split_axes else 0, ""


def _rank(base: Expr, formula: Formula) -> int:
    if base.is_number and not base.args:
        return NUMBER
    if isinstance(base, Size) or (is_call(base, "group") and base.has(Size) and not base.has(Element)):
        return SIZE
    if isinstance(base, Element):
        return {"param": PARAMETER, "weight": WEIGHT}.get(base.tensor.role, SYMBOL)
    if is_call(base, *CONDITIONS):
        return CONDITION
    if is_call(base, "sum", "total"):
        return BIG if has_big(formula) and not is_op(formula, "plus") else BRACKET
    if base.is_Add or base.is_Mul or is_call(base, "group") or not base.args:
        return SYMBOL if base.is_Add and is_local(base) and not calls(base) else BRACKET
    return EXPECTATION if is_call(base, "expect") else FUNCTION


def _in_order(pieces: Iterable[Piece]) -> Formula:
    return times(*(piece.formula for piece in sorted(pieces, key=lambda piece: piece.rank)))


def _fraction(coefficient: Expr, top: list[Piece], bottom: list[Piece]) -> Formula:
    """Short factors go over the line. Long ones follow a fraction, as in (1/n) Σ x."""
    whole = number(Fraction(coefficient.p, coefficient.q))
    if not is_ratio(whole) or not (top or bottom):
        top, below = [Piece(NUMBER, whole), *top], _in_order(bottom)
    else:
        top, below = (
            [Piece(NUMBER, number(coefficient.p)), *top],
            times(number(coefficient.q), _in_order(bottom)),
        )
    is_short = all(
        piece.rank < (MATRIX if bottom else BRACKET) and piece.rank != EXPECTATION for piece in top
    )
    is_ratio_of_sums = has_big(below) or (is_op(below, "plus") and any(is_op(p.formula, "plus") for p in top))
    if below == ONE or is_ratio_of_sums or (is_short and not any(has_big(piece.formula) for piece in top)):
        return over(_in_order(top), below)
    front = [piece for piece in top if piece.rank <= SIZE or (piece.rank == PARAMETER and not bottom)]
    return times(over(_in_order(front), below), _in_order(piece for piece in top if piece not in front))


def _link(writer: BaseWriter, link: Link) -> Formula:
    array = writer.atom(link.factor, tuple(index for index in (link.left, link.right) if index is not None))
    return transposed(array) if link.left is None else array


def _is_closed(chain: Sequence[Link]) -> bool:
    """Whether it is a trace or a squared norm, which no expectation can enter."""
    is_norm = len(chain) == 2 and chain[0].left is None and chain[0].factor == chain[1].factor
    return is_norm or (chain[0].left is not None and chain[0].left == chain[-1].right)


def _chain(writer: BaseWriter, chain: Sequence[Link]) -> Formula:
    links = [_link(writer, link) for link in chain]
    if not _is_closed(chain):
        return times(*links)
    return op("tr", times(*links)) if chain[0].left is not None else power(op("norm", links[1]), number(2))


def _chains(writer: BaseWriter, chains: Sequence[Sequence[Link]]) -> Formula:
    """A product that is a number is bracketed where another follows it: (xᵀb) x."""
    *numbers, last = (_chain(writer, chain) for chain in chains)
    return times(*(op("tuple", part) if is_op(part, "times") else part for part in numbers), last)


def _expected_chains(writer: BaseWriter, random_scalar: Formula, chains: Sequence[Sequence[Link]]) -> Formula:
    """The expectation spans the random links, and leaves out the constant ones at either end."""
    inner = replace(writer, expects=False)
    if len(chains) > 1 or _is_closed(chains[0]):
        return writer.expectation(times(random_scalar, _chains(inner, chains)))
    links = [_link(inner, link) for link in chains[0]]
    places = [place for place, link in enumerate(chains[0]) if is_random(link.factor)]
    first, last = places[0], places[-1] + 1
    if random_scalar == ONE and last == first + 1 and chains[0][first].left is None:
        middle = transposed(writer.expectation(transposed(links[first])))
    else:
        middle = writer.expectation(times(random_scalar, *links[first:last]))
    return times(*links[:first], middle, *links[last:])
