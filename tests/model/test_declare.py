import math

import pytest

from symem.errors import SpecError
from symem.language.parser import parse_spec
from symem.model.declare import declare, resolve_call
from symem.runtime.layout import Domain


def test_shapes_domains_and_sizes():
    declarations = declare(
        parse_spec("""
        size K = 2, q
        let half = PI / 2
        let three = 3
        data x[n, d]: real, g[n]: category("A", "B", "O"), item[n]: category(I)
        latent z[n, three]: binary
        param A[K]: simplex(K), S[q]: covariance(d), angle: interval(-half, 2 * half)
        """)
    )
    variables = declarations.variables
    assert declarations.sizes == {"K": 2, "q": None, "n": None, "d": None, "I": None}
    assert [variables[name].shape for name in ("z", "A", "S")] == [("n", 3), ("K", "K"), ("q", "d", "d")]
    assert variables["g"].domain == Domain("category", 0, 2, 3, ("A", "B", "O"))
    assert variables["z"].domain == Domain("binary", 0, 1, 2)
    assert variables["angle"].domain == Domain("interval", -math.pi / 2, math.pi)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("data x[n]: real\nparam x: real", "already declared on line 1"),
        ("data x[n]: real\nparam n: real", "already declared"),
        ("param \u00b5, \u03bc: real", "already declared"),
        ("param PI: real", "circle constant"),
        ("param mu[K]: real", "size K = 2"),
        ("size K\nparam mu[k]: real", "did you mean K?"),
        ("param v: postive", "did you mean positive?"),
        ("param k: count", "discrete"),
        ("param w: simplex", "simplex(K)"),
        ("param w: real(2)", "write real"),
        ("param r: interval(1, -1)", "empty"),
        ("param a: real, r: interval(0, a)", "constant"),
        ("param r: interval(0, 9**9**9)", "too large"),
        ("param r: interval(0, 1/0)", "undefined"),
        ('data g: category("A", "A")', "twice"),
        ("size K = 0", "whole number"),
        ("size K = 1e12", "limit"),
        ("data x[2.5]: real", "whole number"),
        ("size K\nparam b[2 * K]: real", "K - 1"),
        ("distribution D(x: real | x: real):\n density 1", "already declared"),
        ("distribution D(x: real):\n density 1\ndistribution D(x: real):\n density 1", "defined twice"),
    ],
)
def test_faulty_declarations(text, says):
    with pytest.raises(SpecError) as caught:
        declare(parse_spec(text))
    assert says in str(caught.value)
    assert caught.value.span


def resolve(call, preamble=""):
    declarations = declare(parse_spec(f"{preamble}\nx ~ {call}"))
    form, arguments = resolve_call(declarations.spec.statements[0].distribution, declarations.distributions)
    return form, [(name, node.span.text) for name, node in arguments.items()]


def test_arguments_come_in_the_forms_order():
    assert resolve("Gamma(scale=s, shape=a)")[1] == [("shape", "a"), ("scale", "s")]
    assert resolve("StudentT(4, scale=s, mean=m)")[1] == [("df", "4"), ("mean", "m"), ("scale", "s")]


def test_a_users_distribution_hides_the_built_in_one():
    form, arguments = resolve(
        "Normal(m, t)", "distribution Normal(x: real | m: real, tau: positive):\n density 1"
    )
    assert (form.span.source.name, arguments) == ("<spec>", [("m", "m"), ("tau", "t")])


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("Normal(mu, s[k])", "write var=s[k], or sd=s[k]"),
        ("Exponential(r)", "write rate=r, or scale=r"),
        ("NegativeBinomial(m, r)", "write mean=m, shape=r"),
        ("Normal(mu)", "needs var, or sd"),
        ("Normal(mu, var=1, sd=1)", "together"),
        ("Normal(mu, variance=1)", "Normal(mean, var=...) or Normal(mean, sd=...)"),
        ("Normal(mu, mean=1)", "twice"),
        ("Normal(var=1, mu)", "follows a named one"),
        ("Poisson(a, b)", "too many"),
        ("Categorcal(w)", "did you mean Categorical?"),
        ("normal(0, var=1)", "did you mean Normal?"),
        ("Zzz(1)", "Bernoulli, Binomial"),
    ],
)
def test_faulty_calls(call, says):
    with pytest.raises(SpecError) as caught:
        resolve(call)
    assert says in str(caught.value)
