"""Results do not depend on where the data lies or on its units, and nothing underflows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.engine import properties
from tests.engine.harness import arrays, module_of
from tests.engine.spec_table import read_specs

SPECS = read_specs("located")
OFFSET = 2.0**30  # about 1e9; with values on a grid of 1/1024, adding it loses nothing


def on_grid(values):
    return {name: np.round(value * 1024) / 1024 for name, value in values.items()}


def sample_of(name):
    module = module_of(SPECS[name])
    sample = properties.random_sample(module, {"K": 2, "d": 3, "G": 6}, np.random.default_rng(13), [80])
    real = {name: value for name, value in sample.params.items() if module.DOMAINS[name].kind == "real"}
    return sample, on_grid(sample.data), sample.params | on_grid(real)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", [name for name in SPECS if "mu" in SPECS[name]])
def test_an_offset_in_the_data(name, gaps):
    sample, data, params = sample_of(name)
    if gaps and "x" in sample.layout.gaps:
        data["x"].flat[1::7] = np.nan
    options = {"max_iter": 3, "tol": 0, "sizes": sample.sizes}
    near = sample.module.fit(data, params, **options)
    far = sample.module.fit(
        data | {"x": data["x"] + OFFSET}, params | {"mu": params["mu"] + OFFSET}, **options
    )
    assert_allclose(far.history, near.history, 1e-6)
    for key, value in near.params.items():
        assert_allclose(far.params[key] - OFFSET * (key == "mu"), value, 1e-4, 1e-4, err_msg=key)


@pytest.mark.parametrize("name", [name for name in SPECS if "time" in SPECS[name]])
def test_timestamps_as_a_covariate(name):
    sample, data, params = sample_of(name)
    data["time"] *= 4096
    params["slope"] = params["slope"] / 4096
    options = {"max_iter": 3, "tol": 0, "sizes": sample.sizes}
    near = sample.module.fit(data, params, **options)
    shifted = params | {"a": params["a"] - OFFSET * params["slope"]}
    far = sample.module.fit(data | {"time": data["time"] + OFFSET}, shifted, **options)
    assert_allclose(far.history, near.history, 1e-7)
    assert_allclose(far.params["slope"], near.params["slope"], 1e-4)


def test_tight_components_far_apart():
    rng = np.random.default_rng(14)
    groups = [rng.normal(0, 1e-3, (40, 2)), 1e7 + rng.normal(0, 1e-2, (60, 2))]
    init = arrays(w=[0.5, 0.5], mu=[[1e3] * 2, [9e6] * 2], S=[1e10 * np.eye(2)] * 2)
    found = (
        module_of(SPECS["full mixture"]).fit({"x": np.concatenate(groups)}, init, max_iter=1, tol=0).params
    )
    assert_allclose(found["S"], [np.cov(group.T, bias=True) for group in groups], 1e-6)


def test_an_outlier_beside_structural_zeros_in_a_long_chain():
    x = np.random.default_rng(15).normal(size=5000)
    x[[100, 3000]] = 70, -60
    params = arrays(start=[1, 0], A=[[0.999, 0.001], [0, 1]], mu=[0, 50], v=[1, 1])
    scores = stats.norm.logpdf(x[:, None], params["mu"]).cumsum(0)
    # A path is the step at which it leaves the first state.
    stays = scores[:, 0] + np.arange(5000) * np.log(0.999)
    paths = np.append(stays[:-1] + np.log(0.001) + scores[-1, 1] - scores[:-1, 1], stays[-1])
    assert_allclose(module_of(SPECS["HMM"]).e_step({"x": x}, params)[1], special.logsumexp(paths), 1e-12)
