import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from tests.bundled import bundled_model


def test_each_panel_has_the_density_of_its_iteration():
    start = {"w": [0.5, 0.5], "mu": [60, 65], "sigma2": [200, 200]}
    fit = bundled_model("gmm_1d").fit(init=start, trace=True, tol=0, max_iter=9, accelerate=False)
    for axes, step in zip(fit.plot("iterations", at=[0, 2, 9]).axes, [0, 2, 9], strict=True):
        (x, y), at = axes.lines[0].get_data(), fit.trace[step]
        assert_allclose(y, stats.norm.pdf(x[:, None], at["mu"], at["sigma2"] ** 0.5) @ at["w"])
    with pytest.raises(symem.SymemError, match="from 0 to 9"):
        fit.plot("iterations", at=[10])


@pytest.mark.parametrize("name", ["gmm", "regression_mixture", "hmm_gaussian", "tobit"])
def test_any_picture_of_a_fit_serves(name, example):
    fit = bundled_model(name).fit(trace=True, restarts=1, tol=0, max_iter=1)
    titles = [part.get_suptitle() for part in fit.plot("iterations").subfigs]
    assert titles == [f"start: {fit.history[0]:.2f}", f"iteration 1: {fit.history[1]:.2f}"]
    with pytest.raises(symem.SymemError, match="trace=True"):
        example(name).plot("iterations")
