"""Covariates of 0 under powers, roots and logarithms, and branches that have probability 0."""

import numpy as np
import pytest
from scipy import special, stats

from symem.checking.verification import verify
from symem.render.document import DerivationDocument
from tests.engine.harness import (
    assert_fit_is_maximum,
    assert_likelihood_and_score,
    derivation_of,
    module_of,
    spec,
)

ROWS = "for j in range(n):"
RNG = np.random.default_rng(5)
DOSE = np.tile([0, 0, 0.5, 1, 2, 4, 8.0], 6)
DOSED = DOSE > 0
LOG_DOSE = np.log(np.where(DOSED, DOSE, 1))
NOISE = RNG.normal(0, 0.2, len(DOSE))


def curve(mean, function, **params):
    declared = f"param {', '.join(params)}: positive"
    text = spec(
        "data x[n]: nonnegative", "data y[n]: real", declared, ROWS, f">y[j] ~ Normal({mean}, sd=0.2)"
    )
    y, start = function(**params) + NOISE, {name: 1.3 * value for name, value in params.items()}
    return text, {"x": DOSE, "y": y}, start, lambda **at: stats.norm.logpdf(y, function(**at), 0.2).sum()


def outcome(domain, law, declared, distribution, **params):
    text = spec("data x[n]: nonnegative", f"data y[n]: {domain}", *declared, ROWS, f">y[j] ~ {law}")
    y = distribution(**params).rvs(random_state=RNG)
    return text, {"x": DOSE, "y": y}, params, lambda **at: distribution(**at).logpmf(y).sum()


def logistic(a, b, at_zero):
    return np.where(DOSED, special.expit(a + b * LOG_DOSE), at_zero)


POWERS = {
    "a power": curve("a + b * x[j]**h", lambda a, b, h: a + b * DOSE**h, a=1, b=2, h=0.6),
    "a scaled power": curve("a + (x[j] / k)**h", lambda a, k, h: a + (DOSE / k) ** h, a=1, k=2, h=1.5),
    "Hill's curve": curve(
        "a * x[j]**h / (k**h + x[j]**h)", lambda a, k, h: a * DOSE**h / (k**h + DOSE**h), a=5, k=2, h=1.5
    ),
    "Hill's curve, by a reciprocal": curve(
        "a / (1 + (k / x[j])**h)", lambda a, k, h: a * DOSE**h / (k**h + DOSE**h), a=5, k=2, h=1.5
    ),
    "a stretched exponential": curve(
        "a * exp(-(r * x[j])**h)", lambda a, r, h: a * np.exp(-((r * DOSE) ** h)), a=5, r=0.4, h=0.7
    ),
    "a root of a sum": curve(
        "a + sqrt(b * x[j] + c * x[j]**2)", lambda a, b, c: a + np.sqrt(b * DOSE + c * DOSE**2), a=1, b=9, c=2
    ),
    "a rate of 0": outcome(
        "count",
        "Poisson(a * x[j]**h + b * x[j]**2)",
        ["param a, b, h: positive"],
        lambda a, b, h: stats.poisson(a * DOSE**h + b * DOSE**2),
        a=30,
        b=1,
        h=0.3,
    ),
    "log dose": outcome(
        "count",
        "Binomial(30, sigmoid(a + b * log(x[j])))",
        ["param a: real", "param b: positive"],
        lambda a, b: stats.binom(30, logistic(a, b, 0)),
        a=-0.5,
        b=1,
    ),
    "log dose, of the survivors": outcome(
        "count",
        "Binomial(30, sigmoid(a - b * log(x[j])))",
        ["param a: real", "param b: positive"],
        lambda a, b: stats.binom(30, logistic(a, -b, 1)),
        a=0.5,
        b=1,
    ),
    "a probit in log dose": outcome(
        "count",
        "Binomial(30, Phi(a + b * log(x[j])))",
        ["param a: real", "param b: positive"],
        lambda a, b: stats.binom(30, DOSED * stats.norm.cdf(a + b * LOG_DOSE)),
        a=-0.5,
        b=1,
    ),
}


@pytest.mark.parametrize("name", POWERS)
def test_a_covariate_of_zero_leaves_the_derivatives_right(name):
    assert_likelihood_and_score(*POWERS[name])
    assert_fit_is_maximum(*POWERS[name])


RESPONSE = np.where(DOSED & (RNG.random(len(DOSE)) < 0.6), 3 + LOG_DOSE, 0) + 3 * NOISE
AT = {"p": 0.4, "a": 2.5, "b": 0.8}


def responders(chance, mean, *more, latent="latent z[n]: binary"):
    return spec(
        *(
            "data x[n], y[n]: real",
            latent,
            "param p: probability",
            "param a, b: real",
            ROWS,
            f">z[j] ~ {chance}",
        ),
        *(
            ">if z[j] == 1:",
            f">>y[j] ~ Normal({mean}, sd=0.6)",
            ">else:",
            ">>y[j] ~ Normal(0, sd=0.6)",
            *more,
        ),
    )


def mixed(chance, feature):
    def loglik(p, a, b):
        on, off = (stats.norm.pdf(RESPONSE, mean, 0.6) for mean in (a + b * feature, 0))
        return np.log(chance(p) * on + (1 - chance(p)) * off).sum()

    return loglik


def labelled(p, a, b):
    return mixed(lambda p: p * DOSED, LOG_DOSE)(p, a, b) + (~DOSED).sum() * np.log(1 - p)


def with_a_latent(p, a, b):
    on, off = stats.norm.pdf(RESPONSE, a + b * LOG_DOSE, np.hypot(1, 0.6)), stats.norm.pdf(RESPONSE, 0, 0.6)
    return np.log(p * DOSED * on + (1 - p * DOSED) * off).sum()


DATA, BELOW = {"x": DOSE, "y": RESPONSE}, {"x": np.where(DOSED, DOSE, -1), "y": RESPONSE}
BY_LOG = "a + b * log(x[j])"
BRANCHES = {
    "the log of a negative number": (
        responders("Bernoulli(p if x[j] > 0 else 0)", BY_LOG),
        BELOW,
        AT,
        mixed(lambda p: p * DOSED, LOG_DOSE),
    ),
    "a reciprocal": (
        responders("Bernoulli(p * (x[j] != 0))", "a + b / x[j]"),
        DATA,
        AT,
        mixed(lambda p: p * DOSED, np.exp(-LOG_DOSE)),
    ),
    "a chance that vanishes with the dose": (
        responders("Bernoulli(1 - exp(-p * x[j]))", BY_LOG),
        DATA,
        AT,
        mixed(lambda p: 1 - np.exp(-p * DOSE), LOG_DOSE),
    ),
    "a list of chances": (
        responders(
            "Categorical([1 - p, p] if x[j] > 0 else [1, 0])", BY_LOG, latent="latent z[n]: category(2)"
        ),
        BELOW,
        AT,
        mixed(lambda p: p * DOSED, LOG_DOSE),
    ),
    "a state that is observed not to occur": (
        responders("Bernoulli(p)", BY_LOG, ">if x[j] <= 0:", ">>observe z[j] == 0"),
        BELOW,
        AT,
        labelled,
    ),
    "a known label": (
        responders("Bernoulli(p)", BY_LOG),
        BELOW | {"z": np.where(DOSED, np.nan, 0)},
        AT,
        labelled,
    ),
    "a choice within the mean": (
        spec(
            "data x[n], y[n]: real",
            "latent z[n]: binary",
            "param p: probability",
            "param a, b: real",
            ROWS,
            ">z[j] ~ Bernoulli(p if x[j] > 0 else 0)",
            f">y[j] ~ Normal({BY_LOG} if z[j] else 0, sd=0.6)",
        ),
        BELOW,
        AT,
        mixed(lambda p: p * DOSED, LOG_DOSE),
    ),
    "a latent of the branch": (
        responders(
            "Bernoulli(p if x[j] > 0 else 0)",
            "u[j]",
            ">if z[j]:",
            f">>u[j] ~ Normal({BY_LOG}, sd=1)",
            latent="latent z[n]: binary\nlatent u[n]: real",
        ),
        BELOW,
        AT,
        with_a_latent,
    ),
    "a missing outcome": (
        spec("data x[n], y[n]: real", "param a, b: real", ROWS, f">y[j] ~ Normal({BY_LOG}, sd=0.6)"),
        BELOW | {"y": np.where(DOSED, RESPONSE, np.nan)},
        {"a": 2.5, "b": 0.8},
        lambda a, b: stats.norm.logpdf(RESPONSE, a + b * LOG_DOSE, 0.6)[DOSED].sum(),
    ),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_that_cannot_be_taken_is_not_evaluated(name):
    assert_likelihood_and_score(*BRANCHES[name])
    assert_fit_is_maximum(*BRANCHES[name])


@pytest.mark.parametrize("name", ["a list of chances", "a choice within the mean", "a latent of the branch"])
def test_such_a_model_is_checked_and_printed(name):
    derivation = derivation_of(BRANCHES[name][0])
    assert verify(derivation)
    assert "known" not in DerivationDocument(derivation).text(steps=True).replace("latents known", "")


def test_an_undefined_branch_that_can_be_taken_has_no_likelihood():
    module = module_of(responders("Bernoulli(p)", BY_LOG))
    assert np.isnan(module.e_step(BELOW, AT)[1])
