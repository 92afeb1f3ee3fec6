"""The likelihood and Q of complete data. Each check gives a sentence if it could be made."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from symem.checking.trial import QUADRATURE_TOLERANCE, TOLERANCE, Trial, agree
from symem.model.interpreter import TooCostly, log_joint, log_likelihood, rows_thrown_away
from symem.runtime.layout import LAPLACE

MOST_ENUMERATED = 128  # joint values of the latents; the interpreter takes a millisecond for each


def check_e_step(trial: Trial) -> Iterator[str]:
    yield from with_latents_given(trial)
    stats, loglik = trial.e_step
    if not math.isfinite(loglik):
        return
    yield from list(_likelihood(trial)) or _thrown_away(trial)
    if trial.has_the_score(trial.data, stats, "Q and the likelihood have different slopes"):
        yield (
            "The gradient agrees with differences of the approximation."
            if trial.layout.approximation == LAPLACE
            else "At the old parameters, Q has the gradient of the log-likelihood (Fisher's identity)."
        )
    _require_one_result(trial)


def with_latents_given(trial: Trial) -> Iterator[str]:
    fitter = trial.fitter
    given = {name: value for name, value in trial.values.items() if name not in trial.here}
    stats = fitter.complete_statistics(trial.prepared(given), trial.here)
    before, after = (
        sum(log_joint(trial.declarations, given | point, trial.sizes)) for point in (trial.here, trial.there)
    )
    if math.isfinite(after):
        change = fitter.q_value(stats, trial.there) - fitter.q_value(stats, trial.here)
        if trial.derivation.expectation.bounds:
            agree("Q is no lower bound on the log density", max(change, after - before), after - before)
            yield "Q gains no more than the log density as the spec writes it, so it is a lower bound."
            return
        agree("Q differs from the log density", change, after - before)
        yield "With the latents given, Q agrees with the log density as the spec writes it."


def can_enumerate(trial: Trial) -> bool:
    latents = trial.layout.of_role("latent").values()
    states = (trial.data.size_of(v.domain.size) ** np.size(trial.values[v.name]) for v in latents)
    return all(latent.domain.finite for latent in latents) and math.prod(states) <= MOST_ENUMERATED


def _likelihood(trial: Trial) -> Iterator[str]:
    if not can_enumerate(trial):
        return
    with suppress(TooCostly):
        expected = log_likelihood(trial.declarations, trial.values, trial.sizes, trial.layout.rows)
        tolerance = QUADRATURE_TOLERANCE if trial.layout.truncated else TOLERANCE
        agree("the likelihood differs from the sum over all latents", trial.e_step[1], expected, tolerance)
        yield "The log-likelihood agrees with a sum over every value of the latents."


def _thrown_away(trial: Trial) -> Iterator[str]:
    if None not in trial.derivation.model.truncations:
        return
    with suppress(TooCostly):
        expected = rows_thrown_away(trial.declarations, trial.values, trial.sizes, trial.layout.rows)
        derived = trial.fitter.posteriors(trial.data, trial.here)["unseen"]
        agree(
            "it fills in another number of rows than truncation removes",
            derived,
            expected,
            QUADRATURE_TOLERANCE,
        )
        yield "The number of rows thrown away agrees with the probability of the condition."


def _require_one_result(trial: Trial) -> None:
    """A fit may run any of the module's E-steps, and may take residuals about other parameters."""
    fitter, (stats, loglik) = trial.fitter, trial.e_step
    tolerance = QUADRATURE_TOLERANCE if trial.layout.by_quadrature else TOLERANCE
    expected = trial.slope(stats, trial.here, trial.there)
    for name in ("expect_centred", "expect", "expect_with_gaps"):
        if (expect := getattr(fitter, name)) is not None:
            other, value = expect(trial.data, trial.here, trial.there)
            agree(f"{name} gives another likelihood", value, loglik, tolerance)
            if math.isfinite(expected):
                agree(
                    f"{name} gives another Q",
                    trial.slope(other, trial.here, trial.there),
                    expected,
                    tolerance,
                )
