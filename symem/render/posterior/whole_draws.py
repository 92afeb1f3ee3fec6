"""The terms of each stage as whole draws.

The plan gives a stage just the terms that contain its latents. A reader expects each density to stand in
one place, with its constants. So the other terms of a draw move to the first stage that it reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sympy import Expr, Mul

from symem.algebra.construct import apply, substitute, without_deltas
from symem.algebra.nodes import call, is_call, roles, tensors
from symem.algebra.terms import Term, expand, never
from symem.expectation.complete import log_joint_terms
from symem.expectation.expectation import Expectation
from symem.expectation.latents import occurrences
from symem.expectation.planner import localised
from symem.maximization.blocks import scaled
from symem.model.factors import Factor
from symem.render.posterior.densities import named_density
from symem.render.writing.notation import Notation


class WholeDraws:
    """A stage goes by its number, and None is what the plan leaves outside them all."""

    def __init__(self, expectation: Expectation, notation: Notation) -> None:
        self.expectation, self.plan, self.notation = expectation, expectation.plan, notation
        self.moved: dict[int | None, list[Term]] = {at: [] for at in (None, *range(len(self.plan.nodes)))}
        self.renaming: dict[int | None, list[Term]] = {at: [] for at in self.moved}  # names, less formulas
        draws = (factor for factor in expectation.factors if factor.kind == "draw" and factor.value != 0)
        for draw in sorted(
            draws, key=lambda draw: "latent" in roles(draw.target)
        ):  # the data gives its letters
            self._gather(draw)

    @property
    def rest(self) -> list[Term]:
        terms = (
            Term(term.without("weight", "seen"), term.indices)
            for term in (*self.plan.rest, *self.moved[None])
        )
        return expand(terms, inside=never, unroll=False)

    def _first_stage(self, *exprs: Expr) -> int | None:
        read = frozenset().union(*map(tensors, exprs))
        return next(
            (at for at, node in enumerate(self.plan.nodes) if not read.isdisjoint(node.latents)), None
        )

    def _gather(self, draw: Factor) -> None:
        if (at := self._first_stage(draw.guard, draw.value)) is None or self.plan.nodes[at].is_rejection:
            return
        node, plates = self.plan.nodes[at], self.plan.plates
        copies = {o.places for o in occurrences(draw.guard * draw.value, plates) if o.tensor in node.latents}
        if len(copies) != 1:
            return
        draw = replace(draw, guard=draw.guard * call("at", *copies.pop()))
        terms = self._terms(draw)
        strays = [term for term in terms if self._first_stage(term.body) != at]
        brought = _at_plates(strays, node.plates)
        homes = [self._at_home(Term(term.without("at"), term.indices)) for term in strays]
        if None in homes or any(o not in node.context for t in brought for o in occurrences(t.body, plates)):
            return
        self.moved[at] += brought
        for home, term in filter(None, homes):
            self.moved[home] += scaled([term], -1)
        if (density := named_density(draw, self.notation)) is not None:
            named = self._terms(replace(draw, value=call("log", density)))
            self.renaming[at] += _at_plates([*named, *scaled(terms, -1)], node.plates)

    def _terms(self, draw: Factor) -> list[Term]:
        return log_joint_terms([draw], self.expectation.model, self.plan.plates, ())

    def _at_home(self, term: Term) -> tuple[int | None, Term] | None:
        """Where the plan has it."""
        if (at := self._first_stage(term.body)) is None:
            return None, term
        node = self.plan.nodes[at]
        found = localised(term, node.latents, node.plates, self.plan.plates, self.expectation.model)
        return (at, found) if found else None


def _at_plates(terms: Iterable[Term], plates: Sequence[Expr]) -> list[Term]:
    """The part of each term that belongs to one copy of the latents. Its mark `at` says which copy it has."""
    found = []
    for term in terms:
        mark, body = term.split(lambda factor: is_call(factor, "at"))
        pairs = list(zip(mark.operands, plates, strict=True))
        computed = {place: plate for place, plate in pairs if place not in term.indices}
        selector = Mul(*(apply("eq", *pair) for pair in pairs))
        found.append(Term(*without_deltas(selector * substitute(body, computed), term.indices)))
    return found
