"""An exponential family: the log joint of a latent u is linear in a few functions of u, its features."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sympy import Expr, Mul, S

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, call, free_indices, is_call, tensors
from symem.algebra.terms import Term, expand, sum_of

Formulas = Callable[..., tuple[Expr, ...]]
# From `scipy.stats`, a mean and a variance to that distribution, from which the machine check draws.
InSciPy = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Argument:
    """One of a family's usual parameters: `offset + scale * ` the coefficient of a feature."""

    letters: str  # that it would like, in order
    keyword: str
    feature: int
    scale: int
    offset: int = 0
    kind: str = "positive"  # or nonnegative, or real


@dataclass(frozen=True)
class ExponentialFamily:
    """Its name only labels a form that was recognised. Its formulas take the `arguments`."""

    name: str
    support: tuple[float, float]
    features: Formulas  # of u
    needed: int  # how many of the first features the log joint must have
    arguments: tuple[Argument, ...]
    log_normaliser: Callable[..., Expr]  # log ∫ exp(Σ coefficient × feature) du
    means: Formulas  # of the features
    mean_and_variance: Formulas  # of u
    in_scipy: InSciPy | None = None
    is_well_known: bool = True  # or else the derivation states its density

    def matches(self, u: Element, terms: Iterable[Term]) -> bool:
        """The terms are `in_features`."""
        found, features = {feature_of(term, u)[0] for term in terms} - {S.One}, self.features(u)
        has_support = (u.tensor.domain.low, u.tensor.domain.high) == self.support
        return has_support and bool(found) and set(features[: self.needed]) <= found <= set(features)

    def argument_terms(self, u: Element, terms: Sequence[Term]) -> list[list[Term]]:
        """For each argument, the terms that sum to it."""
        features = self.features(u)
        return [
            [
                *(
                    Term(each.scale * term.body, term.indices)
                    for term in coefficient(terms, features[each.feature], u)
                ),
                Term(S(each.offset)),
            ]
            for each in self.arguments
        ]


@dataclass(frozen=True)
class ArrayArgument:
    letters: str
    keyword: str
    has_event: bool  # whether it has the latent's own axes
    above: Callable[..., Expr] | None = None  # of the event: the integral exists only above this


@dataclass(frozen=True)
class ArrayFamily:
    """The same for a simplex or a matrix. Its formulas take the latent's own indices, and hold at them."""

    name: str
    domain: str
    features: dict[str, bool]  # functions of the latent, and whether each has its axes
    written: Formulas  # the features of a cell
    arguments: tuple[ArrayArgument, ...]  # one for each feature
    from_coefficients: Formulas  # of the features, to the arguments
    log_normaliser: Callable[..., Expr]
    means: Formulas
    mean_and_variance: Formulas
    in_scipy: InSciPy


def feature_of(term: Term, u: Element) -> tuple[Expr, Expr]:
    """The factors that hold the latent, and the others."""
    return term.split(lambda factor: u.tensor in tensors(factor))


def coefficient(terms: Iterable[Term], feature: Expr, u: Element) -> list[Term]:
    split = ((term, *feature_of(term, u)) for term in terms)
    return [Term(rest, term.indices) for term, own, rest in split if own == feature]


def in_features(terms: Iterable[Term], u: Element) -> list[Term]:
    """With each residual r + s u multiplied out in u. r stays closed, and so keeps its digits."""

    def has_u(expr: Expr) -> bool:
        return u.tensor in tensors(expr)

    def opened(factor: Expr) -> Expr:
        base, exponent = factor.as_base_exp()
        if not (is_call(base, "group") and exponent in (1, 2) and degree(base, [u.tensor]) == 1):
            return factor
        rest, slope = substitute(base.operands[0], {u: S.Zero}), sum_of(differentiate([Term(base)], u))
        return call("group", apply("group", rest) + u * apply("group", slope)) ** exponent

    parts = []
    for term in terms:
        body = Mul(*map(opened, term.factors))
        is_closed = not any(is_call(f.as_base_exp()[0], "group") and has_u(f) for f in term.factors)
        parts += (
            [term]
            if is_closed
            else expand([Term(body, term.indices)], inside=has_u, avoid=free_indices(body))
        )
    return parts


def log(value: Expr) -> Expr:
    return call("log", value)


def lgamma(value: Expr) -> Expr:
    return call("lgamma", value)


def digamma(value: Expr) -> Expr:
    return call("polygamma", S.Zero, value)
