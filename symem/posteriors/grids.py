"""A model whose integrals are sums over one grid that all rows share, as in Bock and Aitkin's EM.

A latent becomes the number of a node. It is then finite, so the usual rules make the E-step a matrix
product, and the M-step a function of expected counts, wherever the terms separate.
"""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import rewrite
from symem.algebra.nodes import Element, Tensor, tensors
from symem.algebra.terms import Term, expand
from symem.expectation.expectation import Expectation
from symem.expectation.margins import margin_terms
from symem.expectation.plan import Node
from symem.model.factors import Factor, Model
from symem.posteriors.integrands import bump_centres, is_concave, is_smooth
from symem.posteriors.quadrature import Quadrature
from symem.runtime.layout import Domain, Variable
from symem.runtime.quadrature.shared_grid import grid_names


def on_grids(expectation: Expectation) -> Model | None:
    """None if no latent suits a grid."""
    model = written = expectation.written
    if written.layout.approximation or None in written.truncations or written.layout.sequential:
        return None
    if not expectation.model.layout.by_quadrature or expectation.bounds or margin_terms(expectation):
        return None
    for node in expectation.plan_with_gaps.nodes:
        if _suits_a_grid(node, expectation):
            model = _on_grid(model, written.tensors[node.latents[0].name], len(node.plates))
    return None if model is written else model


def _suits_a_grid(node: Node, expectation: Expectation) -> bool:
    """The check of a grid's error holds for a smooth integrand with no second peak far from the first."""
    model, latent = expectation.written, node.latents[0]
    if type(node) is not Quadrature or latent.role != "latent" or latent.domain.kind != "real":
        return False
    if not node.plates or len(latent.shape) > len(node.plates) + 1 or len(model.draws_of(latent)) != 1:
        return False
    if not all(other.tensor.domain.finite for other in node.context):
        return False  # an outer integral would smooth the counts, and hide a peak that the grid misses
    inner = (each for each in expectation.plan_with_gaps.nodes if each.is_numerical)
    if any(other.tensor == latent for each in inner for other in each.context):
        return False  # the M-step would meet every inner node with every node of the grid
    limits, factors = node.limits[latent], [factor for factor in model.factors if factor.reads(latent)]
    if limits.lower or limits.upper or latent.name in model.sometimes_absent:
        return False
    for factor in factors:
        terms = expand([Term(factor.value, factor.plates)])
        if factor.kind != "draw" or latent in tensors(factor.guard) | tensors(factor.support):
            return False
        # A probability is at most 1, so the latent's own density bounds what lies beyond the grid.
        is_bounded = factor.target is not None and factor.target.tensor.domain.discrete
        is_single = is_concave(terms, latent) or (is_bounded and not bump_centres(terms, latent))
        if not (is_single and is_smooth(terms, latent)):
            return False
    (draw,) = model.draws_of(latent)
    return len(draw.plates) == len(node.plates)


def _on_grid(model: Model, latent: Tensor, plates: int) -> Model:
    size, nodes_name, volumes_name = grid_names(latent.name)
    added = [
        Variable(latent.name, "latent", latent.shape[:plates], Domain("category", 0, size=size)),
        Variable(nodes_name, "data", (size, *latent.shape[plates:]), Domain("real")),
        Variable(volumes_name, "data", (size,), Domain("real")),
    ]
    number = Tensor(added[0])
    nodes, log_volumes = (Tensor(replace(variable, role="constant")) for variable in added[1:])

    def has_latent(expr: Expr) -> bool:
        return any(tensor.name == latent.name and not tensor.domain.finite for tensor in tensors(expr))

    def at_node(expr: Expr) -> Expr:
        if isinstance(expr, Element) and expr.tensor.name == latent.name and not expr.tensor.domain.finite:
            return nodes[(number[expr.indices[:plates]], *expr.indices[plates:])]
        return expr

    def moved(factor: Factor) -> Factor:
        new = factor.mapped(lambda expr: rewrite(expr, at_node, has_latent))
        if not factor.draws(latent):
            return new
        assert factor.target is not None
        target = number[factor.target.indices[:plates]]
        return replace(new, target=target, value=new.value + log_volumes[target], joint=False)

    variables = model.layout.variables | {variable.name: variable for variable in added}
    return replace(
        model,
        layout=replace(model.layout, variables=variables),
        tensors=model.tensors | {tensor.name: tensor for tensor in (number, nodes, log_volumes)},
        factors=tuple(map(moved, model.factors)),
        unrestricted=tuple(map(moved, model.unrestricted)),
        arguments=(),
    )
