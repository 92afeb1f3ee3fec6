"""The update of unknowns that have no closed form: Newton's method with a line search."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symem.runtime.coordinates import LocalCoordinates
from symem.runtime.layout import Array, Arrays
from symem.runtime.quadratic import bounded_step, equilibrate, newton_step
from symem.runtime.unknowns import HessianBlocks, JointUnknowns, Shear, Unknown

QDerivatives = tuple[Array, Sequence[Array], HessianBlocks]

Q_ROUNDING = 1e-14  # relative to Q
LONGEST_LOG_STEP = 4.0
MOST_NEWTON_STEPS = 200


def maximize(
    unknowns: Sequence[Unknown],
    params: Arrays,
    value: Callable[..., Array],
    derivatives: Callable[..., QDerivatives],
    free: Arrays | None,
    shear: Shear | None = None,
    kinked: bool = False,
) -> tuple[Array, ...]:
    """Maximise Q over the unknowns, inside their domains, lowering it nowhere by more than its rounding.

    value(params) gives Q (*batch), and derivatives(params) gives Q, its gradient and its Hessian. If Q is
    kinked, both take a second argument, the softness, and use hypot(r, softness) for abs(r).
    """
    ascent = NewtonAscent(JointUnknowns(unknowns, params, free, shear), params, value, derivatives)
    return ascent.joint.unpack(climb_kinked(ascent) if kinked else ascent.climb(ascent.joint.start))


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
        self.low = np.where(self.local.logarithmic, -np.inf, joint.low)
        self.high = np.where(self.local.logarithmic, np.inf, joint.high)
        self.softness: tuple[float, ...] = ()  # the second argument of a kinked Q

    def params_at(self, point: Array) -> Arrays:
        names = (unknown.name for unknown in self.joint.unknowns)
        return self.params | dict(zip(names, self.joint.unpack(point), strict=True))

    def height(self, point: Array) -> Array:
        return self.flatten(self.value(self.params_at(point), *self.softness))

    def flatten(self, q: Array) -> Array:
        return np.full(self.joint.batch, q, float).ravel()

    def climb(self, point: Array) -> Array:
        """Step until Q can show no further gain, or one short step has done all but a millionth of the work."""
        logarithmic = self.local.logarithmic
        running = np.ones(len(point), bool)
        near = running.copy()
        for _ in range(MOST_NEWTON_STEPS):
            q, *blocks = self.derivatives(self.params_at(point), *self.softness)
            q = self.flatten(q)
            gradient, curvature, movable = self.local.pull_back(point, *self.joint.system(*blocks))
            running &= np.isfinite(q)
            diagonal = np.abs(curvature.diagonal(0, 1, 2)) * movable
            # Q may be near 0 by cancellation. The curvature in a logarithm shows the size of its terms.
            noise = Q_ROUNDING * (np.where(running, np.abs(q), 0.0) + diagonal @ logarithmic / 8)
            movable &= running[:, None] & ~self.at_limit(point, gradient, curvature, q, noise)
            step = self.direction(point, gradient, curvature, movable, noise)
            running &= step.any(1)
            slope = (gradient * step).sum(1)
            bend = (step[:, None, :] @ curvature @ step[:, :, None])[:, 0, 0]
            size = np.where(logarithmic, 1.0, point)
            near &= (diagonal * step**2).sum(1) < 1e-2 * (diagonal * size**2).sum(1)

            moved, gain = self.search(point, step, q, slope, noise, running)
            # How far the gain is from a parabola's is about how far the step is from the maximum.
            accurate = np.abs(2 * gain - slope) + np.abs(bend - slope) < 1e-3 * slope
            running &= (moved != point).any(1) & ((slope > noise) | (bend < 0)) & ~(near & accurate)
            point = moved
            if not running.any():
                break
        return point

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
        diagonal = np.einsum("bii->bi", curvature)
        # Where Q is almost straight, pretend to a curvature that gives the line search a length to start from.
        reach = np.where(logarithmic, LONGEST_LOG_STEP, np.where(point == 0, 1.0, np.abs(point)))
        least = np.abs(gradient) / reach
        straight = np.abs(diagonal) < np.where(logarithmic, least, 1e-100 * least)
        diagonal[straight] = least[straight]
        step = newton_step(gradient, curvature, movable, noise)

        low, high = self.low - point, self.high - point
        outside = ((step < low) | (step > high)).any(1)
        if outside.any():
            scaled, scale = equilibrate(curvature[outside], movable[outside])
            values, vectors = np.linalg.eigh(scaled)
            concave = (vectors * np.maximum(np.abs(values), 1e-10)[:, None, :]) @ vectors.swapaxes(1, 2)
            unit = np.where(scale > 0, 1 / scale, 0.0)
            concave *= unit[:, :, None] * unit[:, None, :]
            step[outside] = bounded_step(gradient[outside], concave, scale > 0, low[outside], high[outside])
        return step * np.minimum(self.longest(step), 1.0)[:, None]

    def longest(self, step: Array) -> Array:
        """The largest multiple of the step that may be taken at once."""
        return LONGEST_LOG_STEP / np.abs(step * self.local.logarithmic).max(1)

    def search(
        self, point: Array, step: Array, q: Array, slope: Array, noise: Array, searching: Array
    ) -> tuple[Array, Array]:
        """The best point found along the step, and its gain.

        The step shrinks, ever faster, until Q rises enough. It doubles while Q rises more than a parabola would.
        """
        best, best_gain = point, np.zeros(len(point))
        length = np.ones(len(point))
        needed = np.where(slope <= noise, -noise, 0.1 * slope)
        for attempt in range(1, 60):
            if not searching.any():
                break
            trial, valid = self.local.move(point, length[:, None] * step)
            valid &= searching
            gain = self.height(np.where(valid[:, None], trial, best)) - q
            taken = valid & (gain >= needed) & (gain < np.inf)
            best, best_gain = np.where(taken[:, None], trial, best), np.where(taken, gain, best_gain)
            grow = taken & (length >= 1) & (gain > 0.6 * slope + noise) & (2 * length <= self.longest(step))
            shrink = searching & ~taken & (length <= 1) & (length * slope > noise)
            length = np.where(grow, 2 * length, length * 0.5**attempt)
            needed = np.where(grow, gain + np.maximum(noise, 1e-2 * gain), 0.1 * length * slope)
            searching = grow | shrink
        return best, best_gain


def climb_kinked(ascent: NewtonAscent) -> Array:
    """Follow the maximum of the softened Q while the softness falls, until Q cannot tell it from 0."""

    def height(point: Array, softness: float) -> Array:
        ascent.softness = (softness,)
        return ascent.height(point)

    def gap(point: Array, softness: float, exact: Array) -> Array:
        """What softening changes, as a share of Q."""
        return np.abs(height(point, softness) - exact) / np.where(exact == 0, 1.0, np.abs(exact))

    best = point = ascent.joint.start
    best_q = height(point, 0.0)
    softness = 1.0
    for _ in range(20):  # look for a softness that opens a gap of about a hundredth in every problem
        gaps = gap(point, softness, best_q)
        least = gaps[gaps > 0].min() if (gaps > 0).any() else 1e-16
        if 1e-3 < least < 1e-1:
            break
        softness *= max(1e-2 / least, 1e-30) ** (1.0 if least > 1 else 0.5)

    real = np.isinf(ascent.joint.low) & np.isinf(ascent.joint.high) & (not ascent.local.covariances)
    real &= ~ascent.local.logarithmic
    previous = point
    for _ in range(60):
        # The maximum is nearly linear in the softness, so the last two foretell the next.
        guess = np.where(real & (point != previous), point + (point - previous) / 10, point)
        closer = height(guess, softness) > height(point, softness)
        previous, point = point, ascent.climb(np.where(closer[:, None], guess, point))
        q = height(point, 0.0)
        best, best_q = np.where((q >= best_q)[:, None], point, best), np.fmax(q, best_q)
        if not (gap(point, softness, q) > 1e-13).any():
            break
        softness /= 10
    return best
