import pytest

from symem.errors import SpecError
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.lowering import lower

SPEC = """
data approximate[n]: real
latent z[n]: binary
latent u[n], v[n]: real
param p: probability
for j in range(n):
    z[j] ~ Bernoulli(p)
    u[j] ~ Normal(0, var=1)
    v[j] ~ Normal(0, var=1)
    approximate[j] ~ Normal(z[j] + u[j] * v[j], var=1)
"""


def lowered(line):
    return lower(declare(parse_spec(SPEC + line)))


@pytest.mark.parametrize(
    ("line", "method", "groups"),
    [
        ("approximate laplace(u, v)", "laplace", (("u", "v"),)),
        ("approximate q(z) q(u, v)", "variational", (("z",), ("u", "v"))),
    ],
)
def test_the_line_is_recorded(line, method, groups):
    model = lowered(line)
    assert model.layout.approximation == model.approximation.method == method
    assert model.approximation.groups == groups
    assert lowered("").approximation is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("approximate q(z)\napproximate q(u)", "already has an approximate line"),
        ("approximate q(p)", "only a latent"),
        ("approximate q(w)", "no latent w"),
        ("approximate q(u) q(z, u)", "named twice"),
        ("approximate laplace(z)", "continuous"),
        ("approximate laplace(u) q(z)", "stands alone"),
        ("approximate normal(u)", "no approximation normal"),
        ("approximate laplace", "not well formed"),
        ("approximate laplace(u[0])", "not well formed"),
        ("    approximate q(z)", "top level"),
    ],
)
def test_a_faulty_line_is_refused(line, words):
    with pytest.raises(SpecError, match=words):
        lowered(line)
