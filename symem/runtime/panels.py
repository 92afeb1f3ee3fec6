"""Integrals and sums of rough functions: keep halving the panel that has the largest error."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from symem.runtime.integrand import LogDensity
from symem.runtime.layout import Array
from symem.runtime.peaks import finite_top, hidden_peaks

PANEL_POINTS = 16
MOST_PANELS = 200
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
    """For panels (P, N): their starts, widths, log masses, log errors, and values (P, 16, N)."""
    offsets, weights, last = rule(width)
    values = log_density((start + offsets).reshape(-1, start.shape[-1])).reshape(offsets.shape)
    top = finite_top(values)
    density = np.exp(values - top)
    log_error = top + np.log(np.abs((last * density).sum(axis=1)).sum(axis=0) * width)
    hidden = np.where(last.any(axis=(0, 1)), hidden_peaks(values).max(axis=0) + np.log(width), -np.inf)
    log_mass = top + np.log((weights * density).sum(axis=0))
    return [start, width, log_mass, np.maximum(log_error, hidden), values.swapaxes(0, 1)]


def refine_panels(
    log_density: LogDensity, rule: PanelRule, start: Array, width: Array, tolerance: Array
) -> tuple[Array, Array, Array]:
    """Points, log weights and values (S, N), from the first panels (P, N) and a relative tolerance (N,)."""
    used, elements = len(start), np.arange(start.shape[-1])
    first = measure_panels(log_density, rule, start, width)
    table = [np.empty((MOST_PANELS, *column.shape[1:])) for column in first]
    for column, rows in zip(table, first, strict=True):
        column[:used] = rows
    start, width, log_mass, log_error, values = table
    while used < MOST_PANELS:
        worst = log_error[:used].argmax(axis=0)
        rough = log_error[worst, elements] > log_mass[:used].max(axis=0) + np.log(tolerance)
        if not rough.any():
            break
        # A finished element keeps its panel whole, and gains an empty one.
        half = width[worst, elements] / np.where(rough, 2, 1)
        starts = start[worst, elements] + np.array([0 * half, rough * half])
        for column, pair in zip(
            table, measure_panels(log_density, rule, starts, np.array([half, half])), strict=True
        ):
            column[worst, ..., elements] = pair[0].T
            column[used] = pair[1]
        for column in (log_mass, log_error, values):
            column[used][..., ~rough] = -np.inf
        used += 1
    offsets, weights, _ = rule(width[:used])
    shape = (-1, len(elements))
    return (
        (start[:used] + offsets).reshape(shape),
        np.log(weights).reshape(shape),
        values[:used].swapaxes(0, 1).reshape(shape),
    )
