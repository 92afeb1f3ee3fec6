"""Whole searches on derived models, against the truth that made the data or a direct maximisation."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from symem.backends.loading import load_fitter
from symem.data.dataset import Dataset
from symem.errors import DataError, NoFitError, SymemError
from symem.fitting.options import Options
from symem.fitting.search import search
from symem.fitting.structure import plain_blocks
from symem.pipeline import derive, generate
from tests.engine.harness import parse

MIXTURE = """
data   x[n]: real
size   K = 2
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K]: real
param  v[K]: positive
for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ Normal(mu[z[j]], var=v[z[j]])
"""
MULTINORMAL = """
data  x[n, d]: real
param mu[d]: real
param Sigma: covariance(d)
for j in range(n):
    x[j] ~ MvNormal(mu, Sigma)
"""
CHAIN = """
data   x[n]: real
size   K = 2
latent z[n]: category(K)
param  start, A[K]: simplex(K)
param  mu[K]: real
param  v: positive
z[0] ~ Categorical(start)
for t in range(1, n):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(n):
    x[t] ~ Normal(mu[z[t]], var=v)
"""
RANDOM_INTERCEPT = """
data   x[n]: real
data   group[n]: category(G)
latent u[G]: real
param  mu: real
param  between, within: positive
for g in range(G):
    u[g] ~ Normal(0, var=between)
for j in range(n):
    x[j] ~ Normal(mu + u[group[j]], var=within)
"""
COUNTS = """
data  x[n]: count
param p: probability
for j in range(n):
    x[j] ~ Binomial(5, p)
"""


@cache
def module_of(spec):
    return load_fitter(generate(derive(spec, "<test>", check=False)))


def fit(spec, x, sizes=None, weights=None, columns=None, more=None, **options):
    module, arrays = module_of(spec), {"x": np.asarray(x, dtype=float), **(more or {})}
    sizes = {**module.layout.defaults, **dict(zip("nd", np.shape(x), strict=False)), **(sizes or {})}
    dataset = Dataset(
        arrays, sizes, weights, columns=columns or {}, row_size="n", row_axes=dict.fromkeys(arrays, 0)
    )
    for option in {"init", "fixed"} & set(options):
        options[option] = {name: np.array(value, dtype=float) for name, value in options[option].items()}
    return search(module, dataset, Options(**options), lambda part: plain_blocks(module, part))


def clusters(centres, n=240, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice(centres, n) + rng.normal(size=n)


def assert_same_fit(found, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(found.result.params[name], value, rtol=2e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_is_unchanged_by_row_order_units_and_weights(seed):
    rng = np.random.default_rng(seed)
    values, weights = clusters([1, 4, 9], 90, seed), rng.integers(1, 4, 90)
    x, options = np.repeat(values, weights), {"sizes": {"K": 3}, "restarts": 4}
    params = fit(MIXTURE, x, **options).result.params
    assert_same_fit(fit(MIXTURE, rng.permutation(x), **options), params)
    assert_same_fit(fit(MIXTURE, values, weights=weights.astype(float), **options), params)
    scale = 10 ** rng.uniform(-9, 9)
    rescaled = {"w": params["w"], "mu": (params["mu"] + 1e6) * scale, "v": params["v"] * scale**2}
    assert_same_fit(fit(MIXTURE, (x + 1e6) * scale, **options), rescaled)


def test_many_components_are_all_found_and_sorted():
    centres = 8.0 * np.arange(7)
    found = fit(MIXTURE, clusters(centres, 500), {"K": 7})
    np.testing.assert_allclose(found.result.params["mu"], centres, atol=0.5)
    assert found.n_params == 20 and 1 < found.reached <= found.starts
    assert len(found.warnings) == bool(found.dropped)


def test_large_data_is_raced_on_a_sample_and_finished_on_all():
    x = clusters([0, 4], 20_000)
    found = fit(MIXTURE, x)
    direct = fit(MIXTURE, x, init={"w": [0.5, 0.5], "mu": [0, 4], "v": [1, 1]}, tol=1e-13)
    assert found.result.loglik == pytest.approx(direct.result.loglik, abs=0.01)


@pytest.mark.parametrize("given", [{"init": {"mu": [6, 0]}}, {"fixed": {"mu": [6, np.nan]}}])
def test_given_values_pin_the_labels_and_shape_the_rest(given):
    found = fit(MIXTURE, clusters([0, 0, 0, 6]), restarts=3, **given)
    np.testing.assert_allclose(found.result.params["w"], [0.25, 0.75], atol=0.08)


def test_known_labels_pin_the_components():
    x = clusters([0, 6])
    known = np.where(np.arange(len(x)) < 8, x < 3, -1)
    np.testing.assert_allclose(
        fit(MIXTURE, x, more={"z": known}, restarts=2).result.params["mu"], [6, 0], atol=0.4
    )


def test_a_spike_on_a_few_close_rows_does_not_win():
    x = np.concatenate([clusters([0, 2.6], 150), 1.3 + 1e-7 * np.arange(3), np.full(2, 6.5)])
    assert fit(MIXTURE, x).result.params["v"].min() > 0.1


def test_a_small_cluster_far_away_is_no_spike():
    x = np.concatenate([clusters([0, 5]), [60, 61, 61.5]])
    np.testing.assert_allclose(
        fit(MIXTURE, x, {"K": 3}, restarts=8).result.params["mu"], [0, 5, 60.8], atol=0.4
    )


def pasted(spec, error):
    return spec + error.value.remedy.partition("spec:\n")[2] + "\n"


def test_the_prior_that_a_collapse_suggests_mends_the_spec():
    x = 1e-5 * np.repeat([1.0, 2.0], 20)
    with pytest.raises(NoFitError, match=r"collapsed.*v\[\d\] shrinks") as error:
        fit(MIXTURE, x, restarts=2)
    np.testing.assert_allclose(fit(pasted(MIXTURE, error), x, restarts=2).result.params["mu"], [1e-5, 2e-5])


@pytest.mark.parametrize(
    ("mix", "says"), [([0, 0], "c is constant"), ([1, 1], "c is an exact linear function of a, b")]
)
def test_degenerate_columns_are_named(mix, says):
    x = np.random.default_rng(0).normal(size=(50, 2))
    x = np.column_stack([x, 0.1 + x @ mix])
    with pytest.raises(NoFitError, match=says) as error:
        fit(MULTINORMAL, x, columns={"x": ("a", "b", "c")})
    assert fit(pasted(MULTINORMAL, error), x).result.converged


def test_an_unbounded_prior_is_reported_as_that():
    with pytest.raises(NoFitError, match="prior"):
        fit(COUNTS + "p ~ Beta(0.5, 0.5)\n", np.zeros(9))


def test_an_impossible_row_is_placed():
    with pytest.raises(DataError, match=r"row 2 .* impossible"):
        fit(COUNTS, [1, 2, 7, 3])


def test_an_empty_component_is_named():
    found = fit(MIXTURE, clusters([0]), init={"w": [0.5, 0.5], "mu": [0, 1e6], "v": [1, 1]}, max_iter=100)
    assert found.warnings[0].startswith("Component 1 of z is empty")


def test_a_cap_is_not_convergence():
    found = fit(MIXTURE, clusters([0, 2]), max_iter=2, accelerate=False, restarts=2)
    assert found.result.n_iter == 2 and "did not converge" in found.warnings[0]


def test_a_state_that_is_never_left_keeps_its_row():
    init = {"start": [0.5, 0.5], "A": [[0.9, 0.1], [0.3, 0.7]], "mu": [0, 100], "v": 1}
    found = fit(CHAIN, [*clusters([0], 30), 100], init=init)
    assert "State 1 of z is never left" in found.warnings[0]
    np.testing.assert_allclose(found.result.params["A"][1], [0.3, 0.7])


def test_a_chain_is_found_from_no_start():
    rng = np.random.default_rng(0)
    found = fit(CHAIN, 2.0 * (np.cumsum(rng.random(400) < 0.05) % 2) + rng.normal(size=400), restarts=4)
    np.testing.assert_allclose(found.result.params["mu"], [0, 2], atol=0.25)
    assert np.diag(found.result.params["A"]).min() > 0.9


@pytest.mark.parametrize(("scale", "effect"), [(1e-6, 2), (1e6, 2), (1, 0)])
def test_variance_components_match_the_analysis_of_variance(scale, effect):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(30, 5))
    x = scale * (7 + effect * rng.normal(size=(30, 1)) + noise - 0.5 * noise.mean(axis=1, keepdims=True))
    found = fit(RANDOM_INTERCEPT, x.ravel(), {"G": 30}, more={"group": np.repeat(np.arange(30), 5)})
    within = x.var(axis=1, ddof=1).mean() if effect else x.var()
    between = x.mean(axis=1).var() - within / 5 if effect else 0
    best = stats.multivariate_normal(np.full(5, x.mean()), between + within * np.eye(5)).logpdf(x).sum()
    assert found.result.converged and found.result.loglik == pytest.approx(best, abs=0.01)


def test_a_fit_too_large_for_memory_is_refused():
    with pytest.raises(DataError, match="GB of memory"):
        fit(CHAIN, clusters([0]), {"K": 10**7})


@pytest.mark.parametrize(
    "bad", [{"max_iter": -1}, {"tol": np.nan}, {"stop": "soon"}, {"restarts": 1.5}, {"seed": -1}]
)
def test_bad_options_are_refused(bad):
    with pytest.raises(SymemError):
        Options(**bad)


def test_counts_that_share_one_are_summed_inside_it():
    """The bivariate Poisson distribution."""
    text = """
data   x[n], y[n]: count
latent c[n], a[n], b[n]: count
param  rate[3]: positive
for i in range(n):
    a[i] ~ Poisson(rate[0])
    b[i] ~ Poisson(rate[1])
    c[i] ~ Poisson(rate[2])
    x[i] ~ Point(a[i] + c[i])
    y[i] ~ Point(b[i] + c[i])
"""
    (x, y), c = np.array([[0, 3, 2, 5], [1, 2, 2, 7]]), np.arange(8)[:, None]
    fit = parse(text).fit({"x": x, "y": y}, init={"rate": [1, 2, 0.5]}, max_iter=0)
    masses = stats.poisson.pmf(x - c, 1) * stats.poisson.pmf(y - c, 2) * stats.poisson.pmf(c, 0.5)
    assert fit.loglik == pytest.approx(np.log(masses.sum(0)).sum())
