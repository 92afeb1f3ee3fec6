"""The parametric bootstrap: fit again to data that is drawn from the fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.inputs import Inputs
from symem.errors import NoFitError, SymemError
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.occupancy import has_spare_components
from symem.fitting.record import FitRecord, SomeFit
from symem.fitting.seeds import checked_seed
from symem.fitting.symmetries.invariance import Invariance
from symem.inference.alignment import aligned
from symem.inference.intervals import Interval, tail_of
from symem.runtime.em.driver import run_em
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays
from symem.simulation.design import without_weights
from symem.simulation.request import Draws, simulate

MOST_REPLICATES = 100_000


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


def check_replicates(replicates: int) -> None:
    if not (isinstance(replicates, Integral) and 2 <= replicates <= MOST_REPLICATES):
        raise SymemError(
            f"a bootstrap takes from 2 to {MOST_REPLICATES:,} replicates, not {replicates!r}",
            "200 give standard errors to about 5%",
        )


def bootstrap(fit: FitRecord, replicates: int, seed: int | None) -> Bootstrap:
    check_replicates(replicates)
    seeds = np.random.SeedSequence(checked_seed(seed)).spawn(replicates)
    with running_module():
        found = refit(fit.model.fitter, fit.arrays, fit.fixed, _samples(fit, seeds))
    lost = {name: np.where(marks, np.nan, found.draws[name]) for name, marks in fit.uninformed.items()}
    return replace(found, draws=found.draws | lost)


def why_no_bootstrap(fit: FitRecord) -> str | None:
    try:
        next(_samples(fit, [np.random.SeedSequence(0)]))
    except SymemError as error:
        return error.cause
    return None


def bootstrapped(fit: SomeFit, replicates: int, seed: int | None) -> SomeFit:
    """With the bootstrap's standard errors."""
    found = bootstrap(fit, replicates, seed)
    note = f"The standard errors are from a parametric bootstrap of {found.replicates:,} replicates."
    lost = (
        f"{found.failed:,} of the {replicates:,} bootstrap replicates had no maximum within reach and were "
        "left out, so the standard errors may be too small."
    )
    return replace(
        fit,
        errors=found.stderr,
        notes=[*fit.notes, note],
        warnings=fit.warnings + [lost] * bool(found.failed),
    )


def _samples(fit: FitRecord, seeds: list[np.random.SeedSequence]) -> Iterator[Dataset]:
    """Data like the fit's own, with the same cells missing and the same latents known."""
    layout = fit.model.layout
    design = without_weights(layout, fit.own_data("fit the model again in memory, with this fit as init"))
    source = replace(fit, dataset=design)
    hidden = {name: is_missing(values) for name, values in design.arrays.items()}
    for seed in seeds:
        drawn = simulate(source, Draws(seed=seed), Inputs()).codes
        arrays = {}
        for name, values in design.arrays.items():
            fresh = np.reshape(drawn[name], values.shape)
            arrays[name] = np.where(hidden[name], values, fresh) if hidden[name].any() else fresh
        yield replace(design, arrays=arrays)


@np.errstate(all="ignore")
def refit(fitter: Fitter, params: Arrays, fixed: Arrays, samples: Iterable[Dataset]) -> Bootstrap:
    """Each fit starts from `params`, and takes its labels, signs and turns."""
    found, failed = [], 0
    for sample in samples:
        execution = Execution(fitter, sample)
        problem = execution.fitter.em_problem(execution.prepare(sample), fixed)
        result = run_em(problem, params).unless_interrupted()
        if result.converged:
            found.append(aligned(Invariance(fitter, execution.rows, problem), result, params))
        else:
            failed += 1
    if len(found) < 2:
        raise NoFitError(
            f"{failed} of the {failed + len(found)} bootstrap replicates collapsed or did not converge",
            "use fewer components, or " * has_spare_components(fitter.layout, sample) + "add a prior",
        )
    return Bootstrap({name: np.stack([each[name] for each in found]) for name in params}, failed)
