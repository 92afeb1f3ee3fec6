"""Posteriors whose logarithm is linear in a few functions of the latent."""

from __future__ import annotations

from sympy import S

from symem.algebra.construct import substitute
from symem.algebra.terms import Term, expand
from symem.posteriors.family import coefficient, in_features
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    bounds_of,
    distributed_as,
    live_cases,
    live_states,
    moments,
    normalisers,
    outside_expectation,
)
from symem.render.posterior.stages import (
    Posterior,
    Stage,
    exponential,
)


def conjugate(stage: Stage) -> Posterior:
    (u,), family = stage.cells, stage.node.family
    assert family is not None
    features = family.features(u)
    symbols = [stage.symbol(argument.letters, stage.plates) for argument in family.arguments]
    normaliser = stage.density("h g H", stage.plates)
    formulas: list[Formula] = []
    integrals = []
    for states, joint in live_cases(stage):
        terms = in_features(joint, u)
        for symbol, value in zip(symbols, family.argument_terms(u, terms), strict=True):
            formulas.append(stage.equation(states, symbol, outside_expectation(value, stage)))
        logarithm = [*coefficient(terms, S.One, u), Term(substitute(family.log_normaliser(*symbols), states))]
        integrals.append((states, stage.writer(states).formula(exponential(logarithm))))
    generic = live_states(stage)
    means = dict(zip(features, family.means(*symbols), strict=True))
    keywords = (argument.keyword for argument in family.arguments)
    upward: list[Block] = [
        *bounds_of(stage).blocks,
        say(
            "The log joint is linear in {}, so the posterior has a known form:",
            list(map(stage.written, features)),
        ),
        show(distributed_as(stage, family.name, *zip(keywords, symbols, strict=True))),
        say("with"),
        show(*formulas),
    ]
    if not family.is_well_known:
        pairs = zip(family.arguments, symbols, strict=True)
        kernel = [
            Term((symbol - each.offset) / each.scale * features[each.feature]) for each, symbol in pairs
        ]
        density = stage.writer(generic).formula(substitute(exponential(expand(kernel)), generic))
        upward.append(say("Its density is proportional to {}.", density))
    upward += [
        say("Integrating {} out leaves", stage.written(u)),
        show(*normalisers(stage, normaliser, integrals)),
    ]
    return Posterior(
        upward, [say("The moments of {} are", stage.written(u)), show(*moments(stage, means))], normaliser
    )
