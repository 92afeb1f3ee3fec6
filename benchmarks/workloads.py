"""Simulated data, with a start for every parameter, for the models that other packages also fit."""

from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass
class Workload:
    spec: str
    x: np.ndarray
    init: dict
    lengths: np.ndarray | None = None
    iterations: int = 10


def simplex(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 5.0), shape[:-1])


def sticky(rng, K):
    return 0.85 * np.eye(K) + 0.15 * simplex(rng, K, K)


def states_of(rng, K, rows):
    """A chain that keeps its state for ten steps on average."""
    return np.repeat(rng.integers(K, size=rows), rng.geometric(0.1, rows))[:rows]


def gmm(n, d, K, spec, iterations=10):
    rng = np.random.default_rng(1)
    means = rng.normal(0, 3 / d**0.25, (K, d))
    x = means[rng.integers(K, size=n)] + rng.normal(size=(n, d))
    init = {"w": simplex(rng, K), "mu": means + rng.normal(0, 0.3, (K, d))}
    variances = np.full((K, d), 1.5)
    init |= {"Sigma": variances[..., None] * np.eye(d)} if spec == "gmm" else {"sigma2": variances}
    if spec == "gmm_1d":
        x, init = x[:, 0].copy(), {name: value.reshape(K) for name, value in init.items()}
    return Workload(spec, x, init, iterations=iterations)


def poisson_mixture(n, K):
    rng = np.random.default_rng(2)
    rates = 2.0 * 3 ** np.arange(K)
    x = rng.poisson(rates[rng.integers(K, size=n)]).astype(float)
    return Workload("poisson_mixture", x, {"w": simplex(rng, K), "rate": 1.2 * rates}, iterations=20)


def latent_class(n, d, K):
    rng = np.random.default_rng(3)
    theta = rng.uniform(0.1, 0.9, (K, d))
    x = (rng.random((n, d)) < theta[rng.integers(K, size=n)]).astype(float)
    return Workload("latent_class", x, {"w": simplex(rng, K), "theta": 0.7 * theta + 0.15}, iterations=20)


def gaussian_hmm(T, K):
    rng = np.random.default_rng(4)
    means = 2.5 * np.arange(K)[:, None]
    x = means[states_of(rng, K, T)] + rng.normal(size=(T, 1))
    init = {"start": simplex(rng, K), "A": sticky(rng, K)}
    init |= {"mu": means + 0.3, "Sigma": np.full((K, 1, 1), 1.5)}
    return Workload("hmm_gaussian", x, init)


def categorical_hmm(count, length, K, V):
    rng = np.random.default_rng(5)
    lengths = rng.integers(length // 2, 3 * length // 2, count)
    emissions = rng.dirichlet(np.full(V, 0.5), K)
    x = (rng.random((lengths.sum(), 1)) > emissions.cumsum(1)[states_of(rng, K, lengths.sum()), :-1]).sum(1)
    init = {"start": simplex(rng, K), "A": sticky(rng, K), "B": (emissions + simplex(rng, K, V)) / 2}
    return Workload("hmm_categorical", x, init, lengths)


def gmm_hmm(count, length, d, K, M):
    rng = np.random.default_rng(6)
    lengths = rng.integers(length // 2, 3 * length // 2, count)
    rows, means = lengths.sum(), rng.normal(0, 1.5, (K, M, d))
    x = means[states_of(rng, K, rows), rng.integers(M, size=rows)] + rng.normal(size=(rows, d))
    init = {"start": simplex(rng, K), "A": sticky(rng, K), "w": simplex(rng, K, M)}
    init |= {"mu": means + rng.normal(0, 0.3, means.shape), "sigma2": np.full(means.shape, 1.5)}
    return Workload("gmm_hmm", x, init, lengths)


WORKLOADS = {
    "GMM, n=1e6, d=1, K=3": partial(gmm, 1_000_000, 1, 3, "gmm_1d"),
    "diagonal GMM, n=2e5, d=16, K=16": partial(gmm, 200_000, 16, 16, "gmm_diag"),
    "full GMM, n=2e5, d=8, K=8": partial(gmm, 200_000, 8, 8, "gmm"),
    "full GMM, n=5e4, d=64, K=16": partial(gmm, 50_000, 64, 16, "gmm", 4),
    "Poisson mixture, n=1e6, K=3": partial(poisson_mixture, 1_000_000, 3),
    "latent class, n=1e5, d=20, K=5": partial(latent_class, 100_000, 20, 5),
    "Gaussian HMM, T=1e6, K=2": partial(gaussian_hmm, 1_000_000, 2),
    "Gaussian HMM, T=1e6, K=4": partial(gaussian_hmm, 1_000_000, 4),
    "categorical HMM, 1,000 x 200, K=16, V=32": partial(categorical_hmm, 1000, 200, 16, 32),
    "GMM-HMM, 200 x 300, d=13, K=5, M=4": partial(gmm_hmm, 200, 300, 13, 5, 4),
    "GMM, n=272, K=2": partial(gmm, 272, 2, 2, "gmm", 100),
}
