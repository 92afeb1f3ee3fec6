"""The blocks of a Hessian, in forms that leave out their zeros."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, Index, tensors
from symem.algebra.terms import Term
from symem.maximization.blocks import Block
from symem.program.compiler import Compiler
from symem.program.values import Value, name, runtime


@dataclass(frozen=True)
class Curvature:
    """The terms of a derivative by two cells. If it is diagonal, `equal` has the two indices that agree."""

    terms: Sequence[Term]
    axes: tuple[Index, ...]
    equal: tuple[Index, ...] = ()

    @property
    def stored(self) -> tuple[Index, ...]:
        return tuple(axis for axis in self.axes if axis not in self.equal[1:])

    def value(self, compiler: Compiler, array: Value) -> Value:
        """From the sum of the terms, aligned with `stored`."""
        if not self.equal:
            return array
        values = runtime("spread", array, compiler.shape(self.stored))
        return runtime("Diagonal", values, *(self.axes.index(index) - len(self.axes) for index in self.equal))


def curvature(terms: Sequence[Term], block: Block, cell: Element, other: Element) -> Curvature:
    axes = block.axes_of(cell, other)
    sides = ([index for index in each.indices if index not in block.batch] for each in (cell, other))
    for first, second in product(*sides) if terms else ():
        is_long = first.size == second.size and isinstance(first.size, str)
        if is_long and all(apply("eq", first, second) in term.factors for term in terms):
            own = [Term(substitute(term.body, {second: first}), term.indices) for term in terms]
            return Curvature(own, axes, (first, second))
    return Curvature(terms, axes)


def packing(block: Block) -> dict[str, Value]:
    """The keyword that lets the solver's system be sparse, if the data says how many unknowns it has."""
    own = {index.size for cell in block.elements for index in cell.indices if index not in block.batch}
    labels = {t.domain.size for term in block.terms for t in tensors(term.body) if t.role == "data"}
    return {"packing": name("SparseUnknowns")} if own & labels or len(block.elements) > 1 < len(own) else {}
