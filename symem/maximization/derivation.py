"""The M-step of a model, in the order that makes it the exact maximum of Q wherever one does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from symem.algebra.nodes import Tensor, tensors
from symem.algebra.orthogonal import has_orthogonal, with_inverses_turned
from symem.algebra.terms import Term, expand
from symem.errors import SpecError
from symem.expectation.expectation import Expectation
from symem.expectation.margins import margin_terms, rests_on_data
from symem.maximization.blocks import Block, block_of, holding
from symem.maximization.constrained import (
    correlation_step,
    orthogonal_step,
    unit_product_step,
    with_intercept,
)
from symem.maximization.scalar import scalar_step
from symem.maximization.shapes import covariance_step, is_quadratic, linear_step, simplex_step
from symem.maximization.steps import LinearStep, NumericStep, Step
from symem.model.factors import Model
from symem.runtime.layout import VARIATIONAL

SHAPES: dict[str, Callable[[Block], Step | None]] = {
    "simplex": simplex_step,
    "covariance": covariance_step,
    "correlation": correlation_step,
    "unit_product": unit_product_step,
    "orthogonal": orthogonal_step,
    "ordered": lambda block: None,
}
# In a cycle these go first. Axes, then lengths along them and then a common scale often need only one turn.
FIRST_DOMAINS = ("orthogonal", "unit_product")


@dataclass(frozen=True)
class Derivation:
    """The one record that is both printed and run."""

    expectation: Expectation
    steps: tuple[Step, ...]
    cycles: tuple[tuple[Tensor, ...], ...]  # parameters that take turns, so that the step is conditional
    notes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()  # what the machine check confirmed
    code: str = field(default="", repr=False)  # the module that it ran, which is the one that a fit runs

    @property
    def model(self) -> Model:
        return self.expectation.model

    def step_of(self, param: Tensor) -> Step:
        return next(step for step in self.steps if param in step.block.params)


def maximize(expectation: Expectation) -> Derivation:
    terms, model = expectation.terms, expectation.model
    params = model.of_role("param")
    if not params and model.layout.approximation != VARIATIONAL:
        raise SpecError("the spec has no parameter to estimate", "declare one, as in `param mu: real`", None)
    for param in params:
        if not holding(terms, [param]):
            cause = f"the likelihood does not depend on the parameter {model.members(param)[0]}"
            span = model.declarations.spans[model.members(param)[0]]
            raise SpecError(cause, "use it in a distribution, or remove it", span)
    derivation = _solved(expectation, margin_terms(expectation))
    for step in derivation.steps if not model.layout.truncated else ():
        if isinstance(step, NumericStep) and (coupled := _coupled(step)):
            bounded = derivation.expectation.with_bounds(coupled)
            if bounded.bounds != derivation.expectation.bounds:
                other = _solved(bounded, margin_terms(bounded))
                if any(other.step_of(param).kind(param) == "closed" for param in coupled):
                    derivation = other
    return derivation


def maximize_without_margins(expectation: Expectation) -> Derivation:
    """For another form of a model that has none."""
    return _solved(expectation, [])


def _solved(expectation: Expectation, margins: list[Term]) -> Derivation:
    steps, cycles, terms = [], [], expectation.terms
    for cycle in _in_order(list(_separate_steps(terms, expectation.model.of_role("param"), margins))):
        # One Newton step for all would couple again what the bounds have taken apart.
        turns = cycle if expectation.bounds else _with_numeric_merged(cycle, terms, margins)
        turns = with_intercept(turns, terms, expectation.model)
        steps += turns
        if len(turns) > 1:
            cycles.append(_params_of(turns))
    return Derivation(expectation, tuple(steps), tuple(cycles))


def _coupled(step: NumericStep) -> list[Tensor]:
    """The parameters with no closed form that have a named axis along which the step does not fall apart."""
    return [
        cell.tensor
        for cell in step.block.elements
        if step.kind(cell.tensor) == "numeric"
        and any(isinstance(index.size, str) and index not in step.block.batch for index in cell.indices)
    ]


def _params_of(steps: Sequence[Step]) -> tuple[Tensor, ...]:
    return tuple(param for step in steps for param in step.block.params)


def _separate_steps(
    terms: Sequence[Term], params: Sequence[Tensor], margins: Sequence[Term]
) -> Iterator[Step]:
    """A step for each parameter given all others, or for several in which Q is jointly quadratic."""
    # A closed form knows nothing of an edge that differs from row to row.
    bounded = {
        t for term in margins for factor in term.factors if rests_on_data(factor) for t in tensors(factor)
    }
    pending = list(params)
    while pending:
        group = [pending.pop(0)]
        if group[0] in bounded or not is_quadratic(terms, group):
            block = block_of(terms, group)
            shape = SHAPES.get(group[0].domain.kind, scalar_step)
            closed = None if group[0] in bounded else shape(_with_inverses_turned(block, terms))
            yield closed or NumericStep(block, margins=tuple(holding(margins, group)))
            continue
        for member in group:
            for other in [other for other in pending if other not in bounded]:
                if holding(holding(terms, [member]), [other]) and is_quadratic(terms, [*group, other]):
                    group.append(other)
                    pending.remove(other)
        yield linear_step(terms, [param for param in params if param in group])


def _in_order(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The cycles of steps that need one another, each after all that it needs."""
    places, needs = range(len(steps)), _needs(steps)
    cycles = [[other for other in sorted(needs[place]) if place in needs[other]] for place in places]
    done: set[int] = set()
    while len(done) < len(steps):
        cycle = next(cycles[p] for p in places if p not in done and needs[p] <= done.union(cycles[p]))
        done.update(cycle)
        yield sorted((steps[place] for place in cycle), key=_turn)


def _turn(step: Step) -> tuple[bool, ...]:
    return not isinstance(step, LinearStep), *(
        step.block.params[0].domain.kind != kind for kind in FIRST_DOMAINS
    )


def _with_inverses_turned(block: Block, terms: Sequence[Term]) -> Block:
    if not any(has_orthogonal(term.body) for term in block.terms):
        return block
    own = holding(terms, block.params)
    return block_of(
        expand(Term(with_inverses_turned(t.body, t.indices), t.indices) for t in own), block.params
    )


def _needs(steps: Sequence[Step]) -> list[set[int]]:
    """For each step, the places of itself and of all whose parameters it reads, directly or not."""
    needs = []
    for place, step in enumerate(steps):
        read = {tensor for term in step.formulas for tensor in tensors(term.body)}
        needs.append({place, *(p for p, other in enumerate(steps) if read.intersection(other.block.params))})
    for middle, beyond in enumerate(needs):
        for reached in needs:
            if middle in reached:
                reached |= beyond
    return needs


def _with_numeric_merged(cycle: list[Step], terms: Sequence[Term], margins: Sequence[Term]) -> list[Step]:
    """Taking a numeric step and its partners in turn can need thousands of cycles, so they are one step."""
    if len(cycle) == 1 or not any(isinstance(step, NumericStep) for step in cycle):
        return cycle
    apart = [s for s in cycle if not isinstance(s, NumericStep) and s.block.params[0].domain.trailing_axes]
    merged = [step for step in cycle if step not in apart]
    partners = tuple(step for step in merged if not isinstance(step, NumericStep))
    params = _params_of(merged)
    return [NumericStep(block_of(terms, params), partners, tuple(holding(margins, params))), *apart]
