import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from symem import kernels
from symem.runtime import table
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO


@pytest.fixture(params=["numpy", "numba"])
def normalise(request):
    with np.errstate(all="ignore"):
        yield table.normalise if request.param == "numpy" else kernels.replacements()["normalise"]


@pytest.mark.parametrize("shape", [(3,), (1, 5), (2, 0), (3, 1500), (4, 3, 7), (40, 513)])
@pytest.mark.parametrize("spread", [1e-3, 1, 300, 1e9])
def test_full_precision(normalise, shape, spread):
    score = spread * np.random.default_rng(0).normal(size=shape)
    posterior, log_total = normalise(score.copy())
    np.testing.assert_allclose(posterior, softmax(score, 0), rtol=4e-15, atol=1e-300, strict=True)
    np.testing.assert_allclose(log_total, logsumexp(score, 0), rtol=1e-15, atol=1e-15, strict=True)


def test_zeros_are_exact_and_nan_shows(normalise):
    columns = [[0, LOG_ZERO], [-np.inf, 5], [LOG_ZERO, 3 * LOG_ZERO], [-np.inf] * 2, [0, np.nan], [np.inf, 0]]
    posterior, log_total = normalise(np.array(columns).T)
    assert posterior[:, :2].tolist() == [[1, 0], [0, 1]]
    assert log_total[:2].tolist() == [0, 5]
    assert (log_total[2:4] <= IMPOSSIBLE).all()
    assert np.isfinite(posterior[:, 2:4]).all()
    assert np.isnan(log_total[4:]).all()


def test_works_in_place_only_where_it_may(normalise):
    owned, column = np.zeros((2, 3)), np.log([[1.0], [3.0]])
    assert np.shares_memory(normalise(owned)[0], owned)
    np.testing.assert_allclose(normalise(np.broadcast_to(column, (2, 3)))[0], [[0.25] * 3, [0.75] * 3])
    np.testing.assert_array_equal(column, np.log([[1.0], [3.0]]))
