"""Everything about the E-step of a model: the terms of Q, and the plans that compute the posterior."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from symem.algebra.calculus import degree
from symem.algebra.nodes import Tensor, is_call, tensors
from symem.algebra.terms import Term, is_mixed
from symem.errors import SpecError
from symem.expectation.complete import log_joint_terms
from symem.expectation.constraints import has_no_children, masses, pins, requirements
from symem.expectation.joint import nested_or_joint
from symem.expectation.latents import Plates, count_plates
from symem.expectation.minorants import Bound, Minoriser
from symem.expectation.outcomes import can_follow, outcome_node, predicts_apart
from symem.expectation.plan import Plan
from symem.expectation.planner import Planner, Tiers, plan
from symem.expectation.possibility import where_possible
from symem.expectation.row_chains import about_a_step, find_row_chains
from symem.expectation.statistics import Statistics
from symem.expectation.truncation import is_twin, unseen_factors
from symem.expectation.windows import holds_two_steps
from symem.model.factors import Factor, Model
from symem.model.packing import with_packed_coefficients


@dataclass(frozen=True)
class Expectation:
    """`terms` is the complete-data log-likelihood with the log prior. Q is its expectation.

    `plan` serves complete data. `plan_with_gaps` also serves missing cells and known labels: a missing cell
    either drops its factor (it is `masked`), or joins the latents (it is `promoted`).
    """

    written: Model  # as it was lowered, with the spec's own parameters
    model: Model
    factors: tuple[Factor, ...]  # the model's, and those of unseen rows
    terms: tuple[Term, ...]
    masked: tuple[str, ...]
    promoted: tuple[Tensor, ...]
    plan: Plan
    plan_with_gaps: Plan
    tiers: Tiers
    joint: tuple[Term, ...]  # the same as `terms`, unless those have `bounds` in place of some logarithms
    bounds: tuple[Bound, ...] = ()

    def with_bounds(self, params: Collection[Tensor]) -> Expectation:
        """With a lower bound on each logarithm of a sum that holds one of those parameters."""
        minoriser = Minoriser(self.bounds, self.promoted)
        terms = minoriser.bounded(self.terms, params)
        model = replace(self.model, layout=replace(self.model.layout, has_bounds=bool(minoriser.bounds)))
        return replace(self, model=model, terms=tuple(terms), bounds=tuple(minoriser.bounds))

    @property
    def saves_by_window(self) -> bool:
        """Whether a term that keeps its rows holds two steps of a chain, so that all such go by window."""
        statistics = Statistics(self.model, {})
        return any(
            holds_two_steps(term.body, plan) and statistics.separated(term) is None
            for plan in (self.plan, self.plan_with_gaps)
            for term in self.terms
        )

    def planned(self, terms: Sequence[Term], with_gaps: bool) -> Plan:
        """The same plan for other terms with the same sum."""
        return _planned(
            self.tiers, terms, self.factors, self.model, self.masked, self.promoted if with_gaps else None
        )

    def predictive_plan(self) -> Plan:
        """One that has a posterior for masked cells too, for as many variables as that is possible."""
        best, hidden, outcomes = self.plan_with_gaps, self.promoted, []
        for tensor in (
            self.model.tensors[name] for name in self.masked if name not in _truncated(self.model)
        ):
            has_points = any(is_call(draw.support, "eq") for draw in self.model.draws_of(tensor))
            if has_points and not tensor.domain.discrete:
                continue  # a point mass has no density to integrate
            masked = [name for name in self.masked if self.model.tensors[name] not in (*hidden, tensor)]
            terms = log_joint_terms(self.factors, self.model, self.plan.plates, masked)
            if predicts_apart(self.model.layout):
                plates = dict(best.plates) | count_plates(
                    [tensor], self.factors, replace(self.model.layout, joint=())
                )
                node = outcome_node(
                    _planner(terms, self.factors, self.model, masked, plates, True, True), self.tiers
                )
                if node and can_follow(node, best):
                    outcomes.append(node)
                    continue
            try:
                best = _planned(
                    self.tiers, terms, self.factors, self.model, masked, (*hidden, tensor), by_any_means=True
                )
                hidden += (tensor,)
            except SpecError:
                continue  # its missing cells stay empty
        return replace(best, outcomes=tuple(node for node in outcomes if can_follow(node, best)))


def expect(written: Model, tiers: Tiers) -> Expectation:
    model = with_packed_coefficients(where_possible(written))
    return nested_or_joint(model, partial(_with_truncation, tiers, written))


def _with_truncation(tiers: Tiers, written: Model, model: Model) -> Expectation:
    masked = [name for name in _truncated(model) if has_no_children(model.tensors[name], model)]
    factors = (*model.factors, *unseen_factors(model, masked))
    found = _with_row_chains(tiers, written, model, factors)
    if _sums_integrals(found.plan):
        return _with_row_chains(
            tiers, written, model, (*model.factors, *unseen_factors(model, masked, coarse=True))
        )
    return found


def _truncated(model: Model) -> list[str]:
    conditions = model.of_kind("given")
    return [name for name in model.layout.observed if any(c.reads(model.tensors[name]) for c in conditions)]


def _sums_integrals(plan: Plan) -> bool:
    """Whether the draws that were thrown away need both a sum over a count and a quadrature."""
    twins = (node.latents[0] for node in plan.nodes if node.is_numerical and is_twin(node.latents[0].name))
    return len({twin.domain.discrete for twin in twins}) == 2


def _with_row_chains(tiers: Tiers, written: Model, model: Model, factors: tuple[Factor, ...]) -> Expectation:
    if chains := find_row_chains(factors, model):
        wide = replace(model, layout=replace(model.layout, row_chains=tuple(chain.name for chain in chains)))
        axes = {chain.shape[1] for chain in chains}
        with suppress(SpecError):  # something else ties the steps together, so their joint values are listed
            return _expectation(
                tiers, written, wide, tuple(about_a_step(factor, axes, model) for factor in factors)
            )
    return _expectation(tiers, written, model, factors)


def _expectation(tiers: Tiers, written: Model, model: Model, factors: tuple[Factor, ...]) -> Expectation:
    observed = [model.tensors[name] for name in model.layout.observed]
    leaves = [tensor for tensor in observed if has_no_children(tensor, model)]
    joint = [tensor for tensor in leaves if any(draw.joint for draw in model.draws_of(tensor))]
    candidates = [t for t in observed if (t not in leaves or t in joint) and _can_join_latents(t, model)]
    while True:
        masked = tuple(tensor.name for tensor in leaves if tensor not in candidates)
        terms = log_joint_terms(factors, model, _plates(factors, model, ()), masked)
        complete = _planned(tiers, terms, factors, model, masked, None)
        promoted, with_gaps = _most_promoted(tiers, candidates, terms, factors, model, masked)
        if all(tensor in promoted for tensor in candidates if tensor in leaves):
            break
        candidates = list(promoted)
    gaps = {name: "vector" if model.tensors[name] in joint else "cell" for name in masked}
    layout = replace(
        model.layout,
        gaps=gaps | {tensor.name: "cell" for tensor in promoted},
        joined=tuple(tensor.name for node in complete.nodes if node.is_sparse for tensor in node.latents),
        by_quadrature=any(node.is_numerical for node in complete.nodes + with_gaps.nodes),
    )
    model = replace(model, layout=layout)
    return Expectation(
        written, model, factors, tuple(terms), masked, promoted, complete, with_gaps, tiers, tuple(terms)
    )


def _can_join_latents(tensor: Tensor, model: Model) -> bool:
    if any(factor.reads(tensor) for factor in model.of_kind("given")):
        return False
    draws = model.draws_of(tensor)
    if tensor.domain.finite:
        return not any(draw.joint for draw in draws)
    return tensor.domain.kind == "real" and all(degree(draw.value, [tensor]) == 2 for draw in draws)


def _most_promoted(
    tiers: Tiers,
    candidates: Sequence[Tensor],
    terms: Sequence[Term],
    factors: Sequence[Factor],
    model: Model,
    masked: Collection[str],
) -> tuple[tuple[Tensor, ...], Plan]:
    statistics = Statistics(model, {})
    tangled = [
        factor
        for term in terms
        if not tensors(term.body).isdisjoint(candidates) and statistics.separated(term) is None
        for factor in term.factors
        if is_mixed(factor)
    ]
    promoted: tuple[Tensor, ...] = ()
    for tensor in candidates:
        if not any(tensor in tensors(factor) for factor in tangled):
            try:
                with_gaps = _planned(tiers, terms, factors, model, masked, (*promoted, tensor))
                promoted += (tensor,)
            except SpecError:
                continue  # a gap in it is refused when the data is bound
    return promoted, with_gaps if promoted else _planned(tiers, terms, factors, model, masked, ())


def _plates(factors: Sequence[Factor], model: Model, promoted: Sequence[Tensor]) -> Plates:
    used = [found.tensor for factor in factors for found in factor.elements]
    known = dict.fromkeys([*model.tensors.values(), *used])
    latents = [tensor for tensor in known if tensor.role == "latent" and tensor in used]
    return count_plates([*latents, *promoted], factors, model.layout)


def _planned(
    tiers: Tiers,
    terms: Sequence[Term],
    factors: Sequence[Factor],
    model: Model,
    masked: Collection[str],
    promoted: Sequence[Tensor] | None,
    by_any_means: bool = False,
) -> Plan:
    """With `promoted` None, the data is complete."""
    plates = _plates(factors, model, promoted or ())
    return plan(_planner(terms, factors, model, masked, plates, promoted is not None, by_any_means), tiers)


def _planner(
    terms: Sequence[Term],
    factors: Sequence[Factor],
    model: Model,
    masked: Collection[str],
    plates: Plates,
    with_gaps: bool,
    by_any_means: bool,
) -> Planner:
    terms = [term for term in terms if any(is_call(factor, "row") for factor in term.factors)]
    terms += [*requirements(factors, model, masked), *masses(factors, model, plates)]
    terms += [term for tensor in plates for term in pins(tensor, factors, model, with_gaps)]
    if not with_gaps:
        terms = [without_gaps(term) for term in terms]
    return Planner([term for term in terms if term.body != 0], factors, model, plates, by_any_means)


def without_gaps(term: Term) -> Term:
    return Term(term.without("seen"), term.indices)
