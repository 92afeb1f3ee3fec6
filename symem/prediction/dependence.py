"""Two forms that spare a pass over a sequence for each of its steps. The likelihood confirms each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.errors import SymemError
from symem.fitting.structure import count_rows, plain_blocks, sequence_lengths
from symem.prediction.posteriors import Posteriors
from symem.prediction.rewriting import read_from_earlier, with_twins
from symem.runtime.layout import Array, Arrays


def is_gaussian(past: Posteriors) -> bool:
    """Whether all that is drawn is real, and the log-likelihood is a parabola along a random line."""
    layout, arrays = past.model.layout, past.dataset.arrays
    drawn = [layout.variables[name] for name in (*layout.observed, *layout.of_role("latent"))]
    if (
        layout.truncated
        or layout.by_quadrature
        or not layout.observed
        or any(each.domain.kind != "real" for each in drawn)
    ):
        return False
    rng = np.random.default_rng(0)
    scales = {
        name: np.nan_to_num(np.sqrt(np.ma.masked_invalid(arrays[name]).var()) or 1.0)
        for name in layout.observed
    }
    line = {name: scales[name] * rng.standard_normal(arrays[name].shape) for name in layout.observed}
    logliks = [
        past.given({name: arrays[name] + step * line[name] for name in line}).loglik for step in range(-2, 3)
    ]
    return bool(np.abs(np.diff(logliks, 3)).max() < -1e-7 * np.diff(logliks, 2).max())


def positions(dataset: Dataset) -> Array:
    lengths = sequence_lengths(dataset)
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)


@dataclass(frozen=True)
class Steps:
    """A model of sequences whose steps are independent, given the earlier data and the previous `state`."""

    past: Posteriors
    model: CompiledModel  # in which those are covariates
    twins: dict[str, str]
    state: str | None

    @classmethod
    def of(cls, past: Posteriors) -> Steps | None:
        layout = past.model.layout
        if not layout.sequential or layout.whole:
            return None
        names = read_from_earlier(past.model)
        states = [layout.variables[name] for name in names if name not in layout.observed]
        if len(states) > 1 or not all(each.domain.finite and each.shape == (layout.rows,) for each in states):
            return None
        try:
            rewritten = with_twins(past.model, names, earlier_only=True) if names else (past.model, {})
            steps = cls(past, *rewritten, states[0].name if states else None)
            sums = np.add.reduceat(
                steps.predictive(past.dataset), np.flatnonzero(positions(past.dataset) == 0)
            )
        except (SymemError, ValueError):
            return None
        return steps if np.allclose(sums, past.smoothed["loglik"], 1e-9, 1e-5) else None

    def logliks(self, dataset: Dataset, path: Array | None, rows: Array | slice) -> Array:
        """Of these rows, given the chain's `path`, of which each step reads only the previous state."""
        arrays: Arrays = self.past.dataset.arrays | ({} if path is None else {str(self.state): path})
        blocks = plain_blocks(
            self.model.fitter, dataset, {twin: arrays[name] for name, twin in self.twins.items()}
        )
        if blocks.units:  # they keep the sequences whole, and from here on each row reports for itself
            blocks.layout = replace(blocks.layout, sequential=False)
        return self.model.fitter.posteriors(blocks, self.past.params)["loglik"][rows]

    def predictive(self, dataset: Dataset, rows: Array | slice = slice(None)) -> Array:
        """The log-likelihood of each row of `dataset`, after the earlier rows of the real data."""
        if self.state is None:
            return self.logliks(dataset, None, rows)
        terms = [
            self.logliks(dataset, np.full(count_rows(dataset), code), rows) + logs[rows]
            for code, logs in enumerate(self._previous)
        ]
        return np.asarray(logsumexp(terms, 0))

    @cached_property
    def _previous(self) -> Array:
        """(states, rows): the filtered log probabilities of the step before."""
        return np.log(np.roll(self.past.filtered["probabilities"][self.state], 1, 0).T)


def in_own_order(past: Posteriors) -> Posteriors:
    """With results in the order of the arrays. A weight is kept only where it bears on a posterior."""
    layout = past.model.layout
    is_kept = layout.group or (layout.per_sequence and not layout.sequential)
    return replace(
        past, dataset=replace(past.dataset, order=None, weights=past.dataset.weights if is_kept else None)
    )
