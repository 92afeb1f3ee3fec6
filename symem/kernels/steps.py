"""Compiles the steps of a simulated chain, which `simulation.stepping` writes in terms of these functions."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from symem.kernels.compiling import Kernel, subroutine
from symem.runtime.layout import Array


@subroutine
def place(index: float, length: int) -> int:
    if not 0 <= index < length:
        raise IndexError
    return int(index)


@subroutine
def argument(value: float) -> float:
    """Numba's samplers do not check theirs, and some would never return."""
    if not 0 <= value < 9e18:
        raise ValueError("an argument of a distribution is out of range")
    return value


# These are loops because Numba takes seconds to compile NumPy's forms.
@subroutine
def first_above(cumulative: Array, level: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if cumulative[middle] > level else (middle + 1, high)
    return low


@subroutine
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@subroutine
def normalize(shares: Array, cumulative: bool = False) -> Array:
    result, total = np.empty(len(shares)), 0.0
    for at in range(len(shares)):
        total += shares[at]
        result[at] = total if cumulative else shares[at]
    for at in range(len(shares)):
        result[at] /= total
    return result


@subroutine
def softmax(scores: Array) -> Array:
    weights, peak = np.empty(len(scores)), -np.inf
    for score in scores:
        peak = score if score > peak else peak
    for at in range(len(scores)):
        weights[at] = np.exp(scores[at] - peak)
    return normalize(weights)


@subroutine
def store(cells: Array, values: Array) -> None:
    for at in range(len(cells)):
        cells[at] = values[at]


@subroutine
def times(matrix: Array, vector: Array) -> Array:
    product = np.empty(len(matrix))
    for row in range(len(matrix)):
        product[row] = dot(matrix[row], vector)
    return product


def compiled(source: str, arguments: tuple[Any, ...]) -> Callable[..., None] | None:
    """The function that `source` defines, for such arguments. None if Numba has no form of it."""
    return _kernel(source, tuple(map(numba.typeof, arguments)))


@lru_cache(maxsize=64)
def _kernel(source: str, types: tuple[Any, ...]) -> Kernel | None:
    name, defined = f"steps_{hashlib.sha256(source.encode()).hexdigest()[:32]}", dict[str, Any]()
    text = f"from __future__ import annotations\ndef {name}({source.partition('(')[2]}"
    exec(compile(text, __file__, "exec"), globals(), defined)  # Numba's cache needs a file
    kernel = Kernel(defined[name], types)
    try:
        kernel.prepare()
    except numba.TypingError:
        return None
    return kernel
