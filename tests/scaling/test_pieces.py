"""The pieces of a file, joined, are the file as it is read whole."""

import gzip
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from symem.data.cells import as_cells, numbers
from symem.data.files import read_file
from symem.data.header import Hints
from symem.data.numerals import CellFault
from symem.errors import DataError
from symem.scaling.pieces import files_in, join_tables, table_pieces
from tests.engine.spec_table import THOROUGH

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
    "a label like a total": "\n".join(["id,x,name", *ROWS, "60,7.5,Total"]),
    "write.table": "\n".join(['"id" "x" "name"', *(f'"{row}" {row} "a \\" \n b"' for row in range(60))]),
}


def hold(value):
    return lambda: value


def pieces_of(path, size=150):
    return [piece() for piece in table_pieces(path, files_in(path)[0], Hints(), size, hold)]


def contents(table):
    cells = [column.text.to_pylist() for column in table.columns]
    return table.names, cells, list(map(table.place, range(table.length))), table.notes


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *product(TEXTS, ["utf-8"]),
        *product(
            ["accent at the end", *["crlf and a title"] * THOROUGH],
            ["utf-8-sig", "utf-16", "utf-16-be", "cp1252", "gzip"],
        ),
    ],
)
def test_text_has_the_same_cells_places_and_notes(tmp_path, name, encoding):
    path = tmp_path / ("data.csv.gz" if encoding == "gzip" else "data.csv")
    path.write_bytes(
        gzip.compress(TEXTS[name].encode()) if encoding == "gzip" else TEXTS[name].encode(encoding)
    )
    pieces, whole = (
        pieces_of(path),
        read_file(path, Hints()).without_empty_rows(),
    )
    joined = join_tables(pieces)
    assert len(pieces) > 2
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


def test_no_piece_has_a_decimal_mark_of_its_own(tmp_path):
    (path := tmp_path / "data.csv").write_text("id,x\n" + "1,1.250\n" * 300 + '2,"1.250,5"\n')
    assert numbers(read_file(path, Hints()).columns[1])[0] == 1250
    *_, last = pieces_of(path, size=1000)
    with pytest.raises(CellFault) as fault:
        numbers(last.columns[1])
    assert "--decimal ," in fault.value.remedy


def test_the_files_of_a_folder_share_a_decimal_mark(tmp_path):
    for name, cell in (("1.csv", "1.250"), ("2.csv", '"1.250,5"')):
        (tmp_path / name).write_text(f"id,x\n1,{cell}\n")
    with pytest.raises(CellFault, match="ambiguous"):
        numbers(pieces_of(tmp_path)[0].columns[1])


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
