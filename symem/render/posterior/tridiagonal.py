"""A normal chain that is no state-space model: the smoother in information form."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sympy import Expr, Mul, S, pi

from symem.algebra.construct import apply, bind, size_value, substitute
from symem.algebra.nodes import Element, Index, call
from symem.algebra.terms import Term
from symem.render.formula import ONE, Formula, Symbol, minus, op, over, plus, shifted, times, transposed
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    outside_expectation,
)
from symem.render.posterior.stages import Definitions, Stage, exponential, states_of
from symem.render.posterior.vectors import array, at, at_mean, coordinates
from symem.render.writing.linear import curvature, slope_at_zero
from symem.render.writing.writer import Writer


def normal_chain(stage: Stage) -> Definitions:
    """The precision of the whole sequence is tridiagonal in blocks, and one pass each way solves it."""
    (u,), (step,), (rows, columns) = stage.cells, stage.plates, coordinates(stage)
    now = at(u, *rows), at(u, *columns)
    before = [substitute(cell, {step: step - 1}) for cell in now]
    has_next = apply("le", step + 2, size_value(step.size))

    def from_next(terms: Iterable[Term]) -> list[Term]:
        return [Term(has_next * substitute(term.body, {step: step + 1}), term.indices) for term in terms]

    terms, latents = stage.terms, [u.tensor]
    blocks = {
        "Λ D": ([*curvature(terms, *now), *from_next(curvature(terms, *before))], rows + columns),
        "B C": (curvature(terms, now[0], before[1]), rows + columns),
        "η b": (
            [*slope_at_zero(terms, now[0], latents), *from_next(slope_at_zero(terms, before[0], latents))],
            rows,
        ),
    }
    symbols = [array(stage, preferred, [step], axes) for preferred, (_, axes) in blocks.items()]
    formulas = [
        stage.equation(states, at(symbol, *axes), outside_expectation(stage.at(states, own), stage))
        for symbol, (own, axes) in zip(symbols, blocks.values(), strict=True)
        for states in stage.cases(stage.switches)
    ]
    sentence = (
        "The log joint is quadratic in the whole sequence, so the posterior is normal. Its precision has "
        "the blocks {} on the diagonal and {} below it, and {} is its slope at zero:"
    )
    upward: list[Block] = [say(sentence, *map(stage.written, symbols)), show(*formulas)]
    forward, backward = _smoother(stage, symbols, rows, columns)
    normaliser, definition = _normaliser(stage, rows, columns)
    upward += [*forward, say("Integrating the sequence out leaves"), show(definition)]
    return Definitions(upward, backward, normaliser)


def _normaliser(stage: Stage, rows: tuple[Index, ...], columns: tuple[Index, ...]) -> tuple[Element, Formula]:
    """The joint at the posterior mean, times the volume of the posterior."""
    steps, normaliser = stage.plates, stage.density("H h g", ())
    pivot, mean = array(stage, "F J", steps, rows + columns), array(stage, "m μ M", steps, rows)
    volume = (
        call("logdet", bind("matrix", at(pivot, *rows, *columns), rows + columns))
        if rows
        else call("log", pivot)
    )
    terms = [Term(term.body, (*steps, *term.indices)) for term in at_mean(stage, stage.joint, mean)]
    terms += [Term(volume / 2, steps), Term(call("log", 2 * pi) / 2, steps + rows)]
    states = states_of(stage.switches)
    writer = Writer(stage.notation).binding(*states.values())
    return normaliser, writer.equation(substitute(normaliser, states), exponential(stage.at(states, terms)))


def _smoother(
    stage: Stage, blocks: Sequence[Element], rows: Sequence[Index], columns: Sequence[Index]
) -> tuple[list[Block], list[Block]]:
    """The recursions, and the moments that they give."""
    states, (step,) = states_of(stage.switches), stage.plates
    writer, last = stage.writer(states), size_value(step.size) - 1
    matrices = [
        array(stage, preferred, stage.plates, [*rows, *columns]) for preferred in ("F J", "G K", "V W")
    ]
    vectors = [array(stage, preferred, stage.plates, rows) for preferred in ("g c", "m μ M")]
    symbols = [substitute(symbol, states) for symbol in (*blocks, *matrices, *vectors, *stage.cells)]
    diagonal, below, slope, pivot, gain, covariance, partial, mean, u = map(writer.formula, symbols)

    def placed(symbol: Formula, place: Expr) -> Formula:
        assert isinstance(symbol, Symbol)
        return replace(symbol, subscripts=(writer.subscript(place, step.size), *symbol.subscripts[1:]))

    def moved(symbol: Formula, by: int) -> Formula:
        assert isinstance(symbol, Symbol)
        return replace(symbol, subscripts=(shifted(symbol.subscripts[0], by), *symbol.subscripts[1:]))

    def turned(formula: Formula) -> Formula:
        return transposed(formula) if rows else formula

    def outer(vector: Formula, lag: int) -> Formula:
        return (
            times(vector, turned(moved(vector, -lag))) if rows or lag else op("power", vector, plus(ONE, ONE))
        )

    def inverted(matrix: Formula) -> Formula:
        return op("inverse", matrix) if rows else over(ONE, matrix)

    remainder = plus(diagonal, minus(times(below, moved(pivot, -1), turned(below))))
    forward = [
        op("=", pivot, inverted(remainder)),
        op("=", partial, times(pivot, plus(slope, minus(times(below, moved(partial, -1)))))),
    ]
    backward = [
        op("=", gain, minus(times(pivot, turned(moved(below, 1))))),
        op("=", mean, plus(partial, times(gain, moved(mean, 1)))),
        op("=", covariance, plus(pivot, times(gain, moved(covariance, 1), turned(gain)))),
    ]
    means = {
        u: mean,
        outer(u, 0): plus(covariance, outer(mean, 0)),
        outer(u, 1): plus(times(covariance, turned(moved(gain, -1))), outer(mean, 1)),
    }
    given = replace(writer, given=Mul(*(apply("eq", cell, state) for cell, state in states.items())))
    recursions: list[Block] = [
        say("The Kalman smoother solves this system in two passes. Forward,"),
        show(
            op("=", placed(pivot, S.Zero), inverted(placed(diagonal, S.Zero))),
            op("=", placed(partial, S.Zero), times(placed(pivot, S.Zero), placed(slope, S.Zero))),
            *(stage.running(equation, S.One, last) for equation in forward),
        ),
        say("Backward, for the posterior mean {} and covariance {},", mean, covariance),
        show(
            op("=", placed(mean, last), placed(partial, last)),
            op("=", placed(covariance, last), placed(pivot, last)),
            *(stage.running(equation, last - 1, S.Zero) for equation in backward),
        ),
    ]
    equations = (op("=", given.expectation(moment), value) for moment, value in means.items())
    return recursions, [say("The moments of {} are", u), show(*equations)]
