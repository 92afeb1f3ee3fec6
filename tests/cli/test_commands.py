import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from symem import load


def test_models_lists_and_prints_the_bundled_specs(symem):
    assert "Three coins" in next(
        line for line in symem("models").out.splitlines() if line.startswith("three_")
    )
    assert symem("models", "gmm").out == load("gmm").text


def test_generate_writes_the_module_that_fits_run(symem):
    assert symem("generate", "three_coin", "-o", "coins.py").out == ""
    assert Path("coins.py").read_text(encoding="utf-8") == load("three_coin").source()


def test_derive_gives_the_kind_of_each_update(symem):
    updates = json.loads(symem("derive", "three_coin", "--format", "json").out)["updates"]
    assert {name: update["kind"] for name, update in updates.items()} == dict.fromkeys(
        ["pi", "p", "q"], "closed"
    )


def test_latex_is_a_whole_document_only_in_a_tex_file(symem):
    assert r"\documentclass" not in symem("derive", "three_coin", "--format", "latex").out
    symem("derive", "three_coin", "-o", "coins.tex")
    assert r"\documentclass" in Path("coins.tex").read_text(encoding="utf-8")


def test_a_faulty_spec_is_shown_with_its_place(symem):
    Path("bad.em").write_text("data x[n]: reel\n")
    done = symem("generate", "bad.em")
    assert (done.status, done.out) == (2, "")
    assert "bad.em:1:12" in done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["derive", "gmm", "-o", "gmm.pdf"], "cannot write a derivation as .pdf"),
        (["fit", "gmm", "-o", "gmm.csv"], "cannot write the fit as .csv"),
        (["derive", "mine"], "did you mean mine.em?"),
        (["predict", "gmm"], "gmm is a model, not a fit"),
        (["select", "gmm", "gmm_dig"], "did you mean gmm_diag"),
        (["simulate", "normal", "--params", '{"mu": 0, "sigma2": 1}'], "--size n=1000"),
    ],
)
def test_a_newcomer_is_told_the_remedy(symem, arguments, words):
    Path("mine.em").touch()
    done = symem(*arguments)
    assert (done.status, done.out, os.listdir()) == (2, "", ["mine.em"])
    assert words in done.err


def test_a_size_may_have_an_exponent(symem):
    done = symem("simulate", "normal", "--params", '{"mu": 0, "sigma2": 1}', "--size", "n=1e2")
    assert len(done.out.splitlines()) == 101


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "symem", "models"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=Path(__file__).parents[2])
    os.close(writer)
    assert done.stderr == b""
