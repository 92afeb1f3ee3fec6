"""log Γ(b + m) − log Γ(b) is a sum of logarithms, which can give b a closed update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from tests.engine.harness import derivation_of, module_of, spec

X = np.random.default_rng(0).beta(2, 3, 30)
F = 1.0 * (np.arange(30) % 2)
SHARE, PAIR = "data x[n]: probability", "data x[n]: simplex(2)"
CASES = {
    "Beta(b, 1)": (SHARE, {"x": X}, "closed", lambda b: stats.beta.logpdf(X, b, 1)),
    "Beta(2, b)": (SHARE, {"x": X}, "closed", lambda b: stats.beta.logpdf(X, 2, b)),
    "Beta(1, b + 0.5)": (SHARE, {"x": X}, "closed", lambda b: stats.beta.logpdf(X, 1, b + 0.5)),
    "Beta(5, b)": (SHARE, {"x": X}, "numeric", lambda b: stats.beta.logpdf(X, 5, b)),
    "Beta(1.5, b)": (SHARE, {"x": X}, "numeric", lambda b: stats.beta.logpdf(X, 1.5, b)),
    "Beta(1, b if f[j] else 2 * b)": (
        f"{SHARE}, f[n]: binary",
        {"x": X, "f": F},
        "closed",
        lambda b: stats.beta.logpdf(X, 1, b * (2 - F)),
    ),
    "Dirichlet([1, b])": (PAIR, {"x": np.c_[X, 1 - X]}, "closed", lambda b: stats.beta.logpdf(X, 1, b)),
}


@pytest.mark.parametrize("law", CASES)
def test_one_step_is_the_maximum(law):
    declaration, data, kind, log_density = CASES[law]
    text = spec(declaration, "param b: positive", "for j in range(n):", f">x[j] ~ {law}")
    derivation, module = derivation_of(text), module_of(text)
    assert derivation.steps[0].kind(derivation.model.tensors["b"]) == kind
    statistics, loglik = module.e_step(data, {"b": 0.7})
    assert_allclose(loglik, log_density(0.7).sum())
    best = optimize.minimize_scalar(
        lambda b: -log_density(b).sum(), bounds=(0.01, 50), options={"xatol": 1e-9}
    )
    assert_allclose(module.m_step(statistics, {"b": 0.7})["b"], best.x, 1e-6)
