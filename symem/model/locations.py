"""The locations of a model, as formulas that the search for a start can evaluate without SymPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sympy import Expr, Integer, S

from symem.algebra.construct import substitute
from symem.algebra.nodes import (
    CONDITIONS,
    Element,
    Index,
    Serial,
    calls,
    elements,
    find,
    free_indices,
    in_order,
    range_of,
    roles,
)
from symem.model.comparisons import Comparison, comparisons_in, holds_target, is_covariate, params_in
from symem.model.factors import Factor
from symem.model.formulas import WITHOUT_ROWS, formula_of
from symem.runtime.layout import Location
from symem.runtime.symmetries import Formula

SYMBOLS = ("position", "length", "centre", "width", "angle")


def find_locations(factors: Sequence[Factor]) -> tuple[Location, ...]:
    found: list[tuple[Comparison, Location]] = []
    for factor in factors:
        if factor.kind in ("draw", "term"):
            means = _latent_means(factor, factors)
            value, groups = _with_plain_indices(factor.value.xreplace(means))
            for comparison in comparisons_in(value, factor):
                if location := _as_location(comparison, groups):
                    shifts = _random_shifts(factor.value, comparison.covariates[0], means)
                    found.append((comparison, replace(location, latents=shifts)))
    kept: list[tuple[Comparison, Location]] = []
    for comparison, location in sorted(
        found, key=lambda pair: (-len(pair[0].values), pair[0].kind != "kink")
    ):
        # Each harmonic of a wave offers other frequencies.
        if not any(
            location.values == known.values
            if "wave" in (location.kind, known.kind)
            else comparison.cells <= other.cells
            for other, known in kept
        ):
            kept.append((comparison, location))
    return tuple(location for _, location in kept)


def _latent_means(factor: Factor, factors: Sequence[Factor]) -> dict[Element, Expr]:
    """The prior mean of each real latent in the factor, which may be the location."""
    means = {}
    for latent in elements(factor.value, lambda tensor: tensor.role == "latent"):
        if latent.tensor.domain.kind == "real" and not holds_target(latent, factor):
            draws = [other for other in factors if other.draws(latent.tensor)]
            means[latent] = _prior_mean(latent, draws[0]) if len(draws) == 1 else S.Zero
    return means


def _random_shifts(value: Expr, covariate: Expr, means: dict[Element, Expr]) -> dict[str, Any]:
    """The latents in a sum with the covariate, if one mean serves all their cells."""
    sums = find(value, lambda node: node.is_Add and (covariate in node.args or -covariate in node.args))
    return {
        latent.tensor.name: _formula(mean)
        for latent, mean in means.items()
        if any(latent in node.args or -latent in node.args for node in sums)
        and not free_indices(mean)
        and _formula(mean) is not None
    }


def _prior_mean(latent: Element, draw: Factor) -> Expr:
    for residual in find(draw.value, lambda node: node.is_Add):
        for own in elements(residual, latent.tensor.__eq__):
            mean = own - residual
            if own in residual.args and roles(mean) == {"param"}:
                pairs = zip(own.indices, latent.indices, strict=True)
                return substitute(mean, {old: new for old, new in pairs if isinstance(old, Index)})
    return S.Zero


def _with_plain_indices(expr: Expr) -> tuple[Expr, dict[Index, Expr]]:
    """m[z[j]] and m[group[j]] as m[k], and what each such k stands for."""
    chosen = [place for param in params_in(expr) for place in param.indices if isinstance(place, Element)]
    indices = {
        place: Index(size, Serial.LOCATION + serial)
        for serial, place in enumerate(dict.fromkeys(chosen))
        if (size := range_of(place))
    }
    plain = expr.xreplace({param: param.xreplace(indices) for param in params_in(expr)})
    return plain, {index: place for place, index in indices.items() if is_covariate(place)}


def _as_location(found: Comparison, groups: dict[Index, Expr]) -> Location | None:
    parts = [*found.covariates, *found.values, *found.values.values()]
    places = [place for param in found.values for place in param.indices]
    if not found.values or not all(isinstance(place, Index | Integer) for place in places):
        return None
    if any(_formula(part) is None or calls(part) & {*CONDITIONS, "if"} for part in parts):
        return None
    if any("data" in roles(value) or "position" in calls(value) for value in found.values.values()):
        return None
    own = {index for part in parts[len(found.covariates) :] for index in free_indices(part)}
    of_data = {index for covariate in found.covariates for index in free_indices(covariate)}
    dimensions = own & of_data & found.summed
    own |= {index for index in of_data - found.summed if index.serial >= Serial.BOUND}  # such as harmonics
    groups = {index: place for index, place in groups.items() if index in own and not calls(place)}
    indices = in_order(own.union(of_data, *map(free_indices, groups.values())))
    return Location(
        found.kind,
        tuple(map(_formula, found.covariates)),
        tuple((_formula(param), _formula(value)) for param, value in found.values.items()),
        {str(index): index.size for index in indices},
        tuple(map(str, in_order(own - dimensions))),
        {str(index): _formula(place) for index, place in groups.items()},
        tuple(map(str, in_order(dimensions))),
    )


def _formula(expr: Expr) -> Formula | None:
    return formula_of(expr, None, (*WITHOUT_ROWS, "data"), SYMBOLS)
