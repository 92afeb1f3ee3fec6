"""Latents on a forest, against enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem import pipeline
from symem.errors import SpecError
from tests.engine import properties
from tests.engine.enumeration import enumerate_unknowns, program_of, states_of
from tests.engine.harness import derivation_of, module_of, source_of
from tests.engine.spec_table import THOROUGH, read_specs

SPECS = read_specs("trees")


def sample_of(text, rng, parent, sites):
    module = module_of(text)
    rows = len(parent) if module.LAYOUT.rows_are_linked else sites
    sample = properties.random_sample(module, {"K": 2, "N": len(parent), "L": 2}, rng, [rows])
    leaves = {"leaf": np.array([0, 3])} if "leaf" in sample.data else {}
    return replace(sample, data=sample.data | {"parent": np.array(parent)} | leaves)


@pytest.mark.parametrize("name", SPECS)
def test_against_enumeration(name):
    text, rng = SPECS[name], np.random.default_rng(1)
    tiny = sample_of(text, rng, [2, 1, 1, 2], sites=1 + 4 * ("records" in name))
    gappy = properties.with_gaps(tiny, rng)
    for sample in (
        tiny,
        gappy if "edge" in name or "sites with" in name else properties.with_labels(gappy, rng),
    ):
        exact = enumerate_unknowns(program_of(text), sample.data | sample.params, sample.sizes)
        assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], exact.loglik)
        found = sample.module.posteriors(sample.blocks(), sample.params, "path")
        for latent, chances in found["probabilities"].items():
            states = states_of(sample.layout.variables[latent], sample.sizes)
            assert_allclose(chances, exact.marginal(latent, states), atol=1e-12)
        if found["path"] and "class" not in name:
            scores = exact.path_scores(list(found["path"]))
            best = tuple(tuple(path.ravel().tolist()) for path in found["path"].values())
            assert scores[best] == pytest.approx(max(scores.values()))
    forest = [max(v - 1 - v % 3, 0) if v % 17 else v for v in range(40)]
    large = properties.with_gaps(sample_of(text, rng, forest, sites=30), rng)
    properties.assert_fisher_identity(large, rng)
    properties.assert_climbs(large)
    if not large.layout.whole:
        properties.assert_weights_are_repeats(large, rng)


@pytest.mark.parametrize("name", list(SPECS)[: None if THOROUGH else 1])
def test_the_printed_recursions_run_and_agree(name):
    checks = pipeline.with_print_checked(derivation_of(SPECS[name])).checks
    assert any("printed E-step" in sentence for sentence in checks)


@pytest.mark.parametrize(
    ("root", "other"),
    [("p", ""), ("[0.5, 0.5]", "for v in range(N):\n    y[v] ~ Categorical(p)")][: 1 + THOROUGH],
)
def test_categories_as_features(root, other):
    text = f"""
data   parent[N]: category(N)
data   x[N, L]: category(3)
data   y[N]: category(2)
latent z[N]: category(2)
param  p, A[2]: simplex(2)
param  B[L, 2]: simplex(3)
for v in range(N):
    z[v] ~ Categorical({root} if parent[v] == v else A[z[parent[v]]])
    for l in range(L):
        x[v, l] ~ Categorical(B[l, z[v]])
{other or "    y[v] ~ Categorical(A[1 - z[v]])"}
"""
    assert "with_codes(" in source_of(text)
    tiny = sample_of(text, rng := np.random.default_rng(1), [2, 1, 1, 2], sites=1)
    for sample in (tiny, properties.with_labels(properties.with_gaps(tiny, rng), rng)):
        exact = enumerate_unknowns(program_of(text), sample.data | sample.params, sample.sizes)
        assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], exact.loglik)
        properties.assert_fisher_identity(sample, rng)


def test_two_parents_of_a_finite_latent_are_refused():
    text = """
data   sire[N], dam[N]: category(N)
data   y[N]: binary
latent z[N]: binary
param  p[2, 2]: probability
for v in range(N):
    z[v] ~ Bernoulli(0.5 if sire[v] == v else p[z[sire[v]], z[dam[v]]])
    y[v] ~ Bernoulli(0.1 + 0.8 * z[v])
"""
    with pytest.raises(SpecError, match="its one parent"):
        pipeline.derive(text, check=False)
