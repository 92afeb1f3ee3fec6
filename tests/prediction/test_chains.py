"""Posteriors, paths and forecasts of a chain, against the enumeration of all its paths."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symem
from symem.prediction import extension
from tests.engine.harness import parse

START, A, RATE = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([2.0, 6.0])
MIXED = pd.DataFrame({"who": list("babbaba"), "x": [1, 7, 5, 2, 3, 8, 4]})
SEQUENCES = {who: rows["x"] for who, rows in MIXED.groupby("who", sort=False)}


@pytest.fixture(scope="module")
def fit():
    start = {"start": START, "A": A, "rate": RATE}
    return symem.load("hmm_poisson").fit(MIXED, sequence="who", init=start, max_iter=0)


def enumerated(counts):
    """Every path, and its joint probability with the counts."""
    paths = np.array(list(product(range(2), repeat=len(counts))))
    emitted = stats.poisson.pmf(np.asarray(counts), RATE[paths]).prod(1)
    return paths, START[paths[:, 0]] * A[paths[:, :-1], paths[:, 1:]].prod(1) * emitted


def smoothed(counts):
    paths, joint = enumerated(counts)
    return np.column_stack([joint @ (paths == state) for state in range(2)]) / joint.sum()


@pytest.mark.parametrize("data", [None, MIXED])
def test_results_come_in_the_order_of_the_input(fit, data):
    table = fit.annotate(data)
    for number, counts in enumerate(SEQUENCES.values()):
        rows, (paths, joint) = counts.index, enumerated(counts)
        filtered = np.array([smoothed(counts[: step + 1])[-1] for step in range(len(counts))])
        np.testing.assert_allclose(fit.posterior("z", data)[rows], smoothed(counts))
        np.testing.assert_allclose(fit.posterior("z", data, filtered=True)[rows], filtered)
        np.testing.assert_array_equal(fit.predict(data)[rows], paths[joint.argmax()])
        assert fit.score_samples(data)[number] == pytest.approx(np.log(joint.sum()))
        np.testing.assert_array_equal(table["z"][rows], paths[joint.argmax()])
        np.testing.assert_allclose(table["z_filtered_prob_1"][rows], filtered[:, 1])
        np.testing.assert_allclose(table["sequence_loglik"][rows], np.log(joint.sum()))


def states_ahead(steps):
    return np.array([smoothed(counts)[-1] for counts in SEQUENCES.values()]) @ np.linalg.matrix_power(
        A, steps
    )


def test_a_forecast_carries_the_last_state_forward(fit):
    expected = np.stack([states_ahead(steps) for steps in (1, 2, 3)], axis=1)
    ahead = fit.forecast(3)
    np.testing.assert_allclose(ahead.probabilities["z"], expected)
    np.testing.assert_allclose(ahead.means["x"], expected @ RATE)
    np.testing.assert_allclose(fit.forecast(3, SEQUENCES["a"].to_numpy()).probabilities["z"], expected[1])


@pytest.mark.parametrize("ahead", [1, 3])
def test_the_predictive_density_is_a_mixture_over_the_coming_state(fit, ahead, monkeypatch):
    monkeypatch.setattr(extension, "ROWS_AT_ONCE", 20)
    expected = states_ahead(ahead) @ stats.poisson.pmf(np.arange(5), RATE[:, None])
    np.testing.assert_allclose(np.exp(fit.score_next(np.arange(5), ahead=ahead)), expected)


def test_a_random_walk_spreads_out(example_fit):
    walk = example_fit("local_level")
    level, ahead = walk.posterior("level"), walk.forecast(4)
    np.testing.assert_allclose(ahead.means["level"], level.means[-1])
    np.testing.assert_allclose(
        ahead.variances["level"], level.variances[-1] + walk.params["q"] * np.arange(1, 5)
    )
    np.testing.assert_allclose(ahead.variances["x"], ahead.variances["level"] + walk.params["r"])


def test_samples_of_a_gaussian_chain_have_its_exact_moments(example_fit):
    walk = example_fit("local_level")
    ahead = walk.forecast(2, draws=20_000)
    assert walk.forecast(2).draws == 0 and not ahead.errors.means["x"].any()
    first, second = ahead.variances["level"]
    np.testing.assert_allclose(ahead.samples["x"].mean(0), ahead.means["x"], atol=4 * np.sqrt(second / 1e3))
    np.testing.assert_allclose(np.cov(ahead.samples["level"].T), [[first, first], [first, second]], rtol=0.04)


def test_a_forecast_asks_for_the_covariates_that_it_needs():
    model = parse(symem.load("local_level").text.replace("t-1],", "t-1] + push[t],") + "data push[T]: real")
    start = {"start": 0, "q": 1, "r": 1}
    pushed = model.fit({"x": [0.0, 1.0, 3.0], "push": [0, 1, 1]}, init=start, max_iter=0)
    ahead = pushed.forecast(2, future={"push": [10, 20]})
    np.testing.assert_allclose(ahead.means["level"], pushed.predict()[-1] + [10, 30])
    with pytest.raises(symem.DataError, match="covariate push"):
        pushed.forecast(2)
    panel = pd.DataFrame({"who": list("aabb"), "x": [0.0, 1, 0, 1], "push": 0})
    future = pd.DataFrame({"who": list("ba"), "push": [10, 0]})
    a, b = pushed.forecast(1, panel, sequence="who", future=future).means["level"]
    assert b - a == pytest.approx(10)


def test_only_a_chain_has_a_forecast(fit, example_fit):
    with pytest.raises(symem.SymemError, match="only a chain"):
        example_fit("gmm").forecast()
    with pytest.raises(symem.SymemError, match="steps cannot be 0"):
        fit.forecast(0)


def test_a_size_that_only_counts_a_lag():
    model = parse("""
size  season
data  y[T]: real
param a: real
for t in range(season, T):
    y[t] ~ Normal(a * y[t - season], var=1)
""")
    y = np.random.default_rng(0).normal(size=40)
    assert model.fit(y, sizes={"season": 3}).params["a"] == pytest.approx(y[3:] @ y[:-3] / (y[:-3] @ y[:-3]))
    with pytest.raises(symem.SymemError, match="nothing fixes the size season"):
        model.fit(y)
