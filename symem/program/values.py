"""The values of an array program: trees of a few operations, whose leaves are literals and names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import Any

from symem.algebra.nodes import Index
from symem.runtime.layout import Axis


class Op(Enum):
    """Operations go by the positions of axes, so a value may be used under any indices."""

    LITERAL = auto()  # detail: a whole number, text, None, or a tuple of such
    FLOAT = auto()  # apart from the literals, since 1.0 == 1
    NAME = auto()  # detail: an argument of the routine, or a name of the runtime
    LOCAL = auto()  # detail: a `Local`
    MAP = auto()  # detail: a function of scalars. The inputs are aligned with the result
    ALIGN = auto()  # detail: each axis's place in the input or None, and whether leading new axes must exist
    SLICE = auto()  # detail: for each leading axis of the input, a position, or None for all
    CONTRACT = auto()  # detail: subscripts, as for einsum
    GATHER = auto()  # an array and its indices: one for the axis in `detail`, or with None one for each axis
    SEGMENT_SUM = auto()  # values, a tuple of their places, and the shape of those places
    CALL = auto()  # a function and its arguments; detail: the keywords of the last ones
    ATTRIBUTE = auto()
    ITEM = auto()
    TUPLE = auto()
    LIST = auto()
    DICT = auto()  # detail: the keys


@dataclass(frozen=True)
class Local:
    """A result that is assigned once. The back end chooses its name, like `hint`."""

    serial: int
    hint: str


@dataclass(frozen=True)
class Value:
    """`axes` has the index that each axis stands for.

    `depth` is that of the innermost scope that it needs, and `varies` says whether it needs the parameters.
    """

    op: Op
    detail: Any = None
    inputs: tuple[Value, ...] = ()
    axes: tuple[Index, ...] = ()
    depth: int = 0
    varies: bool = False
    sizes: tuple[Axis, ...] = field(
        default=(), compare=False
    )  # of the axes that it had before it was an input

    __iter__ = None  # `__getitem__` alone would make it an endless sequence

    def on(self, axes: Iterable[Index]) -> Value:
        return Value(self.op, self.detail, self.inputs, tuple(axes), self.depth, self.varies)

    @property
    def shape(self) -> tuple[Axis, ...]:
        return tuple(axis.size for axis in self.axes) or self.sizes

    def as_input(self) -> Value:
        return Value(self.op, self.detail, self.inputs, (), self.depth, self.varies, self.shape)

    def in_pass(self) -> Value:
        """The same, computed anew for each block in each pass."""
        return replace(self, depth=self.depth or 1, varies=True)

    def attribute(self, name: str) -> Value:
        return operation(Op.ATTRIBUTE, name, self)

    def method(self, name: str, *arguments: Any, **keywords: Any) -> Value:
        return self.attribute(name)(*arguments, **keywords)

    def __getitem__(self, key: Any) -> Value:
        return operation(Op.ITEM, None, self, key)

    def __call__(self, *arguments: Any, **keywords: Any) -> Value:
        return operation(Op.CALL, tuple(keywords), self, *arguments, *keywords.values())

    def leaves(self) -> Iterator[Value]:
        if not self.inputs:
            yield self
        for part in self.inputs:
            yield from part.leaves()


def operation(op: Op, detail: Any, *inputs: Any) -> Value:
    parts = [as_value(part) for part in inputs]
    depth, varies = max((part.depth for part in parts), default=0), any(part.varies for part in parts)
    return Value(
        op, detail, tuple(part.as_input() if part.axes else part for part in parts), (), depth, varies
    )


def as_value(item: Any) -> Value:
    """Tuples, lists and dictionaries may hold values."""
    if isinstance(item, Value):
        return item
    if isinstance(item, dict):
        return operation(Op.DICT, tuple(item), *item.values())
    if isinstance(item, tuple | list):
        return operation(Op.TUPLE if isinstance(item, tuple) else Op.LIST, None, *item)
    return Value(Op.FLOAT if isinstance(item, float) else Op.LITERAL, item)


def name(text: str, depth: int = 0, varies: bool = False) -> Value:
    return Value(Op.NAME, text, depth=depth, varies=varies)


def runtime(function: str, *arguments: Any, **keywords: Any) -> Value:
    """A call of a function that generated code takes from the runtime, from NumPy or from Python."""
    return name(function)(*arguments, **keywords)


def mapped(function: str, *inputs: Any) -> Value:
    return operation(Op.MAP, function, *inputs)


def folded(function: str, inputs: Iterable[Any]) -> Value:
    return as_value(reduce(lambda left, right: mapped(function, left, right), inputs))


NONE, ONE = as_value(None), as_value(1)
BLOCK, DATA, STATS, FREE = name("block", depth=1), name("data"), name("stats"), name("free")
PARAMS, POSITION = name("params", varies=True), BLOCK.attribute("position")


def if_asked(kind: str, value: Any, otherwise: Any) -> Value:
    """In a routine that reports posteriors, by the kind of them that its caller wants."""
    return mapped("choice", mapped("eq", name("kind"), kind), value, otherwise)
