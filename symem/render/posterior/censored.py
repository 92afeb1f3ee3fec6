"""Posteriors that limits cut short: an exponential and a normal."""

from __future__ import annotations

from sympy import Mul, S

from symem.algebra.construct import apply
from symem.algebra.nodes import call
from symem.algebra.terms import Term
from symem.maximization.blocks import scaled
from symem.posteriors.family import coefficient
from symem.render.formula import Formula, Words, op
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    Bounds,
    bounds_of,
    integrated,
    live_cases,
    outside_expectation,
)
from symem.render.posterior.stages import (
    Posterior,
    Stage,
)
from symem.render.writing.linear import curvature, slope_at_zero
from symem.render.writing.quotients import quotient


def _with_normaliser(
    stage: Stage, bounds: Bounds, is_needed: bool, upward: list[Block], downward: list[Block]
) -> Posterior:
    if not is_needed:
        return Posterior(upward, downward, S.One)
    _, normaliser, formulas = integrated(stage, bounds)
    return Posterior(
        [*upward, say("Integrating {} out leaves", stage.written(stage.cells[0])), show(*formulas)],
        downward,
        normaliser,
    )


def _between(stage: Stage, bounds: Bounds) -> Formula:
    low, high = ([] if end is None else [stage.written(end)] for end in (bounds.low, bounds.high))
    return op("≤", *low, stage.written(stage.cells[0]), *high) if low or high else Words("the whole line")


def linear_between_limits(stage: Stage, is_needed: bool) -> Posterior:
    (u,), bounds = stage.cells, bounds_of(stage)
    rate = stage.symbol("r ρ c", stage.plates)
    mean = next((end for end in (bounds.low, bounds.high) if end is not None), S.Zero) + 1 / rate
    if bounds.low is not None and bounds.high is not None:
        width = call("group", bounds.high - bounds.low)
        mean -= width / (call("exp", rate * width) - 1)
    rates = [
        stage.equation(states, rate, outside_expectation(scaled(coefficient(terms, u, u), -1), stage))
        for states, terms in live_cases(stage)
    ]
    means = [stage.equation(states, call("expect", u), mean) for states, _ in live_cases(stage)]
    sentence = (
        "The log joint is linear in {}, so the posterior is an exponential distribution cut to {}, with "
        "the rate"
    )
    upward = [*bounds.blocks, say(sentence, stage.written(u), _between(stage, bounds)), show(*rates)]
    return _with_normaliser(
        stage, bounds, is_needed, upward, [say("The mean of {} is", stage.written(u)), show(*means)]
    )


def normal_between_limits(stage: Stage, is_needed: bool) -> Posterior:
    (u,), bounds, notation = stage.cells, bounds_of(stage), stage.notation
    mean, variance = stage.symbol("m μ M", stage.plates), stage.symbol("v V w", stage.plates)
    mass, spread = stage.symbol("w W C", stage.plates), variance**S.Half
    ends = [
        (sign, end, stage.symbol(preferred, stage.plates))
        for sign, end, preferred in ((1, bounds.low, "α a A"), (-1, bounds.high, "β b B"))
        if end is not None
    ]
    first = sum(sign * call("phi", score) for sign, _, score in ends)
    second = sum(sign * Mul(call("group", end + mean), call("phi", score)) for sign, end, score in ends)
    within = sum(-sign * call("Phi", score) for sign, _, score in ends) + int(bounds.high is None)
    formulas, moments = [], []
    for states, terms in live_cases(stage):
        precision = curvature(terms, u, u)
        formulas.append(
            stage.equation(states, mean, quotient(slope_at_zero(terms, u, [u.tensor]), precision, notation))
        )
        formulas.append(stage.equation(states, variance, quotient([Term(S.One)], precision, notation)))
        moments += [stage.equation(states, score, (end - mean) / spread) for _, end, score in ends]
        moments.append(stage.equation(states, mass, S(within)))
        moments.append(
            stage.equation(states, call("expect", u), mean + spread * apply("group", S(first)) / mass)
        )
        moments.append(
            stage.equation(
                states, call("expect", u**2), mean**2 + variance + spread * apply("group", S(second)) / mass
            )
        )
    sentence = (
        "The log joint is quadratic in {}, so the posterior is a normal distribution cut to {}. Before "
        "the cut, its mean and variance are"
    )
    upward = [*bounds.blocks, say(sentence, stage.written(u), _between(stage, bounds)), show(*formulas)]
    downward: list[Block] = [
        say(
            "Put the limits in standard units, and find the mass between them. An infinite limit adds "
            "nothing to the moments:"
        ),
        show(*moments),
    ]
    return _with_normaliser(stage, bounds, is_needed, upward, downward)
