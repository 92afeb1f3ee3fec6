"""Giving one estimate the labels, the signs and the turns of another.

Two estimates are compared by their posteriors on the same data, which have no units.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from symem.fitting.occupancy import weighted_shares
from symem.fitting.structure import plain_blocks, units_of
from symem.fitting.symmetries.angles import periods, turned
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.symmetries.labels import agreement, parents_first
from symem.fitting.symmetries.matching import matched
from symem.fitting.symmetries.signs import reflected, reflections
from symem.fitting.tables import shared_cells
from symem.runtime.em.driver import Result, run_em
from symem.runtime.layout import Arrays
from symem.runtime.symmetries import Labelling


def aligned(invariance: Invariance, result: Result, reference: Arrays) -> Arrays:
    """The estimate of `result`, moved by the symmetries that bring it nearer to `reference`."""
    layout, params = invariance.layout, result.params
    labellings = parents_first(layout)
    if labellings or layout.symmetries.signs:
        aligner = Aligner(invariance, params, reference)
        for labelling in labellings:
            aligner.relabel(labelling, result)
        aligner.reflect()
        params = aligner.params
    for name, period in periods(invariance, params).items():
        params = turned(invariance, name, period, reference[name] - period / 2, params)
    return params


class Aligner:
    def __init__(self, invariance: Invariance, params: Arrays, reference: Arrays) -> None:
        self.invariance, self.layout, self.dataset = invariance, invariance.layout, invariance.dataset
        self.blocks = plain_blocks(invariance.fitter, self.dataset)
        self.params, self.reference = params, reference
        self.ours, self.theirs = self._posteriors(params), self._posteriors(reference)

    def relabel(self, labelling: Labelling, result: Result) -> None:
        tables = []
        for name in labelling.latents:
            theirs = shared_cells(self.layout.variables[name], self.theirs[name])
            tables.append(agreement(self.layout, self.dataset, labelling, self.ours, name, theirs))
        climb = partial(run_em, self.invariance.problem)
        moved = matched(
            self.invariance, labelling, np.sum(tables, axis=0), replace(result, params=self.params), climb
        )
        self._take_if_nearer(moved.params, labelling.latents)

    def reflect(self) -> None:
        for reflection in reflections(self.invariance, self.params):
            products = (
                self.params[name] * self.reference[name] * flips for name, flips in reflection.items()
            )
            if any((each < 0).any() for each in products):
                moved = reflected(self.invariance, reflection, self.params)
                self._take_if_nearer(moved, self.layout.symmetries.signs)

    def _posteriors(self, params: Arrays) -> Arrays:
        found = self.invariance.fitter.posteriors(self.blocks, params)
        return {name: np.nan_to_num(each) for name, each in (found["probabilities"] | found["means"]).items()}

    def _take_if_nearer(self, params: Arrays, latents: Iterable[str]) -> None:
        def distance(posteriors: Arrays, name: str) -> float:
            squares = (posteriors[name] - self.theirs[name])[..., None] ** 2
            units = units_of(self.layout.variables[name], self.layout, self.dataset)
            return float(weighted_shares(squares, units, self.dataset).sum())

        if params is not self.params:
            posteriors = self._posteriors(params)
            if sum(distance(posteriors, name) - distance(self.ours, name) for name in latents) < 0:
                self.params, self.ours = params, posteriors
