"""One iteration with continuous latents: a dynamical system, and a mixture with missing cells."""

from functools import partial

import numpy as np
from pykalman import KalmanFilter
from timing import chosen, interleaved, peak_megabytes, print_table
from workloads import gmm

import symem

STEPS, STATES, SIGNALS = 10_000, 4, 5
ITERATIONS = 10


def iterate(spec, data, init):
    return partial(symem.load(spec).fit, data, init=init, max_iter=ITERATIONS, tol=0, accelerate=False)


def dynamical_system():
    """pykalman's first state has a covariance of its own, so the two are close but not the same."""
    rng = np.random.default_rng(8)
    A, C = 0.9 * np.linalg.qr(rng.normal(size=(STATES, STATES)))[0], rng.normal(size=(SIGNALS, STATES))
    init = {"A": A, "C": C, "Q": np.eye(STATES), "R": np.eye(SIGNALS)}
    y = symem.load("linear_dynamical_system").simulate(init, n=STEPS, seed=8)["y"]
    learnt = [
        "transition_matrices",
        "observation_matrices",
        "transition_covariance",
        "observation_covariance",
    ]

    def pykalman():
        KalmanFilter(*init.values(), em_vars=learnt).em(y, n_iter=1)

    return iterate("linear_dynamical_system", {"y": y}, init), "pykalman", pykalman, 1


def missing_cells():
    work = gmm(100_000, 8, 8, "gmm")
    holed = np.where(np.random.default_rng(9).random(work.x.shape) < 0.1, np.nan, work.x)
    complete = iterate("gmm", {"x": work.x}, work.init)
    return iterate("gmm", {"x": holed}, work.init), "complete data", complete, ITERATIONS


COMPARISONS = {
    "linear dynamical system, T=1e4, m=4, d=5": dynamical_system,
    "full GMM, n=1e5, d=8, K=8, 10% missing": missing_cells,
}


def measure(ours, name, other, iterations):
    times, _ = interleaved({"ours": ours, "other": other}, 2)
    own, others = 1000 * times["ours"] / ITERATIONS, 1000 * times["other"] / iterations
    ratio = f"{others / own:.1f}× faster" if own < others else f"{own / others:.1f}× slower"
    return [own, name, others, ratio, peak_megabytes(ours)]


def main(words):
    rows = [[name, *measure(*make())] for name, make in chosen(COMPARISONS, words).items()]
    print_table(["workload", "symem ms", "against", "ms", "ratio", "peak MB"], rows)
