import numpy as np
import pytest

from symem.kernels import squares as compiled
from symem.runtime import arrays as plain

RNG = np.random.default_rng(0)
pytestmark = [
    pytest.mark.parametrize("module", [plain, compiled], ids=["numpy", "numba"]),
    pytest.mark.parametrize(("size", "rows"), [(1, 1), (5, 17), (6, 192), (7, 401), (130, 3)]),
    pytest.mark.parametrize(("batch", "shared"), [((), ()), ((3,), ()), ((2, 3), (2, 1))]),
]


def vectors(batch, size, rows):
    """Not contiguous, and not writable."""
    values = RNG.normal(size=(size, *batch, rows))
    values.flags.writeable = False
    return np.moveaxis(values, 0, -2)


def test_quadratic_form(module, size, rows, batch, shared):
    matrix, vector = RNG.normal(size=(*shared, size, size)), vectors(batch, size, rows)
    expected = np.einsum("...ab,...aj,...bj->...j", matrix, vector, vector)
    np.testing.assert_allclose(module.quadratic_form(matrix, vector), expected, atol=1e-10, strict=True)


def test_weighted_products(module, size, rows, batch, shared):
    weight, vector = RNG.random((*shared, rows)), vectors(batch, size, rows)
    vector = np.where(np.arange(size)[:, None] == 3, np.nan, vector)
    expected = np.einsum("...j,...aj,...bj->...ab", weight, vector, vector)
    np.testing.assert_allclose(module.weighted_products(weight, vector), expected, atol=1e-10, strict=True)
