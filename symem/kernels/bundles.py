"""Six vectors at once. Two such sums, and what is added to them, just fill sixteen registers."""

from typing import Any

from llvmlite.binding import get_host_cpu_features

from symem.kernels import vectors
from symem.kernels.compiling import subroutine
from symem.kernels.vectors import add_up, store
from symem.runtime.layout import Array

WIDTH, load, spread = (  # as wide as a register
    (vectors.LINE_WIDTH, vectors.load_line, vectors.spread_line)
    if get_host_cpu_features().get("avx512f")
    else (vectors.WIDTH, vectors.load, vectors.spread)
)
VECTORS = 6
BUNDLE = VECTORS * WIDTH
Bundle = tuple[Any, ...]


@subroutine
def zeros() -> Bundle:
    zero = spread(0.0)
    return zero, zero, zero, zero, zero, zero


@subroutine
def load_bundle(array: Array, at: int, stride: int) -> Bundle:
    a, b, c = load(array, at), load(array, at + stride), load(array, at + 2 * stride)
    return a, b, c, load(array, at + 3 * stride), load(array, at + 4 * stride), load(array, at + 5 * stride)


@subroutine
def store_bundle(array: Array, at: int, values: Bundle) -> None:
    for place in range(VECTORS):
        store(array, at + place * WIDTH, values[place])


@subroutine
def add_scaled(
    a: Bundle, b: Bundle, array: Array, at: int, stride: int, p: Any, q: Any
) -> tuple[Bundle, Bundle]:
    """a + values * p and b + values * q. Each vector is used as soon as it is read, to spare registers."""
    a0, b0 = _add_one(a[0], b[0], load(array, at), p, q)
    a1, b1 = _add_one(a[1], b[1], load(array, at + stride), p, q)
    a2, b2 = _add_one(a[2], b[2], load(array, at + 2 * stride), p, q)
    a3, b3 = _add_one(a[3], b[3], load(array, at + 3 * stride), p, q)
    a4, b4 = _add_one(a[4], b[4], load(array, at + 4 * stride), p, q)
    a5, b5 = _add_one(a[5], b[5], load(array, at + 5 * stride), p, q)
    return (a0, a1, a2, a3, a4, a5), (b0, b1, b2, b3, b4, b5)


@subroutine
def _add_one(a: Any, b: Any, values: Any, p: Any, q: Any) -> tuple[Any, Any]:
    return a + values * p, b + values * q


@subroutine
def add_up_each(totals: Array, sums: Bundle) -> None:
    for place in range(VECTORS):
        totals[place] += add_up(sums[place])
