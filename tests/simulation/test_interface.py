import json
import pickle

import numpy as np
import pandas as pd
import pytest

import symem
from symem.cli import run

GMM = {"w": [0.3, 0.7], "mu": [[0, 0], [6, 6]], "Sigma": [[1, 0.5], [0.5, 1]]}
HMM = {"start": [1, 0], "A": [[0.9, 0.1], [0.2, 0.8]], "rate": [1, 20]}
QUICK = {"restarts": 1, "max_iter": 3}


@pytest.fixture(scope="module")
def groups():
    rng = np.random.default_rng(0)
    data = {"group": np.repeat(["=a", "b", "c"], 8), "y": rng.normal(size=24) + np.repeat([0, 5, 9], 8)}
    return symem.load("random_intercept").fit(data, **QUICK)


def test_the_seed_decides_the_draws():
    model = symem.load("gmm")
    first, second, other = (model.simulate(GMM, n=5, seed=seed) for seed in (None, 0, 1))
    assert first["x"].shape == (5, 2) and first["z"].dtype.kind == "i"
    assert np.array_equal(first["x"], second["x"]) and not np.array_equal(first["x"], other["x"])
    assert np.array_equal(pickle.loads(pickle.dumps(first)).data["x"], first["x"])


def test_a_fit_keeps_its_groups_and_their_labels(groups):
    drawn = groups.simulate()
    assert list(drawn["group"]) == ["=a"] * 8 + ["b"] * 8 + ["c"] * 8 and drawn["u"].shape == (3,)
    assert drawn.dataset.arrays.keys() == {"y", "group"} and drawn.dataset.row_axes == groups.dataset.row_axes
    assert set(groups.simulate(n=500)["group"]) == {"=a", "b", "c"}
    assert groups.simulate(data={"group": list("vwxyz")})["u"].shape == (5,)


def test_a_fit_keeps_its_lengths_and_counts_its_weights():
    model = symem.load("hmm_poisson")
    x = model.simulate(HMM, lengths=[3, 5])["x"]
    assert list(model.fit(x, lengths=[3, 5], init=HMM, max_iter=0).simulate().lengths) == [3, 5]
    weighted = model.fit(x, lengths=[3, 5], weights=[2] * 3 + [1] * 5, init=HMM, max_iter=0)
    assert list(weighted.simulate().lengths) == [3, 3, 5]
    assert weighted.simulate(n=11).lengths is None
    counted = symem.load("poisson_mixture").fit(**QUICK)
    assert len(counted.simulate()["x"]) == counted.weight > counted.n_rows


def test_covariates_are_resampled_by_their_weights():
    model, params = symem.load("regression"), {"b0": 1, "b": [10], "sigma2": 1e-12}
    drawn = model.simulate(params, data={"x": [[1], [2], [3]]}, weights=[0, 1, 3], n=4000)
    assert np.allclose(drawn["y"], 1 + 10 * drawn["x"][:, 0])
    assert drawn["x"].mean() == pytest.approx(2.75, abs=0.03)
    assert np.allclose(model.simulate(params, data=np.array([[4.0], [5.0]]))["y"], [41, 51])


def test_the_spec_supplies_what_it_fixes(spec):
    model = spec(
        "data x[n]: real; param m[2], s: real; fix m[0] = 3; fix s = 1e-9; "
        "for j in range(n): x[j] ~ Normal(m[0] + m[1], sd=s)"
    )
    assert np.allclose(model.simulate({"m": [None, 4]}, n=3)["x"], 7)
    with pytest.raises(symem.SymemError, match="contradicts"):
        model.simulate({"m": [0, 4]}, n=3)


def test_the_table_has_a_place_for_each_kind_of_variable(spec):
    model = spec("""
        data x[n], y[m]: count; data g[n]: category("p", "q"); latent z[n], u[n]: binary
        for j in range(n):; >z[j] ~ Bernoulli(0.5); >x[j] ~ Poisson(3); >g[j] ~ Point("q")
        >if z[j]: u[j] ~ Point(1)
        for i in range(m): y[i] ~ Poisson(3)""")
    drawn = model.simulate(sizes={"n": 30, "m": 20})
    table = drawn.table()
    assert list(table) == ["x", "y", "g", "z", "u"] and (table["g"] == "q").all()
    assert list(table["y"].dropna()) == list(drawn["y"])
    assert list(table["u"].isna()) == list(drawn["z"] == 0)


@pytest.mark.parametrize(
    ("name", "params", "keywords", "words"),
    [
        ("gmm", {"w": [0.5, 0.5]}, {}, r"needs values of mu\[K, d\], Sigma"),
        ("gmm", GMM | {"w": [0.5, 0.9]}, {"n": 5}, "--params"),
        ("gmm", GMM, {}, "number of rows is not given"),
        ("gmm", GMM, {"n": 0}, "cannot be 0"),
        ("gmm", GMM, {"n": 5, "seed": -1}, "seed"),
        ("gmm", GMM, {"n": 10**12}, "memory"),
        ("gmm", GMM, {"n": 5, "sizes": {"K": 3}}, "K is 3"),
        ("hmm_poisson", HMM, {"n": 5, "lengths": [2, 2]}, "make them agree"),
        ("regression", {"b0": 0, "b": [1], "sigma2": 1}, {"n": 5}, r"needs data for x\[n, d\]"),
        (
            "regression",
            {"b0": 0, "b": [1], "sigma2": 1},
            {"data": {"x": [[1], [np.nan]]}},
            "cannot be missing",
        ),
    ],
)
def test_a_mistake_is_explained(name, params, keywords, words):
    with pytest.raises(symem.SymemError, match=words):
        symem.load(name).simulate(params, **keywords)


def test_the_command_writes_what_fit_and_predict_read(tmp_path, capsys):
    table, saved, again = (str(tmp_path / name) for name in ("drawn.csv", "fit.json", "again.csv"))
    assert run(["simulate", "gmm", "--params", json.dumps(GMM), "--size", "n=2000", "-o", table]) == 0
    assert list(pd.read_csv(table)) == ["x[0]", "x[1]", "z"]
    assert run(["fit", "gmm", table, "-o", saved]) == 0
    assert np.allclose(np.sort(symem.load_fit(saved).params["mu"], axis=0), GMM["mu"], atol=0.15)
    symem.load("gmm").fit(**QUICK).save(saved)
    assert run(["simulate", saved, "-o", again]) == 0
    assert len(pd.read_csv(again)) == 272
    assert run(["predict", saved, again]) == 0
    assert run(["simulate", saved, "-o", saved]) == 2
    assert "overwrite" in capsys.readouterr().err


def test_the_command_draws_sequences(tmp_path):
    table = tmp_path / "drawn.csv"
    arguments = ["--params", json.dumps(HMM), "--sequences", "3", "--size", "T=4", "-o", str(table)]
    assert run(["simulate", "hmm_poisson", *arguments]) == 0
    drawn = pd.read_csv(table)
    assert list(drawn["sequence"]) == [0] * 4 + [1] * 4 + [2] * 4 and not drawn["z"][::4].any()


def test_a_saved_fit_needs_its_covariates_again_and_labels_stay_text(groups, tmp_path, capsys):
    saved, covariates, table = (str(tmp_path / name) for name in ("fit.json", "groups.csv", "drawn.csv"))
    groups.save(saved)
    assert run(["simulate", saved]) == 2
    assert "covariates.csv" in capsys.readouterr().err
    pd.DataFrame({"group": ["=a", "b", "=a"]}).to_csv(covariates, index=False)
    assert run(["simulate", saved, covariates, "-o", table]) == 0
    drawn = pd.read_csv(table)
    assert list(drawn["group"]) == ["'=a", "b", "'=a"] and drawn["u"][0] == drawn["u"][2] != drawn["u"][1]
