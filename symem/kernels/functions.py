"""Stand-ins for functions of `runtime.functions`. NumPy vectorises exp and log only on some processors."""

from collections.abc import Callable
from inspect import unwrap
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import ATANH_SERIES, GAMMA_RANGE, LOG2, digamma, exp, log, log_gamma, polynomial
from symem.kernels.vectors import LONG_WIDTH, load_long, store, zero_from
from symem.runtime import functions
from symem.runtime.layout import Array
from symem.runtime.table import LOG_UNDERFLOW, NEGLIGIBLE

EXP, SIGMOID, SOFTPLUS, LOG, LOG_GAMMA, DIGAMMA = range(6)
FEWEST_NUMBERS = 1024


@subroutine
def evaluate(which: int, x: Any) -> Any:
    """Of a number or a vector."""
    if which == EXP:
        return exp(x)
    if which == SIGMOID:
        return 1.0 / (1.0 + exp(0.0 - x))
    positive = zero_from(0.0, x, x)
    small = exp(x - 2.0 * positive)
    halved = zero_from(0.4, small, 0.0 * small + 1.0)  # where it is (1 + small) / 2 that lies near 1
    ratio = (small - halved) / (2.0 + small + halved)
    return positive + (halved * LOG2 + ratio * polynomial(ATANH_SERIES, ratio * ratio))


@kernel(types.intp, reads(1), writes(1), writes(1, types.intp))
def apply(which: int, values: Array, results: Array, outside: Array) -> None:
    """Fill `results`, unless the count in `outside`, (1,), shows values at which the formulas fail."""
    low, high = (NEGLIGIBLE, 1 / NEGLIGIBLE) if which == LOG else (LOG_UNDERFLOW, -LOG_UNDERFLOW)
    if which > LOG:
        low, high = 1 / GAMMA_RANGE, GAMMA_RANGE
    count = 0
    for t in range(len(values)):
        count += (values[t] <= low) | (values[t] >= high)
    outside[0] = count
    if count:
        return
    if which == LOG:
        for t in range(len(values)):
            results[t] = log(values[t])
        return
    if which == LOG_GAMMA:
        for t in range(len(values)):
            results[t] = log_gamma(values[t])
        return
    if which == DIGAMMA:
        for t in range(len(values)):
            results[t] = digamma(values[t])
        return
    whole = len(values) - len(values) % LONG_WIDTH
    for t in range(0, whole, LONG_WIDTH):
        store(results, t, evaluate(which, load_long(values, t)))
    for t in range(whole, len(values)):
        results[t] = evaluate(which, values[t])


def _stand_in(which: int, plain: Callable[[Any], Array]) -> Callable[[Any], Array]:
    plain = unwrap(plain)

    def function(values: Any) -> Array:
        if getattr(values, "size", 1) < FEWEST_NUMBERS:
            return plain(values)
        results, outside = np.empty(values.shape), np.empty(1, np.intp)
        apply(which, np.ascontiguousarray(values, float).reshape(-1), results.reshape(-1), outside)
        return plain(values) if outside[0] else results

    return function


STAND_INS = {
    "exp": _stand_in(EXP, np.exp),
    "sigmoid": _stand_in(SIGMOID, functions.sigmoid),
    "softplus": _stand_in(SOFTPLUS, functions.softplus),
    "safe_log": _stand_in(LOG, functions.safe_log),
    "log_gamma": _stand_in(LOG_GAMMA, functions.log_gamma),
    "digamma": _stand_in(DIGAMMA, functions.digamma),
}
