"""Each built-in density against SciPy's."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from symem.language import library
from symem.language.parser import parse_spec
from symem.model.checks import check_spec
from symem.model.declare import declare, resolve_call
from symem.model.interpreter import log_joint

P = [0.2, 0.5, 0.3]
S = [[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]]
REALS, COUNTS = [-1.5, 0.2, 0.9, 3.1], [-1, 0, 1, 4, 9]


def between(levels):
    return stats.rv_discrete(values=(range(len(levels) + 1), np.diff([0, *levels, 1])))


CASES = [
    ("x: real", "Bernoulli(0.3)", stats.bernoulli(0.3), COUNTS),
    ("x: real", "Bernoulli(0)", stats.bernoulli(0), COUNTS),
    ("x: real", "Binomial(7, 0.3)", stats.binom(7, 0.3), COUNTS),
    ("x: real", "Binomial(4, 1)", stats.binom(4, 1), COUNTS),
    ("x: category(3)", f"Categorical({P})", stats.rv_discrete(values=([0, 1, 2], P)), [0, 1, 2]),
    *(
        ("x: category(4)", f"{name}(0.4, [-1, 0.5, 2])", between(law.cdf([-1.4, 0.1, 1.6])), range(4))
        for name, law in (("OrderedLogit", stats.logistic), ("OrderedProbit", stats.norm))
    ),
    ("x[3]: count", f"Multinomial({P})", stats.multinomial(6, P), [[1, 5, 0], [2, 2, 2]]),
    ("x: real", "Poisson(2.5)", stats.poisson(2.5), [*COUNTS, 0.5]),
    ("x: real", "Poisson(0)", stats.poisson(0), COUNTS),
    ("x: real", "Geometric(0.3)", stats.geom(0.3, loc=-1), COUNTS),
    ("x: real", "NegativeBinomial(mean=3, shape=1.5)", stats.nbinom(1.5, 1.5 / 4.5), COUNTS),
    ("x: real", "Point(4)", stats.randint(4, 5), COUNTS),
    ("x: real", "Normal(1, var=4)", stats.norm(1, 2), REALS),
    ("x: real", "Normal(1, sd=4)", stats.norm(1, 4), REALS),
    ("x: real", "LogNormal(1, var=4)", stats.lognorm(2, scale=np.e), REALS),
    ("x: real", "LogNormal(1, sd=4)", stats.lognorm(4, scale=np.e), REALS),
    ("x: real", "Exponential(rate=4)", stats.expon(scale=0.25), [*REALS, 0]),
    ("x: real", "Exponential(scale=4)", stats.expon(scale=4), REALS),
    ("x: real", "Gamma(2.5, rate=4)", stats.gamma(2.5, scale=0.25), REALS),
    ("x: real", "Gamma(2.5, scale=4)", stats.gamma(2.5, scale=4), REALS),
    ("x: real", "InverseGamma(2.5, scale=4)", stats.invgamma(2.5, scale=4), REALS),
    ("x: real", "InverseGaussian(2, 3)", stats.invgauss(2 / 3, scale=3), REALS),
    ("x: real", "Beta(2.5, 1.7)", stats.beta(2.5, 1.7), REALS),
    ("x: real", "Uniform(-1, 2)", stats.uniform(-1, 3), REALS),
    ("x: real", "Laplace(1, 3)", stats.laplace(1, 3), REALS),
    ("x: real", "StudentT(4, 1, 3)", stats.t(4, 1, 3), REALS),
    ("x: real", "Weibull(1.5, 3)", stats.weibull_min(1.5, scale=3), REALS),
    ("x: real", "VonMises(1, 3)", stats.vonmises(3, loc=1), [*REALS, 20]),
    ("x[3]: real", f"MvNormal({P}, {S})", stats.multivariate_normal(P, S), [[1, -2, 0.5]]),
    ("x: simplex(3)", "Dirichlet([2, 3, 0.5])", stats.dirichlet([2, 3, 0.5]), [P]),
    ("x: covariance(3)", f"InverseWishart(6, {S})", stats.invwishart(6, S), [np.eye(3) + 0.2]),
]


def declared(variable, call, preamble=""):
    return declare(parse_spec(f"{preamble}\ndata {variable}\nx ~ {call}"))


@pytest.mark.parametrize(("variable", "call", "oracle", "points"), CASES, ids=[case[1] for case in CASES])
def test_against_scipy(variable, call, oracle, points):
    declarations = declared(variable, call)
    expected = oracle.logpmf if hasattr(oracle, "logpmf") else oracle.logpdf
    for point in points:
        assert log_joint(declarations, {"x": point}, {})[0] == pytest.approx(expected(point), rel=1e-12)


def test_every_form_is_compared():
    specs = [declared(variable, call) for variable, call, *_ in CASES]
    forms = [resolve_call(item.spec.statements[0].distribution, item.distributions)[0] for item in specs]
    proper = [form for form in library.builtin_distributions() if form.name.name != "Flat"]
    assert set(map(id, forms)) == set(map(id, proper))


@pytest.mark.parametrize(("variable", "call"), [case[:2] for case in CASES])
def test_a_users_copy_passes_the_checks(variable, call):
    text = Path(library.__file__).with_name("distributions.em").read_text(encoding="utf-8")
    copy = "\n".join(
        block for block in text.split("\n\n") if f"distribution {call.partition('(')[0]}(" in block
    )
    declarations = declared(variable, call, copy)
    assert declarations.spec.distributions
    assert check_spec(declarations).conditioned == ()
