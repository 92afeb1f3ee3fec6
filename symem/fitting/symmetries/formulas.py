"""The values of the formulas that a layout holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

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
    "floor": np.floor,
    "mod": np.mod,
    "exp": np.exp,
    "log": np.log,
}


def evaluate(formula: Formula, indices: Sequence[Array], arrays: Arrays, sizes: Mapping[str, int]) -> Array:
    """`indices` broadcast against one another. An index that leaves its axis reads the nearest element."""
    if not isinstance(formula, tuple):
        return np.asarray(formula)
    head, first, *rest = formula
    if head == "index":
        return indices[first]
    if head == "size":
        return np.asarray(sizes[first])
    if head != "element":
        return np.asarray(
            1 * OPERATORS[head](*(evaluate(part, indices, arrays, sizes) for part in formula[1:]))
        )
    table = np.asarray(arrays[first] if isinstance(first, str) else first)
    places = [evaluate(part, indices, arrays, sizes).astype(np.intp) for part in rest]
    return np.asarray(table[tuple(np.clip(at, 0, n - 1) for at, n in zip(places, table.shape, strict=True))])
