"""Each family's formulas, through a model that has it, against numerical integration."""

from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from symem import pipeline
from symem.checking.verification import verify
from symem.errors import SpecError
from symem.posteriors.conjugate import FAMILIES, node
from symem.render.document import DerivationDocument
from symem.runtime.bessel import besselk_ratio, log_besselk, log_besselk_by_order
from tests.engine.harness import assert_likelihood_and_score, derivation_of, module_of, spec
from tests.engine.spec_table import quick

ROWS = "for j in range(n):"
X, COUNTS = np.array([-1.2, 0.3, 2.5, 6.0]), np.array([0.0, 2, 5, 1])
AT = {"a": 3.5, "b": 1.5, "m": 0.4}


def model(domain, prior, data, law):
    head = (f"data x[n]: {data}", f"latent u[n]: {domain}", "param a, b: positive", "param m: real", ROWS)
    return spec(*head, f">u[j] ~ {prior}", f">x[j] ~ {law}")


def skewed(x, u, m):
    return stats.norm.pdf(x, m * u, np.sqrt(u))


# By the name of the posterior: a spec, its data, and the joint density of a row.
CASES = {
    "Gamma": (
        model("positive", "Gamma(a, rate=b)", "count", "Poisson(u[j] * exp(m))"),
        COUNTS,
        lambda x, u, a, b, m: stats.gamma.pdf(u, a, scale=1 / b) * stats.poisson.pmf(x, u * np.exp(m)),
    ),
    "InverseGamma": (
        model("positive", "InverseGamma(a, scale=b)", "real", "Normal(m, var=u[j])"),
        X,
        lambda x, u, a, b, m: stats.invgamma.pdf(u, a, scale=b) * stats.norm.pdf(x, m, np.sqrt(u)),
    ),
    "Beta": (
        model("probability", "Beta(a * exp(m), b)", "count", "Binomial(6, u[j])"),
        COUNTS,
        lambda x, u, a, b, m: stats.beta.pdf(u, a * np.exp(m), b) * stats.binom.pmf(x, 6, u),
    ),
    "GIG, variance-gamma": (
        model("positive", "Gamma(a, rate=b)", "real", "Normal(m * u[j], var=u[j])"),
        np.r_[X, 0],
        lambda x, u, a, b, m: stats.gamma.pdf(u, a, scale=1 / b) * skewed(x, u, m),
    ),
    "GIG, normal-inverse-Gaussian": (
        model("positive", "InverseGaussian(a, b)", "real", "Normal(m * u[j], sd=sqrt(u[j]))"),
        X,
        lambda x, u, a, b, m: stats.invgauss.pdf(u, a / b, scale=b) * skewed(x, u, m),
    ),
    "GIG, Sichel": (
        model("positive", "InverseGaussian(a, b)", "count", "Poisson(u[j] * exp(m))"),
        COUNTS,
        lambda x, u, a, b, m: stats.invgauss.pdf(u, a / b, scale=b) * stats.poisson.pmf(x, u * np.exp(m)),
    ),
}


def integrals(name, function=lambda u: 1, **params):
    _, x, joint = CASES[name]
    end = 1 if name == "Beta" else np.inf
    return integrate.quad_vec(
        lambda u: function(u) * joint(x, u, **params), 0, end, epsabs=1e-13, epsrel=1e-11
    )[0]


def test_every_family_has_a_case():
    assert {family.name for family in FAMILIES} == {name.partition(",")[0] for name in CASES}


@pytest.mark.parametrize("name", quick(CASES, "GIG, normal-inverse-Gaussian", "GIG, Sichel"))
def test_normaliser_means_and_variance(name):
    text, x, _ = CASES[name]
    assert_likelihood_and_score(text, {"x": x}, AT, lambda **at: np.log(integrals(name, **at)).sum())
    module = module_of(text)
    found = module.posteriors(module.prepare({"x": x}), AT)
    mass, first, second = (integrals(name, lambda u, k=k: u**k, **AT) for k in range(3))
    assert_allclose(found["means"]["u"], first / mass, 1e-7)
    assert_allclose(found["variances"]["u"], second / mass - (first / mass) ** 2, 1e-6)
    assert not module.LAYOUT.by_quadrature
    assert verify(derivation := derivation_of(text))
    assert f"∼ {name.partition(',')[0]}(" in DerivationDocument(derivation).text()


@pytest.mark.parametrize("name", ["Beta", "GIG, variance-gamma"])
def test_a_spoiled_printed_moment_fails_the_machine_check(name, monkeypatch):
    def spoiled(family):
        return replace(family, means=lambda *at: (*family.means(*at)[:-1], family.means(*at)[-1] + 1))

    monkeypatch.setattr(node, "FAMILIES", tuple(map(spoiled, FAMILIES)))
    with pytest.raises(SpecError, match="machine check"):
        pipeline.derive(CASES[name][0])


def test_a_known_value_takes_the_place_of_the_integral():
    text = CASES["GIG, Sichel"][0] + "    if x[j] > 1:\n        observe u[j] == x[j] / 2\n"
    joint = CASES["GIG, Sichel"][2]

    def loglik(**at):
        return np.log(
            np.where(COUNTS > 1, joint(COUNTS, COUNTS / 2, **at), integrals("GIG, Sichel", **at))
        ).sum()

    assert_likelihood_and_score(text, {"x": COUNTS}, AT, loglik)


def test_a_mixture_of_normal_inverse_gaussians_far_from_the_origin():
    text = spec(
        *(
            "size K = 2",
            "data x[n]: real",
            "latent z[n]: category(K)",
            "latent u[n]: positive",
            "param w: simplex(K)",
        ),
        *("param mu[K], beta[K]: real", "param s[K], shape[K]: positive", ROWS, ">z[j] ~ Categorical(w)"),
        ">u[j] ~ InverseGaussian(1, shape[z[j]])",
        ">x[j] ~ Normal(mu[z[j]] + beta[z[j]] * u[j], var=s[z[j]] * u[j])",
    )

    def loglik(w, mu, beta, s, shape):
        delta, skew = np.sqrt(shape * s), beta / s
        alpha = np.sqrt(shape / s + skew**2)
        return np.log(
            stats.norminvgauss.pdf(1e5 + X[:, None], alpha * delta, skew * delta, mu, delta) @ w
        ).sum()

    at = {"w": [0.3, 0.7], "mu": [1e5, 1e5 + 2], "beta": [-0.5, 1], "s": [0.7, 1.2], "shape": [2, 3]}
    assert_likelihood_and_score(text, {"x": 1e5 + X}, at, loglik)
    derivation = derivation_of(text)
    assert {derivation.step_of(p).kind(p) for p in derivation.model.of_role("param")} == {"closed"}


def test_a_vector_with_a_generalised_hyperbolic_scale():
    text = spec(
        "distribution Hyperbolic(u: positive | omega: positive):",
        ">density exp(-omega * (u + 1 / u) / 2) / (2 * besselk(1, omega))",
        *("data x[n, d]: real", "latent u[n]: positive", "param g[d]: real", "param S: covariance(d)"),
        *("param omega: positive", ROWS, ">u[j] ~ Hyperbolic(omega)", ">x[j] ~ MvNormal(g * u[j], u[j] * S)"),
    )
    x, at = np.c_[X, COUNTS], {"g": np.array([0.3, -0.2]), "S": np.array([[2, 0.5], [0.5, 1]]), "omega": 1.3}

    def joint(u):
        return stats.geninvgauss.pdf(u, 1, 1.3) * stats.multivariate_normal.pdf(x, at["g"] * u, u * at["S"])

    assert_allclose(
        module_of(text).e_step({"x": x}, at)[1], np.log(integrate.quad_vec(joint, 1e-6, np.inf)[0]).sum()
    )
    assert len(verify(derivation_of(text))) >= 3


@pytest.mark.parametrize("order", [0.0, -0.5, 2.3, -28.0, 45.5, 900.0])
@pytest.mark.parametrize("value", [1e-75, 1e-3, 2.0, 90.0])
def test_bessel_functions_stay_in_range(order, value):
    def exact(at):
        return mp.log(mp.besselk(at, value))

    with np.errstate(all="ignore"), mp.workdps(30):
        assert_allclose(log_besselk(order, value), float(exact(order)), 1e-9)
        assert_allclose(besselk_ratio(order, value), float(mp.exp(exact(order + 1) - exact(order))), 1e-7)
        slope = (exact(mp.mpf(order) + 1e-9) - exact(mp.mpf(order) - 1e-9)) / 2e-9
        assert_allclose(log_besselk_by_order(order, value), float(slope), 1e-7, 1e-9)
