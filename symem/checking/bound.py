"""The evidence lower bound: no update lowers it, it lies below the likelihood, and its print agrees."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from symem.checking.e_step import can_enumerate, with_latents_given
from symem.checking.trial import QUADRATURE_TOLERANCE, TOLERANCE, Trial, agree
from symem.model.interpreter import TooCostly, log_likelihood
from symem.runtime.layout import Arrays
from symem.runtime.mean_field import MeanFieldFitter

SWEEPS = 3


def check_bound(trial: Trial) -> Iterator[str]:
    yield from with_latents_given(trial)
    fitter, data = trial.fitter, trial.data
    assert isinstance(fitter, MeanFieldFitter)
    tolerance = QUADRATURE_TOLERANCE if trial.layout.by_quadrature else TOLERANCE
    params = trial.here | fitter.neutral_moments(data, np.random.default_rng(0))
    stats, bound = fitter.sweep(data, params, fitter.factors)
    if not math.isfinite(bound):
        return
    for moving in [[], *([factor] for factor in fitter.factors)] * SWEEPS:
        params, before = params | stats.params, bound
        stats, bound = fitter.sweep(data, params, moving)
        agree("the update of a factor lowers the bound", min(bound, before), before, tolerance)
    yield "No update of a factor lowers the bound."
    _require_one_result(trial, params, tolerance)
    if can_enumerate(trial):
        with suppress(TooCostly):
            exact = log_likelihood(trial.declarations, trial.values, trial.sizes, trial.layout.rows)
            agree("the bound lies above the likelihood", max(bound, exact), exact)
            yield "The bound lies below the log-likelihood, summed over every value of the latents."


def _require_one_result(trial: Trial, params: Arrays, tolerance: float) -> None:
    """A fit may run any of the inner factor's E-steps, with residuals about other parameters."""
    fitter, results = trial.fitter, []
    for expect in filter(None, (fitter.expect, fitter.expect_centred, fitter.expect_with_gaps)):
        stats, normaliser = expect(trial.data, params, params | trial.there)
        results.append(
            (normaliser, fitter.q_value(stats, params | trial.there) - fitter.q_value(stats, params))
        )
        for found, expected in zip(results[-1], results[0], strict=True):
            if math.isfinite(expected):
                agree(f"{expect.__name__} gives another result", found, expected, tolerance)
