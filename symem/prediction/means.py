"""Confidence intervals of predicted means."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from symem.data.wording import listing
from symem.errors import SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.failures import running_module
from symem.fitting.structure import count_rows, sequence_lengths
from symem.inference.derived import Function
from symem.inference.intervals import wald_interval
from symem.inference.units import as_units
from symem.prediction.conditionals import Conditional, seen_values
from symem.prediction.dependence import in_own_order
from symem.prediction.posteriors import Moments, Posteriors
from symem.prediction.residuals import outcomes_of, unit_logliks
from symem.prediction.seen_groups import effects_of
from symem.runtime.layout import Array, Arrays, Domain


def mean_intervals(
    posteriors: Posteriors, covariance: Covariance, name: str | None, level: float
) -> pd.DataFrame:
    """A row for each cell of the variable, and for a category, for the probability of each label."""
    layout, dataset = posteriors.model.layout, posteriors.dataset
    name = name or next(iter(layout.observed or outcomes_of(posteriors)), None)
    if name is None:
        raise SymemError(
            "this spec has no outcome to predict",
            "name a latent, or ask fit.estimate for a function of the parameters",
        )
    if name not in layout.of_role("latent") and (shared := _shared_by_all(posteriors)):
        raise SymemError(
            f"all rows share {listing(shared)}, and an interval would leave that out of the mean of {name}",
            f"leave out interval; fit.posterior({name!r}, new_rows) has the variance of a new value",
        )
    with running_module():
        means = _means(replace(posteriors, fitted=None), name)  # the errors leave out those of the effects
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


def _shared_by_all(posteriors: Posteriors) -> list[str]:
    """The effects that belong to no row, no group, and not to one of several sequences."""
    layout, dataset = posteriors.model.layout, posteriors.fitted or posteriors.dataset
    units = {layout.rows, *(each.domain.size for each in layout.of_role("data").values())}
    effects = effects_of(posteriors.model) if len(sequence_lengths(dataset)) == 1 else ()
    return [each.name for each in effects if units.isdisjoint(each.shape)]


def _means(posteriors: Posteriors, name: str) -> Function:
    """The density serves where there is no posterior, or one that takes an integral inside an integral."""
    layout = posteriors.model.layout
    is_nested = layout.by_quadrature and name in layout.observed and not layout.variables[name].domain.finite
    try:
        return is_nested and means_by_density(posteriors, name) or _by_posterior(posteriors, name)
    except SymemError:
        if means := means_by_density(posteriors, name):
            return means
        raise


def _by_posterior(posteriors: Posteriors, name: str) -> Function:
    hidden = posteriors.hiding(name) if name in posteriors.model.layout.observed else posteriors
    hidden.of(name)  # for its refusals

    def means(params: Arrays) -> Array:
        found = hidden.at(params).of(name, checked=False)
        if isinstance(found, Moments):
            return found.means
        return found[..., 1] if hidden.model.layout.variables[name].domain.kind == "binary" else found

    return means


def means_by_density(posteriors: Posteriors, name: str) -> Function | None:
    """None unless the variable is an outcome with one cell to a row, which that row alone predicts."""
    layout, past = posteriors.model.layout, in_own_order(posteriors)
    if (
        layout.has_sequences
        or layout.whole
        or (layout.group and len(layout.observed) > 1)
        or name not in outcomes_of(past)
    ):
        return None
    variable, dataset = layout.variables[name], replace(past.dataset, weights=None)
    if len(variable.shape) > 1:
        return None
    rows, seen = np.arange(count_rows(dataset)), seen_values(layout, name, dataset.arrays[name])
    alone = as_units(layout, dataset, rows, np.ones_like(rows))

    def conditional(params: Arrays) -> Conditional:
        return Conditional(
            layout, name, alone, rows, 0 * rows, partial(unit_logliks, replace(past, params=params)), seen
        )

    if (fitted := conditional(past.params)).is_angle:  # whose mean would depend on the turn
        return None
    nodes, log_weights = fitted.rule()

    def means(params: Arrays) -> Array:
        chances = softmax(log_weights + conditional(params).log_density(nodes), 0)
        return posteriors.in_input_order(
            chances.T if variable.domain.kind == "category" else (chances * nodes).sum(0)
        )

    return means
