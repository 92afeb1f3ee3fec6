"""Posteriors whose logarithm is quadratic: a normal scalar or vector."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, S, pi

from symem.algebra.construct import bind, size_value, total
from symem.algebra.nodes import Element, Index, Serial, call, free_indices, roles
from symem.algebra.terms import Term, sum_of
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
from symem.render.posterior.stages import Posterior, Stage, exponential
from symem.render.writing.linear import at_zero, curvature, slope_at_zero
from symem.render.writing.quotients import quotient


def is_one_free_vector(stage: Stage) -> bool:
    """Whether the latent is one scalar or vector, never observed, with no continuous latent above it."""
    first, *others = stage.cells
    is_simple = not others and len(first.tensor.shape) <= len(first.indices) + 1
    is_pinned_by_switches = not any(stage.node.lags) and all(
        not limits.event and roles(pin.operands[0]) == {"latent"}
        for limits in stage.node.limits.values()
        for pin in limits.known
    )
    is_free = is_pinned_by_switches or not bounds_of(stage).blocks
    return is_simple and stage.context == stage.switches and is_free


def is_one_scalar(stage: Stage) -> bool:
    return len(stage.cells) == 1 and len(stage.cells[0].indices) == len(stage.cells[0].tensor.shape)


def coordinates(stage: Stage) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    """Two sets of indices for the latent's own axis. Both are empty for a scalar."""
    (cell,) = stage.cells
    sizes = cell.tensor.shape[len(cell.indices) :]
    rows, columns = (tuple(Index(size, Serial.COORDINATE + side) for size in sizes) for side in (0, 1))
    return rows, columns


def at(symbol: Element, *indices: Expr) -> Element:
    return symbol.tensor[(*symbol.indices, *indices)]


def array(stage: Stage, preferred: str, places: Sequence[Index], axes: Sequence[Index]) -> Element:
    """A vector or a matrix of the stage, with its own axes open."""
    whole = stage.symbol(preferred, places, axes, "moment")
    return whole.tensor[whole.indices[: len(whole.indices) - len(axes)]]


def normal(stage: Stage) -> Posterior:
    (u,), notation, (rows, columns) = stage.cells, stage.notation, coordinates(stage)
    first, second = at(u, *rows), at(u, *columns)
    used = free_indices(sum_of(stage.at({}, curvature(stage.terms, first, second))))
    mean = array(stage, "m μ M", stage.plates, rows)
    covariance = array(
        stage, "V C S" if rows else "v V w", [p for p in stage.plates if p in used], rows + columns
    )
    entry = at(covariance, *rows, *columns)
    normaliser = stage.density("h g H", stage.plates)
    formulas, integrals = [], []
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
        formulas.append(stage.equation(states, at(mean, *rows), total(entry * slope, *columns)))
        peak = [Term(at_zero(term.body, [u.tensor]), term.indices) for term in terms]
        peak += [Term(at(mean, *columns) * slope / 2, columns), Term(volume / 2)]
        integrals.append((states, stage.writer(states).formula(exponential(stage.at(states, peak)))))
    generic = live_states(stage)
    upward: list[Block] = [
        *bounds_of(stage).blocks,
        say("The log joint is quadratic in {}, so the posterior is normal:", stage.written(u)),
        show(distributed_as(stage, "Normal", ("", mean), ("" if rows else "var", covariance))),
        say("with"),
        show(*formulas),
        say("Integrating {} out leaves", stage.written(u)),
        show(*normalisers(stage, normaliser, integrals)),
    ]
    means = {first: at(mean, *rows), first * second: entry + at(mean, *rows) * at(mean, *columns)}
    if rows:
        shapes = zip(means.items(), (first, entry), strict=True)
        downward = show(
            *(stage.equation(generic, call("expect", g), value, shape=s) for (g, value), s in shapes)
        )
    else:
        downward = show(*moments(stage, means))
    return Posterior(upward, [say("The moments of {} are", stage.written(u)), downward], normaliser)
