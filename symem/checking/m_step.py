"""The conditions on an update."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from symem.checking.trial import NUDGE, TOLERANCE, Trial, agree, between
from symem.runtime.layout import LAPLACE, Arrays, Variable
from symem.runtime.optimize.chart import into_domains

LARGEST_SOUND_GAIN = 1e4  # on a handful of rows, more means that a variance has collapsed


def sound_update(trial: Trial, free: Arrays) -> Arrays | None:
    """None if these few rows have no maximum."""
    fitter, stats = trial.fitter, trial.e_step[0]
    try:
        new = fitter.updated(stats, trial.here, free)
    except ArithmeticError:
        return None
    is_sound = abs(fitter.q_value(stats, new) - fitter.q_value(stats, trial.here)) < LARGEST_SOUND_GAIN
    return new if is_sound and not _is_degenerate(new, trial.here, trial.layout.variables) else None


def check_m_step(trial: Trial) -> Iterator[str]:
    fitter, derivation, stats = trial.fitter, trial.derivation, trial.e_step[0]
    if (new := sound_update(trial, {})) is None:
        return
    before, best = (fitter.q_value(stats, point) for point in (trial.here, new))
    agree("the update lowers Q", min(best, before), before)
    if trial.layout.approximation == LAPLACE:
        return
    yield "The update raises Q."
    params = derivation.model.of_role("param")
    if derivation.cycles or any(derivation.step_of(param).kind(param) != "closed" for param in params):
        return
    domains = {name: param.domain for name, param in trial.layout.of_role("param").items()}
    for towards in (trial.here, trial.there):
        nearby = fitter.q_value(stats, into_domains(domains, between(new, towards, 100 * NUDGE), {}))
        agree("a point near the update is higher", max(best, nearby), best)
    is_flat = all(abs(trial.slope(stats, new, towards)) < TOLERANCE for towards in (trial.here, trial.there))
    yield (
        "The gradient of Q is zero at the update, and nearby points are lower."
        if is_flat
        else "Points near the update are lower."
    )


def _is_degenerate(new: Arrays, old: Arrays, variables: dict[str, Variable]) -> bool:
    """Whether a scale has shrunk to rounding, where Q is no longer a number to trust."""
    for name, value in new.items():
        domain = variables[name].domain
        scales = np.linalg.eigvalsh(value) if domain.symmetric else value
        if (domain.symmetric or domain.kind in ("positive", "unit_product")) and np.min(
            scales
        ) < 1e-6 * np.max(old[name]):
            return True
    return False
