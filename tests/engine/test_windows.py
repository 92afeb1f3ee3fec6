"""What holds two steps of a chain is computed a window at a time. Where the windows end changes nothing."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from symem.backends.bundling import standalone
from symem.backends.loading import load_module
from tests.engine import properties
from tests.engine.harness import module_of, source_of
from tests.engine.spec_table import THOROUGH, read_specs
from tests.engine.test_random_specs import sample_of

CHAINS = read_specs("chains")
VARYING = [
    "Hamilton's model",
    "second order",
    "copying along a map",
    "two classes of a sequence, and a stream beside the chain",
    "a switch that decides whether to jump",
    "two chains apart, each with a covariate",
    "seen moves with a covariate",
    "emissions on the arcs",
]
ON_THE_ARCS = """
size   K
data   x[n]: real
latent z[n]: category(K)
latent u[n]: {domain}
param  start, A[K]: simplex(K)
param  mu[K], nu[K]: real
param  s: positive
z[0] ~ Categorical(start)
u[0] ~ {prior}
for t in range(1, n):
    z[t] ~ Categorical(A[z[t-1]])
    let m = mu[z[t]] + nu[z[t-1]]
    u[t] ~ {prior}
    {emission}
"""
# Each has a latent that hangs on two steps, and the density that integrating it out gives.
INTEGRATED = {
    "gaussian": (
        ("real", "Normal(0, var=1)", "x[t] ~ Normal(m + u[t], var=s)"),
        lambda x, m, s: stats.norm.pdf(x, m, np.sqrt(1 + s)),
    ),
    "gamma": (
        ("positive", "Gamma(2, rate=2)", "x[t] ~ Normal(m, var=s / u[t])"),
        lambda x, m, s: stats.t.pdf(x, 4, m, np.sqrt(s)),
    ),
    "quadrature": (
        ("real", "Normal(0, var=1)", "x[t] ~ StudentT(5, m + u[t], s)"),
        lambda x, m, s: stats.t.pdf(x - GRID, 5, m[..., None], s) @ stats.norm.pdf(GRID) * 0.02,
    ),
}
GRID = np.arange(-9, 9, 0.02)


def in_small_windows(text, elements):
    """The module, with nothing kept from one pass over the windows to the next."""
    module = load_module(standalone(source_of(text)))
    module.WINDOW_ELEMENTS, module.SAVED_ELEMENTS, module.NARROW_ROW, module.KEPT_PAIRS = elements, 0, 0, 0
    return module


def assert_windows_do_not_matter(text, sample):
    cut = replace(sample, module=in_small_windows(text, 30))
    properties.assert_same_step(sample, cut, cut.blocks(), "small windows")
    for kind in ("smoothed", "filtered", "path"):
        wanted, found = (s.module.posteriors(s.blocks(), s.params, kind) for s in (sample, cut))
        assert_allclose(found["loglik"], wanted["loglik"], 1e-9)
        for topic in ("probabilities", "means", "variances", "path"):
            for name, values in wanted[topic].items():
                assert_allclose(found[topic][name], values, 1e-7, 1e-9, err_msg=f"{kind} {topic} of {name}")


@pytest.mark.parametrize("name", [name for name in VARYING if name in CHAINS])
def test_windows_do_not_matter(name):
    rng = np.random.default_rng(2)
    sample = sample_of(CHAINS[name], rng, [3, 17, 1, 6])
    if "Hamilton" not in name:
        sample = properties.with_gaps(sample, rng, share=0.1)
    assert_windows_do_not_matter(
        CHAINS[name], replace(sample, weights=np.repeat([2, 1, 3, 0.5], sample.lengths))
    )


@pytest.mark.parametrize("kind", INTEGRATED if THOROUGH else ["gamma"])
def test_a_continuous_latent_on_two_steps(kind):
    (domain, prior, emission), density = INTEGRATED[kind]
    text, rng = ON_THE_ARCS.format(domain=domain, prior=prior, emission=emission), np.random.default_rng(3)
    sample = sample_of(text, rng, [12])
    start, move, mu, nu, s = map(sample.params.get, ("start", "A", "mu", "nu", "s"))
    alpha = start
    for x in sample.data["x"][1:]:
        alpha = alpha @ (move * density(x, nu[:, None] + mu, s))
    assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], np.log(alpha.sum()), 1e-8)
    properties.assert_fisher_identity(sample, rng)
    assert_windows_do_not_matter(text, sample)


@pytest.mark.parametrize("name", ["copying along a map", *["second order"] * THOROUGH])
def test_memory_is_not_quadratic_in_the_states(name):
    states = 40 if "map" in name else 5
    module, peaks = in_small_windows(CHAINS[name], 30_000), []
    for rows in (300, 1500):
        sizes = {"K": states, "V": 3}
        sample = properties.random_sample(module_of(CHAINS[name]), sizes, np.random.default_rng(4), [rows])
        blocks = replace(sample, module=module).blocks()
        tracemalloc.start()
        module.q_gradient(module.e_step(blocks, sample.params)[0], sample.params)
        module.posteriors(blocks, sample.params, "path")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    numbers_a_row = (peaks[1] - peaks[0]) / 1200 / 8
    assert numbers_a_row < 12 * states
