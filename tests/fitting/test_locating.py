"""Default fits of peaks, bends and waves, against SciPy on a likelihood that is written out here."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, special, stats

from symem.fitting.periodogram import strongest_frequencies
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.lowering import lower
from tests.engine.harness import parse
from tests.engine.spec_table import THOROUGH

model_of = cache(parse)


def curve(mean, real, positive="", more=""):
    return (
        f"data y[n], t[n]: real\n{more}\nparam {real}: real\nparam {positive}s: positive\n"
        f"for j in range(n):\n    y[j] ~ Normal({mean}, sd=s)\n"
    )


PEAK = curve("b + A * exp(-(t[j] - m)**2 / (2 * w**2))", "b, A, m", "w, ")
LINES = curve("sum(A[k] / (1 + ((t[j] - m[k]) / w)**2) for k in range(2))", "A[2], m[2]", "w, ")
HINGE = curve("a + b * (t[j] - k + abs(t[j] - k))", "a, b, k")
WAVE = curve("A * sin(2 * PI * t[j] / P) + B * cos(2 * PI * t[j] / P)", "A, B", "P, ")
BY_GROUP = curve("A * exp(-(t[j] - m[g[j]])**2 / w)", "A, m[G]", "w, ", "data g[n]: category(G)")
RANDOM_PEAK = curve(
    "A * exp(-(t[j] - u[g[j]])**2 / (2 * w**2))",
    "A, m",
    "w, v, ",
    "data g[n]: category(G)\nlatent u[G]: real\nfor i in range(G):\n    u[i] ~ Normal(m, var=v)",
)
TOLERANCE = """
data  y[n]: binary
data  t[n]: real
param m, r: real
for j in range(n):
    y[j] ~ Bernoulli(0.1 + 0.8 * sigmoid(r * (t[j] - m)))
"""


def bump(t, centre, width):
    return np.exp(-((t - centre) ** 2) / (2 * width**2))


def least_squares_loglik(y, mean, start):
    """From a start that knows the truth."""
    residuals = optimize.least_squares(lambda p: y - mean(*p), start, x_scale="jac", xtol=1e-14).fun
    return stats.norm(0, np.sqrt(np.mean(residuals**2))).logpdf(residuals).sum()


def best_on_a_grid(y, designs):
    variance = min(np.linalg.lstsq(design, y)[1][0] for design in designs) / len(y)
    return -len(y) / 2 * (np.log(2 * np.pi * variance) + 1)


def assert_reaches(fit, loglik):
    assert fit.converged and fit.loglik == pytest.approx(loglik, abs=0.01)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("rows", "origin", "unit", "height", "width"),
    [(40, 400, 300, 8, 0.04), (300, 1.7e9, 1e6, -5, 0.01), (300, 0, 1e-7, 5, 0.01), (20_000, 0, 1, 2, 4e-4)],
)
def test_a_peak_or_a_dip_is_found_at_any_origin_unit_and_width(rng, rows, origin, unit, height, width):
    u = rng.random(rows)
    y = 3 + height * bump(u, 0.8, width) + rng.normal(size=rows)
    best = least_squares_loglik(y, lambda b, a, m, w: b + a * bump(u, m, w), [3, height, 0.8, width])
    assert_reaches(model_of(PEAK).fit({"t": origin + unit * u, "y": y}), best)


@pytest.mark.parametrize("init", [{"m": 0}, {"s": 2}, {"b": 0, "A": 1, "m": 0, "w": 1, "s": 1}])
def test_a_peak_that_is_started_far_from_the_data_is_found(rng, init):
    t = np.linspace(400, 700, 100)
    y = 6 * bump(t, 640, 9) + rng.normal(size=100)
    fit = model_of(PEAK).fit({"t": t, "y": y}, init=init)
    assert_reaches(fit, least_squares_loglik(y, lambda b, a, m, w: b + a * bump(t, m, w), [0, 6, 640, 9]))
    assert np.all(np.diff(fit.history) >= 0)


def test_a_start_on_the_lesser_peak_stays_there(rng):
    t = np.linspace(400, 700, 100)
    y = 4 * bump(t, 450, 9) + 9 * bump(t, 640, 9) + 0.3 * rng.normal(size=100)
    fit = model_of(PEAK).fit({"t": t, "y": y}, init={"b": 0, "A": 3, "m": 455, "w": 8, "s": 1})
    assert fit.params["m"] == pytest.approx(450, abs=3)


def test_two_lines_side_by_side_are_told_apart(rng):
    def mean(first, second, here, there, width):
        return first / (1 + ((t - here) / width) ** 2) + second / (1 + ((t - there) / width) ** 2)

    t, truth = np.linspace(5000, 6000, 200), [12, 7, 5150, 5220, 12]
    y = mean(*truth) + rng.normal(size=200)
    assert_reaches(model_of(LINES).fit({"t": t, "y": y}), least_squares_loglik(y, mean, truth))


@pytest.mark.parametrize("seed", range(3))
def test_a_bend_is_at_the_best_of_its_many_maxima(seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(1950, 2020, 80)
    y = 0.2 * np.maximum(t - 1995, 0) + rng.normal(size=80)
    knots = np.append(np.linspace(1985, 2005, 1000), np.sort(t)[2:-2])
    best = best_on_a_grid(y, (np.column_stack([t**0, np.maximum(t - knot, 0)]) for knot in knots))
    assert_reaches(model_of(HINGE).fit({"t": t, "y": y}), best)


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_period_is_found_at_any_origin(rng, origin):
    t = rng.uniform(0, 2e6, 150)
    y = 2 * np.sin(2 * np.pi * t / 86400 + 1) + rng.normal(size=150)
    best = least_squares_loglik(
        y, lambda a, phase, rate: a * np.sin(rate * t + phase), [2, 1, 2 * np.pi / 86400]
    )
    assert_reaches(model_of(WAVE).fit({"t": origin + t, "y": y}), best)


def test_each_group_has_its_own_peak(rng):
    g, t, centres = np.arange(360) % 6, rng.uniform(400, 700, 360), rng.uniform(420, 680, 6)
    y = 8 * bump(t, centres[g], 12) + rng.normal(size=360)
    best = least_squares_loglik(y, lambda a, w, *m: a * bump(t, np.array(m)[g], w), [8, 12, *centres])
    assert_reaches(model_of(BY_GROUP).fit({"t": t, "g": g, "y": y}), best)


@pytest.mark.skipif(not THOROUGH, reason="slow to fit")
def test_a_peak_that_varies_at_random_between_groups_is_found(rng):
    g, t, nodes = np.arange(120) % 4, rng.uniform(400, 700, 120), np.linspace(-5, 5, 201)
    y = 8 * bump(t, 640 + np.array([-9, -3, 4, 8])[g], 20) + rng.normal(size=120)

    def loglik(a, m, w, sd, s):
        rows = stats.norm(a * bump(t[:, None], m + sd * nodes, w), s).logpdf(y[:, None])
        return special.logsumexp(np.eye(4)[:, g] @ rows, axis=1, b=0.05 * stats.norm.pdf(nodes)).sum()

    best = optimize.minimize(lambda p: -loglik(*p), [8, 640, 20, 6, 1])
    assert_reaches(model_of(RANDOM_PEAK).fit({"t": t, "g": g, "y": y}, restarts=1), -best.fun)


def test_a_falling_step_is_found_in_binary_data(rng):
    def chance(middle, rate):
        return 0.1 + 0.8 * special.expit(rate * (t - middle))

    t = rng.uniform(5000, 6000, 300)
    y = rng.random(300) < chance(5700, -0.02)
    best = optimize.minimize(
        lambda p: -stats.bernoulli(chance(*p)).logpmf(y).sum(), [5700, -0.02], method="Nelder-Mead"
    )
    assert_reaches(model_of(TOLERANCE).fit({"t": t, "y": y}), -best.fun)


def test_the_periodogram_finds_a_wave_that_is_faster_than_uneven_times(rng):
    t = rng.uniform(0, 100, 200)
    found = strongest_frequencies(t, (np.sin(9 * t) + t / 10)[:, None], most_cycles=400, count=1)
    assert found == pytest.approx([9], abs=0.005)


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        ("c * exp(-((t[j] - a)**2 + (u[j] - b)**2) / k)", [("centre", 2, "abk")]),
        ("c * exp(-(t[j] - a)**2) * exp(-(u[j] - b)**2)", [("centre", 2, "ab")]),
        ("exp(-(t[j] - a)**2) + exp(-(t[j] - a - b)**2)", [("centre", 1, "a"), ("centre", 1, "b")]),
        ("c / (1 + exp(b * (log(t[j]) - a)))", [("centre", 1, "ab")]),
        ("c * sigmoid(a + b * t[j])", [("centre", 1, "ab")]),
        ("c * t[j] / (k + t[j])", [("ratio", 1, "k")]),
        ("1 / (1 + (t[j] / k)**c)", [("ratio", 1, "k")]),
        ("exp(a * cos(k * t[j] + b))", [("wave", 1, "bk")]),
        ("exp(c * sqrt((t[j] - a)**2) + b)", [("kink", 1, "a")]),
        ("exp(u[j] + a + b * t[j])", []),
        ("c * exp(-k * t[j])", []),
        ("c + k * t[j]", []),
    ],
)
def test_the_algebra_says_which_parameters_are_locations(mean, expected):
    spec = (
        "data y[n]: count\ndata t[n], u[n]: real\nparam a, b: real\nparam c, k, r: positive\n"
        f"for j in range(n):\n    y[j] ~ NegativeBinomial(mean={mean}, shape=r)\n"
    )
    found = [
        (each.kind, len(each.covariates), "".join(sorted(param[1] for param, _ in each.values)))
        for each in lower(declare(parse_spec(spec, "<test>"))).layout.locations
    ]
    assert sorted(found) == expected


@pytest.mark.parametrize("mean", ["b + A * (t[j] - m)**2", "A * (t[j] - m) * (t[j] - b)"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_parabola_by_its_vertex_or_its_roots_at_any_offset(mean, offset):
    rng = np.random.default_rng(1)
    t = rng.uniform(0, 1000, 300)
    y = rng.normal(1e-5 * (t - 400) * (t - 800), 0.3)
    residuals = y - np.polyval(np.polyfit(t, y, 2), t)
    fit = model_of(curve(mean, "b, A, m")).fit({"t": t + offset, "y": y})
    assert fit.converged
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum(), abs=1e-4)
