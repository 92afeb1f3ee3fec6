"""Sums over all that lies outside each of some windows."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array


def sums_outside(values: Array, low: Array, high: Array) -> Array:
    """For each window from `low` to `high`, both included: the sum along the first axis of all the rest."""
    count, places = len(values), np.arange(len(values))
    before, after = np.zeros((2, count + 1, *values.shape[1:]))
    np.cumsum(values, 0, out=before[1:])
    np.cumsum(values[::-1], 0, out=after[-2::-1])
    first, end = (np.searchsorted(places, limit, side) for limit, side in ((low, "left"), (high, "right")))
    return before[first] + after[np.maximum(first, end)]
