"""Quadrature against distribution functions, dense grids and direct sums."""

from functools import partial

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO
from symem.runtime.quadrature.counts import place_counts
from symem.runtime.quadrature.placing import place_around, place_distinct
from symem.runtime.quadrature.quadrature import place_nodes

normal = stats.norm.logpdf
place_concave = partial(place_nodes, concave=True)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def integrate(f, lower, upper, place=place_nodes):
    """The log integral, the nodes, and their posterior probabilities."""
    lower, upper = np.broadcast_arrays(np.array(lower, float), np.array(upper, float))
    nodes, log_weights = place(lambda u: f(*u), lower, upper)
    assert np.isfinite(nodes).all()
    inside = (lower[:, None] < nodes) & (nodes < upper[:, None])
    assert place is place_counts or (inside | ~(lower < upper).all(axis=0) | (lower == upper)[:, None]).all()
    terms = f(*nodes) + log_weights
    total = special.logsumexp(terms, axis=0)
    return total, nodes, np.exp(terms - total)


DISTRIBUTIONS = [
    stats.weibull_min(0.5),
    stats.weibull_min(8, scale=1e4),
    stats.gamma(0.3, scale=1e-9),
    stats.gamma(0.02),
    stats.lognorm(2),
    stats.t(3),
    stats.t(0.5),
    stats.cauchy(5, 0.01),
    stats.laplace(1, 2),
    stats.beta(0.3, 0.2),
    stats.beta(200, 3),
    stats.pareto(0.5),
    stats.gumbel_r(),
    stats.triang(0.3),
]


@pytest.mark.parametrize("law", DISTRIBUTIONS, ids=lambda law: f"{law.dist.name}{law.args}")
def test_censoring_matches_the_distribution_function(law):
    cuts = np.array([law.support()[0], *law.ppf([0.02, 0.3, 0.6, 0.95]), law.support()[1]])
    lower, upper = (cuts[i] for i in np.triu_indices(len(cuts), 1))
    total, _, _ = integrate(law.logpdf, [lower], [upper])
    assert_allclose(total, np.log(law.cdf(upper) - law.cdf(lower)), atol=2e-9)


@pytest.mark.parametrize(
    ("law", "cut"),
    [
        (stats.norm(), 40),
        (stats.norm(), 1e3),
        (stats.weibull_min(3), 30),
        (stats.t(2), 1e12),
        (stats.lognorm(1), 1e15),
    ],
)
def test_far_tails(law, cut):
    assert_allclose(integrate(law.logpdf, [cut], [inf])[0], law.logsf(cut), rtol=1e-11)


@pytest.mark.parametrize("bounds", [(-inf, inf), (0, inf), (-1e50, 1e60)])
def test_units_and_offsets_do_not_matter(bounds):
    mean, sd = np.array([(20, 1), (1e9, 1), (1e-7, 1e-9), (3, 1e-8), (1e30, 1e25), (1e-40, 1e-42)]).T
    total, (u,), p = integrate(lambda u: normal(u, mean, sd), [bounds[0] + 0 * mean], [[bounds[1]]])
    assert_allclose(total, 0, atol=1e-7)
    assert_allclose((p * ((u - mean) / sd) ** 2).sum(axis=0), 1, atol=1e-6)


def test_narrow_interval():
    assert_allclose(
        integrate(normal, [2], [2 + 2.0**-30])[0], normal(2 + 2.0**-31) - 30 * np.log(2), atol=1e-9
    )


def test_moments_reach_into_the_tails():
    _, (u,), p = integrate(stats.gamma(0.3).logpdf, [0], [inf])
    assert_allclose([p @ u, p @ np.log(u), p @ u**2], [0.3, special.digamma(0.3), 0.39], rtol=1e-8)
    _, (u,), p = integrate(stats.gamma(1.6).logpdf, [0], [inf])
    assert_allclose(p @ (1 / u), 1 / 0.6, rtol=1e-8)
    for law in (stats.lognorm(2), stats.t(3)):
        _, (u,), p = integrate(law.logpdf, *np.array(law.support())[:, None])
        assert_allclose(p @ u**2, law.moment(2), rtol=1e-7)


@pytest.mark.parametrize("law", [stats.pareto(2, scale=5), stats.uniform(-1, 4), stats.expon()])
def test_support_may_end_inside_the_bounds(law):
    assert_allclose(integrate(lambda u: np.maximum(law.logpdf(u), LOG_ZERO), [-inf], [inf])[0], 0, atol=1e-8)


@pytest.mark.parametrize(
    ("mean", "sd"), [(3, 1), (8, 1), (20, 1), (100, 1), (30, 0.2), (0, 1e-3), (50, 10), (5, 0.1)]
)
def test_several_modes(mean, sd):
    total, (u,), p = integrate(lambda u: np.logaddexp(normal(u), normal(u, mean, sd)), [-inf], [inf])
    assert_allclose([total, p @ u], [np.log(2), mean / 2], atol=1e-7)


def student(u, mean, scale, df):
    return -(df + 1) / 2 * np.log1p(((u - mean) / scale) ** 2 / df) - np.log(scale)


def log_integral(f, places):
    """By a Gauss-Legendre rule on panels that shrink towards each of the places where f is sharp."""
    edges = np.unique(np.add.outer(places, 1e-6 * np.sinh(np.arange(-40, 40.1, 0.5))))
    points, weights = np.polynomial.legendre.leggauss(20)
    half = np.diff(edges)[:, None] / 2
    return special.logsumexp(f(edges[:-1, None] + half * (1 + points)), b=half * weights)


PEAKS = {
    "outlier under a normal prior": (lambda u: normal(u) + student(u, 7, 1e-5, 1), [0, 7]),
    "outlier under a t prior": (lambda u: student(u, 3, 1e-4, 10) + normal(u, 15), [3, 15]),
    "two t tails": (lambda u: student(u, 0, 1, 30) + student(u, 3e5, 1, 30), [0, 3e5]),
    "rows that disagree": (
        lambda u: sum(student(u, y, 1, 4) for y in (-900, -898, 50, 51, 4000, 4003)),
        [-899, 50, 4001],
    ),
    "square": (lambda u: normal(u, 0.3) + normal(u**2, 4, 1e-4), [-2, 2]),
    "periodic": (
        lambda u: normal(u, 0, 3) + normal(np.sin(u), 0.5, 0.01),
        np.add.outer([1 / 6, 5 / 6], np.arange(-8, 9, 2)).ravel() * np.pi,
    ),
}


@pytest.mark.parametrize("name", PEAKS)
def test_narrow_and_distant_peaks(name):
    f, places = PEAKS[name]
    assert_allclose(integrate(f, [-inf], [inf])[0], log_integral(f, places), atol=1e-7, rtol=0)


def test_too_many_peaks_give_no_value():
    assert np.isnan(integrate(lambda u: normal(u, 0, 1e4) + normal(np.sin(u), 0.5, 0.01), [-inf], [inf])[0])


@pytest.mark.parametrize(
    ("f", "places", "options"),
    [
        (lambda u: normal(u) - 0.01 * abs(u - 1), [1], {}),
        (lambda u: normal(u) - np.logaddexp(0, 50 * (u - 4)), [0, 4], {"concave": True}),
        (lambda u: normal(u, 0.3) + normal(u**2, 4, 0.01), [-2, 2], {"smooth": True}),
    ],
    ids=["faint kink", "cliff in the tail", "two peaks"],
)
def test_features_of_a_plane_that_a_coarse_grid_hides(f, places, options):
    total, _, _ = integrate(lambda u, v: f(u) + normal(v), -inf, [inf, inf], partial(place_nodes, **options))
    assert_allclose(total, log_integral(f, places), atol=1e-6, rtol=0)


@pytest.mark.parametrize("decoys", [0, 12])
def test_bumps_at_known_centres(decoys):
    lower, upper = np.array([[-inf, -inf, 0, 0, 2, 3]]), np.array([[inf, inf, inf, 1, 2, 1]])
    mean, sd = np.array([1e4, 1.3, 0.2, 5, 2, 0]), 1e-4

    def f(u):
        return np.maximum(np.log(stats.norm.pdf(u) + stats.norm.pdf(u, mean, sd)), LOG_ZERO)

    centres = [np.array([0 * mean, mean]), np.arange(20.0, 20 + decoys)[:, None] + 0 * mean]
    total, _, _ = integrate(f, lower, upper, partial(place_around, centres=centres))
    masses = [2, 2, 1.5, special.ndtr(1) - 0.5, np.exp(f(2)[4]), 0]
    assert_allclose(np.exp(total), masses, rtol=1e-7)


def test_equal_ranges_are_integrated_once():
    lower, widths = np.array([[1, 0.3, 2, 1, 0.7, 1, 2]]), set()
    upper = np.where(lower < 1, lower, inf)

    def f(u):
        widths.add(u.shape[-1])
        return -u[0]

    nodes, log_weights = place_distinct(place_nodes, f, lower, upper)
    assert widths == {3}
    assert_allclose(special.logsumexp(log_weights - nodes[0], axis=0), -lower[0], atol=1e-9)


@pytest.mark.parametrize("sd", [0.3, 1, 3])
def test_skewed_posteriors_take_few_nodes(sd):
    counts, evaluated = np.array([[0, 1, 2], [5, 30, 300]]), []

    def f(u):
        evaluated.append(len(u))
        return counts * u - np.exp(u) - (u / sd) ** 2 / 2

    total, _, _ = integrate(f, np.full((1, 2, 3), -inf), inf, place_concave)
    assert sum(evaluated) < 250
    grid = np.arange(-30, 10, 0.01)[:, None, None]
    assert_allclose(total, special.logsumexp(f(grid), axis=0) + np.log(0.01), atol=1e-8, rtol=0)


@pytest.mark.parametrize(("rows", "sd"), [(2, 1), (5, 3), (40, 1)])
def test_logistic_model_with_two_effects(rows, sd):
    rng = np.random.default_rng(0)
    x, sign = rng.normal(1, 1, (rows, 1, 3)), rng.choice([-1, 1, 1, 1], (rows, 1, 3))

    def f(a, b):
        return special.log_expit(sign * (a + b * x)).sum(axis=0) - (a**2 + b**2) / (2 * sd**2)

    total, _, _ = integrate(f, np.full((2, 3), -inf), inf, place_concave)
    line, step = np.linspace(-7.5 * sd, 7.5 * sd, 161, retstep=True)
    dense = f(*(axis.reshape(-1, 1) for axis in np.meshgrid(line, line)))
    assert_allclose(total, special.logsumexp(dense, axis=0) + 2 * np.log(step), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("f", "lower", "upper", "expected"),
    [
        (lambda u, v: normal(u, 1e6, 1e3) + normal(v, u, 1e-2), -inf, [inf, inf], 0),
        (lambda u, v: stats.gamma.logpdf(u, 3) + normal(v, 5, u**-0.5), [0, -inf], inf, 0),
        (lambda u, v: normal(u) + normal(v, u), [0, 0], inf, np.log(3 / 8)),
        (lambda u, v: normal(u) + normal(v, u), [2, -inf], [2, inf], normal(2)),
        (lambda u, v: normal(u) + normal(v, u), [-inf, 2], [inf, 2], normal(2, 0, 2**0.5)),
        (lambda u, v: -abs(u - 1) - abs(v - u / 2), -inf, [inf, inf], np.log(4)),
    ],
    ids=["ridge", "funnel", "orthant", "first known", "second known", "kinks"],
)
def test_two_dimensions(f, lower, upper, expected):
    assert_allclose(integrate(f, lower, upper)[0], expected, atol=1e-7)


def test_three_dimensions_are_refused_unless_the_model_is_smooth():
    with pytest.raises(ValueError, match="two dimensions, or three if the model is smooth"):
        place_nodes(lambda u: u[0], np.zeros(3), np.ones(3))


@pytest.mark.parametrize(("place", "log_total"), [(place_nodes, 0), (place_counts, -np.log1p(-np.exp(-1)))])
def test_known_impossible_and_invalid_elements(place, log_total):
    offset = np.array([0, 0, 0, nan, LOG_ZERO, 0])
    total, nodes, _ = integrate(
        lambda u: offset - u, [[0, 2, 3, 0, 0, nan]], [[inf, 2, 1, inf, inf, 1]], place
    )
    assert_allclose(total[[0, 1, 3, 5]], [log_total, -2, nan, nan], atol=1e-10)
    assert_array_equal(nodes[0, :, 1], 2)
    assert (total[[2, 4]] < IMPOSSIBLE).all()


@pytest.mark.parametrize("place", [place_nodes, place_counts])
@pytest.mark.parametrize("rows", [0, 3])
def test_known_values_need_one_node(place, rows):
    total, nodes, _ = integrate(lambda u: -u, np.full((1, rows), 2), 2, place)
    assert nodes.shape == (1, 1, rows)
    assert_array_equal(total, -2)


@pytest.mark.parametrize("mean", [0.01, 3, 50, 1e3, 1e6])
@pytest.mark.parametrize("size", [0.5, 20, inf])
def test_censored_counts(mean, size):
    law = stats.poisson(mean) if size == inf else stats.nbinom(size, size / (size + mean))
    middle, far = np.ceil([mean, mean + 3 * law.std()])
    lower, upper = np.array([(0, inf), (1, inf), (middle, inf), (far, inf), (0, middle), (middle, far)]).T
    total, (k,), p = integrate(law.logpmf, [lower], [upper], place_counts)
    assert ((k == np.round(k)) & (lower <= k) & (k <= upper)).all()
    assert_allclose(total, np.log(law.sf(lower - 1) - law.sf(upper)), atol=1e-11 + 1e-14 * mean, rtol=0)
    assert_allclose(p[:, 0] @ k[:, 0], mean, rtol=1e-9)


def test_count_seen_through_thinning():
    seen, mean = np.array([0, 3, 40, 5000]), np.array([0.5, 10, 90, 2e4])
    total, (k,), p = integrate(
        lambda k: stats.poisson.logpmf(k, mean) + stats.binom.logpmf(seen, k, 0.3),
        [0 * seen],
        inf,
        place_counts,
    )
    assert_allclose(total, stats.poisson.logpmf(seen, 0.3 * mean), atol=1e-9, rtol=0)
    assert_allclose((p * k).sum(axis=0), seen + 0.7 * mean, rtol=1e-10)
