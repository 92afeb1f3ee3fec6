"""The complete-data log-likelihood as terms. Q is its expectation, term by term.

Indexing is one rule, F(e) = Σₖ [e = k] F(k), which frees every parameter from the latents and the data that
select it. Three marks, each equal to 1, say where a term belongs: `row` holds the indices of its rows,
`seen` is 0 where its cell is missing, and `unseen` is on the twins that truncation adds.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, rewrite, size_value, substitute
from symem.algebra.gamma_ratios import with_gamma_ratios
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    elements,
    find_calls,
    free_indices,
    fresh_indices,
    has_params,
    has_unknowns,
    is_call,
    is_local,
    range_of,
    tensors,
)
from symem.algebra.terms import MOST_TERMS, Term, TooManyTerms, expand
from symem.errors import SpecError
from symem.expectation.latents import Plates
from symem.expectation.sliding import by_offset
from symem.model.factors import Factor, Model
from symem.runtime.layout import Axis, Domain, Variable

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
                for holds, branch in _by_branch(case.value):
                    selector, value, indices = _selected(branch, case.plates)
                    body = case.guard * _unless_implied(holds, branch) * selector * transform(value)
                    terms += with_gamma_ratios(expand([Term(body, indices)]))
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


def _by_branch(value: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Conditions and parts that add up to the value, if a conditional keeps an index on its axis.

    Σₖ [e = k] is 0 where e is off the axis, so it may multiply only the branch that reads e.
    """

    def guards(part: Expr) -> list[Expr]:
        return [
            found.operands[0]
            for found in find_calls(part, "if")
            if free_indices(found.operands[0]) <= free_indices(part) and not has_params(found.operands[0])
            if any(range_of(place) != size for place, size in _selecting(found))
        ]

    if not guards(value):
        yield S.One, value
        return
    for part in Add.make_args(value):
        if not (conditions := guards(part)):
            yield S.One, part
            continue
        for holds, truth in ((conditions[0], S.One), (apply("not", conditions[0]), S.Zero)):
            chosen = {
                found: found.operands[2 - truth]
                for found in find_calls(part, "if")
                if found.operands[0] == conditions[0]
            }
            for inner, branch in _by_branch(substitute(part, chosen)):
                yield holds * inner, branch


def _unless_implied(holds: Expr, branch: Expr) -> Expr:
    """[x - 1 = k] says already that x > 0."""
    implied = set()
    for place, size in _selecting(branch):
        offset, code = place.as_coeff_Add()
        for low, high in ((-1 - offset, code), (code, size_value(size) - offset)):
            implied |= {apply("lt", low, high), apply("ne", low, high)}
    return Mul(*(each for each in Mul.make_args(holds) if each not in implied))


def _selecting(value: Expr) -> list[tuple[Expr, Axis]]:
    """Each computed index of a parameter, with the size of its axis."""
    return [
        (place, size)
        for found in elements(value, lambda tensor: tensor.role == "param")
        for place, size in zip(found.indices, found.tensor.shape, strict=True)
        if tensors(place) or is_local(place)
    ]


def _selected(value: Expr, indices: tuple[Index, ...]) -> tuple[Expr, Expr, tuple[Index, ...]]:
    """Indicators [e = k], and the value with k for each e that selects an element of a parameter."""
    selector = S.One
    while places := [pair for pair in _selecting(value) if free_indices(pair[0]) <= set(indices)]:
        size = places[0][1]
        shifts = {shift for p, own in places if own == size and (shift := p - places[0][0]).is_Integer}
        place, (index,) = places[0][0] + max(shifts), fresh_indices([size], indices)
        selector *= apply("eq", place, index) * apply("le", max(shifts) - min(shifts), index)
        for back in (max(shifts) - shift for shift in shifts):  # e - 1 is k - 1, with no index of its own
            value = _in_params(value, place - back, index, back)
        indices = (*indices, index)
    return selector, value, indices


def _in_params(value: Expr, place: Expr, index: Index, back: Expr) -> Expr:
    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor.role != "param":
            return node
        pairs = zip(node.indices, node.tensor.shape, strict=True)
        return node.tensor[tuple(index - back if pair == (place, index.size) else pair[0] for pair in pairs)]

    return rewrite(value, change, has_params, [index])
