"""The shape and the domain of one declaration."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeGuard

from symem.errors import SpecError
from symem.language import syntax
from symem.language.limits import MAX_AXES, MAX_SIZE
from symem.language.mistakes import suggest
from symem.runtime.axes import offset_axis
from symem.runtime.layout import TRAILING_AXES, Axis, Domain, Variable

PLAIN_DOMAINS = {
    "real": Domain("real"),
    "positive": Domain("positive", 0.0),
    "nonnegative": Domain("nonnegative", 0.0),
    "probability": Domain("probability", 0.0, 1.0),
    "binary": Domain("binary", 0.0, 1.0, 2),
    "count": Domain("count", 0.0),
}
SIZED_DOMAINS = {  # with the least and the greatest element
    "category": (0.0, math.inf),
    "simplex": (0.0, 1.0),
    "ordered": (-math.inf, math.inf),
    "unit_product": (0.0, math.inf),
    "covariance": (-math.inf, math.inf),
    "correlation": (-1.0, 1.0),
    "orthogonal": (-1.0, 1.0),
}
USAGE = {
    "interval": "interval(low, high)",
    "category": 'category(K) or category("A", "B")',
    "simplex": "simplex(K)",
    "ordered": "ordered(K)",
    **{kind: f"{kind}(d)" for kind in ("unit_product", "covariance", "correlation", "orthogonal")},
}
CONSTANT_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
}
CONSTANT_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
}


def named_sizes(declarations: Iterable[syntax.Declaration]) -> Iterator[syntax.Name]:
    for item in declarations:
        trailing = item.domain.arguments if item.domain.name.removeprefix("sparse ") in SIZED_DOMAINS else ()
        for axis in (*item.shape, *trailing):
            if isinstance(name := axis.left if _has_offset(axis) else axis, syntax.Name):
                yield name


def _has_offset(axis: syntax.Expression) -> TypeGuard[syntax.Binary]:
    """As `K - 1` has."""
    match axis:
        case syntax.Binary(operator="+" | "-", left=syntax.Name(), right=syntax.Number()):
            return True
    return False


class DomainReader:
    """Reads declarations, whose numbers may use PI and the spec's top-level lets."""

    def __init__(self, spec: syntax.Spec, are_sizes_local: bool = False) -> None:
        self.lets = {let.name.name: let.value for let in spec.statements if isinstance(let, syntax.Let)}
        self._numeric_axes = () if are_sizes_local else self.lets
        self._constants = {"PI": math.pi}
        for name, value in self.lets.items():
            with suppress(SpecError):  # most lets are not constants
                self._constants[name] = self._constant(value)

    def variable(self, item: syntax.Declaration) -> Variable:
        kind, axes = item.domain.name, [axis.span.text for axis in item.shape]
        if kind in TRAILING_AXES and axes and not item.domain.arguments:
            outer = axes[: -TRAILING_AXES[kind]]
            name = item.name.name + f"[{', '.join(outer)}]" * bool(outer)
            cause = f"{kind} takes its size in round brackets, and not among the axes of {item.name.name}"
            raise SpecError(cause, f"declare it as {name}: {kind}({axes[-1]})", item.domain.span)
        domain = self._domain(item.domain)
        shape = [self._axis(axis) for axis in item.shape]
        if domain.size is not None:
            shape += [domain.size] * domain.trailing_axes
        if len(shape) > MAX_AXES:
            raise SpecError(f"{item.name.name} has too many axes", f"the limit is {MAX_AXES}", item.span)
        return Variable(item.name.name, item.role, tuple(shape), domain)

    def whole(self, node: syntax.Expression) -> int:
        value = self._constant(node)
        if not (value.is_integer() and 1 <= value <= MAX_SIZE):
            remedy = f"a size is a whole number from 1 to the limit of {MAX_SIZE:,}"
            raise SpecError(f"{node.span.text} cannot be a size", remedy, node.span)
        return int(value)

    def _axis(self, node: syntax.Expression) -> Axis:
        if isinstance(node, syntax.Name) and node.name not in self._numeric_axes:
            return node.name
        if _has_offset(node) and isinstance(size := self._axis(node.left), str):
            return offset_axis(size, self.whole(node.right) * (1 if node.operator == "+" else -1))
        return self.whole(node)

    def _domain(self, node: syntax.DomainName) -> Domain:
        kind, arguments = node.name, node.arguments
        if kind == "sparse simplex":
            return replace(self._domain(replace(node, name="simplex")), sparse=True)
        if kind not in PLAIN_DOMAINS and kind not in USAGE:
            raise SpecError(f"there is no domain {kind}", suggest(kind, [*PLAIN_DOMAINS, *USAGE]), node.span)
        if kind in PLAIN_DOMAINS and not arguments:
            return PLAIN_DOMAINS[kind]
        if kind == "interval" and len(arguments) == 2:
            low, high = map(self._constant, arguments)
            if low >= high:
                raise SpecError("this interval is empty", "put the lower end first", node.span)
            return Domain(kind, low, high)
        labels = tuple(argument.value for argument in arguments if isinstance(argument, syntax.Label))
        if kind == "category" and labels and len(labels) == len(arguments):
            if len(set(labels)) < len(labels):
                raise SpecError("a label is listed twice", "list each label once", node.span)
            return Domain(kind, 0.0, len(labels) - 1.0, len(labels), labels)
        if kind in SIZED_DOMAINS and len(arguments) == 1:
            size = self._axis(arguments[0])
            low, high = SIZED_DOMAINS[kind]
            return Domain(
                kind, low, size - 1.0 if kind == "category" and isinstance(size, int) else high, size
            )
        raise SpecError(f"{kind} is not written like this", f"write {USAGE.get(kind, kind)}", node.span)

    def _constant(self, node: syntax.Expression) -> float:
        try:
            value = self._fold(node)
        except (ArithmeticError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise SpecError(f"{node.span.text} is undefined or too large", "write a finite number", node.span)
        return value

    def _fold(self, node: syntax.Expression) -> float:
        match node:
            case syntax.Number(value=value):
                return float(value)
            case syntax.Name(name=name) if name in self._constants:
                return self._constants[name]
            case syntax.Unary(operator="-" | "+" as sign, operand=operand):
                return CONSTANT_OPERATORS[sign](0.0, self._fold(operand))
            case syntax.Binary(operator=sign, left=left, right=right) if sign in CONSTANT_OPERATORS:
                return CONSTANT_OPERATORS[sign](self._fold(left), self._fold(right))
            case syntax.Call(function=function, arguments=[argument]) if function.name in CONSTANT_FUNCTIONS:
                return CONSTANT_FUNCTIONS[function.name](self._fold(argument.value))
        raise SpecError(
            f"a declaration needs a constant here, and {node.span.text} is not one",
            "use numbers, PI or a let of them; an axis may also be a size, as in K or K - 1",
            node.span,
        )
