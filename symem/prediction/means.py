"""Confidence intervals of predicted means."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from symem.fitting.covariance import Covariance
from symem.fitting.failures import running_module
from symem.fitting.structure import count_rows
from symem.inference.derived import Function
from symem.inference.intervals import wald_interval
from symem.inference.units import as_units
from symem.prediction.conditionals import Conditional, seen_values
from symem.prediction.dependence import in_own_order
from symem.prediction.posteriors import Moments, Posteriors
from symem.prediction.residuals import outcomes_of, unit_logliks
from symem.runtime.layout import Array, Arrays, Domain


def mean_intervals(
    posteriors: Posteriors, covariance: Covariance, name: str | None, level: float
) -> pd.DataFrame:
    """A row for each cell of the variable, and for a category, for the probability of each label."""
    layout, dataset = posteriors.model.layout, posteriors.dataset
    name = name or next(iter(layout.observed or outcomes_of(posteriors)), "the data")
    with running_module():
        means = _by_density(posteriors, name) or _by_posterior(posteriors, name)
        mean, errors = means(posteriors.params), covariance.stderr(means, posteriors.params)
    variable = layout.variables[name]
    domain = Domain("probability", 0, 1) if variable.domain.finite else variable.domain
    low, high = wald_interval(domain, mean, errors, level)
    axes: list[pd.Index] = [pd.RangeIndex(length) for length in mean.shape]
    if variable.domain.kind == "category":
        axes[-1] = pd.Index(posteriors.labelled(name, np.arange(mean.shape[-1])), name=name)
    if len(variable.shape) == 2 and len(columns := dataset.columns.get(name, ())) == mean.shape[1]:
        axes[1] = pd.Index(columns)
    index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else None
    return pd.DataFrame({"mean": np.ravel(mean), "low": np.ravel(low), "high": np.ravel(high)}, index)


def _by_posterior(posteriors: Posteriors, name: str) -> Function:
    hidden = posteriors.hiding(name) if name in posteriors.model.layout.observed else posteriors
    hidden.of(name)  # for its refusals

    def means(params: Arrays) -> Array:
        found = hidden.at(params).of(name, checked=False)
        if isinstance(found, Moments):
            return found.means
        return found[..., 1] if hidden.model.layout.variables[name].domain.kind == "binary" else found

    return means


def _by_density(posteriors: Posteriors, name: str) -> Function | None:
    """For what has no posterior, as under truncation, or one that takes an integral inside an integral."""
    layout, past = posteriors.model.layout, in_own_order(posteriors)
    variable, dataset = layout.variables.get(name), replace(past.dataset, weights=None)
    if (
        not variable
        or variable.shape != (layout.rows,)
        or layout.has_sequences
        or layout.whole
        or variable.role != "data"
    ):
        return None
    is_nested = layout.by_quadrature and not variable.domain.finite
    if (
        not (layout.truncated or is_nested or not layout.observed)
        or name not in outcomes_of(past)
        or (layout.group and len(layout.observed) > 1)
    ):
        return None
    rows, seen = np.arange(count_rows(dataset)), seen_values(layout, name, dataset.arrays[name])
    alone = as_units(layout, dataset, rows, np.ones_like(rows))

    def conditional(params: Arrays) -> Conditional:
        return Conditional(
            layout, name, alone, rows, 0 * rows, partial(unit_logliks, replace(past, params=params)), seen
        )

    nodes, log_weights = conditional(past.params).rule()

    def means(params: Arrays) -> Array:
        chances = softmax(log_weights + conditional(params).log_density(nodes), 0)
        return posteriors.in_input_order(
            chances.T if variable.domain.kind == "category" else (chances * nodes).sum(0)
        )

    return means
