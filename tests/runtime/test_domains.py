import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Domain
from symem.runtime.optimize.chart import Chart, count_free, impose_fixed
from symem.runtime.optimize.newton import maximize
from symem.runtime.optimize.unknowns import Unknown

MEMBERSHIP = {
    "simplex": lambda x: (x >= 0).all() and np.allclose(x.sum(-1), 1),
    "unit_product": lambda x: (x > 0).all() and np.allclose(x.prod(-1), 1),
    "ordered": lambda x: (np.diff(x) >= 0).all(),
    "covariance": lambda x: (x == x.mT).all() and (np.linalg.eigvalsh(x) > 0).all(),
    "correlation": lambda x: MEMBERSHIP["covariance"](x) and (x.diagonal(0, 1, 2) == 1).all(),
    "orthogonal": lambda x: np.allclose(x @ x.mT, np.eye(4), atol=1e-12),
}
# Two points of size 4, the elements that the second holds, and how many are then free.
CASES = [
    ("simplex", {1: 0.3}, 3 + 2),
    ("unit_product", {}, 3 + 3),
    ("unit_product", {2: 5.0}, 3 + 2),
    ("ordered", {}, 4 + 4),
    ("ordered", {0: 7.0, 3: 7.5}, 4 + 2),
    ("ordered", {2: -3.0}, 4 + 3),
    ("covariance", {}, 10 + 10),
    ("covariance", {(0, 0): 3.0, (1, 2): 0.1, (2, 1): 0.1}, 10 + 8),
    ("correlation", {}, 6 + 6),
    ("correlation", {(0, 1): 0.9, (1, 0): 0.9, (0, 2): -0.9, (2, 0): -0.9}, 6 + 4),
    ("orthogonal", {}, 6 + 6),
    ("orthogonal", {(0, 1): 0.6}, 6 + 5),
    ("orthogonal", {(0, 0): -1.0}, 6 + 3),
    ("orthogonal", {(row, 0): 0.5 for row in range(4)}, 6 + 3),
]


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def example(kind, elements):
    domains, rng = {"x": Domain(kind, size=4)}, np.random.default_rng(1)
    held = np.full((2, *[4] * domains["x"].trailing_axes), np.nan)
    for index, value in elements.items():
        held[1][index] = value
    start = space_of(domains["x"]).arbitrary(rng.uniform(0.1, 0.9, held.shape))
    return domains, impose_fixed(domains, {"x": start}, {"x": held}), {"x": held}, rng


@pytest.mark.parametrize(("kind", "elements", "free"), CASES)
def test_a_chart_covers_the_free_elements_and_keeps_the_rest(kind, elements, free):
    domains, params, fixed, rng = example(kind, elements)
    chart, is_held = Chart(domains, params, fixed), ~np.isnan(fixed["x"])
    assert chart.size == count_free(domains, {"x": is_held.shape}, fixed) == free
    assert_allclose(chart.restore(chart.flatten(params))["x"], params["x"], atol=1e-13)

    point, slopes = chart.flatten(params) + rng.normal(size=free) / 50, rng.normal(size=is_held.shape)
    moved = chart.restore(point)
    assert MEMBERSHIP[kind](params["x"]) and MEMBERSHIP[kind](moved["x"])
    assert_array_equal(moved["x"][is_held], fixed["x"][is_held])
    assert_allclose(chart.flatten(moved), point, atol=1e-10)
    expected = optimize.approx_fprime(point, lambda vector: np.sum(slopes * chart.restore(vector)["x"]))
    assert_allclose(chart.pull_back(moved, {"x": slopes}), expected, atol=1e-5)


def nearest_by_newton(domain, start, target, free=None):
    curvature = -np.eye(target[0].size).reshape(target.shape[1:] * 2)

    def derivatives(at):
        gap = target - at["x"]
        return -(gap**2).reshape(len(gap), -1).sum(1) / 2, [gap], [[curvature]]

    for _ in range(3):  # as EM would, for the last digits
        unknowns = [Unknown("x", domain, (0,))]
        (start,) = maximize(unknowns, {"x": start}, lambda at: derivatives(at)[0], derivatives, free)
    return start


@pytest.mark.parametrize(("kind", "elements", "free"), CASES)
def test_newtons_method_finds_a_point_of_the_domain(kind, elements, free):
    domains, params, fixed, rng = example(kind, elements)
    chart = Chart(domains, params, fixed)
    target = chart.restore(chart.flatten(params) + rng.normal(size=free) / 8)["x"]
    found = nearest_by_newton(domains["x"], params["x"], target, {"x": np.isnan(fixed["x"])})
    assert_allclose(found, target, atol=1e-9)


def test_the_nearest_ordered_vector_has_the_ties_of_isotonic_regression():
    target = np.random.default_rng(0).normal(size=(20, 6)) + np.arange(6) / 3
    found = nearest_by_newton(Domain("ordered", size=6), np.tile(np.arange(6.0), (20, 1)), target)
    expected = np.array([optimize.isotonic_regression(row).x for row in target])
    assert_allclose(found, expected, atol=1e-12)
    assert_array_equal(np.diff(found) == 0, np.diff(expected) == 0)


def test_held_elements_that_no_orthogonal_matrix_has_are_refused():
    with pytest.raises(ValueError, match="No orthogonal matrix"):
        example("orthogonal", {(0, 0): 0.9, (0, 1): 0.9})
