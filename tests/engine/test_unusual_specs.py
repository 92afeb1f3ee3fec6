"""Valid specs off the common path, against likelihoods written by hand; and specs too large to derive."""

from textwrap import dedent, indent

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from symem import pipeline
from symem.algebra.terms import TooManyTerms
from symem.errors import SpecError
from tests.engine.harness import module_of

X, Y = np.random.default_rng(0).normal(size=(2, 100))


def spec(body, declarations="param a: real", rows="n"):
    lines = indent(dedent(body).strip(), "    ")
    return f"data y[n]: real\n{declarations}\nfor j in range({rows}):\n{lines}\n"


def loglik(text, data, params, **options):
    return module_of(text).e_step(data, params, **options)[1]


def normal(y, mean, sd=1.0):
    return stats.norm.logpdf(y, mean, sd).sum()


@pytest.mark.parametrize(
    ("statement", "mean", "sd"),
    [
        ("y[j] ~ Point(2*u[j])", 0.6, 2),
        ("y[j] ~ Point(1 - u[j]/4)", 0.925, 0.25),
        ("observe 3*u[j] == y[j]", 0.9, 3),
        ("y[j] ~ Point(2*u[j] + 3*v[j])", 0.6, 13**0.5),
    ],
)
def test_a_scaled_latent_has_its_jacobian(statement, mean, sd):
    body = f"u[j] ~ Normal(a, var=1)\nv[j] ~ Normal(0, var=1)\n{statement}"
    text = spec(body, "latent u[n], v[n]: real\nparam a: real")
    assert_allclose(loglik(text, {"y": Y}, {"a": 0.3}), normal(Y, mean, sd))


def test_the_jacobian_weighs_the_branches():
    body = """
        z[j] ~ Bernoulli(p)
        u[j] ~ Normal(0, var=1)
        if z[j]:
            y[j] ~ Point(5*u[j])
        else:
            y[j] ~ Point(u[j])
    """
    text = spec(body, "latent z[n]: binary\nlatent u[n]: real\nparam p: probability")
    expected = np.log(0.3 * stats.norm.pdf(Y, 0, 5) + 0.7 * stats.norm.pdf(Y)).sum()
    assert_allclose(loglik(text, {"y": Y}, {"p": 0.3}), expected)


def test_a_censored_row_has_no_jacobian():
    body = "u[j] ~ Normal(a, var=1)\ny[j] ~ Point(2*u[j] if u[j] > 0 else 0)"
    expected = normal(Y[Y > 0], 0.6, 2) + (Y <= 0).sum() * stats.norm.logcdf(-0.3)
    text = spec(body, "latent u[n]: real\nparam a: real")
    assert_allclose(loglik(text, {"y": np.maximum(Y, 0)}, {"a": 0.3}), expected)


@pytest.mark.parametrize(
    ("written", "covariate"),
    [
        ("sum(x[s] for s in range(j))", lambda x: np.cumsum(x) - x),
        (
            "sum(x[j - s] / s for s in range(1, j + 1))",
            lambda x: np.convolve(x, np.r_[0, 1 / np.arange(1, 99)]),
        ),
        ("j * sum(x) / n", lambda x: np.arange(len(x)) * x.mean()),
    ],
)
def test_a_sum_over_the_rows_keeps_to_its_sequence(written, covariate):
    text = spec(f"y[j] ~ Normal(a * {written}, var=1)", "data x[n]: real\nparam a: real")
    means = 0.1 * np.hstack([covariate(part)[: len(part)] for part in (X[:40], X[40:])])
    assert_allclose(loglik(text, {"x": X, "y": Y}, {"a": 0.1}, lengths=[40, 60]), normal(Y, means))


def test_all_pairs_of_many_rows_are_past_the_limit():
    text = spec("y[j] ~ Normal(a * sum(x[s] for s in range(j)), var=1)", "data x[n]: real\nparam a: real")
    with pytest.raises(ValueError, match="past the limit"):
        loglik(text, dict.fromkeys("xy", np.zeros(100_000)), {"a": 0.1})


def test_powers_of_a_position_do_not_wrap_round():
    squares = np.arange(100_000.0) ** 2
    y = 1e-10 * squares + np.resize(Y, len(squares))
    result = module_of(spec("y[j] ~ Normal(a * j**2, var=1)")).fit({"y": y}, {"a": 0.0})
    assert_allclose(result.params["a"], y @ squares / (squares @ squares))


@pytest.mark.parametrize(
    ("written", "values"),
    [("j // 49", np.arange(100) // 49), ("j / 49 >= 1", np.arange(100) >= 49)],
)
def test_division_is_exact_where_the_result_jumps(written, values):
    text = spec(f"y[j] ~ Normal(a * ({written}), var=1)")
    assert_allclose(loglik(text, {"y": Y}, {"a": 0.3}), normal(Y, 0.3 * values))


def test_a_range_may_count_from_one():
    body = "y[j] ~ Normal(sum(a[l - 1] * y[j - l] for l in range(1, P + 1)), var=1)"
    text = spec(body, "size P = 2\nparam a[P]: real", rows="P, n")
    assert_allclose(loglik(text, {"y": Y}, {"a": [0.3, 0.1]}), normal(Y[2:], 0.3 * Y[1:-1] + 0.1 * Y[:-2]))


def test_a_range_that_outgrows_a_small_size_is_refused():
    text = spec("y[j] ~ Normal(a * sum(k for k in range(K // 2 + 3)), var=1)", "size K = 2\nparam a: real")
    with pytest.raises(SpecError, match="does not lie within an axis"):
        pipeline.derive(text)


def test_a_product_keeps_its_sign():
    text = spec("y[j] ~ Normal(prod(a), var=1)", "size K\nparam a[K]: real")
    assert_allclose(loglik(text, {"y": Y}, {"a": [0.3, -0.5, 2.0]}), normal(Y, -0.3))


@pytest.mark.parametrize(
    "mean", ["sum(x[j, k] for k in range(3))", "sum(x[j, k] * (k == 2) for k in range(d))"]
)
def test_a_named_size_must_reach_the_positions_that_the_spec_names(mean):
    text = spec(f"y[j] ~ Normal(a * {mean}, var=1)", "data x[n, d]: real\nparam a: real")
    with pytest.raises(ValueError, match="d to be at least 3"):
        loglik(text, {"x": np.ones((100, 2)), "y": Y}, {"a": 1.0})


def test_a_variable_may_be_missing_in_every_row():
    body = "y[j] ~ Normal(a, var=1)\nw[j] ~ InverseGamma(2, scale=a)"
    text = spec(body, "data w[n]: positive\nparam a: positive")
    assert_allclose(loglik(text, {"y": Y, "w": np.full(100, np.nan)}, {"a": 0.5}), normal(Y, 0.5))


def test_a_module_refuses_data_outside_its_domain():
    text = spec("y[j] ~ Normal(a * abs(x[j]), var=1)", "data x[n]: nonnegative\nparam a: real")
    with pytest.raises(ValueError, match="x has a value outside its domain"):
        loglik(text, {"x": X, "y": Y}, {"a": 1.0})


def test_names_that_differ_in_underscores_or_hide_a_function():
    body = "y[j] ~ Normal(constant_terms + a_*_a[j] + a__b*_a[j]**2 + a_b*_a[j]**3, var=1)"
    params = {"a_b": 0.1, "a__b": 0.2, "a_": 0.3, "constant_terms": 0.4}
    text = spec(body, f"data _a[n]: real\nparam {', '.join(params)}: real")
    assert_allclose(loglik(text, {"_a": X, "y": Y}, params), normal(Y, np.polyval([*params.values()], X)))


def test_a_long_chain_of_lets_is_refused():
    lets = "\n".join(f"let m{step + 1} = sin(m{step} + 1)" for step in range(400))
    with pytest.raises(SpecError, match="nested 100 deep") as caught:
        pipeline.derive(spec("y[j] ~ Normal(m400, var=1)", f"param m0: real\n{lets}"))
    assert caught.value.span


@pytest.mark.parametrize("fault", [TooManyTerms, RecursionError, AssertionError])
def test_a_stage_that_gives_up_ends_in_a_message(monkeypatch, fault):
    def give_up(expectation):
        raise fault

    monkeypatch.setattr(pipeline, "maximize", give_up)
    with pytest.raises(SpecError):
        pipeline.derive(spec("y[j] ~ Normal(a, var=1)"))
