"""Expressions of the syntax tree to indexed scalar expressions, with their shapes checked."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sympy import Add, Expr, Integer, Mul, Rational, S, pi

from symem.algebra.conditions import truth
from symem.algebra.construct import apply, size_value, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    elements,
    is_call,
    is_local,
    nesting,
    node_count,
    range_of,
    roles,
)
from symem.errors import Span, SpecError
from symem.language import syntax
from symem.language.mistakes import suggest
from symem.model.lower_arguments import Requirement, matrix_requirements
from symem.model.lower_functions import (
    FUNCTIONS,
    LARGEST_NUMBER,
    call_function,
    power,
    product_over,
    too_large,
)
from symem.model.lower_ranges import Loop, is_a_lag, is_whole, loop_over, written_out
from symem.model.remedies import index_over
from symem.model.values import Arithmetic, Value, described, mismatch
from symem.runtime.axes import size_name
from symem.runtime.layout import Axis, Domain, Variable

Bindings = Mapping[str, Value]
MOST_NODES, DEEPEST = 20_000, 100  # of one expression, once every `let` is written out


def _divided(top: Expr, bottom: Expr) -> Expr:
    """SymPy writes 2 (a + b) as 2 a + 2 b, which would hide that it is the a + b of other terms."""
    number, rest = bottom.primitive() if bottom.is_Add else (S.One, bottom)
    return top / rest / number if number.is_Integer else top / bottom


OPERATORS: dict[str, Callable[..., Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divided,
    "//": lambda a, b: apply("floor", a / b),
    "%": lambda a, b: apply("mod", a, b),
    "and": lambda a, b: truth(a) * truth(b),
    "or": lambda a, b: apply("or", truth(a), truth(b)),
    "==": lambda a, b: apply("eq", a, b),
    "!=": lambda a, b: apply("ne", a, b),
    "<": lambda a, b: apply("lt", a, b),
    "<=": lambda a, b: apply("le", a, b),
    ">": lambda a, b: apply("lt", b, a),
    ">=": lambda a, b: apply("le", b, a),
}


class ExpressionLowering(Arithmetic):
    def __init__(self, variables: Collection[Variable]) -> None:
        super().__init__()
        self.listed = [variable.domain.labels for variable in variables if variable.domain.labels]
        self.declared_axes = [axis for variable in variables for axis in variable.shape]
        self.open_branches = 0  # of conditional expressions, which may keep an index on a shorter axis
        # Each is positive where an index that comes from the data leaves its axis.
        self.overruns: list[Expr] = []
        self.requirements: list[tuple[Requirement, str, Span]] = []  # each with its subject and its place

    def require(self, requirements: Iterable[Requirement], subject: str, span: Span) -> None:
        self.requirements += [(requirement, subject, span) for requirement in requirements]

    @contextmanager
    def counting(self, change: Callable[[Expr], Expr]) -> Iterator[None]:
        """Applies `change` to each count of faults that arises within: a branch or a sum is their context."""
        overruns, requirements = len(self.overruns), len(self.requirements)
        yield
        self.overruns[overruns:] = map(change, self.overruns[overruns:])
        self.requirements[requirements:] = [
            (replace(requirement, faults=change(requirement.faults)), subject, span)
            for requirement, subject, span in self.requirements[requirements:]
        ]

    def value(self, node: syntax.Expression, scope: Bindings, beside: Expr | None = None) -> Value:
        """`beside` is what a label would be compared with."""
        if isinstance(node, syntax.Label):
            return Value(self._code(node, beside))
        value: Value = getattr(self, f"_{type(node).__name__.lower()}")(node, scope)
        if node_count(value.expr) > MOST_NODES or nesting(value.expr) > DEEPEST:
            limit = f"the limit of {MOST_NODES:,} operations, nested {DEEPEST} deep"
            remedy = "use loops, sums and matrix products in place of repeated terms"
            raise SpecError(f"this expression is past {limit}, with its lets written out", remedy, node.span)
        number = value.expr if value.expr.is_number else value.expr.as_coeff_Mul()[0]
        if not number.is_real or value.expr.has(S.ComplexInfinity, S.NaN, S.ImaginaryUnit):
            raise SpecError("this is not a real number", "look for a division by 0 or a root", node.span)
        if abs(number) > LARGEST_NUMBER or 0 < abs(number) < 1 / LARGEST_NUMBER:
            raise too_large(node.span)
        return value

    def scalar(self, node: syntax.Expression, scope: Bindings, what: str) -> Expr:
        value = self.value(node, scope)
        if value.axes:
            raise SpecError(f"{what} must be a scalar, not {described(value.shape)}", "index it", node.span)
        return value.expr

    def loop(self, over: syntax.Range, scope: Bindings, new_index: Callable[[Axis], Index]) -> Loop:
        stop = self.scalar(over.stop, scope, "the end of a range")
        start = self.scalar(over.start, scope, "the start of a range") if over.start else S.Zero
        return loop_over(start, stop, new_index, over.span, self.declared_axes)

    def _number(self, node: syntax.Number, scope: Bindings) -> Value:
        return Value(Rational(node.value.numerator, node.value.denominator))

    def _code(self, node: syntax.Label, beside: Expr | None) -> Expr:
        own = beside.tensor.domain.labels if isinstance(beside, Element) else ()
        lists = [own] if own else self.listed
        codes = {labels.index(node.value) for labels in lists if node.value in labels}
        if len(codes) == 1:
            return Integer(codes.pop())
        if codes:
            cause = f'"{node.value}" has different places in two lists of labels'
            raise SpecError(cause, "compare it with a variable, or write its code", node.span)
        known = [label for labels in lists for label in labels]
        remedy = suggest(node.value, known) if known else 'list the labels, as in category("A", "B")'
        raise SpecError(f'"{node.value}" is not a listed label', remedy, node.span)

    def _name(self, node: syntax.Name, scope: Bindings) -> Value:
        if node.name in scope:
            return scope[node.name]
        if node.name == "PI":
            return Value(pi)
        remedy = "the circle constant is PI" if node.name == "pi" else suggest(node.name, scope)
        if remedy.startswith("use one of"):
            remedy = f"declare it as data, a latent or a param, or {remedy}"
        raise SpecError(f"the name {node.name} is not declared", remedy, node.span)

    def _unary(self, node: syntax.Unary, scope: Bindings) -> Value:
        operand = self.value(node.operand, scope)
        if node.operator == "not":
            return Value(apply("not", truth(operand.expr)), operand.axes)
        return Value(-operand.expr, operand.axes) if node.operator == "-" else operand

    def _binary(self, node: syntax.Binary, scope: Bindings) -> Value:
        left, right = self.value(node.left, scope), self.value(node.right, scope)
        if node.operator == "@":
            return self.product(left, right, node.span)
        if node.operator == "**":
            return self.elementwise(lambda a, b: power(a, b, node.span), [left, right], node.span)
        return self.elementwise(OPERATORS[node.operator], [left, right], node.span)

    def _comparison(self, node: syntax.Comparison, scope: Bindings) -> Value:
        plain: dict[syntax.Expression, Value] = {
            o: self.value(o, scope) for o in node.operands if not isinstance(o, syntax.Label)
        }
        beside = next((value.expr for value in plain.values()), None)
        operands = [plain.get(operand) or self.value(operand, scope, beside) for operand in node.operands]

        def chain(*sides: Expr) -> Expr:
            links = zip(node.operators, sides, sides[1:], strict=False)
            return Mul(*(OPERATORS[name](left, right) for name, left, right in links))

        return self.elementwise(chain, operands, node.span)

    def _conditional(self, node: syntax.Conditional, scope: Bindings) -> Value:
        condition = truth(self.scalar(node.condition, scope, "a condition"))
        branches = []
        self.open_branches += 1
        for branch, holds in ((node.then, condition), (node.otherwise, apply("not", condition))):
            with self.counting(holds.__mul__):
                branches.append(self.value(branch, scope))
        self.open_branches -= 1
        return self.elementwise(lambda a, b: apply("if", condition, a, b), branches, node.span)

    def _list(self, node: syntax.List, scope: Bindings) -> Value:
        items = [self.value(item, scope) for item in node.items]
        if len({item.shape for item in items}) != 1:
            raise SpecError("the items of a list need one shape", "give every row the same length", node.span)
        shape = (len(items), *items[0].shape)
        entries = tuple(map(_entries, items))
        if None in entries:
            return self.build(shape, lambda m, *at: apply("pick", m, *(item.at(*at) for item in items)))
        numbers = _flat(entries)
        kind = "count" if all(number.is_Integer for number in numbers) else "real"
        domain = Domain(kind, float(min(numbers)), float(max(numbers)))
        table = Tensor(Variable("table", "table", shape, domain), entries)
        return self.build(shape, lambda *at: table[at])

    def _subscript(self, node: syntax.Subscript, scope: Bindings) -> Value:
        base = self.value(node.base, scope)
        if len(node.indices) > len(base.axes):
            found = f"{node.base.span.text} is {described(base.shape)}"
            cause = f"{found}, which has too few axes for these indices"
            raise SpecError(cause, "remove an index, or declare the missing axis", node.span)
        written = [*node.indices, *[None] * (len(base.axes) - len(node.indices))]
        places, kept = [], []
        for index, axis in zip(written, self.axes(base.shape), strict=True):
            if index is None:
                kept.append(axis)
            try:
                places.append(axis if index is None else self._place(index, axis.size, scope))
            except SpecError as error:
                if not isinstance(index, syntax.Name) or not (meant := index_over(axis.size, scope)):
                    raise
                start, end = (place - node.span.start for place in (index.span.start, index.span.end))
                remedy = f"write {node.span.text[:start]}{meant}{node.span.text[end:]}"
                raise SpecError(error.cause, remedy, index.span) from None
        return Value(base.at(*places), tuple(kept))

    def _place(self, node: syntax.Expression, size: Axis, scope: Bindings) -> Expr:
        place = self.scalar(node, scope, "an index")
        if not is_whole(place):
            remedy = "index by a loop variable, or by a variable whose domain is binary, count or category"
            raise SpecError(f"the index {node.span.text} is not a whole number", remedy, node.span)
        runs_over = range_of(place)
        is_data = isinstance(place, Element) and place.tensor.role == "data"
        codes_meet_list = is_data and isinstance(runs_over, str) and isinstance(size, int)
        numbered_loop = isinstance(place, Index) and isinstance(runs_over, int)
        is_related = isinstance(size, str) and size_name(runs_over) == size_name(size)  # as K and K - 1 are
        is_related |= isinstance(size, int) and runs_over == size + 1 and self.open_branches > 0
        if runs_over not in (None, size) and not is_related and not numbered_loop and not codes_meet_list:
            cause = f"{node.span.text} runs over {runs_over}, but this axis has size {size}"
            if isinstance(place, Index) and isinstance(size, str):
                remedy = f"match the sizes, or loop over {size} with `if {node.span.text} < {runs_over}:`"
                raise SpecError(cause, remedy, node.span)
            raise mismatch(cause, node.span)
        if place.is_Integer and (place < 0 or (isinstance(size, int) and place >= size)):
            cause = f"the index {node.span.text} leaves its axis, of size {size}"
            raise SpecError(cause, "indices start at 0, and nothing wraps round", node.span)
        if is_local(place) and runs_over != size:
            self.overruns.append(apply("not", apply("le", 0, place) * apply("lt", place, size_value(size))))
        return place

    def _transpose(self, node: syntax.Transpose, scope: Bindings) -> Value:
        value = self.value(node.operand, scope)
        return Value(value.expr, value.axes[:-2] + value.axes[-2:][::-1])

    def _call(self, node: syntax.Call, scope: Bindings) -> Value:
        name = node.function.name
        if name not in FUNCTIONS:
            indexed = f"write {name}[{', '.join(argument.span.text for argument in node.arguments)}]"
            remedy = indexed if name in scope and scope[name].axes else suggest(name, FUNCTIONS)
            raise SpecError(f"there is no function {name}", remedy, node.function.span)
        if len(node.arguments) != FUNCTIONS[name] or any(argument.keyword for argument in node.arguments):
            usage = f"{name}(order, x)" if FUNCTIONS[name] == 2 else f"{name}(x)"
            raise SpecError(f"these are not the arguments of {name}", f"write {usage}", node.span)
        arguments = [self.value(argument.value, scope) for argument in node.arguments]
        result = call_function(self, name, arguments, node.span)
        if name in ("inv", "logdet"):
            needs = matrix_requirements(arguments[0], may_be_any_diagonal=name == "inv")
            self.require(needs, f"the matrix in {name}", node.arguments[0].span)
        return result

    def _reduction(self, node: syntax.Reduction, scope: Bindings) -> Value:
        loop = self.loop(node.over, scope, lambda size: self.axes([size])[0])
        with self.counting(lambda faults: total(loop.within * faults, loop.index)):
            body = self.value(node.body, {**scope, node.over.index.name: Value(loop.variable)})
        if isinstance(loop.index.size, int) and is_a_lag(loop.index, elements(body.expr)):
            steps = [{loop.index: step} for step in written_out(loop.index, node.over.span)]
            join, nothing = (Add, 0) if node.operator == "sum" else (Mul, 1)
            part = apply("if", loop.within, body.expr, nothing)
            return Value(join(*(substitute(part, step) for step in steps)), body.axes)
        if is_call(body.expr, "if") and not roles(body.expr.operands[0]) & {"param", "latent"}:
            condition, then, otherwise = body.expr.operands
            if otherwise == int(node.operator == "prod"):  # a filter
                loop, body = replace(loop, within=loop.within * condition), Value(then, body.axes)
        if node.operator == "sum":
            return Value(total(loop.within * body.expr, loop.index), body.axes)
        return Value(product_over(body.expr, loop.index, loop.within), body.axes)


def is_table(value: Value) -> bool:
    """Whether it is the whole of a table of numbers."""
    expr = value.expr
    return isinstance(expr, Element) and expr.indices == value.axes and expr.tensor.values is not None


def _entries(value: Value) -> Any:
    """A number or a whole table as nested tuples; otherwise None."""
    if is_table(value):
        return value.expr.tensor.values
    return value.expr if value.expr.is_number and not value.axes else None


def _flat(entries: Any) -> list[Expr]:
    if not isinstance(entries, tuple):
        return [entries]
    return [number for entry in entries for number in _flat(entry)]
