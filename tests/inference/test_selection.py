import io
import json

import numpy as np
import pytest
from scipy import special, stats

import symem
from symem.cli import run
from symem.inference.comparability import coverage_of, require_comparable
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.runtime.layout import Layout


def test_the_criteria(model, two_clusters):
    weights = np.arange(300) % 3 + 1
    found = symem.select(model("gmm_1d"), two_clusters, sizes={"K": [1, 2]}, weights=weights, restarts=2)
    w, mu, sigma2 = found.best("icl").params.values()
    joint = w * stats.norm.pdf(two_clusters[:, None], mu, np.sqrt(sigma2))
    loglik = weights @ np.log(joint.sum(1))
    entropy = weights @ special.entr(joint / joint.sum(1, keepdims=True)).sum(1)
    bic = 5 * np.log(600) - 2 * loglik
    row = found.table().loc[1, ["K", "loglik", "aic", "bic", "icl"]]
    assert list(row) == pytest.approx([2, loglik, 10 - 2 * loglik, bic, bic + 2 * entropy])
    assert f"* {bic:.2f}" in found.summary()


def test_a_size_with_no_fit_is_a_row(model):
    with pytest.raises(symem.NoFitError, match="no candidate"):
        symem.select(model("gmm_1d"), np.zeros(10), sizes={"K": 1})
    failed = symem.select(model("gmm_1d"), np.arange(3.0), sizes={"K": [1, 3]}, restarts=1)
    assert "no valid fit" in failed.summary() and failed.best().sizes["K"] == 1
    assert json.loads(failed.to_json())["candidates"][1]["bic"] is None


def test_the_command_reads_standard_input_for_each_spec(capsys, monkeypatch, two_clusters):
    text = "height\n" + "\n".join(map(str, two_clusters))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert run(["select", "laplace", "gmm_1d", "-", "--size", "K=1..2", "--restarts", "2", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert [row["sizes"] for row in document["candidates"]] == [{}, {"K": 1}, {"K": 2}]
    assert document["best"] == {"aic": 2, "bic": 2, "icl": 2}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gmm_1d", "--size", "K=a..b"], "K=1..6"),
        (["gmm_1d", "--size", "K=3..1"], "combinations"),
        (["gmm_1d", "--size", "K=1..99999999999"], "combinations"),
        (["gmm_1d", "--size", "k=1..2"], "did you mean 'K'"),
        (["gmm_1d", "--column", "y=waiting"], "no spec has a variable 'y'"),
        (["hmm_poisson", "gmm_1d"], "density"),
    ],
)
def test_refusals(capsys, arguments, words):
    assert run(["select", *arguments]) == 2
    assert words in capsys.readouterr().err


def coverage(declared, body, notes=()):
    text = f"{declared}\nparam m: positive\nfor j in range(n):\n    " + body.replace("\n", "\n    ") + "\n"
    layout = Layout(declare(parse_spec(text)).variables)
    return coverage_of(text, layout, notes, {"x": ("a",), "y": ("a",), "v": ("b",)})


REAL, COUNT, BINARY = "data x[n]: real", "data x[n]: count", "data x[n]: binary"
FLAG, SCORE = "\nlatent z[n]: binary", "\nlatent u[n]: real"
NORMAL, POISSON = "x[j] ~ Normal(m, var=1)", "x[j] ~ Poisson(m)"
INFLATED = "z[j] ~ Bernoulli(0.5)\nif z[j]:\n    x[j] ~ Point(0)\nelse:\n    "
THRESHOLD = "u[j] ~ Normal(m, var=1)\nif x[j] > 0:\n    observe u[j] {}\nelse:\n    observe u[j] <= 0"


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ((REAL, NORMAL), ("data y[n], v[n]: real", "y[j] ~ Laplace(m * v[j], 1)"), None),
        ((COUNT, POISSON), (COUNT + FLAG, INFLATED + POISSON), None),
        ((BINARY, "x[j] ~ Bernoulli(sigmoid(m))"), (BINARY + SCORE, THRESHOLD.format("> 0")), None),
        (
            (COUNT, POISSON + " given x[j] > 0"),
            ("data y[n]: count", "y[j] ~ Poisson(m) given y[j]>0.0"),
            None,
        ),
        ((REAL, NORMAL), ("data v[n]: real", "v[j] ~ Normal(m, var=1)"), "different columns"),
        ((REAL, NORMAL), (COUNT, POISSON), "has a density"),
        ((REAL, NORMAL), (REAL + FLAG, INFLATED + NORMAL), "point masses"),
        ((REAL, NORMAL), (REAL + SCORE, THRESHOLD.format("== x[j]")), "censoring"),
        ((COUNT, POISSON), (COUNT, POISSON + " given x[j] > 0"), "truncate"),
        ((REAL, NORMAL), (REAL, NORMAL, ["x[0] is conditioned on"]), "different cells"),
    ],
)
def test_comparability(first, second, difference):
    both = {"first": coverage(*first), "second": coverage(*second)}
    if difference is None:
        assert both["first"] == both["second"]
    else:
        with pytest.raises(symem.SymemError, match=difference):
            require_comparable(both)


def test_a_short_search_that_stops_at_a_poor_maximum_does_not_lose_the_best_size(monkeypatch):
    monkeypatch.setattr("symem.inference.selection.MOST_SEARCHED", 2)
    fit = symem.Model.fit

    def stuck(model, **options):
        if options["sizes"] == {"K": 2} and "restarts" in options:
            options["fixed"] = {"mu": [4.0, 5.0]}
        return fit(model, **options)

    monkeypatch.setattr(symem.Model, "fit", stuck)
    x = np.random.default_rng(0).normal([0, 9] * 40)
    assert symem.select("gmm_1d", {"x": x}, sizes={"K": [1, 2, 3]}).best().sizes["K"] == 2


def test_of_many_candidates_only_those_near_the_best_get_a_full_search(monkeypatch):
    monkeypatch.setattr("symem.inference.selection.MOST_SEARCHED", 2)
    options = {
        "specs": "gmm_1d",
        "sizes": {"K": [1, 2, 3, 4]},
        "data": {"x": np.random.default_rng(0).normal([0, 9, 90] * 40)},
    }
    selection = symem.select(**options)
    assert [each.short_search for each in selection.candidates] == [True, False, False, False]
    assert selection.best().starts > 2 and "1 of the 4 candidates" in selection.summary()
    assert not any(each.short_search for each in symem.select(**options, restarts=1).candidates)
