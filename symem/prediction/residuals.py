"""Quantile residuals: where each value lies in its distribution, given what comes before it in its unit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.wording import choices
from symem.errors import SpecError, SymemError
from symem.fitting.execution import for_one_pass
from symem.fitting.failures import running_module
from symem.fitting.structure import as_columns, count_rows
from symem.inference.units import as_units, owners_of, require_units, runs
from symem.prediction.censoring import Censoring, censoring_of
from symem.prediction.conditionals import Conditional, Logliks, seen_values
from symem.prediction.dependence import Steps, in_own_order, is_gaussian, positions
from symem.prediction.extension import batches
from symem.prediction.plain import cell_residual, is_plain, of_cells
from symem.prediction.posteriors import Moments, Posteriors, all_missing
from symem.runtime.layout import Array, Layout
from symem.simulation.simulator import simulator_of

# Of the copies that hold each row with those before it.
USUAL_ROWS, MOST_ROWS = 1_000_000, 2_000_000
FEWEST_EARLIER_ROWS, LONGEST_PERIOD = 20, 200
CELLS_AT_ONCE, STEPS_AT_ONCE = 20_000, 100_000

Batch = tuple[Dataset, Array, Array, Logliks]  # data, some rows of it, and the real rows that those stand for


def outcomes_of(past: Posteriors) -> list[str]:
    """The data with rows that has a distribution, or that `observe` ties to the latents."""
    layout = past.model.layout
    names = list(layout.observed)
    if not names:
        try:
            names = [name for name in layout.of_role("data") if name not in simulator_of(past.model).needed]
        except SpecError:  # censoring, which the spec gives no distribution
            return []
    return [name for name in names if past.dataset.row_axes.get(name) == 0]


def with_residuals(past: Posteriors) -> tuple[list[str], Censoring | None]:
    """The outcomes, and then the first bound of a censored latent, which stands for them all."""
    names = outcomes_of(past)
    is_bounded = past.model.layout.observed or not names
    censoring = censoring_of(past.model) if is_bounded and "observe" in past.model.text else None
    return [*names, *(censoring.names[:1] if censoring else [])], censoring


def quantile_residuals(past: Posteriors, name: str | None, rng: np.random.Generator) -> Array:
    """Shaped like the variable, in the order of the input, with NaN where a cell is missing or not drawn."""
    layout, (rng,) = past.model.layout, rng.spawn(1)  # since the data may have been simulated from that seed
    known, censoring = with_residuals(past)
    if not known:
        cause = "the data has no distribution in each row, and so no residuals"
        raise SymemError(cause, "compare fit.score_samples() across rows")
    name = known[0] if name is None else name
    censoring = censoring if censoring and name in censoring.names else None
    if name not in known and not censoring:
        raise SymemError(
            f"{name} has no distribution in each row, and so no residuals", choices(name, known, "outcomes")
        )
    is_wide = layout.whole or past.dataset.arrays[name].ndim > 1  # the way below takes passes for each column
    if is_wide and is_plain(past, name):
        past.check_room(name, 16)
        past.check_possible()
        return of_cells(past, name, cell_residual, rng)
    require_units(past.model.fitter, past.dataset, "residuals", "compare the data with fit.simulate()")
    past.check_room(name, 96)
    own = in_own_order(past)
    own = replace(own, dataset=replace(own.dataset, weights=None))
    past.check_possible()
    values = as_columns(own.dataset.arrays[name])
    found, is_wanted = np.full(values.shape, np.nan), ~is_missing(values)
    first = layout.conditioned.get(name, 0)
    is_wanted[positions(own.dataset) < own.dataset.sizes.get(str(first), first)] = False
    with running_module():
        steps = None if censoring else Steps.of(own)
        layout = steps.model.layout if steps else layout
        require_cells(layout, name, values, "residuals")
        if censoring:
            for dataset, places, real, logliks in _with_earlier_rows(own, np.arange(len(values)), None):
                found[real, 0] = censoring.residuals(layout, dataset, places, logliks, rng)
        elif (
            layout.sequential
            and not steps
            and (positions(own.dataset) + 1).sum() > USUAL_ROWS
            and is_gaussian(own)
        ):
            found = _innovations(own, name, is_wanted)
        else:
            for cell, is_quick in product(range(values.shape[1]), (True, False)):
                rows = np.flatnonzero(is_wanted[:, cell] & np.isnan(found[:, cell]))
                seen = seen_values(layout, name, values[:, cell])
                for dataset, places, real, logliks in (
                    _with_earlier_rows(own, rows, steps) if len(rows) else ()
                ):
                    dataset = _without_later_cells(dataset, name, places, cell + 1)
                    cells = np.full(len(places), cell)
                    found[real, cell] = Conditional(
                        layout, name, dataset, places, cells, logliks, seen
                    ).residuals(rng, is_quick)
    return past.in_input_order(found.reshape(own.dataset.arrays[name].shape))


def require_cells(layout: Layout, name: str, values: Array, purpose: str) -> None:
    if values.shape[1] > 1 and layout.gaps.get(name) != "cell":
        raise SymemError(
            f"{purpose} take the cells of {name} one by one, and here they have only a joint distribution",
            "compare the data with fit.simulate()",
        )


def unit_logliks(past: Posteriors, dataset: Dataset) -> Array:
    fitter, blocks = for_one_pass(past.model.fitter, dataset)
    return fitter.posteriors(blocks, past.params)["loglik"]


def _with_earlier_rows(past: Posteriors, rows: Array, steps: Steps | None) -> Iterator[Batch]:
    layout, dataset = past.model.layout, past.dataset
    if steps:
        for part in np.array_split(rows, len(rows) // STEPS_AT_ONCE + 1):
            yield dataset, part, part, partial(steps.predictive, rows=part)
        return
    owners = owners_of(layout, dataset)
    order, totals = np.argsort(owners, kind="stable"), np.bincount(owners)
    ends = np.argsort(order)[rows] + 1
    lengths = ends - (totals.cumsum() - totals)[owners[rows]]
    if not layout.sequential:  # any of a group's other rows may be left out
        lengths = lengths.clip(max=1 + max(USUAL_ROWS // count_rows(dataset), FEWEST_EARLIER_ROWS))
    elif lengths.sum() > MOST_ROWS:
        raise SymemError(
            f"each residual of this model takes a pass over the steps before it, and {lengths.sum():,} steps "
            f"are past the limit of {MOST_ROWS:,}",
            "pass the start of the data, or fewer sequences at a time",
        )
    for batch in batches(lengths):
        for part in np.array_split(batch, len(batch) // CELLS_AT_ONCE + 1):
            copies = as_units(
                layout, dataset, order[runs(ends[part] - lengths[part], lengths[part])], lengths[part]
            )
            yield copies, lengths[part].cumsum() - 1, rows[part], partial(unit_logliks, past)


def _without_later_cells(dataset: Dataset, name: str, rows: Array, first: int) -> Dataset:
    array = dataset.arrays[name].copy()
    as_columns(array)[rows, first:] = all_missing(array, (1,))
    return replace(dataset, arrays=dataset.arrays | {name: array})


def _innovations(past: Posteriors, name: str, is_wanted: Array) -> Array:
    """Of a long Gaussian chain. A pass hides steps that lie far apart, and filters the rest."""
    values, steps = as_columns(past.dataset.arrays[name]), positions(past.dataset)
    period = int(np.clip(10 * USUAL_ROWS // values.size, FEWEST_EARLIER_ROWS, LONGEST_PERIOD))
    found = np.full(values.shape, np.nan)
    for phase, cell in np.ndindex(period, values.shape[1]):
        if len(rows := np.flatnonzero((steps % period == phase) & is_wanted[:, cell])):
            moments = replace(past, dataset=_without_later_cells(past.dataset, name, rows, cell)).of(
                name, filtered=True, checked=False
            )
            assert isinstance(moments, Moments)
            mean, variance = (as_columns(each)[rows, cell] for each in moments)
            found[rows, cell] = (values[rows, cell] - mean) / np.sqrt(variance)
    return found
