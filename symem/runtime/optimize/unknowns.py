"""Parameters that are updated together, laid out as a batch of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.quadratic import check_system_size

HessianBlocks = Sequence[Sequence[Array | None]]  # [p][q] for q <= p, and None for zero
Shear = dict[tuple[int, int], Array]


@dataclass(frozen=True)
class Unknown:
    """A parameter to solve for. Along its `batch` axes, the problem falls apart into independent ones."""

    name: str
    domain: Domain
    batch: tuple[int, ...] = ()
    members: tuple[str, ...] = ()  # the spec's parameters, if it holds several along its last axis

    def value(self, params: Arrays) -> Array:
        return as_vector(params, self.members) if self.members else np.asarray(params[self.name])

    def by_name(self, value: Array) -> Arrays:
        return by_member(value, self.members) if self.members else {self.name: value}

    def mask(self, params: Arrays, free: Arrays | None) -> Array | None:
        """Which elements are free, or None for all."""
        names = self.members or (self.name,)
        if not free or free.keys().isdisjoint(names):
            return None
        return self.value(
            {name: np.broadcast_to(free.get(name, True), np.shape(params[name])) for name in names}
        )


def as_vector(params: Arrays, members: Sequence[str]) -> Array:
    return np.moveaxis(np.array([params[name] for name in members]), 0, -1)


def by_member(vector: Array, members: Sequence[str]) -> Arrays:
    return {name: vector[..., place] for place, name in enumerate(members)}


class JointUnknowns:
    """Packs a block of unknowns and its derivatives into vectors (batch, n) and matrices (batch, n, n).

    With a shear, derivatives are in centred coordinates: an intercept a stands for a + shear[a, b] @ b.
    """

    def __init__(
        self, unknowns: Sequence[Unknown], params: Arrays, free: Arrays | None, shear: Shear | None
    ) -> None:
        self.unknowns = unknowns
        self.orders: list[list[int]] = []  # of each unknown's axes, batch first
        self.rests: list[tuple[int, ...]] = []
        self.parts: list[slice] = []
        self.size, values = 0, []
        for unknown in unknowns:
            value, cut = unknown.value(params), len(unknown.batch)
            order = [*unknown.batch, *(axis for axis in range(value.ndim) if axis not in unknown.batch)]
            values.append(value.transpose(order))
            self.batch, rest = values[-1].shape[:cut], values[-1].shape[cut:]
            self.orders.append(order)
            self.rests.append(rest)
            self.parts.append(slice(self.size, self.size + math.prod(rest)))
            self.size += math.prod(rest)
        self.count = math.prod(self.batch)

        self.start = self.vector(values)
        self.free = np.ones(self.start.shape, bool)
        self.low, self.high = np.empty(self.size), np.empty(self.size)
        for unknown, order, part in zip(unknowns, self.orders, self.parts, strict=True):
            self.low[part], self.high[part] = unknown.domain.low, unknown.domain.high
            if (mask := unknown.mask(params, free)) is not None:
                self.free[:, part] = np.transpose(mask, order).reshape(self.count, -1)
        self.shear = self.matrix(shear) if shear else None
        # Whether the system is dense, and a step cannot leave a domain.
        self.is_plain = all(unknown.domain.kind in ("real", "positive") for unknown in unknowns)

    def vector(self, arrays: Sequence[Array]) -> Array:
        packed = np.empty((*self.batch, self.size))
        for array, rest, part in zip(arrays, self.rests, self.parts, strict=True):
            packed[..., part] = spread_to(array, self.batch + rest).reshape(*self.batch, -1)
        return packed.reshape(self.count, self.size)

    def matrix(self, blocks: dict[tuple[int, int], Array]) -> Array:
        check_system_size(self.count, self.size, ", ".join([unknown.name for unknown in self.unknowns]))
        packed = np.zeros((self.count, self.size, self.size))
        for (p, q), block in blocks.items():
            target = packed[:, self.parts[p], self.parts[q]]
            target[...] = spread_to(block, self.batch + self.rests[p] + self.rests[q]).reshape(target.shape)
        return packed

    def pack(self, params: Arrays) -> Array:
        pairs = zip(self.unknowns, self.orders, strict=True)
        return self.vector([unknown.value(params).transpose(order) for unknown, order in pairs])

    def unpack(self, point: Array) -> tuple[Array, ...]:
        """The value of each unknown, in its declared shape."""
        return tuple(
            point[:, part]
            .reshape(self.batch + rest)
            .transpose(sorted(range(len(order)), key=order.__getitem__))
            .copy()
            for part, rest, order in zip(self.parts, self.rests, self.orders, strict=True)
        )

    def placed(self, params: Arrays, point: Array) -> Arrays:
        params = dict(params)
        for unknown, value in zip(self.unknowns, self.unpack(point), strict=True):
            params |= unknown.by_name(value)
        return params

    def lower_blocks(self, hessian: HessianBlocks) -> dict[tuple[int, int], Array]:
        rows = enumerate(hessian)
        return {(p, q): h for p, row in rows for q, h in enumerate(row[: p + 1]) if h is not None}

    def system(self, gradient: Sequence[Array], hessian: HessianBlocks) -> tuple[Array, Array, Array]:
        """The gradient, the curvature (minus the Hessian), and which elements can move."""
        slope = self.vector(gradient)
        curvature = self.matrix(self.lower_blocks(hessian))
        np.negative(curvature, out=curvature)
        for part in self.parts[1:]:
            curvature[:, : part.start, part] = curvature[:, part, : part.start].swapaxes(1, 2)
        movable = self.free
        if not math.isfinite(slope.sum() + curvature.sum()):  # 0/0 at a zero probability, for one
            movable = movable & np.isfinite(slope + curvature.diagonal(0, 1, 2))
            slope[~np.isfinite(slope)] = 0.0
            curvature[~np.isfinite(curvature)] = 0.0
        if self.shear is None:
            return slope, curvature, movable
        if not movable.all():  # a held intercept must stay still in the declared coordinates
            undo = np.eye(self.size) + self.shear * ~movable[:, :, None]
            slope, curvature = (slope[:, None, :] @ undo)[:, 0], undo.swapaxes(1, 2) @ curvature @ undo
        # Centring a constant covariate leaves only rounding, which must not be fitted.
        diagonal = np.abs(curvature.diagonal(0, 1, 2))
        removed = ((diagonal * movable)[:, None, :] @ self.shear**2)[:, 0]
        return slope, curvature, movable & (diagonal >= 1e-26 * removed)

    def uncentre(self, step: Array) -> Array:
        """A step in centred coordinates, as a step in the declared ones. Held elements are to be ignored."""
        return step if self.shear is None else step - (self.shear @ step[:, :, None])[:, :, 0]


def advance(point: Array, step: Array, low: Array, high: Array) -> Array:
    """point + step, landing exactly on any bound that the step reaches."""
    return np.where(step >= high - point, high, np.where(step <= low - point, low, point + step))


def spread_to(array: Array, shape: tuple[int, ...]) -> Array:
    """np.broadcast_to, without its cost when there is nothing to do."""
    return array if getattr(array, "shape", None) == shape else np.broadcast_to(array, shape)
