"""How many rows and how many starts a search spends. Sizes decide, never the clock."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.capacity import count_elements
from symem.fitting.options import Options
from symem.fitting.structure import count_rows, shape_of, size_of, units_of
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Layout

SAMPLE_ROWS, FEWEST_ROWS = 4000, 300
HEAVY_PASS = 2e8  # in products of a row and an element of the parameters
COSTLY_ROWS = 1500  # for a chain, or for a numeric M-step
NODES = 50  # of a quadrature, along each dimension
SLOW_NESTED_ROWS = 300
NODE_COST = 60  # of a density at one node, in such products


@dataclass(frozen=True)
class Effort:
    """Starts come in waves, until enough of them agree."""

    wave: int
    least: int
    most: int
    agreeing: int
    wary: int = 0  # the least, where the starts show that there are several maxima
    unanimous: int = 0  # so many starts are enough, if every one reaches the same value

    def wants_more(self, tried: int, reached: int, finished: int) -> bool:
        """Of `finished` starts that did not fail, `reached` have the best value."""
        if 0 < self.unanimous <= reached == tried:
            return False
        least = max(self.least, self.wary if 3 * reached < 2 * finished else 0)
        return tried < least or (tried < self.most and reached < self.agreeing)


def sample_size(layout: Layout, dataset: Dataset, node_work: float = 0) -> int:
    """Rows for 20 cells of data to each parameter, or for 5 where that makes a pass heavy."""
    if any(param.domain.sparse for param in layout.as_declared.variables.values()):
        return SAMPLE_ROWS  # no sample could inform them all
    elements = max(count_elements(layout, dataset), 1)
    rows_for_one = elements * count_rows(dataset) / max(_count_cells(dataset), 1)
    usual = np.clip(HEAVY_PASS / 8 / max(node_work, 1), FEWEST_ROWS, SAMPLE_ROWS)
    return int(max(usual, 5 * rows_for_one, min(20 * rows_for_one, HEAVY_PASS / (elements + node_work))))


def quadrature_work(fitter: Fitter, dataset: Dataset) -> float:
    """A rough cost of a row's integrals."""
    if not fitter.layout.by_quadrature:
        return 0.0
    layout, states, dimensions = fitter.layout, 1, 1
    for latent in layout.of_role("latent").values():
        if latent.domain.finite:
            states *= size_of(latent.domain.size, dataset)
        elif latent.domain.kind == "real":
            cells = math.prod(shape_of(latent, dataset)) // max(units_of(latent, layout, dataset).count, 1)
            dimensions = max(dimensions, cells if cells in (2, 3) else 1)
    outcomes = sum(dataset.arrays[name].size for name in layout.observed if name in dataset.arrays)
    return float(NODE_COST * NODES**dimensions * states * (1 + outcomes / max(count_rows(dataset), 1)))


def needs_one_start(fitter: Fitter, dataset: Dataset, options: Options) -> bool:
    """A regression has one maximum. With few rows, normal random effects can add one at a variance of 0."""
    layout = fitter.layout
    if options.restarts is not None or options.init or options.fixed or layout.locations:
        return False
    is_cheap = layout.of_role("latent") and not layout.by_quadrature and count_rows(dataset) < COSTLY_ROWS
    return fitter.methods.regression and not is_cheap


def choose_effort(fitter: Fitter, dataset: Dataset, raced: Dataset, options: Options) -> Effort:
    """For a race on `raced`, which is `dataset` or a sample of it."""
    if options.restarts is not None:
        count = max(1, int(options.restarts))
        return Effort(min(count, 10), count, count, 0)
    if needs_one_start(fitter, raced, options):
        return Effort(1, 1, 6, 1)
    layout, rows = fitter.layout, count_rows(raced)
    products = rows * count_elements(layout, raced)
    work = products + rows * quadrature_work(fitter, raced)
    if quadrature_work(fitter, raced) >= NODE_COST * NODES**3:  # in three dimensions
        return Effort(1, 1, 1, 0)
    if work > HEAVY_PASS:
        return Effort(2, 2, 2, 0)
    large = raced is not dataset or products > HEAVY_PASS / 40 or work > HEAVY_PASS / 16
    large |= layout.has_bounds and count_elements(layout, raced) > 1000  # each start takes hundreds of steps
    if fitter.methods.regression and not (large or layout.locations):
        return Effort(2, 2, 12, 2)
    if not any(v.domain.discrete and v.name not in layout.joined for v in layout.of_role("latent").values()):
        if fitter.many_rates(raced.sizes, options.fixed):  # no two starts would agree
            return Effort(2, 2, 2, 0)
        return Effort(2, 2, 6, 2) if large else Effort(5, 5, 25, 3, wary=10)
    if large:
        return Effort(4, 4, 16, 2)
    is_costly = rows > COSTLY_ROWS and (layout.sequential or fitter.methods.newton)
    usual = Effort(8, 16, 40 if is_costly or work > HEAVY_PASS / 64 else 96, 5, wary=32)
    if not fitter.methods.newton:
        return usual
    # Six guesses at exchangeable components can agree on a lesser maximum. A flag has no labels to swap.
    has_swaps = any(labelling.axes for labelling in layout.symmetries.labellings)
    is_flag = all(v.domain.kind == "binary" for v in layout.state_latents) and not has_swaps
    wave = 4 if is_flag and not (layout.sequential or layout.locations) else 8
    return replace(usual, wave=wave, unanimous=wave)


def faster_way(fitter: Fitter, dataset: Dataset) -> str | None:
    names = ", ".join(fitter.methods.nested_integrals)
    if not names or count_rows(dataset) < SLOW_NESTED_ROWS:
        return None
    return (
        f"The quadratures over {names} lie inside one another, so this exact fit can take minutes. "
        f"For Laplace's method, which takes far less, add the line `approximate laplace({names})`."
    )


def _count_cells(dataset: Dataset) -> int:
    return sum(dataset.arrays[name].size for name in dataset.row_axes)
