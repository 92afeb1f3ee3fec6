"""Find where a log density peaks and how wide it is there, for N densities at once, from values alone."""

from __future__ import annotations

from functools import cache
from itertools import combinations

import numpy as np

from symem.runtime.gaussian.small_matrices import (
    batch_apply,
    batch_cholesky,
    batch_diagonal,
    batch_product,
    invert_lower,
)
from symem.runtime.layout import Array
from symem.runtime.quadrature.integrand import Integrand, LogDensity

SEARCH_RUNGS = (2, 6, 20, 60, 200, 700, 1e4, 1e6, 1e9, 1e13, 1e18, 1e25, 1e35, 1e50, 1e70, 1e100, 1e140)
BOTH_SIDES = np.array([[-1.0], [1.0]])
NEWTON_TRIES = 8


def centre_on_peak(integrand: Integrand) -> tuple[Array, Array]:
    """Move the origin to a peak. Gives triangular axes (dim, dim, 1, N), and the height (N,) near there.

    Column j of the axes is a step of one sd.
    """
    start, dim = integrand.origin, len(integrand.origin)
    unit = np.eye(dim)[:, :, None, None] * np.ones(start.shape[1:])
    axes, top = unit, np.zeros(start.shape[-1])
    # An element that has settled stays as it is, so that its nodes do not depend on the others.
    settled, going = np.zeros(top.shape, bool), np.ones(top.shape, bool)
    for attempt in range(NEWTON_TRIES):
        height, slope, bend = local_quadratic(integrand, axes)
        whitening = invert_lower(batch_cholesky(bend))
        step = batch_apply(whitening, slope)
        going &= np.isfinite(step).all(axis=(0, 1))
        axes = np.where(going, batch_product(axes, whitening.swapaxes(0, 1)), axes)
        reach = 3 * (attempt + 1)  # in sds; a whole step overshoots where the log joint bends ever more
        integrand.move_origin(np.where(going, batch_apply(axes, np.clip(step, -reach, reach)), 0.0))
        is_near = (np.abs(step) < 1) & (np.abs(np.log(batch_diagonal(whitening))) < 0.3)
        top, settled = np.where(going, height, top), settled | (going & is_near.all(axis=(0, 1)))
        going &= ~settled
        if not going.any():
            break
    if settled.all():
        return axes, top
    found, integrand.origin = integrand.origin, start
    other_axes, other_top = search_along_axes(integrand, unit)
    integrand.origin = np.where(settled, found, integrand.origin)
    return np.where(settled, axes, other_axes), np.where(settled, top, other_top)


@cache
def unit_stencil(dim: int) -> tuple[Array, Array, Array]:
    """(dim, S, 1): no step, a step each way along each axis, and then along each pair. And those pairs."""
    unit, (first, second) = np.eye(dim), np.triu_indices(dim, 1)
    steps = [side * step for step in (*unit, *(unit[first] + unit[second])) for side in (1, -1)]
    return np.array([0 * unit[0], *steps]).T[:, :, None], first, second


def local_quadratic(integrand: Integrand, axes: Array) -> tuple[Array, Array, Array]:
    """The value (N,), the gradient (dim, 1, N) and minus the Hessian (dim, dim, 1, N), by unit steps."""
    dim = len(axes)
    stencil, first, second = unit_stencil(dim)
    f = integrand((axes * stencil).sum(axis=1))[:, None]
    bends = 2 * f[0] - f[1::2] - f[2::2]
    bend = np.repeat(bends[None, :dim], dim, axis=0)
    bend[first, second] = bend[second, first] = (bends[dim:] - bends[first] - bends[second]) / 2
    return f[0, 0], (f[1::2] - f[2::2])[:dim] / 2, bend


def search_along_axes(integrand: Integrand, axes: Array) -> tuple[Array, Array]:
    """Like `centre_on_peak`, where Newton's method fails: far away, at another scale or beside a cliff."""
    for _ in range(30):
        settled = True
        for j in range(len(axes)):
            peak, width, top = peak_along(lambda x, j=j: integrand(axes[:, j] * x))  # type: ignore[misc]
            integrand.move_origin(axes[:, j] * peak)
            axes[:, j] *= width
            settled &= bool((np.abs(peak) <= width).all())
        if len(axes) == 1:
            break
        # Shear the later axis of each pair so that the two are uncorrelated.
        for first, second in combinations(range(len(axes)), 2):
            bend = local_quadratic(integrand, axes)[2]
            shear = -bend[first, second] / bend[first, first]
            shear = np.where(np.isfinite(shear), np.clip(shear, -2, 2), 0.0)
            axes[:, second] += shear * axes[:, first]
            settled &= bool((np.abs(shear) < 0.5).all())
        if settled:
            break
    return axes, top


def peak_along(line: LogDensity) -> tuple[Array, Array, Array]:
    """For a function from (S, N) to (S, N): a point near a maximum, the width there, and the height."""
    x, f = narrow_bracket(line, *bracket_peak(line))
    guess = parabola_through(x, f)[1]
    guess = np.where(np.isfinite(guess) & (guess > 0), guess, np.maximum(x[2] - x[0], 1 / SEARCH_RUNGS[-1]))
    return x[1], peak_width(line, x[1], f[1], guess), f[1]


def clear_fall(top: Array) -> Array:
    """A fall of 1 from this value, or more where rounding could mimic that."""
    return 1 + 1e-13 * np.abs(top)


def bracket_peak(line: LogDensity) -> tuple[Array, Array]:
    """Three points (3, N) in order and their values, of which the middle is the highest."""
    x = np.array([-SEARCH_RUNGS[0], 0.0, SEARCH_RUNGS[0]])
    f = line(x[:, None])
    for rung in SEARCH_RUNGS[1:]:
        top = f.max(axis=0)
        if (np.maximum(f[0], f[-1]) < top - clear_fall(top)).all():
            break
        ends = line(BOTH_SIDES * rung)
        x, f = np.concatenate([[-rung], x, [rung]]), np.concatenate([ends[:1], f, ends[1:]])
    middle = len(x) // 2
    best = np.where(f[middle] >= f.max(axis=0), middle, np.clip(f.argmax(axis=0), 1, len(x) - 2))
    around = best + np.arange(-1, 2)[:, None]
    return x[around], np.take_along_axis(f, around, axis=0)


def parabola_through(x: Array, f: Array) -> tuple[Array, Array]:
    """The mean, measured from the middle point, and the sd of the Gaussian that fits three points."""
    (left, right), (rise, fall) = np.diff(x, axis=0), np.diff(f, axis=0) / np.diff(x, axis=0)
    variance = (left + right) / (2 * (rise - fall))
    return rise * variance - left / 2, np.sqrt(variance)


def narrow_bracket(line: LogDensity, x: Array, f: Array) -> tuple[Array, Array]:
    """Close in until a concave function could not rise much above the middle point."""
    for attempt in range(300):
        left, right = np.diff(x, axis=0)
        fall_left, fall_right = f[1] - f[0], f[1] - f[2]
        longer, shorter = np.maximum(left, right), np.minimum(left, right)
        unsure = np.fmax(fall_left * right / left, fall_right * left / right) > clear_fall(f[1])
        at_cliff = np.isinf(fall_left + fall_right) & (np.minimum(fall_left, fall_right) < 1e-3)
        unsure &= np.isfinite(f[1]) & (longer > 1e-15 * np.abs(x[1])) & ~(at_cliff & (longer < 4 * shorter))
        if not unsure.any():
            break
        side = np.where(right > left, 1.0, -1.0)
        step = side * np.minimum(0.382 * longer, np.sqrt(longer) * np.sqrt(shorter))
        if attempt < 3 or attempt % 2:  # parabolas alone can crawl
            vertex, sd = parabola_through(x, f)
            bold = np.where(np.abs(vertex) > sd / 2, vertex, side * np.minimum(0.8 * sd, longer / 2))
            step = np.where((-left < bold) & (bold < right) & (x[1] + bold != x[1]), bold, step)
        probe = x[1] + step
        value = line(probe[None])[0]
        better = unsure & (value > f[1])
        for kept, new in ((x, probe), (f, value)):
            end = np.where(better, kept[1], new)
            kept[0] = np.where(unsure & (better == (step > 0)), end, kept[0])
            kept[2] = np.where(unsure & (better != (step > 0)), end, kept[2])
            kept[1] = np.where(better, new, kept[1])
    return x, f


def peak_width(line: LogDensity, peak: Array, top: Array, width: Array) -> Array:
    """The distance at which the function has fallen by about 1/2, as a Gaussian has at one sd."""
    short, long = np.zeros(width.shape), np.full(width.shape, np.inf)
    for attempt in range(40):
        falls = (top - line(peak + BOTH_SIDES * width)) / clear_fall(top)
        # Beside the end of the support, only the other side tells.
        fall = np.where(np.isinf(falls).any(axis=0), falls.min(axis=0), falls.mean(axis=0))
        short, long = np.where(fall < 0.5, width, short), np.where(fall < 0.5, long, width)
        reach = 4.0 ** (attempt + 1)
        scaled = width * np.clip(np.sqrt(0.5 / np.maximum(fall, 0)), 1 / reach, reach)
        close = (fall > 0.15) & (fall < 1.5)
        done = close | (long < 2 * short) | np.isinf(top)
        if done.all():
            return np.where(close, scaled, width)
        width = np.where(done, width, np.where((short > 0) & (long < np.inf), np.sqrt(short * long), scaled))
    return width


def finite_top(values: Array) -> Array:
    """The largest of some logs (S, ...), or 0 where all are -inf, so that it can be subtracted."""
    top = values.max(axis=0)
    return np.where(top > -np.inf, top, 0.0)


def hidden_peaks(values: Array) -> Array:
    """How high a log density might rise beside each sharp local maximum of (S, ...); -inf elsewhere."""
    padded = np.concatenate([values[2:3], values, values[-3:-2]])  # an end may tie with its one neighbour
    before, after = values - padded[:-2], values - padded[2:]
    fall = np.maximum(before, after)
    sharp = (np.minimum(before, after) >= 0) & (fall > 2) & (fall < np.inf)
    return np.where(sharp, values + 3 * fall, -np.inf)


def hidden_spikes(values: Array, padded: Array) -> Array:
    """Like `hidden_peaks`, but also for peaks that have heavy tails, and are no local maximum of `values`.

    The points are evenly spaced, and `padded` has two more at each end. A tail that goes as a power lifts
    the nearest point above the cubic through its four neighbours, by about a quarter of that power or
    more, however narrow the peak is and however steep the slope that it is on.
    """
    before, after = padded[1:-3], padded[3:-1]
    lift = values - (4 * (before + after) - padded[:-4] - padded[4:]) / 6
    lifted = (lift > 0.2 * clear_fall(values)) & (lift < np.inf) & (2 * values > before + after)
    # Enough for a peak of 1e-7 of the spacing, and a power of 20 on a slope or of 100 at a local maximum.
    rise = 60 * np.minimum(lift, np.where(values > np.maximum(before, after), 25, 5))
    return np.maximum(hidden_peaks(values), np.where(lifted, values + rise, -np.inf))
