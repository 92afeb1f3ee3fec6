"""The expected columns are built by hand, under the names and in the order of R's model.matrix."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symem
from symem.cli import run
from symem.data.inputs import Inputs
from symem.scaling import workers
from tests.engine.harness import parse

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({
    "f": rng.choice(["b", "a", "C"], 90), "g": rng.choice(["u", "v", "w"], 90), "k": rng.choice([2, 10], 90),
    "t": rng.uniform(1, 3, 90), "in kg": rng.normal(size=90), "y": rng.normal(size=90),
})  # fmt: skip
BY_HAND = {
    **{f"{name}{level}": FRAME[name] == level for name in "fg" for level in set(FRAME[name])},
    "(Intercept)": 1, "t": FRAME.t, "k": FRAME.k, "in kg": FRAME["in kg"], "log(t)": np.log(FRAME.t),
    "factor(k)10": FRAME.k == 10, "I(-t^2 / k)": -(FRAME.t**2) / FRAME.k,
    "exp(`in kg`)": np.exp(FRAME["in kg"]),
    'I(t > 2 & f != "a")TRUE': (FRAME.t > 2) & (FRAME.f != "a"),
    'relevel(g, ref="v")u': FRAME.g == "u", 'relevel(g, ref="v")w': FRAME.g == "w",
}  # fmt: skip
WITHOUT_INTERCEPT = (
    "data x[n, d], y[n]: real\nparam b[d]: real\nfor j in range(n):\n    y[j] ~ Normal(x[j] @ b, var=1)"
)
model = cache(lambda: symem.load("regression"))


def bound(columns, data=FRAME, **options):
    return Inputs(data, columns={"x": columns}, **options).bind(model().layout)


def by_hand(names, rows=slice(None)):
    columns = [np.prod([BY_HAND[part] * np.ones(90) for part in name.split(":")], 0) for name in names]
    return np.column_stack(columns)[rows]


@pytest.fixture(scope="module")
def fit():
    return model().fit(FRAME, columns={"x": "~ f * log(t) + factor(k)"}, restarts=1)


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("~ f*g + log(t)", "fa;fb;gv;gw;log(t);fa:gv;fb:gv;fa:gw;fb:gw"),
        ("~ g + f:g", "gv;gw;gu:fa;gv:fa;gw:fa;gu:fb;gv:fb;gw:fb"),
        ("~ (t + k + f)^2 - k:f", "t;k;fa;fb;t:k;t:fa;t:fb"),
        ("~ f/t", "fa;fb;fC:t;fa:t;fb:t"),
        ("~ 0 + t + f + g", "t;fC;fa;fb;gv;gw"),
        ("~ t:g + f - 1", "fC;fa;fb;t:gu;t:gv;t:gw"),
        (" ~factor(k)+I(-t^2 / k) + exp(`in kg`)", "factor(k)10;I(-t^2 / k);exp(`in kg`)"),
        ('~ I(t > 2 & f != "a")', 'I(t > 2 & f != "a")TRUE'),
        ('~ relevel(g, ref="v")', 'relevel(g, ref="v")u;relevel(g, ref="v")w'),
        ("~ . - g", "fa;fb;k;t;in kg"),
        ("t,g,k,f", "t;gv;gw;k;fa;fb"),
    ],
)  # fmt: skip
def test_columns_are_those_of_r(columns, names):
    dataset = bound(columns)
    assert dataset.columns["x"] == tuple(names.split(";"))
    assert_allclose(dataset.arrays["x"], by_hand(names.split(";")))


@pytest.mark.parametrize(
    ("text", "in_r"),
    [
        ("10 * a %/% 10", [10, 20, 30]),
        ("(10 * a) %/% 10", [17, 25, 38]),
        ("(2) * a %% 10", [14, 10, 16]),
        ("6 / a %/% 10 %% 4 * 2", [12, 6, 4]),
        ("2 * -a %% 3^2", [2, 4, 14]),
        ("a %% 10 * a %% 3", [14, 5, 16]),
        ("1 * (!a - 17 > 0 | a > 20 & a < 30)", [1, 1, 0]),
        ("-2^-1^2 * a", [-8.5, -12.5, -19]),
    ],
)
def test_operators_bind_as_in_r(text, in_r):
    data = pd.DataFrame({"a": [17, 25, 38], "y": 0.0})
    assert_allclose(bound(f"~ I({text})", data).arrays["x"][:, 0], in_r)


def test_the_ones_stay_unless_the_spec_absorbs_them(fit):
    kept = parse(WITHOUT_INTERCEPT).fit(FRAME, columns={"x": "~ f * log(t) + factor(k)"}, restarts=1)
    assert kept.columns["x"] == ("(Intercept)", *fit.columns["x"])
    least_squares = np.linalg.lstsq(by_hand(kept.columns["x"]), FRAME.y)[0]
    assert_allclose(kept.params["b"], least_squares, rtol=1e-6)
    assert_allclose([fit.params["b0"], *fit.params["b"]], least_squares, rtol=1e-6)
    assert "b0 would absorb" in fit.notes[-1] and not (kept.notes or kept.warnings or fit.warnings)
    assert "b[fa:log(t)]" in fit.table().index and "x = ~ f * log(t) + factor(k)" in fit.summary()


@pytest.mark.parametrize(
    ("columns", "change", "words"),
    [
        ("~ t + wiggle(t)", {}, "cannot call 'wiggle'"),
        ("~ I(t * __import__('os').getpid())", {}, "cannot call '__import__'"),
        ("~ I(t.real) + {t}", {}, "cannot have '{'"),
        ("~ I([t for t in t])", {}, "cannot be read"),
        ("~ log(t", {}, "cannot be read"),
        ("~ t +", {}, "cannot be read"),
        ("~ t + (1 | g)", {}, "cannot have"),
        ("y ~ t", {}, "leave out the outcome"),
        ("~ 1", {}, "uses no column"),
        ("~ (t + k + f)^40", {}, "more than the limit"),
        ("~ time", {}, "names the column 'time'"),
        ("~ log(f)", {}, "row 0 .* column 'f' .* not a number"),
        ("~ log(t)", {"t": 0}, r"row 7 .* column 't' has '0', where log\(t\) is not a finite"),
        ("~ f", {"f": None}, "row 7 .* column 'f' is empty"),
        ("~ I(t > 2)", {"t": None}, "row 7 .* column 't' is empty"),
        ("t,k,f", {"k": "1o"}, "row 7 .* column 'k' has '1o', which is not a number"),
    ],
)
def test_faults_are_named(columns, change, words):
    data = FRAME.astype(object)
    for name, value in change.items():
        data.loc[7, name] = value
    with pytest.raises(symem.DataError, match=words):
        bound(columns, data)


def test_names_of_rows_and_a_single_level_are_refused():
    with pytest.raises(symem.DataError, match="'id' is text with 90 labels in 90 rows"):
        bound("t,id", FRAME.assign(id=[f"s{at}" for at in range(90)]))
    with pytest.raises(symem.DataError, match="f has only the level 'a'"):
        bound("~ f + t", FRAME[FRAME.f == "a"])


def test_the_intercept_of_the_spec_stays_until_it_is_held():
    assert "--fix b0=0" in model().fit(FRAME, columns={"x": "~ 0 + t"}, restarts=1).notes[-1]
    held = model().fit(FRAME, columns={"x": "~ 0 + f"}, fixed={"b0": 0}, restarts=1)
    assert_allclose(held.params["b"], FRAME.groupby("f").y.mean())
    assert held.n_params == 4 and not (held.notes or held.warnings)


def test_columns_of_one_name_are_refused():
    data = FRAME.assign(gv=FRAME.t)
    for columns in ("~ g + gv", "gv,g"):
        with pytest.raises(symem.DataError, match=r"(?s)x would both be named 'gv'.*factor\(g\)"):
            bound(columns, data)
    assert_allclose(bound("~ factor(g) + gv", data).arrays["x"], by_hand(["gv", "gw", "t"]))


def test_a_truth_value_and_a_categorical_type_are_factors():
    data = FRAME.assign(k=FRAME.k.astype("category"), old=FRAME.t > 2)
    assert bound("~ k + old", data).columns["x"] == ("k10", "oldTRUE")


NO_AW = FRAME[(FRAME.f != "a") | (FRAME.g != "w")]
NO_CU = FRAME[(FRAME.f != "C") | (FRAME.g != "u")]  # the cell of both first levels


@pytest.mark.parametrize(
    ("formula", "data", "aliased"),
    [
        ("~ f*g + t + I(2 * t + 1)", NO_AW, ["I(2 * t + 1)", "fa:gw"]),
        ("~ f*g", NO_CU, ["fb:gw"]),
        ("~ f*g", NO_CU.drop_duplicates(["f", "g"]), ["fb:gw"]),  # more columns than rows
        ("~ year + I(year^2) + I(year^3)", FRAME.assign(year=2000 + 5 * FRAME.t), []),
        ("~ time + k", FRAME.assign(time=1e9 + FRAME.t), []),
    ],
)
def test_aliased_columns_are_left_out(formula, data, aliased):
    assert list(bound(formula, data).designs["x"].aliases) == aliased


def test_a_fit_with_an_empty_cell_is_that_of_the_cell_means(tmp_path):
    model().fit(NO_CU, columns={"x": "~ f*g"}, restarts=1).save(path := tmp_path / "fit.json")
    fit = symem.load_fit(path)
    assert fit.n_params == 8 + 1 and not fit.warnings and "'fb:gw' is fixed by earlier" in fit.notes[-1]
    assert_allclose(fit.predict(NO_CU), NO_CU.groupby(["f", "g"]).y.transform("mean"))
    with pytest.warns(UserWarning, match="left out the column 'fb:gw'.*no rows like row 1"):
        fit.predict({"f": ["a", "C"], "g": ["u", "u"]})


def test_aliased_columns_stay_where_they_are_part_of_the_model():
    columns = {"x": "~ t + I(2 * t)"}
    ridge = parse(WITHOUT_INTERCEPT + "\nb ~ Normal(0, var=1)").fit(FRAME, columns=columns, restarts=1)
    x = np.column_stack([np.ones(90), FRAME.t, 2 * FRAME.t])
    assert_allclose(ridge.params["b"], np.linalg.solve(x.T @ x + np.eye(3), x.T @ FRAME.y))
    sized = model().fit(FRAME, columns=columns, sizes={"d": 2}, restarts=1, se=True)
    assert "'I(2 * t)' is fixed by earlier" in sized.warnings[0]


def test_warnings_call_a_coefficient_by_its_column():
    data = FRAME.assign(y=np.where(FRAME.f == "b", 1, FRAME.y > 0))
    fit = symem.load("logistic_regression").fit(data, columns={"x": "~ f + t"}, restarts=1, se=True)
    assert "so b[fb] is not identifiable" in fit.warnings[-1]


def test_the_remedy_for_a_missing_covariate_works(tmp_path):
    data = FRAME.assign(t=FRAME.t.where(FRAME.index != 3), f=FRAME.f.where(FRAME.index != 7))
    data.to_csv(path := tmp_path / "gaps.csv", index=False)
    options = {"columns": {"x": "~ f + log(t)"}, "restarts": 1}
    complete = model().fit(data.dropna(), **options)
    for source in (data.astype({"f": "category"}), path):
        with pytest.raises(symem.DataError, match="--drop-incomplete"):
            model().fit(source, **options)
        fit = model().fit(source, drop_incomplete=True, **options)
        assert fit.loglik == pytest.approx(complete.loglik)
        assert fit.warnings == ["Left out 2 of 90 rows, for missing cells in 'f', 't'."]
        assert_allclose(fit.annotate()["in kg"].astype(float), data.dropna()["in kg"])


def test_a_matrix_of_groups_is_coded_and_named():
    spec = "data y[n], w[G, p]: real\ndata g[n]: category(G)\nparam c[p]: real\nfor j in range(n):\n"
    data = FRAME.assign(arm=np.where(FRAME.g == "u", "old", "new"))
    fit = parse(f"{spec}    y[j] ~ Normal(w[g[j]] @ c, var=1)").fit(data, columns={"w": "~ 0 + arm"})
    assert_allclose(fit.table().loc[["c[armnew]", "c[armold]"], "estimate"], data.groupby("arm").y.mean())


def test_a_saved_fit_codes_new_rows_alike(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    saved, rows = symem.load_fit(path), np.flatnonzero((FRAME.f == "b") & (FRAME.k == 10))
    new, matrix = FRAME.iloc[rows, ::-1], by_hand(fit.columns["x"], rows)
    means = fit.params["b0"] + matrix @ fit.params["b"]
    for data in (new, new.drop(columns="y").to_dict("list"), {"x": matrix}, matrix):
        assert_allclose(saved.predict(data), means)
    assert saved.to_json() == fit.to_json() and json.loads(fit.to_json())["version"] > 1
    drawn = saved.simulate(data=new, seed=0)
    assert_array_equal(drawn["x"], matrix)
    assert saved.score(drawn.table()) == saved.score(drawn.data)
    new.to_csv(tmp_path / "new.csv", index=False)
    assert run(["predict", str(path), str(tmp_path / "new.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["loglik"], fit.score_samples()[rows])
    with pytest.raises(symem.DataError, match="has 'z', which is not a level of f that the fit has seen"):
        saved.predict(new.assign(f="z"))
    with pytest.raises(symem.DataError, match="names the column 'k'"):
        saved.predict(new.drop(columns="k"))
    with pytest.raises(symem.DataError, match="the fit made x with the formula"):
        saved.predict(FRAME, columns={"x": "~ g * log(t) + factor(k)"})


def test_raw_columns_are_never_taken_for_coded_ones():
    data = {"x": FRAME.t, "y": FRAME.y}
    logged = model().fit(data, columns={"x": "~ log(x)"}, restarts=1)
    assert_allclose(logged.predict({"x": [1.0]}), logged.params["b0"])
    with pytest.raises(symem.DataError, match="raw or coded"):
        logged.predict(np.ones((2, 1)))


@pytest.mark.parametrize(
    ("old", "new"), [("log(t)", "open(t)"), ('"C", "a"', '"a", "C"'), ('"ones": false', '"ones": 0')]
)
def test_a_changed_design_is_refused(fit, tmp_path, old, new):
    (path := tmp_path / "fit.json").write_text(fit.to_json().replace(old, new))
    with pytest.raises(symem.SymemError, match="damaged"):
        symem.load_fit(path)


@pytest.mark.parametrize("columns", ["~ f * log(t) + factor(k)", "f,t", "~ f + I(f == 'a') + t"])
def test_pieces_share_their_levels(columns, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "PIECE_BYTES", 1000)
    FRAME.sort_values("f").to_csv(path := tmp_path / "sorted.csv", index=False)
    whole, streamed = (
        model().fit(path, columns={"x": columns}, restarts=1, stream=each) for each in (False, True)
    )
    assert streamed.dataset is None and streamed.columns == whole.columns and streamed.notes == whole.notes
    assert_allclose(streamed.table(), whole.table(), rtol=1e-6)


def test_the_estimator_takes_a_formula(fit):
    from symem.sklearn import EMEstimator

    estimator = EMEstimator("regression", columns={"x": "~ f * log(t) + factor(k)"}, restarts=1)
    X = FRAME.drop(columns="y")
    assert_allclose(estimator.fit(X, FRAME.y).predict(X[:1]), fit.predict()[:1], rtol=1e-6)
    assert_allclose(estimator.fit_.predict(X[:1]), fit.predict()[:1], rtol=1e-6)


def test_select_codes_the_formula_for_each_spec():
    specs = [model(), parse(WITHOUT_INTERCEPT)]
    found = symem.select(specs, FRAME, columns={"x": "~ f"}, restarts=1)
    assert [each.fit.columns["x"] for each in found.candidates] == [("fa", "fb"), ("(Intercept)", "fa", "fb")]
