import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import symem

NAN = np.nan
START = {"w": [0.5, 0.5], "mu": [0, 3], "sigma2": [1, 1]}
PENALISED = """
data x[n]: real
param mu: real
mu ~ Normal(0, var=0.1)
for j in range(n):
    x[j] ~ Normal(mu, var=2)
"""
COUNTS = """
data x[n]: category(4)
param p: simplex(4)
for j in range(n):
    x[j] ~ Categorical(p)
"""


def mixture_loglik(x, w, mu, sigma2):
    return np.log(stats.norm.pdf(x[:, None], mu, np.sqrt(sigma2)) @ [w, 1 - w]).sum()


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e8, 1), (0, 1e-60), (1e70, 1e65)])
def test_a_mixture_in_any_units(model, oracle, two_clusters, offset, unit):
    init = {"w": START["w"], "mu": offset + unit * np.array(START["mu"]), "sigma2": [unit**2] * 2}
    fit = model("gmm_1d").fit(offset + unit * two_clusters, init=init)
    w, mu, sigma2 = fit.params.values()
    point = np.r_[w[0], (mu - offset) / unit, sigma2 / unit**2]
    expected = oracle(lambda p: mixture_loglik(two_clusters, p[0], p[1:3], p[3:]), point, 1e-4)
    found = np.r_[fit.stderr["w"], fit.stderr["mu"] / unit, fit.stderr["sigma2"] / unit**2]
    assert_allclose(found, np.r_[expected[0], expected], rtol=1e-3)


def test_fixed_elements_have_none_and_condition_the_rest(model, oracle, two_clusters):
    fixed = {"mu": [0, NAN], "w": [0.4, NAN]}
    fit = model("gmm_1d").fit(two_clusters, init=START, fixed=fixed, se=True)
    point = np.r_[fit.params["mu"][1], fit.params["sigma2"]]
    expected = oracle(lambda p: mixture_loglik(two_clusters, 0.4, [0, p[0]], p[1:]), point, 1e-4)
    assert_allclose(np.concatenate(list(fit.stderr.values())), np.r_[NAN, NAN, NAN, expected], rtol=1e-4)
    assert not fit.warnings


@pytest.mark.parametrize("factor", [1, 1e-9, 1e9])
def test_a_simplex_under_weights(model, factor):
    counts = factor * np.array([30.0, 0, 50, 120])
    fit = model(COUNTS).fit({"x": np.arange(4)}, weights=counts, se=True)
    p = counts / counts.sum()
    assert_allclose(fit.stderr["p"], np.where(p > 0, np.sqrt(p * (1 - p) / counts.sum()), NAN), rtol=1e-4)
    assert "p[1], which is on the boundary" in fit.warnings[-1]


def test_a_prior_adds_its_curvature(model, rng):
    assert model(PENALISED).fit(rng.normal(size=40)).stderr["mu"] == pytest.approx((10 + 40 / 2) ** -0.5)


@pytest.mark.parametrize("noise", [1, 1e-2, 3e-3])
def test_a_covariance(model, rng, noise):
    x = rng.normal(size=(200, 3)) @ [[1e3, 1, 0.5e-3], [0, noise, 0], [0, 0, 1e-3]]
    fit = model("mvn_missing").fit(x, restarts=1, se=True)
    sigma = np.cov(x.T, bias=True)
    variances = np.diag(sigma)
    assert_allclose(fit.stderr["mu"], np.sqrt(variances / 200), rtol=2e-3)
    assert_allclose(
        fit.stderr["Sigma"], np.sqrt((sigma**2 + np.outer(variances, variances)) / 200), rtol=2e-3
    )


@pytest.mark.parametrize("noise", [1e-4, 1e-5, 1e-6])
def test_a_nearly_singular_covariance_gets_the_right_errors_or_none(model, rng, noise):
    x = rng.normal(size=(200, 2)) @ [[1, 1], [0, noise]]
    fit = model("mvn_missing").fit(x, restarts=1, se=True)
    is_right = np.allclose(fit.stderr["Sigma"], x.var() * np.sqrt(2 / 200), rtol=0.02)
    assert is_right or (np.isnan(fit.stderr["Sigma"]).all() and "no standard error" in fit.warnings[-1])
    assert "identifiable" not in " ".join(fit.warnings)


def test_a_partly_fixed_covariance(model, rng):
    x = rng.normal(size=(200, 2)) @ [[1, 0.3], [0, 2]]
    fit = model("mvn_missing").fit(x, restarts=1, fixed={"Sigma": [[NAN, 0], [0, NAN]]})
    assert_allclose(fit.stderr["Sigma"], np.where(np.eye(2), x.var(0) * np.sqrt(2 / 200), NAN), rtol=1e-4)


@pytest.mark.parametrize("spread", [1e6, 1e3, 1])
def test_timestamps_are_not_unidentifiable(model, rng, spread):
    x = 1.7e9 + spread * rng.normal(size=(300, 1))
    y = (x[:, 0] - 1.7e9) / spread + rng.normal(size=300)
    fit = model("regression").fit({"x": x, "y": y}, restarts=1, se=True)
    slope = np.sqrt(fit.params["sigma2"] / (300 * x.var()))
    assert not fit.warnings
    assert_allclose(
        [fit.stderr["b"][0], fit.stderr["b0"]], [slope, slope * np.sqrt(np.mean(x**2))], rtol=1e-4
    )


def test_a_mixture_of_regressions_on_timestamps(model, rng):
    x = rng.normal(size=(200, 1))
    y = x[:, 0] + rng.normal(size=200) + 6 * (rng.random(200) < 0.4)
    near, far = (model("regression_mixture").fit({"x": x + t, "y": y}, restarts=2) for t in (0, 1.7e9))
    assert not far.warnings
    assert_allclose(np.sort(far.stderr["b"].ravel()), np.sort(near.stderr["b"].ravel()), rtol=1e-2)


def test_a_chain(model, oracle):
    fit = model("hmm_poisson").fit(restarts=2, se=True)
    x, start = fit.dataset.arrays["x"], fit.params["start"].round()

    def loglik(p):
        transitions, forward, total = np.array([[1 - p[0], p[0]], [p[1], 1 - p[1]]]), start, 0
        for emission in stats.poisson.pmf(x[:, None], p[2:]):
            joint = forward * emission
            forward, total = joint / joint.sum() @ transitions, total + np.log(joint.sum())
        return total

    expected = oracle(loglik, np.r_[fit.params["A"][0, 1], fit.params["A"][1, 0], fit.params["rate"]], 1e-4)
    assert_allclose(np.r_[fit.stderr["A"][:, 0], fit.stderr["rate"]], expected, rtol=1e-3)
    assert np.isnan(fit.stderr["start"]).all()


@pytest.mark.parametrize("between", [1.0, -0.1])
def test_a_continuous_latent_and_a_variance_on_its_boundary(model, oracle, rng, between):
    y = rng.multivariate_normal(np.zeros(5), np.eye(5) + between, size=40)
    fit = model("random_intercept").fit({"y": y.ravel(), "group": np.arange(200) // 5}, restarts=1, se=True)
    if between > 0:
        expected = oracle(
            lambda p: stats.multivariate_normal.logpdf(y - p[0], cov=p[1] + p[2] * np.eye(5)).sum(),
            np.array(list(fit.params.values())),
            1e-3,
        )
    else:
        expected = [y.std() / np.sqrt(200), NAN, y.var() * np.sqrt(2 / 200)]
    assert_allclose(list(fit.stderr.values()), expected, rtol=1e-3)


def test_a_logistic_regression(model):
    fit = model("logistic_regression").fit(restarts=1)
    design = np.insert(fit.dataset.arrays["x"], 0, 1, axis=1)
    p = special.expit(design @ np.r_[fit.params["b0"], fit.params["b"]])
    expected = np.sqrt(np.diag(np.linalg.inv(design.T * (p * (1 - p)) @ design)))
    assert_allclose(np.r_[fit.stderr["b0"], fit.stderr["b"]], expected, rtol=1e-3)


def test_a_kink_has_no_standard_error(model, rng):
    fit = model("laplace").fit(rng.laplace(size=101), restarts=1, se=True)
    location, scale = fit.stderr.values()
    assert np.isnan(location) and "not smooth" in fit.warnings[0]
    assert scale == pytest.approx(list(fit.params.values())[1] / np.sqrt(101), rel=1e-3)


def test_a_fit_that_stopped_short_gets_those_of_the_maximum(model, two_clusters):
    short = model("gmm_1d").fit(two_clusters, init=START, max_iter=0, se=True)
    assert_allclose(short.stderr["mu"], model("gmm_1d").fit(two_clusters, init=START).stderr["mu"], rtol=1e-4)
    assert "those at the maximum" in short.warnings[-1]


def test_intervals_stay_in_the_domain_and_survive_saving(model, two_clusters, tmp_path):
    fit = model("gmm_1d").fit(two_clusters, init=START, se=True)
    fit.save(tmp_path / "fit.json")
    found, (w, mu, sigma2) = symem.load_fit(tmp_path / "fit.json").confint(0.9), fit.params.values()
    reach = {name: np.outer([-1, 1], stats.norm.ppf(0.95) * error) for name, error in fit.stderr.items()}
    assert_allclose(found["mu"], mu + reach["mu"])
    assert_allclose(found["sigma2"], sigma2 * np.exp(reach["sigma2"] / sigma2))
    assert_allclose(found["w"], special.expit(special.logit(w) + reach["w"] / (w * (1 - w))))
    with pytest.raises(symem.SymemError, match="between 0 and 1"):
        fit.confint(95)


def test_a_fit_saved_without_them_says_so(model, two_clusters, tmp_path):
    model("gmm_1d").fit(two_clusters, init=START).save(tmp_path / "fit.json")
    with pytest.raises(symem.DataError, match="se=True"):
        symem.load_fit(tmp_path / "fit.json").confint()


def test_a_kink_that_only_the_integral_has_is_no_flat_direction():
    """The marginal is the asymmetric Laplace distribution of quantile regression."""
    model = symem.parse("""
data   x[n], y[n]: real
latent v[n]: positive
param  a, b: real
param  s: positive
for i in range(n):
    v[i] ~ Exponential(scale=s)
    y[i] ~ Normal(a + b * x[i] + 2.67 * v[i], var=10.67 * s * v[i])
""")
    x = np.random.default_rng(0).normal(size=200)
    fit = model.fit({"x": x, "y": model.simulate({"a": 0, "b": 2, "s": 1}, data={"x": x}, seed=1)["y"]})
    assert fit.converged
    assert not any("identifiable" in warning for warning in fit.warnings)
    with pytest.warns(UserWarning, match="not smooth in a and b"):
        errors = fit.stderr
    assert np.isnan([errors["a"], errors["b"]]).all()
