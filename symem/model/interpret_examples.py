"""A tiny random instance of a spec that the spec itself finds possible."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.model.declare import Declarations
from symem.model.interpret_densities import lies_in
from symem.model.interpret_expressions import TooLong
from symem.model.interpret_program import Program, comparisons, descendants
from symem.model.interpret_scores import claimed_by_points, score
from symem.model.interpret_statements import Cell, Drawn, Run, Step
from symem.model.interpret_worlds import (
    LONGEST_REACH,
    least_sizes,
    random_array,
    random_values,
    run_with_fixes,
)
from symem.runtime.axes import extent
from symem.runtime.layout import Arrays, Domain, names_own_rows

ATTEMPTS = 3  # at each choice of sizes
REPAIRS = 250  # in each attempt
MANY_COEFFICIENTS = 8
REPAIR_WORK = 20_000  # loop turns in each attempt


@np.errstate(all="ignore")
def example(
    declarations: Declarations, rng: np.random.Generator, at_least: Mapping[str, int] | None = None
) -> tuple[Arrays, dict[str, int]] | None:
    """Values of every variable at which the log joint is finite and each `given` holds, and their sizes.

    The sizes are tiny, and pairwise different where the spec allows. None means that the search failed.
    """
    program = Program(declarations)
    try:
        for sizes in _size_choices(program, at_least or {}):
            for _ in range(ATTEMPTS):
                run = _start(program, sizes, rng)
                if _outgrows_a_table(run):
                    break
                run = _repair(_with_small_sums(run), rng)
                if not _troubles(run) and np.isfinite(score(run, claimed_by_points(run))).all():
                    return run.values, sizes
    except TooLong:
        pass
    return None


def _size_choices(program: Program, at_least: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The smallest sizes go to the latents, whose joint values an oracle enumerates."""
    least = {
        name: max(size, at_least.get(name, 0))
        for name, size in least_sizes(program, with_conditions=False).items()
    }
    latents = [variable for variable in program.variables.values() if variable.role == "latent"]
    states = [variable.domain.size for variable in latents if variable.domain.finite]
    axes = [axis for variable in latents for axis in variable.shape]
    order = sorted(least, key=lambda name: (name not in states, name not in axes))
    defaults = {
        name: size for name, size in program.declarations.sizes.items() if size and size <= LONGEST_REACH
    }
    enumerated = least_sizes(program, with_conditions=True)
    # Branches that name each value in turn may be complete only at the default.
    spelt_out = {name: size for name, size in defaults.items() if name in states and enumerated[name] > size}
    for sizes in (spelt_out, dict(defaults)):
        for name in order:
            if name not in sizes:
                sizes[name] = next(size for size in count(least[name]) if size not in sizes.values())
        yield sizes
    yield least | defaults


def _start(program: Program, sizes: dict[str, int], rng: np.random.Generator) -> Run:
    values = random_values(program, sizes, rng)
    guards = {name for statement in program.statements for name in program.guards(statement)}
    for name in program.having_role(guards, "data"):
        if program.variables[name].domain.kind == "nonnegative":  # so that both sides of `if y[j] > 0` occur
            values[name] *= rng.random(values[name].shape) < 0.6
    for name, kind in _structured_data(program).items():
        domain, shape = program.variables[name].domain, values[name].shape
        if kind != "covariance" or shape[-2:] == shape[-1:] * 2:
            value = random_array(Domain(kind), shape, 0, rng)
            value = (
                np.abs(value) / (1 + np.abs(value).max())
                if kind == "covariance" and domain.low == 0
                else value
            )
            values[name] = value if lies_in(value, domain) else values[name]
    return run_with_fixes(program, values, sizes)


def _structured_data(program: Program) -> dict[str, str]:
    """The arrays that go into a simplex or a covariance, which no change of one cell would make them."""
    calls = (
        node for node in descendants(*program.declarations.spec.statements) if isinstance(node, syntax.Call)
    )
    uses = [
        (call.arguments[0].value, "covariance") for call in calls if call.function.name in ("inv", "logdet")
    ]
    for law in program.laws.values():
        uses += [(node, law.formals[formal].domain.kind) for formal, node in law.arguments.items()]
    return {
        name: kind
        for node, kind in uses
        if kind in ("simplex", "ordered", "covariance")
        for name in program.having_role(program.mentions(node).as_numbers, "data")
        if (variable := program.variables[name]).shape and not variable.domain.trailing_axes
    }


def _outgrows_a_table(run: Run) -> bool:
    """Whether some value of the finite latents takes an index off its axis."""
    latents = (
        item for item in run.program.variables.values() if item.role == "latent" and item.domain.finite
    )
    last = {
        item.name: run.values[item.name] * 0 + extent(item.domain.size or 1, run.sizes) - 1
        for item in latents
    }
    faults = Run(
        run.program, run.values | {name: np.array(codes) for name, codes in last.items()}, run.sizes
    ).faults
    return any(not run.program.having_role((name for name, _ in step.reads), "data") for step in faults)


def _troubles(run: Run) -> list[Step]:
    return [
        *(step for step in run.draws if not np.isfinite(step.density.log(step.value))),
        *(step for step in run.observations + run.truncations if not np.all(step.value)),
        *(step for step in run.factors if not np.isfinite(step.value).all()),
        *run.faults,
    ]


def _with_small_sums(run: Run) -> Run:
    """One cell at a time, a long sum a + b x + ... never gets into a domain. Small parts of one sign do."""
    reals = {name: each.role for name, each in run.program.variables.items() if each.domain.kind == "real"}
    count = sum(run.values[name].size for name, role in reals.items() if role == "param")
    if count < MANY_COEFFICIENTS or not _troubles(run):
        return run
    runs = []
    for sign in (1, -1):
        scales = {name: sign / (2 * count) if role == "param" else 1 for name, role in reals.items()}
        small = {name: np.array(scale * np.abs(run.values[name])) for name, scale in scales.items()}
        runs.append(run_with_fixes(run.program, run.values | small, run.sizes))
    return next((each for each in runs if not _troubles(each)), run)


def _repair(run: Run, rng: np.random.Generator) -> Run:
    """Change one cell of a troubled step at a time, keeping what does no harm."""
    troubles = _troubles(run)
    held = {cell for step in run.fixes for cell in step.cells}
    held.update(run.cells((name, ()) for name, item in run.program.variables.items() if names_own_rows(item)))
    for _ in range(min(REPAIRS, REPAIR_WORK // (1 + run.evaluator.turns))):
        if not troubles:
            break
        changes = _proposal(run, troubles[rng.integers(len(troubles))], rng)
        if changes and not held & changes.keys():
            other = run.changed(changes)
            left = _troubles(other)
            if len(left) <= len(troubles) and all(_is_declared(other, name) for name, _ in changes):
                run, troubles = other, left
    return run


def _is_declared(run: Run, name: str) -> bool:
    variable, value = run.program.variables[name], run.values[name]
    domain = variable.domain
    if domain.finite:
        return lies_in(value, domain) and value.max() < extent(domain.size or 1, run.sizes)
    return lies_in(value, domain)


def _proposal(run: Run, step: Step, rng: np.random.Generator) -> dict[Cell, float]:
    cells = run.cells(step.reads)
    if isinstance(step, Drawn):
        density = step.density
        if not lies_in(step.value, density.law.value.domain):
            fresh = random_array(density.law.value.domain, density.shape, density.categories, rng)
            return dict(zip(step.cells, fresh.flat, strict=True))
        if not density.stray_arguments() and rng.random() < 0.7:
            cells = step.cells
    if not cells or rng.random() < 0.1:
        cells = cells + run.cells(step.guard)
    # Parameters move last, and so stay moderate.
    unfitted = [cell for cell in cells if run.program.variables[cell[0]].role != "param"]
    cells = unfitted if unfitted and rng.random() < 0.8 else cells
    if not cells:
        return {}
    cell = cells[rng.integers(len(cells))]
    return {cell: _new_value(run, run.program.variables[cell[0]].domain, step, rng)}


def _new_value(run: Run, domain: Domain, step: Step, rng: np.random.Generator) -> float:
    equals, bounds = landmarks(run, step)
    if equals and rng.random() < 0.8:
        return equals[rng.integers(len(equals))]
    if bounds and not domain.finite and rng.random() < 0.7:
        one, other = rng.choice(bounds, 2)
        value = one + (other - one) * rng.uniform(0.2, 0.8) if one != other else one + rng.normal()
        return np.round(value) if domain.discrete else value
    value = float(random_array(domain, (1, 1), extent(domain.size or 1, run.sizes), rng, 2.0).flat[0])
    return np.round(value) if domain.kind == "real" and rng.random() < 0.3 else value


def landmarks(run: Run, step: Step) -> tuple[list[float], list[float]]:
    """The sides of the step's equalities, and of its other comparisons."""
    equals: list[float] = []
    bounds: list[float] = []
    condition = step.density.law.form.support if isinstance(step, Drawn) else step.statement
    for node in comparisons(condition) if condition else ():
        for side in node.operands:
            with suppress(SpecError):  # a side may be undefined here, or belong to a sum
                if isinstance(step, Drawn):
                    value = step.density.evaluate(side, step.value)
                else:
                    value = run.evaluator.bind(side, step.scope).value
                if value is not None:
                    (equals if "==" in node.operators else bounds).extend(np.ravel(value))
    return equals, bounds
