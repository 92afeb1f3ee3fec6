"""The engine's functions in the terms that a reader knows."""

from __future__ import annotations

from sympy import Expr, Integer

from symem.algebra.construct import opened, total
from symem.algebra.functions import function, named
from symem.algebra.nodes import Element, Index, Size, call, is_call

LOGARITHMS = (*named(lambda function: function.antilog), "logsumexp")


def antilog(logarithm: Expr) -> Expr:
    if logarithm.name == "logsumexp":
        body, indices = opened(logarithm)
        return total(call("exp", body), *indices)
    inner = function(logarithm.name).antilog
    assert inner is not None
    return inner(*logarithm.operands)


def is_factorial(argument: Expr) -> bool:
    """Whether Γ of it reads better as the factorial of a whole number."""
    return 1 <= argument.as_coeff_Add()[0] <= 3 and _is_whole(argument)


def _is_whole(expr: Expr) -> bool:
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_whole, expr.args))
    if is_call(expr, "total"):
        return _is_whole(expr.body)
    return (
        expr.tensor.domain.discrete if isinstance(expr, Element) else isinstance(expr, Index | Size | Integer)
    )
