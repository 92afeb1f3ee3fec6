"""A statement in one simulation: the names that it sees, and the turns that reach it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from symem.language import syntax
from symem.model.sites import Site, mentioned
from symem.simulation.filters import Loop
from symem.simulation.terms import Frame, Term, entry
from symem.simulation.translation import Translator


class Context:
    def __init__(self, site: Site, translator: Translator) -> None:
        self.site, self.translator, self.world = site, translator, translator.world
        self.scope = self.world.scope()
        self.guards: list[tuple[syntax.Expression, Term]] = []  # conditions that wait for random values
        self._steps: list[Term | Loop] = []  # the other conditions, and the loops
        for step in site.path:
            if isinstance(step, syntax.Let):
                self.scope[step.name.name] = translator.reference(step.value, self.scope)
            elif isinstance(step, syntax.Range):
                self._steps.append(Loop(id(step), *translator.bounds(step, self.scope), None))
                self.scope[step.index.name] = entry(id(step), whole=True)
            elif self.guards or mentioned(self.world.program, step) & self.world.drawn:
                self.guards.append((step, self.term(step)))
            else:
                self._steps.append(self.term(step))

    def term(self, node: syntax.Expression) -> Term:
        return self.translator.term(node, self.scope)

    @cached_property
    def turns(self) -> Frame:
        """All that may reach the statement, whatever is drawn."""
        frame, law = self._outermost(), self.world.program.laws.get(id(self.site.statement))
        for step in self._steps:
            if isinstance(step, Loop):
                frame, _ = frame.looped(step.key, step.start.run(frame), step.stop.run(frame))
            elif frame.turns:
                frame = frame.where(step.run(frame))
        return self.world.to_draw(law, frame, self.term) if law and frame.turns else frame

    def pieces(self, frame: Frame | None = None, depth: int = 0) -> Iterator[Frame]:
        """The same turns, a few at a time."""
        frame = self._outermost() if frame is None else frame
        if depth == len(self._steps) or not frame.turns:
            yield frame
        elif isinstance(step := self._steps[depth], Loop):
            for _, inner in step.batches(frame, 1):
                yield from self.pieces(inner, depth + 1)
        else:
            yield from self.pieces(frame.where(step.run(frame)), depth + 1)

    def _outermost(self) -> Frame:
        world, program = self.world, self.world.program
        law = program.laws.get(id(self.site.statement))
        names = [law.variable.name] if law else mentioned(program, self.site.statement)
        return world.outermost(any(world.belongs_to_sequences(program.variables[name]) for name in names))

    def reached(self, frame: Frame) -> Frame:
        for _, guard in self.guards:
            frame = frame.where(guard.run(frame)) if frame.turns else frame
        return frame
