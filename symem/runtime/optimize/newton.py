"""The update of unknowns that have no closed form: Newton's method with a line search."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symem.runtime.layout import IMPOSSIBLE, Array, Arrays
from symem.runtime.optimize.coordinates import LONGEST_LOG_STEP, LocalCoordinates
from symem.runtime.optimize.quadratic import (
    bounded_step,
    definite_step,
    diagonal_of,
    in_units,
    made_concave,
    newton_step,
)
from symem.runtime.optimize.unknowns import HessianBlocks, JointUnknowns, Shear, Unknown

QDerivatives = tuple[Array, Sequence[Array], HessianBlocks]

Q_ROUNDING = 1e-14  # relative to Q
MOST_NEWTON_STEPS = 200
LEAST_GAIN = 1e-60  # where the outcomes are separated, Q would creep towards 0 until it underflows
MOST_PARTIAL_STEPS = 4


class OneStep(dict[str, Array]):
    """The masks of free elements, for an M-step that need only raise Q (Lange's EM gradient algorithm)."""


def maximize(
    unknowns: Sequence[Unknown],
    params: Arrays,
    value: Callable[..., Array],
    derivatives: Callable[..., QDerivatives],
    free: Arrays | None,
    shear: Shear | None = None,
    kinked: bool = False,
    packing: type[JointUnknowns] = JointUnknowns,
) -> tuple[Array, ...]:
    """Maximise Q over the unknowns, inside their domains, lowering it nowhere by more than its rounding.

    value(params) gives Q (*batch), and derivatives(params) gives Q, its gradient and its Hessian. If Q is
    kinked, both take a second argument, the softness, and use hypot(r, softness) for abs(r).
    """
    joint = packing(unknowns, params, free, shear)
    point, running = joint.start, np.ones(joint.count, bool)
    is_partial = isinstance(free, OneStep)
    if is_partial and not kinked and joint.is_plain:
        point, running = single_step(joint, params, value, derivatives)
        if not running.any():
            return joint.unpack(point)
    ascent = NewtonAscent(joint, params, value, derivatives)
    most = MOST_PARTIAL_STEPS if is_partial else MOST_NEWTON_STEPS
    return joint.unpack(climb_kinked(ascent) if kinked else ascent.climb(point, running, most=most))


def single_step(
    joint: JointUnknowns,
    params: Arrays,
    value: Callable[..., Array],
    derivatives: Callable[..., QDerivatives],
) -> tuple[Array, Array]:
    """The point after one full step, and the problems in which Q did not rise as a parabola would."""
    q, *system = derivatives(params)
    gradient, curvature, movable = joint.system(*system)  # type: ignore[arg-type]
    start, positive = joint.start, (joint.low == 0) & (joint.high == np.inf)
    if has_logs := positive.any():
        units = np.where(positive, start, 1.0)
        gradient, curvature = gradient * units, in_units(curvature, units)
        diagonal_of(curvature)[...] -= gradient * positive
    step = definite_step(gradient, curvature, movable)
    # An unknown with a slope but no curvature needs a line search.
    if (
        step is None
        or (movable & (step == 0) & (gradient != 0)).any()
        or (has_logs and not (np.abs(step[:, positive]) < 1).all())
    ):
        return start, np.ones(joint.count, bool)
    moved = start + joint.uncentre(step)
    moved = np.where(
        joint.free, np.where(positive, start * np.exp(step), moved) if has_logs else moved, start
    )
    slope, q = (gradient * step).sum(1), np.full(joint.batch, q).ravel()
    gain = np.full(joint.batch, value(joint.placed(params, moved))).ravel() - q
    is_parabolic = np.abs(gain - slope / 2) <= slope / 10 + Q_ROUNDING * np.abs(q)
    if is_parabolic.all():
        return moved, ~is_parabolic
    return np.where((is_parabolic | ((gain > 0) & (gain < np.inf)))[:, None], moved, start), ~is_parabolic


class NewtonAscent:
    """Climbs a batch of independent problems in step. Points and steps are (batch, n)."""

    def __init__(
        self,
        joint: JointUnknowns,
        params: Arrays,
        value: Callable[..., Array],
        derivatives: Callable[..., QDerivatives],
    ) -> None:
        self.joint, self.params, self.value, self.derivatives = joint, params, value, derivatives
        self.local = LocalCoordinates(joint)
        self.low, self.high = self.local.low, self.local.high
        self.real = np.isinf(joint.low) & np.isinf(joint.high) & self.local.is_scalar
        self.softness: tuple[float, ...] = ()  # the second argument of a kinked Q
        self.notable = 1e-5  # of Q: the least gain that is worth a longer step
        self.stops_at_edges = False  # whether to give up where a full step leaves Q undefined
        self.overshot = np.zeros(joint.count, bool)  # whether the last step was too long by far
        # Of the last climb: which problems it gave up or left running, and the gain that was in sight.
        self.unfinished, self.promise = np.zeros(joint.count, bool), np.zeros(joint.count)

    def params_at(self, point: Array) -> Arrays:
        return self.joint.placed(self.params, point)

    def height(self, point: Array) -> Array:
        return self.flatten(self.value(self.params_at(point), *self.softness))

    def expand(self, point: Array) -> tuple[Array, Array, Array, Array]:
        q, gradient, hessian = self.derivatives(self.params_at(point), *self.softness)
        return self.flatten(q), *self.joint.system(gradient, hessian)

    def flatten(self, q: Array) -> Array:
        return np.full(self.joint.batch, q, float).ravel()

    def climb(
        self, point: Array, running: Array, enough: Array | float = 0.0, most: int = MOST_NEWTON_STEPS
    ) -> Array:
        """Step until the gain in sight is below `enough` or the rounding of Q.

        A start that is nearly right stops sooner, once a step leaves only a millionth of its gain.
        """
        logarithmic = self.local.logarithmic
        running = running & self.local.free.any(1)
        near = ((point != 0) & (point != 1) & self.local.free).any(1)  # only 0s and 1s: no earlier estimate
        self.unfinished = np.zeros_like(running)
        for count in range(most):
            q, *system = self.expand(point)
            overflowing = running & ~(q > IMPOSSIBLE)
            if count == 0 and overflowing.any():
                point, near = self.rescale(point, overflowing), near & ~overflowing
                continue
            gradient, curvature, movable = self.local.pull_back(point, *system)
            running &= np.isfinite(q)
            diagonal = np.abs(curvature.diagonal(0, 1, 2)) * movable
            # Q may be near 0 by cancellation. The curvature in a logarithm shows the size of its terms.
            noise = Q_ROUNDING * (np.where(running, np.abs(q), 0.0) + diagonal @ logarithmic / 8)
            noise = np.maximum(noise, LEAST_GAIN)
            place = self.local.position(point)
            movable = movable & running[:, None] & ~self.at_limit(place, gradient, curvature, q, noise)
            step = self.direction(place, gradient, curvature, movable, noise)
            running &= step.any(1)
            slope = (gradient * step).sum(1)
            self.promise = np.where(running, slope, self.promise)
            bend = (step[:, None, :] @ (curvature @ step[:, :, None]))[:, 0, 0]
            size = np.where(logarithmic, 1.0, place)
            near &= (diagonal * step**2).sum(1) < 1e-2 * (diagonal * size**2).sum(1)

            moved, gain = self.search(point, step, q, slope, noise, running)
            self.overshot = (gain > noise) & (gain < 1e-20 * slope)
            # How far the gain is from a parabola's is about how far the step is from the maximum.
            accurate = np.abs(2 * gain - slope) + np.abs(bend - slope) < 1e-3 * slope
            running &= (moved != point).any(1) & ((slope > noise + enough) | (bend < 0)) & ~(near & accurate)
            point = moved
            if not running.any():
                break
        self.unfinished |= running
        return point

    def rescale(self, point: Array, overflowing: Array) -> Array:
        """Where Q overflows and so shows no way up, try smaller real numbers and other scales."""
        best, best_q = point, np.where(overflowing, IMPOSSIBLE, np.inf)
        for factor in 10.0 ** np.arange(-18, 19, 3):
            factors = np.select([self.local.positive, self.real], [factor, min(factor, 1 / factor)], 1.0)
            trial = np.where(self.local.free & overflowing[:, None], point * factors, point)
            q = self.height(trial)
            best, best_q = np.where((q > best_q)[:, None], trial, best), np.fmax(q, best_q)
        return best

    def at_limit(self, point: Array, gradient: Array, curvature: Array, q: Array, noise: Array) -> Array:
        """The unknowns that press on a bound, or have nothing left to gain on their way to 0 or infinity."""
        pressing = np.where(gradient > 0, point >= self.high, point <= self.low)
        diagonal = curvature.diagonal(0, 1, 2)
        levelling = self.local.logarithmic & (diagonal > 0) & (diagonal < 2 * np.abs(gradient))
        # Towards infinity, stop early: terms such as lgamma(y + r) - lgamma(r) lose their digits there.
        growing = self.local.positive & (gradient > 0)
        negligible = np.where(growing, 1e-7 * np.abs(q)[:, None], noise[:, None])
        return pressing | (levelling & (np.abs(gradient) < negligible))

    def direction(
        self, point: Array, gradient: Array, curvature: Array, movable: Array, noise: Array
    ) -> Array:
        """Newton's step, turned uphill, inside the bounds and of finite length."""
        logarithmic = self.local.logarithmic
        curvature = curvature.copy()
        diagonal = diagonal_of(curvature)
        # Where Q is almost straight, assume a curvature that gives the line search a length to try.
        reach = np.where(logarithmic, LONGEST_LOG_STEP, np.where(point == 0, 1.0, np.abs(point)))
        least = np.abs(gradient) / reach
        straight = np.abs(diagonal) < np.where(logarithmic | self.overshot[:, None], least, 1e-100 * least)
        diagonal[straight] = least[straight]
        step = newton_step(gradient, curvature, movable, noise)
        step[~np.isfinite(step).all(1)] = 0.0

        low, high = self.low - point, self.high - point
        outside = ((step < low) | (step > high)).any(1)
        if outside.any():
            concave, moving = made_concave(curvature[outside], movable[outside])
            step[outside] = bounded_step(gradient[outside], concave, moving, low[outside], high[outside])
        return step / np.maximum(self.local.log_length(step) / LONGEST_LOG_STEP, 1.0)[:, None]

    def search(
        self, point: Array, step: Array, q: Array, slope: Array, noise: Array, searching: Array
    ) -> tuple[Array, Array]:
        """The best point found along the step, and its gain.

        The step shrinks, ever faster, until Q rises enough. It doubles while Q outdoes the parabola.
        """
        best, best_gain = point, np.zeros(len(point))
        length = np.ones(len(point))
        longest = LONGEST_LOG_STEP / self.local.log_length(step)
        needed = np.where(slope <= noise, -noise, 0.1 * slope)
        for attempt in range(1, 60):
            if not searching.any():
                break
            trial, valid = self.local.move(point, length[:, None] * step)
            valid &= searching
            gain = self.height(np.where(valid[:, None], trial, best)) - q
            taken = valid & (gain >= needed) & (gain < np.inf)
            best, best_gain = np.where(taken[:, None], trial, best), np.where(taken, gain, best_gain)
            grow = (
                taken
                & (length >= 1)
                & (gain > 0.6 * slope + self.notable * np.abs(q))
                & (2 * length <= longest)
            )
            shrink = searching & ~taken & (length <= 1) & (length * slope > noise)
            if self.stops_at_edges and attempt == 1:
                self.unfinished |= searching & np.isnan(gain)
                shrink &= ~self.unfinished
            length = np.where(grow, 2 * length, length * 0.5**attempt)
            needed = np.where(grow, gain + np.maximum(noise, 1e-2 * gain), 0.1 * length * slope)
            searching = grow | shrink
        return best, best_gain


def climb_kinked(ascent: NewtonAscent) -> Array:
    """Follow the maximum of the softened Q while the softness falls, until Q cannot tell it from 0."""

    def height(point: Array, softness: float) -> Array:
        ascent.softness = (softness,)
        return ascent.height(point)

    best = point = previous = ascent.joint.start
    q = best_q = height(point, 0.0)
    bent = np.isfinite(q) & (height(point, 1e100) != q)  # an empty component has no kinks
    softness = 1.0
    for _ in range(20):  # look for a softness that changes every problem's Q by about a hundredth
        gaps = np.abs(height(point, softness) - q) / np.where(q == 0, 1.0, np.abs(q))
        least = max(np.nan_to_num(gaps[bent], nan=1e30).min(initial=1e30), 1e-16)
        if 1e-3 < least < 1e-1 or not bent.any():
            break
        softness *= (1e-2 / least) ** (1.0 if least > 1 else 0.5)

    running = np.isfinite(q)
    for stage in range(60):
        soft = height(point, softness)
        guess = point
        if stage > 1:  # the maximum is nearly linear in the softness, so the last two foretell the next
            guess = np.where(ascent.real & (point != previous), point + (point - previous) / 10, point)
            guess = np.where((running & (height(guess, softness) > soft))[:, None], guess, point)
        # Early stages only lead the way, so they need to be right to a small part of their gap.
        previous, point = point, ascent.climb(guess, running, enough=1e-4 * np.abs(soft - q))
        q = height(point, 0.0)
        best, best_q = np.where((q >= best_q)[:, None], point, best), np.fmax(q, best_q)
        running &= np.abs(height(point, softness) - q) > 1e-13 * np.abs(q)
        if not running.any():
            break
        softness /= 10
    return best
