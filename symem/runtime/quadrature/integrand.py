"""A log joint on a box, seen in coordinates that have no bounds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.runtime.gaussian.gaussian import LOG_ROOT_TWO_PI
from symem.runtime.layout import IMPOSSIBLE, Array

LogDensity = Callable[[Array], Array]
LARGEST_NODE = 1e150  # its square is finite, and so is that of its reciprocal
NODES_A_CALL = 64  # bounds the memory that the log joint needs


def flat_log_joint(log_joint: LogDensity, point: Array, active: Array) -> LogDensity:
    """The log joint on (dim, S, N), for the N active elements of the batch, with -inf outside its support.

    The other elements are held at `point` (dim, 1, *batch).
    """
    chosen = slice(None) if active.all() else np.flatnonzero(active)

    def evaluate(nodes: Array) -> Array:
        values = np.empty(nodes.shape[1:])
        for start in range(0, len(values), NODES_A_CALL):
            some = nodes[:, start : start + NODES_A_CALL]
            if isinstance(chosen, slice):
                whole = some.reshape(*some.shape[:2], *active.shape)
            else:
                whole = np.repeat(point, some.shape[1], axis=1)
                whole.reshape(*some.shape[:2], -1)[..., chosen] = some
            result = np.broadcast_to(log_joint(whole), whole.shape[1:])
            values[start : start + NODES_A_CALL] = result.reshape(len(result), -1)[:, chosen]
        values[~((values > IMPOSSIBLE) & (values < np.inf))] = -np.inf
        return values

    return evaluate


class Integrand:
    """A step y from `origin` shifts u, the log of its distance to a bound, or its logit between two.

    Bounds and origin are (dim, 1, N), and steps are (dim, S, N). A known coordinate stays where it is,
    and its step has a standard normal density, which integrates to 1.
    """

    def __init__(self, log_joint: LogDensity, lower: Array, upper: Array) -> None:
        self.log_joint, self.lower, self.upper = log_joint, lower, upper
        self.known = lower == upper
        self.bounded = np.isfinite(lower) | np.isfinite(upper)
        inside = np.where(
            np.isfinite(lower), lower + np.maximum(np.abs(lower), 1), upper - np.maximum(np.abs(upper), 1)
        )
        inside = np.where(np.isfinite(upper - lower), lower + (upper - lower) / 2, inside)
        self.origin = np.where((lower < 0) & (upper > 0), 0.0, inside)
        self.least = np.where(self.known, lower, np.maximum(lower + resolution_at(lower), -LARGEST_NODE))
        self.most = np.where(self.known, lower, np.minimum(upper - resolution_at(upper), LARGEST_NODE))
        self.powers = self.power_at(lower, self.least), self.power_at(upper, self.most)

    def power_at(self, bound: Array, nearest: Array) -> Array:
        """The power p in (-1, 0) where exp f goes as distance**p at a bound, else 0.

        Such a pole can hold real mass closer to the bound than floating point reaches.
        """
        power = np.zeros(bound.shape)
        usable = np.isfinite(bound) & (self.upper - self.lower > 64 * resolution_at(bound))
        for axis in np.flatnonzero(usable.any(axis=(1, 2))):
            nodes = np.repeat(self.origin, 2, axis=1)
            probes = bound[axis] + (nearest - bound)[axis] * np.array([[1.0], [16.0]])
            nodes[axis] = np.where(usable[axis], probes, nodes[axis])
            close, further = self.log_joint(nodes)
            power[axis] = (further - close) / np.log(16)
        return np.where(usable & (power > -1) & (power < -1e-3), power, 0.0)

    def locate(self, steps: Array) -> tuple[Array, Array]:
        """The values of u (dim, S, N), and the log of the volume (S, N) that a unit of steps has there."""
        nodes, log_volume = self.origin + steps, np.zeros(steps.shape)
        if self.bounded.any():
            bent, log_bent = self.locate_between_bounds(steps)
            nodes, log_volume = np.where(self.bounded, bent, nodes), np.where(self.bounded, log_bent, 0.0)
        if self.known.any():
            nodes = np.where(self.known, self.lower, nodes)
            log_volume = np.where(self.known, -(steps**2) / 2 - LOG_ROOT_TWO_PI, log_volume)
        log_volume[~(np.abs(nodes) <= LARGEST_NODE)] = -np.inf
        return np.fmin(np.fmax(nodes, self.least), self.most), log_volume.sum(axis=0)

    def locate_between_bounds(self, steps: Array) -> tuple[Array, Array]:
        """Each value is measured from the origin or from the bound ahead, whichever is nearer to it."""
        below, above = 1 / (self.origin - self.lower), 1 / (self.upper - self.origin)
        rising, length = steps > 0, np.abs(steps)
        ahead, behind = np.where(rising, above, below), np.where(rising, below, above)
        bound, sign = np.where(rising, self.upper, self.lower), np.where(rising, 1.0, -1.0)
        shrink = np.exp(-length)
        divisor = ahead + behind * shrink
        travelled, gap = -np.expm1(-length) / divisor, shrink * ((below + above) / divisor) / ahead
        nodes = np.where(gap < travelled, bound - sign * gap, self.origin + sign * travelled)
        log_divisor = np.log(divisor)
        log_volume = np.log(below + above) - length - 2 * log_divisor
        if any(power.any() for power in self.powers):
            power = np.where(rising, self.powers[1], self.powers[0])
            rounded_gap = np.abs(np.clip(nodes, self.least, self.most) - bound)
            log_rounding = log_volume + log_divisor - np.log(ahead * rounded_gap)
            log_volume += np.where(power < 0, power * log_rounding, 0.0)
        return nodes, log_volume

    def __call__(self, steps: Array) -> Array:
        nodes, log_volume = self.locate(steps)
        return log_volume + self.log_joint(nodes)

    def move_origin(self, step: Array) -> None:
        self.origin = self.locate(step)[0]


def resolution_at(bound: Array) -> Array:
    """How near to a bound a node may lie."""
    return np.maximum(np.spacing(np.abs(np.where(np.isfinite(bound), bound, 0.0))), 1 / LARGEST_NODE)
