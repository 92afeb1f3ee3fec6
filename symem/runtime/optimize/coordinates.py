"""Newton's steps, in the coordinates that each domain has about the current point."""

from __future__ import annotations

import numpy as np

from symem.runtime.domains.kinds import space_of
from symem.runtime.domains.space import Space
from symem.runtime.layout import Array
from symem.runtime.optimize.quadratic import diagonal_of, in_units
from symem.runtime.optimize.unknowns import JointUnknowns, advance

LONGEST_LOG_STEP = 4.0


def block_diagonal(blocks: Array, batch: int) -> Array:
    """(batch * m, n, n) to (batch, m * n, m * n)."""
    count, size = len(blocks) // batch, blocks.shape[-1]
    spread = blocks.reshape(batch, count, size, 1, size) * np.eye(count)[:, None, :, None]
    return spread.reshape(batch, count * size, count * size)


class LocalCoordinates:
    """A step is added to a scalar, or to its logarithm if it is positive. Other domains have their own."""

    def __init__(self, joint: JointUnknowns) -> None:
        self.joint, self.free = joint, joint.free
        self.logarithmic, self.is_scalar = np.zeros((2, joint.size), bool)
        self.shaped: list[tuple[Space, slice, tuple[int, ...]]] = []
        for unknown, rest, part in zip(joint.unknowns, joint.rests, joint.parts, strict=True):
            space = space_of(unknown.domain)
            self.logarithmic[part], self.is_scalar[part] = space.is_logarithmic, not space.axes
            self.shaped += [(space, part, (joint.count, *rest))] if space.axes else []
        self.positive = self.logarithmic & self.is_scalar
        self.low = np.where(self.positive, -np.inf, np.full(joint.start.shape, joint.low))
        self.high = np.full(joint.start.shape, joint.high)
        self.centred_at: Array | None = None
        self.position(joint.start)
        for space, part, shape in self.shaped:
            self.low[:, part] = np.full(shape, space.low).reshape(joint.count, -1)
            self.high[:, part] = np.full(shape, space.high).reshape(joint.count, -1)

    def position(self, point: Array) -> Array:
        """Lays the coordinates about a point, and gives its place between `low` and `high`."""
        if point is not self.centred_at:
            self.centred_at, self.origin = point, point.copy()
            for space, part, shape in self.shaped:
                space.centre(point[:, part].reshape(shape), self.free[:, part].reshape(shape))
                self.origin[:, part] = space.origin.reshape(len(point), -1)
        return self.origin

    def pull_back(
        self, point: Array, gradient: Array, curvature: Array, movable: Array
    ) -> tuple[Array, Array, Array]:
        """Turn JointUnknowns.system into the same for a step, by the chain rule."""
        if not (self.shaped or self.positive.any()):
            return gradient * movable, curvature, movable
        units = np.where(self.positive, point, 1.0)
        movable = movable & (units > 0)
        units = np.where(movable, units, 0.0)
        gradient = gradient * units
        curvature = in_units(curvature, units)
        diagonal_of(curvature)[...] -= gradient * self.positive
        is_placed = np.isfinite(self.position(point))
        for space, part, shape in self.shaped:
            jacobian = block_diagonal(space.derivatives(), len(point))
            bend = block_diagonal(space.derivatives(gradient[:, part].reshape(shape)), len(point))
            gradient[:, part] = (gradient[:, None, part] @ jacobian)[:, 0]
            curvature[:, part] = jacobian.mT @ curvature[:, part]
            curvature[:, :, part] = curvature[:, :, part] @ jacobian
            moving = space.moving.reshape(len(point), -1) & is_placed[:, part]
            curvature[:, part, part] -= bend * moving[:, :, None]
            movable[:, part] = moving & (movable | ~self.free)[:, part]
        return gradient, curvature, movable

    def log_length(self, step: Array) -> Array:
        """The largest change that the step makes to a logarithm (batch)."""
        return np.abs(step * self.logarithmic).max(1)

    def move(self, point: Array, step: Array) -> tuple[Array, Array]:
        """The point after a step, and whether it is valid (batch)."""
        moved = advance(self.position(point), self.joint.uncentre(step), self.low, self.high)
        moved = np.where(self.positive, point * np.exp(step), moved)
        valid = np.ones(len(point), bool)
        for space, part, shape in self.shaped:
            stays = ~step[:, part].reshape(shape).any(space.axes, keepdims=True)
            value = np.where(stays, space.base, space.point(moved[:, part].reshape(shape)))
            valid &= (space.contains(value).reshape(stays.shape) | stays).reshape(len(point), -1).all(1)
            moved[:, part] = value.reshape(len(point), -1)
        moved = np.where(self.free, moved, point)
        return moved, valid & (np.isfinite(moved) & ((moved > 0) | ~(self.positive & self.free))).all(1)
