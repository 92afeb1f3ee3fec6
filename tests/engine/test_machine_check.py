"""The machine check fails when any routine that a fit can run is spoiled."""

import gc
from dataclasses import replace

import pytest

from symem import pipeline
from symem.backends.loading import load_fitter
from symem.checking import verification
from symem.errors import SpecError
from symem.storage.bundled import bundled_specs
from tests.engine.harness import derivation_of, source_of


def with_another_likelihood(expect, only_with_gaps=False):
    def spoiled(data, params, anchor):
        stats, loglik = expect(data, params, anchor)
        return stats, loglik + 0.05 * (data.has_gaps or not only_with_gaps)

    return spoiled


def with_other_statistics(expect, only_with_gaps=False):
    def spoiled(data, params, anchor):
        stats, loglik = expect(data, params, anchor)
        factor = 1 + 0.1 * (data.has_gaps or not only_with_gaps)
        return replace(stats, sums={name: factor * value for name, value in stats.sums.items()}), loglik

    return spoiled


def assert_is_caught(model, role, spoil, monkeypatch):
    derivation = derivation_of(bundled_specs()[model].read_text("utf-8"))
    fitter = verification.fitter_of(derivation)
    monkeypatch.setattr(
        verification, "fitter_of", lambda _: replace(fitter, **{role: spoil(getattr(fitter, role))})
    )
    with pytest.raises(SpecError, match="machine check"):
        verification.verify(derivation)


@pytest.mark.parametrize("spoil", [with_another_likelihood, with_other_statistics])
@pytest.mark.parametrize("role", ["expect_centred", "expect", "expect_with_gaps"])
def test_each_e_step(role, spoil, monkeypatch):
    assert_is_caught("gmm_1d", role, spoil, monkeypatch)


@pytest.mark.parametrize("spoil", [with_another_likelihood, with_other_statistics])
@pytest.mark.parametrize("model", ["factor_analysis", "hmm_categorical"])
def test_a_fault_that_shows_only_with_gaps(model, spoil, monkeypatch):
    assert_is_caught(
        model, "expect_with_gaps", lambda expect: spoil(expect, only_with_gaps=True), monkeypatch
    )


def test_an_update(monkeypatch):
    def spoil(maximise):
        def spoiled(stats, params, free):
            new = maximise(stats, params, free)
            return new | {"sigma2": 1.2 * new["sigma2"]}

        return spoiled

    assert_is_caught("gmm_1d", "maximise", spoil, monkeypatch)


def test_it_runs_the_module_that_a_fit_loads(monkeypatch):
    loaded = []
    monkeypatch.setattr(verification, "load_fitter", lambda code: loaded.append(code) or load_fitter(code))
    text = bundled_specs()["three_coin"].read_text("utf-8")
    code = pipeline.generate(pipeline.derive(text))
    assert loaded == [code] == [source_of(text)]


def test_a_refusal_leaves_the_collector_on():
    with pytest.raises(SpecError):
        pipeline.derive("param p: real")
    assert gc.isenabled()
