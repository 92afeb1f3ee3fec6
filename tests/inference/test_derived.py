import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import symem
from tests.engine.harness import parse

POISSON = """
data   y[n]: count
data   x[n, d]: real
param  b0, b[d]: real
let    both = b[0] + b[1]
report ratio = exp(b)
report joint = exp(both)
report twice = 2 * joint

for j in range(n):
    y[j] ~ Poisson(exp(b0 + x[j] @ b))
"""
SMALL = "data report[n]: real\nlatent z: real\nparam m[2]: real\n{}\nz ~ Normal(0, var=1)\n"
SMALL += "for j in range(n):\n    report[j] ~ Normal(m[0] + z, var=exp(m[1]))\n"


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(150, 2)), columns=["age", "dose"])
    return frame.assign(y=rng.poisson(np.exp(0.5 + 0.4 * frame.age)), ward=np.arange(150) % 30)


@pytest.fixture(scope="module")
def fit(model, counts):
    return model(POISSON).fit(counts, columns={"x": "age,dose"}, se=True)


def by_hand(fit, counts):
    """The design, the means and the inverse information."""
    design = np.c_[np.ones(len(counts)), counts[["age", "dose"]]]
    means = np.exp(design @ np.r_[fit.params["b0"], fit.params["b"]])
    return design, means, np.linalg.inv(design.T * means @ design)


def test_reports_and_expressions_follow_the_covariance(fit, counts):
    covariance, b = by_hand(fit, counts)[2], fit.params["b"]
    assert_allclose(fit.vcov(), covariance, rtol=1e-4)
    assert list(fit.vcov().index) == list(fit.vcov().columns) == list(fit.table().index)
    assert_allclose(fit.derived["twice"], 2 * np.exp(b.sum()))
    assert_allclose(
        fit.derived_stderr["joint"], np.exp(b.sum()) * np.sqrt(covariance[1:, 1:].sum()), rtol=1e-4
    )
    found, error = fit.estimate('exp(b["dose"] - b[0])'), np.sqrt([0, -1, 1] @ covariance @ [0, -1, 1])
    assert_allclose(found.confint(0.9), np.exp(b[1] - b[0] + np.array([-1, 1]) * 1.644854 * error), rtol=1e-4)
    assert_allclose(fit.estimate("b").confint(), fit.confint()["b"])
    assert fit.estimate("sigmoid(30 * b[1])").confint().high < 1
    assert "ratio[dose]" in fit.summary()


def test_intervals_of_predictions_are_those_of_the_linear_predictor(fit, counts):
    design, means, covariance = by_hand(fit, counts)
    reach = np.exp(1.959964 * np.sqrt(np.einsum("ja,ab,jb->j", design, covariance, design)))
    found = fit.predict(counts.drop(columns="y"), "y", interval=0.95)
    assert_allclose(found[["mean", "low", "high"]], np.c_[means, means / reach, means * reach], rtol=1e-4)


def test_saved_and_pickled_fits_keep_the_covariance(model, counts, tmp_path):
    fit = model(POISSON).fit(counts, columns={"x": "age,dose"})
    assert "derived_stderr" not in json.loads(fit.to_json())
    expected = fit.estimate("twice").stderr
    fit.save(path := tmp_path / "fit.json")
    for copy in (symem.load_fit(path), pickle.loads(pickle.dumps(fit))):
        assert copy.estimate("twice").stderr == copy.derived_stderr["twice"] == expected
        assert copy.to_json() == path.read_text()
    document = json.loads(path.read_text())
    del document["known_directions"]
    path.write_text(json.dumps(document))
    with pytest.raises(symem.SymemError, match="not their covariance"):
        symem.load_fit(path).vcov()


def test_only_what_the_data_determines_has_an_error(model, counts):
    copied = counts.assign(again=counts.age, nothing=0)
    fit = model(POISSON).fit(copied, columns={"x": "age,again,dose,nothing"}, se=True)
    assert_allclose(fit.estimate("both").stderr, np.sqrt(by_hand_of_sum(fit, counts)), rtol=1e-3)
    assert np.isnan(fit.estimate("[b[0], b[0] - b[1], b0 + b[3]]").stderr).all()
    assert fit.vcov().isna().all().tolist() == [False, True, True, False, True]


def test_a_large_offset_hides_no_collinearity(model, rng):
    year = 2000 + rng.normal(size=50)
    fit = model("regression").fit({"x": np.c_[year, 2 * year], "y": rng.normal(size=50)}, se=True)
    assert np.isnan(fit.estimate("[b[0], b[0] + 2 * b[1]]").stderr).tolist() == [True, False]


def by_hand_of_sum(fit, counts):
    design, b = np.c_[np.ones(len(counts)), counts[["age", "dose"]]], fit.params["b"]
    return np.linalg.inv(design.T * np.exp(design @ [fit.params["b0"], b[0] + b[1], b[2]]) @ design)[1, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("__import__('os').getcwd()", "cannot stand here"),
        ("open('x')", "no label|no function"),
        ("b[2]", "leaves its axis"),
        ("b[0] + y[0]", "y is data"),
        ("ratios", "not declared"),
        ("b['doze']", "did you mean dose"),
        ("b @ [1, 2, 3]", "3"),
        ("b0\nb0 ~ Normal(0, var=1)", "one expression"),
        ("", "ends too early"),
        (3, "is text"),
    ],
)
def test_faulty_expressions(fit, text, words):
    with pytest.raises(symem.SymemError, match=words):
        fit.estimate(text)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report r = z", "z is a latent"),
        ("report r = report[0]", "report is data"),
        ("report m = m[0]", "already declared"),
        ("report r = s\nreport s = m[0]", "s is not declared"),
        ("report r = m[2]", "leaves its axis"),
        ("for k in range(2):\n    report r = m[k]", "top level"),
    ],
)
def test_faulty_report_lines(line, words):
    with pytest.raises(symem.SpecError, match=words):
        parse(SMALL.format(line))


def test_an_index_past_the_data_is_refused_before_the_fit(model, counts):
    with pytest.raises(symem.SpecError, match="no place 1"):
        model(POISSON).fit(counts, columns={"x": "age"}, callback=lambda *_: pytest.fail("it was fitted"))


def test_the_sandwich_counts_weights_as_rows_and_clusters_as_one(model, counts):
    fit = lambda frame, **options: model(POISSON).fit(frame, columns={"x": "age,dose"}, **options)  # noqa: E731
    weighted = counts.assign(w=np.arange(150) % 3)
    rows = weighted.loc[weighted.index.repeat(weighted.w)]
    design, means, bread = by_hand(robust := fit(weighted, weights="w", robust=True), rows)
    scores = design * (rows.y.to_numpy() - means)[:, None]
    assert_allclose(robust.vcov(), bread @ scores.T @ scores @ bread, rtol=1e-3)
    sums = pd.DataFrame(scores).groupby(rows.ward.to_numpy()).sum().to_numpy()
    clustered = fit(weighted, weights="w", cluster="ward")
    assert_allclose(clustered.vcov(), bread @ sums.T @ sums @ bread * 20 / 19, rtol=1e-3)
    assert "only 20 clusters" in clustered.warnings[0]


def test_the_units_of_a_sandwich_are_the_models_own(model, rng):
    frame = pd.DataFrame(
        {"s": np.tile(np.arange(40), 5), "x": rng.normal(size=200) + 4 * (rng.random(200) < 0.5)}
    )
    chain = model("hmm_gaussian")
    options = {"columns": {"x": "x"}, "sequence": "s", "restarts": 1}
    robust = chain.fit(frame, robust=True, **options)
    clustered = chain.fit(frame, cluster=frame.s, **options)
    assert "40 sequences" in robust.notes[-1]
    assert_allclose(clustered.vcov(), robust.vcov() * 40 / 39, atol=1e-8)
    with pytest.raises(symem.DataError, match="split a sequence"):
        chain.fit(frame, cluster=np.arange(200) // 5, **options)
    with pytest.raises(symem.DataError, match="only one"):
        chain.fit(frame[["x"]], robust=True)


def test_robust_intervals_cover_where_the_model_is_wrong(model, rng, repeats):
    covered = []
    for _ in range(repeats):
        x = rng.normal(size=(300, 2))
        y = rng.poisson(np.exp(1.5 + 0.3 * x[:, 0]) * rng.gamma(1.0, 1.0, 300))
        fits = (
            model(POISSON).fit({"x": x, "y": y}, init={"b0": 1.5, "b": [0.3, 0]}, se=True, robust=robust)
            for robust in (True, False)
        )
        ends = [fit.predict({"x": [[1.0, 1.0]]}, interval=0.9).iloc[0] for fit in fits]
        covered.append([end.low < np.exp(1.8) < end.high for end in ends])
    robust, plain = np.mean(covered, 0)
    assert abs(robust - 0.9) < 3 * np.sqrt(0.09 / repeats) and plain < 0.7


def test_censored_data_is_resampled(model, rng):
    life, end = rng.exponential(2, 200), rng.uniform(0, 4, 200)
    fit = model("censored_exponential").fit({"t": np.minimum(life, end), "died": life < end}, restarts=1)
    found = fit.bootstrap(60)
    assert found.resampled == "rows"
    assert_allclose(found.stderr["lambda"], fit.params["lambda"] / np.sqrt((life < end).sum()), rtol=0.3)


def test_means_that_have_no_posterior(model):
    fit = model("truncated_poisson").fit()
    (rate,), found = fit.params, fit.predict(interval=0.95).iloc[0]
    expected = fit.estimate(f"{rate} / (1 - exp(-{rate}))")
    assert_allclose(found, [expected.value, *expected.confint()], rtol=1e-5)
    fit = model("probit").fit()
    expected = fit.estimate(f"Phi(b0 + b @ {fit.dataset.arrays['x'][0].tolist()})")
    assert_allclose(fit.predict(interval=0.95).iloc[0], [expected.value, *expected.confint()], rtol=1e-4)


def test_intervals_of_a_function_cover(model, rng, repeats):
    group, covered = np.arange(300) // 5, 0
    estimates = []
    for _ in range(repeats):
        data = {"y": rng.normal(size=60)[group] + rng.normal(0, np.sqrt(3), 300), "group": group}
        fit = model("random_intercept").fit(data, init={"mu": 0, "between": 1, "within": 3}, se=True)
        estimates.append(found := fit.estimate("between / (between + within)"))
        low, high = found.confint(0.8)
        covered += low < 0.25 < high
    assert abs(covered / repeats - 0.8) < 3 * np.sqrt(0.16 / repeats)
    spread = np.std([each.value for each in estimates]) / np.mean([each.stderr for each in estimates])
    assert abs(np.log(spread)) < 3 / np.sqrt(2 * repeats)  # which also tells intervals that are too wide
