import csv
import io
from pathlib import Path

import pandas as pd
import pytest

ROWS = 'id,waiting,remark\n007,50.0,=1+2\n008,,"a, b"\n009,90,-3.5\n'


@pytest.fixture(autouse=True)
def saved(symem):
    symem("fit", "gmm_1d", "--restarts", "1", "-o", "fit.json")
    Path("new.csv").write_text(ROWS)


def test_the_rows_come_back_as_typed_with_their_results(symem):
    first, gap, last = csv.DictReader(io.StringIO(symem("predict", "fit.json", "new.csv").out))
    assert (first["id"], first["waiting"], gap["remark"], last["remark"]) == ("007", "50.0", "a, b", "-3.5")
    assert first["z"] != last["z"]
    assert float(first[f"z_prob_{first['z']}"]) > 0.99
    assert float(gap["loglik"]) == pytest.approx(0, abs=1e-12)
    assert float(gap["waiting_filled"]) == pytest.approx(70.897, abs=0.01)  # the mean of the example data


@pytest.mark.parametrize("text", ["=1+2", "+A1", "-2+3", "@SUM(A1)", " =1"])
def test_a_formula_stays_text(symem, text):
    Path("new.csv").write_text(f'waiting,"{text}"\n50,"{text}"\n')
    header, row = csv.reader(io.StringIO(symem("predict", "fit.json", "new.csv").out))
    assert header[1][0] == row[1][0] == "'"


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.tsv", lambda name: pd.read_csv(name, sep="\t", dtype={"id": str})),
        ("out.json", lambda name: pd.read_json(name, dtype=False)),
        ("out.jsonl", lambda name: pd.read_json(name, dtype=False, lines=True)),
        ("out.parquet", pd.read_parquet),
    ],
)
def test_the_ending_chooses_the_format(symem, name, read):
    assert symem("predict", "fit.json", "new.csv", "-o", name).status == 0
    table = read(name)
    assert (table["id"][0], table["waiting"][2]) == ("007", 90)
    assert table[["z_prob_0", "z_prob_1"]].sum(axis=1).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit.json", "new.csv", "-o", "new.csv"], "overwrite the input"),
        (["fit.json", "new.csv", "-o", "out.xlsx"], "cannot write a table as .xlsx"),
        (["new.csv", "fit.json"], "not valid JSON"),
        (["fit.json", "new.csv", "--column", "x=remark"], "line 2 of new.csv"),
    ],
)
def test_a_mistake_is_explained(symem, arguments, words):
    done = symem("predict", *arguments)
    assert (done.status, Path("new.csv").read_text()) == (2, ROWS)
    assert words in done.err
