"""Rows that occur only inside sums, as a read's alignments do in its term of the likelihood."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, Mul

from symem.algebra.nodes import Binder, Element, Index, Size, is_call, walk
from symem.model.factors import Factor
from symem.runtime.layout import SEQUENCES, Axis, Variable


def axis_of_terms(factors: Sequence[Factor], rows: Axis | None) -> Axis | None:
    """None if the rows have terms of their own."""
    of_data = [
        f for f in factors if f.kind == "term" or (f.target is not None and f.target.tensor.role == "data")
    ]
    if any(f.plate_over(rows) or (f.target is not None and rows in f.target.tensor.shape) for f in of_data):
        return None
    with_rows = (f for f in of_data if any(rows in found.tensor.shape for found in f.elements))
    return next((plate.size for f in with_rows for plate in f.plates if plate.size != SEQUENCES), None)


def key_of_terms(
    factors: Sequence[Factor], variables: dict[str, Variable], rows: Axis | None, terms: Axis | None
) -> str | None:
    """The column that names each row's term, if each term is a function of its own rows alone."""
    keys = [v for v in variables.values() if v.domain.size in (rows, terms)] if terms else []
    others = (v for v in variables.values() if v.role != "data")
    if [key.shape for key in keys] != [(rows,)] or keys[0].domain.size != terms:
        return None
    if any(v.role == "latent" or {rows, terms} & {*v.shape} for v in others):
        return None

    def joined_row(node: Expr) -> Expr | None:
        """The i of key[i] == r."""
        sides = sorted(node.operands, key=lambda side: isinstance(side, Index)) if is_call(node, "eq") else []
        is_join = sides and isinstance(sides[0], Element) and sides[0].tensor.name == keys[0].name
        return sides[0].indices[0] if is_join and isinstance(sides[1], Index) else None

    def is_local(node: Expr) -> bool:
        if isinstance(node, Binder):
            joined = [*map(joined_row, Mul.make_args(node.body))] if is_call(node, "total") else []
            return all(index in joined for index in node.indices if index.size in (rows, terms))
        if isinstance(node, Element):
            places = zip(node.indices, node.tensor.shape, strict=True)
            return all(axis not in (rows, terms) or getattr(at, "size", None) == axis for at, axis in places)
        has_position = any(isinstance(arg, Index) and arg.size in (rows, terms) for arg in node.args)
        return (
            joined_row(node) is not None
            if has_position
            else not (isinstance(node, Size) and node.name in (rows, terms))
        )

    for factor in factors:
        plates = [plate.size for plate in factor.plates]
        is_placed = {rows, terms}.isdisjoint(plates) if factor.kind in ("prior", "fix") else plates == [terms]
        is_plain = factor.kind in ("prior", "fix", "term")
        if not (
            is_placed and is_plain and all(is_local(node) for part in factor.parts for node in walk(part))
        ):
            return None
    return keys[0].name
