"""The compiled softmax."""

import numpy as np

from symem.kernels.compiling import kernel, subroutine, writes
from symem.kernels.elementary import exp, larger, log
from symem.kernels.vectors import LONG_WIDTH, load_long, store
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.table import NEGLIGIBLE

TILE = 512  # columns that stay in the fastest cache from one pass to the next


@subroutine
def fill(values: Array, value: float) -> None:
    for t in range(len(values)):
        values[t] = value


@subroutine
def raise_peak(peak: Array, score: Array) -> None:
    for t in range(len(peak)):
        peak[t] = larger(peak[t], score[t])


@subroutine
def exponentiate(score: Array, start: int, peak: Array, total: Array) -> None:
    """Overwrite len(peak) columns of `score`, from `start` on, with exp(score - peak), and add them up."""
    whole = len(peak) - len(peak) % LONG_WIDTH
    fill(peak, LOG_ZERO)
    fill(total, NEGLIGIBLE)
    for k in range(len(score)):
        raise_peak(peak, score[k, start:])
    for k in range(len(score)):
        row = score[k, start:]
        for t in range(0, whole, LONG_WIDTH):
            values = exp(load_long(row, t) - load_long(peak, t))
            store(row, t, values)
            store(total, t, load_long(total, t) + values)
        for t in range(whole, len(peak)):
            row[t] = value = exp(row[t] - peak[t])
            total[t] += value


@subroutine
def scale(score: Array, start: int, factor: Array) -> None:
    for k in range(len(score)):
        row = score[k, start:]
        for t in range(len(factor)):
            row[t] *= factor[t]


@kernel(writes(2), writes(1), writes(1))
def softmax(score: Array, log_total: Array, space: Array) -> None:
    """Overwrite `score`, (K, n), and fill `log_total`, (n,). `space`, (TILE,), is to work in."""
    for start in range(0, len(log_total), TILE):
        peak = log_total[start : start + TILE]
        total = space[: len(peak)]
        exponentiate(score, start, peak, total)
        for t in range(len(peak)):
            peak[t] += log(total[t])
            total[t] = 1 / total[t]
        scale(score, start, total)


def normalise(score: Array) -> tuple[Array, Array]:
    """As `runtime.table.normalise`."""
    if not (score.flags.carray and score.dtype == float):
        score = np.array(score, float, order="C")
    log_total = np.empty(score.shape[1:])
    softmax(score.reshape(len(score), log_total.size), log_total.reshape(-1), np.empty(TILE))
    return score, log_total
