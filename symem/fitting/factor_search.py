"""The search of variational EM. A start holds moments too, so even given parameters leave one to make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.fitting.blending import Batch, Blender, numbered, without_batches
from symem.fitting.effort import Effort, choose_effort, sample_size
from symem.fitting.factor_starts import FROM_SHARES, FactorStarts
from symem.fitting.membership import shares_of
from symem.fitting.online import OnlineSearcher
from symem.fitting.race import SAME_VALUE, Race, Runner
from symem.fitting.sample import draw_sample
from symem.fitting.search import Search
from symem.fitting.starts import softened
from symem.fitting.structure import count_rows
from symem.runtime.em.driver import Problem, Result
from symem.runtime.em.escape import may_escape
from symem.runtime.fitter import Fitter
from symem.runtime.layout import VARIATIONAL, Arrays
from symem.runtime.mean_field import MeanFieldFitter

AFRESH = 1e-5  # the gain of the bound, for each row, at which factors that start anew are left to the climb
AFFORDABLE = (
    2_000_000  # starts × observations × states, where each start splits and merges its own components
)


class FactorSearcher(OnlineSearcher):
    fitter: MeanFieldFitter

    def __init__(self, *arguments: Any, model: CompiledModel) -> None:
        super().__init__(*arguments, model=model)
        self.blocks, self.in_params = self.prepare(self.dataset), self.problem
        self.rng = np.random.default_rng(self.options.seed or 0)
        self.is_in_parts = hasattr(self.blocks, "each_dataset")
        self.typical: Arrays = {}  # parameters at which no data is impossible
        self.summing = self.fitter  # whose statistics the final climb has
        if not self.is_in_parts:
            self.climb_on(self.joint_problem(self.blocks))

    def joint_problem(self, blocks: Any) -> Problem:
        return self.fitter.joint_problem(
            blocks, self.fitter.neutral_moments(blocks, self.rng), self.options.fixed
        )

    def climb_on(self, problem: Problem) -> None:
        is_one = self.heats is self.final
        self.problem, self.final = problem, Race(problem, self.options, self.handicap, self.progress)
        self.heats = self.final if is_one else self.heats

    @property
    def may_move(self) -> bool:
        return False

    def given_start(self) -> Arrays | None:
        return None

    def converges_from_one_start(self) -> bool:
        return False

    def new_starts(self, least_rows: int = 0) -> Any:
        return None

    def improve_leader(self, starts: Any) -> None:
        return

    def fall_back(self) -> Runner | None:
        return None

    def explore(self) -> None:
        fitter, dataset, options = self.fitter, self.dataset, self.options
        size, shares = sample_size(fitter.layout, dataset), shares_of(fitter)
        # Shares are learnt from the states that occur together, of which a row shows only a part.
        size *= 4 if shares else 1
        sample = draw_sample(fitter.layout, dataset, size, self.rng)
        if 3 * count_rows(sample) >= count_rows(dataset) and not self.is_in_parts:
            sample, blocks = dataset, self.blocks
        else:
            sample, quick = (
                replace(sample),
                replace(options, tol=None, accelerate=True, max_iter=None, trace=False),
            )
            problem = self.joint_problem(blocks := self.prepare(sample))
            self.heats = Race(
                problem, quick, self.handicap, self.progress, margin=0.5, longest=60, optimism=8
            )
        starts: Any = FactorStarts(fitter, sample, blocks, options, self.rng)
        self.typical, effort = starts.neutral, choose_effort(fitter, dataset, sample, options)
        if shares and starts.is_large and options.restarts is None:
            states = fitter.cells_of_a_row(blocks) * blocks.size_of(shares.latent.shape[1])
            count = min(max(AFFORDABLE // (count_rows(sample) * states), 1), FROM_SHARES)
            effort = Effort(count, count, count, 0)
        self.run_heats(starts, effort)
        if self.heats is not self.final:
            self.promote(self.heats.leader)

    def promote(self, runner: Runner | None) -> Runner | None:
        if runner is None or self.heats is self.final:
            return None
        params = self.shared(runner.result.params)
        domains = self.in_params.domains
        params |= softened(domains, params, softened(domains, runner.start, self.typical, 0.5), 0.002)
        start = self.on_all_rows(params)  # which may choose the final problem
        return self.final.enter(start)

    def resume(self, stage: Any) -> None:
        if self.is_in_parts:
            self.in_parts(stage.params)
        super().resume(stage)

    def shared(self, params: Arrays) -> Arrays:
        return self.fitter.shared(without_batches(params))

    def on_all_rows(self, params: Arrays) -> Arrays:
        """With the factors of every row or group, settled afresh."""
        if not self.is_in_parts:
            return self.fitter.settled(self.blocks, params, AFRESH)[0]
        start = params | numbered(self.each_part(partial(_settled, self.model.summing_code, params)))
        if not self.final.runners:
            self.in_parts(start)
        return start

    def in_parts(self, start: Arrays) -> None:
        """The moments of each part's own factors stay in memory, and travel to it with the parameters."""
        shared = self.shared(start)
        blender = Blender(self.fitter, self.model.summing_code, shared)
        data = blender.blocks(self.dataset, blender.settled(self.dataset, shared))
        task = partial(_batch, blender.code, shared, data.centres)

        def batches(own: list[Arrays], params: Arrays) -> Any:
            return self.blocks.each_dataset(partial(task, params), *[own] * bool(own))

        problem = blender.problem(data, batches, start, self.options.fixed)
        self.summing = blender.summing  # type: ignore[assignment]
        weight = self.blocks.weight
        self.climb_on(replace(problem, weight=weight, enough=self.fitter.enough(data, weight)))

    def finish(self) -> Runner | None:
        """The factors of a row or a group may keep to a maximum that only early parameters favoured."""
        options, best = self.options, super().finish()
        while (
            best and self.fitter.own_factors and may_escape(options.max_iter, options.tol, options.accelerate)
        ):
            before = best.result
            best.climb.move_to(self.renewed(before.params))
            self.final.advance(best, options.cap)
            if best.result.objective <= before.objective + max(SAME_VALUE, 10 * self.problem.enough):
                break
        return best

    def renewed(self, params: Arrays) -> Arrays:
        if self.is_in_parts or self.problem.enough:
            return self.on_all_rows(self.shared(params))
        return self.fitter.settled(self.blocks, params)[0]

    def canonical(self, result: Result) -> Result:
        return result

    def occupancy(self, result: Result) -> dict[str, Arrays]:
        return {}

    def report(self, result: Result) -> Search:
        """With what the fit has learnt of the factors beside its parameters."""
        stats = self.problem.e_step(result.params)[0]
        learnt = self.summing.learnt(stats, result.params, self.problem.weight)
        self.problem, estimates = self.in_params, self.fitter.estimates(result.params)
        found = super().report(replace(result, params=estimates))
        # A bound has no pole, so such a start only failed.
        warnings = tuple(each for each in found.warnings if "starts collapsed" not in each)
        return replace(
            found, warnings=warnings, result=replace(result, params=estimates | without_batches(learnt))
        )


def _settled(code: str | None, params: Arrays, fitter: Fitter, dataset: Dataset) -> Arrays:
    return Blender(fitter, code, params).settled(dataset, params)


@np.errstate(all="ignore")
def _batch(
    code: str | None,
    origin: Arrays,
    centres: Arrays,
    params: Arrays,
    fitter: Fitter,
    dataset: Dataset,
    own: Arrays | None = None,
) -> Batch:
    return Blender(fitter, code, origin, centres).batch(dataset, params, own)


def searcher_for(model: CompiledModel) -> Callable[..., OnlineSearcher]:
    is_variational = model.layout.approximation == VARIATIONAL
    return partial(FactorSearcher if is_variational else OnlineSearcher, model=model)
