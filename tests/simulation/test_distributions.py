import numpy as np
import pytest
from scipy import stats
from scipy.special import zeta

from symem import SymemError
from symem.language.library import builtin_distributions
from symem.model.interpret_densities import Density
from symem.simulation.simulator import simulator_of

N = 20_000
SCALARS = {
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Binomial(12, 0.3)": stats.binom(12, 0.3),
    "Poisson(4.5)": stats.poisson(4.5),
    "Poisson(300000)": stats.poisson(300000),
    "Geometric(0.2)": stats.geom(0.2, loc=-1),
    "NegativeBinomial(mean=6, shape=2)": stats.nbinom(2, 0.25),
    "Normal(1, var=4)": stats.norm(1, 2),
    "Normal(1e9, sd=1e-3)": stats.norm(1e9, 1e-3),
    "LogNormal(1, var=4)": stats.lognorm(2, scale=np.e),
    "LogNormal(-200, sd=0.001)": stats.lognorm(0.001, scale=np.exp(-200)),
    "Exponential(rate=1e30)": stats.expon(scale=1e-30),
    "Exponential(scale=3)": stats.expon(scale=3),
    "Gamma(0.1, rate=2)": stats.gamma(0.1, scale=0.5),
    "Gamma(1e6, scale=0.003)": stats.gamma(1e6, scale=0.003),
    "InverseGamma(3, scale=2)": stats.invgamma(3, scale=2),
    "InverseGaussian(2, 5)": stats.invgauss(2 / 5, scale=5),
    "Beta(0.3, 0.6)": stats.beta(0.3, 0.6),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "StudentT(0.7, 1, 2)": stats.t(0.7, 1, 2),
    "Weibull(1.7, 3)": stats.weibull_min(1.7, scale=3),
    "VonMises(0, 2)": stats.vonmises(2),
}


def is_discrete(oracle):
    return isinstance(oracle.dist, stats.rv_discrete)


def assert_follows(values, oracle):
    levels = oracle.cdf(values)
    if is_discrete(oracle):
        levels -= oracle.pmf(values) * np.random.default_rng(1).random(len(values))
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def without_draw(name):
    forms = [form.span.text for form in builtin_distributions() if form.name.name == name]
    return "".join(
        form.partition("\n    draw ")[0].replace("\n ", "\n>").replace(">" + " " * 15, "") + "\n"
        for form in forms
    )


@pytest.mark.parametrize("from_density", [False, True])
@pytest.mark.parametrize("call", SCALARS)
def test_a_built_in_agrees_with_scipy_by_its_draw_line_and_by_its_density(spec, call, from_density):
    own = without_draw(call.partition("(")[0]).replace(">   ", ">") if from_density else ""
    domain = "count" if is_discrete(SCALARS[call]) else "real"
    model = spec(f"{own} data x[n]: {domain}; for j in range(n): x[j] ~ {call}")
    assert all((law.form.draw is None) == from_density for law in simulator_of(model).program.laws.values())
    assert_follows(model.simulate(n=N)["x"], SCALARS[call])


def test_every_random_built_in_has_a_draw_line():
    assert [form.name.name for form in builtin_distributions() if not form.draw] == ["Point", "Flat"]


STATED = {"Binomial": (12, 0.3), "Poisson": (4.5,), "Geometric": (0.2,), "NegativeBinomial": (6, 2)}


def test_each_stated_mean_is_that_of_the_density(spec):
    assert [form.name.name for form in builtin_distributions() if form.mean] == list(STATED)
    for name, values in STATED.items():
        call = next(call for call in SCALARS if call.startswith(name))
        (law,) = simulator_of(
            spec(f"data x[n]: count; for j in range(n): x[j] ~ {call}")
        ).program.laws.values()
        density = Density(law, dict(zip(law.arguments, np.float64(values), strict=True)), {})
        summed = sum(count * np.exp(density.log(count)) for count in np.arange(200.0))
        assert density.evaluate(law.form.mean, np.nan) == pytest.approx(summed)
        assert summed == pytest.approx(SCALARS[call].mean())


def test_vectors_and_matrices_have_their_moments(spec):
    model = spec("""
        data x[n, 2]: real; data s[n]: simplex(3); data S[n]: covariance(2); data m[n, 3]: count
        data c[n]: category(4); param C: covariance(2); param p: simplex(3)
        for j in range(n):
        >x[j] ~ MvNormal([1, -1], C); >s[j] ~ Dirichlet([0.01, 2, 3]); >S[j] ~ InverseWishart(9, C)
        >m[j] ~ Multinomial(p); >c[j] ~ Categorical([0, 0.25, 0.75, 0])""")
    C, p = np.array([[2, 0.8], [0.8, 1]]), np.array([0.2, 0.3, 0.5])
    totals = np.outer(np.arange(N) % 7, [1, 0, 1])
    drawn = model.simulate({"C": C, "p": p}, data={"m": totals})
    assert np.allclose(drawn["x"].mean(0), [1, -1], atol=0.04)
    assert np.allclose(np.cov(drawn["x"].T), C, atol=0.06)
    assert_follows(drawn["s"][:, 1], stats.beta(2, 3.01))
    assert_follows(drawn["S"][:, 0, 0], stats.invgamma(4, scale=1))
    assert np.allclose(drawn["S"].mean(0), stats.invwishart(9, C).mean(), atol=0.01)
    assert (drawn["m"].sum(1) == totals.sum(1)).all()
    assert np.allclose(drawn["m"].sum(0) / totals.sum(), p, atol=0.01)
    assert np.allclose(np.bincount(drawn["c"], minlength=4) / N, [0, 0.25, 0.75, 0], atol=0.01)


def test_an_angle_lies_in_its_declared_range(spec):
    model = spec("data x[n]: interval(0, 2*PI); for j in range(n): x[j] ~ VonMises(0.1, 2)")
    x = model.simulate(n=N)["x"]
    assert x.min() >= 0 and x.max() <= 2 * np.pi
    assert_follows((x - 0.1 + np.pi) % (2 * np.pi) - np.pi, stats.vonmises(2))


@pytest.mark.parametrize(
    ("definition", "oracle"),
    [
        (
            "(x: positive | a: positive):; >support x >= a; >density 2*a**2/x**3",
            lambda a: stats.pareto(2, scale=a),
        ),
        ("(x: real | a: positive):; >density 1/(PI*(1 + (x - 1000*a)**2))", lambda a: stats.cauchy(1000 * a)),
        (
            "(x: real | a: positive):; >let s = (x - a)/a; >logdensity -s - exp(-s) - log(a)",
            lambda a: stats.gumbel_r(a, a),
        ),
        (
            "(x: real | a: positive):; >density 2*x/a**2 if 0 < x < a else 0",
            lambda a: stats.triang(1, scale=a),
        ),
        (
            "(x: count | a: positive):; >logdensity x*log(9*a) - 9*a - lgamma(x + 1)",
            lambda a: stats.poisson(9 * a),
        ),
        (
            "(x: positive | a: positive):; >density exp(-x/a)/a; >draw -a*log(uniform())",
            lambda a: stats.expon(scale=a),
        ),
    ],
)
def test_a_users_distribution_with_arguments_that_vary_by_row(spec, definition, oracle):
    a = np.exp(np.random.default_rng(0).normal(size=1200))
    model = spec(
        f"distribution D{definition}; data x[n]: real; data a[n]: positive; for j in range(n): x[j] ~ D(a[j])"
    )
    assert_follows(model.simulate(data={"a": a})["x"], oracle(a))


def test_a_narrow_peak_far_from_any_number_in_the_formula(spec):
    model = spec("""
        distribution D(x: positive):; >density exp(-(log(x) - 5)**2*5e5)*1000/sqrt(2*PI)/x
        data x[n]: positive; for j in range(n): x[j] ~ D()""")
    assert_follows(model.simulate(n=N)["x"], stats.lognorm(0.001, scale=np.exp(5)))


def test_a_heavy_discrete_tail_and_two_narrow_peaks(spec):
    model = spec("""
        distribution Zipf(x: count):; >support x >= 1; >density x**-1.2/5.591582441177751
        distribution Two(x: real):
        >density (0.3*exp(-(x + 50)**2*1e4/2) + 0.7*exp(-(x - 70)**2*1e4/2))*100/sqrt(2*PI)
        data k[n]: count; data x[n]: real; for j in range(n):; >k[j] ~ Zipf(); >x[j] ~ Two()""")
    drawn = model.simulate(n=N)
    for level in (1, 100, 1e5, 1e8):
        assert np.mean(drawn["k"] > level) == pytest.approx(zeta(1.2, level + 1) / zeta(1.2), abs=0.01)
    assert np.mean(drawn["x"] < 0) == pytest.approx(0.3, abs=0.01)
    assert_follows(drawn["x"][drawn["x"] > 0], stats.norm(70, 0.01))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("D(x[d]: real | m: real):; >logdensity -x @ x/2; data x[n, 2]: real", "add a draw line"),
        ("D(x: positive | m: real):; >density exp(-2*x); data x[n]: real", "is 0.5, not 1"),
        ("D(x: count | m: real):; >density 0.5**(x + 2); data x[n]: real", "is 0.5, not 1"),
        ("D(x: real | m: real):; >density 1; >draw normal(2); data x[n]: real", "shape of x"),
        ("D(x: real | m: real):; >density 1; >draw norml(); data x[n]: real", "normal"),
        ("D(x: real | m: real):; >density 1; >draw normal(m); data x[n]: real", "shape of x"),
        ("D(x: real | m: real):; >density 1; >draw gamma(); data x[n]: real", "cannot take"),
        ("D(x: real | m: real):; >density 1; >draw gamma(m, 2); data x[n]: real", "cannot take"),
        ("D(x: real | m: real):; >density exp(-abs(x))/2; >draw normal(); data x[n]: real", "do not follow"),
    ],
)
def test_what_cannot_be_drawn_is_refused(spec, text, words):
    with pytest.raises(SymemError, match=words):
        spec(f"distribution {text}; for j in range(n): x[j] ~ D(1)").simulate(n=50)
