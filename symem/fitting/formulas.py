"""The values of the formulas in a `Location`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import sequence_lengths
from symem.runtime.layout import Arrays

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "**": np.float_power,
    **{name: getattr(np, name) for name in ("exp", "log", "abs", "sin", "cos", "floor", "mod")},
}


def evaluate(formula: Any, dataset: Dataset, params: Arrays, symbols: Mapping[str, Any]) -> Any:
    """`symbols` has the indices, as numbers or as arrays that broadcast, and the centre, width and angle."""
    if not isinstance(formula, tuple):
        return symbols[formula] if isinstance(formula, str) else formula
    operation, *operands = formula
    if operation == "size":
        return dataset.sizes[operands[0]]
    source: Any = operands.pop(0) if operation in ("element", "table") else None
    values = [evaluate(operand, dataset, params, symbols) for operand in operands]
    if operation in FUNCTIONS:
        return FUNCTIONS[operation](*values)
    if operation in ("position", "length"):
        lengths = sequence_lengths(dataset)
        first = np.repeat(np.cumsum(lengths) - lengths, lengths)
        array = np.arange(len(first)) - first if operation == "position" else np.repeat(lengths, lengths)
    elif operation == "element":
        array = params[source] if source in params else dataset.arrays[source]
    else:
        array = source or symbols[operation]
    array = np.asarray(array)
    # A lag reaches before the first row, where a guard leaves it out.
    places = zip(values, array.shape, strict=True)
    return array[tuple(np.clip(place, 0, size - 1).astype(np.intp) for place, size in places)]


def mentions(formula: Any, name: str) -> bool:
    """Whether an index, a variable or an operation occurs in a formula, or in a tuple of them."""
    return any(mentions(part, name) for part in formula) if isinstance(formula, tuple) else formula == name
