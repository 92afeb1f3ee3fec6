"""Quadratic forms: their curvature and their slope at zero, and the linear system that they give."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from sympy import Add, Expr, Mul, S

from symem.algebra.calculus import apart_from, degree, differentiate
from symem.algebra.construct import apply, bind, rewrite, size_value, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    free_indices,
    fresh_indices,
    in_order,
    is_call,
    is_condition,
    roles,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.maximization.blocks import Block, holding, scaled
from symem.render.formula import Letter
from symem.render.writing.matrices import STACK, is_array
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain, summed, unmarked
from symem.render.writing.quotients import common_scale, quotient

Sides = tuple[Expr, Expr]


@dataclass(frozen=True)
class Stack:
    """An intercept and its slopes as one vector, and their regressors as another, along the last index."""

    coefficients: Element
    design: Element
    unknowns: tuple[Element, ...]
    axes: tuple[Index | None, ...]  # along which each unknown is a vector
    regressors: tuple[Expr, ...]


def at_zero(expr: Expr, of: Collection[Tensor]) -> Expr:
    def change(node: Expr) -> Expr:
        return S.Zero if isinstance(node, Element) and node.tensor in of else node

    return rewrite(expr, change, lambda node: not tensors(node).isdisjoint(of))


def weighted_square(term: Term, of: Collection[Tensor]) -> tuple[Expr, Expr] | None:
    """The residual and the weight of a term that is a weighted square in some tensors."""
    own, weight = term.split(lambda factor: not tensors(factor).isdisjoint(of))
    return (
        (own.base.operands[0], weight) if own.is_Pow and own.exp == 2 and is_call(own.base, "group") else None
    )


def _regressor(residual: Expr, by: Element) -> Expr:
    return -sum_of(differentiate([Term(residual)], by))


def bracketed(expr: Expr) -> Expr:
    sign = -1 if all(part.as_coeff_Mul()[0] < 0 for part in Add.make_args(expr)) else 1
    return sign * apply("group", sign * expr)


def slope_at_zero(terms: Iterable[Term], by: Element, of: Collection[Tensor]) -> list[Term]:
    found = []
    for term in holding(terms, [by.tensor]):
        term = apart_from(term, free_indices(by))
        if square := weighted_square(term, of):
            regressor = bracketed(_regressor(square[0], by))
            found.append(Term(-2 * square[1] * regressor * bracketed(at_zero(square[0], of)), term.indices))
        else:
            found += [Term(at_zero(part.body, of), part.indices) for part in differentiate([term], by)]
    return found


def derivative(terms: Iterable[Term], by: Element) -> list[Term]:
    """The derivative, where that of a nonlinear residual is in the form that `curvature` gives it."""
    found = []
    for term in holding(terms, [by.tensor]):
        term = apart_from(term, free_indices(by))
        if (square := weighted_square(term, [by.tensor])) and degree(square[0], [by.tensor]) > 1:
            product = call("group", square[0]) * _factored(_regressor(square[0], by))
            found.append(Term(-2 * square[1] * product, term.indices))
        else:
            found += differentiate([term], by)
    return found


def _factored(expr: Expr) -> Expr:
    """With the factors that its terms share taken out, and all but its conditions in one pair of brackets."""
    powers = [part.as_coeff_Mul()[1].as_powers_dict() for part in Add.make_args(expr)]
    shared = {base: [own.get(base, S.Zero) for own in powers] for base in powers[0]}
    lowest = {
        base: own for base, own in shared.items() if all(S(e).is_Integer and e * own[0] > 0 for e in own)
    }
    common = Mul(*(base ** min(own, key=abs) for base, own in lowest.items()))
    rest = Add(*(part / common for part in Add.make_args(expr)))
    sign, (conditions, common) = (
        -1 if rest.could_extract_minus_sign() else 1,
        Term(common).split(is_condition),
    )
    whole = common * apply("group", sign * rest)
    return sign * conditions * (call("group", whole) if rest.is_Add and common != 1 else whole)


def curvature(terms: Iterable[Term], first: Element, second: Element) -> list[Term]:
    """Minus the second derivative."""
    found = []
    for term in holding(holding(terms, [first.tensor]), [second.tensor]):
        term = apart_from(term, free_indices(first) | free_indices(second))
        if square := weighted_square(term, [first.tensor, second.tensor]):
            residual, weight = square
            left, right = (_regressor(residual, by) for by in (first, second))
            if degree(residual, [first.tensor, second.tensor]) <= 1:
                found.append(Term(-2 * weight * bracketed(left) * bracketed(right), term.indices))
            else:
                bend = call("group", residual) * _factored(_regressor(left, second))
                parts = (_factored(left) * _factored(right), bend)
                found += [Term(-2 * weight * part, term.indices) for part in parts]
        else:
            once = [apart_from(part, free_indices(second)) for part in differentiate([term], first)]
            found += scaled(differentiate(once, second), -1)
    return found


def linear_solution(block: Block, notation: Notation) -> tuple[list[Sides], Stack | None]:
    """One equation with the unknown on its left, where there is one. Otherwise the normal equations."""
    block = replace(
        block, terms=tuple(Term(unmarked(term.body, notation), term.indices) for term in block.terms)
    )
    single, stack = (len(block.elements) > 1 and _stacked(block, notation)) or (block, None)
    solution = _solution(single, notation) if len(single.elements) == 1 else None
    if solution is None:
        return [_normal_equation(block, element, notation) for element in block.elements], None
    return [(single.elements[0], solution)], stack


def _solution(block: Block, notation: Notation) -> Expr | None:
    (element,) = block.elements
    other = block.other_element(element)
    axes = tuple(index for index in (*element.indices, *other.indices) if index not in block.batch)
    if len(axes) > 2:
        return None
    right = plain(slope_at_zero(block.terms, element, block.params), notation)
    curved = plain(curvature(block.terms, element, other), notation)
    if sum_of(curved) == 0:  # the unknown cancels, as p does in p x + (1 - p) x
        return None
    if not axes:
        return quotient(right, curved, notation)
    (row, column), scale = axes, common_scale(right, curved, notation, axes)
    matrix = summed(scaled(curved, 1 / scale), notation)
    if notation.textbook and not (
        notation.is_coordinate(row) and is_array(matrix, axes, notation.is_coordinate)
    ):
        return None
    vector = substitute(summed(scaled(right, 1 / scale), notation), {row: column})
    return total(call("inv", bind("matrix", matrix, axes), row, column) * vector, column)


def _normal_equation(block: Block, element: Element, notation: Notation) -> Sides:
    left = []
    for other in map(block.other_element, block.elements):
        axes = tuple(index for index in other.indices if index not in block.batch)
        left += [
            Term(term.body * other, term.indices + axes) for term in curvature(block.terms, element, other)
        ]
    right = slope_at_zero(block.terms, element, block.params)
    return call("group", summed(left, notation)), summed(right, notation)


def _stacked(block: Block, notation: Notation) -> tuple[Block, Stack] | None:
    """The block in one unknown vector, if all its terms are squares with the same regressors."""
    own = [[index for index in element.indices if index not in block.batch] for element in block.elements]
    squares = [weighted_square(term, block.params) for term in block.terms]
    designs = {tuple(_regressor(s[0], e) for e in block.elements) if s else () for s in squares}
    regressors = designs.pop()
    if designs or not regressors or any(len(axes) > 1 for axes in own):
        return None
    axes = tuple(found[0] if found else None for found in own)
    axis = STACK + block.params[0].name
    notation.sizes[axis] = sum(size_value(index.size) if index else S.One for index in axes)
    places = in_order(frozenset().union(*map(free_indices, regressors)).difference(axes))
    places = tuple(sorted(places, key=lambda index: index.size not in notation.model.split_axes))
    (along,) = fresh_indices([axis])
    role = "latent" if any("latent" in roles(regressor) for regressor in regressors) else "data"
    design = notation.invent(
        ("design", axis), [i.size for i in (*places, along)], notation.design_letter(regressors), role
    )
    stem = notation.letter(max(reversed(block.params), key=lambda param: len(param.shape)).name).text
    letter = notation.claim_like(Letter(stem if len(stem) == 1 else "β", tilde=True))
    unknown = notation.invent(("stack", axis), [i.size for i in (*block.batch, along)], letter, "param")
    stack = Stack(unknown[(*block.batch, along)], design[(*places, along)], block.elements, axes, regressors)
    fitted = total(stack.coefficients * stack.design, along)
    terms = tuple(
        Term(square[1] * call("group", at_zero(square[0], block.params) - fitted) ** 2, term.indices)
        for term, square in zip(block.terms, filter(None, squares), strict=True)
    )
    return Block((stack.coefficients,), block.batch, terms), stack
