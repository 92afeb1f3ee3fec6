"""A bundled model is simulated at a fit of its example, and fitted again."""

import numpy as np
import pytest
from scipy import stats

import symem
from tests.bundled import DISTINCT, bundled_model

ROWS = 6000
CENSORED = {
    "censored_exponential",
    "cure_model",
    "grouped_normal",
}  # the spec does not say how the bounds arise


def design(name, fit):
    """The example's own groups are too few to estimate a distribution over groups."""
    rng, group = np.random.default_rng(0), np.arange(ROWS) // 4
    if fit.model.layout.sequential:
        return {"lengths": [20] * (ROWS // 20)}
    if name == "dawid_skene":
        return {"data": {"item": group, "rater": rng.choice(fit.labels["rater"], ROWS)}}
    if fit.model.layout.group:
        columns = {"group": "group", "x": "x"} if "x" in fit.model.layout.variables else {"group": "group"}
        return {"data": {"group": group, "x": rng.uniform(0, 9, ROWS)}, "columns": columns}
    return {"n": ROWS}


@pytest.mark.parametrize("name", sorted(set(DISTINCT) - CENSORED))
def test_the_parameters_are_recovered(name):
    model = bundled_model(name)
    truth = model.fit(restarts=1, max_iter=8, accelerate=False, backend="numpy")
    drawn = truth.simulate(**design(name, truth))
    again = model.fit(drawn.data, lengths=drawn.lengths, init=truth, max_iter=40, backend="numpy")

    # The likelihood ratio judges every identifiable direction. Along the others, EM stays near its start.
    assert 2 * (again.history[-1] - again.history[0]) < stats.chi2(again.n_params).isf(1e-4)
    for parameter in truth.params:
        error = np.linalg.norm(again.params[parameter] - truth.params[parameter])
        assert error < 0.02 + 0.25 * np.linalg.norm(truth.params[parameter]), parameter


@pytest.mark.parametrize("name", sorted(CENSORED))
def test_censoring_is_refused(name):
    with pytest.raises(symem.SpecError, match="the latents do not determine"):
        symem.load(name).simulate()
