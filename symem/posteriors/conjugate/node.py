"""A scalar latent whose log joint is linear in the features of an exponential family."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sympy import Add, Expr, S

from symem.algebra.construct import substitute, total
from symem.algebra.nodes import (
    call,
)
from symem.algebra.terms import Term, expand
from symem.expectation.planner import Planner
from symem.posteriors.conjugate import FAMILIES
from symem.posteriors.conjugate.family import ExponentialFamily, coefficient, feature_of, in_features
from symem.posteriors.family import Family
from symem.program.tree import Posterior, Tree
from symem.program.values import Value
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
    Definitions,
    Stage,
    exponential,
)


@dataclass(frozen=True)
class Conjugate(Family):
    family: ExponentialFamily = FAMILIES[0]

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for node in planner.scalars():
            (tensor,), (limits,) = node.latents, node.limits.values()
            if not (limits.lower or limits.upper or tensor.domain.kind == "real"):
                u = tensor[node.plates]
                terms = tuple(in_features(node.terms, u))
                yield from (node.as_a(cls, terms=terms, family=f) for f in FAMILIES if f.matches(u, terms))

    def define(self, stage: Stage) -> Definitions:
        return _definitions(stage, self.family)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, family, u = tree.compiler, self.family, self.latents[0][self.plates]
        features, known = family.features(u), tree.known(posterior, (u.tensor, 0))

        def held(word: str, value: Value) -> Expr:
            return compiler.named(compiler.held(f"{word}_{posterior.name}", value))

        sums = [held("coefficient", tree.array(coefficient(self.terms, feature, u))) for feature in features]
        arguments = []
        for each in family.arguments:
            value = compiler.array(each.offset + each.scale * sums[each.feature])
            if each.kind != "real":
                value = compiler.call("argument", f"as_{each.kind}", [value], value.axes)
            arguments.append(held(each.keyword or each.letters[0], value))

        def unless_known(integrated: Expr, at_value: Expr) -> Expr:
            if known is None:
                return integrated
            value = compiler.named(known)
            is_free = compiler.named(compiler.call("is_free", "np.isnan", [known], known.axes))
            return call("if", is_free, integrated, at_value.xreplace({u: value}))

        means = zip(features, family.means(*arguments), strict=True)
        posterior.moments = {feature: unless_known(mean, feature) for feature, mean in means}
        posterior.mean, posterior.variance = map(
            unless_known, family.mean_and_variance(*arguments), (u, S.Zero)
        )
        log_joint = Add(*(weight * feature for weight, feature in zip(sums, features, strict=True)))
        log_total = held(
            "log_total", compiler.array(unless_known(family.log_normaliser(*arguments), log_joint))
        )
        posterior.message = log_total + compiler.named(tree.array(coefficient(self.terms, S.One, u)))

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        compiler, u, parts = tree.compiler, self.latents[0][self.plates], []
        for part in in_features([term], u):
            feature, rest = feature_of(part, u)
            mean = S.One if feature == 1 else compiler.named(compiler.array(posterior.moments[feature]))
            parts.append(total(posterior.joint * mean * tree.concrete(rest), *part.indices, *posterior.batch))
        return Add(*parts)

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        mean, variance = (tree.compiler.array(moment) for moment in (posterior.mean, posterior.variance))
        return tree.compiler.named(mean), tree.compiler.named(variance)


def _definitions(stage: Stage, family: ExponentialFamily) -> Definitions:
    (u,) = stage.cells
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
    return Definitions(
        upward, [say("The moments of {} are", stage.written(u)), show(*moments(stage, means))], normaliser
    )
