import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import symem
from symem.cli import run

SHARES = "data x[n]: category(V)\nparam p: simplex(V)\nfor j in range(n):\n    x[j] ~ Categorical(p)"


def test_the_summary_says_what_was_used_and_how_it_ended(example_fit):
    summary = example_fit("hmm_categorical").summary()
    for words in ("x = base", "(sequence) = read", "x: A, C, G, T", "converged", "of 2 reached", "simulated"):
        assert words in summary


def test_the_cap_is_not_convergence():
    summary = symem.load("gmm").fit(max_iter=1, restarts=1).summary()
    assert "did not converge: reached the cap" in summary
    assert "warning:" in summary


def test_labels_stay_text():
    fit = symem.parse(SHARES).fit(["<script>", "\x1b[2J", "a&b"])
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    assert "\x1b" not in fit.summary()


def test_a_large_parameter_is_cut_short_and_says_so():
    summary = symem.parse(SHARES).fit(np.arange(500)).summary()
    assert "the first 40 of 500 rows" in summary
    assert summary.count("\n") < 70


def test_a_timestamp_is_shown_whole():
    assert "1700000002" in symem.load("normal").fit([1700000001, 1700000003]).summary()


def test_tables_are_labelled(example_fit):
    fit = example_fit("gmm")
    assert fit.table("mu").loc[1, "waiting"] == fit.params["mu"][1, 1]
    assert fit.table("Sigma").loc[(1, "eruptions"), "waiting"] == fit.params["Sigma"][1, 0, 1]
    assert fit.table().loc["mu[0, waiting]", "estimate"] == fit.params["mu"][0, 1]
    with pytest.raises(symem.SymemError, match="no parameter"):
        fit.table("z")


def test_a_large_standard_error_has_no_exponent():
    assert rows_of(symem.load("normal").fit([-1e5, 1e5], se=True).summary())["mu"][1] == "70711"


def rows_of(summary):
    rows = (re.split(r"\s{2,}", line.strip()) for line in summary.splitlines() if line.startswith("  "))
    return {name: cells for name, *cells in rows}


def regression_on(names):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, len(names) + 1)), columns=[*names, "y"])
    return frame, symem.load("regression").fit(frame, columns={"x": names}, se=True)


def test_coefficients_stand_in_one_table_with_their_tests():
    frame, fit = regression_on(["age", "dose"])
    design = np.c_[np.ones(30), frame[["age", "dose"]]]
    b, (squares,), *_ = np.linalg.lstsq(design, frame["y"])
    se = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 30)
    expected = np.c_[b, se, b - 1.959964 * se, b + 1.959964 * se, b / se, 2 * norm.sf(abs(b / se))]
    names, rows = ["b0", "b[age]", "b[dose]"], rows_of(fit.summary())
    np.testing.assert_allclose(fit.table().loc[names], expected, rtol=1e-4)
    printed = np.array([rows[name] for name in names], float)
    assert (abs(printed - expected) <= [1e-4, 1e-4, 1e-4, 1e-4, 1e-2, 1e-4]).all()
    assert len(rows["sigma2"]) == 4 and float(rows["sigma2"][2]) > 0  # 0 is its boundary, so no test


def test_a_covariance_is_listed_once_and_a_component_stands_together():
    names = list(rows_of(symem.load("gmm").fit(se=True, restarts=1).summary()))
    assert "Sigma[1, eruptions, waiting]" in names and "Sigma[1, waiting, eruptions]" not in names
    names = list(rows_of(symem.load("regression_mixture").fit(se=True, restarts=1).summary()))
    assert names[2:8] == ["w[0]", "a[0]", "b[0, x1]", "b[0, x2]", "sigma2[0]", "w[1]"]


def test_names_stay_text_in_latex_and_markdown(tmp_path, capsys):
    _, fit = regression_on([r"\input{a}_1 & 5%", "<b>|`x`", "a--b"])
    latex, markdown = fit.summary("latex"), fit.summary("markdown")
    assert r"\input" not in latex and r"\& 5\%" in latex and "a-{}-b" in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {6}
    assert "<b>" not in markdown and "`x`" not in markdown
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {8}
    fit.save(tmp_path / "fit.json")
    assert run(["summary", str(tmp_path / "fit.json"), "-o", str(tmp_path / "table.tex")]) == 0
    assert (tmp_path / "table.tex").read_text().strip() == latex
    assert run(["fit", "regression", "--format", "markdown"]) == 0
    assert "| `b[air]`" in capsys.readouterr().out
    with pytest.raises(symem.SymemError, match="did you mean 'latex'"):
        fit.summary("latx")
