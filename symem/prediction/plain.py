"""Data whose cells are independent given the parameters, so that each has just its own density."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from symem.data.dataset import Dataset
from symem.errors import DataError, SpecError
from symem.fitting.failures import running_module
from symem.language import syntax
from symem.model.interpret_program import Law
from symem.model.sites import sites
from symem.prediction.conditionals import Conditional, list_counts, seen_values
from symem.prediction.posteriors import Posteriors
from symem.prediction.quantities import known_world
from symem.prediction.tails import LEAST_BY_DIFFERENCE
from symem.runtime.layout import Array
from symem.simulation.cells import by_cell
from symem.simulation.densities import Density
from symem.simulation.draws import OfCell
from symem.simulation.terms import Frame, Term, constant
from symem.simulation.translation import Translator, WholeSequence
from symem.simulation.world import TermsByName, World, program_of

CHECKED = 64  # values of each argument in a batch
MEAN_ERROR = 1e-4  # relative
LISTED = 32  # the largest count whose smaller ones are added up one by one


def is_plain(past: Posteriors, name: str, has_mean: bool = False) -> bool:
    """Whether no drawn value bears on a cell. With `has_mean`, also whether its mean is stated."""
    layout = past.model.layout
    if layout.of_role("latent") or layout.truncated or name not in past.dataset.row_axes:
        return False
    program = program_of(past.model)
    laws = [law for law in program.laws.values() if law.variable.name == name]
    if any(law.value.shape or law.is_point or law.draw.given for law in laws):
        return False
    if has_mean and not all(law.form.mean and law.value.domain.kind == "count" for law in laws):
        return False
    return bool(laws) and not any(
        isinstance(site.statement, syntax.Observe) or site.reads(program).intersection(layout.observed)
        for site in sites(program.declarations.spec.statements)
    )


def of_cells(past: Posteriors, name: str, of_cell: OfCell, rng: np.random.Generator | None = None) -> Array:
    """In the order of the input."""
    past.check_room(name, 16)
    with running_module():
        world = known_world(past.model, past.params, past.dataset)
        found = by_cell(replace(world, rng=rng or world.rng), name, of_cell)
    return past.in_input_order(found, past.dataset.row_axes[name])


def stated_means(past: Posteriors, name: str) -> Array | None:
    """Those of counts, by their `mean` lines. The predictor would sum over each cell's values."""
    if is_plain(past, name, has_mean=True):
        with suppress(DataError, WholeSequence):  # the predictor has its own refusals
            return of_cells(past, name, _mean)
    return None


def _mean(law: Law, world: World, scope: TermsByName) -> Term:
    line, translator = law.form.mean, Translator(world)
    assert line
    mean = translator.term(line, translator.with_lets(law.form, scope | {law.value.name: constant(np.nan)}))
    if mean.shape:
        raise SpecError("a mean is one number", "correct this line, or remove it", line.span)
    if law.form.span.source is not law.draw.span.source:  # a built-in one
        return mean
    density = Density(law, world, scope)

    def run(frame: Frame) -> Array:
        means, arguments = mean.each(frame), density.arguments(frame)
        columns = np.column_stack([means, *(each.reshape(frame.turns, -1) for each in arguments.values())])
        firsts = (np.unique(column, return_index=True)[1] for column in columns.T)
        turns = np.unique([each[np.linspace(0, len(each) - 1, CHECKED).astype(int)] for each in firsts])
        _check_means(law, partial(density.log_at, arguments.take(turns)), means[turns])
        return means

    return Term(run, width=max(mean.width, density.width))


def _check_means(law: Law, log_density: Callable[[Array], Array], stated: Array) -> None:
    low, high = np.outer([0, np.inf], np.ones(len(stated)))[:, None]
    counts, log_weights = list_counts(lambda values: log_density(values[0]), low, high)
    masses = np.exp(log_density(counts[0]) + log_weights)
    if not np.allclose(masses.sum(0), 1, MEAN_ERROR):
        raise DataError("the sum is out of reach, so this mean cannot be checked")
    summed = (masses * counts[0]).sum(0)
    for at in np.flatnonzero(~np.isclose(stated, summed, MEAN_ERROR, 1e-12)):
        raise SpecError(
            f"this gives {stated[at]:.6g} where the density of {law.form.name.name} has the mean "
            f"{summed[at]:.6g}",
            "correct this line, or remove it and the density alone is used",
            (law.form.mean or law.form).span,
        )


def cell_residual(law: Law, world: World, scope: TermsByName) -> Term:
    density, name, domain = Density(law, world, scope), law.variable.name, law.value.domain
    variable = law.variable if domain.size or law.form.period else replace(law.variable, domain=domain)
    layout = replace(world.layout, variables={name: variable}, gaps={name: "cell"})

    def placed(arguments: Frame, values: Array, is_quick: bool) -> Array:
        if is_quick and domain.kind == "count":
            return _of_small_counts(partial(density.log_at, arguments), values, world.rng)

        def logliks(dataset: Dataset) -> Array:
            is_gap = np.isnan(own := dataset.arrays[name])
            return np.where(is_gap, 0, density.log_at(arguments, np.where(is_gap, values, own)[None])[0])

        rows, alone = np.arange(len(values)), Dataset({name: values}, world.sizes, row_axes={name: 0})
        seen = seen_values(layout, name, values)
        return Conditional(layout, name, alone, rows, 0 * rows, logliks, seen).residuals(world.rng, is_quick)

    def run(frame: Frame) -> Array:
        values, arguments = 1.0 * scope[law.value.name].each(frame), density.arguments(frame)
        found, is_seen = np.full(frame.turns, np.nan), values >= (0 if domain.discrete else -np.inf)
        for is_quick in (True, False):
            if len(turns := np.flatnonzero(is_seen & np.isnan(found))):
                found[turns] = placed(arguments.take(turns), values[turns], is_quick)
        return found

    return Term(run, width=max(density.width, 16))


def _of_small_counts(log_density: Callable[[Array], Array], values: Array, rng: np.random.Generator) -> Array:
    """NaN where a count is large, or so far out that the sum below it has too few digits."""
    counts = np.arange(min(values.max(), LISTED) + 1)[:, None] + 0 * values
    masses = np.exp(log_density(counts))
    below, own = (masses * (counts < values)).sum(0), (masses * (counts == values)).sum(0)
    found = ndtri(np.minimum(below + own * rng.random(len(values)), 1 - 1e-16))
    return np.where((own > 1e-100) & (below < 1 - LEAST_BY_DIFFERENCE), found, np.nan)
