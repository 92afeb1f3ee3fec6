"""Sums over all that lies outside a window, from running sums in both directions. Nothing cancels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from sympy import Expr, Mul

from symem.algebra.construct import total
from symem.algebra.nodes import Index, free_indices, in_order, is_call, roles
from symem.program.compiler import Compiler
from symem.program.relations import window_of


def with_sum_outside(compiler: Compiler, factors: Sequence[Expr], summed: Sequence[Index]) -> Expr | None:
    """The whole sum, with that part of it done, if one factor says that an index is outside a window."""
    for factor in (factor for factor in factors if is_call(factor, "not") and not roles(factor)):
        conditions, indices = Mul.make_args(factor.operands[0]), in_order(free_indices(factor))
        if len(conditions) != 2 or len(indices) != 2 or not all(is_call(part, "le") for part in conditions):
            continue
        for owner, member in permutations(indices):
            inner = [other for other in factors if other != factor and member in free_indices(other)]
            outer = [other for other in factors if other != factor and other not in inner]
            window, reach = window_of(conditions, owner, member), free_indices(Mul(*inner))
            private = reach.intersection(summed) - free_indices(Mul(*outer))
            picks = any(is_call(other, "eq") and other.operands[1] in reach - private for other in inner)
            if window and window.key == member and member in private and owner not in reach and not picks:
                values = compiler.array(total(Mul(*inner), *in_order(private - {member})))
                rest = compiler.ordered(axis for axis in values.axes if axis != member)
                limits = [compiler.full(compiler.array(end), [owner]) for end in (window.low, window.high)]
                arguments = [compiler.full(values, (member, *rest)), *limits]
                sums = compiler.named(compiler.call("outside", "sums_outside", arguments, (owner, *rest)))
                return total(Mul(sums, *outer), *(index for index in summed if index not in private))
    return None
