import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symem
from symem.cli import run


def test_it_agrees_with_the_information_and_repeats(model, two_clusters):
    fit = model("gmm_1d").fit(two_clusters, restarts=2, fixed={"sigma2": [1, np.nan]})
    found = fit.bootstrap(50, seed=1)
    for name, errors in fit.stderr.items():
        assert_allclose(found.stderr[name], errors, rtol=0.3)
    low, high = found.confint()["mu"]
    assert np.all((low < fit.params["mu"]) & (fit.params["mu"] < high))
    assert_array_equal(fit.bootstrap(3, seed=1).draws["mu"], found.draws["mu"][:3])


def test_missing_cells_stay_missing(model, rng):
    x = rng.normal(size=(200, 2))
    x[20:, 1] = np.nan
    errors = model("mvn_missing").fit(x, restarts=1).bootstrap(30).stderr["mu"]
    assert_allclose(errors, np.nanstd(x, 0) / np.sqrt([200, 20]), rtol=0.4)


def test_weights_count_rows(model):
    fit = model("gmm_1d").fit(np.array([-1.0, 0, 1]), weights=[100, 200, 100], sizes={"K": 1})
    assert_allclose(fit.bootstrap(60).stderr["mu"], np.sqrt(0.5 / 400), rtol=0.3)


def test_the_command(capsys):
    assert run(["fit", "gmm_1d", "--restarts", "1", "--bootstrap", "30", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert_allclose(document["stderr"]["mu"], [0.70, 0.50], rtol=0.4)
    assert "bootstrap of 30" in document["notes"][-1]


@pytest.mark.parametrize("replicates", [1, 2.5, 10**9])
def test_a_bad_count_is_refused(model, two_clusters, replicates):
    with pytest.raises(symem.SymemError, match="from 2 to"):
        model("gmm_1d").fit(two_clusters, restarts=1).bootstrap(replicates)


def test_a_clustered_fit_resamples_whole_clusters(model, rng):
    ward, weights = rng.permutation(np.arange(60) % 12), rng.integers(1, 4, 60)
    x = 3 * rng.normal(size=12)[ward] + rng.normal(size=60)
    fit = model("gmm_1d").fit(x, weights=weights, cluster=ward, sizes={"K": 1}, restarts=1)
    found = fit.bootstrap(5, seed=1)
    # Clusters are numbered as they first appear.
    wards = list(dict.fromkeys(ward))
    sums, totals = np.bincount(ward, weights * x)[wards], np.bincount(ward, weights)[wards]
    drawn = [np.random.default_rng(each).choice(12, 12) for each in np.random.SeedSequence(1).spawn(5)]
    assert_allclose(found.draws["mu"][:, 0], [sums[each].sum() / totals[each].sum() for each in drawn])
    assert found.resampled == "clusters"
    with pytest.raises(symem.DataError, match="updated fit does not know"):
        fit.update(x[:2]).bootstrap(2)
    assert model("gmm_1d").fit(x, robust=True, sizes={"K": 1}, restarts=1).bootstrap(2).resampled == "rows"
