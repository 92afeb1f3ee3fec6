import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from symem import Model


def test_three_coins_reach_the_published_estimates(symem):
    done = symem("fit", "three_coin", "--init", '{"pi": 0.4, "p": 0.6, "q": 0.7}', "--plain", "--json")
    fit = json.loads(done.out)
    assert fit["params"] == pytest.approx({"pi": 0.4064, "p": 0.5368, "q": 0.6432}, abs=1e-4)
    assert {"loglik", "n_passes", "converged", "n_params", "aic", "bic", "warnings"} <= fit.keys()
    assert len(fit["history"]) == fit["n_iter"] + 1


def test_options_choose_the_columns_and_the_weights(symem):
    Path("a.csv").write_text("id,height,people\n1,10,3\n2,20,1\n")
    done = symem("fit", "normal", "a.csv", "--column", "x=height", "--weights", "people", "--json")
    assert json.loads(done.out)["params"] == pytest.approx({"mu": 12.5, "sigma2": 18.75})


def test_plain_turns_acceleration_off(symem):
    plain, fast = (json.loads(symem("fit", "gmm_1d", "--json", *option).out) for option in (["--plain"], []))
    assert plain["n_passes"] == plain["n_iter"] + 1
    assert plain["history"] != fast["history"]


@pytest.mark.parametrize("command", ["fit", "select"])
def test_a_warning_is_a_message_and_shows_once(symem, command):
    done = symem(command, "three_coin")
    assert (done.out.count("not identifiable"), done.err.count("not identifiable")) == (0, 1)


def test_a_saved_fit_serves_as_a_start(symem):
    first = symem(
        "fit", "gmm_1d", "--size", "K=3", "--restarts", "1", "--max-iter", "2", "--json", "-o", "a.json"
    )
    assert Path("a.json").read_text() == first.out
    assert "did not converge" in first.err
    second = json.loads(
        symem("fit", "gmm_1d", "--init", "a.json", "--tol", "0", "--max-iter", "3", "--json").out
    )
    assert (second["history"][0], second["n_iter"]) == (pytest.approx(json.loads(first.out)["loglik"]), 3)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["absent.em"], 2, "neither a file nor"),
        (["."], 2, "cannot read"),
        (["normal", "absent.csv"], 2, "cannot read absent.csv"),
        (["normal", "--init", "{mu: 1}"], 2, "not valid JSON"),
        (["normal", "--init", "[1]"], 2, "must map names"),
        (["normal", "--fix", "absent.json"], 2, "neither JSON nor a file"),
        (["gmm", "--size", "K"], 2, "K=3"),
        (["gmm", "--size", "K=two"], 2, "whole number"),
        (["gmm", "--size", "K=2", "--size", "K=3"], 2, "twice"),
        (["normal", "--tol", "nan"], 2, "tol"),
        (["normal", "--tolerance", "1"], 2, "No such option"),
        (["same.csv", "normal"], 2, "the spec comes first"),
        (["gmm_dig"], 2, "did you mean gmm_diag"),
        (["normal", "--fix", '{"mu": 0}', "--fix", '{"sigma2": 1}'], 2, "--fix is given more than once"),
        (["normal", "--fix", '{"mu": 0, "mu": 1}'], 2, "'mu' is given twice"),
        (["normal", "same.csv", "--checkpoint", "same.csv"], 2, "overwrite the input"),
        (["normal", "--checkpoint", "fit.json"], 2, "a file of its own"),
        (["normal", "--report", "fit.pdf"], 2, "cannot write the report as .pdf"),
        (["normal", "same.csv"], 3, "collapsed"),
    ],
)
def test_a_failure_explains_itself_and_keeps_the_output(symem, arguments, status, words):
    Path("same.csv").write_text("x\n1\n1\n1\n")
    Path("fit.json").write_text("old")
    done = symem("fit", *arguments, "-o", "fit.json")
    assert (done.status, done.out, Path("fit.json").read_text()) == (status, "", "old")
    assert done.err.startswith("error: ")
    assert words in done.err


@pytest.mark.parametrize(
    ("output", "words"), [("a.csv", "overwrite the input"), ("no/a.json", "cannot write")]
)
def test_a_bad_output_is_refused_before_the_fit(symem, monkeypatch, output, words):
    monkeypatch.delattr(Model, "fit")
    Path("a.csv").write_text("x\n1\n2\n")
    assert words in symem("fit", "normal", "a.csv", "-o", output).err


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_an_emergency_shows_no_traceback(symem, monkeypatch, error, status):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(Model, "fit", fail)
    assert symem("fit", "normal").status == status


def test_an_interrupted_fit_is_kept_beside_the_old_one(symem, monkeypatch):
    fit = Model.fit
    monkeypatch.setattr(Model, "fit", lambda *a, **k: replace(fit(*a, **k), stop_reason="interrupted"))
    Path("fit.json").write_text("old")
    assert symem("fit", "normal", "-o", "fit.json").status == 130
    assert Path("fit.json").read_text() == "old"
    assert json.loads(Path("fit.interrupted.json").read_text())["converged"] is False


def test_a_second_fit_imports_nothing_heavy(symem):
    first = symem("fit", "gmm", "--json")
    command = [sys.executable, "-X", "importtime", "-m", "symem", "fit", "gmm", "--json"]
    second = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert second.stdout == first.out
    imported = {line.rpartition("|")[2].strip() for line in second.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"sympy", "lark", "numba", "pandas"}


def test_a_bootstrap_resamples_the_clusters(symem, tmp_path):
    """Each of 40 values is there four times, so the rows alone would give half the error."""
    values = np.random.default_rng(0).normal(size=40)
    (tmp_path / "x.csv").write_text("x,id\n" + "".join(f"{x},{at}\n" * 4 for at, x in enumerate(values)))
    fit = json.loads(symem("fit", "normal", "x.csv", "--cluster", "id", "--bootstrap", "60", "--json").out)
    assert fit["stderr"]["mu"] == pytest.approx(values.std() / np.sqrt(40), rel=0.25)
    assert fit["notes"] == [
        "The standard errors are from a bootstrap of 60 replicates, which resample the clusters."
    ]
