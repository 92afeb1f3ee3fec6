import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem.api.loading import saved_fit
from symem.cli import run
from tests.engine.spec_table import THOROUGH


def iid(domain, params, draw, more=""):
    return f"data y[n]: {domain}\n{more}\nparam {params}\nfor j in range(n):\n    y[j] ~ {draw}\n"


EXPONENTIAL = iid("positive", "m: positive", "Exponential(rate=m)")
GAMMA = iid("positive", "k, r: positive", "Gamma(k, rate=r)")
POISSON = iid("count", "m: positive", "Poisson(m)")
OVERDISPERSED = iid("count", "m, r: positive", "NegativeBinomial(mean=m, shape=r)")


def saved(fit):
    return saved_fit(json.loads(fit.to_json()), "fit.json")


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "c"])
    return frame.assign(y=frame.a + 0.3 * frame.b + rng.normal(size=80), both=frame.a + frame.b)


@pytest.fixture
def regress(model, table):
    return lambda x, rows=table, **options: model("regression").fit(
        rows, columns={"x": x}, restarts=1, **options
    )


def test_nested_regressions(regress, table):
    def squares(*columns):
        return np.linalg.lstsq(np.c_[np.ones(80), table[list(columns)]], table.y)[1][0]

    small, large = regress("both"), regress("a,b,c")
    statistic = 80 * np.log(squares("both") / squares("a", "b", "c"))
    for found in (symem.compare(small, large), symem.compare(saved(large), saved(small))):
        assert_allclose(
            [found.statistic, found.df, found.p_value], [statistic, 2, stats.chi2.sf(statistic, 2)]
        )
    apart = symem.compare(regress("c"), regress("a,b"))
    assert apart.p_value is None and "may not be nested" in apart.warnings[0]
    assert "on trust" in symem.compare(saved(regress("c")), saved(regress("a,b"))).warnings[0]


@pytest.mark.parametrize("reopened", [lambda fit: fit, saved])
def test_a_boundary_is_told_from_an_inner_point_whatever_the_names(model, rng, reopened):
    def compare(small, large, y):
        return symem.compare(*(reopened(model(spec).fit(y, restarts=1)) for spec in (small, large)))

    assert compare(EXPONENTIAL, GAMMA, rng.gamma(3, size=100)).method == "chi-squared"
    for counts in (rng.negative_binomial(2, 0.3, 100), rng.binomial(6, 0.5, 100)):
        found = compare(POISSON, OVERDISPERSED, counts)
        assert found.p_value is None and "boundary" in found.warnings[0] and "bootstrap" in found.warnings[0]


def test_fits_of_other_data_are_refused(regress, table, model):
    small = saved(regress("a"))
    for rows, words in ((table[1:], "80 and 79 values"), (table.assign(y=table.y + 1e-3), "values differ")):
        with pytest.raises(symem.DataError, match=words):
            symem.compare(small, saved(regress("a,b", rows)))
        with pytest.raises(symem.DataError, match="not the data of the first fit"):
            symem.compare(small, regress("a,b"), rows)
    with pytest.raises(symem.DataError, match="different orders"):
        symem.compare(regress("a"), regress("a,b", table[::-1]), bootstrap=9)
    with pytest.raises(symem.SymemError, match="has a density"):
        symem.compare(model(POISSON).fit([1, 2, 4]), model(GAMMA).fit([1, 2, 4]))


@pytest.mark.skipif(not THOROUGH, reason="slow to simulate")
def test_the_tests_hold_their_level(model, rng, repeats):
    def p_value(small, large, y, **options):
        return symem.compare(*(model(spec).fit(y, restarts=1) for spec in (small, large)), **options).p_value

    plain = [p_value(EXPONENTIAL, GAMMA, rng.exponential(size=200)) for _ in range(repeats)]
    assert stats.kstest(plain, "uniform").pvalue > 0.01
    assert p_value(POISSON, OVERDISPERSED, rng.negative_binomial(2, 0.3, 60), bootstrap=9) == 0.1
    seeds = range(repeats // 2)
    drawn = [p_value(POISSON, OVERDISPERSED, rng.poisson(3, 60), bootstrap=4, seed=seed) for seed in seeds]
    assert stats.binomtest(drawn.count(0.2), len(drawn), 0.2).pvalue > 0.01


def test_the_command_on_a_number_of_components(model, two_clusters, tmp_path, capsys):
    pd.DataFrame({"x": two_clusters[::3]}).to_csv(data := tmp_path / "data.csv", index=False)
    paths = [str(tmp_path / f"{k}.json") for k in (1, 2)]
    for k, path in enumerate(paths, 1):
        model("gmm_1d").fit(data, sizes={"K": k}, restarts=2).save(path)
    assert run(["compare", *paths]) == 0
    out, err = capsys.readouterr()
    assert "3 degrees of freedom: no p-value" in out and "components" in err and "--bootstrap" in err
    assert run(["compare", *paths, str(data), "--bootstrap", "4", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["p_value"] == 0.2 and 0 < max(found["replicates"]) < 20 < found["statistic"]


@pytest.mark.parametrize("errors", [{"robust": True}, {"cluster": np.arange(80) // 2}])
def test_robust_fits_get_no_p_value(regress, table, errors):
    small, large = regress("a"), regress("a,b", **errors)
    squares = [
        np.linalg.lstsq(np.c_[np.ones(80), table[names]], table.y)[1][0] for names in (["a"], ["a", "b"])
    ]
    for test in (symem.compare(saved(large), small), symem.compare(small, large, bootstrap=19)):
        assert_allclose(test.statistic, 80 * np.log(squares[0] / squares[1]), rtol=1e-5)
        assert test.p_value is None and "Wald test" in test.warnings[0]
