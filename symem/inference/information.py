"""Standard errors from the observed information, and the reasons why some elements have none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symem.fitting.covariance import Covariance
from symem.inference.directions import Directions, Moved, noise_in
from symem.inference.easing import ease_off_boundaries
from symem.inference.edges import along_edges
from symem.inference.runaway import find_runaway
from symem.inference.surface import STEPS, Objective, Surface
from symem.inference.tangent import Elements, Tangent
from symem.runtime.layout import Array, Arrays

MOST_MOVES = 8  # towards the maximum; those onto a boundary do not count
SINGULAR = 1e6  # the condition number of a correlation matrix
CLEAN, NOISY = 1e-3, 0.03  # errors of the information, whose diagonal is 1


@dataclass(frozen=True)
class Findings:
    """The dicts are shaped like the parameters, and all but the first hold booleans."""

    stderr: Arrays  # NaN where there is none
    on_boundary: Arrays
    tied: Arrays  # by an argument that is on the boundary of its domain in some row
    at_kink: Arrays
    running_off: Arrays  # to infinity
    unidentified: Arrays
    n_flat: int  # directions that the data does not determine
    n_examined: int  # free directions, less those on a boundary, at a kink or running off
    rise: float  # from the estimate to the maximum, where the errors were taken
    is_saddle: bool
    covariance: Covariance
    point: Arrays  # at which it was taken


class TooNoisy(Exception):
    """Rounding leaves too little of the score to differentiate."""


def examine(objective: Objective, params: Arrays, screening: bool = False) -> Findings:
    """With `screening`, only identifiability matters, and no passes go to refining the errors."""
    objective, params, normals = along_edges(objective, params)
    elements = Elements(objective.problem.domains, params)
    values, fixed = elements.join(params), elements.held_by(objective.problem.fixed)
    edge, moves, start, is_eased = np.zeros(elements.size, bool), 0, None, False
    while True:
        study = Study(Surface(objective, Tangent(elements, values, fixed, normals, edge), STEPS[0]))
        start = study.surface.height if start is None else start
        try:
            # Beside a variance of 0, the error of a quadrature can pass for a saddle.
            if (study.is_doubtful or (study.symmetric.diagonal() < 0).any()) and not is_eased:
                is_eased, (found, step) = True, ease_off_boundaries(study.surface)
                if found.any():
                    raise Moved(step, found)
            study = _clearest(study)
            edge |= study.edge
            directions = study.directions(may_move=moves < MOST_MOVES)
            if not screening:
                directions.check_boundaries()
            return study.findings(directions, edge & ~fixed, study.surface.height - start)
        except Moved as move:
            values = study.tangent.point(move.step)
            moves += move.edge is None
            if move.edge is not None:
                edge[move.edge] = True


def _clearest(study: Study) -> Study:
    """Longer steps outweigh more noise."""
    for step in STEPS[1:]:
        if study.is_doubtful:
            longer = Study(Surface(study.surface.objective, study.tangent, step))
            study = min(study, longer, key=lambda each: (each.noise > NOISY, -each.curved.sum(), each.noise))
    if study.noise > NOISY:
        raise TooNoisy
    return study


def by_name(elements: Elements, directions: Array) -> Arrays:
    """(count, elements) to (count, *shape) for each parameter."""
    return {name: directions[:, places] for name, places in elements.places.items()}


class Study:
    """The information at one point, from a step along each coordinate."""

    def __init__(self, surface: Surface) -> None:
        self.surface, self.tangent = surface, surface.tangent
        probes = [surface.probe(index) for index in range(self.tangent.size)]
        self.kinds = np.array([probe.kind for probe in probes], str)
        self.edge = self.tangent.edge | self._owned_by(self.kinds == "edge")
        self.kinds[self.edge[self.tangent.leading]] = "edge"
        self.curved = self.kinds == "curved"
        self.units = np.where(self.curved, [probe.unit for probe in probes], np.inf)
        self.finite_units = np.where(self.curved, self.units, 0.0)
        columns = np.reshape([probe.column for probe in probes], (len(probes), len(probes)))
        both = np.outer(self.curved, self.curved)
        self.information = np.where(both, columns * self.finite_units * self.finite_units[:, None], 0.0)
        self.symmetric = (self.information + self.information.T) / 2
        real = np.isin(self.tangent.elements.kinds[self.tangent.leading], ("real", "ordered"))
        self.running = find_runaway(surface, self.units, self.symmetric, real & (self.kinds != "kink"))
        steady = np.ix_(~self.running, ~self.running)
        self.noise = noise_in(self.information[steady])
        self.n_flat = int(np.sum((self.kinds == "flat") & ~self.running))
        self.is_doubtful = self.noise > CLEAN or self.n_flat > 0

    def _owned_by(self, chosen: Array) -> Array:
        marked = np.zeros(self.tangent.elements.size, bool)
        for index in np.flatnonzero(chosen):
            marked[self.tangent.coordinates[index].owned] = True
        return marked

    def directions(self, may_move: bool) -> Directions:
        kept = self.curved & ~self._saturated()
        basis = np.diag(self.finite_units)[:, kept]
        return Directions(self.surface, basis, self.information[np.ix_(kept, kept)], self.units, may_move)

    def findings(self, found: Directions, edge: Array, risen: float) -> Findings:
        tangent, scale, running = self.tangent, self.surface.objective.scale, self.running
        known = self._lifted(found.known)
        stderr = np.hypot.reduce(known, axis=0, initial=0.0)
        silent = np.isin(self.kinds, ("flat", "absent")) & ~running
        unidentified = found.involved(stderr) | (tangent.spread(silent.astype(float)) > 0)
        at_kink, running_off = self._owned_by(self.kinds == "kink"), self._owned_by(running)
        none = edge | at_kink | running_off | unidentified | (stderr == 0) | found.is_saddle
        n_flat = found.flat.shape[1] + int(silent.sum())
        if (found.flat.size or self.n_flat) and self._has_singular_covariance():
            raise TooNoisy
        split = tangent.elements.split
        lone = np.flatnonzero(silent | running | (self.kinds == "kink"))
        sizes = np.array([tangent.coordinates[index].magnitude or 1.0 for index in lone])
        flat = self._lifted(found.flat / np.linalg.norm(found.flat / self.units[:, None], axis=0))
        # Each is to move some element as far as the known directions do, which collinearity makes very far.
        shares = np.where(unidentified & (flat != 0), np.abs(flat) / stderr, 0).max(1, keepdims=True)
        alone = self._lifted((np.arange(tangent.size)[:, None] == lone) * sizes)
        undetermined = np.vstack([flat / np.where((shares > 0) & (shares < 1), shares, 1), alone])
        known = known[:0] if found.is_saddle else known * np.sqrt(scale)
        return Findings(
            stderr=split(np.where(none, np.nan, stderr * np.sqrt(scale))),
            on_boundary=split(edge),
            tied=split(tangent.tied & ~edge),
            at_kink=split(at_kink),
            running_off=split(running_off),
            unidentified=split(unidentified),
            n_flat=n_flat,
            n_examined=n_flat + found.known.shape[1],
            rise=(risen + found.rise) / scale,
            is_saddle=bool(found.is_saddle),
            covariance=Covariance(*(by_name(tangent.elements, each) for each in (known, undetermined))),
            point=split(tangent.values + tangent.lift(found.offset)),
        )

    def _lifted(self, steps: Array) -> Array:
        """(coordinates, count) to (count, elements)."""
        return np.reshape([self.tangent.lift(step) for step in steps.T], (-1, self.tangent.elements.size))

    def _has_singular_covariance(self) -> bool:
        """So nearly that its score has no digits left by which to call a direction flat."""
        kinds = self.tangent.elements.kinds[self.tangent.leading]
        chosen = np.flatnonzero((kinds == "covariance") & (self.kinds != "edge"))
        return any(self.tangent.coordinates[index].magnitude > SINGULAR for index in chosen)

    def _saturated(self) -> Array:
        """Coordinates to hold so that nothing runs off, but what the data says of the rest counts."""
        sizes = np.abs(self.tangent.values[self.tangent.leading]) / self.units
        saturated = self.running & (sizes < 1)
        while len(rest := np.flatnonzero(self.running & ~saturated)):
            curvatures, directions = np.linalg.eigh(self.symmetric[np.ix_(rest, rest)])
            if curvatures[0] > 1e-3:
                break
            saturated[rest[np.abs(directions[:, 0]).argmax()]] = True
        return saturated
