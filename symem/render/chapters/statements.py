"""The model as its author wrote it, in the notation of the derivation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from sympy import Expr

from symem.algebra.functions import GLYPHS
from symem.algebra.nodes import Element, fresh_indices, range_of
from symem.language import syntax
from symem.model.lowering import StatementLowering
from symem.model.values import Value
from symem.render.formula import (
    DOTS,
    ONE,
    OPEN,
    ZERO,
    Big,
    Formula,
    Letter,
    Number,
    Symbol,
    all_of,
    label,
    minus,
    op,
    over,
    parts,
    plus,
    power,
    relation,
    shifted,
    times,
    transposed,
)
from symem.render.outline import Block, say, show
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer

COMPARISONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}
STATUS = {syntax.Fix: ["held fixed"], syntax.Observe: ["observed"]}
ONES = Symbol(Letter("1"), bold=True)
ALL_ONES = (ONES, transposed(ONES))  # a number beside a matrix meets every entry, not just the diagonal
FUNCTIONS = {"inv": "inverse", "trace": "tr"}


@dataclass(frozen=True)
class Line:
    formula: Formula
    status: Formula | None  # such as "observed if z = 1"
    ranges: tuple[Formula, ...]

    def with_aside(self, has_range: bool) -> Formula:
        aside = op("list", *self.ranges) if has_range and self.ranges else self.status
        return op("remark", self.formula, aside) if aside else self.formula


@dataclass(frozen=True)
class StatementContext:
    """Where a statement stands. The lowering is asked only for shapes."""

    writer: Writer
    lowering: StatementLowering
    values: dict[str, Value]
    loops: dict[str, Expr]
    conditions: tuple[Formula, ...] = ()
    ranges: tuple[Formula, ...] = ()

    def value(self, node: syntax.Expression) -> Value:
        return self.lowering.value(node, self.values)

    def rank(self, node: syntax.Expression) -> int:
        return len(self.value(node).axes)

    def looping(self, over: syntax.Range) -> tuple[StatementContext, Symbol, Formula, Formula]:
        """The scope inside a loop, its letter, and its first and last value."""
        loop = self.lowering.loop(
            over, self.values, lambda size: fresh_indices([size], self.writer.letters)[0]
        )
        named, writer = {over.index.name: loop.variable}, self.writer.binding(loop.index)
        values = self.values | {over.index.name: Value(loop.variable)}
        inside = replace(self, writer=writer, values=values, loops=self.loops | named)
        shift = writer.notation.origin(loop.index.size) - int(loop.variable - loop.index)
        first = shifted(self.formula(over.start) if over.start else ZERO, shift)
        return inside, writer.letters[loop.index], first, shifted(self.formula(over.stop), shift - 1)

    def formula(self, node: syntax.Expression) -> Formula:
        return getattr(self, f"_{type(node).__name__.lower()}")(node)

    def condition(self, node: syntax.Expression) -> Formula:
        if isinstance(node, syntax.Comparison):
            sides = [self._compared(operand) for operand in node.operands]
            names = [COMPARISONS.get(name, name) for name in node.operators]
            formula: Formula = relation(names[0], *sides[:2]) if len(names) == 1 else op(names[0], *sides[:2])
            for name, side in zip(names[1:], sides[2:], strict=True):
                formula = op(name, formula, side)
            return formula
        if isinstance(node, syntax.Binary) and node.operator in ("and", "or"):
            return op(node.operator, self.condition(node.left), self.condition(node.right))
        if isinstance(node, syntax.Unary) and node.operator == "not":
            return self.negation(node.operand)
        value = self.value(node).expr
        is_binary = isinstance(value, Element) and value.tensor.domain.kind == "binary"
        return op("=", self.formula(node), ONE) if is_binary else op("≠", self.formula(node), ZERO)

    def negation(self, node: syntax.Expression) -> Formula:
        condition = self.condition(node)
        opposites = {"=": "≠", "≠": "=", "<": "≥", "≤": ">", ">": "≤", "≥": "<"}
        name = getattr(condition, "name", "")
        if name not in opposites or (isinstance(node, syntax.Comparison) and len(node.operators) > 1):
            return op("not", condition)
        left, right = parts(condition, name)
        is_bare = name == "=" and not isinstance(node, syntax.Comparison | syntax.Unary)
        return op("=", left, ZERO) if is_bare else op(opposites[name], left, right)

    def _number(self, node: syntax.Number) -> Formula:
        return Number(node.value, as_written=True)

    def _label(self, node: syntax.Label) -> Formula:
        return label(node.value)

    def _name(self, node: syntax.Name) -> Formula:
        if node.name in self.loops:
            return self.writer.formula(self.loops[node.name])
        return self._part(node, []) if node.name in self.values else self.writer.circle()

    def _part(self, name: syntax.Name, subscripts: Sequence[Formula]) -> Formula:
        value, notation = self.values[name.name], self.writer.notation
        is_bold = len(subscripts) < len(value.axes) or OPEN in subscripts
        symbol = Symbol(notation.letter(name.name), name.name, tuple(subscripts), is_bold)
        variable = notation.model.declarations.variables.get(name.name)
        is_code = variable is not None and variable.domain.finite and not is_bold
        origin = notation.origin(variable.domain.size) if variable and is_code else self._origin(value)
        return shifted(symbol, -origin)

    def _origin(self, value: Value) -> int:
        """A `let` that names a category counts as that category does."""
        is_cell = isinstance(value.expr, Element) and not value.axes
        return self.writer.notation.origin(range_of(value.expr)) if is_cell else 0

    def _subscript(self, node: syntax.Subscript) -> Formula:
        origins = map(self.writer.notation.origin, self.value(node.base).shape)
        subscripts = [
            OPEN if i is None else shifted(self.formula(i), o)
            for i, o in zip(node.indices, origins, strict=False)
        ]
        if isinstance(node.base, syntax.Name):
            return self._part(node.base, subscripts)
        return op("entry", self.formula(node.base), *subscripts)

    def _unary(self, node: syntax.Unary) -> Formula:
        if node.operator == "not":
            return self._comparison(node)
        return minus(self.formula(node.operand)) if node.operator == "-" else self.formula(node.operand)

    def _binary(self, node: syntax.Binary) -> Formula:
        if node.operator in ("and", "or"):
            return self._comparison(node)
        left, right = self.formula(node.left), self.formula(node.right)
        if node.operator == "@" and self.rank(node.left) == 1:
            return (
                times(transposed(left), right)
                if self.rank(node.right) == 1
                else times(transposed(right), left)
            )
        if node.operator == "*" and self.rank(node.left) and self.rank(node.right):
            return op("elementwise", left, right)
        if node.operator in "+-":
            ranks = self.rank(node.left), self.rank(node.right)
            left, right = (
                times(left, *ALL_ONES * (ranks == (0, 2))),
                times(right, *ALL_ONES * (ranks == (2, 0))),
            )
            return plus(left, right if node.operator == "+" else minus(right))
        if node.operator in ("//", "%"):
            return op("floor", over(left, right)) if node.operator == "//" else op("mod", left, right)
        return {"*": times, "@": times, "/": over, "**": power}[node.operator](left, right)  # type: ignore[operator]

    def _compared(self, node: syntax.Expression) -> Formula:
        """A vector of categories counts from 1, as one of its cells does."""
        is_array = not isinstance(node, syntax.Label) and self.rank(node)
        origin = self.writer.notation.origin(range_of(self.value(node).expr)) if is_array else 0
        return shifted(self.formula(node), -origin)

    def _comparison(self, node: syntax.Expression) -> Formula:
        return op("indicator", self.condition(node))

    def _conditional(self, node: syntax.Conditional) -> Formula:
        return op("if", self.formula(node.then), self.condition(node.condition), self.formula(node.otherwise))

    def _list(self, node: syntax.List) -> Formula:
        return op("tuple", *map(self.formula, node.items))

    def _transpose(self, node: syntax.Transpose) -> Formula:
        operand = self.formula(node.operand)
        return transposed(operand) if self.rank(node.operand) > 1 else operand

    def _call(self, node: syntax.Call) -> Formula:
        name, arguments = node.function.name, [self.formula(argument.value) for argument in node.arguments]
        if name == "eye":
            return replace(self.writer.notation.named("identity", "I Id"), bold=True)
        if name in ("lgamma", "logdet"):
            return op(
                "log", self.writer.special("gamma", *arguments) if name == "lgamma" else op("det", *arguments)
            )
        return (
            self.writer.special(name, *arguments)
            if name in GLYPHS
            else op(FUNCTIONS.get(name, name), *arguments)
        )

    def _reduction(self, node: syntax.Reduction) -> Formula:
        inside, letter, first, last = self.looping(node.over)
        name = "sum" if node.operator == "sum" else "product"
        body = node.body
        if name == "sum" and isinstance(body, syntax.Conditional) and body.span == node.span:  # a filter
            filtered = times(op("indicator", inside.condition(body.condition)), inside.formula(body.then))
            return Big(name, letter, filtered, first, last, whole=False)
        return Big(name, letter, inside.formula(body), first, last, whole=False)

    def statements(self, statements: Sequence[syntax.Statement]) -> Iterator[Line]:
        scope = self
        for statement in statements:
            if isinstance(statement, syntax.For):
                inside, letter, first, last = scope.looping(statement.over)
                ranges = (*scope.ranges, op("=", letter, op("list", first, DOTS, last)))
                yield from replace(inside, ranges=ranges).statements(statement.body)
            elif isinstance(statement, syntax.If):
                for branch, holds in (
                    (statement.then, scope.condition),
                    (statement.otherwise, scope.negation),
                ):
                    conditions = (*scope.conditions, holds(statement.condition))
                    yield from replace(scope, conditions=conditions).statements(branch)
            else:
                words: list[Formula | str] = [*STATUS.get(type(statement), ())]
                words += ["if", all_of(scope.conditions)] if scope.conditions else []
                yield Line(scope._simple(statement), op("phrase", *words) if words else None, scope.ranges)
            if isinstance(statement, syntax.Let):
                values = scope.values | {statement.name.name: scope.value(statement.value)}
                loops = {name: index for name, index in scope.loops.items() if name != statement.name.name}
                scope = replace(scope, values=values, loops=loops)

    def _simple(self, statement: syntax.Statement) -> Formula:
        if isinstance(statement, syntax.Let):
            name = Symbol(
                self.writer.notation.letter(statement.name.name), bold=self.rank(statement.value) > 0
            )
            origin = self._origin(self.value(statement.value))
            return op("=", name, shifted(self.formula(statement.value), origin))
        if isinstance(statement, syntax.Fix):
            return op(
                "=",
                self.formula(statement.target),
                self.formula(statement.value),
            )
        if isinstance(statement, syntax.Observe):
            return self.condition(statement.condition)
        if isinstance(statement, syntax.Factor):
            return op("phrase", "added to the log joint:", self.formula(statement.value))
        assert isinstance(statement, syntax.Draw)
        call = statement.distribution
        arguments = [
            op("=", a.keyword, self.formula(a.value)) if a.keyword else self.formula(a.value)
            for a in call.arguments
        ]
        law: Formula = op("apply", call.function.name, *arguments)
        if statement.given:
            law = op("phrase", law, "given", self.condition(statement.given))
        # Only a distribution over categories follows them in counting from 1.
        forms = self.writer.notation.model.declarations.distributions[call.function.name]
        target = self.formula(statement.target)
        return op("∼", parts(target, "plus")[0] if forms[0].value.domain.name == "category" else target, law)


def model_statements(notation: Notation) -> Iterator[Block]:
    declarations = notation.model.declarations
    lowering = StatementLowering(declarations)
    scope = StatementContext(Writer(notation), lowering, lowering.top().scope, {})
    return _displays(list(scope.statements(declarations.spec.statements)))


def _displays(lines: Sequence[Line]) -> Iterator[Block]:
    """A line has room for one aside. So where conditions stand in a loop, a sentence gives its range."""
    crowded = {line.ranges for line in lines if line.status}
    runs = groupby(lines, key=lambda line: line.ranges if line.ranges in crowded else ())
    for place, (ranges, run) in enumerate(runs):
        if ranges or place:
            yield say("For {}:", ranges) if ranges else say("Also,")
        yield show(*(line.with_aside(has_range=not ranges) for line in run))
