"""Joins, sparse parameters and forests, in parts."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import symem
from symem.cli import run
from symem.errors import DataError, SymemError
from symem.scaling import members
from tests.engine.harness import parse

STEPS = {"max_iter": 3, "tol": 0, "accelerate": False}
EXCITING = {"init": {"mu": [0.2, 0.3], "alpha": [[0.2, 0.1], [0.3, 0.1]], "beta": 0.7}, **STEPS}
FOREST = """
size   K = 2
data   parent[N]: category(N)
data   x[N]: real
latent z[N]: category(K)
param  start, A[K]: simplex(K)
param  mu[K]: real
for v in range(N):
    if parent[v] == v:
        z[v] ~ Categorical(start)
    else:
        z[v] ~ Categorical(A[z[parent[v]]])
    x[v] ~ Normal(mu[z[v]], var=1)
"""
BRANCHING = {"init": {"start": [0.4, 0.6], "A": [[0.7, 0.3], [0.4, 0.6]], "mu": [-1, 2]}, **STEPS}


def written(frame, path):
    frame.to_csv(path, index=False)
    return path


def events(count=600, seed=0):
    rng = np.random.default_rng(seed)
    t = np.cumsum(rng.exponential(np.where(rng.random(count) < 0.5, 0.3, 4))).round(1) + 1  # with ties
    return pd.DataFrame({"t": t, "kind": rng.choice(["a", "b"], count), "horizon": t[-1] + 20})


def corpus(count=120):
    rng = np.random.default_rng(1)
    source = pd.DataFrame(
        {"source_sentence": np.arange(count).repeat(4), "e": rng.integers(0, 30, 4 * count)}
    )
    target = source.sample(frac=0.9, random_state=0).sort_values("source_sentence")
    words = np.where(rng.random(len(target)) < 0.8, target.e, rng.integers(0, 30, len(target)))
    target = pd.DataFrame({"sentence": target.source_sentence, "f": [f"f{word}" for word in words]})
    return target, source.assign(e=[f"e{word}" for word in source.e])


def forest(sizes, shuffled=False):
    rng = np.random.default_rng(2)
    firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows = np.arange(len(firsts))
    parent, z = firsts + (rng.random(len(rows)) * (rows - firsts)).astype(int), rng.random(len(rows)) < 0.5
    for v in rows:
        z[v] = z[parent[v]] ^ (rng.random() < 0.15)
    order = rng.permutation(rows) if shuffled else rows
    return pd.DataFrame(
        {"parent": np.argsort(order)[parent[order]], "x": rng.normal(3.0 * z)[order].round(3)}
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_window_reaches_into_other_parts(load, assert_same, tmp_path, shuffled):
    frame = events().sample(frac=1, random_state=0) if shuffled else events()
    path = written(frame, tmp_path / "events.csv")
    fit = load("hawkes").fit(path, stream=True, **EXCITING)
    assert_same(fit, load("hawkes").fit(path, **EXCITING))
    (mu, alpha, beta), kind = (fit.params[name] for name in ("mu", "alpha", "beta")), 1 * (frame.kind == "b")
    lag = np.subtract.outer(frame.t.values, frame.t.values)
    excited = np.where((lag > 0) & (lag < 10), alpha[kind][:, kind].T * beta * np.exp(-beta * abs(lag)), 0)
    by_hand = np.log(mu[kind] + excited.sum(1)).sum() - alpha[kind].sum() - mu.sum() * frame.horizon.max()
    assert fit.loglik == pytest.approx(by_hand, rel=1e-12)


def test_the_default_fit_of_a_window_and_its_errors(load, tmp_path):
    path = written(events(), tmp_path / "events.csv")
    fit, whole = (load("hawkes").fit(path, stream=stream, se=True) for stream in (True, False))
    assert fit.dataset is None
    assert fit.loglik == pytest.approx(whole.loglik, abs=1e-5)
    np.testing.assert_allclose(fit.stderr["beta"], whole.stderr["beta"], rtol=1e-2)
    assert fit.score(path) == pytest.approx(whole.score(path))
    with pytest.raises(SymemError, match="ties its rows together"):
        load("hawkes").fit(path, stream=True, robust=True)


def test_a_sum_over_the_rows_and_a_numeric_update(assert_same, tmp_path):
    model = parse("""
data  t[n], end, width: positive
param mu, alpha, beta: positive
for i in range(n):
    let recent = sum(exp(-beta * (t[i] - t[j])) for j in range(n) if 0 < t[i] - t[j] < width)
    factor log(mu + alpha * beta * recent)
factor -mu * end - sum(alpha * (1 - exp(-beta * (end - t[i]))) for i in range(n))
""")
    frame = events().rename(columns={"horizon": "end"}).assign(width=6)
    options = {"init": {"mu": 0.2, "alpha": 0.3, "beta": 1}, **STEPS}
    path = written(frame, tmp_path / "events.csv")
    assert_same(model.fit(path, stream=True, **options), model.fit(path, **options))
    weighted = model.fit(written(frame.assign(w=2), path), stream=True, weights="w", **options)
    assert "sums over the rows without their weights" in weighted.warnings[0]


def test_a_mean_of_neighbours_with_weights(assert_same, tmp_path):
    model = parse("""
data  t[n], u[n], y[n]: real
param a, b: real
param s: positive
for i in range(n):
    let near = sum(u[j] for j in range(n) if -3 <= t[j] - t[i] <= 3)
    y[i] ~ Normal(a + b * near / sum(1 for j in range(n) if -3 <= t[j] - t[i] <= 3), var=s)
""")
    rng = np.random.default_rng(3)
    frame = events().assign(u=rng.normal(size=600), y=rng.normal(size=600), w=rng.integers(0, 3, 600))
    frame.loc[100:250, "w"] = 0  # whole parts, which their neighbours still read
    path, options = (
        written(frame, tmp_path / "y.csv"),
        {"weights": "w", "init": {"a": 0, "b": 0, "s": 1}, **STEPS},
    )
    assert_same(model.fit(path, stream=True, **options), model.fit(path, **options))


@pytest.mark.parametrize(
    "line",
    [
        "factor log(mu + sum(exp(t[j] - t[i]) for j in range(n) if t[j] < t[i])) - mu",
        "factor log(mu + t[0]) - mu",
        "factor log(mu + t[i]) - mu / n",
    ],
)
def test_other_ties_keep_the_data_whole(tmp_path, line):
    model = parse(f"data t[n]: positive\nparam mu: positive\nfor i in range(n):\n    {line}\n")
    fit = model.fit(written(events()[["t"]], tmp_path / "t.csv"), stream=True, init={"mu": 1}, **STEPS)
    assert "held in memory as a whole" in fit.warnings[0]


def test_a_second_table_and_a_sparse_parameter(load, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(members, "SLICE_ROWS", 50)
    target, source = corpus()
    path, other = written(target, tmp_path / "f.csv"), written(source, tmp_path / "e.csv")
    options = {"extra": dict.fromkeys(source, other), "init": {"t": 1}, **STEPS}
    fit, whole = (load("ibm_model_1").fit(path, stream=stream, **options) for stream in (True, False))
    assert fit.dataset is None
    np.testing.assert_allclose(fit.history, whole.history, rtol=1e-12)
    np.testing.assert_allclose(fit.params["t"].toarray(), whole.params["t"].toarray(), rtol=1e-10)
    assert (fit.sizes, fit.labels, fit.n_params) == (whole.sizes, whole.labels, whole.n_params)

    fit.save(tmp_path / "fit.json")
    command = [
        "predict",
        str(tmp_path / "fit.json"),
        str(path),
        *(f"--data={name}={other}" for name in source),
    ]
    assert run([*command, "--stream", "-o", str(tmp_path / "a.csv")]) == 0
    assert "as a whole" not in capsys.readouterr().err
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "a.csv").a, whole.predict())


def test_chunks_beside_a_second_table_of_their_length(load):
    target, source = corpus()
    data = {"sentence": target.sentence.values, "f": pd.factorize(target.f)[0]}
    source = {"source_sentence": source.source_sentence.values, "e": pd.factorize(source.e)[0]}
    data = {name: np.resize(column, len(source["e"])) for name, column in data.items()}
    lazy = {name: da.from_array(column, 120) for name, column in (data | source).items()}
    fit, whole = (load("ibm_model_1").fit(each, init={"t": 1}, **STEPS) for each in (lazy, data | source))
    assert fit.dataset is None
    np.testing.assert_allclose(fit.history, whole.history, rtol=1e-12)


def test_a_second_table_in_the_columns_of_the_first_is_not_cut(load, tmp_path):
    target, source = corpus()
    path = written(pd.concat([target.reset_index(drop=True), source], axis=1), tmp_path / "both.csv")
    fit = load("ibm_model_1").fit(path, stream=True, init={"t": 1}, **STEPS)
    assert "source_sentence does not run along the rows" in fit.warnings[0]


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_forest_is_cut_between_its_trees(assert_same, tmp_path, shuffled):
    frame = forest([*[7, 1, 30] * 20, 900, *[12] * 100], shuffled)
    frame.loc[2000, "x"] = np.nan
    path, model = written(frame, tmp_path / "forest.csv"), parse(FOREST)
    fit, whole = (model.fit(path, stream=stream, **BRANCHING) for stream in (True, False))
    assert_same(fit, whole)
    fit.save(tmp_path / "fit.json")
    assert (
        run(["predict", str(tmp_path / "fit.json"), str(path), "--stream", "-o", str(tmp_path / "z.csv")])
        == 0
    )
    found, wanted = (each.drop(columns="x") for each in (pd.read_csv(tmp_path / "z.csv"), whole.annotate()))
    np.testing.assert_allclose(found.to_numpy(float), wanted.to_numpy(float), rtol=1e-6, atol=1e-9)


def test_what_kernels_keep_of_a_part_survives_the_disk(assert_same, tmp_path):
    path, model = written(forest([12] * 100), tmp_path / "forest.csv"), parse(FOREST)
    assert_same(model.fit(path, stream=True, backend="numba", **BRANCHING), model.fit(path, **BRANCHING))


def test_the_starts_of_a_large_forest_race_on_some_trees(tmp_path, monkeypatch):
    monkeypatch.setattr(symem.scaling.workers, "PIECE_BYTES", 100_000)
    path, model = written(forest([40] * 1000, shuffled=True), tmp_path / "forest.csv"), parse(FOREST)
    best = model.fit(path, init=BRANCHING["init"], backend="numpy").loglik
    for stream in (True, False):
        assert model.fit(path, stream=stream, backend="numpy").loglik == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    ("parents", "message"),
    [({700: 1100, 1100: 700}, "700, 1100 descend .* line 702"), ({1100: 1200}, "line 1102 .* 0 to 1199")],
)
def test_faults_of_a_forest_name_the_rows_of_the_file(tmp_path, parents, message):
    frame = forest([12] * 100)
    frame.loc[list(parents), "parent"] = list(parents.values())
    with pytest.raises(DataError, match=f"(?s){message}"):
        parse(FOREST).fit(written(frame, tmp_path / "forest.csv"), stream=True)


def test_a_coefficient_inside_a_joined_sum(assert_same, tmp_path):
    model = parse("""
data  s[n], source[m]: category(S)
data  y[n], v[m]: real
param a, c: real
param noise: positive
for j in range(n):
    y[j] ~ Normal(a + sum(c * v[l] for l in range(m) if source[l] == s[j]), var=noise)
""")
    rng = np.random.default_rng(4)
    source, v, s = np.arange(200).repeat(3), rng.normal(size=600), np.sort(rng.integers(0, 200, 700))
    x = np.bincount(source, v)[s]
    path = written(pd.DataFrame({"s": s, "y": (y := rng.normal(1 + 2 * x))}), tmp_path / "y.csv")
    options = {"extra": {"source": source, "v": v}, "init": {"a": 0, "c": 0, "noise": 1}, **STEPS}
    fit = model.fit(path, stream=True, **options)
    assert_same(fit, model.fit(path, **options))
    np.testing.assert_allclose([fit.params["c"], fit.params["a"]], np.polyfit(x, y, 1))


def test_a_single_value_may_stand_in_one_piece_but_not_differ_between_two(load, assert_same, tmp_path):
    frame, path = events(), tmp_path / "events.csv"
    whole = load("hawkes").fit(frame, **EXCITING)
    frame["horizon"] = frame.horizon.where(frame.index == 300)
    assert_same(load("hawkes").fit(written(frame, path), stream=True, **EXCITING), whole)
    frame.loc[599, "horizon"] = 9000
    with pytest.raises(DataError, match="line 601 .* has '9000.0', but the single value horizon .* line 302"):
        load("hawkes").fit(written(frame, path), stream=True, **EXCITING)


@pytest.mark.parametrize("stream", [False, True])
def test_a_word_whose_sentence_has_no_source_is_refused(load, tmp_path, stream):
    target, source = corpus()
    extra = {name: column.values for name, column in source[source.source_sentence != 100].items()}
    line = 2 + (target.sentence < 100).sum()
    with pytest.raises(DataError, match=f"line {line} .* must sum to 1"):
        load("ibm_model_1").fit(written(target, tmp_path / "f.csv"), extra=extra, stream=stream)
