"""Integrals and sums of rough functions: keep halving the panels that have the largest errors."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from symem.runtime.layout import Array
from symem.runtime.quadrature.integrand import LogDensity
from symem.runtime.quadrature.peaks import finite_top, hidden_spikes

PANEL_POINTS = 16
USUAL_SPLITS, MOST_SPLITS = 100, 4000  # for one element
MOST_PANELS_IN_ALL = 1 << 20
IDLE_PANEL_FALL = 70.0  # below the largest mass, in logs: too far to matter even to a moment
# From widths (P, N): offsets and weights (16, P, N), and the rows (2, 16, P, N) that estimate the error.
PanelRule = Callable[[Array], tuple[Array, Array, Array]]


@cache
def lobatto_rule() -> tuple[Array, Array, Array]:
    """Points and weights on [0, 1], and the rows that give the last two Legendre coefficients.

    Both ends are points, so that a jump or a kink cannot hide between two panels.
    """
    x = np.concatenate([[-1.0], special.roots_jacobi(PANEL_POINTS - 2, 1, 1)[0], [1.0]])
    coefficients = np.linalg.inv(legendre.legvander(x, PANEL_POINTS - 1))
    return (x + 1) / 2, coefficients[0], coefficients[-2:]


def integral_rule(width: Array) -> tuple[Array, Array, Array]:
    points, weights, last = (x[..., None, None] for x in lobatto_rule())
    return points * width, weights * width, last


@cache
def integer_rule(count: int) -> tuple[Array, Array, Array]:
    """Like `lobatto_rule`, for a sum over range(count): exact for polynomials of degree 15."""
    points = np.arange(PANEL_POINTS) + np.round((count - PANEL_POINTS) * lobatto_rule()[0])
    if count == PANEL_POINTS:
        return points, np.ones(count), np.zeros((2, count))
    # The polynomials that are orthonormal on these integers, by their recurrence.
    x, k = (2 * points + 1) / count - 1, np.arange(PANEL_POINTS)
    link = k * np.sqrt((1 - (k / count) ** 2) / np.abs(4 * k**2 - 1))
    basis = [np.zeros(PANEL_POINTS), np.ones(PANEL_POINTS)]
    for j in range(1, PANEL_POINTS):
        basis.append((x * basis[-1] - link[j - 1] * basis[-2]) / link[j])
    coefficients = np.linalg.inv(np.transpose(basis[1:]))
    return points, count * coefficients[0], coefficients[-2:]


def sum_rule(width: Array) -> tuple[Array, Array, Array]:
    counts, which = np.unique(width, return_inverse=True)
    tables = zip(*(integer_rule(int(count)) for count in counts), strict=True)
    points, weights, last = (np.stack(table, axis=-1)[..., which.reshape(width.shape)] for table in tables)
    return points, weights, last


def measure_panels(log_density: LogDensity, rule: PanelRule, start: Array, width: Array) -> list[Array]:
    """For panels (P, N): their starts, widths, log masses, log errors, and values (P, N, 16)."""
    offsets, weights, last = rule(width)
    values = log_density((start + offsets).reshape(-1, start.shape[-1])).reshape(offsets.shape)
    top = finite_top(values)
    density = np.exp(values - top)
    log_error = top + np.log(np.abs((last * density).sum(axis=1)).sum(axis=0) * width)
    # The points are about evenly spaced in angle, and the function of the angle is mirrored at each end.
    spikes = hidden_spikes(values, np.concatenate([values[2:0:-1], values, values[-2:-4:-1]]))
    hidden = np.where(last.any(axis=(0, 1)), spikes.max(axis=0) + np.log(width), -np.inf)
    log_mass = top + np.log((weights * density).sum(axis=0))
    return [start, width, log_mass, np.maximum(log_error, hidden), values.transpose(1, 2, 0)]


def without_idle_panels(table: list[Array]) -> list[Array]:
    """Keeps as many of each element's weightiest panels as any element needs."""
    weight = np.maximum(table[2], table[3])
    needed = (weight > table[2].max(axis=0) - IDLE_PANEL_FALL).sum(axis=0).max()
    order = np.argsort(-weight, axis=0)[: max(needed, 1)]
    return [column[order, np.arange(order.shape[-1])] for column in table]


def refine_panels(
    log_density: LogDensity, rule: PanelRule, start: Array, width: Array, tolerance: Array
) -> tuple[Array, Array, Array]:
    """Points, log weights and values (S, N), from the first panels (P, N) and a relative tolerance (N,).

    The weights are NaN where the limits leave an error of a thousandth or more.
    """
    table, elements = measure_panels(log_density, rule, start, width), np.arange(start.shape[-1])
    room, splits = max(MOST_PANELS_IN_ALL // len(elements), 2 * USUAL_SPLITS), 0
    while True:
        table = without_idle_panels(table)
        start, width, log_mass, log_error, values = table
        largest = log_mass.max(axis=0)
        # Past the usual number of splits, rounding may be all that is left, so the demand eases.
        rough = log_error > largest + np.log(tolerance * np.clip(splits / USUAL_SPLITS, 1, 30) ** 2)
        count = min(rough.sum(axis=0).max(), (room - len(start) + 1) // 2, MOST_SPLITS - splits)
        if count <= 0:
            break
        splits += count
        worst = np.argsort(-log_error, axis=0)[:count]
        # In place of a panel that is good enough, an element gains an empty one.
        split = rough[worst, elements]
        half = width[worst, elements] / np.where(split, 2, 1)
        starts = np.concatenate([start[worst, elements], start[worst, elements] + split * half])
        halves = measure_panels(log_density, rule, starts, np.concatenate([half, half]))
        for column in halves[2:]:
            column[count:][~split] = -np.inf
        for column, new in zip(table, halves, strict=True):
            column[worst[split], split.nonzero()[1]] = new[:count][split]
        table = [np.concatenate([column, new[count:]]) for column, new in zip(table, halves, strict=True)]
    offsets, weights, _ = rule(width)
    in_doubt = rough & (log_error > largest - 7) & (log_mass > largest - 14)
    weights = np.where(in_doubt.any(axis=0), np.nan, weights)
    shape = (-1, len(elements))
    return (
        (start + offsets).reshape(shape),
        np.log(weights).reshape(shape),
        values.transpose(2, 0, 1).reshape(shape),
    )
