"""Every function of scalars, once: its code, its derivative, its range and how it is printed.

The interpreter keeps a table of its own, because it is the oracle for this one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import sympy
from sympy import Expr, S, pi, sqrt

from symem.algebra.construct import apply
from symem.algebra.nodes import call

Rule = Callable[..., Expr]
NOT_NEGATIVE, UNIT, SIGNED = (0.0, inf), (0.0, 1.0), (-1.0, 1.0)


class Glyph(NamedTuple):
    """How a special function is written. An order is its subscript."""

    letter: str
    word: str  # where the spec has taken the letter
    meaning: str
    sympy: Rule


@dataclass(frozen=True)
class Function:
    code: str = ""  # in NumPy and the runtime, with {} for each operand; none if it is only printed
    slope: Rule | None = None  # the derivative by the last operand
    bounds: tuple[float, float] = (-inf, inf)
    operands: int = 0  # if a spec may call it, how many it takes
    is_partial: bool = False  # it can give NaN or infinity
    antilog: Rule | None = None  # it is printed as the logarithm of this
    spelled_out: Rule | None = None  # or as this
    glyph: Glyph | None = None
    first_slope: Rule | None = None  # by the first of two operands, unless that is a constant


def _group(value: Expr) -> Expr:
    return call("group", value)


FUNCTIONS = {
    "exp": Function("exp({})", lambda x: call("exp", x), NOT_NEGATIVE, 1, is_partial=True),
    "log": Function("safe_log({})", lambda x: 1 / x, operands=1, is_partial=True, antilog=lambda x: x),
    "log1p": Function("safe_log1p({})"),
    # The floor errs towards too large a chance, by which a truncated density is divided.
    "log_complement": Function(
        "np.log(np.maximum(-np.expm1({}), 1e-300))",
        lambda x: 1 / _group(1 - call("exp", -x)),
        (-inf, 0.0),
        antilog=lambda x: _group(1 - call("exp", x)),
    ),
    # log(1 - exp(-x)), for a gap x between two parameters. Its derivatives stay finite where they are tied.
    "log_gap": Function(
        "safe_log(-np.expm1(-({})))",
        lambda x: call("gap_ratio", x),
        (-inf, 0.0),
        is_partial=True,
        antilog=lambda x: _group(1 - call("exp", -x)),
    ),
    "gap_ratio": Function(
        "gap_ratio({})",
        lambda x: -call("gap_ratio", x) * _group(1 + call("gap_ratio", x)),
        spelled_out=lambda x: 1 / _group(call("exp", x) - 1),
    ),
    "abs": Function("np.abs({})", lambda x: call("sign", x), NOT_NEGATIVE, 1),
    "sign": Function("np.sign({})", lambda x: S.Zero, SIGNED),
    "sin": Function("np.sin({})", lambda x: call("cos", x), SIGNED, 1),
    "cos": Function("np.cos({})", lambda x: -call("sin", x), SIGNED, 1),
    "floor": Function("np.floor({})"),
    "mod": Function("np.mod({}, {})"),
    "fmax": Function("np.fmax({}, {})"),
    "fmin": Function("np.fmin({}, {})"),
    # The logistic function.
    "sigmoid": Function(
        "sigmoid({})", lambda x: call("sigmoid", x) * _group(1 - call("sigmoid", x)), UNIT, 1
    ),
    "softplus": Function(
        "softplus({})",
        lambda x: call("sigmoid", x),
        NOT_NEGATIVE,
        antilog=lambda x: _group(1 + call("exp", x)),
    ),
    # The gamma function.
    "gamma": Function(glyph=Glyph("Γ", "gamma", "the gamma function", sympy.gamma)),
    "lgamma": Function(
        "log_gamma({})",
        lambda x: apply("polygamma", 0, x),
        operands=1,
        is_partial=True,
        antilog=lambda x: call("gamma", x),
    ),
    "digamma": Function(
        "digamma({})",
        glyph=Glyph("ψ", "digamma", "the digamma function", lambda x: sympy.polygamma(0, x)),
    ),
    "polygamma": Function(
        "polygamma({}, {})", lambda order, x: call("polygamma", order + 1, x), is_partial=True
    ),
    "log_rising": Function(
        "log_rising({}, {})",
        lambda step, x: _group(apply("polygamma", 0, x + step) - apply("polygamma", 0, x)),
    ),
    # The normal distribution.
    "Phi": Function(
        "special.ndtr({})",
        lambda x: call("exp", -(x**2) / 2) / sqrt(2 * pi),
        UNIT,
        1,
        glyph=Glyph(
            "Φ",
            "cdf",
            "the standard normal distribution function",
            lambda x: (1 + sympy.erf(x / sqrt(2))) / 2,
        ),
    ),
    "phi": Function(
        glyph=Glyph(
            "φ", "pdf", "the standard normal density", lambda x: sympy.exp(-(x**2) / 2) / sqrt(2 * pi)
        )
    ),
    "log_Phi": Function("safe_log_ndtr({})", lambda x: call("mills", x), antilog=lambda x: call("Phi", x)),
    "mills": Function(
        "mills_ratio({})",
        lambda x: -call("mills", x) * _group(x + call("mills", x)),
        spelled_out=lambda x: call("phi", x) / call("Phi", x),
    ),
    "log_Phi_between": Function(
        "log_phi_between({}, {})",
        lambda high, low: call("Phi_ratio", low, high),
        antilog=lambda high, low: _group(call("Phi", high) - call("Phi", low)),
        first_slope=lambda high, low: call("Phi_ratio", high, low),
    ),
    "Phi_ratio": Function(
        "phi_ratio({}, {})",
        lambda x, y: -call("Phi_ratio", x, y) * call("Phi_ratio", y, x),
        spelled_out=lambda x, y: call("phi", x) / _group(call("Phi", x) - call("Phi", y)),
        first_slope=lambda x, y: -call("Phi_ratio", x, y) * _group(x + call("Phi_ratio", x, y)),
    ),
    # Modified Bessel functions. A ratio is that of the next order to this one.
    "besseli": Function(
        "special.iv({}, {})",
        lambda order, x: (call("besseli", order - 1, x) + call("besseli", order + 1, x)) / 2,
        NOT_NEGATIVE,
        2,
        glyph=Glyph("I", "besseli", "the modified Bessel function of the first kind", sympy.besseli),
    ),
    "log_besseli": Function(
        "log_besseli({}, {})",
        lambda order, x: call("besseli_ratio", order, x) + order / x,
        antilog=lambda order, x: call("besseli", order, x),
    ),
    "besseli_ratio": Function(
        "besseli_ratio({}, {})",
        lambda order, x: _group(
            1 - (ratio := call("besseli_ratio", order, x)) ** 2 - (2 * order + 1) * ratio / x
        ),
        spelled_out=lambda order, x: call("besseli", order + 1, x) / call("besseli", order, x),
    ),
    "besselk": Function(
        "special.kv({}, {})",
        lambda order, x: -(call("besselk", order - 1, x) + call("besselk", order + 1, x)) / 2,
        NOT_NEGATIVE,
        2,
        is_partial=True,
        glyph=Glyph("K", "besselk", "the modified Bessel function of the second kind", sympy.besselk),
    ),
    "log_besselk": Function(
        "log_besselk({}, {})",
        lambda order, x: order / x - call("besselk_ratio", order, x),
        is_partial=True,
        antilog=lambda order, x: call("besselk", order, x),
    ),
    "besselk_ratio": Function(
        "besselk_ratio({}, {})",
        lambda order, x: _group(
            (ratio := call("besselk_ratio", order, x)) ** 2 - 1 - (2 * order + 1) * ratio / x
        ),
        is_partial=True,
        spelled_out=lambda order, x: call("besselk", order + 1, x) / call("besselk", order, x),
    ),
    "besselk_by_order": Function(
        "log_besselk_by_order({}, {})",
        glyph=Glyph(
            "D",
            "dlogk",
            "the derivative, by its order, of the logarithm of the Bessel function",
            lambda order, x: (
                sympy.log(sympy.besselk(dummy := sympy.Dummy("order"), x)).diff(dummy).subs(dummy, order)
            ),
        ),
    ),
    # Brackets that the normal form leaves closed. What is `frozen` has no derivative.
    "group": Function(slope=lambda x: S.One),
    "level": Function(slope=lambda x: S.One),
    "frozen": Function(slope=lambda x: S.Zero),
    # For generated code alone.
    "penalty": Function("penalty({}, {})", lambda order, x: call("penalty", order + 1, x)),
    "divisor": Function("{} + 1e-300", bounds=NOT_NEGATIVE),  # so that a share of nothing is 0
    "cell_of": Function("cell_of({}, {})", bounds=NOT_NEGATIVE),
    "has_cell": Function("has_cell({}, {}, {})", bounds=UNIT),
    "masked": Function("masked({}, {})"),
    "finite": Function("finite({})"),
    # Their first operand is a condition.
    "if": Function("np.where({}, {}, {})"),
    "only_if": Function("np.where({}, {}, np.nan)"),
    "require": Function("np.where({}, 0.0, LOG_ZERO)"),
    # Of a matrix, which the compiler and the calculus know how to open.
    "inv": Function(is_partial=True),
    "logdet": Function(is_partial=True, antilog=lambda matrix: call("det", matrix)),
}
GLYPHS = {name: function.glyph for name, function in FUNCTIONS.items() if function.glyph}


def function(name: str) -> Function:
    """Conditions and marks have no entry, and get one that says nothing."""
    return FUNCTIONS.get(name) or Function()


def named(test: Callable[[Function], object]) -> tuple[str, ...]:
    return tuple(name for name, entry in FUNCTIONS.items() if test(entry))
