"""A posterior of no special form: the product of its factors over their sum or integral."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from sympy import Expr, S

from symem.algebra.calculus import differentiate
from symem.algebra.construct import rename, size_value, substitute
from symem.algebra.nodes import Index, Serial, fresh_indices
from symem.algebra.terms import Term
from symem.maximization.blocks import holding
from symem.render.formula import (
    ONE,
    Big,
    Formula,
    Symbol,
    minus,
    number,
    op,
    over,
    parts,
    plus,
    times,
    transposed,
)
from symem.render.outline import Block, Display, say, show
from symem.render.posterior.continuous import (
    Bounds,
    bounds_of,
    given_context,
    integral,
    integrated,
    live_cases,
    live_states,
    outside_expectation,
    over_latents,
)
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    exponential,
    probability,
    states_of,
)
from symem.render.writing.plain import Range
from symem.render.writing.sums import write_big


def in_general(stage: Stage, method: str = "Its expectations are sums over the joint values.") -> Definitions:
    bounds = bounds_of(stage)
    if any(stage.node.lags):
        return _of_a_chain(stage, bounds, method)
    joint, normaliser, formulas = integrated(stage, bounds)
    latents = list(map(stage.written, stage.cells))
    if not any(live_cases(stage)):
        return Definitions([*bounds.blocks, say("Its factors are then"), show(*formulas)], [], normaliser)
    states = live_states(stage)
    writer, _ = stage.writer(states).opening(S.One, substitute(joint, states))
    top, bottom = (writer.formula(substitute(part, states)) for part in (joint, normaliser))
    density = probability(given_context(op("list", *latents), stage), stage.notation)
    return Definitions(
        [*bounds.blocks, say("Multiply the factors of the model that contain {}:", latents), show(*formulas)],
        [
            say(f"The posterior is {{}}. {method}", op("=", density, over(top, bottom))),
            *_moments_of(stage, latents, top, bottom, partial(over_latents, stage, states, writer, bounds)),
        ],
        normaliser,
    )


def _moments_of(
    stage: Stage,
    latents: Sequence[Formula],
    joint: Formula,
    normaliser: Formula,
    over_all: Callable[[Formula], Formula],
) -> list[Block]:
    """Formulas that hold for any such posterior."""
    named = stage.notation.named
    if not stage.node.is_normal:
        function = op("apply", named("any function", "g G F"), *latents)
        ratio = times(over(ONE, normaliser), over_all(times(function, joint)))
        return [Display((op("=", op("expect", function), ratio),), is_method=True)]
    letters = {
        "vector": "u v w ζ",
        "slope": "η g δ",
        "precision": "Λ Ω D",
        "mean": "m μ M ν",
        "covariance": "V C S W",
    }
    u, slope, precision, mean, covariance = (replace(named(*pair), bold=True) for pair in letters.items())
    gradient = op("derivative", op("log", joint), u)
    volume = op("sqrt", op("det", times(number(2), stage.writer({}).circle(), covariance)))
    formulas = (
        op("=", gradient, plus(slope, minus(times(precision, u)))),
        op("=", covariance, op("inverse", precision)),
        op("=", mean, times(covariance, slope)),
        op("=", op("expect", u), mean),
        op("=", op("expect", times(u, transposed(u))), plus(covariance, times(mean, transposed(mean)))),
        op("remark", op("=", normaliser, times(volume, joint)), op("phrase", "at", op("=", u, mean))),
    )
    is_pinned = any(limits.known for limits in stage.node.limits.values())
    sentence = (
        f"Stack every cell of {{}}{' that is not certain' * is_pinned} in one vector {{}}. The gradient of "
        "the log joint is linear in it, which defines the slope {} and the precision {}. Each moment is a "
        "block of these:"
    )
    blocks: list[Block] = [say(sentence, latents, u, slope, precision), Display(formulas, is_method=True)]
    if entries := _gradient_entries(stage, gradient.operands[0]):
        blocks += [say("Read {} and {} off the entries of the gradient:", slope, precision)]
        blocks += [Display(entries, is_method=True)]
    return blocks


def _gradient_entries(stage: Stage, log_joint: Formula) -> tuple[Formula, ...]:
    """None where an earlier stage's normaliser, which has no derivative in print, contains the latents."""
    states, latents = live_states(stage), [cell.tensor for cell in stage.cells]
    if holding(stage.messages, latents) or len(list(live_cases(stage))) != 1:
        return ()
    terms, cells = stage.at(states, stage.own_terms), stage.cells
    if any(stage.node.lags):
        step = stage.plates[-1]
        other = Index(step.size, Serial.SUMMED_STATE)
        terms = [Term(term.body, (*term.indices, step)) for term in terms]
        cells = [rename(cell, {step: other}) for cell in cells]
    formulas = []
    for cell in cells:
        axes = fresh_indices(cell.tensor.shape[len(cell.indices) :], stage.plates)
        element = cell.tensor[(*cell.indices, *axes)]
        slope = outside_expectation(differentiate(terms, element), stage)
        by, value = stage.writer(states).equation(element, slope).operands
        formulas.append(op("=", op("derivative", log_joint, by), value))
    return tuple(formulas)


def _sweeps(stage: Stage, product: Big, total: Formula) -> list[Block]:
    """Forward and backward sums over a state that is a vector."""
    step, lags, writer = stage.plates[-1], stage.node.lags, stage.writer({})
    last, pairs = size_value(step.size) - 1, list(zip(stage.cells, map(int, lags), strict=True))

    def cells(at: Expr, backs: Callable[[int], Iterable[int]]) -> list[Symbol]:
        moved = (substitute(cell, {step: at - back}) for cell, lag in pairs for back in backs(lag))
        return [symbol for cell in moved if isinstance(symbol := writer.variable(cell), Symbol)]

    def variable(role: str, at: Expr) -> Formula:
        letter = stage.notation.named(role, {"forward": "α a", "backward": "β b"}[role])
        return op(
            "apply",
            replace(letter, subscripts=(writer.subscript(at, step.size),)),
            *cells(at, lambda lag: range(lag)[::-1]),
        )

    def over_cells(body: Formula, own: Sequence[Symbol]) -> Formula:
        return reduce(lambda inner, cell: Big("sum", cell, inner), own, body)

    before, after = variable("forward", step - 1), variable("backward", step)
    window = probability(
        given_context(op("list", *cells(step, lambda lag: range(lag, -1, -1))), stage), stage.notation
    )
    onward = over_cells(times(product.body, after), cells(step, lambda lag: [0]))
    arrival = over_cells(times(before, product.body), cells(step, lambda lag: [lag]))
    formulas = (
        stage.running(op("=", variable("forward", step), arrival), S.Zero, last),
        op("=", variable("backward", last), ONE),
        stage.running(op("=", variable("backward", step - 1), onward), last, S.One),
        op("=", total, over_cells(variable("forward", last), cells(last, range))),
        op("=", window, over(times(before, product.body, after), total)),
    )
    sentence = "Forward and backward sums give them. Before the first step there is no state, and {} is 1:"
    return [
        say(sentence, parts(variable("forward", S.NegativeOne), "apply")[0]),
        Display(formulas, is_method=True),
    ]


def _of_a_chain(stage: Stage, bounds: Bounds, method: str) -> Definitions:
    """A step's factors read earlier steps, so they are a function of the whole sequence."""
    *rows, step = stage.plates
    wholes = [cell.tensor[tuple(rows)] for cell in stage.cells]
    joint, normaliser = stage.density("f g F", stage.plates, wholes), stage.density("H h g", rows)
    formulas: list[Formula] = []
    for states in stage.cases(stage.switches):
        writer = stage.writer(states)
        factor = writer.formula(substitute(joint, states))
        formulas.append(op("=", factor, writer.formula(exponential(stage.at(states, stage.joint)))))
    states = states_of(stage.switches)
    writer = stage.writer(states)
    product = write_big(writer, "product", Range(step), writer.formula(substitute(joint, states)))

    def over_all(body: Formula) -> Formula:
        return reduce(lambda inner, whole: integral(inner, whole, writer), wholes, body)

    total = writer.formula(substitute(normaliser, states))
    latents = list(map(writer.variable, wholes))
    density = probability(given_context(op("list", *latents), stage), stage.notation)
    return Definitions(
        [
            *bounds.blocks,
            say("At each step, multiply the factors of the model that contain {}:", latents),
            show(*formulas, op("=", total, over_all(product))),
        ],
        [
            say(f"The posterior is {{}}. {method}", op("=", density, over(product, total))),
            *(
                _moments_of(stage, latents, product, total, over_all)
                if stage.node.is_normal
                else _sweeps(stage, product, total)
            ),
        ],
        normaliser,
    )
