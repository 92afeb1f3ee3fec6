import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import symem
from symem.sklearn import EMEstimator
from tests.engine.spec_table import THOROUGH


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def blobs(rng):
    return rng.normal(size=(240, 2)) + np.array([[0, 0], [6, 0], [0, 7]])[rng.integers(3, size=240)]


@parametrize_with_checks(
    [EMEstimator(spec, restarts=1) for spec in ("gmm", "regression", *["gmm_diag"] * THOROUGH)]
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_mixture_agrees_with_scikit_learn(blobs):
    ours = EMEstimator("gmm", sizes={"K": 3}, restarts=4).fit(blobs)
    theirs = GaussianMixture(3, reg_covar=0, tol=1e-12, means_init=ours.params_["mu"]).fit(blobs)
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        np.testing.assert_allclose(getattr(ours, method)(blobs), getattr(theirs, method)(blobs), atol=1e-3)
    assert ours.prior_ == ""
    assert not hasattr(ours, "transform")
    assert (pickle.loads(pickle.dumps(ours)).predict(blobs) == ours.predict(blobs)).all()


def test_a_search_through_a_pipeline_finds_the_size(blobs):
    pipeline = make_pipeline(StandardScaler(), EMEstimator("gmm_diag", restarts=3))
    search = GridSearchCV(pipeline, {"emestimator__sizes__K": [1, 2, 3]}, cv=2).fit(blobs)
    assert search.best_estimator_[-1].params_["mu"].shape == (3, 2)


def test_weights_count_as_repeats_in_the_criteria(blobs, rng):
    weights = rng.integers(4, size=len(blobs))
    estimator = EMEstimator("gmm", restarts=1).fit(blobs)
    repeated = blobs.repeat(weights, 0)
    assert estimator.bic(blobs, sample_weight=weights) == pytest.approx(estimator.bic(repeated))
    assert estimator.score(blobs, sample_weight=weights) == pytest.approx(estimator.score(repeated))


def test_a_collapse_is_announced_and_its_prior_follows_the_units(blobs):
    collinear, units = np.column_stack([blobs, blobs.sum(1)]), np.array([1e-4, 1, 1e5])
    with pytest.warns(ConvergenceWarning, match="no maximum.*prior on Sigma"):
        plain, scaled = (EMEstimator("gmm", {"K": 3}, restarts=3).fit(collinear * u) for u in (1, units))
    assert "InverseWishart" in plain.prior_
    np.testing.assert_allclose(scaled.params_["mu"] / units, plain.params_["mu"], atol=1e-3)
    with pytest.raises(ValueError, match="collapsed") as caught:
        EMEstimator("gmm", on_collapse="raise", restarts=1).fit(collinear)
    assert isinstance(caught.value, symem.SymemError)


def test_a_response_is_predicted_from_the_features(rng):
    X = rng.normal(size=(60, 3))
    y = X @ [1, -2, 0.5] + rng.normal(size=60)
    estimator, line = EMEstimator("regression").fit(X, y), LinearRegression().fit(X, y).predict(X)
    np.testing.assert_allclose(estimator.predict(X), line, atol=1e-8)
    assert estimator.score(X, y) == pytest.approx(stats.norm(line, np.std(y - line)).logpdf(y).mean())


def test_a_finite_response_makes_a_classifier(rng):
    X = rng.normal(size=(150, 2))
    y = np.where(X @ [1, -1] + rng.normal(size=150) > 0, "well", "ill")
    logistic, probit = (EMEstimator(spec).fit(X, y) for spec in ("logistic_regression", "probit"))
    theirs = LogisticRegression(C=1e12, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(logistic.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert (logistic.predict(X) == theirs.predict(X)).all()
    chance = stats.norm.cdf(probit.params_["b0"] + X @ probit.params_["b"])
    np.testing.assert_allclose(probit.predict_proba(X)[:, 1], chance)
    assert cross_val_score(logistic, X, y, cv=2, scoring="roc_auc").min() > 0.8


def test_continuous_latents_make_a_transformer(rng):
    X = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 5)) + 0.3 * rng.normal(size=(80, 5))
    estimator = EMEstimator("ppca", restarts=1).set_output(transform="pandas")
    scores = estimator.fit_transform(X)
    mu, W, sigma2 = (estimator.params_[name] for name in ("mu", "W", "sigma2"))
    np.testing.assert_allclose(scores, (X - mu) @ W @ np.linalg.inv(W.T @ W + sigma2 * np.eye(2)))
    assert list(scores) == ["emestimator0", "emestimator1"]
    assert not hasattr(estimator, "predict_proba")


SHARES = """
data  hits[n], tries[n]: count
param p: probability
for j in range(n):
    hits[j] ~ Binomial(tries[j], p)
"""


@pytest.mark.parametrize(
    ("X", "columns"),
    [
        ([[1, 4], [2, 8]], None),
        (pd.DataFrame({"tries": [4, 8], "hits": [1, 2]}), None),
        (pd.DataFrame({"id": ["a", "b"], "n": [4, 8], "k": [1, 2]}), {"hits": "k", "tries": [1]}),
    ],
)
def test_columns_go_by_order_by_name_or_as_told(X, columns):
    assert EMEstimator(SHARES, columns=columns).fit(X).params_["p"] == pytest.approx(0.25)


def test_sequences_and_labels_reach_the_fit(rng):
    X = rng.choice(["a", "b", "c"], size=(60, 1))
    estimator = EMEstimator("hmm_categorical", restarts=1, max_iter=3, tol=0)
    with pytest.warns(ConvergenceWarning):
        estimator.fit(X, lengths=[20, 40])
    assert estimator.score_samples(X, lengths=[20, 40]).sum() == pytest.approx(estimator.fit_.loglik)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_sequences_are_routed_as_metadata(rng):
    X, owners = rng.normal(size=(60, 1)) + 4 * (np.arange(60) // 7 % 2)[:, None], np.arange(60) // 15
    lengths = [15] * 4

    def plain():
        return EMEstimator("hmm_gaussian", {"K": 2}, restarts=1, max_iter=3, tol=0)

    with sklearn.config_context(enable_metadata_routing=True):
        routed = plain().set_fit_request(lengths=True).set_score_request(sequence=True)
        pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), routed).fit(
            X, lengths=lengths
        )
        score, path = pipeline.score(X, lengths=lengths), pipeline.predict(X, lengths=lengths)
        folds = cross_val_score(pipeline, X, cv=GroupKFold(2), params={"groups": owners, "sequence": owners})
        with pytest.raises(ValueError, match="pass sequence="):
            cross_val_score(pipeline, X, cv=2, params={"lengths": lengths}, error_score="raise")
    direct = plain().fit(X, lengths=lengths)
    assert score == direct.score(X, lengths=lengths) != direct.score(X)
    assert (path == direct.predict(X, lengths=lengths)).all()
    for fold, (train, test) in zip(folds, GroupKFold(2).split(X, groups=owners), strict=True):
        assert fold == pytest.approx(plain().fit(X[train], lengths=[15, 15]).score(X[test], lengths=[15, 15]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"spec": "gmn"}, r"did you mean gmm\?"),
        ({"spec": "gmm_1d"}, "2 feature"),
        ({"columns": {"x": ["height"]}}, "no column 'height'"),
        ({"response": "t"}, "not data of the spec"),
        ({"on_collapse": "ignore"}, "on_collapse"),
    ],
)
def test_mistakes_are_value_errors_at_the_fit(blobs, options, words):
    estimator = EMEstimator(**options)
    with pytest.raises(ValueError, match=words):
        estimator.fit(blobs)
