import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from symem.kernels import features as compiled
from symem.runtime import features as plain
from symem.runtime.features import Products, Squares
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO


@pytest.fixture(params=[(plain, plain.stack_features), (compiled, compiled.Features)], ids=["numpy", "numba"])
def backend(request):
    with np.errstate(all="ignore"):
        yield request.param


@pytest.mark.parametrize("rows", [1, 5, 192, 401])
@pytest.mark.parametrize(("states", "cells"), [(1, 1), (2, 3), (5, 7), (3, 13), (1100, 2)])
@pytest.mark.parametrize("weighted", [False, True])
def test_against_written_out_features(backend, rows, states, cells, weighted):
    module, stack = backend
    rng = np.random.default_rng(rows)
    x, codes = rng.normal(size=(rows, cells)).T, rng.integers(3, size=(2, 2, rows))
    weights = rng.random(rows) if weighted else None
    features = stack(rows, x, 1, Products(x), Squares(x[0]), codes, 2.5, np.array([[3.0]]))
    pairs = [x[a] * x[b] for a in range(cells) for b in range(a, cells)]
    ones = np.ones(rows)
    expected = np.array([*x, ones, *pairs, x[0] ** 2, *codes.reshape(4, rows), 2.5 * ones, 3 * ones])
    coefficients = rng.normal(size=(states, len(expected))) / states
    score, weight = coefficients @ expected, weights if weighted else ones
    posterior = softmax(score, 0) * weight

    loglik, totals = module.softmax_totals(coefficients, features, weights)
    assert loglik == pytest.approx(logsumexp(score, 0) @ weight, rel=1e-13)
    np.testing.assert_allclose(totals, posterior @ expected.T, atol=1e-11)
    np.testing.assert_allclose(module.scores_of(coefficients[None], features), score[None], atol=1e-12)
    np.testing.assert_allclose(module.totals_of(posterior[None], features), totals[None], atol=1e-11)


def test_a_long_block_is_shared_among_threads():
    x = np.random.default_rng(0).normal(size=2 * compiled.SHARE_ROWS + 5)
    features, written = compiled.Features(len(x), 1, Squares(x), threads=2), np.array([x**0, x**2])
    score = compiled.scores_of(np.array([[1.0, 2.0]]), features)
    np.testing.assert_allclose(score[0], 1 + 2 * x**2)
    np.testing.assert_allclose(compiled.totals_of(score, features), score @ written.T)


@pytest.mark.parametrize("rows", [3, 200])
def test_zeros_are_exact_and_faults_show(backend, rows):
    module, stack = backend
    y = np.arange(rows) % 2.0
    features = stack(rows, 1 - y, y)

    def result(*coefficients):
        return module.softmax_totals(np.array(coefficients), features, None)

    loglik, totals = result([0, LOG_ZERO], [LOG_ZERO, 0], [LOG_ZERO, LOG_ZERO])
    assert loglik == 0
    assert totals.tolist() == [[rows - y.sum(), 0], [0, y.sum()], [0, 0]]
    assert result([0, 3 * LOG_ZERO], [0, 2 * LOG_ZERO])[0] < IMPOSSIBLE
    assert np.isnan(result([0, 0], [0, np.nan])[0])


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_features_are_looked_up_with_exact_zeros(weighted):
    rng = np.random.default_rng(0)
    x, weights = 1.0 * (rng.random((17, 50)) < 0.4), rng.random(50) if weighted else None
    x[3] = 0
    bits, written = compiled.stack_features(50, 1, 1 - x, x, threads=1), np.vstack([np.ones(50), 1 - x, x])
    assert isinstance(bits, compiled.Bits)
    coefficients = rng.normal(size=(9, 35))
    coefficients[0, 18 + 3] = coefficients[1, 18 + 4] = LOG_ZERO
    score, weight = coefficients @ written, weights if weighted else np.ones(50)
    loglik, totals = compiled.softmax_totals(coefficients, bits, weights)
    assert loglik == pytest.approx(logsumexp(score, 0) @ weight, rel=1e-13)
    np.testing.assert_allclose(totals, softmax(score, 0) * weight @ written.T, rtol=1e-11)
