"""Variables that depend on other copies of themselves, which the data names: trees and pedigrees."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from sympy import Expr

from symem.algebra.construct import apply
from symem.algebra.nodes import Element, elements, find_calls, free_indices
from symem.errors import SpecError
from symem.model.factors import Factor
from symem.runtime.layout import Axis, names_own_rows

ON_ITSELF = (
    "a copy of {name} must not depend on itself, which is a cycle: a root names its own row in every parent "
    "column, and line {line} of the spec reads {parent} where it names its own row"
)


def parent_columns(factors: Sequence[Factor]) -> tuple[str, ...]:
    """The data through which a draw reads a copy of its own variable, or of one that descends from it."""
    ancestors = _ancestors(factors)
    names = [
        parent.tensor.name
        for factor, target in _draws(factors)
        for read, _, parent in _reads_by_parent(factor)
        if target.tensor.name in ancestors.get(read.tensor.name, ())
    ]
    return tuple(dict.fromkeys(names))


def not_on_itself(factors: Sequence[Factor], parents: Collection[str]) -> Iterator[Factor]:
    """What the data must meet: wherever a draw reads its parent, that is another row."""
    for factor, target in _draws(factors):
        for read, axis, parent in _reads_by_parent(factor):
            is_chosen = any(parent.tensor == other.tensor for other in _compared(factor.value))
            if read.tensor == target.tensor and parent.tensor.name in parents and not is_chosen:
                note = ON_ITSELF.format(
                    name=read.tensor.name, line=factor.span.line, parent=parent.tensor.name
                )
                faults = apply("eq", parent, target.indices[axis])
                yield Factor("argument", factor.plates, factor.guard, faults, factor.span, target, note=note)


def refuse_lags(factors: Sequence[Factor], linked: Collection[Axis | None]) -> None:
    for factor in factors:
        for read in factor.elements:
            places = (
                place for place, size in zip(read.indices, read.tensor.shape, strict=True) if size in linked
            )
            if any(place.is_Add and free_indices(place) for place in places):
                cause = "the rows of a tree come in any order, so no row is the one before another"
                raise SpecError(
                    cause, "let a column of data name that row, as it names the parent", factor.span
                )


def _draws(factors: Sequence[Factor]) -> list[tuple[Factor, Element]]:
    return [(f, f.target) for f in factors if f.kind == "draw" and f.target is not None]


def _compared(expr: Expr) -> list[Element]:
    return [
        found
        for test in find_calls(expr, "eq", "ne")
        for found in test.operands
        if isinstance(found, Element)
    ]


def _reads_by_parent(factor: Factor) -> Iterator[tuple[Element, int, Element]]:
    """Each element that stands at a row which the data names, with the axis and that data."""
    for read in dict.fromkeys(factor.elements):
        for axis, place in enumerate(read.indices):
            for parent in elements(place, names_own_rows):
                yield read, axis, parent


def _ancestors(factors: Sequence[Factor]) -> dict[str, set[str]]:
    """For each drawn variable, itself and all that it depends on."""
    found: dict[str, set[str]] = {}
    for factor, target in _draws(factors):
        found.setdefault(target.tensor.name, set()).update(read.tensor.name for read in factor.elements)
    for between, further in found.items():
        for own in found.values():
            if between in own:
                own |= further
    return found
