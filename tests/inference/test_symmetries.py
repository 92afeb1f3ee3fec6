"""Of the estimates with equal likelihood, a fit reports one by rule, and its bootstrap keeps to that one."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from symem.data.dataset import Dataset
from symem.fitting.ordering import in_canonical_form
from symem.fitting.structure import plain_blocks
from symem.fitting.symmetries.invariance import Invariance
from symem.inference.alignment import aligned
from symem.runtime.em.driver import run_em

RATERS = """
data y[n, R]: category(K)
latent z[n]: category(K)
param w, confusion[R, K]: simplex(K)
for j in range(n):
    z[j] ~ Categorical(w)
    for r in range(R):
        y[j, r] ~ Categorical(confusion[r, z[j]])
"""
TESTS = """
data y[n, R]: binary
latent sick[n]: binary
param prevalence, se[R], sp[R]: probability
for j in range(n):
    sick[j] ~ Bernoulli(prevalence)
    for r in range(R):
        y[j, r] ~ Bernoulli(se[r] if sick[j] else 1 - sp[r])
"""
MISREAD = """
data y[T]: category("well", "ill", "unread")
latent z[T]: category("ill", "well")
param start, A[2]: simplex(2)
param B[2]: simplex(3)
z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    y[t] ~ Categorical(B[z[t]])
"""
DIFFICULTY = """
data x[n, d]: binary
latent theta[n]: real
param a[d], b[d]: real
for j in range(n):
    theta[j] ~ Normal(0, var=1)
    for i in range(d):
        x[j, i] ~ Bernoulli(sigmoid(a[i] * (theta[j] - b[i])))
"""
CORRELATED = """
data x[n, 6]: real
latent f[n, 2]: real
param loading[6]: real
param psi: positive
param R: covariance(2)
fix R[0, 0] = 1
fix R[1, 1] = 1
let factor_of = [0, 0, 0, 1, 1, 1]
for j in range(n):
    f[j] ~ MvNormal(0, R)
    for i in range(6):
        x[j, i] ~ Normal(loading[i] * f[j, factor_of[i]], var=psi)
"""
RHYTHM = """
data hour[n], y[n]: real
param peak: real
param height, v: positive
for j in range(n):
    y[j] ~ Normal(height * cos(2 * PI * (hour[j] - peak) / 24), var=v)
"""
AXIAL = """
distribution Axial(x: real | mean: real, kappa: positive):
    period PI
    logdensity 2 * kappa * cos(x - mean)**2 - kappa - log(PI * besseli(0, kappa))
data x[n]: real
param mu: real
param kappa: positive
for j in range(n):
    x[j] ~ Axial(mu, kappa)
"""


def as_result(model, data, params, fixed=None):
    """The model on the data, and a result that holds `params` as they are."""
    params = {name: np.array(values, float) for name, values in params.items()}
    sizes = model.fitter.prepare(data, params).sizes
    dataset = Dataset(data, sizes, row_size=model.layout.rows, row_axes=dict.fromkeys(data, 0))
    problem = model.fitter.em_problem(plain_blocks(model.fitter, dataset), fixed)
    return Invariance(model.fitter, dataset, problem), run_em(problem, params, max_iter=0)


def reported(model, data, params, fixed=None):
    invariance, result = as_result(model, data, params, fixed)
    with np.errstate(all="ignore"):
        return in_canonical_form(
            invariance, result, lambda task: [task(model.fitter, invariance.dataset)], None
        ).params


def nearest(model, data, params, reference, fixed=None):
    invariance, result = as_result(model, data, params, fixed)
    with np.errstate(all="ignore"):
        return aligned(invariance, replace(result, outcome="converged"), reference)


def assert_same(found, expected):
    for name, values in expected.items():
        assert_allclose(found[name], values, atol=1e-12, err_msg=name)


def ratings(rng, shares, rows, raters=4):
    truth = rng.choice(len(shares), rows, p=shares)
    wrong = rng.integers(len(shares), size=(rows, raters))
    return np.where(rng.random((rows, raters)) < 0.8, truth[:, None], wrong), truth


def test_classes_take_the_labels_that_raters_give_them(model, rng):
    y, truth = ratings(rng, [0.5, 0.2, 0.3], 300)
    patterns, counts = np.unique(y, axis=0, return_counts=True)
    fit = model(RATERS).fit(np.array(["cat", "dog", "fox"])[patterns], weights=counts, restarts=3)
    assert_allclose(fit.params["w"], np.bincount(truth) / 300, atol=0.03)


def test_many_classes_are_matched_at_once(model, rng):
    shares, order = rng.dirichlet(np.full(25, 20.0)), rng.permutation(25)
    confusion = np.tile(0.8 * np.eye(25) + 0.2 / 25, (4, 1, 1))
    shuffled = {"w": shares[order], "confusion": confusion[:, order]}
    found = reported(model(RATERS), {"y": ratings(rng, shares, 1000)[0]}, shuffled)
    assert_same(found, {"w": shares, "confusion": confusion})


def test_classes_that_are_not_held_are_still_matched(model, rng):
    shares, confusion = np.array([0.1, 0.2, 0.3, 0.4]), np.tile(0.8 * np.eye(4) + 0.05, (4, 1, 1))
    shuffled = {"w": shares[[3, 2, 1, 0]], "confusion": confusion[:, [3, 2, 1, 0]]}
    found = reported(
        model(RATERS), {"y": ratings(rng, shares, 300)[0]}, shuffled, {"w": [0.4, *[np.nan] * 3]}
    )
    assert_same(found, {"w": [0.4, 0.2, 0.3, 0.1]})


def test_a_full_start_keeps_its_order(model, rng):
    y, truth = ratings(rng, [0.7, 0.3], 200)
    start = {"w": [0.5, 0.5], "confusion": np.tile([[0.2, 0.8], [0.8, 0.2]], (4, 1, 1))}
    assert_allclose(model(RATERS).fit(y, init=start).params["w"][0], truth.mean(), atol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_positive_test_means_sick(model, seed):
    y, truth = ratings(np.random.default_rng(seed), [0.7, 0.3], 400)
    found = model(TESTS).fit(y, restarts=2, seed=seed).params
    assert_allclose(found["prevalence"], truth.mean(), atol=0.03)
    assert_allclose(found["se"], y[truth == 1].mean(0), atol=0.05)
    assert_allclose(found["sp"], 1 - y[truth == 0].mean(0), atol=0.05)


def test_a_held_value_outranks_agreement(model, rng):
    y, truth = ratings(rng, [0.7, 0.3], 400)
    fit = model(TESTS).fit(y, fixed={"prevalence": 0.7}, restarts=6)
    assert_allclose(fit.params["se"], y[truth == 0].mean(0), atol=0.05)


def test_listed_labels_are_matched_by_name(model, rng):
    well = np.repeat(rng.random(40) < 0.7, 10)
    y = np.where(rng.random(400) < 0.1, 2, well ^ (rng.random(400) < 0.9))
    right = {"start": [0.3, 0.7], "A": [[0.8, 0.2], [0.1, 0.9]], "B": [[0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]}
    swapped = {"start": [0.7, 0.3], "A": [[0.9, 0.1], [0.2, 0.8]], "B": right["B"][::-1]}
    assert_same(reported(model(MISREAD), {"y": y}, swapped), right)


def test_difficulties_change_sign_with_the_slopes(model, rng):
    a, b = np.array([1.0, 2, -3, 0.5]), np.array([-1, 0, 1, 0.5])
    x = 1.0 * (rng.random((50, 4)) < special.expit(a * (rng.normal(size=(50, 1)) - b)))
    assert_same(reported(model(DIFFICULTY), {"x": x}, {"a": -a, "b": -b}), {"a": a, "b": b})
    held = {"b": [1, np.nan, np.nan, np.nan]}
    assert_same(reported(model(DIFFICULTY), {"x": x}, {"a": -a, "b": -b}, held), {"a": -a, "b": -b})
    reference = {"a": -1.1 * a, "b": -b}
    assert_same(nearest(model(DIFFICULTY), {"x": x}, {"a": a, "b": b}, reference), {"a": -a, "b": -b})


def test_a_correlation_changes_sign_with_one_factor(model, rng):
    loading = np.array([1, 1, -2, 1, 1, 1.0])
    f = rng.multivariate_normal([0, 0], [[1, -0.5], [-0.5, 1]], 1000)
    x = loading * np.repeat(f, 3, axis=1) + 0.5 * rng.normal(size=(1000, 6))
    fit = model(CORRELATED).fit(x, restarts=2)
    assert_allclose(fit.params["loading"], loading, atol=0.15)
    assert_allclose(fit.params["R"][0, 1], -0.5, atol=0.08)
    mirrored = fit.params | {"loading": loading * np.repeat([1, -1], 3), "R": [[1, 0.5], [0.5, 1]]}
    assert_same(
        reported(model(CORRELATED), {"x": x}, mirrored), {"loading": loading, "R": [[1, -0.5], [-0.5, 1]]}
    )


def test_a_state_changes_sign_in_its_row_and_its_column(model, rng):
    A, C, Q = np.array([[0.5, 0.2], [-0.1, 0.7]]), rng.uniform(1, 2, (3, 2)), np.array([[1, 0.3], [0.3, 1]])
    flip, y = np.diag([-1, 1]), {"y": rng.normal(size=(30, 3))}
    mirrored = {"A": flip @ A @ flip, "C": C @ flip, "Q": flip @ Q @ flip, "R": np.eye(3)}
    assert_same(reported(model("linear_dynamical_system"), y, mirrored), {"A": A, "C": C, "Q": Q})


def test_each_component_has_signs_of_its_own(model, rng):
    W = rng.uniform(1, 2, (2, 3, 2))
    rest = {"w": [0.4, 0.6], "mu": [[0, 0, 0], [5, 5, 5]], "psi": [1, 1, 1]}
    mirrored, x = rest | {"W": W * [[[1, -1]], [[-1, 1]]]}, {"x": rng.normal(2, 3, size=(40, 3))}
    assert_same(reported(model("factor_analyser_mixture"), x, mirrored), {"W": W})


@pytest.mark.parametrize(("first", "peak"), [(0, 20), (-12, -4)])
def test_a_phase_lies_in_the_turn_of_its_data(model, rng, first, peak):
    hour = first + np.arange(48) / 2
    y = 3 * np.cos(2 * np.pi * (hour - 20) / 24) + 0.1 * rng.normal(size=48)
    fit = model(RHYTHM).fit({"hour": hour, "y": y}, init={"peak": 93, "height": 2, "v": 1})
    assert_allclose(fit.params["peak"], peak, atol=0.1)


def test_an_axis_repeats_after_half_a_turn(model, rng):
    x = rng.vonmises(5.0, 4, 100) / 2 % np.pi
    assert_same(reported(model(AXIAL), {"x": x}, {"mu": 2.5 + 3 * np.pi, "kappa": 4}), {"mu": 2.5})


def test_the_bootstrap_of_an_angle_crosses_the_cut(model, rng):
    x = rng.vonmises(0, 4, 100)
    x = (x - stats.circmean(x) + 2 * np.pi - 0.01) % (2 * np.pi) - np.pi
    fit = model("von_mises_mixture").fit(x, sizes={"K": 1}, restarts=1)
    kappa = fit.params["kappa"]
    expected = 1 / np.sqrt(100 * kappa * special.i1(kappa) / special.i0(kappa))
    assert_allclose(fit.bootstrap(30, seed=0).stderr["mu"], expected, rtol=0.4)


def test_the_bootstrap_keeps_components_that_differ_in_one_coordinate(model, rng):
    x = (rng.normal(size=(3, 50, 4)) + [[[0, 0, 0, 0]], [[0, 0, 0, 8]], [[0, 0, 0, 16]]]).reshape(150, 4)
    units = np.array([1e6, 1, 1, 1e-6])
    start = {"mu": units * x.reshape(3, 50, 4).mean(1), "sigma2": np.tile(units**2, (3, 1)), "w": [1 / 3] * 3}
    errors = model("gmm_diag").fit(x * units, init=start).bootstrap(25, seed=0).stderr
    assert_allclose(errors["mu"] / units, np.full((3, 4), 50**-0.5), rtol=0.6)


def test_nested_labels_are_aligned_on_every_axis(model, rng):
    mu = np.array([[0.0, 4], [10, 14], [24, 20]])[..., None]
    A = np.array([[0.8, 0.15, 0.05], [0.1, 0.6, 0.3], [0.05, 0.25, 0.7]])
    params = {"start": np.array([0.5, 0.3, 0.2]), "A": A, "w": rng.dirichlet([9, 9], 3), "mu": mu}
    params["sigma2"] = rng.uniform(1, 2, mu.shape)
    shuffled = {name: values[[2, 0, 1]] for name, values in params.items()}
    shuffled["A"] = shuffled["A"][:, [2, 0, 1]]
    for name in ("w", "mu", "sigma2"):
        shuffled[name][1] = shuffled[name][1, ::-1]
    x, reference = {"x": rng.choice(mu.ravel(), (60, 1))}, params | {"mu": mu + 0.3}
    assert_same(nearest(model("gmm_hmm"), x, shuffled, reference), params)
    held = {"start": shuffled["start"]}
    assert_array_equal(nearest(model("gmm_hmm"), x, shuffled, reference, held)["start"], shuffled["start"])


def test_a_replicate_with_sick_and_well_swapped_is_turned_back(model, rng):
    y = 1.0 * ratings(rng, [0.7, 0.3], 300)[0]
    right = model(TESTS).fit(y, restarts=1).arrays
    swapped = {"prevalence": 1 - right["prevalence"], "se": 1 - right["sp"], "sp": 1 - right["se"]}
    assert_allclose(nearest(model(TESTS), {"y": y}, swapped, right)["se"], right["se"], atol=1e-3)
