"""Matrices D M Dᵀ with D orthogonal. Their determinant is that of M, and their inverse is D inv(M) Dᵀ."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sympy import Expr, Mul

from symem.algebra.construct import apply, bind, opened, rewrite, total
from symem.algebra.nodes import Binder, Element, Index, free_indices, fresh_indices, is_call, tensors
from symem.algebra.terms import expand


class Congruence(NamedTuple):
    turn: Callable[[Expr, Expr], Expr]  # an element of D
    inner: Expr  # the matrix M


def has_orthogonal(expr: Expr) -> bool:
    return any(tensor.domain.kind == "orthogonal" for tensor in tensors(expr))


def congruence(matrix: Binder) -> Congruence | None:
    if not has_orthogonal(matrix):
        return None
    body, (row, column) = opened(matrix)
    terms = expand(body, inside=lambda part: is_call(part, "total"), avoid=free_indices(body), unroll=False)
    if len(terms) != 1:
        return None
    (term,) = terms
    left, rest = term.split(lambda factor: row in free_indices(factor))
    right = term.split(lambda factor: column in free_indices(factor))[0]
    if not all(
        isinstance(side, Element) and side.tensor.domain.kind == "orthogonal" for side in (left, right)
    ):
        return None
    side = -1 if left.indices[-1] == row else -2
    first, second = left.indices[-3 - side], right.indices[-3 - side]

    def turn(outer: Expr, inner: Expr) -> Expr:
        return left.tensor[(*left.indices[:-2], *((outer, inner) if side == -2 else (inner, outer)))]

    if (left, right) != (turn(row, first), turn(column, second)) or not {first, second} <= {*term.indices}:
        return None
    if not free_indices(Mul(*left.indices[:-2])).isdisjoint([row, *term.indices]):
        return None
    axes = fresh_indices([row.size] * 2, [*free_indices(term.body), *term.indices])
    selector = apply("eq", first, axes[0]) * apply("eq", second, axes[1])
    return Congruence(turn, bind("matrix", total(selector * rest / right, *term.indices), axes))


def with_inverses_turned(expr: Expr, avoid: tuple[Index, ...]) -> Expr:
    """For the M-step alone: the E-step does better with a precision matrix that is whole."""

    def change(node: Expr) -> Expr:
        if not (is_call(node, "inv") and (found := congruence(node.operands[0]))):
            return node
        matrix, first, second = node.operands
        p, q = fresh_indices([matrix.indices[0].size] * 2, [*free_indices(node), *avoid])
        return total(found.turn(first, p) * apply("inv", found.inner, p, q) * found.turn(second, q), p, q)

    return rewrite(expr, change, has_orthogonal)
