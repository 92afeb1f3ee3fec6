"""Sums inside a logarithm, against updates and likelihoods that are written by hand."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import symem
from symem.runtime import blocks
from tests.bundled import bundled_model
from tests.engine.harness import parse

RNG = np.random.default_rng(0)
ONE_STEP = {"max_iter": 1, "tol": 0, "accelerate": False}
parse = cache(parse)


def kinds(model):
    derivation = model._derivation
    return {param.name: derivation.step_of(param).kind(param) for param in derivation.model.of_role("param")}


@pytest.mark.parametrize("rows_in_a_block", [None, 4])
def test_a_factorisation_takes_the_multiplicative_updates(rows_in_a_block, monkeypatch):
    if rows_in_a_block:
        monkeypatch.setattr(blocks, "MOST_BLOCK_ROWS", rows_in_a_block)
        monkeypatch.setattr(blocks, "FEWEST_BLOCK_ROWS", 1)
    x, W, H = RNG.poisson(2, (15, 6)).astype(float), RNG.gamma(2, size=(15, 2)), RNG.gamma(2, size=(2, 6))
    x[3], x[5, 2], weights = 0, np.nan, RNG.integers(1, 4, 15)
    fit = bundled_model("nmf").fit({"x": x}, init={"W": W, "H": H}, weights=weights, **ONE_STEP)
    seen = ~np.isnan(x) * weights[:, None]
    ratio = seen * np.nan_to_num(x) / (W @ H)
    new = W * (ratio @ H.T) / (seen @ H.T)
    assert_allclose(fit.params["W"], new)
    assert_allclose(fit.params["H"], H * (W.T @ ratio) / (new.T @ seen))
    assert_allclose(fit.history[0], np.nansum(seen * stats.poisson.logpmf(x, W @ H)))
    assert np.isfinite(fit.loglik)


def test_default_starts_tell_the_factors_apart():
    truth = np.kron(np.eye(2), np.full((30, 300), 6.0)) + 0.2  # too large for many starts
    x = RNG.poisson(truth)
    fit = bundled_model("nmf").fit({"x": x}, tol=1e-4)
    assert fit.loglik > stats.poisson.logpmf(x, truth).sum()


def test_an_allele_that_everyone_has_leaves_the_likelihood_finite():
    g = RNG.binomial(2, 0.5, (8, 5))
    g[:, 0], g[:, 1] = 2, 0
    init = {"Q": RNG.dirichlet([3, 3, 3], 8), "F": RNG.uniform(0.3, 0.7, (3, 5))}
    fit = bundled_model("admixture").fit({"g": g}, init=init, max_iter=5, tol=0, accelerate=False)
    Q, F = fit.params["Q"], fit.params["F"]
    assert_allclose(F[:, :2], [[1, 0]] * 3, atol=1e-15)
    assert_allclose(fit.loglik, stats.binom.logpmf(g, 2, (Q @ F).clip(0, 1)).sum())


def test_the_tangent_gives_zermelos_update():
    home, s = RNG.permutation(np.arange(40) % 5), RNG.gamma(2, size=5)
    away, won = (home + RNG.integers(1, 5, 40)) % 5, RNG.integers(2, size=40)
    fit = bundled_model("bradley_terry").fit(
        {"home": home, "away": away, "won": won}, init={"s": s}, **ONE_STEP
    )
    slope, wins = 1 / (s[home] + s[away]), np.bincount(np.where(won, home, away), minlength=5)
    assert_allclose(fit.params["s"], (wins + 1) / (np.bincount(home, slope) + np.bincount(away, slope) + 1))


CHOICE = """
data offered[n, P]: binary
data chosen[n]: category(P)
param s[P]: positive
s ~ Gamma(2, rate=1)
for j in range(n):
    chosen[j] ~ Categorical(normalize(offered[j] * s))
"""
MIXTURE = """
size K = 2
data y[n]: count
data x[n, d]: nonnegative
latent z[n]: category(K)
param w: simplex(K)
param b[K, d]: positive
for j in range(n):
    z[j] ~ Categorical(w)
    y[j] ~ Poisson(x[j] @ b[z[j]])
"""
POWER_LAW = """
data t[n], horizon: positive
data kind[n]: category(K)
param mu[K], alpha[K], power: positive
for i in range(n):
    factor log(mu[kind[i]] + sum(alpha[kind[j]] * power * (1 + t[i] - t[j])**(-1 - power)
                                 for j in range(n) if 0 < t[i] - t[j] < 5))
    factor -alpha[kind[i]] * (1 - 6**(-power))
factor -sum(mu) * horizon
"""


def choice():
    offered, chosen = RNG.random((60, 4)) < 0.6, np.arange(60) % 4
    offered[np.arange(60), chosen] = True

    def objective(s):
        return np.log(s[chosen] / (offered @ s)).sum() + stats.gamma.logpdf(s, 2).sum()

    return CHOICE, {"offered": offered, "chosen": chosen}, {"s": np.ones(4)}, objective


def mixture():
    x, b = RNG.gamma(2, size=(200, 2)), np.array([[1.0, 8], [6, 0.5]])
    y = RNG.poisson((x * b[np.arange(200) % 2]).sum(1))

    def objective(w, b):
        return np.log(stats.poisson.pmf(y[:, None], x @ b.T) @ w / w.sum()).sum()

    return MIXTURE, {"x": x, "y": y}, {"w": np.full(2, 0.5), "b": b}, objective


def power_law():
    t = RNG.uniform(0, 200, 40)
    t, kind = RNG.permutation(np.append(t, t + RNG.exponential(0.4, 40))), np.arange(80) % 2
    lag = t[:, None] - t

    def objective(mu, alpha, power):
        kernel = np.where((lag > 0) & (lag < 5), power * (1 + abs(lag)) ** (-1 - power), 0)
        return (
            np.log(mu[kind] + kernel @ alpha[kind]).sum()
            - alpha[kind].sum() * (1 - 6**-power)
            - 210 * mu.sum()
        )

    init = {"mu": np.full(2, 0.1), "alpha": np.full(2, 0.5), "power": np.array(1.0)}
    return POWER_LAW, {"t": t, "kind": kind, "horizon": 210}, init, objective


@pytest.mark.parametrize("case", [choice, mixture, power_law])
def test_other_models_reach_the_maximum_of_their_own_likelihood(case):
    spec, data, init, objective = case()
    ends = np.cumsum([value.size for value in init.values()])[:-1]

    def loss(point):
        parts = np.split(np.exp(point), ends)
        return -objective(
            *(part.reshape(like.shape) for part, like in zip(parts, init.values(), strict=True))
        )

    best = optimize.minimize(loss, np.log(np.concatenate([value.ravel() for value in init.values()])))
    fit = parse(spec).fit(data, init=init)
    assert_allclose(fit.history[0], objective(**init))
    assert fit.history[-1] == pytest.approx(-best.fun, abs=0.01)
    assert {name for name, kind in kinds(parse(spec)).items() if kind == "numeric"} <= {"power"}
    assert "Sums inside a logarithm" in parse(spec).derive().text()


@pytest.mark.parametrize(
    ("declared", "rate"),
    [("a, b: positive", "a + b * x[j, 0]"), ("b[d]: real", "x[j] @ b")],
    ids=["no named axis", "terms of either sign"],
)
def test_newton_stays_where_a_bound_is_no_gain_or_does_not_hold(declared, rate):
    spec = f"data y[n]: count\ndata x[n, d]: nonnegative\nparam {declared}\n"
    spec += f"for j in range(n): y[j] ~ Poisson({rate})"
    assert not parse(spec).layout.has_bounds


def test_an_estimate_of_zero_is_saved_and_used_again(tmp_path):
    x = np.random.default_rng(0).poisson(3, (8, 6)) * (np.arange(8) > 0)[:, None]
    fit = bundled_model("nmf").fit({"x": x}, sizes={"K": 2}, restarts=1, max_iter=20)
    assert not fit.params["W"][0].any()
    fit.save(tmp_path / "fit.json")
    loaded = symem.load_fit(tmp_path / "fit.json")
    assert not loaded.params["W"][0].any()
    assert not fit.simulate(seed=0)["x"][0].any()
    assert fit.model.fit({"x": x}, init=loaded, max_iter=1).loglik >= fit.loglik
