"""The E-step under a product of factors, each of which is the best one given the others.

One factor, that with the most copies, is the inner one. With the moments of the others for parameters, its
E-step is an exact one, and leaves the statistics from which the outer factors and the M-step follow.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, islice

from sympy import S

from symem.algebra.nodes import (
    Serial,
    Tensor,
    calls,
    elements,
    find_calls,
    free_indices,
    has_params,
    is_call,
    is_local,
    range_of,
    tensors,
)
from symem.algebra.terms import Term, TooManyTerms
from symem.errors import SpecError
from symem.expectation.complete import log_joint_terms, with_selectors
from symem.expectation.constraints import has_no_children, masses, pins, requirements
from symem.expectation.expectation import Expectation, without_gaps
from symem.expectation.latents import Plates, count_plates
from symem.expectation.moments import Entangled, Moments, apart_from_residuals, is_moment, stand_in, swapped
from symem.expectation.plan import Plan
from symem.expectation.planner import Planner, Tiers, plan
from symem.expectation.possibility import where_possible
from symem.expectation.statistics import Statistics
from symem.model.factors import Factor, Model
from symem.model.packing import with_packed_coefficients
from symem.runtime.layout import SEQUENCES, Domain, Variable

MOST_SUGGESTIONS = 12  # factorisations that a refusal tries
Groups = Sequence[tuple[Tensor, ...]]


@dataclass(frozen=True)
class Part:
    """One factor of the product. `terms` are those that hold it, averaged over the other outer factors."""

    plates: Plates
    moments: Moments
    terms: tuple[Term, ...] = ()
    constraints: tuple[Term, ...] = ()
    alone: tuple[Term, ...] = ()  # the terms, averaged over the inner factor too
    plan: Plan = Plan((), (), {})  # of those. Coupled copies have none

    @property
    def name(self) -> str:
        return f"q({', '.join(latent.name for latent in self.plates)})"

    @property
    def is_coupled(self) -> bool:
        """Whether it is a finite latent whose copies meet, and are taken to be independent."""
        return self.moments.is_coupled

    def is_shared(self, model: Model) -> bool:
        """Whether all the rows have the same copies of it."""
        return not any(count and t.shape[0] in model.split_axes for t, count in self.plates.items())

    def is_in(self, term: Term) -> bool:
        return not tensors(term.body).isdisjoint(self.plates)


@dataclass(frozen=True, kw_only=True)
class MeanField(Expectation):
    """`terms` and the plans are the inner factor's: they hold the moments of the outer ones."""

    inner: Part
    outer: tuple[Part, ...]  # in the order of their updates
    complete: tuple[Term, ...]  # the complete-data log-likelihood, with all its latents

    @property
    def saves_by_window(self) -> bool:
        return False

    def with_bounds(self, params: Collection[Tensor]) -> Expectation:
        return self

    def is_inner(self, term: Term) -> bool:
        """Whether the inner factor's E-step takes the term. It also takes those of the data alone, once."""
        by_row = any(index.size == self.model.layout.rows for index in term.indices)
        return self.inner.is_in(term) or (by_row and not has_params(term.body))

    def planned(self, terms: Sequence[Term], with_gaps: bool) -> Plan:
        return self.plan_for(self.inner, list(filter(self.is_inner, terms)), with_gaps)

    def plan_for(self, part: Part, terms: Sequence[Term], with_gaps: bool = True) -> Plan:
        return _plan(self.tiers, self.model, part, terms, with_gaps)

    def predictive_plan(self) -> Plan:
        return self.plan_with_gaps

    def summing(self) -> MeanField:
        """With the moments of the rows' and groups' own factors as data, so that statistics add."""
        model, layout = self.model, self.model.layout
        given = _as_data([part for part in self.outer if not part.is_shared(model)])
        by_sequence = tuple(each.name for each in given.values() if each.shape[0] == SEQUENCES)
        variables = {
            t.name: Variable(t.name, "data", t.shape[t.name in by_sequence :], Domain("real"))
            for t in given.values()
        }
        layout = replace(
            layout, variables=layout.variables | variables, per_sequence=layout.per_sequence + by_sequence
        )
        model = replace(model, layout=layout, tensors=model.tensors | {t.name: t for t in given.values()})
        shared = (part for part in self.outer if part.is_shared(model))
        outer = tuple(replace(part, terms=tuple(swapped(part.terms, given))) for part in shared)
        terms = tuple(swapped(self.terms, given))
        return replace(self, model=model, terms=terms, joint=terms, outer=outer)


class MomentStatistics(Statistics):
    """A term keeps its rows if summing them out would leave a larger array than they make."""

    def express(self, terms: Collection[Term]) -> list[Term]:  # type: ignore[override]
        return super().express(map(self.unless_by_row, terms))

    def unless_by_row(self, term: Term) -> Term:
        """Without its mark, if it is a sum of moments and parameters that no block of rows has a share in."""
        marked = {range_of(index) for mark in find_calls(term.body, "row") for index in mark.operands}
        bare = Term(term.without("row"), term.indices)
        layout = self.model.layout
        is_summing = any(map(is_moment, self.model.tensors.values()))
        counted = {layout.rows, SEQUENCES, *[layout.group_axis] * is_summing}
        return term if is_local(bare.body) or marked & counted else bare

    def separated(self, term: Term) -> list[Term] | None:
        cells = elements(term.body, lambda tensor: is_moment(tensor) and tensor.role == "param")
        places = {place for cell in cells for place in cell.indices}
        chosen = [
            factor
            for factor in term.factors
            if is_call(factor, "eq") and factor.operands[1] in places and _is_chosen_by_data(factor)
        ]
        by_row = any(self.model.layout.rows in cell.tensor.shape for cell in cells)
        is_weighted = not is_local(term.without("row")) and "row" in calls(term.body) and bool(cells)
        if by_row or len(chosen) > 1 or (is_weighted and any(SEQUENCES in c.tensor.shape for c in cells)):
            return None
        return super().separated(term)


def _is_chosen_by_data(selector: Term) -> bool:
    return all(tensor.role != "latent" for tensor in tensors(selector)) and bool(tensors(selector))


class NoForm(Exception):
    """The cause of a refusal."""


def mean_field(written: Model, tiers: Tiers) -> MeanField:
    model, asked = with_packed_coefficients(where_possible(written)), written.approximation
    assert asked is not None
    if given := model.of_kind("given"):
        cause = "a variational approximation cannot divide by the probability of a condition"
        raise SpecError(cause, "remove `given`, or the approximate line", given[0].span)
    latents = _latents_of(model)
    groups = [tuple(t for t in latents if t.name in names) for names in asked.groups]
    groups.append(tuple(t for t in latents if not any(t in group for group in groups)))
    try:
        return _factorised(written, model, tiers, list(filter(None, groups)))
    except NoForm as cause:
        if line := _line_that_works(model, tiers, _other_groups(latents, groups)):
            raise SpecError(str(cause), f"write `{line}`", asked.span) from None
        remedy = "give each latent a conjugate distribution, or declare one as a param"
        if real := [t.name for t in latents if not (t.domain.discrete or t.domain.trailing_axes)]:
            remedy += f"; or try `approximate laplace({', '.join(real)})`"
        raise SpecError(str(cause), remedy, asked.span) from None


def with_factors_to_add(refusal: SpecError, written: Model, tiers: Tiers) -> SpecError:
    """The refusal of an exact E-step, with the line for variational EM if there is one."""
    if written.approximation or written.of_kind("given") or not refusal.cause.startswith("the posterior of"):
        return refusal
    model = with_packed_coefficients(where_possible(written))
    latents = _latents_of(model)
    if line := _line_that_works(model, tiers, _other_groups(latents, [(latent,) for latent in latents])):
        return SpecError(
            refusal.cause, f"for variational EM, add the line `{line}`; or {refusal.remedy}", refusal.span
        )
    return refusal


def _latents_of(model: Model) -> list[Tensor]:
    return [t for t in model.of_role("latent") if any(factor.reads(t) for factor in model.factors)]


def _line_that_works(model: Model, tiers: Tiers, choices: Iterator[Groups]) -> str | None:
    for groups in islice(choices, MOST_SUGGESTIONS):
        with suppress(NoForm, TooManyTerms):
            _factorised(model, model, tiers, groups)
            return "approximate " + " ".join(f"q({', '.join(t.name for t in group)})" for group in groups)
    return None


def _other_groups(latents: Sequence[Tensor], asked: Groups) -> Iterator[Groups]:
    """The nearest first: one factor split, all of them split, two merged, and all merged."""
    asked = list(filter(None, asked))
    for group in (group for group in asked if len(group) > 1):
        yield [*(other for other in asked if other != group), *((latent,) for latent in group)]
    yield [(latent,) for latent in latents]
    for first, second in combinations(asked, 2):
        yield [first + second, *(other for other in asked if other not in (first, second))]
    yield [tuple(latents)]


def _factorised(written: Model, model: Model, tiers: Tiers, groups: Groups) -> MeanField:
    observed = [model.tensors[name] for name in model.layout.observed]
    masked = tuple(tensor.name for tensor in observed if has_no_children(tensor, model))
    latents = [latent for group in groups for latent in group]
    uses = (cell for factor in model.factors for cell in factor.elements)
    summed = {
        cell.tensor for cell in uses if any(index.serial >= Serial.BOUND for index in free_indices(cell))
    }
    cells = {latent: len(latent.shape) for latent in latents if latent not in summed}
    terms = log_joint_terms(model.factors, model, cells, masked)
    plates = _plates_in(terms, latents, model)
    constraints = [*requirements(model.factors, model, masked), *masses(model.factors, model, cells)]
    constraints += [term for latent in latents for term in pins(latent, model.factors, model, True)]
    parts = [part for group in groups for part in _parts_of(group, plates, terms, model, tiers)]
    parts = [replace(part, constraints=tuple(filter(part.is_in, constraints))) for part in parts]
    for term in constraints:
        if len(tied := [part.name for part in parts if part.is_in(term)]) > 1:
            raise NoForm(f"a condition ties {' to '.join(tied)}, so they cannot be independent")
    of_data = tuple(term for term in constraints if not any(part.is_in(term) for part in parts))
    causes = []
    for inner in _inner_candidates(parts, model):
        own = replace(inner, constraints=inner.constraints + of_data)
        try:
            return _with_inner(
                written, model, tiers, masked, terms, own, [p for p in parts if p is not inner]
            )
        except Entangled as fault:
            names = [part.name for part in parts if not part.plates.keys().isdisjoint(fault.latents)]
            others = " and ".join(names[1:]) or "the data or the parameters"
            causes.append(f"{names[0]} has no known form: a function of it also holds {others}")
        except NoForm as fault:
            causes.append(str(fault))
    raise NoForm(causes[0])


def _plates_in(terms: Sequence[Term], latents: Sequence[Tensor], model: Model) -> dict[Tensor, int]:
    """In the terms, an index stands wherever a finite latent chose a copy."""
    uses = [Factor("term", term.indices, S.One, term.body, model.factors[0].span) for term in terms]
    counts = count_plates(latents, uses, model.layout)
    return {t: min(count, len(t.shape) - t.domain.trailing_axes) for t, count in counts.items()}


def _parts_of(
    group: tuple[Tensor, ...], plates: Plates, terms: Sequence[Term], model: Model, tiers: Tiers
) -> Iterator[Part]:
    """One, unless its latents are finite and too closely coupled to be summed out together."""
    own = {latent: plates[latent] for latent in group}
    part = Part(own, Moments(own))
    if all(latent.domain.finite for latent in group):
        others = {latent: stand_in(latent) for latent in plates if latent not in group}
        open_sizes = (size for t in group for size in t.shape[own[t] :] if isinstance(size, str))
        try:
            if any(size not in model.layout.defaults for size in open_sizes):
                raise NoForm
            _plan(tiers, model, part, swapped(filter(part.is_in, terms), others), with_gaps=False)
        except NoForm:
            if len(group) > 1:
                yield from (each for t in group for each in _parts_of((t,), plates, terms, model, tiers))
            else:
                cells = {group[0]: len(group[0].shape)}
                yield Part(cells, Moments(cells, is_coupled=True))
            return
    yield part


def _inner_candidates(parts: Sequence[Part], model: Model) -> list[Part]:
    """The more copies the better, and finite before continuous. The empty part leaves all outside."""

    def rank(part: Part) -> tuple[int, bool]:
        axes = [t.shape[0] for t, count in part.plates.items() if count and t.shape[0] in model.split_axes]
        level = max((model.split_axes.index(axis) for axis in axes), default=-2 if part.plates else -1)
        return -level, not any(latent.domain.finite for latent in part.plates)

    return sorted([*(part for part in parts if not part.is_coupled), Part({}, Moments({}))], key=rank)


def _with_inner(
    written: Model,
    model: Model,
    tiers: Tiers,
    masked: tuple[str, ...],
    complete: Sequence[Term],
    inner: Part,
    others: Sequence[Part],
) -> MeanField:
    inner = replace(inner, moments=Moments(inner.plates, sums_moves=False))
    others = [replace(part, moments=Moments(part.plates, part.is_coupled)) for part in others]
    latents = [latent for part in others for latent in part.plates]
    terms = _with_plain_places(complete, latents)
    outer = []
    for part in others:
        own = _averaged(list(filter(part.is_in, terms)), [other for other in others if other is not part])
        part = replace(part, terms=tuple(own := list(filter(part.is_in, own))))
        # Coupled copies are updated from the inner factor's statistics, which need not be moments.
        with suppress(*[Entangled] * part.is_coupled):
            alone = inner.moments.averaged(_with_plain_places(own, inner.plates))
            part = replace(part, alone=tuple(filter(part.is_in, alone)))
        if not part.is_coupled:
            part = replace(part, plan=_plan(tiers, model, part, part.alone, with_gaps=False))
        outer.append(part)
    terms = _averaged(terms, others)
    own = list(filter(inner.is_in, terms))
    plans = [_plan(tiers, model, inner, own, with_gaps) for with_gaps in (False, True)]
    is_joint = {name: any(draw.joint for draw in model.draws_of(model.tensors[name])) for name in masked}
    layout = replace(
        model.layout,
        gaps={name: "vector" if is_joint[name] else "cell" for name in masked},
        by_quadrature=any(n.is_numerical for each in (*plans, *(p.plan for p in outer)) for n in each.nodes),
        whole=model.layout.whole or not _adds_over_batches(model, inner, outer, terms),
    )
    return MeanField(
        *(written, replace(model, layout=layout), model.factors, tuple(terms), masked, ()),
        *(plans[0], plans[1], tiers, tuple(terms)),
        inner=replace(inner, terms=tuple(own), plan=plans[0]),
        outer=tuple(outer),
        complete=tuple(complete),
    )


def _adds_over_batches(model: Model, inner: Part, outer: Sequence[Part], terms: Sequence[Term]) -> bool:
    """Whether the rows meet only in parameters and shared factors, and those read sums over them."""
    shared, own = ([part for part in outer if part.is_shared(model) == kind] for kind in (True, False))
    is_chain = any(part.is_coupled or any(any(node.lags) for node in part.plan.nodes) for part in own)
    if is_chain or (inner.plates and inner.is_shared(model)):
        return False
    others = _as_data(own) | {latent: stand_in(latent) for part in shared for latent in part.plates}
    read = swapped([*terms, *(term for part in shared for term in part.terms)], others)
    statistics = MomentStatistics(model, {})
    return all(statistics.separated(term) is not None for term in read if is_local(term.body))


def _as_data(parts: Sequence[Part]) -> dict[Tensor, Tensor]:
    moments = (moment.tensor for part in parts for moment in part.moments.found.values())
    return {each: Tensor(Variable(each.name, "data", each.shape, each.domain)) for each in moments}


def _with_plain_places(terms: Sequence[Term], latents: Collection[Tensor]) -> list[Term]:
    """Ready to be averaged: an index stands wherever the data chose a copy of those latents."""
    selected = with_selectors(swapped(terms, {latent: stand_in(latent) for latent in latents}))
    return apart_from_residuals(swapped(selected, {stand_in(latent): latent for latent in latents}), latents)


def _averaged(terms: list[Term], parts: Sequence[Part]) -> list[Term]:
    for part in parts:
        terms = part.moments.averaged(terms)
    return terms


def _plan(tiers: Tiers, model: Model, part: Part, terms: Sequence[Term], with_gaps: bool) -> Plan:
    terms = [*terms, *part.constraints]
    if not with_gaps:
        complete = map(without_gaps, terms)
        terms = [term for term in complete if "agrees" not in calls(term.body)]  # no label is known
    try:
        return plan(
            Planner([t for t in terms if t.body != 0], model.factors, model, part.plates, False), tiers
        )
    except SpecError as error:
        raise NoForm(f"{part.name} has no known form: {error.cause.partition(': ')[2]}") from None
