"""Posteriors whose logarithm is linear in a few functions of the latent."""

from __future__ import annotations

from sympy import S

from symem.algebra.construct import substitute
from symem.algebra.nodes import call
from symem.algebra.terms import Term, expand
from symem.posteriors.family import coefficient, in_features
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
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


def conjugate(stage: Stage, is_needed: bool) -> Posterior:
    (u,), family = stage.cells, stage.node.family
    assert family is not None
    features = family.features(u)
    symbols = [stage.symbol(argument.letters, stage.plates) for argument in family.arguments]
    normaliser = stage.symbol("h g H", stage.plates)
    formulas: list[Formula] = []
    normalisers: list[Formula] = []
    for states, joint in live_cases(stage):
        terms = in_features(joint, u)
        for symbol, value in zip(symbols, family.argument_terms(u, terms), strict=True):
            formulas.append(stage.equation(states, symbol, outside_expectation(value, stage)))
        logarithm = [*coefficient(terms, S.One, u), Term(substitute(family.log_normaliser(*symbols), states))]
        normalisers.append(stage.equation(states, normaliser, exponential(logarithm)))
    normalisers += where_absent(stage, normaliser)
    generic = live_states(stage)
    means = zip(features, family.means(*symbols), strict=True)
    keywords = (argument.keyword for argument in family.arguments)
    upward: list[Block] = [
        say(
            "The log joint is linear in {}, so the posterior has a known form:",
            list(map(stage.written, features)),
        ),
        show(distributed_as(stage, family.name, *zip(keywords, symbols, strict=True))),
        say("with"),
        show(*formulas),
    ]
    if family.name not in stage.notation.model.declarations.distributions:
        pairs = zip(family.arguments, symbols, strict=True)
        kernel = [
            Term((symbol - each.offset) / each.scale * features[each.feature]) for each, symbol in pairs
        ]
        density = stage.writer(generic).formula(substitute(exponential(expand(kernel)), generic))
        upward.append(say("Its density is proportional to {}.", density))
    upward += [say("Integrating {} out leaves", stage.written(u)), show(*normalisers)] * is_needed
    moments = show(*(stage.equation(generic, call("expect", feature), mean) for feature, mean in means))
    return Posterior(upward, [say("The moments of {} are", stage.written(u)), moments], normaliser)
