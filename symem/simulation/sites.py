"""Each statement of a spec with the loops, conditions and lets around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from symem.language import syntax
from symem.model.interpret_program import Names, Program, descendants
from symem.simulation.terms import Frame, Term, entry
from symem.simulation.translation import Translator

Enclosure = syntax.Range | syntax.Let | syntax.Expression  # an expression is a condition that holds


@dataclass(frozen=True, eq=False)
class Site:
    statement: syntax.Statement
    path: tuple[Enclosure, ...]  # the outermost first

    @property
    def conditions(self) -> list[syntax.Expression]:
        return [step for step in self.path if not isinstance(step, syntax.Range | syntax.Let)]

    def nodes(self) -> Iterator[syntax.Node]:
        return descendants(*self.path, self.statement)

    def reads(self, program: Program) -> Names:
        """The variables that the statement and its conditions mention, a draw's target aside."""
        statement = self.statement
        parts: list[syntax.Node] = [statement]
        if isinstance(statement, syntax.Draw):
            parts = [statement.distribution, *indices_of(statement.target)]
        return program.guards(statement).union(*(mentioned(program, part) for part in parts))


def indices_of(node: syntax.Expression) -> list[syntax.Expression]:
    """Those written after a name, in order."""
    return [*indices_of(node.base), *filter(None, node.indices)] if isinstance(node, syntax.Subscript) else []


def sites(block: Iterable[syntax.Statement], path: tuple[Enclosure, ...] = ()) -> Iterator[Site]:
    for statement in block:
        match statement:
            case syntax.Let():
                path += (statement,)
            case syntax.For(over=over, body=body):
                yield from sites(body, (*path, over))
            case syntax.If(condition=condition, then=then, otherwise=otherwise):
                yield from sites(then, (*path, condition))
                yield from sites(otherwise, (*path, Negation(condition.span, "not", condition)))
            case _:
                yield Site(statement, path)


@dataclass(frozen=True)
class Negation(syntax.Unary):
    """The condition of an `else`, which no line of the spec holds."""


def mentioned(program: Program, node: syntax.Node) -> Names:
    return program.mentions(node.operand if isinstance(node, Negation) else node).anywhere


class Context:
    """A site in one world: the names that its statement sees, and the turns that reach it."""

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
