"""Sums over a latent count whose terms jump or vanish, against plain sums over many counts."""

import numpy as np
import pytest
from scipy import special, stats

from symem.checking.verification import verify
from symem.render.document import DerivationDocument
from tests.engine.harness import assert_likelihood_and_score, derivation_of, module_of, source_of, spec

COUNTS = np.arange(6000.0)[:, None]
HEAD = ("data y[n]: count", "latent k[n]: count", "param m: positive", "for j in range(n):")
POISSON = (*HEAD, ">k[j] ~ Poisson(m)")


def summed(log_terms):
    return special.logsumexp(log_terms, axis=0).sum()


def of_poisson(y, log_chance):
    """The likelihood where `log_chance(k, y)` is that of y given a Poisson count."""
    return lambda m: summed(stats.poisson.logpmf(COUNTS, m) + log_chance(COUNTS, np.array(y)))


def where(holds):
    return lambda k, y: np.where(holds(k, y), 0, -np.inf)


def case(line, y, m, log_chance):
    return spec(*POISSON, f">{line}"), {"y": np.array(y, float)}, {"m": m}, of_poisson(y, log_chance)


CASES = {
    "bins": case("y[j] ~ Point(k[j] // 5)", [8, 9, 30, 0], 46.0, where(lambda k, y: k // 5 == y)),
    "bins far from the mean": case("y[j] ~ Point(k[j] // 7)", [700, 2], 1.0, where(lambda k, y: k // 7 == y)),
    "to the nearest ten": case(
        "y[j] ~ Point((k[j] + 5) // 10 * 10)",
        [300, 280, 0],
        290.0,
        where(lambda k, y: (k + 5) // 10 * 10 == y),
    ),
    "less its remainder": case(
        "y[j] ~ Point(k[j] - k[j] % 12)", [600, 612], 590.0, where(lambda k, y: k - k % 12 == y)
    ),
    "the last two digits": case(
        "y[j] ~ Point(k[j] % 100)", [3, 57, 99], 2500.0, where(lambda k, y: k % 100 == y)
    ),
    "a remainder beyond the bulk": case(
        "y[j] ~ Point(k[j] % 500)", [400, 1], 3.0, where(lambda k, y: k % 500 == y)
    ),
    "a multiple": case("y[j] ~ Point(49 * k[j])", [49, 98, 0], 2.0, where(lambda k, y: 49 * k == y)),
    "a square": case("y[j] ~ Point(k[j] * k[j])", [10_000, 8281], 80.0, where(lambda k, y: k * k == y)),
    "at least so many boxes": case(
        "observe k[j] // 6 >= y[j]", [60, 45, 0], 300.0, where(lambda k, y: k // 6 >= y)
    ),
    "a noisy count of boxes": case(
        "y[j] ~ Poisson(k[j] // 20 + 0.5)",
        [30, 90],
        700.0,
        lambda k, y: stats.poisson.logpmf(y, k // 20 + 0.5),
    ),
    "a rate for odd and even": case(
        "y[j] ~ Poisson(2 if k[j] % 2 else 9)",
        [1, 12],
        1000.0,
        lambda k, y: stats.poisson.logpmf(y, 9 - 7 * (k % 2)),
    ),
    "one lucky number": case(
        "y[j] ~ Poisson(80 if k[j] == 937 else 1)",
        [75, 1],
        1000.0,
        lambda k, y: stats.poisson.logpmf(y, 1 + 79 * (k == 937)),
    ),
    "a wave": case(
        "y[j] ~ Poisson(3 + 2 * cos(PI * k[j]))",
        [0, 6],
        1500.0,
        lambda k, y: stats.poisson.logpmf(y, 3 + 2 * np.cos(np.pi * k)),
    ),
    "singles and pairs": (
        spec(
            "latent pairs[n]: count",
            *POISSON,
            ">pairs[j] ~ Poisson(100)",
            ">y[j] ~ Point(k[j] + 2 * pairs[j])",
        ),
        {"y": np.array([700.0, 651, 3])},
        {"m": 480.0},
        of_poisson([700, 651, 3], lambda k, y: stats.poisson.logpmf((y - k) / 2, 100)),
    ),
    "only multiples of three are recorded": (
        spec("data y[n]: count", *HEAD[2:], ">y[j] ~ Poisson(m) given y[j] % 3 == 0"),
        {"y": np.array([900.0, 960])},
        {"m": 920.0},
        lambda m: (
            stats.poisson.logpmf([900, 960], m).sum() - 2 * np.log(stats.poisson.pmf(COUNTS[::3], m).sum())
        ),
    ),
    "the count's own distribution jumps": (
        spec(
            "distribution Even(x: count | rate: positive):",
            ">support x % 2 == 0",
            ">logdensity x/2 * log(rate) - rate - lgamma(x/2 + 1)",
            *HEAD,
            ">k[j] ~ Even(m)",
            ">y[j] ~ Binomial(k[j], 0.5)",
        ),
        {"y": np.array([400.0, 371])},
        {"m": 390.0},
        lambda m: summed(stats.poisson.logpmf(COUNTS / 2, m) + stats.binom.logpmf([400, 371], COUNTS, 0.5)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_no_term_is_skipped(name):
    assert_likelihood_and_score(*CASES[name])


@pytest.mark.parametrize("name", ["bins", "singles and pairs", "only multiples of three are recorded"])
def test_it_is_checked_and_printed(name):
    derivation = derivation_of(CASES[name][0])
    assert verify(derivation)
    assert "E-step" in DerivationDocument(derivation).text(steps=True)


@pytest.mark.parametrize("value", ["k[j] * k[j]", "3 * k[j]"])
def test_a_value_that_no_count_gives_is_impossible(value):
    module = module_of(spec(*POISSON, f">y[j] ~ Point({value})"))
    assert module.e_step({"y": np.array([50.0])}, {"m": 7.0})[1] == -np.inf


def test_a_bound_of_the_support_is_no_jump():
    assert "place_every_count" not in source_of(spec(*POISSON, ">y[j] ~ Binomial(k[j], 0.5)"))
