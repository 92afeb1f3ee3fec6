"""The interval in which an expression lies, from the declared domains."""

from __future__ import annotations

from math import inf

from sympy import Expr, Mul

from symem.algebra.functions import function
from symem.algebra.nodes import (
    CONDITIONS,
    Binder,
    Call,
    Element,
    Index,
    Size,
    has_params,
    is_call,
    remembered,
)

Interval = tuple[float, float]
ANY: Interval = (-inf, inf)
# Of what is no function of scalars.
RANGES: dict[str, Interval] = {
    **dict.fromkeys([*CONDITIONS, "seen"], (0.0, 1.0)),
    "position": (0.0, inf),
    "length": (1.0, inf),
}


@remembered
def bounds(expr: Expr) -> Interval:
    """Closed bounds: a positive variable has the lower bound 0."""
    if expr.is_number:
        return (float(expr),) * 2 if expr.is_extended_real else ANY
    if isinstance(expr, Index):
        return 0.0, expr.size - 1.0 if isinstance(expr.size, int) else inf
    if isinstance(expr, Size):
        return 1.0, inf
    if isinstance(expr, Element):
        domain = expr.tensor.domain
        if domain.symmetric and expr.indices[-1] == expr.indices[-2]:
            return 0.0, domain.high
        return domain.low, domain.high
    if isinstance(expr, Call | Binder):
        return _of_call(expr)
    parts = [bounds(part) for part in expr.args]
    if expr.is_Add:
        return sum(low for low, _ in parts), sum(high for _, high in parts)
    if expr.is_Mul:
        result = parts[0]
        for part in parts[1:]:
            corners = [a * b if a and b else 0.0 for a in result for b in part]
            result = min(corners), max(corners)
        return result
    low, high = parts[0]
    if low >= 0:
        return (0.0, 1.0) if high <= 1 and parts[1][0] >= 0 else (0.0, inf)
    return (0.0, inf) if expr.exp.is_Integer and expr.exp.is_even else ANY


def _of_call(expr: Call | Binder) -> Interval:
    if isinstance(expr, Binder):
        return (0.0, inf) if expr.name == "total" and bounds(expr.body)[0] >= 0 else ANY
    if expr.name in ("group", "level"):
        return bounds(expr.operands[0])
    if expr.name in ("if", "pick"):
        options = [bounds(option) for option in expr.operands[1:]]
        return min(low for low, _ in options), max(high for _, high in options)
    return RANGES.get(expr.name) or function(expr.name).bounds


def is_nonnegative(expr: Expr) -> bool:
    return bounds(expr)[0] >= 0


def operand_with_edge(expr: Expr) -> Expr | None:
    """What must not be negative, if `expr` is a logarithm or a root. Data in an exponent may be whole."""
    if expr.is_Pow and (has_params(expr.exp) or (expr.exp.is_number and not expr.exp.is_Integer)):
        return expr.base
    return expr.operands[0] if is_call(expr, "log") else None


def is_positive(expr: Expr) -> bool:
    def factor_is(factor: Expr) -> bool:
        base = factor.as_base_exp()[0]
        if is_call(base, "group"):
            return is_positive(base.operands[0])
        if base.is_Add and all(map(is_nonnegative, base.args)) and any(map(is_positive, base.args)):
            return True
        declared = isinstance(base, Element) and base.tensor.domain.kind in ("positive", "unit_product")
        return declared or bounds(base)[0] > 0 or is_call(base, "exp")

    return all(map(factor_is, Mul.make_args(expr)))


def is_singular(expr: Expr) -> bool:
    """Whether it is a logarithm, a power or an inverse whose operand may reach 0."""
    if expr.is_Pow:
        return not (expr.exp.is_Integer and expr.exp > 0) and not is_positive(expr.base)
    return is_call(expr, "log", "lgamma", "inv", "logdet") and not is_positive(expr.operands[0])
