"""A normal observation whose mean is linear in a normal latent is normal without it."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import rewrite, total
from symem.algebra.nodes import Element, Index, Serial, call, tensors
from symem.algebra.terms import Term, sum_of
from symem.maximization.blocks import holding
from symem.render.posterior.densities import has_short_arguments, normal_density, normal_in
from symem.render.posterior.normal_draws import NormalDraw
from symem.render.posterior.stages import Stage
from symem.render.posterior.vectors import at, coordinates


def marginal(stage: Stage, joint: Sequence[Term]) -> list[Term] | None:
    """The log joint with the latent integrated out, as in 𝒩(x | μ, W Wᵀ + Ψ). None for any other form."""
    (u,), notation, own = stage.cells, stage.notation, holding(joint, [stage.cells[0].tensor])
    draws = [draw for term in own if (draw := normal_in(term, notation))]
    if len(own) != 2 or len(draws) != 2:
        return None
    seen, prior = sorted(draws, key=lambda draw: u.tensor in tensors(draw.target))
    rows, columns = coordinates(stage)
    others = seen.target, seen.own_covariance, prior.own_mean, prior.own_covariance
    is_plain = (
        isinstance(prior.target, Element)
        and len(prior.axes) == len(rows + columns)
        and prior.cell(*rows) == at(u, *rows)
    )
    if (
        not is_plain
        or any(u.tensor in tensors(part) for part in others)
        or degree(seen.own_mean, [u.tensor]) != 1
    ):
        return None
    if any(axis.size in notation.model.split_axes for axis in seen.axes):
        return None
    axes = tuple(Index(axis.size, Serial.NORMAL_AXIS + side) for side, axis in enumerate(seen.axes))

    def at_prior_mean(node: Expr) -> Expr:
        is_latent = isinstance(node, Element) and node.tensor == u.tensor
        return prior.mean(*node.indices[len(u.indices) :]) if is_latent else node

    left, right = (
        sum_of(differentiate([Term(seen.mean(*p))], at(u, *a)))
        for p, a in ((axes[:1], rows), (axes[1:], columns))
    )
    spread = total(left * prior.covariance(*rows, *columns) * right, *rows, *columns)
    mean = rewrite(seen.mean(*axes[:1]), at_prior_mean, lambda node: u.tensor in tensors(node))
    normal = NormalDraw(seen.cell(*axes[:1]), axes, mean, spread + seen.covariance(*axes))
    if not has_short_arguments(normal, notation):
        return None
    return [*(term for term in joint if term not in own), Term(call("log", normal_density(normal, notation)))]
