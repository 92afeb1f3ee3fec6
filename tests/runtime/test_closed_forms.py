import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from symem.runtime.layout import Domain
from symem.runtime.optimize.closed_forms import as_covariance, clip, downward_root, on_simplex, ratio

INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def test_a_simplex_is_the_shares_and_an_empty_row_stays():
    old = np.array([[0.1, 0.2, 0.7]] * 2)
    assert_array_equal(on_simplex(np.array([[1.0, 0, 3], [0, 0, 0]]), old, None), [[0.25, 0, 0.75], old[1]])
    assert_allclose(on_simplex(np.array([2.0]), old, None), np.full((2, 3), 1 / 3))


def test_free_entries_share_what_the_held_ones_leave():
    new = on_simplex(np.array([-5.0, 1, 2]), np.array([0.1, 0.2, 0.7]), np.array([False, True, True]))
    assert new[0] == 0.1
    assert_allclose(new, [0.1, 0.3, 0.6])


def test_a_negative_count_is_unbounded_unless_it_is_rounding():
    with pytest.raises(ArithmeticError, match="prior makes the objective unbounded"):
        on_simplex(np.array([-0.5, 3]), np.array([0.5, 0.5]), None)
    assert_array_equal(on_simplex(np.array([-1e-16, 3]), np.array([0.5, 0.5]), None), [0, 1])


def test_a_covariance_is_symmetric_and_an_empty_or_held_one_stays():
    scatter, old = np.array([[4.0, 1], [3, 6]]), np.tile(np.eye(2), (3, 1, 1))
    free = np.ones((3, 2, 2), bool)
    free[2] = False
    best = [[2, 1], [1, 3]]
    assert_array_equal(as_covariance(scatter, np.array([2.0, 0, 2]), old, None), [best, old[1], best])
    assert_array_equal(as_covariance(scatter, np.array([2.0, 0, 2]), old, free), [best, old[1], old[2]])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("held", [[(0, 2)], [(0, 0), (1, 1), (2, 2)], [(1, 1), (0, 1)]])
def test_a_partly_held_covariance_matches_a_general_optimiser(held, unit):
    x = np.random.default_rng(0).normal(size=(40, 3)) @ np.array([[1, 0.7, 0.3], [0, 0.8, 0.5], [0, 0, 0.9]])
    sample, free = x.T @ x / 40, np.ones((3, 3), bool)
    for a, b in held:
        free[a, b] = free[b, a] = False
    upper = np.triu(free)

    def matrix(values):
        result = np.eye(3)
        result[upper] = result.T[upper] = values
        return result

    def loss(values):
        s = matrix(values)
        return np.log(np.linalg.eigvalsh(s)).sum() + np.trace(np.linalg.solve(s, sample))

    options = {"xatol": 1e-9, "fatol": 1e-14, "maxfev": 9000, "maxiter": 9000}
    expected = matrix(optimize.minimize(loss, np.eye(3)[upper], method="Nelder-Mead", options=options).x)
    old = np.where(free, 1, unit**2) * np.eye(3)
    new = as_covariance(40 * sample * unit**2, 40.0, old, free)
    assert_allclose(new / unit**2, expected, atol=1e-6)
    assert_array_equal(new[~free], old[~free])
    assert_array_equal(new, new.T)


def test_ratio_runs_to_infinity_without_curvature():
    top, bottom = np.array([1.0, 1, -1, 1, 0, 1]), np.array([4, 0, 0, -2, 0, -0.0])
    assert_array_equal(ratio(top, bottom), [0.25, INF, -INF, INF, NAN, INF])


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
@pytest.mark.parametrize(
    "abc", [(-1, 1e9, 1), (-1, -1e9, 1), (1, -1e9, 1), (1, 1e9, 1), (-2, 0, 8), (-1, 3, 0)]
)
def test_the_downward_root_does_not_cancel(abc, unit):
    a, b, c = abc
    with mpmath.workdps(60):
        roots = mpmath.polyroots(abc, maxsteps=500, extraprec=200)
        (expected,) = (float(u) for u in roots if 2 * a * u + b < 0)
    assert_allclose(downward_root(a * unit, b * unit, c * unit), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("abc", "expected"),
    [
        ((0, -2, 1), 0.5),
        ((0, 2, 1), INF),
        ((0, 0, -1), -INF),
        ((0, 0, 1), INF),
        ((1, 0, 1), INF),
        ((-1, 1, -1), -INF),
        ((-1, 0, 0), -INF),
        ((0, 0, 0), NAN),
    ],
)
def test_degenerate_quadratics(abc, expected):
    assert_array_equal(downward_root(*abc), expected)


def test_settle_clips_and_keeps():
    old, free = np.full(4, 0.3), np.array([True, True, True, False])
    new = clip(np.array([INF, -2, NAN, 0.9]), old, Domain("probability", 0, 1), free)
    assert_array_equal(new, [1, 0, 0.3, 0.3])
    scalar = clip(2.0, np.array(1.0), Domain("real"), None)
    assert isinstance(scalar, np.ndarray) and scalar.shape == () and scalar == 2
    with pytest.raises(ArithmeticError, match="no maximum"):
        clip(INF, old, Domain("positive", 0), None)
