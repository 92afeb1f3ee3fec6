import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem.prediction import residuals
from tests.bundled import bundled_model
from tests.engine.harness import parse

HMM = {"start": [0.3, 0.7], "A": [[0.9, 0.1], [0.2, 0.8]], "mu": [[0.0], [3.0]], "Sigma": [[[1.0]], [[0.25]]]}
ZERO_OR_GAMMA = """
data y[n]: nonnegative
latent z[n]: binary
param p: probability
param k: positive
for j in range(n):
    z[j] ~ Bernoulli(p)
    if z[j]:
        y[j] ~ Point(0)
    else:
        y[j] ~ Exponential(scale=k)
"""
SECOND_ORDER = """
data y[T]: binary
latent z[T]: binary
param a[2, 2], b[2]: probability
for t in range(T):
    if t < 2:
        z[t] ~ Bernoulli(0.5)
    else:
        z[t] ~ Bernoulli(a[z[t-2], z[t-1]])
    y[t] ~ Bernoulli(b[z[t]])
"""


def held(model, data, params, **options):
    model = bundled_model(model) if isinstance(model, str) else model
    return model.fit(data, fixed=params, **options)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e6, 1e-2)])
def test_a_mixture_has_its_own_distribution_function_far_into_the_tails(offset, unit):
    x, means, sds = np.array([-12, -1, 0.3, 20, 49, 50, 55, np.nan]), np.array([0, 50]), np.array([1, 0.5])
    params = {"w": [0.3, 0.7], "mu": offset + unit * means, "sigma2": (unit * sds) ** 2}
    below, above = (tail(x[:, None], means, sds) @ [0.3, 0.7] for tail in (stats.norm.cdf, stats.norm.sf))
    expected = np.where(below < 0.5, stats.norm.ppf(below), stats.norm.isf(above))
    assert_allclose(held("gmm_1d", offset + unit * x, params).residuals("x"), expected, atol=1e-4)


def test_a_density_of_no_known_form_is_integrated():
    x = np.array([1e-6, 0.5, 3, 14, 40])
    fit = held("gamma_mixture", x, {"w": [0.4, 0.6], "alpha": [0.7, 30], "beta": [1, 2]})
    above = stats.gamma.sf(x[:, None], [0.7, 30], scale=[1, 0.5]) @ [0.4, 0.6]
    assert_allclose(fit.residuals(), stats.norm.isf(above), atol=1e-4)


def test_narrow_peaks_and_kinks_are_not_missed():
    rng, means = np.random.default_rng(0), np.array([1.0, 30, 200])
    x = rng.gamma(1e4, rng.choice(means, 200) / 1e4)
    params = {"w": np.full(3, 1 / 3), "alpha": np.full(3, 1e4), "beta": 1e4 / means}
    below = stats.gamma.cdf(x[:, None], 1e4, scale=means / 1e4).mean(1)
    assert_allclose(held("gamma_mixture", x, params).residuals(), stats.norm.ppf(below), atol=1e-5)
    fit = bundled_model("laplace").fit(x := rng.laplace(size=200), restarts=1)
    assert_allclose(fit.residuals(), stats.norm.ppf(stats.laplace.cdf(x, *fit.params.values())), atol=1e-5)


def test_a_chain_is_judged_one_step_ahead_in_the_order_of_the_input():
    x, sequence = np.random.default_rng(0).normal(1.5, 1.5, 40), np.arange(40) % 2
    x[6], expected = np.nan, np.empty(40)
    for rows in (range(0, 40, 2), range(1, 40, 2)):
        chances = np.array(HMM["start"])
        for row in rows:
            expected[row] = stats.norm.ppf(chances @ stats.norm.cdf(x[row], [0, 3], [1, 0.5]))
            chances = chances * np.nan_to_num(stats.norm.pdf(x[row], [0, 3], [1, 0.5]), nan=1)
            chances = chances @ HMM["A"] / chances.sum()
    assert_allclose(
        held("hmm_gaussian", x[:, None], HMM, sequence=sequence).residuals()[:, 0], expected, atol=1e-5
    )


@pytest.mark.parametrize("usual_rows", [10**6, 1000])
def test_a_gaussian_chain_gives_its_innovations(example_fit, monkeypatch, usual_rows):
    monkeypatch.setattr(residuals, "USUAL_ROWS", usual_rows)
    fit = example_fit("local_level")
    (name,), (level,) = fit.model.layout.observed, fit.model.layout.of_role("latent")
    y, (means, variances) = fit.dataset.arrays[name], fit.posterior(level, filtered=True)
    expected = (y[1:] - means[:-1]) / np.sqrt(variances[:-1] + fit.params["q"] + fit.params["r"])
    assert_allclose(fit.residuals()[1:], expected, atol=1e-6)


def test_the_rows_of_a_group_are_whitened():
    rng = np.random.default_rng(0)
    group, y = rng.integers(0, 4, 25), rng.normal(size=25)
    fit = held("random_intercept", {"y": y, "group": group}, {"mu": 0.5, "between": 2, "within": 0.7})
    root = np.linalg.cholesky(2 * (group[:, None] == group) + 0.7 * np.eye(25))
    assert_allclose(fit.residuals("y"), np.linalg.solve(root, y - 0.5), atol=1e-7)


def test_point_masses_and_counts_are_spread_over_their_step():
    y = np.r_[np.zeros(300), 0.5, 4]
    found = stats.norm.cdf(held(parse(ZERO_OR_GAMMA), y, {"p": 0.4, "k": 2}).residuals())
    assert_allclose(found[-2:], 0.4 + 0.6 * stats.expon.cdf(y[-2:], scale=2), atol=1e-6)
    assert stats.kstest(found[:-2] / 0.4, "uniform").pvalue > 0.01
    counts, rates = np.array([0, 3, 700, 4900, 5100]), [2, 5000]
    fit = held("poisson_mixture", counts, {"w": [0.5, 0.5], "rate": rates})
    low, high = (stats.poisson.cdf(counts[:, None] - step, rates).mean(1) for step in (1, 0))
    found = stats.norm.cdf(fit.residuals(seed=1))
    assert ((low - 1e-7 < found) & (found < high + 1e-7)).all()
    assert fit.residuals(seed=1)[0] == fit.residuals(seed=1)[0] != fit.residuals(seed=2)[0]


def test_they_are_standard_normal_under_the_true_model_only():
    mixture = bundled_model("poisson_mixture")
    data = mixture.simulate({"w": [0.5, 0.5], "rate": [2, 7]}, n=1000, seed=1).data
    right, wrong = (mixture.fit(data, sizes={"K": k}, restarts=1).residuals() for k in (2, 1))
    assert stats.kstest(right, "norm").pvalue > 0.05 and stats.kstest(wrong, "norm").pvalue < 1e-6


def test_the_default_seed_does_not_repeat_that_of_a_simulation():
    model = parse(ZERO_OR_GAMMA)
    fit = held(model, model.simulate({"p": 0.4, "k": 2}, n=500).data, {"p": 0.4, "k": 2})
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01


def test_a_chain_of_second_order_leaves_no_dependence():
    model, truth = parse(SECOND_ORDER), {"a": [[0.95, 0.95], [0.05, 0.05]], "b": [0.05, 0.95]}
    data = model.simulate(truth, lengths=[20] * 50, seed=1).data
    right, wrong = (
        held(model, data, truth | more, lengths=[20] * 50).residuals()
        for more in ({}, {"a": np.full((2, 2), 0.5)})
    )
    assert stats.kstest(right, "norm").pvalue > 0.05
    assert abs(np.corrcoef(right[2:], right[:-2])[0, 1]) < 0.1 < -np.corrcoef(wrong[2:], wrong[:-2])[0, 1]


def test_a_censored_time_lies_beyond_its_censoring():
    rng = np.random.default_rng(0)
    life, ends = np.where(rng.random(600) < 0.7, rng.exponential(2, 600), np.inf), rng.uniform(0, 9, 600)
    t, died = np.minimum(life, ends), life < ends
    data = {"t": t, "died": died}
    found = held("cure_model", data, {"p": 0.7, "rate": 0.5}).residuals()
    least = stats.norm.ppf(0.7 * stats.expon.cdf(t, scale=2))
    assert_allclose(found[died], least[died], atol=1e-6)
    assert (found[~died] > least[~died]).all() and stats.kstest(found, "norm").pvalue > 0.05
    assert stats.kstest(bundled_model("censored_exponential").fit(data).residuals(), "norm").pvalue < 0.01


def test_a_value_in_an_interval_is_spread_over_it():
    low = np.floor(np.random.default_rng(0).normal(3, 2, 500))
    low, high = np.where(low < 0, -np.inf, low), np.maximum(low + 1, 0)
    found = 3 + 2 * held("grouped_normal", {"lo": low, "hi": high}, {"mu": 3, "sigma2": 4}).residuals("hi")
    assert ((low < found) & (found < high)).all() and stats.kstest(found, "norm", (3, 2)).pvalue > 0.05


def test_refusals_and_the_picture(example_fit):
    with pytest.raises(symem.SymemError, match="z has no distribution in each row"):
        example_fit("gmm_1d").residuals("z")
    fit = example_fit("random_intercept")
    points = fit.plot("residuals").axes[0].collections[-1].get_offsets()
    assert_allclose(points[:, 1], np.sort(fit.residuals()))


def test_angles_that_run_over_several_turns_about_a_known_direction():
    model = parse(
        "data e[n], t[n]: real\nparam k: positive\nfor i in range(n):\n    e[i] ~ VonMises(t[i], k)\n"
    )
    e = np.array([-2.5, 0.3, 1, 5, 9])
    found = model.fit({"e": e, "t": np.zeros(5)}, init={"k": 1.5}, max_iter=0).residuals()
    wrapped = e[0] + (e - e[0]) % (2 * np.pi)
    chances = stats.vonmises.cdf(wrapped[1:], 1.5) - stats.vonmises.cdf(e[0], 1.5)
    assert_allclose(stats.norm.cdf(found[1:]), chances, atol=1e-4)
