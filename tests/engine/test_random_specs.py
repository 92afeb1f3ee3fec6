"""Randomly composed specs against the interpreter, and against what must hold of any EM step."""

import re

import numpy as np
import pytest

from tests.engine import properties
from tests.engine.composer import SIZES, SKELETONS, random_spec
from tests.engine.enumeration import program_of
from tests.engine.harness import module_of, source_of
from tests.engine.spec_table import THOROUGH, quick

# The quick run has tabled specs of these forms.
SLOW = [
    SKELETONS.index(form)
    for form in ("cell_latents", "group_latent", "chain_over_table", "mixture_of_chains")
]


def sample_of(text, rng, lengths):
    sample = properties.random_sample(module_of(text), SIZES, rng, lengths)
    layout = sample.layout
    for name in re.findall(r"(\w+)\[j\] ~ Point", text):
        if not layout.group and not layout.per_sequence:  # or one row would settle the latent of many
            sample.data[name][::3] = 0
    return sample


def possible(make):
    """Random labels can contradict the data, so they are drawn until they do not."""
    for share in (0.3, 0.1, 0.03, 0.01, 0):
        sample = make(share)
        if sample.module.e_step(sample.blocks(), sample.params)[1] > -np.inf:
            break
    return sample


def checks_of(text, seed):
    rng, program = np.random.default_rng(seed), program_of(text)
    tiny, large = sample_of(text, rng, [3, 1]), sample_of(text, rng, [9, 1, 30, 2, 25, 14, 20, 19])
    partial = possible(lambda share: properties.with_labels(properties.with_gaps(large, rng), rng, share))
    yield lambda: properties.assert_matches_enumeration(program, tiny)
    gappy = properties.with_gaps(
        tiny, rng, whole_rows="MvNormal" in text
    )  # the interpreter skips such a draw
    yield lambda: properties.assert_matches_enumeration(program, properties.with_labels(gappy, rng, 0.4))
    for sample in (large, partial):
        yield lambda sample=sample: properties.assert_fisher_identity(sample, rng)
        yield lambda sample=sample: properties.assert_climbs(sample, 2)
        yield lambda sample=sample: properties.assert_maximises_q(sample, rng)
        yield lambda sample=sample: properties.assert_weights_are_repeats(sample, rng)
        yield lambda sample=sample: properties.assert_cut_does_not_matter(sample, source_of(text))


@pytest.mark.parametrize("seed", quick(range(len(SKELETONS) * (6 if THOROUGH else 1)), *SLOW))
def test_random_spec(seed):
    text = random_spec(seed)
    print(text)
    for check in checks_of(text, seed):
        check()
