import numpy as np
import pandas as pd
import pytest

import symem
from symem.data.binding import bind
from symem.errors import DataError
from tests.bundled import bundled_model
from tests.data.layouts import layout
from tests.engine.harness import parse

FREE = layout("data y[n]: category(V); param p: simplex(V)", gaps="y")
LABELLED = layout("size K = 3; data x[n]: real; latent z[n]: category(K)")


@pytest.mark.parametrize(
    ("values", "labels", "codes"),
    [
        (["b", "a", None, "None"], ("None", "a", "b"), [2, 1, -1, 0]),
        ([10, 9, 10**17 + 1, 10**17], ("9", "10", str(10**17), str(10**17 + 1)), [1, 0, 3, 2]),
        (np.array([127, -128], "i1").repeat(200), ("-128", "127"), [1] * 200 + [0] * 200),
        ([2.0, np.nan, -1.5], ("-1.5", "2"), [1, -1, 0]),
        (["010", "007", "7", "?", "7.0"], ("007", "7", "010"), [2, 0, 1, -1, 1]),
        (pd.Series(["u", None, "t"], dtype="category"), ("t", "u"), [1, -1, 0]),
    ],
)
def test_labels_are_sorted_and_stay_as_typed(values, labels, codes):
    data = bind(FREE, values)
    assert (data.labels["y"], data.arrays["y"].tolist(), data.sizes["V"]) == (labels, codes, len(labels))


def test_whole_numbers_within_a_fixed_size_are_the_codes():
    for options in ({"sizes": {"V": 5}}, {"shapes": {"p": (5,)}}):
        assert bind(FREE, [3, 1], **options).arrays["y"].tolist() == [3, 1]
    assert bind(FREE, [2, 1], sizes={"V": 2}).arrays["y"].tolist() == [1, 0]
    for size in (2, 4):
        with pytest.raises(DataError, match=f"3 labels.*V is {size}"):
            bind(FREE, ["a", "b", "c"], shapes={"p": (size,)})


def test_listed_labels_fix_the_order(file):
    model = layout('data y[n]: category("SA", "NA", "EU")', gaps="y")
    assert bind(model, file("y\nNA\nEU\nNaN\n")).arrays["y"].tolist() == [1, 2, -1]
    with pytest.raises(DataError, match="line 3.*'Asia'"):
        bind(model, file("y\nNA\nAsia\n"))


def test_variables_that_share_a_size_share_their_codes():
    data = bind(
        layout("data a[n], b[n]: category(V); latent z[n]: category(V)"), {"a": ["x", "z"], "b": ["y", "y"]}
    )
    assert (data.arrays["a"].tolist(), data.arrays["b"].tolist()) == ([0, 2], [1, 1])
    assert data.labels["z"] == ("x", "y", "z")
    data = bind(layout("data a[n], b[n]: category(2)"), {"a": ["x", "z"], "b": [1, 1]})
    assert (data.arrays["a"].tolist(), data.arrays["b"].tolist()) == ([0, 1], [1, 1])


def test_codes_that_meet_a_number_must_be_beyond_doubt():
    model = layout("data y[n]: category(3)", numbered=("y",))
    assert bind(model, [2, 0]).arrays["y"].tolist() == [2, 0]
    for values in ([1, 2, 3], ["low", "high"]):
        with pytest.raises(DataError, match="in doubt"):
            bind(model, values)
    with pytest.raises(DataError, match="--size V="):
        bind(layout("data y[n]: category(V)", numbered=("y",)), [0, 1])


@pytest.mark.parametrize(
    ("use", "size", "is_ranked"),
    [
        ("y[j] ~ Categorical([p/2, p/2, 1 - p])", "3", True),
        ("x[j] ~ Normal(p * [-1, 0, 5][y[j]], var=1)", "K", True),
        ("x[j] ~ Normal(p * sum(1 if y[j] > k else 0 for k in range(K)), var=1)", "K", True),
        ("x[j] ~ Normal(p * y[j], var=1)", "3", False),
        ("x[j] ~ Normal(p if y[j] > 1 else 0, var=1)", "3", False),
    ],
)
def test_answers_from_one_are_in_doubt_only_where_their_values_count(use, size, is_ranked):
    data = f"data y[n]: category({size})\n" + "data x[n]: real\n" * use.startswith("x")
    model = parse(f"{data}param p: probability\nfor j in range(n):\n    {use}\n").layout
    doubtful = [["a", "b", "c"]] + [[2, 5, 5]] * ("[p" in use or "[-1" in use) + [[3, 1, 2]] * (not is_ranked)
    for answers in doubtful:
        with pytest.raises(DataError, match="in doubt"):
            bind(model, {"x": np.ones(3), "y": answers})
    if is_ranked:
        assert bind(model, {"x": np.ones(3), "y": [3, 1, 2]}).arrays["y"].tolist() == [2, 0, 1]


def test_a_latent_is_bound_only_on_purpose():
    columns = {"x": [1, 2, 3], "z": ["sick", None, "well"]}
    assert "z" not in bind(LABELLED, pd.DataFrame(columns)).arrays
    for data in (bind(LABELLED, columns), bind(LABELLED, pd.DataFrame(columns), columns={"z": "z"})):
        assert data.arrays["z"].tolist() == [0, -1, 1]
        assert (data.labels["z"][:2], len(data.labels["z"]), data.sizes["K"]) == (("sick", "well"), 3, 3)
    for known in ([2, -1, 0], [2, -1, 1], [-1, -1, -1]):
        assert bind(LABELLED, {"x": [1, 2, 3], "z": np.array(known)}).arrays["z"].tolist() == known


def test_new_data_is_coded_by_the_fit_but_new_groups_afresh():
    model = layout("data y[n]: category(V); data g[n]: category(G); param p: simplex(V)")
    saved = {"y": ("a", "b", "c"), "g": ("old",)}
    data = bind(model, {"y": ["c", "b"], "g": ["s", "r"]}, labels=saved)
    assert (data.arrays["y"].tolist(), data.arrays["g"].tolist()) == ([2, 1], [1, 0])
    assert data.sizes == {"n": 2, "V": 3, "G": 2}
    with pytest.raises(DataError, match="row 1.*'d'"):
        bind(model, {"y": ["c", "d"], "g": ["s", "r"]}, labels=saved)
    with pytest.raises(DataError, match="'3'"):
        bind(FREE, [1, 3], labels={}, shapes={"p": (3,)})


def test_an_accent_is_one_label_however_spelt_and_look_alikes_are_noted():
    assert bind(FREE, ["\u00e9", "e\u0301"]).labels["y"] == ("é",)
    data = bind(FREE, ["Oslo", "oslo"])
    assert data.sizes["V"] == 2
    assert "'Oslo', 'oslo'" in data.notes[0]


@pytest.mark.parametrize("sizes", [{}, {"V": 3}, {"V": 9}])
@pytest.mark.parametrize("values", [[2, 0, 1, 0], [0, 2, 2], [1, 2, 3], [-1, 0, 1]])
def test_integers_are_coded_as_their_text_is(values, sizes):
    integers, text = (bind(FREE, np.array(values, kind), sizes=sizes) for kind in (int, str))
    assert (integers.labels, integers.sizes) == (text.labels, text.sizes)
    assert integers.arrays["y"].tolist() == text.arrays["y"].tolist()


def test_new_data_is_coded_as_the_shared_factors_of_a_variational_fit_are(tmp_path):
    rows = pd.DataFrame(
        {"user": list("aaabbbcc"), "item": list("xyzxyzxz"), "rating": [1, 5, -4, 2, 6, -5, 0, -3]}
    )
    fit = bundled_model("matrix_factorisation").fit(
        rows, restarts=1, fixed={"mu": 0, "tau2": 9, "sigma2": 0.1}
    )
    fit.save(tmp_path / "fit.json")
    for each in (fit, symem.load_fit(tmp_path / "fit.json")):
        assert each.score(rows[6:]) == pytest.approx(fit.score_samples()[2], abs=1e-3)
        with pytest.raises(DataError, match=r"(?s)'w', which is not a label of item.*drop such rows"):
            each.score(rows[7:].assign(item="w"))


def test_a_parent_that_is_a_name_is_not_told_to_be_empty():
    with pytest.raises(DataError, match="let a root name its own row"):
        bind(layout("data parent[n]: category(n)"), {"parent": ["a", "a"]})
