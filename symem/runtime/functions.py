"""Functions of the spec language that NumPy and SciPy lack, or treat otherwise at the edges."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO, Array, Domain
from symem.runtime.replaceable import replaceable

STEEPEST = 1e100
FEWEST_TABULATED = 256
LARGEST_REMEMBERED = 1 << 17  # numbers in the matrices


@replaceable
def safe_log(value: ArrayLike) -> Array:
    return np.maximum(np.log(value), LOG_ZERO)


def safe_log1p(value: ArrayLike) -> Array:
    return np.maximum(np.log1p(value), LOG_ZERO)


def safe_log_ndtr(value: ArrayLike) -> Array:
    return np.maximum(special.log_ndtr(value), LOG_ZERO)


def log_phi_between(high: Array, low: Array) -> Array:
    """log(Φ(high) - Φ(low)), from the nearer tail."""
    more, less = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
    return more + safe_log(np.maximum(-np.expm1(less - more), 0))


def phi_ratio(x: Array, y: Array) -> Array:
    """φ(x) / (Φ(x) - Φ(y)). It is finite at a tie, where a row of no weight must count for nothing."""
    log_mass = log_phi_between(np.maximum(x, y), np.minimum(x, y))
    return np.copysign(np.minimum(exp(-(x**2) / 2 - log_mass), STEEPEST), x - y) / math.sqrt(2 * math.pi)


def gap_ratio(gap: Array) -> Array:
    return 1 / np.maximum(np.expm1(gap), 1 / STEEPEST)


def floored(logarithm: Array) -> Array:
    """For Q, where an update has rounded to the edge of its domain against a count that is all but 0."""
    return np.maximum(logarithm, -745.0)


def masked(weights: Array, values: Array) -> Array:
    """0 in place of the values that have no weight, which need not be numbers."""
    return values if is_moderate(values) else np.where(weights == 0, 0.0, values)


def finite(values: Array) -> Array:
    """0 in place of NaN, infinity and log 0."""
    return values if is_moderate(values) else np.where(np.abs(values) < -IMPOSSIBLE, values, 0.0)


def is_moderate(values: Array) -> bool:
    flat = np.ravel(values, "K")
    return bool(flat @ flat < IMPOSSIBLE**2)


@replaceable
def softplus(value: Array) -> Array:
    return np.maximum(value, 0) + np.log1p(np.exp(-np.abs(value)))


@replaceable
def exp(value: Array) -> Array:
    return np.exp(value)


@replaceable
def sigmoid(value: Array) -> Array:
    return 1 / (1 + np.exp(-value))


@replaceable
def log_gamma(value: Array) -> Array:
    return special.gammaln(value)


@replaceable
def digamma(value: Array) -> Array:
    return special.digamma(value)


def log_sum_exp(values: Array) -> Array:
    """Along the first axis."""
    peak = values.max(0)
    return peak + safe_log(exp(values - peak).sum(0))


def log_rising(step: Array, start: Array) -> Array:
    """lgamma(start + step) - lgamma(start). For a large start, Stirling's series keeps the digits."""
    if not np.ndim(start) and (counts := few_counts(step)) is not None:
        return log_rising(np.arange(counts.max() + 1.0), start)[counts]
    end = start + step
    plain = special.gammaln(end) - special.gammaln(start)
    if np.max(start) < 1e4:
        return plain
    series = (end - 0.5) * np.log1p(step / start) + step * (np.log(start) - 1 - 1 / (12 * start * end))
    return np.where(np.minimum(start, end) < 1e4, plain, series)


def polygamma(order: int, value: Array) -> Array:
    """SciPy's takes time in proportion to a negative value, which a branch that is not taken can have."""
    if order == 1 and np.size(value) > FEWEST_TABULATED and np.min(value) > 0:
        return trigamma(value)
    return special.polygamma(order, np.where(value < -1e3, np.nan, value))


def trigamma(value: Array) -> Array:
    """Of positive values, by the recurrence and then the asymptotic series. SciPy's is far slower."""
    total, shifted = np.zeros(value.shape), np.array(value, float)
    for _ in range(max(math.ceil(12 - min(shifted.min(), 12)), 0)):
        total += 1 / (shifted * shifted)
        shifted += 1
    inverse, series = 1 / shifted, 0.0
    square = inverse * inverse
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * square
    return total + inverse * (1 + inverse / 2 + series)


def few_counts(values: Array) -> Array | None:
    """As integers, if they are counts that repeat enough for a table of a function to pay."""
    if np.size(values) < FEWEST_TABULATED or not 0 <= values.min() <= values.max() < values.size / 4:
        return None
    counts = values.astype(np.intp)
    return counts if (counts == values).all() else None


def mills_ratio(value: Array) -> Array:
    """The normal density over the normal distribution function."""
    return math.sqrt(2 / math.pi) / special.erfcx(-value / math.sqrt(2))


def inverse_and_logdet(matrices: Array) -> tuple[Array, Array]:
    """Of symmetric matrices (..., d, d); NaN for any that is not positive definite."""
    if matrices.size > LARGEST_REMEMBERED:
        return invert_by_cholesky(matrices)
    return remembered_inverse(np.asarray(matrices, float).tobytes(), matrices.shape)


@lru_cache(maxsize=4)
def remembered_inverse(content: bytes, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Several steps of an iteration need the same one."""
    return invert_by_cholesky(np.frombuffer(content).reshape(shape))


def invert_by_cholesky(matrices: Array) -> tuple[Array, Array]:
    try:
        root = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full(matrices.shape, np.nan), np.array(np.nan)
        inverses, logdets = zip(*map(invert_by_cholesky, matrices), strict=True)
        return np.array(inverses), np.array(logdets)
    diagonal = root.diagonal(0, -2, -1)
    # With rows of one scale, the pivoting of a general inverse does not depend on the units.
    whitening = np.linalg.inv(root / diagonal[..., None]) / diagonal[..., None, :]
    return whitening.swapaxes(-1, -2) @ whitening, 2 * np.log(diagonal).sum(-1)


def typical(feature: Array) -> Array:
    """The mean over the rows of the values that are numbers, or 0."""
    usable = np.abs(feature) < -LOG_ZERO
    return np.where(usable, feature, 0.0).sum(-1) / np.maximum(usable.sum(-1), 1)


def nearest_angle(sine: Array, cosine: Array, old: Array, domain: Domain) -> Array:
    """The maximum of sine * sin θ + cosine * cos θ that is nearest to `old`, within the domain."""
    angle = old + (np.arctan2(sine, cosine) - old + math.pi) % math.tau - math.pi
    angle = angle + math.tau * (angle < domain.low) - math.tau * (angle > domain.high)
    return np.where((sine == 0) & (cosine == 0), old, angle)


def log_of_root(root: Array, rate: float, old: Array) -> Array:
    """θ from root = exp(rate θ). A root of 0 lies at -∞, which θ nears by a finite step.

    Where exp(rate θ) is out of range, as beside a timestamp, θ keeps its value from Newton's method.
    """
    return np.where(np.abs(rate * old) > 600, old, np.where(root <= 0, old - 10 / rate, np.log(root) / rate))


def rejection(score: Array) -> tuple[Array, Array]:
    """From the log masses (2, *batch) of all draws and of those that are kept: their weights, and -log P.

    A single log mass is that of the draws that fail.
    """
    if len(score) == 1:
        kept = -np.expm1(score[0])
        surprise = np.where(kept <= 0, 0.0, -np.log(kept))
        return np.exp(score + surprise), surprise
    surprise = score[0] - score[1]
    surprise = np.where(score[1] > LOG_ZERO / 2, surprise, 0.0)  # then the recorded row is impossible too
    return np.stack([np.exp(surprise), np.full(surprise.shape, -1.0)]), surprise


def fixed_values(name: str, sums: Array, counts: Array, domain: Domain) -> Array:
    """What `fix` lines give a parameter, NaN where none does. `counts` lines reach each element."""
    values = np.divide(sums, counts)
    if domain.symmetric:
        values = np.where(np.isnan(values), values.swapaxes(-1, -2), values)
    outside = (values < domain.low) | (values > domain.high) | ((values == 0) & (domain.kind == "positive"))
    sums_past_one = domain.kind == "simplex" and (np.nansum(values, -1) > 1 + 1e-12).any()
    if outside.any() or sums_past_one:
        raise ValueError(f"The spec fixes {name} outside its domain, {domain.kind}. Change the fix line.")
    return values
