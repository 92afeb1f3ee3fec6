import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.data.binding import bind
from symem.errors import DataError, SymemError
from tests.data.layouts import layout

MIXTURE = layout("size K = 2; data x[n, d]: real; latent z[n]: category(K); param mu[K, d]: real", gaps="x")
GROUPS = layout("data y[n], dose[G]: real; data g[n]: category(G)", gaps="y")
CHAIN = layout("data x[T]: real", gaps="x")
WIDE = pd.DataFrame({"a1": [1.0, 2], "a2": [3, 4], "b": [5.0, 6], "z": [1, 3]})


def test_a_float_array_is_not_copied_and_others_are_converted():
    x = np.arange(6.0).reshape(3, 2)
    data = bind(MIXTURE, x)
    assert np.shares_memory(data.arrays["x"], x)
    assert data.sizes == {"n": 3, "d": 2, "K": 2}
    same = [
        x.astype("f4"),
        x.astype("u1"),
        x.tolist(),
        np.asfortranarray(x),
        pd.DataFrame(x),
        pl.DataFrame(x),
    ]
    for given in [*same, {"x": pd.DataFrame(x)}, {"a": x[:, 0], "b": x[:, 1]}, x.astype(str)]:
        found = bind(MIXTURE, given).arrays["x"]
        assert found.dtype == np.float64
        assert found.flags.c_contiguous
        assert_array_equal(found, x)


@pytest.mark.parametrize(
    "given",
    [
        [1, None],
        np.ma.array([1, 9], mask=[0, 1]),
        pd.Series([1, None], dtype="Int64"),
        pl.Series([1, None]),
        pd.Series(["1", None]),
        np.array([[1], [np.nan]]),
    ],
)
def test_each_library_has_its_own_gap(given):
    assert_array_equal(bind(CHAIN, given).arrays["x"], [1, np.nan])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("b, A1", "b a1"), ("a*", "a1 a2"), ("a2:z", "a2 b z"), (["z", "a*"], "z a1 a2"), ("*2", "a2")],
)
def test_column_patterns(pattern, expected):
    data = bind(MIXTURE, WIDE, columns={"x": pattern})
    assert data.columns == {"x": tuple(expected.split())}
    assert_array_equal(data.arrays["x"], WIDE[expected.split()])


def test_the_only_matrix_takes_the_columns_that_no_option_uses():
    assert bind(MIXTURE, WIDE).columns == {"x": ("a1", "a2", "b", "z")}
    assert bind(MIXTURE, WIDE, weights="b", columns={"z": "z"}).columns == {"x": ("a1", "a2"), "z": ("z",)}


def test_two_samples_and_a_single_value():
    model = layout("data x[n], y[m], scale: real")
    data = bind(model, {"x": [1, 2, 3], "y": [4], "scale": 2})
    assert data.sizes == {"n": 3, "m": 1}
    assert data.arrays["scale"].shape == ()
    assert bind(layout("data x[n], s: real"), pd.DataFrame({"x": [1, 2], "s": [7, 7]})).arrays["s"] == 7


def test_two_samples_as_columns_of_unequal_length(file):
    data = bind(layout("data x[n], y[m]: real"), file("x,y\n1,4\n2,5\n,6\n"))
    assert data.sizes == {"n": 2, "m": 3}
    assert_array_equal(data.arrays["x"], [1, 2])


def test_columns_fill_further_axes():
    assert bind(layout("data x[n, 2, d]: real"), WIDE).arrays["x"].tolist()[0] == [[1, 3], [5, 1]]
    assert_array_equal(bind(layout("data x[d, n]: real"), WIDE).arrays["x"], WIDE.T)


def test_sizes_follow_the_user_then_shapes_then_defaults():
    assert bind(MIXTURE, WIDE, shapes={"mu": (5, 4)}).sizes["K"] == 5
    assert bind(MIXTURE, WIDE, sizes={"K": 3}, shapes={"mu": ()}).sizes["K"] == 3
    with pytest.raises(SymemError, match=r"--size K=\.\.\."):
        bind(layout("size K; data x[n]: real; param mu[K]: real"), [1.0])


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"sizes": {"k": 3}}, "did you mean 'K'"),
        ({"sizes": {"K": 0}}, "whole number"),
        ({"sizes": {"K": 3}, "shapes": {"mu": (2, 4)}}, "K is 3 by --size, but 2"),
        ({"shapes": {"mu": (2, 3)}}, "d is 3 .* but 4"),
        ({"shapes": {"muu": (2,)}}, "did you mean 'mu'"),
        ({"columns": {"x": "a1,a3"}}, "'a3'"),
        ({"columns": {"x": "a*,a1"}}, "twice"),
        ({"columns": {"mu": "a1"}}, "not data"),
        ({"weights": [1, -1]}, "row 1.*'-1'"),
        ({"weights": [1, np.nan]}, "missing"),
        ({"weights": [0, 0]}, "every weight is 0"),
        ({"weights": [1, 1, 1]}, "2 rows"),
        ({"lengths": [1, 2]}, "sum to 3"),
        ({"sequence": ["a", None]}, "missing"),
    ],
)
def test_faulty_options(options, says):
    with pytest.raises(SymemError, match=says):
        bind(MIXTURE, WIDE, **options)


@pytest.mark.parametrize(
    ("domain", "value"),
    [
        ("positive", 0),
        ("nonnegative", -1e-300),
        ("probability", 1.01),
        ("interval(-1, 1)", -2),
        ("binary", 2),
        ("binary", 0.5),
        ("binary", "maybe"),
        ("count", 1.5),
        ("count", -1),
        ("real", np.inf),
        ("real", 1j),
    ],
)
def test_a_value_outside_its_domain_is_placed(domain, value):
    frame = pd.DataFrame({"a": [1, np.nan, 1], "b": pd.Series([1, 1, value], dtype=object)})
    with pytest.raises(DataError, match=f"row 2 .*column 'b' has '{value}'"):
        bind(layout(f"data x[n, d]: {domain}", gaps="x"), frame)


def test_binary_words(file):
    data = bind(layout("data y[n]: binary", gaps="y"), file("y\nTRUE\nno\n1.0\nNA\n Yes\n0\n"))
    assert_array_equal(data.arrays["y"], [1, 0, 1, np.nan, 1, 0])


def test_a_simplex_sums_to_one_within_its_rounding():
    model = layout("data p[n]: simplex(K)")
    assert_allclose(bind(model, [[0.33, 0.33, 0.33]]).arrays["p"], 1 / 3, rtol=1e-15)
    for row in ([0.3, 0.3, 0.3], [0.331, 0.331, 0.331]):
        with pytest.raises(DataError, match="row 1.*sum"):
            bind(model, [[1, 0, 0], row])


def test_a_vector_may_be_missing_only_as_a_whole():
    model = layout("data x[n, d]: real", gaps={"x": "vector"})
    assert bind(model, [[1, 2], [None, None]]).sizes["n"] == 2
    with pytest.raises(DataError, match="row 1.*column 1.*as a whole"):
        bind(model, [[1, 2], [3, None]])


def test_observed_data_may_be_left_out_only_if_optional():
    model, frame = layout("data x[n], y[n]: real", gaps="y"), pd.DataFrame({"x": [1, 2]})
    assert_array_equal(bind(model, frame, optional=True).arrays["y"], [np.nan, np.nan])
    with pytest.raises(DataError, match="no column for y"):
        bind(model, frame)


def test_a_group_takes_the_one_value_of_its_rows(file):
    columns = {"y": [1, 2, 3], "g": ["b", "a", "b"], "dose": [None, 5, 7]}
    for given in (columns, pd.DataFrame(columns)):
        assert_array_equal(bind(GROUPS, given).arrays["dose"], [5, 7])
    with pytest.raises(DataError, match="line 4 .*'8', but g 'b' has '7' on line 2"):
        bind(GROUPS, file("y,g,dose\n1,b,7\n2,a,5\n3,b,8\n"))


def test_values_for_groups_are_matched_by_label(file):
    frame = pd.DataFrame({"y": [1, 2, 3], "who": ["b", "a", "b"]})
    ways = [
        file("who,mg\nc,9\nb,7\na,5\n", "a.csv"),
        file(",dose\nb,7\na,5\n", "b.csv"),
        file("dose\n5\n7\n", "c.csv"),
        pd.Series({"b": 7, "a": 5}),
        {"b": 7, "a": 5},
        [5, 7],
    ]
    for dose in ways:
        assert_array_equal(
            bind(GROUPS, frame, columns={"g": "who"}, extra={"dose": dose}).arrays["dose"], [5, 7]
        )
    for dose, says in [({"b": 7}, "missing for g 'a'"), ([1, 2, 3, 4], "2 labels")]:
        with pytest.raises(DataError, match=says):
            bind(GROUPS, frame, columns={"g": "who"}, extra={"dose": dose})


def test_a_matrix_over_groups_is_matched_on_both_axes(file):
    model = layout("data g[n]: category(G); data W[G, G]: real")
    data = bind(model, {"g": ["a", "b"]}, extra={"W": file(",b,a\nb,1,2\na,3,4\n")})
    assert_array_equal(data.arrays["W"], [[4, 3], [2, 1]])


def test_sequences_are_gathered_in_the_order_of_the_input(file):
    model = layout("data x[T], age: real", per_sequence=("age",))
    path = file("s,x,age,w\nq,1,30,2\np,2,40,3\nr,3,50,1\nq,4,30,2\np,5,40,3\n")
    data = bind(model, path, sequence="s", weights="w")
    assert data.sequence_labels == ("q", "p", "r")
    assert_array_equal(data.arrays["x"], [1, 4, 2, 5, 3])
    assert_array_equal(data.arrays["age"], [30, 40, 50])
    assert_array_equal(data.lengths, [2, 2, 1])
    assert_array_equal(data.weights, [2, 2, 3, 3, 1])
    part = data.take(np.array([2, 3, 4]))
    assert (part.sizes["T"], part.sequence_labels, part.lengths.tolist()) == (3, ("p", "r"), [2, 1])
    assert_array_equal(part.arrays["age"], [40, 50])
    assert part.place(1).startswith("line 6 ")
    with pytest.raises(DataError, match="(?s)line 5.*whole sequence"):
        bind(model, path, sequence="s", weights="x")


def test_a_list_holds_many_sequences():
    pieces = [np.array([1.0, 2]), np.array([3.0])]
    for given in (
        pieces,
        {"x": pieces},
        [{"x": x} for x in pieces],
        [pd.DataFrame({"x": x}) for x in pieces],
    ):
        data = bind(CHAIN, given, weights=[5, 6])
        assert_array_equal(data.arrays["x"], [1, 2, 3])
        assert_array_equal(data.lengths, [2, 1])
        assert_array_equal(data.weights, [5, 5, 6])
    vectors = layout("data x[T, d]: real")
    assert bind(vectors, [[1, 2], [3, 4]]).lengths is None
    assert_array_equal(bind(vectors, [np.ones((2, 3)), np.ones((2, 3))]).lengths, [2, 2])
