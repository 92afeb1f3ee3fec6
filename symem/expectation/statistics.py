"""Sums over the rows, split into coefficients and expected sufficient statistics."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from sympy import Add, Expr, Mul

from symem.algebra.calculus import degree
from symem.algebra.construct import apply, rewrite, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    elements,
    free_indices,
    fresh_indices,
    has_params,
    is_call,
    is_condition,
    is_local,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, is_mixed, never
from symem.expectation.centring import Centring
from symem.expectation.complete import SEEN
from symem.expectation.latents import Plates, occurrence
from symem.expectation.planner import row_weights
from symem.expectation.windows import in_window
from symem.model.factors import Model

DRAWS = "#draws "


class Statistics(Centring):
    """Adds two roles. A `statistic` is the expectation of a sum over the rows.

    A term that does not separate keeps its rows, and the E-step `saved` what it needs in each:
    an expectation, or `draws(index, weight)` and `drawn(index, latent, *beside)`, a weighted set of values.
    """

    def __init__(
        self, model: Model, plates: Plates, promoted: Collection[Tensor] = (), saves_by_window: bool = False
    ) -> None:
        super().__init__(model.split_axes)
        self.model, self.plates, self.hidden = model, plates, {*plates, *promoted}
        self.saves_by_window = saves_by_window  # whether terms that keep their rows go window by window
        self._multiplied_out: dict[tuple[Expr, frozenset[Index]], list[Term] | None] = {}

    def separated(self, term: Term) -> list[Term] | None:
        """The term as products whose every factor is free of parameters or free of rows, if it is such."""
        mixed, rest = term.split(is_mixed)
        if mixed == 1:
            return [term]
        key = mixed, free_indices(term.body).union(term.indices)
        if key not in self._multiplied_out:
            self._multiplied_out[key] = self._residuals_multiplied_out(*key)
        parts = self._multiplied_out[key]
        if parts is None:
            return None
        return [Term(part.body * rest, term.indices + part.indices) for part in parts]

    def _residuals_multiplied_out(self, mixed: Expr, avoid: frozenset[Index]) -> list[Term] | None:
        factors = []
        for base, power in (factor.as_base_exp() for factor in Mul.make_args(mixed)):
            anchored = self.anchored(base.operands[0]) if is_call(base, "group") else None
            if anchored is None:
                return None
            factors.append(anchored**power)
        terms = expand([Term(Mul(*factors))], inside=is_mixed, avoid=avoid)
        return None if any(is_mixed(factor) for part in terms for factor in part.factors) else terms

    def express(self, terms: Iterable[Term]) -> list[Term]:
        """The expectation of the terms. Those that keep their rows are still local."""
        separate: list[Term] = []
        by_row: list[Term] = []
        for term in terms:
            term = Term(term.split(self._is_sure)[1], term.indices)
            parts = self.separated(term) if is_local(term.body) else [term]
            if parts is None:
                by_row += self._apart_from_latents(term)
            separate += map(self._on_statistic, parts or [])
        return expand(separate, inside=never, avoid=_outer(separate)) + list(self._on_saved_rows(by_row))

    def _is_sure(self, factor: Expr) -> bool:
        """A sparse matrix has no missing cells."""
        masks = {SEEN + name for name in self.model.layout.sparse}
        return is_call(factor, "seen") and any(mask.name in masks for mask in tensors(factor))

    def _on_statistic(self, term: Term) -> Term:
        summand, coefficient = term.split(is_local)
        if summand == 1:
            return term
        # A condition on a second table, such as [e[i] = E], sums that table's rows out of the statistic.
        private = free_indices(summand) - free_indices(Term(coefficient).split(has_params)[0])
        conditions, coefficient = Term(coefficient).split(
            lambda f: is_condition(f) and roles(f) == {"constant"} and free_indices(f) & private
        )
        summand *= conditions
        shared = tuple(index for index in term.indices if index in free_indices(coefficient))
        statistic = total(summand, *(index for index in term.indices if index not in shared))
        number, statistic = statistic.as_coeff_Mul()
        return Term(number * coefficient * self.define("statistic", statistic), shared)

    def _apart_from_latents(self, term: Term) -> list[Term]:
        """Multiplied out where it is a polynomial in the latents, so that their moments suffice."""

        def is_polynomial(expr: Expr) -> bool:
            return is_mixed(expr) and 0 < degree(expr, list(self.plates)) < float("inf")

        return expand([term], inside=is_polynomial, avoid=free_indices(term.body))

    def _on_saved_rows(self, terms: Sequence[Term]) -> Iterator[Term]:
        """Terms that share their costly part become one, so that it is evaluated once."""
        multipliers: dict[Term, list[Expr]] = {}
        if self.saves_by_window:
            terms = [in_window(term, self.split_axes[-1], self.plates) for term in terms]
        for term in map(self._with_saved, terms):
            costly, plain = term.split(lambda factor: has_params(factor) or is_call(factor, "eq", "row"))
            multipliers.setdefault(Term(costly, term.indices), []).append(plain)
        for term, parts in multipliers.items():
            shared = Mul(*(f for f in Mul.make_args(parts[0]) if all(f in Mul.make_args(p) for p in parts)))
            multiplier = shared * apply("group", Add(*(part / shared for part in parts)))
            yield Term(multiplier * term.body, term.indices)

    def _with_saved(self, term: Term) -> Term:
        mark = term.split(lambda factor: is_call(factor, "row"))[0]
        hidden, rest = term.split(lambda f: not has_params(f) and not tensors(f).isdisjoint(self.hidden))
        inside = elements(rest, self.plates.__contains__)
        if not inside:
            weight = row_weights(mark, (), self.model) if hidden == 1 else self.define("saved", mark * hidden)
            return Term(weight * rest, term.indices)
        names = sorted(tensor.name for tensor in tensors(term.body) if tensor in self.plates)
        (draw,) = fresh_indices([DRAWS + " ".join(names)])
        latents = elements(term.body, self.plates.__contains__)
        copies = {latent.tensor: occurrence(latent, self.plates).element for latent in latents}
        beside = [call("beside", copy) for copy in copies.values()]

        def drawn(node: Expr) -> Expr:
            if not isinstance(node, Element) or node.tensor not in self.plates:
                return node
            event = fresh_indices(node.tensor.shape[self.plates[node.tensor] :], free_indices(term.body))
            whole = node.tensor[(*node.indices[: self.plates[node.tensor]], *event)]
            saved = self.define("saved", call("drawn", draw, whole, *beside))
            return substitute(saved, dict(zip(event, node.indices[self.plates[node.tensor] :], strict=True)))

        weight = self.define("saved", call("draws", draw, mark * hidden * Mul(*beside)))
        at_draws = rewrite(rest, drawn, lambda node: "latent" in roles(node))
        return Term(weight * at_draws, (*term.indices, draw))


def _outer(terms: Sequence[Term]) -> set[Index]:
    return {index for term in terms for index in free_indices(term.body) if index not in term.indices}
