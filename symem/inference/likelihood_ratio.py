"""The likelihood-ratio test of one fit against a larger one."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtrc
from tabulate import tabulate

from symem.data.dataset import Dataset
from symem.data.wording import printable
from symem.errors import DataError, NoFitError, SymemError
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.record import FitRecord, approximation_notes
from symem.fitting.search import search
from symem.fitting.seeds import checked_seed
from symem.inference.bootstrap import check_replicates, simulations, why_not_simulated
from symem.inference.columns import columns_of, with_columns
from symem.inference.nesting import Undecided, why_not_chi_squared
from symem.inference.pairing import SAME_DATA, Side, paired
from symem.inference.restriction import as_fitted
from symem.keywords import checked_calls
from symem.runtime.em.driver import run_em
from symem.runtime.layout import Array
from symem.simulation.design import without_weights

SLACK = 0.02  # by which each of two converged fits may fall short of its maximum
NOT_ROBUST = (
    "The fits cannot be tested with robust or clustered errors: χ² and the bootstrap both take the model to "
    "be right, and its units to be independent. Use the larger fit's z and p, or fit.vcov() for a Wald test "
    "of several parameters. If you trust the model, fit both without --robust and --cluster."
)


@checked_calls
@dataclass(frozen=True, repr=False)
class Comparison:
    fits: tuple[FitRecord, FitRecord]  # the smaller first
    statistic: float
    df: int
    p_value: float | None  # None where χ² does not hold, and no bootstrap took its place
    replicates: Array | None = None  # the bootstrap's statistics
    warnings: list[str] = field(default_factory=list)

    @property
    def method(self) -> str | None:
        return None if self.p_value is None else "chi-squared" if self.replicates is None else "bootstrap"

    def to_json(self) -> str:
        document = {key: getattr(self, key) for key in ("statistic", "df", "p_value", "method", "warnings")}
        document["replicates"] = None if self.replicates is None else self.replicates.tolist()
        document["fits"] = [
            {"name": fit.model.name, "n_params": fit.n_params, "loglik": fit.loglik}
            | {"approximation": fit.approximation}
            for fit in self.fits
        ]
        return json.dumps(document, allow_nan=False, indent=2) + "\n"

    def summary(self) -> str:
        rows = [[printable(fit.model.name), fit.n_params, fit.loglik, fit.aic, fit.bic] for fit in self.fits]
        table = tabulate(rows, ["model", "parameters", "log-likelihood", "AIC", "BIC"], floatfmt=".2f")
        source = "χ²" if self.replicates is None else f"a bootstrap of {len(self.replicates):,} replicates"
        verdict = "no p-value" if self.p_value is None else f"p = {self.p_value:.3g}, from {source}"
        degrees = f"{self.df} degree{'s' * (self.df != 1)} of freedom"
        notes = approximation_notes((fit.model.name, fit) for fit in self.fits)
        return "\n".join(
            [f"{table}\n\nLikelihood ratio {self.statistic:.3f} on {degrees}: {verdict}", *notes]
        )

    def __repr__(self) -> str:
        said = (textwrap.fill(f"warning: {printable(each)}", 100) for each in self.warnings)
        return "\n".join([self.summary(), *said])


def likelihood_ratio(
    first: FitRecord, second: FitRecord, replicates: int | None, seed: int | None
) -> Comparison:
    """The fit with fewer free parameters is the null hypothesis, whichever comes first."""
    small, large = fits = (first, second) if first.n_params <= second.n_params else (second, first)
    if replicates is not None:
        check_replicates(replicates)
    for fit in fits:
        fit.require_likelihood(
            "a likelihood-ratio test", "compare the bounds on data that was held out, with score"
        )
    sides = paired(small, large)
    statistic, df = 2 * (large.loglik - small.loglik), large.n_params - small.n_params
    if -2 * SLACK < statistic < 0:
        statistic = 0.0
    found = Comparison(fits, statistic, df, None, warnings=list(_cautions(sides, statistic)))
    if any(fit.sandwich for fit in fits):
        return replace(found, warnings=[NOT_ROBUST, *found.warnings])
    if replicates is not None:
        return _bootstrapped(found, sides, replicates, checked_seed(seed))
    reason: str | None = "the models have equally many parameters, so they are not nested"
    try:
        with running_module():
            reason = why_not_chi_squared(sides) if df else reason
    except Undecided:
        remedy = " Give the data to check it." * (not (small.dataset and large.dataset))
        found.warnings.append(f"The test takes on trust that the larger model holds the smaller.{remedy}")
        reason = None
    if reason or statistic < 0:
        remedy = "Ask for the bootstrap (--bootstrap 199, or bootstrap=199)."
        said = [f"The χ² distribution does not hold here: {reason}. {remedy}"] * bool(reason)
        return replace(found, warnings=said + found.warnings)
    return replace(found, p_value=float(chdtrc(df, statistic)))


def _cautions(sides: tuple[Side, Side], statistic: float) -> Iterator[str]:
    if statistic < 0:
        yield (
            "The larger model fits worse than the smaller. If it holds that one, it has missed its maximum: "
            "fit it again with more restarts."
        )
    for which, side in zip(("smaller", "larger"), sides, strict=True):
        if not side.fit.converged:
            yield f"The fit of the {which} model did not converge, so the statistic may be wrong."
        if any("not identifiable" in each for each in side.fit.warnings):
            yield f"The {which} model is not identifiable, and all its parameters count in df."
        if not side.sums:
            yield f"The {which} model was saved with no record of its data. Give DATA to check it."


def _bootstrapped(found: Comparison, sides: tuple[Side, Side], replicates: int, seed: int) -> Comparison:
    """Both models are fitted to data from the smaller, and searched as widely as for the real data."""
    small, large = sides
    remedy = "give it, as in `symem compare FIT0 FIT1 DATA`, or with data= in Python"
    own, design = (without_weights(side.fit.model.layout, side.fit.own_data(remedy)) for side in sides)
    if reason := why_not_simulated(small.fit):
        raise SymemError(
            f"the bootstrap of a test draws data from the smaller model, and {reason}", "compare AIC or BIC"
        )
    explained = {title.removeprefix("a factor in ") for title in small.coverage.columns}

    def outcomes(dataset: Dataset, side: Side) -> dict[str, Array]:
        return {title: each for title, each in columns_of(dataset, side.titles).items() if title in explained}

    theirs = outcomes(design, large)
    for title, column in outcomes(own, small).items():
        if column.shape != theirs[title].shape or not np.allclose(column, theirs[title], equal_nan=True):
            raise DataError(f"the fits have the rows of {title} in different orders", SAME_DATA)
    statistics = []
    with running_module():
        for number, sample in enumerate(
            simulations(small.fit, np.random.SeedSequence(seed).spawn(replicates))
        ):
            other = with_columns(design, large.titles, outcomes(sample, small))
            statistics.append(2 * (_maximum(large.fit, other, number) - _maximum(small.fit, sample, number)))
    kept = np.array([each for each in statistics if np.isfinite(each)])
    if len(kept) < 2:
        raise NoFitError("the bootstrap's replicates have no maximum", "use fewer components, or add a prior")
    if found.df and found.statistic >= 0:
        kept = kept.clip(0)
    lost = f"{replicates - len(kept):,} of the {replicates:,} replicates had no maximum, and were left out."
    return replace(
        found,
        p_value=float((1 + np.sum(kept >= found.statistic - 1e-6)) / (len(kept) + 1)),
        replicates=kept,
        warnings=found.warnings + [lost] * (len(kept) < replicates),
    )


def _maximum(fit: FitRecord, dataset: Dataset, seed: int) -> float:
    """The log-likelihood, or NaN. Where nothing suggests several maxima, one climb serves."""
    fit = as_fitted(fit)
    execution, layout = Execution(fit.model.fitter, dataset), fit.model.layout
    has_states = any(
        each.domain.finite and fit.sizes.get(str(each.domain.size)) != 1
        for each in layout.of_role("latent").values()
    )
    if not (has_states or layout.locations or fit.starts_at_best < fit.starts):
        problem = execution.fitter.em_problem(execution.prepare(dataset), fit.fixed)
        result = run_em(problem, fit.arrays).unless_interrupted()
        return np.nan if result.outcome in ("collapsed", "invalid") else float(result.loglik)
    options = Options(fixed=fit.fixed, restarts=fit.starts if fit.starts > 1 else None, seed=seed)
    try:
        return float(
            search(execution.fitter, dataset, options, execution.prepare).result.unless_interrupted().loglik
        )
    except NoFitError:
        return np.nan
