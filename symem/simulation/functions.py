"""The operators and functions of the language, on terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from symem.model import interpret_expressions as plain
from symem.runtime.layout import Array
from symem.simulation.sparsity import element_of, joined, normalized, scaled, total
from symem.simulation.terms import Term, Value, apply, as_real, constant, either, elementwise, with_rank

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
CODES = {"sigmoid": "(1 / (1 + np.exp(-{})))", "softmax": "softmax({})", "normalize": "normalize({})"}


def operate(sign: str, left: Term, right: Term) -> Term:
    if sign == "@":
        dense, is_dot = _product(as_real(left), as_real(right)), len(left.shape) == len(right.shape) == 1
        return total(dense, operate("*", left, right)) if is_dot and (left.filled or right.filled) else dense
    term = by_element(partial(_operate, sign), left, right)
    for vector, other in ((left, right), (right, left))[: 1 if sign == "/" else 2]:
        if len(term.shape) != 1 or vector.shape != term.shape or other.shape not in ((), term.shape):
            continue
        if sign == "==" and vector.value is not None and not other.shape and other.value is None:
            return term.knowing(filled=joined(vector.value, other))
        if sign in ("*", "/") and vector.filled:
            return term.knowing(
                filled=scaled(vector.filled, other, np.multiply if sign == "*" else np.divide)
            )
    return term


def by_element(make: Callable[..., Term], *operands: Term) -> Term:
    """`make` acts on each element by itself."""
    term = make(*operands)
    if len(term.shape) != 1 or term.view or any(each.shape not in ((), term.shape) for each in operands):
        return term
    if not all(map(element_of, filter(lambda each: each.shape, operands))):
        return term

    def element(index: Term) -> Term:
        return make(*(own(index) if each.shape and (own := element_of(each)) else each for each in operands))

    return term.knowing(element=element)


def _operate(sign: str, left: Term, right: Term) -> Term:
    function = operator.mul if sign == "*" else plain.OPERATORS[sign]
    if sign in ("and", "or"):
        if left.shape or right.shape:
            return elementwise(function, left, right)
        second = operate("!=", right, constant(0))
        return either(left, second, constant(0)) if sign == "and" else either(left, constant(1), second)
    if sign in COMPARISONS:
        return elementwise(
            lambda one, other: np.intp(function(one, other)), left, right, code=f"(1 * ({{}} {sign} {{}}))"
        )
    if sign in ("+", "-"):  # these keep an index whole, and cannot overflow
        return elementwise(function, left, right)
    return elementwise(function, as_real(left), as_real(right))


def _product(left: Term, right: Term) -> Term:
    match len(left.shape), len(right.shape):
        case 1, 1:
            return apply(
                lambda one, other: one @ other if other.ndim == 1 else np.vecdot(one, other),
                left,
                right,
                code="dot({}, {})",
            )
        case 2, 1:
            return apply(_matrix_times_vector, left, right, code="times({}, {})")
        case 1, _:
            return _product(transposed(right), left)
        case rank, 1:
            return apply(np.vecdot, left, with_rank(right, rank))
    return elementwise(operator.matmul, left, right)


def _matrix_times_vector(matrix: Array, vector: Array) -> Array:
    return vector.dot(matrix.T) if matrix.ndim == 2 else np.einsum("...ij,...j->...i", matrix, vector)


def transposed(term: Term) -> Term:
    return apply(np.matrix_transpose, term) if len(term.shape) > 1 else term


def stacked(*items: Term) -> Term:
    rank = max(len(item.shape) for item in items)
    return elementwise(lambda *values: np.stack(np.broadcast_arrays(*values), -1 - rank), *items)


def _diagonal(term: Term) -> Term:
    if len(term.shape) == 1:
        return apply(lambda vector: vector[..., None] * np.eye(term.shape[0]), term)
    return apply(np.linalg.diagonal, term)


def _over_all_axes(reduction: Callable[..., Value], term: Term) -> Term:
    return apply(partial(reduction, axis=tuple(range(-len(term.shape), 0))), as_real(term))


def _of_reals(function: Callable[..., Value], name: str = "") -> Callable[..., Term]:
    def term(*operands: Term) -> Term:
        code = CODES.get(name) if all(len(operand.shape) < 2 for operand in operands) else None
        return elementwise(function, *map(as_real, operands), code=code)

    return partial(by_element, term) if name in plain.ELEMENTWISE else term


def _normalize(vector: Term) -> Term:
    term = _of_reals(plain.FUNCTIONS["normalize"], "normalize")(vector)
    return term.knowing(filled=normalized(vector.filled)) if vector.filled else term


FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{
        name: _of_reals(plain.FUNCTIONS[name], name)
        for name in (*plain.ELEMENTWISE, "softmax", "inv", "logdet")
    },
    "normalize": _normalize,
    "cholesky": _of_reals(np.linalg.cholesky),
    "trace": _of_reals(np.linalg.trace),
    "diag": _diagonal,
    "eye": lambda size: constant(np.eye(int(size.value))),
    "len": lambda vector: constant(vector.shape[0]),
    "sum": lambda term: total(_over_all_axes(np.sum, term), term),
    "prod": partial(_over_all_axes, np.prod),
}
