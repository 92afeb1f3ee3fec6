"""The compiled solver against the runtime's, which is tested against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.kernels import gaussian as compiled
from symem.runtime.gaussian import gaussian as plain

RNG = np.random.default_rng(0)


def problem(size, precision_batch, linear_batch):
    """Rows come in runs with the same gaps. Some have none, and some have nothing else."""
    root = RNG.normal(size=(size, size + 3, *precision_batch))
    free = np.repeat(RNG.random((size, 10)) < np.linspace(0, 1, 10), [2, 1, 1, 5, 1, 3, 1, 1, 4, 1], axis=1)
    known = np.where(free, np.nan, RNG.normal(size=free.shape))
    known = known.reshape(size, *(1,) * (len(linear_batch) - 1), -1)
    return np.einsum("ac...,bc...->ab...", root, root), RNG.normal(size=(size, *linear_batch)), known


@pytest.mark.parametrize("sizes", [[2], [2, 3], [14]])
@pytest.mark.parametrize(
    "batches", [((1,), (1,)), ((4, 1), (4, 1)), ((1, 1), (5, 20)), ((3, 1, 1), (1, 3, 1))], ids=str
)
def test_same_moments(sizes, batches):
    arguments = *problem(sum(sizes), *batches), plain.part_slices(sizes)
    found, expected = compiled.PatternGaussian(*arguments), plain.PatternGaussian(*arguments)
    assert_allclose(*np.broadcast_arrays(found.correction, expected.correction), atol=1e-12)
    weights = RNG.random(found.correction.shape), RNG.random(20)
    for p in range(len(sizes)):
        assert_allclose(found.mean[p], expected.mean[p], atol=1e-12, strict=True)
        assert_allclose(*np.broadcast_arrays(found.variance(p), expected.variance(p)), atol=1e-12)
        assert_array_equal(found.covariance(0, p), expected.covariance(0, p))
        for weight in weights:
            both = [posterior.weighted_covariance(0, p, weight) for posterior in (found, expected)]
            assert_allclose(*both, atol=1e-12, strict=True)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_do_not_matter(unit):
    precision, linear, known = problem(9, (2, 1), (2, 1))
    usual = compiled.PatternGaussian(precision, linear, known, [slice(9)])
    scaled = compiled.PatternGaussian(precision / unit**2, linear / unit, known * unit, [slice(9)])
    assert_allclose(scaled.mean[0] / unit, usual.mean[0], atol=1e-12)
    assert_allclose(scaled.correction - np.isnan(known).sum(0) * np.log(unit), usual.correction, atol=1e-11)


def test_only_an_indefinite_precision_gives_nan():
    precision = np.eye(2)[..., None, None] * np.array([[1.0], [-1.0], [0.0], [np.nan], [2.0]])
    known = np.array([[[np.nan, 1.0]], [[np.nan, np.nan]]])
    posterior = compiled.PatternGaussian(precision, np.ones((2, 1, 1)), known, [slice(2)])
    assert_array_equal(np.isnan(posterior.correction).T, [[False, True, True, True, False]] * 2)
