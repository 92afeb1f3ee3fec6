"""Hand-written specs with finite latents and chains, against enumeration of every joint value."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engine import properties
from tests.engine.enumeration import program_of, states_of
from tests.engine.spec_table import quick, read_specs
from tests.engine.test_random_specs import sample_of

ROWS, CHAINS = read_specs("finite"), read_specs("chains")
# The interpreter skips a missing draw, so it cannot integrate out a real cell that a later one reads.
READS_ITS_GAPS = {
    "each cell follows the one before",
    "switching autoregression",
    "Hamilton's model",
    "switching vector autoregression",
}
# Blanking the later rows does not take away all that these say of the future.
LOOKS_AHEAD = {
    "an outcome of the last state",
    "a known end and a forbidden move",
    "emissions on the arcs",
}
NO_FILTER = {"backwards in time"}
NO_PATH = {"mixture of Markov chains", "seen moves with a covariate"}
SLOW = "two classes of a sequence, and a stream beside the chain"  # to enumerate
LENGTHS = {
    "second order": [5, 2],
    "factorial": [2, 1],
    "explicit durations": [3, 1],
    "full GMM-HMM": [3, 1],
    "parallel chains": [3, 1],
}


@pytest.mark.parametrize("name", ROWS | CHAINS)
def test_against_enumeration(name):
    text, rng = (ROWS | CHAINS)[name], np.random.default_rng(1)
    program, tiny = program_of(text), sample_of(text, rng, LENGTHS.get(name, [3, 1]))
    properties.assert_matches_enumeration(program, tiny)
    if name not in READS_ITS_GAPS:
        tiny = properties.with_gaps(tiny, rng, whole_rows="MvNormal" in text)
    properties.assert_matches_enumeration(program, properties.with_labels(tiny, rng))
    large = sample_of(text, rng, [9, 2, 30, 19])
    properties.assert_fisher_identity(large, rng)
    properties.assert_maximises_q(large, rng)


@pytest.mark.parametrize("name", [name for name in quick(CHAINS, SLOW) if name not in NO_PATH])
def test_likeliest_path(name):
    """The path is the joint mode of the chains, with the latents that hang from a step summed out."""
    text, rng = CHAINS[name], np.random.default_rng(4)
    sample = sample_of(text, rng, LENGTHS.get(name, [4, 1, 3]))
    paths = sample.module.posteriors(sample.blocks(), sample.params, "path")["path"]
    for unit, rows in enumerate(sample.stretches()):
        exact = properties.enumerated(program_of(text), sample, rows, unit)
        scores = exact.path_scores(list(paths))
        found = tuple(tuple(path[rows].ravel().tolist()) for path in paths.values())
        assert paths
        assert_allclose(scores[found], max(scores.values()), 1e-12)


@pytest.mark.parametrize(
    "name", [name for name in quick(CHAINS, SLOW) if name not in LOOKS_AHEAD | NO_FILTER]
)
def test_filtered_posteriors_use_no_future_data(name):
    text, rng = CHAINS[name], np.random.default_rng(5)
    sample = sample_of(text, rng, [LENGTHS.get(name, [3])[0]] * 2)
    found = sample.module.posteriors(sample.blocks(), sample.params, "filtered")["probabilities"]
    rows = sample.stretches()[1]
    for step, row in enumerate(rows):
        data = {name: values.copy() for name, values in sample.data.items()}
        for observed in filter(sample.on_rows, sample.layout.observed):
            data[observed][row + 1 :] = np.nan
        exact = properties.enumerated(program_of(text), replace(sample, data=data), rows, 1)
        for latent, variable in sample.layout.of_role("latent").items():
            if sample.on_rows(latent):
                wanted = exact.marginal(latent, states_of(variable, sample.sizes))[step]
                assert_allclose(found[latent][row], wanted, 0, 1e-10, err_msg=f"{latent}[{step}]")


@pytest.mark.parametrize("name", [name for name in CHAINS if name in NO_FILTER])
def test_filtering_is_refused_where_a_chain_runs_backwards(name):
    sample = sample_of(CHAINS[name], np.random.default_rng(5), [3])
    with pytest.raises(ValueError, match="no filtered posterior"):
        sample.module.posteriors(sample.blocks(), sample.params, "filtered")
