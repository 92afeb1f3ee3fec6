"""What is drawn, against SciPy's distributions and the textbook's formulas."""

import numpy as np
import pytest
from scipy import stats

import symem


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_data()


def test_a_marginal_integrates_the_other_columns_out(example):
    fit = example("gmm")
    (axes,) = fit.plot("density", show=["waiting"]).axes
    x, total = line(axes, "fit")
    w, mu, Sigma = fit.params.values()
    parts = w * stats.norm(mu[:, 1], np.sqrt(Sigma[:, 1, 1])).pdf(x[:, None])
    np.testing.assert_allclose(total, parts.sum(1))
    np.testing.assert_allclose(line(axes, "z = 1")[1], parts[:, 1], atol=1e-15)
    heights, edges, _ = axes.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_a_region_holds_the_probability_that_it_claims(example):
    fit = example("gmm")
    (axes,) = fit.plot().axes
    for mu, Sigma, contours in zip(fit.params["mu"], fit.params["Sigma"], axes.collections[1:], strict=True):
        for path, coverage in zip(contours.get_paths(), (0.9, 0.5), strict=True):
            off = path.vertices - mu
            distances = np.sum(off @ np.linalg.inv(Sigma) * off, 1)
            np.testing.assert_allclose(stats.chi2(2).cdf(distances), coverage, atol=0.03)


def test_a_density_averages_over_covariates_and_new_groups(example):
    fit = example("random_slopes")
    y, density = line(fit.plot("density").axes[0], "fit")
    b0, b1, Psi, sigma2 = fit.params.values()
    design = np.column_stack([np.ones(10), np.arange(10)])
    days = stats.norm(design @ [b0, b1], np.sqrt(np.sum(design @ Psi * design, 1) + sigma2))
    np.testing.assert_allclose(density, days.pdf(y[:, None]).mean(1))


def test_bars_show_weights_and_truncation():
    fit = symem.load("truncated_poisson").fit([1, 2, 4], weights=[5, 3, 2])
    seen, fitted = (bars.get_paths()[0] for bars in fit.plot("density").axes[0].collections)
    law = stats.poisson(fit.params["rate"])
    for path, x, height in [(seen, 1.8, 0.3), (fitted, 3.2, law.pmf(3) / law.sf(0))]:
        assert path.contains_point((x, height - 1e-6))
        assert not path.contains_point((x, height + 1e-6))


def test_binary_items_show_each_class(example):
    fit = example("latent_class")
    np.testing.assert_allclose(
        line(fit.plot("density").axes[0], "z = 1")[1], fit.params["theta"][1], atol=1e-12
    )


def test_each_component_has_its_regression_line():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 80)
    fit = symem.load("regression_mixture").fit(
        {"x": x[:, None], "y": x * rng.choice([-9, 9], 80) + rng.normal(size=80)}
    )
    for k in range(2):
        grid, means = line(fit.plot().axes[0], f"z = {k}")
        np.testing.assert_allclose(means, fit.params["a"][k] + fit.params["b"][k] * grid)


def test_smoothing_follows_covariates_that_go_together():
    x = np.linspace(-1, 1, 400)
    y = 3 * x**2 + np.random.default_rng(0).normal(0, 0.1, 400)
    fit = symem.load("regression").fit({"x": np.column_stack([x, x**2]), "y": y})
    grid, means = line(fit.plot("regression").axes[0], "fit")
    np.testing.assert_allclose(means, 3 * grid**2, atol=0.12)


def test_a_window_of_states_is_that_of_the_whole_sequences():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 12, 2, 12, 2, 12], 15))
    fit = symem.load("hmm_poisson").fit(counts, lengths=[20, 40, 30], restarts=1)
    data, _ = fit.plot(start=25, steps=40).axes
    np.testing.assert_array_equal(data.lines[0].get_data(), [np.arange(25, 65), counts[25:65]])
    is_first_colour = data.images[0].get_array()[0, :, 0] == 0
    np.testing.assert_array_equal(is_first_colour, fit.predict()[25:65] == 0)


def test_the_bounds_on_the_linkage_model_are_the_textbooks(example):
    (axes,) = example("genetic_linkage").plot("bounds").axes

    def loglik(t):
        return 125 * np.log(1 / 2 + t / 4) + 38 * np.log((1 - t) / 4) + 34 * np.log(t / 4)

    theta, heights = axes.lines[0].get_data()
    np.testing.assert_allclose(heights, loglik(theta))
    start, following = (label.xy[0] for label in axes.texts[:2])
    hidden = 125 * start / (2 + start) + 34
    assert following == pytest.approx(hidden / (hidden + 38), abs=1e-4)
    t, bound = line(axes, r"bound that touches at $\theta_0$")
    gain = hidden * np.log(t / start) + 38 * np.log((1 - t) / (1 - start))
    np.testing.assert_allclose(bound, loglik(start) + gain)


@pytest.mark.parametrize(
    ("name", "element"), [("gmm", "w"), ("gmm", "Sigma[1, 0, 1]"), ("gmm_map", "sigma2[1]")]
)
def test_bounds_touch_the_objective_from_below(example, name, element):
    fit = example(name)
    (axes,) = fit.plot("bounds", element=element).axes
    theta, heights = axes.lines[0].get_data()
    assert heights.max() == pytest.approx(fit.history[-1], abs=0.01)
    t, bound = line(axes, r"bound that touches at $\theta_0$")
    gaps = heights[np.isin(theta, t)] - bound[np.isin(t, theta)]
    assert gaps.min() == pytest.approx(0, abs=1e-8)
    assert gaps.max() > 1e-3


def test_the_history_and_the_criteria_are_those_of_the_fits(example):
    fit = example("gmm")
    np.testing.assert_array_equal(fit.plot("history").axes[0].lines[0].get_ydata(), fit.history)
    selection = symem.select("gmm", sizes={"K": [3, 1, 2]}, restarts=1)
    curve, ring = selection.plot().axes[1].lines
    np.testing.assert_allclose(curve.get_xydata(), selection.table().sort_values("K")[["K", "bic"]])
    assert ring.get_xdata() == [selection.best().sizes["K"]]
