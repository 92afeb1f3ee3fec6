"""The sparse posterior against dense algebra on the interpreter's log density."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from symem.checking.trial import Trial, agree
from symem.model.interpreter import log_joint
from symem.runtime.layout import Array

MOST_CELLS = 24  # the interpreter runs twice for each pair
STEP = 0.01  # of a posterior standard deviation


def check_joint(trial: Trial) -> Iterator[str]:
    layout, node = trial.layout, trial.derivation.expectation.plan.nodes[-1:]
    latents = layout.of_role("latent")
    is_plain = layout.joint and all(
        name in layout.joint and latents[name].domain.kind == "real" for name in latents
    )
    if not is_plain or node[0].squares or layout.truncated:  # type: ignore[attr-defined]
        return
    found = trial.fitter.posteriors(trial.data, trial.here)
    mean, variance = (
        np.concatenate([np.ravel(found[key][n]) for n in latents]) for key in ("means", "variances")
    )
    if len(mean) > MOST_CELLS:
        return
    ends = np.cumsum([np.size(trial.values[name]) for name in latents])

    def height(move: Array) -> float:
        parts = zip(latents, np.split(mean + move, ends), strict=False)
        values = {name: part.reshape(np.shape(trial.values[name])) for name, part in parts}
        return log_joint(trial.declarations, trial.values | values, trial.sizes)[0]

    steps, top = np.diag(STEP * np.sqrt(variance)), height(0 * mean)
    falls = np.zeros(steps.shape)
    for first, second in combinations_with_replacement(range(len(mean)), 2):
        move = steps[first] + steps[second] * (first != second)
        falls[first, second] = falls[second, first] = 2 * top - height(move) - height(-move)
    own = falls.diagonal()
    curvature = (falls - own - own[:, None]) / 2 + np.diag(1.5 * own)
    if np.isfinite(curvature).all() and np.linalg.cond(curvature) < 1e3:
        expected = (
            top + np.log(np.sqrt(2 * np.pi) * steps.diagonal()).sum() - np.linalg.slogdet(curvature)[1] / 2
        )
        agree(
            "the sparse posterior gives another likelihood than a dense one", trial.e_step[1], expected, 1e-2
        )
        yield "The log-likelihood agrees with a dense Hessian of the log density as the spec writes it."
