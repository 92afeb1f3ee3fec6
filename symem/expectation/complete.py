"""The complete-data log-likelihood as terms. Q is its expectation, term by term.

Indexing is one rule, F(e) = Σₖ [e = k] F(k), which frees every parameter from the latents and the data that
select it. Three marks, each equal to 1, say where a term belongs: `row` holds the indices of its rows,
`seen` is 0 where its cell is missing, and `unseen` is on the twins that truncation adds.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, rewrite, substitute
from symem.algebra.gamma_ratios import with_gamma_ratios
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    elements,
    free_indices,
    fresh_indices,
    has_params,
    has_unknowns,
    is_call,
    is_local,
    tensors,
)
from symem.algebra.terms import MOST_TERMS, Term, TooManyTerms, expand
from symem.errors import SpecError
from symem.expectation.latents import Plates
from symem.expectation.sliding import by_offset
from symem.model.factors import Factor, Model
from symem.runtime.layout import Domain, Variable

SEEN, KNOWN = "#seen ", "#known "
MOST_UNROLLED = 3  # binary latents in one factor


def seen(cell: Element) -> Expr:
    mask = Tensor(Variable(SEEN + cell.tensor.name, "data", cell.tensor.shape, Domain("binary", 0, 1, 2)))
    return call("seen", mask[cell.indices])


def known(cell: Element) -> Element:
    """The value given for a hidden cell, or NaN."""
    return Tensor(Variable(KNOWN + cell.tensor.name, "data", cell.tensor.shape, Domain("real")))[cell.indices]


def row_mark(indices: Sequence[Index], model: Model) -> Expr:
    return call("row", *(index for index in indices if index.size in model.split_axes))


def marked_guard(factor: Factor, model: Model, masked: Collection[str]) -> Expr:
    """The factor's guard, with its marks."""
    if factor.kind == "prior":
        return factor.guard
    guard = row_mark(factor.plates, model) * factor.guard
    if factor.target is not None and factor.target.tensor.name in masked:
        return guard * seen(factor.target)
    return guard


def log_joint_terms(
    factors: Sequence[Factor],
    model: Model,
    plates: Plates,
    masked: Collection[str],
    transform: Callable[[Expr], Expr] = lambda value: value,
) -> list[Term]:
    """`transform` rewrites each factor's value before it is multiplied out."""
    terms = []
    for factor in factors:
        if factor.kind not in ("draw", "term", "prior"):
            continue
        guard = marked_guard(factor, model, masked)
        drawn = factor.target.tensor if factor.target is not None else None
        if drawn is not None and (drawn.role == "data" or drawn.domain.discrete):
            guard *= factor.support
        try:
            for case in _by_latent_state(replace(factor, guard=guard), plates):
                selector, value, indices = _selected(case.value, case.plates)
                terms += with_gamma_ratios(expand([Term(case.guard * selector * transform(value), indices)]))
        except TooManyTerms:
            cause = f"this statement multiplies out to more than the limit of {MOST_TERMS:,} terms"
            raise SpecError(cause, "use arrays and loops in place of repeated terms", factor.span) from None
    return with_selectors([by_offset(term, model.split_axes) for term in terms])


def with_selectors(terms: Sequence[Term]) -> list[Term]:
    selected = [_selected(term.body, term.indices) for term in terms]
    return expand(Term(selector * body, indices) for selector, body, indices in selected)


def _by_latent_state(factor: Factor, plates: Plates) -> Iterator[Factor]:
    """The factor, with a number or an index in place of each finite latent."""
    equations = [part.operands for part in Mul.make_args(factor.guard) if is_call(part, "eq")]
    stated = {left: right for left, right in equations if _is_state(left, plates) and not is_local(right)}
    value = substitute(factor.value, stated)
    states = [found for found in elements(value, plates.__contains__) if _is_state(found, plates)]
    if not states or not has_unknowns(value):
        yield replace(factor, value=value)
        return
    state = states[0]
    selects = any(state in found.indices for found in elements(value, lambda tensor: tensor.role != "table"))
    added: tuple[Index, ...] = ()
    cases: Sequence[Expr] = (S.One, S.Zero)
    if selects or state.tensor.domain.kind != "binary" or len(states) > MOST_UNROLLED:
        cases = added = fresh_indices([state.tensor.domain.size or 0], factor.plates)
    for case in cases:
        guard = substitute(factor.guard, {state: case}) * apply("eq", state, case)
        chosen = substitute(value, {state: case})
        settled = replace(factor, plates=factor.plates + added, guard=guard, value=chosen)
        yield from _by_latent_state(settled, plates)


def _is_state(expr: Expr, plates: Plates) -> bool:
    if not isinstance(expr, Element):
        return False
    return expr.tensor.domain.finite and plates.get(expr.tensor) == len(expr.indices)


def _selected(value: Expr, indices: tuple[Index, ...]) -> tuple[Expr, Expr, tuple[Index, ...]]:
    """Indicators [e = k], and the value with k for each e that selects an element of a parameter."""
    selector = S.One
    while True:
        computed = (
            (place, size)
            for found in elements(value, lambda tensor: tensor.role == "param")
            for place, size in zip(found.indices, found.tensor.shape, strict=True)
            if (tensors(place) or is_local(place)) and free_indices(place) <= set(indices)
        )
        place, size = next(computed, (None, 0))
        if place is None:
            return selector, value, indices
        (index,) = fresh_indices([size], indices)
        selector *= apply("eq", place, index)
        value, indices = _in_params(value, place, index), (*indices, index)


def _in_params(value: Expr, place: Expr, index: Index) -> Expr:
    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor.role != "param":
            return node
        pairs = zip(node.indices, node.tensor.shape, strict=True)
        return node.tensor[tuple(index if (own, size) == (place, index.size) else own for own, size in pairs)]

    return rewrite(value, change, has_params, [index])
