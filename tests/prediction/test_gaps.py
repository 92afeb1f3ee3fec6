"""A missing cell changes no score and no posterior, whatever is guessed of the cell itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from tests.engine.harness import parse

AS_GIVEN = {"max_iter": 0, "tol": 0}


@pytest.mark.parametrize("domain", ["real", "interval(-PI, PI)", "interval(-10, 10)"])
def test_a_missing_angle_is_dropped(domain):
    model = parse(f"""
data   angle[n]: {domain}
latent z[n]: binary
param  p: probability
param  mean[2]: real
for j in range(n):
    z[j] ~ Bernoulli(p)
    angle[j] ~ VonMises(mean[z[j]], 1 + z[j])
""")
    angle = np.array([0.5, np.nan, -2.0, 1.0])
    fit = model.fit({"angle": angle}, init={"p": 0.3, "mean": [0, 2]}, **AS_GIVEN)
    joint = np.nan_to_num(stats.vonmises.pdf(angle[:, None], [1, 2], [0, 2]), nan=1.0) * [0.7, 0.3]
    assert_allclose(fit.score_samples(), np.log(joint.sum(1)), atol=1e-9)
    assert_allclose(fit.posterior("z"), joint / joint.sum(1, keepdims=True))


@pytest.mark.parametrize("selection", ["", "    s[j] ~ Bernoulli(1/2)"], ids=["covariate", "drawn"])
@pytest.mark.parametrize("draw", ["Normal(u[j], var=v)", "MvNormal(u[j], v * eye(2))"])
def test_a_cell_that_no_statement_reaches_may_be_missing(draw, selection):
    model = parse(f"""
data   y[n, 2]: real
data   s[n]: binary
latent u[n]: real
param  m: real
param  v: positive
for j in range(n):
    u[j] ~ Normal(m, var=1)
    if s[j]:
        y[j] ~ {draw}
{selection}
""")
    y = np.array([[1.0, 2.0], [np.nan, np.nan], [np.nan, np.nan], [0.0, 3.0]])
    fit = model.fit({"y": y, "s": [1, 0, 1, 0]}, init={"m": 0.5, "v": 2}, **AS_GIVEN)
    first = stats.multivariate_normal([0.5, 0.5], 1 + 2 * np.eye(2)).logpdf(y[0])
    assert_allclose(fit.score_samples(), np.array([first, 0, 0, 0]) - np.log(2) * bool(selection), atol=1e-12)
    assert_allclose(fit.posterior("u").means, [1, 0.5, 0.5, 0.5])
    assert_allclose(fit.posterior("y").means, [y[0], y[1], [0.5, 0.5], y[3]])


def test_minus_one_is_an_unknown_label_of_a_binary_latent():
    model, y = symem.load("three_coin"), [0, 1, 1, 0]
    options = {"init": {"pi": 0.4, "p": 0.6, "q": 0.3}, **AS_GIVEN}
    fit = model.fit({"y": y, "z": np.array([0, 1, -1, -1])}, **options)
    assert fit.loglik == pytest.approx(np.log(0.6 * 0.7 * 0.4 * 0.6 * 0.42 * 0.58))


def test_the_mean_under_a_hurdle_comes_from_the_density():
    model = parse("""
data   y[n]: count
data   x[n]: real
latent none[n]: binary
param  p: probability
param  b: real
for j in range(n):
    none[j] ~ Bernoulli(p)
    if none[j]:
        y[j] ~ Point(0)
    else:
        y[j] ~ Poisson(exp(b * x[j])) given y[j] > 0
""")
    x = np.array([-1, 0.5, 2])
    fit = model.fit({"x": x, "y": [0, 2, 5]}, init={"p": 0.3, "b": 0.8}, max_iter=0)
    rate = np.exp(0.8 * x)
    assert_allclose(fit.predict(name="y"), 0.7 * rate / -np.expm1(-rate), 1e-6)
