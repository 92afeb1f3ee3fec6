"""Priors, held elements, bounds and structured covariances, against formulas and independent objectives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from tests.engine.harness import arrays, assert_fit_is_maximum, module_of

RNG = np.random.default_rng(11)
X = RNG.normal(size=(60, 3)) @ np.array([[1, 0.6, 0.3], [0, 1, 0.5], [0, 0, 1]]) + [1, -2, 0.5]
Y = X @ [1.5, -1.0, 0.2] + RNG.normal(size=60)
COUNTS = RNG.poisson(2.0, 60)
CENTRED = X - X.mean(0)
NAN = np.nan


def one_step(text, data, init, steps=1):
    module, params = module_of(text), arrays(**init)
    for _ in range(steps):
        params = module.m_step(module.e_step(data, params)[0], params)
    return params


# The declarations and the prior, the draw of x[j], the data, a start, and the posterior mode.
MODES = {
    "Beta": (
        "data x[n]: binary\nparam a: probability\na ~ Beta(3, 5)",
        "Bernoulli(a)",
        COUNTS > 1,
        0.5,
        ((COUNTS > 1).sum() + 2) / 66,
    ),
    "Dirichlet": (
        "data x[n]: category(3)\nparam a: simplex(3)\na ~ Dirichlet([1, 2, 7])",
        "Categorical(a)",
        COUNTS % 3,
        [0.2, 0.3, 0.5],
        (np.bincount(COUNTS % 3) + np.array([0, 1, 6])) / 67,
    ),
    "Gamma": (
        "data x[n]: count\nparam a: positive\na ~ Gamma(4, rate=2)",
        "Poisson(a)",
        COUNTS,
        1,
        (COUNTS.sum() + 3) / 62,
    ),
    "Normal": (
        "data x[n]: real\nparam a: real\na ~ Normal(10, var=0.5)",
        "Normal(a, var=2)",
        Y,
        0,
        (Y.sum() / 2 + 20) / 32,
    ),
    "InverseGamma": (
        "data x[n]: real\nparam a: positive\na ~ InverseGamma(3, scale=5)",
        "Normal(0, var=a)",
        Y,
        1,
        (Y @ Y + 10) / 68,
    ),
    "InverseGamma on a square": (
        "data x[n]: real\nparam a: positive\nfactor -8 * log(a) - 5 / a**2",
        "Normal(0, sd=a)",
        Y,
        1,
        ((Y @ Y + 10) / 68) ** 0.5,
    ),
    "InverseWishart": (
        "data x[n, d]: real\nparam a: covariance(d)\na ~ InverseWishart(5, 2 * eye(d))",
        "MvNormal(0, a)",
        X,
        np.eye(3),
        (X.T @ X + 2 * np.eye(3)) / 69,
    ),
    "MvNormal": (
        "data x[n, d]: real\nparam a[d]: real\na ~ MvNormal(1, eye(d) / 20)",
        "MvNormal(a, eye(d))",
        X,
        [0, 0, 0],
        (X.sum(0) + 20) / 80,
    ),
    "Laplace shrinks": (
        "data x[n, d]: real\nparam a[d]: real\na ~ Laplace(0, 1 / 48)",
        "Normal(a, var=1)",
        X,
        [1, 1, 1],
        np.sign(X.mean(0)) * np.maximum(abs(X.mean(0)) - 0.8, 0),
    ),
    "Uniform": (
        "data x[n]: count\nparam a: interval(0.5, 1.5)\na ~ Uniform(0.5, 1.5)",
        "Poisson(a)",
        COUNTS,
        1,
        1.5,
    ),
}


@pytest.mark.parametrize("name", MODES)
def test_one_step_reaches_the_posterior_mode(name):
    head, law, x, start, mode = MODES[name]
    found = one_step(f"{head}\nfor j in range(n):\n x[j] ~ {law}", {"x": x}, {"a": start})
    assert_allclose(found["a"], mode, 1e-9, 1e-9)


def regression(domain, extra=""):
    return f"""data x[n, d], y[n]: real\nparam b[d]: {domain}\nparam v: positive\n{extra}
for j in range(n):\n y[j] ~ Normal(x[j] @ b, var=v)"""


@pytest.mark.parametrize(
    ("domain", "bounds"),
    [("nonnegative", (0, np.inf)), ("interval(-0.5, 1)", (-0.5, 1)), ("probability", (0, 1))],
)
def test_bounded_least_squares(domain, bounds):
    found = one_step(regression(domain), {"x": X, "y": Y}, {"b": [0.5] * 3, "v": 1})
    wanted = optimize.lsq_linear(X, Y, bounds, "bvls").x
    assert_allclose(found["b"], wanted, 1e-9, 1e-9)
    assert_allclose(found["v"], np.mean((Y - X @ wanted) ** 2), 1e-9)


@pytest.mark.parametrize("domain", ["simplex", "lasso"])
def test_least_squares_on_a_simplex_or_with_a_lasso(domain):
    if domain == "simplex":
        text, penalty = regression("real").replace("b[d]: real", "b: simplex(d)"), 0
    else:
        text, penalty = regression("real", "factor -25 * sum(abs(b[i]) for i in range(d))"), 25

    def objective(b, v):
        return stats.norm.logpdf(Y, X @ b, v**0.5).sum() - penalty * abs(b).sum()

    assert_fit_is_maximum(text, {"x": X, "y": Y}, {"b": [0.3, 0.3, 0.4], "v": 1}, objective)


def test_median_regression():
    text = regression("real").replace("Normal(x[j] @ b, var=v)", "Laplace(x[j] @ b, v)")
    found = module_of(text).fit({"x": X, "y": Y}, arrays(b=[0, 0, 0], v=1)).params
    dual = optimize.linprog(-Y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1))
    assert_allclose([abs(Y - X @ found["b"]).sum(), 60 * found["v"]], -dual.fun, 1e-7)


@pytest.mark.parametrize(
    "held",
    [
        [[1, NAN, NAN], [NAN, NAN, NAN], [NAN, NAN, NAN]],
        [[NAN, NAN, 0], [NAN, NAN, NAN], [0, NAN, NAN]],
        [[1, NAN, NAN], [NAN, 1, NAN], [NAN, NAN, 1]],
        [[NAN, 0.1, 0], [0.1, NAN, 0], [0, 0, NAN]],
    ],
)
def test_partly_held_covariance_and_mean(held):
    text = """
        data x[n, d]: real
        param mu[d]: real
        param S: covariance(d)
        for j in range(n):
            x[j] ~ MvNormal(mu, S)
    """
    fixed = arrays(S=held, mu=[NAN, -1.5, NAN])
    init = {"mu": [0, -1.5, 0], "S": np.where(np.isnan(held), np.eye(3), held)}
    found = assert_fit_is_maximum(
        text, {"x": X}, init, lambda mu, S: stats.multivariate_normal.logpdf(X, mu, S).sum(), fixed=fixed
    )
    assert_array_equal(found["S"][~np.isnan(held)], fixed["S"][~np.isnan(held)])


LAGS = abs(np.subtract.outer(range(3), range(3)))
# Declarations, the covariance in the spec, a start, and the covariance in NumPy.
COVARIANCES = {
    "correlation": (
        "param s[3]: positive\nparam r: interval(-0.5, 0.5)",
        "diag(s) @ [[1, r, 0], [r, 1, r], [0, r, 1]] @ diag(s)",
        {"s": [1, 1, 1], "r": 0},
        lambda s, r: np.outer(s, s) * np.choose(LAGS, [1, r, 0]),
    ),
    "autoregressive": (
        "param v: positive\nparam r: interval(-1, 1)",
        "v * [[1, r, r**2], [r, 1, r], [r**2, r, 1]]",
        {"v": 1, "r": 0},
        lambda v, r: v * r**LAGS,
    ),
    "exchangeable": (
        "param a, b: positive",
        "a * eye(3) + b * [[1, 1, 1], [1, 1, 1], [1, 1, 1]]",
        {"a": 1, "b": 1},
        lambda a, b: a * np.eye(3) + b,
    ),
    "low rank": (
        "param F[3, 1]: real\nparam v: positive",
        "F @ F.T + v * eye(3)",
        {"F": [[1], [0.5], [0.2]], "v": 1},
        lambda F, v: F @ F.T + v * np.eye(3),
    ),
    "triangular": (
        "param L[3, 3]: real\nfix L[0, 1] = 0\nfix L[0, 2] = 0\nfix L[1, 2] = 0",
        "L @ L.T",
        {"L": np.eye(3)},
        lambda L: L @ L.T,
    ),
    "known noise": (
        "param S: covariance(3)",
        "S + 0.2 * eye(3)",
        {"S": np.eye(3)},
        lambda S: S + 0.2 * np.eye(3),
    ),
    "kernel": (
        "param v, reach: positive\nlet far = [[0, 1, 2], [1, 0, 1], [2, 1, 0]]",
        "v * exp(-far / reach)",
        {"v": 1, "reach": 1},
        lambda v, reach: v * np.exp(-LAGS / reach),
    ),
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_covariance_built_from_parameters(name):
    head, written, init, built = COVARIANCES[name]
    text = f"data x[n, 3]: real\nparam mu: real\n{head}\nfor j in range(n):\n x[j] ~ MvNormal(mu, {written})"

    def loglik(mu, **at):
        return stats.multivariate_normal.logpdf(CENTRED + 1 - mu, cov=built(**at)).sum()

    assert_fit_is_maximum(text, {"x": CENTRED + 1}, init | {"mu": 0}, loglik)


def test_partly_held_loadings_with_correlated_factors():
    text = """
        data x[n, d]: real
        latent u[n, 2]: real
        param F[d, 2], mu[d]: real
        param S: covariance(2)
        param psi[d]: positive
        fix S[0, 0] = 1
        fix S[1, 1] = 1
        for j in range(n):
            u[j] ~ MvNormal(0, S)
            x[j] ~ Normal(mu + F @ u[j], var=psi)
    """
    rng, pattern = np.random.default_rng(1), np.repeat(np.eye(2), 3, 0)
    x = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 200) @ pattern.T + rng.normal(0, 0.7, (200, 6))
    assert_fit_is_maximum(
        text,
        {"x": x},
        {"F": pattern / 2, "mu": np.ones(6), "S": np.eye(2), "psi": np.ones(6)},
        lambda F, mu, S, psi: stats.multivariate_normal.logpdf(x, mu, F @ S @ F.T + np.diag(psi)).sum(),
        fixed={"F": np.where(pattern, NAN, 0)},
    )


def test_softmax_with_no_reference_class():
    text = """
        data x[n, d]: real
        data y[n]: category(K)
        param B[K, d]: real
        for j in range(n):
            y[j] ~ Categorical(softmax(B @ x[j]))
    """
    y = COUNTS % 3
    assert_fit_is_maximum(
        text,
        {"x": X, "y": y},
        {"B": np.ones((3, 3))},
        lambda B: special.log_softmax(X @ B.T, 1)[range(60), y].sum(),
    )
