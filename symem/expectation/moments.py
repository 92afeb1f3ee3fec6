"""The expectation of terms over one factor of a product: its latents give way to named moments.

A real latent is its mean plus a deviation, so a residual stays a residual: E[(x − u)²] = (x − m)² + V.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from sympy import Add, Expr, Mul, S

from symem.algebra.calculus import degree, generic
from symem.algebra.construct import apply, canonical, rename, rewrite, substitute
from symem.algebra.nodes import (
    SYMMETRIC,
    Element,
    Index,
    Tensor,
    call,
    calls,
    elements,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    range_of,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, never, sum_of
from symem.expectation.latents import Plates, occurrences
from symem.runtime.layout import Axis, Domain, Variable
from symem.runtime.mean_field import MEAN, MOMENT

DEVIATION = "deviation"  # of a cell from its mean


class Entangled(Exception):
    """A function of these latents also holds something else, so no moment of theirs gives its mean."""

    def __init__(self, latents: Collection[Tensor]) -> None:
        self.latents = latents


@dataclass(frozen=True)
class Moment:
    """`tensor[indices]` is the expectation of `term`. To all that follows, it is a parameter."""

    tensor: Tensor
    indices: tuple[Index, ...]
    term: Term


def stand_in(latent: Tensor) -> Tensor:
    """The latent as a parameter. For a real one, that is also its mean."""
    return Tensor(Variable(MEAN + latent.name, "param", latent.shape, latent.domain))


def is_moment(tensor: Tensor) -> bool:
    return tensor.name.startswith((MEAN, MOMENT))


def with_tensors(expr: Expr, others: dict[Tensor, Tensor]) -> Expr:
    def change(node: Expr) -> Expr:
        return (
            others[node.tensor][node.indices] if isinstance(node, Element) and node.tensor in others else node
        )

    return rewrite(expr, change, lambda node: not tensors(node).isdisjoint(others))


def swapped(terms: Iterable[Term], others: dict[Tensor, Tensor]) -> list[Term]:
    return [Term(with_tensors(term.body, others), term.indices) for term in terms]


def with_deviations_written_out(expr: Expr) -> Expr:
    def change(node: Expr) -> Expr:
        if not is_call(node, DEVIATION):
            return node
        (cell,) = node.operands
        return call("group", cell - stand_in(cell.tensor)[cell.indices])

    return rewrite(expr, change, lambda node: DEVIATION in calls(node))


def apart_from_residuals(terms: Iterable[Term], latents: Collection[Tensor]) -> list[Term]:
    """Multiplied out in the latents that are not real, and with the finite ones in indicators alone."""
    unreal = [tensor for tensor in latents if tensor.domain.kind != "real"]
    terms = (Term(Mul(*(_by_latent(f, latents) for f in term.factors)), term.indices) for term in terms)
    opened = expand(terms, inside=lambda expr: not tensors(expr).isdisjoint(unreal))
    return expand((_in_indicators(term, latents) for term in opened), inside=never)


def _by_latent(factor: Expr, latents: Collection[Tensor]) -> Expr:
    """exp(a + u) = exp(a) exp(u)."""
    if not is_call(factor, "exp"):
        return factor
    own = [part for part in Add.make_args(factor.operands[0]) if not tensors(part).isdisjoint(latents)]
    return Mul(*(apply("exp", part) for part in (*own, factor.operands[0] - Add(*own))))


def _in_indicators(term: Term, latents: Collection[Tensor]) -> Term:
    """F(z) = Σₖ [z = k] F(k)."""
    for factor in (factor for factor in term.factors if not _is_indicator(factor)):
        for cell in elements(factor, lambda tensor: tensor in latents and tensor.domain.finite):
            if free_indices(cell) <= free_indices(factor):
                (state,) = fresh_indices(
                    [cell.tensor.domain.size or 0], [*term.indices, *free_indices(term.body)]
                )
                body = apply("eq", cell, state) * substitute(term.body, {cell: state})
                return _in_indicators(Term(body, (*term.indices, state)), latents)
    return term


def _is_indicator(factor: Expr) -> bool:
    if not is_call(factor, "eq"):
        return False
    cell, state = factor.operands
    return (
        isinstance(cell, Element)
        and cell.tensor.role == "latent"
        and (isinstance(state, Index) or state.is_Integer)
    )


class Moments:
    """Those of one factor, each named when a term first needs it. Means come first."""

    def __init__(self, plates: Plates, is_coupled: bool = False, sums_moves: bool = True) -> None:
        """With `sums_moves`, a moment of two steps of a finite chain is a sum over the steps."""
        self.plates, self.is_coupled, self.sums_moves = plates, is_coupled, sums_moves
        self.reals = [tensor for tensor in plates if tensor.domain.kind == "real"]
        self.found: dict[Expr, Moment] = {}
        for latent in self.reals:
            cell = generic(latent)
            self.found[cell] = Moment(stand_in(latent), cell.indices, Term(cell))

    def averaged(self, terms: Iterable[Term]) -> list[Term]:
        """The terms are `apart_from_residuals`."""
        parts: list[Term] = []
        for term in terms:
            if not self._holds(term.body):
                parts.append(term)
                continue
            about_means = Term(Mul(*map(self._about_means, term.factors)), term.indices)
            for part in expand([about_means], inside=lambda expr: DEVIATION in calls(expr)):
                parts += self._on_moments(part)
        return expand(parts, inside=never)

    def _holds(self, expr: Expr) -> bool:
        return not tensors(expr).isdisjoint(self.plates)

    def _about_means(self, factor: Expr) -> Expr:
        base, exponent = factor.as_base_exp()
        if not 0 < degree(factor, self.reals) < inf:
            return factor

        def change(node: Expr) -> Expr:
            is_own = isinstance(node, Element) and node.tensor in self.reals
            return stand_in(node.tensor)[node.indices] + call(DEVIATION, node) if is_own else node

        def has_deviation(expr: Expr) -> bool:
            return DEVIATION in calls(expr)

        shifted = expand(rewrite(base, change, self._holds), inside=has_deviation, avoid=free_indices(base))
        at_mean = with_tensors(base, {latent: stand_in(latent) for latent in self.reals})
        return (
            call("group", at_mean + sum_of(part for part in shifted if has_deviation(part.body))) ** exponent
        )

    def _on_moments(self, term: Term) -> Iterator[Term]:
        own, rest = term.split(self._holds)
        if any(tensor not in self.plates and tensor.role != "table" for tensor in tensors(own)):
            raise Entangled([tensor for tensor in tensors(own) if tensor.role == "latent"])
        if own == 1:
            yield term
        elif self.is_coupled:
            if not all(map(_is_indicator, Mul.make_args(own))):
                raise Entangled(self.plates)
            yield from (Term(rest * part, term.indices) for part in self._of_copies(Mul.make_args(own)))
        elif self.sums_moves and any(o.lag and o.tensor.domain.finite for o in self._latest_first(own)[0]):
            yield self._summed_over_steps(own, Term(rest, term.indices))
        elif not is_call(own, DEVIATION):  # whose mean is 0
            yield Term(rest * self._element(own), term.indices)

    def _of_copies(self, indicators: Sequence[Expr]) -> list[Expr]:
        """The chance of all the states, as a sum of products. Copies are independent unless they are one."""
        if not indicators:
            return [S.One]
        (cell, state), products, differs = indicators[0].operands, [], S.One
        later = self._of_copies(indicators[1:])
        for other, other_state in (indicator.operands for indicator in indicators[1:]):
            same = Mul(*(apply("eq", *pair) for pair in zip(cell.indices, other.indices, strict=True)))
            products += [differs * same * apply("eq", state, other_state) * part for part in later]
            differs *= apply("not", same)
        whole = generic(cell.tensor)
        (label,) = fresh_indices([cell.tensor.domain.size or 0], whole.indices)
        chance = self._named(Term(call("eq", whole, label)), (*whole.indices, label))
        return products + [differs * chance[(*cell.indices, state)] * part for part in later]

    def _latest_first(self, own: Expr) -> tuple[list, Expr, dict[Expr, Expr]]:
        """The copies in a function, the function moved on to the latest step, and what moves it back."""
        copies = occurrences(own, self.plates)
        lag, step = min((copy.lag, str(copy.places), copy.places[-1:]) for copy in copies)[::2]
        if not lag:
            return copies, own, {}
        moved = substitute(own, {step[0]: step[0] + lag})
        return occurrences(moved, self.plates), moved, {step[0]: step[0] - lag}

    def _element(self, own: Expr, summed: tuple[Index, ...] = ()) -> Expr:
        _, own, places = self._latest_first(own)
        taken = set(free_indices(own))

        def freed(place: Expr, size: Axis | None) -> Index:
            """One moment serves every state, and every entry of a matrix."""
            (index,) = fresh_indices([size or 0], taken)
            taken.add(index)
            places[index] = place
            return index

        def general(factor: Expr) -> Expr:
            base, exponent = factor.as_base_exp()
            if _is_indicator(factor) and factor.operands[1].is_Integer:
                return call("eq", factor.operands[0], freed(factor.operands[1], range_of(factor.operands[0])))
            if is_call(factor, "inv"):
                matrix, *entry = factor.operands
                return apply("inv", matrix, *(freed(place, matrix.indices[0].size) for place in entry))
            if not is_call(base, DEVIATION):
                return factor
            cell, count = base.operands[0], self.plates[base.operands[0].tensor]
            axes = list(zip(cell.indices, cell.tensor.shape, strict=True))[count:]
            cells = (
                cell.tensor[(*cell.indices[:count], *(freed(*axis) for axis in axes))]
                for _ in range(exponent)
            )
            return Mul(*(call(DEVIATION, each) for each in cells))

        own = Mul(*map(general, Mul.make_args(own)))
        form, indices = canonical(own)
        standard = dict(zip(indices, fresh_indices(index.size for index in indices), strict=True))
        cells = elements(form, self.plates.__contains__)
        by_axis = [index for cell in cells for place in cell.indices for index in free_indices(place)]
        steps = tuple(standard[index] for index in summed)
        order = tuple(i for i in dict.fromkeys([*by_axis, *standard.values()]) if i in standard.values())
        order = tuple(index for index in order if index not in steps)
        element = self._named(Term(form, steps), order)[order]
        return substitute(rename(element, {new: old for old, new in standard.items()}), places)

    def _summed_over_steps(self, own: Expr, rest: Term) -> Term:
        step = occurrences(own, self.plates)[0].places[-1]
        guards, body = rest.split(lambda factor: step in free_indices(factor))
        if roles(guards) or free_indices(guards) != {step} or not is_local(guards):
            raise Entangled(self.plates)
        others = tuple(index for index in rest.indices if index != step)
        return Term(call("row") * body * self._element(own * guards, (step,)), others)

    def _named(self, term: Term, indices: tuple[Index, ...]) -> Tensor:
        if term.body not in self.found:
            name = f"{MOMENT}{' '.join(latent.name for latent in self.plates)} {len(self.found)}"
            shape = tuple(index.size for index in indices)
            swap = dict(zip(indices[-2:], indices[:-3:-1], strict=True))
            is_symmetric = len(swap) == 2 and shape[-1] == shape[-2] and rename(term.body, swap) == term.body
            tensor = Tensor(Variable(name, "param", shape, Domain(SYMMETRIC if is_symmetric else "real")))
            self.found[term.body] = Moment(tensor, indices, term)
        return self.found[term.body].tensor
