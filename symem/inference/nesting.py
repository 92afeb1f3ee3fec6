"""Whether the likelihood ratio of two fits has a χ² distribution.

It does if the larger model becomes the smaller at a point inside its domain, at which its parameters are as
well determined as elsewhere. That point is sought by least squares on the log-likelihoods of some units,
which must all agree there. On a boundary, a coordinate has gone to infinity, and no longer moves them.
"""

from __future__ import annotations

from collections.abc import Callable
from math import log, prod

import numpy as np
from scipy.optimize import least_squares

from symem.data.dataset import Dataset
from symem.errors import SymemError
from symem.fitting.record import FitRecord
from symem.fitting.structure import count_rows, plain_blocks
from symem.inference.pairing import Side, made_up
from symem.inference.units import as_units, has_units, owners_of, runs, unit_noun
from symem.runtime.axes import extent
from symem.runtime.layout import IMPOSSIBLE, Array
from symem.runtime.optimize.chart import Chart

MOST_PARAMETERS, MOST_ROWS, LONGEST_RUN, FEWEST_RUNS = 200, 3000, 30, 100
STEP = 1e-4  # as a change of a unit's log-likelihood
SILENT = 2e-3  # a slope of those, against its usual size
ON_BOUNDARY = (
    "the larger model becomes the smaller only on the boundary of its parameters, or where some of them "
    "have no effect, as with a variance of 0"
)


def why_not_chi_squared(sides: tuple[Side, Side]) -> str | None:
    """Raises Undecided where nothing speaks against it, but the point was not found."""
    small, large = (side.fit for side in sides)
    if any(layout.with_prior or layout.penalised for layout in (small.model.layout, large.model.layout)):
        return "with a prior, the estimates do not maximise the likelihood"
    (states, cells), (more_states, more_cells) = _latent_extent(small), _latent_extent(large)
    if more_states > states + 1e-9:
        return "the larger model has more components or states, and the smaller leaves some open"
    if more_cells > cells:
        return "the larger model has further latents, and the smaller is where their variance is 0"
    is_real = bool(small.dataset and large.dataset and count_rows(small.dataset) == count_rows(large.dataset))
    try:
        datasets = [small.dataset, large.dataset] if is_real else made_up(sides)
        is_regular = _is_regular(*_surfaces([small, large], datasets))  # type: ignore[arg-type]
    except (Undecided, SymemError, ValueError):
        is_real, is_regular = False, None
    if is_regular is not None:
        return None if is_regular else ON_BOUNDARY
    if is_real:
        return "no values were found at which the larger model becomes the smaller: they may not be nested"
    if _bounded_elements(large) > _bounded_elements(small):
        return "the larger model has further parameters with bounds, and the smaller may lie on those"
    raise Undecided


class Undecided(Exception):
    """The search cannot be made, or cannot be trusted to have failed."""


def _latent_extent(fit: FitRecord) -> tuple[float, int]:
    """For one row or group, the log of the joint values of finite latents, and the cells of the others."""
    layout, states, cells = fit.model.layout, 0.0, 0
    units = {layout.rows, *(layout.variables[name].domain.size for name in layout.nested_groups)}

    def length(axis: str | int | None) -> int:
        return extent(axis or 1, fit.sizes)

    for latent in layout.of_role("latent").values():
        count = prod(length(axis) for axis in latent.shape if axis not in units)
        states += count * log(length(latent.domain.size)) * latent.domain.finite
        cells += count * (not latent.domain.finite)
    return states, cells


def _bounded_elements(fit: FitRecord) -> int:
    return sum(
        int(np.isnan(fit.fixed.get(name, np.nan * fit.arrays[name])).sum())
        for name, param in fit.model.layout.of_role("param").items()
        if param.domain.kind != "real"
    )


class UnitLogliks:
    """Those of some runs of rows, as a function of a fit's free coordinates, which are 0 at its estimates."""

    def __init__(self, fit: FitRecord, dataset: Dataset, rows: Array, lengths: Array) -> None:
        self.fitter, layout = fit.model.fitter, fit.model.layout
        rows = rows if dataset.order is None else np.argsort(dataset.order)[rows]
        self.starts = lengths.cumsum() - lengths if unit_noun(layout) == "row" else np.arange(len(lengths))
        if unit_noun(layout) != "row" and np.ptp(
            owners_of(layout, dataset)[rows]
            - owners_of(layout, dataset)[rows[lengths.cumsum() - 1]].repeat(lengths)
        ):
            raise Undecided
        units = as_units(layout, dataset, rows, lengths)
        self.blocks = plain_blocks(self.fitter, Dataset(units.arrays, units.sizes, lengths=units.lengths))
        problem = self.fitter.em_problem(self.blocks, fit.fixed)
        self.chart = Chart(problem.domains, fit.arrays, problem.fixed)
        self.origin, self.is_real = self.chart.flatten(fit.arrays), self.chart.real
        self.n_params, self.kept = fit.n_params, np.ones(len(lengths), bool)

    def __call__(self, step: Array) -> Array:
        logliks = self.fitter.posteriors(self.blocks, self.chart.restore(self.origin + step))["loglik"]
        return np.add.reduceat(np.where(logliks > IMPOSSIBLE, logliks, np.nan), self.starts)[self.kept]

    def scales(self) -> Array:
        """For a real coordinate, about the change that moves a typical log-likelihood by 1."""
        scales, centre = (
            np.where(self.is_real & (self.origin != 0), np.abs(self.origin), 1.0),
            self(0 * self.origin),
        )
        for index in np.flatnonzero(self.is_real).tolist():
            for _ in range(4):
                change = _size(self(np.eye(1, len(scales), index)[0] * scales * STEP) - centre) / STEP
                if 0.1 < change < 10:
                    break
                scales[index] /= np.clip(change, 1e-4, 1e4) if change == change else 1e4
        return scales

    def count_at_bounds(self, slopes: Array) -> int:
        return self.n_params - int(np.sum(self.is_real | (_size(slopes) > SILENT)))


def _size(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))


def _slopes(function: Callable[[Array], Array], point: Array, axes: Array) -> Array:
    """(units, axes)"""
    changes = [function(point + STEP * axis) - function(point - STEP * axis) for axis in axes]
    return np.nan_to_num(np.reshape(changes, (len(axes), len(function(point)))).T) / (2 * STEP)


def _surfaces(fits: list[FitRecord], datasets: list[Dataset]) -> list[UnitLogliks]:
    layouts = [fit.model.layout for fit in fits]
    if fits[1].n_params > MOST_PARAMETERS or not all(
        map(has_units, (fit.model.fitter for fit in fits), datasets)
    ):
        raise Undecided
    coarser = int(unit_noun(layouts[0]) == "row")
    dataset, rng = datasets[coarser], np.random.default_rng(0)
    owners = owners_of(layouts[coarser], dataset)
    order, totals = np.argsort(owners, kind="stable"), np.bincount(owners)
    count = max(MOST_ROWS // min(totals.max(), LONGEST_RUN), FEWEST_RUNS, 3 * fits[1].n_params)
    places = rng.permutation(len(owners))[:count]
    units = owners[order[places]]
    lengths = np.minimum(totals[units], LONGEST_RUN)
    rows = order[runs(np.minimum(places, totals.cumsum()[units] - lengths), lengths)]
    rows = rows if dataset.order is None else dataset.order[rows]
    surfaces = [UnitLogliks(fit, each, rows, lengths) for fit, each in zip(fits, datasets, strict=True)]
    kept = np.isfinite(sum(each(0 * each.origin) for each in surfaces))
    if kept.sum() < 2:
        raise Undecided
    for each in surfaces:
        each.kept = kept
    return surfaces


@np.errstate(all="ignore")
def _is_regular(small: UnitLogliks, large: UnitLogliks) -> bool | None:
    """None if the larger model does not seem to hold the smaller."""
    scales, target = large.scales(), small(0 * small.origin)
    slopes = _slopes(large, 0 * scales, np.diag(scales))
    if large.count_at_bounds(slopes) > small.count_at_bounds(
        _slopes(small, 0 * small.origin, np.diag(small.scales()))
    ):
        return False
    is_alive = _size(slopes) > SILENT
    _, sizes, axes = np.linalg.svd(slopes * is_alive / np.sqrt(len(slopes)), full_matrices=False)
    axes = (axes / sizes[:, None] * scales)[sizes > 1e-6]  # along which the slopes are orthonormal

    def misfit(point: Array) -> Array:
        return (large(point @ axes) - target) / np.sqrt(len(target))

    def jacobian(point: Array) -> Array:
        return _slopes(misfit, point, np.eye(len(axes)))

    start = np.zeros(len(axes))
    found = least_squares(misfit, start, jacobian, ftol=1e-4, xtol=1e-12, gtol=None, max_nfev=80)
    if np.linalg.norm(found.fun) > max(1e-3 * np.linalg.norm(misfit(start)), 1e-5):
        return None
    return bool(np.linalg.svd(found.jac, compute_uv=False)[-1] > SILENT)
