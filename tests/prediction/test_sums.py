"""Models with a sum inside a logarithm, after the fit. The oracles hold every pair."""

import tracemalloc
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats

import symem
from symem.fitting.memory import MemoryLimit
from tests.bundled import bundled_model

RNG = np.random.default_rng(0)
THETA = np.array([0.1, 0.2, 0.3, 0.4])
ALIGNMENTS = pd.DataFrame(
    [(f"r{r:02}", f"t{t}", RNG.uniform(0.1, 1)) for r in range(40) for t in RNG.permutation(4)[: 1 + r % 3]],
    columns=["read", "transcript", "chance"],
).sample(frac=1, random_state=0)
EXCITEMENT = {"mu": np.array([0.1, 0.3]), "alpha": np.array([[0.2, 0.6], [0.4, 0.1]]), "beta": 0.7}
EVENTS = {"t": RNG.permutation(120)[:50] / 2 + 1, "kind": RNG.integers(0, 2, 50), "horizon": 70}


@cache
def reads():
    return bundled_model("rna_seq").fit(ALIGNMENTS, init={"theta": THETA}, max_iter=0)


def test_each_read_is_shared_among_its_alignments(tmp_path):
    weights = THETA[ALIGNMENTS.transcript.str[1].astype(int)] * ALIGNMENTS.chance
    by_read = weights.groupby(ALIGNMENTS.read)
    reads().save(tmp_path / "fit.json")
    table = symem.load_fit(tmp_path / "fit.json").annotate(ALIGNMENTS)
    assert_allclose(table.i_prob, weights / by_read.transform("sum"))
    assert_allclose(table.group_loglik, np.log(by_read.transform("sum")))
    assert_array_equal(ALIGNMENTS.index[reads().predict()], by_read.idxmax())
    assert_allclose(reads().posterior("i").sum(1), np.ones(40))
    assert_allclose(reads().score_samples(), np.log(by_read.sum()))
    assert reads().bic == pytest.approx(3 * np.log(40) - 2 * np.log(by_read.sum()).sum())


def test_a_bootstrap_resamples_whole_reads():
    """A read has one transcript here, so theta is a proportion of 200, however many rows repeat it."""
    frame = pd.DataFrame({"read": np.arange(600) // 3, "transcript": np.arange(600) // 300, "chance": 1.0})
    errors = bundled_model("rna_seq").fit(frame, restarts=1).bootstrap(60).stderr["theta"]
    assert_allclose(errors, np.sqrt(0.25 / 200), rtol=0.25)


def test_an_event_has_a_parent_or_comes_from_the_background():
    fit = bundled_model("hawkes").fit(EVENTS, init=EXCITEMENT, max_iter=0)
    (mu, alpha, beta), kind = EXCITEMENT.values(), EVENTS["kind"]
    lag = EVENTS["t"][:, None] - EVENTS["t"]
    caused = (lag > 0) * (lag < 10) * alpha[kind, kind[:, None]] * beta * np.exp(-beta * lag)
    rate = mu[kind] + caused.sum(1)
    parents = np.where(caused.max(1) >= mu[kind], caused.argmax(1), -1)
    assert_allclose(fit.posterior("j").toarray(), caused / rate[:, None])
    assert_allclose(fit.posterior("term")[:, 0], mu[kind] / rate)
    assert_array_equal(fit.predict(), parents)
    table = fit.annotate()
    assert_array_equal(table.j.fillna(-1), parents)
    assert_allclose(table.excited, caused.sum(1))
    with pytest.raises(symem.SymemError, match="(?s)no posterior of 'exited'.*excited"):
        fit.predict(name="exited")
    with pytest.raises(symem.SymemError, match="sequences would not keep them apart"):
        fit.model.fit(EVENTS, lengths=[25, 25])


def test_a_product_with_a_sparse_matrix_is_such_a_sum():
    model = symem.parse(
        "data L[n, M]: nonnegative\ndata c[n]: count\nparam theta: simplex(M)\n"
        "for r in range(n):\n    factor c[r] * log(0.9 * (L[r] @ theta) + 0.1)\n"
    )
    L = RNG.random((30, 4)) * (RNG.random((30, 4)) < 0.5)
    fit = model.fit({"L": sparse.csr_array(L), "c": np.arange(30)}, init={"theta": THETA}, max_iter=0)
    assert_allclose(fit.posterior("source").toarray(), 0.9 * L * THETA / (0.9 * L @ THETA + 0.1)[:, None])


def test_a_let_comes_back_in_the_order_of_the_input():
    model = symem.parse(
        "data y[T]: real\nparam a: real\n"
        "for t in range(1, T):\n    let mean = a * y[t - 1] + t\n    y[t] ~ Normal(mean, var=1)\n"
    )
    fit = model.fit({"y": [1.0, 2, 3, 4, 5]}, sequence=[*"ababa"], fixed={"a": 10})
    assert_allclose(fit.predict(name="mean"), [np.nan, np.nan, 11, 21, 32])


def test_new_rows_of_a_factorisation_get_their_own_weights():
    H, x = np.array([[3, 1, 0, 2, 0], [0.5, 2, 4, 1, 0]]), RNG.poisson(5, (9, 5)) * [1, 1, 1, 1, 0]
    fit = bundled_model("nmf").fit({"x": x[:6]}, init={"W": 1, "H": H + 1e-300}, max_iter=0)
    assert_allclose(fit.predict(), np.ones((6, 2)) @ H, atol=1e-200)

    def loss(w, row):
        return -stats.poisson.logpmf(row[:4], w @ H[:, :4]).sum()

    best = [optimize.minimize(loss, [1, 1], (row,), bounds=[(1e-9, None)] * 2) for row in x[6:]]
    with pytest.warns(UserWarning, match="new rows, so their 'W' is estimated"):
        table = fit.annotate({"x": sparse.csr_array(x[6:])})
    assert_allclose(table[["W_0", "W_1"]], [each.x for each in best], atol=0.01)
    assert_allclose(table.loglik, [-each.fun for each in best], atol=0.01)
    with pytest.warns(UserWarning, match="each keeps the fit's 'W'"):
        assert fit.score({"x": x[3:]}) == pytest.approx(sum(-loss(np.ones(2), row) for row in x[3:]))


@pytest.mark.filterwarnings("error")
def test_as_many_rows_as_the_fit_are_recognised_or_doubted(tmp_path):
    rng = np.random.default_rng(1)
    W, H = rng.uniform(1, 3, (8, 2)), rng.uniform(1, 3, (2, 6))
    x, is_held_out = rng.poisson(W @ H), rng.random((8, 6)) < 0.3
    seen, held_out = np.where(is_held_out, np.nan, x), np.where(is_held_out, x, np.nan)
    fit = bundled_model("nmf").fit(seen, init={"W": W, "H": H}, max_iter=0)
    fit.save(tmp_path / "fit.json")
    saved, cells = symem.load_fit(tmp_path / "fit.json"), stats.poisson.logpmf(x, W @ H)
    assert fit.score(x) == pytest.approx(cells.sum())
    assert (
        fit.score(held_out) == saved.score(held_out, rows="same") == pytest.approx(cells[is_held_out].sum())
    )
    assert saved.score(seen) == pytest.approx(cells[~is_held_out].sum())
    for each, data in [(fit, x[::-1]), (saved, seen[::-1]), (saved, sparse.csr_array(x)), (saved, held_out)]:
        with pytest.warns(UserWarning, match='may be other rows.*rows="new".*rows="same"'):
            assert_allclose(each.predict(data, "W"), W)
    alone = bundled_model("nmf").fit(x[::-1], fixed={"H": H}, init={"W": 1})
    assert saved.score(x[::-1], rows="new") == pytest.approx(alone.loglik, abs=0.01)
    for rows, cause in [
        ("same", "has 3 rows, so they are not the same as the fit's 8"),
        ("old", "cannot be"),
    ]:
        with pytest.raises(symem.SymemError, match=cause):
            fit.score(x[:3], rows=rows)


def test_a_document_with_no_words_alone_is_as_it_is_among_others():
    fit = bundled_model("lda").fit(sparse.csr_array(RNG.poisson(1, (12, 6))), restarts=1, max_iter=3)
    among = fit.posterior("theta", sparse.csr_array(np.diag([1, 0, 0, 0, 0, 0])[:2])).means[1:]
    assert_allclose(fit.posterior("theta", sparse.csr_array((1, 6))).means, among)


def assert_at_quantiles(residuals, values, oracle):
    """Each lies at random within its step of the distribution function."""
    below, is_seen = oracle.cdf(values - 1), ~np.isnan(values)
    parts = np.where(
        below < 0.5, stats.norm.cdf(residuals) - below, oracle.sf(values - 1) - stats.norm.sf(residuals)
    )
    shares = (parts / oracle.pmf(values))[is_seen]
    assert_array_equal(np.isnan(residuals), ~is_seen)
    assert shares.min() > -1e-6 and shares.max() < 1 + 1e-6
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


def test_each_cell_of_a_factorisation_has_a_residual():
    rng = np.random.default_rng(2)
    W, H = rng.gamma(1, 1, (40, 2)), rng.gamma(1, 1, (2, 12)) * np.geomspace(0.1, 300, 12)
    x = np.where(rng.random((40, 12)) < 0.1, np.nan, rng.poisson(W @ H))
    x[0, 0], x[1, -1] = 25, np.round(W[1] @ H[:, -1] / 2)
    fit = bundled_model("nmf").fit(x, init={"W": W, "H": H}, max_iter=0)
    assert_at_quantiles(fit.residuals(), x, stats.poisson(W @ H))
    Q, F = rng.dirichlet([1, 1], 40), rng.uniform(0.01, 0.99, (2, 12))
    g = rng.binomial(2, Q @ F)
    fit = bundled_model("admixture").fit(sparse.csr_array(g), init={"Q": Q, "F": F}, max_iter=0)
    assert_at_quantiles(fit.residuals(), g, stats.binom(2, Q @ F))
    assert_allclose(fit.predict(), 2 * Q @ F)


def test_rows_with_parameters_of_their_own_may_be_continuous_or_binary():
    model = symem.parse(
        "data x[n, m]: positive\ndata y[n, m]: binary\nparam a[n]: positive\nfor i in range(n):\n"
        "    x[i] ~ Exponential(rate=a[i])\n    y[i] ~ Bernoulli(a[i] / (1 + a[i]))\n"
    )
    a, x, y = np.linspace(1, 3, 30)[:, None], RNG.exponential(size=(30, 4)), RNG.integers(0, 2, (30, 4))
    fit = model.fit({"x": x, "y": y}, init={"a": a[:, 0]}, max_iter=0)
    assert_allclose(fit.residuals("x"), stats.norm.isf(np.exp(-a * x)), atol=1e-6)
    assert_at_quantiles(fit.residuals("y"), y, stats.bernoulli(a / (1 + a)))


def test_residuals_imputations_and_pictures_ask_whose_rows_they_are():
    H, levels = np.array([[1.0, 2, 3, 4]]) * 100, np.arange(1.0, 7)[:, None]
    x = 1.0 * np.random.default_rng(3).poisson(levels @ H)
    fit = bundled_model("nmf").fit(x, sizes={"K": 1}, fixed={"H": H}, init={"W": 1})
    other = x[::-1].copy()
    for ask in (fit.residuals, partial(fit.impute, 1), partial(fit.plot, "residuals")):
        with pytest.warns(UserWarning, match="may be other rows"):
            ask(data=other)
    assert np.abs(fit.residuals(data=other, rows="same")).max() > 20
    assert np.abs(fit.residuals(data=other, rows="new")).max() < 4
    points = fit.plot("residuals", other[:5], rows="new").axes[0].collections[-1].get_offsets()
    assert len(points) == 5 and np.abs(points).max() < 4
    other[0, 0] = np.nan
    drawn = [each.x_0[0] for each in fit.impute(100, data=other[:2], rows="new")]
    mean = other[0, 1:].sum() / 9
    assert np.mean(drawn) == pytest.approx(mean, abs=8)
    assert np.var(drawn) == pytest.approx(mean * (1 + 1 / 9), rel=0.4)
    with pytest.raises(symem.SymemError, match="no standard errors"):
        fit.predict(x, rows="new", interval=0.9)


OWN_COUNT = """
distribution Shifted(x: count | mean: positive):
    support x >= 1
    let rate = mean / 2
    logdensity (x - 1)*log(rate) - rate - lgamma(x)
    mean {}
data y[n]: count
data t[n]: positive
param mean: positive
for j in range(n):
    y[j] ~ Shifted(mean * t[j])
"""


def test_a_stated_mean_is_checked_against_the_density():
    data = {"y": np.ones(1000), "t": np.linspace(1, 5, 1000)}
    fit = symem.parse(OWN_COUNT.format("1 + rate")).fit(data, fixed={"mean": 2})
    assert_allclose(fit.predict(), 1 + data["t"], rtol=1e-14)
    assert "predictor" not in vars(fit.model)
    for wrong in ("1 + rate**2", "1 + rate if rate < 4.999 else 1", "x"):
        model = symem.parse(OWN_COUNT.format(wrong))
        vars(model)["fitter"] = fit.model.fitter  # which spares a derivation
        with pytest.raises(symem.SpecError, match="where the density of Shifted has the mean"):
            replace(fit, model=model).predict()


def test_a_large_sparse_matrix_is_scored_in_little_memory_and_not_predicted(monkeypatch):
    x = sparse.random_array((6000, 5000), density=1e-4, rng=0, format="csr").ceil()
    W, H = RNG.random((6000, 2)), RNG.random((2, 5000)) / 1e4
    fit = bundled_model("nmf").fit(x, init={"W": W, "H": H}, max_iter=0)
    rows, columns = x.nonzero()
    tracemalloc.start()
    scores, peak = fit.score_samples(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000 * 5000 / 4
    assert_allclose(scores, np.bincount(rows, np.log(np.vecdot(W[rows], H.T[columns])), 6000) - W @ H.sum(1))
    monkeypatch.setattr("symem.simulation.design.memory_limit", lambda: MemoryLimit(10**8, "it has", ""))
    for ask in (fit.predict, fit.residuals):
        with pytest.raises(symem.SymemError, match=r"(?s)30,000,000 values.*x\[:1000\].*fit.params"):
            ask()
