import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symem
from symem.storage.bundled import bundled_specs

X = np.array([1.0, 2.0, 4.0, 9.0])


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, symem; sys.exit(len({'numpy', 'sympy', 'lark', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("data", [X, X.tolist(), {"x": X}, pd.DataFrame({"height": X}), pd.Series(X)])
def test_a_fit_has_the_textbook_values(data):
    fit = symem.load("normal").fit(data)
    loglik = stats.norm.logpdf(X, X.mean(), X.std()).sum()
    assert fit.params == pytest.approx({"mu": X.mean(), "sigma2": X.var()})
    assert type(fit.params["mu"]) is float
    assert (fit.loglik, fit.aic, fit.bic) == pytest.approx(
        (loglik, 4 - 2 * loglik, 2 * np.log(4) - 2 * loglik)
    )
    assert (fit.converged, fit.n_params, len(fit.history)) == (True, 2, fit.n_iter + 1)


def test_a_weight_is_a_repeated_row():
    model = symem.load("normal")
    weighted, repeated = model.fit(X, weights=[1, 3, 0, 2]), model.fit(np.repeat(X, [1, 3, 0, 2]))
    assert weighted.params == pytest.approx(repeated.params)
    assert weighted.bic == pytest.approx(repeated.bic)


def test_a_fixed_value_wins_over_a_start():
    fit = symem.load("normal").fit(X, init={"mu": 5}, fixed={"mu": 0.1})
    assert fit.params == {"mu": 0.1, "sigma2": pytest.approx(np.mean((X - 0.1) ** 2))}
    assert fit.n_params == 1


def test_a_fit_serves_as_a_start(example_fit):
    first = example_fit("gmm")
    assert first.model.fit(init=first).history[0] == pytest.approx(first.loglik)


def test_a_start_keeps_its_coding_of_the_categories():
    model = symem.parse(
        "data x[n]: category(V)\nparam p: simplex(V)\nfor j in range(n):\n    x[j] ~ Categorical(p)"
    )
    fit = model.fit(["c", "b", "c", "c"], init=model.fit(["a", "b", "c"]))
    assert fit.table("p")["p"].to_dict() == pytest.approx({"a": 0, "b": 0.25, "c": 0.75})


def test_a_spec_saved_on_windows_is_the_same_model(tmp_path):
    path = tmp_path / "normal.em"
    path.write_text(bundled_specs()["normal"].read_text(), "utf-8-sig", newline="\r\n")
    assert symem.load(path).text == symem.load("normal").text


def test_a_model_can_be_pickled():
    model = symem.load("normal")
    model.fit(X)
    assert pickle.loads(pickle.dumps(model)).source() == model.source()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: symem.load("gmn"), "did you mean gmm"),
        (lambda: symem.parse("gmm"), "symem.load"),
        (lambda: symem.load("normal").fit(X, columns={"x": None}), "no column for x"),
        (lambda: symem.load("normal").fit(X).score(X, weight=X), "did you mean 'weights'"),
        (lambda: symem.load("normal").fit(X).posterior(X), "name is text"),
        (lambda: symem.load("normal").fit(X).predict("x"), "name='x'"),
        (lambda: symem.load("normal").fit(X).table("sigma"), "did you mean 'sigma2'"),
        (lambda: symem.load("data x[n]: real\n"), "symem.parse"),
        (lambda: symem.load(3), "not a path"),
        (lambda: symem.parse("data x[n]: reel"), "<spec>:1"),
        (lambda: symem.parse(None), "a spec is text"),
        (lambda: symem.load("normal").fit(X, backend="gpu"), "no back end"),
        (lambda: symem.load("normal").fit(X, sizes=3), "sizes must be a mapping"),
        (lambda: symem.load("normal").fit(X, columns="x"), "columns must be a mapping"),
        (lambda: symem.load("normal").fit(X, init={"sigma2": -1}), "sigma2"),
    ],
)
def test_a_mistake_is_a_symem_error(call, words):
    with pytest.raises(symem.SymemError, match=words):
        call()


def test_data_with_no_rows_counts_as_one():
    fit = symem.parse("data k: count\nparam p: probability\nk ~ Binomial(10, p)").fit({"k": 3})
    assert (fit.params["p"], fit.bic) == pytest.approx((0.3, -2 * stats.binom.logpmf(3, 10, 0.3)))
