"""The solution of each step of the M-step, as equations of the algebra."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sympy import Expr, S

from symem.algebra.calculus import apart_from, differentiate
from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, Tensor, call, range_of
from symem.algebra.terms import Term
from symem.maximization.blocks import holding, scaled
from symem.maximization.derivation import Derivation
from symem.maximization.steps import (
    ConstrainedStep,
    CovarianceStep,
    LinearStep,
    NumericStep,
    ScalarStep,
    SimplexStep,
    Step,
)
from symem.render.chapters.constrained import constraint_slope, solution
from symem.render.writing.linear import Stack, linear_solution
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain, summed, unmarked
from symem.render.writing.quotients import quotient


@dataclass(frozen=True)
class Update:
    """`left = right`. Unless it `is_solved`, that is an equation in the `unknowns`, at their indices."""

    unknowns: tuple[Element, ...]
    left: Expr
    right: Expr
    is_solved: bool = True
    where: tuple[tuple[Element, Expr], ...] = ()  # the symbols that it brings in
    stack: Stack | None = None
    is_fixed: bool = False  # the spec gives its value

    @property
    def params(self) -> list[Tensor]:
        return [unknown.tensor for unknown in self.unknowns]

    def mapped(self, change: Callable[[Expr], Expr]) -> Update:
        where = tuple((symbol, change(value)) for symbol, value in self.where)
        return replace(self, left=change(self.left), right=change(self.right), where=where)


def updates_of(step: Step, derivation: Derivation, notation: Notation) -> list[Update]:
    """A parameter that is wholly fixed has no equation, unless it shares one with others."""
    fixed = {each: own for each in step.block.elements if (own := _fixed(each, notation))}
    solved = _solutions(step, derivation, notation) if len(fixed) < len(step.block.elements) else []
    free = [
        update
        for update in solved
        if not all(unknown.tensor in [e.tensor for e in fixed] for unknown in update.unknowns)
    ]
    return free + [
        own for each, own in fixed.items() if not any(each.tensor in other.params for other in free)
    ]


def _solutions(step: Step, derivation: Derivation, notation: Notation) -> list[Update]:
    element = step.block.elements[0]
    if isinstance(step, SimplexStep):
        return [Update((element,), element, quotient(step.counts, total_count(step), notation))]
    if isinstance(step, CovarianceStep):
        return [Update((element,), element, quotient(step.scatter, step.count, notation))]
    if isinstance(step, ConstrainedStep):
        if element.tensor.domain.symmetric:
            return [_stationary(element, derivation, notation)]
        left, right, where = solution(step, notation)
        return [Update((element,), left, right, left == element, where)]
    if isinstance(step, ScalarStep):
        return [_scalar(step, notation)]
    if isinstance(step, LinearStep):
        sides, stack = linear_solution(step.reduced, notation)
        unknowns = step.reduced.elements
        if isinstance(sides[0][0], Element):
            return [Update(unknowns, *sides[0], stack=stack)]
        return [
            Update((unknown,), *pair, is_solved=False) for unknown, pair in zip(unknowns, sides, strict=True)
        ]
    assert isinstance(step, NumericStep)
    closed = [update for partner in step.partners for update in _solutions(partner, derivation, notation)]
    own = [element for element in step.block.elements if step.kind(element.tensor) == "numeric"]
    own = [element for element in own if not any(element.tensor in update.params for update in closed)]
    return [_stationary(element, derivation, notation) for element in own] + closed


def _fixed(element: Element, notation: Notation) -> Update | None:
    """If one statement fixes all of a parameter."""
    for factor in notation.model.of_kind("fix"):
        places = factor.target.indices if factor.target is not None else ()
        is_whole = [range_of(place) for place in dict.fromkeys(places) if place in factor.plates] == [
            *element.tensor.shape
        ]
        if factor.is_about(element.tensor) and factor.guard == 1 and is_whole:
            value = substitute(factor.value, dict(zip(places, element.indices, strict=True)))
            return Update((element,), element, unmarked(value, notation), is_fixed=True)
    return None


def gradient(element: Element, derivation: Derivation) -> list[Term]:
    return differentiate(holding(derivation.expectation.terms, [element.tensor]), element)


def total_count(step: SimplexStep) -> list[Term]:
    state = step.block.elements[0].indices[-1]
    return [Term(term.body, (*term.indices, state)) for term in (apart_from(t, [state]) for t in step.counts)]


def multiplier(element: Element, notation: Notation) -> Element:
    """Lagrange's, for the simplex that holds an element."""
    letter = notation.named("multiplier", "λ κ ω").letter
    return notation.invent(("multiplier", element.tensor), element.tensor.shape[:-1], letter)[
        element.indices[:-1]
    ]


def _stationary(element: Element, derivation: Derivation, notation: Notation) -> Update:
    is_simplex = element.tensor.domain.kind == "simplex"
    right = multiplier(element, notation) if is_simplex else constraint_slope(element, notation)
    terms = plain(gradient(element, derivation), notation)
    halves = all(term.body.as_coeff_Mul()[0].q == 2 for term in terms) and right == 0
    return Update((element,), summed(scaled(terms, 2 if halves else 1), notation), right, is_solved=False)


def _scalar(step: ScalarStep, notation: Notation) -> Update:
    (theta,) = step.block.elements
    where: tuple[tuple[Element, Expr], ...] = ()
    if step.kernel == "angle":
        return Update(
            (theta,), theta, call("atan2", *(summed(terms, notation) for terms in step.coefficients))
        )
    if len(step.coefficients) == 2:
        root = quotient(step.coefficients[0], scaled(step.coefficients[1], -1), notation)
    else:
        root, where = _falling_root(step, notation)
    if step.kernel == "power":
        value = root if step.rate == 1 else call("group", root) ** (1 / step.rate)
    else:
        value = apply("exp", root) if step.kernel == "log" else call("log", root) / step.rate
    return Update((theta,), theta, value, where=where)


def _falling_root(step: ScalarStep, notation: Notation) -> tuple[Expr, tuple[tuple[Element, Expr], ...]]:
    """The root of c₀ + c₁u − c₂u² at which it crosses downward, and the three coefficients."""
    (theta,) = step.block.elements
    stem = notation.named("coefficients", "c a b g").letter
    where = []
    for power, terms in enumerate(step.coefficients):
        letter = replace(stem, suffix=str(power))
        symbol = notation.invent((theta.tensor, power), theta.tensor.shape, letter)[theta.indices]
        where.append((symbol, summed(scaled(terms, -1 if power == 2 else 1), notation)))
    c0, c1, c2 = (symbol for symbol, _ in where)
    return call("group", c1 + (c1**2 + 4 * c0 * c2) ** S.Half) / (2 * c2), tuple(where)
