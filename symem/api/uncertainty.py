"""A fit's standard errors, its check of identifiability, and its bootstrap."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from symem.api.failures import running_module
from symem.api.fit import Fit
from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.errors import DataError, SymemError
from symem.fitting.execution import Execution
from symem.fitting.options import Options
from symem.inference.assessment import MOST_PARAMETERS, Assessor
from symem.inference.bootstrap import Bootstrap, refit
from symem.inference.information import TooNoisy
from symem.inference.wording import NOTABLE_RISE, error_warnings, identification_warnings
from symem.runtime.layout import Arrays

MOST_REPLICATES = 100_000


def assessed(fit: Fit, execution: Execution, options: Options, se: bool) -> Fit:
    """With the warnings that the information gives: always if `se`, and otherwise where that is cheap."""
    if fit.stop_reason == "interrupted":
        return fit
    if se:
        errors, found = _standard_errors(fit, execution, fit.converged and options.tol is None)
        return replace(fit, errors=errors, warnings=[*fit.warnings, *found])
    if not fit.converged or options.tol == 0:
        return fit
    with running_module():
        findings = _assessor(fit, execution).if_cheap(fit.n_params, fit.starts, fit.n_passes)
    # A loose tolerance may stop where the curvature says nothing of the maximum.
    if findings is None or (options.tol and (findings.is_saddle or findings.rise > NOTABLE_RISE)):
        return fit
    return replace(fit, warnings=[*fit.warnings, *identification_warnings(findings)])


def standard_errors(fit: Fit) -> dict[str, Any]:
    """For a fit that was made without them."""
    execution = Execution(fit.model.module, fit.model.source(), _own_data(fit, "fit with se=True"))
    errors, found = _standard_errors(fit, execution, is_at_maximum=False)
    for sentence in found:
        if sentence not in fit.warnings:
            warnings.warn(sentence, stacklevel=4)
    return errors


def check_replicates(replicates: int) -> None:
    if not (isinstance(replicates, Integral) and 2 <= replicates <= MOST_REPLICATES):
        raise SymemError(
            f"a bootstrap takes from 2 to {MOST_REPLICATES:,} replicates, not {replicates!r}",
            "200 give standard errors to about 5%",
        )


def bootstrap(fit: Fit, replicates: int, seed: int | None) -> Bootstrap:
    check_replicates(replicates)
    seeds = np.random.SeedSequence(Options(seed=seed).seed or 0).spawn(replicates)
    with running_module():
        return refit(fit.model.module, fit.model.source(), fit.arrays, fit.fixed, _samples(fit, seeds))


def bootstrapped(fit: Fit, replicates: int, seed: int | None) -> Fit:
    """With the bootstrap's standard errors."""
    found = bootstrap(fit, replicates, seed)
    note = f"The standard errors are from a parametric bootstrap of {found.replicates:,} replicates."
    lost = (
        f"{found.failed:,} of the {replicates:,} bootstrap replicates had no maximum within reach and were "
        "left out, so the standard errors may be too small."
    )
    return replace(
        fit,
        errors=found.stderr,
        notes=[*fit.notes, note],
        warnings=fit.warnings + [lost] * bool(found.failed),
    )


def _assessor(fit: Fit, execution: Execution) -> Assessor:
    return Assessor(execution, fit.model.source(), fit.arrays, fit.fixed)


def _standard_errors(fit: Fit, execution: Execution, is_at_maximum: bool) -> tuple[dict[str, Any], list[str]]:
    """Where there are none the fit is still worth having, so that is a warning."""
    errors: Arrays = {name: np.full(np.shape(values), np.nan) for name, values in fit.arrays.items()}
    if fit.n_params > MOST_PARAMETERS:
        found = [
            f"There are no standard errors: {fit.n_params:,} free parameters are past the limit of "
            f"{MOST_PARAMETERS:,} for the information matrix. Use the bootstrap."
        ]
    else:
        try:
            with running_module():
                findings = _assessor(fit, execution).in_full(is_at_maximum)
            errors, found = findings.stderr, identification_warnings(findings) + error_warnings(findings)
        except TooNoisy:
            found = [
                "There are no standard errors: rounding hides the curvature, as it does where a covariance "
                "is all but singular. Leave out columns that repeat others, or use the bootstrap."
            ]
    return {name: values if values.ndim else float(values) for name, values in errors.items()}, found


def _own_data(fit: Fit, remedy: str) -> Dataset:
    if fit.dataset is None:
        raise DataError("this needs the fit's data, which a saved or streamed fit does not hold", remedy)
    return fit.dataset


def _samples(fit: Fit, seeds: list[np.random.SeedSequence]) -> Iterator[Dataset]:
    """Data like the fit's own, with the same cells missing and the same latents known."""
    from symem.api.inputs import Inputs
    from symem.api.simulation import Request, simulate
    from symem.simulation.design import without_weights

    layout = fit.model.layout
    design = without_weights(layout, _own_data(fit, "fit the model again, with this fit as init"))
    source = replace(fit, dataset=design)
    hidden = {name: is_missing(values) for name, values in design.arrays.items()}
    for seed in seeds:
        drawn = simulate(source, Request(seed=seed), Inputs()).codes
        arrays = {}
        for name, values in design.arrays.items():
            fresh = np.reshape(drawn[name], values.shape)
            arrays[name] = np.where(hidden[name], values, fresh) if hidden[name].any() else fresh
        yield replace(design, arrays=arrays)
