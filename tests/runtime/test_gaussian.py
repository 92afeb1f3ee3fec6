"""The Gaussian nodes against dense linear algebra, one element of the batch at a time."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.runtime.gaussian.gaussian import gaussian, part_slices
from symem.runtime.gaussian.gaussian_chain import GaussianChain

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def dense_posterior(precision, linear, known):
    free = np.isnan(known)
    mean, covariance = np.nan_to_num(known), np.zeros(precision.shape)
    block = precision[np.ix_(free, free)]
    covariance[np.ix_(free, free)] = np.linalg.inv(block)
    mean = mean + covariance @ (linear - precision @ mean)
    return mean, covariance, -np.linalg.slogdet(block / (2 * np.pi))[1] / 2


def random_precision(rng, size, batch):
    root = rng.normal(size=(size, size + 3, *batch))
    return np.einsum("ac...,bc...->ab...", root, root)


def with_gaps(rng, shape, share=0.4):
    return np.where(rng.random(shape) < share, np.nan, rng.normal(size=shape))


def split(precision, linear, sizes):
    parts = part_slices(sizes)
    precision.flags.writeable = linear.flags.writeable = False
    return [[precision[p, q] for q in parts[: i + 1]] for i, p in enumerate(parts)], [
        linear[p] for p in parts
    ]


def assert_moments(posterior, sizes, mean, covariance, weight):
    parts = part_slices(sizes)
    for p, rows in enumerate(parts):
        variance = np.einsum("aa...->a...", covariance)[rows]
        assert_allclose(posterior.mean[p], mean[rows], atol=1e-10)
        assert_allclose(np.broadcast_to(posterior.variance(p), variance.shape), variance, atol=1e-10)
        for q, columns in enumerate(parts):
            block = covariance[rows, columns]
            assert_allclose(np.broadcast_to(posterior.covariance(p, q), block.shape), block, atol=1e-10)
            if weight.ndim:
                assert_allclose(
                    posterior.weighted_covariance(p, q, weight), (block * weight).sum(-1), atol=1e-10
                )


@pytest.mark.parametrize("sizes", [[1], [3], [2, 1, 3], [9, 5]])
@pytest.mark.parametrize(
    ("precision_batch", "linear_batch", "known_batch"),
    [
        ((), (), None),
        ((), (), ()),
        ((1,), (7,), None),
        ((7,), (7,), (7,)),
        ((1,), (1,), (30,)),
        ((3, 1), (3, 9), None),
        ((3, 1), (3, 1), (1, 30)),
        ((1, 1), (3, 30), (1, 30)),
        ((3, 1), (1, 5), (3, 5)),
        ((2, 1, 1), (1, 3, 1), (1, 1, 12)),
    ],
)
def test_gaussian_matches_dense_algebra(sizes, precision_batch, linear_batch, known_batch):
    rng, size = np.random.default_rng(0), sum(sizes)
    batch = np.broadcast_shapes(precision_batch, linear_batch, known_batch or ())
    precision, linear = random_precision(rng, size, precision_batch), rng.normal(size=(size, *linear_batch))
    known, given = np.full((size, *batch), np.nan), None
    if known_batch is not None:
        known = with_gaps(rng, (size, *known_batch))
        given = [known[part] for part in part_slices(sizes)]
        if len(sizes) == 3:
            given[1][:], given[1] = np.nan, None
    posterior = gaussian(*split(precision, linear, sizes), given)

    mean, covariance, correction = np.empty((size, *batch)), np.empty((size, size, *batch)), np.empty(batch)
    inputs = [
        np.broadcast_to(x, y.shape) for x, y in [(precision, covariance), (linear, mean), (known, mean)]
    ]
    for at in np.ndindex(batch):
        mean[..., *at], covariance[..., *at], correction[at] = dense_posterior(*(x[..., *at] for x in inputs))
    assert_moments(posterior, sizes, mean, covariance, rng.random(batch) * np.ones(batch))
    assert_allclose(np.broadcast_to(posterior.correction, batch), correction, atol=1e-10)
    is_known = ~np.isnan(inputs[2])
    assert_array_equal(np.concatenate(posterior.mean)[is_known], inputs[2][is_known])


@pytest.mark.parametrize("rows", [1, 4])
def test_precision_may_vanish_on_known_cells(rows):
    known = np.arange(rows, dtype=float)[None]
    posterior = gaussian(
        [[np.full((1, 1, 1), 4.0)], [np.ones((1, 1, 1)), None]], [np.ones((1, 1))] * 2, [None, known]
    )
    assert_allclose(posterior.mean[0], (1 - known) / 4)
    assert_allclose(posterior.correction, np.log(2 * np.pi / 4) / 2)


@pytest.mark.parametrize("size", [1, 3, 14])
def test_only_an_indefinite_precision_gives_nan(size):
    precision = np.eye(size)[..., None] * np.array([1.0, -1.0, 0.0, np.nan])
    posterior = gaussian([[precision]], [np.ones((size, 1))])
    assert_array_equal(np.isnan(posterior.correction), [False, True, True, True])


def test_patterns_never_hold_a_matrix_for_each_row():
    rng, size, rows = np.random.default_rng(1), 60, 2000
    precision, known = random_precision(rng, size, (1,)), with_gaps(rng, (size, rows), 0.05)
    tracemalloc.start()
    posterior = gaussian([[precision]], [np.ones((size, 1))], [known])
    posterior.weighted_covariance(0, 0, np.ones(rows)), posterior.variance(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows * size**2 / 4


CHAINS = {
    "scalar": ([1, 1], (None, 0)),
    "lag first": ([3, 3], (1, None)),
    "second order": ([2, 4], (None, 0)),
    "seasonal": ([1, 4], (None, 0)),
    "local parts": ([3, 2, 2, 1], (None, None, 1, None)),
    "two states": ([1, 2, 2, 3, 2], (None, None, 1, 0, None)),
    "large": ([7, 7], (None, 0)),
    "no memory": ([2, 1], (None, None)),
}


def chain_selectors(sizes, lagged, position):
    """(T, stacked parts, all cells): picks each step's parts out of the current cells of every step."""
    current = [p for p, source in enumerate(lagged) if source is None]
    places = dict(zip(current, part_slices([sizes[p] for p in current]), strict=True))
    steps = len(position)
    select = np.zeros((steps, sum(sizes), steps, places[current[-1]].stop))
    for t in range(steps):
        for p, part in enumerate(part_slices(sizes)):
            q = p if lagged[p] is None else lagged[p]
            for lag, first in enumerate(range(part.start, part.stop, sizes[q]), start=q != p):
                if lag <= position[t]:
                    select[t, first : first + sizes[q], t - lag, places[q]] = np.eye(sizes[q])
    return select.reshape(steps, sum(sizes), -1), current


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("lengths", [[1], [2], [11], [5, 1, 2, 8]])
@pytest.mark.parametrize("gaps", [False, True])
def test_chain_matches_dense_algebra(name, lengths, gaps):
    rng, (sizes, lagged) = np.random.default_rng(2), CHAINS[name]
    position = np.concatenate([np.arange(length) for length in lengths])
    size, steps = sum(sizes), len(position)
    select, current = chain_selectors(sizes, lagged, position)
    reached = select.any(axis=2).T[:, None]
    precision = random_precision(rng, size, (2, 1)) * reached * reached[:, None]
    linear = rng.normal(size=(size, 1, steps)) * reached
    known = [
        with_gaps(rng, (n, 1, steps), 0.6 if gaps else 1) if p in current else None
        for p, n in enumerate(sizes)
    ]
    posterior = GaussianChain(*split(precision, linear, sizes), known if gaps else None, lagged, position)
    cells = np.concatenate([known[p] for p in current])[:, 0].T

    def oracle(k, start, stop):
        chosen = select[start:stop, :, start * cells.shape[1] : stop * cells.shape[1]]
        matrix = sum(s.T @ precision[:, :, k, start + t] @ s for t, s in enumerate(chosen))
        vector = np.einsum("tac,at->c", chosen, linear[:, 0, start:stop])
        mean, covariance, correction = dense_posterior(matrix, vector, cells[start:stop].ravel())
        return (chosen @ mean).T, (chosen @ covariance @ chosen.swapaxes(1, 2)).transpose(1, 2, 0), correction

    mean, covariance, _ = zip(*(oracle(k, 0, steps) for k in range(2)), strict=True)
    assert_moments(posterior, sizes, np.stack(mean, -2), np.stack(covariance, -2), rng.random((2, steps)))
    for run in part_slices(lengths):
        assert posterior.correction[1, run].sum() == pytest.approx(
            oracle(1, run.start, run.stop)[2], abs=1e-10
        )
    means, variances = posterior.filtered
    for t in range(steps):
        mean, covariance, _ = oracle(1, t - position[t], t + 1)
        for i, p in enumerate(current):
            part = part_slices(sizes)[p]
            assert_allclose(means[i][:, 1, t], mean[part, -1], atol=1e-10)
            assert_allclose(variances[i][:, 1, t], np.diag(covariance[..., -1])[part], atol=1e-10)


def local_level(y, q, r, start):
    """The posterior of a random walk seen in noise, and its log-likelihood as f(mean) + correction."""
    later = np.arange(len(y)) > 0
    step = np.where(later, 1 / q, 0.0)[None, None]
    own = step + 1 / r + ~later
    linear = [(y / r + ~later * start)[None], np.zeros((1, 1))]
    posterior = GaussianChain([[own], [-step, step]], linear, None, (None, 0), np.arange(len(y)))
    x = posterior.mean[0][0]
    terms = [(y - x, r), (np.diff(x), q), (x[:1] - start, 1.0)]
    at_mean = sum(-(e**2 / v + np.log(2 * np.pi * v)).sum() / 2 for e, v in terms)
    return posterior, at_mean + posterior.correction.sum()


@pytest.mark.parametrize(
    ("q", "r", "offset"), [(1, 1, 0), (1e-8, 1, 0), (1, 1e-8, 0), (1, 1, 1e8), (1e-8, 1, 1e2)]
)
def test_chain_keeps_the_likelihood_of_a_covariance_filter(q, r, offset):
    rng = np.random.default_rng(3)
    y = offset + np.cumsum(rng.normal(size=1000)) * q**0.5 + rng.normal(size=1000) * r**0.5
    posterior, loglik = local_level(y, q, r, offset)
    mean, variance, expected = 0.0, 1.0, 0.0
    for value in y - offset:
        total = variance + r
        expected -= ((value - mean) ** 2 / total + np.log(2 * np.pi * total)) / 2
        mean, variance = mean + variance / total * (value - mean), variance * r / total + q
    assert loglik == pytest.approx(expected, rel=1e-10)
    assert posterior.mean[0][0, -1] - offset == pytest.approx(
        mean, abs=1e-3 * posterior.variance(0)[0, -1] ** 0.5
    )


def test_indefinite_chain_gives_nan():
    posterior, loglik = local_level(np.ones(5), -0.1, 1.0, 0.0)
    assert np.isnan(loglik)
    assert np.isnan(posterior.correction).all()
