"""What the algebra tells a quadrature, against SciPy's integrals with known break points."""

import re
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from tests.engine.harness import module_of, source_of

ROWS = """
distribution Two(x: real | near: real, far: real, w: positive):
    density (exp(-(x - near)**2 / 2) + exp(-((x - far) / w)**2 / 2) / w) / sqrt(8 * PI)
data y[n]: real
latent u[n]: real
param m: real
param s: positive
for j in range(n):
    u[j] ~ {}
    y[j] ~ {}
"""
pdf = stats.norm.pdf
# The prior, the likelihood, their product for s = 0.002, m, and where the product is sharp.
SEVERAL_PEAKS = {
    "bimodal prior": (
        "Two(0, m, s)",
        "StudentT(1, u[j], 100)",
        lambda u, y, m: (pdf(u) + pdf(u, m, 0.002)) / 2 * stats.cauchy.pdf(y, u, 100),
        500,
        lambda y, m: [0, m],
    ),
    "spike in the error": (
        "Normal(m, sd=1)",
        "Two(u[j], u[j], s)",
        lambda u, y, m: pdf(u, m) * (pdf(y, u) + pdf(y, u, 0.002)) / 2,
        0.5,
        lambda y, m: [y],
    ),
    "square": (
        "Normal(m, sd=1)",
        "Normal(u[j]**2, sd=s)",
        lambda u, y, m: pdf(u, m) * pdf(y, u**2, 0.002),
        0.2,
        lambda y, m: [-(y**0.5), y**0.5],
    ),
}


@pytest.mark.parametrize("name", SEVERAL_PEAKS)
def test_every_peak_counts(name):
    prior, likelihood, density, m, places = SEVERAL_PEAKS[name]
    values, expected = np.array([1.7, 3.1]), 0.0
    for y in values:
        edges = np.sort(np.add.outer(places(y, m), [-10, -0.02, -0.003, 0.003, 0.02, 10]), axis=None)
        expected += np.log(sum(integrate.quad(density, *ends, args=(y, m))[0] for ends in pairwise(edges)))
    loglik = module_of(ROWS.format(prior, likelihood)).e_step({"y": values}, {"m": m, "s": 0.002})[1]
    assert_allclose(loglik, expected, atol=1e-6, rtol=0)


PAIRS = """
data y[n]: count
latent u[n, 2]: real
param S: covariance(2)
for j in range(n):
    u[j] ~ {}
    y[j] ~ {}
"""


@pytest.mark.parametrize(
    ("prior", "likelihood", "promise"),
    [
        ("MvNormal(1, S)", "Binomial(9, sigmoid(u[j, 0] - u[j, 1]))", ", concave=True"),
        ("MvNormal(1, S)", "Poisson(exp(u[j, 0] * u[j, 1]))", ", smooth=True"),
        ("Laplace(0, S[0, 0])", "Poisson(exp(u[j, 0] - u[j, 1]))", ""),
    ],
)
def test_only_what_the_form_proves_is_promised(prior, likelihood, promise):
    source = source_of(PAIRS.format(prior, likelihood))
    assert set(re.findall(r"place_nodes\(log_joint_u, \w+, \w+(.*)\)", source)) == {promise}


def test_an_integral_that_no_row_changes_is_taken_once(monkeypatch):
    module = module_of("""
data x[n]: positive
param a: positive
for j in range(n):
    x[j] ~ Gamma(a, rate=1) given x[j] > 1
""")
    place, shapes = module.place_nodes, []

    def counted(log_joint, lower, upper):
        shapes.append(lower.shape)
        return place(log_joint, lower, upper)

    monkeypatch.setattr(module, "place_nodes", counted)
    x = np.linspace(1.1, 6, 3000)
    expected = stats.gamma.logpdf(x, 2.5).sum() - len(x) * np.log(special.gammaincc(2.5, 1))
    assert_allclose(module.e_step({"x": x}, {"a": 2.5})[1], expected, rtol=1e-9)
    assert shapes == [(1, 2)]
