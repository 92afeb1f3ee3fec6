"""Solving for the level at the centre in place of an intercept, so that no offset spoils the system."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sympy import Add, Dummy, Expr

from symem.algebra.calculus import differentiate
from symem.algebra.construct import rewrite, substitute
from symem.algebra.nodes import (
    Element,
    Tensor,
    call,
    calls,
    elements,
    find_calls,
    free_indices,
    has_params,
    is_call,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.codegen.curvatures import curvature
from symem.maximization.blocks import Block
from symem.program.compiler import Compiler


def sheared(compiler: Compiler, block: Block, terms: Sequence[Term]) -> tuple[list[Term], dict[str, object]]:
    """The terms with the slopes frozen inside each such level, and the keyword that tells the solver."""
    entries, result = {}, list(terms)
    for place, cell in enumerate(block.elements):
        level = _level_of(cell, result)
        if level is None:
            continue
        slopes = [other for other in block.elements if _is_slope(other.tensor, level)]
        for slope in slopes:
            other = block.other_element(slope)
            shear = curvature(differentiate([Term(level.operands[0])], other), block, cell, other)
            array = compiler.aligned(compiler.array(sum_of(shear.terms)), shear.stored, exact=True)
            entries[place, block.elements.index(slope)] = shear.value(compiler, array)
        if slopes:
            freeze = partial(_frozen, intercept=cell.tensor, slopes=[slope.tensor for slope in slopes])
            result = [Term(rewrite(term.body, freeze, has_params), term.indices) for term in result]
    return result, {"shear": entries} if entries else {}


def _level_of(cell: Element, terms: Sequence[Term]) -> Expr | None:
    """The one level in which a parameter occurs, as its intercept and nowhere else, at the generic cell."""
    param, found = cell.tensor, set()
    for term in terms:
        levels = [level for level in find_calls(term.body, "level") if param in tensors(level)]
        if param in tensors(term.body.xreplace(dict.fromkeys(levels, Dummy()))):
            return None
        for level in levels:
            own, *others = elements(level, param.__eq__)
            if others or not _is_intercept(own, level):
                return None
            found.add(substitute(level, dict(zip(own.indices, cell.indices, strict=True))))
    return found.pop() if len(found) == 1 else None


def _is_intercept(element: Element, level: Expr) -> bool:
    indices = set(element.indices)
    one_for_each = len(indices) == len(element.indices) and indices == free_indices(level)
    return one_for_each and element in Add.make_args(level.operands[0]) and "frozen" not in calls(level)


def _is_slope(param: Tensor, level: Expr) -> bool:
    bare = [part.tensor for part in Add.make_args(level.operands[0]) if isinstance(part, Element)]
    return param in tensors(level) and param not in bare


def _frozen(node: Expr, intercept: Tensor, slopes: Sequence[Tensor]) -> Expr:
    if not is_call(node, "level") or intercept not in tensors(node):
        return node
    parts = Add.make_args(node.operands[0])
    still = [part for part in parts if not tensors(part).isdisjoint(slopes)]
    return call("level", Add(*(part for part in parts if part not in still), call("frozen", Add(*still))))
