"""The part of Q that holds some parameters, split into as many independent problems as it allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from sympy import Expr, Mul

from symem.algebra.bounds import is_nonnegative
from symem.algebra.calculus import apart_from
from symem.algebra.construct import apply, rewrite, without_deltas
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    elements,
    free_indices,
    fresh_indices,
    has_params,
    is_local,
    tensors,
)
from symem.algebra.terms import Term

Terms = tuple[Term, ...]
Axes = dict[Tensor, int]  # one axis of each parameter


@dataclass(frozen=True)
class Block:
    """Parameters that are updated together, and the terms of Q that hold them.

    The problem falls apart along the `batch` indices. Those are free in `terms` and in every element.
    """

    elements: tuple[Element, ...]  # the generic element of each parameter
    batch: tuple[Index, ...]
    terms: Terms

    @property
    def params(self) -> tuple[Tensor, ...]:
        return tuple(element.tensor for element in self.elements)

    @property
    def is_scalar(self) -> bool:
        return len(self.elements) == 1 and len(self.batch) == len(self.elements[0].indices)

    def axes_of(self, *cells: Element) -> tuple[Index, ...]:
        """Those of a derivative by the cells: the batch, then each cell's own."""
        return (*self.batch, *(index for cell in cells for index in cell.indices if index not in self.batch))

    def other_element(self, element: Element) -> Element:
        """A second generic element in the same problem of the batch: the other index of a Hessian."""
        taken = [index for known in self.elements for index in known.indices]
        pairs = zip(element.indices, fresh_indices(element.tensor.shape, taken), strict=True)
        return element.tensor[tuple(own if own in self.batch else other for own, other in pairs)]


def holding(terms: Iterable[Term], params: Sequence[Tensor]) -> list[Term]:
    return [term for term in terms if not tensors(term.body).isdisjoint(params)]


def block_of(terms: Iterable[Term], params: Sequence[Tensor]) -> Block:
    own = holding(terms, params)
    shared: list[Axes] = []
    for axes in product(*(range(len(param.shape) - param.domain.trailing_axes) for param in params)):
        choice = dict(zip(params, axes, strict=True))
        unused = all(choice[param] != earlier[param] for earlier in shared for param in params)
        one_size = len({param.shape[axis] for param, axis in choice.items()}) == 1
        if unused and one_size and all(_place(term, choice) is not None for term in own):
            shared.append(choice)
    batch = fresh_indices(params[0].shape[choice[params[0]]] for choice in shared)
    generic, taken = [], list(batch)
    for param in params:
        indices = {choice[param]: index for choice, index in zip(shared, batch, strict=True)}
        for axis, size in enumerate(param.shape):
            if axis not in indices:
                (indices[axis],) = fresh_indices([size], taken)
                taken.append(indices[axis])
        generic.append(param[tuple(indices[axis] for axis in range(len(param.shape)))])
    return Block(tuple(generic), batch, tuple(_at_batch(apart_from(t, taken), shared, batch) for t in own))


def _place(term: Term, choice: Axes) -> Expr | None:
    """The one index or number that a term has on the chosen axes, if it has one."""
    places = {found.indices[choice[found.tensor]] for found in elements(term.body, choice.__contains__)}
    place = places.pop()
    return place if not places and (place in term.indices or place.is_Integer) else None


def _at_batch(term: Term, shared: Sequence[Axes], batch: Sequence[Index]) -> Term:
    """The part of a term that belongs to one problem of the batch."""

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or not shared or node.tensor not in shared[0]:
            return node
        own = {choice[node.tensor]: index for choice, index in zip(shared, batch, strict=True)}
        return node.tensor[tuple(own.get(axis, place) for axis, place in enumerate(node.indices))]

    places = [_place(term, choice) for choice in shared]
    selector = Mul(*(apply("eq", place, index) for place, index in zip(places, batch, strict=True)))
    return Term(*without_deltas(selector * rewrite(term.body, change, has_params, batch), term.indices))


def common_factors(terms: Sequence[Term], block: Block) -> Expr:
    """The positive function of other parameters by which all the terms are scaled."""

    def is_scale(factor: Expr) -> bool:
        of_others = has_params(factor) and not is_local(factor) and tensors(factor).isdisjoint(block.params)
        return of_others and free_indices(factor) <= set(block.batch) and is_nonnegative(factor)

    scales = filter(is_scale, terms[0].factors if terms else ())
    return Mul(*(scale for scale in scales if all(scale in term.factors for term in terms)))


def scaled(terms: Iterable[Term], factor: Expr | int) -> Terms:
    return tuple(Term(term.body * factor, term.indices) for term in terms)


def without_common_factors(block: Block) -> Block:
    return replace(block, terms=scaled(block.terms, 1 / common_factors(block.terms, block)))
