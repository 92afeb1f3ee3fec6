from collections import Counter

import numpy as np
import pytest

import symem
from symem.fitting.collapsing import collapsed
from symem.fitting.sample import draw_sample


def dataset_of(spec, x, weights):
    model = symem.load(spec)
    return model.layout, model.fit({"x": x}, weights=weights, restarts=1, max_iter=0, backend="numpy").dataset


def totals(x, weights):
    found = Counter()
    for row, weight in zip(np.nan_to_num(x, nan=9).tolist(), weights, strict=True):
        found[tuple(row)] += weight
    return +found


@pytest.mark.parametrize("cells", [2, 9])
def test_each_pattern_keeps_its_weight(cells):
    rng = np.random.default_rng(0)
    x, weights = rng.choice([0, 1, np.nan], (90_000, cells), p=[0.7, 0.2, 0.1]), rng.integers(3, size=90_000)
    few = collapsed(*dataset_of("latent_class", x, weights))
    assert totals(few.arrays["x"], few.weights) == totals(x, weights)
    assert len(few.weights) == len(totals(x, weights))


@pytest.mark.parametrize("decimals", [0, 9])
def test_a_sample_is_evenly_spaced_quantiles(decimals):
    rng = np.random.default_rng(1)
    x, weights = rng.standard_t(2, 90_000).round(decimals), rng.integers(3, size=90_000)
    sample = draw_sample(*dataset_of("normal", x, weights), 500, rng).arrays["x"]
    ranked = np.sort(np.repeat(x, weights))[:: 1 if sample[0] < sample[-1] else -1]
    np.testing.assert_array_equal(sample, ranked[((np.arange(500) + 0.4321) * len(ranked) / 500).astype(int)])
