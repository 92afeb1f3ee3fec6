"""The probability that a draw meets its `given`, by brute force over all that is drawn again."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from symem.model.interpret_examples import landmarks
from symem.model.interpret_program import Program
from symem.model.interpret_statements import Cell, Drawn, Run
from symem.model.redrawing import Truncation, truncations
from symem.model.sites import Site, sites
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Axis

MOST_RUNS = 3000  # of the spec, for all the probabilities of one likelihood
ACCURACY = 1e-6


class TooCostly(Exception):
    """Brute force does not reach this probability."""


@dataclass
class Attempt:
    """One truncation in one row."""

    truncation: Truncation
    row: int
    standing: set[Cell] = field(default_factory=set)  # what it reads and does not draw
    chances: list[tuple[dict[Cell, float], float]] = field(default_factory=list)  # at their values


class Rejection:
    def __init__(self, program: Program, rows: Axis | None) -> None:
        self.program, self.rows, self.runs = program, rows or 0, 0
        self.truncations = truncations(program, list(sites(program.declarations.spec.statements)), rows)
        self._attempts: dict[tuple[int, int], Attempt] = {}

    def log_factor(self, run: Run) -> float:
        """What truncation adds to the log density of the recorded draws."""
        return sum(
            self._log_factor(run, self._attempt(truncation, row))
            for truncation in self.truncations
            for row in range(extent(self.rows, run.sizes))
        )

    def rows_thrown_away(self, run: Run) -> float:
        attempts = [self._attempt(self.truncations[-1], row) for row in range(extent(self.rows, run.sizes))]
        number = sum(np.expm1(self._log_factor(run, attempt)) for attempt in attempts)
        if self.program.having_role((name for each in attempts for name, _ in each.standing), "latent"):
            raise TooCostly  # the number is an average over their posterior
        return float(number)

    def _attempt(self, truncation: Truncation, row: int) -> Attempt:
        return self._attempts.setdefault((id(truncation), row), Attempt(truncation, row))

    def _log_factor(self, run: Run, attempt: Attempt) -> float:
        if not _is_met(run, attempt):
            return -np.inf
        if not _steps(run, attempt.truncation.redrawn, attempt.row):
            return 0.0  # the branch is not taken
        for values, chance in attempt.chances:
            if values == _values(run, values):
                return -np.log(chance)
        mass, chance = self._masses(run, attempt, frozenset(), is_nested=False)
        if not abs(mass - 1) < 10 * ACCURACY:
            raise TooCostly  # some of the mass was not found
        attempt.chances.append((_values(run, attempt.standing), chance))
        return -np.log(chance)

    def _masses(self, run: Run, attempt: Attempt, done: frozenset[Cell], is_nested: bool) -> Array:
        """That of all values of the cells that are still to draw, and that of those that are kept."""
        steps = _steps(run, attempt.truncation.redrawn, attempt.row)
        names = {self.program.laws[id(site.statement)].variable.name for site in attempt.truncation.redrawn}
        own = set(run.cells((name, (attempt.row,)) for name in names))
        reads = {id(step): set(run.cells(step.guard + step.reads)) for step in steps}
        conditions = (step.condition.reads for step in steps if step.condition)
        read = set().union(*reads.values(), *map(run.cells, conditions))
        attempt.standing |= {cell for cell in read - own if self.program.variables[cell[0]].role != "param"}
        pending = [step for step in steps if done.isdisjoint(step.cells)]
        if not pending:
            earlier = self.truncations[: self.truncations.index(attempt.truncation)]
            inner = [each for each in earlier if set(each.redrawn) <= set(attempt.truncation.redrawn)]
            weight = np.exp(sum(self._log_factor(run, self._attempt(each, attempt.row)) for each in inner))
            return weight * np.array([1.0, _is_met(run, attempt)])
        step = next((step for step in pending if reads[id(step)] & own <= done), None)
        if step is None or len(step.cells) > 1:
            raise TooCostly
        (cell,), law = step.cells, step.density.law
        is_listed = law.is_point or law.value.domain.finite
        if is_nested and not is_listed:
            raise TooCostly

        def at(value: float) -> Array:
            density = np.exp(step.density.log(np.float64(value)))
            if not density > ACCURACY**2:
                return np.zeros(2)
            if (runs := self.runs + 1) > MOST_RUNS:
                raise TooCostly
            self.runs = runs
            return density * self._masses(
                run.changed({cell: value}), attempt, done | {cell}, is_nested or not is_listed
            )

        return _over_values(at, step, run)


def _over_values(masses: Callable[[float], Array], step: Drawn, run: Run) -> Array:
    """The sum or the integral over the values of one draw."""
    density, law = step.density, step.density.law
    domain = law.variable.domain if law.form.period else law.value.domain
    if law.is_point:
        return masses(
            next(side for side in landmarks(run, step)[0][::-1] if density.admits(np.float64(side)))
        )
    if domain.finite:
        return sum(map(masses, range(density.categories)), np.zeros(2))
    if domain.discrete:
        so_far, drawn = np.zeros(2), 0.0
        for value in count():
            so_far, drawn = so_far + masses(value), drawn + np.exp(density.log(np.float64(value)))
            if not drawn < 1 - ACCURACY / 100 or value > MOST_RUNS:
                return so_far
    from scipy.integrate import quad_vec

    sides = {side for other in (step, *run.truncations) for found in landmarks(run, other) for side in found}
    jumps = sorted(
        side for side in sides - set(run.values[step.name].flat) if domain.low < side < domain.high
    )
    return quad_vec(
        masses, domain.low, domain.high, epsabs=ACCURACY, epsrel=ACCURACY, points=jumps, limit=60
    )[0]


def _steps(run: Run, where: Collection[Site], row: int) -> list[Drawn]:
    statements = {id(site.statement) for site in where}
    return [
        step
        for step in run.draws
        if id(step.statement) in statements and step.cells[0][1] // run.values[step.name][0].size == row
    ]


def _is_met(run: Run, attempt: Attempt) -> bool:
    return all(step.is_kept for step in _steps(run, attempt.truncation.conditioned, attempt.row))


def _values(run: Run, cells: Collection[Cell]) -> dict[Cell, float]:
    return {(name, place): run.values[name].flat[place] for name, place in cells}
