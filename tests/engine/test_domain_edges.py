"""Maxima at which an argument of some rows is at the end of its domain, against SciPy's SLSQP."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from symem import pipeline
from tests.engine.harness import arrays, derivation_of, module_of, parse


def spec(declarations, *body):
    return "\n".join([*declarations.split("; "), "for j in range(n):", *(f"    {line}" for line in body), ""])


def poisson(y, rate):
    return special.xlogy(y, np.maximum(rate, 1e-300)) - rate - special.gammaln(y + 1)


def bernoulli(y, p):
    return np.log(np.maximum(np.where(y, p, 1 - p), 1e-300))


class Case(NamedTuple):
    text: str
    data: dict
    loglik: Callable
    margins: Callable
    start: dict

    def maximum(self):
        shapes = [np.shape(value) for value in self.start.values()]

        def named(vector):
            pieces = np.split(vector, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
            return dict(zip(self.start, map(np.reshape, pieces, shapes), strict=True))

        found = optimize.minimize(
            lambda vector: -self.loglik(**named(vector)) / 100,
            np.concatenate([np.ravel(value) for value in self.start.values()]),
            method="SLSQP",
            constraints={"type": "ineq", "fun": lambda vector: np.ravel(self.margins(**named(vector)))},
            options={"ftol": 1e-12, "maxiter": 500},
        )
        assert abs(np.min(self.margins(**named(found.x)))) < 1e-7, "the maximum is not at an edge"
        return -100 * found.fun

    def check(self, fit):
        assert fit.converged
        assert np.min(self.margins(**fit.params)) >= 0
        assert_allclose(fit.loglik, self.loglik(**fit.params), atol=1e-5)
        assert_allclose(fit.loglik, self.maximum(), atol=2e-3)
        assert np.diff(fit.history).min() > -1e-6


RNG = np.random.default_rng(0)
X, TABLE = RNG.uniform(-1, 2, 120), RNG.normal(size=(120, 3))
COUNTS = RNG.poisson(np.maximum(4 * X - 1, 0))
LINE = "data x[n]: real; data y[n]: count; param a, b: real"
PLANE = "data x[n, d]: real; data y[n]: binary; param a: real; param b[d]: real"
RATE = spec(LINE, "y[j] ~ Poisson(a + b*x[j])")
INFLATED = spec(
    f"{LINE}; param pi: probability; latent z[n]: binary",
    "z[j] ~ Bernoulli(pi)",
    "if z[j] == 1:",
    "    y[j] ~ Point(0)",
    "else:",
    "    y[j] ~ Poisson(a + b*x[j])",
)
model_of = cache(parse)


def rate(x=X, y=COUNTS, weights=1):
    def loglik(a, b):
        return np.sum(weights * poisson(y, a + b * x))

    return Case(RATE, {"x": x, "y": y}, loglik, lambda a, b: a + b * x, {"a": 3, "b": 0})


def curved_rate(rng):
    def mean(a, b, c):
        return a + b * np.exp(c * X)

    text = spec(f"{LINE}; param c: real", "y[j] ~ Poisson(a + b*exp(c*x[j]))")
    start = {"a": 0, "b": 1, "c": 1}
    return Case(text, {"x": X, "y": COUNTS}, lambda **p: poisson(COUNTS, mean(**p)).sum(), mean, start)


def tied_linear_probability(rng):
    x = rng.integers(0, 3, (600, 3)) * 1.0
    y, distinct = rng.random(600) < x @ [0.3, 0.3, 0.2] - 0.3, np.unique(x, axis=0)
    return Case(
        spec(PLANE, "y[j] ~ Bernoulli(a + x[j] @ b)"),
        {"x": x, "y": 1 * y},
        lambda a, b: bernoulli(y, a + x @ b).sum(),
        lambda a, b: [a + distinct @ b, 1 - a - distinct @ b],
        {"a": 0.5, "b": np.zeros(3)},
    )


def relative_risk(rng):
    y = rng.random(120) < special.expit(1 + TABLE @ [2, 1, -1])
    return Case(
        spec(PLANE, "y[j] ~ Bernoulli(exp(a + x[j] @ b))"),
        {"x": TABLE, "y": 1 * y},
        lambda a, b: bernoulli(y, np.exp(a + TABLE @ b)).sum(),
        lambda a, b: -a - TABLE @ b,
        {"a": -1, "b": np.zeros(3)},
    )


def censored_hazard(rng):
    t = rng.exponential(1 / np.maximum(X, 1e-3))
    died, t = t < 2, np.minimum(t, 2)
    text = spec(
        "data x[n]: real; data t[n]: positive; data died[n]: binary; param a, b: real; latent u[n]: positive",
        "u[j] ~ Exponential(rate=a + b*x[j])",
        "if died[j] == 1:",
        "    observe u[j] == t[j]",
        "else:",
        "    observe u[j] > t[j]",
    )

    def loglik(a, b):
        return np.sum(died * np.log(np.maximum(a + b * X, 1e-300)) - (a + b * X) * t)

    return Case(text, {"x": X, "t": t, "died": 1 * died}, loglik, lambda a, b: a + b * X, {"a": 1, "b": 0})


def declared_domain(rng):
    """The density is a number outside the domain, and Q is quadratic."""
    y = rng.normal(X)
    text = "distribution Own(x: real | m: nonnegative):\n    logdensity -log(2*PI)/2 - (x - m)**2/2\n"
    return Case(
        text + spec(LINE.replace("count", "real"), "y[j] ~ Own(a + b*x[j])"),
        {"x": X, "y": y},
        lambda a, b: stats.norm.logpdf(y, a + b * X).sum(),
        lambda a, b: a + b * X,
        {"a": 1, "b": 0},
    )


def zero_inflated(rng):
    y = COUNTS * (rng.random(120) > 0.3)
    return Case(
        INFLATED,
        {"x": X, "y": y},
        lambda a, b, pi: np.log(pi * (y == 0) + (1 - pi) * np.exp(poisson(y, a + b * X)) + 1e-300).sum(),
        lambda a, b, pi: np.r_[a + b * X, pi, 1 - pi],
        {"a": 3, "b": 0, "pi": 0.3},
    )


def mixture(rng):
    y = rng.poisson(np.maximum(np.where(rng.random(120) < 0.5, 8 * X + 2, 10 - 8 * X), 0))

    def means(a, b, w):
        return a[:, None] + b[:, None] * X

    text = spec(
        "data x[n]: real; data y[n]: count; param a[2], b[2]: real; "
        "param w: probability; latent z[n]: binary",
        "z[j] ~ Bernoulli(w)",
        "y[j] ~ Poisson(a[z[j]] + b[z[j]]*x[j])",
    )
    start = {"a": np.array([6.0, 10]), "b": np.array([5.0, -4]), "w": 0.5}

    def loglik(a, b, w):
        return np.log(np.array([1 - w, w]) @ np.exp(poisson(y, means(a, b, w)))).sum()

    return Case(text, {"x": X, "y": y}, loglik, means, start)


def under_a_quadrature(rng):
    y, nodes = rng.poisson(np.maximum(4 * X - 1, 0) + np.exp(rng.normal(-1, 1, 120))), np.linspace(-7, 7, 561)

    def loglik(a, b, m):
        rates = a + b * X + np.exp(m + nodes)[:, None]
        return np.log(0.025 * stats.norm.pdf(nodes) @ np.exp(poisson(y, rates))).sum()

    text = spec(
        f"{LINE}; param m: real; latent u[n]: real",
        "u[j] ~ Normal(m, sd=1)",
        "y[j] ~ Poisson(a + b*x[j] + exp(u[j]))",
    )
    return Case(text, {"x": X, "y": y}, loglik, lambda a, b, m: a + b * X, {"a": 3, "b": 0, "m": -1})


@pytest.mark.parametrize(
    "make", [curved_rate, tied_linear_probability, relative_risk, censored_hazard, declared_domain]
)
def test_default_fit_reaches_the_maximum_on_the_edge(make):
    case = make(np.random.default_rng(1))
    fit = model_of(case.text).fit(case.data, seed=0)
    case.check(fit)
    assert not fit.warnings


@pytest.mark.parametrize("make", [zero_inflated, mixture, under_a_quadrature])
def test_module_reaches_it_under_a_latent(make):
    case = make(np.random.default_rng(1))
    case.check(module_of(case.text).fit(case.data, case.start))


def test_plain_steps_reach_it():
    case = zero_inflated(np.random.default_rng(1))
    case.check(module_of(case.text).fit(case.data, case.start, accelerate=False))


def test_machine_check_covers_the_branch_that_a_row_does_not_take():
    assert len(pipeline.derive(INFLATED).checks) == 5


def test_machine_check_finds_rows_for_a_long_sum():
    declared = "; ".join(f"data x{i}[n]: real; param b{i}: real" for i in range(16))
    mean = " + ".join(f"b{i}*x{i}[j]" for i in range(16))
    text = spec(f"{declared}; data y[n]: binary; param a: real", f"y[j] ~ Bernoulli(a + {mean})")
    assert any("Fisher" in sentence for sentence in pipeline.derive(text).checks)


def test_rows_that_do_not_count_leave_the_argument_free():
    kept, module = X > -0.5, module_of(RATE)
    case, weights = rate(X[kept], COUNTS[kept]), kept * np.linspace(0.5, 2, 120)
    case.check(module.fit({"x": X, "y": np.where(kept, COUNTS, np.nan)}, case.start))
    weighted = module.fit({"x": X, "y": COUNTS}, case.start, weights=weights)
    rate(X[kept], COUNTS[kept], weights[kept]).check(weighted)


def test_weight_of_0_leaves_it_free_under_a_latent_too():
    case, kept = zero_inflated(np.random.default_rng(1)), X > -0.5
    fit, rest = module_of(INFLATED).fit, {name: rows[kept] for name, rows in case.data.items()}
    assert_allclose(fit(case.data, case.start, weights=1.0 * kept).loglik, fit(rest, case.start).loglik)


def test_many_censored_rows_at_the_edge():
    """EM nears it as 1 / iterations. With no deaths at x = 0, the hazard is b x and b has a formula."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, 20_000) * 1.0
    t = np.minimum(rng.exponential(1 / (x**2 + 1e-12)), 2)
    died, text = 1 * (t < 2), censored_hazard(rng).text
    b = died.sum() / (x @ t)
    fit = module_of(text).fit({"x": x, "t": t, "died": died}, {"a": 1e-5, "b": b})
    assert_allclose(fit.loglik, np.sum(special.xlogy(died, b * x) - b * x * t), atol=2e-3)


def test_start_at_an_edge_that_em_hardly_leaves():
    rng = np.random.default_rng(0)
    x = np.arange(2000) % 2 * 1.0
    t = np.minimum(rng.exponential(1 / (x + 0.02)), 2)
    died, text = 1 * (t < 2), censored_hazard(rng).text
    rows = np.r_[x, -0.01], np.r_[t, 2], np.r_[died, 0]  # a censored row, whose hazard starts next to 0
    data, b = dict(zip(("x", "t", "died"), rows, strict=True)), died.sum() / t.sum()
    near, far = (module_of(text).fit(data, {"a": a, "b": b}) for a in (0.01 * b + 1e-10, 1.0))
    assert_allclose(near.loglik, far.loglik, atol=2e-3)


def test_held_slope_leaves_the_intercept_at_the_edge():
    fit = model_of(RATE).fit(rate().data, fixed={"b": 3.0})
    assert_allclose(fit.params["a"], -3 * X.min(), rtol=1e-7)


def test_offset_of_a_covariate_changes_nothing():
    fit = model_of(RATE).fit({"x": X + 1e6, "y": COUNTS})
    assert_allclose(fit.loglik, rate().maximum(), atol=1e-3)


def test_streamed_file_gives_the_same_fit(tmp_path):
    pd.DataFrame(rate().data).to_csv(path := tmp_path / "counts.csv", index=False)
    rate().check(model_of(RATE).fit(path, stream=True))


def test_inner_maximum_is_exact_though_a_step_overshoots():
    y = np.random.default_rng(2).poisson(3 + 2 * X) + 1
    module, start = module_of(RATE), arrays(a=50, b=0)
    new = module.m_step(module.e_step({"x": X, "y": y}, start)[0], start)
    residuals = y / (new["a"] + new["b"] * X) - 1
    assert_allclose([residuals.sum(), residuals @ X], 0, atol=1e-9)


def test_closed_forms_stay_where_no_edge_differs_by_row():
    text = spec("data t[n]: real; data y[n]: count; param r: positive", "y[j] ~ Poisson(r*t[j])")
    (step,) = derivation_of(text).steps
    assert step.kind(step.block.params[0]) == "closed"


def test_errors_are_conditional_on_a_straight_edge():
    """On it the rate is b (x - min x), so b has the information Σ y / b²."""
    fit = model_of(RATE).fit(rate().data, se=True)
    error = fit.params["b"] / np.sqrt(COUNTS.sum())
    assert_allclose([fit.stderr["a"], fit.stderr["b"]], [-X.min() * error, error], rtol=2e-3)
    assert ["conditional" in warning and "a and b" in warning for warning in fit.warnings] == [True]


def test_element_that_the_edge_pins_has_no_error():
    fit = model_of(RATE).fit({"x": X - X.min(), "y": COUNTS}, se=True)
    assert np.isnan(fit.stderr["a"]) and "no standard error for a," in fit.warnings[0]
    assert_allclose(fit.stderr["b"], fit.params["b"] / np.sqrt(COUNTS.sum()), rtol=2e-3)


def test_errors_are_conditional_on_a_curved_edge():
    case = curved_rate(None)
    fit = model_of(case.text).fit(case.data, se=True)

    def on_edge(point):
        b, c = point
        return case.loglik(a=-b * np.exp(c * X.min()), b=b, c=c)

    top, steps = np.array([fit.params["b"], fit.params["c"]]), 1e-4 * np.eye(2)
    hessian = [
        [sum(s * t * on_edge(top + s * u + t * v) for s in (1, -1) for t in (1, -1)) / 4e-8 for u in steps]
        for v in steps
    ]
    assert_allclose(
        [fit.stderr["b"], fit.stderr["c"]], np.sqrt(-np.linalg.inv(hessian).diagonal()), rtol=1e-2
    )


def test_a_barrier_that_has_no_maximum_does_not_hold_the_fit():
    """Here Q is not concave at the start, and a margin grows without end as h shrinks."""
    model = parse(
        spec(
            "data x[n]: real; data y[n]: count; param a, b: real; param s, h: positive",
            "y[j] ~ NegativeBinomial(mean=s, shape=(a + b * x[j]) * h)",
        )
    )
    x, y = np.linspace(-1, 0.8, 13), np.array([3, 1, 3, 0, 2, 2, 4, 0, 4, 0, 3, 2, 4])
    for start in ([1.986, -0.321, 4.141, 0.532], [0.882, -0.716, 0.556, 3.571], [2, -0.3, 6, 0.3]):
        found = model.module.fit({"x": x, "y": y}, dict(zip("absh", start, strict=True)), max_iter=20)
        assert found.loglik > stats.poisson.logpmf(y, y.mean()).sum() - 0.01
