import numpy as np
import pytest

import symem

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
    assert "± 710" in symem.load("normal").fit([-1000, 1000], se=True).summary()
