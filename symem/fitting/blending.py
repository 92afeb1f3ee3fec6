"""Statistics that add over batches of the data, for exact and variational models alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from symem.backends.loading import load_fitter
from symem.data.dataset import Dataset
from symem.fitting.structure import plain_blocks
from symem.runtime.blocks import Blocks
from symem.runtime.em.driver import Problem
from symem.runtime.fitter import Fitter, Statistics
from symem.runtime.layout import IMPOSSIBLE, LAPLACE, Arrays, Layout
from symem.runtime.mean_field import MeanFieldFitter, with_moments_as_unknowns

IN_A_BATCH = 1e-4  # the gain of the bound, for each row, at which a batch's own factors have settled

_loaded = lru_cache(maxsize=32)(load_fitter)


def why_not_in_batches(layout: Layout) -> str | None:
    if layout.whole or layout.joint or not isinstance(layout.rows, str):
        return "the model ties all its rows together"
    if layout.approximation == LAPLACE:
        return "Laplace's method has no statistics"
    return "all the rows settle the cells of a sparse parameter" if layout.tables else None


class Batch(NamedTuple):
    """What an E-step leaves of some rows. `own` has the moments of their own factors."""

    sums: Arrays
    anchors: Arrays
    loglik: float
    own: Arrays


@dataclass(frozen=True)
class Memory:
    """The statistics of rows that are gone. With `offset`, their Q is a lower bound on their likelihood."""

    sums: Arrays
    anchors: Arrays
    centres: Arrays
    origin: Arrays  # the parameters about which the residuals are taken
    offset: float


@dataclass(frozen=True)
class Blender:
    """`code` is the module that sums a batch, where its rows or groups have variational factors of their own.

    That module reads their moments as data, so that none of its statistics has an axis of rows or groups.
    """

    fitter: Fitter
    code: str | None = field(repr=False)
    origin: Arrays
    centres: Arrays | None = None

    @cached_property
    def summing(self) -> Fitter:
        return replace(_loaded(self.code), kernels=self.fitter.kernels) if self.code else self.fitter

    def settled(self, dataset: Dataset, params: Arrays) -> Arrays:
        """The moments of the factors that belong to these rows, given the parameters and the shared ones."""
        if not (self.code and isinstance(self.fitter, MeanFieldFitter)):
            return {}
        return self.fitter.own(self.fitter.settled(plain_blocks(self.fitter, dataset), params, IN_A_BATCH)[0])

    def blocks(self, dataset: Dataset, own: Arrays) -> Blocks:
        moments = {name: values for name, values in own.items() if name in self.summing.layout.variables}
        blocks = plain_blocks(self.summing, dataset, moments)
        blocks.centres = blocks.centres if self.centres is None else self.centres
        return blocks

    def batch(self, dataset: Dataset, params: Arrays, own: Arrays | None = None) -> Batch:
        """Factors of the rows' own are updated once from `own`, or else settled afresh."""
        fitter: Any = self.fitter
        if own:
            stats = fitter.sweep(plain_blocks(fitter, dataset), params | own, fitter.own_factors)[0]
        own = fitter.own(stats.params) if own else self.settled(dataset, params)
        stats, loglik = self.summing.about(self.blocks(dataset, own), params, self.origin)
        if isinstance(summing := self.summing, MeanFieldFitter):
            loglik += summing.outer_terms(stats, params) - summing.prior_of_shared(stats, params)
            loglik += sum(own[factor.entropy].sum() for factor in fitter.own_factors)
        return Batch(stats.sums, stats.anchors, float(loglik), own)

    def expected(self, data: Blocks, found: Batch | Memory, params: Arrays) -> float:
        """The part of Q that the rows contribute."""
        none = {name: np.zeros_like(each) for name, each in found.sums.items()}
        with_rows, without = (Statistics(data, sums, found.anchors) for sums in (found.sums, none))
        return self.summing.q_value(with_rows, params) - self.summing.q_value(without, params)

    def remembered(self, dataset: Dataset, params: Arrays, before: Memory | None, own: Arrays) -> Memory:
        found = self.batch(dataset, params, own)
        data = self.blocks(dataset, found.own)
        offset = found.loglik - self.expected(data, found, params) + (before.offset if before else 0.0)
        return Memory(added([found, before]), found.anchors, data.centres, self.origin, offset)

    def problem(
        self,
        data: Blocks,
        batches: Callable[[list[Arrays], Arrays], Iterable[Batch]],
        start: Arrays,
        fixed: Arrays,
        memory: Memory | None = None,
    ) -> Problem:
        """EM on the memory and on some batches. `start` has their own moments, as `numbered` names them."""
        problem, summing = self.summing.em_problem(data, fixed), self.summing

        def e_step(everything: Arrays) -> tuple[Statistics, float]:
            params, own = _apart(everything)
            found = list(batches(own, params))
            live = Batch(added(found), found[0].anchors, sum(batch.loglik for batch in found), {})
            total, loglik = Statistics(data, added([live, memory]), live.anchors), live.loglik
            if not loglik > IMPOSSIBLE:
                return total, -np.inf
            if isinstance(summing, MeanFieldFitter):
                total = summing.with_factors(total, params, summing.factors)
                old, params = params, params | total.params
                loglik += self.expected(data, live, params) - self.expected(data, live, old)
                loglik += summing.shared_terms(total, params)
                total.params |= numbered([batch.own for batch in found])
            return total, loglik + (self.expected(data, memory, params) + memory.offset if memory else 0.0)

        problem = replace(problem, e_step=e_step)
        return with_moments_as_unknowns(problem, start) if isinstance(summing, MeanFieldFitter) else problem

    def in_memory(self, dataset: Dataset) -> Callable[[list[Arrays], Arrays], Iterable[Batch]]:
        return partial(_one_batch, self, dataset)


def _one_batch(blender: Blender, dataset: Dataset, own: list[Arrays], params: Arrays) -> list[Batch]:
    return [blender.batch(dataset, params, own[0] if own else None)]


def added(found: Iterable[Batch | Memory | None]) -> Arrays:
    parts = [each.sums for each in found if each]
    return {name: np.asarray(sum(sums[name] for sums in parts)) for name in parts[0]}


def numbered(own: Iterable[Arrays]) -> Arrays:
    """The moments of all the batches in one mapping."""
    return {f"{name} @{at}": value for at, moments in enumerate(own) for name, value in moments.items()}


def without_batches(params: Arrays) -> Arrays:
    return _apart(params)[0]


def _apart(everything: Arrays) -> tuple[Arrays, list[Arrays]]:
    own: dict[str, Arrays] = {}
    for key, value in everything.items():
        name, _, at = key.partition(" @")
        own.setdefault(at, {})[name] = value
    return own.pop("", {}), list(own.values())
