"""Guesses at latents that are not finite. Only the likelihood can tell what unit such a latent has."""

from __future__ import annotations

import numpy as np

from symem.fitting.features import Features, centred, numeric_cells, principal_scores
from symem.fitting.structure import Units, as_columns, size_of
from symem.runtime.layout import Array, Domain


def manners_for(features: Features) -> tuple[str, ...]:
    """The ways to guess that suit this model. They are for a factor ("scores", "reversed"), a scale
    ("noise"), a censored or noisily measured value ("data") and a random effect ("deviations").
    """
    variables = features.layout.variables
    latents = [
        latent.domain for latent in features.layout.of_role("latent").values() if not latent.domain.finite
    ]
    if not latents:
        return ("scores",)
    measured = any(not variables[name].domain.discrete for name in features.outcomes)
    # A real latent acts on counts or flags through a link, and never has their unit.
    if measured or any(domain.kind != "real" for domain in latents):
        return ("scores", "reversed", "noise", "data", "deviations")
    return ("scores", "reversed", "noise")


def guess_values(
    features: Features, domain: Domain, units: Units, manner: str, noise: Array, parent: Array | None
) -> Array:
    """Values in `domain`, shaped like the standard normal `noise` (units, cells).

    Scores are found within each label of `parent` (units,), and turned at random there.
    """
    positive = domain.kind in ("positive", "nonnegative", "count")
    informed = units.kind != "none" and features.response.size > 0
    if (
        manner in ("data", "deviations")
        and informed
        and features.numeric
        and (positive or domain.kind == "real")
    ):
        data = _measurements(features, noise.shape[1])
        means, spread = units.means(data), np.where(data.std(axis=0) > 0, data.std(axis=0), 1)
        if not positive:
            return (means if manner == "data" else centred(means)) + 0.3 * spread * noise
        values = np.maximum(np.abs(means), 0.1 * spread) * np.exp(0.3 * noise)
        return np.round(values) if domain.kind == "count" else values
    scores = noise.copy()
    if manner != "noise" and informed:
        points, labels = units.means(features.response), np.zeros(len(noise)) if parent is None else parent
        for label in np.unique(labels):
            found = principal_scores(points[members := labels == label])[:, : noise.shape[1]]
            width = found.shape[1]
            if parent is not None:
                found = found @ _random_turn(width, features.rng)
            found *= -0.9 if manner == "reversed" else 0.9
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


def _measurements(features: Features, cells: int) -> Array:
    """(rows, cells) in the data's units: an outcome's columns, and then its slopes on the covariates."""
    variables, sample = features.layout.variables, features.dataset
    outcomes = [name for name in features.numeric if name in features.outcomes] or features.numeric
    # A single measurement comes before a flag, and before a table of covariates.
    outcome = min(outcomes, key=lambda name: (variables[name].domain.finite, len(variables[name].shape)))
    data = numeric_cells(sample, outcome)
    deviations = centred(data)
    data = deviations + np.nan_to_num(np.fmax.reduce(data - deviations, axis=0))  # with the mean in each gap
    covariates = [numeric_cells(sample, name) for name in features.numeric if name not in outcomes]
    if covariates and data.shape[1] < cells:
        inputs = centred(np.hstack(covariates))
        data = np.hstack([data, deviations[:, :1] * inputs / (np.mean(inputs**2, axis=0) + 1e-300)])
    return np.asarray(data[:, np.arange(cells) % data.shape[1]])
