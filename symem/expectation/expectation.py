"""Everything about the E-step of a model: the terms of Q, and the plans that compute the posterior."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isfinite

from sympy import Add, Expr, Mul, Rational, S

from symem.algebra.calculus import apart_from, degree, generic
from symem.algebra.construct import apply, total
from symem.algebra.nodes import (
    Element,
    Tensor,
    call,
    elements,
    has_unknowns,
    is_call,
    is_condition,
    roles,
    tensors,
    walk,
)
from symem.algebra.terms import Term, is_mixed
from symem.errors import SpecError
from symem.expectation.complete import known, log_joint_terms, marked_guard, row_mark, seen
from symem.expectation.latents import Plates, count_plates
from symem.expectation.plan import Plan
from symem.expectation.planner import plan
from symem.expectation.statistics import Statistics
from symem.expectation.truncation import UNSEEN, unseen_factors
from symem.model.factors import Factor, Model


@dataclass(frozen=True)
class Expectation:
    """`terms` is the complete-data log-likelihood with the log prior. Q is its expectation.

    `plan` serves complete data. `plan_with_gaps` also serves missing cells and known labels: a missing cell
    either drops its factor (it is `masked`), or joins the latents (it is `promoted`).
    """

    model: Model
    factors: tuple[Factor, ...]  # the model's, and those of unseen rows
    terms: tuple[Term, ...]
    masked: tuple[str, ...]
    promoted: tuple[Tensor, ...]
    plan: Plan
    plan_with_gaps: Plan

    def planned(self, terms: Sequence[Term], with_gaps: bool) -> Plan:
        """The same plan for other terms with the same sum."""
        return _planned(terms, self.factors, self.model, self.masked, self.promoted if with_gaps else None)

    def predictive_plan(self) -> Plan:
        """One that has a posterior for masked cells too, for as many variables as that is possible."""
        best, hidden = self.plan_with_gaps, self.promoted
        for tensor in (self.model.tensors[name] for name in self.masked):
            has_points = any(is_call(draw.support, "eq") for draw in self.model.draws_of(tensor))
            if has_points and not tensor.domain.discrete:
                continue  # a point mass has no density to integrate
            masked = [name for name in self.masked if self.model.tensors[name] not in (*hidden, tensor)]
            terms = log_joint_terms(self.factors, self.model, self.plan.plates, masked)
            try:
                best = _planned(terms, self.factors, self.model, masked, (*hidden, tensor), by_any_means=True)
                hidden += (tensor,)
            except SpecError:
                continue  # its missing cells stay empty
        return best


def expect(model: Model) -> Expectation:
    factors = (*model.factors, *unseen_factors(model))
    observed = [model.tensors[name] for name in model.layout.observed]
    leaves = [tensor for tensor in observed if _has_no_children(tensor, model)]
    joint = [tensor for tensor in leaves if any(draw.joint for draw in model.draws_of(tensor))]
    hopeful = [t for t in observed if (t not in leaves or t in joint) and _can_join_latents(t, model)]
    while True:
        masked = tuple(tensor.name for tensor in leaves if tensor not in hopeful)
        terms = log_joint_terms(factors, model, _plates(factors, model, ()), masked)
        complete = _planned(terms, factors, model, masked, None)
        promoted, with_gaps = _most_promoted(hopeful, terms, factors, model, masked)
        if all(tensor in promoted for tensor in hopeful if tensor in leaves):
            break
        hopeful = list(promoted)
    gaps = {name: "vector" if model.tensors[name] in joint else "cell" for name in masked}
    layout = replace(model.layout, gaps=gaps | {tensor.name: "cell" for tensor in promoted})
    return Expectation(
        replace(model, layout=layout), factors, tuple(terms), masked, promoted, complete, with_gaps
    )


def _has_no_children(tensor: Tensor, model: Model) -> bool:
    """Whether each cell occurs in its own distribution alone, so that summing it out just drops that."""
    for factor in model.factors:
        found = [element for part in factor.parts for element in elements(part, tensor.__eq__)]
        if not found:
            continue
        if (
            factor.kind not in ("draw", "constraint")
            or factor.target is None
            or factor.target.tensor != tensor
        ):
            return False
        axes = [axis for axis, place in enumerate(factor.target.indices) if place != 0]
        if not any(draw.joint for draw in model.draws_of(tensor)):
            axes = list(range(len(tensor.shape)))
        if any(element.indices[axis] != factor.target.indices[axis] for element in found for axis in axes):
            return False
    return True


def _can_join_latents(tensor: Tensor, model: Model) -> bool:
    if any(tensor in tensors(part) for factor in model.of_kind("given") for part in factor.parts):
        return False
    draws = model.draws_of(tensor)
    if tensor.domain.finite:
        return not any(draw.joint for draw in draws)
    return tensor.domain.kind == "real" and all(degree(draw.value, [tensor]) == 2 for draw in draws)


def _most_promoted(
    hopeful: Sequence[Tensor],
    terms: Sequence[Term],
    factors: Sequence[Factor],
    model: Model,
    masked: Collection[str],
) -> tuple[tuple[Tensor, ...], Plan]:
    statistics = Statistics(model, {})
    tangled = [
        factor
        for term in terms
        if not tensors(term.body).isdisjoint(hopeful) and statistics.separated(term) is None
        for factor in term.factors
        if is_mixed(factor)
    ]
    promoted: tuple[Tensor, ...] = ()
    for tensor in hopeful:
        if not any(tensor in tensors(factor) for factor in tangled):
            try:
                with_gaps = _planned(terms, factors, model, masked, (*promoted, tensor))
                promoted += (tensor,)
            except SpecError:
                continue  # a gap in it is refused when the data is bound
    return promoted, with_gaps if promoted else _planned(terms, factors, model, masked, ())


def _plates(factors: Sequence[Factor], model: Model, promoted: Sequence[Tensor]) -> Plates:
    used = [found.tensor for factor in factors for part in factor.parts for found in elements(part, bool)]
    latents = [
        tensor for tensor in dict.fromkeys([*model.tensors.values(), *used]) if tensor.role == "latent"
    ]
    return count_plates(
        [*(tensor for tensor in latents if tensor in used), *promoted], factors, model.layout.rows
    )


def _planned(
    terms: Sequence[Term],
    factors: Sequence[Factor],
    model: Model,
    masked: Collection[str],
    promoted: Sequence[Tensor] | None,
    by_any_means: bool = False,
) -> Plan:
    """With `promoted` None, the data is complete."""
    plates = _plates(factors, model, promoted or ())
    terms = [term for term in terms if any(is_call(factor, "row") for factor in term.factors)]
    for factor in factors:
        if factor.kind == "constraint":
            cases = _simple_conditions(marked_guard(factor, model, masked), factor.value)
            terms += [Term(guard * apply("require", part), factor.plates) for guard, part in cases]
    terms += [term for tensor in plates for term in _pins(tensor, factors, model, promoted is not None)]
    if promoted is None:
        terms = [without_gaps(term) for term in terms]
    return plan([term for term in terms if term.body != 0], factors, model, plates, by_any_means)


def _simple_conditions(guard: Expr, condition: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Single comparisons, each with the guard under which it must hold.

    Data that equals `u > 0`, or `u if u > 0 else 0`, shows which branch was taken, and so bounds the latent.
    """
    for part in Mul.make_args(condition):
        sides = sorted(part.operands, key=has_unknowns) if is_call(part, "eq") else ()
        branches = _branches(sides[1]) if sides and not has_unknowns(sides[0]) else None
        if branches is None:
            yield guard, part
            continue
        taken, value, otherwise = branches
        yield from _simple_conditions(guard * apply("eq", sides[0], value), taken)
        rest = apply("not", taken) * apply("eq", sides[0], otherwise)
        yield from _simple_conditions(guard * apply("ne", sides[0], value), rest)


def _branches(choice: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The condition under which a choice has a value that no other branch has, that value, and the rest."""
    if is_condition(choice) and has_unknowns(choice):
        return choice, S.One, S.Zero
    if not is_call(choice, "if") or not has_unknowns(choice.operands[0]):
        return None
    test, then, otherwise = choice.operands
    for taken, value, rest in ((test, then, otherwise), (apply("not", test), otherwise, then)):
        others = [leaf for node in walk(rest) if is_call(node, "if") for leaf in node.operands[1:]]
        if not has_unknowns(value) and value not in others:
            return taken, value, rest
    return None


def without_gaps(term: Term) -> Term:
    return Term(term.split(lambda factor: is_call(factor, "seen"))[1], term.indices)


def _pins(tensor: Tensor, factors: Sequence[Factor], model: Model, with_gaps: bool) -> Iterator[Term]:
    """Constraints that hold a hidden cell at its known value, or at a harmless one where it is absent."""
    cell = generic(tensor)
    mark = row_mark(cell.indices, model)
    may_be_known = with_gaps and tensor.domain.finite and not tensor.name.startswith("#")
    if may_be_known:
        yield Term(mark * call("require", call("agrees", cell, known(cell))), cell.indices)
    if tensor.role == "latent" and tensor.name.removeprefix(UNSEEN) not in model.sometimes_absent:
        return
    draws = [f for f in factors if f.kind == "draw" and f.target is not None and f.target.tensor == tensor]
    absent = apply("eq", Add(*(_reaches(draw, cell) for draw in draws)), 0)
    if tensor.role == "latent":
        if may_be_known:  # a label shows that its branch was taken
            yield Term(mark * absent * call("require", apply("eq", seen(cell), 0)), cell.indices)
        yield Term(mark * absent * apply("require", apply("eq", cell, harmless_value(tensor))), cell.indices)
    elif all(
        "latent" not in roles(draw.guard) and tensors(draw.guard).isdisjoint([tensor]) for draw in draws
    ):
        yield Term(mark * absent * call("require", seen(cell)), cell.indices)  # it is conditioned on


def _reaches(draw: Factor, cell: Element) -> Expr:
    """1 where the draw defines the cell."""
    term = apart_from(Term(call("draw", draw.guard, draw.target), draw.plates), cell.indices)
    guard, target = term.body.operands
    places = [
        (a, b) for a, b in zip(target.indices, cell.indices, strict=True) if not (draw.joint and a == 0)
    ]
    guard = Term(guard).split(lambda factor: is_call(factor, "unseen"))[1]
    return total(guard * Mul(*(apply("eq", a, b) for a, b in places)), *term.indices)


def harmless_value(tensor: Tensor) -> Expr:
    low, high = tensor.domain.low, tensor.domain.high
    if tensor.domain.discrete or not isfinite(low):
        return S.Zero
    return Rational((low + high) / 2 if isfinite(high) else low + 1)
