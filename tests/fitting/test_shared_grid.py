"""Fits on a grid that all rows share, against a far finer one."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from tests.bundled import bundled_model


def test_steep_items_cannot_exploit_the_grid():
    rng, grid = np.random.default_rng(0), np.linspace(-8, 8, 2001)
    slopes = 8 * rng.uniform(0.7, 1.3, 5)
    levels = slopes * rng.normal(size=5)
    x = 1 * (rng.random((2000, 5)) < special.expit(rng.normal(size=(2000, 1)) * slopes + levels))
    patterns, counts = np.unique(x, axis=0, return_counts=True)

    def loglik(params):
        odds = grid[:, None] * params[:5] + params[5:]
        joint = patterns @ odds.T + special.log_expit(-odds).sum(1) + stats.norm.logpdf(grid)
        return counts @ (special.logsumexp(joint, 1) + np.log(0.008))

    fit = bundled_model("irt_2pl").fit({"x": x})
    found = np.r_[fit.params["a"], fit.params["b"]]
    assert fit.loglik == pytest.approx(loglik(found), abs=0.003)
    best = optimize.minimize(lambda params: -loglik(params), found, options={"maxiter": 10})
    assert fit.loglik == pytest.approx(-best.fun, abs=0.005)
