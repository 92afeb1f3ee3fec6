"""Sparse Gaussian posteriors and Laplace's method, against dense algebra that is written by hand."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, special, stats

import symem
from symem.errors import SpecError
from symem.runtime.gaussian import ordering
from tests.engine.harness import parse
from tests.engine.spec_table import THOROUGH

thorough = pytest.mark.skipif(not THOROUGH, reason="slow to derive")
model = cache(parse)
RNG = np.random.default_rng(0)
N, G, H = 40, 7, 5
GROUP, ITEM = np.arange(N) % G, RNG.permutation(N) % H
X, Y, COUNTS = RNG.normal(size=N), RNG.normal(size=N), RNG.poisson(1.5, N)
ZG, ZH = np.eye(G)[GROUP], np.eye(H)[ITEM]
DESIGN = {"x": X, "g": GROUP, "h": ITEM}
AT = {"b": 0.3, "vu": 0.8, "vw": 0.4}


def crossed(outcome, *lines):
    head = f"""
data y[n]: {outcome}
data x[n]: real
data g[n]: category(G)
data h[n]: category(H)
latent u[G], w[H]: real
param b: real
param vu, vw: positive
u ~ Normal(0, var=vu)
w ~ Normal(0, var=vw)
for j in range(n):
    let eta = b + u[g[j]] + w[h[j]] * x[j]
"""
    return head + "\n".join(lines)


LINEAR = crossed("real", "    y[j] ~ Normal(eta, var=0.5)")
POISSON = crossed("count", "    y[j] ~ Poisson(exp(eta))", "approximate laplace(u, w)")
Z = np.hstack([ZG, ZH * X[:, None]])
PRIOR = np.r_[[AT["vu"]] * G, [AT["vw"]] * H]


@pytest.fixture(autouse=True, params=["dense", "in levels"])
def elimination(request, monkeypatch):
    if request.param == "in levels":
        monkeypatch.setattr(ordering, "LEVEL_COST", -np.inf)


def loglik(text, data, params, **options):
    return model(text).fitter.e_step(data, params, **options)[1]


def dense_laplace(log_joint, size):
    mode = optimize.minimize(lambda v: -log_joint(v), np.zeros(size), jac="3-point", tol=1e-10).x
    steps = 1e-3 * np.eye(size)
    rises = [
        [
            log_joint(mode + a + b)
            - log_joint(mode + a - b)
            - log_joint(mode - a + b)
            + log_joint(mode - a - b)
            for a in steps
        ]
        for b in steps
    ]
    return log_joint(mode) - np.linalg.slogdet(-np.array(rises) / 4e-6 / (2 * np.pi))[1] / 2


def of_effects(log_density):
    return dense_laplace(
        lambda v: log_density(AT["b"] + Z @ v).sum() - (v**2 / PRIOR + np.log(2 * np.pi * PRIOR)).sum() / 2,
        G + H,
    )


def test_crossed_effects_with_a_missing_outcome():
    y, seen = np.where(np.arange(N) == 3, np.nan, Y), np.arange(N) != 3
    covariance = Z * PRIOR @ Z.T + 0.5 * np.eye(N)
    inverse = np.linalg.inv(covariance[seen][:, seen])
    fit = model(LINEAR).fit(DESIGN | {"y": y}, fixed=AT)
    expected = stats.multivariate_normal.logpdf(Y[seen] - AT["b"], cov=covariance[seen][:, seen])
    assert fit.loglik == pytest.approx(expected, rel=1e-11)
    gain = (Z[seen] * PRIOR).T @ inverse
    means, variances = np.hstack([fit.posterior("u"), fit.posterior("w")])
    np.testing.assert_allclose(means, gain @ (Y[seen] - AT["b"]), atol=1e-10)
    np.testing.assert_allclose(variances, PRIOR - np.diag(gain @ Z[seen] * PRIOR), atol=1e-10)
    across, gap = covariance[3, seen], fit.posterior("y")
    assert gap.means[3] == pytest.approx(AT["b"] + across @ inverse @ (Y[seen] - AT["b"]))
    assert gap.variances[3] == pytest.approx(covariance[3, 3] - across @ inverse @ across)


def test_multiple_membership_beside_a_spline():
    text = """
data y[n], share[n, 2], B[n, K]: real
data member[n, 2]: category(G)
latent u[G], c[K]: real
param vu, vw: positive
u ~ Normal(0, var=vu)
c[0] ~ Flat()
for k in range(1, K):
    c[k] ~ Normal(c[k - 1], var=vw)
for j in range(n):
    y[j] ~ Normal(sum(share[j, i] * u[member[j, i]] for i in range(2)) + B[j] @ c, var=0.5)
"""
    member, share, basis = RNG.integers(G, size=(N, 2)), RNG.random((N, 2)), RNG.random((N, 4))
    design = (np.eye(G)[member] * share[..., None]).sum(1)

    def log_joint(v):
        u, c = v[:G], v[G:]
        parts = [(Y - design @ u - basis @ c, 0.5), (u, AT["vu"]), (np.diff(c), AT["vw"])]
        return -sum((r**2 / var + np.log(2 * np.pi * var)).sum() for r, var in parts) / 2

    data = {"y": Y, "share": share, "B": basis, "member": member}
    found = loglik(text, data, {"vu": AT["vu"], "vw": AT["vw"]}, sizes={"G": G})
    assert found == pytest.approx(dense_laplace(log_joint, G + 4), abs=1e-6)


def test_exact_observations_of_a_companion_form():
    text = """
data y[n]: real
latent x[n], last[n]: real
param a: real
x[0] ~ Normal(0, var=1)
last[0] ~ Normal(0, var=2)
for t in range(1, n):
    x[t] ~ Normal(a * last[t-1], var=1)
    last[t] ~ Point(x[t-1])
for t in range(n):
    y[t] ~ Point(2 * x[t] + last[t] / 2)
"""
    shocks = np.eye(N + 1)
    states = [np.sqrt(2) * shocks[0], shocks[1]]
    for t in range(1, N):
        states.append(0.6 * states[-2] + shocks[t + 1])
    seen = np.arange(N) % 7 != 3
    loadings = (2 * np.array(states[1:]) + np.array(states[:-1]) / 2)[seen]
    expected = stats.multivariate_normal.logpdf(Y[seen], cov=loadings @ loadings.T)
    assert loglik(text, {"y": np.where(seen, Y, np.nan)}, {"a": 0.6}) == pytest.approx(expected, rel=1e-10)


def test_laplace_and_its_score():
    fitter, data = model(POISSON).fitter, DESIGN | {"y": COUNTS}
    found, value = fitter.e_step(data, AT)
    assert value == pytest.approx(of_effects(lambda eta: stats.poisson.logpmf(COUNTS, np.exp(eta))), abs=1e-5)
    for name, slope in fitter.q_gradient(found, AT).items():
        up, down = (loglik(POISSON, data, AT | {name: AT[name] + step}) for step in (1e-5, -1e-5))
        assert slope == pytest.approx((up - down) / 2e-5, rel=1e-6)


def test_a_fit_by_laplace_climbs_to_the_top_and_says_what_it_is(tmp_path):
    data = DESIGN | {"y": np.random.default_rng(1).poisson(np.exp(Z @ np.linspace(-1, 1, G + H)))}
    fit = model(POISSON).fit(data, init={"b": 3, "vu": 1e-7, "vw": 50})
    best = optimize.minimize(
        lambda p: -loglik(POISSON, data, dict(zip(AT, [p[0], *np.exp(p[1:])], strict=True))), [0, 0, 0]
    )
    assert fit.converged and fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert (np.diff(fit.history) >= 0).all()
    fit.save(tmp_path / "fit.json")
    assert symem.load_fit(tmp_path / "fit.json").approximation == "laplace"
    assert "approximate" in fit.summary() and '"approximation": "laplace"' in fit.to_json()


def test_a_row_of_weight_w_has_w_copies_of_its_latents():
    text = crossed("count", "    e[j] ~ Normal(0, var=vw)", "    y[j] ~ Poisson(exp(eta + e[j]))")
    text += "\nlatent e[n]: real\napproximate laplace(e, u, w)"
    fitter, data, weights = model(text).fitter, DESIGN | {"y": COUNTS}, np.arange(N) % 4
    weighted = fitter.e_step(data, AT, weights=weights)
    repeated = fitter.e_step({name: each.repeat(weights) for name, each in data.items()}, AT)
    assert weighted[1] == pytest.approx(repeated[1], rel=1e-11)
    assert fitter.q_gradient(weighted[0], AT) == pytest.approx(fitter.q_gradient(repeated[0], AT), rel=1e-8)


def test_a_positive_latent_is_integrated_in_its_logarithm():
    text = """
data y[n]: count
data g[n]: category(G)
latent frailty[G]: positive
param k: positive
frailty ~ Gamma(k, rate=k)
for j in range(n):
    y[j] ~ Poisson(frailty[g[j]])
approximate laplace(frailty)
"""
    shape, rate = 2 + ZG.T @ COUNTS, 2 + ZG.sum(0)
    at_mode = shape * np.log(shape / rate) - shape + 2 * np.log(2)
    by_group = at_mode + np.log(2 * np.pi / shape) / 2 - ZG.T @ special.gammaln(COUNTS + 1)
    fit = model(text).fit({"y": COUNTS, "g": GROUP}, fixed={"k": 2})
    np.testing.assert_allclose(fit.score_samples(), by_group, rtol=1e-9)


INNER = {
    "zero inflation": (
        ["    z[j] ~ Bernoulli(0.3)", "    if z[j]:", "        y[j] ~ Point(0)", "    else:"]
        + ["        y[j] ~ Poisson(exp(eta))", "latent z[n]: binary"],
        lambda eta: np.log(0.3 * (COUNTS == 0) + 0.7 * stats.poisson.pmf(COUNTS, np.exp(eta))),
    ),
    "a conjugate rate": (
        ["    r[j] ~ Gamma(2, rate=2)", "    y[j] ~ Poisson(r[j] * exp(eta))", "latent r[n]: positive"],
        lambda eta: stats.nbinom.logpmf(COUNTS, 2, 2 / (2 + np.exp(eta))),
    ),
    "censoring": (
        ["    z[j] ~ Normal(eta, var=2)", "    y[j] ~ Point(z[j] if z[j] > 0 else 0)", "latent z[n]: real"],
        lambda eta: np.where(
            COUNTS, stats.norm.logpdf(COUNTS, eta, 2**0.5), stats.norm.logcdf(0, eta, 2**0.5)
        ),
    ),
    "an interval": (
        ["    z[j] ~ Normal(eta, var=2)", "    observe y[j] - 1 < z[j] <= y[j]", "latent z[n]: real"],
        lambda eta: np.log(np.diff(stats.norm.cdf([COUNTS - 1, COUNTS], eta, 2**0.5), axis=0)),
    ),
    "a truncated normal": (
        ["    y[j] ~ Normal(eta, var=2) given y[j] > -1"],
        lambda eta: stats.norm.logpdf(COUNTS, eta, 2**0.5) - stats.norm.logsf(-1, eta, 2**0.5),
    ),
    "an unseen count": (
        [
            "    c[j] ~ Binomial(8, sigmoid(eta))",
            "    y[j] ~ Binomial(c[j], 0.5)",
            "latent c[n]: category(9)",
        ],
        lambda eta: stats.binom.logpmf(COUNTS, 8, special.expit(eta) / 2),
    ),
    "a hurdle": (
        ["    z[j] ~ Bernoulli(0.3)", "    if z[j]:", "        y[j] ~ Point(0)", "    else:"]
        + ["        y[j] ~ Poisson(exp(eta)) given y[j] > 0", "latent z[n]: binary"],
        lambda eta: np.log(
            np.where(COUNTS, 0.7 * stats.poisson.pmf(COUNTS, np.exp(eta)) / -np.expm1(-np.exp(eta)), 0.3)
        ),
    ),
}


@pytest.mark.parametrize(
    "name", [each if "conjugate" in each else pytest.param(each, marks=thorough) for each in INNER]
)
def test_other_latents_are_integrated_first(name):
    lines, log_density = INNER[name]
    text = crossed("real" if "Normal" in lines[0] else "count", *lines, "approximate laplace(u, w)")
    assert loglik(text, DESIGN | {"y": COUNTS}, AT) == pytest.approx(of_effects(log_density), abs=1e-5)
    assert "require" not in model(text).derive().text()


def test_a_threshold_on_a_latent_of_unit_variance_starts_in_that_unit():
    head = """
data y[n]: binary
data g[n]: category(G)
latent u[G]: real
param b: real
param s: positive
u ~ Normal(0, sd=s)
for j in range(n):
"""
    data = {"y": Y + 2 * np.sin(GROUP) > 0, "g": GROUP}
    threshold = "    z[j] ~ Normal(b + u[g[j]], sd=1)\n    y[j] ~ Point(z[j] > 0)\nlatent z[n]: real"
    fit = model(head + threshold).fit(data, max_iter=0)
    assert 0.01 < fit.params["s"] < 100


def test_a_refusal_shows_the_line_to_add():
    with pytest.raises(SpecError, match=r"approximate laplace\(u, w\)"):
        symem.parse(POISSON.rpartition("\n")[0])


def test_a_kink_is_refused():
    with pytest.raises(SpecError, match="kink"):
        symem.parse(crossed("real", "    y[j] ~ Laplace(eta, 1)", "approximate laplace(u, w)"))


@pytest.mark.parametrize(
    ("text", "y", "words"),
    [(LINEAR, Y, "Henderson"), (POISSON, COUNTS, "not exact")],
    ids=["exact", "Laplace"],
)
def test_the_print_runs_as_the_textbook_module(text, y, words):
    module, data = {}, DESIGN | {"y": y}
    exec(model(text).source(textbook=True), module)
    steps = 2 if text is LINEAR else 0
    params, history = module["fit"](data, AT, max_iter=steps, tol=0)
    fit = model(text).fit(data, init=AT, max_iter=steps, tol=0, accelerate=False)
    assert history == pytest.approx(fit.history) and params == pytest.approx(fit.params)
    assert words in " ".join(model(text).derive().text().split())


OUTCOMES = {
    "Poisson(exp(eta))": lambda eta: stats.poisson(np.exp(eta)),
    "NegativeBinomial(mean=exp(eta), shape=2)": lambda eta: stats.nbinom(2, 2 / (2 + np.exp(eta))),
    "Binomial(9, sigmoid(eta))": lambda eta: stats.binom(9, special.expit(eta)),
    "Normal(eta, var=exp(eta))": lambda eta: stats.norm(eta, np.exp(eta / 2)),
}


@pytest.mark.parametrize(
    "draw", [each if each.startswith("Poisson") else pytest.param(each, marks=thorough) for each in OUTCOMES]
)
def test_a_missing_outcome_is_predicted_at_the_mode(draw):
    text = crossed("real" if "var=" in draw else "count", f"    y[j] ~ {draw}", "approximate laplace(u, w)")
    fit = model(text).fit(DESIGN | {"y": np.where(np.arange(N) < 3, np.nan, COUNTS)}, fixed=AT)
    expected = OUTCOMES[draw](AT["b"] + Z[:3] @ np.r_[fit.posterior("u").means, fit.posterior("w").means])
    means, variances = fit.posterior("y")
    np.testing.assert_allclose(means, np.r_[expected.mean(), COUNTS[3:]])
    np.testing.assert_allclose(variances, np.r_[expected.var(), np.zeros(N - 3)], atol=1e-12)


def test_a_count_is_predicted_over_the_points_of_a_quadrature():
    text = """
data y[n]: count
data g[n]: category(G)
latent u[G]: real
param b: real
u ~ Normal(0, var=0.8)
for j in range(n):
    y[j] ~ Poisson(exp(b + u[g[j]]))
"""
    fit = model(text).fit({"y": COUNTS, "g": GROUP}, fixed={"b": 0.3})
    rates = np.exp(0.3 + (grid := np.linspace(-9, 9, 2001)))
    own = stats.poisson.pmf(COUNTS[GROUP == 2, None], rates).prod(0) * np.exp(-(grid**2) / 1.6)
    found = fit.predict({"g": [2, G]}, "y")
    assert found == pytest.approx([own @ rates / own.sum(), np.exp(0.3 + 0.4)], rel=1e-6)


@thorough
def test_the_score_of_cut_points_beside_their_guards():
    text = crossed("category(4)", "    y[j] ~ OrderedLogit(eta, cuts)", "param cuts: ordered(3)")
    text += "\napproximate laplace(u, w)"
    data, at = DESIGN | {"y": COUNTS % 4}, AT | {"cuts": np.array([-1, 0.2, 1])}
    slopes = model(text).fitter.q_gradient(model(text).fitter.e_step(data, at)[0], at)["cuts"]
    for slope, step in zip(slopes, 1e-5 * np.eye(3), strict=True):
        up, down = (loglik(text, data, at | {"cuts": at["cuts"] + each}) for each in (step, -step))
        assert slope == pytest.approx((up - down) / 2e-5, rel=1e-6)
