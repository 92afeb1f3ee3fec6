"""A fit taken further by new rows. Earlier rows are kept while they are few, and then their statistics."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError, SymemError
from symem.fitting.blending import Blender, Memory, added, numbered, why_not_in_batches, without_batches
from symem.fitting.execution import Execution
from symem.fitting.factor_search import searcher_for
from symem.fitting.online import ENOUGH, SOFTENING
from symem.fitting.options import Options
from symem.fitting.record import FitRecord, SomeFit
from symem.fitting.sample import glance, stacked
from symem.fitting.search import search
from symem.fitting.starts import SHARES
from symem.fitting.structure import count_rows, plain_blocks, row_weights, size_of
from symem.runtime.domains.kinds import space_of
from symem.runtime.em.driver import Result, run_em
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays, Layout
from symem.runtime.mean_field import MeanFieldFitter, moments_in
from symem.runtime.optimize.chart import impose_fixed

MOST_KEPT_ROWS, MOST_KEPT_CELLS = 20_000, 2_000_000
SURPRISE = 1.0  # by which a new row's log-likelihood falls short of an earlier one's, on average
BY_STATISTICS = "Earlier rows entered an update by their statistics, so the {} is a little too low for them."


def updated(fit: SomeFit, new: Dataset) -> SomeFit:
    if fit.restricted:
        raise SymemError("a REML fit cannot be updated", "fit all the data, with this fit as init")
    if reason := why_not_in_batches(fit.model.layout):
        raise SymemError(
            f"this fit cannot be updated, because {reason}", "fit all the data, with this fit as init"
        )
    memory = None if fit.dataset and _is_small(fit.dataset) else memory_of(fit)
    if memory:
        rows = new
    elif fit.dataset:
        rows = _joined(fit.model.layout, fit.dataset, new)
    else:
        cause = "this saved or streamed fit holds neither its rows nor statistics that stand for them"
        raise DataError(cause, "make the fit with a batch size, or fit all the data with this fit as init")
    weight, n_rows = fit.weight + float(row_weights(new).sum()), fit.n_rows + count_rows(new)
    with np.errstate(all="ignore"):
        result, later = _climbed(fit, rows, memory)
    has_doubled = n_rows.bit_length() > fit.n_rows.bit_length()
    is_surprised = result.history[0] < fit.history[-1] * weight / fit.weight - SURPRISE * (
        weight - fit.weight
    )
    if not memory and (
        result.outcome == "collapsed" or (fit.n_rows < MOST_KEPT_ROWS and (has_doubled or is_surprised))
    ):
        other = _afresh(fit, rows)  # the first rows may have misled the fit
        result = other if result.outcome == "collapsed" or other.objective > result.objective + 1 else result
    if result.outcome == "collapsed":
        raise DataError("with the new rows, a component collapses", "fit all the data afresh")
    return replace(
        fit,
        arrays={name: result.params[name] for name in fit.arrays},
        factors=moments_in(result.params),
        loglik=float(result.loglik),
        history=list(result.history),
        n_passes=result.n_passes,
        stop_reason=result.outcome,
        n_rows=n_rows,
        weight=weight,
        warnings=[*new.notes, *["The update did not converge."] * (not result.converged)],
        notes=list(dict.fromkeys([*fit.notes, *[BY_STATISTICS.format(fit.loglik_name)] * bool(memory)])),
        schema=fit.schema if memory else replace(fit.schema, sizes=rows.sizes, labels=rows.labels),
        dataset=None if memory else rows,
        memory=later,
        is_online=True,
        errors=None,
        covariance=None,
        derived_errors=None,
        unseen=None,
        sample=None,
        iterates=[],
        uninformed={},
        saved_sums={},
    )


@np.errstate(all="ignore")
def memory_of(fit: FitRecord) -> Memory | None:
    """None if the M-step needs the rows themselves."""
    if fit.dataset is None:
        return fit.memory
    blender, params = _blender(fit, fit.dataset, None)
    return blender.remembered(fit.dataset, params, None, {}) if _adds(blender, fit.dataset, params) else None


@np.errstate(all="ignore")
def memory_of_parts(fit: FitRecord, execution: Execution) -> Memory | None:
    sample = execution.dataset
    blender, params = _blender(fit, sample, None)
    if not _adds(blender, sample, params):
        return None
    centres = blender.blocks(sample, blender.settled(sample, params)).centres
    parts = list(execution.each_part(partial(_remembered, blender.code, params, centres)))
    return replace(parts[0], sums=added(parts), offset=sum(part.offset for part in parts))


def _remembered(
    code: str | None, params: Arrays, centres: Arrays, fitter: Fitter, dataset: Dataset
) -> Memory:
    return Blender(fitter, code, params, centres).remembered(dataset, params, None, {})


def _adds(blender: Blender, dataset: Dataset, params: Arrays) -> bool:
    layout = blender.fitter.layout
    if why_not_in_batches(layout):
        return False
    few = glance(layout, dataset, 100)
    return bool(blender.code) or blender.summing.about(blender.blocks(few, {}), params, params)[0].adds


def _joined(layout: Layout, old: Dataset, new: Dataset) -> Dataset:
    """Groups are numbered afresh, since two batches may use one label."""
    rows = stacked(layout, [old, new])
    if layout.group not in rows.labels:
        return rows
    numbers = tuple(map(str, range(size_of(layout.group_axis, rows))))
    return replace(rows, labels=rows.labels | {str(layout.group): numbers})


def _afresh(fit: FitRecord, rows: Dataset) -> Result:
    execution, options = Execution(fit.model.fitter, rows), Options(fixed=fit.fixed)
    return search(execution.fitter, rows, options, execution.prepare, searcher=searcher_for(fit.model)).result


def _is_small(dataset: Dataset) -> bool:
    cells = sum(array.size for array in dataset.arrays.values())
    return count_rows(dataset) < MOST_KEPT_ROWS and cells < MOST_KEPT_CELLS


def _blender(fit: FitRecord, rows: Dataset, memory: Memory | None) -> tuple[Blender, Arrays]:
    fitter, params = fit.model.fitter.suited_to(rows.arrays), fit.arrays
    if isinstance(fitter, MeanFieldFitter):
        params = params | fitter.carried(fit.factors)
    about = (memory.origin, memory.centres) if memory else (params,)
    return Blender(fitter, fit.model.summing_code, *about), params


def _climbed(fit: FitRecord, rows: Dataset, memory: Memory | None) -> tuple[Result, Memory | None]:
    blender, params = _blender(fit, rows, memory)
    fitter, summing = blender.fitter, blender.summing
    problem = fitter.em_problem(plain_blocks(fitter, rows), fit.fixed)
    for zeros in ([], [each.param for each in fitter.layout.answers], list(fit.arrays)):
        start = params | _softened(fit, zeros, problem.fixed)
        own = blender.settled(rows, start)
        if memory or isinstance(fitter, MeanFieldFitter):
            data, start = blender.blocks(rows, own), start | numbered([own])
            blender = replace(blender, centres=data.centres)
            _check_names(memory, blender.batch(rows, without_batches(start), own).sums)
            problem = blender.problem(data, blender.in_memory(rows), start, fit.fixed, memory)
            problem = replace(problem, weight=data.weight + fit.weight * bool(memory))
        tol = ENOUGH * float(row_weights(rows).sum()) / problem.weight if memory else None
        if (result := run_em(problem, start, tol=tol).unless_interrupted()).outcome != "invalid":
            break
    if result.outcome == "invalid":
        raise DataError("the new rows are impossible under the fit", "fit all the data afresh")
    params, own = without_batches(result.params), {name: result.params[f"{name} @0"] for name in own}
    later = memory and blender.remembered(rows, params, memory, own)
    if isinstance(summing, MeanFieldFitter):
        learnt = summing.learnt(problem.e_step(result.params)[0], result.params, problem.weight)
        params |= without_batches(learnt) | ({} if memory else own)
    return replace(result, params=params), later


def _check_names(memory: Memory | None, sums: Arrays) -> None:
    if memory and {name: np.shape(v) for name, v in sums.items()} != {
        n: v.shape for n, v in memory.sums.items()
    }:
        cause = "the statistics in this saved fit are not those that this version of symem takes"
        raise SymemError(cause, "fit the data again, with this fit as init")


def _softened(fit: FitRecord, zeros: list[str], fixed: Arrays) -> Arrays:
    """Probabilities a little off 0 and 1. A zero may be structural, so only those of `zeros` are lifted."""
    domains = {name: param.domain for name, param in fit.model.layout.of_role("param").items()}
    params, share = dict(fit.arrays), SOFTENING / (1 + fit.weight)
    for name, value in fit.arrays.items():
        if domains[name].kind in SHARES:
            soft = (1 - share) * value + share * space_of(domains[name]).neutral(value.shape, 0.0, 1.0)
            soft = soft if name in zeros else np.where((value == 0) | (value == 1), value, soft)
            params[name] = soft / soft.sum(-1, keepdims=True) if domains[name].trailing_axes else soft
    return impose_fixed(domains, params, fixed)
