"""The driver on hand-written problems, against direct maximisation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from symem.runtime.em.driver import Problem, run_em
from symem.runtime.layout import Domain

REAL, POSITIVE, SIMPLEX = Domain("real"), Domain("positive", 0), Domain("simplex", 0, 1)
# Deaths a day of women over 80 in the London Times, 1910-1912 (Hasselblad, 1969).
DEATHS, DAYS = np.arange(10), np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])


def mixture(log_densities, update, domains, weights):
    def joint(params):
        return np.maximum(np.log(params["w"]), -1e200)[:, None] + log_densities(params)

    def e_step(params):
        totals = np.logaddexp.reduce(joint(params), axis=0)
        return weights * np.exp(joint(params) - totals), weights @ totals

    def m_step(shares, params):
        sizes = shares.sum(axis=1, keepdims=True)
        fitted = {
            name: np.where(sizes[:, 0] > 0, new, params[name]) for name, new in update(shares / sizes).items()
        }
        return {"w": sizes[:, 0] / sizes.sum(), **fitted}

    def q_value(shares, params):
        return np.sum(shares * joint(params))

    return Problem(e_step, m_step, q_value, lambda _: 0.0, {"w": SIMPLEX, **domains}, {}, weights.sum())


def normals(x):
    def log_densities(p):
        return -0.5 * (np.log(2 * np.pi * p["v"])[:, None] + (x - p["mu"][:, None]) ** 2 / p["v"][:, None])

    def update(shares):
        return {"mu": shares @ x, "v": np.sum(shares * (x - (shares @ x)[:, None]) ** 2, axis=1)}

    return mixture(log_densities, update, {"mu": REAL, "v": POSITIVE}, np.ones(len(x)))


def poissons():
    def log_densities(p):
        return DEATHS * np.log(p["rate"][:, None]) - p["rate"][:, None] - special.gammaln(DEATHS + 1)

    return mixture(log_densities, lambda shares: {"rate": shares @ DEATHS}, {"rate": POSITIVE}, DAYS)


def arrays(**values):
    return {name: np.array(value, dtype=float) for name, value in values.items()}


def two_groups(gap, n=400, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=n) + gap * (rng.random(n) < 0.6)


POISSON_START = arrays(w=[0.3, 0.7], rate=[1, 2.5])


def test_plain_em_is_the_textbook_iteration():
    problem, params, seen = poissons(), POISSON_START, []
    result = run_em(problem, params, max_iter=7, tol=0, accelerate=False, observer=lambda *a: seen.append(a))
    for _ in range(7):
        params = problem.m_step(problem.e_step(params)[0], params)
    np.testing.assert_array_equal(result.params["rate"], params["rate"])
    assert (result.n_iter, result.n_passes, len(result.history), result.outcome) == (7, 8, 8, "cap")
    assert result.loglik == result.history[-1] == problem.e_step(params)[1]
    assert [(step, value) for step, _, value in seen] == list(enumerate(result.history))[1:]


def test_acceleration_is_monotone_and_takes_a_thirtieth_of_the_passes():
    plain = run_em(poissons(), POISSON_START, tol=1e-12, accelerate=False)
    fast = run_em(poissons(), POISSON_START, tol=1e-12)
    assert fast.converged and 30 * fast.n_passes <= plain.n_passes
    assert np.all(np.diff(fast.history) >= 0)
    np.testing.assert_allclose(fast.params["rate"], [1.256095, 2.663404], rtol=1e-4)


@pytest.mark.parametrize("accelerate", [True, False])
def test_the_default_rule_ends_near_the_maximum_where_em_crawls(accelerate):
    x = two_groups(1.6, n=500, seed=3)
    result = run_em(normals(x), arrays(w=[0.5, 0.5], mu=[-0.5, 2], v=[1, 1]), accelerate=accelerate)

    def loss(theta):
        densities = stats.norm.pdf(x[:, None], theta[1:3], np.exp(theta[3:] / 2))
        return -np.log(densities @ special.expit([theta[0], -theta[0]])).sum()

    w, mu, v = result.params.values()
    best = optimize.minimize(loss, [special.logit(w[0]), *mu, *np.log(v)])
    assert result.converged and -best.fun - result.loglik < 0.01


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_plateau_beside_a_saddle_is_not_convergence(accelerate):
    x = two_groups(5)
    start = arrays(w=[0.5, 0.5], mu=x.mean() + np.array([-0.05, 0.05]), v=[x.var()] * 2)
    result = run_em(normals(x), start, accelerate=accelerate)
    np.testing.assert_allclose(result.params["mu"], [0, 5], atol=0.2)


@pytest.mark.parametrize("offset", [0.03, 0.01])
def test_a_saddle_does_not_stop_a_fit_of_many_rows(offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000) + 5 * (np.arange(40_000) % 2)
    start = arrays(w=[0.5, 0.5], mu=x.mean() + np.array([-offset, offset]), v=[x.var()] * 2)
    np.testing.assert_allclose(np.sort(run_em(normals(x), start).params["mu"]), [0, 5], atol=0.1)


def test_a_weight_comes_back_from_next_to_zero():
    result = run_em(poissons(), arrays(w=[1e-80, 1], rate=[0.5, 2]))
    assert result.loglik == pytest.approx(-1989.94586, abs=1e-4)


def test_plain_em_waits_for_a_weight_that_is_growing_unseen():
    start = arrays(w=[1e-12, 1], rate=[0.5, 2])
    assert run_em(poissons(), start, accelerate=False).loglik == pytest.approx(-1989.94586, abs=0.01)


def test_a_zero_stays_zero():
    result = run_em(poissons(), arrays(w=[0.3, 0, 0.7], rate=[1, 2, 2.5]))
    assert (result.params["w"][1], result.params["rate"][1], result.outcome) == (0, 2, "converged")


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_acceleration_does_not_depend_on_units(scale, origin):
    x, start = two_groups(2.5), arrays(w=[0.5, 0.5], mu=[-1, 1], v=[2, 2])
    moved = {"w": start["w"], "mu": origin + scale * start["mu"], "v": scale**2 * start["v"]}
    here = run_em(normals(x), start, max_iter=8, tol=0)
    there = run_em(normals(origin + scale * x), moved, max_iter=8, tol=0)
    np.testing.assert_allclose(np.add(there.history, len(x) * np.log(scale)), here.history, atol=0.01)


def test_the_first_leap_does_not_depend_on_the_origin():
    x, start = two_groups(2.5), arrays(w=[0.5, 0.5], mu=[-1, 1], v=[2, 2])
    here = run_em(normals(x), start, max_iter=3, tol=0)
    there = run_em(normals(x + 1e8), start | {"mu": start["mu"] + 1e8}, max_iter=3, tol=0)
    assert there.loglik == pytest.approx(here.loglik, abs=1e-4)


@pytest.mark.parametrize("stop", ["loglik", "params", "q"])
def test_each_rule_stops_at_its_first_small_change(stop):
    problem, path = poissons(), [POISSON_START]
    result = run_em(
        problem, path[0], tol=1e-4, stop=stop, accelerate=False, observer=lambda _, p, __: path.append(p)
    )

    def change(old, new):
        shares, before = problem.e_step(old)
        return {
            "loglik": (problem.e_step(new)[1] - before) / DAYS.sum(),
            "params": np.linalg.norm([new[name] - old[name] for name in old]),
            "q": problem.q_value(shares, new) - problem.q_value(shares, old),
        }[stop]

    assert result.converged and change(*path[-2:]) < 1e-4 <= change(*path[-3:-1])


def test_tol_zero_runs_on_past_the_maximum():
    result = run_em(normals(two_groups(9)), arrays(w=[0.5, 0.5], mu=[0, 9], v=[1, 1]), max_iter=40, tol=0)
    assert (result.n_iter, result.outcome) == (40, "cap")


def test_noise_in_the_objective_ends_in_convergence():
    problem, rng = poissons(), np.random.default_rng(0)
    noisy = replace(problem, log_prior=lambda _: 1e-7 * rng.normal())
    result = run_em(noisy, POISSON_START, tol=1e-18)
    assert result.converged and result.n_iter < 100 and np.all(np.diff(result.history) >= 0)


def test_a_wrong_update_is_a_fall():
    result = run_em(replace(poissons(), m_step=lambda _, p: {**p, "rate": 3 * p["rate"]}), POISSON_START)
    assert (result.outcome, result.n_iter) == ("fell", 0)


@pytest.mark.parametrize("tie", [0.0, 0.1, 1e6 / 3])
def test_a_variance_on_tied_rows_collapses(tie):
    x = tie + np.concatenate([np.zeros(7), two_groups(3)])
    assert run_em(normals(x), arrays(w=[0.1, 0.9], mu=[tie, tie], v=[1e-8, 4])).outcome == "collapsed"


def test_tight_clusters_are_no_collapse():
    x = 1e-3 * two_groups(1e9)
    result = run_em(normals(x), arrays(w=[0.5, 0.5], mu=[1, 999_999], v=[4, 4]))
    assert result.converged
    np.testing.assert_allclose(result.params["v"], [x[x < 1].var(), x[x > 1].var()], rtol=1e-6)


def test_a_variance_whose_maximum_is_zero_converges():
    y = 0.8 * np.random.default_rng(0).normal(size=200)  # y ~ Normal(u, 1) with u ~ Normal(0, v)

    def e_step(p):
        shrink = p["v"] / (1 + p["v"])
        return np.mean((shrink * y) ** 2) + shrink, stats.norm.logpdf(y, 0, np.sqrt(1 + p["v"])).sum()

    def q_value(square, p):
        return -len(y) / 2 * (np.log(p["v"]) + square / p["v"])

    problem = Problem(
        e_step, lambda square, _: {"v": square}, q_value, lambda _: 0.0, {"v": POSITIVE}, {}, len(y)
    )
    result = run_em(problem, arrays(v=1))
    assert result.converged and result.n_passes < 150
    assert result.loglik == pytest.approx(stats.norm.logpdf(y).sum(), abs=1e-3)


@pytest.mark.parametrize(
    ("prior", "outcome"), [(1e200, "collapsed"), (-1e200, "invalid"), (np.nan, "invalid")]
)
def test_a_start_with_no_finite_objective(prior, outcome):
    assert run_em(replace(poissons(), log_prior=lambda _: prior), POISSON_START).outcome == outcome


def test_ctrl_c_keeps_the_best_fit_so_far():
    def interrupt(iteration, *_):
        if iteration == 3:
            raise KeyboardInterrupt

    result = run_em(poissons(), POISSON_START, observer=interrupt)
    assert (result.outcome, result.n_iter) == ("interrupted", 3)
    assert result.loglik == poissons().e_step(result.params)[1]
