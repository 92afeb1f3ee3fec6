"""Cuts a steady chain into pieces for `kernels.wide_chain`, and checks that the cuts changed nothing.

Short sequences stay whole. A piece of a long one is read with a margin on each side, within which most chains
forget their start. Where neighbouring pieces show otherwise, a wider margin is tried, and then none.
"""

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from typing import Any

import numpy as np

from symem.kernels.features import NO_WEIGHTS, Features, scores_of, totals_of
from symem.kernels.memory import rounded_up, zero_lines
from symem.kernels.sharing import map_shares
from symem.kernels.wide_chain import LANES, added_lanes, lanes_kernel, padded_both_ways, unrolled
from symem.runtime.blocks import add_up
from symem.runtime.chains import chain
from symem.runtime.chains.lanes import sequence_bounds
from symem.runtime.chains.scaled_chain import SAFE_TRANSITION
from symem.runtime.layout import Array

CUTS = (1544, 96), (8200, 1024)  # rows of a piece and of a margin. Powers of 2 would collide in the cache
FEWEST_ROWS = 8192  # that repay compiling one more kernel
STRETCH_CELLS = 1 << 17  # scores that are at hand together
SHARE_STRETCHES = 4  # for one thread
SEAM_TOLERANCE = 1e-12

# Takes the rows to smooth, the rows whose scores that needs, and a function from those scores to the two
# arrays that it is to fill, which are the posterior and the log totals. Its results are added up.
Visit = Callable[[slice, slice, Callable[[Array, Array, Array], None]], tuple[Any, ...]]


class Pieces:
    def __init__(self, transition: Array, bounds: Array, weight: Array, piece: int, margin: int) -> None:
        self.bounds, self.weight, self.rows, self.states = bounds, weight, int(bounds[-1]), len(transition)
        count = LANES * -(-self.rows // (LANES * piece))
        piece = rounded_up(-(-self.rows // count), LANES)
        self.edges = np.minimum(np.arange(count + 1) * piece, self.rows)
        self.is_cut = 2 * np.diff(bounds).max() > piece
        if not self.is_cut:
            self.edges, margin = bounds[np.searchsorted(bounds, self.edges)], LANES
        self.piece, self.margin = rounded_up(np.diff(self.edges).max(), LANES), margin
        self.pays, self.tables = piece >= 2 * margin, padded_both_ways(transition)
        self.seams = np.zeros((np.count_nonzero(self.edges[::LANES] < self.rows), 4, self.states, LANES))

    def total(self, visit: Visit, threads: int | None) -> tuple[Any, ...]:
        """Σ ξ, and then the sums of what `visit` returns. Empty if the cuts show, or a row is impossible."""
        groups = max(STRETCH_CELLS // (self.states * LANES * self.piece), 1)
        stretches = [slice(first, first + groups) for first in range(0, len(self.seams), groups)]
        shares = [stretches[at : at + SHARE_STRETCHES] for at in range(0, len(stretches), SHARE_STRETCHES)]
        results = map_shares(partial(self._share, visit), shares, threads)
        sums = add_up(results) if all(results) and self.agree(self.seams) else ()
        return sums if sums and np.isfinite(sums[0]).all() else ()

    def _share(self, visit: Visit, stretches: list[slice]) -> tuple[Any, ...]:
        """A stretch is some groups, each of a piece for every lane."""
        states, cells, results = self.states, (self.piece + 2 * self.margin + 1) * LANES, []
        pairs, kernel = zero_lines(self.tables[0].size, 1).ravel(), lanes_kernel(unrolled(states))
        space = zero_lines(2, cells * states), zero_lines(1, cells)[0], zero_lines(3, states * LANES**2)

        def smooth(edges: Array, seams: Array, scores: Array, posterior: Array, log_total: Array) -> None:
            inputs = self.tables, self.bounds, self.weight, edges, self.piece, self.margin
            kernel(scores, *inputs, posterior, log_total[None], pairs, seams, *space)

        for groups in stretches:
            edges, seams = self.edges[groups.start * LANES : groups.stop * LANES + 1], self.seams[groups]
            read = slice(max(edges[0] - self.margin, 0), min(edges[-1] + self.margin, self.rows))
            results.append(visit(slice(edges[0], edges[-1]), read, partial(smooth, edges, seams)))
            if groups == stretches[0] and edges[-1] < self.rows and not self.agree(seams):
                return ()
        return (added_lanes(pairs, self.tables), *add_up(results))

    def agree(self, seams: Array) -> bool:
        if not self.is_cut:
            return True
        by_piece = seams.transpose(0, 3, 1, 2).reshape(-1, 4, self.states)[: -(-self.rows // self.piece)]
        return sides_agree(by_piece[:-1], by_piece[1:])


def sides_agree(before: Array, after: Array) -> bool:
    """Whether α and γ at the row before each cut are the same on both sides. Seams are (..., 4, S)."""
    left, right = before[..., 2:, :], after[..., :2, :]
    return bool((abs(left - right) <= SEAM_TOLERANCE * left).all())


def _total(
    transition: Array, bounds: Array, weight: Array, visit: Visit, threads: int | None
) -> tuple[Any, ...]:
    for cut in CUTS if bounds[-1] >= FEWEST_ROWS else ():
        pieces = Pieces(transition, bounds, np.ascontiguousarray(weight, float)[None], *cut)
        if pieces.pays and (sums := pieces.total(visit, threads)):
            return sums
    return ()


def smooth_in_pieces(
    emission: Array, transition: Array, bounds: Array, weight: Array, threads: int | None
) -> tuple[Array, ...]:
    """The log totals (C, T), the posteriors (C, S, T) and Σ ξ (C, S, S, 1), unless the cuts show."""
    posterior, log_total, pairs = np.empty(emission.shape), np.empty(emission[:, 0].shape), []
    for c, own in enumerate(transition[..., 0]):

        def visit(rows: slice, read: slice, smooth: Callable[..., None], c: int = c) -> tuple[()]:
            smooth(emission[c, :, read], posterior[c, :, rows], log_total[c, rows])
            return ()

        if not (sums := _total(own, bounds, weight[c], visit, threads)):
            return ()
        pairs.append(sums[0])
    return log_total, posterior, np.array(pairs)[..., None]


def chain_totals(
    coefficients: Array,
    features: Any,
    transition: Array,
    position: Array,
    weights: Array | None,
    threads: int | None,
) -> tuple[float, Array, Array]:
    """As `runtime.chains.chain.chain_totals`. The scores and posteriors never leave the cache."""
    states = len(coefficients)
    logs = np.broadcast_to(transition, (states, states, 1))[..., 0]
    scaled = np.exp(logs - (peak := logs.max()))

    def visit(rows: slice, read: slice, smooth: Callable[..., None]) -> tuple[float, Array]:
        own = features.of_rows(rows)
        posterior, log_total = np.empty((states, own.rows)), np.empty(own.rows)
        smooth(scores_of(coefficients, features.of_rows(read)), posterior, log_total)
        if weights is None:
            return log_total.sum(), totals_of(posterior, own)
        return float(weights[rows] @ log_total), totals_of(posterior * weights[rows], own)

    if isinstance(features, Features) and scaled.min() > SAFE_TRANSITION:
        bounds = features.once(sequence_bounds, position)
        if sums := _total(scaled, bounds, NO_WEIGHTS if weights is None else weights, visit, threads):
            moves = np.diff(bounds) - 1
            count = moves.sum() if weights is None else moves @ weights[bounds[:-1]]
            return sums[1] + peak * count, sums[2], sums[0]
    return unwrap(chain.chain_totals)(coefficients, features, transition, position, weights)
