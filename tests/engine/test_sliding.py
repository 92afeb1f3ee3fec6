"""A window whose place a latent chooses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy import stats as distributions

from tests.engine.harness import module_of

MOTIF = """
size   W
size   P
data   x[n, L]: category(4)
latent s[n]: category(P)
param  background, motif[W]: simplex(4)
for j in range(n):
    s[j] ~ Categorical(1 / P)
    for i in range(L):
        if s[j] <= i < s[j] + W:
            x[j, i] ~ Categorical(motif[i - s[j]])
        else:
            x[j, i] ~ Categorical(background)
"""


@pytest.mark.parametrize(("length", "starts"), [(9, 7), (9, 9), (40_000, 39_999)])
def test_a_motif_search_is_the_sum_over_its_windows(length, starts):
    """The last windows may run off the end. In a long sequence, no table has every start and every place."""
    rng, module = np.random.default_rng(0), module_of(MOTIF)
    x = np.where(rng.random((2, length)) < 0.1, 4, rng.integers(0, 4, (2, length)))
    params = {"background": rng.dirichlet(np.full(4, 5)), "motif": rng.dirichlet(np.full(4, 5), 3)}
    stats, loglik = module.e_step({"x": np.where(x < 4, x, np.nan)}, params, sizes={"P": starts})
    letters = np.eye(5)[np.pad(x, [(0, 0), (0, 3)], constant_values=4)][..., :4]
    windows = np.stack([letters[:, w : w + starts] for w in range(3)], 2)
    odds = np.einsum("jpwc,wc->jp", windows, np.log(params["motif"] / params["background"]))
    rest = letters.sum((0, 1)) @ np.log(params["background"])
    assert_allclose(loglik, rest + special.logsumexp(odds, 1, 1 / starts).sum())
    inside = np.einsum("jp,jpwc->wc", special.softmax(odds, 1), windows)
    for name, counts in (("motif", inside), ("background", letters.sum((0, 1)) - inside.sum(0))):
        assert_allclose(module.m_step(stats, params)[name], counts / counts.sum(-1, keepdims=True))


SHAPES = """
size   W = 3
size   P
data   x[n, L]: real
latent s[n]: category(P)
latent m[n]: category(2)
param  mu[2, W], b: real
for j in range(n):
    s[j] ~ Categorical(1 / P)
    m[j] ~ Categorical(1 / 2)
    for i in range(L):
        if s[j] - 1 <= i < s[j] - 1 + W:
            x[j, i] ~ Normal(mu[m[j], i - s[j] + 1], sd=2)
        else:
            x[j, i] ~ Normal(b, sd=2)
"""


@pytest.mark.parametrize(("length", "offset"), [(6, 0), (6, 1e7), (20_000, 0)])
def test_a_mixture_of_shapes_that_run_off_both_ends(length, offset):
    rng, module = np.random.default_rng(1), module_of(SHAPES)
    x, mu = rng.normal(size=(2, length)), rng.normal(size=(2, 3))
    params = {"mu": mu + offset, "b": 0.5 + offset}
    stats, loglik = module.e_step({"x": x + offset}, params, sizes={"P": length})
    padded = np.pad(x, [(0, 0), (1, 1)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 1)[:, None]
    density = distributions.norm(0, 2).logpdf
    odds = np.nansum(density(windows - mu[:, None]) - density(windows - 0.5), -1)
    assert_allclose(loglik, density(x - 0.5).sum() + special.logsumexp(odds, (1, 2), 0.5 / length).sum())
    weights = special.softmax(odds, (1, 2))[..., None] * ~np.isnan(windows)
    means = np.nansum(weights * windows, (0, 2)) / weights.sum((0, 2))
    assert_allclose(module.m_step(stats, params)["mu"] - offset, means, atol=1e-7)
