"""Checking numbers against a domain. NaN stands for a missing value, and lies in every domain."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from symem.data.numerals import CellFault
from symem.runtime.arrays import has_fractions
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Array, Domain

EXACT = 1e-9  # a sum this close to 1 is left as it is
SINGLE_PRECISION = 1e-6
WIDEST_ROUNDING = 0.05

BOUNDS = {  # the least and the greatest value, and the domain in words
    "positive": (math.ulp(0.0), math.inf, "positive"),
    "nonnegative": (0.0, math.inf, "nonnegative"),
    "probability": (0.0, 1.0, "a probability, from 0 to 1"),
    "binary": (0.0, 1.0, "binary, 0 or 1"),
    "count": (0.0, math.inf, "a count: 0, 1, 2 and so on"),
    "simplex": (0.0, 1.0, "a simplex, with entries from 0 to 1"),
    "unit_product": (math.ulp(0.0), math.inf, "positive, with a product of 1"),
    "orthogonal": (-1 - SINGLE_PRECISION, 1 + SINGLE_PRECISION, "orthogonal, with elements from -1 to 1"),
}
STRUCTURES = {  # what the elements must be together, and the remedy
    "ordered": ("increasing", "sort the values"),
    "unit_product": ("a vector whose product is 1", "divide it by its geometric mean"),
    "correlation": (
        "positive definite, with ones on its diagonal",
        "correct the diagonal, or make the rest smaller",
    ),
    "orthogonal": (
        "orthogonal",
        "give columns of length 1 at right angles, with more digits if they are rounded",
    ),
}


def check_domain(values: Array, domain: Domain, name: str, open_ended: bool = False) -> tuple[Array, bool]:
    """The values, with rounding taken out of a vector or a matrix, and whether any is missing."""
    if not values.size:
        return values, False
    interval = domain.low, domain.high, f"from {domain.low:g} to {domain.high:g}"
    low, high, words = BOUNDS.get(domain.kind, interval)
    least, greatest = values.min(), values.max()
    has_gaps = math.isnan(least)
    if has_gaps:
        least, greatest = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not open_ended and (math.isinf(least) or math.isinf(greatest)):
        raise CellFault(np.isinf(values).argmax(), "which is infinite", "give a finite number")
    if least < low or greatest > high or (domain.discrete and has_fractions(values)):
        outside = (values < low) | (values > high) | (domain.discrete & (np.floor(values) < values))
        if outside.any():
            raise CellFault(outside.argmax(), f"but {name} must be {words}", "correct the value")
    if domain.kind == "simplex":
        values = _check_sums(values, name)
    elif domain.symmetric:
        values = _check_covariances(values, name, domain.kind)
    return _check_structure(values, domain, name) if domain.kind in STRUCTURES else values, has_gaps


@np.errstate(all="ignore")
def _check_structure(values: Array, domain: Domain, name: str) -> Array:
    """The elements that are given must leave some value of the domain."""
    space, shape = space_of(domain), values.shape[-domain.trailing_axes :]
    points = values.reshape(-1, *shape).copy()
    for place in np.flatnonzero(~space.contains(points) & ~np.isnan(points).all(space.axes)):
        point = points[place]
        if np.isnan(point).any():
            with suppress(ValueError):
                point = space.impose(space.neutral(shape)[None], point[None])[0]
        elif space.is_curved and np.allclose(nearest := space.nearest(point), point, 0.02, 0.01):
            point = points[place] = nearest
        if not space.contains(point):
            must, remedy = STRUCTURES[domain.kind]
            first = place * point.size + np.isnan(points[place]).argmin()
            raise CellFault(
                first, f"which with the elements after it is not {must}, as {name} must be", remedy
            )
    return points.reshape(values.shape)


def _check_sums(values: Array, name: str) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    sums = np.nansum(rows, axis=1)
    partial = np.isnan(rows.sum(axis=1))
    excess = np.where(partial, np.maximum(sums - 1, 0), np.abs(sums - 1))
    off = np.flatnonzero(excess > EXACT)
    if not len(off):
        return values
    wrong = off[partial[off] | (excess[off] >= _rounding(rows[off]))]
    if len(wrong):
        reason = f"in a row that sums to {sums[wrong[0]]:.8g}, but {name} is a simplex and must sum to 1"
        raise CellFault(wrong[0] * rows.shape[1], reason, "divide the row by its sum")
    rows = rows.copy()
    rows[off] /= sums[off, None]
    return rows.reshape(values.shape)


def _rounding(rows: Array) -> Array:
    """How far from 1 each row's sum can be for having been rounded, to two decimals or more."""
    slack = np.full(len(rows), SINGLE_PRECISION)
    for decimals in range(6, 1, -1):
        rounded = (np.abs(rows - rows.round(decimals)) < 1e-3 * 10.0**-decimals).all(axis=1)
        slack[rounded] = max(rows.shape[1] * 0.5 * 10.0**-decimals, SINGLE_PRECISION)
    return np.minimum(slack, WIDEST_ROUNDING)


def _check_covariances(values: Array, name: str, kind: str) -> Array:
    size = values.shape[-1]
    matrices = values.reshape(-1, size, size)
    mirrored, diagonal = matrices.swapaxes(1, 2), np.eye(size, dtype=bool)
    must = f"but {name} is a {kind} and must be symmetric and positive definite"
    if (flat := (matrices <= 0) & diagonal).any():
        raise CellFault(flat.argmax(), must, "give positive variances on the diagonal")
    deviations = np.sqrt(matrices[:, diagonal])
    with np.errstate(all="ignore"):
        scales = deviations[:, :, None] * deviations[:, None, :]  # so that units play no part
        correlations = matrices / scales
    unequal = np.abs(matrices - mirrored) > SINGLE_PRECISION * np.nan_to_num(scales)
    if unequal.any():
        raise CellFault(unequal.argmax(), must, "give the same value on both sides of the diagonal")
    singular = ((np.abs(correlations) >= 1) & ~diagonal).any(axis=(1, 2))
    complete = np.isfinite(correlations).all(axis=(1, 2))
    singular[complete] |= np.linalg.eigvalsh(correlations[complete])[:, 0] <= 0
    if singular.any():
        reason = f"which begins a matrix that is not positive definite, {must}"
        raise CellFault(singular.argmax() * size**2, reason, "lower the covariances, or raise the variances")
    either = np.where(np.isnan(matrices), mirrored, matrices)
    return np.where(np.tri(size, dtype=bool), either, either.swapaxes(1, 2)).reshape(values.shape)
