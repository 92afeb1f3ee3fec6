"""REML and what follows a mixed model's fit, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import symem
from symem.errors import SymemError
from tests.engine.harness import parse

SPEC = """
data y[n], x[n]: real
data g[n]: category(G)
data h[n]: category(H)
latent u[G], w[H]: real
param b0, b1: real, vu, vw, s2: positive  # on one line
report ratio = b1 / vu
u ~ Normal(0, var=vu)
w ~ Normal(0, var=vw)
for j in range(n):
    y[j] ~ Normal(b0 + b1 * x[j] + u[g[j]] + w[h[j]], var=s2)
"""
RNG = np.random.default_rng(3)
G, H, X = np.arange(60) % 8, RNG.permutation(60) % 5, RNG.normal(size=60)
Y = 5 + X + RNG.normal(size=8)[G] + RNG.normal(size=5)[H] + RNG.normal(size=60)
FRAME = pd.DataFrame({"y": Y, "x": X, "g": np.array(list("abcdefgh"))[G], "h": H})
DESIGN, SAME = np.c_[np.ones(60), X], [G[:, None] == G, H[:, None] == H, np.eye(60)]


def dense(variances):
    """The restricted log-likelihood, the fixed effects and their covariance."""
    inverse = np.linalg.inv(np.tensordot(variances, SAME, 1))
    covariance = np.linalg.inv(DESIGN.T @ inverse @ DESIGN)
    residuals = Y - DESIGN @ (effects := covariance @ DESIGN.T @ inverse @ Y)
    volume = np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(covariance)[1] - 58 * np.log(2 * np.pi)
    return (volume - residuals @ inverse @ residuals) / 2, effects, covariance


@pytest.fixture(scope="module")
def fit():
    return parse(SPEC).fit(FRAME, reml=True, se=True)


def test_estimates_and_errors(fit):
    best = optimize.minimize(lambda logs: -dense(np.exp(logs))[0], np.zeros(3))
    loglik, effects, covariance = dense(np.exp(best.x))
    assert fit.loglik == pytest.approx(loglik, abs=1e-7) and fit.n_params == 5
    assert list(fit.params.values()) == pytest.approx([*effects, *np.exp(best.x)], rel=1e-3)
    np.testing.assert_allclose(fit.vcov().iloc[:2, :2], covariance, rtol=1e-3)
    assert fit.restricted == ("b0", "b1") and "REML" in fit.summary()
    assert fit.model.fit(FRAME, reml=True).stderr == pytest.approx(fit.stderr, rel=1e-4)


def test_a_saved_fit_stays_restricted(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    assert symem.load_fit(tmp_path / "fit.json").summary() == fit.summary()


def test_a_held_effect_is_not_integrated_out(fit):
    held = fit.model.fit(FRAME, reml=True, fixed={"b1": 1.0})
    assert held.restricted == ("b0",) and held.params["b1"] == 1.0 and held.n_params == 4
    with pytest.raises(SymemError, match="different fixed effects"):
        symem.compare(held, fit)


def test_only_fits_with_the_same_fixed_effects_are_compared(fit):
    assert symem.compare(fit.model.fit(FRAME, reml=True, fixed={"vw": 0.5}), fit).df == 1
    with pytest.raises(SymemError, match="different fixed effects"):
        symem.compare(fit.model.fit(FRAME, fixed={"vw": 0.5}), fit)
    with pytest.raises(SymemError, match="the values of x differ"):
        symem.compare(fit.model.fit(FRAME.assign(x=1000 * X), reml=True, fixed={"vw": 0.5}), fit)
    with pytest.raises(SymemError, match="different fixed effects"):
        symem.select([fit.model, parse(SPEC.replace("b1 * x[j]", "b1 * x[j]**2"))], FRAME, reml=True)


def test_collinear_effects_are_refused(fit):
    with pytest.raises(SymemError, match="collinear"):
        fit.model.fit(FRAME.assign(x=2.0), reml=True)


def test_effects_by_label_and_prediction_for_seen_and_new_groups(fit):
    b0, b1, *variances = fit.params.values()
    weighted = np.linalg.solve(np.tensordot(variances, SAME, 1), Y - b0 - b1 * X)
    u, w = variances[0] * np.bincount(G, weighted), variances[1] * np.bincount(H, weighted)
    assert fit.table("u").loc["c", "mean"] == pytest.approx(u[2])
    new = pd.DataFrame({"x": [1.0, 2.0, 0.0], "g": ["new", "c", "new"], "h": [4, 1, 77]})
    assert fit.predict(new, "y") == pytest.approx([b0 + b1 + w[4], b0 + 2 * b1 + u[2] + w[1], b0])
    assert fit.annotate(new)["u_mean"].tolist() == pytest.approx([0, u[2], 0])
    assert fit.predict(name="y") == pytest.approx(b0 + b1 * X + u[G] + w[H])


def test_a_variance_of_zero_is_reported(fit):
    balanced = pd.DataFrame({"g": np.arange(40) // 5, "h": np.arange(40) % 5, "x": X[:40]})
    noise = pd.Series(Y[:40]) - pd.Series(Y[:40]).groupby(balanced["h"]).transform("mean")
    found = fit.model.fit(balanced.assign(y=noise), reml=True)
    assert found.converged and found.params["vw"] < 1e-5
    assert any("vw" in each and "0" in each for each in found.warnings)
