"""The sizes here are far past what a dense table or all the pairs would allow."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import symem
from tests.bundled import bundled_model

N = 50_000
ROWS = np.arange(N)


def test_a_sparse_table_and_a_join_are_drawn_from_their_cells():
    t = sparse.diags_array([0.25, 0.75, 0.75], offsets=[0, 1, 1 - N], shape=(N, N), format="csr")
    data = {"sentence": ROWS // 2, "source_sentence": ROWS // 2, "e": ROWS[::-1]}
    drawn = bundled_model("ibm_model_1").simulate({"t": t}, data=data)
    assert_array_equal(drawn["a"] // 2, ROWS // 2)
    shift = (drawn["f"] - data["e"][drawn["a"]]) % N
    assert_allclose(np.bincount(shift) / N, [0.25, 0.75], atol=0.01)
    assert np.mean(drawn["a"] == ROWS) == pytest.approx(0.5, abs=0.01)


def test_a_sparse_matrix_stays_sparse():
    A = sparse.diags_array([1.0, 2.0], offsets=[0, 1], shape=(N, N), format="csr")
    light = 1.0 + 9 * (ROWS % 2)
    drawn = bundled_model("deblurring").simulate({"light": light}, data={"A": A})
    assert_allclose(drawn["y"].reshape(-1, 2).mean(0), [21, 12], rtol=0.01)
    assert (sparse.issparse(drawn["A"]), drawn.left_out) == (True, ["A"])


def test_filters_and_weighted_joins_cost_their_pairs():
    model = symem.parse(
        "data t[n], w[n], y[n]: real\ndata g[n]: category(G)\nparam b: real\n"
        "for i in range(n):\n"
        "    y[i] ~ Normal(b * sum(w[j] for j in range(i) if t[j] - t[i] >= -2 and t[i] > t[j])\n"
        "                  + sum((g == g[i]) * exp(w * t[i] / n)), var=1e-20)\n"
    )
    w = np.random.default_rng(0).random(N)
    drawn = model.simulate({"b": 3}, data={"t": ROWS, "w": w, "g": ROWS // 2})
    recent = np.convolve(w, [0, 1, 1])[:N]
    assert_allclose(drawn["y"], 3 * recent + np.exp(w * ROWS / N) + np.exp(w[ROWS ^ 1] * ROWS / N))


def test_a_probability_may_pass_one_by_rounding():
    Q = np.random.default_rng(0).dirichlet(np.ones(5), 100)
    assert (bundled_model("admixture").simulate({"Q": Q, "F": np.ones((5, 3))})["g"] == 2).all()


def test_the_nodes_of_a_tree_are_not_resampled():
    model = symem.parse(
        "data parent[N]: category(N)\ndata x[N]: real\nparam b: real\n"
        "for v in range(N):\n    x[v] ~ Normal(0 if parent[v] == v else b * x[parent[v]], var=1)\n"
    )
    with pytest.raises(symem.SymemError, match="names its own 3 by number"):
        model.simulate({"b": 1}, n=2, data={"parent": [0, 0, 1]})


def test_sparse_counts_are_drawn_as_a_sparse_matrix(monkeypatch):
    monkeypatch.setattr("symem.simulation.filters.CELLS_AT_ONCE", 2**13)
    rng = np.random.default_rng(0)
    params = {"W": rng.random((600, 2)), "H": rng.random((2, 900)) / 100}
    model = bundled_model("nmf")
    model.simulate({"W": np.ones((1, 2)), "H": np.ones((2, 1))})  # which loads what it needs
    tracemalloc.start()
    x = model.simulate(params, data={"x": sparse.csr_array((600, 900))}, seed=1)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(x) and peak < 8 * 600 * 900 * 0.75
    assert_array_equal(x.toarray(), np.random.default_rng(1).poisson(params["W"] @ params["H"]))


@pytest.mark.parametrize(
    ("draws", "is_sparse"),
    [
        (">x[i] ~ Multinomial(p[z[i]])", True),
        (">for j in range(3):; >>if z[i] == 0: x[i, j] ~ Poisson(p[0, j]); >>else: x[i, j] ~ Point(j)", True),
        (">for j in range(1, 3): x[i, j] ~ Poisson(p[z[i], j])", False),
    ],
)
def test_sparse_counts_may_follow_a_latent_or_keep_some_of_the_data(spec, draws, is_sparse):
    model = spec(f"""data x[n, 3]: count; latent z[n]: category(2); param p[2]: simplex(3)
        for i in range(n):; >z[i] ~ Categorical([0.5, 0.5]); {draws}""")
    params, x = {"p": [[0.1, 0.2, 0.7], [0.9, 0.1, 0]]}, np.random.default_rng(0).poisson(1, (50, 3))
    dense, drawn = (model.simulate(params, data={"x": each}) for each in (x, sparse.csr_array(x)))
    assert sparse.issparse(drawn["x"]) == is_sparse
    if is_sparse:
        assert drawn.table().equals(dense.table())
    else:
        assert_array_equal(drawn["x"][:, 0], x[:, 0])
