import numpy as np
import pytest

from symem.kernels import arrays as compiled
from symem.runtime import arrays as plain

pytestmark = pytest.mark.parametrize("module", [plain, compiled], ids=["numpy", "numba"])
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(7,), (7, 1), (1, 4), (131, 5), (70, 2, 3), (0, 3)])
@pytest.mark.parametrize("change", [np.asarray, np.asfortranarray, np.signbit])
def test_rows_last(module, shape, change):
    array = change(RNG.normal(size=shape))
    moved = module.rows_last(array)
    np.testing.assert_array_equal(moved, np.moveaxis(array, 0, -1), strict=True)
    assert moved.flags.c_contiguous


@pytest.mark.parametrize("index", [2, [3.0, 0.0], [[-1, 1], [9, 2]], []])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_clips(module, index, axis):
    array = RNG.normal(size=(4, 4, 4)).T
    expected = np.take(array, np.clip(index, 0, 3).astype(int), axis)
    np.testing.assert_array_equal(module.take(array, index, axis), expected, strict=True)


def test_sums_by_place(module):
    values, places = RNG.normal(size=(50, 3)).T, RNG.integers(6, size=50)
    np.testing.assert_allclose(module.sums_by_place(values, places, 7), values @ np.eye(7)[places])
