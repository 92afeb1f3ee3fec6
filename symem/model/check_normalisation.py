"""A user's density has total mass 1, at the arguments that the spec gives it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.model.check_trials import WILD, Trial, run_trials
from symem.model.interpret_densities import Density
from symem.model.interpret_expressions import Value
from symem.model.interpret_program import Law, Program, comparisons, descendants
from symem.model.interpret_statements import Drawn
from symem.runtime.layout import Array, Domain

TOLERANCE = 1e-5
ARGUMENT_SETS = 4
LANDMARKS = 40
FINE, COARSE = (
    4000,
    300,
)  # nodes in a stretch, for a body that does or does not take an array of values at once
PLANE = 48  # nodes along each axis, for a pair of values
TOTAL = 3  # of a vector of counts that is normalised given its total

Mass = tuple[float, float]  # and a bound on its error


def check_normalisation(program: Program, trials: list[Trial]) -> None:
    source = program.declarations.spec.source
    laws = [law for law in program.laws.values() if law.form.span.source is source and not law.is_point]
    pairs = dict.fromkeys(program.declarations.sizes, 2)  # vectors are integrated in the plane
    paired = run_trials(program, pairs) if any(law.value.shape for law in laws) else []
    for law in laws:
        steps = islice(_distinct_steps(law, paired if law.value.shape else trials), ARGUMENT_SETS)
        verdicts = [(step.density, *total_mass(step.density)) for step in steps]
        wrong = [(density, mass) for density, mass, error in verdicts if _misses_one(mass, error)]
        # Trial data may break a rule between arguments that real data keeps, such as low < mode.
        rests_on_data = program.having_role(program.mentions(law.draw.distribution).as_numbers, "data")
        if wrong and (not rests_on_data or len(wrong) == len(verdicts)):
            raise _refusal(*wrong[0])


def _misses_one(mass: float, error: float) -> bool:
    is_resolved = mass > 4 * error or mass > 1  # a small total may be a peak that fell between the nodes
    return is_resolved and abs(mass - 1) > error + TOLERANCE


def _distinct_steps(law: Law, trials: list[Trial]) -> Iterator[Drawn]:
    seen = set()
    for trial in (trial for trial in trials if trial.spread < WILD):
        for step in islice((step for step in trial.run.draws if step.statement is law.draw), 1):
            key = tuple(value.tobytes() for value in step.density.arguments.values())
            if key not in seen and not step.density.stray_arguments() and not trial.is_impossible(step.reads):
                seen.add(key)
                yield step


def _refusal(density: Density, mass: float) -> SpecError:
    form = density.law.form
    at = ", ".join(f"{name}={np.round(value, 3).tolist()}" for name, value in density.arguments.items())
    verb = "sum" if density.law.value.domain.discrete else "integrate"
    total = f"{mass:.5g}" if mass < 1e6 else "over a million"
    return SpecError(
        f"the density of {form.name.name} is not normalised: it must {verb} to 1, "
        f"and gives {total}" + f" at {at}" * bool(at),
        "include every constant, and add a support line if it is 0 on part of its domain",
        form.density.span,
    )


def total_mass(density: Density) -> Mass:
    """The sum or the integral of a density. The error is infinite where it is out of reach."""
    domain = density.law.value.domain
    if density.shape == (2,) and domain.kind == "simplex":
        shares, widths = _stretch(0, 1, COARSE)
        return _add_up(_each(density, np.stack([shares, 1 - shares], axis=-1)) * widths)
    if density.shape == (2,) and density.categories <= PLANE:
        return _plane_mass(density, domain)
    if density.shape or density.categories > FINE:
        return 1.0, np.inf
    if domain.finite:
        return float(_each(density, np.arange(density.categories, dtype=float)).sum()), 0.0
    form = density.law.form
    is_elementwise = not any(
        isinstance(node, syntax.List | syntax.Subscript | syntax.Reduction) for node in descendants(form)
    )
    is_elementwise &= not any(value.ndim for value in density.arguments.values())
    evaluate, nodes = (_at_once, FINE) if is_elementwise else (_each, COARSE)
    if domain.discrete:
        masses = evaluate(density, np.arange(nodes, dtype=float))
        # Unless the terms have died away, the sum so far is only a lower bound.
        has_ended = masses[-1] * nodes < TOLERANCE / 100 and not any(
            cut > nodes / 2 for cut in _landmarks(density)
        )
        return float(masses.sum()), 0.0 if has_ended or masses.sum() > 1 else np.inf
    stretches = (_stretch(low, high, nodes) for low, high in pairwise(_cuts(density, domain)))
    parts = [_add_up(evaluate(density, points) * widths) for points, widths in stretches]
    mass, error = np.sum(parts, axis=0)
    return mass, 0.0 if mass > 1e6 else error


def landmark_nodes(form: syntax.Distribution) -> list[tuple[int, syntax.Expression]]:
    """Where a density may peak, kink or jump, with a sign: its conditions' bounds, and the c of x - c."""
    places = [(1, side) for node in comparisons(form) for side in node.operands]
    for node in descendants(form):
        if isinstance(node, syntax.Binary) and node.operator in ("+", "-"):
            for one, other in ((node.left, node.right), (node.right, node.left)):
                if one.span.text == form.value.name.name:
                    places.append((1 if node.operator == "-" else -1, other))
    return places


def _landmarks(density: Density) -> set[float]:
    marks = [0.0, *(value for value in density.arguments.values() if not value.ndim)]
    for sign, place in landmark_nodes(density.law.form):
        with suppress(SpecError):  # the index of a sum has no value here
            marks += list(sign * np.ravel(density.evaluate(place, np.float64(np.nan))))
    return {float(mark) for mark in marks[:LANDMARKS] if np.isfinite(mark)}


def _cuts(density: Density, domain: Domain) -> list[float]:
    low, high = domain.low, domain.high
    if period := density.law.form.period:
        low = max(low, 0.0) if np.isinf(high) else low
        high = low + float(density.evaluate(period, np.float64(0)))
    return [low, *sorted(mark for mark in _landmarks(density) if low < mark < high), high]


def _stretch(low: float, high: float, nodes: int) -> tuple[Array, Array]:
    """Nodes that crowd towards the finite ends of a stretch, and their widths."""
    steps, step = np.linspace(-32, 32, nodes, retstep=True)
    if np.isfinite(high - low):
        shares = 1 / (1 + np.exp(-steps))
        return low + (high - low) * shares, (high - low) * shares * shares[::-1] * step
    offsets = np.exp(steps) * (abs(low if np.isfinite(low) else high) or 1)
    return (low + offsets if np.isfinite(low) else high - offsets), offsets * step


def _add_up(masses: Array) -> Mass:
    """Second differences bound what jumps and narrow peaks hide, and the end nodes bound the tails."""
    tails = (masses[0] + masses[-1]) * len(masses)
    return float(masses.sum()), float(np.abs(np.diff(masses, 2)).sum() + tails)


def _plane_mass(density: Density, domain: Domain) -> Mass:
    if domain.discrete:
        line, widths = np.arange(density.categories or PLANE, dtype=float), np.ones(1)
    elif np.isfinite(domain.low):
        steps, step = np.linspace(-2.6, 2.6, PLANE, retstep=True)
        offsets = np.exp(2 * np.sinh(steps))
        line, widths = offsets, offsets * 2 * np.cosh(steps) * step
        if np.isfinite(length := domain.high - domain.low):
            line, widths = length * offsets / (1 + offsets), length * widths / (1 + offsets) ** 2
        line = domain.low + line
    else:
        steps, step = np.linspace(-4, 4, PLANE, retstep=True)
        line, widths = np.sinh(steps), np.cosh(steps) * step
    grid = np.stack(np.meshgrid(line, line), axis=-1)
    masses = _each(density, grid.reshape(-1, 2)).reshape(grid.shape[:2]) * np.outer(widths, widths)
    if domain.finite:
        return float(masses.sum()), 0.0
    if domain.discrete:
        given_total = float(masses[grid.sum(axis=-1) == TOTAL].sum())
        if abs(given_total - 1) < TOLERANCE:
            return given_total, 0.0
        return float(masses.sum()), 0.0 if masses.sum() > 1 else float(
            masses[-1].sum() + masses[:, -1].sum()
        ) * PLANE**2
    return float(masses.sum()), sum(_add_up(masses.sum(axis=axis))[1] for axis in (0, 1))


def _each(density: Density, values: Array) -> Array:
    return _masses(np.exp([density.log(value) for value in values]))


def _at_once(density: Density, values: Array) -> Array:
    form = density.law.form
    written: Value = density.evaluate(form.density, values)
    inside = density.evaluate(form.support, values) if form.support else 1
    # A negative density counts against the total, where it could otherwise cancel an excess.
    return _masses(
        np.where(inside, np.exp(written) if form.is_log else np.abs(written), 0) * np.ones_like(values)
    )


def _masses(densities: Array) -> Array:
    """Far out in a tail, a formula may overflow to inf * 0."""
    return np.where(np.isfinite(densities), densities, 0)
