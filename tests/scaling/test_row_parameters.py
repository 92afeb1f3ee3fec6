"""Models whose rows have parameters of their own, in parts."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import symem
from symem.cli import run
from symem.scaling import workers
from tests.engine.harness import parse

RNG = np.random.default_rng(0)
Q, F = RNG.dirichlet([0.3, 0.3], 150), RNG.uniform(0.05, 0.95, (2, 40))
Q = Q[np.argsort(Q[:, 0])]  # so that no part is like the whole
G = RNG.binomial(2, Q @ F).astype(float)
STEPS = {"max_iter": 3, "tol": 0, "accelerate": False}


def written(cells, path):
    pd.DataFrame(cells).add_prefix("site").to_csv(path, index=False, float_format="%g")
    return path


def test_uneven_chunks_take_the_steps_of_the_whole(load):
    W, H = Q + 0.1, F
    fit = load("nmf").fit(da.from_array(G, chunks=((1, 90, 59), 20)), init={"W": W, "H": H}, **STEPS)
    whole = load("nmf").fit(G, init={"W": W, "H": H}, **STEPS)
    assert fit.dataset is None
    np.testing.assert_allclose(fit.history, whole.history, rtol=1e-12)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(G, fit.params["W"] @ fit.params["H"]).sum())


def test_a_file_with_a_late_gap_and_known_shares(load, assert_same, tmp_path):
    cells, known = G.copy(), np.full(Q.shape, np.nan)
    cells[140, 3], known[[2, 149]] = np.nan, [[0, 1], [1, 0]]
    path = written(cells, tmp_path / "g.csv")
    options = {"init": {"Q": np.where(np.isnan(known), Q, known), "F": F}, "fixed": {"Q": known}, **STEPS}
    assert_same(load("admixture").fit(path, stream=True, **options), load("admixture").fit(path, **options))


def test_rows_on_a_later_axis_with_a_covariate_and_a_prior(assert_same):
    model = parse("""
size  K = 2
data  x[n, m]: count
data  depth[n]: positive
param W[K, n], H[K, m]: positive
for i in range(n):
    for k in range(K):
        W[k, i] ~ Gamma(2, rate=1)
    for j in range(m):
        x[i, j] ~ Poisson(depth[i] * (W[:, i] @ H[:, j]))
""")
    data, options = {"x": G, "depth": 1 + Q[:, 0]}, {"init": {"W": Q.T + 0.1, "H": F}, **STEPS}
    fit = model.fit(data | {"x": da.from_array(G, chunks=60)}, **options)
    assert_same(fit, model.fit(data, **options))


def test_a_default_start_follows_the_rows_that_are_known(load, tmp_path):
    known, path = np.full(Q.shape, np.nan), written(G, tmp_path / "g.csv")
    known[[0, 1, 148, 149]] = Q[[0, 1, 148, 149]].round()
    fit = load("admixture").fit(path, stream=True, fixed={"Q": known}, restarts=2)
    best = load("admixture").fit(
        G, init={"Q": np.where(np.isnan(known), Q, known), "F": F}, fixed={"Q": known}
    )
    assert fit.dataset is None
    assert fit.loglik == pytest.approx(best.loglik, abs=0.5)
    assert np.abs(fit.params["F"] - F).mean() < 0.1


def test_an_impossible_start_names_its_line(load, tmp_path):
    shares = Q.copy()
    shares[120] = [1, 0]
    init = {"Q": shares, "F": F * [[0], [1]]}
    with pytest.raises(symem.SymemError, match="line 122 of .* is impossible under the values of --init"):
        load("admixture").fit(written(G, tmp_path / "g.csv"), stream=True, init=init)


def test_a_row_that_collapses_is_named():
    model = parse(
        "data x[n, m]: real\nparam v[n]: positive\n"
        "for i in range(n):\n    for j in range(m):\n        x[i, j] ~ Normal(0, var=v[i])"
    )
    with pytest.raises(symem.SymemError, match=r"v\[120\] shrinks to 0"):
        model.fit(da.from_array(G * (np.arange(150) != 120)[:, None], chunks=60), restarts=1)


def test_sparse_chunks_are_held_whole(load):
    fit = load("nmf").fit(
        da.from_array(G, 60).map_blocks(sparse.csr_matrix), init={"W": 1, "H": 1}, max_iter=0
    )
    assert "its chunks are sparse" in fit.warnings[0]
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(G, 2).sum())


def test_memory_does_not_follow_the_cells(load, monkeypatch):
    monkeypatch.setattr(workers, "PIECE_BYTES", 400_000)
    peaks = []
    load("nmf").fit(da.ones((2, 2)), init={"W": 1, "H": 1}, max_iter=0)  # which imports
    for rows in (400, 1600):
        x = da.random.default_rng(0).poisson(2, (rows, 500), chunks=(200, 500))
        tracemalloc.start()
        load("nmf").fit(x, init={"W": 1, "H": 1}, backend="numpy", **STEPS | {"max_iter": 1})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1200 * 500 * 8 / 4


@pytest.mark.parametrize(
    ("order", "option", "note"),
    [(1, [], ""), (-1, [], "may be other rows"), (-1, ["--rows", "new"], "")],
)
def test_predictions_are_those_in_memory(load, tmp_path, capsys, order, option, note):
    fit = load("admixture").fit(written(G, tmp_path / "g.csv"), init={"Q": Q, "F": F}, max_iter=0)
    fit.save(saved := tmp_path / "fit.json")
    path, tables = written(G[::order], tmp_path / "new.csv"), []
    for flag in ("--stream", "--no-stream"):
        assert run(["predict", str(saved), str(path), flag, *option, "-o", str(tmp_path / "out.csv")]) == 0
        tables.append(pd.read_csv(tmp_path / "out.csv"))
        said = capsys.readouterr().err
        assert note in said if note else "note" not in said
    pd.testing.assert_frame_equal(*tables, atol=0.01 if option else 1e-12)
    np.testing.assert_allclose(tables[0].Q_0, Q[::order, 0] if option else Q[:, 0], atol=0.4 * bool(option))
