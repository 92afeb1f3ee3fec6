"""One table, as other programs store it."""

import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata
from numpy.testing import assert_array_equal
from odf.opendocument import load
from odf.table import TableCell, TableRow

from symem.data.binding import bind
from symem.errors import DataError
from tests.data.layouts import layout

MATRIX = layout("data m[n, d]: real", gaps="m")
LABELS = layout("data g[n]: category(G)", gaps="g")
FRAME = pd.DataFrame({"a": [0.0, 2.5, 4], "b": [1, np.nan, 3]}, index=[7, 3, 5])
NAMED = FRAME.rename_axis("id")

WRITERS = {
    "index.parquet": FRAME.to_parquet,
    "named index.parquet": NAMED.to_parquet,
    "two levels.parquet": NAMED.set_index(pd.Index([1, 1, 2]), append=True).to_parquet,
    "index.feather": NAMED.to_feather,
    "polars.arrow": pl.from_pandas(FRAME).write_ipc,
    "index.dta": FRAME.to_stata,
    "a.sav": lambda path: pyreadstat.write_sav(FRAME.fillna(99), path, missing_ranges={"b": [99]}),
    "a.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
    "a.rds": lambda path: rdata.write_rds(path, FRAME),
    "a.ods": FRAME.to_excel,
    **{f"a.csv.{ending}": FRAME.to_csv for ending in ("gz", "bz2", "xz", "zip")},
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    **{
        f"{orient}.json": lambda path, orient=orient: NAMED.to_json(path, orient=orient)
        for orient in ("index", "columns", "split", "table", "records", "values")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_stored_table_has_its_columns_and_not_its_index(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_array_equal(bind(MATRIX, tmp_path / name).arrays["m"], FRAME)


def test_a_stored_index_is_taken_by_name(tmp_path):
    NAMED.to_parquet(path := tmp_path / "a.parquet")
    assert bind(LABELS, path, columns={"g": "id"}).labels["g"] == ("3", "5", "7")


def test_keys_that_could_be_rows_or_columns_are_settled_by_the_names(tmp_path):
    FRAME.set_axis(["u", "v", "w"]).to_json(path := tmp_path / "a.json", orient="index")
    with pytest.raises(DataError, match="(?s)ambiguous.*--column"):
        bind(MATRIX, path)
    assert_array_equal(bind(MATRIX, path, columns={"m": "a,b"}).arrays["m"], FRAME)


@pytest.mark.parametrize("labels", [("a", "b"), (2**53, 2**53 + 1)])
def test_a_null_is_missing_and_leaves_the_other_labels_exact(labels):
    column = pa.array([labels[1], None, labels[0]])
    tables = [pa.table({"g": each}) for each in (column, column.dictionary_encode())]
    frames = [pl.from_arrow(tables[0]), *(each.to_pandas(types_mapper=pd.ArrowDtype) for each in tables)]
    entries = [frames[0]["g"], column.dictionary_encode(), pd.Categorical.from_codes([1, -1, 0], labels)]
    for given in (*tables, *frames, *({"g": each} for each in entries)):
        data = bind(LABELS, given)
        assert (data.labels["g"], data.arrays["g"].tolist()) == (tuple(map(str, labels)), [1, -1, 0])


def test_a_null_among_the_categories_that_polars_stores(tmp_path):
    pl.DataFrame({"g": pl.Series(["b", None, "a"], dtype=pl.Categorical)}).write_ipc(tmp_path / "a.arrow")
    assert bind(LABELS, tmp_path / "a.arrow").arrays["g"].tolist() == [1, -1, 0]


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    FRAME.to_stata(path := tmp_path / "a.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match=r"symem\[formats\]"):
        bind(MATRIX, path)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 1.125), (book.create_sheet("New"), 2.125)):
        sheet.append(["m"])
        sheet.append([value])
    book.active.sheet_state = "hidden"
    book.save(path := tmp_path / "a.xlsx")
    assert bind(MATRIX, path, decimal=",").arrays["m"].item() == 2.125
    assert bind(MATRIX, path, sheet="Sheet").arrays["m"].item() == 1.125
    with pytest.raises(DataError, match="did you mean 'New'"):
        bind(MATRIX, path, sheet="new")


def test_a_workbook_of_old_excel():
    path = Path(__file__).with_name("titled.xls.gz")  # by xlwt: a hidden sheet, then FRAME below a title
    assert_array_equal(bind(MATRIX, path).arrays["m"], FRAME)
    assert bind(MATRIX, path, sheet="Hidden").arrays["m"].item() == 9


def test_a_formula_with_no_value_is_noted_in_old_excel():
    path = Path(__file__).with_name("formula.xls.gz")  # by xlwt: b is 3, a formula, and an empty cell
    data = bind(MATRIX, path)
    assert_array_equal(data.arrays["m"][:, 1], [3, np.nan, np.nan])
    (note,) = data.notes
    assert "row 3" in note and "formula" in note
    assert not bind(MATRIX, path.with_name("titled.xls.gz")).notes


def test_a_data_set_of_sas():
    path = Path(__file__).with_name("frame.sas7bdat.gz")  # FRAME, by `readstat frame.dta frame.sas7bdat`
    assert_array_equal(bind(MATRIX, path).arrays["m"], FRAME)


def test_numbers_stored_as_text_leave_the_others_of_a_sheet_as_they_are(tmp_path):
    cells = {"text": ["1.250", "950"], "mixed": ["0,5", 1.125], "numbers": [1.125, 2.125]}
    pd.DataFrame(cells).to_excel(path := tmp_path / "a.xlsx", index=False)
    assert bind(MATRIX, path).arrays["m"].tolist() == [[1250, 0.5, 1.125], [950, 1.125, 2.125]]


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter", "odf"])
def test_a_formula_with_no_value_is_refused_where_it_is_used(tmp_path, engine):
    path = tmp_path / ("a.ods" if engine == "odf" else "a.xlsx")
    pd.DataFrame({"a": [1, 2], "b": [3, "=A3*2"]}).to_excel(path, engine=engine, index=False)
    if engine == "odf":
        row = (book := load(path)).getElementsByType(TableRow)[-1]
        row.removeChild(row.lastChild)
        row.addElement(TableCell(formula="of:=[.A3]*2"))
        book.save(path)
    with pytest.raises(DataError, match="row 3 .*formula with no stored value, in column 2"):
        bind(MATRIX, path)
    assert bind(MATRIX, path, columns={"m": "a"}).arrays["m"].tolist() == [[1], [2]]
