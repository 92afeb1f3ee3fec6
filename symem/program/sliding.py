"""Sums inside and outside a window that slides along each row, with no array for each start and offset."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from sympy import Expr, Mul

from symem.algebra.construct import substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    free_indices,
    fresh_indices,
    in_order,
    is_call,
    roles,
)
from symem.algebra.terms import Term
from symem.expectation.sliding import sliding_cells
from symem.model.relations import window_of
from symem.program.compiler import Compiler
from symem.program.lookups import LookupCompiler
from symem.program.values import as_value, runtime


def is_outside_a_window(factor: Expr) -> bool:
    if not is_call(factor, "not") or roles(factor) or len(free_indices(factor)) != 2:
        return False
    return [is_call(part, "le") for part in Mul.make_args(factor.operands[0])] == [True, True]


def with_sum_outside(compiler: Compiler, factors: Sequence[Expr], summed: Sequence[Index]) -> Expr | None:
    """The whole sum, with that part of it done, if one factor says that an index is outside a window."""
    for factor in filter(is_outside_a_window, factors):
        conditions, indices = Mul.make_args(factor.operands[0]), in_order(free_indices(factor))
        for owner, member in permutations(indices):
            inner = [other for other in factors if other != factor and member in free_indices(other)]
            outer = [other for other in factors if other != factor and other not in inner]
            window, reach = window_of(conditions, owner, member), free_indices(Mul(*inner))
            private = {member, *reach}.intersection(summed) - free_indices(Mul(*outer))
            picks = any(is_call(other, "eq") and other.operands[1] in reach - private for other in inner)
            if window and window.key == member and member in private and owner not in reach and not picks:
                values = compiler.array(total(Mul(*inner), *in_order(private - {member})))
                rest = compiler.ordered(axis for axis in values.axes if axis != member)
                limits = [compiler.full(compiler.array(end), [owner]) for end in (window.low, window.high)]
                arguments = [compiler.full(values, (member, *rest)), *limits]
                sums = compiler.named(
                    compiler.once("outside", runtime("sums_outside", *arguments), (owner, *rest))
                )
                return total(Mul(sums, *outer), *(index for index in summed if index not in private))
    return None


def with_sum_inside(
    compiler: LookupCompiler, factors: Sequence[Expr], summed: Sequence[Index]
) -> Expr | None:
    """The whole sum, with that part of it done, if it reads a row's cells at a start plus an offset."""
    for cell in sliding_cells(product := Mul(*factors)):
        row, place = cell.indices
        if row.size == compiler.model.layout.rows and free_indices(cell) <= free_indices(product):
            for start, offset in permutations(in_order(free_indices(place))):
                if (rest := _slid(compiler, factors, summed, cell, start, offset)) is not None:
                    return rest
    return None


def _slid(
    compiler: LookupCompiler,
    factors: Sequence[Expr],
    summed: Sequence[Index],
    cell: Element,
    start: Index,
    offset: Index,
) -> Expr | None:
    """Each factor must belong to the cell, to a table of the offsets and the cell's code, or to the start."""
    (row, position), domain = cell.indices, cell.tensor.domain
    count, shift = (domain.size if domain.kind == "category" else 0), position - start - offset
    place, code = fresh_indices([cell.tensor.shape[1], count or 1], [*summed, *free_indices(Mul(*factors))])
    selectors = [f for f in factors if is_call(f, "eq") and f.operands[0] == cell and count]
    if selector := next((f for f in selectors if getattr(f.operands[1], "size", None) == count), None):
        code = selector.operands[1]
    else:
        summed = [*summed, code]
    of_cell, table, of_start = [], [], []
    for factor in (factor for factor in factors if factor != selector):
        moved = substitute(factor, {offset: place - start - shift})
        coded = substitute(factor, {cell: code}) if count else factor
        if free_indices(factor).isdisjoint([offset, code]):
            of_start.append(factor)
        elif free_indices(moved) <= {place, row} and compiler.is_a_number(moved):
            of_cell.append(moved)
        elif free_indices(coded).isdisjoint([start, row]) and compiler.is_a_number(coded):
            table.append(coded)
        else:
            return None
    is_over_offsets = {offset, code} <= set(summed)
    if not (is_over_offsets or {start, row} <= set(summed)):
        return None
    codes = compiler.array(cell.tensor[row, place]) if count else as_value(0)
    values = compiler.aligned(compiler.array(Mul(*of_cell)), (place, row))
    cells = [codes, values, compiler.size(place.size), int(shift)]
    over, left = ((offset, code), (start, row))[:: 1 if is_over_offsets else -1]
    taken, rest = Term(Mul(*table, *of_start)).split(lambda f: not free_indices(f).isdisjoint(over))
    lead = compiler.ordered(free_indices(taken) - set(over))
    arguments = [compiler.full(compiler.array(taken), (*lead, *over)), *cells, compiler.shape(left)]
    sums = compiler.call(
        "inside", "sliding_sums" if is_over_offsets else "sliding_totals", arguments, (*lead, *left)
    )
    return total(compiler.named(sums) * rest, *(index for index in summed if index not in over))
