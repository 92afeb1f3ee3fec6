"""Continuous latents against numerical integration of a joint density written with scipy.stats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.engine import properties
from tests.engine.harness import module_of, source_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("continuous")
SIZES = {"K": 2, "d": 3, "G": 5}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def panels(low, high, count=60):
    """The nodes and log weights of a composite Gauss-Legendre rule."""
    half = (high - low) / count / 2
    centres = np.linspace(low + half, high - half, count)
    return (centres[:, None] + half * NODES).ravel(), np.log(np.tile(half * WEIGHTS, count))


def line():
    return panels(-15, 15)


def half_line():
    nodes, weights = panels(-70, 12, 160)
    return np.exp(nodes), weights + nodes


def unit_interval():
    nodes, weights = panels(-60, 36, 96)
    return special.expit(nodes), weights + special.log_expit(nodes) + special.log_expit(-nodes)


def plane():
    nodes, weights = panels(-9, 9, 9)
    return np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2), np.add.outer(weights, weights).ravel()


def counts():
    return np.arange(120.0), np.zeros(120)


def normal(x, mean, var):
    return stats.norm.logpdf(x, mean, np.sqrt(var))


def vector_normal(x, mean, cov):
    return stats.multivariate_normal.logpdf(x - mean, cov=cov)


def gamma(x, shape, rate):
    return stats.gamma.logpdf(x, shape, scale=1 / rate)


def logistic(y, score):
    return special.log_expit((2 * y - 1) * score)


def within(condition):
    return np.where(condition, 0.0, -np.inf)


def mixed(w, component):
    return special.logsumexp([np.log(weight) + component(k) for k, weight in enumerate(w)], 0)


@dataclass(frozen=True)
class Oracle:
    """`joint(u, **data, **params)` is the log joint of one row or group, at each node `u` of the grid."""

    grid: Callable
    joint: Callable


ORACLES = {
    "Student t": Oracle(half_line, lambda u, x, nu, mu, v: gamma(u, nu / 2, nu / 2) + normal(x, mu, v / u)),
    "inverse gamma variance": Oracle(
        half_line,
        lambda u, x, a, b, mu: stats.invgamma.logpdf(u, a + 3, scale=b) + normal(x[:, None], mu, u).sum(0),
    ),
    "Poisson-gamma": Oracle(
        half_line, lambda u, y, e, x, a, b, c: gamma(u, a, b) + stats.poisson.logpmf(y, u * e * np.exp(c * x))
    ),
    "beta-binomial": Oracle(
        unit_interval, lambda u, y, a, b: stats.beta.logpdf(u, a + 1, b + 1) + stats.binom.logpmf(y, 8, u)
    ),
    "beta-geometric mixture": Oracle(
        unit_interval,
        lambda u, y, w, a, b: (
            mixed(w, lambda k: stats.beta.logpdf(u, a[k], b[k] + 1)) + stats.geom.logpmf(y + 1, u)
        ),
    ),
    "meta-regression": Oracle(
        line, lambda u, y, x, s, a, b, tau: normal(u, a + b * x, tau**2) + normal(y, u, s**2)
    ),
    "measurement error": Oracle(
        line,
        lambda u, x, y, mu, a, b, v, noise: (
            normal(u, mu, v) + normal(x, u, 0.5) + normal(y, a + b * u, noise)
        ),
    ),
    "t mixture": Oracle(
        half_line,
        lambda u, x, w, nu, mu, S: mixed(
            w,
            lambda k: (
                gamma(u, nu[k] / 2, nu[k] / 2)
                + vector_normal(mu[k], mu[k], S[k])
                + 1.5 * np.log(u)
                - u * ((x - mu[k]) @ np.linalg.solve(S[k], x - mu[k])) / 2
            ),
        ),
    ),
    "mixture of factor analysers": Oracle(
        plane,
        lambda u, x, w, mu, F, psi: (
            normal(u, 0, 1).sum(1) + mixed(w, lambda k: normal(x, mu[k] + u @ F[k].T, psi).sum(1))
        ),
    ),
    "skew normal": Oracle(
        lambda: panels(0, 12), lambda u, x, mu, skew, v: normal(u, 0, 1) + normal(x, mu + skew * u, v)
    ),
    "exponentially modified normal": Oracle(
        half_line, lambda u, x, mu, rate, v: gamma(u, 1, rate) + normal(x, mu + u, v)
    ),
    "normal inverse Gaussian": Oracle(
        half_line,
        lambda u, x, mu, skew, shape: (
            stats.invgauss.logpdf(u, 1 / shape, scale=shape) + normal(x, mu + skew * u, u)
        ),
    ),
    "probit mixture": Oracle(
        lambda: panels(-12, 12),
        lambda u, y, x, w, a, b: mixed(w, lambda k: normal(u, a[k] + b[k] * x, 1)) + within((u > 0) == y),
    ),
    "item response": Oracle(
        line, lambda u, y, a, b: normal(u, 0, 1) + logistic(y, a * (u[:, None] - b)).sum(1)
    ),
    "item response in two dimensions": Oracle(
        plane, lambda u, y, A, b: normal(u, 0, 1).sum(1) + logistic(y, u @ A.T + b).sum(1)
    ),
    "Poisson-lognormal mixture": Oracle(
        line,
        lambda u, y, w, mu, v: (
            mixed(w, lambda k: normal(u, mu[k], v[k])) + stats.poisson.logpmf(y, np.exp(u))
        ),
    ),
    "a finite latent under a continuous one": Oracle(
        line,
        lambda u, x, a, mu: (
            normal(u, 0, 1)
            + np.logaddexp(*(logistic(k, a + u[:, None]) + normal(x, mu[k], 1) for k in range(2))).sum(1)
        ),
    ),
    "N-mixture": Oracle(
        counts,
        lambda u, y, rate, p: stats.poisson.logpmf(u, rate) + stats.binom.logpmf(y[:, None], u, p).sum(0),
    ),
    "random intercept": Oracle(
        line,
        lambda u, y, x, age, a, b, c, between, v: (
            normal(u, c * age, between) + normal(y, a + b * x + u[:, None], v).sum(1)
        ),
    ),
    "growth mixture": Oracle(
        plane,
        lambda u, y, x, w, mu, S, v: (
            mixed(w, lambda k: vector_normal(u, mu[k], S)) + normal(y, u[:, :1] + u[:, 1:] * x, v + 1).sum(1)
        ),
    ),
    "shared frailty": Oracle(
        half_line,
        lambda u, t, died, a, rate: (
            gamma(u, a, a) + (died * np.log(rate * u[:, None]) - rate * u[:, None] * t).sum(1)
        ),
    ),
    "logistic mixed model": Oracle(
        line, lambda u, y, x, a, b, v: normal(u, 0, v) + logistic(y, a + b * x + u[:, None]).sum(1)
    ),
    "random intercept with outliers": Oracle(
        line,
        lambda u, y, p, mu, between, v: (
            normal(u, mu, between)
            + mixed([1 - p, p], lambda k: normal(y, u[:, None], v * (1 + 8 * k))).sum(1)
        ),
    ),
    "probit mixed model": Oracle(
        line, lambda u, y, a, v: normal(u, 0, v) + special.log_ndtr((2 * y - 1) * (a + u[:, None])).sum(1)
    ),
    "random intercept with t errors": Oracle(
        line,
        lambda u, y, mu, between, v: (
            normal(u, mu, between) + stats.t.logpdf(y, 4, u[:, None], np.sqrt(v)).sum(1)
        ),
    ),
}


def sample_of(name, rng):
    return properties.random_sample(module_of(SPECS[name]), SIZES, rng, [40])


def unit_of(sample, unit):
    """The data of one row, or of one group."""
    data = dict(sample.data)
    rows = data.pop("group") == unit if "group" in data else unit
    return {name: value[rows if sample.on_rows(name) else unit] for name, value in data.items()}


@pytest.mark.parametrize("name", SPECS)
def test_against_numerical_integration(name):
    rng = np.random.default_rng(2)
    sample, (nodes, weights) = sample_of(name, rng), ORACLES[name].grid()
    found = sample.module.posteriors(sample.blocks(), sample.params)
    for unit in range(4):
        with np.errstate(all="ignore"):
            scores = ORACLES[name].joint(nodes, **unit_of(sample, unit), **sample.params) + weights
        posterior = special.softmax(scores)
        mean = posterior @ nodes
        assert_allclose(found["loglik"][unit], special.logsumexp(scores), 0, 1e-6)
        assert_allclose(found["means"]["u"][unit], mean, 1e-5, 1e-6)
        assert_allclose(found["variances"]["u"][unit], posterior @ (nodes - mean) ** 2, 1e-4)
    assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], found["loglik"].sum(), 1e-8)
    properties.assert_fisher_identity(sample, rng, 1e-4)
    properties.assert_climbs(sample, 2)
    properties.assert_maximises_q(sample, rng)


@pytest.mark.parametrize("name", SPECS)
def test_with_gaps_weights_and_small_blocks(name):
    rng = np.random.default_rng(3)
    sample = properties.with_labels(properties.with_gaps(sample_of(name, rng), rng), rng)
    properties.assert_fisher_identity(sample, rng, 1e-4)
    properties.assert_weights_are_repeats(sample, rng)
    properties.assert_cut_does_not_matter(sample, source_of(SPECS[name]))
