"""Each statement of a spec with the loops, conditions and lets around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from symem.language import syntax
from symem.model.interpret_program import Names, Program, descendants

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


def sites(
    block: Iterable[syntax.Statement], path: tuple[Enclosure, ...] = (), with_lets: bool = False
) -> Iterator[Site]:
    for statement in block:
        match statement:
            case syntax.Let():
                yield from [Site(statement, path)] * with_lets
                path += (statement,)
            case syntax.For(over=over, body=body):
                yield from sites(body, (*path, over), with_lets)
            case syntax.If(condition=condition, then=then, otherwise=otherwise):
                yield from sites(then, (*path, condition), with_lets)
                yield from sites(otherwise, (*path, Negation(condition.span, "not", condition)), with_lets)
            case _:
                yield Site(statement, path)


@dataclass(frozen=True)
class Negation(syntax.Unary):
    """The condition of an `else`, which no line of the spec holds."""


def mentioned(program: Program, node: syntax.Node) -> Names:
    return program.mentions(node.operand if isinstance(node, Negation) else node).anywhere
