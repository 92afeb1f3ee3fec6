"""Missing cells, censoring and truncation under other latents, against likelihoods written by hand."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.engine.harness import assert_fit_is_maximum, module_of

RNG = np.random.default_rng(12)
STATES = np.arange(120) // 15 % 2
POINTS = RNG.normal(size=(120, 3)) @ np.triu(np.ones((3, 3))) / 1.5 + 3.0 * STATES[:, None]
GAPPY = np.where(RNG.random(POINTS.shape) < 0.2, np.nan, POINTS)
VALUES = POINTS[:, 0]
NORMALS = {"mu": [[0] * 3, [2] * 3], "S": [np.eye(3)] * 2}
VECTORS = """
size K
data x[n, d]: real
latent z[n]: category(K)
param w: simplex(K)
param mu[K, d]: real
param S[K]: covariance(d)
for j in range(n):
    x[j] ~ MvNormal(mu[z[j]], S[z[j]])
"""


def marginal_scores(mu, S):
    """Of the cells that are seen: (rows, components)."""
    scores, seen = np.zeros((len(GAPPY), len(mu))), ~np.isnan(GAPPY)
    for cells in np.unique(seen[seen.any(1)], axis=0):
        rows = (seen == cells).all(1)
        for k in range(len(mu)):
            law = stats.multivariate_normal(mu[k, cells], S[k][np.ix_(cells, cells)])
            scores[rows, k] = law.logpdf(GAPPY[np.ix_(rows, cells)])
    return scores


def test_missing_cells_in_a_mixture():
    text = VECTORS + "    z[j] ~ Categorical(w)"
    params = assert_fit_is_maximum(
        text,
        {"x": GAPPY},
        NORMALS | {"w": [0.5, 0.5]},
        lambda w, mu, S: special.logsumexp(np.log(w) + marginal_scores(mu, S), 1).sum(),
    )
    found = module_of(text).posteriors(module_of(text).prepare({"x": GAPPY}, params), params)
    row = np.flatnonzero((np.isnan(GAPPY) == [True, False, False]).all(1))[0]
    w, mu, S = params["w"], params["mu"], params["S"]
    shares = special.softmax(np.log(w) + marginal_scores(mu, S)[row])
    slopes = np.linalg.solve(S[:, 1:, 1:], S[:, 1:, :1])[..., 0]
    means = mu[:, 0] + (slopes * (GAPPY[row, 1:] - mu[:, 1:])).sum(1)
    spreads = S[:, 0, 0] - (slopes * S[:, 0, 1:]).sum(1) + (means - shares @ means) ** 2
    assert_allclose(found["means"]["x"][row], [shares @ means, *GAPPY[row, 1:]])
    assert_allclose(found["variances"]["x"][row], [shares @ spreads, 0, 0], atol=1e-12)


def forward(w, A, scores):
    alpha, loglik = w, 0.0
    for emitted in np.exp(scores):
        loglik += np.log(alpha @ emitted)
        alpha = alpha * emitted / (alpha @ emitted) @ A
    return loglik


CHAIN = """param A[K]: simplex(K)
z[0] ~ Categorical(w)
for t in range(1, n):
    z[t] ~ Categorical(A[z[t-1]])
"""
MOVES = {"w": [0.5, 0.5], "A": [[0.8, 0.2], [0.2, 0.8]]}


def test_missing_cells_in_an_hmm():
    assert_fit_is_maximum(
        VECTORS + CHAIN,
        {"x": GAPPY},
        NORMALS | MOVES,
        lambda w, A, mu, S: forward(w, A, marginal_scores(mu, S)),
    )


def test_a_detection_limit_in_an_hmm():
    text = """size K
data y[n]: real
latent z[n]: category(K)
latent x[n]: real
param w: simplex(K)
param mu[K]: real
param s[K]: positive
for t in range(n):
    x[t] ~ Normal(mu[z[t]], sd=s[z[t]])
    if y[t] > 0:
        observe x[t] == y[t]
    else:
        observe x[t] <= 0
"""
    y = np.maximum(VALUES, 0)[:, None]

    def loglik(w, A, mu, s):
        return forward(w, A, np.where(y > 0, stats.norm.logpdf(y, mu, s), stats.norm.logcdf(0, mu, s)))

    assert_fit_is_maximum(text + CHAIN, {"y": y[:, 0]}, MOVES | {"mu": [0, 2], "s": [1, 1]}, loglik)


def test_a_cure_model():
    text = """
        data t[n], x[n]: real
        data died[n]: binary
        latent cured[n]: binary
        latent life[n]: positive
        param a, b: real
        param shape, scale: positive
        for j in range(n):
            cured[j] ~ Bernoulli(sigmoid(a + b * x[j]))
            if cured[j]:
                observe not died[j]
            else:
                life[j] ~ Weibull(shape, scale)
                if died[j]:
                    observe life[j] == t[j]
                else:
                    observe life[j] > t[j]
    """
    rng = np.random.default_rng(1)
    life, end = np.where(rng.random(120) < 0.4, np.inf, 2 * rng.weibull(1.5, 120)), rng.uniform(1, 9, 120)
    t, died = np.minimum(life, end), life < end

    def loglik(a, b, shape, scale):
        cured, law = special.expit(a + b * VALUES), stats.weibull_min(shape, scale=scale)
        return np.log(np.where(died, (1 - cured) * law.pdf(t), cured + (1 - cured) * law.sf(t))).sum()

    data = {"t": t, "x": VALUES, "died": died}
    assert_fit_is_maximum(text, data, {"a": 0, "b": 0, "shape": 1, "scale": 1}, loglik, 1e-8)


def test_a_truncated_mixture_draws_its_latent_again():
    text = """
        size K
        data x[n], low[n]: real
        latent z[n]: category(K)
        param w: simplex(K)
        param mu[K]: real
        param s: positive
        for j in range(n):
            z[j] ~ Categorical(w)
            x[j] ~ Normal(mu[z[j]], sd=s) given low[j] < x[j] <= 3.5
    """
    low = np.linspace(-1.5, -0.3, 120)
    x, low = np.array([VALUES, low])[:, (low < VALUES) & (VALUES <= 3.5)]

    def loglik(w, mu, s):
        law = stats.norm(mu, s)
        return np.log(law.pdf(x[:, None]) @ w / ((law.cdf(3.5) - law.cdf(low[:, None])) @ w)).sum()

    assert_fit_is_maximum(text, {"x": x, "low": low}, {"w": [0.5, 0.5], "mu": [0, 2], "s": 1}, loglik)


def test_truncated_counts_with_a_gamma_rate():
    text = """
        data y[n]: count
        latent u[n]: positive
        param a, b: positive
        for j in range(n):
            u[j] ~ Gamma(a, rate=b)
            y[j] ~ Poisson(u[j]) given y[j] > 0
    """
    y = np.random.default_rng(2).negative_binomial(3, 0.45, 150)
    y = y[y > 0]

    def loglik(a, b):
        law = stats.nbinom(a, b / (1 + b))
        return (law.logpmf(y) - law.logsf(0)).sum()

    assert_fit_is_maximum(text, {"y": y}, {"a": 2, "b": 1}, loglik, 1e-8)


def test_animals_that_no_visit_caught():
    text = """
        data caught[n, d]: binary
        param p[d]: probability
        for j in range(n):
            caught[j] ~ Bernoulli(p) given sum(caught[j, i] for i in range(d)) > 0
    """
    caught = (POINTS > 1)[(POINTS > 1).any(1)]
    assert_fit_is_maximum(
        text,
        {"caught": caught},
        {"p": [0.5] * 3},
        lambda p: (stats.bernoulli.logpmf(caught, p).sum(1) - np.log(1 - np.prod(1 - p))).sum(),
    )


def test_a_selection_model_with_correlated_errors():
    text = """
        data y[n]: real
        data chosen[n]: binary
        latent u[n]: real
        param a, b, mu: real
        param v: positive
        for j in range(n):
            y[j] ~ Normal(mu, var=v)
            u[j] ~ Normal(a + b * y[j], var=1)
            if chosen[j]:
                observe u[j] > 0
            else:
                observe u[j] <= 0
    """
    chosen = POINTS[:, 1] > 0.5
    y = np.where(np.arange(120) % 4 | chosen, VALUES, np.nan)

    def loglik(a, b, mu, v):
        seen = stats.norm.logpdf(y, mu, v**0.5) + special.log_ndtr((2 * chosen - 1) * (a + b * y))
        return np.where(np.isnan(y), special.log_ndtr(-(a + b * mu) / np.sqrt(1 + b * b * v)), seen).sum()

    assert_fit_is_maximum(text, {"y": y, "chosen": chosen}, {"a": 0, "b": 0.1, "mu": 0, "v": 1}, loglik, 1e-7)
