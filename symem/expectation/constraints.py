"""What must hold of the hidden variables, as terms: `require(c)` is 0 where c holds, and log 0 elsewhere."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import isfinite

from sympy import Add, Expr, Mul, Rational, S

from symem.algebra.calculus import generic
from symem.algebra.construct import apply, total
from symem.algebra.nodes import (
    Element,
    Tensor,
    call,
    has_unknowns,
    is_call,
    is_condition,
    roles,
    tensors,
    walk,
)
from symem.algebra.tautology import implies
from symem.algebra.terms import Term
from symem.expectation.complete import known, log_joint_terms, marked_guard, row_mark, seen
from symem.expectation.latents import Plates
from symem.expectation.sliding import by_offset
from symem.expectation.truncation import draws_only_its_target, is_twin
from symem.model.factors import Factor, Model


def requirements(factors: Sequence[Factor], model: Model, masked: Collection[str]) -> Iterator[Term]:
    """The supports, and what `observe` says."""
    for factor in factors:
        if factor.kind == "constraint":
            for guard, part in _simple_conditions(marked_guard(factor, model, masked), factor.value):
                yield by_offset(Term(guard * apply("require", part), factor.plates), model.split_axes)


def masses(factors: Sequence[Factor], model: Model, plates: Plates) -> list[Term]:
    """The terms of the log joint that Q does without."""
    return log_joint_terms([replace(f, kind="term") for f in factors if f.kind == "mass"], model, plates, ())


def _simple_conditions(guard: Expr, condition: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Single comparisons, each with the guard under which it must hold.

    Data that equals `u > 0`, or `u if u > 0 else 0`, shows which branch was taken, and so bounds the latent.
    """
    for part in Mul.make_args(condition):
        sides = sorted(part.operands, key=has_unknowns) if is_call(part, "eq") else []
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


def pins(tensor: Tensor, factors: Sequence[Factor], model: Model, with_gaps: bool) -> Iterator[Term]:
    """Constraints that hold a hidden cell at its known value, or at a harmless one where it is absent."""
    cell = generic(tensor)
    mark = row_mark(cell.indices, model)
    may_be_known = with_gaps and tensor.domain.finite and not tensor.name.startswith("#")
    if may_be_known:
        yield Term(mark * call("require", call("agrees", cell, known(cell))), cell.indices)
    if tensor.role == "latent" and not (is_twin(tensor.name) or tensor.name in model.sometimes_absent):
        return
    draws = [factor for factor in factors if factor.draws(tensor)]
    absent, at_rest = is_absent(cell, draws), apply("require", apply("eq", cell, harmless_value(tensor)))
    if is_twin(tensor.name) and implies(absent, S.Zero):
        return
    if tensor.role == "latent":
        if may_be_known:  # a label shows that its branch was taken
            yield Term(mark * absent * call("require", apply("eq", seen(cell), 0)), cell.indices)
        yield Term(mark * absent * at_rest, cell.indices)
    elif has_no_children(tensor, model):
        if absent != 0:
            yield Term(mark * absent * apply("eq", seen(cell), 0) * at_rest, cell.indices)
    elif not any("latent" in roles(draw.guard) or tensor in tensors(draw.guard) for draw in draws):
        yield Term(mark * absent * call("require", seen(cell)), cell.indices)  # it is conditioned on


def is_absent(cell: Element, draws: Sequence[Factor]) -> Expr:
    """1 where none of the draws defines the cell."""
    return apply("eq", Add(*(_reaches(draw, cell) for draw in draws)), 0)


def _reaches(draw: Factor, cell: Element) -> Expr:
    """1 where the draw defines the cell."""
    here = draw.at_cell(cell)
    return total(Term(here.guard).without("unseen"), *here.plates)


def harmless_value(tensor: Tensor) -> Expr:
    low, high = tensor.domain.low, tensor.domain.high
    if tensor.domain.discrete or not isfinite(low):
        return S.Zero
    return Rational((low + high) / 2 if isfinite(high) else low + 1)


def has_no_children(tensor: Tensor, model: Model) -> bool:
    """Whether each cell occurs in its own distribution alone, so that summing it out just drops that."""
    is_joint = any(draw.joint for draw in model.draws_of(tensor))
    for factor in model.factors:
        found = [element for element in factor.elements if element.tensor == tensor]
        if not found:
            continue
        is_own = factor.kind in ("draw", "constraint") or draws_only_its_target(factor, model)
        if not is_own or factor.target is None or not factor.is_about(tensor):
            return False
        axes = [axis for axis, place in enumerate(factor.target.indices) if place != 0 or not is_joint]
        if any(element.indices[axis] != factor.target.indices[axis] for element in found for axis in axes):
            return False
    return True
