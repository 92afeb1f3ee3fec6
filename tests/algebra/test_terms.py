import pytest
from numpy.testing import assert_allclose

from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Size
from symem.algebra.terms import expand, sum_of
from tests.algebra.expressions import ONE, ZERO, S, b, i, j, k, m, mu, p, random_values, table, v, x, y, z

EQUAL = [
    (total(b[i] * v[i], i), total(v[m] * b[m], m)),
    (total(S[i, m] * b[i] * v[m], i, m), total(S[m, i] * b[m] * v[i], i, m)),
    (total(apply("eq", i, m) * S[i, m], i, m), total(S[i, i], i)),
    (total(apply("eq", k, z[j]) * y[j], k), y[j]),
    (total(mu[k], i), Size("d") * mu[k]),
]
SUMS = [
    total((y[j] - total(x[j, i] * b[i], i)) ** 2 / p[z[j]], j),
    total(b[i] + v[i], i) * total(b[i] * S[i, m], i),
    total((2 * mu[k] - y[j]) * (mu[k] / 3 + x[j, i]), j),
    total(apply("log", apply("pick", z[j], p[ZERO] / 2, 1 - p[ONE])), j),
    total(apply("if", apply("lt", y[j], 0), mu[k], b[ZERO]) ** 2, j),
    total(apply("cos", y[j] - 2 * mu[k]) + apply("sin", y[j] - mu[k]), j),
]


@pytest.mark.parametrize(("one", "other"), EQUAL, ids=str)
def test_equal_sums_are_equal_trees(one, other):
    assert one == other


@pytest.mark.parametrize("inside", [None, bool], ids=["residuals kept", "multiplied out"])
@pytest.mark.parametrize("expr", SUMS, ids=range(len(SUMS)))
def test_the_normal_form_keeps_the_value(expr, inside):
    values, terms = random_values(), expand(expr, inside=inside)
    assert_allclose(table(sum_of(terms), values, [k, i, m]), table(expr, values, [k, i, m]), 1e-10)
    assert not any(term.body.is_Add for term in terms)


def test_like_terms_cancel():
    square = total((b[i] - v[i]) ** 2, i)
    assert expand(square - total(b[m] ** 2 + v[m] ** 2, m) + 2 * total(b[i] * v[i], i), inside=bool) == []


def test_substitution_captures_no_index():
    values, row_sum = random_values(), total(S[i, m] * b[m], m)
    assert_allclose(table(substitute(row_sum, {i: m}), values), values[S] @ values[b])
