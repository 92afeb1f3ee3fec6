"""The search over starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from symem.data.dataset import Dataset
from symem.errors import NoFitError
from symem.fitting.options import Options
from symem.runtime.chart import count_free
from symem.runtime.driver import Result, run_em


@dataclass(frozen=True)
class Search:
    result: Result  # of the best start
    n_params: int
    warnings: tuple[str, ...]
    starts: int
    reached: int  # starts that reached the best value
    dropped: int  # starts that collapsed


def search(
    module: ModuleType, dataset: Dataset, options: Options, prepare: Callable[[Dataset], Any]
) -> Search:
    problem = module.em_problem(prepare(dataset), options.fixed)
    result = run_em(
        problem,
        options.init,
        max_iter=options.max_iter,
        tol=options.tol,
        stop=options.stop,
        accelerate=options.accelerate,
    )
    if result.outcome in ("collapsed", "invalid"):
        raise NoFitError("the start collapsed")
    shapes = {name: value.shape for name, value in result.params.items()}
    warnings = () if result.converged else ("The fit did not converge.",)
    return Search(result, count_free(problem.domains, shapes, problem.fixed), warnings, 1, 1, 0)
