"""Which directions the data determines, and how well.

A small eigenvalue proves nothing: a regression on timestamps has one of 1e-16, and noise gives a flat
direction one of 1e-6. So each doubtful direction is measured again with steps that suit its apparent standard
error. True curvature gives the same answer. Noise shrinks, and a bent ridge answers each step differently.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.inference.surface import Surface
from symem.runtime.layout import Array

DOUBTFUL = 1e-3  # an eigenvalue of the information, in units that make its diagonal 1
LONGEST = 1e13  # in those units. A longer standard error is a matter of rounding
NARROWEST = 1e-5  # of a standard error. A domain that is narrower leaves no room for a maximum
STATIONARY = 1e-7  # standard errors from the maximum
INVOLVED = 1e-4  # the least share of an element in a flat direction
FAR = 0.03


def noise_in(information: Array) -> float:
    """The true matrix is symmetric, so what is not shows the error."""
    return float(np.linalg.norm(information - information.T, 2)) if information.size else 0.0


class Moved(Exception):
    """The curvature was measured too far from the maximum, or with free elements that are on a boundary."""

    def __init__(self, step: Array, edge: Array | None = None) -> None:
        self.step, self.edge = step, edge


class Directions:
    """Sorts the span of `basis` into `known` and `flat` directions, the columns of (coordinates, count).

    Each known direction is one standard error long and uncorrelated with the others, so their outer products
    add up to the covariance. `information` is in terms of `basis`. With `may_move`, Moved may be raised.
    """

    def __init__(
        self, surface: Surface, basis: Array, information: Array, units: Array, may_move: bool
    ) -> None:
        self.surface, self.units, self.may_move = surface, units, may_move
        tangent = surface.tangent
        self.offset, self.height, self.slope = np.zeros(tangent.size), surface.height, surface.slope
        self.step = surface.step_for(
            np.max([each.magnitude for each in tangent.coordinates] / units, initial=0)
        )
        self.flat = np.empty((tangent.size, 0))
        self.is_saddle = False
        noise = noise_in(information)
        curvatures, vectors = np.linalg.eigh((information + information.T) / 2)
        # Short of the maximum, the slope lends a bent ridge some curvature.
        sure = curvatures > max(DOUBTFUL, 300 * noise, min(np.linalg.norm(self.slope @ basis), 0.1))
        self.known = basis @ (vectors[:, sure] / np.sqrt(curvatures[sure]))
        doubtful = basis @ vectors[:, ~sure]
        if doubtful.size:
            self._climb()
            for direction, curvature in self._ranked(doubtful):
                self._examine(direction, curvature)

    @property
    def rise(self) -> float:
        """How much higher than the surface's own point the maximum lies."""
        return float(self.height - self.surface.height + np.sum((self.slope @ self.known) ** 2) / 2)

    def _newton_step(self, slope: Array) -> Array:
        return np.asarray(self.known @ (slope @ self.known))

    def check_boundaries(self) -> None:
        """A maximum near a boundary is approached slowly, but Newton's step goes a good part of the way."""
        if not self.may_move:
            return
        step, tangent = self.offset + self._newton_step(self.slope), self.surface.tangent
        (ahead, hit), (behind, left) = tangent.room(step), tangent.room(-step)
        if ahead < 1.5:
            raise Moved(self.offset, hit)
        runs_off = behind < 4 and np.isinf(tangent.elements.high[left]).all()
        if runs_off and len(left) == 1 and np.sum((self.slope @ self.known) ** 2) < 0.1:
            raise Moved(self.offset, left)  # towards infinity
        if min(ahead, behind) < 50 and self.surface.at(step)[0] > self.height:
            raise Moved(step)

    def _climb(self) -> None:
        """Newton's method within the known directions, with the curvature that is at hand."""
        self.check_boundaries()
        offset, slope = self.offset, self.slope
        distance, failures = np.linalg.norm(slope @ self.known), 0
        while distance > STATIONARY and failures < 3:
            offset = offset + self._newton_step(slope)
            if not self.surface.tangent.room(offset)[0] > 1.5:
                break
            height, slope = self.surface.at(offset)
            left = np.linalg.norm(slope @ self.known)
            failures += not left < distance / 2
            if left < distance:
                self.offset, self.height, self.slope, distance = offset, height, slope, left
        if self.may_move and self._length(self.offset) > FAR and self.height > self.surface.height:
            raise Moved(self.offset)

    def _length(self, direction: Array) -> float:
        return float(np.linalg.norm(direction / self.units))

    def _room(self, direction: Array, choose: Callable[[float, float], float]) -> float:
        return choose(self.surface.tangent.room(direction)[0], self.surface.tangent.room(-direction)[0])

    def involved(self, stderr: Array) -> Array:
        """(elements,): those that a flat direction moves, by more than its own error could explain."""
        tangent = self.surface.tangent
        spread = tangent.spread(np.where(np.isfinite(self.units), self.units, 0.0))
        marked = np.zeros(tangent.elements.size, bool)
        for direction in self.flat.T:
            least = np.minimum(INVOLVED * self._length(direction) * spread, 1e3 * np.maximum(stderr, spread))
            marked |= np.abs(tangent.lift(direction)) > least
        return marked

    def _bend(self, direction: Array) -> Callable[[float], Array]:
        """The information times `direction`, by a central difference over a multiple of the usual step."""
        room = self._room(direction, min)

        def difference(multiple: float) -> Array:
            step = multiple * min(self.step, room / 20)
            behind, ahead = (self.surface.at(self.offset + by * direction)[1] for by in (-step, step))
            return (behind - ahead) / (2 * step)

        return difference

    def _ranked(self, doubtful: Array) -> list[tuple[Array, float]]:
        """The principal directions of what the known ones leave unexplained, the most curved first."""
        bends = np.nan_to_num(np.column_stack([self._bend(direction)(1) for direction in doubtful.T]))
        shared = self.known.T @ bends
        own = doubtful.T @ bends - shared.T @ shared
        curvatures, vectors = np.linalg.eigh((own + own.T) / 2)
        directions = (doubtful - self.known @ shared) @ vectors
        return [(directions[:, place], curvatures[place]) for place in np.argsort(-np.abs(curvatures))]

    def _examine(self, direction: Array, curvature: float) -> None:
        for _ in range(12):
            stretch = 1 / np.sqrt(max(abs(curvature), 1e-6))
            longer, expected = direction * stretch, curvature * stretch**2
            if self._length(longer) > LONGEST or self._room(longer, max) < NARROWEST:
                break
            bend = self._bend(longer)
            fine, coarse = bend(1), bend(2)
            column = (4 * fine - coarse) / 3
            shared = self.known.T @ column
            curvature, error = longer @ column - shared @ shared, abs(longer @ (coarse - fine))
            if not error < max(1e-2, abs(curvature) / 2):
                break
            direction = longer - self.known @ shared
            if abs(expected) > 0.5 and abs(curvature - expected) < 0.1 and shared @ shared < 0.1:
                self.is_saddle |= curvature < 0
                self.known = np.column_stack([self.known, direction / np.sqrt(abs(curvature))])
                if not self.is_saddle:
                    self._climb()
                return
        self.flat = np.column_stack([self.flat, direction])
