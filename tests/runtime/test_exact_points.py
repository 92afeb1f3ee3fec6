import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma, gammaln, logsumexp, softmax

from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO
from symem.runtime.quadrature.exact_points import place_gamma_points, place_normal_points


@pytest.mark.parametrize("level", [0, -1e5])
@pytest.mark.parametrize("distance", [0, 3, 1e6])
@pytest.mark.parametrize("sds", [[1], [1e-9], [1e30], [2, 0.1, 1], [1e-20, 1e12], [1] * 12])
def test_the_integral_and_the_moments_are_exact(sds, distance, level):
    rng, sds, dim = np.random.default_rng(0), np.array(sds, float), len(sds)
    root = np.linalg.qr(rng.normal(size=(dim, dim)))[0] * rng.uniform(0.1, 2, (dim, 1))
    centres = distance * rng.normal(size=(dim, 1, 4))
    calls = []

    def whitened(nodes):
        return np.tensordot(root, nodes / sds[:, None, None] - centres, 1)

    def log_joint(nodes):
        calls.append(nodes)
        return level - 0.5 * (whitened(nodes) ** 2).sum(0)

    with np.errstate(all="ignore"):
        nodes, log_weights = place_normal_points(log_joint, (dim, 4))
    assert len(calls) < 20
    scores, white = log_joint(nodes) + log_weights, whitened(nodes)
    integral = level + dim / 2 * np.log(2 * np.pi) + np.log(sds).sum() - np.linalg.slogdet(root)[1]
    assert_allclose(logsumexp(scores, 0), integral, rtol=0, atol=2e-7)
    assert_allclose((softmax(scores, 0) * white).sum(1), 0, atol=2e-7)
    spread = np.einsum("sn,asn,bsn->nab", softmax(scores, 0), white, white)
    assert_allclose(spread, np.broadcast_to(np.eye(dim), spread.shape), atol=2e-7)


@pytest.mark.parametrize(("mean", "sd"), [(1e8, 1), (1.7e9, 0.3), (1e4, 1e-4), (3e-18, 1e-18), (0, 1e-25)])
def test_a_mean_that_is_far_away_or_tiny(mean, sd):
    def log_joint(nodes):
        return -90 - 0.5 * ((nodes[0] - mean) / sd) ** 2

    with np.errstate(all="ignore"):
        nodes, log_weights = place_normal_points(log_joint, (1, 1))
    found = logsumexp(log_joint(nodes) + log_weights)
    assert found == pytest.approx(np.log(np.sqrt(2 * np.pi) * sd) - 90, abs=2e-6)


def test_an_impossible_or_improper_element_spoils_no_other():
    def log_joint(nodes):
        return np.array([-0.5, -0.5, 0.5]) * nodes[0] ** 2 + [0, LOG_ZERO, 0]

    with np.errstate(all="ignore"):
        nodes, log_weights = place_normal_points(log_joint, (1, 3))
        totals = logsumexp(log_joint(nodes) + log_weights, 0)
    assert totals[0] == pytest.approx(0.5 * np.log(2 * np.pi), rel=1e-13)
    assert totals[1] < IMPOSSIBLE
    assert np.isnan(totals[2])


@pytest.mark.parametrize("rate", [1e-40, 0.3, 1e25])
@pytest.mark.parametrize("count", [0.05, 2.5, 1e4])
def test_two_points_have_the_means_of_a_gamma(count, rate):
    def log_joint(nodes):
        return (count - 1) * np.log(nodes[0]) - rate * nodes[0] + [7, LOG_ZERO]

    with np.errstate(all="ignore"):
        nodes, log_weights = place_gamma_points(log_joint, (1, 2))
    scores = log_joint(nodes) + log_weights
    totals, shares = logsumexp(scores, 0), softmax(scores[:, 0])
    assert totals[0] == pytest.approx(7 + gammaln(count) - count * np.log(rate), rel=1e-10)
    assert totals[1] < IMPOSSIBLE
    assert shares @ nodes[0, :, 0] == pytest.approx(count / rate, rel=1e-8)
    assert shares @ np.log(nodes[0, :, 0]) == pytest.approx(digamma(count) - np.log(rate), rel=1e-8)


@pytest.mark.parametrize("count", [0.4, 1.05, 7])
def test_two_points_have_the_variances_of_a_gamma(count):
    def log_joint(nodes):
        return (count - 1) * np.log(nodes[0]) - 3 * nodes[0]

    nodes, log_weights = place_gamma_points(log_joint, (1,), for_variances=True)
    shares, u = softmax(log_joint(nodes) + log_weights), nodes[0]
    assert [shares @ u, shares @ u**2] == pytest.approx([count / 3, count * (count + 1) / 9])
    assert shares @ (1 / u) == pytest.approx(3 / (count - 1)) if count > 1 else shares @ (1 / u) > 1e90
