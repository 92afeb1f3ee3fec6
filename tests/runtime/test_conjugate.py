"""The closed forms against high-precision arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from symem.runtime.layout import LOG_ZERO
from symem.runtime.quadrature.conjugate import (
    bounded_exponential,
    bounded_gaussian,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
STARTS = [-1e4, -40, -4.5, -3, -0.7, 0, 0.3, 2, 3.99, 4.01, 9, 40, 1e4]
WIDTHS = [1e-9, 1e-4, 0.02, 0.23, 0.26, 1, 1.5, 7, 1e3, inf]
INTERVALS = [(a, a + w) for a in STARTS for w in WIDTHS] + [(-inf, a) for a in [*STARTS, inf]]


@mp.workdps(120)
def truncated_normal(a, b):
    if a + b < 0:
        mean, variance, correction = truncated_normal(-b, -a)
        return -mean, variance, correction
    a, b = mp.mpf(max(a, -1e6)), mp.mpf(min(b, 1e6))
    mass = mp.ncdf(-a) - mp.ncdf(-b)
    mean = (mp.npdf(a) - mp.npdf(b)) / mass
    variance = 1 + (a * mp.npdf(a) - b * mp.npdf(b)) / mass - mean**2
    return float(mean), float(variance), float(mp.log(mass * mp.sqrt(2 * mp.pi)) + mean**2 / 2)


@pytest.mark.parametrize("sd", [1.0, 2.0**-60, 2.0**60])
def test_bounded_gaussian_in_tails_and_narrow_intervals(sd):
    lower, upper = np.array(INTERVALS).T
    mean, variance, correction = bounded_gaussian(sd**-2, 0.0, lower * sd, upper * sd)
    expected = np.array([truncated_normal(*bounds) for bounds in INTERVALS]).T
    assert_allclose(mean / sd, expected[0], rtol=1e-13, atol=1e-15)
    assert_allclose(variance / sd**2, expected[1], rtol=1e-11)
    assert_allclose(correction - np.log(sd), expected[2], atol=1e-12)


def test_bounded_gaussian_shifts_with_its_centre():
    mean, variance, correction = truncated_normal(-0.5, 2.0)
    assert_allclose(
        bounded_gaussian(0.25, 0.75, 2.0, 7.0), [3 + 2 * mean, 4 * variance, correction + np.log(2)]
    )


def test_known_impossible_and_invalid_values():
    lower, upper = np.array([2, 3, inf, 0]), np.array([2, 1, inf, inf])
    mean, variance, correction = bounded_gaussian(np.array([0, 1, 1, -1]), 1.0, lower, upper)
    assert_array_equal(correction, [0, LOG_ZERO, LOG_ZERO, nan])
    assert (mean[0], variance[0]) == (2, 0)
    assert np.isfinite([mean[:3], variance[:3]]).all()
    assert_array_equal(bounded_exponential(-3.0, lower, upper)[2], [6, LOG_ZERO, LOG_ZERO, nan])


def integrate(f, functions, points):
    total = mp.quad(lambda u: mp.exp(f(u)), points)
    means = [mp.quad(lambda u, g=g: g(u) * mp.exp(f(u)), points) / total for g in functions]
    return [float(x) for x in [*means, mp.log(total)]]


@pytest.mark.parametrize(
    ("rate", "lower", "upper"),
    [
        (2, 1, inf),
        (-2, -inf, 1),
        (0, 1, 4),
        (1e-9, 1, 4),
        (-0.3, 1, 4),
        (0.4, 1, 4),
        (-5, 1, 4),
        (3, 2, 2 + 1e-8),
    ],
)
def test_bounded_exponential(rate, lower, upper):
    with mp.workdps(40):
        edge = upper if rate < 0 else lower
        first, second, log_total = integrate(
            lambda u: -rate * u, [lambda u: u - edge, lambda u: (u - edge) ** 2], [lower, upper]
        )
    assert_allclose(
        bounded_exponential(rate, lower, upper), [edge + first, second - first**2, log_total], rtol=1e-12
    )
