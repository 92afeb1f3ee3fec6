"""The frequencies at which columns of numbers swing most along a covariate, however unevenly it is spaced."""

from __future__ import annotations

import numpy as np

from symem.fitting.features import standardised
from symem.runtime.layout import Array

OVERSAMPLING = 8
BINS_A_CYCLE = 8  # of the fastest wave
MOST_CYCLES = 1 << 14


def strongest_frequencies(times: Array, columns: Array, most_cycles: float, count: int) -> Array:
    """In radians a unit of `times`: the `count` highest peaks of the periodogram, the highest first.

    It goes up to `most_cycles` over the range, or to the Nyquist frequency of evenly spaced times.
    """
    distinct = np.unique(times)
    if len(distinct) < 3:
        return np.empty(0)
    span, gap = distinct[-1] - distinct[0], np.quantile(np.diff(distinct), 0.02)
    cycles = min(span / gap / 2, most_cycles, MOST_CYCLES)
    bins = int(BINS_A_CYCLE * cycles) + 1
    places, length = np.rint((times - distinct[0]) / span * bins).astype(np.intp), OVERSAMPLING * bins
    length = 1 << (length - 1).bit_length()
    step = bins / length  # in cycles over the range
    trend, power = standardised(times[:, None]), np.zeros(int(cycles / step) + 1)
    columns = standardised(columns)
    for column in (columns - trend @ (trend.T @ columns / len(times))).T:
        power += np.abs(np.fft.rfft(np.bincount(places, column), length)[: len(power)]) ** 2
    before, here, after = power[:-2], power[1:-1], power[2:]
    peaks = np.flatnonzero((here > before) & (here >= after))
    peaks = peaks[np.argsort(-here[peaks], kind="stable")[:count]]
    vertex = (after - before)[peaks] / (2 * (2 * here - before - after)[peaks])  # of a parabola
    return np.asarray(2 * np.pi * (peaks + 1 + vertex) * step / span)
