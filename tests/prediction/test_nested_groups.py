"""Rooms within schools, against one dense normal distribution for each school."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.engine.harness import parse

SPEC = """
data   y[n], x[n]: real
data   room[n]: category(C)
data   school[C]: category(S)
latent w[S, 2], u[C]: real
param  m: real
param  D: covariance(2)
param  between, v: positive
for s in range(S):
    w[s] ~ MvNormal([m, 0], D)
for c in range(C):
    u[c] ~ Normal(0, var=between)
for j in range(n):
    y[j] ~ Normal(w[school[room[j]], 0] + w[school[room[j]], 1] * x[j] + u[room[j]], var=v)
"""


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e6, 1e12), (1e8, 1e14), (1, 1.7e9), (1e-18, 0)])
def test_schools_are_the_units(unit, offset):
    rng = np.random.default_rng(0)
    room, x, y = rng.integers(0, 9, 50), rng.normal(size=50), 2 * rng.normal(size=50)
    table = pd.DataFrame({"y": offset + unit * y, "x": x, "room": room, "school": room % 3})
    init = {"m": offset, "D": unit**2 * np.eye(2), "between": unit**2 / 2, "v": unit**2}
    fit = parse(SPEC).fit(table, init=init, max_iter=0)
    spread = 1 + np.outer(x, x) + (room[:, None] == room) / 2 + np.eye(50)
    wanted, intercepts = [], []
    for rows in np.equal.outer(range(3), room % 3):
        own = spread[rows][:, rows]
        wanted.append(stats.multivariate_normal(cov=own).logpdf(y[rows]) - rows.sum() * np.log(unit))
        intercepts.append(np.linalg.solve(own, y[rows]).sum())
    assert_allclose(fit.score_samples(), wanted, atol=1e-4)
    annotated = fit.annotate()
    assert_allclose(annotated["group_loglik"], np.take(wanted, room % 3), atol=1e-4)
    assert_allclose((annotated["w_0_mean"] - offset) / unit, np.take(intercepts, room % 3), atol=1e-4)
    drawn = fit.simulate()
    assert_allclose(drawn.table()["w[1]"], drawn["w"][room % 3, 1])
