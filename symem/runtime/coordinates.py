"""Coordinates about the current point in which Newton's steps stay inside the domains."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array
from symem.runtime.quadratic import is_definite
from symem.runtime.unknowns import JointUnknowns


class LocalCoordinates:
    """A step multiplies positive numbers, variances and a simplex's entries by exp(step), and adds to the rest.

    A simplex is then scaled back to its sum, and covariances follow their standard deviations.
    """

    def __init__(self, joint: JointUnknowns) -> None:
        self.joint = joint
        self.free = joint.free.copy()
        self.positive = np.zeros(joint.size, bool)
        self.logarithmic = np.zeros(joint.size, bool)
        self.simplexes: list[Array] = []  # positions in the vector, (simplexes, K) for each unknown
        self.covariances: list[Array] = []  # likewise, (matrices, d, d)
        for unknown, rest, part in zip(joint.unknowns, joint.rests, joint.parts, strict=True):
            places = np.arange(part.start, part.stop)
            if unknown.domain.kind == "positive":
                self.positive[part] = self.logarithmic[part] = True
            elif unknown.domain.kind == "simplex":
                self.simplexes.append(places.reshape(-1, rest[-1]))
                self.logarithmic[part] = True
            elif unknown.domain.kind == "covariance":
                places = places.reshape(-1, *rest[-2:])
                self.covariances.append(places)
                self.logarithmic[places.diagonal(0, 1, 2)] = True
                self.free[:, places] &= self.free[:, places.swapaxes(1, 2)]

    def pull_back(
        self, point: Array, gradient: Array, curvature: Array, movable: Array
    ) -> tuple[Array, Array, Array]:
        """Turn JointUnknowns.system into the same for a step, by the chain rule."""
        movable = movable & self.free
        gradient = gradient * movable
        if not self.logarithmic.any():
            return gradient, curvature, movable
        movable &= (point > 0) | ~self.logarithmic
        stretch = np.where(self.logarithmic, point, 1.0) * movable
        gradient = gradient * stretch
        curvature = curvature * stretch[:, :, None] * stretch[:, None, :]
        if self.simplexes or self.covariances:
            jacobian = np.tile(np.eye(self.joint.size), (len(point), 1, 1))
            bend = np.zeros_like(curvature)  # the gradient times the coordinates' second derivatives
            for places in self.simplexes:
                self.couple_simplexes(places, point, gradient, movable, jacobian, bend)
            for places in self.covariances:
                self.couple_covariances(places, point, gradient, movable, jacobian, bend)
            gradient = (gradient[:, None, :] @ jacobian)[:, 0]
            curvature = jacobian.swapaxes(1, 2) @ curvature @ jacobian - bend - bend.swapaxes(1, 2)
        np.einsum("bii->bi", curvature)[...] -= gradient * self.logarithmic
        return gradient, curvature, movable

    def couple_simplexes(
        self, places: Array, point: Array, gradient: Array, movable: Array, jacobian: Array, bend: Array
    ) -> None:
        """Fill in the effect of keeping the sum, and hold the largest entry, which the others determine."""
        shares = point[:, places] * self.free[:, places]
        shares = np.where(shares > 0, shares / shares.sum(2, keepdims=True), 0.0)
        slope = gradient[:, places] - shares * gradient[:, places].sum(2, keepdims=True)
        block = (slice(None), places[:, :, None], places[:, None, :])
        jacobian[block] -= shares[:, :, None, :]
        bend[block] = -slope[:, :, :, None] * shares[:, :, None, :]
        movable[:, places] &= np.arange(places.shape[1]) != shares.argmax(2, keepdims=True)

    def couple_covariances(
        self, places: Array, point: Array, gradient: Array, movable: Array, jacobian: Array, bend: Array
    ) -> None:
        """Fill in the effect of symmetry and of the variances on the covariances, and hold the lower triangle."""
        a, b = np.triu_indices(places.shape[1], 1)
        upper, lower, first, second = places[:, a, b], places[:, b, a], places[:, a, a], places[:, b, b]
        slope = gradient[:, upper] + gradient[:, lower]
        jacobian[:, lower, upper] = 1.0
        for variance in (first, second):
            jacobian[:, upper, variance] = jacobian[:, lower, variance] = point[:, upper] / 2
            bend[:, upper, variance] = slope / 2
            np.add.at(bend, (slice(None), variance, variance), -slope * point[:, upper] / 8)
        bend[:, first, second] = slope * point[:, upper] / 4
        movable[:, lower] = False

    def move(self, point: Array, step: Array) -> tuple[Array, Array]:
        """The point after a step, and whether it is valid (batch)."""
        moved = self.joint.advance(point, self.joint.uncentre(step))
        moved = np.where(self.logarithmic, point * np.exp(step), moved)
        for places in self.simplexes:
            before, after = (array[:, places] * self.free[:, places] for array in (point, moved))
            scale = before.sum(2, keepdims=True) / after.sum(2, keepdims=True)
            moved[:, places] = np.where(after > 0, after * scale, 0.0)
        for places in self.covariances:
            stretch = np.exp(step[:, places.diagonal(0, 1, 2)] / 2)
            shift = np.triu(step[:, places], 1)
            shifted = point[:, places] + (shift + shift.swapaxes(2, 3))
            moved[:, places] = shifted * (stretch[..., :, None] * stretch[..., None, :])
        moved = np.where(self.free, moved, point)
        valid = (np.isfinite(moved) & ((moved > 0) | (moved == point) | ~self.logarithmic)).all(1)
        for places in self.covariances:
            definite = is_definite(moved[:, places].reshape(-1, *places.shape[1:]))
            valid &= definite.reshape(len(point), -1).all(1)
        return moved, valid
