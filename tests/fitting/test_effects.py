"""Effects whose scales are far from 1."""

import numpy as np
import pytest
from scipy import special, stats

import symem
from tests.engine.harness import parse

SLOPES = """
data y[n]: count
data x[n]: real
data g[n]: category(G)
latent u[G, 2]: real
param b0, b1: real
param Psi: covariance(2)
for k in range(G):
    u[k] ~ MvNormal(0, Psi)
for j in range(n):
    y[j] ~ Poisson(exp(b0 + u[g[j], 0] + (b1 + u[g[j], 1]) * x[j]))
approximate laplace(u)
"""
NESTED = """
data y[n]: count
data brood[n]: category(R)
data site[R]: category(S)
latent u[R], v[S]: real
param b: real
u ~ Normal(0, var=1)
v ~ Normal(0, var=1)
for j in range(n):
    y[j] ~ Poisson(exp(b + u[brood[j]] + v[site[brood[j]]]))
"""


def test_the_maximum_is_the_same_in_any_unit_and_origin_of_a_slope():
    rng, model = np.random.default_rng(0), parse(SLOPES)
    g, x = np.arange(240) % 20, rng.normal(size=240)
    y = rng.poisson(np.exp(2 + 0.5 * rng.normal(size=20)[g] + rng.normal(0.3, 0.3, 20)[g] * x))
    centred = model.fit({"y": y, "x": x, "g": g})
    for scale, shift in [(1e4, 0), (1e-5, 0), (1, 30), (1, 2000), (1e7, 1.7e9)]:
        fit = model.fit({"y": y, "x": scale * x + shift, "g": g})
        assert fit.loglik == pytest.approx(centred.loglik, abs=1e-3)
        assert fit.params["Psi"][1, 1] * scale**2 == pytest.approx(centred.params["Psi"][1, 1], rel=0.02)


def test_a_sharp_integral_inside_a_broad_one():
    y, grid = np.array([150, 40]), np.linspace(-8, 10, 901)
    step = stats.norm.pdf(grid[:, None], grid) * 0.02
    broods = stats.poisson.pmf(y[:, None], np.exp(3 + grid)) @ step
    exact = special.logsumexp(np.log(broods).sum(0) + stats.norm.logpdf(grid)) + np.log(0.02)
    data = {"y": y, "brood": np.arange(2), "site": np.zeros(2, int)}
    assert parse(NESTED).fitter.e_step(data, {"b": 3.0})[1] == pytest.approx(exact, abs=1e-5)


def test_a_rate_that_overflows_is_refused_and_not_taken_for_the_maximum():
    model = parse(
        "data y[n]: count\ndata year[n]: real\nparam b: real\nparam rate: positive\n"
        "for j in range(n):\n    y[j] ~ Poisson(rate * exp(b * year[j]))"
    )
    with pytest.raises(symem.SymemError, match="rate has grown"):
        model.fit({"y": [20, 15, 11, 8, 6], "year": [2010, 2011, 2012, 2013, 2014]})


def test_a_random_intercept_beneath_a_censored_value():
    model = symem.parse("""
data   y[n]: real
data   g[n]: category(G)
latent u[G], v[n]: real
param  a: real
param  su, se: positive
for c in range(G):
    u[c] ~ Normal(0, sd=su)
for i in range(n):
    v[i] ~ Normal(a + u[g[i]], sd=se)
    y[i] ~ Point(v[i] if v[i] > 0 else 0)
""")
    rng, g = np.random.default_rng(0), np.arange(20).repeat(4)
    y = np.maximum(rng.normal(0.3 + rng.normal(0, 0.8, 20)[g]), 0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def loglik(a, su, se):
        mean = a + su * nodes[:, None]
        rows = np.where(y > 0, stats.norm.pdf(y, mean, se), stats.norm.cdf(0, mean, se))
        return np.log(weights @ rows.reshape(60, 20, 4).prod(-1) / weights.sum()).sum()

    fit, textbook = model.fit({"y": y, "g": g}), {}
    assert fit.loglik == pytest.approx(loglik(**fit.params), abs=1e-6)
    assert fit.loglik > loglik(0.3, 0.8, 1)
    exec(model.source(textbook=True), textbook)
    params, _ = textbook["fit"]({"y": y, "g": g}, fit.params, max_iter=1)
    np.testing.assert_allclose(params["se"], fit.params["se"], 1e-4)
