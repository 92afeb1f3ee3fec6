import json
import subprocess
import sys
import time

import numpy as np
import pytest

import symem


@pytest.mark.parametrize("stream", [False, True])
def test_a_fit_goes_on_as_if_it_had_not_stopped(load, mixture, tmp_path, stream):
    mixture.to_csv(path := tmp_path / "data.csv")
    options = {"tol": 0, "accelerate": False, "restarts": 1, "stream": stream}
    model, checkpoint = load("gmm_1d"), tmp_path / "state.json"
    model.fit(path, max_iter=3, checkpoint=checkpoint, **options)
    resumed = model.fit(path, max_iter=8, checkpoint=checkpoint, **options)
    unbroken = model.fit(path, max_iter=8, **options)
    np.testing.assert_allclose(resumed.history, unbroken.history, rtol=1e-13)
    np.testing.assert_allclose(resumed.params["mu"], unbroken.params["mu"], rtol=1e-12)


def test_a_finished_fit_is_not_made_again(load, mixture, tmp_path):
    first, second = (load("gmm_1d").fit(mixture, checkpoint=tmp_path / "state.json") for _ in range(2))
    assert second.converged
    assert (second.n_iter, second.starts, second.starts_at_best) == (
        first.n_iter,
        first.starts,
        first.starts_at_best,
    )
    np.testing.assert_allclose(second.params["mu"], first.params["mu"], rtol=1e-12)


def test_a_killed_fit_resumes_and_leaves_nothing_behind(load, mixture, plain, tmp_path, monkeypatch):
    (folder := tmp_path / "parts").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    for number in range(2):
        mixture[number::2].to_parquet(folder / f"{number}.parquet", index=False)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("symem.scaling.workers.PIECE_BYTES", 1 << 23)
    checkpoint, options = tmp_path / "state.json", plain["gmm_1d"]
    command = [sys.executable, "-m", "symem", "fit", "gmm_1d", folder, "--checkpoint", checkpoint, "--plain"]
    command += ["--tol", "0", "--max-iter", "100000000", "--init", json.dumps(options["init"])]
    with subprocess.Popen(command) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not list(scratch.iterdir())
    done = json.loads(checkpoint.read_text())["stage"]["history"]
    options = options | {"max_iter": len(done) + 3}
    resumed, unbroken = (
        load("gmm_1d").fit(folder, checkpoint=checkpoint, **options),
        load("gmm_1d").fit(folder, **options),
    )
    assert resumed.n_passes == unbroken.n_passes + 1
    np.testing.assert_allclose(resumed.history, unbroken.history, rtol=1e-13)


@pytest.mark.parametrize("change", ["spec", "data", "options"])
def test_the_checkpoint_of_another_fit_is_refused(load, mixture, plain, tmp_path, change):
    options = plain["gmm_1d"] | {"checkpoint": tmp_path / "state.json"}
    load("gmm_1d").fit(mixture, **options)
    before = options["checkpoint"].read_bytes()
    frame = mixture.copy()
    frame.loc[1499, "x"] += 1e-9 * (change == "data")
    with pytest.raises(symem.SymemError, match=f"differs in its {change}\n"):
        model = load("gmm_map" if change == "spec" else "gmm_1d")
        model.fit(frame, **options, fixed={"w": [0.5, 0.5]} if change == "options" else None)
    assert options["checkpoint"].read_bytes() == before


@pytest.mark.parametrize("text", ["x\n1\n", '{"params": {}}'])
def test_another_file_is_never_overwritten(load, mixture, tmp_path, text):
    (path := tmp_path / "precious").write_text(text)
    with pytest.raises(symem.SymemError, match="another name"):
        load("gmm_1d").fit(mixture, checkpoint=path)
    assert path.read_text() == text
