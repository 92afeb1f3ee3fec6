"""The bootstrap: fit again to data that is drawn from the fit, or where it has no way to draw, resampled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.inputs import Inputs
from symem.errors import DataError, NoFitError, SpecError, SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.occupancy import has_spare_components
from symem.fitting.record import FitRecord, SomeFit
from symem.fitting.seeds import checked_seed
from symem.fitting.symmetries.invariance import Invariance
from symem.inference.alignment import aligned
from symem.inference.derived import report_functions
from symem.inference.intervals import Interval, tail_of
from symem.inference.restriction import as_fitted, least_squares
from symem.inference.sandwich import ROBUST, clusters_of_units
from symem.inference.units import as_units, by_terms, owners_of, require_units, runs, unit_noun, unit_weights
from symem.runtime.arrays import is_sparse
from symem.runtime.em.driver import run_em
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Layout
from symem.simulation.design import without_weights
from symem.simulation.request import Draws, simulate

MOST_REPLICATES = 100_000
IN_MEMORY = "fit the model again in memory, with this fit as init"

Seeds = Iterable[np.random.SeedSequence]


@dataclass(frozen=True, repr=False)
class Bootstrap:
    draws: Arrays  # by parameter and report line, (replicates, *shape), from the replicates that converged
    failed: int  # replicates that collapsed or did not converge
    resampled: str | None = None  # the rows, groups, sequences or clusters, unless the data was simulated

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
    fit.require_likelihood(
        "the bootstrap", "fit the model to draws of fit.simulate(), and compare the estimates"
    )
    seeds = np.random.SeedSequence(checked_seed(seed)).spawn(replicates)
    with running_module():
        draw = _way_to_draw(fit)
        found = refit((own := as_fitted(fit)).model.fitter, own.arrays, own.fixed, draw(fit, seeds))
    draws = found.draws | {
        name: np.where(marks, np.nan, found.draws[name]) for name, marks in fit.uninformed.items()
    }
    for name, function in report_functions(fit.model, fit.sizes).items():
        draws[name] = np.array(
            [function({key: draws[key][at] for key in fit.arrays}) for at in range(found.replicates)]
        )
    units = "clusters" if draw is cluster_resamples else f"{unit_noun(by_terms(fit.model.layout))}s"
    return Bootstrap(draws, found.failed, None if draw is simulations else units)


def _way_to_draw(fit: FitRecord) -> Callable[[FitRecord, Seeds], Iterator[Dataset]]:
    is_clustered = fit.sandwich == "cluster"
    if fit.own_data(IN_MEMORY).clusters is None and is_clustered:
        raise DataError("an updated fit does not know its rows' clusters", "fit all the data with cluster=")
    draw = cluster_resamples if is_clustered else resamples
    reason = "draws from the model would not be robust" if fit.sandwich else why_not_simulated(fit)
    if not reason:
        return simulations
    try:
        next(draw(fit, [np.random.SeedSequence(0)]))
    except SymemError as error:
        raise SymemError(f"{reason}, and {error.cause}", error.remedy) from None
    return draw


def why_not_simulated(fit: FitRecord) -> str | None:
    """Censoring times, for one, have no distribution to draw from."""
    try:
        first, *others = simulations(
            fit, np.random.SeedSequence(0).spawn(1 if fit.model.layout.observed else 8)
        )
    except SpecError as error:
        return error.cause
    varies = (
        not is_sparse(values) and not np.array_equal(values, other.arrays[name], equal_nan=True)
        for other in others
        for name, values in first.arrays.items()
    )
    return None if not others or any(varies) else "nothing gives this data a distribution to draw from"


def why_no_bootstrap(fit: FitRecord) -> str | None:
    try:
        _way_to_draw(fit)
    except SymemError as error:
        return error.cause
    return None


def bootstrapped(fit: SomeFit, replicates: int, seed: int | None) -> SomeFit:
    """With the bootstrap's standard errors."""
    found = bootstrap(fit, replicates, seed)
    note = f"The standard errors are from a {'parametric ' * (not found.resampled)}bootstrap of "
    note += (
        f"{found.replicates:,} replicates{f', which resample the {found.resampled}' * bool(found.resampled)}."
    )
    lost = (
        f"{found.failed:,} of the {replicates:,} bootstrap replicates had no maximum within reach and were "
        "left out, so the standard errors may be too small."
    )
    errors, draws = found.stderr, {name: np.nan_to_num(found.draws[name]) for name in fit.arrays}
    spread = {name: (each - each.mean(0)) / np.sqrt(len(each) - 1) for name, each in draws.items()}
    covariance = Covariance(spread, {name: each[:0] for name, each in spread.items()})
    return replace(
        fit,
        errors={name: errors.pop(name) for name in fit.arrays},
        derived_errors=errors,
        covariance=covariance.compressed().with_undetermined(fit.uninformed),
        notes=[*(each for each in fit.notes if not each.startswith(ROBUST)), note],
        warnings=fit.warnings + [lost] * bool(found.failed),
    )


def _design(fit: FitRecord) -> Dataset:
    return without_weights(fit.model.layout, fit.own_data(IN_MEMORY))


def simulations(fit: FitRecord, seeds: Seeds) -> Iterator[Dataset]:
    """Data like the fit's own, with the same cells missing and the same latents known."""
    source = replace(fit, dataset=(design := _design(fit)))
    hidden = {name: is_missing(values) for name, values in design.arrays.items() if not is_sparse(values)}
    for seed in seeds:
        drawn = simulate(source, Draws(seed=seed), Inputs()).codes
        arrays = {n: drawn.get(n, values).reshape(values.shape) for n, values in design.arrays.items()}
        arrays |= {n: np.where(gaps, design.arrays[n], arrays[n]) for n, gaps in hidden.items() if gaps.any()}
        yield replace(design, arrays=arrays)


def resamples(fit: FitRecord, seeds: Seeds) -> Iterator[Dataset]:
    """The fit's units, drawn with replacement."""
    layout, design = by_terms(fit.model.layout), _design(fit)
    if not layout.term_key:
        require_units(fit.model.fitter, design, "resamples", "use --se")
    units = np.flatnonzero(unit_weights(layout, design))
    if len(units) < 2:
        raise DataError(f"the data has only one {unit_noun(layout)} to resample", "use --se")
    yield from _of_units(layout, design, (np.random.default_rng(s).choice(units, len(units)) for s in seeds))


def cluster_resamples(fit: FitRecord, seeds: Seeds) -> Iterator[Dataset]:
    """Whole clusters, drawn with replacement. Their rows keep their weights."""
    layout, dataset = fit.model.layout, fit.own_data(IN_MEMORY)
    units = np.flatnonzero(unit_weights(layout, dataset))
    clusters = clusters_of_units(fit.model.fitter, dataset)[units]
    units, counts = units[np.argsort(clusters, kind="stable")], np.unique(clusters, return_counts=True)[1]
    draws = (np.random.default_rng(seed).choice(len(counts), len(counts)) for seed in seeds)
    choices = (units[runs((counts.cumsum() - counts)[drawn], counts[drawn])] for drawn in draws)
    yield from _of_units(layout, replace(dataset, clusters=None), choices)


def _of_units(layout: Layout, dataset: Dataset, choices: Iterable[Array]) -> Iterator[Dataset]:
    """Data for each choice of units. A unit that is chosen twice becomes two."""
    owners = owners_of(layout, dataset)
    order, lengths = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts = lengths.cumsum() - lengths
    for chosen in choices:
        yield as_units(layout, dataset, order[runs(starts[chosen], lengths[chosen])], lengths[chosen])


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
            found[-1] = found[-1] | (
                least_squares(execution, found[-1])[0] if fitter.layout.restricted else {}
            )
        else:
            failed += 1
    if len(found) < 2:
        raise NoFitError(
            f"{failed} of the {failed + len(found)} bootstrap replicates collapsed or did not converge",
            "use fewer components, or " * has_spare_components(fitter.layout, sample) + "add a prior",
        )
    return Bootstrap({name: np.stack([each[name] for each in found]) for name in found[0]}, failed)
