"""Mixtures that no package has, against a hand-written likelihood under `scipy.optimize.minimize`."""

from functools import partial

import numpy as np
from scipy import optimize, special
from timing import chosen, interleaved, peak_megabytes, print_table

import symem

ROWS, K, COVARIATES = 100_000, 2, 3
SPEC = """
size   K = 2
data   x[n, d]: real
data   y[n]: {domain}
latent z[n]: category(K)
param  w: simplex(K)
param  a[K], b[K, d]: real

for j in range(n):
    z[j] ~ Categorical(w)
    y[j] ~ {family}({link}(a[z[j]] + x[j] @ b[z[j]]))
"""


def poisson(y, predictor):
    """The log density less its constant, and its derivative by the linear predictor."""
    mean = np.exp(predictor)
    return y * predictor - mean, y - mean


def logistic(y, predictor):
    return y * predictor - np.logaddexp(0, predictor), y - special.expit(predictor)


FAMILIES = {
    "Poisson regressions": (poisson, 0.4, {"domain": "count", "family": "Poisson", "link": "exp"}),
    "logistic regressions": (logistic, 2.0, {"domain": "binary", "family": "Bernoulli", "link": "sigmoid"}),
}


def simulated(density, slope):
    rng = np.random.default_rng(7)
    a, b = np.linspace(0, 1.5, K), slope * rng.normal(size=(K, COVARIATES))
    x, z = rng.normal(size=(ROWS, COVARIATES)), rng.integers(K, size=ROWS)
    predictor = a[z] + (x * b[z]).sum(1)
    y = rng.poisson(np.exp(predictor)) if density is poisson else rng.random(ROWS) < special.expit(predictor)
    init = {"w": np.full(K, 1 / K), "a": a + 0.3 * rng.normal(size=K), "b": 0.5 * b}
    return {"x": x, "y": y.astype(float)}, init


def by_hand(density, data, init, with_gradient):
    """The greatest log-likelihood that the default method, BFGS, finds."""
    design, y = np.vstack([np.ones(ROWS), data["x"].T]), data["y"]

    def objective(point):
        log_w = special.log_softmax(np.append(0, point[: K - 1]))
        score, slope = density(y, point[K - 1 :].reshape(K, -1) @ design)
        score += log_w[:, None]
        peak = score.max(0)
        joint = np.exp(score - peak)
        total = joint.sum(0)
        value = -(peak + np.log(total)).mean()
        if not with_gradient:
            return value
        joint /= total
        return value, -np.append((joint.mean(1) - np.exp(log_w))[1:], (joint * slope) @ design.T / ROWS)

    start = np.append(np.zeros(K - 1), np.column_stack([init["a"], init["b"]]))
    return -ROWS * optimize.minimize(objective, start, jac=with_gradient).fun - special.gammaln(y + 1).sum()


def measure(density, slope, words):
    data, init = simulated(density, slope)
    calls = {given: partial(by_hand, density, data, init, given) for given in (False, True)}
    calls["symem"] = partial(symem.parse(SPEC.format(**words)).fit, data, init=init)
    times, results = interleaved(calls, 2)
    gain = results["symem"].loglik - max(results[False], results[True])
    ratios = [f"{times[given]:.2f} ({times[given] / times['symem']:.1f}×)" for given in (False, True)]
    return [times["symem"], *ratios, f"{gain:+.3f}", peak_megabytes(calls["symem"])]


def main(words):
    headers = ["mixture of", "symem s", "SciPy s", "with a gradient", "gain in loglik", "peak MB"]
    print_table(headers, [[name, *measure(*family)] for name, family in chosen(FAMILIES, words).items()])
