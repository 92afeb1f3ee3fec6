"""A `range` as an index over a whole axis, with a condition that keeps it within the range."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isfinite

from sympy import Add, Expr, Integer, Mul, S

from symem.algebra.bounds import bounds, is_nonnegative
from symem.algebra.construct import apply, size_value, substitute
from symem.algebra.nodes import (
    CONDITIONS,
    Element,
    Index,
    Size,
    elements,
    find,
    free_indices,
    is_call,
    range_of,
)
from symem.errors import Span, SpecError
from symem.runtime.layout import Axis

TRIAL_SIZES = (1, 2, 3, 4, 5, 8, 1000)
MOST_UNROLLED = 64


@dataclass(frozen=True)
class Loop:
    index: Index
    variable: Expr  # what the loop's name stands for
    within: Expr


def loop_over(
    start: Expr, stop: Expr, new_index: Callable[[Axis], Index], span: Span, declared: Iterable[Axis]
) -> Loop:
    """A range that overshoots a size by no more than its start, such as range(1, K + 1), is shifted back.

    That is unless an axis of just that length is `declared`.
    """
    own = next((axis for axis in declared if stop.is_Add and size_value(axis) == stop), None)
    overshoot, rest = stop.as_coeff_Add()
    shift = overshoot if isinstance(rest, Size) and overshoot > 0 and not own else S.Zero
    start, stop = start - shift, stop - shift
    size = own or _axis_of(stop) if is_whole(start) and is_whole(stop) else None
    if size is None or (start.is_number and start < 0):
        remedy = "a range runs from 0 or later up to a size or less, as in range(1, T) or range(K - 1)"
        raise SpecError("this range does not lie within an axis", remedy, span)
    index = new_index(size)
    return Loop(index, index + shift, apply("le", start, index) * apply("lt", index, stop))


def is_a_lag(index: Index, found: Iterable[Element]) -> bool:
    """Whether the index moves a finite latent along its sequence, as `l` does in `z[t - l]`."""
    return any(
        index in free_indices(place) and any(step.size == size for step in free_indices(place) - {index})
        for state in found
        if state.tensor.role == "latent" and state.tensor.domain.finite
        for place, size in zip(state.indices, state.tensor.shape, strict=True)
    )


def written_out(index: Index, span: Span) -> list[Integer]:
    """The values of an index over a number, for a loop or a sum that cannot stay one."""
    if int(index.size) > MOST_UNROLLED:
        cause = f"a range of lags, or over part of an axis, is past the limit of {MOST_UNROLLED} steps"
        raise SpecError(cause, "use fewer lags, or loop over the whole axis with an `if` inside", span)
    return list(map(Integer, range(int(index.size))))


def _axis_of(stop: Expr) -> Axis | None:
    """The axis within which a range that ends at `stop` lies."""
    if isfinite(highest := bounds(stop)[1]):
        own = [size for size in map(range_of, _leaves(stop)) if isinstance(size, int)]
        return max([int(highest), 1, *own])
    for size in find(stop, lambda node: isinstance(node, Size)):
        if is_nonnegative(size - stop):
            return size.name
    if len(leaves := _leaves(stop)) != 1:
        return None
    (leaf,) = leaves
    # A leaf that is no size lies on an axis, which is then at least one longer than its value.
    axis, below = (leaf.name, 0) if isinstance(leaf, Size) else (range_of(leaf), 1)
    stops = {size: substitute(stop, {leaf: Integer(size - below)}) for size in TRIAL_SIZES}
    return axis if all(found.is_number and found <= size for size, found in stops.items()) else None


def _leaves(expr: Expr) -> list[Expr]:
    return elements(expr) or find(expr, lambda node: isinstance(node, Size | Index))


def is_whole(expr: Expr) -> bool:
    if isinstance(expr, Element):
        return expr.tensor.domain.discrete
    if is_call(expr, "if", "pick", "mod", "abs"):
        return all(map(is_whole, expr.operands))
    if is_call(expr, "total"):
        return is_whole(expr.body)
    if isinstance(expr, Add | Mul) or (expr.is_Pow and expr.exp.is_positive):
        return all(map(is_whole, expr.args))
    return expr.is_Integer or isinstance(expr, Index | Size) or is_call(expr, "floor", *CONDITIONS)
