"""Predicted outcomes keep the effects, against dense normal equations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symem
from tests.bundled import bundled_model
from tests.engine.harness import parse

RNG = np.random.default_rng(0)
B = RNG.normal(size=(12, 3))
Y = B @ [1, -2, 0.5] + RNG.normal(size=12)
GAPS = np.where(np.arange(12) < 9, Y, np.nan)
SHARED = """
data y[n], B[n, K]: real
latent c[K]: real
{}
c ~ Normal(0, var=2)
for j in range(n):
    y[j] ~ Normal(B[j] @ c, var={})
"""

pytestmark = pytest.mark.filterwarnings("ignore:The data has no values")


def smoothed(covariance, y):
    """The means of effects with this covariance, under noise of variance 1."""
    seen = ~np.isnan(y)
    return covariance[:, seen] @ np.linalg.solve((covariance + np.eye(len(y)))[seen][:, seen], y[seen])


def reloaded(fit, folder):
    fit.save(folder / "fit.json")
    return symem.load_fit(folder / "fit.json")


def test_a_latent_that_all_rows_share(tmp_path):
    model = parse(SHARED.format("param v: positive", "v"))
    fit, expected = model.fit({"y": Y[:9], "B": B[:9]}, fixed={"v": 1}), smoothed(2 * B @ B.T, GAPS)
    assert_allclose(fit.predict(name="y"), expected[:9])
    assert_allclose(fit.predict({"B": B[9:]}, "y"), expected[9:])
    assert_allclose(fit.predict({"B": B[9:], "y": Y[9:]}, "y"), expected[9:])
    assert fit.table("c").index.nlevels == 1
    saved = reloaded(fit, tmp_path)
    for each in (fit, saved):
        assert_allclose(each.predict({"B": B, "y": GAPS}, "y"), expected)
    with pytest.raises(symem.SymemError, match="holds no rows"):
        saved.predict({"B": B}, "y")
    with pytest.raises(symem.SymemError, match="all rows share 'c'"):
        fit.predict(name="y", interval=0.9)

    fit = model.fit({"y": Y, "B": B, "s": ["p", "q"] * 6}, sequence="s", fixed={"v": 1})
    p, q = (smoothed(2 * B[k::2] @ B[k::2].T, Y[k::2]) for k in (0, 1))
    found = fit.predict({"B": B[:4], "s": ["new", "q", "p", "q"]}, "y")
    assert_allclose(found, [0, q[0], p[1], q[1]], atol=1e-12)


def test_states_that_link_the_rows():
    fit = parse("""
data y[T]: real
latent s[T]: real
param v: positive
s[0] ~ Normal(0, var=1)
for t in range(1, T):
    s[t] ~ Normal(s[t - 1], var=1)
for t in range(T):
    y[t] ~ Normal(s[t], var=v)
""").fit({"y": Y[:9]}, fixed={"v": 1})
    expected = smoothed(1.0 + np.minimum.outer(range(12), range(12)), GAPS)
    assert_allclose(fit.predict(name="y"), expected[:9])
    assert_allclose(fit.predict({"y": GAPS}, "y"), expected)
    with pytest.raises(symem.SymemError, match="in one table"):
        fit.predict({"y": GAPS[9:]}, "y")


def test_a_variational_regression_with_no_parameter(tmp_path):
    text = SHARED.format("latent p: positive\np ~ Gamma(1, rate=1)", "1 / p") + "approximate q(c) q(p)"
    fit = parse(text).fit({"y": Y, "B": B}, restarts=1)
    precision = fit.posterior("p").means.item()
    expected = smoothed(2 * precision * B @ B.T, Y)
    assert_allclose(fit.predict(name="y"), expected, atol=1e-3)
    assert_allclose(reloaded(fit, tmp_path).predict({"B": B[:2]}, "y"), expected[:2], atol=1e-3)


def test_groups_that_came_as_codes_keep_their_effects():
    group = np.arange(12) % 4
    fit = bundled_model("random_intercept").fit({"group": group, "y": Y + 3 * group}, sizes={"G": 4})
    levels = np.append(fit.posterior("u").means, 0) + fit.params["mu"]
    assert_allclose(fit.predict({"group": [1, 2, 3, 4]}, "y"), levels[1:])
    assert_allclose(fit.predict({"group": [3, 0], "y": [50, 50]}, "y"), levels[[3, 0]])


def test_a_product_of_factors():
    user, item = np.divmod(np.arange(12), 3)
    rows = pd.DataFrame({"user": user, "item": item, "rating": (user - 1.0) * (item + 1) + 0.1 * Y})
    held = {"mu": 0.5, "tau2": 2, "sigma2": 0.1}
    fit = bundled_model("matrix_factorisation").fit(rows, sizes={"K": 1}, fixed=held, restarts=1)
    u, v = (fit.posterior(name).means.ravel() for name in "uv")
    found = fit.predict({"user": [3, 99, 0], "item": [2, 1, 1]}, "rating")
    assert abs(u[3] * v[2]) > 1
    assert_allclose(found, 0.5 + np.array([u[3] * v[2], 0, u[0] * v[1]]), atol=1e-4)
