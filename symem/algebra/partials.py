"""Derivatives by each occurrence of a tensor. Those by `u[group[j]]` are the entries of a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sympy import Expr, Mul

from symem.algebra.calculus import chain_rule
from symem.algebra.construct import opened, substitute
from symem.algebra.nodes import Element, Index, Tensor, free_indices, fresh_indices, is_call, own_indices
from symem.algebra.terms import Term

FIRST_OWN = 100  # past those of any node


class Partial(NamedTuple):
    """At each value of the term's indices, its body is added to the derivative by these cells."""

    cells: tuple[Element, ...]
    term: Term


def partials(terms: Iterable[Term], by: Sequence[Tensor], order: int) -> list[Partial]:
    found = [Partial((), term) for term in terms]
    for _ in range(order):
        found = [new for old in found for tensor in by for new in _by_one(old, tensor)]
    return found


def _by_one(old: Partial, tensor: Tensor) -> Iterator[Partial]:
    generic = tensor[own_indices(tensor.shape, FIRST_OWN)]
    taken = {*old.term.indices, *free_indices(Mul(old.term.body, *old.cells))}
    for product in chain_rule(old.term.body, generic):
        body, summed = _with_deltas_in_sight(product, generic.indices, taken)
        cell: Expr = generic
        for index in generic.indices:
            for factor in Mul.make_args(body):
                sides = set(factor.operands) if is_call(factor, "eq") else set()
                if index in sides and index not in free_indices(place := (sides - {index}).pop()):
                    body, cell = (substitute(each, {index: place}) for each in (body / factor, cell))
                    break
        dense = [index for index in generic.indices if index in free_indices(cell)]
        names = dict(zip(dense, fresh_indices((i.size for i in dense), [*taken, *summed]), strict=True))
        if body != 0:
            term = Term(substitute(body, names), (*old.term.indices, *summed, *names.values()))
            yield Partial((*old.cells, substitute(cell, names)), term)


def _with_deltas_in_sight(
    body: Expr, generic: Sequence[Index], taken: set[Index]
) -> tuple[Expr, tuple[Index, ...]]:
    summed: tuple[Index, ...] = ()
    while sums := [f for f in Mul.make_args(body) if is_call(f, "total") and free_indices(f) & set(generic)]:
        inner, indices = opened(sums[0], [*taken, *summed])
        body, summed = body / sums[0] * inner, summed + indices
    return body, summed
