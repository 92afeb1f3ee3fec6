import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.kernels import sliding as compiled
from symem.runtime import sliding as plain


@pytest.mark.parametrize("backend", [plain, compiled], ids=["numpy", "numba"])
@pytest.mark.parametrize("shift", [0, 2, -1, -14, 50, -50])
@pytest.mark.parametrize(("width", "starts", "size"), [(1, 9, 1), (3, 7, 4), (11, 20, 70)])
def test_against_a_table_of_all_windows(backend, shift, width, starts, size):
    rng, length, rows = np.random.default_rng(0), 9, 19
    codes, values = rng.integers(size, size=(length, rows)), rng.normal(size=(length, rows))
    table, weight = rng.normal(size=(2, width, size)), rng.random((2, starts, rows))
    is_at = (np.arange(starts)[:, None] + np.arange(width) + shift)[..., None] == np.arange(length)
    cells = np.einsum("pwl,ljc,lj->pwjc", is_at, np.eye(size)[codes], values)
    sums = backend.sliding_sums(table, codes, values, length, shift, (starts, rows))
    assert_allclose(sums, np.einsum("kwc,pwjc->kpj", table, cells), atol=1e-12)
    totals = backend.sliding_totals(weight, codes, values, length, shift, (width, size))
    assert_allclose(totals, np.einsum("kpj,pwjc->kwc", weight, cells), atol=1e-12)


@pytest.mark.parametrize("backend", [plain, compiled], ids=["numpy", "numba"])
def test_a_huge_value_in_a_window_leaves_the_rest_exact(backend):
    values = np.random.default_rng(0).integers(9, size=(5, 70)).astype(float)
    values[2] = -1e200
    first, end = np.array([0, 1, 2, 2]), np.array([5, 3, 3, 5])
    expected = [values[:low].sum(0) + values[high:].sum(0) for low, high in zip(first, end, strict=True)]
    assert_allclose(backend.before_and_after(values, first, end), expected, rtol=0)
