"""Posteriors whose logarithm is quadratic: a normal vector, and a chain of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sympy import Expr, S, pi

from symem.algebra.construct import apply, bind, size_value, substitute, total
from symem.algebra.nodes import Element, Index, call, free_indices
from symem.algebra.terms import Term, sum_of
from symem.render.formula import ONE, Formula, Symbol, minus, op, over, plus, shifted, times, transposed
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    bounds_of,
    distributed_as,
    live_cases,
    outside_expectation,
    where_absent,
)
from symem.render.posterior.stages import FIRST_STATE, Posterior, Stage, exponential, states_of
from symem.render.writing.linear import at_zero, curvature, slope_at_zero
from symem.render.writing.quotients import quotient
from symem.render.writing.writer import Writer


def is_one_free_vector(stage: Stage) -> bool:
    """Whether the latent is one scalar or vector, never observed, with no continuous latent above it."""
    first, *others = stage.cells
    is_simple = not others and len(first.tensor.shape) <= len(first.indices) + 1
    return is_simple and stage.context == stage.switches and not bounds_of(stage).blocks


def _coordinates(stage: Stage) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    """Two sets of indices for the latent's own axis. Both are empty for a scalar."""
    (cell,) = stage.cells
    sizes = cell.tensor.shape[len(cell.indices) :]
    return tuple(Index(size, FIRST_STATE - 2) for size in sizes), tuple(
        Index(size, FIRST_STATE - 1) for size in sizes
    )


def _at(symbol: Element, *indices: Expr) -> Element:
    return symbol.tensor[(*symbol.indices, *indices)]


def _array(stage: Stage, wishes: str, places: Sequence[Index], axes: Sequence[Index]) -> Element:
    """A vector or a matrix of the stage, with its own axes open."""
    whole = stage.symbol(wishes, places, axes, "moment")
    return whole.tensor[whole.indices[: len(whole.indices) - len(axes)]]


def normal(stage: Stage, is_needed: bool) -> Posterior:
    (u,), notation, (rows, columns) = stage.cells, stage.notation, _coordinates(stage)
    first, second = _at(u, *rows), _at(u, *columns)
    used = free_indices(sum_of(stage.at({}, curvature(stage.terms, first, second))))
    mean = _array(stage, "m μ M", stage.plates, rows)
    covariance = _array(
        stage, "V C S" if rows else "v V w", [p for p in stage.plates if p in used], rows + columns
    )
    entry = _at(covariance, *rows, *columns)
    normaliser = stage.symbol("h g H", stage.plates) if is_needed else S.One
    formulas, normalisers = [], []
    for states, terms in live_cases(stage):
        precision = curvature(terms, first, second)
        slope = outside_expectation(slope_at_zero(terms, second, [u.tensor]), stage)
        inverse = quotient([Term(S.One)], precision, notation)
        volume = call("log", covariance) + call("log", 2 * pi)
        if rows:
            matrix = bind("matrix", outside_expectation(precision, stage), rows + columns)
            inverse = call("inv", matrix, *rows, *columns)
            volume = call("logdet", bind("matrix", entry, rows + columns)) + size_value(rows[0].size) * call(
                "log", 2 * pi
            )
        formulas.append(stage.equation(states, entry, inverse))
        formulas.append(stage.equation(states, _at(mean, *rows), total(entry * slope, *columns)))
        peak = [Term(at_zero(term.body, [u.tensor]), term.indices) for term in terms]
        peak += [Term(_at(mean, *columns) * slope / 2, columns), Term(volume / 2)]
        normalisers += (
            [stage.equation(states, normaliser, exponential(stage.at(states, peak)))] if is_needed else []
        )
    generic = states_of(stage.switches)
    upward: list[Block] = [
        say("The log joint is quadratic in {}, so the posterior is normal:", stage.written(u)),
        show(distributed_as(stage, "Normal", ("", mean), ("" if rows else "var", covariance))),
        say("with"),
        show(*formulas),
    ]
    if is_needed:
        upward += [
            say("Integrating {} out leaves", stage.written(u)),
            show(*normalisers, *where_absent(stage, normaliser)),
        ]
    moments = show(
        stage.equation(generic, call("expect", first), _at(mean, *rows), shape=first),
        stage.equation(
            generic,
            call("expect", first * second),
            entry + _at(mean, *rows) * _at(mean, *columns),
            shape=entry,
        ),
    )
    return Posterior(upward, [say("The moments of {} are", stage.written(u)), moments], normaliser)


def normal_chain(stage: Stage) -> Posterior:
    """The precision of the whole sequence is tridiagonal in blocks, and one pass each way solves it."""
    (u,), (step,), (rows, columns) = stage.cells, stage.plates, _coordinates(stage)
    now = _at(u, *rows), _at(u, *columns)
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
    symbols = [_array(stage, wishes, [step], axes) for wishes, (_, axes) in blocks.items()]
    formulas = [
        stage.equation({}, _at(symbol, *axes), outside_expectation(own, stage))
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
    matrices = [_array(stage, wishes, stage.plates, [*rows, *columns]) for wishes in ("F J", "G K", "V W")]
    vectors = [_array(stage, wishes, stage.plates, rows) for wishes in ("g c", "m μ M")]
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
