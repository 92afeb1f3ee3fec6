"""Kernels, threads, collapsing and sorting change no number: the standalone module is the oracle."""

import tracemalloc

import numpy as np
import pytest

import symem
from symem.data.dataset import Dataset
from symem.fitting.execution import Execution

RNG = np.random.default_rng(0)
ROWS = 9000
W, A = np.array([0.2, 0.3, 0.5]), 0.7 * np.eye(3) + 0.1
X = RNG.normal(size=(ROWS, 4)) + 2 * RNG.integers(3, size=(ROWS, 1))
MEANS = np.arange(3.0)[:, None] + RNG.normal(size=(3, 4))
FULL = {"w": W, "mu": MEANS, "Sigma": np.tile(np.eye(4), (3, 1, 1))}
CASES = {
    "full": ("gmm", {"x": X}, FULL, {}),
    "weights": ("gmm", {"x": X}, FULL, {"weights": RNG.random(ROWS)}),
    "gaps": (
        "gmm",
        {"x": np.where(RNG.random(X.shape) < 0.2, np.nan, X)},
        FULL,
        {"weights": RNG.random(ROWS)},
    ),
    "patterns": ("latent_class", {"x": 1.0 * (X > 1)}, {"w": W, "theta": RNG.random((3, 4))}, {}),
    "chain": (
        "hmm_categorical",
        {"x": RNG.integers(4, size=ROWS)},
        {"start": W, "A": A, "B": RNG.dirichlet(np.ones(4), 3)},
        {"lengths": [1, 4000, ROWS - 4001]},
    ),
    "newton": (
        "logistic_regression",
        {"x": X[:, 1:], "y": 1.0 * (X[:, 0] > 2)},
        {"b0": 0, "b": np.zeros(3)},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_same_numbers_as_the_module(case, backend):
    spec, data, init, options = CASES[case]
    model, options = symem.load(spec), options | {"max_iter": 3, "tol": 0, "accelerate": False}
    fit, expected = (
        model.fit(data, init=init, backend=backend, **options),
        model.module.fit(data, init, **options),
    )
    np.testing.assert_allclose(fit.history, expected.history, rtol=1e-12)
    for name, value in expected.params.items():
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_gaps_keep_their_digits_far_from_zero(backend):
    model, x = symem.load("gmm"), CASES["gaps"][1]["x"] + 1e8
    options = {"max_iter": 3, "tol": 0, "accelerate": False, "backend": backend}
    far = model.fit({"x": x}, init=FULL | {"mu": MEANS + 1e8}, **options)
    near = model.fit({"x": x - 1e8}, init=FULL, **options)
    assert far.loglik == pytest.approx(near.loglik, rel=1e-9)
    np.testing.assert_allclose(far.params["Sigma"], near.params["Sigma"], atol=1e-7)


@pytest.mark.parametrize(
    ("rows", "first", "expected"), [(20_000, np.nan, True), (20_000, 0, False), (99, np.nan, False)]
)
def test_many_cells_with_gaps_are_compiled(rows, first, expected):
    model, x = symem.load("mvn_missing"), np.zeros((rows, 50))
    x[0, 0] = first
    dataset = Dataset({"x": x}, {"n": rows, "d": 50}, row_size="n", row_axes={"x": 0})
    assert Execution(model.fitter, dataset).is_compiled == expected


def test_blocks_are_shorter_where_rows_have_many_gaps():
    module, (rows, size) = symem.load("mvn_missing").module, (1200, 50)
    x = np.where(RNG.random((rows, size)) < 0.5, np.nan, RNG.normal(size=(rows, size)))
    tracemalloc.start()
    module.e_step({"x": x}, {"mu": np.zeros(size), "Sigma": np.eye(size)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * (np.isnan(x).sum(1) ** 2).sum() * 0.75  # of a matrix for each row


@pytest.mark.parametrize("case", ["full", "patterns"])
def test_a_mixture_needs_no_more_memory_for_more_rows(case):
    spec, rows, init, _ = CASES[case]
    model = symem.load(spec)

    def peak(copies):
        data = {"x": np.tile(rows["x"], (copies, 1))}
        tracemalloc.start()
        model.fit(data, init={"w": init["w"]}, restarts=1, max_iter=1, backend="numpy")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30) + 2e6 > peak(120)
