"""The interpreter against likelihoods written out with SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.interpreter import example, log_joint, log_likelihood

HMM = """
size K = 2
data x[T]: count
latent z[T]: category(K)
param start, A[K]: simplex(K), rate[K]: positive
z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ Poisson(rate[z[t]])
"""


def declared(text):
    return declare(parse_spec(text))


def test_a_chain_with_a_gap_matches_the_forward_recursion():
    start, moves, rate = np.array([0.3, 0.7]), np.array([[1.0, 0.0], [0.4, 0.6]]), np.array([1.0, 5.0])
    values = {"x": [4, np.nan, 0], "start": start, "A": moves, "rate": rate}
    forward = (start * stats.poisson.pmf(4, rate)) @ moves @ moves @ stats.poisson.pmf(0, rate)
    assert log_likelihood(declared(HMM), values, {"K": 2, "T": 3}) == pytest.approx(np.log(forward))


@pytest.mark.parametrize(
    ("other", "at_zero", "at_two"),
    [
        ("Poisson(1)", stats.poisson.pmf(0, 1), stats.poisson.pmf(2, 1)),
        ("Normal(0, sd=1)", 0, stats.norm.pdf(2)),
    ],
)
def test_a_point_is_shared_with_a_mass_and_not_with_a_density(other, at_zero, at_two):
    declarations = declared(f"""
        data x[n]: real
        latent z[n], w[n]: binary
        for j in range(n):
            z[j] ~ Bernoulli(0.6)
            if z[j]:
                w[j] ~ Bernoulli(0.5)
                if w[j]: x[j] ~ Point(0)
                else: x[j] ~ {other}
            else:
                x[j] ~ {other}
    """)
    expected = np.log(0.3 + 0.7 * at_zero) + np.log(0.7 * at_two)
    assert log_likelihood(declarations, {"x": [0, 2]}, {"n": 2}) == pytest.approx(expected)


def test_priors_and_factors_are_kept_apart_from_the_likelihood():
    declarations = declared("""
        data x[n]: real
        latent z: binary
        param b[2]: real, w: simplex(3)
        w ~ Dirichlet(2)
        b ~ Normal([0, 1], var=4)
        factor -b @ b
        z ~ Bernoulli(w[0])
        if z: factor b[0]
        x ~ Normal(b[1], sd=1) given x > 100
    """)
    values = {"x": [0.5, 1.5], "z": 1, "b": [1, 2], "w": [0.2, 0.3, 0.5]}
    likelihood = np.log(0.2) + 1 + stats.norm.logpdf([0.5, 1.5], 2).sum()
    prior = stats.dirichlet.logpdf(values["w"], [2] * 3) + stats.norm.logpdf([1, 2], [0, 1], 2).sum() - 5
    assert log_joint(declarations, values, {"n": 2}) == pytest.approx((likelihood, prior))


def test_a_label_takes_the_code_of_the_variable_that_it_meets():
    declarations = declared("""
        data g: category("A", "B")
        latent h: category("B", "O", "A")
        h ~ Categorical([0.5, 0.3, 0.2])
        observe h != "O"
        g ~ Point("A" if h == "A" else "B")
    """)
    assert [log_likelihood(declarations, {"g": code}, {}) for code in (0, 1)] == pytest.approx(
        np.log([0.2, 0.5])
    )


M = np.array([[1.0, 2.0], [3.0, 5.0]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("M.T[0] @ M[:, 1] + M[1][0]", M[:, 0] @ M[:, 1] + 3),
        ("sum(prod(M[i, k] for k in range(i + 1)) for i in range(2))", 16),
        ("7 // 2 + -7 % 3 + 2**-1", 5.5),
        ("(1 < 2 <= 2) + (not 3) + (0 or 2) + (1 and 0)", 2),
        ("1 if 1 else M[5, 5]", 1),
        ("softmax(M[0])[1] + sigmoid(2) + Phi(1)", special.expit([1, 2]).sum() + stats.norm.cdf(1)),
        ("trace(diag(M[1]) @ M + 2 * eye(2))", 32),
        ("0 * log(0)", 0),
    ],
)
def test_expressions(text, expected):
    declarations = declared(f"data M[2, 2]: real\nfactor {text}")
    assert sum(log_joint(declarations, {"M": M}, {})) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("declarations", "row", "holds"),
    [
        ("data lo[n], hi[n]: real\nlatent u[n]: real",
         "u[j] ~ Normal(m, var=1)\n observe lo[j] < u[j] <= hi[j]",
         lambda v: (v["lo"] < v["u"]) & (v["u"] < v["hi"])),
        ("data t[n]: positive\nlatent u[n]: real", "u[j] ~ Normal(m, var=1)\n observe u[j] == log(t[j])",
         lambda v: v["u"] == np.log(v["t"])),
        ("data x[n]: real", "x[j] ~ Normal(m, var=1) given x[j] > 1000", lambda v: v["x"] > 1000),
        ("data x[n]: real", "x[j] ~ Uniform(100, 100.5)", lambda v: abs(v["x"] - 100.25) < 0.25),
        ("data x[n], t[n]: real", "x[j] ~ Poisson(t[j] * exp(m))",
         lambda v: (v["x"] % 1 == 0) & (v["t"] >= 0)),
        ("data x[n], t[n]: real", "x[j] ~ Binomial(t[j], sigmoid(m))", lambda v: v["x"] <= v["t"]),
        ("data x[n, d]: probability", "x[j] ~ Dirichlet(exp(m))",
         lambda v: np.isclose(v["x"].sum(axis=1), 1)),
        ("data x[n], y[n]: real\nparam b[4]: real\nfix b[1] = 7",
         "x[j] ~ Normal(b[1] + y[6], var=1)",
         lambda v: v["b"][1] == 7 and len(v["y"]) > 6),
        ("data x[n]: category(3)\nparam w: simplex(3)\nfix w[0] = 0\nfix w[1] = 0.25",
         "x[j] ~ Categorical(w)",
         lambda v: np.allclose(v["w"], [0, 0.25, 0.75]) and v["x"].min() > 0),
        ("data x[n, 2]: real\nparam S: covariance(2)\nfix S[0, 1] = 3", "x[j] ~ MvNormal(m, S)",
         lambda v: v["S"][1, 0] == 3 and np.linalg.det(v["S"]) > 0),
        ("size K = 2\ndata x[n]: real\nlatent z[n]: category(K)\nparam w: simplex(K)",
         "z[j] ~ Categorical(w)\n x[j] ~ Point([5, 8][z[j]])", lambda v: v["x"] == 5 + 3 * v["z"]),
    ],
)  # fmt: skip
def test_an_example_satisfies_the_spec(declarations, row, holds):
    spec = declared(f"{declarations}\nparam m: real\nfor j in range(n):\n {row}")
    for seed in range(3):
        values, sizes = example(spec, np.random.default_rng(seed))
        assert np.all(holds(values))
        assert np.isfinite(log_joint(spec, values, sizes)).all()
        assert len(set(sizes.values())) == len(sizes)


def test_an_impossible_spec_has_no_example():
    spec = declared("latent u: real\nu ~ Uniform(0, 1)\nobserve u > 2")
    assert example(spec, np.random.default_rng(0)) is None
