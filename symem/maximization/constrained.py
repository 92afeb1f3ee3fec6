"""The shapes of Q in a vector whose product is 1, and in an orthogonal matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from sympy import Expr, Mul

from symem.algebra.calculus import apart_from, degree, differentiate
from symem.algebra.construct import apply
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    elements,
    free_indices,
    fresh_indices,
    is_local,
    tensors,
)
from symem.algebra.terms import Term, expand
from symem.maximization.blocks import Block, Terms, common_factors, holding, scaled
from symem.maximization.scalar import monomial_of
from symem.maximization.shapes import covariance_step
from symem.maximization.steps import ConstrainedStep, LinearStep, Step, Sum
from symem.model.factors import Model


def correlation_step(block: Block) -> ConstrainedStep | None:
    if not (free := covariance_step(block)):
        return None
    axes = block.elements[0].indices
    return ConstrainedStep(
        block, "as_correlation", {"scatter": Sum(free.scatter, axes), "count": Sum(free.count, axes[:-2])}
    )


def unit_product_step(block: Block) -> ConstrainedStep | None:
    """If Q is -Σ weights · θ**rate, beside any multiple of Σ log θ, which is 0."""
    (theta,) = block.elements
    by_rate: dict[Expr, list[Term]] = {}
    for term in _multiplied_out(differentiate(block.terms, theta), theta):
        if not (found := monomial_of(term, theta)) or any(found[0][1:]):
            return None
        (power, *_), coefficient = found
        if power != -1 or theta.indices[-1] in free_indices(coefficient.body):
            by_rate.setdefault(power + 1, []).append(coefficient)
    if len(by_rate) != 1 or 0 in by_rate:
        return None
    ((rate, slopes),) = by_rate.items()
    weights = scaled(slopes, (-1 if rate > 0 else 1) / _scale(slopes, block))
    return ConstrainedStep(block, "with_unit_product", {"weights": Sum(weights, theta.indices)}, rate)


def orthogonal_step(block: Block) -> ConstrainedStep | None:
    """If Q is linear in D, or a sum of quadratic forms in its columns, once DᵀD = I is used."""
    (cell,) = block.elements
    if cell.indices[:-2] != block.batch:
        return None
    *_, row, column = cell.indices
    (other,) = fresh_indices([row.size], cell.indices)
    linear, forms = [], []
    for term in holding(_multiplied_out(block.terms, cell, other), block.params):
        own, rest = term.split(lambda factor: cell.tensor in tensors(factor))
        pair = [own.base] * 2 if own.is_Pow and own.exp == 2 else Mul.make_args(own)
        if len(pair) > 2 or not all(isinstance(factor, Element) for factor in pair):
            return None
        if len(pair) == 1:
            linear.append(term)
            continue
        (a, m), (b, n) = (factor.indices[-2:] for factor in pair)
        unused = set(term.indices) - free_indices(rest)
        if (a == b in unused and a not in (m, n)) or (m == n in unused and m not in (a, b)):
            continue
        if m != n:
            return None
        places = apply("eq", a, row) * apply("eq", b, other) * apply("eq", m, column)
        forms += expand([Term(-places * rest, term.indices)], avoid=(*cell.indices, other))
    if bool(linear) == bool(forms):
        return None
    if linear:
        cross = differentiate(linear, cell)
        return ConstrainedStep(
            block, "procrustes", {"cross": Sum(scaled(cross, 1 / _scale(cross, block)), cell.indices)}
        )
    forms = list(scaled(forms, 1 / _scale(forms, block)))
    weight, *others = {term.split(lambda factor: column in free_indices(factor))[0] for term in forms}
    if others or not free_indices(weight) <= {*block.batch, column} or is_local(weight):
        return ConstrainedStep(
            block, "common_axes", {"scatters": Sum(tuple(forms), (*block.batch, column, row, other))}
        )
    sums = {
        "scatter": Sum(scaled(forms, 1 / weight), (*block.batch, row, other)),
        "weights": Sum((Term(weight),), (*block.batch, column)),
    }
    return ConstrainedStep(block, "principal_axes", sums)


def _multiplied_out(terms: Iterable[Term], cell: Element, *further: Index) -> list[Term]:
    taken = (*cell.indices, *further)
    apart = [apart_from(term, taken) for term in terms]
    return expand(apart, inside=lambda part: cell.tensor in tensors(part), avoid=taken)


def _scale(terms: Sequence[Term], block: Block) -> Expr:
    """A positive factor that changes no maximum."""
    return abs(terms[0].body.as_coeff_Mul()[0]) * common_factors(terms, block)


def with_intercept(turns: list[Step], terms: Sequence[Term], model: Model) -> list[Step]:
    """In turns, D and the intercept beside it creep if the data is off the origin. So D is solved for with
    the best intercept put in, and the intercept's own step comes next.
    """
    for step, linear in product(turns, turns):
        if (
            isinstance(step, ConstrainedStep)
            and step.solver == "procrustes"
            and isinstance(linear, LinearStep)
        ):
            for param in linear.block.params:
                is_held = any(fix.is_about(param) for fix in model.of_kind("fix"))
                shares_all = all(holding([term], step.block.params) for term in holding(terms, [param]))
                if (
                    shares_all
                    and not is_held
                    and param.name not in model.layout.packed
                    and (centred := _centred(step, param))
                ):
                    return [centred, linear, *(each for each in turns if each not in (step, linear))]
    return turns


def _centred(step: ConstrainedStep, intercept: Tensor) -> ConstrainedStep | None:
    block, (cell,) = step.block, step.block.elements
    *batch, row, column = cell.indices
    used = {found.indices[:-1] for term in block.terms for found in elements(term.body, intercept.__eq__)}
    if intercept.domain.kind != "real" or intercept.shape != cell.tensor.shape[:-1] or used != {tuple(batch)}:
        return None
    (other,) = fresh_indices([row.size], cell.indices)
    slope = _multiplied_out(differentiate(block.terms, intercept[(*batch, row)]), cell, other)

    def of_the_identity(by: Element) -> Terms | None:
        """The derivative of the slope, if that is the same for each row, and ties none to another."""
        found = [Term(t.body / apply("eq", row, other), t.indices) for t in differentiate(slope, by)]
        is_plain = all(free_indices(term.body).isdisjoint([row, other]) for term in found)
        return tuple(found) if is_plain and not holding(found, [cell.tensor, intercept]) else None

    curvature, mixed = (
        of_the_identity(intercept[(*batch, other)]),
        of_the_identity(cell.tensor[(*batch, other, column)]),
    )
    if not (curvature and mixed):
        return None
    cross = differentiate(
        [t for t in _multiplied_out(block.terms, cell) if degree(t.body, block.params) == 1], cell
    )
    unit = -_scale(curvature, block)
    sums = {
        "residuals": Sum(
            scaled((t for t in slope if not holding([t], block.params)), -1 / unit), (*batch, row)
        ),
        "regressors": Sum(scaled(mixed, -1 / _scale(cross, block)), (*batch, column)),
        "count": Sum(scaled(curvature, 1 / unit), tuple(batch)),
    }
    return replace(step, sums=step.sums | sums, intercept=intercept)
