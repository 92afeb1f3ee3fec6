"""The analysis of the information for a fit: on request, or by default where it is cheap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.effort import quadrature_work, sample_size
from symem.fitting.execution import Execution
from symem.fitting.sample import glance
from symem.fitting.structure import count_rows
from symem.inference.information import Findings, examine
from symem.inference.surface import Objective, OutOfPasses
from symem.inference.uninformed import Uninformed
from symem.runtime.em.driver import run_em
from symem.runtime.layout import Arrays

MOST_PARAMETERS = 2000
MOST_ITERATIONS = 2000  # to reach the maximum from a fit that stopped short of it
# Free parameters. A model with no finite latent takes few passes to fit, yet has the commonest faults:
# rotations, collinear covariates and separation.
ALWAYS_CHECKED, CHECKED_WITHOUT_STATES, MOST_CHECKED = 16, 64, 200
SHARE_OF_PASSES = 0.4  # the fit's passes have M-steps too, and take about twice as long
PASSES_FOR_A_PARAMETER = 20  # the most that a check may take once it has a doubt
SAMPLE_ROWS, SAMPLE_ITERATIONS = 4000, 30


class Assessor:
    def __init__(self, execution: Execution, params: Arrays, fixed: Arrays) -> None:
        self.execution, self.params, self.fixed = execution, params, fixed

    def in_full(self, is_at_maximum: bool) -> Findings:
        objective = self._objective(self.execution.dataset)
        if is_at_maximum:
            return examine(objective, self.params)
        params, rise = self._climbed(objective, MOST_ITERATIONS)
        found = examine(objective, params)
        return replace(found, rise=found.rise + rise)

    def if_cheap(self, n_params: int, starts: int, passes: int) -> Findings | None:
        """None if a sample clears the fit. `OutOfPasses` if it costs much beside starts of so many passes."""
        latents = self.execution.fitter.layout.of_role("latent").values()
        always = ALWAYS_CHECKED if any(each.domain.finite for each in latents) else CHECKED_WITHOUT_STATES
        allowance = PASSES_FOR_A_PARAMETER * n_params + 100
        if n_params > always:
            allowance = min(allowance, int(SHARE_OF_PASSES * starts * passes))
            if n_params > min(MOST_CHECKED, allowance / 1.5):
                raise OutOfPasses
        if self._is_cleared_by_sample(allowance):
            return None
        objective = replace(self._objective(self.execution.dataset), passes_left=allowance)
        return examine(objective, self.params, screening=True)

    @np.errstate(all="ignore")
    def uninformed(self) -> Arrays:
        """By parameter that has any, the free elements on which the objective does not depend."""
        fitter = self.execution.fitter
        for dataset in filter(None, [self._sample(), self.execution.dataset]):
            search = Uninformed(fitter, self._objective(dataset).problem, self.params)
            if not (suspects := search.suspects()):
                return {}
        return search.confirmed(suspects)

    def _sample(self) -> Dataset | None:
        """Of large data. What some of the rows inform or identify, all of them do."""
        fitter, dataset = self.execution.fitter, self.execution.dataset
        size = SAMPLE_ROWS
        if work := quadrature_work(fitter, dataset):
            size = min(size, sample_size(fitter.layout, dataset, work))
        if count_rows(self.execution.rows) <= 3 * size or fitter.layout.whole:
            return None
        return glance(fitter.layout, dataset, size)

    def _is_cleared_by_sample(self, allowance: int) -> bool:
        if (sample := self._sample()) is None:
            return False
        objective = replace(self._objective(sample), passes_left=allowance)
        found = examine(objective, self._climbed(objective, SAMPLE_ITERATIONS)[0], screening=True)
        return not (found.n_flat or any(marks.any() for marks in found.running_off.values()))

    def _objective(self, dataset: Dataset) -> Objective:
        fitter = self.execution.fitter
        problem = fitter.em_problem(self.execution.prepare(dataset), self.fixed)
        counted = count_rows(dataset) if dataset.weights is None else np.count_nonzero(dataset.weights)
        has_scale = any(each.domain.kind == "positive" for each in fitter.layout.of_role("latent").values())
        scale = max(1.0, counted / problem.weight)
        return Objective(problem, fitter.q_gradient, scale, fitter.methods.kinks, has_scale)

    def _climbed(self, objective: Objective, iterations: int) -> tuple[Arrays, float]:
        result = run_em(objective.problem, self.params, max_iter=iterations)
        if result.outcome in ("collapsed", "invalid"):
            return self.params, 0.0
        return result.params, result.objective - result.history[0]
