"""Newton's method where margins bound the unknowns: a logarithmic barrier.

The barrier is used only once a full step has left the domain, so a maximum inside it is as exact as ever.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO, Array, Arrays
from symem.runtime.optimize.margins import Margins
from symem.runtime.optimize.newton import (
    MOST_NEWTON_STEPS,
    Q_ROUNDING,
    NewtonAscent,
    QDerivatives,
    climb_kinked,
)
from symem.runtime.optimize.quadratic import newton_step
from symem.runtime.optimize.unknowns import JointUnknowns

# What the last barrier costs Q: relative to Q, and at most. With less, the Hessian has no digits left.
BARRIER_GAP, LARGEST_BARRIER_GAP = 1e-10, 1e-4
BARRIER_SHRINKAGE = 100
MOST_WEIGHTS = 40  # where Q has no maximum, the path has no end
MOST_REPEATS = 8  # of climbs that did not arrive, each with a heavier barrier
STEPS_ALONG_AN_EDGE, STEPS_AT_ONE_WEIGHT = 6, 12
LEAST_MARGIN = 1e-14  # relative to its terms, so that it is positive however they are added up


def log_barrier(order: int, margin: Array) -> Array:
    """The logarithm. It is finite and flat at exactly 0, where a margin may lie whatever the parameters."""
    inside = (margin > 0) & (margin < np.inf)
    if order == 0:
        return np.log(np.where(inside, margin, np.where(margin == 0, 1e-300, 1.0))) + LOG_ZERO * (margin < 0)
    inverse = 1 / np.where(inside, margin, np.inf)
    return inverse if order == 1 else -(inverse**2)


def maximize_within(
    margins: Margins,
    params: Arrays,
    value: Callable[..., Array],
    derivatives: Callable[..., QDerivatives],
    free: Arrays | None,
    kinked: bool = False,
) -> tuple[Array, ...]:
    """Like `maximize`, over the unknowns of `margins` and where no margin is negative."""
    ascent = BarrierAscent(margins, params, value, derivatives, free)
    ascent.softness = (0.0,) * kinked
    joint = ascent.joint
    q, _, _, movable = ascent.system_of("Q", joint.start)
    undefined = (
        ~(q > IMPOSSIBLE)
        | (joint.free & ~movable).any(1)
        | ascent.flatten(margins.violated(params)).astype(bool)
    )
    if undefined.any():
        inside = margins.interior(params, free, undefined.reshape(joint.batch))
        joint.start = joint.pack(inside)
    return joint.unpack(
        climb_kinked(ascent) if kinked else ascent.climb(joint.start, np.ones(joint.count, bool))
    )


class BarrierAscent(NewtonAscent):
    """Climbs Q + weight * Σ log(margin), with a weight for each problem of the batch."""

    def __init__(
        self,
        margins: Margins,
        params: Arrays,
        value: Callable[..., Array],
        derivatives: Callable[..., QDerivatives],
        free: Arrays | None,
    ) -> None:
        super().__init__(
            JointUnknowns(margins.unknowns, params, free, margins.shear), params, value, derivatives
        )
        self.margins, self.free = margins, free
        self.notable = 10 * Q_ROUNDING  # a step away from an edge gains little, and must double many times
        self.weight = self.earlier_weight = self.cost = np.zeros(self.joint.count)
        self.systems: dict[str, tuple[bytes, tuple[Array, ...]]] = {}

    def height(self, point: Array) -> Array:
        params = self.params_at(point)
        if not self.weight.any():
            return np.where(self.flatten(self.margins.violated(params)), np.nan, super().height(point))
        barrier = self.flatten(self.margins.total(params, log_barrier))
        return np.where(barrier > IMPOSSIBLE, super().height(point) + self.weight * barrier, np.nan)

    def system_of(self, part: str, point: Array) -> tuple[Array, ...]:
        """The value, gradient, curvature and movable elements of Q or of the barrier. The last are kept."""
        key = point.tobytes() + repr(self.softness).encode()
        if self.systems.get(part, (b"",))[0] != key:
            if part == "Q":
                system = super().expand(point)
            else:
                value, gradient, hessian = self.margins.derivatives(self.params_at(point), log_barrier)
                system = self.flatten(value), *self.joint.system(gradient, hessian)
            self.systems[part] = key, system
        return self.systems[part][1]

    def expand(self, point: Array) -> tuple[Array, Array, Array, Array]:
        q, gradient, curvature, movable = self.system_of("Q", point)
        if not self.weight.any():
            return q, gradient, curvature, movable
        barrier, slope, bend, may_move = self.system_of("barrier", point)
        # The first step after the weight has shrunk keeps the old curvature, and so follows the path.
        stiffness, self.earlier_weight = np.maximum(self.weight, self.earlier_weight), self.weight
        return (
            q + self.weight * barrier,
            gradient + self.weight[:, None] * slope,
            curvature + stiffness[:, None, None] * bend,
            movable & may_move,
        )

    def inward_step(self, point: Array, weight: Array) -> tuple[Array, Array]:
        """Newton's step for the barrier alone, which doubles the margins that are at their edge.

        Also gives about how many those are. Each of them costs Q the weight.
        """
        _, _, curvature, movable = self.system_of("Q", point)
        _, slope, bend, may_move = self.system_of("barrier", point)
        curvature = curvature + weight[:, None, None] * bend
        system = self.local.pull_back(point, weight[:, None] * slope, curvature, movable & may_move)
        step = np.nan_to_num(newton_step(*system), posinf=0, neginf=0)
        return step, np.nan_to_num((system[0] * step).sum(1) / weight, posinf=0)

    def is_within_rounding(self, point: Array) -> Array:
        """Whether a change in the last digits of the unknowns could make a margin negative."""
        bend = self.system_of("barrier", point)[2].diagonal(0, 1, 2)
        return (bend * (LEAST_MARGIN * point) ** 2).sum(1) > 1

    def climb(
        self, point: Array, running: Array, enough: Array | float = 0.0, most: int = MOST_NEWTON_STEPS
    ) -> Array:
        start = self.climb_with(0.0, point, running, enough, stops_at_edges=True)
        if not (blocked := self.unfinished).any():
            return start
        q = self.system_of("Q", start)[0]
        size = np.abs(q) + np.abs(self.promise)  # Q itself may be 0 by a choice of its constant
        gap = np.fmin(BARRIER_GAP * size, LARGEST_BARRIER_GAP / len(q))
        enough = enough + 1e-6 * gap

        # After the first iteration of EM the point is at the edge already, and only slides along it.
        active = self.inward_step(start, gap)[1]
        point = self.climb_with(
            gap / np.maximum(active, 1), start, blocked, enough, True, STEPS_ALONG_AN_EDGE
        )
        if (stuck := self.unfinished | (blocked & self.is_within_rounding(point))).any():
            point = self.follow_path(np.where(stuck[:, None], start, point), stuck, size, gap, enough)
        inside = blocked & (self.inward_step(point, gap)[1] < 0.1)
        point = self.climb_with(0.0, point, inside, enough, stops_at_edges=True)
        # Where Q is not concave, the path may lead to a lower peak, or follow a margin to infinity.
        lost = blocked & ~(self.height(point) >= q - 10 * (gap + self.cost) - enough)
        return self.climb_with(0.0, np.where(lost[:, None], start, point), lost, enough)

    def follow_path(self, point: Array, running: Array, size: Array, gap: Array, enough: Array) -> Array:
        """From a barrier that leaves room to move, down to one that costs Q, of that size, only `gap`."""
        params = self.params_at(point)
        count = self.flatten(self.margins.count(params, np.isfinite))
        weight = np.maximum(np.fmin(self.promise, 0.1 * size / count), BARRIER_SHRINKAGE**2 * gap)
        point = self.joint.pack(self.margins.interior(params, self.free, running.reshape(self.joint.batch)))
        heaviest = 10 * weight
        last, cost, cramped, repeats = gap, np.full(len(gap), np.inf), running, 0
        for _ in range(MOST_WEIGHTS):
            if not running.any():
                break
            is_last = weight <= 2 * last
            nearer = self.made_room(point, cramped, weight, gap) if cramped.any() else point
            wanted = np.where(is_last, enough, weight / 10)
            nearer = self.climb_with(weight, nearer, running, wanted, most=STEPS_AT_ONE_WEIGHT)
            cramped = self.unfinished & (repeats < MOST_REPEATS)
            repeats += int(cramped.any())
            running = running & ~(self.is_within_rounding(nearer) & (cost < 10 * LARGEST_BARRIER_GAP))
            point = np.where(running[:, None], nearer, point)
            cost = np.where(running, weight * self.inward_step(point, weight)[1], cost)
            last = gap / np.maximum(self.inward_step(point, gap)[1], 1)
            running &= cramped | ~(is_last & (weight <= 2 * last))
            cramped &= running
            self.earlier_weight, lighter = weight * running, np.clip(last, weight / BARRIER_SHRINKAGE, weight)
            weight = np.where(cramped, np.minimum(10 * weight, heaviest), lighter)
        self.cost = np.where(cost < 10 * LARGEST_BARRIER_GAP, cost, 0.0)
        return point

    def made_room(self, point: Array, running: Array, weight: Array, gap: Array) -> Array:
        """The point, as far from its edges as suits the weight. Too near a curved one, steps only creep."""
        step, active = self.inward_step(point, gap)
        self.weight, self.stops_at_edges = np.where(running, weight, 0.0), False
        step = step * (weight / gap / 10)[:, None]
        step /= np.maximum(self.local.log_length(step), 1.0)[:, None]
        return self.search(point, step, self.height(point), weight * active, gap, running & (active > 0.1))[0]

    def climb_with(
        self,
        weight: Array | float,
        point: Array,
        running: Array,
        enough: Array | float,
        stops_at_edges: bool = False,
        most: int = MOST_NEWTON_STEPS,
    ) -> Array:
        self.weight, self.stops_at_edges = np.where(running, weight, 0.0), stops_at_edges
        return super().climb(point, running, enough, most) if running.any() else point
