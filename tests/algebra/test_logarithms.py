import pytest
from numpy.testing import assert_allclose
from sympy import Integer, sqrt

from symem.algebra.construct import apply, bind, total
from symem.algebra.nodes import Size, call, free_indices, in_order
from tests.algebra.expressions import S, b, i, j, k, m, mu, p, random_values, table, v, y


def log(value):
    return apply("log", value)


def matrix(body):
    return bind("matrix", body, [i, m])


EXPANSIONS = [
    (p[k] * v[i] ** 2, log(p[k]) + 2 * log(v[i])),
    ((1 - p[k]) / 4, log(1 - p[k]) - log(Integer(4))),
    (v[i] ** y[j], y[j] * log(v[i])),
    (sqrt(v[i]) * apply("exp", mu[k]), log(v[i]) / 2 + mu[k]),
    (apply("sigmoid", mu[k]), mu[k] - apply("softplus", mu[k])),
    (1 - apply("sigmoid", mu[k]), -apply("softplus", mu[k])),
    (1 - apply("Phi", mu[k]), apply("log_Phi", -mu[k])),
    (v[i] * p[k] + v[i], log(v[i]) + log(1 + p[k])),
]
# Positive as a whole, where a part is negative: every b[i] is.
SIGNED = [
    b[i] ** 2,
    b[i] * b[m],
    (p[k] - 1) ** 2,
    -b[i],
    -3 * b[i] * v[i],
    b[i] / (p[k] - 1),
    sqrt(b[i] ** 2),
]


@pytest.mark.parametrize(("argument", "expanded"), EXPANSIONS, ids=str)
def test_expansion(argument, expanded):
    assert log(argument) == expanded


@pytest.mark.parametrize("argument", [argument for argument, _ in EXPANSIONS] + SIGNED, ids=str)
def test_an_expansion_keeps_the_value(argument):
    values, indices = random_values(), in_order(free_indices(argument))
    wanted = table(call("log", argument), values, indices)
    assert_allclose(table(log(argument), values, indices), wanted, 1e-12, equal_nan=False)


def test_a_diagonal_or_scaled_matrix_reduces():
    diagonal, scaled = matrix(apply("eq", i, m) * v[i]), matrix(p[k] * S[i, m])
    assert apply("inv", diagonal, i, m) == apply("eq", i, m) / v[i]
    assert apply("logdet", diagonal) == total(log(v[i]), i)
    assert apply("inv", scaled, i, m) == apply("inv", matrix(S[i, m]), m, i) / p[k]
    assert apply("logdet", scaled) == Size("d") * log(p[k]) + apply("logdet", matrix(S[i, m]))
