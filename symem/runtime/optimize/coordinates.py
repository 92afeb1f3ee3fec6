"""Coordinates about the current point in which Newton's steps stay inside the domains."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array
from symem.runtime.optimize.quadratic import is_definite
from symem.runtime.optimize.unknowns import JointUnknowns

LONGEST_LOG_STEP = 4.0


class LocalCoordinates:
    """A step is added to real and bounded numbers. For the others it is a change in the logarithm.

    A simplex is then scaled back to its sum. A covariance S goes to expm(U inv(S)) S, where U is the
    step times the standard deviations.
    """

    def __init__(self, joint: JointUnknowns) -> None:
        self.joint = joint
        self.free = joint.free.copy()
        self.positive = np.zeros(joint.size, bool)
        self.logarithmic = np.zeros(joint.size, bool)
        self.simplexes: list[Array] = []  # positions in the vector, (simplexes, K) for each unknown
        self.covariances: list[Array] = []  # likewise, (matrices, d, d)
        for unknown, rest, part in zip(joint.unknowns, joint.rests, joint.parts, strict=True):
            kind, places = unknown.domain.kind, np.arange(part.start, part.stop)
            self.positive[part] = kind == "positive"
            self.logarithmic[part] = kind in ("positive", "simplex", "covariance")
            if kind == "simplex":
                self.simplexes.append(places.reshape(-1, rest[-1]))
            elif kind == "covariance":
                places = places.reshape(-1, *rest[-2:])
                self.covariances.append(places)
                self.free[:, places] &= self.free[:, places.swapaxes(1, 2)]

    def units(self, point: Array) -> Array:
        """How far each element moves for a short step, per unit of its length."""
        units = np.where(self.logarithmic, point, 1.0)
        for places in self.covariances:
            deviations = np.sqrt(point[:, places.diagonal(0, 1, 2)])
            units[:, places] = deviations[..., :, None] * deviations[..., None, :]
        return units

    def pull_back(
        self, point: Array, gradient: Array, curvature: Array, movable: Array
    ) -> tuple[Array, Array, Array]:
        """Turn JointUnknowns.system into the same for a step, by the chain rule."""
        if not self.logarithmic.any():
            return gradient * movable, curvature, movable
        units = self.units(point)
        movable = movable & self.free & (units > 0)
        units = np.where(movable, units, 0.0)
        gradient = gradient * units
        curvature = curvature * units[:, :, None] * units[:, None, :]
        bending = self.logarithmic.copy()
        if self.simplexes or self.covariances:
            jacobian = np.tile(np.eye(self.joint.size), (len(point), 1, 1))
            for places in self.covariances:
                self.bend_covariances(point, places, gradient, curvature)
                a, b = np.tril_indices(places.shape[1], -1)
                jacobian[:, places[:, a, b], places[:, b, a]] = 1.0
                movable[:, places[:, a, b]] = bending[places] = False
            bend = np.zeros_like(curvature)
            for places in self.simplexes:
                shares = point[:, places] * self.free[:, places]
                shares = np.where(shares > 0, shares / shares.sum(2, keepdims=True), 0.0)
                slope = gradient[:, places] - shares * gradient[:, places].sum(2, keepdims=True)
                block = (slice(None), places[:, :, None], places[:, None, :])
                jacobian[block] -= shares[:, :, None, :]
                bend[block] = slope[:, :, :, None] * shares[:, :, None, :]
                # The others determine the largest entry.
                movable[:, places] &= np.arange(places.shape[1]) != shares.argmax(2, keepdims=True)
            gradient = (gradient[:, None, :] @ jacobian)[:, 0]
            curvature = jacobian.swapaxes(1, 2) @ curvature @ jacobian + bend + bend.swapaxes(1, 2)
        np.einsum("bii->bi", curvature)[...] -= gradient * bending
        return gradient, curvature, movable

    def bend_covariances(self, point: Array, places: Array, gradient: Array, curvature: Array) -> None:
        """Add to the curvature the move's second-order term, U inv(S) U / 2."""
        root = self.correlation_root(point, places)
        whiten = np.linalg.inv(root)
        inverse = whiten.swapaxes(2, 3) @ whiten
        slope = (gradient[:, places] + gradient[:, places.swapaxes(1, 2)]) / 2
        # Where S is far too large, Q is straight in log S. Curve it, to give the step a length.
        variances = places.diagonal(0, 1, 2)
        own = curvature[:, variances, variances] - (slope * inverse).diagonal(0, 2, 3)
        own = np.where(self.free[:, variances], np.abs(own) / inverse.diagonal(0, 2, 3) ** 2, np.inf)
        wanted = np.abs(root.swapaxes(2, 3) @ slope @ root).max((2, 3)) / LONGEST_LOG_STEP
        damping = np.maximum(wanted - own.min(2), 0.0)[:, :, None, None]
        block = (slice(None), places[:, :, :, None, None], places[:, None, None])
        curvature[block] += np.einsum("nmad,nmbc->nmabcd", damping * inverse - slope, inverse)

    def correlation_root(self, point: Array, places: Array) -> Array:
        """Cholesky factors of the correlations (batch, matrices, d, d), or the identity where invalid."""
        correlations = point[:, places] / self.units(point)[:, places]
        correlations[~self.definite(point, places)] = np.eye(places.shape[1])
        return np.linalg.cholesky(correlations)

    def definite(self, point: Array, places: Array) -> Array:
        return is_definite(point[:, places].reshape(-1, *places.shape[1:])).reshape(len(point), -1)

    def principal_changes(self, point: Array, step: Array, places: Array) -> tuple[Array, Array]:
        """The changes in log variance that a step makes to a covariance, and the axes that they belong to."""
        root = self.correlation_root(point, places)
        whiten = np.linalg.inv(root)
        change = step[:, np.minimum(places, places.swapaxes(1, 2))]
        changes, axes = np.linalg.eigh(whiten @ change @ whiten.swapaxes(2, 3))
        return changes, root @ axes

    def log_length(self, point: Array, step: Array) -> Array:
        """The largest change that the step makes to a logarithm (batch)."""
        length = np.abs(step * self.logarithmic).max(1)
        for places in self.covariances:
            length = np.maximum(length, np.abs(self.principal_changes(point, step, places)[0]).max((1, 2)))
        return length

    def move(self, point: Array, step: Array) -> tuple[Array, Array]:
        """The point after a step, and whether it is valid (batch)."""
        moved = self.joint.advance(point, self.joint.uncentre(step))
        moved = np.where(self.logarithmic, point * np.exp(step), moved)
        for places in self.simplexes:
            before, after = (array[:, places] * self.free[:, places] for array in (point, moved))
            scale = before.sum(2, keepdims=True) / after.sum(2, keepdims=True)
            moved[:, places] = np.where(after > 0, after * scale, 0.0)
        for places in self.covariances:
            changes, axes = self.principal_changes(point, step, places)
            shift = (axes * np.expm1(changes)[:, :, None, :]) @ axes.swapaxes(2, 3)
            shift = (shift + shift.swapaxes(2, 3)) / 2
            moved[:, places] = point[:, places] + shift * self.units(point)[:, places]
        moved = np.where(self.free, moved, point)
        valid = (np.isfinite(moved) & ((moved > 0) | ~(self.positive & self.free))).all(1)
        for places in self.covariances:
            valid &= self.definite(moved, places).all(1)
        return moved, np.asarray(valid)
