"""Starts at saddles, on plateaus and with zeros, against SciPy on a likelihood that is written out here."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from symem.fitting.race import Race
from tests.engine.harness import parse

COUNTS = """
size   K = 2
data   y[n]: count
latent z[n]: category(K)
param  w: simplex(K)
param  rate[K]: positive
for j in range(n):
    z[j] ~ Categorical(w)
    y[j] ~ Poisson(rate[z[j]])
"""
OVERDISPERSED = """
data   y[n]: count
latent u[n]: positive
param  mean, shape: positive
for j in range(n):
    u[j] ~ Gamma(shape, rate=shape)
    y[j] ~ Poisson(mean * u[j])
"""
LAPSES = """
data  y[n]: binary
data  x[n]: real
param a, b: real
for j in range(n):
    y[j] ~ Bernoulli(0.1 + 0.8 * sigmoid(a + b * x[j]))
"""
model_of, bundled = cache(parse), cache(symem.load)


def maximum(loglik, start):
    return -optimize.minimize(lambda p: -loglik(np.asarray(p)), start, method="BFGS").fun


def mixture_maximum(log_densities, start, count):
    def loglik(p):
        return special.logsumexp(special.log_softmax(p[:count]) + log_densities(p[count:]), axis=1).sum()

    return maximum(loglik, [*np.zeros(count), *start])


def assert_leaves(model, data, init, best):
    """In the library and in the generated module."""
    first = model.fit(data, init=init, max_iter=0).loglik
    for fit in (model.fit(data, init=init), model.module.fit(data, init)):
        assert fit.converged and fit.loglik == pytest.approx(best, abs=0.01)
        assert fit.history[0] == pytest.approx(first, abs=0.1) and np.all(np.diff(fit.history) >= 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("rows", "start"), [(300, [9, 9, 9]), (300, [5, 5, 30]), (30_000, [9, 9, 9])])
def test_equal_components_part(rng, rows, start):
    y = rng.poisson(rng.choice([2, 10, 30], rows))
    values, counts = np.unique(y, return_counts=True)
    best = maximum(
        lambda p: counts @ np.log(stats.poisson(np.exp(p[3:])).pmf(values[:, None]) @ special.softmax(p[:3])),
        [0, 0, 0, *np.log([2, 10, 30])],
    )
    assert_leaves(model_of(COUNTS), {"y": y}, {"w": np.ones(3) / 3, "rate": start}, best)


@pytest.mark.parametrize(
    "init", [{"mu": [0, 0], "sigma2": [5, 5]}, {"w": [0.5, 0.5], "mu": [-1, 1], "sigma2": [1e-14, 5]}]
)
def test_a_partial_start_or_a_narrow_component_does_not_hold_a_mixture(rng, init):
    x = rng.choice([-2, 2], 200) + rng.normal(size=200)
    best = mixture_maximum(lambda p: stats.norm(p[:2], np.exp(p[2:])).logpdf(x[:, None]), [-2, 2, 0, 0], 2)
    fit = bundled("gmm_1d").fit(x, init=init, restarts=2)
    assert fit.loglik == pytest.approx(best, abs=0.01) and not fit.warnings


@pytest.mark.parametrize("columns", [[0, 0], [1, 0], [1, 1]])
def test_loadings_that_are_zero_or_equal_do_not_stay_so(rng, columns):
    x = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5)) + 0.5 * rng.normal(size=(200, 5))
    spectrum = np.linalg.eigvalsh(np.cov(x.T, bias=True))
    spectrum[:3] = spectrum[:3].mean()  # Tipping and Bishop (1999)
    init = {"mu": np.zeros(5), "W": np.outer(np.ones(5), columns), "sigma2": 1}
    assert_leaves(bundled("ppca"), {"x": x}, init, -100 * np.sum(np.log(2 * np.pi * spectrum) + 1))


@pytest.mark.parametrize("shape", [1e10, 1e12])
def test_a_huge_shape_comes_down(rng, shape):
    y = rng.negative_binomial(2, 0.3, 200)
    best = maximum(lambda p: stats.nbinom(np.exp(p[0]), special.expit(p[1])).logpmf(y).sum(), [1, -1])
    assert_leaves(model_of(OVERDISPERSED), {"y": y}, {"mean": y.mean(), "shape": shape}, best)


@pytest.mark.parametrize(("form", "other"), [("rate", 1e9), ("scale", 4e-9)])
def test_scales_that_the_data_ties_come_down_together(rng, form, other):
    y = rng.negative_binomial(2, 0.3, 200)
    best = maximum(lambda p: stats.nbinom(np.exp(p[0]), special.expit(p[1])).logpmf(y).sum(), [1, -1])
    text = OVERDISPERSED.replace("rate=shape", f"{form}=b").replace("mean * ", "").replace("mean", "b")
    fit = model_of(text).fit(y, init={"shape": 1e9, "b": other})
    assert fit.converged and fit.loglik == pytest.approx(best, abs=0.01)


def test_a_saturated_sigmoid_is_brought_back(rng):
    x = rng.normal(size=200)
    y = rng.random(200) < special.expit(x)
    best = maximum(
        lambda p: stats.bernoulli(0.1 + 0.8 * special.expit(p[0] + p[1] * x)).logpmf(y).sum(), [0, 1]
    )
    assert_leaves(model_of(LAPSES), {"x": x, "y": y}, {"a": 500, "b": -100}, best)


def test_a_good_start_keeps_its_path(rng):
    data, init = {"y": rng.poisson(rng.choice([2, 10, 30], 300))}, {"w": [0.3, 0.7], "rate": [2, 20]}
    fit, counted = (model_of(COUNTS).fit(data, init=init, max_iter=most) for most in (None, 1000))
    assert (fit.history, fit.n_passes) == (counted.history, counted.n_passes)


def test_plain_em_keeps_equal_components_equal(rng):
    y, init = rng.poisson(rng.choice([2, 10], 100)), {"w": [0.5, 0.5], "rate": [4, 4]}
    np.testing.assert_allclose(model_of(COUNTS).fit(y, init=init, accelerate=False).params["rate"], y.mean())


@pytest.mark.parametrize(
    ("returns", "fixed", "is_named"),
    [(True, None, True), (False, None, False), (True, {"A": [[np.nan, np.nan], [0, np.nan]]}, False)],
)
def test_a_zero_is_named_only_if_it_holds_the_fit_down(rng, returns, fixed, is_named):
    states = np.repeat([0, 1, 0, 1] if returns else [0, 0, 1, 1], 30)
    init = {"start": [1, 0], "A": [[0.9, 0.1], [0, 1]], "rate": [2, 12]}
    fit = bundled("hmm_poisson").fit(rng.poisson(2 + 10 * states), init=init, fixed=fixed)
    named = [warning for warning in fit.warnings if "zero in --init" in warning]
    assert fit.params["A"][1, 0] == 0 and ["(A[1, 0])" in each for each in named] == [True] * is_named


@pytest.mark.parametrize(
    ("spec", "init"), [(COUNTS, None), (COUNTS, {"rate": [1, 5]}), (LAPSES, None), (LAPSES, {"a": 0})]
)
def test_restarts_are_as_many_as_asked_and_all_differ(rng, monkeypatch, spec, init):
    x, runners, enter = rng.normal(size=100), [], Race.enter
    monkeypatch.setattr(Race, "enter", lambda *given: runners.append(enter(*given)) or runners[-1])
    data = (
        {"y": rng.poisson(np.where(x > 0, 2, 30))} if spec is COUNTS else {"x": x, "y": rng.random(100) < 0.5}
    )
    assert model_of(spec).fit(data, init=init, restarts=7).starts == 7
    assert len({round(runner.result.history[0], 7) for runner in runners}) == 7


@pytest.mark.parametrize(("shape", "start"), [("exp(c)", 30), ("exp(-c)", -200)])
def test_a_plateau_on_a_log_scale(shape, start):
    y = np.random.default_rng(0).negative_binomial(2, 1 / 3, 200)
    model = model_of(f"""
data  y[n]: count
param a, c: real
for j in range(n):
    y[j] ~ NegativeBinomial(mean=exp(a), shape={shape})
""")
    best = maximum(lambda p: stats.nbinom.logpmf(y, np.exp(p[0]), special.expit(p[1])).sum(), [0.7, -0.7])
    assert model.fit({"y": y}, init={"a": 0, "c": start}).loglik == pytest.approx(best, abs=2e-3)


def test_a_component_that_starts_far_from_the_data():
    y = np.random.default_rng(0).poisson(np.repeat([2, 9], 100))
    fit = model_of(COUNTS).fit({"y": y}, init={"w": [0.5, 0.5], "rate": [5, 500]})
    best = maximum(
        lambda p: np.log(stats.poisson.pmf(y[:, None], p[1:]) @ special.expit([p[0], -p[0]])).sum(), [0, 2, 9]
    )
    assert fit.loglik == pytest.approx(best, abs=2e-3)
    assert len(fit.warnings) == 1 and "--init left a component empty" in fit.warnings[0]


def test_the_usual_starts_find_the_unit_of_a_latent_count():
    rng, counts = np.random.default_rng(0), np.arange(150)
    k = rng.poisson(60, 60)
    y = rng.normal(k / 10 + 2 * (k % 2), 0.5)
    model = model_of("""
data   y[n]: real
latent k[n]: count
param  m: positive
param  b: real
for j in range(n):
    k[j] ~ Poisson(m)
    y[j] ~ Normal(k[j] / 10 + b * (k[j] % 2), sd=0.5)
""")

    def loglik(p):
        densities = stats.norm.pdf(y[:, None], counts / 10 + p[1] * (counts % 2), 0.5)
        return np.log(densities @ stats.poisson.pmf(counts, p[0])).sum()

    assert model.fit({"y": y}).loglik == pytest.approx(maximum(loglik, [60, 2]), abs=2e-3)
