"""Posteriors whose logarithm is linear in two functions of the latent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sympy import Expr, S

from symem.algebra.construct import substitute
from symem.algebra.nodes import call
from symem.algebra.terms import Term
from symem.expectation.forms import CONJUGATE, conjugate_features
from symem.maximization.blocks import scaled
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    coefficient,
    distributed_as,
    live_cases,
    live_states,
    outside_expectation,
    where_absent,
)
from symem.render.posterior.stages import (
    Posterior,
    Stage,
    exponential,
)


def digamma(value: Expr) -> Expr:
    return call("polygamma", S.Zero, value)


def lgamma(value: Expr) -> Expr:
    return call("lgamma", value)


@dataclass(frozen=True)
class Conjugate:
    """A density that is exponential in two features. Its name only labels a form that was recognised."""

    name: str
    keywords: tuple[str, str]
    log_normaliser: Callable[[Expr, Expr], Expr]
    means: Callable[[Expr, Expr], tuple[Expr, Expr]]


CONJUGATES = {
    "gamma": Conjugate(
        "Gamma",
        ("shape", "rate"),
        lambda a, b: lgamma(a) - a * call("log", b),
        lambda a, b: (a / b, digamma(a) - call("log", b)),
    ),
    "inverse_gamma": Conjugate(
        "InverseGamma",
        ("shape", "scale"),
        lambda a, b: lgamma(a) - a * call("log", b),
        lambda a, b: (a / b, call("log", b) - digamma(a)),
    ),
    "beta": Conjugate(
        "Beta",
        ("", ""),
        lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
        lambda a, b: (digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)),
    ),
}


def conjugate(stage: Stage, is_needed: bool) -> Posterior:
    (u,), form = stage.cells, CONJUGATES[stage.node.kind]
    features = conjugate_features(u)[stage.node.kind]
    a, b = stage.symbol("a A c", stage.plates), stage.symbol("b B c", stage.plates)
    normaliser = stage.symbol("h g H", stage.plates)
    formulas: list[Formula] = []
    normalisers: list[Formula] = []
    for states, terms in live_cases(stage):
        for symbol, (feature, sign, offset) in zip((a, b), CONJUGATE[stage.node.kind], strict=True):
            value = [*scaled(coefficient(terms, features[feature], u), sign), Term(S(offset))]
            formulas.append(stage.equation(states, symbol, outside_expectation(value, stage)))
        logarithm = [*coefficient(terms, S.One, u), Term(substitute(form.log_normaliser(a, b), states))]
        normalisers.append(stage.equation(states, normaliser, exponential(logarithm)))
    normalisers += where_absent(stage, normaliser)
    generic = live_states(stage)
    means = zip(features, form.means(a, b), strict=True)
    upward: list[Block] = [
        say(
            "The log joint is linear in {}, so the posterior has a known form:",
            list(map(stage.written, features)),
        ),
        show(distributed_as(stage, form.name, *zip(form.keywords, (a, b), strict=True))),
        say("with"),
        show(*formulas),
    ]
    upward += [say("Integrating {} out leaves", stage.written(u)), show(*normalisers)] * is_needed
    moments = show(*(stage.equation(generic, call("expect", feature), mean) for feature, mean in means))
    return Posterior(upward, [say("The moments of {} are", stage.written(u)), moments], normaliser)
