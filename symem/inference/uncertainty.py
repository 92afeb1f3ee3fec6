"""A fit's standard errors, and its check of identifiability."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from symem.fitting.covariance import Covariance
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.record import FitRecord, SomeFit
from symem.inference.assessment import MOST_PARAMETERS, Assessor
from symem.inference.derived import derived_errors
from symem.inference.information import TooNoisy
from symem.inference.restriction import as_fitted, with_effects
from symem.inference.sandwich import Sandwich
from symem.inference.surface import OutOfPasses
from symem.inference.wording import (
    NOTABLE_RISE,
    error_warnings,
    identification_warnings,
    noise_warning,
    uninformed_warning,
)
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Arrays

NOT_CHECKED = "Whether the data can tell the parameters apart was not checked, to save time."


def with_uninformed(fit: SomeFit, execution: Execution, vacant: Sequence[Arrays]) -> SomeFit:
    """With the elements that no row informs. Those in `vacant` have a warning already."""
    if fit.stop_reason == "interrupted" or fit.is_variational:
        return fit
    with running_module():
        found = _assessor(fit, execution).uninformed()
    rest = {
        name: reduce(np.logical_and, (~each[name] for each in vacant if name in each), marks)
        for name, marks in found.items()
    }
    said = [uninformed_warning(rest, fit)] if any(map(np.any, rest.values())) else []
    return replace(fit, uninformed=found, warnings=[*fit.warnings, *said])


def assessed(
    fit: SomeFit, execution: Execution, options: Options, se: bool, sandwich: Sandwich | None = None
) -> SomeFit:
    """With the warnings that the information gives: always if `se`, and otherwise where that is cheap."""
    if fit.stop_reason == "interrupted":
        return fit
    if se or sandwich:
        return _with_errors(fit, execution, fit.converged and options.tol is None, sandwich)
    if not fit.converged or options.tol == 0 or fit.is_variational:
        return fit
    with running_module():
        try:
            findings = _assessor(fit, execution).if_cheap(fit.n_params, fit.starts, fit.n_passes)
        except (OutOfPasses, TooNoisy):
            remedy = " --se includes that check." * (fit.n_params <= MOST_PARAMETERS)
            return replace(fit, notes=[*fit.notes, NOT_CHECKED + remedy])
    # A loose tolerance may stop where the curvature says nothing of the maximum.
    if findings is None or (options.tol and (findings.is_saddle or findings.rise > NOTABLE_RISE)):
        return fit
    return replace(fit, warnings=[*fit.warnings, *identification_warnings(findings, fit)])


def with_errors(fit: SomeFit) -> SomeFit:
    """For a fit that was made without them."""
    fitted = as_fitted(fit)
    execution = Execution(fitted.model.fitter, fit.own_data("fit with se=True"))
    found = with_effects(_with_errors(fitted, execution, is_at_maximum=False), fit.model, execution)
    found = replace(found, iterates=fit.iterates, fixed=fit.fixed)
    for sentence in found.warnings:
        if sentence not in fit.warnings:
            warnings.warn(sentence, stacklevel=5)
    return found


def _assessor(fit: FitRecord, execution: Execution) -> Assessor:
    """What no row informs is held where it is, which changes nothing else."""
    held = {
        name: np.where(marks, fit.arrays[name], fit.fixed.get(name, np.nan))
        for name, marks in fit.uninformed.items()
    }
    return Assessor(execution, fit.arrays, fit.fixed | held)


def _with_errors(
    fit: SomeFit, execution: Execution, is_at_maximum: bool, sandwich: Sandwich | None = None
) -> SomeFit:
    """Where there are none the fit is still worth having, so that is a warning."""
    remedy = partial(_bootstrap_remedy, fit)
    if fit.is_variational:
        return _without_errors(
            fit,
            "There are no standard errors: a variational fit maximises a lower bound, whose curvature is not "
            "the information.",
        )
    if fit.n_params > MOST_PARAMETERS:
        return _without_errors(
            fit,
            f"There are no standard errors: {fit.n_params:,} free parameters are past the limit of "
            f"{MOST_PARAMETERS:,} for the information matrix. {remedy()}",
        )
    try:
        with running_module():
            findings = _assessor(fit, execution).in_full(is_at_maximum)
    except TooNoisy:
        return _without_errors(fit, f"{noise_warning(fit)} {remedy()}")
    errors, covariance, notes = findings.stderr, findings.covariance, []
    said = identification_warnings(findings, fit) + error_warnings(findings, fit, remedy)
    if sandwich and len(covariance.root):
        with running_module():
            covariance = sandwich.around(covariance, findings.point)
        errors = {
            name: np.hypot.reduce(each, initial=0.0) + 0 * errors[name]
            for name, each in covariance.known.items()
        }
        notes, said = [sandwich.note], said + sandwich.warnings
    covariance = covariance.with_undetermined(fit.uninformed)
    return replace(
        fit,
        errors=errors,
        covariance=covariance,
        derived_errors=derived_errors(fit, covariance),
        notes=fit.notes + notes,
        warnings=fit.warnings + said,
    )


def _without_errors(fit: SomeFit, warning: str) -> SomeFit:
    nothing = {name: np.empty((0, *np.shape(values))) for name, values in fit.arrays.items()}
    return replace(
        fit,
        errors={name: np.full(np.shape(values), np.nan) for name, values in fit.arrays.items()},
        covariance=(covariance := Covariance(nothing, nothing)),
        derived_errors=derived_errors(fit, covariance),
        warnings=[*fit.warnings, warning],
    )


def _bootstrap_remedy(fit: FitRecord) -> str:
    from symem.inference.bootstrap import why_no_bootstrap

    is_dear = fit.dataset and any(map(is_sparse, fit.dataset.arrays.values()))  # a trial draws every cell
    reason = None if is_dear else why_no_bootstrap(fit)
    return f"Nor is there a bootstrap: {reason}." if reason else "Use the bootstrap (--bootstrap)."
