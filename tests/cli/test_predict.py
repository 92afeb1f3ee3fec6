import csv
import io
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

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


TYPED = pa.table(
    {
        "waiting": pa.array([50, None, 90], pa.int16()),
        "id": [2**60 + 1, None, 3],
        "digits": ["1", "2", "3"],
        "blob": [b"\xff\x00", None, b""],
        "day": [date(2020, 1, 2), None, date(2021, 3, 4)],
        "price": [Decimal("1.10"), None, Decimal("2.25")],
        "flag": [True, None, False],
        "level": pa.array(["b", None, "a"]).dictionary_encode(),
        "list": [[1, 2], None, []],
    },
    metadata={"origin": "a test"},
)


@pytest.mark.parametrize("placement", ["--stream", "--no-stream"])
def test_typed_columns_pass_through_unchanged(symem, placement):
    Path("parts").mkdir()
    parquet.write_table(TYPED[:1], "parts/0.parquet")
    parquet.write_table(TYPED[1:], "parts/1.parquet")
    assert symem("predict", "fit.json", "parts", placement, "-o", "out.parquet").status == 0
    written = parquet.read_table("out.parquet").select(TYPED.column_names)
    assert written.schema.equals(TYPED.schema)
    assert (written.to_pylist(), written.schema.metadata) == (TYPED.to_pylist(), TYPED.schema.metadata)
    first, *_ = csv.DictReader(io.StringIO(symem("predict", "fit.json", "parts", placement).out))
    shown = [first[name] for name in ("id", "blob", "day", "price", "list")]
    assert shown == [str(2**60 + 1), "ff00", "2020-01-02", "1.10", "[1, 2]"]


@pytest.mark.parametrize("placement", ["--stream", "--no-stream"])
def test_the_names_of_folders_are_columns(symem, placement):
    rows = pd.DataFrame({"waiting": [50.0, 60, 90], "year": [2020, 2020, 2021], "town": ["a/b", None, "c"]})
    rows.to_parquet("parts", partition_cols=["year", "town"], index=False)
    assert symem("predict", "fit.json", "parts", placement, "-o", "out.parquet").status == 0
    written = parquet.read_table("out.parquet").sort_by("waiting").to_pydict()
    assert (written["year"], written["town"]) == ([2020, 2020, 2021], ["a/b", "", "c"])


def test_a_fit_counts_its_missing_cells_and_recalls_their_codes(symem):
    Path("coded.csv").write_text("waiting\n50\n-99\n55\n80\n-99\n85\n")
    fitted = symem("fit", "gmm_1d", "coded.csv", "--missing", "-99", "--restarts", "1", "-o", "fit.json")
    assert "2 of x" in fitted.out
    rows = list(csv.DictReader(io.StringIO(symem("predict", "fit.json", "coded.csv").out)))
    assert (rows[1]["waiting"], float(rows[1]["waiting_filled"])) == ("-99", pytest.approx(67.5))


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
