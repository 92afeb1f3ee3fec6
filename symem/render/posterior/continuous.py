"""Latents that cannot be listed: their limits, their integrals, and the cases in which they are certain."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import isfinite

from sympy import Expr, Rational, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import apply, rewrite, substitute
from symem.algebra.nodes import Element, Index, call, is_call, range_of, roles
from symem.algebra.terms import Term
from symem.expectation.constraints import harmless_value, is_absent
from symem.expectation.truncation import is_twin
from symem.maximization.blocks import holding
from symem.render.formula import (
    INFINITY,
    Big,
    Formula,
    Symbol,
    minus,
    op,
)
from symem.render.outline import Block, say, show
from symem.render.posterior.stages import (
    Stage,
    States,
    exponential,
    given_data,
    is_switch,
    states_of,
)
from symem.render.writing.plain import summed, unmarked
from symem.render.writing.tidying import with_codes_settled
from symem.render.writing.writer import Writer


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


def given_context(subject: Formula, stage: Stage) -> Formula:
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
    return op("∼", given_context(writer.formula(stage.cells[0]), stage), op("apply", name, *written))


def outside_expectation(terms: Sequence[Term], stage: Stage) -> Expr:
    return at_the_latents(summed(terms, stage.notation))


def at_the_latents(value: Expr) -> Expr:
    """A sum with latents in it is read as an expectation, which is wrong where they are given."""
    return rewrite(
        value,
        lambda node: apply("group", node.operands[0]) if is_call(node, "sum") else node,
        lambda node: "latent" in roles(node),
    )


def _unless_certain(
    stage: Stage, states: States, left: Expr, right: Formula | None, if_certain: Callable[[Expr], Expr]
) -> list[Formula]:
    """`left = right`, below a line for each value at which the latent may be certain."""
    if (value := stage.pinned(states)) is not None:
        return [stage.equation(states, left, if_certain(value))]
    formulas: list[Formula] = [
        op("remark", stage.equation(states, left, if_certain(value)), op("phrase", "if", condition))
        for guard, value in stage.pins(states)
        for condition in [stage.writer(states).condition(guard)]
    ]
    assert right is not None
    equation = op("=", stage.equation(states, left, left).operands[0], right)
    return [*formulas, op("remark", equation, "otherwise") if formulas else equation]


def _within_limits(stage: Stage, value: Expr) -> list[Term]:
    """A value that other latents settle must still lie between the limits."""
    limits = stage.node.limits[stage.node.latents[0]]
    lower, upper = (
        [unmarked(end, stage.notation).operands for end in own] for own in (limits.lower, limits.upper)
    )
    holds = [
        *((guard, apply("le", end, value)) for guard, end in lower),
        *((guard, apply("le", value, end)) for guard, end in upper),
    ]
    return [Term(guard * call("require", condition)) for guard, condition in holds if condition != 1]


def normalisers(
    stage: Stage, normaliser: Element, integrals: Sequence[tuple[States, Formula]], joint: Expr = S.Zero
) -> list[Formula]:
    """The `integrals` serve the live cases. Where the latent is certain, the integrand stands alone."""
    formulas: list[Formula] = []
    for states in stage.cases(stage.switches):
        found = next((formula for own, formula in integrals if own == states), None)

        def integrand(
            value: Expr, states: States = states, is_named: bool = joint != 0 and found is not None
        ) -> Expr:
            at = {stage.cells[0]: value}
            terms = [Term(call("log", substitute(joint, at)))] if is_named else stage.at(states, stage.joint)
            within = _within_limits(stage, value) if "latent" in roles(value) else []
            return (
                substitute(joint, at)
                if is_named and not within
                else exponential(stage.at(at, stage.at(states, terms + within)))
            )

        if found is None and stage.pinned(states) is None:
            formulas.append(stage.equation(states, normaliser, exponential(stage.at(states, stage.joint))))
        else:
            formulas += _unless_certain(stage, states, normaliser, found, integrand)
    return formulas


def moments(stage: Stage, means: Mapping[Expr, Expr]) -> list[Formula]:
    """The mean of each of some functions of a scalar latent, wherever it exists."""
    (u,), live = stage.cells, [states for states, _ in live_cases(stage)]
    certain = [states for states in stage.cases(stage.switches) if _is_certain(stage, states)]
    is_alike = not certain and not any(map(stage.pins, live))
    return [
        formula
        for feature, mean in means.items()
        for states in ([live_states(stage)] if is_alike else live + certain)
        for formula in _unless_certain(
            stage,
            states,
            call("expect", feature),
            stage.equation(states, mean, mean).operands[0],
            partial(_at_value, feature, u),
        )
    ]


def _at_value(expr: Expr, u: Element, value: Expr) -> Expr:
    return substitute(expr, {u: value})


def _is_certain(stage: Stage, states: States) -> bool:
    """Whether those states hold the latent at a value, and not just because they leave it undefined."""
    if stage.pinned(states) is None or not _may_be_absent(stage):
        return stage.pinned(states) is not None
    latent = stage.node.latents[0]
    draws = [factor for factor in stage.notation.factors if factor.draws(latent)]
    return substitute(unmarked(is_absent(latent[stage.node.plates], draws), stage.notation), states) != 1


def _may_be_absent(stage: Stage) -> bool:
    name = stage.cells[0].tensor.name
    return name in stage.notation.model.sometimes_absent or is_twin(name)


@dataclass(frozen=True)
class Bounds:
    """The limits of a scalar latent, None where it has none, and what a reader is told of them."""

    low: Expr | None
    high: Expr | None
    blocks: list[Block]

    @property
    def ends(self) -> tuple[Expr | None, Expr | None]:
        return self.low, self.high


def bounds_of(stage: Stage) -> Bounds:
    u = stage.cells[0]
    limits = stage.node.limits.get(stage.node.latents[0])
    if limits is None:
        return Bounds(None, None, [])
    whole = u.tensor[(*u.indices, *limits.event)]
    writer = Writer(stage.notation).binding(*whole.indices)
    pins = [unmarked(limit, stage.notation).operands for limit in limits.known]
    ends, formulas = [], []
    for found, edge, preferred in (
        (limits.lower, u.tensor.domain.low, "l lo"),
        (limits.upper, u.tensor.domain.high, "u r hi"),
    ):
        cases = [unmarked(limit, stage.notation).operands for limit in found]
        cases = [(guard, value) for guard, value in cases if guard not in dict(pins)]
        default = Rational(repr(edge)) if isfinite(edge) else None
        side = 1 if found is limits.lower else -1
        is_within = default is None or all(is_nonnegative(side * (value - default)) for _, value in cases)
        if not cases or (len(cases) == 1 and cases[0][0] == 1 and is_within):
            ends.append(cases[0][1] if cases else default)
            continue
        own = [cell for cell in stage.context if any(part.has(cell) for case in cases for part in case)]
        shape = [*whole.tensor.shape, *(range_of(cell) or 0 for cell in own if is_switch(cell))]
        symbol = stage.notation.invent((u, preferred), shape, preferred)
        ends.append(symbol[(*whole.indices, *sorted(own, key=lambda cell: not is_switch(cell)))])
        for states in stage.cases([cell for cell in own if is_switch(cell)]):
            here = [(with_codes_settled(substitute(a, states)), substitute(b, states)) for a, b in cases]
            within = writer.binding(*(state for state in states.values() if isinstance(state, Index)))
            left = within.formula(substitute(ends[-1], states))
            formulas += _limit(within, left, [case for case in here if case[0] != 0], default, side)
    source = "The condition" if stage.is_thrown_away else "What is observed"
    blocks: list[Block] = [
        say(f"{source} sets the limits of {{}}:", writer.formula(whole)),
        show(*formulas),
    ]
    blocks *= bool(formulas)
    for guard, value in pins:
        known = op("=", writer.formula(whole), writer.formula(value))
        if guard == 1:
            blocks.append(say("The model settles that {}.", known))
        elif not (_may_be_absent(stage) and "latent" in roles(guard) and value == harmless_value(u.tensor)):
            sentence = (
                "Where {}, it is certain that {}, so an integral over it is its integrand at that value."
            )
            blocks.append(say(sentence, writer.condition(guard), known))
    return Bounds(ends[0], ends[1], blocks)


def _limit(
    writer: Writer, left: Formula, cases: Sequence[tuple[Expr, Expr]], edge: Expr | None, side: int
) -> list[Formula]:
    """The tightest of some limits that hold under conditions. `side` is 1 for a lower limit."""
    end = writer.formula(edge) if edge is not None else minus(INFINITY) if side == 1 else INFINITY
    is_within = edge is None or all(is_nonnegative(side * (value - edge)) for _, value in cases)
    if is_within and all(with_codes_settled(a * b) == 0 for (a, _), (b, _) in combinations(cases, 2)):
        formulas = [_when(writer, left, value, guard) for guard, value in cases]
        rest = op("remark", op("=", left, end), "otherwise") if cases else op("=", left, end)
        return formulas if any(guard == 1 for guard, _ in cases) else [*formulas, rest]
    values = [
        writer.formula(value) if guard == 1 else op("if", writer.formula(value), writer.condition(guard), end)
        for guard, value in cases
    ]
    return [op("=", left, op("max" if side == 1 else "min", *values, *[end] * (not is_within)))]


def _when(writer: Writer, left: Formula, value: Expr, guard: Expr) -> Formula:
    equation = op("=", left, writer.formula(value))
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


def over_latents(stage: Stage, states: States, writer: Writer, bounds: Bounds, body: Formula) -> Formula:
    low, high = (None if end is None else substitute(end, states) for end in bounds.ends)
    for cell in stage.cells:
        body = integral(body, cell, writer, Bounds(low, high, []) if len(stage.cells) == 1 else None)
    return body


def integrated(stage: Stage, bounds: Bounds) -> tuple[Element, Element, list[Formula]]:
    """The joint as a function of the latents, its integral, and the equations that define them."""
    joint, normaliser = (
        stage.density("f g F", stage.plates, stage.cells),
        stage.density("h g H", stage.plates),
    )
    formulas: list[Formula] = []
    integrals = []
    for states in stage.cases(stage.switches):
        writer, _ = stage.writer(states).opening(S.One, substitute(joint, states))
        left = writer.formula(substitute(joint, states))
        terms = stage.at(states)
        if holding(terms, [cell.tensor for cell in stage.cells]) or _is_certain(stage, states):
            formulas.append(op("=", left, writer.formula(exponential(stage.at(states, stage.joint)))))
            integrals.append((states, over_latents(stage, states, writer, bounds, left)))
    return joint, normaliser, formulas + normalisers(stage, normaliser, integrals, joint)
