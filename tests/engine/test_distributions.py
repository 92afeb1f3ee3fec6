"""Every built-in distribution against scipy.stats: alone, in a mixture, censored and truncated."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.engine.composer import element
from tests.engine.harness import arrays, assert_fit_is_maximum, module_of
from tests.engine.spec_table import quick


@dataclass(frozen=True)
class Family:
    domain: str
    call: str
    frozen: Callable
    a: tuple  # the domain of the argument `a`, and its value in each of two components
    b: tuple = ()
    shape: str = "n"

    @property
    def arguments(self):
        return {name: entry for name, entry in (("a", self.a), ("b", self.b)) if entry}

    def values(self, component=slice(None)):
        return {name: np.array(entry[1:], float)[component] for name, entry in self.arguments.items()}

    def declarations(self, axis=None):
        lines = []
        for name, (domain, *_) in self.arguments.items():
            axes = [axis] * bool(axis) + ["d"] * domain.endswith("[d]")
            lines.append(f"param {element(name, axes)}: {domain.removesuffix('[d]')}")
        return "\n".join(lines)

    def draw(self, count, component, seed=0):
        return np.array(
            self.frozen(**self.values(component)).rvs(count, random_state=seed + component), float
        )

    def log_density(self, x, **values):
        law = self.frozen(**values)
        return law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x.T if "simplex" in self.domain else x)


REAL, POSITIVE = "real", "positive"
CONTINUOUS = {
    "Normal var": Family(
        REAL, "Normal(a, var=b)", lambda a, b: stats.norm(a, b**0.5), (REAL, 1, 6), (POSITIVE, 2, 1)
    ),
    "Normal sd": Family(
        REAL, "Normal(a, sd=b)", lambda a, b: stats.norm(a, b), (REAL, 1, 6), (POSITIVE, 2, 1)
    ),
    "LogNormal var": Family(
        POSITIVE,
        "LogNormal(a, var=b)",
        lambda a, b: stats.lognorm(b**0.5, scale=np.exp(a)),
        (REAL, 0, 3),
        (POSITIVE, 0.5, 0.2),
    ),
    "LogNormal sd": Family(
        POSITIVE,
        "LogNormal(a, sd=b)",
        lambda a, b: stats.lognorm(b, scale=np.exp(a)),
        (REAL, 0, 3),
        (POSITIVE, 0.5, 0.3),
    ),
    "Exponential rate": Family(
        POSITIVE, "Exponential(rate=a)", lambda a: stats.expon(scale=1 / a), (POSITIVE, 2, 0.1)
    ),
    "Exponential scale": Family(
        "nonnegative", "Exponential(scale=a)", lambda a: stats.expon(scale=a), (POSITIVE, 2, 30)
    ),
    "Gamma rate": Family(
        POSITIVE,
        "Gamma(a, rate=b)",
        lambda a, b: stats.gamma(a, scale=1 / b),
        (POSITIVE, 3, 20),
        (POSITIVE, 2, 2),
    ),
    "Gamma scale": Family(
        POSITIVE,
        "Gamma(a, scale=b)",
        lambda a, b: stats.gamma(a, scale=b),
        (POSITIVE, 0.7, 20),
        (POSITIVE, 2, 1),
    ),
    "InverseGamma": Family(
        POSITIVE,
        "InverseGamma(a, scale=b)",
        lambda a, b: stats.invgamma(a, scale=b),
        (POSITIVE, 5, 9),
        (POSITIVE, 2, 40),
    ),
    "InverseGaussian": Family(
        POSITIVE,
        "InverseGaussian(a, b)",
        lambda a, b: stats.invgauss(a / b, scale=b),
        (POSITIVE, 1, 8),
        (POSITIVE, 4, 90),
    ),
    "Beta": Family(
        "probability", "Beta(a, b)", lambda a, b: stats.beta(a, b), (POSITIVE, 2, 12), (POSITIVE, 7, 3)
    ),
    "Laplace": Family(
        REAL, "Laplace(a, b)", lambda a, b: stats.laplace(a, b), (REAL, 1, 9), (POSITIVE, 1, 0.7)
    ),
    "StudentT": Family(
        REAL, "StudentT(3, a, b)", lambda a, b: stats.t(3, a, b), (REAL, 1, 9), (POSITIVE, 1, 0.7)
    ),
    "StudentT df": Family(
        REAL, "StudentT(a, b, 1)", lambda a, b: stats.t(a, b), (POSITIVE, 2.5, 3), (REAL, 0, 12)
    ),
    "Weibull": Family(
        POSITIVE,
        "Weibull(a, b)",
        lambda a, b: stats.weibull_min(a, scale=b),
        (POSITIVE, 1.5, 6),
        (POSITIVE, 2, 10),
    ),
}
DISCRETE = {
    "Binomial": Family("count", "Binomial(12, a)", lambda a: stats.binom(12, a), ("probability", 0.3, 0.8)),
    "Poisson": Family("count", "Poisson(a)", lambda a: stats.poisson(a), (POSITIVE, 2.5, 11)),
    "Geometric": Family("count", "Geometric(a)", lambda a: stats.geom(a, -1), ("probability", 0.3, 0.03)),
    "NegativeBinomial": Family(
        "count",
        "NegativeBinomial(mean=a, shape=b)",
        lambda a, b: stats.nbinom(b, b / (a + b)),
        (POSITIVE, 4, 60),
        (POSITIVE, 2, 9),
    ),
}
OTHERS = {
    "VonMises": Family(
        REAL, "VonMises(a, b)", lambda a, b: stats.vonmises(b, a), (REAL, 3, 0.3), (POSITIVE, 4, 7)
    ),
    "Bernoulli": Family("binary", "Bernoulli(a)", lambda a: stats.bernoulli(a), ("probability", 0.3, 0.8)),
    "Multinomial": Family(
        "count",
        "Multinomial(a)",
        lambda a: stats.multinomial(9, a),
        ("simplex(d)", [0.5, 0.25, 0.25], [0.125, 0.125, 0.75]),
        shape="n, d",
    ),
    "Dirichlet": Family(
        "simplex(d)", "Dirichlet(a)", lambda a: stats.dirichlet(a), ("positive[d]", [9, 2, 3], [1, 8, 6])
    ),
    "MvNormal": Family(
        REAL,
        "MvNormal(a, b)",
        lambda a, b: stats.multivariate_normal(a, b),
        ("real[d]", [0, 0], [4, 3]),
        ("covariance(d)", [[2, 1], [1, 1]], [[1, 0], [0, 2]]),
        "n, d",
    ),
    "InverseWishart": Family(
        "covariance(d)",
        "InverseWishart(a, b)",
        lambda a, b: Wishart(a, b),
        (POSITIVE, 6, 12),
        ("covariance(d)", [[2, 1], [1, 1]], [[90, 0], [0, 50]]),
    ),
}
FAMILIES = CONTINUOUS | DISCRETE | OTHERS
# Second forms of a distribution. The quick run fits them alone, and not as components.
SPELLINGS = {"Normal sd", "LogNormal var", "Exponential scale", "Gamma scale"}
# The quick run censors and truncates one form of each continuous distribution, and one for counts.
VARIANTS = {*SPELLINGS, "StudentT df", *DISCRETE} - {"Poisson"}
ORDERED = quick(CONTINUOUS | DISCRETE, *VARIANTS)


class Wishart:
    """SciPy's inverse Wishart, with the rows first."""

    def __init__(self, df, scale):
        self.law = stats.invwishart(float(df), scale)
        self.rvs = self.law.rvs

    def logpdf(self, x):
        return self.law.logpdf(np.moveaxis(x, 0, -1))


def away(family, component=0):
    """A start at some distance from the truth."""
    return {
        n: v if "simplex" in family.arguments[n][0] else 1.1 * v for n, v in family.values(component).items()
    }


@pytest.mark.parametrize("name", FAMILIES)
def test_alone(name):
    family = FAMILIES[name]
    x = family.draw(151, 0)
    text = f"""data x[{family.shape}]: {family.domain}\n{family.declarations()}
for j in range(n):\n x[j] ~ {family.call}"""
    assert_fit_is_maximum(text, {"x": x}, away(family), lambda **at: family.log_density(x, **at).sum())


@pytest.mark.parametrize(
    "name", quick(FAMILIES, *SPELLINGS, "StudentT df", "LogNormal sd", "InverseGaussian")
)
def test_as_a_component(name):
    family = FAMILIES[name]
    x = np.concatenate([family.draw(90, 0), family.draw(61, 1)])
    call = re.sub(r"\b([ab])\b", r"\1[z[j]]", family.call)
    text = f"""size K\ndata x[{family.shape}]: {family.domain}\nlatent z[n]: category(K)\nparam w: simplex(K)
{family.declarations("K")}\nfor j in range(n):\n z[j] ~ Categorical(w)\n x[j] ~ {call}"""

    def loglik(w, **at):
        parts = [family.log_density(x, **{name: value[k] for name, value in at.items()}) for k in range(2)]
        return special.logsumexp(np.log(w)[:, None] + parts, 0).sum()

    assert_fit_is_maximum(text, {"x": x}, {"w": [0.5, 0.5]} | away(family, slice(None)), loglik)


def censoring_spec(family):
    return f"""data kind[n]: category("exact", "above", "below", "between")
data low[n], high[n]: {family.domain}
latent x[n]: {family.domain}\n{family.declarations()}
for j in range(n):
    x[j] ~ {family.call}
    if kind[j] == "exact":
        observe x[j] == low[j]
    elif kind[j] == "above":
        observe x[j] > low[j]
    elif kind[j] == "below":
        observe x[j] <= high[j]
    else:
        observe low[j] < x[j] <= high[j]
"""


@pytest.mark.parametrize("name", ORDERED)
def test_censored(name):
    family, rng = FAMILIES[name], np.random.default_rng(1)
    x, truth = family.draw(60, 0), family.frozen(**family.values(0))
    low, high = np.sort(truth.ppf(rng.uniform(0.05, 0.95, (2, 60))), 0)
    high += name in DISCRETE
    kind = np.where(np.arange(60) < 31, 0, np.select([x <= low, x > high], [2, 1], 3))
    low, high = np.select([kind == 0, kind == 1], [x, high], low), np.where(kind == 2, low, high)

    def loglik(**at):
        law = family.frozen(**at)
        with np.errstate(all="ignore"):
            between = np.log(law.cdf(high) - law.cdf(low))
            return np.choose(
                kind, [family.log_density(low, **at), law.logsf(low), law.logcdf(high), between]
            ).sum()

    text, data = censoring_spec(family), {"kind": kind, "low": low, "high": high}
    params = assert_fit_is_maximum(text, data, away(family), loglik, 1e-7)
    found, law = module_of(text).posteriors(module_of(text).prepare(data), params), family.frozen(**params)
    row = np.flatnonzero(kind == 3)[0]
    inside = {"lb": low[row] + (name in DISCRETE), "ub": high[row], "conditional": True}
    mean = law.expect(lambda x: x, **inside)
    assert_allclose(found["means"]["x"][[0, row]], [x[0], mean], 1e-6)
    assert_allclose(
        found["variances"]["x"][[0, row]], [0, law.expect(lambda x: (x - mean) ** 2, **inside)], 1e-5, 1e-12
    )


@pytest.mark.parametrize("name", [name for name in ORDERED if name in CONTINUOUS])
def test_censored_far_in_the_tails(name):
    family = FAMILIES[name]
    params = family.values(0)
    law, module = family.frozen(**params), module_of(censoring_spec(family))
    top, bottom = (60.0, 0.02) if name == "InverseGaussian" else (law.isf(1e-40), law.ppf(1e-30))
    data = arrays(kind=[1, 2], low=[top, bottom], high=[top, bottom])
    found = module.posteriors(module.prepare(data), params)["loglik"]
    assert_allclose(found, [law.logsf(top), law.logcdf(bottom)], 0, 1e-6)


@pytest.mark.parametrize("name", quick(ORDERED, "Laplace", "InverseGamma", "LogNormal sd"))
def test_truncated(name):
    family = FAMILIES[name]
    cut = float(family.frozen(**family.values(0)).ppf(0.15))
    x = family.draw(150, 0)
    x = x[x > cut]
    text = f"""data x[n]: {family.domain}\n{family.declarations()}
for j in range(n):\n x[j] ~ {family.call} given x[j] > {cut!r}"""

    def loglik(**at):
        return (family.log_density(x, **at) - family.frozen(**at).logsf(cut)).sum()

    params = assert_fit_is_maximum(text, {"x": x}, away(family), loglik, 1e-7)
    unseen = module_of(text).posteriors(module_of(text).prepare({"x": x}), params)["unseen"]
    assert_allclose(unseen, len(x) * (1 / family.frozen(**params).sf(cut) - 1), 1e-6)
