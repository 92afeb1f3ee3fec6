"""The textbook module is the printed derivation, so it is tested against the fast module and SciPy."""

import ast
from dataclasses import replace
from functools import cache

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import symem
from symem.checking.printed import check_print
from symem.cli import run
from symem.data.binding import bind
from symem.errors import SpecError
from symem.pipeline import derive, generate_textbook
from symem.posteriors import bounded, chain, table
from symem.render.chapters import laplace
from symem.render.chapters.m_step import MStep
from symem.render.formula import number, times
from symem.render.posterior import densities, missing
from symem.render.textbook import helpers
from symem.render.writing import linear
from tests.bundled import DISTINCT, bundled_model
from tests.engine.harness import derivation_of, parse
from tests.engine.spec_table import quick, read_specs
from tests.render.reader import SPECS, derived

MOST_LINES = {"three_coin": 40, "gmm": 70, "hmm_categorical": 80}
OTHERS = [
    *("censored_cells", "coupled_chains", "panel", "priors", "roots", "spike_and_slab", "second_order"),
    *("truncated_mixture", "two_normals", "two_sensors", "driven_state", "clashing_names"),
    *("certain_steps", "bounded_vector", "nested_truncation"),
]
TABLED = [
    "a vector of chains",
    "a random effect beside a finite chain",
    "probit mixed model",
    "factors within and between groups",
    "level and slope",
    "a moving sum",
]
SLOW = [
    *("coupled_chains", "two_sensors", "driven_state", "panel", "truncated", "level and slope"),
    *("a random effect beside a finite chain", "factors within and between groups"),
]
TRUNCATED = """
data y[n], floor_[n]: real
latent z[n]: binary
param p: probability
param mu[2]: real
param v: positive
for j in range(n):
    z[j] ~ Bernoulli(p)
    y[j] ~ Normal(mu[z[j]], var=v) given y[j] > floor_[j]
"""


def loaded(source):
    module = {}
    exec(source, module)
    return module


@cache
def textbook(name):
    return generate_textbook(derived(name))


def complete_example(model):
    """Its rows as one sequence with no weights, and with a common value in each gap."""
    example = model.example
    options = {"columns": example.columns, "weights": example.weights, "sequence": example.sequence}
    arrays = bind(model.layout.as_declared, example.path, **options).arrays
    gaps = {name: x for name, x in arrays.items() if np.isnan(x).any()}
    return arrays | {name: np.where(np.isnan(x), np.nanmedian(x, 0), x) for name, x in gaps.items()}


@pytest.mark.parametrize(
    "name",
    quick(
        DISTINCT,
        "gmm_tied",
        "factor_analyser_mixture",
        "mixture_of_experts",
        "multinomial_mixture",
        "poisson_gamma",
        "switching_autoregression",
        "latent_class",
    ),
)
def test_it_iterates_as_the_fast_module_does(name):
    model, source = bundled_model(name), textbook(name)
    data = complete_example(model)
    # The fast module moves coupled copies all at once, so the two meet only at the end, under any labels.
    is_coupled = any(factor.is_coupled for factor in getattr(model.fitter, "factors", ()))
    init = (model.fit() if is_coupled else model.fit(restarts=1, max_iter=1, seed=1)).params
    # Likewise under Laplace's method: a fast iteration is one Newton step, and a textbook one is them all.
    is_laplace = model.layout.approximation == "laplace"
    steps, compared = (80, slice(-1, None)) if is_coupled or is_laplace else (2, slice(None))
    fast = model.module.fit(data, init, max_iter=steps, tol=0, accelerate=False)
    params, history = loaded(source)["fit"](data, init, max_iter=1 if is_laplace else steps, tol=0)
    # The fast module ends a numeric step early, and any point between the middle two is a median.
    tolerance = 1e-9 if "maximise(" not in source else 2e-3 if name == "laplace" else 2e-4
    assert_allclose(history[compared], fast.history[compared], rtol=min(tolerance, 1e-6))
    for key in init:
        found = [np.sort(each[key], None) if is_coupled else each[key] for each in (params, fast.params)]
        assert_allclose(*found, rtol=tolerance, atol=tolerance / 10)
    assert source.count("\n") <= MOST_LINES.get(name, 150)
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", None) or node.names[0].name for node in imports} <= {"numpy", "scipy"}


def test_it_goes_on_where_a_sum_inside_a_logarithm_is_0():
    rng, x = np.random.default_rng(0), np.array([[0, 0, 0], [3, 0, 1], [5, 0, 2], [1, 0, 4]])
    init = {"W": rng.uniform(1, 2, (4, 2)), "H": rng.uniform(1, 2, (2, 3))}
    params, history = loaded(textbook("nmf"))["fit"]({"x": x}, init, max_iter=3, tol=0)
    assert history[-1] == pytest.approx(stats.poisson.logpmf(x, params["W"] @ params["H"]).sum())
    assert_allclose((params["W"] @ params["H"]).sum(0), x.sum(0))


def test_it_takes_a_sparse_matrix():
    blur, y = sparse.diags_array([1.0, 2, 1], offsets=[-1, 0, 1], shape=(4, 4)), np.array([3, 0, 5, 1])
    params, _ = loaded(textbook("deblurring"))["fit"]({"A": blur, "y": y}, {"light": np.ones(4)}, 1)
    assert_allclose(params["light"], blur.T @ (y / blur.sum(1)) / blur.sum(0))  # Richardson and Lucy's step


def test_it_starts_from_a_sparse_table():
    data = {"sentence": [0, 0, 1], "f": [0, 1, 0], "source_sentence": [0, 0, 1], "e": [0, 1, 0]}
    init = {"t": sparse.csr_array([[0.5, 0.5], [0, 1]])}
    params, _ = loaded(textbook("ibm_model_1"))["fit"](data, init, 1)
    assert_allclose(params["t"], [[6 / 7, 1 / 7], [0, 1]])  # the first word has the counts 2 and 1/3


@pytest.mark.parametrize("name", quick([*OTHERS, *TABLED, "truncated"], *SLOW))
def test_the_machine_check_runs_what_is_printed(name):
    groups = ("continuous", "gaussian", "chains", "feedback")
    texts = {title: text for group in groups for title, text in read_specs(group, everything=True).items()}
    derivation = derived(name) if name in SPECS else derive(texts.get(name, TRUNCATED), check=False)
    assert "printed E-step" in " ".join(check_print(derivation))


@cache
def honest_check(name):
    return " ".join(check_print(derived(name)))


def spoil_a_moment(monkeypatch):
    honest = bounded.moments
    monkeypatch.setattr(
        bounded,
        "moments",
        lambda stage, means: honest(stage, {key: 2 * mean for key, mean in means.items()}),
    )


def spoil_a_posterior(monkeypatch):
    honest = table.exponential
    monkeypatch.setattr(table, "exponential", lambda terms: honest(terms[1:]))


def spoil_an_update(monkeypatch):
    def doubled(self, step, update, honest=MStep.equation):
        equation = honest(self, step, update)
        left, right = equation.operands
        return replace(equation, operands=(left, times(number(2), right)))

    monkeypatch.setattr(MStep, "equation", doubled)


def spoil_the_scaling(monkeypatch):
    def doubled(self, states, honest=chain.Recursions.chance):
        return honest(self, states) * (1 if self.scale == 1 else 2)

    monkeypatch.setattr(chain.Recursions, "chance", doubled)


def spoil_a_gap(monkeypatch):
    monkeypatch.setattr(missing, "minus", lambda formula: formula)


def spoil_a_density(monkeypatch):
    monkeypatch.setattr(densities, "pi", 3 * densities.pi)


@pytest.mark.parametrize(
    ("name", "spoil", "says"),
    [
        ("probit", spoil_a_moment, "printed E-step gives another slope"),
        ("three_coin", spoil_a_posterior, "printed E-step gives another likelihood"),
        ("gmm_1d", spoil_an_update, "printed update"),
        ("gmm_1d", spoil_a_density, "printed E-step gives another likelihood"),
        ("hmm_categorical", spoil_the_scaling, "scaled recursions"),
        ("mvn_missing", spoil_a_gap, "formulas for missing cells"),
    ],
)
def test_a_wrong_formula_is_not_shown(name, spoil, says, monkeypatch):
    assert "printed updates" in honest_check(name)
    spoil(monkeypatch)
    model = symem.Model(SPECS[name].read_text(encoding="utf-8"), name)
    model._derivation = derived(name)  # only the print is spoilt
    for show in (model.derive, lambda: model.source(textbook=True)):
        with pytest.raises(SpecError, match=says):
            show()


CURVE = """
data y[n], x[n]: real
data group[n]: category(G)
latent u[G]: real
param a: real
for g in range(G):
    u[g] ~ Normal(0, var=1)
for j in range(n):
    y[j] ~ Normal(a * exp(u[group[j]] * x[j]), var=1)
approximate laplace(u)
"""


@pytest.mark.parametrize("longest_in_full", [0, 1000])
def test_the_printed_hessian_of_a_curve_has_its_bend(longest_in_full, monkeypatch):
    monkeypatch.setattr(laplace, "LONGEST_IN_FULL", longest_in_full)
    x, y = np.array([0.5, 1, 2]), np.array([3.0, 1, 6])
    fit = loaded(generate_textbook(derivation_of(CURVE)))["fit"]
    _, history = fit({"x": x, "y": y, "group": [0, 0, 0]}, {"a": 2}, max_iter=0)

    def log_joint(u):
        return stats.norm.logpdf(u) + stats.norm.logpdf(y, 2 * np.exp(u * x)).sum()

    mode = optimize.minimize_scalar(lambda u: -log_joint(u), (0, 1)).x
    curvature = (2 * log_joint(mode) - log_joint(mode + 1e-4) - log_joint(mode - 1e-4)) / 1e-8
    assert_allclose(history, log_joint(mode) + np.log(2 * np.pi / curvature) / 2, rtol=1e-6)


def test_a_wrong_hessian_does_not_pass_for_another_mode(monkeypatch):
    assert "printed approximation" in " ".join(check_print(derivation_of(CURVE)))
    monkeypatch.setattr(linear, "degree", lambda *_: 1)  # as if the residual were linear
    with pytest.raises(SpecError, match="printed Hessian"):
        check_print(derivation_of(CURVE))


def test_the_printed_tobit_likelihood_is_tobins():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y, b = np.maximum(x[:, 0] + rng.normal(size=40), 0), np.array([0.7, -0.2])
    _, history = loaded(textbook("tobit"))["fit"]({"x": x, "y": y}, {"b0": 0.1, "b": b, "sigma2": 4}, 0)
    latent = stats.norm(0.1 + x @ b, 2)
    assert_allclose(history, [np.where(y > 0, latent.logpdf(y), latent.logcdf(0)).sum()])


def test_long_chains_and_far_rows_do_not_underflow():
    init = {"start": [0.5, 0.5], "A": [[1, 0], [0.1, 0.9]], "B": [[0.3, 0.7], [0.6, 0.4]]}
    data = {"x": np.random.default_rng(0).integers(2, size=3000)}
    far = {"x": [0, 1, 5, 6, 1e4]}, {"w": [0.5, 0.5], "mu": [0, 5], "sigma2": [1, 1]}
    for name, (data_, init_) in {"hmm_categorical": (data, init), "gmm_1d": far}.items():
        _, history = loaded(textbook(name))["fit"](data_, init_, max_iter=1, tol=0)
        fast = bundled_model(name).module.fit(data_, init_, max_iter=1, tol=0, accelerate=False)
        assert_allclose(history, fast.history, rtol=1e-9)


@cache
def textbook_of(spec):
    return parse(spec.replace("; ", "\n")).source(textbook=True)


def fitted(spec, data, init, iterations=1):
    return loaded(textbook_of(spec))["fit"](data, init, max_iter=iterations, tol=0)


def test_a_numeric_step_does_not_depend_on_units():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 2)), rng.integers(2, size=40)
    fit, init = loaded(textbook("logistic_regression"))["fit"], {"b0": 0, "b": [0, 0]}
    best = symem.load("logistic_regression").fit({"x": x, "y": y}, tol=1e-12).loglik
    for moved in (x * [1e6, 1e-6], x + [1.7e9, 0]):
        assert_allclose(fit({"x": moved, "y": y}, init, max_iter=1, tol=0)[1][-1], best, rtol=1e-7)
    spec = "data y[n]: positive; param a, r: positive; for j in range(n):;  y[j] ~ Gamma(a, rate=r)"
    y = rng.gamma(2, size=40)
    shape, _, scale = stats.gamma.fit(y, floc=0)
    for unit in (1e-9, 1e15):
        params, _ = fitted(spec, {"y": y * unit}, {"a": 1, "r": 1 / unit})
        assert_allclose([params["a"], params["r"]], [shape, 1 / (scale * unit)], rtol=1e-5)


def test_a_linear_step_does_not_depend_on_units():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 2))
    best, wide = np.linalg.lstsq(x, y[:, 0])[0], x * [1e6, 1e-6]
    (found,) = helpers.solve(lambda b: [wide.T @ (wide @ b - y[:, 0])], [np.zeros(2)])
    assert_allclose(found * [1e6, 1e-6], best)
    time = 1.7e9 + 1e3 * x[:, :1]
    data = {"x": time, "y": 3 + 2 * x[:, 0] + 0.05 * y[:, 0]}
    _, history = loaded(textbook("regression"))["fit"](data, {"b0": 0, "b": [0], "sigma2": 1}, 1)
    variance = np.polyfit(x[:, 0], data["y"], 1, full=True)[1] / 20
    assert_allclose(history[-1], -10 * np.log(2 * np.pi * np.e * variance), atol=0.01)


@pytest.mark.parametrize(("low", "high"), [(60, 61), (-61, -60), (60, np.inf), (-np.inf, -60)])
def test_limits_may_lie_far_in_a_tail(low, high):
    spec = (
        "data lo[n], hi[n]: real; latent u[n]: real; param m: real; "
        "for j in range(n):;  u[j] ~ Normal(m, var=1);  observe lo[j] < u[j] <= hi[j]"
    )
    params, history = fitted(spec, {"lo": [low], "hi": [high]}, {"m": 0})
    assert_allclose([params["m"], history[0]], [stats.truncnorm(low, high).mean(), stats.norm.logsf(60)])


def test_a_difference_of_normal_probabilities_keeps_its_sign():
    spec = (
        "data x[n], y[n]: real; param c: real; "
        "for j in range(n):;  y[j] ~ Normal(c * (Phi(x[j]) - Phi(2 * x[j])), var=1)"
    )
    params, _ = fitted(spec, {"x": [1], "y": [3]}, {"c": 0})
    assert_allclose(params["c"], 3 / (stats.norm.cdf(1) - stats.norm.cdf(2)))


def test_a_bessel_function_of_a_high_order_does_not_overflow():
    exact = [float(mpmath.log(mpmath.besselk(order, 2))) for order in (3, 400, -400)]
    assert_allclose(helpers.log_besselk(np.array([3, 400, -400]), 2), exact, rtol=1e-12)


def test_many_normal_latents_take_few_points():
    law = stats.multivariate_normal(np.arange(30), np.eye(30) + 1)
    posterior = helpers.integrate_vector(helpers.each(law.logpdf), 30, 2)
    second = helpers.average(helpers.each(lambda u: np.outer(u, u)), posterior)
    assert_allclose(second, law.cov + np.outer(law.mean, law.mean), atol=1e-7)
    assert_allclose(helpers.log_normaliser(posterior), 0, atol=1e-8)


def test_the_code_of_a_missing_cell_is_refused():
    init = {"start": [0.5, 0.5], "A": np.eye(2), "B": [[0.3, 0.7], [0.6, 0.4]]}
    with pytest.raises(AssertionError, match="missing"):
        loaded(textbook("hmm_categorical"))["fit"]({"x": [0, -1, 1]}, init)


def test_the_specs_names_cannot_hide_those_of_the_check():
    model = symem.parse(SPECS["gmm"].read_text(encoding="utf-8").replace("Sigma", "inverse_"))
    assert "printed updates" in " ".join(model.derive().text(steps=True).split())


def test_it_stops_by_the_tolerance_and_refuses_a_gap():
    fit, init = loaded(textbook("three_coin"))["fit"], {"pi": 0.4, "p": 0.6, "q": 0.7}
    params, history = fit({"y": [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]}, init)
    assert_allclose([params[name] for name in init], [0.4064, 0.5368, 0.6432], atol=5e-5)
    assert len(history) == 3
    with pytest.raises(ValueError, match="NaN"):
        fit({"y": [1, np.nan]}, init)


def test_the_specs_names_cannot_hide_those_of_the_code():
    spec = """
    data np[len]: real
    latent history[len]: binary
    param lambda, gamma: probability
    param data_, sum: real
    for j in range(len):
        history[j] ~ Bernoulli(lambda * gamma)
        np[j] ~ Normal(sum if history[j] else data_, var=1)
    """
    model = symem.parse("\n".join(line[4:] for line in spec.splitlines()))
    data, init = {"np": [0.1, -0.4, 3.3, 2.9]}, {"lambda": 0.5, "gamma": 0.6, "data_": 0, "sum": 2}
    params, history = loaded(model.source(textbook=True))["fit"](data, init, max_iter=1, tol=0)
    assert params.keys() == init.keys()
    assert_allclose(history, model.module.fit(data, init, max_iter=1, tol=0).history, rtol=1e-6)


def test_the_command_line_gives_it_or_says_why_not(capsys):
    run(["generate", "gmm", "--textbook"])
    assert capsys.readouterr().out == textbook("gmm")
    spec = "data y[n]: real\nparam S: covariance(2)\nfix S[0, 0] = 1\nfor j in range(n):\n"
    spec += "    y[j] ~ Normal(S[0, 1], var=S[1, 1])"
    with pytest.raises(SpecError, match="(?s)covariance with fixed elements.*fast module"):
        symem.parse(spec).source(textbook=True)


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        (stats.norm(1e6, 0.01), -np.inf, np.inf),
        (stats.t(0.7), -np.inf, np.inf),
        (stats.gamma(0.1), 0, np.inf),
        (stats.beta(0.5, 3), 0, 1),
        (stats.norm(), -np.inf, -8),
    ],
)
def test_its_quadrature_finds_the_mass(law, low, high):
    with np.errstate(all="ignore"):
        found = helpers.log_normaliser(helpers.integrate(law.logpdf, low, high))
    assert_allclose(found, np.log(law.cdf(high) - law.cdf(low)), atol=1e-8)


def test_a_numeric_step_keeps_an_argument_in_its_domain():
    spec = "data x[n]: real\ndata y[n]: binary\nparam a, b: real\nfor j in range(n):\n"
    model = parse(spec + "    y[j] ~ Bernoulli(exp(a + b * x[j]))")
    x = np.linspace(0, 1, 30)
    y = (np.random.default_rng(0).random(30) < np.exp(3 * x - 2.2)).astype(int)
    params, history = loaded(model.source(textbook=True))["fit"]({"x": x, "y": y}, {"a": -2, "b": 0.5}, 2)
    # The maximum is on the edge, where the last row's probability is 1.
    best = optimize.minimize_scalar(lambda b: -stats.bernoulli.logpmf(y, np.exp(b * (x - 1))).sum(), (0.5, 2))
    assert_allclose([params["a"], params["b"], history[-1]], [-best.x, best.x, -best.fun], rtol=1e-5)


def test_the_moments_of_a_normal_latent_under_a_flag_keep_its_state():
    model = symem.parse("""
data   y[n]: real
latent u[n]: real
latent flag[n]: binary
param  a, b: positive
param  p: probability
for i in range(n):
    flag[i] ~ Bernoulli(p)
    u[i] ~ Normal(0, var=a + flag[i] * b)
    y[i] ~ Normal(u[i], var=1)
""")
    y, start = np.array([0.3, -2, 5, 1]), {"a": 1, "b": 6, "p": 0.3}
    printed = str(model.derive())
    assert "= mᵢₖ\n" in printed
    assert "2a + 2b" not in printed
    _, history = loaded(model.source(textbook=True))["fit"]({"y": y}, start, max_iter=0)
    assert_allclose(history, np.log(stats.norm.pdf(y[:, None], 0, np.sqrt([2, 8])) @ [0.7, 0.3]).sum())


def test_a_window_that_may_run_off_the_row_is_guarded_first():
    model = symem.parse("""
size   W = 2
data   x[n, L]: category(2)
latent p[n]: category(4)
param  rest: simplex(2)
param  m[W]: simplex(2)
for i in range(n):
    p[i] ~ Categorical(1 / 4)
    for l in range(L):
        x[i, l] ~ Categorical(m[l - p[i]] if 0 <= l - p[i] < W else rest)
""")
    data = {"x": np.random.default_rng(0).integers(0, 2, (9, 4))}
    start = {"rest": [0.4, 0.6], "m": [[0.9, 0.1], [0.3, 0.7]]}
    assert "not(" not in str(model.derive())
    _, history = loaded(model.source(textbook=True))["fit"](data, start, max_iter=2, tol=0)
    assert_allclose(history, model.fit(data, init=start, max_iter=2, tol=0, accelerate=False).history)


def test_laplaces_method_over_a_zero_inflated_count():
    model = parse("""
data   y[n]: count
data   g[n]: category(G)
latent u[G]: real
latent none[n]: binary
param  s: positive
param  p: probability
approximate laplace(u)
for c in range(G):
    u[c] ~ Normal(0, sd=s)
for i in range(n):
    none[i] ~ Bernoulli(p)
    if none[i]:
        y[i] ~ Point(0)
    else:
        y[i] ~ Poisson(exp(u[g[i]]))
""")
    data, start = {"y": np.array([0, 3, 1, 0, 0, 2]), "g": np.arange(6) // 3}, {"s": 0.7, "p": 0.2}
    assert "require" not in str(model.derive())
    _, history = loaded(model.source(textbook=True))["fit"](data, start, max_iter=0)
    assert_allclose(history, model.fit(data, init=start, max_iter=0).loglik, 1e-6)


def test_a_censored_normal_keeps_the_latent_scale_that_it_is_given():
    model = parse("""
data   y[n]: real
latent v[n]: real
latent w[n]: positive
latent z[n]: binary
param  a: real
for i in range(n):
    z[i] ~ Bernoulli(0.4)
    w[i] ~ Gamma(3, rate=3)
    v[i] ~ Normal(a if z[i] else 0, var=1 / w[i])
    y[i] ~ Point(v[i] if v[i] > -1 else -1)
""")
    _, history = loaded(model.source(textbook=True))["fit"]({"y": [-1, 0.5]}, {"a": 1}, max_iter=0)
    law, chances = stats.t(6, np.array([1, 0])), np.array([0.4, 0.6])
    assert_allclose(history, np.log(chances @ law.cdf(-1) * (chances @ law.pdf(0.5))), 1e-6)
