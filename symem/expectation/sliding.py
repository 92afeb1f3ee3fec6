"""Sums over a window whose place a finite latent chooses, as sums over the offsets within that window."""

from __future__ import annotations

from collections.abc import Collection
from itertools import permutations

from sympy import Expr, Mul

from symem.algebra.construct import apply, size_value, substitute
from symem.algebra.nodes import Element, Index, Size, elements, free_indices, fresh_indices, is_call
from symem.algebra.terms import Term
from symem.runtime.layout import Axis


def by_offset(term: Term, split_axes: Collection[Axis]) -> Term:
    """Σᵢ [s ≤ i < s + W] f(i) becomes Σₚ [s = p] Σₖ f(p + k), for k below W."""
    if sum(is_call(factor, "le", "lt") for factor in term.factors) >= 2:
        for latent in elements(term.body, lambda t: t.role == "latent" and t.domain.kind == "category"):
            term = _placed_by(latent, term, split_axes)
    return term


def _placed_by(latent: Element, term: Term, split_axes: Collection[Axis]) -> Term:
    taken = [*term.indices, *free_indices(term.body)]
    stated = (f.operands[1] for f in term.factors if is_call(f, "eq") and f.operands[0] == latent)
    start = next(stated, *fresh_indices([latent.tensor.domain.size or 0], taken))
    if not isinstance(start, Index) or not free_indices(latent) <= set(term.indices):
        return term
    factors = [substitute(factor, {latent: start}) for factor in term.factors]
    gaps = {factor: factor.operands[1] - factor.operands[0] for factor in factors if is_call(factor, "le")}
    places = [i for i in term.indices if i.size not in split_axes and i not in (start, *free_indices(latent))]
    for lower, upper in permutations(gaps, 2):
        width = gaps[lower] + gaps[upper] + 1
        place = next((place for place in places if (place - start - gaps[lower]).is_Integer), None)
        if place is None or not (isinstance(width, Size) or (width.is_Integer and width > 0)):
            continue
        (offset,) = fresh_indices([width.name if isinstance(width, Size) else int(width)], [*taken, start])
        moved = place - gaps[lower] + offset
        on_axis = apply("le", 0, moved) * apply("lt", moved, size_value(place.size))
        rest = substitute(
            Mul(*(factor for factor in factors if factor not in (lower, upper))), {place: moved}
        )
        # With the latent in the guard, the statistics are added over its values.
        body = apply("eq", latent, start) * substitute(on_axis, {start: latent}) * rest
        return Term(body, tuple(dict.fromkeys([*(i for i in term.indices if i != place), start, offset])))
    return term


def sliding_cells(expr: Expr) -> list[Element]:
    """The cells of a matrix of data that it reads at a start plus an offset."""

    def slides(row: Expr, place: Expr) -> bool:
        indices = free_indices(place) - {row}
        return isinstance(row, Index) and len(indices) == 2 and (place - sum(indices)).is_Integer

    cells = elements(expr, lambda tensor: tensor.role == "data" and len(tensor.shape) == 2)
    return [cell for cell in cells if slides(*cell.indices)]
