"""Default fits of models with very many rates."""

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import poisson

import symem
from symem.fitting.clustering import MOST_POINTS, thorough_kmeans
from symem.runtime.domains.sparse_simplex import BoundRows
from symem.runtime.em.momentum import Momentum
from symem.runtime.layout import Domain
from tests.bundled import bundled_model

MIXTURE = """
size K = 3
data x[n, d]: category(V)
latent z[n]: category(K)
param w: simplex(K)
param phi[K]: simplex(V)
for j in range(n):
    z[j] ~ Categorical(w)
    for i in range(d):
        x[j, i] ~ Categorical(phi[z[j]])
"""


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
    assert any("The maximum may be" in note for note in fit.notes)


@pytest.mark.parametrize("is_held", [True, False])
def test_rates_that_are_held_or_that_no_row_reaches_do_not_count(is_held):
    rng, words = np.random.default_rng(0), 100_000
    phi = np.zeros((3, words))
    phi[:, :6] = rng.dirichlet(np.full(6, 4), 3)
    x = rng.choice(6, (300, 4), p=phi[:, :6].mean(0))

    def fit(size):
        given = {"init": {"w": np.full(3, 1 / 3)}, "fixed": {"phi": phi[:, :size]}}
        given = given if is_held else {"init": given["init"] | given["fixed"]}
        return symem.parse(MIXTURE).fit({"x": x}, sizes={"V": size}, backend="numpy", **given)

    assert fit(words).loglik == pytest.approx(fit(6).loglik, abs=0.01)


def test_variances_beside_as_many_means_are_not_many_rates():
    assert not bundled_model("gmm_diag").fitter.many_rates({"K": 10, "d": 10**5}, {})
    assert bundled_model("nmf").fitter.many_rates({"K": 10, "n": 1000, "m": 1000}, {})


def test_a_checkpoint_with_rates_of_zero_is_resumed(tmp_path):
    x = np.random.default_rng(0).poisson(3, (8, 6)) * (np.arange(8) != 3)[:, None]
    first, again = (
        bundled_model("nmf").fit({"x": x}, checkpoint=tmp_path / "c", restarts=1) for _ in range(2)
    )
    assert not first.params["W"][3].any() and (again.params["W"] == first.params["W"]).all()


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
