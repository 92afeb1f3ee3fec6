from functools import cache

import numpy as np
import pandas as pd
import pytest

import symem
from symem.scaling import cluster, workers


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(workers, "PIECE_BYTES", 4000)
    monkeypatch.setattr(cluster, "PIECE_BYTES", 4000)


@pytest.fixture(scope="session")
def load():
    return cache(symem.load)


@pytest.fixture(scope="session")
def mixture():
    rng = np.random.default_rng(0)
    z = rng.random(1500) < 0.3
    return pd.DataFrame({"x": rng.normal(5.0 * z, 1 + z), "w": rng.integers(0, 4, 1500)})


@pytest.fixture(scope="session")
def chains():
    """Forty sequences of counts, one of which spans several pieces."""
    rng = np.random.default_rng(1)
    lengths = np.r_[rng.integers(1, 60, 20), 1500, rng.integers(1, 60, 19)]
    z = np.cumsum(rng.random(lengths.sum()) < 0.1) % 2
    names = np.repeat([f"s{number}" for number in rng.permutation(40)], lengths)
    return pd.DataFrame({"id": names, "x": rng.poisson(2 + 6 * z)})


@pytest.fixture(scope="session")
def experts():
    rng = np.random.default_rng(2)
    x = rng.normal(size=600)
    z = rng.random(600) < 1 / (1 + np.exp(-2 * x))
    return pd.DataFrame({"x": x, "y": rng.normal(np.where(z, 3 + x, -x), 0.5)})


@pytest.fixture(scope="session")
def plain():
    """By model, options for a few iterations of textbook EM from a given start."""
    starts = {
        "gmm_1d": {"w": [0.5, 0.5], "mu": [-1, 3], "sigma2": [2, 2]},
        "hmm_poisson": {"start": [0.5, 0.5], "A": [[0.7, 0.3], [0.4, 0.6]], "rate": [1, 5]},
        "mixture_of_experts": {"g0": 0, "g1": [0, 1], "a": [0, 2], "b": 0, "sigma2": 1},
        "random_intercept": {"mu": 0, "between": 1, "within": 1},
    }
    starts["gmm_map"] = starts["gmm_1d"]
    return {
        name: {"init": init, "max_iter": 4, "tol": 0, "accelerate": False} for name, init in starts.items()
    }


@pytest.fixture(scope="session")
def assert_same():
    def check(fit, whole):
        assert fit.dataset is None, "it was fitted in memory"
        np.testing.assert_allclose(fit.history, whole.history, rtol=1e-10)
        for name, value in whole.params.items():
            np.testing.assert_allclose(fit.params[name], value, rtol=1e-7)
        assert (fit.n_rows, fit.weight, fit.sizes) == (whole.n_rows, whole.weight, whole.sizes)
        assert fit.warnings == whole.warnings

    return check
