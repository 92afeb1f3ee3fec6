import numpy as np
import pytest
from numpy.testing import assert_array_equal

from symem.data.parameters import check_parameters, shapes_of
from symem.errors import SymemError
from tests.data.layouts import layout

MODEL = layout(
    "size K; data x[n, d]: real; param mu[K, d]: real; param v: positive; param A[K]: simplex(K); "
    "param S[K]: covariance(d)"
)


def check(values, partial=False):
    return check_parameters(MODEL, values, {"K": 2, "d": 2}, "--init", partial)


def test_one_element_stands_for_all_and_values_are_kept_to_the_bit():
    covariance = [[1e-20, 0.1], [0.1, 1e20]]
    found = check({"mu": 3, "A": [0.1, 0.9], "S": covariance, "v": [2]})
    assert shapes_of(found) == {"mu": (2, 2), "A": (2, 2), "S": (2, 2, 2), "v": ()}
    assert_array_equal(found["A"], [[0.1, 0.9]] * 2)
    assert_array_equal(found["S"], [covariance] * 2)


def test_null_leaves_an_element_free():
    found = check({"A": [[0.2, None], [None, None]], "S": [[None, 0], [None, 2]]}, partial=True)
    assert_array_equal(found["A"], [[0.2, np.nan], [np.nan, np.nan]])
    assert_array_equal(found["S"][0], [[np.nan, 0], [0, 2]])


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"Mu": 1}, "did you mean 'mu'"),
        ({"v": -1}, "--init has v = -1.*positive"),
        ({"v": np.inf}, "infinite"),
        ({"v": "big"}, "not a number"),
        ({"mu": [[1, 2], [3]]}, "same length"),
        ({"mu": [1, 2]}, r"mu\[K, d\] has shape 2 x 2"),
        ({"mu": [[1, 2], [3, None]]}, r"mu\[1, 1\] = null"),
        ({"A": [[0.5, 0.5], [0.5, 0.6]]}, r"A\[1, 0\].*sums to 1.1"),
        ({"S": 1}, "shape"),
        ({"S": [[1, 0.5], [0.4, 1]]}, "symmetric"),
        ({"S": [[1, 2], [2, 1]]}, "positive definite"),
        ([1, 2], "map names"),
    ],
)
def test_faulty_values(values, says):
    with pytest.raises(SymemError, match=says):
        check(values)
