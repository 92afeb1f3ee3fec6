"""Arguments that rest on the data are checked against their domains before a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem import pipeline
from symem.checking.verification import verify
from symem.errors import DataError, SpecError
from tests.engine.harness import derivation_of, module_of, spec

ROWS = "for j in range(n):"
RNG = np.random.default_rng(3)
Y, X = RNG.normal(size=(8, 2)), RNG.uniform(0.5, 2, 8)
SHARES, MATRIX = RNG.dirichlet([3, 3], 8), np.array([[2, 0.5], [0.5, 1]])
LOPSIDED, INDEFINITE = np.array([[2, 0.5], [0.1, 1]]), np.array([[1, 2], [2, 1.0]])


def with_row(array, value):
    array = np.array(array)
    array[5] = value
    return array


def mixture(chances, *declarations):
    head = ("data y[n]: real", "latent z[n]: category(2)", "param m[2]: real", *declarations, ROWS)
    return spec(*head, f">z[j] ~ Categorical({chances})", ">y[j] ~ Normal(m[z[j]], var=1)")


def normal(line, *declarations):
    return spec(
        "data y[n, d]: real", "param m[d]: real", "param s: positive", *declarations, ROWS, f">{line}"
    )


# A spec, sound data, a faulty replacement for some of it, and what the error says.
CASES = {
    "known chances": (
        mixture("P[j]", "data P[n, 2]: real"),
        {"y": Y[:, 0], "P": SHARES},
        {"P": with_row(SHARES, [0.9, 0.3])},
        "row 5.* must sum to 1",
    ),
    "a negative chance": (
        mixture("[x[j] / 2, 1 - x[j] / 2]", "data x[n]: real"),
        {"y": Y[:, 0], "x": X},
        {"x": with_row(X, 3)},
        "row 5.* at least 0",
    ),
    "chances mixed with a parameter": (
        mixture(
            "t * P[j] + (1 - t) * P[j] @ A",
            "data P[n, 2]: probability",
            "param t: probability",
            "param A[2]: simplex(2)",
        ),
        {"y": Y[:, 0], "P": SHARES},
        {"P": with_row(SHARES, [0.2, 0.3])},
        "row 5.* must sum to 1",
    ),
    "a known table that a latent selects from": (
        spec(
            "data y[n]: category(2)",
            "data T[2, 2]: probability",
            "latent z[n]: binary",
            "param p: probability",
            ROWS,
            ">z[j] ~ Bernoulli(p)",
            ">y[j] ~ Categorical(T[z[j]])",
        ),
        {"y": np.arange(8) % 2, "T": [[0.9, 0.1], [0.2, 0.8]]},
        {"T": [[0.9, 0.1], [0.3, 0.8]]},
        "must sum to 1",
    ),
    "a scaled covariance": (
        normal("y[j] ~ MvNormal(m, s * M)", "data M[d, d]: real"),
        {"y": Y, "M": MATRIX},
        {"M": LOPSIDED},
        "be symmetric",
    ),
    "an indefinite one": (
        normal("y[j] ~ MvNormal(m, s * M)", "data M[d, d]: real"),
        {"y": Y, "M": MATRIX},
        {"M": INDEFINITE},
        "positive definite",
    ),
    "one for each row, with a nugget": (
        normal("y[j] ~ MvNormal(m, M[j] + s * eye(d))", "data M[n, d, d]: real"),
        {"y": Y, "M": np.tile(MATRIX, (8, 1, 1))},
        {"M": with_row(np.tile(MATRIX, (8, 1, 1)), LOPSIDED)},
        "row 5.* be symmetric",
    ),
    "the covariance of a prior": (
        normal("y[j] ~ Normal(m, var=s)", "data M[d, d]: real", "m ~ MvNormal(0, M)"),
        {"y": Y, "M": MATRIX},
        {"M": LOPSIDED},
        "be symmetric",
    ),
    "an inverse": (
        normal("y[j] ~ Normal(inv(M) @ m, var=s)", "data M[d, d]: real"),
        {"y": Y, "M": MATRIX},
        {"M": LOPSIDED},
        "inv must be symmetric",
    ),
    "a determinant": (
        normal("y[j] ~ Normal(m + logdet(M), var=s)", "data M[d, d]: real"),
        {"y": Y, "M": MATRIX},
        {"M": INDEFINITE},
        "logdet must be positive definite",
    ),
    "scaled shares": (
        spec(
            "data y[n]: simplex(2)",
            "data P[n, 2]: real",
            "param c: positive",
            ROWS,
            ">y[j] ~ Dirichlet(c * P[j])",
        ),
        {"y": SHARES[::-1], "P": SHARES},
        {"P": with_row(SHARES, [1.1, -0.1])},
        "row 5.* be positive",
    ),
    "a scaled shape that a latent selects": (
        spec(
            "data y[n]: positive",
            "data a[2]: real",
            "latent z[n]: binary",
            "param c: positive",
            ROWS,
            ">z[j] ~ Bernoulli(0.5)",
            ">y[j] ~ Gamma(c * a[z[j]], rate=1)",
        ),
        {"y": X, "a": [1, 2]},
        {"a": [1, -0.5]},
        "be positive",
    ),
    "a shape whose log gamma is a number": (
        spec(
            "data y[n]: positive", "data x[n]: real", "param r: positive", ROWS, ">y[j] ~ Gamma(x[j], rate=r)"
        ),
        {"y": X, "x": X},
        {"x": with_row(X, -0.5)},
        "row 5.* be positive",
    ),
    "a number of trials": (
        spec(
            "data y[n]: count", "data x[n]: real", "param p: probability", ROWS, ">y[j] ~ Binomial(x[j], p)"
        ),
        {"y": np.arange(8) % 3, "x": np.full(8, 4.0)},
        {"x": with_row(np.full(8, 4.0), 4.5)},
        "row 5.* whole number",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sound_data_is_fitted_and_faulty_data_is_refused(name):
    text, sound, faulty, words = CASES[name]
    model = symem.parse(text)
    assert model.derive().derivation.checks
    assert np.isfinite(model.fit(sound, restarts=1, max_iter=3).loglik)
    with pytest.raises(DataError, match=words):
        model.fit(sound | faulty)


def test_new_data_and_the_generated_module_are_checked_too():
    text, sound, faulty, _ = CASES["known chances"]
    fit = symem.parse(text).fit(sound, restarts=1)
    with pytest.raises(DataError, match="sum to 1"):
        fit.posterior("z", sound | faulty)
    with pytest.raises(ValueError, match="row 5.* sum to 1"):
        module_of(text).e_step(sound | faulty, fit.params)


def test_a_row_that_does_not_count_is_not_checked():
    text = CASES["one for each row, with a nugget"][0]
    data = {"y": Y, "M": with_row(np.tile(MATRIX, (8, 1, 1)), LOPSIDED)}
    params, kept = {"m": np.zeros(2), "s": 1.0}, np.arange(8) != 5
    expected = stats.multivariate_normal.logpdf(Y[kept], cov=MATRIX + np.eye(2)).sum()
    assert_allclose(module_of(text).e_step(data, params, weights=1.0 * kept)[1], expected)


def test_chances_may_be_rounded_to_three_decimals():
    text, sound, _, _ = CASES["known chances"]
    loglik = module_of(text).e_step(sound | {"P": with_row(SHARES, [0.333, 0.666])}, {"m": np.zeros(2)})[1]
    assert_allclose(loglik, stats.norm.logpdf(Y[:, 0]).sum() + np.log(0.999))


@pytest.mark.parametrize(
    "matrix, declaration, words",
    [
        ("[[2, 1], [0, 2]]", "", "is not symmetric"),
        ("[[1, 2], [2, 1]]", "", "can fail to be positive definite"),
        ("eye(2) - B", "param B[2, 2]: real", "is not symmetric"),
    ],
)
def test_a_matrix_of_the_spec_that_cannot_be_inverted_is_refused(matrix, declaration, words):
    text = spec(
        "data y[n, 2]: real",
        "param m[2]: real",
        declaration,
        ROWS,
        f">y[j] ~ Normal(inv({matrix}) @ m, var=1)",
    )
    with pytest.raises(SpecError, match=words):
        pipeline.derive(text)


def test_a_diagonal_matrix_is_inverted_whatever_its_signs():
    text = normal("y[j] ~ Normal(inv(diag(v)) @ m, var=s)", "data v[d]: real")
    assert verify(derivation_of(text))
    found = module_of(text).e_step({"y": Y, "v": [-2.0, 4]}, {"m": np.ones(2), "s": 1.0})[1]
    assert_allclose(found, stats.norm.logpdf(Y, [-0.5, 0.25]).sum())
