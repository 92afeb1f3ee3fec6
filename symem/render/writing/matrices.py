"""Matrix notation from the graph of a product's indices: a path is a product, and a cycle is a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Add, Expr, Mul

from symem.algebra.construct import opened, rename
from symem.algebra.nodes import (
    Element,
    Index,
    call,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    remembered,
)
from symem.algebra.terms import Term
from symem.render.writing.notation import SCALARS
from symem.render.writing.weights import is_random

STACK = "#stack "  # starts the name of the axis of an intercept and its slopes
Axes = tuple[Index, ...]  # those that a printed array leaves open: none, its row, or its row and its column
Test = Callable[[Index], bool]


@dataclass(frozen=True)
class Link:
    """A factor as a matrix. A column has no `right` index, and a transposed vector no `left`."""

    factor: Expr
    left: Index | None
    right: Index | None


@dataclass(frozen=True)
class Product:
    scalars: tuple[Expr, ...]
    chains: tuple[tuple[Link, ...], ...]  # those that are numbers, then the one with the open axes
    explicit: tuple[Index, ...]  # the summed indices that are left


def terms_of(expr: Expr, avoid: Sequence[Index] = ()) -> list[Term]:
    """The parts of a sum, with nothing multiplied out."""
    terms = []
    for part in Add.make_args(expr):
        number, body = part.as_coeff_Mul()
        body, indices = opened(body, avoid) if is_call(body, "total") else (body, ())
        terms.append(Term(number * body, indices))
    return terms


@remembered
def is_array(expr: Expr, axes: Axes, is_coordinate: Test) -> bool:
    """Whether `expr` can be written with no mention of `axes`."""
    if isinstance(expr, Element):
        mentions = [place for place in expr.indices if not free_indices(place).isdisjoint(axes)]
        is_state = expr.tensor.role == "latent" and expr.tensor.domain.finite
        return (
            expr.tensor.role not in SCALARS
            and not is_state
            and not (_is_stacked(expr) and len(axes) == 2 and expr.tensor.role != "param")
            and len(mentions) == len(axes)
            and set(mentions) == set(axes)
        )
    if is_call(expr, "group", "sum", "expect"):
        return is_array(expr.operands[0], axes, is_coordinate)
    if is_call(expr, "inv", "diagonal"):
        matrix, *places = expr.operands
        is_a_column = expr.name == "inv" and len(axes) == 1 and places.count(axes[0]) == 1
        is_whole = len(axes) == 2 and set(places) == set(axes)
        return (
            is_whole
            if expr.name == "diagonal"
            else (is_whole or is_a_column) and free_indices(matrix).isdisjoint(axes)
        )
    if is_call(expr, "eq"):
        return set(expr.operands) == set(axes) or (
            expr.operands[:1] == axes and bool(expr.operands[1].is_Integer)
        )
    if expr.is_Add or expr.is_Mul or is_call(expr, "total"):
        return all(as_product(term, axes, is_coordinate) for term in terms_of(expr, axes))
    return False


def _is_stacked(element: Element) -> bool:
    """Stacked regressors are defined as one column each, so they are never written as a matrix."""
    return any(str(axis).startswith(STACK) for axis in element.tensor.shape)


@remembered
def as_product(term: Term, axes: Axes, is_coordinate: Test) -> Product | None:
    """The term with its sums turned into matrix products, or None if `axes` cannot stay open."""
    if (split := _with_inverse_diagonal(term, axes, is_coordinate)) != term:
        product = as_product(split, axes, is_coordinate)
        if product and not any(map(is_coordinate, product.explicit)):
            return product
    factors = _with_diagonals(term.factors, [*axes, *filter(is_coordinate, term.indices)])
    inner = set(filter(is_coordinate, term.indices))
    while True:
        hidden = inner.union(axes)
        nodes = [copy for factor in factors if free_indices(factor) & hidden for copy in _copies(factor)]
        edges = [
            tuple(i for i in (*axes, *term.indices) if i in free_indices(node) & hidden) for node in nodes
        ]
        stuck = {
            index for index in hidden if sum(index in own for own in edges) != (1 if index in axes else 2)
        }
        for node, own in zip(nodes, edges, strict=True):
            if len(own) > 2 or not is_array(node, own, is_coordinate):
                stuck.update(own)
        if not stuck:
            break
        if stuck.isdisjoint(inner):
            return None
        inner -= stuck
    scalars = tuple(factor for factor in factors if not free_indices(factor) & hidden)
    explicit = tuple(index for index in term.indices if index not in inner)
    return Product(scalars, _chains(list(zip(nodes, edges, strict=True)), axes), explicit)


def _copies(factor: Expr) -> list[Expr]:
    return [factor.base] * 2 if factor.is_Pow and factor.exp == 2 else [factor]


def _with_diagonals(factors: Sequence[Expr], coordinates: Sequence[Index]) -> list[Expr]:
    """[a = b] v[a] is a diagonal matrix."""
    for delta in (f for f in factors if is_call(f, "eq") and set(f.operands) <= set(coordinates)):
        for vector in (f for f in factors if isinstance(f, Element) and f.tensor.role not in SCALARS):
            own = [place for place in vector.indices if free_indices(place) & set(coordinates)]
            if len(own) == 1 and own[0] in delta.operands:
                other = delta.operands[1 - delta.operands.index(own[0])]
                return list(
                    Mul.make_args(Mul(*factors) / delta / vector * call("diagonal", vector, own[0], other))
                )
    return list(factors)


def _with_inverse_diagonal(term: Term, axes: Axes, is_coordinate: Test) -> Term:
    """Σᵣ Wᵣ Wᵣᵀ/ψᵣ is Wᵀ diag(ψ)⁻¹ W."""
    hidden = {*axes, *filter(is_coordinate, term.indices)}
    for index in filter(is_coordinate, term.indices):
        own, rest = term.split(lambda factor: index in free_indices(factor))  # noqa: B023
        scale, others = Term(own).split(lambda f: f.as_base_exp()[1] == -1 and isinstance(f.base, Element))
        nodes = [copy for factor in Mul.make_args(others) for copy in _copies(factor)]
        is_a_vector = (
            scale.is_Pow and free_indices(scale) & hidden == {index} and scale.base.indices[-1] == index
        )
        if is_a_vector and len(nodes) == 2 and any(len(free_indices(node) & hidden) == 2 for node in nodes):
            (other,) = fresh_indices([index.size], [*free_indices(term.body), *axes])
            body = rest * nodes[0] * call("diagonal", scale, index, other) * rename(nodes[1], {index: other})
            return Term(body, (*term.indices, other))
    return term


def _chains(pending: list[tuple[Expr, Axes]], axes: Axes) -> tuple[tuple[Link, ...], ...]:
    def follow(index: Index | None) -> list[Link]:
        links = []
        while node := next((node for node in pending if index in node[1]), None):
            pending.remove(node)
            links.append(Link(node[0], index, next((other for other in node[1] if other != index), None)))
            index = links[-1].right
        return links

    spine = follow(axes[0]) if axes else []
    if len(axes) == 2:
        spine += [Link(link.factor, link.right, link.left) for link in reversed(follow(axes[1]))]
    chains = []
    pending.sort(
        key=lambda node: (
            len(node[1]),
            is_random(node[0]),
            not is_local(node[0]),
            not is_call(node[0], "inv"),
        )
    )
    while pending:
        factor, own = pending.pop(0)
        chains.append((Link(factor, own[0] if len(own) == 2 else None, own[-1]), *follow(own[-1])))
    return (*chains, tuple(spine)) if spine else tuple(chains)
