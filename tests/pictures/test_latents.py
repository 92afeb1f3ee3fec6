import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engine.harness import parse


def bars(fit):
    """(bars, 2): their lower and upper ends."""
    return np.array(fit.plot("latents").axes[0].collections[0].get_segments())[..., 1]


def test_the_doubt_of_each_row_shows(example):
    fit = example("gmm")
    (axes,) = fit.plot("latents").axes
    shown = np.concatenate([line.get_ydata() for line in axes.lines])
    assert axes.get_yscale() == "log"
    assert_allclose(np.sort(shown), np.sort(fit.posterior("z").min(1).clip(min=1e-8)))


@pytest.mark.parametrize("name", ["tobit", "probit"])
def test_no_bar_crosses_the_threshold(name, example):
    low, high = bars(example(name)).T
    assert (low * high >= 0).all() and ((low < 0) & (high == 0)).any()


def test_a_limit_of_each_row():
    model = parse("""
data t[n]: positive
latent u[n]: real
param m: real
for j in range(n):
    u[j] ~ Normal(m, var=1)
    observe u[j] > log(t[j])
""")
    fit = model.fit({"t": [1, 2, 5.0]}, init={"m": 0}, max_iter=0)
    assert_allclose(bars(fit)[:, 0], np.log([1, 2, 5]))
