"""A window whose place a latent chooses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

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
