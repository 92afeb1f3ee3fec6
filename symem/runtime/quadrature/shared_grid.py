"""The E-step on one grid that all rows share. Each pass checks the grid by its expected counts.

The rule is the trapezoid's. The part of the counts that alternates from node to node is the error of a
grid twice as coarse, and that of this grid is about its square. Mass at the rim shows what lies beyond.

The ripples of different rows cancel where the model fits, so a fit ends with a check on shifted grids.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np

from symem.runtime.blocks import Blocks
from symem.runtime.fitter import Fitter, Statistics
from symem.runtime.layout import Array, Arrays

# By dimension. The ripples of the latent's copies have random phases, so they add as a root of their number.
RIPPLE_OF_A_COPY, MOST_RIPPLE, MOST_AT_RIM = (1e-3, 6e-3, 1.5e-2), (0.02, 0.15, 0.3), (1e-7, 1e-5, 1e-4)
# With more nodes, a quadrature for each row costs less: if the M-step reads only counts, and otherwise.
MOST_NODES_FOR_COUNTS, MOST_NODES_FOR_ROWS = (2000, 20_000, 60_000), (128, 2000, 0)
FIRST_RADIUS, FIRST_STEPS = 7.0, (0.4, 0.5, 0.7)
FREQUENCIES = np.array([0.4, 0.55, 0.7, 0.8, 0.9, 0.95, 1.0])  # as shares of the highest that a grid shows
CHECKED = 3  # the last of those
MOST_GRIDS_A_PASS = 16
SHIFTS = np.array([[1 / 3, 0.62, 0.21], [2 / 3, 0.15, 0.44]])  # in steps, along each axis
MOST_ERROR = 0.003  # of the log-likelihood
FEWEST_GRID_ROWS = 160  # of a block, each of which adds to the whole table of counts


def grid_names(latent: str) -> tuple[str, str, str]:
    """Of the number of nodes, their values and the logarithms of their volumes."""
    return f"{latent}__count", f"{latent}__nodes", f"{latent}__log_volumes"


@cache
def lattice_directions(dim: int) -> Array:
    """(directions, dim): the axes, and then the diagonals."""
    diagonals = [
        way for way in product((-1, 0, 1), repeat=dim) if way > (0,) * dim and way.count(0) < dim - 1
    ]
    return np.vstack([np.eye(dim), *diagonals])


class Lattice:
    """The points centre + steps * k, for whole k, in the ellipsoid centre + axes @ (the unit ball)."""

    def __init__(self, centre: Array, axes: Array, steps: Array) -> None:
        self.centre, self.axes, self.steps, self.dim = centre, axes, steps, len(centre)
        ball = math.pi ** (self.dim / 2) / math.gamma(self.dim / 2 + 1)
        self.size = ball * abs(np.linalg.det(axes / steps[:, None]))  # roughly

    def lay(self) -> None:
        reach = (np.linalg.norm(self.axes, axis=1) / self.steps).astype(int)
        places = np.indices(2 * reach + 1).reshape(self.dim, -1).T - reach
        to_ball = np.linalg.inv(self.axes).T * self.steps[:, None]
        radii = np.linalg.norm(places @ to_ball, axis=1)
        places, radii = places[radii <= 1], radii[radii <= 1]
        self.nodes = self.centre + places * self.steps
        self.rims = 1.0 * (radii > np.array([[1 - np.linalg.norm(to_ball, axis=1).max()], [0.7]]))
        phases = np.pi * FREQUENCIES[:, None, None] * (lattice_directions(self.dim) @ places.T)
        self.waves = np.array([np.cos(phases), np.sin(phases)])

    def reviewed(self, counts: Array) -> tuple[bool, Lattice]:
        """Whether the counts show that this grid was good enough, and the grid to use next."""
        dim, total = self.dim, counts.sum()
        (at_rim, far_out), most = self.rims @ counts, MOST_AT_RIM[dim - 1]
        if at_rim > total / 20:
            return False, Lattice(counts @ self.nodes / total, 3 * self.axes, 3 * self.steps)
        ripples = np.hypot(*self.waves @ counts)
        limit = min(RIPPLE_OF_A_COPY[dim - 1] * math.sqrt(total), MOST_RIPPLE[dim - 1])
        roughness = ripples[-CHECKED:].max(axis=0)
        if at_rim > 1e-3:  # the cut itself makes ripples
            return False, Lattice(self.centre, 1.4 * self.axes, self.steps)
        is_good = at_rim <= most and roughness.max() <= limit
        if is_good and far_out > most / 100 and (ripples[-CHECKED - 1, :dim] > limit / 5).all():
            return True, self
        # The logarithm of a ripple falls with the first power of the frequency, or up to the second.
        scale = max(math.sqrt(total), 2 * roughness.max())
        finer = np.clip((np.log(limit / 3 / scale) / np.log(roughness / scale)) ** 0.7, 1, 2.5)
        finer = np.maximum(finer[:dim], finer[dim:].max(initial=1) if roughness[:dim].max() <= limit else 1)
        if is_good:
            calm = np.logical_and.accumulate(ripples[::-1, :dim] <= limit / 5).sum(axis=0)
            finer = np.minimum(FREQUENCIES[-np.maximum(calm, 1)] / FREQUENCIES[-CHECKED], 1)
        if at_rim > most:
            return False, Lattice(self.centre, 1.15 * self.axes, self.steps / finer)
        fitted = self.around(counts, self.steps / finer)
        return is_good, self if is_good and fitted.size > 0.8 * self.size else fitted

    def within(self, widest: Array | None) -> Lattice:
        is_fine = widest is None or (self.steps <= widest).all()
        return self if is_fine else Lattice(self.centre, self.axes, np.minimum(self.steps, widest))  # type: ignore[arg-type]

    def around(self, counts: Array, steps: Array) -> Lattice:
        """In the least ellipsoid of the counts' shape that leaves next to nothing at its rim."""
        mean = counts @ self.nodes / counts.sum()
        offsets = self.nodes - mean
        spread = offsets.T * counts @ offsets / counts.sum() + np.diag(self.steps**2) / 20
        root = np.linalg.cholesky(spread)
        radii = np.linalg.norm(offsets @ (whitening := np.linalg.inv(root)).T, axis=1)
        order = np.argsort(-radii)
        last = np.searchsorted(counts[order].cumsum(), MOST_AT_RIM[self.dim - 1] / 4)
        step = np.linalg.norm(whitening * np.maximum(steps, self.steps), axis=0).max()
        return Lattice(mean, root * (radii[order[last]] + step), steps)


@dataclass
class GridState:
    """What one dataset remembers from pass to pass."""

    lattices: dict[str, Lattice]
    blocks: Blocks | None = None  # with those lattices
    widest: Arrays = field(default_factory=dict)  # steps, once a coarser grid has proved wrong
    failures: int = 0
    wait: int = 0  # passes until the next try


@dataclass(frozen=True, eq=False)
class SharedGrids:
    """`fitter` is that of the model in which each latent is the number of a node."""

    fitter: Fitter
    counts: Callable[[Statistics, Arrays], Mapping[str, Array]]
    latents: tuple[str, ...]
    keeps_rows: bool  # the M-step passes over them

    def __call__(self, data: Blocks, params: Arrays) -> tuple[Statistics, float] | None:
        """None if no grid of a fair size will do."""
        state: GridState = data.once(self.first_state)
        state.wait -= 1
        if state.wait > 0:
            return None
        before = state.lattices, state.blocks
        most = MOST_NODES_FOR_ROWS if self.keeps_rows else MOST_NODES_FOR_COUNTS
        for _ in range(MOST_GRIDS_A_PASS):
            if not all(each.size <= most[each.dim - 1] for each in state.lattices.values()):
                break
            blocks = state.blocks = state.blocks or self.with_nodes(data, state.lattices)
            stats, loglik = self.fitter.statistics(blocks, params)
            counts = self.counts(stats, params)
            if not (np.isfinite(loglik) and all(each.sum() > 0 for each in counts.values())):
                break
            reviews = {
                name: each.reviewed(counts[name] * (self.copies(data, name) / counts[name].sum()))
                for name, each in state.lattices.items()
            }
            lattices = {name: each.within(state.widest.get(name)) for name, (_, each) in reviews.items()}
            if lattices != state.lattices:
                state.lattices, state.blocks = lattices, None
            if all(is_good for is_good, _ in reviews.values()):
                stats.reader, state.failures = self.fitter, 0
                return stats, loglik
        state.lattices, state.blocks = before
        state.wait, state.failures = 2**state.failures, state.failures + 1
        return None

    def refine(self, data: Blocks, params: Arrays, loglik: float) -> bool:
        """Halves the steps, if shifted grids disagree with this log-likelihood."""
        state: GridState = data.once(self.first_state)
        if state.failures or state.wait > 0:  # each row has its own nodes
            return False
        for shift in SHIFTS:
            lattices = {
                name: Lattice(each.centre + shift[: each.dim] * each.steps, each.axes, each.steps)
                for name, each in state.lattices.items()
            }
            if abs(self.fitter.statistics(self.with_nodes(data, lattices), params)[1] - loglik) > MOST_ERROR:
                state.widest = {name: each.steps / 2 for name, each in lattices.items()}
                state.lattices = {name: each.within(state.widest[name]) for name, each in lattices.items()}
                state.blocks = None
                return True
        return False

    def copies(self, data: Blocks, latent: str) -> int:
        return math.prod(map(data.size_of, self.fitter.layout.variables[latent].shape))

    def first_state(self, data: Blocks) -> GridState:
        lattices = {}
        for name in self.latents:
            dim = math.prod(map(data.size_of, self.fitter.layout.variables[grid_names(name)[1]].shape[1:]))
            lattices[name] = Lattice(
                np.zeros(dim), FIRST_RADIUS * np.eye(dim), np.full(dim, FIRST_STEPS[dim - 1])
            )
        return GridState(lattices, wait=0 if data.arrays.keys().isdisjoint(self.latents) else 1 << 62)

    def with_nodes(self, data: Blocks, lattices: Mapping[str, Lattice]) -> Blocks:
        blocks = copy(data)
        blocks.layout, blocks.arrays, blocks.sizes = self.fitter.layout, dict(data.arrays), dict(data.sizes)
        blocks.cuts, blocks.results, blocks.fewest_rows = {}, {}, FEWEST_GRID_ROWS
        for name, lattice in lattices.items():
            lattice.lay()
            size, nodes, volumes = grid_names(name)
            is_vector = len(blocks.layout.variables[nodes].shape) > 1
            blocks.sizes[size] = len(lattice.nodes)
            blocks.arrays[nodes] = lattice.nodes if is_vector else lattice.nodes[:, 0]
            blocks.arrays[volumes] = np.full(len(lattice.nodes), np.log(lattice.steps).sum())
        blocks.centres = self.fitter.find_centres(blocks) if self.fitter.find_centres else {}
        return blocks
