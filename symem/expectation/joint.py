"""Which latents share one sparse normal posterior: exactly, or by Laplace's method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from symem.algebra.calculus import degree
from symem.algebra.nodes import Tensor, roles, tensors
from symem.algebra.partials import partials
from symem.algebra.terms import Term
from symem.errors import SpecError
from symem.expectation.latents import count_plates
from symem.expectation.plan import Plan
from symem.expectation.truncation import is_twin
from symem.model.factors import Model
from symem.runtime.layout import LAPLACE, SEQUENCES

Planned = TypeVar("Planned")


def nested_or_joint(model: Model, planned: Callable[[Model], Planned]) -> Planned:
    """The first plan that exists. A refusal shows the line for Laplace's method, if that has one."""
    if model.approximation:
        is_laplace = model.approximation.method == LAPLACE
        return planned(_at_the_mode(model, model.approximation.groups[0]) if is_laplace else model)
    real = [tensor for tensor in _continuous(model) if tensor.domain.kind == "real"]
    joint = _with_joint(model, real)
    if model.layout.restricted:
        return planned(joint)
    if is_preferred := _has_linked_copies(model, real):
        with suppress(SpecError):
            return planned(joint)
    try:
        return planned(model)
    except SpecError as refusal:
        if real and not is_preferred:
            with suppress(SpecError):
                return planned(joint)
        raise _with_line_to_add(refusal, model, planned) from None


def _with_line_to_add(refusal: SpecError, model: Model, planned: Callable[[Model], object]) -> SpecError:
    if not (names := [tensor.name for tensor in _continuous(model)]):
        return refusal
    try:
        planned(_at_the_mode(replace(model, layout=replace(model.layout, approximation=LAPLACE)), names))
    except SpecError:
        return refusal
    remedy = f"for Laplace's method, add the line `approximate laplace({', '.join(names)})`; or "
    return SpecError(refusal.cause, remedy + refusal.remedy, refusal.span)


def nested_integrals(plan: Plan) -> tuple[str, ...]:
    """The latents that Laplace's method could take, where each point of a quadrature needs another."""
    nodes = [node for node in plan.nodes if node.is_numerical and not node.latents[0].domain.discrete]
    latents = [node.latents[0] for node in nodes if not is_twin(node.latents[0].name)]
    is_nested = any(other.tensor in latents for node in nodes for other in node.context)
    return tuple(tensor.name for tensor in latents) if is_nested and len(latents) > 1 else ()


def _continuous(model: Model) -> list[Tensor]:
    latents = (t for t in model.of_role("latent") if not (t.domain.discrete or t.domain.trailing_axes))
    return [tensor for tensor in latents if any(factor.reads(tensor) for factor in model.factors)]


def _with_joint(model: Model, latents: Sequence[Tensor]) -> Model:
    return replace(model, layout=replace(model.layout, joint=tuple(tensor.name for tensor in latents)))


def _has_linked_copies(model: Model, latents: Sequence[Tensor]) -> bool:
    """Whether a nested plan would take all of an array that the data indexes as one dense vector."""
    for tensor, plates in count_plates(latents, model.factors, model.layout).items():
        if plates < len(tensor.shape) and tensor.shape[:plates] in ((), (SEQUENCES,)):
            cells = (cell for factor in model.factors for cell in factor.elements if cell.tensor == tensor)
            if tensor.shape[plates] in model.split_axes or any(
                roles(cell.indices[plates]) & {"data", "constant"} for cell in cells
            ):
                return True
    return False


def _at_the_mode(model: Model, names: Sequence[str]) -> Model:
    """Latents that are normal with a fixed precision, given the named ones, join them: that is exact."""
    others = [t for t in _continuous(model) if t.name not in names and t.domain.kind == "real"]
    terms = [Term(factor.guard * factor.value, factor.plates) for factor in model.factors]
    is_bounded = any(factor.reads(tensor) for factor in model.of_kind("constraint") for tensor in others)
    is_normal = (
        not is_bounded
        and all(degree(term.body, others) <= 2 for term in terms)
        and not any(
            tensor.role == "latent"
            for each in partials(terms, others, 2)
            for tensor in tensors(each.term.body)
        )
    )
    return _with_joint(
        model, [t for t in _continuous(model) if t.name in names or (is_normal and t in others)]
    )
