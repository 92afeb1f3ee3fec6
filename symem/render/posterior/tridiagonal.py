"""A normal chain that is no state-space model: the smoother in information form."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sympy import S

from symem.algebra.construct import apply, size_value, substitute
from symem.algebra.nodes import Element, Index
from symem.algebra.terms import Term
from symem.render.formula import ONE, Formula, Symbol, minus, op, over, plus, shifted, times, transposed
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    outside_expectation,
)
from symem.render.posterior.gaussian import array, at, coordinates
from symem.render.posterior.stages import Posterior, Stage
from symem.render.writing.linear import curvature, slope_at_zero
from symem.render.writing.writer import Writer


def normal_chain(stage: Stage) -> Posterior:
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
        stage.equation({}, at(symbol, *axes), outside_expectation(own, stage))
        for symbol, (own, axes) in zip(symbols, blocks.values(), strict=True)
    ]
    sentence = (
        "The log joint is quadratic in the whole sequence, so the posterior is normal. Its precision has "
        "the blocks {} on the diagonal and {} below it, and {} is its slope at zero:"
    )
    upward: list[Block] = [say(sentence, *map(stage.written, symbols)), show(*formulas)]
    return Posterior(upward, _smoother(stage, symbols, rows, columns), S.One)


def _smoother(
    stage: Stage, blocks: Sequence[Element], rows: Sequence[Index], columns: Sequence[Index]
) -> list[Block]:
    writer = Writer(stage.notation).binding(*stage.plates)
    matrices = [
        array(stage, preferred, stage.plates, [*rows, *columns]) for preferred in ("F J", "G K", "V W")
    ]
    vectors = [array(stage, preferred, stage.plates, rows) for preferred in ("g c", "m μ M")]
    diagonal, below, slope, pivot, gain, covariance, partial, mean, u = map(
        writer.formula, [*blocks, *matrices, *vectors, *stage.cells]
    )

    def moved(symbol: Formula, by: int) -> Formula:
        assert isinstance(symbol, Symbol)
        return replace(symbol, subscripts=(shifted(symbol.subscripts[0], by), *symbol.subscripts[1:]))

    def turned(formula: Formula) -> Formula:
        return transposed(formula) if rows else formula

    def outer(vector: Formula, lag: int) -> Formula:
        return (
            times(vector, turned(moved(vector, -lag))) if rows or lag else op("power", vector, plus(ONE, ONE))
        )

    remainder = plus(diagonal, minus(times(below, moved(pivot, -1), turned(below))))
    return [
        say(
            "The Kalman smoother solves this system in two passes. A term that reaches past either end is "
            "0. Forward,"
        ),
        show(
            op("=", pivot, op("inverse", remainder) if rows else over(ONE, remainder)),
            op("=", partial, times(pivot, plus(slope, minus(times(below, moved(partial, -1)))))),
        ),
        say("Backward, for the posterior mean {} and covariance {},", mean, covariance),
        show(
            op("=", gain, minus(times(pivot, turned(moved(below, 1))))),
            op("=", mean, plus(partial, times(gain, moved(mean, 1)))),
            op("=", covariance, plus(pivot, times(gain, moved(covariance, 1), turned(gain)))),
        ),
        say("The moments of {} are", u),
        show(
            op("=", op("expect", u), mean),
            op("=", op("expect", outer(u, 0)), plus(covariance, outer(mean, 0))),
            op(
                "=",
                op("expect", outer(u, 1)),
                plus(times(covariance, turned(moved(gain, -1))), outer(mean, 1)),
            ),
        ),
    ]
