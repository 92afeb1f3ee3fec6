"""The values of the formulas that a layout holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import sequence_lengths
from symem.runtime.layout import Array, Arrays
from symem.runtime.symmetries import Formula

OPERATORS: dict[str, Callable[..., Array]] = {
    "+": lambda *parts: reduce(np.add, parts),
    "*": lambda *parts: reduce(np.multiply, parts),
    "**": np.float_power,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "not": np.logical_not,
    "or": np.logical_or,
    "if": np.where,
    **{name: getattr(np, name) for name in ("floor", "mod", "exp", "log", "abs", "sin", "cos")},
}


def evaluate(formula: Formula, indices: Any, arrays: Arrays, sizes: Mapping[str, int]) -> Array:
    """`indices` broadcast against one another. As a mapping, it may have further symbols, such as "centre".

    An index that leaves its axis reads the nearest element, as a lag does where a guard leaves it out.
    """
    if not isinstance(formula, tuple):
        return np.asarray(formula)
    head, *operands = formula
    if head in ("index", "size"):
        return np.asarray((indices if head == "index" else sizes)[operands[0]])
    source = operands.pop(0) if head == "element" else None
    values = [evaluate(operand, indices, arrays, sizes) for operand in operands]
    if head in OPERATORS:
        return np.asarray(1 * OPERATORS[head](*values))
    table = np.asarray(
        indices[head] if source is None else arrays[source] if isinstance(source, str) else source
    )
    places = zip(values, table.shape, strict=True)
    return np.asarray(table[tuple(np.clip(at, 0, count - 1).astype(np.intp) for at, count in places)])


def on_data(formula: Formula, dataset: Dataset, params: Arrays, symbols: Mapping[str, Any]) -> Array:
    """With each row's position in its sequence, and the length of that."""
    if mentions(formula, "position") or mentions(formula, "length"):
        lengths = sequence_lengths(dataset)
        first = np.repeat(np.cumsum(lengths) - lengths, lengths)
        symbols = {
            **symbols,
            "position": np.arange(len(first)) - first,
            "length": np.repeat(lengths, lengths),
        }
    return evaluate(formula, symbols, dataset.arrays | params, dataset.sizes)


def mentions(formula: Formula, name: str) -> bool:
    """Whether an index, a variable or an operation occurs in a formula, or in a tuple of them."""
    return any(mentions(part, name) for part in formula) if isinstance(formula, tuple) else formula == name
