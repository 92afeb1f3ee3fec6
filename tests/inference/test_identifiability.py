import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from symem.inference.surface import Objective

SOFTMAX = """
data x[n]: real
data y[n]: category(C)
param a[C], b[C]: real
for j in range(n):
    y[j] ~ Categorical(softmax(a + b * x[j]))
"""


def said(fit):
    return " ".join(fit.warnings)


@pytest.mark.parametrize("start", [None, (0.4, 0.6, 0.7), (0.5, 0.5, 0.5)])
def test_three_coins_have_one_direction(model, start):
    fit = model("three_coin").fit(init=start and dict(zip(("pi", "p", "q"), start, strict=True)))
    assert "not identifiable" in said(fit) and "pi, p and q" in said(fit)
    assert "only 1 combination of the 3 free values" in said(fit)
    assert np.isnan(list(fit.stderr.values())).all()


def test_holding_enough_removes_the_warning(model):
    fit = model("three_coin").fit(fixed={"p": 0.9, "q": 0.1})
    assert not fit.warnings
    assert fit.stderr["pi"] == pytest.approx(np.sqrt(0.6 * 0.4 / 10) / 0.8, rel=1e-4)


def test_a_fit_of_set_length_is_not_checked(model):
    assert "identifiable" not in said(model("three_coin").fit(tol=0, max_iter=20))


def test_rotations_leave_the_other_errors_as_if_they_were_removed(model):
    fit = model("factor_analysis").fit()
    assert "elements of W. It determines only 39 combinations of the 40 free values" in said(fit)
    held = np.full(fit.params["W"].shape, np.nan)
    held[0, 0] = fit.params["W"][0, 0]
    identified = model("factor_analysis").fit(init=fit, fixed={"W": held}, se=True)
    assert not identified.warnings and np.isnan(fit.stderr["W"]).all()
    assert_allclose(fit.stderr["psi"], identified.stderr["psi"], rtol=1e-3)


def test_a_vanishing_uniqueness_is_a_boundary(model, rng):
    x = rng.normal(size=(500, 3)) @ [[1, 1, 1], [0, 0.9, -0.9], [0, 0, 0.3]]
    factors = dict.fromkeys(model("factor_analysis").layout.defaults, 1)
    fit = model("factor_analysis").fit(x, sizes=factors, restarts=1, se=True)
    assert "psi[0], which is on the boundary" in said(fit) and "identifiable" not in said(fit)
    assert_allclose(fit.stderr["mu"], x.std(0) / np.sqrt(500), rtol=1e-2)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_softmax_with_no_reference_class(model, rng, rows):
    fit = model(SOFTMAX).fit({"x": rng.normal(size=rows), "y": rng.integers(3, size=rows)}, restarts=1)
    assert "cannot tell apart a and b. It determines only 4 combinations of the 6 free values" in said(fit)


@pytest.mark.parametrize(("offset", "names"), [(0, "b[0] and b[2]."), (1.7e9, "b0, b[0] and b[2].")])
def test_collinear_covariates_are_named_and_spare_the_others(model, rng, offset, names):
    x = rng.integers(-99, 99, size=(200, 2)).astype(float)
    y = x @ [1, 2] + rng.normal(size=200)
    fit = model("regression").fit({"x": np.c_[x, offset + 8 * x[:, 0]], "y": y}, restarts=1)
    assert f"cannot tell apart {names}" in said(fit)
    expected = np.sqrt(fit.params["sigma2"] * np.linalg.inv(200 * np.cov(x.T, bias=True))[1, 1])
    assert_allclose(fit.stderr["b"], [np.nan, expected, np.nan], rtol=1e-4)


@pytest.mark.parametrize("columns", [2, 20])
def test_complete_separation(model, rng, columns):
    x = rng.normal(size=(100, columns))
    fit = model("logistic_regression").fit({"x": x, "y": x.sum(1) > 0.5}, restarts=1)
    assert "b0 and b are not identifiable" in said(fit) and "separat" in said(fit)


def test_one_separating_column_spares_the_others(model, rng):
    x, always = rng.normal(size=300), np.arange(300) < 40
    y = always | (rng.random(300) < special.expit(x))
    fit = model("logistic_regression").fit({"x": np.c_[x, always], "y": y}, restarts=1)
    rest = model("logistic_regression").fit({"x": x[~always, None], "y": y[~always]}, restarts=1)
    assert "b[1] is not identifiable" in said(fit) and not rest.warnings
    assert_allclose(fit.stderr["b"], [rest.stderr["b"][0], np.nan], rtol=1e-3)


def test_equal_components_are_no_maximum(model, two_clusters):
    init = {"w": [0.5, 0.5], "mu": [0, 0], "sigma2": [1, 1]}
    fit = model("gmm_1d").fit(two_clusters, init=init, max_iter=100, se=True)  # which keeps it at the saddle
    assert "saddle point" in said(fit) and np.isnan(fit.stderr["mu"]).all()


def test_a_plain_fit_takes_few_passes_for_each_parameter(model, monkeypatch, rng):
    calls, call = [], Objective.__call__
    monkeypatch.setattr(Objective, "__call__", lambda *arguments: calls.append(1) or call(*arguments))
    x = rng.normal(size=(2000, 8))
    fit = model("mvn_missing").fit(x, restarts=1, se=True)
    assert fit.n_params < len(calls) < 2.5 * fit.n_params


@pytest.mark.parametrize(("columns", "is_checked"), [(5, True), (250, False)])
def test_a_note_says_that_the_check_was_left_out(model, rng, columns, is_checked):
    fit = model("regression").fit({"x": rng.normal(size=(600, columns)), "y": rng.normal(size=600)})
    assert any("was not checked" in note for note in fit.notes) != is_checked
