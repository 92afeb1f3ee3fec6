"""Sums over a window whose place a finite latent chooses, as sums over the offsets within that window."""

from __future__ import annotations

from collections.abc import Collection
from itertools import permutations

from sympy import Mul

from symem.algebra.construct import apply, size_value, substitute
from symem.algebra.nodes import Index, Size, elements, free_indices, fresh_indices, is_call
from symem.algebra.terms import Term
from symem.runtime.layout import Axis


def by_offset(term: Term, split_axes: Collection[Axis]) -> Term:
    """Σᵢ [s ≤ i < s + W] f(i) becomes Σₚ [s = p] Σₖ f(p + k), for k below W."""
    latents = elements(term.body, lambda tensor: tensor.role == "latent")
    limits = [factor for factor in term.factors if is_call(factor, "le", "lt")]
    if len(limits) < 2 or len(latents) != 1 or latents[0].tensor.domain.kind != "category":
        return term
    (latent,), taken = latents, [*term.indices, *free_indices(term.body)]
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
