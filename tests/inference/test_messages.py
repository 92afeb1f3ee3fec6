"""An error or a warning names only the causes and the remedies that apply."""

import numpy as np
import pytest

import symem
from tests.engine.harness import parse

TRIALS = """
data x[n], m[n]: count
param p: probability
for j in range(n):
    x[j] ~ Binomial(m[j], p)
"""
ODDS = """
data x[n]: binary
param b: real
for j in range(n):
    x[j] ~ Bernoulli(sigmoid(b))
"""
TWO_NORMALS = """
data x[n]: real
latent z[n]: binary
param p: probability
param m0, m1: real
param v: positive
v ~ Exponential(rate=1)
for j in range(n):
    z[j] ~ Bernoulli(p)
    x[j] ~ Normal(m1 if z[j] else m0, var=v)
"""
SEEN_CHAIN = """
data y[T]: category(K)
latent z[T]: category(K)
param B[K], start, A[K]: simplex(K)
z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    y[t] ~ Categorical(B[z[t]])
"""
SPREAD, TIES, STEPS = np.linspace(-2, 2, 30), np.repeat([0.0, 1, 5], 10), np.array([0, 1, 1, 0, 0, 1, 2])

# The spec, the data, the options, what the message says, and what it must not.
MESSAGES = {
    "one component": ("gmm_1d", np.ones(20), {"sizes": {"K": 1}}, "x is constant", "fewer|leave"),
    "too many components": ("gmm_1d", TIES, {"sizes": {"K": 3}}, "fewer components", "column"),
    "independent columns": ("gmm_diag", np.c_[TIES, 2 * TIES], {"sizes": {"K": 3}}, "fewer comp", "linear"),
    "few rows": ("mvn_missing", np.array([[1.0, 2, 4], [3, 1, 0]]), {}, "add rows", "such columns"),
    "a binary latent": (TWO_NORMALS, TIES[:20], {}, "replace the prior of v", "fewer|add a prior"),
    "a penalty": (TRIALS + "factor -3 * log(p)", {"x": [0], "m": [1]}, {}, "`factor`", "concentration"),
    "the data": (TRIALS, {"x": [1, 5], "m": [3, 3]}, {"init": {"p": 0.3}}, "correct the data", "--init|zero"),
    "the start": (TRIALS, {"x": [1, 2], "m": [3, 3]}, {"init": {"p": 1}}, "of --init", "correct|zero"),
    "a held value": (TRIALS + "p ~ Beta(2, 2)", {"x": [0], "m": [1]}, {"fixed": {"p": 0}}, "--fix", "--init"),
    "no covariates": (ODDS, np.ones(10), {}, "at infinity", "separat"),
    "a branch": ("zero_inflated_poisson", 1 + TIES, {}, "1 of z is empty", "fewer|mean nothing"),
    "a held weight": ("gmm_1d", SPREAD, {"fixed": {"w": [1, 0]}}, "says nothing of mu[1]", "another start"),
    "a last state": (
        SEEN_CHAIN,
        STEPS,
        {"fixed": {"B": np.eye(3)}},
        "says nothing of A there",
        "of B|no row",
    ),
    "held transitions": (
        SEEN_CHAIN,
        STEPS,
        {"fixed": {"B": np.eye(3), "A": np.full((3, 3), 1 / 3)}},
        "",
        "left",
    ),
    "an absent allele": ("abo_alleles", {"blood": ["A", "O", "A"]}, {}, "", "empty"),
}


@pytest.mark.parametrize("case", MESSAGES)
def test_a_fit(model, case):
    spec, data, options, wanted, unwanted = MESSAGES[case]
    try:
        said = " ".join(model(spec).fit(data, restarts=2, **options).warnings)
    except symem.SymemError as error:
        said = str(error)
    assert wanted in said and not any(word in said for word in unwanted.split("|")), said


def test_a_streamed_fit_is_not_sent_to_the_bootstrap(model, tmp_path):
    frame = "x\n" + "\n".join(map(str, SPREAD[1:] ** 3))
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(frame)
    streamed, whole = (model("laplace").fit(tmp_path, stream=stream, se=True) for stream in (True, False))
    assert "Use the bootstrap" in whole.warnings[0] and "Nor is there a bootstrap" in streamed.warnings[0]


@pytest.mark.parametrize(("sizes", "remedy"), [(range(1, 3000), "fewer values of K"), ([], "runs upwards")])
def test_the_sizes_of_a_selection(model, sizes, remedy):
    with pytest.raises(symem.SymemError, match=remedy):
        symem.select(model("gmm_1d"), SPREAD, sizes={"K": sizes})


def rows(declarations, *lines):
    return declarations.replace("; ", "\n") + "\nfor j in range(n):\n" + "".join(f"    {x}\n" for x in lines)


@pytest.mark.parametrize(
    ("spec", "place", "wanted"),
    [
        (
            rows(
                "data y[n]: real; latent z[n]: binary; param a: real",
                "z[j] ~ Bernoulli(0.5)",
                "y[j] ~ Normal(a * z[j], sd=1) given abs(y[j]) > 1",
            ),
            "abs(y[j]) > 1",
            "not a simple bound",
        ),
        (
            rows("data t[n], y[n]: real; param m: real", "y[j] ~ Normal(t[j] - m if t[j] > m else 0, sd=1)"),
            "t[j] > m",
            "(t - m + abs(t - m)) / 2",
        ),
    ],
)
def test_a_refused_spec(spec, place, wanted):
    with pytest.raises(symem.SpecError) as error:
        parse(spec).derive()
    assert place in error.value.span.text and wanted in str(error.value)


def test_an_argument_that_no_parameter_makes_valid():
    spec = rows(
        "data y[n]: category(3); data Q[n, 3], R[n, 3]: real; param w: probability",
        "y[j] ~ Categorical(w * Q[j] + (1 - w) * R[j])",
    )
    shares = np.full((6, 3), 1 / 3)
    shares[4] = [0.7, 0.5, -0.2]
    with pytest.raises(symem.DataError, match=r"row 4 .* of Categorical") as error:
        parse(spec).fit({"y": [0, 1, 2, 0, 1, 0], "Q": shares, "R": shares})
    assert error.value.span.text.startswith("w * Q[j]")


def test_no_other_errors_are_mentioned_where_there_are_none(model):
    (warning,) = model(TRIALS).fit({"x": [0, 0], "m": [3, 3]}, se=True).warnings
    assert "on the boundary" in warning and "conditional" not in warning


def test_a_truncated_outcome_is_predicted_only_where_it_is_drawn(model):
    spec = rows(
        "data seen[n]: binary; data y[n]: count; param rate: positive",
        "seen[j] ~ Bernoulli(0.5)",
        "if seen[j]:",
        "    y[j] ~ Poisson(rate) given y[j] > 0",
    )
    fit = model(spec).fit({"seen": [1, 0, 1], "y": [1, 0, 4]})
    assert fit.predict(name="y") == pytest.approx([2.5, np.nan, 2.5], nan_ok=True)
    assert np.isnan(fit.residuals("y")).tolist() == [False, True, False]
    with pytest.raises(symem.SymemError, match=r"truncated(.|\n)*simulate"):
        fit.posterior("y", {"seen": [1], "y": [np.nan]})
