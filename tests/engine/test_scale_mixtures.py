"""Forms that spare a search for nodes, against the densities that they integrate to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.engine import properties
from tests.engine.harness import module_of, source_of

ROBUST_FACTORS = """
data   x[n, d]: real
latent u[n]: positive
latent f[n, 2]: real
param  W[d, 2], mu[d]: real
param  noise[d], nu: positive
for j in range(n):
    u[j] ~ Gamma(nu / 2, rate=nu / 2)
    f[j] ~ Normal(0, var=1 / u[j])
    x[j] ~ MvNormal(mu + W @ f[j], diag(noise) / u[j])
"""
WEIBULL_MIXTURE = """
size   K
data   t[n]: positive
data   died[n]: binary
latent z[n]: category(K)
latent life[n]: positive
param  w: simplex(K)
param  shape[K], scale[K]: positive
for j in range(n):
    z[j] ~ Categorical(w)
    life[j] ~ Weibull(shape[z[j]], scale[z[j]])
    if died[j]:
        observe life[j] == t[j]
    else:
        observe life[j] > t[j]
"""


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_scale_over_normal_latents_gives_a_student_t(share):
    rng = np.random.default_rng(1)
    sample = properties.random_sample(module_of(ROBUST_FACTORS), {"d": 4}, rng, [30])
    sample = properties.with_gaps(sample, rng, share=share)
    sample.data["x"][0] = 1e7
    loadings, mean, noise, nu = map(sample.params.get, ("W", "mu", "noise", "nu"))
    spread, wanted = loadings @ loadings.T + np.diag(noise), []
    for row in sample.data["x"]:
        seen = ~np.isnan(row)
        density = seen.any() and stats.multivariate_t(mean[seen], spread[seen][:, seen], df=float(nu))
        wanted.append(density.logpdf(row[seen]) if density else 0.0)
    assert "= place_gamma_points(" in source_of(ROBUST_FACTORS)
    assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], sum(wanted), 1e-12)
    assert_allclose(sample.module.posteriors(sample.blocks(), sample.params)["loglik"], wanted, atol=1e-6)
    sample.data["x"][0] = 3
    properties.assert_fisher_identity(sample, rng)


def test_censored_powers_of_exponentials_in_a_mixture():
    rng = np.random.default_rng(2)
    sample = properties.random_sample(module_of(WEIBULL_MIXTURE), {"K": 3}, rng, [30])
    law = stats.weibull_min(sample.params["shape"], scale=sample.params["scale"])
    t, died = sample.data["t"][:, None], sample.data["died"][:, None]
    wanted = np.log(np.where(died, law.pdf(t), law.sf(t)) @ sample.params["w"]).sum()
    assert "= place_at_quantiles(" in source_of(WEIBULL_MIXTURE)
    assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], wanted, 1e-12)
    properties.assert_fisher_identity(sample, rng)
