"""Turning angles by whole periods."""

from __future__ import annotations

import numpy as np

from symem.fitting.formulas import evaluate
from symem.fitting.symmetries.invariance import Invariance
from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.chart import free_mask


def periods(invariance: Invariance, params: Arrays) -> Arrays:
    """By angle, the period of each element. It is NaN where the element is fixed."""
    dataset, found = invariance.dataset, {}
    for name, angle in invariance.layout.symmetries.angles.items():
        shape = np.shape(params[name])
        period = evaluate(
            angle.period, np.indices(shape, sparse=True), dataset.arrays | params, dataset.sizes
        )
        period = np.where(free_mask(shape, invariance.problem.fixed.get(name)), np.abs(period), np.nan)
        # An even power of a sine repeats after half a turn.
        is_shorter = invariance.keeps_objective(_shifted(name, period / 2, params), params)
        found[name] = period / 2 if is_shorter else period
    return found


def turned(invariance: Invariance, name: str, period: Array, start: Array, params: Arrays) -> Arrays:
    """With an angle between `start` and one period on. NaN in either leaves an element as it is."""
    turns = np.nan_to_num(-np.floor((params[name] - start) / period), posinf=0, neginf=0)

    def move(values: Arrays) -> Arrays:
        """The period may be a parameter too."""
        own = period if values is params else periods(invariance, values)[name]
        return _shifted(name, turns * own, values)

    moved = invariance.applied(move, params)
    return moved if turns.any() and invariance.keeps_objective(moved, params) else params


def _shifted(name: str, shift: Array, params: Arrays) -> Arrays:
    return params | {name: np.asarray(params[name] + np.nan_to_num(shift))}
