"""A statement in one simulation: the names that it sees, and the turns that reach it."""

from __future__ import annotations

from functools import cached_property

from symem.language import syntax
from symem.model.sites import Site, mentioned
from symem.simulation.terms import Frame, Term, entry
from symem.simulation.translation import Translator


class Context:
    def __init__(self, site: Site, translator: Translator) -> None:
        self.site, self.translator, self.world = site, translator, translator.world
        self.scope = self.world.scope()
        self.guards: list[tuple[syntax.Expression, Term]] = []  # conditions that wait for random values
        self._steps: list[Term | tuple[int, Term, Term]] = []  # the other conditions, and the loops
        for step in site.path:
            if isinstance(step, syntax.Let):
                self.scope[step.name.name] = translator.reference(step.value, self.scope)
            elif isinstance(step, syntax.Range):
                self._steps.append((id(step), *translator.bounds(step, self.scope)))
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
        world, program = self.world, self.world.program
        law = program.laws.get(id(self.site.statement))
        names = [law.variable.name] if law else mentioned(program, self.site.statement)
        frame = world.outermost(any(world.belongs_to_sequences(program.variables[name]) for name in names))
        for step in self._steps:
            if frame.turns and isinstance(step, Term):
                frame = frame.where(step.run(frame))
            elif not isinstance(step, Term):
                key, start, stop = step
                frame, _ = frame.looped(key, start.run(frame), stop.run(frame))
        return world.to_draw(law, frame, self.term) if law and frame.turns else frame

    def reached(self, frame: Frame) -> Frame:
        for _, guard in self.guards:
            frame = frame.where(guard.run(frame)) if frame.turns else frame
        return frame
