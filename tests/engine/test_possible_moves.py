"""Chains that visit only the moves that their Points allow, against enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.posteriors.sparse_chain import SparseChain
from tests.engine import properties
from tests.engine.enumeration import program_of
from tests.engine.harness import derivation_of, module_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("moves")


@pytest.mark.parametrize("name", SPECS)
def test_against_enumeration(name):
    text, rng = SPECS[name], np.random.default_rng(1)
    assert any(isinstance(node, SparseChain) for node in derivation_of(text).expectation.plan.nodes)
    tiny = properties.random_sample(module_of(text), {"K": 2, "D": 2}, rng, [3, 1])
    exact = properties.assert_matches_enumeration(program_of(text), tiny)
    paths = tiny.module.posteriors(tiny.blocks(), tiny.params, "path")["path"]
    scores = exact[0].path_scores(list(paths))
    best = tuple(tuple(path[:3].tolist()) for path in paths.values())
    assert "class" in name or scores[best] == pytest.approx(max(scores.values()))
    properties.assert_matches_enumeration(program_of(text), properties.with_gaps(tiny, rng))

    large = properties.random_sample(module_of(text), {"K": 3, "D": 90}, rng, [9, 4, 7])
    for sample in (large, properties.with_gaps(large, rng)):
        properties.assert_fisher_identity(sample, rng)
    properties.assert_weights_are_repeats(large, rng)
    past = replace(large, data={"x": np.where(np.arange(20) < 5, large.data["x"], np.nan)})
    filtered = large.module.posteriors(large.blocks(), large.params, "filtered")["probabilities"]["z"]
    wanted = large.module.posteriors(past.blocks(), large.params)["probabilities"]["z"]
    assert_allclose(filtered[4], wanted[4], atol=1e-12)


def test_very_many_joint_states_take_no_square_table():
    sample = properties.random_sample(
        module_of(SPECS["a countdown"]), {"K": 20, "D": 5000}, np.random.default_rng(0), [2]
    )
    (x0, x1), p = np.exp(-((sample.data["x"][:, None] - sample.params["mu"]) ** 2) / 2), sample.params
    ends = p["duration"][:, 0]
    wanted = np.log(p["start"] * x0 @ (ends * (p["A"] @ x1) + (1 - ends) * x1) / (2 * np.pi))
    assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], wanted)
