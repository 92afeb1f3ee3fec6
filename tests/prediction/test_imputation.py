import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from tests.bundled import bundled_model
from tests.engine.harness import parse
from tests.engine.spec_table import THOROUGH
from tests.prediction.test_residuals import HMM, ZERO_OR_GAMMA, held

GAP = np.nan


def test_the_gaps_of_a_row_are_drawn_together():
    covariance = np.array([[1, 0.5, 0.3], [0.5, 2, 1.2], [0.3, 1.2, 1]])
    rows = np.tile([1.0, GAP, GAP], (4000, 1))
    fit = held("mvn_missing", np.eye(3), {"mu": [0, 1, 2], "Sigma": covariance})
    (table,) = fit.impute(1, data=rows)
    assert_allclose(table.mean(), [1, 1.5, 2.3], atol=0.07)
    assert_allclose(table.cov(), covariance - np.outer(covariance[0], covariance[0]), atol=0.12)


def test_a_mixture_keeps_its_components_apart():
    params = {"w": [0.3, 0.7], "mu": [[0, 0], [10, 20]], "Sigma": [[[1, 0.8], [0.8, 1]], np.eye(2) / 4]}
    fit = held("gmm", np.array([[0.0, 0], [10, 20]]), params)
    first, second = fit.impute(1, data=np.r_[[[0.0, 0]], np.full((1500, 2), GAP)])[0].to_numpy()[1:].T
    assert ((first > 5) == (second > 10)).all()
    assert (
        stats.kstest(first, lambda x: stats.norm.cdf(x[:, None], [0, 10], [1, 0.5]) @ [0.3, 0.7]).pvalue
        > 0.01
    )
    assert stats.kstest((second - 0.8 * first)[first < 5] / 0.6, "norm").pvalue > 0.01


def test_a_density_of_no_known_form_is_drawn():
    fit = held(
        "gamma_mixture",
        np.r_[1.0, 2.0, np.full(3000, GAP)],
        {"w": [0.4, 0.6], "alpha": [0.7, 30], "beta": [1, 2]},
    )
    x = fit.impute(1)[0].x[2:]
    assert (
        stats.kstest(x, lambda x: stats.gamma.cdf(x[:, None], [0.7, 30], scale=[1, 0.5]) @ [0.4, 0.6]).pvalue
        > 0.01
    )


def test_point_masses_are_drawn():
    fit = held(parse(ZERO_OR_GAMMA), np.r_[1.0, np.full(2000, GAP)], {"p": 0.4, "k": 2})
    y = fit.impute(1)[0].y[1:]
    assert abs((y == 0).mean() - 0.4) < 0.04 and stats.kstest(y[y > 0] / 2, "expon").pvalue > 0.01


def test_the_gaps_of_a_chain_follow_one_path():
    params, x = HMM | {"mu": [[0.0], [30.0]]}, np.tile([0.0, GAP, GAP, GAP, 30.0], 900)[:, None]
    states = held("hmm_gaussian", x, params).impute(1)[0].to_numpy().reshape(-1, 5) > 15
    moves = np.array(HMM["A"])
    chances = np.einsum("a,ab,bc,c->abc", moves[0], moves, moves, moves[:, 1]).ravel()
    counts = np.bincount(states[:, 1:4] @ [4, 2, 1], minlength=8)
    assert stats.chisquare(counts, 900 * chances / chances.sum()).pvalue > 0.01


def test_pooled_intervals_cover_since_the_parameters_are_drawn_too():
    rng, repeats, errors = np.random.default_rng(0), 400 if THOROUGH else 10, []
    for _ in range(repeats):
        x = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 200)
        x[x[:, 0] > -0.3, 1] = GAP
        tables = bundled_model("mvn_missing").fit(x, restarts=1).impute(8, seed=rng)
        means, within = np.transpose([(each.x_1.mean(), each.x_1.var() / 200) for each in tables])
        errors.append((means.mean(), within.mean() + 9 / 8 * means.var(ddof=1)))
    means, variances = np.transpose(errors)
    assert abs(np.log(np.mean(means**2) / variances.mean())) < 2.5 * np.sqrt(2.3 / repeats)


@pytest.mark.parametrize("from_file", [False, True])
def test_the_tables_are_the_input_with_its_gaps_filled(tmp_path, from_file):
    answers = np.random.default_rng(0).choice(["no", "yes", None], (60, 3), p=[0.45, 0.45, 0.1])
    frame = pd.DataFrame(answers, columns=["a", "b", "c"], dtype="category").assign(age=np.arange(60))
    frame.to_csv(path := tmp_path / "answers.csv", index=False)
    source = path if from_file else frame.set_axis(frame.index + 100)
    fit = bundled_model("latent_class").fit(source, columns={"x": "a:c"}, sizes={"K": 1}, se=True)
    fit.save(tmp_path / "fit.json")
    first, second = fit.impute(2, seed=3)
    assert first.equals(symem.load_fit(tmp_path / "fit.json").impute(1, seed=3, data=source)[0])
    assert not first.equals(second) and first.notna().all(axis=None)
    assert (first.to_numpy() == frame.to_numpy())[frame.notna()].all()
    assert from_file or (first.dtypes.equals(frame.dtypes) and first.index.equals(source.index))
