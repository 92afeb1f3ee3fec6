"""Answers that an item does not have, and elements that no row informs."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symem

LONG = """
size K = 2
data person[n]: category(P)
data item[n]: category(I)
data answer[n]: category(L)
latent z[P]: category(K)
param w: simplex(K)
param p[I, K]: simplex(L)
for i in range(P):
    z[i] ~ Categorical(w)
for j in range(n):
    answer[j] ~ Categorical(p[item[j], z[person[j]]])
"""
WIDE = """
size K = 2
data y[n, d]: category(L)
latent z[n]: category(K)
param w: simplex(K)
param p[K, d]: simplex(L)
for j in range(n):
    z[j] ~ Categorical(w)
    for i in range(d):
        y[j, i] ~ Categorical(p[z[j], i])
"""
RATES = """
data site[n]: category(G)
data y[n]: count
param b[G]: real
for j in range(n):
    y[j] ~ Poisson(exp(b[site[j]]))
"""


@pytest.fixture
def answers(rng):
    """Items with 4, 2, 2 and 3 answers."""
    return rng.integers([4, 2, 2, 3], size=(60, 4))


def test_a_row_of_no_weight_gives_an_item_no_answer(model, answers):
    fit = model(WIDE).fit(np.vstack([answers, [3, 3, 3, 3]]), weights=[1] * 60 + [0], restarts=1, max_iter=5)
    assert fit.n_params == 1 + 2 * (3 + 1 + 1 + 2)


def test_the_items_of_a_long_table_have_answers_of_their_own(model, answers):
    person, item = np.indices(answers.shape).reshape(2, -1)
    data = {"person": person, "item": item, "answer": answers.ravel()}
    assert model(LONG).fit(data, restarts=1, max_iter=5).n_params == 1 + 2 * (3 + 1 + 1 + 2)


def test_every_rater_has_every_label_and_one_with_no_rows_is_named(model, rng):
    item, rater = np.indices((40, 4)).reshape(2, -1)
    label = np.where(rater == 3, 0, np.where(rng.random(160) < 0.8, item % 3, rng.integers(3, size=160)))
    data = {"item": item, "rater": rater, "label": label}
    fit = model("dawid_skene").fit(data, sizes={"R": 5}, restarts=2)
    assert fit.n_params == 2 + 5 * 3 * 2
    assert_array_equal(fit.uninformed["confusion"].all(axis=(1, 2)), [0, 0, 0, 0, 1])
    assert "says nothing of confusion[4]" in fit.warnings[0]


def test_columns_that_are_never_seen_together(model, rng, tmp_path):
    x = rng.normal(size=(100, 4)) + rng.normal(size=(100, 1))
    x[:50, 0] = x[50:, 1] = np.nan
    fit = model("mvn_missing").fit(x, restarts=1, se=True)
    (warning,) = fit.warnings
    assert "says nothing of Sigma[0, 1]:" in warning
    assert_array_equal(np.argwhere(np.isnan(fit.stderr["Sigma"])), [[0, 1], [1, 0]])
    assert_array_equal(np.argwhere(np.isnan(fit.bootstrap(3).stderr["Sigma"])), [[0, 1], [1, 0]])
    assert list(fit.table().query("not informed").index) == ["Sigma[0, 1]", "Sigma[1, 0]"]
    fit.save(tmp_path / "fit.json")
    assert symem.load_fit(tmp_path / "fit.json").summary().count("no data") == 1  # Sigma[0, 1]
    assert (
        not model("mvn_missing")
        .fit(x, fixed={"Sigma": np.where(fit.uninformed["Sigma"], 0.5, np.nan)})
        .warnings
    )


def test_factors_determine_that_covariance(model, rng):
    x = rng.normal(size=(200, 5)) + 2 * rng.normal(size=(200, 1))
    x[:100, 0] = x[100:, 1] = np.nan
    fit = model("factor_analysis").fit(x, sizes={"q": 1}, restarts=1)
    assert not fit.warnings and "uninformed" not in json.loads(fit.to_json())


def test_a_covariate_of_zeros(model, rng):
    x = rng.normal(size=(100, 3)) * [1, 0, 1e-9]
    fit = model("regression").fit({"x": x, "y": rng.normal(size=100)}, se=True)
    assert_array_equal(fit.uninformed["b"], [0, 1, 0])
    rest = model("regression").fit({"x": x[:, [0, 2]], "y": fit.dataset.arrays["y"]})
    assert_allclose(fit.stderr["b"], np.insert(rest.stderr["b"], 1, np.nan), rtol=1e-4)


def test_unseen_groups_among_thousands(model, rng):
    site = np.r_[np.arange(20_000) % 5, np.arange(8, 3000)]
    data = {"site": site, "y": 1 + rng.poisson(3, len(site))}
    fit = model(RATES).fit(data, sizes={"G": 3000})
    assert_array_equal(np.flatnonzero(fit.uninformed["b"]), [5, 6, 7])
    assert "says nothing of b[5], b[6] and b[7]" in fit.warnings[0]


def test_a_prior_informs(model):
    fit = model(RATES + "b ~ Normal(0, sd=10)\n").fit({"site": [0, 0, 2], "y": [1, 2, 3]}, sizes={"G": 3})
    assert not fit.warnings


def test_every_piece_of_a_streamed_file_counts(model, rng, tmp_path):
    site = np.r_[np.arange(600) % 2, 3]
    frame = pd.DataFrame({"site": site, "y": 1 + rng.poisson(3, 601)})
    frame[:300].to_csv(tmp_path / "a.csv", index=False)
    frame[300:].to_csv(tmp_path / "b.csv", index=False)
    fit = model(RATES).fit(tmp_path, sizes={"G": 4}, stream=True)
    assert fit.dataset is None
    assert_array_equal(fit.uninformed["b"], [0, 0, 1, 0])


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_covariance_on_its_boundary_is_informed(model, rng, unit):
    group, x = np.repeat(np.arange(20), 6), np.tile(np.arange(6.0), 20)
    y = np.tile(rng.normal(size=6), 20) + np.repeat(rng.normal(size=20), 6)
    assert not model("random_slopes").fit({"group": group, "x": x, "y": unit * y}, restarts=1).uninformed
