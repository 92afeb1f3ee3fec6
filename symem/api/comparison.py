"""`compare`, the likelihood-ratio test."""

from __future__ import annotations

import os
from typing import Any

from symem.api.fit import Fit
from symem.api.loading import load_fit
from symem.data.inputs import Inputs
from symem.errors import SymemError
from symem.inference.likelihood_ratio import Comparison, likelihood_ratio
from symem.inference.pairing import with_its_data
from symem.inference.selection import own_inputs
from symem.keywords import checked_call
from symem.storage.files import PathLike


@checked_call
def compare(
    fit0: Fit | PathLike,
    fit1: Fit | PathLike,
    data: Any = None,
    *,
    bootstrap: int | None = None,
    seed: int | None = None,
    **reading: Any,
) -> Comparison:
    """Tests a fit against one of a larger model to the same data: `.statistic`, `.df` and `.p_value`.

    Where χ² does not hold, `p_value` is None, and `warnings` says why.
    bootstrap: how many data sets to draw from the smaller model, for a p-value that does not rest on χ².
    data: that of saved fits, which a bootstrap needs.
    """
    inputs, fits = Inputs(data, **reading), []
    for name, given in (("the first fit", fit0), ("the second fit", fit1)):
        fit = load_fit(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(fit, Fit):
            raise SymemError(
                f"compare takes two fits, not {type(fit).__name__}", "pass the results of Model.fit"
            )
        own = (
            inputs.with_example(fit.model.example)
            if inputs.empty and bootstrap and fit.model.example and not fit.dataset
            else inputs
        )
        fits.append(fit if own.empty else with_its_data(fit, own_inputs(fit.model, own), name))
    return likelihood_ratio(fits[0], fits[1], bootstrap, seed)
