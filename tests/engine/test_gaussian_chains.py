"""Linear Gaussian models against one dense normal distribution over all their cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.model.interpret_scores import score
from symem.model.interpret_statements import Run
from tests.engine import properties
from tests.engine.enumeration import program_of
from tests.engine.harness import module_of, shape_of, source_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("gaussian")
SIZES = {"d": 2, "q": 2, "P": 1, "G": 2, "H": 2, "p": 2}


def sample_of(name, rng, lengths):
    return properties.random_sample(module_of(SPECS[name]), SIZES, rng, lengths)


def integrated(program, values, sizes):
    """The log-likelihood, means and variances. The log joint is quadratic, so differences of it are exact."""
    arrays = {
        name: np.array(values.get(name, np.full(shape_of(variable, sizes), np.nan)), float)
        for name, variable in program.variables.items()
    }
    cells = [
        (name, int(place)) for name, array in arrays.items() for place in np.flatnonzero(np.isnan(array))
    ]
    origin = Run(program, {name: np.array(np.nan_to_num(array)) for name, array in arrays.items()}, sizes)

    def at(point):
        return score(origin.changed(dict(zip(cells, point, strict=True))), ())[0]

    units, level = np.eye(len(cells)), score(origin, ())[0]
    along, precision = np.array([at(unit) for unit in units]), np.zeros((len(cells),) * 2)
    for a, b in zip(*np.triu_indices(len(cells)), strict=True):
        precision[a, b] = precision[b, a] = along[a] + along[b] - level - at(units[a] + units[b])
    slope, covariance = along - level + np.diag(precision) / 2, np.linalg.inv(precision)
    means, variances = arrays, {name: np.zeros_like(array) for name, array in arrays.items()}
    for (name, place), mean, variance in zip(cells, covariance @ slope, np.diag(covariance), strict=True):
        means[name].flat[place], variances[name].flat[place] = mean, variance
    return (
        level + slope @ covariance @ slope / 2 + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2,
        means,
        variances,
    )


@pytest.mark.parametrize("name", SPECS)
def test_against_the_dense_normal(name):
    rng, program = np.random.default_rng(6), program_of(SPECS[name])
    complete = sample_of(name, rng, [3, 2])
    for sample in (complete, properties.with_gaps(complete, rng)):
        found = sample.module.posteriors(sample.blocks(), sample.params)
        loglik = 0.0
        for unit, rows in enumerate(sample.stretches() if sample.lengths else [np.arange(sample.rows)]):
            part = sample.taken(rows, unit, None)
            own, means, variances = integrated(program, part.data | part.params, part.sizes)
            loglik += own
            for latent in sample.layout.of_role("latent"):
                place = rows if sample.on_rows(latent) else unit if sample.lengths else slice(None)
                assert_allclose(found["means"][latent][place], means[latent], 1e-7, 1e-9)
                assert_allclose(found["variances"][latent][place], variances[latent], 1e-7)
        assert_allclose(sample.module.e_step(sample.blocks(), sample.params)[1], loglik, 1e-9)


@pytest.mark.parametrize("name", SPECS)
def test_steps(name):
    rng = np.random.default_rng(7)
    complete = sample_of(name, rng, [9, 2, 30, 19])
    for sample in (complete, properties.with_gaps(complete, rng)):
        properties.assert_fisher_identity(sample, rng)
        properties.assert_climbs(sample)
        properties.assert_maximises_q(sample, rng)
        properties.assert_weights_are_repeats(sample, rng)
    properties.assert_cut_does_not_matter(sample, source_of(SPECS[name]))


MIXTURE = """
data y[n]: real
latent c: binary
latent s[n]: real
param w: probability
param a[2], level[2]: real
param q[2], v: positive
c ~ Bernoulli(w)
s[0] ~ Normal(0, var=2)
for t in range(1, n):
    s[t] ~ Normal(a[c] * s[t-1], var=q[c])
for t in range(n):
    y[t] ~ Normal(level[c] + s[t], var=v)
"""
FILTERED = ["state space with inputs", "local level with a drift", "an order that is a size"]


@pytest.mark.parametrize("text", [*map(SPECS.get, FILTERED), MIXTURE], ids=[*FILTERED, "mixture"])
def test_filtered_means_are_the_last_smoothed_ones(text):
    rng = np.random.default_rng(8)
    sample = properties.with_gaps(properties.random_sample(module_of(text), SIZES, rng, [2, 6]), rng)
    filtered = sample.module.posteriors(sample.blocks(), sample.params, "filtered")
    for length in (2, 3, 6):
        past = sample.taken(2 + np.arange(length), [1], [length])
        smoothed = sample.module.posteriors(past.blocks(), sample.params)
        for topic in ("means", "variances"):
            assert_allclose(filtered[topic]["s"][1 + length], smoothed[topic]["s"][-1], 1e-9)


def test_filtering_is_refused_where_a_step_reads_the_whole_past():
    text = """
    data y[n]: real
    latent shock[n]: real
    param v: positive
    for t in range(n):
        shock[t] ~ Normal(0, var=v)
        y[t] ~ Normal(sum(shock[s] for s in range(t + 1)), var=1)
    """
    sample = properties.random_sample(module_of(text), SIZES, np.random.default_rng(9), [4])
    with pytest.raises(ValueError, match="no filtered posterior"):
        sample.module.posteriors(sample.blocks(), sample.params, "filtered")


def test_a_long_autoregression_with_gaps_is_not_dense():
    rng = np.random.default_rng(10)
    sample = sample_of("an autoregression of any order with gaps", rng, [30_000])
    sample.data["y"][10::7] = np.nan
    assert np.isfinite(sample.module.e_step(sample.blocks(), sample.params)[1])


@pytest.mark.parametrize("ratio", [1e-6, 1e-10, 1e-13])
def test_a_level_that_hardly_moves_keeps_the_likelihood_of_a_covariance_filter(ratio):
    module = module_of("""
    data y[n]: real
    latent level[n]: real
    param q, v: positive
    level[0] ~ Normal(0, var=1e7)
    for t in range(1, n):
        level[t] ~ Normal(level[t-1], var=q)
    for t in range(n):
        y[t] ~ Normal(level[t], var=v)
    """)
    y = 1000 + np.random.default_rng(11).normal(size=5000)
    y[7] = np.nan
    mean, spread, wanted, noise = 0.0, 1e7, 0.0, 1.3
    for value in y:
        if not np.isnan(value):
            total = spread + noise
            wanted -= 0.5 * (np.log(2 * np.pi * total) + (value - mean) ** 2 / total)
            mean, spread = mean + spread / total * (value - mean), spread * noise / total
        spread += ratio
    found = module.e_step({"y": y}, {"q": ratio, "v": noise})[1]
    assert found == pytest.approx(wanted, abs=max(1e-7, 3e-16 / ratio))
