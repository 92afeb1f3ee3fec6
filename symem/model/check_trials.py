"""Runs of a spec on seeded trial values, chosen to reach its branches and the ends of its domains."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symem.language import syntax
from symem.model.interpret_densities import lies_in
from symem.model.interpret_expressions import Read
from symem.model.interpret_program import Program, descendants
from symem.model.interpret_statements import Cell, Run
from symem.model.interpret_worlds import random_values, run_with_fixes
from symem.runtime.axes import extent
from symem.runtime.layout import Arrays

CALM, BRISK, WILD = 1.0, 4.0, 1000.0  # spreads of the values
# For each set of data in turn: the spread of the other values, and where the finite latents sit.
ROUND = ((CALM, None), (BRISK, 0.0), (WILD, 1.0), (BRISK, None), (WILD, None))
DATA_CORNERS = (None, 0.0, 1.0, None, None, None, None, None)
WORK = 3_000  # statements and elements, after which no further set of data is tried


@dataclass
class Trial:
    run: Run
    spread: float
    data_set: int  # trials that share it have the same data

    def is_impossible(self, reads: Iterable[Read]) -> bool:
        """Whether the spec itself rules out the value of one of these cells."""
        return not self._ruled_out.isdisjoint(self.run.cells(reads))

    @cached_property
    def _ruled_out(self) -> set[Cell]:
        run = self.run
        failed = (step for step in run.observations + run.truncations if not np.all(step.value))
        cells = {cell for step in failed for cell in run.cells(step.reads)}
        for step in run.draws:
            density = step.density
            # Overflow can pass for a zero density, but not for a zero probability of a finite value.
            is_finite = density.law.variable.domain.finite and not density.stray_arguments()
            if density.log(step.value) == -np.inf if is_finite else not density.admits(step.value):
                cells.update(step.cells)
        return cells


def run_trials(program: Program, sizes: Mapping[str, int]) -> list[Trial]:
    rng = np.random.default_rng(0)
    thresholds = _thresholds(program)
    trials: list[Trial] = []
    work = 0
    for data_set, data_corner in enumerate(DATA_CORNERS):
        data = _values(program, sizes, rng, CALM, data_corner)
        data = {name: data[name] for name in program.having_role(data, "data")}
        if data_set % 2:
            _visit(thresholds, data, rng)
        for spread, corner in ROUND:
            run = run_with_fixes(program, _values(program, sizes, rng, spread, corner) | data, sizes)
            trials.append(Trial(run, spread, data_set))
            work += (
                run.evaluator.turns + len(run.draws) + sum(array.size for array in run.values.values()) // 100
            )
            if work > 4 * WORK:
                return trials
        if work > WORK:
            break
    return trials


def _values(
    program: Program, sizes: Mapping[str, int], rng: np.random.Generator, spread: float, corner: float | None
) -> Arrays:
    """At a `corner` of 0 or 1, every finite variable takes its first or its last value."""
    values = random_values(program, sizes, rng, spread)
    for name, variable in program.variables.items():
        if variable.domain.finite and corner is not None:
            values[name][...] = corner * (extent(variable.domain.size or 1, sizes) - 1)
    return values


def _thresholds(program: Program) -> dict[str, list[float]]:
    """For data in the condition of an `if`: values at and around the numbers there."""
    found: dict[str, list[float]] = {}
    for statement in program.statements:
        if isinstance(statement, syntax.If):
            nodes = descendants(statement.condition)
            numbers = [0.0, *(float(node.value) for node in nodes if isinstance(node, syntax.Number))]
            near = [sign * number + step for number in numbers for sign in (1, -1) for step in (-1, 0, 1)]
            for name in program.having_role(program.mentions(statement.condition).anywhere, "data"):
                domain = program.variables[name].domain
                if not (domain.finite or domain.trailing_axes):
                    found.setdefault(name, []).extend(
                        value for value in near if lies_in(np.float64(value), domain)
                    )
    return found


def _visit(thresholds: Mapping[str, list[float]], data: Arrays, rng: np.random.Generator) -> None:
    for name, values in thresholds.items():
        if values:
            data[name][...] = rng.choice(values, data[name].shape)
