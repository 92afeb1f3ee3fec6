"""Which cells each turn of a statement reads, found before those cells have values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from symem.language import syntax
from symem.model.interpret_program import Names
from symem.model.sites import Site, mentioned
from symem.runtime.layout import Array
from symem.simulation.context import Context
from symem.simulation.terms import Frame, Term, Value, View, constant, looked_up
from symem.simulation.translation import Translator, WholeSequence
from symem.simulation.world import TermsByName, World

TURN = "#turn"
Read = tuple[
    str, Array, Array
]  # a variable, turns (reads,), and the flat cells that they read (reads, cells)


def trace(site: Site, nodes: Iterable[syntax.Expression], world: World, unknown: Names) -> list[Read]:
    """What the site's conditions and these expressions may read of the unknown variables."""
    tracer = _Tracer(world, unknown)
    context = Context(site, tracer)
    turns = context.turns
    terms = [context.term(node) for node in nodes]
    numbered = Frame(turns | {TURN: np.arange(turns.turns)}, turns.shape)
    for frame in numbered.batches(max([1, *(term.width for term in terms)])):
        for condition, guard in context.guards:
            holds = guard.run(frame) if frame.turns else 0
            frame = frame.where(holds) if tracer.is_known(condition) else frame
        for term in terms if frame.turns else ():
            term.run(frame)
    return tracer.reads


def cell_numbers(view: View) -> Term:
    """The flat index of each cell of a view."""
    return looked_up(replace(view, array=np.arange(view.array.size).reshape(view.array.shape)))


class _Tracer(Translator):
    """Its terms note what they read. A value that rests on an unknown variable means nothing."""

    def __init__(self, world: World, unknown: Names) -> None:
        super().__init__(world)
        self.unknown = unknown
        self.reads: list[Read] = []
        self._unsure: list[Term] = []  # indices that could be anywhere on their axis

    def is_known(self, node: syntax.Node) -> bool:
        return not mentioned(self.world.program, node) & self.unknown

    def term(self, node: syntax.Expression, scope: TermsByName) -> Term:
        term = super().term(node, scope)
        view = term.view
        if view is None or (name := view.drawn or "") not in self.unknown:
            return term
        sure = tuple(None if any(place is each for each in self._unsure) else place for place in view.places)
        cells, anything = cell_numbers(replace(view, places=sure)), np.ones(term.shape, view.array.dtype)[()]

        def note(frame: Frame) -> Value:
            self.reads.append((name, frame[TURN], cells.each(frame).reshape(frame.turns, -1)))
            return anything

        return _after(view.indices, replace(term, run=note, view=None))

    def combine(self, node: syntax.Binary, scope: TermsByName) -> Term:
        combined = super().combine(node, scope)
        if node.operator in ("and", "or") and not self.is_known(node.left):
            return _after([self.term(node.right, scope)], combined)
        return combined

    def choose(self, node: syntax.Conditional, scope: TermsByName) -> Term:
        if self.is_known(node.condition):
            return super().choose(node, scope)
        parts = [self.term(part, scope) for part in (node.condition, node.then, node.otherwise)]
        return _after(parts, constant(np.ones(np.broadcast_shapes(*(part.shape for part in parts)))))

    def row(self, view: View, step: syntax.Expression, scope: TermsByName) -> Term:
        if view.drawn and not self.is_known(step):
            remedy = "write an `if` for each step that it may be"
            raise WholeSequence("a random value picks this step, so it may be any", remedy, step.span)
        return super().row(view, step, scope)

    def place(self, node: syntax.Expression, scope: TermsByName, length: Term) -> Term:
        index = self.term(node, scope)
        if self.is_known(node):
            return Term(lambda frame: np.clip(np.intp(index.run(frame)), 0, length.run(frame) - 1), (), True)
        self._unsure.append(_after([index], constant(0)))
        return self._unsure[-1]


def _after(earlier: list[Term], term: Term) -> Term:
    def run(frame: Frame) -> Value:
        for each in earlier:
            each.run(frame)
        return term.run(frame)

    return replace(term, run=run, view=None)
