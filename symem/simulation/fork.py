"""Many copies of each sequence, which share its past and have last steps of their own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symem.language import syntax
from symem.model.interpret_program import Law
from symem.model.sites import indices_of
from symem.runtime.layout import SEQUENCES, Array, Variable
from symem.simulation.terms import Frame, Term, Value, View, entry, looked_up
from symem.simulation.world import World

COPY = "#copy"  # counted through all the sequences


@dataclass(frozen=True)
class Fork(World):
    """The array of a drawn variable has the rows of the sequences, and then `own` rows for each copy."""

    copies: int  # of each sequence
    own: int  # the last steps, which a copy does not share
    steps: int  # the last of those, which are drawn

    @classmethod
    def of(cls, world: World, copies: int, own: int, steps: int) -> Fork:
        sequences = np.arange(len(world.lengths)).repeat(copies)
        last_rows = np.maximum(world.lengths.cumsum()[sequences, None] + np.arange(-own, 0), 0).ravel()
        arrays = dict(world.arrays)
        for name in world.drawn:
            values = arrays[name]
            has_steps = name not in world.layout.per_sequence
            arrays[name] = np.concatenate([values, values[last_rows]]) if has_steps else values[sequences]
        return cls(**vars(replace(world, arrays=arrays)), copies=copies, own=own, steps=steps)

    @property
    def shared_rows(self) -> int:
        return int(self.lengths.sum())

    def own_cells(self, name: str) -> Array:
        """A view (sequences, copies, own, ...). What a sequence has just once counts as one step."""
        values, outer = self.arrays[name], (len(self.lengths), self.copies)
        if name in self.layout.per_sequence:
            return values.reshape(*outer, 1, *values.shape[1:])
        return values[self.shared_rows :].reshape(*outer, self.own, *values.shape[1:])

    def outermost(self, for_each_sequence: bool) -> Frame:
        """The first copies stand for all, until `to_draw` has left out the past."""
        sequences = np.arange(len(self.lengths))
        return Frame({SEQUENCES: sequences, COPY: sequences * self.copies}, sequences.shape)

    def to_draw(self, law: Law, turns: Frame, term: Callable[[syntax.Expression], Term]) -> Frame:
        if law.variable.name in self.layout.per_sequence:
            return turns.where(False)
        step = term(indices_of(law.draw.target)[0]).run(turns)
        coming = turns.where(step >= self.lengths[turns[SEQUENCES]] - self.steps)
        return coming.looped(COPY, coming[COPY], coming[COPY] + self.copies)[0]

    def row(self, view: View, step: Term) -> Term:
        if not view.drawn:
            return super().row(view, step)
        starts, first_own = self.lengths.cumsum() - self.lengths, self.lengths - self.own
        own_starts = self.shared_rows - first_own

        def run(frame: Frame) -> Value:
            sequence, at = frame[SEQUENCES], step.run(frame)
            own_start = own_starts[sequence] + frame[COPY] * self.own
            return at + np.where(at < first_own[sequence], starts[sequence], own_start)

        return replace(step, run=run, view=None)

    def _whole(self, variable: Variable) -> Term:
        name, places = variable.name, (None,) * len(variable.shape)
        if name not in self.drawn:
            return super()._whole(variable)
        if name in self.layout.per_sequence:
            return looked_up(View(self.arrays[name], (entry(COPY, whole=True), *places), name))
        return looked_up(View(self.arrays[name], places, name, steps=0))
