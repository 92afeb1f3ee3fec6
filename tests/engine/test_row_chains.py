"""Chains within each row of a wide table, against enumeration and against the same data as sequences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.engine import properties
from tests.engine.enumeration import program_of
from tests.engine.harness import derivation_of, module_of, random_values, source_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("wide")
LISTED = {"an outcome of all the states"}  # one statement reads all the steps
SIZES = {"K": 2, "J": 4, "d": 2}
LONG = """
size K
data x[T]: count
latent z[T]: category(K)
param start, A[K]: simplex(K)
param rate[K]: positive
z[0] ~ Categorical(start)
for t in range(1, T):
    z[t] ~ Categorical(A[z[t-1]])
for t in range(T):
    x[t] ~ Poisson(rate[z[t]])
"""


def sample_of(text, rng, rows):
    return properties.random_sample(module_of(text), SIZES, rng, [rows])


@pytest.mark.parametrize("name", SPECS)
def test_against_enumeration(name):
    text, rng = SPECS[name], np.random.default_rng(1)
    chains = [node.is_finite_chain for node in derivation_of(text).expectation.plan.nodes]
    assert any(chains) == (name not in LISTED)
    tiny = sample_of(text, rng, 2)
    exact = properties.assert_matches_enumeration(program_of(text), tiny)
    for path in tiny.module.posteriors(tiny.blocks(), tiny.params, "path")["path"].values():
        for row, worlds in zip(path, exact, strict=True):
            scores = worlds.path_scores(["z"])
            assert "class" in name or scores[(tuple(row),)] == pytest.approx(max(scores.values()))
    properties.assert_matches_enumeration(program_of(text), properties.with_gaps(tiny, rng))
    large = properties.with_gaps(sample_of(text, rng, 40), rng)
    properties.assert_fisher_identity(large, rng)
    properties.assert_maximises_q(large, rng)
    properties.assert_weights_are_repeats(large, rng)
    properties.assert_cut_does_not_matter(large, source_of(text))


def test_a_wide_table_is_its_rows_as_sequences():
    wide, long = module_of(read_specs("finite")["a chain along each row"]), module_of(LONG)
    rng = np.random.default_rng(2)
    x, params = rng.poisson(2, (5, 60)), random_values(long.LAYOUT, "param", {"K": 3}, rng)
    rows, sequences = wide.prepare({"x": x}, params), long.prepare({"x": x.ravel()}, params, lengths=[60] * 5)
    for kind in ("smoothed", "filtered", "path"):
        found, wanted = wide.posteriors(rows, params, kind), long.posteriors(sequences, params, kind)
        assert_allclose(found["loglik"], wanted["loglik"])
        assert_allclose(found["probabilities"]["z"].reshape(-1, 3), wanted["probabilities"]["z"], atol=1e-12)
    assert_array_equal(found["path"]["z"].ravel(), wanted["path"]["z"])
    stats = wide.e_step(rows, params)[0]
    for name, value in long.m_step(long.e_step(sequences, params)[0], params).items():
        assert_allclose(wide.m_step(stats, params)[name], value)


@pytest.mark.parametrize("name", SPECS)
def test_filtering_uses_no_later_step_or_is_refused(name):
    sample = sample_of(SPECS[name], np.random.default_rng(3), 4)
    if name in LISTED or "class" in name:
        with pytest.raises(ValueError, match="no filtered posterior"):
            sample.module.posteriors(sample.blocks(), sample.params, "filtered")
        return
    (observed,) = sample.layout.observed
    past = sample.data[observed].copy()
    past[:, 2:] = np.nan
    wanted = sample.module.posteriors(
        replace(sample, data=sample.data | {observed: past}).blocks(), sample.params
    )
    found = sample.module.posteriors(sample.blocks(), sample.params, "filtered")
    for latent, values in wanted["probabilities"].items():
        assert_allclose(found["probabilities"][latent][:, 1], values[:, 1], atol=1e-12)
