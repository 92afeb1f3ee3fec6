"""Printed formulas as code needs them: with their shapes, and with every index counted from 0."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, reduce

from symem.algebra.nodes import Index, Tensor
from symem.render.formula import (
    OPEN,
    RELATIONS,
    Big,
    Formula,
    Letter,
    Op,
    Symbol,
    Words,
    descend,
    is_op,
    label,
    minus,
    number,
    op,
    parts,
    plus,
    relation,
    shifted,
    times,
)
from symem.runtime.layout import Axis, Domain, Variable

Shape = tuple[Axis | None, Axis | None]  # of the rows and of the columns; a column vector has no second
SCALAR: Shape = (None, None)
KEEP_SHAPE = (
    "minus",
    "over",
    "inverse",
    "expect",
    "if",
    "function",
    "call",
    "part",
)  # that of their first operand


class NotCovered(Exception):
    """The message names a step that the derivation gives in words, or in a form that has no plain code."""


def tensor_of(formula: Formula) -> Tensor | None:
    return formula.meaning if isinstance(formula, Symbol) and isinstance(formula.meaning, Tensor) else None


def is_index(formula: Formula) -> bool:
    return isinstance(formula, Symbol) and isinstance(formula.meaning, Index)


def axis_of(index: Formula) -> Axis:
    assert isinstance(index, Symbol) and isinstance(index.meaning, Index)
    return index.meaning.size


def new_symbol(name: str, shape: tuple[Axis, ...] = (), role: str = "local") -> Symbol:
    """A quantity that only the code has a name for."""
    tensor = Tensor(Variable(f"#{role} {name}", role, shape, Domain("real")))
    return Symbol(Letter(name), tensor, bold=bool(shape))


def subscripted(symbol: Symbol, *subscripts: Formula) -> Symbol:
    tensor = tensor_of(symbol)
    assert tensor is not None
    return replace(
        symbol, subscripts=subscripts, bold=len(subscripts) < len(tensor.shape) or OPEN in subscripts
    )


def symbols_in(formula: Formula) -> list[Symbol]:
    """Subscripts and limits included."""
    found: list[Symbol] = []
    for part in descend(formula):
        inner = part.subscripts if isinstance(part, Symbol) else ()
        inner = (part.low, part.high) if isinstance(part, Big) and part.low and part.high else inner
        found += [part] if isinstance(part, Symbol) else []
        found += [symbol for each in inner for symbol in symbols_in(each)]
    return list(dict.fromkeys(found))


def mapped(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """With `change` applied to each of its own parts."""
    if isinstance(formula, Symbol):
        return replace(formula, subscripts=tuple(map(change, formula.subscripts)))
    if isinstance(formula, Big):
        low, high = (limit and change(limit) for limit in (formula.low, formula.high))
        return replace(formula, body=change(formula.body), low=low, high=high)
    if not isinstance(formula, Op):
        return formula
    operands = tuple(map(change, formula.operands))
    if formula.name in RELATIONS:
        return relation(formula.name, *operands)
    if formula.name in ("plus", "minus"):
        return plus(*operands) if formula.name == "plus" else minus(*operands)
    return Op(formula.name, operands)


def substituted(formula: Formula, values: Mapping[Formula, Formula]) -> Formula:
    return values[formula] if formula in values else mapped(formula, lambda part: substituted(part, values))


@lru_cache(maxsize=1 << 12)
def shape_of(formula: Formula) -> Shape:
    if isinstance(formula, Symbol):
        return _padded(_open_axes(formula)) if formula.bold else SCALAR
    if isinstance(formula, Big):
        return shape_of(formula.body)
    if not isinstance(formula, Op):
        return SCALAR
    name, operands = formula.name, formula.operands
    rows, columns = first = shape_of(operands[0])
    if name in KEEP_SHAPE or (name == "tuple" and len(operands) == 1):
        return first
    if name == "entry":
        kept = zip(first, (*operands[1:], OPEN), strict=False)
        return _padded([axis for axis, place in kept if place == OPEN and axis])
    if name in ("plus", "times"):
        shapes = [shape for shape in map(shape_of, operands) if shape != SCALAR] or [SCALAR]
        return shapes[0] if name == "plus" else reduce(product_shape, shapes)
    if name == "blocks":
        return "#stack" if operands[1:] else shape_of(parts(operands[0], "list")[0])[0], "#stack"
    if name == "array":
        return axis_of(operands[0]), axis_of(operands[1])
    others: dict[str, Shape] = {
        "transpose": (columns, rows),
        "diag": (rows, rows),
        "tuple": (len(operands), rows),
        "stack": ("#stack", None),
    }
    return others.get(name, SCALAR)


def product_shape(left: Shape, right: Shape) -> Shape:
    return right if left == SCALAR else (left[0], right[1])


def _open_axes(symbol: Symbol) -> list[Axis]:
    if isinstance(symbol.meaning, tuple):
        kind, axis = symbol.meaning
        return [axis, axis] if kind == "identity" else [axis]
    assert isinstance(symbol.meaning, Tensor)
    places = (*symbol.subscripts, *[OPEN] * len(symbol.meaning.shape))
    return [axis for axis, place in zip(symbol.meaning.shape, places, strict=False) if place == OPEN]


def _padded(axes: list[Axis]) -> Shape:
    rows, columns, *_ = *axes, None, None
    return rows, columns


def _origin(axis: Axis | None) -> int:
    return int(isinstance(axis, str))


def from_zero(formula: Formula) -> Formula:
    """Labels become codes too, and no parameter keeps the superscript of its iteration."""
    if isinstance(formula, Symbol):
        tensor = tensor_of(formula)
        is_code = tensor and tensor.domain.finite and not formula.bold
        axis = axis_of(formula) if is_index(formula) else tensor.domain.size if tensor and is_code else None
        return shifted(bare(formula), _origin(axis))
    if isinstance(formula, Big):
        axis = axis_of(formula.index) if is_index(formula.index) else None
        low, high = (end and _place(end, axis) for end in (formula.low, formula.high))
        return Big(formula.name, bare(formula.index), from_zero(formula.body), low, high, formula.whole)
    if not isinstance(formula, Op):
        return formula
    first, *others = formula.operands
    if formula.name == "entry":
        axes = shape_of(first)
        if axes == SCALAR:  # in a stack: a vector, given by its entry at an index
            return Op("vector", (from_zero(first), *map(bare, others)))
        return Op("entry", (from_zero(first), *map(_place, others, (*axes, None, None))))
    if formula.name == "array":
        return Op("array", (bare(first), bare(others[0]), from_zero(others[1])))
    if formula.name == "integral":
        return Op("integral", (from_zero(first), bare(others[0]), *map(from_zero, others[1:])))
    if formula.name in RELATIONS and isinstance(others[0], Words) and (tensor := tensor_of(first)):
        others = [number(list(map(label, tensor.domain.labels)).index(others[0]))]
        return Op(formula.name, (bare(first), *others))
    return mapped(formula, from_zero)


def bare(symbol: Formula) -> Symbol:
    """A symbol whose own value is as printed, with subscripts that count from 0."""
    symbol = parts(symbol, "plus")[0]
    assert isinstance(symbol, Symbol)
    if is_index(symbol):  # a letter is one index, in whichever formula
        return Symbol(symbol.letter, Index(axis_of(symbol), 0))
    tensor = tensor_of(symbol)
    axes = tensor.shape if tensor else symbol.meaning[1:] if isinstance(symbol.meaning, tuple) else (None,)
    return replace(symbol, subscripts=tuple(map(_place, symbol.subscripts, axes)), iteration=None)


def _place(subscript: Formula, axis: Axis | None) -> Formula:
    return subscript if subscript == OPEN else shifted(from_zero(subscript), -_origin(axis))


def with_conditions_apart(formula: Formula) -> tuple[list[Formula], Formula]:
    """The conditions of a product's indicators, and the product without them."""
    if isinstance(formula, Big) and formula.name == "sum":  # a condition may guard a factor outside the sum
        conditions, body = with_conditions_apart(formula.body)
        if outside := [each for each in conditions if formula.index not in symbols_in(each)]:
            inside = (op("indicator", each) for each in conditions if each not in outside)
            return outside, replace(formula, body=times(*inside, body))
    if not isinstance(formula, Op) or not is_op(formula, "indicator", "times", "over", "minus"):
        return [], formula
    if formula.name == "indicator":
        return [formula.operands[0]], number(1)
    split = [
        with_conditions_apart(part) for part in formula.operands[: 1 if formula.name == "over" else None]
    ]
    rest = [part for _, part in split if part != number(1) or formula.name != "times"] or [number(1)]
    rest += formula.operands[1:] if formula.name == "over" else ()
    whole = rest[0] if formula.name == "times" and len(rest) == 1 else Op(formula.name, tuple(rest))
    return [condition for conditions, _ in split for condition in conditions], whole
