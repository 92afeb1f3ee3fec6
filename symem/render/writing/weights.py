"""The expectation of an indicator of finite latents is a posterior probability: γ, or ξ across time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    elements,
    free_indices,
    fresh_indices,
    is_call,
    range_of,
    remembered,
    roles,
    tensors,
    walk,
)
from symem.algebra.terms import Term
from symem.expectation.truncation import is_trial, is_twin, recorded_name
from symem.render.formula import Letter
from symem.render.writing.notation import Notation, Weight
from symem.runtime.layout import Axis

MOST_ENUMERATED = 3  # cells of finite latents in one term, beside those of its indicators
Place = tuple[Expr, Axis]


@remembered
def is_random(expr: Expr) -> bool:
    """Whether it holds a latent outside every expectation."""
    if isinstance(expr, Element) and expr.tensor.role == "latent":
        return True
    return "latent" in roles(expr) and not is_call(expr, "sum", "expect") and any(map(is_random, expr.args))


def _is_state(expr: Expr) -> bool:
    is_latent = isinstance(expr, Element) and expr.tensor.role == "latent" and expr.tensor.domain.finite
    return is_latent and not any(map(is_random, expr.indices))


def is_indicator(factor: Expr) -> bool:
    if not is_call(factor, "eq") or not _is_state(factor.operands[0]):
        return False
    cell, state = factor.operands
    return bool(state.is_Integer) or (isinstance(state, Index) and state.size == range_of(cell))


def in_time_order(indicators: Sequence[Call], notation: Notation) -> list[Call]:
    places = {name: place for place, name in enumerate(notation.model.tensors)}

    def rank(indicator: Call) -> tuple[Expr, int, str]:
        cell = indicator.operands[0]
        times = _times([cell], notation)
        time = times[0][0].as_coeff_Add()[0] if times else S.NegativeInfinity
        time = S.NegativeOne if _is_at_a_parent(cell, notation) else time
        return time, places.get(recorded_name(cell.tensor.name), -1), str(cell)

    return sorted(indicators, key=rank)


def _is_at_a_parent(cell: Element, notation: Notation) -> bool:
    return any(tensor.name in notation.model.layout.parents for tensor in tensors(cell) - {cell.tensor})


def _times(cells: Sequence[Element], notation: Notation) -> list[Place]:
    """Where each cell that has one lies on the axis of a chain's steps."""
    axis = int(bool(notation.model.layout.row_chains))
    on_rows = (cell for cell in cells if cell.tensor.shape[:1] == (notation.model.layout.rows,))
    return [(cell.indices[axis], cell.tensor.shape[axis]) for cell in on_rows if len(cell.indices) > axis]


def enumerated(term: Term, avoid: frozenset[Index]) -> Iterator[Term]:
    """F(z) = Σₖ [z = k] F(k), so that finite latents stand in indicators alone."""
    stated: dict[Expr, Expr] = {}
    others = []
    for factor in term.factors:
        if is_indicator(factor) and factor.operands[0] not in stated:
            stated[factor.operands[0]] = factor.operands[1]
        else:
            others.append(factor)
    loose = [cell for factor in others if is_random(factor) for cell in elements(factor) if _is_state(cell)]
    if not loose:
        yield term
        return
    rest = Mul(*(substitute(factor, stated) if is_random(factor) else factor for factor in others))
    indicators = Mul(*(apply("eq", cell, state) for cell, state in stated.items()))
    cells = [cell for cell in dict.fromkeys(loose) if cell not in stated]
    bound = {index for node in walk(rest) if isinstance(node, Binder) for index in node.indices}
    if not 0 < len(cells) <= MOST_ENUMERATED or any(free_indices(cell) & bound for cell in cells):
        yield from [Term(indicators * rest, term.indices)] * (rest != 0)
        return
    cell = cells[0]
    added = (
        ()
        if cell.tensor.domain.kind == "binary"
        else fresh_indices([range_of(cell) or 0], avoid | free_indices(term.body))
    )
    for state in added or (S.One, S.Zero):
        yield from enumerated(Term(indicators * rest * apply("eq", cell, state), term.indices + added), avoid)


def weight_of(event: Expr, notation: Notation) -> Expr:
    """The posterior probability of a product of indicators."""
    indicators = in_time_order(Mul.make_args(event), notation)
    cells, states = zip(*(indicator.operands for indicator in indicators), strict=True)
    places, generic, pattern = _pattern(cells, notation)
    if pattern not in notation.weights:
        notation.weights[pattern] = _new_weight(generic, pattern, notation)
    weight = notation.weights[pattern]
    if weight.is_bare and states[0].is_Integer:
        return weight.tensor[places] if states[0] == 1 else 1 - weight.tensor[places]
    if weight.is_bare:
        return states[0] * weight.tensor[places] + (1 - states[0]) * (1 - weight.tensor[places])
    return weight.tensor[(*places, *states)]


def _pattern(
    cells: Sequence[Element], notation: Notation
) -> tuple[tuple[Expr, ...], tuple[Index, ...], tuple[Element, ...]]:
    """The subscripts that locate the cells, an index for each, and the cells at those indices."""
    times = _times(cells, notation)

    def anchored(place: Expr, size: Axis) -> tuple[Place, Expr]:
        is_lag = bool(times) and size == times[-1][1] and (place - times[-1][0]).is_Integer
        return (times[-1], place - times[-1][0]) if is_lag else ((place, size), S.Zero)

    located = [
        [anchored(*pair) for pair in zip(cell.indices, cell.tensor.shape, strict=True)] for cell in cells
    ]
    places = list(dict.fromkeys(place for cell in located for place, _ in cell))
    plain = {place for place, _ in places if isinstance(place, Index)}
    own = [
        (place, size)
        for place, size in places
        if not (tensors(place) and set() < free_indices(place) <= plain)
    ]
    generic = dict(zip(own, fresh_indices(size for _, size in own), strict=True))
    names = {place: index for (place, _), index in generic.items() if place in plain}
    pattern = tuple(
        cell.tensor[
            tuple(generic[at] + lag if at in generic else substitute(at[0], names) for at, lag in found)
        ]
        for cell, found in zip(cells, located, strict=True)
    )
    return tuple(place for place, _ in own), tuple(generic.values()), pattern


def _new_weight(places: tuple[Index, ...], cells: tuple[Element, ...], notation: Notation) -> Weight:
    first = cells[0].tensor
    is_bare = len(cells) == 1 and first.domain.kind == "binary" and first.name not in notation.indexed_latents
    shape = [place.size for place in places] + [range_of(cell) or 0 for cell in cells if not is_bare]
    if is_trial(first):
        return Weight(notation.invent(cells, shape, "ω ρ χ", "weight"), places, cells)
    is_pair = any(index.is_Add for cell in cells for index in cell.indices)
    is_pair |= len(cells) > 1 and any(_is_at_a_parent(cell, notation) for cell in cells)
    is_unseen = any(is_twin(cell.tensor.name) for cell in cells)
    # As in the training of speech models, a joint probability keeps the letter and has more subscripts.
    usual = notation.named("pairs", "ξ ζ η") if is_pair else notation.named("responsibilities", "γ τ ω")
    letter = Letter(usual.letter.text, tilde=is_unseen, primes=usual.letter.primes)
    rivals = [weight.tensor for weight in notation.weights.values() if len(weight.tensor.shape) == len(shape)]
    is_ambiguous = any(notation.letter(rival.name) == letter for rival in rivals)
    return Weight(
        notation.invent(cells, shape, "η ζ τ ω ρ χ" if is_ambiguous else letter, "weight"), places, cells
    )
