"""Rules for logarithms, exponentials, inverses and determinants. Each is sound on the declared domains."""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative, is_singular
from symem.algebra.construct import apply, bind, least, opened, rule, size_value, substitute, total
from symem.algebra.functions import FUNCTIONS
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    call,
    free_indices,
    has_params,
    is_call,
    roles,
    tensors,
    walk,
)
from symem.algebra.orthogonal import congruence


@rule("log")
def _log(value: Expr) -> Expr | None:
    if value.is_Rational and value.p == 1:
        return S.Zero if value == 1 else -call("log", 1 / value)
    if value.is_number:
        return None
    if is_call(value, "exp"):
        return value.operands[0]
    if is_call(value, "sigmoid"):
        # log 0 of data makes x infinite, and x - softplus(x) would lose every digit.
        if any(is_singular(node) and "data" in roles(node) for node in walk(value)):
            return -apply("softplus", -value.operands[0])
        return value.operands[0] - apply("softplus", *value.operands)
    if isinstance(value, Call) and f"log_{value.name}" in FUNCTIONS:
        return apply(f"log_{value.name}", *value.operands)
    if value.is_Pow:
        odd_or_broken = not (value.exp.is_Integer and value.exp.is_even)
        plain = is_nonnegative(value.base) or (odd_or_broken and value.exp.is_Rational)
        return value.exp * apply("log", value.base) if plain else None
    if value.is_Mul:
        return _log_of_product(value)
    return _log_of_sum(value) if value.is_Add else None


def _log_of_product(value: Mul) -> Expr | None:
    number = Mul(*(factor for factor in value.args if factor.is_number))
    factors = [factor for factor in value.args if not factor.is_number]
    safe = [factor for factor in factors if is_nonnegative(factor)]
    sign = -1 if number < 0 else 1
    if not safe and abs(number) == 1:
        return None
    doubtful = Mul(sign, *(factor for factor in factors if factor not in safe))
    return Add(*(apply("log", factor) for factor in [sign * number, *safe, doubtful]))


def _log_of_sum(value: Add) -> Expr | None:
    rest = value - 1
    if is_call(rest, "exp"):
        return apply("softplus", *rest.operands)
    if is_call(-rest, "exp") and _is_gap(gap := -(-rest).operands[0]):
        return apply("log_gap", gap)
    if is_call(-rest, "sigmoid"):
        return -apply("softplus", *(-rest).operands)
    if is_call(-rest, "Phi"):
        return apply("log_Phi", -(-rest).operands[0])
    for high, low in (value.args, value.args[::-1]) if len(value.args) == 2 else ():
        if is_call(high, "Phi") and is_call(-low, "Phi"):
            return apply("log_Phi_between", *high.operands, *(-low).operands)
    if (complement := _complement(-rest)) is not None:
        return apply("log", complement)
    first, *others = (Mul.make_args(part) for part in value.args)
    shared = [f for f in first if not f.is_number and is_nonnegative(f) and all(f in o for o in others)]
    numbers = {abs(part.as_coeff_Mul()[0]) for part in value.args}
    common = Mul(*shared, *(numbers if len(numbers) == 1 else ()))
    if common == 1:
        return None
    return apply("log", common) + apply("log", Add(*(part / common for part in value.args)))


def _is_gap(value: Expr) -> bool:
    """A difference of parameters, which data may select but takes no other part in."""
    others = (tensor for tensor in tensors(value) if tensor.role not in ("param", "table"))
    return value.is_Add and all(map(has_params, value.args)) and all(each.domain.finite for each in others)


def _complement(chance: Expr) -> Expr | None:
    """1 - chance with no difference of sums: 1 - a/(a + b) is b/(a + b), and 1 - Σ w p is Σ w (1 - p)."""
    if is_call(chance, "total") and len(chance.indices) == 1:
        body, (index,) = opened(chance)
        for weight in (
            f for f in Mul.make_args(body) if isinstance(f, Element) and f.indices[-1:] == (index,)
        ):
            is_simplex = weight.tensor.domain.kind == "simplex" and index not in weight.indices[:-1]
            if is_simplex and body != weight and is_nonnegative(1 - body / weight):
                return total(weight * (1 - body / weight), index)
    wholes = [f.base for f in Mul.make_args(chance) if f.is_Pow and f.exp == -1 and f.base.is_Add]
    if len(wholes) == 1 and is_nonnegative(wholes[0]):
        others = wholes[0] - chance * wholes[0]
        if set(Add.make_args(others)) < set(wholes[0].args) and is_nonnegative(others):
            return others / wholes[0]
    return None


@rule("exp")
def _exp(value: Expr) -> Expr | None:
    if value == 0:
        return S.One
    return value.operands[0] if is_call(value, "log") else None


@rule("lgamma")
def _lgamma(value: Expr) -> Expr | None:
    return S.Zero if value in (1, 2) else None


@rule("abs")
def _abs(value: Expr) -> Expr | None:
    if is_nonnegative(value):
        return value
    scale = Mul(*(factor for factor in Mul.make_args(value) if is_nonnegative(factor)))
    return None if scale == 1 else scale * apply("abs", value / scale)


@rule("group")
def _group(value: Expr) -> Expr | None:
    """`group` is a pair of brackets that the normal form leaves closed."""
    return None if value.is_Add or is_call(value, "total") else value


def _factored(matrix: Binder) -> tuple[Expr, Expr | None, Expr, tuple[Index, ...]]:
    """The scalar that scales a matrix, its diagonal where it has nothing else, and the rest, opened."""
    body, (row, column) = opened(matrix)
    scale = Mul(*(f for f in Mul.make_args(body) if free_indices(f).isdisjoint([row, column])))
    rest = Mul(*(f for f in Mul.make_args(body) if not free_indices(f).isdisjoint([row, column])))
    diagonal = substitute(rest, {apply("eq", row, column): S.Zero}) == 0
    return scale, substitute(rest, {column: row}) if diagonal else None, rest, (row, column)


@rule("inv")
def _inverse(matrix: Binder, first: Expr, second: Expr) -> Expr:
    """Only symmetric matrices are inverted, so the two indices have one order."""
    scale, diagonal, rest, axes = _factored(matrix)
    if diagonal is not None:
        return apply("eq", first, second) / (scale * substitute(diagonal, {axes[0]: first}))
    if least([first, second]) != first:
        first, second = second, first
    return call("inv", bind("matrix", rest, axes), first, second) / scale


@rule("logdet")
def _log_determinant(matrix: Binder) -> Expr:
    scale, diagonal, rest, axes = _factored(matrix)
    scaled = size_value(axes[0].size) * apply("log", scale)
    if diagonal is not None:
        return scaled + _sum_of_logs(diagonal, axes[0])
    if turned := congruence(whole := bind("matrix", rest, axes)):
        return scaled + apply("logdet", turned.inner)
    return scaled + call("logdet", whole)


def _sum_of_logs(product: Expr, index: Index) -> Expr:
    """A vector whose product is 1 adds nothing."""

    def cancels(factor: Expr) -> bool:
        base, exponent = factor.as_base_exp()
        if not (isinstance(base, Element) and base.tensor.domain.kind == "unit_product"):
            return False
        return base.indices[-1] == index and index not in free_indices(Add(exponent, *base.indices[:-1]))

    return total(apply("log", Mul(*(each for each in Mul.make_args(product) if not cancels(each)))), index)
