"""Climbs on which EM's gains hide what is still to come, against direct maximisation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from symem.runtime.em.driver import Problem, run_em
from symem.runtime.layout import Domain

REAL, POSITIVE = Domain("real"), Domain("positive", 0)


def factor_model(scatter, n):
    def e_step(p):
        covariance = p["W"] @ p["W"].T + np.diag(p["psi"])
        gain = np.linalg.solve(covariance, p["W"])
        squares = np.eye(gain.shape[1]) - gain.T @ p["W"] + gain.T @ scatter @ gain
        misfit = np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, scatter))
        return (scatter @ gain, squares), -n / 2 * misfit

    def residuals(moments, loadings):
        return np.diag(scatter) + np.sum(loadings * (loadings @ moments[1] - 2 * moments[0]), axis=1)

    def m_step(moments, _):
        loadings = np.linalg.solve(moments[1], moments[0].T).T
        return {"W": loadings, "psi": residuals(moments, loadings)}

    def q_value(moments, p):
        return -n / 2 * np.sum(np.log(p["psi"]) + residuals(moments, p["W"]) / p["psi"])

    def q_gradient(moments, p):
        return {
            "W": n * (moments[0] - p["W"] @ moments[1]) / p["psi"][:, None],
            "psi": n / 2 * (residuals(moments, p["W"]) / p["psi"] - 1) / p["psi"],
        }

    return Problem(e_step, m_step, q_value, lambda _: 0.0, {"W": REAL, "psi": POSITIVE}, {}, n, q_gradient)


def one_factor(seed, n=30_000):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=6)
    return np.cov((rng.normal(size=(n, 1)) * loadings + rng.normal(size=(n, 6))).T, bias=True), loadings, n


def profile_maximum(scatter, n, psi, factors):
    """Given psi, the best loadings are known from eigenvalues (Lawley and Maxwell, 1971)."""

    def loss(psi):
        roots = np.linalg.eigvalsh(scatter / np.sqrt(np.outer(psi, psi)))
        fitted = np.where(np.arange(len(psi)) >= len(psi) - factors, np.maximum(roots, 1), 1)
        return n / 2 * np.sum(np.log(psi * fitted) + roots / fitted)

    return -optimize.minimize(loss, psi, bounds=[(1e-4, None)] * len(psi), jac="3-point", tol=1e-14).fun


@pytest.mark.parametrize("seed", [2, 4, 5, 6])
def test_a_needless_factor_is_taken_to_its_maximum(seed):
    scatter, loadings, n = one_factor(seed)
    needless = 0.8 * np.eye(6)[0]
    start = {"W": np.column_stack([loadings, needless]), "psi": 1 - needless**2}
    result = run_em(factor_model(scatter, n), start)
    assert result.converged and np.all(np.diff(result.history) >= 0)
    assert result.loglik == pytest.approx(profile_maximum(scatter, n, result.params["psi"], 2), abs=0.01)


def test_an_easy_fit_pays_few_passes():
    scatter, loadings, n = one_factor(0)
    problem, start = factor_model(scatter, n), {"W": loadings[:, None], "psi": np.ones(6)}
    assert run_em(problem, start).n_passes <= run_em(replace(problem, q_gradient=None), start).n_passes + 8


def equal_halves(x):
    """Two normals of equal weight and one variance."""

    def e_step(p):
        joint = stats.norm.logpdf(x, p["mu"][:, None], np.sqrt(p["v"])) + np.log(0.5)
        totals = np.logaddexp(*joint)
        return np.exp(joint - totals), totals.sum()

    def squares(shares, mu):
        return np.sum(shares * (x - mu[:, None]) ** 2) / len(x)

    def m_step(shares, _):
        mu = shares @ x / shares.sum(axis=1)
        return {"mu": mu, "v": squares(shares, mu)}

    def q_value(shares, p):
        return -len(x) / 2 * (np.log(p["v"]) + squares(shares, p["mu"]) / p["v"])

    def q_gradient(shares, p):
        return {
            "mu": np.sum(shares * (x - p["mu"][:, None]), axis=1) / p["v"],
            "v": len(x) / 2 * (squares(shares, p["mu"]) / p["v"] - 1) / p["v"],
        }

    return Problem(
        e_step, m_step, q_value, lambda _: 0.0, {"mu": REAL, "v": POSITIVE}, {}, len(x), q_gradient
    )


@pytest.mark.parametrize("hair", [3e-3, 1e-3])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_components_a_hair_apart_are_parted(hair, unit):
    x = unit * (np.random.default_rng(0).normal(size=5000) + 5 * (np.arange(5000) % 2))
    result = run_em(equal_halves(x), {"mu": x.mean() + unit * np.array([-hair, hair]), "v": x.var()})
    np.testing.assert_allclose(np.sort(result.params["mu"]) / unit, [0, 5], atol=0.1)


def test_a_variance_comes_back_from_next_to_zero():
    y = 1.1 * np.random.default_rng(0).normal(size=20_000)  # y ~ Normal(u, 1) with u ~ Normal(0, v)

    def e_step(p):
        shrink = p["v"] / (1 + p["v"])
        return np.mean((shrink * y) ** 2) + shrink, stats.norm.logpdf(y, 0, np.sqrt(1 + p["v"])).sum()

    problem = Problem(
        e_step,
        lambda square, _: {"v": square},
        lambda square, p: -len(y) / 2 * (np.log(p["v"]) + square / p["v"]),
        lambda _: 0.0,
        {"v": POSITIVE},
        {},
        len(y),
        lambda square, p: {"v": len(y) / 2 * (square / p["v"] - 1) / p["v"]},
    )
    assert run_em(problem, {"v": np.array(1e-9)}).params["v"] == pytest.approx(np.mean(y**2) - 1, rel=1e-4)
