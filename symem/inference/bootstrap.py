"""The parametric bootstrap: fit again to data that is drawn from the fit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import NoFitError
from symem.fitting.execution import Execution
from symem.fitting.occupancy import has_spare_components
from symem.fitting.symmetries.invariance import Invariance
from symem.inference.alignment import aligned
from symem.inference.intervals import Interval, tail_of
from symem.runtime.driver import run_em
from symem.runtime.layout import Arrays


@dataclass(frozen=True, repr=False)
class Bootstrap:
    draws: Arrays  # by parameter, (replicates, *shape), from the replicates that converged
    failed: int  # replicates that collapsed or did not converge

    @property
    def replicates(self) -> int:
        return len(next(iter(self.draws.values())))

    @property
    def stderr(self) -> dict[str, Any]:
        """Shaped like the parameters, with NaN for an element that never varied."""
        return {
            name: np.where(np.ptp(draws, axis=0) > 0, draws.std(axis=0, ddof=1), np.nan)[()]
            for name, draws in self.draws.items()
        }

    def confint(self, level: float = 0.95) -> dict[str, Interval]:
        """Percentile intervals."""
        tail = tail_of(level)
        return {
            name: Interval(*np.quantile(draws, [tail, 1 - tail], 0)) for name, draws in self.draws.items()
        }

    def __repr__(self) -> str:
        return f"<symem bootstrap: {self.replicates} replicates, and {self.failed} that failed>"


@np.errstate(all="ignore")
def refit(
    module: ModuleType, source: str, params: Arrays, fixed: Arrays, samples: Iterable[Dataset]
) -> Bootstrap:
    """Each fit starts from `params`, and takes its labels, signs and turns."""
    found, failed = [], 0
    for sample in samples:
        execution = Execution(module, source, sample)
        problem = execution.module.em_problem(execution.prepare(sample), fixed)
        result = run_em(problem, params).unless_interrupted()
        if result.converged:
            found.append(aligned(Invariance(module, execution.rows, problem), result, params))
        else:
            failed += 1
    if len(found) < 2:
        raise NoFitError(
            f"{failed} of the {failed + len(found)} bootstrap replicates collapsed or did not converge",
            "use fewer components, or " * has_spare_components(module.LAYOUT, sample) + "add a prior",
        )
    return Bootstrap({name: np.stack([each[name] for each in found]) for name in params}, failed)
