"""What `given` draws again, against likelihoods that are written out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import symem
from symem import pipeline
from symem.checking.verification import verify
from symem.errors import SpecError
from symem.expectation import expectation
from symem.expectation.truncation import unseen_factors
from symem.model.lowering import StatementLowering
from symem.posteriors.quadrature import Counts
from symem.render.document import DerivationDocument
from tests.engine.harness import (
    assert_fit_is_maximum,
    assert_likelihood_and_score,
    derivation_of,
    module_of,
    parse,
    spec,
)
from tests.engine.spec_table import THOROUGH, quick

COUNTS = np.array([0, 0, 3, 1, 0, 2, 5, 0, 1, 1, 4, 0, 2, 7, 1, 0, 3, 2.0])
POSITIVE = COUNTS[COUNTS > 0]
SIZES = np.array([0.4, 1.7, 0.9, 2.6, 0.2, 1.1, 3.3, 0.7, 1.4, 2.1, 1.2, 1.9])
ROWS = "for j in range(n):"


def above(k, rate, least=0):
    """The Poisson distribution of the counts above `least`."""
    return stats.poisson.pmf(k, rate) * (k > least) / stats.poisson.sf(least, rate)


def total(chances):
    return np.log(chances).sum()


COIN = ("data y[n]: count", "latent z[n]: binary", "param p: probability", "param a, b: positive", ROWS)
COIN += (">z[j] ~ Bernoulli(p)",)
THREE = ("size K = 3", "data y[n]: count", "latent z[n]: category(K)", "param w: simplex(K)")
THREE += ("param r[K]: positive", ROWS, ">z[j] ~ Categorical(w)")
AT = {"p": 0.3, "a": 1.5, "b": 3.0}
AT_THREE = {"w": [0.2, 0.3, 0.5], "r": [1.0, 2.0, 4.0]}


def truncated_mixture(w, r):
    return total(stats.poisson.pmf(POSITIVE[:, None], r) @ w / (w @ stats.poisson.sf(0, r)))


def hurdle_with_frailty(p, a, b):
    def given_frailty(k):
        return integrate.quad(lambda u: stats.gamma.pdf(u, a, scale=1 / b) * above(k, u), 0, np.inf)[0]

    chances = {k: p if k == 0 else (1 - p) * given_frailty(k) for k in set(COUNTS)}
    return total([chances[k] for k in COUNTS])


def poisson_lognormal(a, b, c):
    u = np.linspace(-12, 12, 4001)
    rates, weights = c * np.exp(b * u - a), stats.norm.pdf(u)
    return total(stats.poisson.pmf(POSITIVE[:, None], rates) @ weights / (-np.expm1(-rates) @ weights))


def within_a_row(p, a, b):
    def joint(k):
        return p * above(k, a) + (1 - p) * stats.poisson.pmf(k, b)

    return total(joint(COUNTS) / joint(np.arange(9)).sum())


def hurdle_chain(start, A, r):
    forward, loglik = start, 0
    for step, k in enumerate(COUNTS):
        forward = (forward @ A if step else forward) * [k == 0, above(k, r)]
        loglik, forward = loglik + np.log(forward.sum()), forward / forward.sum()
    return loglik


def chain_that_must_move(start, A, r):
    moves, forward, loglik = (1 - np.eye(3)) * A / (1 - np.diag(A))[:, None], start, 0
    for step, k in enumerate(COUNTS):
        forward = (forward @ moves if step else forward) * stats.poisson.pmf(k, r)
        loglik, forward = loglik + np.log(forward.sum()), forward / forward.sum()
    return loglik


CASES = {
    "a branch of a latent stands": (
        spec(*COIN, ">if z[j]:", ">>y[j] ~ Poisson(a) given y[j] > 0", ">else:", ">>y[j] ~ Poisson(b)"),
        {"y": COUNTS},
        AT,
        lambda p, a, b: total(p * above(COUNTS, a) + (1 - p) * stats.poisson.pmf(COUNTS, b)),
    ),
    "each branch has its own condition": (
        spec(
            *COIN,
            ">if z[j]:",
            ">>y[j] ~ Poisson(a) given y[j] > 0",
            ">else:",
            ">>y[j] ~ Poisson(b) given y[j] > 1",
        ),
        {"y": POSITIVE},
        AT,
        lambda p, a, b: total(p * above(POSITIVE, a) + (1 - p) * above(POSITIVE, b, 1)),
    ),
    "one condition in two spellings and two ifs": (
        spec(
            *COIN,
            ">if z[j]:",
            ">>y[j] ~ Poisson(a) given y[j] >= 1",
            ">if not z[j]:",
            ">>y[j] ~ Poisson(b) given y[j] != 0",
        ),
        {"y": POSITIVE},
        AT,
        lambda p, a, b: truncated_mixture(np.array([p, 1 - p]), np.array([a, b])),
    ),
    "a loop over the branches": (
        spec(*THREE, ">for k in range(K):", ">>if z[j] == k:", ">>>y[j] ~ Poisson(r[k]) given y[j] > 0"),
        {"y": POSITIVE},
        AT_THREE,
        truncated_mixture,
    ),
    "a condition for each turn of that loop": (
        spec(*THREE, ">for k in range(K):", ">>if z[j] == k:", ">>>y[j] ~ Poisson(r[k]) given y[j] >= k"),
        {"y": COUNTS},
        AT_THREE,
        lambda w, r: total(above(COUNTS[:, None], r, np.arange(3) - 1) @ w),
    ),
    "elif with no else": (
        spec(
            *THREE,
            *(
                line
                for k in range(3)
                for line in (f">{'el' * (k > 0)}if z[j] == {k}:", f">>y[j] ~ Poisson(r[{k}]) given y[j] > 0")
            ),
        ),
        {"y": POSITIVE},
        AT_THREE,
        truncated_mixture,
    ),
    "all branches but the first": (
        spec(
            *THREE,
            ">if z[j] == 0:",
            ">>y[j] ~ Poisson(r[0])",
            ">elif z[j] == 1:",
            ">>y[j] ~ Poisson(r[1]) given y[j] > 0",
            ">else:",
            ">>y[j] ~ Poisson(r[2]) given y[j] > 0",
        ),
        {"y": COUNTS},
        AT_THREE,
        lambda w, r: total(above(COUNTS[:, None], r, np.array([-1, 0, 0])) @ w),
    ),
    "an observation chooses, with no else": (
        spec(
            "data y[n]: count",
            "data f[n]: binary",
            "param p: probability",
            "param a: positive",
            ROWS,
            ">f[j] ~ Bernoulli(p)",
            ">if f[j]:",
            ">>y[j] ~ Poisson(a) given y[j] > 0",
        ),
        {"y": COUNTS, "f": 1.0 * (COUNTS > 0)},
        {"p": 0.3, "a": 1.5},
        lambda p, a: total(np.where(COUNTS > 0, p * above(COUNTS, a), 1 - p)),
    ),
    "a covariate chooses, with no else": (
        spec("data f[n]: binary", *COIN, ">if f[j]:", ">>y[j] ~ Poisson(a if z[j] else b) given y[j] > 0"),
        {"y": COUNTS, "f": 1.0 * (COUNTS > 0)},
        AT,
        lambda p, a, b: truncated_mixture(np.array([p, 1 - p]), np.array([a, b])),
    ),
    "a latent of the branch is drawn again": (
        spec(
            "latent u[n]: positive",
            *COIN,
            ">if z[j]:",
            ">>y[j] ~ Point(0)",
            ">else:",
            ">>u[j] ~ Gamma(a, rate=b)",
            ">>y[j] ~ Poisson(u[j]) given y[j] > 0",
        ),
        {"y": COUNTS},
        AT,
        lambda p, a, b: total(
            np.where(
                COUNTS == 0,
                p,
                (1 - p) * stats.nbinom.pmf(COUNTS, a, b / (1 + b)) / stats.nbinom.sf(0, a, b / (1 + b)),
            )
        ),
    ),
    "a latent outside the branch stands": (
        spec(
            "latent u[n]: positive",
            *COIN,
            ">u[j] ~ Gamma(a, rate=b)",
            ">if z[j]:",
            ">>y[j] ~ Point(0)",
            ">else:",
            ">>y[j] ~ Poisson(u[j]) given y[j] > 0",
        ),
        {"y": COUNTS},
        AT,
        hurdle_with_frailty,
    ),
    "a branch within a row that is drawn again": (
        spec(
            "data v[n]: count",
            *COIN,
            ">if z[j]:",
            ">>y[j] ~ Poisson(a) given y[j] > 0",
            ">else:",
            ">>y[j] ~ Poisson(b)",
            ">v[j] ~ Point(y[j]) given v[j] < 9",
        ),
        {"y": COUNTS, "v": COUNTS},
        AT,
        within_a_row,
    ),
    "a branch in each cell of a wide table": (
        spec(
            "data y[n, d]: count",
            "latent z[n, d]: binary",
            "param p[d]: probability",
            "param a[d]: positive",
            ROWS,
            ">for i in range(d):",
            ">>z[j, i] ~ Bernoulli(p[i])",
            ">>if z[j, i]:",
            ">>>y[j, i] ~ Point(0)",
            ">>else:",
            ">>>y[j, i] ~ Poisson(a[i]) given y[j, i] > 0",
        ),
        {"y": COUNTS.reshape(-1, 3)},
        {"p": [0.2, 0.3, 0.4], "a": [1.0, 2.0, 3.0]},
        lambda p, a: total(np.where((y := COUNTS.reshape(-1, 3)) == 0, p, (1 - p) * above(y, a))),
    ),
    "a branch of a chain": (
        spec(
            "data y[T]: count",
            "latent z[T]: category(2)",
            "param start, A[2]: simplex(2)",
            "param r: positive",
            "z[0] ~ Categorical(start)",
            "for t in range(1, T):",
            ">z[t] ~ Categorical(A[z[t-1]])",
            "for t in range(T):",
            ">if z[t] == 0:",
            ">>y[t] ~ Point(0)",
            ">else:",
            ">>y[t] ~ Poisson(r) given y[t] > 0",
        ),
        {"y": COUNTS},
        {"start": [0.4, 0.6], "A": [[0.7, 0.3], [0.2, 0.8]], "r": 2.0},
        hurdle_chain,
    ),
    "a condition on the chain itself": (
        spec(
            "data y[T]: count",
            "latent z[T]: category(3)",
            "param start, A[3]: simplex(3)",
            "param r[3]: positive",
            "z[0] ~ Categorical(start)",
            "for t in range(1, T):",
            ">z[t] ~ Categorical(A[z[t-1]]) given z[t] != z[t-1]",
            "for t in range(T):",
            ">y[t] ~ Poisson(r[z[t]])",
        ),
        {"y": COUNTS},
        {
            "start": [0.2, 0.3, 0.5],
            "A": [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]],
            "r": [0.5, 2, 4],
        },
        chain_that_must_move,
    ),
    "a point beside a truncated density": (
        spec(
            "data y[n]: nonnegative",
            *COIN[1:],
            ">if z[j]:",
            ">>y[j] ~ Point(0)",
            ">else:",
            ">>y[j] ~ Normal(a, sd=b) given y[j] > 0",
        ),
        {"y": np.r_[0, 0, 0, SIZES]},
        AT,
        lambda p, a, b: 3 * np.log(p) + total((1 - p) * stats.norm.pdf(SIZES, a, b) / stats.norm.sf(0, a, b)),
    ),
    "the declared domain already meets the condition": (
        spec("data y[n]: positive", "param a, b: positive", ROWS, ">y[j] ~ Normal(a, sd=b) given y[j] > 0"),
        {"y": SIZES},
        {"a": 1.0, "b": 2.0},
        lambda a, b: total(stats.norm.pdf(SIZES, a, b) / stats.norm.sf(0, a, b)),
    ),
    "the declared domain cuts off part of the distribution": (
        spec(
            "data y[n]: nonnegative", "param a, b: positive", ROWS, ">y[j] ~ Normal(a, sd=b) given y[j] > 0.1"
        ),
        {"y": SIZES},
        {"a": 1.0, "b": 2.0},
        lambda a, b: total(stats.norm.pdf(SIZES, a, b) / stats.norm.sf(0.1, a, b)),
    ),
    "counts that are declared real": (
        spec("data y[n]: real", "param a: positive", ROWS, ">y[j] ~ Poisson(a) given y[j] > 0"),
        {"y": POSITIVE},
        {"a": 1.0},
        lambda a: total(above(POSITIVE, a)),
    ),
    "a count that is almost always 0, under a quadrature": (
        spec(
            "data y[n]: count",
            "latent u[n]: real",
            "param a, b, c: positive",
            ROWS,
            ">u[j] ~ Normal(-a, sd=b)",
            ">y[j] ~ Poisson(c * exp(u[j])) given y[j] > 0",
        ),
        {"y": POSITIVE},
        {"a": 20.0, "b": 3.0, "c": 1.5},
        poisson_lognormal,
    ),
    "a half-normal latent": (
        spec(
            "data y[n]: real",
            "latent u[n]: positive",
            "param a, b: positive",
            ROWS,
            ">u[j] ~ Normal(0, sd=a) given u[j] > 0",
            ">y[j] ~ Normal(u[j], sd=b)",
        ),
        {"y": SIZES - 0.8},
        {"a": 1.0, "b": 0.5},
        lambda a, b: total(stats.skewnorm.pdf(SIZES - 0.8, a / b, scale=np.hypot(a, b))),
    ),
}
SLOW_TO_PRINT = [
    *("all branches but the first", "a condition for each turn of that loop"),
    *("a covariate chooses, with no else", "a branch in each cell of a wide table"),
]


@pytest.mark.parametrize(
    "name", quick(CASES, "a loop over the branches", "all branches but the first", "a branch of a chain")
)
def test_likelihood_and_score(name):
    assert_likelihood_and_score(*CASES[name])


@pytest.mark.parametrize("name", quick(list(CASES)[:: 1 if THOROUGH else 2], *SLOW_TO_PRINT))
def test_machine_check_passes_and_the_derivation_prints(name):
    derivation = derivation_of(CASES[name][0])
    assert verify(derivation)
    assert "drawn again" in " ".join(DerivationDocument(derivation).text(steps=True).split())


@pytest.mark.parametrize(
    "name", ["a branch of a latent stands", "the declared domain already meets the condition"]
)
def test_fit_is_the_maximum(name):
    assert_fit_is_maximum(*CASES[name], tolerance=1e-7)


@pytest.mark.parametrize(
    "name, words",
    [
        ("a branch of a latent stands", "The choice of the branch stands"),
        ("elif with no else", "the whole row"),
    ],
)
def test_the_derivation_says_what_is_drawn_again(name, words):
    assert words in " ".join(DerivationDocument(derivation_of(CASES[name][0])).text().split())


@pytest.mark.parametrize(
    "name",
    [
        "an observation chooses, with no else",
        "a half-normal latent",
        "the declared domain already meets the condition",
    ],
)
def test_machine_check_sees_a_wrong_probability(name, monkeypatch):
    def spoiled(*given):
        factors = unseen_factors(*given)
        return [f if f.kind == "constraint" else replace(f, value=2 * f.value) for f in factors]

    monkeypatch.setattr(expectation, "unseen_factors", spoiled)
    with pytest.raises(SpecError, match="machine check"):
        pipeline.derive(CASES[name][0])


def test_machine_check_sees_a_lost_condition(monkeypatch):
    monkeypatch.setattr(expectation, "unseen_factors", lambda *given: [])
    with pytest.raises(SpecError, match="lost the condition on line 12"):
        pipeline.derive(CASES["a latent outside the branch stands"][0])


def test_no_sum_over_a_count_holds_a_quadrature():
    derivation = derivation_of(CASES["a count that is almost always 0, under a quadrature"][0])
    assert not any(isinstance(node, Counts) for node in derivation.expectation.plan.nodes)


@pytest.mark.parametrize("depth", [40.0, 750.0, 900.0])
def test_a_chance_below_rounding_does_not_raise_the_likelihood(depth):
    module = module_of(CASES["a count that is almost always 0, under a quadrature"][0])
    with np.errstate(all="ignore"):
        loglik = module.e_step({"y": np.ones(3)}, {"a": depth, "b": 1.0, "c": 1.0})[1]
    assert loglik < 1e-6


@pytest.mark.parametrize("least", [0, 1])
def test_a_missing_cell_of_a_branch_is_summed_out(least):
    line = f">>y[j] ~ Poisson(a) given y[j] > {least}"
    counts = np.r_[COUNTS, np.nan, np.nan]
    hidden = spec(*COIN, ">if z[j]:", line, ">else:", ">>y[j] ~ Poisson(b)")
    assert_likelihood_and_score(
        hidden,
        {"y": counts},
        AT,
        lambda p, a, b: total(p * above(COUNTS, a, least) + (1 - p) * stats.poisson.pmf(COUNTS, b)),
    )
    # The cell is blank where the branch is not taken, and twice where it is.
    taken = ~(counts <= least)
    shown = spec(
        "data y[n]: count", "data z[n]: binary", "param p: probability", "param a: positive", *COIN[-2:]
    )
    assert_likelihood_and_score(
        shown + spec(">if z[j]:", line),
        {"y": np.where(taken, counts, np.nan), "z": 1.0 * taken},
        {"p": 0.3, "a": 1.5},
        lambda p, a: total(stats.bernoulli.pmf(taken, p)) + total(above(COUNTS[least < COUNTS], a, least)),
    )


def test_a_condition_on_what_stands_is_refused():
    text = spec(
        "latent u[n]: count",
        *COIN,
        ">u[j] ~ Poisson(b)",
        ">if z[j]:",
        ">>y[j] ~ Point(0)",
        ">else:",
        ">>y[j] ~ Poisson(a) given u[j] > 0",
    )
    with pytest.raises(SpecError, match="u is not drawn again"):
        pipeline.derive(text)


@pytest.mark.parametrize(
    "name, chances",
    [
        ("a branch of a latent stands", lambda k: 0.3 * above(k, 1.5) + 0.7 * stats.poisson.pmf(k, 3)),
        ("each branch has its own condition", lambda k: 0.3 * above(k, 1.5) + 0.7 * above(k, 3, 1)),
        (
            "a branch within a row that is drawn again",
            lambda k: (0.3 * above(k, 1.5) + 0.7 * stats.poisson.pmf(k, 3)) * (k < 9),
        ),
        (
            "one condition in two spellings and two ifs",
            lambda k: (0.3 * stats.poisson.pmf(k, 1.5) + 0.7 * stats.poisson.pmf(k, 3)) * (k > 0),
        ),
    ],
)
def test_simulation_draws_again_what_the_likelihood_does(name, chances):
    y = parse(CASES[name][0]).simulate(AT, sizes={"n": 40_000}, seed=1)["y"]
    expected = chances(np.arange(60))
    assert_allclose(np.bincount(y.astype(int), minlength=60) / len(y), expected / expected.sum(), atol=0.007)


def test_only_whole_rows_count_as_unseen():
    text, data, _, _ = CASES["an observation chooses, with no else"]
    assert parse(text).fit(data).unseen is None


def test_a_hurdle_compares_with_a_plain_model():
    hurdle = parse(CASES["a branch of a latent stands"][0])
    plain = parse(spec("data y[n]: count", "param a: positive", ROWS, ">y[j] ~ Poisson(a)"))
    assert len(symem.select([hurdle, plain], {"y": COUNTS}).candidates) == 2


def test_machine_check_sees_a_lost_statement(monkeypatch):
    monkeypatch.setattr(StatementLowering, "_observe", lambda *arguments: [])
    text = spec(
        "data y[n]: real",
        "latent u[n]: real",
        "param m: real",
        ROWS,
        ">u[j] ~ Normal(m, var=1)",
        ">observe u[j] > y[j]",
    )
    with pytest.raises(SpecError, match="lost the statement on line 6"):
        pipeline.derive(text)


def test_a_condition_must_keep_a_latent_in_its_domain():
    with pytest.raises(SpecError, match="outside the positive domain of u"):
        pipeline.derive(CASES["a half-normal latent"][0].replace("u[j] > 0", "u[j] > -1"))
