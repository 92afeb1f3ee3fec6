"""A compiled chain against the same steps taken one by one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symem
from symem.simulation import jobs
from tests.engine.harness import parse

CHAIN = """
data u[T]: real
data x[T, 2]: real
data y[T]: count
latent z[T]: category(2)
param A[2, 2], b[2, 2], slope: real
param S: covariance(2)
z[0] ~ Categorical([0.5, 0.5])
for t in range(1, T):
    z[t] ~ Categorical(softmax(b[z[t-1]] * (u[t] + x[t-1, 0])))
    x[t] ~ MvNormal(A @ x[t-1], S)
    if z[t] == 1:
        y[t] ~ Poisson(exp(slope * y[t-1]) + sigmoid(x[t-1] @ b[0]))
    else:
        y[t] ~ Poisson(1 if y[t-1] > 0 else 2)
"""
PARAMS = {"A": [[0.5, 0.2], [-0.1, 0.7]], "b": [[1, -1], [0.5, 2]], "slope": -0.3, "S": [[1, 0.3], [0.3, 2]]}


@pytest.mark.filterwarnings("ignore:Cells of")
def test_a_compiled_chain_gives_the_same_draws_and_the_same_refusal(monkeypatch):
    model, data, used = parse(CHAIN), {"u": np.sin(np.arange(300))}, []
    plain = model.simulate(PARAMS, data=data, seed=1)
    original = jobs.compiled_steps
    monkeypatch.setattr(jobs, "MANY", 10)
    monkeypatch.setattr(jobs, "compiled_steps", lambda *given: used.append(original(*given)) or used[-1])
    fast = model.simulate(PARAMS, data=data, seed=1)
    assert used and all(used)
    for name in "xyz":
        assert_allclose(fast[name], plain[name], atol=1e-9)
    with pytest.raises(symem.DataError, match="argument rate of Poisson must be finite"):
        model.simulate(PARAMS | {"slope": 900}, data=data, seed=1)


def test_depths_are_the_longest_paths():
    rng = np.random.default_rng(0)
    readers = rng.integers(100, 400, 900)
    sources = rng.integers(0, readers)
    expected = np.zeros(403, int)
    for source, reader in sorted(zip(sources, readers, strict=True), key=lambda link: link[1]):
        expected[reader] = max(expected[reader], expected[source] + 1)
    expected[400:] = -1
    found = jobs.depths(403, np.r_[sources, 400, 401, 401], np.r_[readers, 401, 400, 402])
    assert (found == expected).all()
