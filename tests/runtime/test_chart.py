import numpy as np
import pytest
from scipy import optimize

from symem.runtime.layout import Domain
from symem.runtime.optimize.chart import Chart, count_free, impose_fixed

NAN = np.nan
DOMAINS = {
    "b": Domain("real"),
    "v": Domain("positive", 0),
    "p": Domain("probability", 0, 1),
    "r": Domain("interval", -1, 3),
    "A": Domain("simplex", 0, 1, 3),
    "S": Domain("covariance", size=2),
}
PARAMS = {
    "b": np.array([1e9, -2.0]),
    "v": np.array(1e-12),
    "p": np.array([0.0, 0.3, 1.0]),
    "r": np.array(2.5),
    "A": np.array([[0.2, 0.3, 0.5], [0.0, 0.9, 0.1]]),
    "S": np.array([[[4.0, 1.0], [1.0, 2.0]], [[1.0, 0.1], [0.1, 3.0]]]),
}
FIXED = {
    "b": np.array([NAN, -2.0]),
    "A": np.array([[NAN, 0.3, NAN], [NAN, NAN, NAN]]),
    "S": np.array([np.full((2, 2), NAN), [[1.0, NAN], [NAN, NAN]]]),
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def test_flatten_and_restore_are_inverses():
    chart = Chart(DOMAINS, PARAMS, FIXED)
    assert chart.size == 1 + 1 + 1 + 1 + 2 + 5
    for name, value in chart.restore(chart.flatten(PARAMS)).items():
        np.testing.assert_allclose(value, PARAMS[name], rtol=1e-13)
    moved = chart.flatten(PARAMS) + np.random.default_rng(0).normal(size=chart.size) / 10
    np.testing.assert_allclose(chart.flatten(chart.restore(moved)), moved, rtol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_any_vector_keeps_domains_zeros_and_fixed_elements(seed):
    chart = Chart(DOMAINS, PARAMS, FIXED)
    params = chart.restore(3 * np.random.default_rng(seed).normal(size=chart.size))
    assert (params["b"][1], params["A"][0, 1], params["S"][1, 0, 0]) == (-2.0, 0.3, 1.0)
    assert (params["p"][0], params["p"][2], params["A"][1, 0]) == (0, 1, 0)
    assert params["v"] > 0 and -1 < params["r"] < 3 and 0 < params["p"][1] < 1
    np.testing.assert_allclose(params["A"].sum(axis=1), 1)
    assert np.linalg.eigvalsh(params["S"][0])[0] > 0
    np.testing.assert_array_equal(params["S"], params["S"].swapaxes(1, 2))


def test_a_gradient_is_pulled_back_as_finite_differences_say():
    domains = DOMAINS | {"c": Domain("interval", -np.inf, 2)}
    params = PARAMS | {"b": np.ones(2), "v": np.array(3.0), "c": np.array(1.5)}
    chart, rng = Chart(domains, params, FIXED), np.random.default_rng(0)
    point = chart.flatten(params) + rng.normal(size=chart.size) / 5
    slopes = {name: rng.normal(size=value.shape) for name, value in chart.restore(point).items()}

    def linear(vector):
        return sum(np.sum(slopes[name] * value) for name, value in chart.restore(vector).items())

    expected = optimize.approx_fprime(point, linear)
    np.testing.assert_allclose(chart.pull_back(chart.restore(point), slopes), expected, atol=1e-5)


def test_count_free():
    shapes = {name: value.shape for name, value in PARAMS.items()}
    assert count_free(DOMAINS, shapes, {}) == 2 + 1 + 3 + 1 + 4 + 6
    assert count_free(DOMAINS, shapes, FIXED) == 1 + 1 + 3 + 1 + 3 + 5
    assert count_free({"w": DOMAINS["A"]}, {"w": (3,)}, {"w": np.array([1.0, NAN, NAN])}) == 0


@pytest.mark.parametrize(
    ("start", "expected"), [([0.2, 0.2, 0.6], [0.6, 0.1, 0.3]), ([1.0, 0.0, 0.0], [0.6, 0.2, 0.2])]
)
def test_free_entries_of_a_simplex_share_what_remains(start, expected):
    imposed = impose_fixed({"w": DOMAINS["A"]}, {"w": np.array(start)}, {"w": np.array([0.6, NAN, NAN])})
    np.testing.assert_allclose(imposed["w"], expected)
