"""A scalar between limits whose log joint is quadratic or linear: a cut normal or exponential."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

from sympy import Expr, Mul, S, pi

from symem.algebra.calculus import differentiate
from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import (
    call,
    tensors,
)
from symem.algebra.terms import Term
from symem.expectation.forms import has_degree
from symem.expectation.planner import Planner
from symem.maximization.blocks import holding, scaled
from symem.posteriors.conjugate.family import coefficient
from symem.posteriors.family import Family
from symem.posteriors.quadratic import Quadratic
from symem.program.tree import Posterior, Tree
from symem.program.values import Value, runtime
from symem.render.formula import Formula, Words, op
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    Bounds,
    at_the_latents,
    bounds_of,
    live_cases,
    moments,
    normalisers,
    outside_expectation,
)
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    States,
    exponential,
)
from symem.render.writing.linear import curvature, slope_at_zero, weighted_square
from symem.render.writing.quotients import quotient


class BoundedQuadratic(Quadratic):
    order: ClassVar[int] = 2

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for node in planner.scalars():
            if has_degree(cls.order, node.latents, node.terms, planner.draws_of(node.latents)):
                yield node.as_a(cls)

    def define(self, stage: Stage) -> Definitions:
        return normal_between_limits(stage)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        u = self.latents[0][self.plates]
        slope = differentiate(self.terms, u)
        precision = scaled(differentiate(slope, u), -1)
        correction = self._take_moments(tree, posterior, "bounded_gaussian", precision, self.at_origin(slope))
        self.finish_at_mean(tree, posterior, correction)

    def _take_moments(
        self, tree: Tree, posterior: Posterior, function: str, *coefficients: Sequence[Term]
    ) -> Value:
        """Gives the part of the log normaliser that the runtime computes."""
        compiler, (latent,) = tree.compiler, self.latents
        limits = [[Term(bound)] for bound in self.limits[latent].tightest(latent.domain)]
        arguments = [compiler.full(tree.array(terms), posterior.batch) for terms in (*coefficients, *limits)]
        hints = [f"{word}_{posterior.name}" for word in ("mean", "variance", "log_total")]
        results = compiler.program.assign(hints, runtime(function, *arguments).in_pass())
        mean, variance, log_total = (result.on(posterior.batch) for result in results)
        posterior.parts, posterior.variance = [(latent, 0)], compiler.named(variance)
        tree.bind((latent, 0), mean, posterior, ())
        return log_total


class BoundedLinear(BoundedQuadratic):
    order = 1

    def define(self, stage: Stage) -> Definitions:
        return linear_between_limits(stage)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        rate = scaled(differentiate(self.terms, self.latents[0][self.plates]), -1)
        log_total = tree.compiler.named(self._take_moments(tree, posterior, "bounded_exponential", rate))
        posterior.message = log_total + tree.compiler.named(tree.array(self.at_origin(self.terms)))


def _between(stage: Stage, bounds: Bounds) -> Formula:
    low, high = ([] if end is None else [stage.written(end)] for end in bounds.ends)
    return op("≤", *low, stage.written(stage.cells[0]), *high) if low or high else Words("the whole line")


def _product(stage: Stage, states: States, terms: Sequence[Term]) -> tuple[States, Formula]:
    return states, stage.writer(states).formula(exponential(stage.at(states, terms)))


def _posterior(
    stage: Stage, upward: list[Block], integrals: Sequence[tuple[States, Formula]], means: dict[Expr, Expr]
) -> Definitions:
    u, normaliser = stage.written(stage.cells[0]), stage.density("h g H", stage.plates)
    upward += [say("Integrating {} out leaves", u), show(*normalisers(stage, normaliser, integrals))]
    return Definitions(upward, [say("The moments of {} are", u), show(*moments(stage, means))], normaliser)


def linear_between_limits(stage: Stage) -> Definitions:
    (u,), bounds = stage.cells, bounds_of(stage)
    rate = stage.symbol("r ρ c", stage.plates)
    start = next((end for end in bounds.ends if end is not None), S.Zero)
    mean, mass = start + 1 / rate, apply("group", (-1 if bounds.low is None else 1) / rate)
    if bounds.low is not None and bounds.high is not None:
        width = call("group", bounds.high - bounds.low)
        beyond = call("exp", -rate * width)
        mean -= width * beyond / call("group", 1 - beyond)
        mass = call("group", call("group", 1 - beyond) / rate)
    rates, integrals = [], []
    for states, terms in live_cases(stage):
        slope = outside_expectation(scaled(coefficient(terms, u, u), -1), stage)
        rates.append(stage.equation(states, rate, slope))
        integrals.append(_product(stage, states, [*stage.at({u: start}, terms), Term(call("log", mass))]))
    sentence = (
        "The log joint is linear in {}, so the posterior is an exponential distribution cut to {}, with "
        "the rate"
    )
    upward = [*bounds.blocks, say(sentence, stage.written(u), _between(stage, bounds)), show(*rates)]
    return _posterior(stage, upward, integrals, {u: mean})


def normal_between_limits(stage: Stage) -> Definitions:
    (u,), bounds, notation = stage.cells, bounds_of(stage), stage.notation
    mean, variance = stage.symbol("m μ M", stage.plates), stage.symbol("v V w", stage.plates)
    ends = [
        (sign, end, stage.symbol(preferred, stage.plates))
        for sign, end, preferred in ((1, bounds.low, "α a A"), (-1, bounds.high, "β b B"))
        if end is not None
    ]
    mass, spread = stage.density("w W C", stage.plates) if ends else S.One, variance**S.Half
    first = sum(sign * call("phi", score) for sign, _, score in ends)
    second = sum(sign * Mul(call("group", end + mean), call("phi", score)) for sign, end, score in ends)
    within = sum(-sign * call("Phi", score) for sign, _, score in ends) + int(bounds.high is None)
    formulas, masses, integrals = [], [], []
    for states, terms in live_cases(stage):
        precision = curvature(terms, u, u)
        own_mean = at_the_latents(quotient(slope_at_zero(terms, u, [u.tensor]), precision, notation))
        own_variance = at_the_latents(quotient([Term(S.One)], precision, notation))
        formulas += [stage.equation(states, mean, own_mean), stage.equation(states, variance, own_variance)]
        masses += [stage.equation(states, score, (end - mean) / spread) for _, end, score in ends]
        masses += [stage.equation(states, mass, S(within))] * bool(ends)
        own, *others = holding(terms, [u.tensor])
        if others or own.indices or not weighted_square(own, [u.tensor]):
            peak, own_variance = stage.at({u: substitute(mean, states)}, terms), variance
        else:  # a lone square is 0 at the peak
            peak = [term for term in terms if u.tensor not in tensors(term.body)]
        volume = [
            Term(apply("log", own_variance) / 2),
            Term(call("log", 2 * pi) / 2),
            Term(apply("log", mass)),
        ]
        integrals.append(_product(stage, states, [*peak, *volume]))
    sentence = "The log joint is quadratic in {}, so the posterior is a normal distribution"
    if ends:
        told = say(
            f"{sentence} cut to {{}}. Before the cut, its mean and variance are",
            stage.written(u),
            _between(stage, bounds),
        )
        standard = "Put the limits in standard units, and find the mass between them. At an infinite limit, "
        cut: list[Block] = [say(f"{standard}a term with the normal density is 0:"), show(*masses)]
    else:
        told, cut = say(f"{sentence}. Its mean and variance are", stage.written(u)), []
    means = {
        u: mean + spread * apply("group", S(first)) / mass,
        u**2: mean**2 + variance + spread * apply("group", S(second)) / mass,
    }
    return _posterior(stage, [*bounds.blocks, told, show(*formulas), *cut], integrals, means)
