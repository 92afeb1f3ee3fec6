"""Variational EM against scikit-learn, in CPU seconds.

LDA: a default fit against 50 batch iterations, on 5,000 documents of 100 tokens from 5,000 words. The
distance is the mean total variation from each true topic to the one matched with it.
The Bayesian mixture: one iteration, on 100,000 rows.
"""

import time
import warnings

import numpy as np
from scipy import optimize, sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.mixture import BayesianGaussianMixture
from timing import chosen, interleaved, print_table, timed

import symem

DOCUMENTS, LENGTH, WORDS, ROWS = 5000, 100, 5000, 100_000


def corpus(topics, seed=0):
    rng = np.random.default_rng(seed)
    phi = rng.dirichlet(np.full(WORDS, 0.05), topics)
    shares = rng.dirichlet(np.full(topics, 0.1), DOCUMENTS)
    counts = sparse.coo_array(np.array([rng.multinomial(LENGTH, each @ phi) for each in shares]))
    return phi, counts


def distance(truth, found):
    gaps = np.array([np.abs(found / found.sum(1, keepdims=True) - topic).sum(1) / 2 for topic in truth])
    return float(gaps[optimize.linear_sum_assignment(gaps)].mean())


def topics(count):
    (phi, counts), model = corpus(count), symem.load("lda")
    tokens = {"doc": np.repeat(counts.row, counts.data), "word": np.repeat(counts.col, counts.data)}
    ours, fit = timed(lambda: model.fit(tokens, sizes={"K": count, "V": WORDS}), time.process_time)
    peer = LatentDirichletAllocation(count, learning_method="batch", max_iter=50, random_state=0)
    theirs, _ = timed(lambda: peer.fit(counts.tocsr()), time.process_time)
    return ours, theirs, theirs / ours, distance(phi, fit.params["phi"]), distance(phi, peer.components_)


def mixture(columns, count, iterations=20):
    rng, model = np.random.default_rng(0), symem.load("gmm_bayesian")
    x = 2 * rng.normal(size=(count, columns))[rng.integers(count, size=ROWS)] + rng.normal(
        size=(ROWS, columns)
    )

    def ours(steps):
        return model.fit(x, sizes={"K": count}, restarts=1, max_iter=steps, tol=0, accelerate=False)

    def theirs(steps):
        options = {"tol": 0, "init_params": "random_from_data", "random_state": 0}
        return BayesianGaussianMixture(n_components=count, max_iter=steps, **options).fit(x)

    calls = {
        (fit, steps): lambda fit=fit, steps=steps: fit(steps)
        for fit, most in ((ours, 10 * iterations), (theirs, iterations))
        for steps in (2, 2 + most)
    }
    with warnings.catch_warnings(action="ignore"):
        short, long, their_short, their_long = interleaved(calls, 2, time.process_time)[0].values()
    each = (long - short) / (10 * iterations), (their_long - their_short) / iterations
    return *each, each[1] / each[0], "", ""


def main(words):
    rows = {f"LDA, {count} topics": lambda count=count: topics(count) for count in (15, 50)}
    for shape in ((2, 5), (10, 10)):
        rows["Bayesian mixture, d = {}, K = {}".format(*shape)] = lambda shape=shape: mixture(*shape)
    headers = ["", "symem", "scikit-learn", "ratio", "symem's distance", "scikit-learn's"]
    print_table(headers, [[name, *row()] for name, row in chosen(rows, words).items()])
