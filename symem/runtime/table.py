"""The posterior of a finite latent: a softmax over a table of log scores."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.replaceable import replaceable

LOG_UNDERFLOW = -700.0  # below this exp is slow, and soon gives denormal numbers
NEGLIGIBLE = 1e-300  # added to a divisor, so that 0 / 0 gives 0


def exponentiate(score: Array, axis: int) -> Array:
    """Overwrite `score` with exp(score - peak), and return the peak along `axis`, which keeps length 1."""
    peak = score.max(axis, keepdims=True, initial=LOG_ZERO)
    score -= peak
    score += 1e-16  # lost in rounding, but exp has a branch for 0 that the processor cannot predict
    if score.min(initial=0.0) > LOG_UNDERFLOW:
        np.exp(score, out=score)
    else:
        kept = score > LOG_UNDERFLOW
        np.exp(np.maximum(score, LOG_UNDERFLOW, out=score), out=score)
        score *= kept
    return peak


@replaceable
def normalise(score: Array) -> tuple[Array, Array]:
    """Turn log scores (K, *batch), which may be overwritten, into probabilities and log totals (*batch)."""
    score = np.require(score, float, ["C", "W"])
    peak = exponentiate(score, 0)
    total = score.sum(0, keepdims=True, initial=NEGLIGIBLE)
    peak += np.log(total)
    score *= np.reciprocal(total, out=total)
    return score, peak[0]
