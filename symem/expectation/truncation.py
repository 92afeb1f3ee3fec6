"""Truncation, as the draws that were thrown away.

For each recorded row, the draws that failed the condition add E[S]/P - E[S | condition] to a statistic S,
where P is the probability of the condition. So what is drawn again gets an unseen twin, with a latent
`trial` of two states: 0 for any draw, 1 for a draw that meets the condition. The planner weighs them by
1/P and -1. Where only a count of 0 fails, that draw is the trial's one state, which spares the sum.
That takes P as 1 - P(0), which a quadrature would blur. There the twin may say only whether the count is 0.

A branch has twins of its own, and they are twinned in turn if their row is drawn again.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sympy import Expr, S

from symem.algebra.construct import apply, rewrite, substitute
from symem.algebra.nodes import Element, Index, Tensor, call, free_indices, is_local, tensors
from symem.algebra.tautology import implies
from symem.errors import Span, SpecError
from symem.expectation.complete import seen
from symem.expectation.latents import lag_of
from symem.model.factors import Factor, Model
from symem.model.lower_truncation import any_of
from symem.runtime.layout import Axis, Domain, Variable

TRIAL, UNSEEN = "#trial ", "#unseen "


def is_trial(tensor: Tensor) -> bool:
    return tensor.name.startswith(TRIAL)


def is_recorded_trial(tensor: Tensor) -> bool:
    """Whether it is the trial of a recorded row, and not the twin of one."""
    return is_trial(tensor) and len(truncation_numbers(tensor)) == 1


def is_part_of(tensor: Tensor, trial: Tensor) -> bool:
    """Whether the trial draws it."""
    own = truncation_numbers(trial)
    return is_trial(trial) and truncation_numbers(tensor)[: len(own)] == own


def truncation_numbers(tensor: Tensor) -> list[int]:
    """The numbers in the name of a twin or a trial, outermost first."""
    return [int(word) for word in tensor.name.split()[1::2]]


def is_twin(name: str) -> bool:
    return name.startswith(UNSEEN)


def recorded_name(name: str) -> str:
    """That of the spec's variable, for a twin."""
    return name.rpartition(" ")[2] if is_twin(name) else name


def truncation_of(trial: Tensor, model: Model) -> tuple[Span | None, list[Factor]]:
    """The branch that a trial draws again, and its conditions."""
    return list(model.truncations.items())[truncation_numbers(trial)[-1]]


@dataclass(frozen=True)
class Redrawn:
    """One truncation: the variables that it draws again, and the factors that say how."""

    variables: list[Tensor]
    factors: list[Factor]  # its conditions, and those of its twins


def draws_only_its_target(condition: Factor, model: Model) -> bool:
    """Whether it is the condition of a branch that draws one cell again, and nothing else."""
    branch, cell = condition.branch, condition.target
    if branch is None or cell is None:
        return False
    inside = [factor for factor in model.unrestricted if branch.contains(factor.span)]
    own = [factor for factor in inside if factor.is_about(cell.tensor)]
    variables = _drawn_again(model.truncations[branch], inside, [], model)
    is_one_cell = all(not f.joint and len(f.plates) == len(cell.indices) for f in own)
    is_one_cell &= _shared_plates(own, variables) == len(cell.indices)
    return is_one_cell and [tensor.name for tensor in variables] == [cell.tensor.name]


def unseen_factors(model: Model, masked: Collection[str] = (), coarse: bool = False) -> list[Factor]:
    """A missing cell of a `masked` variable has no twin.

    With `coarse`, the twin of a count that fails only at 0 is 1 for all its other values.
    """

    def where_seen(factor: Factor) -> Factor:
        cell = factor.target
        return (
            replace(factor, guard=factor.guard * seen(cell))
            if cell is not None and cell.tensor.name in masked
            else factor
        )

    model = replace(model, unrestricted=tuple(map(where_seen, model.unrestricted)))
    rows, done = model.layout.rows, list[Redrawn]()
    for number, (branch, conditions) in enumerate(model.truncations.items()):
        for condition in conditions:
            _require_a_row(condition, rows)
        added = [factor for inner in done for factor in inner.factors if factor.kind != "given"]
        inside = [f for f in (*model.unrestricted, *added) if branch is None or branch.contains(f.span)]
        variables = _drawn_again(conditions, inside, done, model)
        twins = _twin_factors(number, variables, inside, conditions, rows, coarse)
        done.append(Redrawn(variables, conditions + twins))
    factors = [factor for each in done for factor in each.factors if factor.kind != "given"]
    return [factor.mapped(partial(_with_tensors, by_name=model.tensors)) for factor in factors]


def _require_a_row(condition: Factor, rows: Axis | None) -> None:
    step = condition.plate_over(rows)
    if step is None or condition.target is None or condition.target.indices[:1] != (step,):
        remedy = "truncate a variable that has a value in each row, inside the loop over the rows"
        raise SpecError("`given` needs rows that could have been drawn again", remedy, condition.span)


def _drawn_again(
    conditions: Sequence[Factor], inside: Sequence[Factor], inner: Sequence[Redrawn], model: Model
) -> list[Tensor]:
    """The truncated variables, and all that is drawn in the same row on the way to them, but for a chain."""
    used = [found for factor in model.unrestricted for found in factor.elements]
    chains = {e.tensor for e in used if e.tensor.role == "latent" and e.indices and lag_of(e.indices[0])}
    chains -= {condition.target.tensor for condition in conditions if condition.target is not None}
    found: list[Tensor] = []
    pending = list(conditions)
    while pending:
        factor = pending.pop(0)
        for element in factor.elements:
            tensor = element.tensor
            draws = [other for other in inside if other.draws(tensor)]
            in_row = element.indices[:1] == (factor.plate_over(model.layout.rows),)
            if in_row and (draws or is_trial(tensor)) and tensor not in found and tensor not in chains:
                found.append(tensor)
                pending += draws
                pending += [
                    f for each in inner if tensor in each.variables for f in each.factors if f in inside
                ]
    for condition in conditions:
        random = {
            tensor for tensor in tensors(condition.value) if any(f.draws(tensor) for f in model.unrestricted)
        }
        if random and random.isdisjoint(found):
            name = min(tensor.name for tensor in random)
            raise SpecError(
                f"{name} is not drawn again here, so drawing again cannot meet this condition",
                f"put the condition after the distribution of {name}",
                condition.span,
            )
    return found


def _twin_factors(
    number: int,
    variables: Sequence[Tensor],
    inside: Sequence[Factor],
    conditions: Sequence[Factor],
    rows: Axis | None,
    coarse: bool,
) -> list[Factor]:
    domains = {tensor: tensor.domain for tensor in variables}

    def twin_of(tensor: Tensor) -> Tensor:
        name = f"{TRIAL if is_trial(tensor) else UNSEEN}{number} {tensor.name}"
        return Tensor(Variable(name, "latent", tensor.shape, domains[tensor]))

    own = [
        factor
        for factor in inside
        if factor.target is not None
        and factor.target.tensor in variables
        and factor.plate_over(rows) is not None
        if factor.kind != "given" and not _states(factor, conditions)
    ]
    plates = 1 if conditions[0].branch is None else _shared_plates([*own, *conditions], variables)
    count = _failing_only_at_zero(conditions, own, plates)
    is_zero = count is not None and all(
        f.target.tensor.domain.finite for f in own if f.target is not None and f.target != count
    )
    if coarse and count is not None and not is_zero and (coarsened := _zero_or_not(own, count)):
        own, domains[count.tensor] = coarsened, Domain("binary", 0, 1, 2)
    states = Domain("category", 0, 0, 1) if is_zero else Domain("category", 0, 1, 2)
    trial = Tensor(Variable(f"{TRIAL}{number}", "latent", variables[0].shape[:plates], states))
    if is_zero:
        own = _at_zero(own, conditions, trial)
    else:
        own += [
            replace(c, kind="constraint", branch=None, guard=c.guard * apply("eq", _beside(c, trial), 1))
            for c in conditions
        ]
    twins = {tensor: twin_of(tensor) for tensor in variables}
    return [
        replace(factor, guard=factor.guard * call("unseen", _beside(factor, trial))).mapped(
            partial(_for_twins, twins=twins, step=factor.plate_over(rows))
        )
        for factor in own
    ]


def _beside(factor: Factor, trial: Tensor) -> Element:
    assert factor.target is not None
    return trial[factor.target.indices[: len(trial.shape)]]


def _failing_only_at_zero(
    conditions: Sequence[Factor], factors: Sequence[Factor], plates: int
) -> Element | None:
    """The count of which they all say that it is not 0, if nothing else is drawn from it."""
    cell = conditions[0].target
    if cell is None or cell.tensor.domain.kind != "count" or len(cell.indices) != plates:
        return None
    is_positive = apply("ne", cell, 0)
    say_so = all(
        c.target == cell and implies(c.value, is_positive) and implies(is_positive, c.value)
        for c in conditions
    )
    return cell if say_so and not any(f.reads(cell.tensor) for f in factors if f.target != cell) else None


def _zero_or_not(factors: Sequence[Factor], cell: Element) -> list[Factor] | None:
    """The factors, with 1 for any count above 0. None unless 0 is in every support.

    No draw above 0 is thrown away, so the chance of one bears on P and not on Q.
    """
    coarse = []
    for factor in factors:
        if factor.target != cell:
            coarse.append(factor)
        elif factor.kind == "draw":
            log_zero = substitute(factor.value, {cell: S.Zero})
            at_zero = replace(factor, value=apply("eq", cell, 0) * log_zero, support=S.One)
            above = apply("ne", cell, 0) * call("log_complement", log_zero)
            coarse += [at_zero, replace(at_zero, kind="mass", value=above)]
        elif not implies(S.One, substitute(factor.value, {cell: S.Zero})):
            return None
    return coarse


def _at_zero(factors: Sequence[Factor], conditions: Sequence[Factor], trial: Tensor) -> list[Factor]:
    """The factors of the one draw that fails. It fails only where a condition is reached."""
    first, cell = conditions[0], conditions[0].target
    assert cell is not None
    reached = any_of(conditions, free_indices(cell))
    fails = Factor("constraint", cell.indices, S.One, reached, first.span, _beside(first, trial))

    def at_zero(factor: Factor) -> Factor:
        kind = "term" if factor.kind == "draw" else factor.kind
        factor = replace(factor, kind=kind, target=_beside(factor, trial))
        return factor.mapped(lambda expr: substitute(expr, {cell: S.Zero}))

    moved = [at_zero(factor) if factor.target == cell else factor for factor in factors]
    return moved if implies(S.One, reached) else [*moved, fails]


def _states(constraint: Factor, conditions: Sequence[Factor]) -> bool:
    """Whether it is one of the conditions, as the recorded draws meet it."""
    return constraint.kind == "constraint" and any(constraint.span == other.span for other in conditions)


def _shared_plates(factors: Sequence[Factor], twins: Sequence[Tensor]) -> int:
    """How many leading axes tell the draws of a branch apart, as the cells of a wide table are."""

    def is_shared(factor: Factor, axis: int) -> bool:
        places = {cell.indices[axis : axis + 1] for cell in factor.elements if cell.tensor in twins}
        return len(places) == 1 and any((plate,) in places for plate in factor.plates)

    count = 1
    while len({t.shape[count : count + 1] for t in twins}) == 1 and all(is_shared(f, count) for f in factors):
        count += 1
    return count


def _for_twins(expr: Expr, twins: Mapping[Tensor, Tensor], step: Index | None) -> Expr:
    def change(node: Expr) -> Expr:
        if isinstance(node, Element) and node.tensor in twins and node.indices[0] == step:
            return twins[node.tensor][node.indices]
        return node

    return rewrite(expr, change, is_local)


def _with_tensors(expr: Expr, by_name: Mapping[str, Tensor]) -> Expr:
    """What is not drawn again has its declared domain."""

    def change(node: Expr) -> Expr:
        is_declared = isinstance(node, Element) and is_local(node) and node.tensor.name in by_name
        return by_name[node.tensor.name][node.indices] if is_declared else node

    return rewrite(expr, change, is_local)
