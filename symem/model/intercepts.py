"""What in a spec takes the place of a column of ones in a covariate matrix.

A spec has its own intercept if moving the origin of the covariates can be undone by moving parameters: an
added constant, cut points, a rate that multiplies exp(x @ b), or a latent together with its mean. That is a
linear condition on the derivatives of the factors, which is tested at random points. Indices are ignored, and
any function but exp and log is taken to be arbitrary, so that its arguments must stay as they are.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from sympy import Expr

from symem.algebra.nodes import Binder, Call, Element, Tensor, is_call
from symem.model.factors import Factor, Model
from symem.runtime.layout import Array, Axis

MOVABLE = ("real", "ordered", "positive", "nonnegative", "probability", "interval")
STEP, TOLERANCE = 1e-5, 1e-6

Move = Tensor | Element  # all of a covariate or a latent, or one element of a parameter


def find_intercepts(model: Model) -> dict[str, tuple[str, ...]]:
    """By covariate matrix, what absorbs a column of ones in it: parameters, or else earlier matrices."""
    layout = model.layout
    units = {layout.rows, *(each.domain.size for each in layout.of_role("data").values())}
    matrices = [
        model.tensors[name]
        for name, each in layout.of_role("data").items()
        if name not in layout.observed and each.domain.kind != "category" and not each.domain.trailing_axes
        if len(each.shape) == 2 and (each.shape[0] in units or each.shape[1] == layout.rows)
    ]
    if not matrices:
        return {}
    factors = model.of_kind("draw", "term", "mass", "constraint", "given")
    columns = {matrix.shape[matrix.shape[1] != layout.rows] for matrix in matrices}
    cells = dict.fromkeys(cell for factor in factors for cell in _cells(factor.value))
    own = list(dict.fromkeys(filter(None, (_move_of(cell, model, columns) for cell in cells))))
    slopes, found = _slopes(factors, [*matrices, *own], columns), {}
    for at, matrix in enumerate(matrices):
        moved = _undoing(slopes, matrix, own)
        names = [move.tensor.name for move in moved if isinstance(move, Element)] or [
            each.name for each in moved
        ]
        names = names or [each.name for each in matrices[:at] if _undoing(slopes, matrix, [each, *own])]
        found[matrix.name] = tuple(dict.fromkeys(names))
    return found


def _cells(expr: Expr) -> Iterator[Element]:
    """Not the coefficients of data, of which there may be hundreds."""
    is_slope = expr.is_Mul and any(
        isinstance(each, Element) and each.tensor.role == "data" for each in expr.args
    )
    for each in expr.args:
        if not isinstance(each, Element):
            yield from _cells(each)
        elif not is_slope:
            yield each


def _move_of(cell: Element, model: Model, columns: set[Axis]) -> Move | None:
    tensor = cell.tensor
    if tensor.role not in ("param", "latent") or tensor.domain.kind not in MOVABLE:
        return None
    held = {factor.target.tensor for factor in model.of_kind("fix") if factor.target is not None}
    # The reference class of a softmax has its intercept held, but its slopes too.
    of_slopes = {axis for each in held if columns & set(each.shape) for axis in each.shape}
    if tensor in held and not (tensor.shape and of_slopes >= set(tensor.shape)):
        return None
    return cell if tensor.role == "param" else tensor


@np.errstate(all="ignore")
def _slopes(factors: list[Factor], moves: list[Move], column_axes: set[Axis]) -> dict[Move, Array]:
    """The derivative of each factor along each move, at each point, less what is the same at all points."""
    points, rng = 2 * len(moves) + 20, np.random.default_rng(0)
    steps = dict(zip(moves, STEP * np.kron(np.eye(len(moves)), [1, -1])[..., None], strict=True))

    @cache
    def draw(leaf: Expr, count: int) -> Array:
        return rng.uniform(0.2, 0.9, count) + 0j

    def value(expr: Expr) -> Any:
        """(2 × moves, points), and complex so that every logarithm and power exists."""
        if expr.is_number:
            return complex(expr) if expr.is_finite else 1
        if isinstance(expr, Element):
            tensor = expr.tensor
            is_one = tensor.role == "param" or tensor.role == "latent" and {*tensor.shape} <= column_axes
            base = draw(expr, 1 if is_one else points)
            step: Any = steps.get(expr, steps.get(tensor, 0))
            return base * np.exp(step) if tensor.role == "latent" and tensor.domain.low == 0 else base + step
        if expr.is_Add or expr.is_Mul:
            return (sum if expr.is_Add else math.prod)(map(value, expr.args))
        if expr.is_Pow:
            return np.power(value(expr.base), value(expr.exp))
        if is_call(expr, "exp", "log"):
            return getattr(np, expr.name)(value(expr.operands[0]))
        if is_call(expr, "total"):
            return value(expr.body)
        if isinstance(expr, Call | Binder):
            return arbitrary(expr.name, *(expr.operands if isinstance(expr, Call) else [expr.body]))
        return draw(expr, 1)

    def arbitrary(name: str, *operands: Expr) -> Array:
        weights = np.random.default_rng(zlib.crc32(name.encode())).uniform(0.2, 0.9, len(operands))
        return 2 + np.arcsinh(sum(w * value(each) for w, each in zip(weights, operands, strict=True)))

    rows = []
    for factor in factors:
        for part in (factor.guard, factor.value):
            values = np.broadcast_to(value(part), (2 * len(moves), points))
            slopes = (values[::2] - values[1::2]) / (2 * STEP * (1 + np.median(abs(values))))
            rows.append(slopes - slopes.mean(axis=1, keepdims=True))
    return dict(zip(moves, np.nan_to_num(np.hstack(rows), posinf=0, neginf=0), strict=True))


def _undoing(slopes: dict[Move, Array], matrix: Tensor, moves: list[Move]) -> list[Move]:
    """Those of the moves that together undo that of the matrix, if any do."""
    wanted, size = slopes[matrix], np.linalg.norm(slopes[matrix])
    moves = [move for move in moves if np.linalg.norm(slopes[move]) > TOLERANCE * size]
    if not moves or size < TOLERANCE:
        return []
    directions = np.column_stack([slopes[move] / np.linalg.norm(slopes[move]) for move in moves])
    amounts = np.linalg.lstsq(directions, wanted / size, rcond=TOLERANCE / 10)[0]
    if np.linalg.norm(directions @ amounts - wanted / size) > TOLERANCE:
        return []
    return [move for move, amount in zip(moves, amounts, strict=True) if abs(amount) > 1e-3]
