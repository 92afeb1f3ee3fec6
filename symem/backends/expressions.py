"""A value of an array program as an expression in NumPy and the runtime."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from functools import cache

from symem.algebra.functions import FUNCTIONS
from symem.backends.names import identifier
from symem.program.values import Local, Op, Value

# A function that is not here is called by its name.
TEMPLATES = {name: function.code for name, function in FUNCTIONS.items() if function.code} | {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "floor_divide": "{} // {}",
    "negative": "-{}",
    "whole_power": "{} ** {}",
    "power": "np.float_power({}, {})",
    "sqrt": "np.sqrt({})",
    "floored_log": "floored(np.log({}))",
    "floored_log1p": "floored(np.log1p({}))",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "agrees": "({0} == {1}) | np.isnan({1})",
    "not": "np.logical_not({})",
    "and": "{} & {}",
    "or": "{} | {}",
    "whole_axis": "{}",  # an index that runs along all of its axis
    "either": "{} or {}",
    "contains": "{1} in {0}",
    "choice": "{1} if {0} else {2}",
}


def placeholder(local: Local) -> str:
    return f"{identifier(local.hint)}_{local.serial}_"


def parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def expression(value: Value) -> ast.expr:
    inputs, detail = [*map(expression, value.inputs)], value.detail
    match value.op:
        case Op.LITERAL | Op.FLOAT:
            return constant(detail)
        case Op.NAME:
            return ast.Name(detail)
        case Op.LOCAL:
            return ast.Name(placeholder(detail))
        case Op.MAP:
            return filled(TEMPLATES[detail], inputs) if detail in TEMPLATES else _called(detail, *inputs)
        case Op.ALIGN:
            return _aligned(inputs[0], *detail)
        case Op.SLICE:
            return _sliced(inputs[0], [":" if place is None else str(place) for place in detail])
        case Op.CONTRACT:
            return _contracted(detail, inputs)
        case Op.GATHER:
            return (
                _called("gather", *inputs) if detail is None else _called("take", *inputs, constant(detail))
            )
        case Op.SEGMENT_SUM:
            return _called("scatter_add", *inputs)
        case Op.CALL:
            plain = len(inputs) - len(detail)
            return ast.Call(inputs[0], inputs[1:plain], [*map(ast.keyword, detail, inputs[plain:])])
        case Op.ATTRIBUTE:
            return ast.Attribute(inputs[0], detail)
        case Op.ITEM:
            return ast.Subscript(inputs[0], inputs[1])
        case Op.DICT:
            return ast.Dict([*map(ast.Constant, detail)], inputs)
    return ast.Tuple(inputs) if value.op == Op.TUPLE else ast.List(inputs)


def constant(value: object) -> ast.expr:
    if isinstance(value, int | float) and value < 0:  # so that it is bracketed where it must be
        return ast.UnaryOp(ast.USub(), constant(-value))
    return ast.Name("np.inf") if value == math.inf else ast.Constant(value)  # type: ignore[arg-type]


def filled(template: str, inputs: Sequence[ast.expr]) -> ast.expr:
    return _builder(template, len(inputs))(inputs)


@cache
def _builder(template: str, count: int) -> Callable[[Sequence[ast.expr]], ast.expr]:
    tree = parsed(template.format(*(f"_{place}" for place in range(count))))

    def copy(node: object, inputs: Sequence[ast.expr]) -> object:
        if isinstance(node, ast.Name) and node.id[0] == "_":
            return inputs[int(node.id[1:])]
        if isinstance(node, ast.AST):
            return type(node)(**{key: copy(part, inputs) for key, part in ast.iter_fields(node)})
        return [copy(part, inputs) for part in node] if isinstance(node, list) else node

    return lambda inputs: copy(tree, inputs)  # type: ignore[return-value]


def _called(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])


def _sliced(array: ast.expr, slots: list[str]) -> ast.expr:
    while slots[-1:] == [":"]:
        slots.pop()
    return filled(f"{{}}[{', '.join(slots)}]", [array]) if slots else array


def _aligned(array: ast.expr, places: Sequence[int | None], is_exact: bool) -> ast.expr:
    order = [place for place in places if place is not None]
    if not order:
        return _called("np.full", ast.Constant((1,) * len(places)), array) if is_exact and places else array  # type: ignore[arg-type]
    if order != sorted(order):
        is_reversed = order == sorted(order, reverse=True)
        array = filled("{}.T" if is_reversed else f"{{}}.transpose{tuple(order)}", [array])
    slots = ["None" if place is None else ":" for place in places]
    return _sliced(array, slots if is_exact else slots[slots.index(":") :])


def _contracted(subscripts: str, arrays: list[ast.expr]) -> ast.expr:
    spelt, result = subscripts.split("->")
    first, *others = terms = spelt.split(",")
    summed = set("".join(terms)) - set(result)
    if len(set(first)) < len(first):
        return _called("np.einsum", ast.Constant(subscripts), *arrays)
    if not others:
        over = tuple(place for place, letter in enumerate(first) if letter in summed)
        return filled(f"{{}}.sum({'' if not result else over[0] if len(over) == 1 else over})", arrays)
    is_matrix_product = len(terms) == 2 and len(summed) == 1 and set(first) & set(others[0]) == summed
    if not is_matrix_product or max(map(len, terms)) > 2:
        return _called("contract", ast.Constant(subscripts), *arrays)
    sides = sorted(zip(terms, arrays, strict=True), key=lambda side: not set(side[0]) & set(result[:1]))
    turned = [
        array if term[end] in summed else ast.Attribute(array, "T")
        for (term, array), end in zip(sides, (-1, 0), strict=True)
    ]
    return filled("{} @ {}", turned)
