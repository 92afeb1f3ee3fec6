"""The pieces of a file, joined, are the file as it is read whole."""

import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from symem.data.cells import as_cells, numbers
from symem.data.files import read_file
from symem.data.header import Hints
from symem.data.pieces import file_pieces, files_in, join_tables
from symem.data.totals import without_totals
from symem.data.units import without_units
from symem.errors import DataError

ROWS = [f"{row},{row / 8},name {row % 7}" for row in range(60)]
TEXTS = {
    "plain": "\n".join(["id,x,name", *ROWS]),
    "crlf and a title": "\r\n".join(["Report", "", "id,x,name", *ROWS, ""]),
    "cr": "\r".join(["id,x,name", *ROWS, ""]),
    "empty rows": "\n\n".join(["id,x,name", *ROWS, ",,", "a footnote"]),
    "no header": "\n".join(f"{row},{row / 8}" for row in range(60)),
    "decimal comma": "\n".join(["id;x;name", *(row.replace(",", ";").replace(".", ",") for row in ROWS)]),
    "quoted lines": "\n".join(["id,x,name", *(f'{row},1.5,"a\n""b"",\n{row}"' for row in range(60))]),
    "inches": "\n".join(["id,x,name", *(f'{row},1.5,{row}" wide' for row in range(61))]),
    "accent at the end": "\n".join(["id,x,name", *ROWS, "60,1,Müller und Söhne"]),
    "dashes": "\n".join(["id,x,name", "-,-,-", *ROWS]),
    "totals": "\n".join(["id,x,name", *ROWS, "1770,221.25,Total"]),
}


def hold(value):
    return lambda: value


def pieces_of(path, size=100):
    return [piece() for piece in file_pieces(path, Hints(), size, hold)]


def contents(table):
    cells = [column.text.to_pylist() for column in table.columns]
    return table.names, cells, list(map(table.place, range(table.length))), table.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gzip"])
@pytest.mark.parametrize("name", TEXTS)
def test_text_has_the_same_cells_places_and_notes(tmp_path, name, encoding):
    path = tmp_path / ("data.csv.gz" if encoding == "gzip" else "data.csv")
    path.write_bytes(
        gzip.compress(TEXTS[name].encode()) if encoding == "gzip" else TEXTS[name].encode(encoding)
    )
    pieces, whole = (
        pieces_of(path),
        without_totals(without_units(read_file(path, Hints()).without_empty_rows())),
    )
    joined = join_tables(pieces)
    assert len(pieces) > 3
    assert contents(joined) == contents(whole)
    assert np.array_equal(numbers(joined.columns[1]), numbers(whole.columns[1]))


@pytest.mark.parametrize("bad", ["1,2", '1,2,"open'])
def test_a_faulty_row_has_the_same_message(tmp_path, bad):
    path = tmp_path / "data.csv"
    path.write_text("\n".join(["id,x,name", *ROWS * 3, bad, *ROWS]))
    with pytest.raises(DataError, match="line 182") as whole:
        read_file(path, Hints())
    with pytest.raises(DataError) as cut:
        pieces_of(path)
    assert str(cut.value) == str(whole.value)


@pytest.mark.parametrize("group", [3, 100])
def test_row_groups_are_merged_or_split(tmp_path, group):
    parquet.write_table(pa.table({"x": np.arange(100.0)}), path := tmp_path / "data.parquet", group)
    pieces = pieces_of(path, size=300)
    joined = join_tables(pieces)
    assert 2 < len(pieces) < 20
    assert np.array_equal(as_cells(joined.columns[0], "x"), np.arange(100))
    assert joined.place(77) == read_file(path, Hints()).place(77)


def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path):
    for name in ["part.10.csv", "part.9.csv", "_SUCCESS", ".part.9.csv.crc", "more.xlsx"]:
        (tmp_path / name).write_text("x\n1\n")
    files, (note,) = files_in(tmp_path)
    assert [file.name for file in files] == ["part.9.csv", "part.10.csv"]
    assert note.endswith("were not read: 'more.xlsx'.")
