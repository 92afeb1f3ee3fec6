import numpy as np
import pytest
from scipy import special

from symem.kernels.functions import STAND_INS
from symem.runtime.layout import LOG_ZERO

ORACLES = {
    "exp": np.exp,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "safe_log": lambda x: np.maximum(np.log(x), LOG_ZERO),
}


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("scale", [1e-9, 2, 699])
@pytest.mark.parametrize("odd", [1, 0, np.nan, np.inf, -np.inf, -705, 720, 1e-320])
def test_full_precision(name, scale, odd):
    values = np.random.default_rng(0).uniform(-scale, scale, (401, 3)).T
    values = np.exp(values * 0.98) if name == "safe_log" else values
    values[1, 7] = values[-1, -1] = odd
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(STAND_INS[name](values), ORACLES[name](values), rtol=1e-15, strict=True)


@pytest.mark.parametrize(("name", "oracle"), [("log_gamma", special.gammaln), ("digamma", special.digamma)])
@pytest.mark.parametrize("odd", [1, 2, 0, -1.5, np.nan, np.inf, 1e-40, 1e40])
def test_gamma_functions(name, oracle, odd):
    values = np.concatenate([np.geomspace(1.1e-30, 9e29, 2000), np.linspace(0.01, 30, 1000), [odd]])
    # Where either function crosses 0, its error is that of the terms that cancel.
    np.testing.assert_allclose(STAND_INS[name](values), oracle(values), rtol=2e-15, atol=1e-14)
