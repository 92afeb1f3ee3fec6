"""Parameters that occur only in the arguments of sines and cosines, and their periods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from sympy import Expr, Mul, S, gcd, pi

from symem.algebra.nodes import Element, calls, elements, is_call
from symem.model.factors import Factor
from symem.model.formulas import formula_of
from symem.model.lower_ranges import is_whole
from symem.runtime.symmetries import Angle, Formula

# An element, the argument of the sine or cosine in which it stands (or None), and its coefficient there.
Use = tuple[Element, Expr | None, Expr]


def find_angles(factors: Sequence[Factor]) -> dict[str, Angle]:
    if all(calls(factor.value).isdisjoint(["sin", "cos"]) for factor in factors):
        return {}
    uses: dict[str, list[Use]] = {}
    for factor in factors:
        for use in _uses(factor.value, None, S.One):
            uses.setdefault(use[0].tensor.name, []).append(use)
    found = {name: _angle(own) for name, own in uses.items() if own[0][0].tensor.role == "param"}
    return {name: angle for name, angle in found.items() if angle}


def _uses(expr: Expr, argument: Expr | None, coefficient: Expr) -> Iterator[Use]:
    if isinstance(expr, Element):
        yield expr, argument, coefficient
    elif is_call(expr, "sin", "cos"):
        yield from _uses(expr.operands[0], expr.operands[0], S.One)
    elif argument is not None and expr.is_Mul:
        for factor in expr.args:
            yield from _uses(factor, argument, coefficient * expr / factor)
    elif argument is not None and (expr.is_Add or is_call(expr, "if", "pick")):
        for part in expr.args:
            yield from _uses(part, argument, coefficient)
    else:
        for part in expr.args:
            yield from _uses(part, None, S.One)


def _angle(uses: Sequence[Use]) -> Angle | None:
    if any(argument is None for _, argument, _ in uses) or uses[0][0].tensor.domain.trailing_axes:
        return None
    multiples, units = zip(*(_rate(cell, coefficient) for cell, _, coefficient in uses), strict=True)
    if len(set(units)) > 1 or units[0] is None:
        return None
    cell, argument, coefficient = uses[0]
    others = [(other.tensor, -slope / coefficient) for other, _, slope in _uses(argument, argument, S.One)]
    data = [(x.name, float(unit)) for x, unit in others if x.role == "data" and unit.is_number and unit > 0]
    return Angle(("*", float(2 * pi / reduce(gcd, multiples)), ("**", units[0], -1)), tuple(data))


def _rate(cell: Element, coefficient: Expr) -> tuple[Expr, Formula | None]:
    """A coefficient as a fraction times the rest, without whole factors such as the number of a harmonic."""
    fraction, rest = coefficient.as_coeff_Mul()
    rest = Mul(*(factor for factor in Mul.make_args(rest) if not is_whole(factor)))
    is_linear = all(found.tensor != cell.tensor for found in elements(rest))
    return abs(fraction), formula_of(rest, cell.indices) if is_linear else None
