"""Conditions that few pairs of two long axes meet: joins and windows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import permutations

from sympy import Add, Expr

from symem.algebra.nodes import Index, free_indices, in_order, is_call, is_condition, roles
from symem.runtime.layout import Axis


@dataclass(frozen=True)
class Relation:
    """`conditions` imply low ≤ key ≤ high, where the key has one of the indices and the limits the other."""

    conditions: tuple[Expr, ...]
    key: Expr
    low: Expr
    high: Expr

    @property
    def indices(self) -> tuple[Index, ...]:
        """That of the limits, and that of the key."""
        return (*free_indices(self.low), *free_indices(self.key))


def find_relation(factors: Sequence[Expr], among: Collection[Index], rows: Axis | None) -> Relation | None:
    """One that has an index `among` those."""
    between: dict[tuple[Index, ...], list[Expr]] = {}
    for factor in filter(is_condition, factors):
        indices = in_order(free_indices(factor))
        is_of_data = roles(factor) <= {"data", "constant"} and all(isinstance(i.size, str) for i in indices)
        is_long = roles(factor) or all(index.size == rows for index in indices)
        if len(indices) == 2 and is_of_data and is_long and not set(indices).isdisjoint(among):
            between.setdefault(indices, []).append(factor)
    found = (window_of(own, *order) for indices, own in between.items() for order in permutations(indices))
    return next(filter(None, found), None)


def window_of(conditions: Sequence[Expr], owner: Index, member: Index) -> Relation | None:
    lows: dict[Expr, Expr] = {}
    highs: dict[Expr, Expr] = {}
    for condition in (condition for condition in conditions if is_call(condition, "eq", "lt", "le")):
        if condition.name == "eq" and any(isinstance(side, Index) for side in condition.operands):
            return None  # it gathers or scatters, which needs no list
        gap = condition.operands[1] - condition.operands[0]
        own = Add(*(part for part in Add.make_args(gap) if member in free_indices(part)))
        if owner in free_indices(own) or owner not in free_indices(gap - own):
            continue
        sign = -1 if own.could_extract_minus_sign() else 1
        for limits in (lows, highs) if condition.name == "eq" else (lows if sign == 1 else highs,):
            limits.setdefault(sign * own, sign * (own - gap))
    key = next((key for key in lows if key in highs), None)
    return None if key is None else Relation(tuple(conditions), key, lows[key], highs[key])
