"""The E-step with missing cells and known labels, against that of complete data, which is checked first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from symem.checking.e_step import can_enumerate
from symem.checking.trial import QUADRATURE_TOLERANCE, Trial, agree
from symem.model.interpreter import log_likelihood
from symem.runtime.layout import Array, Arrays, Variable

STEP, STEPS = 0.35, 12  # of the trapezoid rule over a missing cell, in sinh of its standard deviations


def check_gaps(trial: Trial) -> Iterator[str]:
    if not math.isfinite(trial.e_step[1]):
        return
    layout, missing, labels = trial.layout, {}, {}
    is_exact = not layout.approximation  # approximations at different modes need not add up
    for name in layout.gaps:
        missing[name] = _with_last(trial, name, np.nan)
        if is_exact:
            _check_missing(trial, layout.variables[name], missing[name])
    for latent in layout.of_role("latent").values():
        if latent.domain.finite and latent.name not in trial.derivation.model.sometimes_absent:
            if is_exact:
                _check_label(trial, latent)
            labels[latent.name] = _with_only_last(trial, latent.name, trial.values[latent.name].flat[-1])
    if not (missing or labels):
        return
    data = trial.prepared(trial.recorded | missing | labels)
    stats, loglik = trial.fitter.statistics(data, trial.here)
    if math.isfinite(loglik) and trial.has_the_score(
        data, stats, "with gaps, Q and the likelihood have different slopes"
    ):
        what = " and ".join(["missing cells"] * bool(missing) + ["known labels"] * bool(labels))
        yield (
            f"With {what}, the E-step agrees with that of complete data, and Fisher's identity holds."
            if is_exact
            else f"So it does with {what}."
        )


def _with_last(trial: Trial, name: str, value: float) -> Array:
    """The last cell is one that a chain or an autoregression draws."""
    array = np.array(trial.values[name], float)
    axes = max(trial.layout.variables[name].domain.trailing_axes, trial.layout.gaps[name] == "vector")
    array[(-1,) * (array.ndim - axes)] = value
    return array


def _with_only_last(trial: Trial, name: str, value: float) -> Array:
    array = np.full(np.shape(trial.values[name]), np.nan)
    array.flat[-1] = value
    return array


def _loglik(trial: Trial, changes: Arrays) -> float:
    return trial.fitter.statistics(trial.prepared(trial.recorded | changes), trial.here)[1]


def _check_label(trial: Trial, latent: Variable) -> None:
    codes = range(trial.data.size_of(latent.domain.size))
    parts = [_loglik(trial, {latent.name: _with_only_last(trial, latent.name, code)}) for code in codes]
    what = f"the likelihoods of the labels of {latent.name} do not add up"
    agree(what, np.logaddexp.reduce(parts), trial.e_step[1], QUADRATURE_TOLERANCE)


def _check_missing(trial: Trial, variable: Variable, with_gap: Array) -> None:
    name, found = variable.name, _loglik(trial, {variable.name: with_gap})

    def filled(value: float) -> float:
        return _loglik(trial, {name: _with_last(trial, name, value)})

    if name in trial.derivation.expectation.masked:  # its draw is dropped, as the interpreter does
        is_known = can_enumerate(trial) and not trial.layout.truncated
        expected = (
            log_likelihood(trial.declarations, trial.values | {name: with_gap}, trial.sizes)
            if is_known
            else np.nan
        )
    elif variable.domain.finite:
        expected = np.logaddexp.reduce(
            [filled(code) for code in range(trial.data.size_of(variable.domain.size))]
        )
    else:
        expected = _log_integral(filled, float(trial.values[name].flat[-1]))
    if math.isfinite(expected):
        agree(f"a missing cell of {name} is not summed out", found, expected, 10 * QUADRATURE_TOLERANCE)


def _log_integral(log_density: Callable[[float], float], start: float) -> float:
    """NaN unless the density is near enough to a normal one for so few points."""
    before, here, after = (log_density(start + step) for step in (-1, 0, 1))
    if not (curvature := 2 * here - before - after) > 0:
        return np.nan
    steps, sd = STEP * np.arange(-STEPS, STEPS + 1), curvature**-0.5
    points = start + (after - before) / (2 * curvature) + 2 * sd * np.sinh(steps)
    terms = np.array([log_density(point) for point in points]) + np.log(2 * sd * STEP * np.cosh(steps))
    fine, coarse = np.logaddexp.reduce(terms), np.logaddexp.reduce(terms[::2]) + np.log(2)
    return fine if abs(fine - coarse) < 0.02 and max(terms[0], terms[-1]) < fine - 10 else np.nan
