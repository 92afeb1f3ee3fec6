import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from symem.runtime.layout import Domain
from symem.runtime.optimize.newton import maximize
from symem.runtime.optimize.unknowns import Unknown

REAL, POSITIVE = Domain("real"), Domain("positive", 0)
UNITS = [1e-9, 1, 1e9]
Y, A, B, C, SOFT = sp.symbols("y a b c soft")
GAMMA = A * sp.log(B) - sp.loggamma(A) + (A - 1) * sp.log(Y) - B * Y
STUDENT = (
    sp.loggamma((A + 1) / 2)
    - sp.loggamma(A / 2)
    - sp.log(A) / 2
    - sp.log(C)
    - (A + 1) / 2 * sp.log(1 + ((Y - B) / C) ** 2 / A)
)
NEGATIVE_BINOMIAL = sp.loggamma(Y + A) - sp.loggamma(A) + A * sp.log(A / (A + B)) + Y * sp.log(B / (A + B))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


class Scalars:
    """The log-likelihood of y (*batch, rows) in scalar parameters, differentiated by SymPy."""

    def __init__(self, density, y, weights=1.0, **domains):
        self.y, self.weights, self.calls = y, weights, []
        self.unknowns = [Unknown(name, d, tuple(range(y.ndim - 1))) for name, d in domains.items()]
        names = sp.symbols(list(domains))
        gradient = [density.diff(p) for p in names]
        hessian = [g.diff(q) for g in gradient for q in names]
        self.terms = sp.lambdify([Y, SOFT, *names], [density, *gradient, *hessian], "scipy", cse=True)

    def sums(self, params, softness=0.0):
        terms = self.terms(self.y, softness, *(params[u.name][..., None] for u in self.unknowns))
        return [(self.weights * np.broadcast_to(term, self.y.shape)).sum(-1) for term in terms]

    def value(self, *args):
        self.calls.append("value")
        return self.sums(*args)[0]

    def derivatives(self, *args):
        self.calls.append("derivatives")
        (q, *rest), n = self.sums(*args), len(self.unknowns)
        return q, rest[:n], [rest[n + p * n :][: p + 1] for p in range(n)]

    def fit(self, *start, free=None, kinked=False):
        params = {
            u.name: np.full(self.y.shape[:-1], s, float) for u, s in zip(self.unknowns, start, strict=True)
        }
        return maximize(self.unknowns, params, self.value, self.derivatives, free, kinked=kinked)


def fit_one(derivatives, start, domain=REAL, free=None, kinked=False):
    """Maximise over one array, given a function that returns Q, its gradient and its Hessian."""

    def blocks(params, *softness):
        q, gradient, hessian = derivatives(params["b"], *softness)
        return q, [gradient], [[hessian]]

    held = None if free is None else {"b": free}
    unknowns = [Unknown("b", domain)]
    return maximize(unknowns, {"b": start}, lambda *args: blocks(*args)[0], blocks, held, kinked=kinked)[0]


def logistic(x, y):
    def derivatives(b):
        eta = x @ b
        p = special.expit(eta)
        return (y * eta - np.logaddexp(0, eta)).sum(), (y - p) @ x, -(x.T * p * (1 - p)) @ x

    return derivatives


def poisson(x, y):
    def derivatives(b):
        rate = np.exp(x @ b)
        return (y * (x @ b) - rate).sum(), (y - rate) @ x, -(x.T * rate) @ x

    return derivatives


def design(seed, rows=200, columns=3):
    rng = np.random.default_rng(seed)
    return rng, np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


def test_gamma_from_a_cold_start_in_any_units_with_an_empty_component():
    y = np.random.default_rng(0).gamma([[0.2], [3], [500], [1]], size=(4, 100)) * np.c_[[*UNITS, 1]]
    shape, rate = Scalars(GAMMA, y, np.c_[[1, 1, 1, 0]], a=POSITIVE, b=POSITIVE).fit(1, 1)
    for k in range(3):
        expected, _, scale = stats.gamma.fit(y[k], floc=0)
        assert_allclose([shape[k], rate[k]], [expected, 1 / scale], rtol=1e-9)
    assert shape[3] == rate[3] == 1


@pytest.mark.parametrize("offset", [1e-4, 1e-11])
def test_a_warm_start_costs_two_calls_and_moves_even_below_rounding(offset):
    problem = Scalars(GAMMA, np.random.default_rng(1).gamma(3, size=100), a=POSITIVE, b=POSITIVE)
    best = problem.fit(1, 1)
    problem.calls.clear()
    assert_allclose(problem.fit(best[0] * (1 + offset), best[1]), best, rtol=offset / 100)
    assert problem.calls == ["derivatives", "value"]


def test_a_held_shape_keeps_its_bits():
    y = np.random.default_rng(2).gamma(3, size=50)
    shape, rate = Scalars(GAMMA, y, a=POSITIVE, b=POSITIVE).fit(2.1, 1, free={"a": np.array(False)})
    assert shape == 2.1
    assert_allclose(rate, 2.1 / y.mean(), rtol=1e-12)


@pytest.mark.parametrize("centre", [0, 3, 1e4])
def test_student_t_is_not_concave(centre):
    y = np.random.default_rng(3).standard_t(4, 300)
    expected = stats.t.fit(
        y, optimizer=lambda f, x, args, disp: optimize.fmin(f, x, args, 1e-9, 1e-12, disp=0)
    )
    df, mean, scale = Scalars(STUDENT, (y + centre) * np.c_[UNITS], a=POSITIVE, b=REAL, c=POSITIVE).fit(
        1, 0, 1
    )
    assert_allclose(np.c_[df, mean / UNITS - centre, scale / UNITS], [expected] * 3, rtol=1e-5)


def test_weibull_in_any_units():
    y = np.random.default_rng(4).weibull(2.5, 200)
    k = optimize.brentq(lambda k: 1 / k + np.log(y).mean() - np.average(np.log(y), weights=y**k), 1, 9)
    density = sp.log(A / B) + (A - 1) * sp.log(Y / B) - (Y / B) ** A
    shape, scale = Scalars(density, y * np.c_[UNITS], a=POSITIVE, b=POSITIVE).fit(1, 1)
    assert_allclose(np.c_[shape, scale / UNITS], [[k, np.mean(y**k) ** (1 / k)]] * 3, rtol=1e-10)


def test_a_shape_that_runs_to_infinity_stops_before_q_loses_its_digits():
    y = np.random.default_rng(5).binomial(10, np.c_[[0.1, 0.5, 0.9]], (3, 200)).astype(float)
    problem = Scalars(NEGATIVE_BINOMIAL, y, a=POSITIVE, b=POSITIVE)
    found = (1, 1)
    for _ in range(40):
        found = problem.fit(*found)
    assert np.all((found[0] > 1e4) & (found[0] < 1e9))
    assert_allclose(found[1], y.mean(1), rtol=1e-5)


def test_a_variance_far_too_small_to_matter_still_grows():
    y = 1e9 * np.random.default_rng(6).normal(0, 2, 100)
    (found,) = Scalars(-sp.log(A + 1e18) - Y**2 / (A + 1e18), y, a=POSITIVE).fit(1)
    assert_allclose(found, np.mean(y**2) - 1e18)


def test_a_saddle_is_left():
    y = np.random.default_rng(7).normal(0, 2, 100)
    (found,) = Scalars(-sp.log(A**2 + 1) - Y**2 / (A**2 + 1), y, a=REAL).fit(0)
    assert_allclose(found**2, np.mean(y**2) - 1)


def test_a_probability_reaches_its_bound_or_stays_off_it():
    y = np.array([[1.0, 1e9], [1, 1], [0, 5]])
    density = Y * sp.log(1 - A) + sp.log(A)
    (found,) = Scalars(density, y, a=Domain("probability", 0, 1)).fit(0.9)
    assert_allclose(found, [2 / (1e9 + 3), 0.5, 2 / 7], rtol=1e-7)
    (found,) = Scalars(Y * sp.log(1 + A), y, a=Domain("interval", 0.1, 0.7)).fit(0.3)
    assert_array_equal(found, 0.7)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("unit", UNITS)
def test_logistic_regression(unit, start):
    rng, x = design(8)
    y = rng.random(200) < special.expit(x @ [0.5, -1, 2])
    expected = optimize.root(lambda b: logistic(x, y)(b)[1], np.zeros(3), tol=1e-13).x
    assert_allclose(fit_one(logistic(x * unit, y), np.full(3, float(start))) * unit, expected, rtol=1e-9)


@pytest.mark.parametrize("unit", UNITS)
def test_poisson_regression(unit):
    rng, x = design(9)
    y = rng.poisson(np.exp(x @ [0.5, -1, 0.3]))
    expected = optimize.root(lambda b: poisson(x, y)(b)[1], [0.5, -1, 0.3], tol=1e-13).x
    assert_allclose(fit_one(poisson(x, y * unit), np.zeros(3)), expected + [np.log(unit), 0, 0], rtol=1e-9)


def test_a_shear_keeps_timestamps_accurate():
    rng, x = design(10, columns=2)
    t = 1e9 + 10 * x[:, 1]
    centred = np.c_[x[:, 0], t - 1e9]
    regression = logistic(centred, rng.random(200) < special.expit(x[:, 1]))

    def derivatives(params):
        q, g, h = regression(np.array([params["a"] + 1e9 * params["b"], params["b"]]))
        return q, list(g), [h[0, :1], h[1]]

    unknowns, start = [Unknown("a", REAL), Unknown("b", REAL)], {"a": np.array(0.0), "b": np.array(0.0)}
    a, b = maximize(unknowns, start, lambda p: derivatives(p)[0], derivatives, {}, {(0, 1): np.array(1e9)})
    expected = optimize.root(lambda b: regression(b)[1], np.zeros(2), tol=1e-13).x
    assert_allclose([a + 1e9 * b, b], expected, atol=1e-7)


def test_separated_classes_stay_finite():
    _, x = design(11)
    regression, b = logistic(x, x[:, 1] > 0), np.zeros(3)
    for _ in range(30):
        b = fit_one(regression, b)
    assert regression(b)[0] > -1e-9 and np.abs(b).max() < 1e6


def test_a_softmax_with_no_reference_class_does_not_drift():
    rng, x = design(12)
    y = rng.multinomial(1, special.softmax(x @ rng.normal(size=(3, 4)), 1))

    def derivatives(b):
        log_p = special.log_softmax(x @ b, 1)
        p = np.exp(log_p)
        hessian = np.einsum("ja,jk,jb,jkl->akbl", x, p, x, p[:, None, :] - np.eye(4))
        return (y * log_p).sum(), x.T @ (y - p), hessian

    b = first = fit_one(derivatives, np.zeros((3, 4)))
    for _ in range(20):
        b = fit_one(derivatives, b)
    assert_allclose(derivatives(first)[1], 0, atol=1e-11)
    assert_allclose(b, first, atol=1e-12)
    assert np.abs(b).max() < 5


def test_nonnegative_coefficients_match_a_bounded_optimiser():
    rng, x = design(13, columns=6)
    x[:, 2] += x[:, 1]
    regression = poisson(x, rng.poisson(np.exp(x @ [0.5, -1, 0.8, 0.2, -0.3, 0])))
    expected = optimize.minimize(
        lambda b: [-part for part in regression(b)[:2]],
        np.zeros(6),
        jac=True,
        bounds=[(0, None)] * 6,
        tol=1e-15,
    ).x
    found = fit_one(regression, np.ones(6), Domain("nonnegative", 0))
    assert_allclose(found, expected, atol=1e-6)
    assert_array_equal(found == 0, expected == 0)


def test_a_simplex_keeps_its_zeros_and_held_entries():
    likelihood = np.random.default_rng(14).gamma(0.5, size=(100, 6)) * [1, 1, 1, 1.2, 1, 0.01]

    def derivatives(p):
        scores = likelihood / (likelihood @ p)[:, None]
        return np.log(likelihood @ p).sum(), scores.sum(0), -scores.T @ scores

    start, free = np.array([0.1, 0, 0.1, 0.2, 0.2, 0.4]), np.arange(6) > 0
    expected = start.copy()
    for _ in range(2000):
        counts = (expected * derivatives(expected)[1])[1:]
        expected[1:] = 0.9 * counts / counts.sum()
    found = fit_one(derivatives, start, Domain("simplex", 0, 1, 6), free)
    assert_array_equal(found[:2], [0.1, 0])
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("blocks", [[0, 0, 0], [0, 1, 0]])
def test_a_covariance_with_held_zeros(blocks, unit):
    x = np.random.default_rng(15).normal(size=(50, 3)) @ np.array([[1, 2, 30], [0, 0.1, 1], [0, 0, 0.5]])
    sample = x.T @ x / 50 * unit**2

    def derivatives(s):
        p = np.linalg.inv(s)
        w = p @ sample @ p
        hessian = np.einsum("ad,cb->abcd", p - w, p) - np.einsum("ad,cb->abcd", p, w)
        return -np.linalg.slogdet(s)[1] - np.trace(p @ sample), w - p, hessian

    free = np.equal.outer(blocks, blocks)
    found = fit_one(derivatives, np.eye(3), Domain("covariance", size=3), free)
    assert_allclose(found, sample * free, rtol=1e-8)
    assert_array_equal(found, found.T)


def test_a_laplace_location_is_the_weighted_median():
    rng = np.random.default_rng(16)
    y, weights = rng.laplace(2, size=101), rng.random(101)
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    density = -sp.log(2 * B) - sp.sqrt((Y - A) ** 2 + SOFT**2) / B
    mean, scale = Scalars(density, y * np.c_[UNITS], weights, a=REAL, b=POSITIVE).fit(0, 1, kinked=True)
    assert_allclose(mean / UNITS, median, rtol=1e-9)
    assert_allclose(scale / UNITS, np.average(np.abs(y - median), weights=weights), rtol=1e-7)


def absolute(x, y, b, softness):
    r = y - x @ b
    size = np.hypot(r, softness)
    return -size.sum(), (r / size) @ x, -(x.T * (softness**2 / size**3)) @ x


@pytest.mark.parametrize("unit", UNITS)
def test_least_absolute_deviations_match_a_linear_program(unit):
    rng, x = design(17, 100, 5)
    y = x @ rng.normal(size=5) + rng.laplace(size=100)
    best = -optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(5), bounds=(-1, 1)).fun
    found = fit_one(lambda b, softness: absolute(x, y * unit, b, softness), np.zeros(5), kinked=True)
    assert_allclose(np.abs(y - x @ found / unit).sum(), best, rtol=1e-11)


def test_an_orthogonal_lasso_is_soft_thresholding():
    y = np.array([3, -0.5, 0.99, -1.01, 0])

    def derivatives(b, softness):
        q, gradient, hessian = absolute(np.eye(5), 0, b, softness)
        return q - (y - b) @ (y - b) / 2, gradient + y - b, hessian - np.eye(5)

    assert_allclose(fit_one(derivatives, np.zeros(5), kinked=True), [2, 0, 0, -0.01, 0], atol=1e-9)


@pytest.mark.parametrize("unit", UNITS)
def test_a_start_at_which_q_overflows(unit):
    y = np.random.default_rng(18).gumbel(size=100)
    density = -sp.log(B) - (Y - A) / B - sp.exp((A - Y) / B)
    found = Scalars(density, y * unit, a=REAL, b=POSITIVE).fit(0, 1)
    assert_allclose(np.array(found) / unit, stats.gumbel_r.fit(y), rtol=1e-8)


def test_an_invalid_problem_stays_and_does_not_stop_its_neighbour():
    y = np.array([[1.0, 2, 6], [1, np.nan, 6]])
    (rate,) = Scalars(sp.log(A) - A * Y, y, a=POSITIVE).fit(2)
    assert_allclose(rate, [1 / 3, 2], rtol=1e-13)
