"""Default fits where the obvious start is wrong, against the fit that starts from the truth."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import symem
from tests.engine.harness import parse

SKEW_NORMAL = """
data   y[n]: real
latent h[n]: real
param  m, skew: real
param  v: positive
for j in range(n):
    h[j] ~ Normal(0, var=1)
    observe h[j] > 0
    y[j] ~ Normal(m + skew * h[j], var=v)
"""
RANDOM_COEFFICIENTS = """
data   y[n], Z[n, q]: real
data   group[n]: category(G)
latent u[G, q]: real
param  mu: real
param  S: covariance(q)
param  v: positive
for g in range(G):
    u[g] ~ MvNormal(0, S)
for j in range(n):
    y[j] ~ Normal(mu + Z[j] @ u[group[j]], var=v)
"""
GROWTH_CURVES = """
data   y[n, d]: real
latent u[n, 2]: real
param  mu[2]: real
param  S: covariance(2)
param  v: positive
for j in range(n):
    u[j] ~ MvNormal(mu, S)
    for i in range(d):
        y[j, i] ~ Normal(u[j, 0] + u[j, 1] * i, var=v)
"""
DECAY = """
data  y[n], t[n]: real
param top: real
param rate, v: positive
for j in range(n):
    y[j] ~ Normal(top * exp(-rate * t[j]), var=v)
"""
SCALED_SPREAD = """
data   y[n]: real
latent z[n]: category(2)
param  w: simplex(2)
param  mu[2]: real
param  scale[2], v: positive
fix scale[0] = 1
for j in range(n):
    z[j] ~ Categorical(w)
    y[j] ~ Normal(mu[z[j]], var=scale[z[j]] * v)
"""
SWITCHES = """
data   y[n, L]: count
latent on[n, L]: binary
param  p: probability
param  rate[L, 2]: positive
for j in range(n):
    for l in range(L):
        on[j, l] ~ Bernoulli(p)
        y[j, l] ~ Poisson(rate[l, on[j, l]])
"""
model_of = cache(parse)


def assert_reaches_the_truth(spec, data, **truth):
    model = model_of(spec)
    found, expected = model.fit(data), model.fit(data, init=truth)
    assert found.converged and not any("identifiable" in warning for warning in found.warnings)
    assert found.loglik == pytest.approx(expected.loglik, abs=0.01)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("skew", [-3, 3])
def test_a_latent_may_point_either_way(rng, skew):
    y = 10 + skew * np.abs(rng.normal(size=300)) + rng.normal(size=300)
    assert_reaches_the_truth(SKEW_NORMAL, {"y": y}, m=10, skew=skew, v=1)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_random_coefficients_take_their_unit_from_their_covariates(rng, unit):
    group, design = (
        np.repeat(np.arange(30), 6),
        np.tile(np.vander(np.arange(6.0), 2, increasing=True), (30, 1)),
    )
    y = 5 + np.sum(design * rng.normal(size=(30, 2))[group], axis=1) + 0.5 * rng.normal(size=180)
    data = {"y": y, "Z": unit * design, "group": group}
    assert_reaches_the_truth(RANDOM_COEFFICIENTS, data, mu=5, S=np.eye(2) / unit**2, v=0.25)


def test_an_intercept_lies_far_from_zero_and_its_slope_does_not(rng):
    y = (
        1e6
        + rng.normal(size=(100, 1))
        + rng.normal(1, 1, (100, 1)) * np.arange(4)
        + rng.normal(size=(100, 4))
    )
    assert_reaches_the_truth(GROWTH_CURVES, {"y": y}, mu=[1e6, 1], S=np.eye(2), v=1)


def test_a_rate_is_found_across_a_plateau(rng):
    t = rng.uniform(1e8, 1e9, 100)
    y = 20 * np.exp(-3e-9 * t) + rng.normal(size=100)
    assert_reaches_the_truth(DECAY, {"y": y, "t": t}, top=20, rate=3e-9, v=1)


def test_a_product_of_scales_starts_in_the_unit_of_the_data(rng):
    y = 1e-6 * np.concatenate([rng.normal(0, 1, 100), rng.normal(8, 2, 100)])
    assert_reaches_the_truth(SCALED_SPREAD, {"y": y}, w=[0.5, 0.5], mu=[0, 8e-6], scale=[1, 4], v=1e-12)


def test_the_labels_of_cells_that_share_a_parameter_come_to_agree(rng):
    rate = np.array([[1, 12], [12, 1], [2, 20], [20, 2]])
    y = rng.poisson(rate[np.arange(4), (rng.random((150, 4)) < 0.2).astype(int)])
    assert_reaches_the_truth(SWITCHES, {"y": y}, p=0.2, rate=rate)


def test_a_variance_of_zero_does_not_freeze_the_loadings(rng):
    x = rng.normal(size=(20_000, 1)) + rng.normal(size=(20_000, 3)) * [0, 1, 1]
    x[:, 2] -= 0.3 * (
        x[:, 1] - x[:, 0]
    )  # the errors disagree, which asks for a negative variance in column 0
    found = symem.load("factor_analysis").fit(x, sizes={"q": 1})
    # At that boundary the factor is column 0, and the other columns are regressions on it.
    covariance = np.cov(x.T, bias=True)
    variances = [covariance[0, 0], *(np.diag(covariance) - covariance[0] ** 2 / covariance[0, 0])[1:]]
    best = -len(x) / 2 * np.sum(np.log(2 * np.pi * np.array(variances)) + 1)
    assert found.converged and found.loglik == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_narrow_numbers_are_fitted_in_full_precision(rng, dtype):
    x = np.round(rng.choice([100, 200], 200) + 10 * rng.normal(size=200))
    narrow, wide = (symem.load("gmm_1d").fit(each, restarts=2) for each in (x.astype(dtype), x))
    assert narrow.history == wide.history


def test_an_id_column_is_refused():
    with pytest.raises(symem.SymemError, match="an id and not a category"):
        symem.load("hmm_categorical").fit({"x": [f"row {number}" for number in range(1000)]}, sizes={"K": 2})


def test_one_start_finds_finite_branch_lengths():
    rng, lengths = np.random.default_rng(0), np.array([0.1, 0.2, 0.3])
    root, other = rng.integers(0, 4, (60, 1)), rng.integers(0, 4, (60, 3))
    x = np.array([*"ACGT"])[np.where(rng.random((60, 3)) < np.exp(-4 / 3 * lengths), root, other)]
    model, data = symem.load("phylogeny"), {"x": x, "parent": [0, 0, 0, 0], "leaf": [1, 2, 3]}
    best = model.fit(data, init={"length": [1, *lengths]})
    assert model.fit(data, restarts=1).loglik == pytest.approx(best.loglik, abs=0.01)


def test_a_component_that_a_wrong_scale_has_emptied_is_found_again():
    model = parse("""
data   y[n], m[n]: count
latent z[n]: category(3)
latent q[n]: probability
param  w: simplex(3)
param  a: positive
for i in range(n):
    z[i] ~ Categorical(w)
    q[i] ~ Beta([1, a, a][z[i]], [a, a, 1][z[i]])
    y[i] ~ Binomial(m[i], q[i])
""")
    rng, shapes = np.random.default_rng(0), np.array([[1, 30, 30], [30, 30, 1]])
    m, z = rng.integers(10, 40, 200), rng.choice(3, 200, p=[0.5, 0.3, 0.2])
    y = rng.binomial(m, rng.beta(*shapes[:, z]))
    at_truth = np.log(stats.betabinom.pmf(y[:, None], m[:, None], *shapes) @ [0.5, 0.3, 0.2]).sum()
    assert model.fit({"y": y, "m": m}).loglik > at_truth
