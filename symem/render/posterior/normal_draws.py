"""The mean and the covariance of a draw, read off its log density where that is a weighted square."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, opened, substitute
from symem.algebra.nodes import Element, Index, Serial, elements, free_indices, is_call
from symem.algebra.terms import Term, expand
from symem.model.factors import Factor
from symem.render.writing.notation import Notation
from symem.render.writing.plain import unmarked


@dataclass(frozen=True)
class NormalDraw:
    """`axes` are the row and the column of a vector's covariance. A scalar has none."""

    target: Element
    axes: tuple[Index, ...]
    own_mean: Expr
    own_covariance: Expr

    def cell(self, *row: Index) -> Element:
        return self._at(self.target, row)

    def mean(self, *row: Index) -> Expr:
        return self._at(self.own_mean, row)

    def covariance(self, *axes: Index) -> Expr:
        return self._at(self.own_covariance, axes)

    def _at(self, expr: Expr, axes: tuple[Index, ...]) -> Expr:
        return substitute(expr, dict(zip(self.axes, axes, strict=False)))


def as_normal(draw: Factor, row: Index, notation: Notation) -> NormalDraw | None:
    """The draw of one row's scalar or vector, with `row` for its loop over the rows."""
    assert draw.target is not None
    plates = {plate: row for plate in draw.plates if plate.size == row.size}
    first, value = (substitute(unmarked(part, notation), plates) for part in (draw.target, draw.value))
    if len(first.indices) not in (1, 2) or draw.support != 1:
        return None
    axes = tuple(Index(size, Serial.NORMAL_AXIS + side) for size in first.tensor.shape[1:] for side in (0, 1))
    target = first.tensor[(first.indices[0], *axes[:1])]
    if axes and not draw.joint:
        if first.indices[1] not in draw.plates:
            return None
        value = substitute(value, {first.indices[1]: axes[0]})
    return _read_off(value, target, axes, draw.joint)


def as_drawn(draw: Factor) -> NormalDraw | None:
    """The scalar or the vector that one statement draws, at its own plates."""
    assert draw.target is not None
    size = draw.target.tensor.shape[-1:] if draw.joint else ()
    axes = tuple(Index(axis, Serial.NORMAL_AXIS + side) for axis in size for side in (0, 1))
    target = draw.target.tensor[(*draw.target.indices[: -1 if axes else None], *axes[:1])]
    return _read_off(draw.value, target, axes, draw.joint) if draw.support == 1 else None


def _read_off(value: Expr, target: Element, axes: tuple[Index, ...], is_joint: bool) -> NormalDraw | None:
    end = -1 if axes else None

    def own_cells(expr: Expr) -> list[Element]:
        return [
            cell
            for cell in elements(expr, target.tensor.__eq__)
            if cell.indices[:end] == target.indices[:end]
        ]

    taken = [*free_indices(target), *free_indices(value), *axes]
    terms = [term for term in expand(value, avoid=taken, unroll=False) if own_cells(term.body)]
    if len(terms) != 1 or len(terms[0].indices) > 2:
        return None
    (term,) = terms
    places = list(dict.fromkeys(cell.indices[-1] for cell in own_cells(term.body))) if is_joint else []
    if set(places) != set(term.indices):
        return None
    square, weight = Term(substitute(term.body, dict(zip(places, axes, strict=False)))).split(own_cells)
    factors = [square.base] * 2 if square.is_Pow and square.exp == 2 else Mul.make_args(square)
    residuals = [factor.operands[0] if is_call(factor, "group") else factor for factor in factors]
    same = {substitute(residual, dict(zip(axes[1:], axes, strict=False))) for residual in residuals}
    residual = same.pop()
    sign = residual.coeff(target)
    if (
        len(residuals) != 2
        or same
        or not (sign.is_Rational and sign)
        or own_cells(mean := target - residual / sign)
    ):
        return None
    covariance = _inverse(-2 * sign**2 * weight, axes, is_diagonal=len(places) < 2)
    return None if covariance is None else NormalDraw(target, axes, mean, covariance)


def _inverse(precision: Expr, axes: tuple[Index, ...], is_diagonal: bool) -> Expr | None:
    if is_diagonal:
        return (apply("eq", *axes) if axes else S.One) / precision
    inverse, scale = Term(precision).split(lambda factor: not free_indices(factor).isdisjoint(axes))
    if not is_call(inverse, "inv"):
        return None
    body, own = opened(inverse.operands[0], axes)
    return substitute(body, dict(zip(own, axes, strict=True))) / scale
