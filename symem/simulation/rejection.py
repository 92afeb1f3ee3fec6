"""Conditions that are met by drawing again: `given`, and `observe` where it produces no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symem.errors import SymemError
from symem.language import syntax
from symem.model.interpret_program import Names, Program, descendants, root_of
from symem.runtime.layout import SEQUENCES, Array, Axis
from symem.simulation.design import has_sequences
from symem.simulation.draws import Draw
from symem.simulation.jobs import Chain, Job, Members, in_order
from symem.simulation.sites import Context, indices_of
from symem.simulation.terms import Frame
from symem.simulation.tracing import TURN
from symem.simulation.world import World

MOST_ATTEMPTS = 20_000  # for one row, group or sequence
PATIENCE = 4_000_000  # turns in all, after which a share of successes below 1/MOST_ATTEMPTS ends the attempts

Units = Callable[[Context], Array]  # the row, group or sequence of each turn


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
        self._branches = [
            (draw, Members(each, self.count))
            for draw, each in zip(self.draws, self._owners, strict=True)
            if draw.context.guards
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
        pending = np.arange(self.count) if tasks is None else tasks
        wanted, attempts, work = len(pending), 0, 0
        for _ in range(MOST_ATTEMPTS):
            for draw, turns in self._branches:
                draw.clear(turns.of(pending))
            attempts += len(pending)
            for job, members in zip(self.jobs, self._tasks, strict=True):
                job.run(own := members.of(pending))
                work += len(own)
            failed = [
                units[condition.failing(turns.of(pending))]
                for condition, units, turns in zip(self.conditions, self._judged, self._turns, strict=True)
            ]
            pending = np.unique(np.concatenate(failed))
            if not len(pending):
                return
            if work > PATIENCE and (wanted - len(pending)) * MOST_ATTEMPTS < attempts:
                break
        raise SymemError(
            f"this condition is too unlikely to meet by drawing again: {len(pending):,} of {wanted:,} "
            f"still fail it after {attempts:,} attempts",
            "check the parameters; a condition needs a probability of about 1/1,000 or more",
            self.conditions[int(np.argmax([len(each) for each in failed]))].node.span,
        )

    def stepper(self) -> Callable[[int], None]:
        return lambda task: self.run(np.array([task]))

    def check(self, tasks: Array) -> None:
        """`run` has checked them."""


def with_truncation(draws: list[Draw]) -> list[Job]:
    """The draws, with one job in place of those that a `given` repeats."""
    truncated = [draw for draw in draws if draw.law.draw.given]
    if not truncated:
        return list(draws)
    again = _drawn_again(draws, truncated)
    conditions = [Condition(draw.context, given) for draw in draws if (given := draw.law.draw.given)]
    repeated = Repeated(
        in_order([draw for draw in draws if draw.law.variable.name in again]), conditions, _rows
    )
    return [repeated, *(draw for draw in draws if draw.law.variable.name not in again)]


def _drawn_again(draws: list[Draw], truncated: list[Draw]) -> set[str]:
    """The truncated variables, and all that is drawn in the same row on the way to them, but for a chain."""
    world = draws[0].world
    candidates = world.drawn - _latent_chains(world.program)
    again: set[str] = set()
    grown = {draw.law.variable.name for draw in truncated}
    while grown != again:
        again = set(grown)
        for draw in (draw for draw in draws if draw.law.variable.name in again):
            row = [index.span.text for index in indices_of(draw.law.draw.target)[:1]]
            for node in (node for node in draw.context.site.nodes() if isinstance(node, syntax.Subscript)):
                name = root_of(node).span.text
                if name in candidates and [index.span.text for index in indices_of(node)[:1]] == row:
                    used = (
                        draw.context.site.reads(world.program)
                        | world.program.mentions(draw.law.draw).anywhere
                    )
                    grown |= {name} & used
    return again


def _latent_chains(program: Program) -> Names:
    lagged = {
        root_of(node).span.text
        for node in descendants(*program.declarations.spec.statements)
        if isinstance(node, syntax.Subscript) and isinstance(node.indices[0], syntax.Binary)
    }
    return frozenset(program.having_role(lagged & program.variables.keys(), "latent"))


def _rows(context: Context) -> Array:
    world, turns = context.world, context.turns
    law = world.program.laws[id(context.site.statement)]
    view = context.term(law.draw.target).view
    row = view.places[law.variable.shape.index(world.layout.rows or 0)] if view else None
    return row.each(turns) if row and turns.turns else np.zeros(turns.turns, int)


def independent_units(world: World, contexts: list[Context]) -> Units:
    """The rows, groups or sequences that the spec draws independently. Failing those, the whole is one."""
    layout = world.layout
    key = layout.group and layout.variables[layout.group].domain.size

    def units(context: Context) -> Array | None:
        turns = context.turns
        if has_sequences(layout):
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
