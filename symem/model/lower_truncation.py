"""What each `given` draws again: the whole row, or one branch of an `if`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce

from sympy import Expr, Mul, S

from symem.algebra.conditions import truth
from symem.algebra.construct import apply, total
from symem.algebra.nodes import Index, free_indices, tensors
from symem.algebra.tautology import implies
from symem.errors import Span
from symem.model.declare import Declarations
from symem.model.factors import Factor
from symem.model.interpret_program import Program
from symem.runtime.layout import Domain


def in_branch(
    factors: Sequence[Factor], branch: Span | None, guard: Expr, random: Collection[str]
) -> list[Factor]:
    """The factors of a branch that a random variable chooses, or with None those of the whole spec.

    It takes the conditions that no inner branch has, and those that all inner branches have alike.
    """
    conditions = [factor for factor in factors if factor.kind == "given"]
    own = [
        condition
        for condition in conditions
        if condition.branch is None or _is_in_every_branch(condition, factors, guard, random)
    ]
    return [replace(factor, branch=branch) if factor in own else factor for factor in factors]


def _is_in_every_branch(
    condition: Factor, factors: Sequence[Factor], guard: Expr, random: Collection[str]
) -> bool:
    def is_random(part: Expr) -> bool:
        return any(tensor.name in random for tensor in tensors(part))

    assert condition.target is not None
    alike = [
        other
        for other in factors
        if other.kind == "given"
        and implies(other.value, condition.value)
        and implies(condition.value, other.value)
    ]
    kept = free_indices(condition.target) | free_indices(guard)
    covered = any_of(alike, kept | free_indices(condition.value))
    choosers = {t for other in alike for t in tensors(other.guard) - tensors(guard) if t.name in random}
    if condition.target.tensor.role == "data" and all(tensor.role == "latent" for tensor in choosers):
        # Data has a distribution at every value of a latent, so a value that no branch names cannot occur.
        drawn = any_of([factor for factor in factors if factor.draws(condition.target.tensor)], kept)
        covered = apply("or", covered, apply("not", drawn))
    covariates = [Mul(*(p for p in Mul.make_args(other.guard) if not is_random(p))) for other in alike]
    return all(implies(guard * conditions, covered) for conditions in covariates)


def any_of(factors: Sequence[Factor], kept: Collection[Index]) -> Expr:
    """Whether one of the factors is reached, at any turn of the loops over other indices than `kept`."""
    guards = (truth(total(f.guard, *(free_indices(f.guard).difference(kept)))) for f in factors)
    return reduce(partial(apply, "or"), guards, S.Zero)


def with_domains_of_draws(declarations: Declarations) -> Declarations:
    """A declared domain describes what was recorded. A draw that was thrown away can lie outside it."""
    domains: dict[str, list[Domain]] = {}
    for law in Program(declarations).laws.values():
        declared, drawn = law.variable.domain, law.value.domain
        has_own_domain = not (
            law.is_point or law.form.period or drawn.trailing_axes or declared.trailing_axes
        )
        are_codes = drawn.kind == "category" or (drawn.finite and declared.finite)
        if law.variable.role != "param":
            domains.setdefault(law.variable.name, []).append(
                drawn if has_own_domain and not are_codes else declared
            )
    variables = {
        name: replace(variable, domain=reduce(_union, domains.get(name, [variable.domain])))
        for name, variable in declarations.variables.items()
    }
    return replace(declarations, variables=variables)


def _union(first: Domain, second: Domain) -> Domain:
    if first == second:
        return first
    if first.discrete and second.discrete:
        return Domain("count", 0.0)
    return Domain("nonnegative", 0.0) if min(first.low, second.low) >= 0 else Domain("real")
