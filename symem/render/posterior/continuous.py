"""Latents that cannot be listed: their limits, and the posterior as a ratio to an integral."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import isfinite

from sympy import Expr, Rational, S

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, roles
from symem.algebra.terms import Term
from symem.expectation.constraints import harmless_value
from symem.maximization.blocks import holding
from symem.render.formula import INFINITY, Big, Formula, Symbol, minus, op, over
from symem.render.outline import Block, say, show
from symem.render.posterior.stages import (
    Posterior,
    Stage,
    States,
    exponential,
    given_data,
    probability,
    states_of,
)
from symem.render.writing.plain import summed, unmarked
from symem.render.writing.tidying import with_codes_settled
from symem.render.writing.writer import Writer

METHODS = {
    "outer_gaussian": "Its logarithm is quadratic, so it is normal. Two points on each axis of its "
    "covariance give every moment that Q needs, exactly.",
    "outer_gamma": "Its logarithm is linear in the latent and in its logarithm, so it is a Gamma "
    "distribution. Two points with the same two means give every moment that Q needs, exactly.",
    "quadrature": "It has no conjugate form, so its moments come from adaptive quadrature.",
    "counts": "Its moments are sums over the counts that hold its mass.",
    "gaussian": "Its logarithm is quadratic, so it is normal. Completing the square gives its moments.",
    "gaussian_chain": "The posterior is normal, and the Kalman smoother gives its moments.",
}


def live_cases(stage: Stage) -> Iterator[tuple[States, list[Term]]]:
    """The states of the switches in which the latent exists and is uncertain, with the log joint there."""
    for states in stage.cases(stage.switches):
        terms = stage.at(states)
        if stage.pinned(states) is None and holding(terms, [cell.tensor for cell in stage.cells]):
            yield states, terms


def live_states(stage: Stage) -> States:
    """An index for each switch, unless the latent is uncertain in just one of their states."""
    live = [states for states, _ in live_cases(stage)]
    return live[0] if len(live) == 1 else states_of(stage.switches)


def _given_context(subject: Formula, stage: Stage) -> Formula:
    states = live_states(stage)
    writer = stage.writer(states)
    events = [writer.condition(apply("eq", cell, state)) for cell, state in states.items()]
    events += [writer.formula(cell) for cell in stage.context if cell not in states]
    return given_data(subject, stage.notation, *events)


def distributed_as(stage: Stage, name: str, *arguments: tuple[str, Expr]) -> Formula:
    states = live_states(stage)
    writer = stage.writer(states)
    values = [(keyword, writer.formula(substitute(value, states))) for keyword, value in arguments]
    written = [op("=", keyword, value) if keyword else value for keyword, value in values]
    return op("∼", _given_context(writer.formula(stage.cells[0]), stage), op("apply", name, *written))


def outside_expectation(terms: Sequence[Term], stage: Stage) -> Expr:
    value = summed(terms, stage.notation)
    return apply("group", value.operands[0]) if "latent" in roles(value) else value


def where_absent(stage: Stage, normaliser: Element) -> list[Formula]:
    """The normaliser where the latent is absent or certain, so that there is nothing to integrate."""
    live = [states for states, _ in live_cases(stage)]
    formulas: list[Formula] = []
    for states in (states for states in stage.cases(stage.switches) if states not in live):
        value = stage.pinned(states)
        terms = stage.at({} if value is None else {stage.cells[0]: value}, stage.at(states))
        formulas.append(stage.equation(states, normaliser, exponential(terms)))
    return formulas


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
    pins = [unmarked(limit, stage.notation).operands for limit in limits.known]
    ends, formulas, overlap = [], [], False
    for found, edge, preferred in (
        (limits.lower, u.tensor.domain.low, "l lo"),
        (limits.upper, u.tensor.domain.high, "u r hi"),
    ):
        cases = [unmarked(limit, stage.notation).operands for limit in found]
        cases = [(guard, value) for guard, value in cases if guard not in dict(pins)]
        overlap |= any(with_codes_settled(a * b) != 0 for (a, _), (b, _) in combinations(cases, 2))
        default = Rational(repr(edge)) if isfinite(edge) else None
        if not cases or (len(cases) == 1 and cases[0][0] == 1):
            ends.append(cases[0][1] if cases else default)
            continue
        symbol = stage.notation.invent((u, preferred), whole.tensor.shape, preferred)[whole.indices]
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
    blocks += [say("Where several lines apply, the tightest limit holds.")] * overlap
    may_be_absent = u.tensor.name in stage.notation.model.sometimes_absent
    for guard, value in pins:
        known = op("=", writer.formula(whole), writer.formula(value))
        if guard == 1:
            blocks.append(say("The model settles that {}.", known))
        elif not (may_be_absent and "latent" in roles(guard) and value == harmless_value(u.tensor)):
            sentence = "Where {}, it is certain that {}. That value takes the place of any mean or integral."
            blocks.append(say(sentence, writer.condition(guard), known))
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
        return (
            Big("sum", variable, body, ends[0], ends[1], whole=False) if ends else Big("sum", variable, body)
        )
    return op("integral", body, variable, *ends)


def integrated(stage: Stage, bounds: Bounds) -> tuple[Element, Element, list[Formula]]:
    """The joint as a function of the latents, its integral, and the equations that define them."""
    joint, normaliser = stage.symbol("f g F", stage.plates, stage.cells), stage.symbol("h g H", stage.plates)
    formulas = []
    for states, terms in live_cases(stage):
        writer, _ = stage.writer(states).opening(S.One, substitute(joint, states))
        left = body = writer.formula(substitute(joint, states))
        for cell in stage.cells:
            body = integral(body, cell, writer, bounds if len(stage.cells) == 1 else None)
        formulas.append(op("=", left, writer.formula(exponential(terms))))
        formulas.append(op("=", writer.formula(substitute(normaliser, states)), body))
    return joint, normaliser, formulas + where_absent(stage, normaliser)


def in_general(stage: Stage, is_needed: bool) -> Posterior:
    bounds = bounds_of(stage)
    joint, normaliser, formulas = integrated(stage, bounds)
    latents = list(map(stage.written, stage.cells))
    if not any(live_cases(stage)):
        return Posterior([*bounds.blocks, say("Its factors are then"), show(*formulas)], [], normaliser)
    states = live_states(stage)
    writer, _ = stage.writer(states).opening(S.One, substitute(joint, states))
    ratio = over(*(writer.formula(substitute(part, states)) for part in (joint, normaliser)))
    density = probability(_given_context(op("list", *latents), stage), stage.notation)
    method = METHODS.get(stage.node.kind, "Its expectations are sums over the joint values.")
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
