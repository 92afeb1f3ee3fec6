"""Derivatives by one element of a tensor, and the degree of a polynomial in some tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import inf

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, opened, substitute, total
from symem.algebra.functions import function
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    Tensor,
    call,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    remembered,
    tensors,
)
from symem.algebra.terms import Term, expand


def generic(tensor: Tensor, avoid: Iterable[Index] = ()) -> Element:
    """The element that stands for them all."""
    return tensor[fresh_indices(tensor.shape, avoid)]


def differentiate(terms: Iterable[Term], by: Element) -> list[Term]:
    """The derivative of a sum of terms. Indices that are free in both stay one index."""
    own = free_indices(by)
    parts = []
    for term in terms:
        if by.tensor in tensors(term.body):
            term = apart_from(term, own)
            parts += [Term(product, term.indices) for product in chain_rule(term.body, by)]
    return expand(parts, avoid=own, unroll=False)


def apart_from(term: Term, indices: Collection[Index]) -> Term:
    """The same term, summed over none of `indices`."""
    clashing = [index for index in term.indices if index in indices]
    if not clashing:
        return term
    others = fresh_indices((i.size for i in clashing), [*indices, *free_indices(term.body), *term.indices])
    names = dict(zip(clashing, others, strict=True))
    return Term(substitute(term.body, names), tuple(names.get(index, index) for index in term.indices))


@remembered
def chain_rule(expr: Expr, by: Element) -> tuple[Expr, ...]:
    """Products that sum to the derivative. They stay apart, so that each shows its Kronecker deltas."""
    return tuple(_products(expr, by))


def _products(expr: Expr, by: Element) -> list[Expr]:
    if by.tensor not in tensors(expr):
        return []
    if isinstance(expr, Element):
        if expr.tensor != by.tensor:
            return []
        pairs = zip(expr.indices, by.indices, strict=True)
        return [Mul(*(apply("eq", mine, other) for mine, other in pairs))]
    if expr.is_Add:
        return [product for part in expr.args for product in chain_rule(part, by)]
    if expr.is_Mul:
        return [
            Mul(product, *expr.args[:place], *expr.args[place + 1 :])
            for place, factor in enumerate(expr.args)
            for product in chain_rule(factor, by)
        ]
    if expr.is_Pow:
        base, exponent = expr.args
        lower = base ** (exponent - 1) if exponent.is_number else expr / apply("group", base)
        by_base = [exponent * lower * product for product in chain_rule(base, by)]
        logarithms = (apply("group", apply("log", base)) * product for product in chain_rule(exponent, by))
        return by_base + [expr * logarithm for logarithm in logarithms]
    if isinstance(expr, Binder):
        body, indices = opened(expr, free_indices(by))
        share = call("exp", body - expr) if expr.name == "logsumexp" else S.One
        return [total(share * product, *indices) for product in chain_rule(body, by)]
    return _through_call(expr, by)


def _through_call(expr: Call, by: Element) -> list[Expr]:
    if expr.name in ("inv", "logdet"):
        matrix = expr.operands[0]
        body, (row, column) = opened(matrix, free_indices(by) | free_indices(expr))
        if expr.name == "logdet":
            outer = apply("inv", matrix, row, column)
        else:
            first, second = expr.operands[1:]
            outer = -apply("inv", matrix, first, row) * apply("inv", matrix, column, second)
        return [total(outer * product, row, column) for product in chain_rule(body, by)]
    if expr.name in ("if", "pick"):
        selector, *options = expr.operands
        conditions = [apply("eq", selector, place) for place in range(len(options))]
        if expr.name == "if":
            conditions = [selector, apply("not", selector)]
        branches = zip(conditions, options, strict=True)
        return [holds * product for holds, option in branches for product in chain_rule(option, by)]
    if (by_first := function(expr.name).first_slope) and by.tensor in tensors(first := expr.operands[0]):
        others = _through_last(expr, by)
        return [by_first(*expr.operands) * product for product in _gathered(chain_rule(first, by))] + others
    return _through_last(expr, by)


def _through_last(expr: Call, by: Element) -> list[Expr]:
    derivative = function(expr.name).slope
    assert derivative is not None, f"{expr.name} has no derivative"
    slope = derivative(*expr.operands)
    return [slope * product for product in _gathered(chain_rule(expr.operands[-1], by))]


def _gathered(products: Iterable[Expr]) -> list[Expr]:
    """Products of parameters that share their deltas stay one sum: its parts may nearly cancel."""
    sums: dict[Expr, list[Expr]] = {}
    for product in products:
        deltas, rest = Term(product).split(lambda factor: is_call(factor, "eq"))
        if is_local(product):
            deltas, rest = product, S.One
        sums.setdefault(deltas, []).append(rest)
    gathered = []
    for deltas, parts in sums.items():
        gathered.append(deltas * (apply("group", Add(*parts)) if len(parts) > 1 else parts[0]))
    return gathered


def degree(expr: Expr, of: Collection[Tensor]) -> float:
    """The degree as a polynomial in the elements of some tensors together; infinite if it is none."""
    if tensors(expr).isdisjoint(of):
        return 0
    if isinstance(expr, Element):
        return 1 if all(tensors(index).isdisjoint(of) for index in expr.indices) else inf
    if expr.is_Add:
        return max(degree(part, of) for part in expr.args)
    if expr.is_Mul:
        return sum(degree(factor, of) for factor in expr.args)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, of)
    if is_call(expr, "total"):
        return degree(expr.body, of)
    if is_call(expr, "group", "level"):
        return degree(expr.operands[0], of)
    if is_call(expr, "if", "pick") and tensors(expr.operands[0]).isdisjoint(of):
        return max(degree(option, of) for option in expr.operands[1:])
    return inf
