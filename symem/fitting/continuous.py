"""Guesses at latents that are not finite. Only the likelihood can tell what unit such a latent has."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symem.fitting.features import Features, centred, numeric_cells, principal_scores
from symem.fitting.structure import Units, as_columns, size_of
from symem.runtime.layout import Array, Domain

MOST_SOURCES = 3  # variables, of each role, from which a latent may take its unit


class Manner(NamedTuple):
    """A way to guess: for a factor ("scores", "reversed"), a scale ("noise"), a censored or noisily measured
    value ("data"), a random effect ("deviations"), an intercept beside other effects ("level") or a random
    slope ("coefficients").
    """

    kind: str
    source: str = ""  # the data whose unit it takes
    size: float = 0  # the mean of a count, where the spec gives it a unit other than the data's


def manners_for(features: Features, widths: set[int]) -> list[Manner]:
    """The manners that suit this model, whose latents have `widths` cells to a unit."""
    variables = features.layout.variables
    domains = [v.domain for v in features.layout.of_role("latent").values() if not v.domain.finite]
    if not domains:
        return [Manner("scores")]
    manners = [Manner("scores"), Manner("reversed"), Manner("noise")]
    outcomes = _measured(features)
    if not outcomes and any(domain.kind != "real" for domain in domains):
        # A real latent acts on counts or flags through a link, but any other may have their unit.
        outcomes = [name for name in features.numeric if name in features.outcomes][:1] or features.numeric[
            :1
        ]
    kinds = ("data", "deviations", "level") if max(widths) > 1 else ("data", "deviations")
    manners += [Manner(kind, name) for name in outcomes[:MOST_SOURCES] for kind in kinds]
    covariates = [
        name
        for name in features.numeric
        if name not in features.outcomes
        and not variables[name].domain.finite
        and numeric_cells(features.dataset, name).shape[1]
        in (widths if _measured(features) else widths - {1})
    ]
    has_effects = any(domain.kind == "real" for domain in domains)
    return manners + [Manner("coefficients", name) for name in covariates[:MOST_SOURCES] if has_effects]


def guess_values(
    features: Features, domain: Domain, units: Units, manner: Manner, noise: Array, parent: Array | None
) -> Array:
    """Values in `domain`, shaped like the standard normal `noise` (units, cells).

    Scores are found within each label of `parent` (units,), and turned at random there.
    """
    positive = domain.kind in ("positive", "nonnegative", "count")
    if manner.source and features.response.size and (positive or domain.kind == "real"):
        data = (_coefficients if manner.kind == "coefficients" else _measurements)(
            features, manner.source, noise.shape[1]
        )
        means = data.mean(axis=0, keepdims=True) if units.kind == "none" else units.means(data)
        spread = np.where(data.std(axis=0) > 0, data.std(axis=0), 1)
        if not positive:
            located = {"data": noise.shape[1], "level": 1}.get(
                manner.kind, 0
            )  # the cells that keep their mean
            return np.hstack([means[:, :located], centred(means[:, located:])]) + 0.3 * spread * noise
        values = np.maximum(np.abs(means), 0.1 * spread) * np.exp(0.3 * noise)
        if domain.kind != "count":
            return values
        return np.round(values * (manner.size / values.mean() if manner.size else 1))
    scores = noise.copy()
    if manner.kind != "noise" and units.kind != "none" and features.response.size:
        points, labels = units.means(features.response), np.zeros(len(noise)) if parent is None else parent
        for label in np.unique(labels):
            found = principal_scores(points[members := labels == label])[:, : noise.shape[1]]
            width = found.shape[1]
            if parent is not None:
                found = found @ _random_turn(width, features.rng)
            found *= -0.9 if manner.kind == "reversed" else 0.9
            scores[members, :width] = found + 0.45 * noise[members, :width]
    if positive:
        return np.round(np.exp(scores)) if domain.kind == "count" else np.exp(np.tanh(scores / 2))
    if domain.kind == "simplex":
        odds = np.exp(scores).reshape(len(scores), -1, size_of(domain.size, features.dataset))
        return as_columns(odds / odds.sum(axis=-1, keepdims=True))
    if domain.kind == "real":
        return scores
    low, high = (0, 1) if domain.kind == "probability" else (domain.low, domain.high)
    return np.asarray(low + (high - low) / (1 + np.exp(-scores)))


def _random_turn(width: int, rng: np.random.Generator) -> Array:
    """A rotation or a reflection."""
    return np.asarray(np.linalg.qr(rng.normal(size=(width, width)))[0] * rng.choice([-1, 1], width))


def _measured(features: Features) -> list[str]:
    """The outcomes that have a unit, a single measurement before a table."""
    variables = features.layout.variables
    names = [name for name in features.outcomes if not variables[name].domain.discrete]
    return sorted(names, key=lambda name: len(variables[name].shape))


def _measurements(features: Features, outcome: str, cells: int) -> Array:
    """(rows, cells) in the data's units: an outcome's columns, and then its slopes on the covariates."""
    data = numeric_cells(features.dataset, outcome)
    deviations = centred(data)
    data = deviations + np.nan_to_num(np.fmax.reduce(data - deviations, axis=0))  # with the mean in each gap
    covariates = [
        numeric_cells(features.dataset, name) for name in features.numeric if name not in features.outcomes
    ]
    if covariates and data.shape[1] < cells:
        data = np.hstack([data, _slopes(deviations[:, :1], centred(np.hstack(covariates)))])
    return np.asarray(data[:, np.arange(cells) % data.shape[1]])


def _coefficients(features: Features, covariate: str, cells: int) -> Array:
    """(rows, cells): what each row says of an outcome's slopes on the columns of a covariate."""
    measured = _measured(features)
    outcome = centred(numeric_cells(features.dataset, measured[0])) if measured else features.response
    slopes = _slopes(outcome[:, :1], np.nan_to_num(numeric_cells(features.dataset, covariate)))
    return np.asarray(slopes[:, np.arange(cells) % slopes.shape[1]])


def _slopes(deviations: Array, inputs: Array) -> Array:
    return np.asarray(deviations * inputs / (np.mean(inputs**2, axis=0) + 1e-300))
