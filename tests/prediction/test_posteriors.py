import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symem
from tests.engine.harness import parse

NEW = pd.DataFrame({"eruptions": [2.0, 3.1, 4.5], "waiting": [50.0, 68.0, 85.0]})


def joint(fit, rows):
    w, mu, sigma = fit.params.values()
    return np.column_stack([w[k] * stats.multivariate_normal.pdf(rows, mu[k], sigma[k]) for k in range(2)])


@pytest.mark.parametrize("data", [NEW, NEW.to_numpy(), {"x": NEW}, NEW.iloc[:, ::-1].assign(note="a")])
def test_a_mixture_follows_bayes_rule(example_fit, data):
    fit = example_fit("gmm")
    expected = joint(fit, NEW)
    np.testing.assert_allclose(
        fit.posterior("z", data), expected / expected.sum(1, keepdims=True), atol=1e-12
    )
    np.testing.assert_array_equal(fit.predict(data), expected.argmax(1))
    np.testing.assert_allclose(fit.score_samples(data), np.log(expected.sum(1)))
    assert fit.score(data) == pytest.approx(np.log(expected.sum(1)).sum())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (NEW.set_axis(["a", "b"], axis=1), "eruptions"),
        ({"x": NEW.iloc[:, ::-1]}, "another order"),
        (np.ones((3, 3)), "d is 2"),
    ],
)
def test_new_columns_are_not_matched_by_a_guess(example_fit, data, words):
    with pytest.raises(symem.DataError, match=words):
        example_fit("gmm").predict(data)


def test_a_continuous_latent_has_its_conjugate_moments(example_fit):
    fit, data = example_fit("poisson_gamma"), {"x": np.array([0, 7]), "exposure": np.array([2.0, 5.0])}
    exact = stats.gamma(fit.params["alpha"] + data["x"], scale=1 / (fit.params["beta"] + data["exposure"]))
    np.testing.assert_allclose(fit.posterior("rate", data).variances, exact.var())
    np.testing.assert_allclose(fit.predict(data), exact.mean())


def test_a_regression_predicts_its_outcome_without_looking_at_it(example_fit):
    fit, x = example_fit("regression"), np.array([[60.0, 20, 85], [70, 25, 90]])
    for data in (x, x.tolist(), {"x": x}, {"x": x, "y": [0, 0]}):
        np.testing.assert_allclose(fit.predict(data), fit.params["b0"] + x @ fit.params["b"])


def test_known_labels_are_kept_for_the_fit_but_do_not_leak_into_predictions():
    frame = pd.DataFrame(
        {"x": [0.0, 0.2, -0.3, 5.0, 5.1, 4.6], "kind": ["low", "low", None, "high", "high", None]}
    )
    fit = symem.load("gmm_1d").fit(frame, columns={"z": "kind"})
    assert fit.predict().tolist() == ["low"] * 3 + ["high"] * 3
    wrong = pd.DataFrame({"x": [0.1], "kind": ["high"]})
    with pytest.warns(UserWarning, match="were not used"):
        assert fit.predict(wrong).tolist() == ["low"]
    assert fit.predict(wrong, columns={"z": "kind"}).tolist() == ["high"]


def test_new_groups_get_the_fits_labels(example_fit):
    ratings = pd.DataFrame(
        {"item": ["q", "p", "q"], "rater": ["ana", "ana", "cho"], "label": ["dog", "cat", "dog"]}
    )
    fit = example_fit("dawid_skene")
    assert fit.predict(ratings).tolist() == ["cat", "dog"]
    assert fit.annotate(ratings)["truth"].tolist() == ["dog", "cat", "dog"]


def test_an_impossible_row_gets_no_label():
    start = {"w": [0.5, 0.5], "theta": [[0.0, 0.2], [0.0, 0.9]]}
    fit, rows = symem.load("latent_class").fit([[0, 1], [0, 0]], init=start, max_iter=0), [[0, 1], [1, 1]]
    assert fit.score_samples(rows) == pytest.approx([np.log(0.55), -np.inf])
    assert fit.annotate(rows)["z"].isna().tolist() == [False, True]
    with pytest.raises(symem.DataError, match="row 1 .* impossible"):
        fit.predict(rows)


def test_gaps_are_filled_with_conditional_means(example_fit):
    fit = example_fit("mvn_missing")
    mu, sigma = fit.params.values()
    rest = np.array([200.0, 9.0, 80.0])
    table = fit.annotate(np.array([[np.nan, *rest], [30, *rest]]))
    expected = mu[0] + sigma[0, 1:] @ np.linalg.solve(sigma[1:, 1:], rest - mu[1:])
    assert table.filter(like="filled").to_numpy().ravel() == pytest.approx([expected, 30])


def test_annotation_replaces_no_column_of_the_input(example_fit):
    table = example_fit("gmm").annotate(NEW.assign(z="mine").set_axis([7, 7, 5]))
    assert list(table) == ["eruptions", "waiting", "z", "z_fit", "z_prob_0", "z_prob_1", "loglik"]
    assert (table["z"].tolist(), table.index.tolist()) == (["mine"] * 3, [7, 7, 5])


def test_truncation_reports_the_unseen_draws(example_fit):
    fit = example_fit("truncated_poisson")
    assert fit.unseen == pytest.approx(fit.n_rows / np.expm1(fit.params["rate"]))
    assert example_fit("normal").unseen is None


def test_an_unknown_name_is_refused(example_fit):
    with pytest.raises(symem.SymemError, match="no posterior of 'Z'"):
        example_fit("gmm").posterior("Z")


@pytest.mark.parametrize("method", ["score", "score_samples", "predict"])
def test_new_data_that_lacks_a_named_column_is_a_data_error(method):
    model = parse("""
data   x[n, d]: real
latent z[n]: binary
param  p: probability
param  mu: real
for i in range(n):
    z[i] ~ Bernoulli(p)
    x[i, 0] ~ Normal(mu * z[i], var=1)
    x[i, 1] ~ Normal(0, var=1)
""")
    fit = model.fit(np.arange(12.0).reshape(4, 3), init={"p": 0.5, "mu": 1}, max_iter=0)
    with pytest.raises(symem.DataError, match="at least 2"):
        getattr(fit, method)(np.ones((4, 1)))


def test_a_latent_of_one_branch_is_described_given_that_branch():
    data = {"t": [1.0, 2.0, 3.0], "died": [1, 0, 0]}
    fit = symem.load("cure_model").fit(data, fixed={"p": 0.4, "rate": 0.5})
    np.testing.assert_allclose(fit.posterior("life").means, [1, 2 + 2, 3 + 2])


def test_the_same_where_the_branch_is_summed_out_first():
    model = parse("""
data w[n]: real
latent z[n]: binary
latent kind[n]: category(3)
param p: probability
param s: simplex(3)
param mu[3]: real
for j in range(n):
    z[j] ~ Bernoulli(p)
    if z[j]:
        kind[j] ~ Categorical(s)
        w[j] ~ Normal(mu[kind[j]], var=1)
    else:
        w[j] ~ Normal(0, var=4)
""")
    w, s, mu = np.array([-1.0, 0.5, 3.0]), [0.2, 0.3, 0.5], [-1, 0, 2]
    joint = s * stats.norm.pdf(w[:, None], mu)
    fit = model.fit({"w": w}, fixed={"p": 0.6, "s": s, "mu": mu})
    np.testing.assert_allclose(fit.posterior("kind"), joint / joint.sum(1, keepdims=True))
