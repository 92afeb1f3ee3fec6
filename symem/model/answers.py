"""The parameters that have an element for each answer that an item could have."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Expr

from symem.algebra.nodes import Element, Index, elements
from symem.model.factors import Model
from symem.runtime.layout import Answers


def find_answers(model: Model) -> tuple[Answers, ...]:
    found: list[Answers] = []
    other_uses: set[tuple[str, int]] = set()
    for factor in model.of_kind("draw", "term"):
        target = factor.target
        is_answer = (
            target is not None and _is_category(target) and target.tensor.name in model.layout.observed
        )
        for cell in elements(factor.value, lambda tensor: tensor.role == "param"):
            for axis, place in enumerate(cell.indices):
                if target is not None and is_answer and place == target:
                    columns, items = tuple(_columns(cell, target)), tuple(_items(cell, model))
                    found.append(Answers(cell.tensor.name, axis, target.tensor.name, columns, items))
                elif not (isinstance(place, Index) and is_answer):  # the sum that normalises a softmax
                    other_uses.add((cell.tensor.name, axis))
    return tuple(dict.fromkeys(each for each in found if (each.param, each.axis) not in other_uses))


def _is_category(expr: Expr) -> bool:
    return isinstance(expr, Element) and expr.tensor.role == "data" and expr.tensor.domain.kind == "category"


def _columns(cell: Element, target: Element) -> Iterator[tuple[int, int]]:
    for axis, place in enumerate(cell.indices):
        if isinstance(place, Index) and place in target.indices[1:]:
            yield axis, target.indices.index(place)


def _items(cell: Element, model: Model) -> Iterator[tuple[int, str]]:
    """A long table has several rows for each respondent, and a covariate says which item a row holds."""
    layout = model.layout
    for axis, place in enumerate(cell.indices if layout.group else ()):
        is_column = _is_category(place) and place.tensor.shape == (layout.rows,)
        if is_column and place.tensor.name not in (layout.group, *layout.observed):
            yield axis, place.tensor.name
