"""Multiple imputation: parameters are drawn about the estimates, and then all the gaps jointly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.inputs import Inputs
from symem.errors import SymemError, check_count
from symem.fitting.covariance import Covariance, directions, slope
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.fitting.structure import as_columns, count_rows, plain_blocks
from symem.inference.units import as_units, owners_of, require_units
from symem.prediction.annotation import input_frame, titled_cells
from symem.prediction.conditionals import Conditional, Logliks, known_labels, pick, seen_values
from symem.prediction.dependence import Steps, in_own_order, is_gaussian, positions
from symem.prediction.plain import is_plain, of_cells
from symem.prediction.posteriors import Posteriors
from symem.prediction.residuals import require_cells, unit_logliks
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Arrays, Layout
from symem.runtime.optimize.chart import Chart
from symem.simulation.draws import random_value
from symem.simulation.request import Draws, simulate

MOST_IMPUTATIONS, MOST_TRIES = 10_000, 100
MOST_ROWS = 5_000_000  # of the units, each as often as it has gaps
LONGEST_STEP = 5.0  # a standard error, in a logarithm or log odds


def impute(
    fit: FitRecord,
    past: Posteriors,
    covariance: Callable[[], Covariance],
    count: int,
    rng: np.random.Generator,
) -> list[pd.DataFrame]:
    check_count("m", count, MOST_IMPUTATIONS)
    layout, dataset, (rng,) = past.model.layout, past.dataset, rng.spawn(1)  # as for residuals
    dense = (name for name in layout.of_role("data") if not is_sparse(dataset.arrays[name]))
    names = [name for name in dense if is_missing(dataset.arrays[name]).any()]
    for name in (name for name in names if dataset.row_axes.get(name) != 0):
        raise SymemError(
            f"the gaps of {name} do not belong to rows, so no table can hold them", "use fit.posterior"
        )
    past.check_possible()
    table, own = input_frame(past), in_own_order(past)
    if not names:
        return [table.copy() for _ in range(count)]
    known = covariance()
    fill: Callable[[Posteriors, list[str], np.random.Generator], Arrays]
    with running_module():
        if layout.whole and all(is_plain(own, name) for name in names):
            fill = _by_cells
        elif own.dataset.weights is None and is_gaussian(own):
            fill = partial(_by_simulation, fit)
        else:
            fill = partial(_by_steps, steps) if (steps := Steps.of(own)) else _by_units
        drawn = _parameter_draws(fit, own, known, rng)
        return [
            _filled(table, past, fill(replace(own, params=next(drawn)), names, rng), names)
            for _ in range(count)
        ]


def _parameter_draws(
    fit: FitRecord, past: Posteriors, covariance: Covariance, rng: np.random.Generator
) -> Iterator[Arrays]:
    """Normal in logarithms and log odds. What has no standard error stays at its estimate."""
    if not len(covariance.root) and fit.n_params:
        raise SymemError(
            "imputations need the standard errors, and this fit has none", "see the warning of fit.stderr"
        )
    problem = past.model.fitter.em_problem(plain_blocks(past.model.fitter, past.dataset), fit.fixed)
    chart = Chart(problem.domains, fit.arrays, problem.fixed)
    root = np.nan_to_num([slope(chart.flatten, fit.arrays, each) for each in directions(covariance.known)])
    root = root.reshape(len(covariance.root), chart.size)
    root *= np.where(chart.real, 1.0, np.minimum(1.0, LONGEST_STEP / np.linalg.norm(root, axis=0)))
    while True:
        tries = (
            chart.restore(chart.flatten(fit.arrays) + rng.standard_normal(len(root)) @ root)
            for _ in range(MOST_TRIES)
        )
        yield next(
            (each for each in tries if problem.is_feasible(each) and np.isfinite(past.at(each).loglik)),
            fit.arrays,
        )


def _by_simulation(fit: FitRecord, past: Posteriors, names: list[str], rng: np.random.Generator) -> Arrays:
    """Where all is Gaussian, the error of the posterior mean has the same law in simulated data."""
    real = past.dataset.arrays
    drawn = simulate(replace(fit, dataset=past.dataset), Draws(past.params, seed=rng), Inputs()).codes
    drawn = {name: np.reshape(drawn[name], each.shape) for name, each in real.items()}
    copy = past.given({name: np.where(is_missing(each), each, drawn[name]) for name, each in real.items()})
    return {name: past.imputed["means"][name] + drawn[name] - copy.imputed["means"][name] for name in names}


def _by_cells(past: Posteriors, names: list[str], rng: np.random.Generator) -> Arrays:
    drawn = {name: of_cells(past, name, random_value, rng) for name in names}
    codes = (name for name in names if past.dataset.arrays[name].dtype.kind == "i")
    return drawn | {name: np.nan_to_num(drawn[name], nan=-1).astype(int) for name in codes}


def _by_steps(steps: Steps, past: Posteriors, names: list[str], rng: np.random.Generator) -> Arrays:
    """Given the path of the chain, the rows are independent."""
    steps, path = replace(steps, past=past), None
    if steps.state:
        path = _path(past, steps.state, rng)
        past = past.given({steps.state: path})
    dataset = past.dataset
    for name in names:
        for rows, cells in _rounds(dataset, name, np.arange(count_rows(dataset))):
            dataset = _with_draws(
                steps.model.layout,
                past,
                dataset,
                name,
                rows,
                cells,
                partial(steps.logliks, path=path, rows=rows),
                rng,
            )
    return dataset.arrays


def _path(past: Posteriors, state: str, rng: np.random.Generator) -> Array:
    """Known states cut a chain into independent stretches, so each pass draws the middle of every one."""
    steps = positions(past.dataset)
    path = known_labels(past.dataset, state)
    for power in range(int(steps.max() + 1).bit_length())[::-1]:
        rows = np.flatnonzero(((steps + 1) % 2**power == 0) & (path < 0))
        path[rows] = pick(past.given({state: path}).smoothed["probabilities"][state][rows].T, rng)
    return path


def _by_units(past: Posteriors, names: list[str], rng: np.random.Generator) -> Arrays:
    """One cell of each unit at a time, given those that were drawn before it."""
    layout, dataset = past.model.layout, past.dataset
    require_units(
        past.model.fitter,
        dataset,
        "imputations in a model that is not Gaussian",
        "use the means of fit.annotate()",
    )
    owners = owners_of(layout, dataset)
    order, totals = np.argsort(owners, kind="stable"), np.bincount(owners)
    for name in names:
        rounds = _rounds(dataset, name, owners)
        if (work := sum(totals[owners[rows]].sum() for rows, _ in rounds)) > MOST_ROWS:
            cause = (
                f"each gap here takes passes over its unit: {work:,} rows, past the limit of {MOST_ROWS:,}"
            )
            raise SymemError(cause, "pass a part of the data at a time")
        for rows, cells in rounds:
            taken = order[np.isin(owners[order], owners[rows])]
            part = as_units(layout, dataset, taken, totals[owners[rows]])
            places = np.flatnonzero(np.isin(taken, rows))
            if part.weights is not None:
                part.weights[places] = 1
            part = _with_draws(layout, past, part, name, places, cells, partial(unit_logliks, past), rng)
            array = dataset.arrays[name].copy()
            array[rows] = part.arrays[name][places]
            dataset = replace(dataset, arrays=dataset.arrays | {name: array})
    return dataset.arrays


def _rounds(dataset: Dataset, name: str, owners: Array) -> list[tuple[Array, Array]]:
    """The rows and the cells of each unit's first gap, then of its second, and so on, in the units' order."""
    rows, cells = np.nonzero(is_missing(as_columns(dataset.arrays[name])))
    order = np.argsort(owners[rows], kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(owners[rows[order]], owners[rows[order]])
    return [(rows[order[ranks == rank]], cells[order[ranks == rank]]) for rank in range(ranks.max() + 1)]


def _with_draws(
    layout: Layout,
    past: Posteriors,
    dataset: Dataset,
    name: str,
    rows: Array,
    cells: Array,
    logliks: Logliks,
    rng: np.random.Generator,
) -> Dataset:
    values = as_columns(past.dataset.arrays[name])
    require_cells(layout, name, values, "imputations")
    conditional = Conditional(layout, name, dataset, rows, cells, logliks, seen_values(layout, name, values))
    return conditional.having(conditional.draws(rng))


def _filled(table: pd.DataFrame, past: Posteriors, arrays: Arrays, names: list[str]) -> pd.DataFrame:
    table, dataset = table.copy(), past.dataset
    for name in names:
        old, new = (past.in_input_order(each[name]) for each in (dataset.arrays, arrays))
        domain, cells = (
            past.model.layout.variables[name].domain,
            np.stack([old, np.where(is_missing(old), new, old)], -1),
        )
        for title, both in titled_cells(name, dataset.columns.get(name, ()), cells, trailing=1):
            if is_missing(both[:, 0]).any():
                table[title] = _column(past, name, table[title], *both.T) if domain.discrete else both[:, 1]
    return table


def _column(past: Posteriors, name: str, column: pd.Series, old: Array, values: Array) -> Any:
    """Whole numbers or labels. Labels keep the column's type, if it has each of them somewhere."""
    gaps, (codes, rows) = is_missing(values), np.unique(old, return_index=True)
    is_text = (
        pd.api.types.is_string_dtype(column)
        and pd.to_numeric(column[~is_missing(old)], "coerce").notna().all()
    )
    if (
        not (is_text or gaps.any())
        and past.model.layout.variables[name].domain.finite
        and np.isin(values, codes).all()
    ):
        return column.array.take(
            np.where(is_missing(old), rows[np.searchsorted(codes, values)], np.arange(len(old)))
        )
    labels = past.labelled(name, np.where(gaps, 0, values).astype(np.int64))
    return pd.Series(labels).mask(gaps).to_numpy()
