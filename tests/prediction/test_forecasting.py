"""Forecasts of chains that feed on their own observations, against recursions and enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import symem
from symem.simulation import continuation
from tests.engine.harness import parse
from tests.engine.spec_table import THOROUGH, read_specs

A = np.array([[0.9, 0.1], [0.3, 0.7]])
C, PHI, SIGMA2 = np.array([1.0, -2.0]), np.array([0.8, -0.5]), np.array([0.5, 2.0])
SEQUENCES = [[0.3, 1.0, -2.5, 0.4], [5.0], [-1.0, 0.0]]


@pytest.fixture(scope="module")
def switching():
    start = {"start": [0.2, 0.8], "A": A, "c": C, "phi": PHI, "sigma2": SIGMA2}
    return symem.load("switching_autoregression").fit(list(map(np.array, SEQUENCES)), init=start, max_iter=0)


def assert_within_errors(found, errors, expected):
    assert (np.abs(found - expected) <= 4 * errors + 1e-7).all()


def moments_ahead(x, steps):
    """The filter, and then the recursion of E[z = k], E[x; z = k] and E[x²; z = k]."""
    chance = np.array([0.2, 0.8])
    for before, now in zip(x, x[1:], strict=False):
        chance = chance @ A * stats.norm.pdf(now, C + PHI * before, np.sqrt(SIGMA2))
    chance /= chance.sum()
    first, second = chance * x[-1], chance * x[-1] ** 2
    for _ in range(steps):
        chance, first, second = chance @ A, first @ A, second @ A
        second = (C**2 + SIGMA2) * chance + 2 * C * PHI * first + PHI**2 * second
        first = C * chance + PHI * first
        yield chance, first.sum(), second.sum() - first.sum() ** 2


def test_a_switching_autoregression_follows_its_moment_recursion(switching, monkeypatch):
    monkeypatch.setattr(continuation, "ROWS_AT_ONCE", 50_000)
    ahead = switching.forecast(4)
    assert ahead.samples["x"].shape == (ahead.draws, 3, 4) == (10_000, 3, 4)
    for number, x in enumerate(SEQUENCES):
        chances, means, variances = map(np.array, zip(*moments_ahead(x, 4), strict=True))
        assert_allclose(ahead.probabilities["z"][number], chances)
        assert_within_errors(ahead.means["x"][number], ahead.errors.means["x"][number], means)
        assert_within_errors(ahead.variances["x"][number], ahead.errors.variances["x"][number], variances)
        assert_allclose(ahead.errors.means["x"][number], [0, *np.sqrt(variances[1:] / 10_000)], rtol=0.05)


def test_the_next_step_needs_no_draws_and_a_seed_fixes_the_rest(switching):
    assert switching.forecast().draws == 0
    first, again, other = (switching.forecast(2, draws=9, seed=seed).samples["x"] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).all()


def test_the_table_has_errors_and_quantiles(switching):
    ahead = switching.forecast(2, draws=100)
    table = ahead.table([0.5])
    assert list(table) == [
        "sequence", "step", "z_prob_0", "z_prob_1", "x_mean", "x_mean_mcse", "x_var", "x_var_mcse", "x_q0.5",
    ]  # fmt: skip
    assert_array_equal(table["x_mean"], ahead.means["x"].ravel())
    assert_array_equal(table["x_q0.5"], np.sort(ahead.samples["x"], 0)[49].ravel())


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"draws": 1}, "draws cannot be 1"),
        ({"steps": 10**6}, "past the limit"),
        ({"future": [1]}, "no covariates"),
    ],
)
def test_a_mistake_is_explained(switching, keywords, words):
    with pytest.raises(symem.SymemError, match=words):
        switching.forecast(**keywords)


TANGLED = """
data   x[T]: count
data   push[T]: real
latent kind, z[T], y[T]: binary
param  rate: positive
kind ~ Bernoulli(0.3)
for t in range(T):
    if t < 2:
        z[t] ~ Bernoulli(0.5)
        y[t] ~ Bernoulli(0.5)
    else:
        z[t] ~ Bernoulli(0.9 if z[t-2] == y[t-1] else 0.1)
        y[t] ~ Bernoulli(sigmoid(4*z[t-1] - x[t-1]))
        x[t] ~ Poisson(rate * (1 + kind + 2*z[t]) * exp(push[t] + t/9) / (1 + x[t-2]))
"""


def tangled_ahead(x, push):
    """P(z = 1), P(y = 1) and the mean of x at the next two steps, over all states and the next count."""
    length = len(x) + 2
    count, kind, *states = np.array(list(product(range(25), *[range(2)] * (1 + 2 * length)))).T
    z, y, x = states[:length], states[length:], [*x, count]
    joint = stats.bernoulli.pmf(kind, 0.3)
    for t in range(2, length):
        joint *= stats.bernoulli.pmf(z[t], np.where(z[t - 2] == y[t - 1], 0.9, 0.1))
        joint *= stats.bernoulli.pmf(y[t], special.expit(4 * z[t - 1] - x[t - 1]))
        rate = 0.8 * (1 + kind + 2 * z[t]) * np.exp(push[t] + t / 9) / (1 + x[t - 2])
        joint *= stats.poisson.pmf(x[t], rate) if t < len(x) else 1
    return np.array([z[-2:], y[-2:], [count, rate]]) @ joint / joint.sum()


def test_coupled_chains_of_second_order_under_a_latent_of_the_whole_sequence():
    table = pd.DataFrame({"who": list("ababa"), "x": [0, 1, 2, 0, 1], "push": [0, 0, 0, 0, -0.3]})
    fit = parse(TANGLED).fit(table, sequence="who", init={"rate": 0.8}, max_iter=0)
    ahead = fit.forecast(2, future={"push": [-0.2, 0.4]})
    for number, (_, rows) in enumerate(table.groupby("who")):
        *chances, means = tangled_ahead(list(rows["x"]), [*rows["push"], -0.2, 0.4])
        assert_within_errors(ahead.means["x"][number], ahead.errors.means["x"][number], means)
        for name, expected in zip("zy", chances, strict=True):
            errors = ahead.errors.probabilities[name][number, :, 1]
            assert_within_errors(ahead.probabilities[name][number, :, 1], errors, expected)
            assert_array_equal(errors == 0, [True, name == "z"])
            assert_allclose(ahead.samples[name][:, number].mean(0), expected, atol=0.02)
    with pytest.raises(symem.DataError, match="sequence 'b' is too short"):
        fit.forecast(1, table[:3], future={"push": [0]})


SPECS = read_specs("feedback")


@pytest.mark.parametrize("name", SPECS)
def test_two_steps_against_the_likelihood_of_every_continuation(name):
    sequences, model = [[1, 2], [3, 1, 2, 1]], parse(SPECS[name])
    fit = model.fit(list(map(np.array, sequences)), init={"r": 0.5}, max_iter=0)
    ahead = fit.forecast(2, draws=10_000)
    is_count = model.layout.variables["x"].domain.discrete
    values = np.arange(model.layout.truncated, 22) if is_count else np.arange(-12, 14, 0.5)
    pairs = np.array(list(product(values, repeat=2)))
    for number, x in enumerate(sequences):
        longer = np.hstack([np.tile(x, (len(pairs), 1)), pairs])
        chances = special.softmax(fit.score_samples(longer.ravel(), lengths=[len(x) + 2] * len(pairs)))
        means = chances @ pairs
        variances = chances @ (pairs - means) ** 2
        assert_within_errors(ahead.means["x"][number], ahead.errors.means["x"][number] + 1e-4, means)
        assert_within_errors(ahead.samples["x"][:, number].mean(0), np.sqrt(variances / 10_000), means)
        assert_allclose(ahead.samples["x"][:, number].var(0), variances, rtol=0.08)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x[t] ~ Poisson(r * t / T)", "depends on where a sequence ends"),
        *[("x[t] ~ Poisson(r + x[t - 1 - z[t]])", "one step that is known in advance")] * THOROUGH,
    ],
)
def test_what_has_no_forecast_is_refused(line, words):
    head = "data x[T]: count\nlatent z[T]: binary\nparam r: positive\n"
    head += "for t in range(T):\n    z[t] ~ Bernoulli(0.5)\n"
    fit = parse(f"{head}for t in range(2, T):\n    {line}").fit([1, 2, 3], init={"r": 1}, max_iter=0)
    with pytest.raises(symem.SpecError, match=words):
        fit.forecast(2)


STEPS = """
data   y[T]: real
latent z[T]: binary
param  p: probability
z ~ Bernoulli(p)
"""


@pytest.mark.parametrize(
    "loop",
    [
        "for t in range(1, T):\n    y[t-1] ~ Normal(z[t], var=1)",
        "for t in range(T - 1):\n    y[t] ~ Normal(z[t+1], var=1)",
    ],
)
def test_a_draw_behind_its_loop_has_no_forecast(loop):
    with pytest.raises(symem.SpecError, match="behind its loop"):
        parse(STEPS + loop).fit([0.0, 1.0, 9.0], init={"p": 0.5}, max_iter=0).forecast(2)


def test_a_loop_that_counts_from_one_has_a_forecast():
    loop = "for t in range(1, T + 1):\n    y[t-1] ~ Normal(z[t-1] + (t == 1), var=1)"
    fit = parse(STEPS + loop).fit([0.0, 1.0, 9.0], init={"p": 0.25}, max_iter=0)
    assert_allclose(fit.forecast(2).means["y"], [0.25, 0.25])


def test_an_observed_chain_that_chooses_a_truncated_branch():
    model = parse("""
data  wet[T]: binary
data  y[T]: nonnegative
param p[2]: probability
param s: positive
for t in range(1, T):
    wet[t] ~ Bernoulli(p[wet[t-1]])
    if wet[t]:
        y[t] ~ Exponential(rate=1 / s) given y[t] > 1
""")
    data = {"wet": [0, 1, 0, 1], "y": [0, 2.0, 0, 3.0]}
    found = model.fit(data, init={"p": [0.2, 0.7], "s": 2}, max_iter=0).forecast(2, seed=0)
    chance = np.array([0.7, 0.7 * 0.7 + 0.3 * 0.2])
    assert_allclose(found.probabilities["wet"][:, 1], chance, atol=0.02)
    assert_allclose(found.means["y"], chance * (1 + 2), atol=0.1)
