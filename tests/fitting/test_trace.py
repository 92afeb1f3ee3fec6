"""Each entry of a trace has the objective of its entry of `history`, and the labels of the estimates."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import symem
from symem.cli import run
from tests.bundled import bundled_model

X = np.random.default_rng(0).normal(size=300) + np.repeat([0, 3, 6], 100)
START = {"w": [0.3, 0.7], "mu": [4, 1], "sigma2": [1, 1]}


def assert_sound(fit, loglik):
    assert_allclose([loglik(params) for params in fit.trace], fit.history, rtol=1e-9)
    assert_equal(fit.trace[-1], fit.params)


def mixture(params, x=X):
    return np.log(stats.norm.pdf(x[:, None], params["mu"], params["sigma2"] ** 0.5) @ params["w"]).sum()


@pytest.mark.parametrize("seed", range(4))
def test_the_winner_keeps_the_reported_order(seed):
    seen = []
    options = {"sizes": {"K": 3}, "restarts": 3, "seed": seed}
    fit = bundled_model("gmm_1d").fit({"x": X}, callback=lambda *entry: seen.append(entry), **options)
    assert_sound(fit, mixture)
    assert (np.diff(fit.trace[-2]["mu"]) > 0).all()
    assert_equal(seen, list(zip(range(fit.n_iter + 1), fit.trace, fit.history, strict=True)))
    untraced = bundled_model("gmm_1d").fit({"x": X}, **options)
    assert (untraced.history, untraced.trace) == (fit.history, None)


@pytest.mark.parametrize("name", ["factor_analysis", "von_mises_mixture", "gmm_hmm"])
def test_signs_turns_and_nested_labels_follow_the_estimates(name):
    model = bundled_model(name)
    fit = model.fit(restarts=1, seed=3, trace=True, accelerate=False, max_iter=12, tol=1e-12)
    blocks = model.fitter.prepare(fit.dataset.arrays, fit.params, lengths=fit.dataset.lengths)
    assert_sound(fit, lambda params: model.fitter.e_step(blocks, params)[1])
    step = model.fitter.m_step(model.fitter.e_step(blocks, fit.trace[-2])[0], fit.trace[-2])
    for key, value in fit.params.items():
        assert_allclose(np.exp(1j * step[key]), np.exp(1j * value), atol=1e-5)
        assert np.abs(fit.trace[-2][key] - value).max() < 1


def test_a_climb_that_leaves_a_saddle():
    assert_sound(bundled_model("gmm_1d").fit({"x": X}, init=START | {"mu": [3, 3]}, trace=True), mixture)


def test_a_callback_can_stop_a_fit_and_keeps_its_own_errors():
    def stop(iteration, params, objective):
        params["mu"][:] = 0
        if iteration == 2:
            raise KeyboardInterrupt

    fit = bundled_model("gmm_1d").fit({"x": X}, init=START, callback=stop)
    assert (fit.stop_reason, fit.n_iter) == ("interrupted", 2)
    assert_sound(fit, mixture)
    with pytest.raises(ZeroDivisionError):
        bundled_model("gmm_1d").fit({"x": X}, init=START, callback=lambda *entry: 1 / 0)
    with pytest.raises(symem.SymemError, match="must be a function"):
        bundled_model("gmm_1d").fit({"x": X}, callback=True)


def test_a_streamed_fit_resumes_with_its_whole_trace(tmp_path):
    np.savetxt(path := tmp_path / "x.csv", X, header="x", comments="")
    options = {"stream": True, "checkpoint": tmp_path / "state.json", "restarts": 1, "tol": 0}
    bundled_model("gmm_1d").fit(path, max_iter=3, trace=True, **options)
    fit = bundled_model("gmm_1d").fit(path, max_iter=7, trace=True, **options)
    assert len(fit.trace) == 8
    assert_sound(fit, mixture)


def test_it_is_saved_and_summarised(tmp_path):
    fit = bundled_model("gmm_1d").fit({"x": X}, init=START, trace=True, tol=0, max_iter=50)
    fit.save(path := tmp_path / "fit.json")
    assert_equal(symem.load_fit(path).trace, fit.trace)
    rows = [line.split() for line in fit.summary().partition("Trace")[2].splitlines()]
    assert rows[3] == ["0", f"{fit.history[0]:.4f}", "0.3", "0.7", "4", "1", "1", "1"]
    assert rows[42][:2] == ["50", f"{fit.loglik:.4f}"]
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"trace": document["trace"][1:]}))
    with pytest.raises(symem.SymemError, match='"trace" is missing or wrong'):
        symem.load_fit(path)


def test_three_coins_start_where_the_book_does(capsys):
    assert run(["fit", "three_coin", "--trace", "--json"]) == 0
    trace = json.loads(capsys.readouterr().out)["trace"]
    assert trace[0] == {"pi": 0.4, "p": 0.6, "q": 0.7}
    assert_allclose(list(trace[-1].values()), [0.4064, 0.5368, 0.6432], atol=5e-5)
    other = bundled_model("three_coin").fit(init={"pi": 0.5, "p": 0.5, "q": 0.5})
    assert_allclose(list(other.params.values()), [0.5, 0.6, 0.6])
    assert not any("starts where" in note for note in other.notes)
