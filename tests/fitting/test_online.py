"""Online EM against batch fits and against moments taken by NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symem
from symem.fitting import updating
from symem.sklearn import EMEstimator
from tests.bundled import bundled_model

RNG = np.random.default_rng(0)
SORTED = np.sort(np.concatenate([RNG.normal(-2, 1, 3000), RNG.normal(1, 0.5, 2000), RNG.normal(5, 2, 1000)]))


def test_sorted_rows_end_at_the_batch_fit():
    model, options = bundled_model("gmm_1d"), {"sizes": {"K": 3}, "restarts": 3}
    batch, online = model.fit(SORTED, **options), model.fit(SORTED, batch_size=100, **options)
    assert online.loglik == pytest.approx(batch.loglik, abs=0.001 * len(SORTED))
    assert online.loglik == pytest.approx(online.score(SORTED))


def test_an_update_by_few_rows_is_the_fit_of_all():
    model = bundled_model("gmm_1d")
    fit = model.fit(SORTED[:2000], sizes={"K": 3}, restarts=2).update(SORTED[2000:4000]).update(SORTED[4000:])
    assert fit.n_rows == len(SORTED)
    assert fit.score(SORTED) > model.fit(SORTED, sizes={"K": 3}, restarts=3).loglik - 0.001 * len(SORTED)


def test_statistics_stand_for_rows_that_are_gone_also_in_a_saved_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(updating, "MOST_KEPT_ROWS", 10)
    x = 1e6 + SORTED
    fit = bundled_model("normal").fit(x[:2000]).update(x[2000:3000])
    fit.save(tmp_path / "fit.json")
    fit = symem.load_fit(tmp_path / "fit.json").update(x[3000:])
    assert fit.dataset is None
    assert_allclose(list(fit.params.values()), [x.mean(), x.var()], rtol=1e-9)


def test_a_saved_batch_fit_says_why_it_cannot_be_updated(tmp_path):
    bundled_model("normal").fit(SORTED).save(tmp_path / "fit.json")
    with pytest.raises(symem.DataError, match="neither its rows nor statistics"):
        symem.load_fit(tmp_path / "fit.json").update(SORTED)


def test_blended_statistics_of_distant_batches_give_the_moments_of_all():
    module = bundled_model("normal").module
    stats, params = None, {"mu": 0.0, "sigma2": 1.0}
    for batch in np.split(SORTED, 3):
        stats, _ = module.blend(stats, {"x": batch}, params)
        params = module.m_step(stats, params)
    assert_allclose([params["mu"], params["sigma2"]], [SORTED.mean(), SORTED.var()], rtol=1e-10)


def test_partial_fit_goes_on_from_the_earlier_rows():
    estimator = EMEstimator("normal")
    for batch in np.split(SORTED, 3):
        estimator.partial_fit(batch[:, None])
    assert_allclose(list(estimator.params_.values()), [SORTED.mean(), SORTED.var()], rtol=1e-6)


def test_batches_of_documents_end_at_the_batch_bound():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([0.4, 0.4], 100) @ rng.dirichlet(np.full(20, 0.2), 2)
    chances = chances[np.argsort(chances[:, 0])]
    tokens = {
        "doc": np.repeat(np.arange(100), 30),
        "word": np.ravel([rng.choice(20, 30, p=p) for p in chances]),
    }
    model = bundled_model("lda")
    online, batch = model.fit(tokens, batch_size=300), model.fit(tokens)
    assert online.loglik == pytest.approx(batch.loglik, abs=0.001 * 3000)
