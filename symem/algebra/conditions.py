"""Rules for conditions and for the choices that they make. `and` is the product."""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import bounds, is_positive
from symem.algebra.construct import apply, least, rule, size_value
from symem.algebra.nodes import Element, Index, Size, call, is_call, is_condition, range_of


def truth(expr: Expr) -> Expr:
    """Any number as a condition."""
    return expr if is_condition(expr) else apply("ne", expr, 0)


def _is_binary(expr: Expr) -> bool:
    return isinstance(expr, Element) and range_of(expr) == 2


def _is_position(expr: Expr) -> bool:
    return isinstance(expr, Index | Size) or is_call(expr, "position", "length")


def _contradicts_itself(product: Expr) -> bool:
    factors = set(Mul.make_args(product))
    return any(is_call(f, "not") and factors.issuperset(Mul.make_args(f.operands[0])) for f in factors)


@rule("eq")
def _equal(left: Expr, right: Expr) -> Expr:
    left = S.Zero if _contradicts_itself(left) else left
    low, high = bounds(left - right)
    if low > 0 or high < 0 or low == high:
        return S.One if low == high == 0 else S.Zero
    shared = Add(
        *(part for part in Add.make_args(left) if isinstance(part, Index) and part in Add.make_args(right))
    )
    left, right = left - shared, right - shared

    def rank(side: Expr) -> int:
        return 2 if side.is_number else int(isinstance(side, Index))

    if rank(left) > rank(right) or (rank(left) == rank(right) and least([left, right]) != left):
        left, right = right, left
    return call("eq", left, right)


@rule("ne")
def _unequal(left: Expr, right: Expr) -> Expr:
    equal = apply("eq", left, right)
    if equal.is_number:
        return 1 - equal
    left, right = equal.operands
    if right == 0 and is_condition(left):
        return left
    return apply("eq", left, 1 - right) if _is_binary(left) and right in (0, 1) else call("ne", left, right)


def _counts_positions(gap: Expr) -> bool:
    number, parts = gap.as_coeff_add()
    return number.is_Integer and all(_is_position(part) or _is_position(-part) for part in parts)


@rule("lt")
def _less(left: Expr, right: Expr) -> Expr | None:
    gap = right - left
    if bounds(gap)[0] > 0 or is_positive(gap):
        return S.One
    if bounds(gap)[1] <= 0:
        return S.Zero
    return apply("le", left + 1, right) if _counts_positions(gap) else None


@rule("le")
def _at_most(left: Expr, right: Expr) -> Expr | None:
    gap = right - left
    if bounds(gap)[0] >= 0:
        return S.One
    if bounds(gap)[1] < 0:
        return S.Zero
    if not _counts_positions(gap):
        return None
    parts = Add.make_args(gap)
    for index in (-part for part in parts if isinstance(-part, Index)):
        if bounds(gap + index + 1 - size_value(index.size))[0] >= 0:
            return S.One
    below = Add(*(part for part in parts if part.as_coeff_Mul()[0] < 0))
    return call("le", -below, gap - below)


@rule("not")
def _negated(condition: Expr) -> Expr | None:
    if condition.is_number:
        return 1 - condition
    if is_call(condition, "not"):
        return condition.operands[0]
    if is_call(condition, "or"):
        return Mul(*(apply("not", option) for option in condition.operands))
    if is_call(condition, "eq", "ne", "lt", "le"):
        opposite = {"eq": "ne", "ne": "eq", "lt": "le", "le": "lt"}[condition.name]
        return apply(opposite, *condition.operands[::-1])
    return None


@rule("or")
def _either(first: Expr, second: Expr) -> Expr | None:
    for settled, other in ((first, second), (second, first)):
        if settled.is_number:
            return other if settled == 0 else S.One
    return None


@rule("if")
def _chosen(condition: Expr, then: Expr, otherwise: Expr) -> Expr | None:
    if condition.is_number:
        return otherwise if condition == 0 else then
    return then if then == otherwise else None


@rule("pick")
def _picked(place: Expr, *options: Expr) -> Expr | None:
    if place.is_Integer:
        return options[min(max(int(place), 0), len(options) - 1)]  # a guard excludes what is out of range
    return options[0] if len(set(options)) == 1 else None


@rule("require")
def _required(condition: Expr) -> Expr | None:
    """`require` is the logarithm of a condition."""
    return S.Zero if condition == 1 else None


@rule("log_complement")
def _log_complement(log_chance: Expr) -> Expr | None:
    return S.Zero if log_chance == call("require", S.Zero) else None


@rule("floor")
def _floor(value: Expr) -> Expr | None:
    if value.is_Rational:
        return S(value.p // value.q)
    whole = _counts_positions(value) or (isinstance(value, Element) and value.tensor.domain.discrete)
    return value if whole else None


@rule("mod")
def _remainder(value: Expr, modulus: Expr) -> Expr | None:
    return value % modulus if value.is_Rational and modulus.is_Rational and modulus != 0 else None
