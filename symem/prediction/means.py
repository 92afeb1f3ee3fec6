"""Confidence intervals of predicted means."""

from __future__ import annotations

import numpy as np
import pandas as pd

from symem.fitting.covariance import Covariance
from symem.inference.intervals import wald_interval
from symem.prediction.posteriors import Moments, Posteriors
from symem.runtime.layout import Array, Arrays, Domain


def mean_intervals(posteriors: Posteriors, covariance: Covariance, name: str, level: float) -> pd.DataFrame:
    """A row for each cell of the variable, and for a category, for the probability of each label."""
    layout, dataset = posteriors.model.layout, posteriors.dataset
    hidden = posteriors.hiding(name) if name in layout.observed else posteriors
    hidden.of(name)  # for its refusals
    variable = layout.variables[name]

    def means(params: Arrays) -> Array:
        found = hidden.at(params).of(name, checked=False)
        if isinstance(found, Moments):
            return found.means
        return found[..., 1] if variable.domain.kind == "binary" else found

    mean, errors = means(posteriors.params), covariance.stderr(means, posteriors.params)
    domain = Domain("probability", 0, 1) if variable.domain.finite else variable.domain
    low, high = wald_interval(domain, mean, errors, level)
    axes: list[pd.Index] = [pd.RangeIndex(length) for length in mean.shape]
    if variable.domain.kind == "category":
        axes[-1] = pd.Index(posteriors.labelled(name, np.arange(mean.shape[-1])), name=name)
    if len(variable.shape) == 2 and len(columns := dataset.columns.get(name, ())) == mean.shape[1]:
        axes[1] = pd.Index(columns)
    index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else None
    return pd.DataFrame({"mean": np.ravel(mean), "low": np.ravel(low), "high": np.ravel(high)}, index)
