from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.algebra.calculus import degree, differentiate, generic
from symem.algebra.construct import apply, bind, total
from symem.algebra.terms import expand, sum_of
from tests.algebra.expressions import (
    ONE,
    ZERO,
    S,
    b,
    i,
    j,
    k,
    m,
    mu,
    p,
    random_values,
    table,
    v,
    value_of,
    x,
    y,
    z,
)

SCORE = total(x[j, i] * b[i], i)
PLAIN = bind("matrix", S[i, m], [i, m])
BUILT = bind("matrix", b[i] * b[m] + apply("eq", i, m) * v[i], [i, m])
OBJECTIVES = {
    "squares": (total((y[j] - SCORE) ** 2, j), b),
    "an index that is a latent": (total((y[j] - mu[z[j]]) ** 2 * p[z[j]], j), mu),
    "a sum twice": (total(b[i], i) ** 2 * total(b[i] * v[i], i), b),
    "logistic": (total(y[j] * SCORE - apply("softplus", SCORE), j), b),
    "probit": (total(apply("log", apply("Phi", y[j] * SCORE)), j), b),
    "softmax": (bind("logsumexp", b[i] * v[i], [i]), b),
    "a power of both": (total(v[i] ** v[m], i, m), v),
    "gamma functions": (apply("lgamma", total(v[i], i)) - total(apply("lgamma", v[i]), i), v),
    "Bessel functions": (total(apply("log", apply("besseli", 0, v[i])) + apply("besseli", 1, v[i]), i), v),
    "angles": (total(apply("cos", y[j] - mu[k]) + apply("sin", 2 * mu[k] + y[j]), j, k), mu),
    "branches": (total(apply("log", apply("if", apply("lt", y[j], 0), p[ZERO], 1 - p[ZERO] * p[ONE])), j), p),
    "absolute values": (total(apply("abs", y[j] - mu[k]), j, k), mu),
    "a covariance": (apply("logdet", PLAIN) + total(b[i] * apply("inv", PLAIN, i, m) * b[m], i, m), S),
    "a built covariance": (apply("logdet", BUILT), b),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_two_derivatives_against_finite_differences(name):
    (objective, tensor), values = OBJECTIVES[name], random_values()
    direction = np.random.default_rng(1).normal(size=values[tensor].shape)
    direction = (direction + direction.T) / 2
    down, level, up = (
        value_of(objective, values | {tensor: values[tensor] + h * direction}) for h in (-1e-4, 0, 1e-4)
    )

    first = generic(tensor)
    second = generic(tensor, first.indices)
    gradient = differentiate(expand(objective), first)
    hessian = table(sum_of(differentiate(gradient, second)), values, first.indices + second.indices)
    assert_allclose(
        np.sum(table(sum_of(gradient), values, first.indices) * direction), (up - down) / 2e-4, 1e-6
    )
    curvature = np.sum(hessian * np.multiply.outer(direction, direction))
    assert_allclose(curvature, (up - 2 * level + down) / 1e-8, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("expr", "wanted"),
    [
        (y[j], 0),
        (SCORE + mu[k], 1),
        ((y[j] - SCORE) ** 2 / v[i], 2),
        (mu[k] * SCORE**2, 3),
        (1 / b[i], inf),
        (apply("exp", mu[k]), inf),
    ],
    ids=str,
)
def test_degree(expr, wanted):
    assert degree(expr, [b, mu]) == wanted
