"""Joins, windows and sparse matrices give the dense sums, at the cost of their pairs."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse, stats

import symem
from symem.runtime.pairs import pairs_within
from tests.bundled import bundled_model

RNG = np.random.default_rng(0)
STEPS = {"max_iter": 2, "tol": 0, "accelerate": False}
SECOND_TABLE = """
data y[n]: count
data low[n], high[n], day[m], dose[m]: nonnegative
data home[n], site[m]: category(S)
param b: positive
for j in range(n):
    y[j] ~ Poisson(1 + b * sum(dose[k] for k in range(m) if {}))
"""
FILTERS = {
    "low[j] < day[k] <= high[j]": lambda low, high, day, **_: (low < day) & (day <= high),
    "0.1 <= day[k] - low[j] < 0.3": lambda low, day, **_: (day - low >= 0.1) & (day - low < 0.3),
    "day[k] - 0.2 < high[j] < day[k]": lambda high, day, **_: (day - 0.2 < high) & (high < day),
    "site[k] == home[j] and day[k] < low[j]": lambda site, home, day, low, **_: (site == home) & (day < low),
    "site[k] != home[j]": lambda site, home, **_: site != home,
}


@pytest.mark.parametrize("condition", FILTERS)
def test_a_filter_keeps_just_its_pairs(condition):
    rows = {"low": RNG.integers(30, size=40) / 10, "home": np.arange(40) % 4}  # with ties, and in no order
    rows["high"] = rows["low"] + RNG.integers(5, size=40) / 10
    second = {"day": RNG.integers(30, size=50) / 10, "site": np.arange(50) % 3, "dose": RNG.gamma(2, size=50)}
    y, holds = RNG.poisson(3, 40), FILTERS[condition](**{k: v[:, None] for k, v in rows.items()}, **second)
    fit = symem.parse(SECOND_TABLE.format(condition)).fit(
        {"y": y, **rows, **second}, init={"b": 0.3}, **STEPS
    )
    assert_allclose(fit.history[0], stats.poisson.logpmf(y, 1 + 0.3 * holds @ second["dose"]).sum())


def test_a_window_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        pairs_within(np.zeros(40_000), np.zeros(40_000), np.ones(40_000), 1)


def peak_of(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_window_costs_its_pairs():
    model, count = bundled_model("hawkes"), 20_000
    data = {"t": 1 + 3.0 * RNG.permutation(count), "kind": np.arange(count) % 2, "horizon": 3.0 * count}
    init = {"mu": [0.1, 0.1], "alpha": np.full((2, 2), 0.2), "beta": 1.0}
    assert model.fitter.methods.pairs
    assert peak_of(lambda: model.fit(data, init=init, backend="numpy", **STEPS)) < count**2 / 10


def test_alignment_is_em_over_the_words_of_each_sentence():
    data = {
        "sentence": RNG.permutation(np.arange(30) % 8),
        "source_sentence": RNG.permutation(np.arange(25) % 8),
    }
    data |= {"f": np.arange(30) % 6, "e": np.arange(25) % 5}
    t = RNG.dirichlet(np.ones(6), 5)
    same = data["sentence"][:, None] == data["source_sentence"]
    joint = same / same.sum(1, keepdims=True) * t[data["e"], data["f"][:, None]]
    gamma = joint / joint.sum(1, keepdims=True)
    counts = np.eye(5)[data["e"]].T @ gamma.T @ np.eye(6)[data["f"]]
    fit = bundled_model("ibm_model_1").fit(data, init={"t": t}, max_iter=1, tol=0)
    assert_allclose(fit.history[0], np.log(joint.sum(1)).sum())
    assert_allclose(fit.params["t"].toarray(), counts / counts.sum(1, keepdims=True))
    held = bundled_model("ibm_model_1").fit(data, fixed={"t": t})
    assert_allclose(held.posterior("a").toarray(), gamma)
    assert_allclose(held.annotate()["a_prob"], gamma.max(1))


def sparse_cases():
    x = RNG.poisson(0.5, (40, 7)).astype(float)
    x[0] = 0
    yield "nmf", "x", {"x": x}, {"W": RNG.gamma(2, size=(40, 2)), "H": RNG.gamma(2, size=(2, 7))}
    yield "deblurring", "A", {"A": x, "y": RNG.poisson(x.sum(1))}, {"light": np.ones(7)}
    yield "admixture", "g", {"g": x.clip(0, 2)}, {"Q": RNG.dirichlet([2, 2], 40), "F": RNG.random((2, 7))}
    yield "multinomial_mixture", "x", {"x": x}, None
    yield "regression", "x", {"x": x, "y": RNG.normal(x[:, 0])}, None


@pytest.mark.parametrize(
    ("name", "matrix", "data", "init"),
    list(sparse_cases()),
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_a_sparse_matrix_gives_the_dense_fit(name, matrix, data, init):
    model, thin = bundled_model(name), data | {matrix: sparse.coo_matrix(data[matrix])}
    init = init or model.fit(data, restarts=1, max_iter=1).params
    dense, fit = (model.fit(each, init=init, **STEPS) for each in (data, thin))
    assert sparse.issparse(fit.dataset.arrays[matrix])
    assert_allclose(fit.history, dense.history)
    assert_allclose(fit.score_samples(thin), dense.score_samples(data), atol=1e-12)
    assert_allclose(model.module.fit(thin, init, max_iter=2, tol=0).history, dense.history)


def test_a_sparse_file_stays_sparse_through_a_default_fit(tmp_path):
    count = 6000
    A = sparse.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=(count, count)).tocsr()[:, ::2]
    y, model = RNG.poisson(A @ np.full(count // 2, 500.0)), bundled_model("deblurring")
    io.mmwrite(tmp_path / "A.mtx", A)
    sparse.save_npz(tmp_path / "A.npz", A)
    wanted = model.fit({"y": y, "A": A}, backend="numpy")

    def fit(file):
        assert model.fit({"y": y, "A": tmp_path / file}, backend="numpy").loglik == pytest.approx(
            wanted.loglik
        )

    assert (
        max(peak_of(lambda file=file: fit(file)) for file in ("A.mtx", "A.npz"))
        < 8 * A.shape[0] * A.shape[1] / 10
    )


def test_a_faulty_cell_of_a_sparse_matrix_is_placed():
    x = sparse.csr_array(([1.0, -2.0], ([0, 2], [1, 3])), (4, 5))
    with pytest.raises(symem.DataError, match="(?s)row 2.*column 3.*-2.*count"):
        bundled_model("nmf").fit({"x": x})


def test_a_spec_of_factors_has_nothing_to_draw(example_fit):
    with pytest.raises(symem.SpecError, match="cannot be simulated"):
        example_fit("rna_seq").simulate()


def test_rows_that_occur_only_inside_sums_have_no_weight_of_their_own(example_fit):
    fit = example_fit("rna_seq")
    with pytest.raises(symem.SymemError, match="no term to weigh"):
        fit.model.fit({"read": [0, 1], "transcript": [0, 1], "chance": [1, 1]}, weights=[5, 1])


def test_a_sparse_matrix_is_drawn_as_the_dense_one():
    A = np.random.default_rng(0).random((12, 2)) * np.eye(2)[np.arange(12) % 2]
    model, held = bundled_model("deblurring"), {"light": [3, 5]}
    fits = (model.fit({"y": np.arange(12), "A": own}, fixed=held) for own in (A, sparse.csr_array(A)))
    first, second = (fit.plot("regression").axes[0].lines[0].get_ydata() for fit in fits)
    assert_allclose(first, second)


def test_a_matrix_with_no_gaps_needs_no_mask_of_its_size():
    module, x = bundled_model("nmf").module, RNG.poisson(2, (1500, 2000)).astype(float)
    params = {"W": RNG.random((1500, 2)), "H": RNG.random((2, 2000))}
    blocks, new = module.prepare({"x": x}, params), {}
    peak = peak_of(lambda: new.update(module.m_step(module.e_step(blocks, params)[0], params)))
    assert peak < x.nbytes / 2
    W, H = params.values()
    assert_allclose(new["W"], W * (x / (W @ H) @ H.T) / H.sum(1))
