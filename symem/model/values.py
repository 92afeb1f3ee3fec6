"""Vectors and matrices while a spec is lowered: one scalar expression, and the indices that are its axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from sympy import Expr

from symem.algebra.construct import substitute, total
from symem.algebra.nodes import Index, Serial
from symem.errors import Span, SpecError
from symem.runtime.layout import Axis


@dataclass(frozen=True)
class Value:
    expr: Expr
    axes: tuple[Index, ...] = ()

    @property
    def shape(self) -> tuple[Axis, ...]:
        return tuple(axis.size for axis in self.axes)

    def at(self, *indices: Expr) -> Expr:
        """One element. A scalar is the same at every position."""
        return substitute(self.expr, dict(zip(self.axes, indices, strict=True))) if self.axes else self.expr


def described(shape: Sequence[Axis]) -> str:
    kind = {0: "a scalar", 1: "a vector", 2: "a matrix"}.get(len(shape), "an array")
    return kind + (f" [{', '.join(map(str, shape))}]" if shape else "")


def mismatch(cause: str, span: Span) -> SpecError:
    return SpecError(cause, "named sizes match by name, and numbers by value; check the declarations", span)


class Arithmetic:
    """Operations on values. Their axes get negative serial numbers, which no other index has."""

    def __init__(self) -> None:
        self._serials = count(Serial.FREE - 1, -1)

    def axes(self, shape: Iterable[Axis]) -> tuple[Index, ...]:
        return tuple(Index(size, next(self._serials)) for size in shape)

    def build(self, shape: Iterable[Axis], element: Callable[..., Expr]) -> Value:
        axes = self.axes(shape)
        return Value(element(*axes), axes)

    def elementwise(self, function: Callable[..., Expr], operands: Sequence[Value], span: Span) -> Value:
        shapes = list(dict.fromkeys(operand.shape for operand in operands if operand.shape))
        if len(shapes) > 1:
            raise mismatch(f"this combines {described(shapes[0])} with {described(shapes[1])}", span)
        return self.build(shapes[0] if shapes else (), lambda *at: function(*(o.at(*at) for o in operands)))

    def product(self, left: Value, right: Value, span: Span) -> Value:
        if not (1 <= len(left.axes) <= 2 and 1 <= len(right.axes) <= 2):
            found = f"{described(left.shape)} and {described(right.shape)}"
            cause = f"@ multiplies vectors and matrices, not {found}"
            raise SpecError(cause, "write * for a scalar, and index an array down to a matrix", span)
        if left.shape[-1] != right.shape[0]:
            raise mismatch(f"@ cannot multiply {described(left.shape)} by {described(right.shape)}", span)
        rows = self.axes(left.shape[:-1])
        inner, *columns = self.axes(right.shape)
        return Value(total(left.at(*rows, inner) * right.at(inner, *columns), inner), (*rows, *columns))
