import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from symem.runtime.layout import Domain
from symem.runtime.optimize.linear import solve_linear
from symem.runtime.optimize.unknowns import Unknown

REAL = Domain("real")


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def least_squares(x, y, old, domain=REAL, free=None):
    batch = tuple(range(old.ndim - 1))
    gradient = np.einsum("...ja,...j->...a", x, y - np.einsum("...ja,...a->...j", x, old))
    hessian = -x.swapaxes(-1, -2) @ x
    return solve_linear([Unknown("b", domain, batch)], {"b": old}, [gradient], [[hessian]], free)[0]


def centred_regression(x, y, a, b, free=None):
    centre = x.mean(0)
    c, r = x - centre, y - a - x @ b
    hessian = [[-float(len(y))], [-c.sum(0), -c.T @ c]]
    unknowns = [Unknown("a", REAL), Unknown("b", REAL)]
    return solve_linear(
        unknowns, {"a": np.array(a), "b": b}, [r.sum(), r @ c], hessian, free, {(0, 1): centre}
    )


def test_columns_in_any_units():
    rng = np.random.default_rng(0)
    x, y, units = rng.normal(size=(30, 3)), rng.normal(size=30), np.array([1e-9, 1, 1e9])
    assert_allclose(least_squares(x * units, y, np.zeros(3)) * units, np.linalg.lstsq(x, y)[0])


def test_held_elements_are_part_of_the_problem():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    new = least_squares(x, y, np.array([0.1, 0.7, 0.3]), free={"b": np.array([True, False, True])})
    assert new[1] == 0.7
    assert_allclose(new[::2], np.linalg.lstsq(x[:, ::2], y - 0.7 * x[:, 1])[0])


def test_singular_directions_and_empty_components_stay():
    rng = np.random.default_rng(2)
    x, y, old = rng.normal(size=(2, 30, 3)), rng.normal(size=(2, 30)), rng.normal(size=(2, 3))
    x[0, :, 2], x[1] = x[0, :, 1], 0
    new = least_squares(x, y, old)
    assert_allclose(new[0], old[0] + np.linalg.lstsq(x[0], y[0] - x[0] @ old[0])[0])
    assert_array_equal(new[1], old[1])


def test_batch_axes_may_lie_anywhere_and_derivatives_broadcast():
    target = np.arange(24.0).reshape(2, 3, 4)
    unknowns = [Unknown("m", REAL, (2, 0))]
    gradient, hessian = [2 * target.transpose(2, 0, 1)], [[-2 * np.eye(3)[None, None]]]
    assert_allclose(solve_linear(unknowns, {"m": np.zeros((2, 3, 4))}, gradient, hessian, {})[0], target)


@pytest.mark.parametrize(("rows", "columns"), [(20, 1), (20, 6), (4, 8), (90, 60)])
@pytest.mark.parametrize("domain", [Domain("nonnegative", 0), Domain("interval", -0.1, 0.3)])
def test_bounds_match_bounded_least_squares(domain, rows, columns):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(25, rows, columns)) + 2 * rng.normal(size=(25, rows, 1))
    y = rng.normal(size=(25, rows))
    new = least_squares(x, y, rng.choice([0, 0.17], (25, columns)), domain)
    assert new.min() == domain.low and new.max() <= domain.high
    for xk, yk, found in zip(x, y, new, strict=True):
        best = optimize.lsq_linear(xk, yk, (domain.low, domain.high), method="bvls", tol=1e-14)
        assert np.sum((xk @ found - yk) ** 2) / 2 <= best.cost + 1e-11


def test_a_shear_keeps_timestamps_accurate():
    rng = np.random.default_rng(4)
    t = 1e9 + 10 * rng.normal(size=(200, 1))
    y = 0.5 * (t[:, 0] - 1e9) + rng.normal(size=200)
    slope, level = np.polyfit(t[:, 0] - 1e9, y, 1)
    a, b = centred_regression(t, y, 0.0, np.zeros(1))
    assert_allclose([a, b[0]], [level - 1e9 * slope, slope], rtol=1e-12)


def test_a_held_intercept_undoes_the_shear():
    rng = np.random.default_rng(5)
    x, y = 3 + rng.normal(size=(30, 2)), rng.normal(size=30)
    a, b = centred_regression(x, y, 0.3, np.ones(2), {"a": np.array(False)})
    assert a == 0.3
    assert_allclose(b, np.linalg.lstsq(x, y - 0.3)[0])


def test_a_constant_covariate_beside_an_intercept_stays():
    rng = np.random.default_rng(6)
    x, y = np.column_stack([np.full(30, 0.1), rng.normal(size=30)]), rng.normal(size=30)
    a, b = centred_regression(x, y, 0.0, np.zeros(2))
    assert b[0] == 0
    assert_allclose([b[1], a], np.polyfit(x[:, 1], y, 1))


def test_too_many_coupled_unknowns_are_refused():
    with pytest.raises(ValueError, match="Updating b takes 1 system.* of 50,000 coupled"):
        solve_linear([Unknown("b", REAL)], {"b": np.zeros(50_000)}, [np.zeros(1)], [[None]], None)


def test_a_simplex_is_refused():
    with pytest.raises(ValueError, match="cannot update a simplex"):
        least_squares(np.eye(2), np.ones(2), np.full(2, 0.5), Domain("simplex", 0, 1, 2))
