"""Default fits of models with 10,000 or more rates."""

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import poisson

from symem.fitting.clustering import MOST_POINTS, thorough_kmeans
from symem.runtime.domains.sparse_simplex import BoundRows
from symem.runtime.em.momentum import Momentum
from symem.runtime.layout import Domain
from tests.bundled import bundled_model


def test_a_creeping_fit_ends_early_above_far_more_plain_iterations_and_says_so():
    rng, pixels = np.random.default_rng(0), 10_000
    A = sparse.diags_array(
        [0.1, 0.2, 0.4, 0.2, 0.1], offsets=range(-2, 3), shape=(pixels, pixels), format="csr"
    )
    y = rng.poisson(A @ rng.gamma(0.5, 200, pixels))
    fit, light = bundled_model("deblurring").fit({"y": y, "A": A}, backend="numpy"), np.full(pixels, 100.0)
    for _ in range(1000):
        light *= A.T @ (y / (A @ light + 1e-300)) / A.sum(0)
    assert fit.converged and fit.n_passes < 400 and (np.diff(fit.history) >= 0).all()
    assert fit.loglik == pytest.approx(poisson.logpmf(y, A @ fit.params["light"]).sum(), rel=1e-12)
    assert fit.loglik > poisson.logpmf(y, A @ light).sum()
    assert any("ended short of the maximum" in note for note in fit.notes)


@pytest.mark.parametrize(
    "domain",
    [
        Domain("positive"),
        Domain("probability"),
        Domain("simplex"),
        BoundRows("sparse_simplex", starts=np.array([0, 2000])),
    ],
    ids=lambda domain: domain.kind,
)
def test_momentum_stays_in_the_domain_and_keeps_zeros(domain):
    steps, mixer = np.random.default_rng(0).dirichlet(np.full(2000, 0.1), 2), Momentum({"p": domain}, {})
    steps[:, :5] = 0
    leap = [mixer.propose({}, {"p": step}, None) for step in steps][-1]["p"]
    assert (leap[:5] == 0).all() and ((leap > 0) == (steps[1] > 0)).all() and (leap <= 1).all()
    assert "simplex" not in domain.kind or leap.sum() == pytest.approx(1)
    grew = steps[1] > steps[0]
    assert (leap / (steps[1] + 1e-300))[grew].mean() > 1.2 * (leap / (steps[1] + 1e-300))[~grew].mean()


def test_k_means_on_more_points_than_place_the_centres():
    rng = np.random.default_rng(0)
    truth = rng.integers(40, size=3 * MOST_POINTS)
    labels = thorough_kmeans(rng.normal(10 * truth, 0.1)[:, None], 40, rng)
    assert len(np.unique(40 * truth + labels)) == 40
    assert len(np.unique(labels)) == 40
