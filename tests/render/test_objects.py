"""The SymPy objects, used as a user would use them."""

import numpy as np
import pytest
import sympy

from symem.render.document import DerivationDocument
from tests.render.reader import derived

j, k, n = sympy.symbols("j k n")
gamma = sympy.IndexedBase("gamma")


def value(expr, sizes, **arrays):
    expr = expr.subs(sizes).doit()
    return expr.subs({sympy.Symbol(name): sympy.Array(a) if np.ndim(a) else a for name, a in arrays.items()})


def test_three_coins_take_the_textbooks_first_step():
    document = DerivationDocument(derived("three_coin"))
    tosses = [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]
    posterior = document.posterior[gamma[j]]
    weights = [value(posterior, {j: row}, y=tosses, pi=0.4, p=0.6, q=0.7) for row in range(10)]
    new = {name: value(update, {n: 10}, y=tosses, gamma=weights) for name, update in document.updates.items()}
    assert [float(new[name]) for name in ("pi", "p", "q")] == pytest.approx(
        [0.4064, 0.5368, 0.6432], abs=1e-4
    )
    slope = sympy.diff(value(document.Q, {n: 10}, y=tosses, gamma=weights), sympy.Symbol("p"))
    assert float(slope.subs(sympy.Symbol("p"), new["p"])) == pytest.approx(0, abs=1e-9)


def test_responsibilities_are_written_in_the_parameters():
    posterior = DerivationDocument(derived("gamma_mixture")).posterior[gamma[j, k]]
    sizes = {sympy.Symbol("K"): 2, j: 0, k: 1}
    found = value(posterior, sizes, x=[2.0], w=[0.25, 0.75], alpha=[1, 2], beta=[1, 1])
    assert float(found) == pytest.approx(0.75 * 2 / (0.25 + 0.75 * 2))


def test_a_linear_system_gives_each_parameter_its_own_formula():
    document = DerivationDocument(derived("regression"))
    sizes = {n: 3, sympy.Symbol("d"): 1, document.elements["b"].indices[0]: 0}
    data = {sympy.Symbol("x"): sympy.Array([[1], [2], [4]]), sympy.Symbol("y"): sympy.Array([1, 3, 2])}
    found = [float(document.updates[name].subs(sizes).subs(data).doit()) for name in ("b", "b0")]
    assert found == pytest.approx(np.polyfit([1, 2, 4], [1, 3, 2], 1))


def test_a_numeric_update_is_its_equation():
    equation = DerivationDocument(derived("gamma_mixture")).updates["alpha"]
    found = value(equation.lhs - equation.rhs, {n: 1, k: 0}, x=[2.0], gamma=[[1]], alpha=[1], beta=[3])
    assert float(found) == pytest.approx(np.log(6) + np.euler_gamma)


def test_an_infinite_limit_in_one_branch_leaves_the_others_their_values():
    posterior = DerivationDocument(derived("nested_truncation")).posterior
    assert posterior and not any(each.has(sympy.nan) for each in posterior.values())


def test_a_parameter_named_pi_is_not_the_circle_constant():
    coins, normal = (DerivationDocument(derived(name)).Q for name in ("three_coin", "normal"))
    assert coins.has(sympy.Symbol("pi")) and not coins.has(sympy.pi) and normal.has(sympy.pi)
