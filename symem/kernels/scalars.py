"""What generated loops call: functions of one number without branches, and moves of a tile of numbers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from symem.kernels.compiling import subroutine
from symem.kernels.elementary import LOG2, exp, larger, log
from symem.kernels.sweep import add_scores, add_totals
from symem.kernels.vectors import LINE_WIDTH, add_up, intrinsic, lanes_at, load_line, masked, prefetch
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO
from symem.runtime.table import NEGLIGIBLE

__all__ = ["NEGLIGIBLE", "add_scores", "add_totals", "larger", "prefetch"]  # only generated loops use them

TILE = 256
BAND, SPAN = 12, 96  # lines and their cells, which a matrix product takes together. They fill whole bundles
PROBES, SHORTEST_RUN = 8, 6  # of a tile, for runs of equal places
FEW_CELLS, COPIES = 64, 4  # additions to a small table wait for one another, so they take turns among copies


@intrinsic
def select(_: Any, holds: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return types.float64(types.boolean, types.float64, types.float64), generate


@intrinsic
def add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """So that a sum is vectorised, while every other expression keeps its rounding."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc", "nsz"])

    return types.float64(types.float64, types.float64), generate


@intrinsic
def pointer_to(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


def _stack_of(kind: types.Type) -> Any:
    """Room for a tile. The compiler knows that it overlaps nothing else."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(kind), size=TILE)
        room.align = 64
        return room

    return intrinsic(lambda _: (types.CPointer(kind)(), generate))


on_stack, places_on_stack = _stack_of(types.float64), _stack_of(types.intp)


@intrinsic
def one_by_one(_: Any, table: Any, place: Any) -> Any:
    """table[place], in a loop that must not be vectorised: the gather instructions are slower than a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[0], [arguments[1]])
        return builder.load_atomic(address, "unordered", 8, typ=ir.DoubleType())

    return types.float64(table, types.intp), generate


@subroutine
def spaced(at: int, by: int) -> tuple[int, ...]:
    """Where each line of a tile starts."""
    return at, at + by, at + 2 * by, at + 3 * by, at + 4 * by, at + 5 * by, at + 6 * by, at + 7 * by


@subroutine
def shifted(at: Any, by: int) -> tuple[int, ...]:
    return at[0] + by, at[1] + by, at[2] + by, at[3] + by, at[4] + by, at[5] + by, at[6] + by, at[7] + by


@subroutine
def clipped(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


@subroutine
def has_runs(places: Any, count: int) -> bool:
    same = 0
    for t in range(0, count - SHORTEST_RUN, TILE // PROBES):
        same += places[t] == places[t + SHORTEST_RUN]
    return 2 * same > PROBES


@subroutine
def add_runs(table: Any, places: Any, values: Any, count: int) -> None:
    """A line of values is two masked sums, unless it has more than two places."""
    for start in range(0, count, LINE_WIDTH):
        stop, line = min(start + LINE_WIDTH, count), load_line(values, start)
        first, last = places[start], places[stop - 1]
        early, late = lanes_at(places, start, first), lanes_at(places, start, last)
        if stop - start == LINE_WIDTH and early | late == (1 << LINE_WIDTH) - 1:
            table[first] += add_up(masked(line, early))
            table[last] += add_up(masked(line, late & ~early))
        else:
            for t in range(start, stop):
                table[places[t]] += values[t]


@intrinsic
def in_a_line(_: Any, pointer: Any) -> Any:
    """How many of its items fill a line of the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = context.get_abi_sizeof(context.get_data_type(pointer.dtype))
        return context.get_constant(types.intp, 8 * LINE_WIDTH // size)

    return types.intp(pointer), generate


@subroutine
def clipped_number(index: float, size: int) -> int:
    """NaN gives 0."""
    return int(select(index > 0, select(index < size - 1, index, size - 1.0), 0.0))


@subroutine
def is_odd(x: float) -> bool:
    """Whether `log` fails at it."""
    return (x < NEGLIGIBLE) | (x == np.inf)


@subroutine
def safe_log(x: float) -> float:
    is_tiny = x < NEGLIGIBLE
    plain = log(x * select(is_tiny, 2.0**100, 1.0)) - select(is_tiny, 100 * LOG2, 0.0)
    return select(x > 0, select(x < np.inf, plain, x), select(x == 0, LOG_ZERO, np.nan))


@subroutine
def safe_log1p(x: float) -> float:
    """The second term makes up for the rounding of 1 + x."""
    whole = 1.0 + x
    return safe_log(whole) + select((whole > 0) & (whole < 4), (x - (whole - 1.0)) / whole, 0.0)


@subroutine
def floored(logarithm: float) -> float:
    return select(logarithm < -745, -745.0, logarithm)


@subroutine
def any_exp(x: float) -> float:
    """As a square, it overflows and underflows where it should."""
    root = exp(select(x > 1000, 500.0, 0.5 * x))
    return root * root


@subroutine
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + any_exp(-x))


@subroutine
def softplus(x: float) -> float:
    return select(x < 0, 0.0, x) + safe_log1p(exp(-abs(x)))


@subroutine
def finite(x: float) -> float:
    return select(abs(x) < -IMPOSSIBLE, x, 0.0)


@subroutine
def as_positive(x: float) -> float:
    return select(x > 0, x, np.nan)
