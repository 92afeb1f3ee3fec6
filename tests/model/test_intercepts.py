import pytest

from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.intercepts import find_intercepts
from symem.model.lowering import lower

REAL, COUNT, TIME = "data y[n]: real; ", "data y[n]: count; ", "data y[n]: positive; "
GROUPS = REAL + "data g[n]: category(G); "
RANDOM = GROUPS + "latent u[G]: real; "
CLASSES = "data y[n]: category(K); param a[K], B[K, d]: real; "
# The declarations beside x, b, c and s; the statements of row j; and what absorbs the ones of x.
SPECS = [
    (REAL, "y[j] ~ Normal(c + x[j] @ b, var=s)", "c"),
    (REAL, "y[j] ~ Normal(x[j] @ b, var=s)", ""),
    (REAL, "y[j] ~ Normal(x[j] @ b, var=exp(c))", ""),
    (REAL + "data t[n]: real; ", "y[j] ~ Normal(c * t[j] + x[j] @ b, var=s)", ""),
    (REAL + "fix c = 0; ", "y[j] ~ Normal(c + x[j] @ b, var=s)", ""),
    (REAL + "c ~ Normal(0, var=1); ", "y[j] ~ StudentT(4, 2 * (x[j] @ b - c), scale=s)", "c"),
    (REAL, "y[j] ~ Normal(c + exp(x[j] @ b), var=s)", ""),
    (COUNT, "y[j] ~ Poisson(s * exp(x[j] @ b))", "s"),
    (TIME, "y[j] ~ Gamma(s, rate=s / exp(x[j] @ b))", ""),
    (TIME, "y[j] ~ Gamma(2, rate=s / exp(x[j] @ b))", "s"),
    (TIME, "y[j] ~ Weibull(s, scale=exp(x[j] @ b))", ""),
    (GROUPS + "param a[G]: real; ", "y[j] ~ Normal(a[g[j]] + x[j] @ b, var=s)", "a"),
    (GROUPS + "param a[G]: real; fix a[0] = 0; ", "y[j] ~ Normal(a[g[j]] + x[j] @ b, var=s)", ""),
    (
        RANDOM + "for k in range(G):;     u[k] ~ Normal(c, var=1); ",
        "y[j] ~ Normal(u[g[j]] + x[j] @ b, var=s)",
        "c",
    ),
    (
        RANDOM + "for k in range(G):;     u[k] ~ Normal(0, var=1); ",
        "y[j] ~ Normal(u[g[j]] + x[j] @ b, var=s)",
        "",
    ),
    (
        GROUPS + "latent u[G, d]: real; for k in range(G):;     u[k] ~ Normal(0, var=1); ",
        "y[j] ~ Normal(c + x[j] @ u[g[j]], var=s)",
        "",
    ),
    (
        "data y[n, p]: real; latent f[n]: real; param mu[p], W[p]: real; ",
        "f[j] ~ Normal(x[j] @ b, var=1);     y[j] ~ Normal(mu + W * f[j], var=s)",
        "mu",
    ),
    (CLASSES + "fix a[0] = 0; fix B[0] = 0; ", "y[j] ~ Categorical(softmax(a + B @ x[j]))", "a"),
    (CLASSES + "fix B[0] = 0; ", "y[j] ~ Categorical(softmax(B @ x[j]))", ""),
]


def intercepts(declarations, statements):
    used = ["param b[d], c: real", "param s: positive"]
    text = "; ".join(["data x[n, d]: real", *used, f"{declarations}for j in range(n):", f"    {statements}"])
    return find_intercepts(lower(declare(parse_spec(text.replace("; ", "\n"), "spec"))))


@pytest.mark.parametrize(("declarations", "statements", "absorbing"), SPECS)
def test_what_absorbs_the_ones_follows_from_the_algebra(declarations, statements, absorbing):
    assert intercepts(declarations, statements) == {"x": tuple(absorbing.split())}


def test_two_matrices_of_one_sum_share_their_ones():
    second = REAL + "data w[n, p]: real; param a[p]: real; "
    assert intercepts(second, "y[j] ~ Normal(x[j] @ b + w[j] @ a, var=s)") == {"x": (), "w": ("x",)}
    assert intercepts(second, "y[j] ~ Normal(c + x[j] @ b, var=exp(w[j] @ a))") == {"x": ("c",), "w": ()}
