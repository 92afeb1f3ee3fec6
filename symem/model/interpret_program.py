"""What is known of a spec before it runs: the variables in each expression, and each draw's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from symem.errors import SpecError
from symem.language import syntax
from symem.model.declare import Declarations, resolve_call, signature
from symem.runtime.layout import Variable

Names = frozenset[str]


def children(node: syntax.Node) -> Iterator[syntax.Node]:
    for field in vars(node).values():
        for child in field if isinstance(field, tuple) else (field,):
            if isinstance(child, syntax.Node):
                yield child


def descendants(*nodes: syntax.Node) -> Iterator[syntax.Node]:
    """The nodes and everything under them."""
    stack = list(reversed(nodes))
    while stack:
        yield (node := stack.pop())
        stack += children(node)


def comparisons(*nodes: syntax.Node) -> list[syntax.Comparison]:
    return [node for node in descendants(*nodes) if isinstance(node, syntax.Comparison)]


def root_of(target: syntax.Expression) -> syntax.Expression:
    """The `x` of `x[j][i]`."""
    return root_of(target.base) if isinstance(target, syntax.Subscript) else target


def drawn_names(statements: Iterable[syntax.Statement]) -> Names:
    """The variables that have a distribution."""
    draws = (node for node in descendants(*statements) if isinstance(node, syntax.Draw))
    return frozenset(root_of(draw.target).span.text for draw in draws)


@dataclass(frozen=True)
class Mentions:
    anywhere: Names = frozenset()
    as_numbers: Names = frozenset()  # and not just to choose an element or a branch

    def __or__(self, other: Mentions) -> Mentions:
        return Mentions(self.anywhere | other.anywhere, self.as_numbers | other.as_numbers)

    def as_choice(self) -> Mentions:
        return Mentions(self.anywhere)


NOTHING = Mentions()


@dataclass(frozen=True)
class Law:
    """A draw with its call resolved."""

    draw: syntax.Draw
    variable: Variable
    form: syntax.Distribution
    arguments: dict[str, syntax.Expression]
    formals: dict[str, Variable]  # the value, then the arguments

    @property
    def value(self) -> Variable:
        return self.formals[self.form.value.name.name]

    @property
    def is_point(self) -> bool:
        support = self.form.support
        return (
            isinstance(support, syntax.Comparison)
            and support.operators == ("==",)
            and any(
                isinstance(side, syntax.Name) and side.name == self.value.name for side in support.operands
            )
        )

    @property
    def is_continuous(self) -> bool:
        return not (self.value.domain.discrete or self.is_point)


class Program:
    """The tables are keyed by the identity of nodes, since hashing a node walks its whole tree."""

    def __init__(self, declarations: Declarations) -> None:
        self.declarations = declarations
        self.variables = declarations.variables
        self.laws: dict[int, Law] = {}
        self.label_codes: dict[int, int] = {}
        self.statements: list[syntax.Statement] = []  # all of them, the nested ones included
        self._mentions: dict[int, Mentions] = {}
        self._guards: dict[int, Names] = {}
        scope = {name: Mentions(frozenset([name]), frozenset([name])) for name in self.variables}
        self._read_block(declarations.spec.statements, scope, NOTHING)
        if any(variable.domain.labels for variable in self.variables.values()):
            for statement in declarations.spec.statements:
                self._code_labels(statement, list(self.variables))

    def mentions(self, node: syntax.Node) -> Mentions:
        """The variables in an expression, through its lets."""
        return self._mentions[id(node)]

    def guards(self, statement: syntax.Statement) -> Names:
        """The variables in the conditions that enclose a statement."""
        return self._guards[id(statement)]

    def having_role(self, names: Iterable[str], *roles: str) -> list[str]:
        return sorted(name for name in names if self.variables[name].role in roles)

    def _read_block(
        self, block: Iterable[syntax.Statement], scope: dict[str, Mentions], guard: Mentions
    ) -> None:
        for statement in block:
            self.statements.append(statement)
            self._guards[id(statement)] = guard.anywhere
            match statement:
                case syntax.Let(name=name, value=value):
                    scope[name.name] = self._mentions[id(statement)] = self._read(value, scope)
                case syntax.For(over=over, body=body):
                    bounds = self._read(over, scope).as_choice()
                    self._read_block(body, scope | {over.index.name: NOTHING}, guard | bounds)
                case syntax.If(condition=condition, then=then, otherwise=otherwise):
                    inner = guard | self._read(condition, scope).as_choice()
                    self._read_block(then, dict(scope), inner)
                    self._read_block(otherwise, dict(scope), inner)
                case _:
                    self._read(statement, scope)
            if isinstance(statement, syntax.Draw):
                self.laws[id(statement)] = self._law(statement)

    def _read(self, node: syntax.Node, scope: dict[str, Mentions]) -> Mentions:
        found = NOTHING
        if isinstance(node, syntax.Name):
            found = scope.get(node.name, NOTHING)
        elif not isinstance(node, syntax.Number):
            if isinstance(node, syntax.Reduction):
                scope = scope | {node.over.index.name: NOTHING}
            for child in children(node):
                if isinstance(node, syntax.Call) and child is node.function:
                    continue
                part = self._read(child, scope)
                is_index = isinstance(node, syntax.Subscript) and child is not node.base
                is_test = isinstance(node, syntax.Conditional) and child is node.condition
                if part is not NOTHING:
                    found |= part.as_choice() if is_index or is_test else part
        self._mentions[id(node)] = found
        return found

    def _law(self, draw: syntax.Draw) -> Law:
        root = root_of(draw.target)
        if not isinstance(root, syntax.Name) or root.name not in self.variables:
            raise SpecError(
                "only a variable can have a distribution", "declare it as data or latent", root.span
            )
        form, arguments = resolve_call(draw.distribution, self.declarations.distributions)
        return Law(draw, self.variables[root.name], form, arguments, signature(form, self.declarations.spec))

    def _code_labels(self, node: syntax.Node, nearest: list[str]) -> None:
        """A label takes its code from the nearest variable that lists it."""
        if isinstance(node, syntax.Comparison | syntax.Draw):
            context = node.target if isinstance(node, syntax.Draw) else node
            nearest = sorted(self.mentions(context).as_numbers) + nearest
        if isinstance(node, syntax.Label):
            for labels in (self.variables[name].domain.labels for name in nearest):
                if node.value in labels:
                    self.label_codes.setdefault(id(node), labels.index(node.value))
        for child in children(node):
            self._code_labels(child, nearest)
