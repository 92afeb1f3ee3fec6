"""The engine's functions in the terms that a reader knows."""

from __future__ import annotations

from collections.abc import Callable

from sympy import Expr, Integer

from symem.algebra.construct import opened, total
from symem.algebra.nodes import Element, Index, Size, call, is_call

# What each of these is the logarithm of.
_ANTILOGS: dict[str, Callable[..., Expr]] = {
    "log": lambda x: x,
    "logdet": lambda matrix: call("det", matrix),
    "lgamma": lambda x: call("gamma", x),
    "log_Phi": lambda x: call("Phi", x),
    "log_besseli": lambda order, x: call("besseli", order, x),
    "softplus": lambda x: call("group", 1 + call("exp", x)),
}
LOGARITHMS = (*_ANTILOGS, "logsumexp")
SPELLED_OUT: dict[str, Callable[..., Expr]] = {
    "mills": lambda x: call("phi", x) / call("Phi", x),
    "bessel_ratio": lambda order, x: call("besseli", order + 1, x) / call("besseli", order, x),
}
# The usual letter of a function, its name where the spec has taken that, and what a reader is told of it.
SPECIAL = {
    "gamma": ("Γ", "Gamma", "the gamma function"),
    "digamma": ("ψ", "digamma", "the digamma function"),
    "Phi": ("Φ", "cdf", "the standard normal distribution function"),
    "phi": ("φ", "pdf", "the standard normal density"),
    "besseli": ("I", "besseli", "the modified Bessel function of the first kind"),
}


def antilog(logarithm: Expr) -> Expr:
    if logarithm.name == "logsumexp":
        body, indices = opened(logarithm)
        return total(call("exp", body), *indices)
    return _ANTILOGS[logarithm.name](*logarithm.operands)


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
