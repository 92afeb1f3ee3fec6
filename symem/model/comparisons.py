"""Parameters that a nonlinear function compares with a covariate, as in exp(-(t - m)**2 / (2 * w**2)).

The likelihood has many maxima in them, so a search must try them across the range of the covariate. Each
gets a formula for that: m makes t - m vanish at a chosen centre, and w makes the argument -1 at a chosen
width from there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sympy import Add, Expr, Integer, Mul, S

from symem.algebra.calculus import degree
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    call,
    calls,
    elements,
    find,
    free_indices,
    has_params,
    is_call,
    remembered,
    roles,
    tensors,
    walk,
)
from symem.model.factors import Factor

S_SHAPED = ("sigmoid", "Phi")
MONOTONE = ("exp", "softplus", "log_Phi", *S_SHAPED)
ANGLE = call("angle")


@dataclass
class Comparison:
    """A `Location` while its formulas are expressions."""

    whole: Expr = S.Zero  # the log density that it is part of
    kind: str = "centre"
    covariates: list[Expr] = field(default_factory=list)
    values: dict[Element, Expr] = field(default_factory=dict)
    summed: set[Index] = field(default_factory=set)

    def centre(self, covariate: Expr) -> Expr:
        if covariate not in self.covariates:
            self.covariates.append(covariate)
        return call("centre", Integer(self.covariates.index(covariate)))

    def width(self, covariate: Expr) -> Expr:
        return call("width", *self.centre(covariate).operands)

    def solve(self, left: Expr, right: Expr) -> bool:
        """Gives a value to one more parameter of `left`, so that it equals `right`."""
        exponents = Add(*(node.exp for node in walk(left) if node.is_Pow))
        params = [each for each in params_in(left) if each not in self.values and each not in elements(right)]
        # In t - m - gap, beside another peak at t - m, it is the gap that belongs to this peak.
        uses = Counter(walk(self.whole))
        for param in sorted(params, key=lambda p: (p in elements(exponents), uses[p], len(p.indices))):
            if (value := _isolated(left, right, param)) is not None:
                self.values[param] = value
                return True
        return False

    @property
    def is_peak(self) -> bool:
        return self.kind == "centre" and bool(self.values)

    @property
    def cells(self) -> frozenset[tuple[Any, ...]]:
        """Its elements, whatever their indices are called."""
        return frozenset(
            (each.tensor.name, *(place if place.is_Integer else None for place in each.indices))
            for each in self.values
        )


def params_in(expr: Expr) -> list[Element]:
    return elements(expr, lambda tensor: tensor.role == "param" and not tensor.domain.trailing_axes)


def is_covariate(expr: Expr) -> bool:
    return bool(free_indices(expr)) and roles(expr).isdisjoint(["param", "latent"])


@remembered
def _covariates_in(expr: Expr) -> list[Expr]:
    """The largest parts that the data alone gives."""
    if is_covariate(expr):
        return [expr]
    parts = () if isinstance(expr, Element) else (expr.body,) if isinstance(expr, Binder) else expr.args
    return list(dict.fromkeys(found for part in parts for found in _covariates_in(part)))


def holds_target(expr: Expr, factor: Factor) -> bool:
    target = factor.target
    return target is not None and any(
        each.tensor == target.tensor
        and (each == target or (factor.joint and each.indices[0] == target.indices[0]))
        for each in elements(expr)
    )


def comparisons_in(expr: Expr, factor: Factor) -> Iterator[Comparison]:
    for node in find(expr, has_params):
        parts = [part for part in Mul.make_args(node) if has_params(part) and not holds_target(part, factor)]
        if node.is_Mul:
            yield from (_linear_step(part) for part in parts if len(parts) > 1)
            yield from _roots(expr, parts)
            # A product of peaks along different covariates is one peak.
            peaks = [part for part in parts if _compare(part, factor, Comparison(expr)).is_peak]
            if len(_covariates_in(Mul(*peaks))) == len(peaks) > 1:
                joint = Comparison(expr)
                for part in peaks:
                    _compare(part, factor, joint)
                yield joint
        elif parts:
            yield _compare(node, factor, Comparison(expr))


def _roots(whole: Expr, factors: list[Expr]) -> Iterator[Comparison]:
    """Each of (t - a) (t - b) changes sign where its parameter says."""
    differences = [part for part in factors if part.is_Add and _covariates_in(part) and not _has_slope(part)]
    for difference in differences if len(differences) > 1 else ():
        _centred(found := Comparison(whole), difference)
        yield found


def _compare(node: Expr, factor: Factor, found: Comparison) -> Comparison:
    if is_call(node, "sin", "cos"):
        _wave(found, node.operands[0])
    elif is_call(node, *MONOTONE) or (node.is_Pow and node.base.is_number):
        _monotone(found, node.args[-1], is_exponential=node.is_Pow or node.name == "exp")
    elif is_call(node, "abs") or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
        argument = node.base if node.is_Pow else node.operands[0]
        if factor.target is not None or not _has_slope(argument):
            _centred(found, node)
    elif node.is_Pow or is_call(node, "log"):
        _balance(found, node.base if node.is_Pow else node.operands[0], is_log=not node.is_Pow)
    return found


def _is_linear(expr: Expr) -> bool:
    return degree(expr, [tensor for tensor in tensors(expr) if tensor.role == "param"]) <= 1


def _has_slope(expr: Expr) -> bool:
    """Whether it is the linear predictor of a regression."""
    return _is_linear(expr) and any(has_params(term) and _covariates_in(term) for term in Add.make_args(expr))


def _centred(found: Comparison, expr: Expr) -> Expr:
    """Solves each difference of a covariate and a parameter for 0, and gives `expr` at a width from there."""
    if not has_params(expr):
        return expr
    if is_call(expr, "total"):
        found.summed.update(expr.indices)
        return _centred(found, expr.body)
    if "abs" in calls(expr) or (expr.is_Pow and expr.exp == S.Half and not expr.base.is_Add):
        found.kind = "kink"
    if is_call(expr, "log"):
        return _centred_ratio(found, expr.operands[0], S.One) or expr
    if is_call(expr, "abs"):
        return call("abs", _centred(found, expr.operands[0]))
    if expr.is_Add:
        data = Add(*(term for term in expr.args if is_covariate(term) or term.is_number))
        own = Add(*(term for term in expr.args if has_params(term) and not _covariates_in(term)))
        if is_covariate(data) and own != 0:
            sign = -1 if data.could_extract_minus_sign() else 1
            if sign * data in found.covariates or found.solve(-sign * own, found.centre(sign * data)):
                return sign * found.width(sign * data)
        if data.is_number and data != 0 and (distance := _centred_ratio(found, expr - data, -data)):
            return distance
    if expr.is_Pow and not expr.exp.is_negative:
        return _centred(found, expr.base) ** expr.exp
    return expr.func(*(_centred(found, part) for part in expr.args)) if expr.is_Add or expr.is_Mul else expr


def _centred_ratio(found: Comparison, ratio: Expr, level: Expr) -> Expr | None:
    """Solves x / m for `level` at the centre, and gives the relative width."""
    if not (ratio.is_Mul and len(covariates := _covariates_in(ratio)) == 1 and covariates[0] in ratio.args):
        return None
    centre = found.centre(covariates[0])
    found.solve(ratio.xreplace({covariates[0]: centre}), level)
    return found.width(covariates[0]) / centre


def _distances(expr: Expr) -> list[Expr]:
    """The terms of a centred sum that grow with the width."""
    return [term for term in Add.make_args(expr) if "width" in calls(term) and not _covariates_in(term)]


def _monotone(found: Comparison, argument: Expr, is_exponential: bool) -> None:
    # A regression needs no search, and exp(t - m) is only a multiple of exp(t).
    if _has_slope(argument) or (is_exponential and _is_linear(argument)):
        return
    if any(1 / param in Mul.make_args(argument) for param in params_in(argument)) and _centred_ratio(
        found, argument, S.NegativeOne if argument.could_extract_minus_sign() else S.One
    ):
        found.kind = "ratio"
        return
    centred = _centred(found, argument)
    for term in _distances(centred):
        if term == centred or not _is_linear(term):
            found.solve(term, S.NegativeOne if is_exponential else S.One)


def _linear_step(node: Expr) -> Comparison:
    """sigmoid(a + b * t) or 1 / (1 + exp(a + b * t)) times a parameter: a growth curve, not a regression."""
    found, argument = Comparison(), S.Zero
    if is_call(node, *S_SHAPED):
        argument = node.operands[0]
    elif node.is_Pow and is_call(node.base - 1, "exp"):
        argument = (node.base - 1).operands[0]
    sloped = [term for term in Add.make_args(argument) if _covariates_in(term)]
    if _has_slope(argument) and len(sloped) == 1 and sloped[0].is_Mul:
        covariate = _covariates_in(sloped[0])[0]
        found.solve(sloped[0].xreplace({covariate: found.width(covariate)}), S.One)
        if not found.solve(argument.xreplace({covariate: found.centre(covariate)}), S.Zero):
            return Comparison()
    return found


def _balance(found: Comparison, base: Expr, is_log: bool) -> None:
    """Under a root, a logarithm or a fraction bar, a sum changes its nature where its terms are equal."""
    if not base.is_Add:
        if base.is_Pow and not is_log:
            found.kind = "kink"
            _centred(found, base)
        elif not is_log and _centred_ratio(found, base, S.One):
            found.kind = "ratio"
        return
    centred = base if is_log else Add(*(_centred(found, term) for term in base.args))
    if distances := _distances(centred):
        rest = centred - Add(*distances)
        for term in distances if rest != 0 and not _covariates_in(rest) else ():
            _ = found.solve(term, rest) or found.solve(rest, term)
        return
    leaves = list(dict.fromkeys(leaf for part in _covariates_in(base) for leaf in _leaves(part)))
    varying = [term for term in base.args if _covariates_in(term)]
    if len(leaves) != 1 or _has_slope(base) or any(_compare_within(term) for term in varying):
        return
    if is_log and not all(is_covariate(term) or term.is_Pow for term in varying):
        return
    found.kind, (leaf,) = "ratio", leaves
    for rate in find(varying[0], lambda node: is_call(node, "exp") and node.operands[0].is_Mul):
        found.kind = "centre"
        found.solve(rate.operands[0].xreplace({leaf: found.width(leaf)}), S.NegativeOne)
    at_centre, rest = varying[0].xreplace({leaf: found.centre(leaf)}), base - Add(*varying)
    is_solved = found.solve(rest, at_centre) or (
        not is_call(at_centre, "exp") and found.solve(at_centre, rest)
    )
    if not is_solved:
        found.values.clear()


def _compare_within(term: Expr) -> bool:
    """Whether a function inside it has a sum for an argument, and so its own location."""
    inner = find(term, lambda node: has_params(node) and (isinstance(node, Call) or node.is_Pow))
    return any(part.is_Add and _covariates_in(part) for node in inner for part in walk(node))


def _leaves(covariate: Expr) -> list[Expr]:
    if isinstance(covariate, Element | Index) or is_call(covariate, "position"):
        return [covariate]
    return [leaf for part in covariate.args for leaf in _leaves(part)]


def _wave(found: Comparison, argument: Expr) -> None:
    """The width of a wave is that of one radian."""
    found.kind = "wave"
    phase = Add(*(term for term in Add.make_args(argument) if not _covariates_in(term)))
    for term in Add.make_args(argument - phase):
        if term == 0 or not (covariates := _covariates_in(term)):
            continue
        shift = Comparison()
        distance = _centred(shift, term)
        if shift.values:
            covariate = shift.covariates[0]
        else:
            covariate = Mul(*(part for part in covariates if part in Mul.make_args(term) or part == term))
            if covariate == 1:
                continue
            distance = term / covariate * found.width(covariate)
        found.width(covariate)
        has_frequency = found.solve(distance, S.One)
        for param in shift.values:
            origin = (
                found.centre(covariate) if has_frequency and param.tensor.domain.kind == "real" else S.Zero
            )
            found.solve(term.xreplace({covariate: origin}), -ANGLE)
        if has_frequency:
            break
    if found.covariates:
        found.solve(phase, ANGLE)


def _isolated(left: Expr, right: Expr, param: Element) -> Expr | None:
    """The value of `param` that makes the sides equal, if it occurs once, in invertible functions."""
    while left != param:
        holders = [part for part in left.args if param in elements(part)]
        if len(holders) != 1:
            return None
        (inner,) = holders
        if left.is_Add or left.is_Mul:
            rest = left.func(*(part for part in left.args if part != inner))
            right = right - rest if left.is_Add else right / rest
        elif left.is_Pow and inner == left.exp:
            right = call("log", right) / call("log", left.base)
        elif left.is_Pow and right.is_Pow and right.exp == left.exp:
            right = right.base
        elif left.is_Pow:
            right = (
                right ** (1 / left.exp)
                if left.exp == -1 or right == 1
                else call("abs", right) ** (1 / left.exp)
            )
        elif is_call(left, "exp", "log"):
            right = call("exp", right) if left.name == "log" else call("log", call("abs", right))
        elif not is_call(left, "abs"):
            return None
        left = inner
    return right
