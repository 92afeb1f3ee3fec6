"""Online EM: an M-step after each batch, on a running blend of the batches' statistics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.fitting.blending import Blender, why_not_in_batches
from symem.fitting.race import Runner
from symem.fitting.sample import cut_sequences, without_empty_groups
from symem.fitting.search import Search, Searcher
from symem.fitting.starts import softened
from symem.fitting.structure import count_rows, groupings, sequence_units
from symem.runtime.em.driver import Result
from symem.runtime.fitter import Statistics
from symem.runtime.layout import Array, Arrays, Layout
from symem.runtime.optimize.chart import impose_fixed

FORGETTING = 0.6  # the step after t batches is t ** -FORGETTING, as Cappé and Moulines (2009) advise
FEWEST_ROWS = 500  # that the blend stands for, so that no small batch collapses a component
LEAST_GAIN = 1e-3  # of a sweep, for each row. Below it, the noise of the batches is as large as the gain
ENOUGH = 1e-7  # the gain for each row at which an online fit stops
SOFTENING = 0.01  # of one row, so that a value that no batch has shown yet stays possible


class Shuffler:
    """Deals the rows at random, with groups and sequences whole."""

    def __init__(self, layout: Layout, dataset: Dataset, size: int, rng: np.random.Generator) -> None:
        if layout.sequential and not layout.per_sequence:
            dataset = cut_sequences(dataset, size)
        self.layout, self.dataset, self.rng = layout, dataset, rng
        units = sequence_units(dataset) if layout.has_sequences else None
        units = groupings(layout, dataset).get(layout.group or "", units)
        self.owners = np.arange(count_rows(dataset)) if units is None else np.asarray(units.owners)

    def batches(self, next_size: Callable[[], float]) -> Iterator[Dataset]:
        """One sweep. The last batch takes what would be too few for another."""
        places = self.rng.permutation(self.owners.max() + 1)[self.owners]
        order, start = np.argsort(places, kind="stable"), 0
        ends: Array = np.cumsum(np.bincount(places))
        while start < len(order):
            size = next_size()
            stop = len(order) if start + 2 * size > len(order) else ends[np.searchsorted(ends, start + size)]
            batch, start = self.dataset.take(order[start:stop]), stop
            yield without_empty_groups(self.layout, batch) if self.layout.group else batch


class OnlineSearcher(Searcher):
    """With a batch size, the best start sweeps the batches. Passes over all the rows then finish the fit."""

    def __init__(self, *arguments: Any, model: CompiledModel) -> None:
        super().__init__(*arguments)
        self.model, self.n_batches = model, 0.0
        self.stays_whole = why_not_in_batches(model.layout)

    def finish(self) -> Runner | None:
        if self.options.batch_size and not self.stays_whole and (leader := self.final.leader):
            self.sweep_batches(leader, self.options.batch_size)
        return super().finish()

    def shared(self, params: Arrays) -> Arrays:
        """What belongs to no row or group."""
        return params

    def on_all_rows(self, params: Arrays) -> Arrays:
        return params

    def sweep_batches(self, runner: Runner, size: int) -> None:
        """Each sweep that raises the objective counts as an iteration."""
        rng = np.random.default_rng(self.options.seed or 0)
        shuffler, climb = Shuffler(self.fitter.layout, self.dataset, size, rng), runner.climb
        while runner.result.outcome == "cap" and runner.result.n_iter < self.options.cap:
            before = runner.result
            climb.move_to(
                self.on_all_rows(self.swept(shuffler, size, self.shared(before.params), runner.start))
            )
            climb.n_passes, climb.tol = climb.n_passes + 1, ENOUGH if climb.tol is None else climb.tol
            self.final.advance(runner, 0)
            if not runner.result.objective - before.objective > LEAST_GAIN * self.problem.weight:
                return

    def swept(self, shuffler: Shuffler, size: int, params: Arrays, typical: Arrays) -> Arrays:
        blender = Blender(self.fitter, self.model.summing_code, params)
        summing, fixed = blender.summing, self.problem.fixed
        domains = {name: param.domain for name, param in summing.layout.of_role("param").items()}
        stats: Statistics | None = None

        def memory() -> float:
            return max(FEWEST_ROWS, size * (1 + self.n_batches) ** FORGETTING)

        def next_size() -> float:
            """Where the M-step reads the rows, a batch as large as the memory stands in for the blend."""
            return size if stats and stats.adds else memory()

        for batch in shuffler.batches(next_size):
            rows = count_rows(batch)
            step = min(rows / memory(), 1.0) if stats and stats.adds else 1.0
            weight = rows if batch.weights is None else batch.weights.sum()
            soft = params | impose_fixed(
                domains, softened(domains, params, typical, SOFTENING / memory()), fixed
            )
            self.n_batches += rows / size
            with suppress(ArithmeticError, np.linalg.LinAlgError):  # the next batch may do better
                blocks = blender.blocks(batch, blender.settled(batch, soft))
                scale = step * self.problem.weight / float(weight) if not stats or stats.adds else 1.0
                new, loglik = summing.blend(stats if step < 1 else None, blocks, soft, 1 - step, scale)
                moved = summing.m_step(new, soft, self.problem.free) if np.isfinite(loglik) else {}
                if moved and all(np.isfinite(value).all() for value in moved.values()):
                    params, stats, blender = moved, new, replace(blender, centres=new.data.centres)
        return params

    def report(self, result: Result) -> Search:
        found = super().report(result)
        if not (self.options.batch_size and self.stays_whole):
            return found
        warning = f"The batch size was not used, because {self.stays_whole}."
        return replace(found, warnings=(*found.warnings, warning))
