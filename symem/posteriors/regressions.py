"""Models of the form of a generalised linear model, perhaps with random effects or censoring."""

from __future__ import annotations

from sympy import Expr

from symem.algebra.nodes import Tensor, find, has_params, roles, tensors
from symem.algebra.terms import Term, expand
from symem.model.factors import Factor, Model
from symem.posteriors.integrands import is_concave


def is_a_regression(model: Model) -> bool:
    """Whether the log joint is concave in linear predictors, and every other parameter is a dispersion."""
    unknowns = [*model.of_role("param"), *model.of_role("latent")]
    if any(latent.domain.discrete for latent in model.of_role("latent")) or model.layout.sequential:
        return False
    effects = {tensor for tensor in unknowns if tensor.domain.kind == "real"}
    for factor in model.factors:
        if factor.kind == "fix" or not any(map(factor.reads, unknowns)):
            continue
        if has_params(factor.guard * factor.support) or not tensors(factor.guard).isdisjoint(effects):
            return False
        if factor.kind in ("constraint", "given"):
            if has_params(factor.value):
                return False
        elif not _is_concave_draw(factor, effects):
            return False
    return True


def spreads_of_latents(model: Model) -> tuple[str, ...]:
    """None if a censored value has one, since the data then bears on the effects only through that."""
    latents = model.of_role("latent")
    censored = [each for each in latents if any(bound.reads(each) for bound in model.of_kind("constraint"))]
    draws = (draw for latent in censored for draw in model.draws_of(latent))
    scales = [param for param in model.of_role("param") if param.domain.low == 0]
    if len(censored) < len(latents) and any(draw.reads(scale) for draw in draws for scale in scales):
        return ()
    others = [factor for factor in model.factors if not any(map(factor.draws, latents))]
    return tuple(
        param.name
        for param in model.of_role("param")
        if param.domain.kind in ("positive", "covariance")
        and not any(factor.reads(param) for factor in others if factor.kind not in ("prior", "fix"))
    )


def _is_concave_draw(draw: Factor, effects: set[Tensor]) -> bool:
    def has_effects(expr: Expr) -> bool:
        return not tensors(expr).isdisjoint(effects)

    def is_bilinear(expr: Expr) -> bool:
        return bool(expr.is_Mul) and sum(map(has_effects, expr.args)) > 1

    if not draw.arguments or not has_effects(draw.value):
        return not has_params(draw.value)
    arguments = draw.arguments.operands[1:]
    for argument in arguments:
        has_dispersion = any(tensor.role == "param" for tensor in tensors(argument) - effects)
        is_predictor = has_effects(argument) or not roles(argument).isdisjoint(["data", "constant", "latent"])
        if (has_dispersion and is_predictor) or find(argument, is_bilinear):
            return False
    terms = expand([Term(draw.support * draw.value, draw.plates)])
    return sum(map(has_effects, arguments)) <= 1 and all(is_concave(terms, tensor) for tensor in effects)
