"""Coefficients with names of their own fit as the same model does with a vector of them."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

from symem.checking.verification import verify
from symem.language.parser import parse_spec
from symem.model.interpret_expressions import Evaluator
from symem.render.document import DerivationDocument
from tests.engine.harness import derivation_of, module_of, parse, spec
from tests.engine.spec_table import quick

P, N = 9, 120
RNG = np.random.default_rng(1)
X = RNG.uniform(0, 1, (N, P))
SLOPES = np.linspace(0.1, 0.5, P)
ROWS = "for j in range(n):"


def both(*lines, shape="", at="", domain="real", count=P):
    """The spec with scalars and with a vector. {b} is the linear predictor."""
    names = range(count)
    scalars = (
        f"data {', '.join(f'x{i}[n]' for i in names)}: real",
        f"param {', '.join(f'b{i}{shape}' for i in names)}: {domain}",
    )
    vector = ("data x[n, p]: real", f"param b[{shape[1:-1]}{', ' * bool(shape)}p]: {domain}")
    by_name = " + ".join(f"b{i}{at} * x{i}[j]" for i in names)
    priors = "\n".join(f"b{i} ~ Normal(0, sd=0.3)" for i in names)
    squares = " + ".join(f"b{i}**2" for i in names)
    return (
        spec(*scalars, *lines).format(b=by_name, priors=priors, squares=squares, b1="b1"),
        spec(*vector, *lines).format(
            b=f"x[j] @ b{at}", priors="b ~ Normal(0, sd=0.3)", squares="b @ b", b1="b[1]"
        ),
    )


LINEAR = ("data y[n]: real", "param a: real", "param v: positive", ROWS, ">y[j] ~ Normal(a + {b}, var=v)")
REAL = {"y": X @ SLOPES + RNG.normal(size=N)}
COUNTS = {"y": RNG.poisson(X @ SLOPES).astype(float)}
CASES = {
    "least squares, far from the origin": (both(*LINEAR), {"y": REAL["y"] + 1e6}, {"a": 0, "v": 1}),
    "priors": (both(*LINEAR, "{priors}"), REAL, {"a": 0, "v": 1}),
    "a penalty and a fix": (
        both(*LINEAR, "factor -3 * ({squares})", "fix {b1} = 0.2"),
        REAL,
        {"a": 0, "v": 1},
    ),
    "bounded slopes": (both(*LINEAR, domain="nonnegative"), REAL, {"a": 0, "v": 1}),
    "an edge of the domain": (
        both("data y[n]: count", "param a: real", ROWS, ">y[j] ~ Poisson(a + {b})"),
        COUNTS,
        {"a": 1},
    ),
    "a mixture of logistic regressions": (
        both(
            "size K = 2",
            "data y[n]: binary",
            "latent z[n]: category(K)",
            "param w: simplex(K)",
            "param a[K]: real",
            ROWS,
            ">z[j] ~ Categorical(w)",
            ">y[j] ~ Bernoulli(sigmoid(a[z[j]] + {b}))",
            shape="[K]",
            at="[z[j]]",
        ),
        {"y": 1.0 * (COUNTS["y"] > 1)},
        {"a": [-1, -2], "w": [0.4, 0.6]},
    ),
    "a random intercept": (
        both(
            "data y[n]: real",
            "data g[n]: category(G)",
            "latent u[G]: real",
            "param a: real",
            "param s, v: positive",
            "for i in range(G):",
            ">u[i] ~ Normal(a, var=s)",
            ROWS,
            ">y[j] ~ Normal(u[g[j]] - ({b}), var=v)",
        ),
        REAL | {"g": np.arange(N) % 10},
        {"a": 0, "s": 1, "v": 1},
    ),
}


def by_name(values, name):
    return {f"{name}{i}": np.asarray(values[name])[..., i] for i in range(P)}


@pytest.mark.parametrize("name", quick(CASES, "a random intercept", "bounded slopes", "a penalty and a fix"))
def test_the_same_steps_as_with_a_vector(name):
    (scalars, vector), data, start = CASES[name]
    slopes = {"b": np.full((2, P) if "w" in start else P, 0.2)}
    expected = module_of(vector).fit(data | {"x": X}, start | slopes, max_iter=3, tol=0)
    found = module_of(scalars).fit(
        data | by_name({"x": X}, "x"), start | by_name(slopes, "b"), max_iter=3, tol=0
    )
    assert_allclose(found.history, expected.history, 1e-8)
    for key, value in (by_name(expected.params, "b") | {"a": expected.params["a"]}).items():
        assert_allclose(found.params[key], value, 1e-5, 1e-6, err_msg=key)
    assert module_of(scalars).LAYOUT.packed
    assert verify(derivation := derivation_of(scalars))
    assert "are written with" in DerivationDocument(derivation).text(steps=True)


def test_a_hundred_are_fitted_with_errors_and_a_held_one():
    design = RNG.normal(size=(300, 100))
    y = design @ np.linspace(-1, 1, 100) + RNG.normal(size=300)
    data = {f"x{i}": design[:, i] for i in range(100)} | {"y": y}
    fit = parse(both(*LINEAR, count=100)[0]).fit(data, fixed={"b0": -1}, se=True)
    others = np.c_[np.ones(300), design[:, 1:]]
    slopes, (squares,), *_ = np.linalg.lstsq(others, y + design[:, 0])
    errors = np.sqrt(np.diag(np.linalg.inv(others.T @ others)) * squares / 300)
    assert fit.params["b0"] == -1
    assert_allclose([fit.params[f"b{i}"] for i in range(1, 100)], slopes[1:], atol=1e-6)
    assert_allclose([fit.stderr[f"b{i}"] for i in range(1, 100)], errors[1:], 1e-3)


@pytest.mark.parametrize(
    "coefficient, declared", [("a{}", ", ".join(f"a{i}" for i in range(P))), ("a[{}]", f"a[{P}]")]
)
def test_lags_are_fitted_through_gaps(coefficient, declared):
    def autoregression(mean, declared):
        return spec(
            "data y[T]: real",
            f"param {declared}: real",
            f"for t in range({P}, T):",
            f">y[t] ~ Normal({mean}, var=1)",
        )

    by_name = autoregression(
        " + ".join(f"{coefficient.format(i)} * y[t - {i + 1}]" for i in range(P)), declared
    )
    summed = autoregression(f"sum(a[l] * y[t - 1 - l] for l in range({P}))", f"a[{P}]")
    data, start = {"y": np.where(np.arange(N) % 13 == 12, np.nan, REAL["y"])}, {"a": SLOPES / 5}
    expected = module_of(summed).fit(data, start, max_iter=2, tol=0)
    start = start if "[" in declared else {f"a{i}": value for i, value in enumerate(start["a"])}
    assert_allclose(module_of(by_name).fit(data, start, max_iter=2, tol=0).history, expected.history, 1e-9)


def test_the_sympy_objects_are_in_the_names_of_the_spec():
    document = DerivationDocument(derivation_of(CASES["priors"][0][0]))
    assert document.elements["b3"] == sympy.Symbol("b3")
    assert {"b0", "b8", "a", "v"} <= {
        str(symbol) for symbol in document.Q.free_symbols
    } & document.updates.keys()


@pytest.mark.parametrize("signs", ["+", "-", "+-", "--+"])
def test_a_long_sum_keeps_its_value(signs):
    written = "1" + "".join(f" {signs[i % len(signs)]} {i * i}" for i in range(400))
    (let,) = parse_spec(f"let total = {written}").statements
    assert Evaluator({}).value(let.value, {}) == sum(
        map(int, written.replace("+ ", "+").replace("- ", "-").split())
    )


GROUPS, LISTED = np.arange(N) % P, ", ".join(f"b{i}" for i in reversed(range(P)))


@pytest.mark.parametrize(
    ("mean", "design"),
    [
        (f"x[j] @ [{LISTED}]", X[:, ::-1]),
        (f"[{LISTED}][g[j]]", np.eye(P)[::-1][GROUPS]),
        (" + ".join(f"(b{i} if g[j] == {i} else 0)" for i in range(P)), np.eye(P)[GROUPS]),
    ],
    ids=["a list in a product", "a list that data indexes", "conditions"],
)
def test_other_ways_to_write_a_design(mean, design):
    names = ", ".join(f"b{i}" for i in range(P))
    head = ("data y[n]: real", f"data x[n, {P}]: real", f"data g[n]: category({P})", f"param {names}: real")
    model = parse(spec(*head, ROWS, f">y[j] ~ Normal({mean}, var=1)"))
    found = model.fit(REAL | {"x": X, "g": GROUPS}).params
    assert_allclose(
        [found[f"b{i}"] for i in range(P)], np.linalg.lstsq(design, REAL["y"], rcond=None)[0], 1e-8
    )
    assert model.module.LAYOUT.packed


@pytest.mark.parametrize("form", ["brackets", "powers"])
def test_coefficients_in_brackets_or_exponents_are_one_vector(form):
    names = range(P)
    groups = (" + ".join(f"b{i} * x{i}[j]" for i in names[start : start + 3]) for start in (0, 3, 6))
    mean, design = {
        "brackets": (
            " + ".join(f"x{at}[j] * ({group})" for at, group in enumerate(groups)),
            X * X[:, :3].repeat(3, axis=1),
        ),
        "powers": (" * ".join(f"x{i}[j]**b{i}" for i in names), np.log(X)),
    }[form]
    model = parse(
        spec(
            f"data {', '.join(f'x{i}[n]' for i in names)}: positive",
            f"param {', '.join(f'b{i}' for i in names)}: real",
            "data y[n]: real",
            ROWS,
            f">y[j] ~ Normal({mean}, var=1)",
        )
    )
    y = design @ SLOPES if form == "brackets" else np.exp(design @ SLOPES)
    fit = model.fit({"y": y} | {f"x{i}": X[:, i] for i in names})
    assert len(model.layout.packed) == 1
    assert_allclose([fit.params[f"b{i}"] for i in names], SLOPES, rtol=1e-4)
