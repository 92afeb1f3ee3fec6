"""Ways off a saddle that a symmetry holds: EM keeps equal components equal, and zero loadings zero."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from symem.runtime.em.driver import Iterate, Problem
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

PERTURBATION_SIZES = (1.0, 2.0, 0.4)  # in natural units
MOST_COMPARED = 64  # components, pair by pair


def starts_off_saddle(problem: Problem, point: Iterate, rng: np.random.Generator) -> Iterator[Arrays]:
    """Random moves of the parameters that a symmetry may hold. Where there is none, nothing."""
    chart = Chart(problem.domains, point.params, problem.fixed)
    units = natural_units(problem, chart, point.params, point.stats, rng)
    stuck = stuck_coordinates(problem, chart, point.params, units)
    for size in PERTURBATION_SIZES if stuck.any() else ():
        yield chart.restore(chart.flatten(point.params) + size * stuck * units * rng.normal(size=chart.size))


def natural_units(
    problem: Problem, chart: Chart, params: Arrays, stats: Any, rng: np.random.Generator
) -> Array:
    """For each coordinate, a step that lowers Q by about 0.05 a row: a third of a standard deviation.

    The real ones are found together, by scaling random steps until each slope of Q changes by as much.
    """
    here, real, q_gradient = chart.flatten(params), chart.real, problem.q_gradient
    units = np.where(real, np.where(here == 0, 0.1, np.abs(here) / 10), 0.5)
    if not (q_gradient and real.any()):
        return units

    def slopes(vector: Array) -> Array:
        moved = chart.restore(vector)
        return chart.pull_back(moved, q_gradient(stats, moved))

    level, short = slopes(here), 1e-4  # the steps are this share of a unit, so that Q is a parabola
    for _ in range(8):
        changes = np.abs(slopes(here + real * short * units * rng.choice([-1, 1], chart.size)) - level)
        factors = np.sqrt(0.1 * short * problem.weight / (changes * units))
        factors = np.where(real & np.isfinite(factors), np.clip(factors, 1e-4, 1e4), 1)
        units = units * factors
        if np.all(np.abs(np.log(factors)) < 1):
            break
    return units


def stuck_coordinates(problem: Problem, chart: Chart, params: Arrays, units: Array) -> Array:
    """Those of equal components, of real numbers that are 0, and of matrices with dependent columns."""
    here, signs = chart.flatten(params), np.where(np.arange(chart.size) % 3, 1, -1)
    moves = [chart.restore(here + units * each) for each in (1, signs)]
    sizes = {name: np.maximum(*(np.abs(move[name] - params[name]) for move in moves)) for name in params}
    close = min(0.05 / np.sqrt(problem.weight), 0.01)  # a fiftieth of a standard error, in units
    stuck = equal_components(problem.domains, params, sizes, close)
    for name, value in params.items():
        if problem.domains[name].kind == "real":
            stuck[name] |= np.abs(value) < close / chart.size * sizes[name]
        if value.ndim == 2 and not problem.domains[name].trailing_axes and len(value) > value.shape[1] > 1:
            scaled = np.nan_to_num(value / sizes[name].max(axis=1, keepdims=True), posinf=0, neginf=0)
            singular_values = np.linalg.svd(scaled, compute_uv=False)
            stuck[name] |= singular_values[-1] < 1e-4 * singular_values[0]
    return chart.gather(stuck.__getitem__) > 0


def equal_components(domains: dict[str, Domain], params: Arrays, sizes: Arrays, close: float) -> Arrays:
    """Masks of the components that are equal in one parameter, or alike in all, in units of `sizes`."""
    stuck = {name: np.zeros(np.shape(value), bool) for name, value in params.items()}
    axes: dict[int, list[tuple[str, int]]] = {}  # by length
    twins: dict[tuple[str, tuple[int, ...]], list[str]] = {}  # such as p and q, by domain and shape
    for name, domain in domains.items():
        shape = np.shape(params[name])
        twins.setdefault((domain.kind, shape), []).append(name)
        for axis, length in enumerate(shape[: len(shape) - domain.trailing_axes]):
            if 1 < length <= MOST_COMPARED:
                axes.setdefault(length, []).append((name, axis))
    weighted = {params[name].shape[-1] for name, domain in domains.items() if domain.kind == "simplex"}
    weighted |= {2 for domain in domains.values() if domain.kind == "probability"}
    for length, places in axes.items():
        gaps = [
            slice_gaps(*(np.moveaxis(each[name], axis, 0) for each in (params, sizes)))
            for name, axis in places
        ]
        # The rows of a table of transitions differ even where the states are alike.
        telling = [
            gap
            for gap, (name, _) in zip(gaps, places, strict=True)
            if domains[name].kind != "simplex" or params[name].shape[-1] != length
        ]
        tied = np.min(gaps, axis=0) < close / length**2
        # Without weights they are coefficients, which are often alike by chance.
        if telling and length in weighted:
            tied |= np.max(telling, axis=0) < 0.1
        for name, axis in places:
            np.moveaxis(stuck[name], axis, 0)[tied.any(axis=0)] = True
    for names in (names for names in twins.values() if 1 < len(names) <= MOST_COMPARED):
        gaps_of_twins = slice_gaps(*(np.array([each[name] for name in names]) for each in (params, sizes)))
        for name, gap in zip(names, gaps_of_twins.min(axis=0), strict=True):
            stuck[name] |= gap < 0.02 / len(names) ** 2
    return stuck


def slice_gaps(values: Array, sizes: Array) -> Array:
    """(K, K): the largest difference between two of K slices, in their units. Held elements do not count."""
    values, sizes = values.reshape(len(values), -1), sizes.reshape(len(values), -1)
    gaps = np.empty((len(values), len(values)))
    for row, (own, size) in enumerate(zip(values, sizes, strict=True)):
        gaps[row] = np.fmax.reduce(np.abs(own - values) / np.maximum(size, sizes), axis=1, initial=-1)
        gaps[row, row] = -1
    return np.where(gaps < 0, np.inf, gaps)
