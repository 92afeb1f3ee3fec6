"""Proofs, by cases, that a condition always holds."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil, floor

from sympy import Expr, Rational, S

from symem.algebra.bounds import bounds
from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import CONDITIONS, Call, Element, calls, find_calls, free_indices, is_call

COMPARISONS = ("eq", "ne", "lt", "le")
MOST_COMPARISONS = 24  # each can double the cases


def implies(premise: Expr, conclusion: Expr) -> bool:
    """False means only that there is no proof."""
    claim = apply("or", apply("not", premise), conclusion)
    return len({_subject(atom) for atom in _atoms(claim)}) <= MOST_COMPARISONS and _always_holds(claim)


def _always_holds(condition: Expr) -> bool:
    atoms = _atoms(condition)
    if not atoms:
        return condition == 1
    return all(_always_holds(substitute(condition, case)) for case in _cases(atoms))


def _atoms(condition: Expr) -> list[Call]:
    """The innermost comparisons that lie outside every sum."""
    return [
        atom
        for atom in find_calls(condition, *COMPARISONS)
        if free_indices(atom) <= free_indices(condition)
        and all(calls(side).isdisjoint(CONDITIONS) for side in atom.operands)
    ]


def _subject(atom: Call) -> Expr:
    """What is compared with a number, or else the comparison itself."""
    left, right = atom.operands
    return left if right.is_Rational else right if left.is_Rational else atom


def _cases(atoms: list[Call]) -> Iterator[dict[Expr, Expr]]:
    """The truth values that the first comparison, and those about the same thing, can take together."""
    first, subject = atoms[0], _subject(atoms[0])
    if subject == first:
        yield from ({first: value, apply("not", first): 1 - value} for value in (S.Zero, S.One))
        return
    related = [atom for atom in atoms if _subject(atom) == subject]
    numbers = sorted({side for atom in related for side in atom.operands if side.is_Rational})
    for value in _one_of_each_interval(subject, numbers):
        yield {atom: substitute(atom, {subject: value}) for atom in related}


def _one_of_each_interval(subject: Expr, numbers: list[Expr]) -> list[Expr]:
    """Values of the subject at, between and beyond the sorted numbers."""
    is_whole = is_call(subject, "position") or (
        isinstance(subject, Element) and subject.tensor.domain.discrete
    )
    low, high = bounds(subject)
    if is_whole:
        values = {S(near) for number in numbers for near in range(ceil(number) - 1, floor(number) + 2)}
    else:
        ends = [Rational(end) for end in (low, high) if abs(end) < float("inf")]
        points = sorted({numbers[0] - 1, *numbers, numbers[-1] + 1, *ends})
        values = {*points, *((left + right) / 2 for left, right in zip(points, points[1:], strict=False))}
    return [value for value in sorted(values) if low <= value <= high]
