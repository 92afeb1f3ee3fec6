"""Of the estimates that a model cannot tell apart, the one to report."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.collapsing import collapsed
from symem.fitting.structure import EachPart, plain_blocks
from symem.fitting.symmetries.angles import periods, turned
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.symmetries.labels import (
    Match,
    agreement,
    has_known_labels,
    is_unchanged,
    parents_first,
    relabelled,
    shared_labels,
)
from symem.fitting.symmetries.matching import Climb, matched
from symem.fitting.symmetries.signs import Reflection, negated, reflected, reflections
from symem.fitting.tables import counted_cells, known_cells
from symem.runtime.em.driver import Result
from symem.runtime.fitter import Fitter
from symem.runtime.layout import TRAILING_AXES, Array, Arrays, Layout, Variable
from symem.runtime.symmetries import Labelling

# Components are sorted by the first parameter of the first of these kinds that they have.
SORTED_BY = ("real", "ordered", "positive", "nonnegative", "interval", "probability", *TRAILING_AXES)
ENOUGH_ROWS = 30  # of a sample in each class, for it to settle their order


def in_canonical_form(invariance: Invariance, result: Result, each_part: EachPart, climb: Climb) -> Result:
    """`invariance` may hold a sample of the data. `each_part` and `climb` reach all of it."""
    layout, dataset = invariance.layout, invariance.dataset
    by_sorting = []
    for labelling in parents_first(layout):
        if matches := list(shared_labels(layout, dataset, labelling)):
            measure = partial(_agreement_with_data, labelling, matches, result.params)
            table = measure(invariance.fitter, dataset)
            if table.sum(axis=-1).min() < ENOUGH_ROWS:
                table = np.sum(list(each_part(measure)), axis=0)
            result = matched(invariance, labelling, table, result, climb)
        elif labelling.axes and not has_known_labels(labelling, dataset):
            by_sorting.append(labelling)
    params = within_one_turn(invariance, _with_positive_slopes(invariance, result.params))
    for labelling in reversed(by_sorting):  # a parent is sorted by its first component
        for nested in dict.fromkeys([bool(labelling.parents), False]):
            order = _sorting(layout, labelling, nested, params)
            before, params = params, relabelled(invariance, labelling, order, params)
            if is_unchanged(order) or params is not before:
                break
    return replace(result, params=params)


def _agreement_with_data(
    labelling: Labelling, matches: list[Match], params: Arrays, fitter: Fitter, dataset: Dataset
) -> Array:
    """(*parents, K, K): the weight of the observations with each label, for each state."""
    layout, tables = fitter.layout, []
    dataset = collapsed(layout, dataset)
    posteriors = fitter.posteriors(plain_blocks(fitter, dataset), params)["probabilities"]
    for latent, name, same in matches:
        data = layout.variables[name]
        cells = known_cells(data, dataset) if data.domain.finite else counted_cells(data, dataset)
        tables.append(agreement(layout, dataset, labelling, posteriors, latent, cells) @ same)
    return np.asarray(np.sum(tables, axis=0))


def _sorting(layout: Layout, labelling: Labelling, nested: bool, params: Arrays) -> Array:
    def preference(param: Variable) -> tuple[bool, int, bool]:
        axes = labelling.axes[param.name]
        is_trailing = axes[0] >= len(param.shape) - param.domain.trailing_axes
        return is_trailing, SORTED_BY.index(param.domain.kind), len(axes) > 1

    def key_of(name: str) -> Array:
        values, own = params[name], labelling.axes[name]
        axes = [*labelling.parent_axes[name], own[0]] if nested else [own[0]]
        grids = np.indices([values.shape[axis] for axis in axes], sparse=True)
        places = dict(zip(axes, grids, strict=True)) | dict.fromkeys(own, grids[-1])
        return np.asarray(values[tuple(places.get(axis, 0) for axis in range(values.ndim))])

    indexed = sorted((layout.variables[name] for name in labelling.axes), key=preference)
    return np.asarray(np.lexsort([key_of(param.name) for param in reversed(indexed)], axis=-1))


def _with_positive_slopes(invariance: Invariance, params: Arrays) -> Arrays:
    ranks = invariance.layout.symmetries.slopes

    def slopes_of(reflection: Reflection, values: Arrays) -> tuple[int, Array]:
        """Those that change sign with it, of the first rank that has any."""
        for rank, names in enumerate(ranks):
            own = np.concatenate(
                [[], *(values[name][reflection[name]] for name in names if name in reflection)]
            )
            if own.any():
                return rank, own
        return len(ranks), np.empty(0)

    found = sorted(reflections(invariance, params), key=lambda each: slopes_of(each, params)[0])
    chosen, trial = [], params
    for reflection in found * len(ranks):  # a latent's slopes on other latents change sign with those too
        slopes = slopes_of(reflection, trial)[1]
        if (np.sign(slopes).sum() or slopes.sum()) < 0:
            chosen.append(reflection)
            trial = invariance.applied(partial(negated, reflection), trial)
    if not chosen or invariance.keeps_objective(trial, params):
        return trial
    for reflection in chosen:
        params = reflected(invariance, reflection, params)
    return params


def within_one_turn(invariance: Invariance, params: Arrays) -> Arrays:
    """Angles lie in the turn that their data use, and otherwise in the turn about 0."""
    for name, period in periods(invariance, params).items():
        domain, start = invariance.layout.variables[name].domain, -period / 2
        for data, unit in invariance.layout.symmetries.angles[name].data[:1]:
            values = unit * invariance.dataset.arrays[data]
            low, high = np.nanmin(values), np.nanmax(values)
            turn = period * 1.001  # data is rounded
            fits = [(-turn / 2 <= low) & (high <= turn / 2), (low >= 0) & (high <= turn), high - low <= turn]
            start = np.select(fits, [start, 0.0, (low + high - period) / 2], start)
        if name in invariance.init:  # in the turn about 0, as the update's formula gives it, or in that one
            start = np.where(np.abs(params[name]) <= period / 2, np.nan, start)
        start = np.clip(start, domain.low, domain.high - period)
        params = turned(
            invariance, name, period, np.where(domain.high - domain.low > period, start, np.nan), params
        )
    return params
