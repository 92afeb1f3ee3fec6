"""A formula as a polynomial in scalar latents, and in any other functions of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from math import inf

from symem.render.formula import (
    ONE,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    is_op,
    minus,
    number,
    op,
    over,
    parts,
    plus,
    times,
    transposed,
)
from symem.render.textbook.trees import symbols_in

Monomial = frozenset[tuple[Formula, int]]  # each factor with its power
Polynomial = dict[Monomial, Formula]  # the coefficients, which may be arrays
Test = Callable[[Symbol], bool]
CONSTANT: Monomial = frozenset()
LINEAR = ("plus", "minus", "transpose", "tuple", "stack", "vector", "entry", "tr")


def degree(formula: Formula, is_latent: Test) -> float:
    if not any(map(is_latent, symbols_in(formula))):
        return 0
    if isinstance(formula, Big):
        return degree(formula.body, is_latent) if formula.name == "sum" else inf
    if not isinstance(formula, Op):
        return 1 if isinstance(formula, Symbol) and is_latent(formula) else inf
    name, (first, *others) = formula.name, formula.operands
    if name == "power" and isinstance(others[0], Number) and others[0].value in (1, 2):
        return int(others[0].value) * degree(parts(first, "norm")[0], is_latent)
    degrees = [degree(part, is_latent) for part in formula.operands]
    if name == "times" or name in LINEAR:
        return sum(degrees) if name == "times" else max(degrees)
    return degrees[0] if name == "over" and not degrees[1] else inf


def expanded(formula: Formula, is_latent: Test) -> Polynomial:
    """What holds no latent stays closed."""
    if not any(map(is_latent, symbols_in(formula))):
        return {CONSTANT: formula}
    if isinstance(formula, Big) and formula.name == "sum":
        return {key: replace(formula, body=own) for key, own in expanded(formula.body, is_latent).items()}
    found = _of_operation(formula, is_latent) if isinstance(formula, Op) else None
    return found or {frozenset([(formula, 1)]): ONE}


def _of_operation(formula: Op, is_latent: Test) -> Polynomial | None:
    name, (first, *others) = formula.name, formula.operands
    if name == "power" and others[0] == number(2) and is_op(first, "norm"):
        (vector,) = parts(first, "norm")
        return expanded(times(transposed(vector), vector), is_latent)
    own = [expanded(part, is_latent) for part in formula.operands]
    if name == "plus":
        return _sum([item for part in own for item in part.items()])
    if name in ("minus", "transpose", "tr") or (name == "tuple" and not others):
        return {key: minus(value) if name == "minus" else op(name, value) for key, value in own[0].items()}
    if name == "stack":
        keys = dict.fromkeys(key for part in own for key in part)
        zeros = [times(number(0), next(iter(part.values()))) for part in own]
        return {
            key: op(name, *(p.get(key, zero) for p, zero in zip(own, zeros, strict=True))) for key in keys
        }
    if name == "times":
        product = own[0]
        for part in own[1:]:
            product = _sum(
                [(_joined(a, b), _product(x, y)) for a, x in product.items() for b, y in part.items()]
            )
        return product
    if name == "over" and len(own[1]) == 1:
        ((below, bottom),) = own[1].items()
        inverse = frozenset((factor, -power) for factor, power in below)
        return {_joined(key, inverse): over(value, bottom) for key, value in own[0].items()}
    if name == "power" and others[0] == number(2):
        squares = [
            (_joined(key, key), ONE if value in (ONE, minus(ONE)) else op("power", value, others[0]))
            for key, value in own[0].items()
        ]
        pairs = combinations(own[0].items(), 2)
        return _sum(
            [*squares, *((_joined(a, b), _product(number(2), _product(x, y))) for (a, x), (b, y) in pairs)]
        )
    return None


def _joined(left: Monomial, right: Monomial) -> Monomial:
    powers = Counter(dict(left))
    powers.update(dict(right))
    return frozenset((factor, power) for factor, power in powers.items() if power)


def _product(left: Formula, right: Formula) -> Formula:
    if minus(ONE) in (left, right):
        return minus(right if left == minus(ONE) else left)
    return times(left, right)


def _sum(terms: list[tuple[Monomial, Formula]]) -> Polynomial:
    return {key: plus(*(value for own, value in terms if own == key)) for key, _ in terms}
