"""Updates in the quantities that the E-step gives: its moments, and its expected counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import product

from sympy import Add, Expr, Mul, S

from symem.algebra.calculus import apart_from, degree
from symem.algebra.construct import apply, canonical, rewrite, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    find_calls,
    free_indices,
    fresh_indices,
    has_unknowns,
    is_call,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, never, sum_of
from symem.render.writing.linear import at_zero, bracketed
from symem.render.writing.matrices import terms_of
from symem.render.writing.notation import Notation
from symem.render.writing.plain import unmarked
from symem.render.writing.weights import in_time_order, is_indicator, is_random


def _in_each_sum(expr: Expr, change: Callable[[Term], Iterable[Term]]) -> Expr:
    def changed(node: Expr) -> Expr:
        if not is_call(node, "sum"):
            return node
        terms = terms_of(node.operands[0], list(free_indices(node)))
        whole = sum_of(part for term in terms for part in change(term))
        return (
            call("sum", whole)
            if "latent" in roles(whole) or find_calls(whole, "total")
            else apply("group", whole)
        )

    return rewrite(expr, changed, lambda node: "latent" in roles(node))


def in_moments(expr: Expr, notation: Notation) -> Expr:
    """𝔼[(y − b z)²] is y² − 2 y b 𝔼[z] + b² 𝔼[z²]."""
    return _in_each_sum(expr, lambda term: _multiplied_out(term, notation)) if notation.textbook else expr


def _multiplied_out(term: Term, notation: Notation) -> list[Term]:
    random, rest = term.split(lambda factor: is_random(factor) and not is_indicator(factor))
    latents = [tensor for tensor in tensors(random) if tensor.role == "latent"]
    weight, closed = Term(random).split(lambda factor: isinstance(factor.as_base_exp()[0], Element))
    powers = [factor.as_base_exp() for factor in Mul.make_args(closed) if factor != 1]
    is_plain = all(degree(base, latents) == 1 and power in (1, 2) for base, power in powers)
    if not is_plain or not latents or any(t.domain.finite or notation.is_invented(t) for t in latents):
        return [term]
    residuals = [
        base.operands[0] if is_call(base, "group") else base for base, power in powers for _ in range(power)
    ]
    if len(residuals) == 1 and weight == 1:
        mean = rewrite(
            closed, lambda node: call("expect", node) if isinstance(node, Element) else node, is_random
        )
        return [Term(rest * mean, term.indices)]
    taken, parts = {*free_indices(term.body), *term.indices}, []
    for residual in residuals:
        slopes = [apart_from(part, taken) for part in _linear_parts(residual, latents, notation)]
        taken |= {index for part in slopes for index in part.indices}
        parts.append([Term(bracketed(at_zero(residual, latents))), *slopes])
    terms = []
    for chosen in product(*parts):
        moment, coefficient = Term(Mul(weight, *(part.body for part in chosen))).split(is_random)
        mean = S.One if moment == 1 else call("expect", moment)
        terms.append(Term(rest * coefficient * mean, sum((part.indices for part in chosen), term.indices)))
    return expand(terms, inside=never, unroll=False)


def _linear_parts(residual: Expr, latents: list[Tensor], notation: Notation) -> Iterator[Term]:
    """Each is a multiple of one latent. u₀ + x u₁ is one too: the product of u with the vector (1, x)."""
    vectors: dict[Element, list[tuple[Element, Expr]]] = {}
    for part in expand(residual, inside=is_random, avoid=free_indices(residual), unroll=False):
        cell, slope = part.split(is_random)
        if (
            isinstance(cell, Element)
            and cell.indices[1:]
            and cell.indices[-1].is_Integer
            and not part.indices
        ):
            vectors.setdefault(cell.tensor[cell.indices[:-1]], []).append((cell, slope))
        elif cell != 1:
            yield part
    for vector, entries in vectors.items():
        (axis,) = fresh_indices(vector.tensor.shape[-1:], free_indices(residual))
        if not entries[1:] or any(has_unknowns(slope) for _, slope in entries):
            yield from (Term(cell * slope) for cell, slope in entries)
            continue
        sign = -1 if all(slope.could_extract_minus_sign() for _, slope in entries) else 1
        design = Add(*(sign * slope * apply("eq", axis, cell.indices[-1]) for cell, slope in entries))
        cell = vector.tensor[(*vector.indices, axis)]
        yield Term(sign * unmarked(call("group", design), notation) * cell, (axis,))


class Counts:
    """Nₖ for a sum of responsibilities over the rows, where several updates have it."""

    def __init__(self, updates: Iterable[Expr], notation: Notation) -> None:
        self.notation = notation
        self.definitions: dict[Expr, tuple[Element, Expr]] = {}
        sums = (node.operands[0] for expr in updates for node in find_calls(expr, "sum"))
        found = (self._count(term) for each in sums for term in terms_of(each, list(free_indices(each))))
        self._uses = Counter(canonical(count[0])[0] for count in found if count)

    def _count(self, term: Term) -> tuple[Expr, list[Index], Expr] | None:
        """The sum of its indicators, their states, and what multiplies it."""
        event, rest = term.split(lambda factor: not free_indices(factor).isdisjoint(term.indices))
        rows = [index.size for index in term.indices] == [self.notation.model.layout.rows]
        if not (rows and self.notation.textbook and all(map(is_indicator, Mul.make_args(event)))):
            return None
        states = [each.operands[1] for each in in_time_order(Mul.make_args(event), self.notation)]
        count = total(event, *term.indices)
        is_plain = len(set(states)) == len(states) and set(states) == free_indices(count)
        return (count, states, rest) if is_plain and not is_random(rest) else None

    def named(self, expr: Expr) -> Expr:
        return _in_each_sum(expr, self._named)

    def _named(self, term: Term) -> list[Term]:
        if not (found := self._count(term)) or self._uses[key := canonical(found[0])[0]] < 2:
            return [term]
        count, states, rest = found
        ranks = [len(symbol.indices) for other, (symbol, _) in self.definitions.items() if other != key]
        letter = "C M" if len(states) in ranks else self.notation.named("counts", "N R C M").letter
        symbol = self.notation.invent(key, [state.size for state in states], letter)[tuple(states)]
        self.definitions.setdefault(key, (symbol, call("sum", count)))
        return [Term(rest * symbol)]
