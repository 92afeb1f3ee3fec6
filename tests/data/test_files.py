import gzip
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from symem.data import files
from symem.data.binding import bind
from symem.errors import DataError
from tests.data.layouts import layout

PAIR = layout("data x[n], y[n]: real", gaps="y")
ONE = layout("data x[n]: real", gaps="x")
MATRIX = layout("data m[n, d]: real", gaps="m")
CHAIN = layout("data x[T]: real", gaps="x")
PLAIN = "x,y\n1.5,-2\n1234.25,\n3,4e-3\n"
X, Y = [1.5, 1234.25, 3], [-2, np.nan, 0.004]

SPELLINGS = {
    "plain": PLAIN,
    "mark of byte order": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "cp1252": "größe;x;y\né;1,5;-2\n€;1234,25;\nü;3;0,004\n".encode("cp1252"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "thousands by dots": "x;y\n1,5;-2\n1.234,25;NA\n3;0,004\n",
    "thousands by commas": 'x,y\n1.5,−2\n"1,234.25",#N/A\n3,.004',
    "thousands by spaces": "x;y\n1,5;-2\n1\u00a0234,25;-\n3;4,0E-03\n",
    "title": "Run 7, second try\n\n" + PLAIN,
    "padded title": "x,\n,\n" + PLAIN + ",\n,\n",
    "comments": "# made by hand, 2020\n" + PLAIN.replace("3,4", "# a pause\n3,4"),
    "footnote": PLAIN + "\nSource: a survey\n",
    "empty rows": PLAIN.replace("\n", "\n\n , \n"),
    "padding": ' X , "Y"\n 1.5 , "-2"\n1234.25, \n3, "4e-3"\n',
    "margins": ",x,y,\n,1.5,-2,\n,1234.25,,\n,3,4e-3,\n",
    "separator after each row": "x,y\n1.5,-2,\n1234.25,,\n3,4e-3,\n",
    "row names": '"","x","y"\n"1",1.5,-2\n"2",1234.25,NA\n"3",3,0.004\n',
    "write.table": '"x" "y"\n"1" 1.5 -2\n"2" 1234.25 NA\n"3" 3 0.004\n',
    "aligned": "      x      y\n    1.5     -2\n1234.25    nan\n      3  0.004\n",
    "units": PLAIN.replace("y\n", "y\n-,-\n"),
    "units in brackets": PLAIN.replace("y\n", "y\n[-],[kg]\n"),
    "ruled": "x        y\n-------  -----\n1.5      -2\n1234.25  nan\n3        0.004\n",
    "utf-16 with no mark": PLAIN.encode("utf-16-le"),
    "utf-32": PLAIN.encode("utf-32"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "title above semicolons": "Run 7, second try\nby hand\n\nx;y\n1,5;-2\n1234,25;\n3;0,004\n",
    "title above spaces": "Run 7, second try\n\nx y\n1.5 -2\n1234.25 NA\n3 0.004\nSource: a survey\n",
    "details of the export": "Made,2020\nBy,hand\n\n" + PLAIN,
    "write.csv2": '"";"x";"y"\n"1";1,5;-2\n"2";1234,25;NA\n"3";3;0,004\n',
    "write.table, reordered": "x y\n7 1.5 -2\n12 1234.25 NA\n3 3 0.004\n",
    "write.table, commas": '"x" "y"\n"a, b" 1,5 -2\n"c \\"d\\" e" 1234,25 NA\n"f" 3 0,004\n',
    "write.table, empty for NA": "x\ty\na\t1.5\t-2\nb\t1234.25\t\nc\t3\t0.004\n",
    "an index of two levels": ",,x,y\n1,1,1.5,-2\n1,2,1234.25,\n2,1,3,4e-3\n",
    "commas in a title": "Survey of 2020, wave 2\n\n" + PLAIN.replace(",", ";"),
    "title above units": "Run 7\n\nx y\n- -\n1.5 -2\n1234.25 NA\n3 0.004\n",
    "spaces and decimal commas": "x y\n1,5 -2\n1234,25 NA\n3,0 0,004\n",
    "pipes": PLAIN.replace(",", "|"),
    "commas in a text": "x;y;note\n1,5;-2;a, b, c\n1234,25;;d, e, f\n3;0,004;g, h, i\n",
    "quoted line break": 'note,x,y\n"a\nb",1.5,-2\n"c ""d""",1234.25,\ne,3,4e-3\n',
}


def assert_pair(data):
    assert_array_equal(data.arrays["x"], X)
    assert_array_equal(data.arrays["y"], Y)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(file, monkeypatch, spelling):
    path = file(SPELLINGS[spelling])
    small = bind(PAIR, path)
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    large = bind(PAIR, path)
    for data in (small, large):
        assert_pair(data)
    assert (large.frame(), large.place(2)) == (small.frame(), small.place(2))


def test_no_row_is_lost_for_being_long_or_after_an_open_quote(file):
    path = file("x,y,note\n" + "1,2,a\n" * 20_000 + "3,4," + "a" * 20_000_000 + "\n5,6,b\n")
    assert bind(PAIR, path).arrays["x"][-3:].tolist() == [1, 3, 5]
    with pytest.raises(DataError, match="line 502 .*quote that is not closed"):
        bind(PAIR, file("x,y,note\n" + "1,2,a\n" * 500 + '3,4,"b\n' + "1,2,a\n" * 800_000))


def test_quotes_that_pair_up_across_rows_and_a_backslash_far_down(file):
    with pytest.raises(DataError, match="line 2 .*quote that is not closed"):
        bind(PAIR, file('x,y,note\n1,2,"a\n3,4,b\n5,6,"c\n'))
    path = file('"x" "y" "note"\n' + f'1 2 "{"a" * 5000}"\n' * 250 + '3 4 "a \\"b\\" c"\n')
    assert bind(PAIR, path).frame()["note"][-1].as_py() == 'a "b" c'


def test_a_large_file_is_not_read_again_once_it_has_changed(file, monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    data = bind(PAIR, file(PLAIN))
    file(PLAIN + "5,6\n")
    assert_pair(data)
    with pytest.raises(DataError, match="has changed"):
        data.frame()


def test_a_large_file_keeps_its_labels_and_its_rows_of_gaps(file, monkeypatch):
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    model = layout('data g[n]: category("NA", "007", "7"); data y[n]: real', gaps="g y")
    data = bind(model, file("g,y\n007,1.5\n7,-99\n,\nNA,NA\n"), missing=-99)
    assert data.arrays["g"].tolist() == [1, 2, 0]
    assert_array_equal(data.arrays["y"], [1.5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"a" "b"\n58 115\n59 117\n', [[58, 115], [59, 117]]),
        ('"1" 58 115\n"2" 59 117\n', [[58, 115], [59, 117]]),
        ('"b"\n"1" 115\n"2" 117\n', [[115], [117]]),
        ("b\n" + "".join(f"{row} 115\n" for row in range(1, 7)), [[115]] * 6),
        ("income\n58 115\n950\n1 200\n", [[58115], [950], [1200]]),
        ("income\n1 234,5\n2 100,25\n", [[1234.5], [2100.25]]),
        ("income\n1.234,5\n2.100,25\n", [[1234.5], [2100.25]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("1.5,\n2,3\n4,5\n", [[1.5, np.nan], [2, 3], [4, 5]]),
        ("1.5, 2.5\n3.5, 4.5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("a b\n1,5 200,5\n2,5 300,5\n", [[1.5, 200.5], [2.5, 300.5]]),
        ('"1" 0,5 0,25\n"2" 1,5 0,75\n', [[0.5, 0.25], [1.5, 0.75]]),
        ('"30"  "40"\n"10"  "13"\n', [[30, 40], [10, 13]]),
        ("6 423,26\t-1 289,07\n7 008,51\t6 613,2\n", [[6423.26, -1289.07], [7008.51, 6613.2]]),
        ("-2,780.67\t5,429.13\n695.04\t5,268.08\n", [[-2780.67, 5429.13], [695.04, 5268.08]]),
        ("Weight, kg;Height, cm\n60.5;170\n71;182\n", [[60.5, 170], [71, 182]]),
        ("Heights\n8,47;12,57\n0,75;8,22\n", [[8.47, 12.57], [0.75, 8.22]]),
        ('Heights\n"8,47", "12,57"\n"0,75", "8,22"\n', [[8.47, 12.57], [0.75, 8.22]]),
        ("height\n4.169,7\n3.247,06\nNA\n", [[4169.7], [3247.06], [np.nan]]),
        ("a,b\nTRUE,1\nfalse,2\nNA,3\n", [[1, 1], [0, 2], [np.nan, 3]]),
    ],
)
def test_where_a_cell_ends(file, text, expected):
    assert_array_equal(bind(MATRIX, file(text)).arrays["m"], expected)


def test_numbers_with_a_space_are_settled_by_the_names_or_by_the_user(file):
    path = file("x y\n58 115\n59 117\n")
    assert bind(PAIR, path).arrays["y"].tolist() == [115, 117]
    with pytest.raises(DataError, match="(?s)'58 115'.*--separator"):
        bind(MATRIX, path)
    assert bind(MATRIX, path, separator="space").arrays["m"].tolist() == [[58, 115], [59, 117]]
    assert bind(MATRIX, path, separator="none").arrays["m"].tolist() == [[58115], [59117]]


def test_a_word_above_two_columns_could_be_a_title_or_stand_beside_row_names(file):
    path = file("Faithful\n79 3.6\n54 1.8\n74 3.3\n")
    with pytest.raises(DataError, match="(?s)line 1 could be a title.*--header 0.*--header 1"):
        bind(MATRIX, path)
    assert bind(MATRIX, path, header=0).arrays["m"].tolist() == [[79, 3.6], [54, 1.8], [74, 3.3]]
    for options in ({"header": 1}, {"columns": {"m": "Faithful"}}):
        assert bind(MATRIX, path, **options).arrays["m"].tolist() == [[3.6], [1.8], [3.3]]
    with pytest.raises(DataError, match="line 1 could be a title"):
        bind(MATRIX, path := file(SPELLINGS["write.table, reordered"]))
    assert_array_equal(bind(MATRIX, path, header=1).arrays["m"], np.column_stack([X, Y]))


@pytest.mark.parametrize(
    ("text", "as_one", "as_two"),
    [
        ("1,5\n2,07\n", [[1.5], [2.07]], [[1, 5], [2, 7]]),
        ("1,5\n2,5\n", [[1.5], [2.5]], [[1, 5], [2, 5]]),
        ("# by hand\n1,5\n3,5\n", [[1.5], [3.5]], [[1, 5], [3, 5]]),
        ("Survey\n\n7,5\n3,5\n", [[7.5], [3.5]], [[7, 5], [3, 5]]),
        ("Weight, kg\n60,5\n71,5\n", [[60.5], [71.5]], [[60, 5], [71, 5]]),
        ("-0,5\n2,5\n", [[-0.5], [2.5]], [[0, 5], [2, 5]]),
        ("a\n2,5\n1,5\n3,5\n5,5\n4,5\n", [[2.5], [1.5], [3.5], [5.5], [4.5]], [[5]] * 5),
    ],
)
def test_a_comma_that_could_be_a_decimal_mark_is_settled_by_the_user(file, text, as_one, as_two):
    with pytest.raises(DataError, match="(?s)ambiguous.*--separator none or --separator ,"):
        bind(MATRIX, file(text))
    assert bind(MATRIX, file(text), separator="none").arrays["m"].tolist() == as_one
    assert bind(MATRIX, file(text), separator=",").arrays["m"].tolist() == as_two


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("m[n, 2]: real", {}, [[1, 5], [2, 4]]),
        ("m[n, d]: count", {}, [[1, 5], [2, 4]]),
        ("m[n, d]: real", {"decimal": "."}, [[1, 5], [2, 4]]),
        ("m[n, d]: real", {"decimal": ","}, [[1.5], [2.4]]),
        ("m[n, d]: real", {"columns": {"m": "0:1"}}, [[1, 5], [2, 4]]),
    ],
)
def test_the_spec_or_an_option_may_settle_what_a_comma_is(file, declared, options, expected):
    assert (
        bind(layout(f"data {declared}"), file("1,5\n2,4\n" * 2), **options).arrays["m"][:2].tolist()
        == expected
    )


def test_the_numbers_of_columns_do_not_make_a_row_of_data_the_header(file):
    data = bind(PAIR, file("7,5\n0,1\n2,4\n"), columns={"x": "0", "y": "1"})
    assert data.arrays["x"].tolist() == [7, 0, 2]


def test_a_square_matrix_has_several_columns(file):
    data = bind(layout("data x[n], A[K, K]: real"), {"x": [1.0]}, extra={"A": file("1,5\n2,4\n")})
    assert data.arrays["A"].tolist() == [[1, 5], [2, 4]]


@pytest.mark.parametrize(
    ("text", "separator", "first"),
    [
        ("Survey\n883 889 290\n120 455 731\n", "space", [883, 889, 290]),
        ("Survey\n\n883 889 290\n120 455 731\n", "none", [883889290]),
        ("417,78 605\n880,73 621.4\n", ",", [417, 78605]),
    ],
)
def test_a_space_that_could_lie_in_a_number_is_settled_by_the_user(file, text, separator, first):
    with pytest.raises(DataError, match=f"(?s)ambiguous.*--separator {separator}"):
        bind(MATRIX, file(text))
    assert bind(MATRIX, file(text), separator=separator).arrays["m"][0].tolist() == first


def test_two_words_above_three_columns_never_pass_for_a_header_in_silence(file):
    rows = "1 79 3.6\n2 54 1.8\n3 74 3.3\n"
    taken = bind(MATRIX, path := file("Old Faithful\n" + rows))
    assert taken.columns["m"] == ("Old", "Faithful")
    assert "--header 0" in taken.notes[0]
    assert bind(MATRIX, path, header=0).sizes["d"] == 3
    assert not bind(MATRIX, path, columns={"m": "Old,Faithful"}).notes
    assert bind(MATRIX, file("Old Faithful\n\n" + rows)).sizes["d"] == 3
    with pytest.raises(DataError, match="line 2 .*has 3"):
        bind(MATRIX, file("Old Faithful\n7 79 3.6\nNA 54 1.8\n3 74 3.3\n"))


def test_numbers_that_were_parsed_directly_keep_their_text_and_their_lines(file):
    model = layout("data g[n]: category(G); data x[n]: positive")
    rows = "g,x\r\n1.10,2.50\r\n\r\n1.1,1e0\r\n,\r\n"
    assert bind(model, file(rows)).labels["g"] == ("1.1", "1.10")
    with pytest.raises(DataError, match="line 6 .*'-0.50'"):
        bind(model, file(rows + "1.1,-0.50\r\n\r\n"))


@pytest.mark.parametrize(("late", "value"), [("n/a", np.nan), ('"1,234.5"', 1234.5), ("−2", -2)])
def test_a_late_cell_that_is_no_plain_number(file, late, value):
    data = bind(PAIR, file("x,y\n" + "1.5,2.5\n" * 300 + f"1,{late}\n"))
    assert_array_equal(data.arrays["y"][-2:], [2.5, value])


def test_a_tar_file_is_not_read_as_text(tmp_path):
    pd.DataFrame({"x": X}).to_csv(path := tmp_path / "a.csv.tar.gz")
    with pytest.raises(DataError, match="archive"):
        bind(MATRIX, path)


def test_the_user_may_name_the_header(file):
    path = file("2019,2020\n1,2\n")
    assert bind(MATRIX, path, header=1).columns["m"] == ("2019", "2020")
    assert bind(MATRIX, path, header=0, separator=",").arrays["m"].tolist() == [[2019, 2020], [1, 2]]
    for options in (
        {"header": 9},
        {"header": -1},
        {"separator": "ab"},
        {"sheet": "a"},
        {"missing": {"x": 1}},
    ):
        with pytest.raises(DataError, match=next(iter(options))):
            bind(MATRIX, file(PLAIN), **options)


def test_codes_for_missing_cells(file):
    model = layout("data x[n]: real; data g[n]: category(G); data b[n]: binary", gaps="x g b")
    columns = {"x": [1.5, -99.0, 3], "g": np.array([7, 9, -99]), "b": ["yes", "refused", "no"]}
    for given in (columns, file("x;g;b\n1,5;7;yes\n-99,0;9;refused\n3;-99;no\n")):
        data = bind(model, given, missing=[-99, "refused"])
        assert_array_equal(data.arrays["x"], [1.5, np.nan, 3])
        assert_array_equal(data.arrays["b"], [1, np.nan, 0])
        assert (data.arrays["g"].tolist(), data.labels["g"]) == ([0, 1, -1], ("7", "9"))
        assert data.missing_cells == {"x": 1, "g": 1, "b": 1}
    with pytest.raises(DataError, match="line 3 .*has '-99', but x"):
        bind(PAIR, file("x,y\n1,2\n-99,3\n"), missing="-99")


@pytest.mark.parametrize(
    "spelling",
    sorted(SPELLINGS.keys() - {"cp1252", "commas in a text", "quoted line break", "write.table, reordered"}),
)
def test_a_matrix_finds_the_header_without_names_to_go_by(file, spelling):
    data = bind(MATRIX, file(SPELLINGS[spelling]))
    assert_array_equal(data.arrays["m"], np.column_stack([X, Y]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_labels_survive_the_encoding(file, encoding):
    data = bind(layout("data g[n]: category(G)"), file("g\nZürich\nGenève\n€\n".encode(encoding)))
    assert data.labels["g"] == ("Genève", "Zürich", "€")


def test_numbers_are_read_exactly(file):
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    text = "x\n" + "\n".join(map(repr, values.tolist()))
    assert_array_equal(bind(ONE, file(text)).arrays["x"], values)
    assert_array_equal(bind(ONE, file(text.replace(".", ","))).arrays["x"], values)


@pytest.mark.parametrize(
    ("text", "expected", "noted"),
    [
        ("height\n1,5\n2,25\n", [1.5, 2.25], False),
        ("Pupils\n\nbody height\n1.5\n2\n", [1.5, 2], False),
        ("Run 7, second try\n\nheight\n-1,5\n2,25\n3,5\n", [-1.5, 2.25, 3.5], False),
        ("Pupils\nx\n1.5\n2\n", [1.5, 2], False),
        ("1.5\n2\n", [1.5, 2], True),
        ("0\n1.5\n2\n", [1.5, 2], False),
        (",0\n0,7\n1,2\n", [7, 2], False),
        ("x\n1\n\n2\n", [1, 2], False),
    ],
)
def test_one_column(file, text, expected, noted):
    data = bind(ONE, file(text))
    assert_array_equal(data.arrays["x"], expected)
    assert bool(data.notes) == noted


def test_a_label_is_not_taken_for_the_header(file):
    for answers in ("NYNY", "NYNN"):
        data = bind(layout("data y[n]: binary"), file("\n".join(["answer", *answers])))
        assert data.arrays["y"].tolist() == [answer == "Y" for answer in answers]


def test_an_empty_line_is_a_missing_step_of_a_sequence(file):
    data = bind(CHAIN, file("x\n1\n\n2\n\n\n"))
    assert_array_equal(data.arrays["x"], [1, np.nan, 2])
    assert "line 3" in data.notes[0]
    assert_array_equal(bind(CHAIN, file("t,x\n1,1\n,\n2,\n3,2\n")).arrays["x"], [1, np.nan, 2])


def test_a_doubtful_separator_is_settled_by_the_file_the_spec_or_the_user(file):
    doubtful = file('x,y\n"1,234",1\n950,2\n')
    with pytest.raises(DataError, match="line 2.*'1,234'.*ambiguous"):
        bind(PAIR, doubtful)
    assert bind(PAIR, doubtful, decimal=",").arrays["x"][0] == 1.234
    assert bind(PAIR, doubtful, decimal=".").arrays["x"][0] == 1234
    assert bind(layout("data x[n], y[n]: count"), doubtful).arrays["x"][0] == 1234
    assert bind(PAIR, file('x,y\n"1,234",1.5\n')).arrays["x"][0] == 1234
    assert bind(PAIR, file("x;y\n1.234;1,5\n")).arrays["x"][0] == 1234
    assert bind(PAIR, file("x;y\n1.234;1.5\n")).arrays["x"][0] == 1.234
    with pytest.raises(DataError, match="ambiguous"):
        bind(PAIR, file("x;y\n1.234;1\n950;2\n"))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('Title\n\nx,y,z\n1,2,"a\nb"\n\n,,\n3,twelve,c\n', "line 8 of .*data.csv, column 'y' has 'twelve'"),
        ("x,y\n1,2\n,3\n", "line 3 .*column 'x' is empty"),
        ("x,y\n1,2\n-Inf,3\n", "line 3 .*'-Inf', which is infinite"),
        ("x,y\n1,2\n1e999,3\n", "line 3 .*infinite"),
        ("x;y\n1,5;2\n2,5;2\n2.5;3\n", "line 4 .*decimal mark"),
        ("x,y\n1,2\n3\n4,5\n", "line 3 .*2 cells, but has 1"),
        ("x,y\n1,2\n3,4\n4,5,6\n", "line 4 .*has 3"),
        ('x,y,z\n1,2,"a\n3,4,b\n', "line 2 .*quote that is not closed"),
        ('x;y;z\n1;2;a\n3;4;"b"c\n', "line 3 .*quote that is not closed"),
        ("x,y\n1,2\n3,4\nNA\n", "line 4 .*has 1"),
        ("x,y\n", "no rows"),
        ("\n \n", "empty"),
        ("", "empty"),
        ("x,x,y\n1,2,3\n", "several columns"),
        ("dose,reading\n1,2\n", "(?s)'dose', 'reading'.*--column x=dose"),
        (bytes(range(256)), "text"),
    ],
)
def test_faults_are_placed(file, text, says):
    with pytest.raises(DataError, match=says):
        bind(PAIR, file(text))


@pytest.mark.parametrize(
    "suffix", ["xlsx", "parquet", "npy", "npz", "json", "csv.gz", "feather", "dta", "sav", "rds", "zip"]
)
def test_a_broken_or_absent_file_is_named(file, tmp_path, suffix):
    for path in (file("PK\x03\x04 broken", f"data.{suffix}"), tmp_path / f"absent.{suffix}", tmp_path):
        with pytest.raises(DataError, match=path.name):
            bind(PAIR, path)


def test_other_formats(file, tmp_path, monkeypatch):
    frame = pd.DataFrame({"x": X, "y": Y}, index=[7, 8, 3])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    paths = [tmp_path / "a.parquet", tmp_path / "a.xlsx", tmp_path / "a.npz"]
    paths += [file(frame.to_json(orient=way), f"{way}.json") for way in ("records", "columns", "split")]
    paths += [file(json.dumps({"x": X, "y": [-2, None, 0.004]}), "lists.json")]
    paths += [file(frame.to_json(orient="records", lines=True), "a.jsonl")]
    paths += [file(gzip.compress(PLAIN.encode()), "a.csv.gz")]
    np.save(tmp_path / "a.npy", frame.to_numpy())
    for path in paths:
        assert_pair(bind(PAIR, path))
    for path in [*paths[:2], tmp_path / "a.npy"]:
        assert_array_equal(bind(MATRIX, path).arrays["m"], frame)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert_pair(bind(PAIR, "-"))


def test_the_sheet_with_the_columns_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("Values")
    for row in (["Title"], [], ["x", "y"], [1, 2], [3, "twelve"]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="row 5 of sheet 'Values'.*'twelve'"):
        bind(PAIR, tmp_path / "a.xlsx")


def test_no_pickle_is_loaded_and_no_file_opens_another(file, tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(DataError, match="npy"):
        bind(ONE, tmp_path / "a.npy")
    with pytest.raises(DataError, match="single value"):
        bind(ONE, file(json.dumps({"x": str(file("x\n1\n"))}), "a.json"))


def test_the_table_keeps_cells_as_typed_and_a_dataset_pickles(file):
    data = pickle.loads(pickle.dumps(bind(ONE, file("id,x\n007,1.50\n,\nNA,2\n"))))
    assert data.frame().to_pydict() == {"id": ["007", "NA"], "x": ["1.50", "2"]}
    assert data.place(1).startswith("line 4 of")


def test_arrays_and_text_files_do_not_import_pandas(file):
    script = """
import sys
import numpy as np
from symem.data.binding import bind
from symem.runtime.layout import Domain, Layout, Variable
x = Variable("x", "data", ("n",), Domain("real"))
g = Variable("g", "data", ("n",), Domain("category", size="G"))
layout = Layout({"x": x, "g": g}, rows="n", gaps={"x": "cell"})
bind(layout, {"x": np.ones(2), "g": np.array(["a", "b"])})
assert "pyarrow" not in sys.modules
bind(layout, sys.argv[1])
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, file("x;g\n1,5;a\n;\nNA;b\n")], check=True)


def test_a_row_of_totals_is_left_out_but_a_word_is_not(file):
    data = bind(ONE, file("who,x\na,1.5\nb,2\nTotal,3.5\n"))
    assert_array_equal(data.arrays["x"], [1.5, 2])
    assert "line 4" in data.notes[0]
    assert len(data.frame()) == 2
    assert_array_equal(bind(ONE, file("word,x\na,1\nb,2\ntotal,7\n")).arrays["x"], [1, 2, 7])


@pytest.mark.parametrize("delimiter", " ,")
@pytest.mark.parametrize("named", [True, False])
def test_what_numpy_saves(tmp_path, delimiter, named):
    path, values = tmp_path / "a.txt", np.column_stack([X, Y])
    np.savetxt(path, values, delimiter=delimiter, header=f"x{delimiter}y" if named else "")
    assert_pair(bind(PAIR, path, columns=None if named else {"x": "0", "y": "1"}))
    assert_array_equal(bind(MATRIX, path).arrays["m"], values)


def test_a_column_with_no_values_is_noted(file):
    assert bind(PAIR, file("x,y\n1,\n2,NA\n")).notes == ("The column 'y' has no values.",)


def test_spaces_in_labels_and_stray_commas_make_no_columns(file):
    data = bind(layout("data x[n]: category(V)"), file("home town\nNew York\nArea 51\n"))
    assert data.labels["x"] == ("Area 51", "New York")
    data = bind(layout("data x[n]: category(V)"), file("x\nJo Li\nAl Wu\n"))
    assert data.labels["x"] == ("Al Wu", "Jo Li")
    with pytest.raises(DataError, match="line 2 .*has 3"):
        bind(PAIR, file("x,y\n1,5,3\n4,25,6\n"))


def test_a_first_row_of_dashes_is_data_only_where_others_are_like_it(file):
    units = bind(CHAIN, file("x\n-\n1\n2\n"))
    assert_array_equal(units.arrays["x"], [1, 2])
    assert "line 2" in units.notes[0]
    assert_array_equal(bind(CHAIN, file("x\n-\n1\n-\n2\n")).arrays["x"], [np.nan, 1, np.nan, 2])
    signs = bind(layout("data x[n]: category(V)"), file("x\n-\n+\n+\n"))
    assert [signs.labels["x"][code] for code in signs.arrays["x"]] == ["-", "+", "+"]


def test_words_above_one_column_of_decimal_commas_may_be_a_title(file):
    path, spec = file("Scores of the class\n1,5\n2,7\n4,1\n"), layout("data x[n, d]: real")
    assert "--separator , --header 0" in bind(spec, path).notes[0]
    assert bind(spec, path, separator=",", header=0).arrays["x"].tolist() == [[1, 5], [2, 7], [4, 1]]
    assert not bind(layout("data x[n]: real"), path).notes
