"""The oracle of a streamed fit is the fit in memory."""

import io
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import symem
from symem.cli import run
from symem.fitting.memory import MemoryLimit
from symem.scaling import choice, cutting, workers
from tests.engine.harness import parse


@pytest.fixture
def write(tmp_path):
    def written(frame, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        frame.to_parquet(path, index=False) if name.endswith("parquet") else frame.to_csv(path, index=False)
        return path

    return written


@pytest.fixture
def compare(load, plain, write, assert_same):
    def both(name, frame, file="data.csv", **options):
        path, options = write(frame, file), plain.get(name, {}) | options
        fit = load(name).fit(path, stream=True, **options)
        assert_same(fit, load(name).fit(path, **options))
        return fit

    return both


@pytest.fixture(scope="module")
def groups():
    rng = np.random.default_rng(3)
    group = np.repeat(np.arange(100), rng.integers(1, 20, 100))
    return pd.DataFrame({"group": group, "y": rng.normal(rng.normal(size=100)[group])})


@pytest.mark.parametrize("file", ["data.csv", "data.csv.gz", "data.parquet"])
def test_a_mixture_with_weights_and_a_late_gap(compare, mixture, file):
    frame = mixture.copy()
    frame.loc[1400, "x"] = np.nan
    frame.loc[100:700, "w"] = 0
    compare("gmm_1d", frame, file, weights="w")


def test_a_prior_counts_once(compare, mixture):
    compare("gmm_map", mixture)


def test_statistics_are_retaken_about_a_mean_that_moved_far(compare, mixture, plain):
    compare("gmm_1d", mixture + 1e7, init=plain["gmm_1d"]["init"] | {"mu": [0, 1], "sigma2": 1e14})


def test_a_numeric_m_step(compare, experts):
    compare("mixture_of_experts", experts)


@pytest.mark.parametrize("file", ["data.csv", "data.parquet"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_sequences_stay_whole(compare, chains, monkeypatch, file, interleaved):
    monkeypatch.setattr(cutting, "KEYS_AT_ONCE", 16)
    order = np.argsort(chains.groupby("id").cumcount(), kind="stable") if interleaved else slice(None)
    compare("hmm_poisson", chains.iloc[order], file, sequence="id")


def test_a_numeric_m_step_over_the_windows_of_a_chain(write, chains, assert_same):
    model = parse("""
data   x[T]: count
data   u[T]: real
latent z[T]: binary
param  a[2], b: real
param  rate[2]: positive
z[0] ~ Bernoulli(1/2)
for t in range(1, T):
    z[t] ~ Bernoulli(sigmoid(a[z[t-1]] + b * u[t]))
for t in range(T):
    x[t] ~ Poisson(rate[z[t]])
""")
    path = write(chains.assign(u=np.cos(chains.index)))
    options = {"init": {"a": [-1, 1], "b": 0, "rate": [1, 5]}, "max_iter": 2, "tol": 0, "sequence": "id"}
    assert_same(model.fit(path, stream=True, **options), model.fit(path, **options))


@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_stay_whole(compare, groups, shuffled):
    compare("random_intercept", groups.sample(frac=1, random_state=0) if shuffled else groups)


def test_labels_are_coded_alike_where_a_piece_lacks_some(write, assert_same):
    model = parse(
        "data y[n]: category(V)\nparam p: simplex(V)\nfor j in range(n):\n    y[j] ~ Categorical(p)"
    )
    path = write(pd.DataFrame({"y": np.repeat([10, 9, 200], [3000, 2000, 5000])}))
    fit = model.fit(path, stream=True)
    assert fit.dataset is None
    assert fit.labels == {"y": ("9", "10", "200")}
    np.testing.assert_allclose(fit.params["p"], [0.2, 0.3, 0.5])


def test_default_starts_reach_the_same_maximum_on_sorted_data(load, write, monkeypatch):
    monkeypatch.setattr(workers, "PIECE_BYTES", 80_000)
    rng = np.random.default_rng(4)
    x = np.sort(rng.normal(rng.choice([0, 6, 12], 50_000, p=[0.6, 0.38, 0.02])))
    path = write(pd.DataFrame({"x": x}), "data.parquet")
    fit, whole = (
        load("gmm_1d").fit(path, sizes={"K": 3}, stream=each, backend="numpy") for each in (True, False)
    )
    assert fit.loglik == pytest.approx(whole.loglik, abs=0.01)
    np.testing.assert_allclose(fit.params["mu"], whole.params["mu"], atol=0.01)


@pytest.mark.parametrize(("name", "options"), [("hmm_poisson", {"sequence": "id"}), ("random_intercept", {})])
def test_default_starts_from_a_sample_of_units(load, write, chains, groups, monkeypatch, name, options):
    monkeypatch.setattr("symem.scaling.sampling.sample_size", lambda *_: 60)
    monkeypatch.setattr("symem.scaling.sampling.FEWEST_UNITS", 24)
    path = write(chains if options else groups)
    fit, whole = (load(name).fit(path, stream=each, restarts=2, **options) for each in (True, False))
    assert fit.loglik == pytest.approx(whole.loglik, abs=0.01)


def test_a_folder_and_a_large_file_stream_unasked(load, write, mixture, plain, assert_same, monkeypatch):
    model, options = load("gmm_1d"), plain["gmm_1d"]
    whole = model.fit(path := write(mixture), **options)
    for number, rows in enumerate([slice(0), slice(700), slice(700, None)]):
        folder = write(mixture[rows], f"parts/{number}.csv").parent
    assert_same(model.fit(folder, **options), whole)
    assert model.fit(folder, stream=False, **options).history == whole.history
    monkeypatch.setattr(choice, "memory_limit", lambda: MemoryLimit(path.stat().st_size, "", ""))
    assert_same(model.fit(path, **options), whole)


def test_standard_input(load, mixture, plain, assert_same, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(mixture.to_csv().encode())))
    fit = load("gmm_1d").fit("-", stream=True, **plain["gmm_1d"])
    assert_same(fit, load("gmm_1d").fit(mixture, **plain["gmm_1d"]))


def test_one_sequence_is_held_whole(load, write, chains, plain):
    fit = load("hmm_poisson").fit(write(chains), stream=True, **plain["hmm_poisson"])
    assert "held in memory as a whole, because it is one sequence" in fit.warnings[0]


@pytest.mark.parametrize(("value", "rate"), [("many", [1, 5]), ("-1", [1, 5]), ("3", [0, 0])])
def test_errors_name_the_same_line(load, write, chains, plain, value, rate):
    frame = chains.assign(x="0")
    frame.loc[[2000, 2500], "x"] = value
    model = parse(load("hmm_poisson").text.replace("positive", "nonnegative"))
    messages = set()
    for stream in (True, False):
        with pytest.raises(symem.SymemError, match="line 2002 of") as error:
            model.fit(
                write(frame), sequence="id", stream=stream, init=plain["hmm_poisson"]["init"] | {"rate": rate}
            )
        messages.add(str(error.value))
    assert len(messages) == 1


def test_an_empty_component_is_reported(compare, mixture, plain):
    fit = compare("gmm_1d", mixture, init=plain["gmm_1d"]["init"] | {"mu": [0, 1e4]})
    assert any("empty" in warning for warning in fit.warnings)


def test_files_with_other_columns_are_refused(load, write, mixture):
    write(mixture, "parts/a.csv")
    with pytest.raises(symem.SymemError, match="b.csv has the columns 'w', 'x'"):
        load("gmm_1d").fit(write(mixture[["w", "x"]], "parts/b.csv").parent)


def test_memory_does_not_grow_with_the_rows(load, write, plain, monkeypatch):
    monkeypatch.setattr(workers, "PIECE_BYTES", 200_000)
    peaks = []
    for rows in (100_000, 100_000, 800_000):  # the first run imports
        path = write(pd.DataFrame({"x": np.random.default_rng(5).normal(size=rows)}), "data.parquet")
        tracemalloc.start()
        load("gmm_1d").fit(path, stream=True, backend="numpy", **plain["gmm_1d"] | {"max_iter": 1})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("ending", ["csv", "json", "parquet"])
def test_predictions_are_those_in_memory(load, write, chains, plain, tmp_path, ending):
    load("hmm_poisson").fit(chains, sequence="id", **plain["hmm_poisson"]).save(
        saved := tmp_path / "fit.json"
    )
    frame = chains.astype({"x": "Int64"}).assign(dose="1", remark="1")
    frame.loc[2400, ["x", "dose", "remark"]] = [None, "0.5", "late"]
    tables = []
    for flag in ("--stream", "--no-stream"):
        output = tmp_path / f"out{flag}.{ending}"
        assert run(["predict", str(saved), str(write(frame)), flag, "-o", str(output)]) == 0
        tables.append(getattr(pd, f"read_{ending}")(output))
    assert "x_filled" in tables[0]
    pd.testing.assert_frame_equal(*tables)


def test_rows_that_a_key_gives_to_one_sum_are_streamed_together(load, write, assert_same, tmp_path):
    rng, model = np.random.default_rng(0), load("rna_seq")
    reads = {"read": np.sort(rng.integers(0, 300, 700)), "transcript": rng.integers(0, 5, 700)}
    frame = pd.DataFrame(reads | {"read": [f"r{r}" for r in reads["read"]], "chance": rng.random(700)})
    options = {"init": {"theta": [0.2] * 5}, "max_iter": 4, "tol": 0, "accelerate": False}
    fit = model.fit(write(frame.sample(frac=1, random_state=0)), stream=True, **options)
    assert_same(fit, whole := model.fit(frame, **options))
    fit.save(saved := tmp_path / "fit.json")
    assert run(["predict", str(saved), str(write(frame)), "--stream", "-o", str(tmp_path / "out.csv")]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), whole.annotate(), check_dtype=False)


def test_predict_does_not_write_into_the_folder_that_it_reads(write, mixture, capsys):
    path = write(mixture, "parts/a.csv")
    assert run(["predict", "fit.json", str(path.parent), "-o", str(path)]) == 2
    assert "would be part of the input" in capsys.readouterr().err


def test_predict_refuses_a_scattered_sequence(load, write, chains, plain, tmp_path, capsys):
    load("hmm_poisson").fit(chains, sequence="id", **plain["hmm_poisson"]).save(
        saved := tmp_path / "fit.json"
    )
    assert run(["predict", str(saved), str(write(pd.concat([chains, chains[:1]]))), "--stream"]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert "do not lie together: some are at line 2 of" in err
    assert f"others at line {len(chains) + 2} of" in err
