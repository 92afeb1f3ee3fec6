"""The shapes of ∂Q/∂θ = 0 for vectors and matrices: a linear system, a simplex and a covariance."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, S

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import apply, opened, rewrite
from symem.algebra.nodes import Element, Tensor, free_indices, has_params, is_call, tensors
from symem.algebra.terms import Term, expand, never
from symem.expectation.moments import is_moment
from symem.maximization.blocks import Block, block_of, holding, scaled, without_common_factors
from symem.maximization.steps import CovarianceStep, LinearStep, SimplexStep
from symem.runtime.layout import Domain, Variable


def is_quadratic(terms: Sequence[Term], params: Sequence[Tensor]) -> bool:
    unconstrained = not any(param.domain.trailing_axes for param in params)
    return unconstrained and max((degree(term.body, params) for term in terms), default=0) == 2


def linear_step(terms: Sequence[Term], params: Sequence[Tensor]) -> LinearStep:
    block = block_of(terms, params)
    reduced = _without_precision(block, holding(terms, params)) or block
    return LinearStep(without_common_factors(block), without_common_factors(reduced))


def _without_precision(block: Block, terms: Sequence[Term]) -> Block | None:
    """The block with the identity for its precision matrix, where that leaves the maximum as it is.

    It does if every term has the same one, and every coordinate then solves the same equations.
    """
    if any(param.domain.kind != "real" for param in block.params):
        return None
    inverses = [[factor for factor in term.factors if is_call(factor, "inv")] for term in block.terms]
    matrices = {found[0].operands[0] if len(found) == 1 else None for found in inverses}
    matrix = matrices.pop()
    if matrices or matrix is None or not free_indices(matrix) <= set(block.batch):
        return None
    plain = []
    for term in terms:
        inverse, rest = term.split(lambda factor: is_call(factor, "inv"))
        plain.append(Term(apply("eq", *inverse.operands[1:]) * rest, term.indices))
    reduced = block_of(expand(plain, inside=never), block.params)
    pairs = zip(reduced.elements[0].indices, block.elements[0].indices, strict=True)
    added = [now for now, before in pairs if now in reduced.batch and before not in block.batch]
    if len(added) != 1 or added[0].size != matrix.indices[0].size:
        return None
    gradients = [differentiate(reduced.terms, element) for element in reduced.elements]
    curvature = [
        term
        for gradient in gradients
        for element in reduced.elements
        for term in differentiate(gradient, reduced.other_element(element))
    ]
    return None if any(added[0] in free_indices(term.expr) for term in curvature) else reduced


def _stand_in(name: str, shape: tuple[str | int, ...]) -> Tensor:
    return Tensor(Variable(name, "param", shape, Domain("real")))


def _is_linear_in(terms: Sequence[Term], stand_ins: Sequence[Tensor], param: Tensor) -> bool:
    return all(param not in tensors(term.body) and degree(term.body, stand_ins) == 1 for term in terms)


def simplex_step(block: Block) -> SimplexStep | None:
    (element,) = block.elements
    logarithm = _stand_in("#log", element.tensor.shape)

    def change(node: Expr) -> Expr:
        inner = node.operands[0] if is_call(node, "log") else None
        is_own = isinstance(inner, Element) and inner.tensor == element.tensor
        return logarithm[node.operands[0].indices] if is_own else node

    terms = [Term(rewrite(term.body, change, has_params), term.indices) for term in block.terms]
    if not _is_linear_in(terms, [logarithm], element.tensor):
        return None
    return SimplexStep(block, tuple(differentiate(terms, logarithm[element.indices])))


def covariance_step(block: Block) -> CovarianceStep | None:
    (element,) = block.elements
    inverse, logdet = _stand_in("#inv", element.tensor.shape), _stand_in("#logdet", element.tensor.shape[:-2])

    def change(node: Expr) -> Expr:
        if not is_call(node, "inv", "logdet"):
            return node
        inner, axes = opened(node.operands[0])
        if not isinstance(inner, Element) or inner.tensor != element.tensor or inner.indices[-2:] != axes:
            return node
        return (inverse if node.name == "inv" else logdet)[(*inner.indices[:-2], *node.operands[1:])]

    terms = [Term(rewrite(term.body, change, has_params), term.indices) for term in block.terms]
    if not _is_linear_in(terms, [inverse, logdet], element.tensor):
        return None
    scatter = differentiate(terms, inverse[element.indices])
    if any(is_moment(tensor) for term in scatter for tensor in tensors(term.body)):
        # A term and its transpose have the same trace, and were merged when the residuals were opened.
        mirrored = differentiate(terms, inverse[(*element.indices[:-2], *element.indices[:-3:-1])])
        scatter = expand(scaled([*scatter, *mirrored], S.Half), inside=never, avoid=element.indices)
    count = differentiate(terms, logdet[element.indices[:-2]])
    return CovarianceStep(block, scaled(scatter, -2), scaled(count, -2)) if scatter and count else None
