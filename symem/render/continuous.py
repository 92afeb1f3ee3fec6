"""Posteriors of one scalar that the planner knew by their form, and those that are integrated numerically."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from sympy import Expr, Mul, Rational, S

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, call, roles, tensors
from symem.algebra.terms import Term
from symem.expectation.expectation import harmless_value
from symem.expectation.forms import conjugate_features
from symem.maximization.blocks import holding, scaled
from symem.render.formula import INFINITY, Big, Formula, Symbol, Words, minus, op, over
from symem.render.linear import curvature, slope_at_zero
from symem.render.outline import Block, say, show
from symem.render.plain import summed, unmarked
from symem.render.quotients import quotient
from symem.render.stages import Posterior, Stage, States, exponential, given_data, probability, states_of
from symem.render.writer import Writer


def digamma(value: Expr) -> Expr:
    return call("polygamma", S.Zero, value)


def lgamma(value: Expr) -> Expr:
    return call("lgamma", value)


@dataclass(frozen=True)
class Conjugate:
    """A density that is exponential in two features. `arguments` maps their coefficients to its own two."""

    name: str
    keywords: tuple[str, str]
    arguments: tuple[tuple[int, int, int], tuple[int, int, int]]  # which feature, its sign, and an offset
    log_normaliser: Callable[[Expr, Expr], Expr]
    means: Callable[[Expr, Expr], tuple[Expr, Expr]]


CONJUGATES = {
    "gamma": Conjugate(
        "Gamma",
        ("shape", "rate"),
        ((1, 1, 1), (0, -1, 0)),
        lambda a, b: lgamma(a) - a * call("log", b),
        lambda a, b: (a / b, digamma(a) - call("log", b)),
    ),
    "inverse_gamma": Conjugate(
        "InverseGamma",
        ("shape", "scale"),
        ((1, -1, -1), (0, -1, 0)),
        lambda a, b: lgamma(a) - a * call("log", b),
        lambda a, b: (a / b, call("log", b) - digamma(a)),
    ),
    "beta": Conjugate(
        "Beta",
        ("", ""),
        ((0, 1, 1), (1, 1, 1)),
        lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
        lambda a, b: (digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)),
    ),
}


def live_cases(stage: Stage) -> Iterator[tuple[States, list[Term]]]:
    """The states of the switches in which the latent exists, with the log joint there."""
    for states in stage.cases(stage.switches):
        if holding(terms := stage.at(states), [cell.tensor for cell in stage.cells]):
            yield states, terms


def distributed_as(stage: Stage, name: str, *arguments: tuple[str, Expr]) -> Formula:
    states = states_of(stage.switches)
    writer = Writer(stage.notation).binding(*stage.plates, *states.values())
    events = [writer.condition(apply("eq", cell, state)) for cell, state in states.items()]
    events += [writer.formula(cell) for cell in stage.context if cell not in states]
    values = [(keyword, writer.formula(substitute(value, states))) for keyword, value in arguments]
    written = [op("=", keyword, value) if keyword else value for keyword, value in values]
    return op(
        "∼", given_data(writer.formula(stage.cells[0]), stage.notation, *events), op("apply", name, *written)
    )


def _coefficient(terms: Sequence[Term], feature: Expr, latent: Element) -> list[Term]:
    split = ((term, *term.split(lambda factor: latent.tensor in tensors(factor))) for term in terms)
    return [Term(rest, term.indices) for term, own, rest in split if own == feature]


def conjugate(stage: Stage, is_needed: bool) -> Posterior:
    (u,), form = stage.cells, CONJUGATES[stage.node.kind]
    features = conjugate_features(u)[stage.node.kind]
    a, b = stage.symbol("a A c", stage.plates), stage.symbol("b B c", stage.plates)
    normaliser = stage.symbol("h g H", stage.plates)
    formulas, normalisers = [], []
    for states, terms in live_cases(stage):
        for symbol, (feature, sign, offset) in zip((a, b), form.arguments, strict=True):
            value = [*scaled(_coefficient(terms, features[feature], u), sign), Term(S(offset))]
            formulas.append(stage.equation(states, symbol, outside_expectation(value, stage)))
        logarithm = [*_coefficient(terms, S.One, u), Term(substitute(form.log_normaliser(a, b), states))]
        normalisers.append(stage.equation(states, normaliser, exponential(logarithm)))
    normalisers += where_absent(stage, normaliser)
    generic = states_of(stage.switches)
    means = zip(features, form.means(a, b), strict=True)
    upward: list[Block] = [
        say(
            "The log joint is linear in {}, so the posterior has a known form:",
            list(map(stage.written, features)),
        ),
        show(distributed_as(stage, form.name, *zip(form.keywords, (a, b), strict=True))),
        show(*formulas),
    ]
    upward += [say("Integrating {} out leaves", stage.written(u)), show(*normalisers)] * is_needed
    moments = show(*(stage.equation(generic, call("expect", feature), mean) for feature, mean in means))
    return Posterior(upward, [say("The moments of {} are", stage.written(u)), moments], normaliser)


def outside_expectation(terms: Sequence[Term], stage: Stage) -> Expr:
    value = summed(terms, stage.notation)
    return apply("group", value.operands[0]) if "latent" in roles(value) else value


def where_absent(stage: Stage, normaliser: Element) -> list[Formula]:
    live = [states for states, _ in live_cases(stage)]
    absent = (states for states in stage.cases(stage.switches) if states not in live)
    return [stage.equation(states, normaliser, exponential(stage.at(states))) for states in absent]


@dataclass(frozen=True)
class Bounds:
    """The limits of a scalar latent, None where it has none, and what a reader is told of them."""

    low: Expr | None
    high: Expr | None
    blocks: list[Block]


def bounds_of(stage: Stage) -> Bounds:
    u = stage.cells[0]
    limits = stage.node.limits.get(stage.node.latents[0])
    if limits is None:
        return Bounds(None, None, [])
    whole = u.tensor[(*u.indices, *limits.event)]
    writer = Writer(stage.notation).binding(*whole.indices)
    ends, formulas = [], []
    for found, edge, wishes in (
        (limits.lower, u.tensor.domain.low, "l lo"),
        (limits.upper, u.tensor.domain.high, "u hi"),
    ):
        cases = [unmarked(limit, stage.notation).operands for limit in found]
        default = Rational(repr(edge)) if isfinite(edge) else None
        if not cases or (len(cases) == 1 and cases[0][0] == 1):
            ends.append(cases[0][1] if cases else default)
            continue
        symbol = stage.notation.invent((u, wishes), whole.tensor.shape, wishes)[whole.indices]
        ends.append(symbol)
        formulas += [_when(writer, symbol, value, guard) for guard, value in cases]
        otherwise = (
            writer.formula(default) if default is not None else INFINITY if edge > 0 else minus(INFINITY)
        )
        formulas.append(op("remark", op("=", writer.formula(symbol), otherwise), "otherwise"))
    blocks: list[Block] = [
        say("What is observed of {} sets its limits:", writer.formula(whole)),
        show(*formulas),
    ]
    blocks *= bool(formulas)
    for guard, value in (unmarked(limit, stage.notation).operands for limit in limits.known):
        if not ("latent" in roles(guard) and value == harmless_value(u.tensor)):
            sentence = "Where {}, nothing is hidden: {} stands for its own moments, and no integral is taken."
            blocks.append(say(sentence, writer.condition(guard), writer.equation(whole, value)))
    return Bounds(ends[0], ends[1], blocks)


def _when(writer: Writer, symbol: Element, value: Expr, guard: Expr) -> Formula:
    equation = op("=", writer.formula(symbol), writer.formula(value))
    return equation if guard == 1 else op("remark", equation, op("phrase", "if", writer.condition(guard)))


def integral(body: Formula, cell: Element, writer: Writer, bounds: Bounds | None = None) -> Formula:
    """`body` with a latent summed or integrated out."""
    variable = writer.variable(cell)
    assert isinstance(variable, Symbol)
    ends: list[Formula] = []
    if bounds and (bounds.low, bounds.high) != (None, None) and not variable.bold:
        ends.append(minus(INFINITY) if bounds.low is None else writer.formula(bounds.low))
        ends.append(INFINITY if bounds.high is None else writer.formula(bounds.high))
    if cell.tensor.domain.discrete:
        return Big("sum", variable, body, *ends, whole=not ends)  # type: ignore[arg-type, misc]
    return op("integral", body, variable, *ends)


def _integrated(stage: Stage, bounds: Bounds) -> tuple[Element, Element, list[Formula]]:
    """The joint as a function of the latents, its integral, and the equations that define them."""
    joint, normaliser = stage.symbol("f g F", stage.plates, stage.cells), stage.symbol("h g H", stage.plates)
    formulas = []
    for states, terms in live_cases(stage):
        writer, _ = Writer(stage.notation).binding(*stage.plates).opening(substitute(joint, states))
        left = body = writer.formula(substitute(joint, states))
        for cell in stage.cells:
            body = integral(body, cell, writer, bounds if len(stage.cells) == 1 else None)
        formulas.append(op("=", left, writer.formula(exponential(terms))))
        formulas.append(op("=", writer.formula(substitute(normaliser, states)), body))
    return joint, normaliser, formulas + where_absent(stage, normaliser)


def in_general(stage: Stage, is_needed: bool) -> Posterior:
    bounds = bounds_of(stage)
    joint, normaliser, formulas = _integrated(stage, bounds)
    latents = list(map(stage.written, stage.cells))
    ratio = over(stage.written(joint), stage.written(normaliser))
    density = probability(
        given_data(op("list", *latents), stage.notation, *map(stage.written, stage.context)), stage.notation
    )
    method = {
        "quadrature": "It has no conjugate form, so its moments come from quadrature, on nodes that are adapted to it.",
        "counts": "Its moments are sums over the counts that hold its mass.",
        "gaussian": "Its logarithm is quadratic, so it is normal, and completing the square gives its moments.",
        "gaussian_chain": "Its logarithm is quadratic, so it is normal, and the Kalman smoother gives its moments.",
    }.get(stage.node.kind, "Its expectations are sums over the joint values.")
    scope = "" if not any(stage.node.lags) else " at one step (the posterior is their product over the steps)"
    upward = [*bounds.blocks, say(f"Multiply the factors of the model that hold {{}}{scope}:", latents)]
    if any(stage.node.lags):
        whole = stage.symbol("H h g", ())
        told = say("Let {} be the integral of that product over the whole sequence.", stage.written(whole))
        return Posterior([*upward, show(*formulas[::2]), *[told] * is_needed], [say(method)], whole)
    return Posterior(
        [*upward, show(*formulas)],
        [say(f"The posterior is {{}}. {method}", op("=", density, ratio))],
        normaliser,
    )


def _with_normaliser(
    stage: Stage, bounds: Bounds, is_needed: bool, upward: list[Block], downward: list[Block]
) -> Posterior:
    if not is_needed:
        return Posterior(upward, downward, S.One)
    _, normaliser, formulas = _integrated(stage, bounds)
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
    mean = (bounds.high if bounds.low is None else bounds.low) + 1 / rate
    if bounds.low is not None and bounds.high is not None:
        width = call("group", bounds.high - bounds.low)
        mean -= width / (call("exp", rate * width) - 1)
    rates = [
        stage.equation(states, rate, outside_expectation(scaled(_coefficient(terms, u, u), -1), stage))
        for states, terms in live_cases(stage)
    ]
    means = [stage.equation(states, call("expect", u), mean) for states, _ in live_cases(stage)]
    sentence = "The log joint is linear in {}, so the posterior is an exponential distribution cut to {}, with the rate"
    upward = [*bounds.blocks, say(sentence, stage.written(u), _between(stage, bounds)), show(*rates)]
    return _with_normaliser(
        stage, bounds, is_needed, upward, [say("The mean of {} is", stage.written(u)), show(*means)]
    )


def normal_between_limits(stage: Stage, is_needed: bool) -> Posterior:
    (u,), bounds, notation = stage.cells, bounds_of(stage), stage.notation
    mean, variance = stage.symbol("m μ M", stage.plates), stage.symbol("v V w", stage.plates)
    mass, spread = stage.symbol("w W C", stage.plates), variance**S.Half
    ends = [
        (sign, end, stage.symbol(wishes, stage.plates))
        for sign, end, wishes in ((1, bounds.low, "α a A"), (-1, bounds.high, "β b B"))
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
    sentence = "The log joint is quadratic in {}, so the posterior is a normal distribution cut to {}. Before the cut, its mean and variance are"
    upward = [*bounds.blocks, say(sentence, stage.written(u), _between(stage, bounds)), show(*formulas)]
    downward = [
        say("With the limits in standard units, and the mass between them, the moments are"),
        show(*moments),
    ]
    return _with_normaliser(stage, bounds, is_needed, upward, downward)
