"""Nodes and weights for a sum over a latent count. Shapes are as in `quadrature`."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array
from symem.runtime.quadrature.grids import WeightedNodes, span_of
from symem.runtime.quadrature.integrand import LogDensity
from symem.runtime.quadrature.panels import PANEL_POINTS, refine_panels, sum_rule
from symem.runtime.quadrature.peaks import hidden_peaks
from symem.runtime.quadrature.quadrature import place_with

NEGLIGIBLE_COUNT_FALL = 36.0  # below the largest term, in logs
LISTED_COUNTS = 160  # a range of at most this many integers is summed term by term
MOST_COUNTS, MOST_COUNTS_IN_ALL = 1 << 20, 1 << 26  # where every term must be listed
# A search that finds no possible count ends when it has both seen this many and passed this fall.
SEARCHED_COUNTS, HOPELESS_FALL = 4096, 1000.0


def whole_bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The first and the last count. A bound such as 49 * (1/49) misses its whole number by rounding."""
    return np.ceil(lower - 1e-9 - 1e-14 * np.abs(lower)), np.floor(upper + 1e-9 + 1e-14 * np.abs(upper))


def place_counts(log_joint: LogDensity, lower: Array, upper: Array) -> tuple[Array, Array]:
    """For a log joint that is smooth in the count, between inclusive bounds of which the lower is finite."""
    return place_with(nodes_on_integers, log_joint, *whole_bounds(lower, upper))


def place_every_count(
    log_joint: LogDensity, lower: Array, upper: Array, smooth_part: LogDensity
) -> tuple[Array, Array]:
    """The same where terms jump or vanish from one count to the next, so that none stands for its neighbours.

    `smooth_part` is the log joint without those terms. It shows where the sum may end.
    """
    return place_with(list_every_count, log_joint, *whole_bounds(lower, upper), smooth_part)


def list_every_count(
    log_joint: LogDensity, lower: Array, upper: Array, smooth_part: LogDensity
) -> WeightedNodes:
    """Widens the range of the smooth part until neither the terms at its ends nor those beyond can matter."""
    least, most = lower[0, 0], upper[0, 0]
    first, last = range_of_counts(lambda counts: smooth_part(counts[None]), least, most)
    is_flat = last > 2.0**50  # the count's own distribution is among the terms that jump
    first, last = np.where(is_flat, [least, np.minimum(least + SEARCHED_COUNTS, most)], [first, last])
    longest = min(MOST_COUNTS, MOST_COUNTS_IN_ALL // len(least))
    while True:
        length = int(min((last - first).max() + 1, longest))
        counts = np.minimum(first + np.arange(length)[:, None], most)
        is_listed = first + np.arange(length)[:, None] <= most
        values, smooth = (np.where(is_listed, f(counts[None]), -np.inf) for f in (log_joint, smooth_part))
        floor = values.max(axis=0) - NEGLIGIBLE_COUNT_FALL
        is_found = floor > -np.inf
        largest_jump = np.where(values > -np.inf, values - smooth, -np.inf).max(axis=0)
        ends, quarter = np.where(is_flat, -np.inf, smooth[[0, -1]]), length // 4 + 1
        may_matter = (
            np.maximum([values[:quarter].max(axis=0), values[-quarter:].max(axis=0)], ends + largest_jump)
            > floor
        )
        may_exist = (ends > smooth.max(axis=0) - HOPELESS_FALL) | (
            (length < SEARCHED_COUNTS) & (ends > -np.inf)
        )
        is_open = np.where(is_found, may_matter, may_exist) & [first > least, counts[-1] < most]
        if length == longest or not is_open.any():
            break
        first, last = (
            np.maximum(first - length * is_open[0], least),
            np.minimum(counts[-1] + length * is_open[1], most),
        )
    log_weights = np.where(is_open.any(axis=0) & is_found, np.nan, np.zeros(counts.shape))
    return WeightedNodes(counts[None], log_weights, values > floor)


def nodes_on_integers(log_joint: LogDensity, lower: Array, upper: Array) -> WeightedNodes:
    """Every integer that matters, or where those are many, panels that each stand for a run of them."""
    least, most = lower[0, 0], upper[0, 0]

    def log_mass(counts: Array) -> Array:
        return np.where(counts <= most, log_joint(np.minimum(counts, most)[None]), -np.inf)

    first, last = range_of_counts(lambda counts: log_joint(counts[None]), least, most)
    length = last - first + 1
    if length.max() <= LISTED_COUNTS:
        counts = first + np.arange(length.max())[:, None]
        log_weights, values = np.zeros(counts.shape), log_mass(counts)
    else:
        width = np.maximum(2 ** np.ceil(np.log2(length / 4)), PANEL_POINTS) * np.ones((4, 1))
        # A log mass is a difference of terms as large as k log k, and has their rounding errors.
        tolerance = 1e-10 + np.finfo(float).eps * np.minimum(last * np.log(last + 2), 1e9)
        starts = first + width * np.arange(4)[:, None]
        counts, log_weights, values = refine_panels(log_mass, sum_rule, starts, width, tolerance)
    terms = values + log_weights
    return WeightedNodes(
        np.minimum(counts, most)[None], log_weights, terms > terms.max(axis=0) - NEGLIGIBLE_COUNT_FALL
    )


def worth_keeping(values: Array) -> Array:
    """Which of the log masses (S, N), taken in order, matter or may lie beside a peak that does."""
    return np.maximum(values, hidden_peaks(values)) > values.max(axis=0) - NEGLIGIBLE_COUNT_FALL


def range_of_counts(log_mass: LogDensity, least: Array, most: Array) -> Array:
    """The first and last integers (2, N) that matter: climb by doubling, then zoom in."""

    def span(counts: Array, values: Array) -> Array:
        ends = np.take_along_axis(counts, span_of(worth_keeping(values)), axis=0)
        return np.where(np.isfinite(values).any(axis=0), ends, counts[0])

    if (most - least).max() < 2 * PANEL_POINTS:
        return np.array([least, most])
    counts: Array = np.empty((0, len(least)))
    values = counts.copy()
    for powers in np.split(np.arange(53.0), [12, 17, 22, 27, 35, 44]):
        rungs = np.minimum(least + 2 ** powers[:, None] - 1, most)
        counts, values = np.concatenate([counts, rungs]), np.concatenate([values, log_mass(rungs)])
        if ((rungs[-1] == most) | (np.isfinite(values).any(axis=0) & ~worth_keeping(values)[-1])).all():
            break
    ends = span(counts, values)
    while (length := ends[1] - ends[0]).max() > 2 * PANEL_POINTS:
        counts = np.round(np.linspace(ends[0], ends[1], PANEL_POINTS + 1))
        values = log_mass(counts)
        ends = np.where(np.isfinite(values).any(axis=0), span(counts, values), ends)
        if not ((ends[1] - ends[0] < 0.6 * length) & (ends[1] - ends[0] > 2 * PANEL_POINTS)).any():
            break
    return ends
