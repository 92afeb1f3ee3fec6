"""Why no start gave a fit: an impossible row, a prior with no mode, or a collapse."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import groups_of_rows, is_missing
from symem.data.wording import element
from symem.errors import DataError, NoFitError, SymemError
from symem.fitting.features import numeric_cells, standardised
from symem.fitting.occupancy import has_spare_components
from symem.fitting.options import Options
from symem.fitting.priors import Collapse, WeakPrior, largest_outcome
from symem.fitting.race import Runner
from symem.fitting.sample import draw_sample
from symem.fitting.starts import Starts
from symem.fitting.strays import Excerpt, StrayArgument, excerpt_of, first_infeasible_row
from symem.fitting.structure import (
    EachPart,
    as_columns,
    count_rows,
    plain_blocks,
    row_weights,
    sequence_lengths,
    size_of,
)
from symem.runtime.domains.covariance import singular_to_rounding
from symem.runtime.em.driver import Problem
from symem.runtime.fitter import Fitter
from symem.runtime.layout import IMPOSSIBLE, Array, Arrays, Domain, Layout, Variable
from symem.runtime.optimize.chart import free_mask

SCALES = ("positive", "nonnegative", "covariance")
SAMPLE_ROWS = 10_000
FAR_FROM_USUAL = 4.0  # in the logarithm of a scale
LARGEST_POSITIVE = 1e150


def refuse_overflow(fitter: Fitter, params: Arrays, fixed: Arrays) -> None:
    """Newton's method stops where a curvature underflows, which would pass for a maximum."""
    for name, param in fitter.layout.of_role("param").items():
        is_free = param.domain.kind == "positive" and name not in fixed
        if fitter.methods.newton and is_free and np.max(params[name], initial=0) > LARGEST_POSITIVE:
            raise NoFitError(
                f"{name} has grown to {np.max(params[name]):.0e}, past the limit of {LARGEST_POSITIVE:.0e}",
                "centre or rescale the covariates that it makes up for, or fit its logarithm",
            )


def explain_failure(
    fitter: Fitter,
    dataset: Dataset,
    options: Options,
    problem: Problem,
    runners: list[Runner],
    each_part: EachPart,
) -> SymemError:
    layout, rng = fitter.layout, np.random.default_rng(0)
    sample = draw_sample(layout, dataset, SAMPLE_ROWS, rng)
    typical = Starts(fitter, sample, Options(), rng).pooled
    collapsed = [runner for runner in runners if runner.result.outcome == "collapsed"]
    if not collapsed:
        return _impossible_start(each_part, options, problem, runners[0].result.params, typical)
    result = collapsed[0].result
    last = result.refused or result.params
    typical = {name: np.resize(value, np.shape(last[name])) for name, value in typical.items()}  # to all rows
    subject = "the fit" if len(runners) == 1 else f"each of the {len(runners)} starts"
    if problem.log_prior(last) > -IMPOSSIBLE:
        return _unbounded_prior(layout, subject, last)
    culprit, prior = _runaway(layout, last, typical, problem.fixed), None
    is_joint = bool(culprit and culprit.param.domain.kind == "covariance")
    is_joint |= any(not latent.domain.finite for latent in layout.of_role("latent").values())
    causes, remedy = _degenerate_columns(layout, dataset, is_joint)
    if result.reason and not causes:
        return NoFitError(f"{subject} collapsed. {result.reason}")
    remedies = [remedy] if causes else []
    if options.init and layout.of_role("latent") and not causes:
        remedies.append("start elsewhere (or leave out --init)")
    if has_spare_components(layout, dataset) and not causes:
        remedies.append("use fewer components")
    if culprit and (causes or culprit.distance > FAR_FROM_USUAL):
        _, param, index, shrinks = culprit
        # On degenerate columns the pooled fit has run off too.
        is_rounding = np.all(last[param.name][index] < (1e-8 * largest_outcome(layout, sample)) ** 2)
        shrinks |= bool(causes and is_rounding)
        usual = np.minimum(typical[param.name], 100 if causes and not shrinks else np.inf)
        causes.insert(0, _describe(param, index, shrinks))
        prior = WeakPrior.of(layout, sample, param, usual, shrinks)
        change = (
            f"replace the prior of {param.name} by"
            if param.name in layout.with_prior
            else "add a prior to the spec"
        )
        remedies.append("\n".join([f"{change}:", *prior.lines()]))
    else:
        remedies.append("put a prior on the parameters")
    error = Collapse(
        f"{subject} collapsed, and the objective is unbounded" + "".join(f"; {cause}" for cause in causes),
        ", or ".join(remedies),
    )
    error.prior = None if prior and prior.param.name in layout.with_prior else prior
    return error


def _unbounded_prior(layout: Layout, subject: str, params: Arrays) -> NoFitError:
    if edge := _on_an_edge(layout, params, layout.with_prior):
        return NoFitError(
            f"{subject} collapsed: the prior makes the objective unbounded, because its density is "
            f"infinite where {edge} reaches the edge of its domain",
            "use a prior that has a mode: one whose shape or concentration is at least 1",
        )
    source = "a `factor` line" if layout.penalised else "the prior"
    return NoFitError(
        f"{subject} collapsed: {source} makes the objective unbounded, because it grows without limit in "
        + " or ".join(layout.penalised or layout.with_prior),
        "write one that has a maximum, and check its sign",
    )


def _missing_at_a_start(layout: Layout, dataset: Dataset) -> str | None:
    """The first cell of an autoregression has no distribution, so a gap there cannot be integrated out."""
    for name, first in layout.conditioned.items():
        cells = as_columns(dataset.arrays[name])
        missing = is_missing(cells).any(axis=1)
        lengths = sequence_lengths(dataset)
        position = np.arange(len(cells)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        if (lost := missing & (position < size_of(first, dataset))).any():
            return f"{name} is missing in {dataset.place(int(lost.argmax()))}"
    return None


def _impossible_start(
    each_part: EachPart, options: Options, problem: Problem, params: Arrays, typical: Arrays
) -> SymemError:
    """The given values are to blame, unless the same rows are impossible under `typical` ones."""

    def impossible(params: Arrays) -> list[Impossible]:
        return [found for found in each_part(partial(_impossible_units, params)) if found.units]

    def summary(found: list[Impossible]) -> list[Impossible]:
        return [each._replace(excerpt=None) for each in found[:1]]

    given = {flag: values for flag, values in (("--init", options.init), ("--fix", options.fixed)) if values}
    flags, bad = " and ".join(given), impossible(params)
    if not bad and not problem.log_prior(params) > IMPOSSIBLE:
        if not given:
            return SymemError(
                "the prior rules out every start", "check the prior, and the spec's fix lines against it"
            )
        return SymemError(
            f"the prior rules out the values of {flags}", "give values at which its density is above 0"
        )
    under, remedy = "the spec", "correct the data, or change the spec so that it allows these values"
    if given and summary(impossible(typical)) != summary(bad):
        under, remedy = f"the values of {flags}", "give other values there"
        if any(_has_zero(problem.domains[name], each[name]) for each in given.values() for name in each):
            remedy += "; a probability of zero stays zero"
    if not bad or not bad[0].place:
        return DataError(f"the data has no likelihood under {under}", remedy)
    first, count = bad[0], sum(part.units for part in bad)
    if first.lost:
        return DataError(
            first.lost, "the model only conditions on it: fill it in, or start the sequence later"
        )
    others = f" (and so {'is' if count == 2 else 'are'} {count - 1} more)" if count > 1 else ""
    why = "an argument of a distribution leaves its domain" if first.is_invalid else "its probability is 0"
    cause = f"{first.place} is impossible under {under}{others}: {why}"
    if not first.is_invalid:
        return DataError(cause, remedy)
    error = StrayArgument(cause, remedy)
    error.excerpt = first.excerpt
    return error


def _has_zero(domain: Domain, values: Array) -> bool:
    return domain.kind in ("simplex", "probability") and bool(np.any(values == 0))


class Impossible(NamedTuple):
    """The rows, groups or sequences of one part of the data that have no likelihood."""

    units: int
    place: str = ""  # of the first, if the data has rows
    is_invalid: bool = False  # its likelihood is NaN, not 0
    lost: str | None = None  # a missing cell that the model conditions on
    excerpt: Excerpt | None = None


def _impossible_units(params: Arrays, fitter: Fitter, dataset: Dataset) -> Impossible:
    found = fitter.posteriors(plain_blocks(fitter, dataset), params)
    loglik = np.atleast_1d(found["loglik"])
    counted = row_weights(dataset) > 0 if found["units"] == "rows" and count_rows(dataset) else True
    bad = np.flatnonzero(~(loglik > IMPOSSIBLE) & counted)
    if not len(bad) and (row := first_infeasible_row(fitter, dataset, params)) is not None:
        return Impossible(1, dataset.place(row), True, excerpt=excerpt_of(fitter, dataset, params, row))
    if not (len(bad) and count_rows(dataset)):
        return Impossible(len(bad))
    place = _place_of(fitter, dataset, params, found["units"], int(bad[0]))
    lost = _missing_at_a_start(fitter.layout, dataset)
    excerpt = excerpt_of(fitter, dataset, params, int(bad[0])) if found["units"] == "rows" else None
    return Impossible(len(bad), place, bool(np.isnan(loglik[bad[0]])), lost, excerpt)


def _place_of(fitter: Fitter, dataset: Dataset, params: Arrays, units: str, unit: int) -> str:
    if units == "data":
        return "the data as a whole"
    if units == "groups":
        *_, owners = groups_of_rows(fitter.layout, dataset.arrays).values()
        return f"the group of {dataset.place(int(np.argmax(owners == unit)))}"
    if units != "sequences":
        return dataset.place(unit)
    lengths = sequence_lengths(dataset)
    first, possible, impossible = int(lengths[:unit].sum()), 0, int(lengths[unit])
    while impossible - possible > 1 and not fitter.layout.whole:
        middle = (possible + impossible) // 2
        head = plain_blocks(fitter, dataset.take(first + np.arange(middle)))
        possible, impossible = (
            (middle, impossible) if fitter.e_step(head, params)[1] > IMPOSSIBLE else (possible, middle)
        )
    return f"the sequence up to {dataset.place(first + impossible - 1)}"


def _on_an_edge(layout: Layout, params: Arrays, names: Iterable[str]) -> str | None:
    for name in names:
        value, kind = np.asarray(params[name]), layout.variables[name].domain.kind
        edge = (np.abs(value) < 1e-100) | ((value == 1) & (kind == "probability"))
        if kind not in ("real", "ordered", "covariance", "correlation", "orthogonal") and edge.any():
            return element(name, tuple(np.argwhere(edge)[0]))
    return None


class Runaway(NamedTuple):
    distance: float  # from the data's own scale, as the logarithm of their ratio
    param: Variable
    place: tuple[int, ...]
    shrinks: bool


def _runaway(layout: Layout, params: Arrays, typical: Arrays, fixed: Arrays) -> Runaway | None:
    """The free scale that is farthest from the data's own."""
    found = []
    for name, param in layout.of_role("param").items():
        if param.domain.kind not in SCALES or not np.size(params[name]):
            continue
        value, usual = np.asarray(params[name]), typical[name]
        if param.domain.kind == "covariance":
            ratios = np.diagonal(value / usual, axis1=-2, axis2=-1).min(axis=-1)
            logs = np.where(singular_to_rounding(value), -np.inf, np.log(ratios))
        else:
            logs = np.log(value / usual)
        free = free_mask(value.shape, fixed.get(name)).reshape(*logs.shape, -1).any(axis=-1)
        logs = np.nan_to_num(logs, nan=-100) * free
        index = np.unravel_index(np.argmax(np.abs(logs)), logs.shape)
        found.append(Runaway(abs(logs[index]), param, tuple(map(int, index)), bool(logs[index] < 0)))
    return max(found, key=lambda entry: entry.distance, default=None)


def _describe(param: Variable, index: tuple[int, ...], shrinks: bool) -> str:
    fate = "becomes singular" if param.domain.kind == "covariance" else "shrinks to 0"
    return f"{element(param.name, index)} {fate if shrinks else 'grows without limit'}"


def _degenerate_columns(layout: Layout, dataset: Dataset, is_joint: bool) -> tuple[list[str], str]:
    """Measured columns that are constant, or that others give exactly, and the remedy.

    One outcome can explain another only if the model `is_joint`, through a covariance or a continuous latent.
    """
    names: list[str] = []
    parts: list[Array] = []
    measured: list[bool] = []
    for name in dataset.row_axes:
        variable = layout.variables[name]
        if variable.role == "data" and variable.domain.kind != "category":
            parts.append(numeric_cells(dataset, name))
            width, columns = parts[-1].shape[1], dataset.columns.get(name, ())
            unnamed = [name] if len(variable.shape) == 1 else [f"{name}[:, {cell}]" for cell in range(width)]
            names += columns if len(columns) == width else unnamed
            measured += [name in layout.observed and not variable.domain.discrete] * width
    if not any(measured):
        return [], ""
    cells, is_outcome = np.hstack(parts), np.array(measured)
    if len(cells) == 1:
        return ["the data has only one row"], "add rows"
    constant = ~standardised(cells).any(axis=0)
    causes = [f"column {names[column]} is constant" for column in np.flatnonzero(constant & is_outcome)[:5]]
    remedy = (
        "leave such columns out"
        if (is_outcome & ~constant).any()
        else "check which column is taken (--column)"
    )
    complete = standardised(cells[~np.isnan(cells).any(axis=1)])
    covariates, outcomes = (np.flatnonzero(~constant & (is_outcome == role)) for role in (False, True))
    for own in [outcomes] if is_joint else outcomes[:, None] if len(covariates) else ():
        chosen = np.append(covariates, own)
        if len(complete) <= len(chosen):
            cause = f"{len(complete)} complete rows are too few for {len(chosen)} columns"
            return [*causes, cause], "add rows, or use fewer columns"
        factor = np.linalg.qr(complete[:, chosen], mode="r") / np.sqrt(len(complete))
        for place in np.flatnonzero((np.abs(np.diag(factor)) < 1e-6) & is_outcome[chosen])[:1]:
            weights = np.linalg.lstsq(factor[:, :place], factor[:, place], rcond=1e-9)[0]
            sources = ", ".join(names[column] for column in chosen[:place][np.abs(weights) > 1e-6])
            cause = f"column {names[chosen[place]]} is an exact linear function of {sources}"
            return [*causes, cause], "leave such columns out" if len(
                outcomes
            ) > 1 else "leave out a covariate that gives it"
    return causes, remedy
