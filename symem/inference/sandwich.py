"""Errors that hold where the model is wrong, if its units, or clusters of them, are independent.

A pass gives the log-likelihood of every unit. So two passes give every unit's score along one direction, and
along those of the covariance, the information is the identity.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError
from symem.fitting.collapsing import collapsed
from symem.fitting.covariance import Covariance, directions, slope
from symem.fitting.execution import Execution, for_one_pass
from symem.fitting.structure import count_rows
from symem.inference.units import owners_of, require_units, unit_noun, unit_weights
from symem.runtime.fitter import Fitter
from symem.runtime.layout import IMPOSSIBLE, Array, Arrays

SCORES_AT_ONCE = 1 << 23
FEW_UNITS = 30

ROBUST = "The standard errors are robust:"


@dataclass(frozen=True)
class Sandwich:
    execution: Execution
    clusters: Array | None  # of each unit, from 0
    count: float  # of the clusters, or of the units

    @classmethod
    def of(cls, declared: Fitter, execution: Execution) -> Sandwich:
        """Refuses what has no sandwich, ahead of the fit."""
        layout, dataset = execution.fitter.layout, execution.dataset
        require_units(declared, dataset, "robust errors", "use --se or --bootstrap")
        if dataset.clusters is None:
            found = cls(execution, None, sum(execution.each_part(_count_units)))
        else:
            clusters = clusters_of_units(execution.fitter, dataset)
            found = cls(execution, clusters, len(np.unique(clusters[unit_weights(layout, dataset) > 0])))
        if found.count < 2:
            raise DataError(
                f"robust errors compare independent {found.noun}s, and the data has only one",
                "use --se or --bootstrap"
                + ", or name the sequences with --sequence" * (found.noun == "sequence"),
            )
        return found

    @property
    def noun(self) -> str:
        return unit_noun(self.execution.fitter.layout) if self.clusters is None else "cluster"

    @property
    def note(self) -> str:
        return f"{ROBUST} a sandwich over {self.count:,.10g} {self.noun}s."

    @property
    def warnings(self) -> list[str]:
        few = f"With only {self.count:.10g} {self.noun}s, robust standard errors tend to be too small."
        return [few] * (self.count < FEW_UNITS)

    def around(self, bread: Covariance, params: Arrays) -> Covariance:
        if self.clusters is None:
            meat = sum(self.execution.each_part(partial(_outer_products, bread.known, params)))
        else:
            scores = _scores(bread.known, params, self.execution.fitter, self.execution.dataset)
            weights = unit_weights(self.execution.fitter.layout, self.execution.dataset)
            sums = np.array([np.bincount(self.clusters, weights * each) for each in scores])
            meat = sums @ sums.T * self.count / (self.count - 1)
        sizes, axes = np.linalg.eigh(meat)
        return bread.mixed((axes * np.sqrt(sizes.clip(0))).T)


def _count_units(fitter: Fitter, dataset: Dataset) -> float:
    """Weights that add to fewer than the rows still leave that many rows to compare."""
    weights = unit_weights(fitter.layout, dataset)
    return max(float(weights.sum()), float(np.count_nonzero(weights)))


def clusters_of_units(fitter: Fitter, dataset: Dataset) -> Array:
    assert dataset.clusters is not None
    layout, owners = fitter.layout, owners_of(fitter.layout, dataset)
    of_rows = dataset.clusters if dataset.order is None else dataset.clusters[dataset.order]
    found = np.zeros(len(unit_weights(layout, dataset)), int)
    found[owners] = of_rows
    if (splits := found[owners] != of_rows).any():
        row, noun = int(splits.argmax()), unit_noun(layout)
        other = int(np.flatnonzero(owners == owners[row])[-1])
        raise DataError(
            f"the clusters split a {noun}: {dataset.place(row)} and {dataset.place(other)} are in one, "
            "but in different clusters",
            f"give clusters that hold whole {noun}s, or use --robust",
        )
    return found


def _scores(known: Arrays, params: Arrays, fitter: Fitter, dataset: Dataset) -> Iterator[Array]:
    """For each direction, (units,)."""
    fitter, blocks = for_one_pass(fitter, dataset)
    counts = unit_weights(fitter.layout, dataset) > 0

    def logliks(values: Arrays) -> Array:
        found = fitter.posteriors(blocks, values)["loglik"]
        return np.where(counts, np.where(found > IMPOSSIBLE, found, np.nan), 0.0)

    return (slope(logliks, params, each) for each in directions(known))


def _outer_products(known: Arrays, params: Arrays, fitter: Fitter, dataset: Dataset) -> Array:
    layout, size = fitter.layout, len(directions(known))
    parts = [dataset := collapsed(layout, dataset)]
    if unit_noun(layout) == "row" and (count := count_rows(dataset) * size // SCORES_AT_ONCE):
        parts = map(dataset.take, np.array_split(np.arange(count_rows(dataset)), count + 1))  # type: ignore[assignment]
    total = np.zeros((size, size))
    for part in parts:
        scores = np.array(list(_scores(known, params, fitter, part)))
        total += (scores * unit_weights(layout, part)) @ scores.T
    return total
