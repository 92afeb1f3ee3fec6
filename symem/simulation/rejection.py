"""Conditions that are met by drawing again: `given`, and `observe` where it produces no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symem.errors import SymemError
from symem.language import syntax
from symem.model.redrawing import Truncation
from symem.runtime.layout import SEQUENCES, Array, Axis
from symem.simulation.context import Context
from symem.simulation.draws import Draw
from symem.simulation.jobs import Chain, Job, Members, in_order
from symem.simulation.terms import Frame, Term
from symem.simulation.tracing import TURN
from symem.simulation.world import World

MOST_ATTEMPTS = 20_000  # for one row, group or sequence
PATIENCE = 4_000_000  # turns in all, after which a share of successes below 1/MOST_ATTEMPTS ends the attempts

Units = Callable[[Context], Array]  # the row, group or sequence of each turn
Attempt = Callable[[Array], tuple[list[Array], int]]  # units -> those that fail each condition, and the work


class Condition:
    def __init__(self, context: Context, node: syntax.Expression) -> None:
        self.context, self.node, self.term = context, node, context.term(node)

    def failing(self, turns: Array) -> Array:
        """Those of these turns that reach the condition and break it."""
        frame = self.context.turns.take(turns)
        frame[TURN] = turns
        batches = self.context.reached(frame).batches(self.term.width)
        broken = (
            batch[TURN][~self.term.each(batch).reshape(batch.turns, -1).all(axis=1)] for batch in batches
        )
        return np.concatenate([turns[:0], *broken])


class Repeated:
    """A job whose tasks are units. All the draws of a unit are repeated until its conditions hold."""

    def __init__(self, jobs: Sequence[Job | Chain], conditions: list[Condition], units: Units) -> None:
        self.jobs, self.conditions = jobs, conditions
        self.draws = [draw for job in jobs for draw in job.draws]
        self._owners = [units(draw.context) for draw in self.draws]
        self._judged = [units(condition.context) for condition in conditions]
        self.count = 1 + int(max(each.max(initial=-1) for each in self._owners + self._judged))
        self._turns = [Members(each, self.count) for each in self._judged]
        drawn = {draw.law.variable.name for draw in self.draws}
        self._branches = [
            (draw, Members(each, self.count))
            for draw, each in zip(self.draws, self._owners, strict=True)
            if drawn & draw.world.program.guards(draw.law.draw)
        ]
        self._tasks = []
        for job in jobs:
            of_task = np.zeros(job.count, int)
            for draw, owner in zip(job.draws, job.owners(), strict=True):
                of_task[owner] = self._owners[self.draws.index(draw)]
            self._tasks.append(Members(of_task, self.count))

    def owners(self) -> list[Array]:
        return self._owners

    def run(self, tasks: Array | None = None) -> None:
        _repeat(self._attempt, np.arange(self.count) if tasks is None else tasks, self.conditions)

    def _attempt(self, pending: Array) -> tuple[list[Array], int]:
        work = 0
        for draw, turns in self._branches:
            draw.clear(turns.of(pending))
        for job, members in zip(self.jobs, self._tasks, strict=True):
            job.run(own := members.of(pending))
            work += len(own)
        judged = zip(self.conditions, self._judged, self._turns, strict=True)
        return [units[condition.failing(turns.of(pending))] for condition, units, turns in judged], work

    def stepper(self) -> Callable[[int], None]:
        return lambda task: self.run(np.array([task]))

    def check(self, tasks: Array) -> None:
        """`run` has checked them."""


class RepeatedColumns(Repeated):
    """For statements about all the rows at once. It is one task, and keeps each row's first success."""

    def __init__(self, jobs: Sequence[Job | Chain], conditions: list[Condition]) -> None:
        super().__init__(jobs, conditions, lambda context: np.zeros(context.turns.turns, int))
        world = self.draws[0].world
        self._columns = [world.arrays[name] for name in {draw.law.variable.name for draw in self.draws}]

    def run(self, tasks: Array | None = None) -> None:
        _repeat(self._attempt_rows, np.arange(len(self._columns[0])), self.conditions)

    def _attempt_rows(self, pending: Array) -> tuple[list[Array], int]:
        settled = np.ones(len(self._columns[0]), bool)
        settled[pending] = False
        kept = [column[settled] for column in self._columns]
        self._attempt(np.zeros(1, int))
        for column, values in zip(self._columns, kept, strict=True):
            column[settled] = values
        return [_failing_rows(condition) for condition in self.conditions], len(settled)


def _failing_rows(condition: Condition) -> Array:
    context = condition.context
    if (rows := _row_of(context)) is not None:
        return rows.each(context.turns)[condition.failing(np.arange(context.turns.turns))]
    holds = condition.term.each(context.reached(context.turns)).swapaxes(0, 1)
    return np.flatnonzero(~holds.reshape(len(holds), -1).all(axis=1))


def _repeat(attempt: Attempt, pending: Array, conditions: list[Condition]) -> None:
    wanted, attempts, work = len(pending), 0, 0
    for _ in range(MOST_ATTEMPTS):
        failed, turns = attempt(pending)
        attempts, work = attempts + len(pending), work + turns
        pending = np.unique(np.concatenate(failed))
        if not len(pending):
            return
        if work > PATIENCE and (wanted - len(pending)) * MOST_ATTEMPTS < attempts:
            break
    raise SymemError(
        f"this condition is too unlikely to meet by drawing again: {len(pending):,} of {wanted:,} "
        f"still fail it after {attempts:,} attempts",
        "check the parameters; a condition needs a probability of about 1/1,000 or more",
        conditions[int(np.argmax([len(each) for each in failed]))].node.span,
    )


def with_truncation(draws: list[Draw], truncations: Sequence[Truncation]) -> list[Job]:
    """The draws, with one job in place of those that each truncation repeats."""
    jobs: list[Job] = list(draws)
    for truncation in truncations:
        members = [job for job in jobs if any(draw.context.site in truncation.redrawn for draw in job.draws)]
        repeated = [draw for job in members for draw in job.draws]
        conditions = [
            Condition(draw.context, given)
            for draw in repeated
            if draw.context.site in truncation.conditioned and (given := draw.law.draw.given)
        ]
        if all(_row_of(draw.context) for draw in repeated):
            job = Repeated(in_order(members), conditions, _rows)
        else:
            job = RepeatedColumns(in_order(members), conditions)
        jobs = [job, *(other for other in jobs if other not in members)]
    return jobs


def _row_of(context: Context) -> Term | None:
    """The row that a draw's turn writes. None if it writes them all."""
    law = context.world.program.laws[id(context.site.statement)]
    view = context.term(law.draw.target).view
    return view.places[law.variable.shape.index(context.world.layout.rows or 0)] if view else None


def _rows(context: Context) -> Array:
    row, turns = _row_of(context), context.turns
    return row.each(turns) if row and turns.turns else np.zeros(turns.turns, int)


def independent_units(world: World, contexts: list[Context]) -> Units:
    """The rows, groups or sequences that the spec draws independently. Failing those, the whole is one."""
    layout = world.layout
    key = layout.group and layout.variables[layout.group].domain.size

    def units(context: Context) -> Array | None:
        turns = context.turns
        if layout.has_sequences:
            return None if layout.group else turns.get(SEQUENCES)
        rows = _index_over(context, layout.rows, turns)
        if not layout.group:
            return rows
        return _index_over(context, key, turns) if rows is None else world.arrays[layout.group][rows]

    found = {context: units(context) for context in contexts}
    known = {context: each for context, each in found.items() if each is not None}
    if layout.whole or len(known) < len(found):
        return lambda context: np.zeros(context.turns.turns, int)
    return known.__getitem__


def _index_over(context: Context, size: Axis | None, turns: Frame) -> Array | None:
    loops = (step for step in context.site.path if isinstance(step, syntax.Range))
    return next((turns[id(loop)] for loop in loops if loop.stop.span.text == str(size)), None)
