"""The compiled forward-backward on eight pieces of the rows at once, each in one lane of a vector.

A step waits for the one before it, so a single piece leaves most of the processor idle. The transitions are
the same at every step, and none is near 0. Working arrays are (steps, S or 1, LANES). A tile is LANES steps.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import Kernel, reads, subroutine, writes
from symem.kernels.elementary import exp, log
from symem.kernels.scalars import on_stack, pointer_to, shifted, spaced
from symem.kernels.table import fill
from symem.kernels.vectors import (
    LINE_WIDTH,
    borrow,
    item,
    larger_of,
    prefetch,
    spread_line,
    store,
    transpose_tile,
)
from symem.kernels.vectors import load_line as load
from symem.runtime.layout import LOG_ZERO, Array

LANES = LINE_WIDTH
MOST_UNROLLED = 4  # states
AHEAD = 2 * LANES  # rows that are on their way: the processor does not foresee so many runs of them
SUMS = 4  # that overlap in a product. The S columns of the transitions are padded to P, a multiple of this

Rows = tuple[int, ...]  # one for each lane, in rising order


def unrolled(states: int) -> int:
    """The constant that a kernel is compiled for, or 0. The loops over a few states then vanish."""
    return states if states <= MOST_UNROLLED else 0


def padded_both_ways(transition: Array) -> Array:
    """(2, S, P): itself, and its transpose."""
    states = len(transition)
    tables = np.zeros((2, states, states + -states % SUMS))
    tables[..., :states] = transition, transition.T
    return tables


def added_lanes(pairs: Array, tables: Array) -> Array:
    """Σ ξ, from what `count_pairs` has gathered."""
    return (pairs.reshape(*tables[0].shape, LANES).sum(-1) * tables[0])[:, : len(tables[0])]


@subroutine
def read_tile(lines: Array, count: int, rows: Rows, target: Array, at: int) -> None:
    """From `count` lines, which have zeros beyond their ends."""
    size, stride, length = count * LANES, lines.strides[0] // 8, lines.shape[1]
    for i in range(count):
        if rows[0] >= 0 and rows[LANES - 1] + LANES <= length:
            for lane in range(LANES):
                prefetch(lines, i * stride + rows[lane] + AHEAD)
            transpose_tile(lines, shifted(rows, i * stride), target, spaced(at + i * LANES, size))
            continue
        for lane in range(LANES):
            for t in range(LANES):
                value = item(lines, i * stride + rows[lane] + t) if 0 <= rows[lane] + t < length else 0.0
                store(target, at + t * size + i * LANES + lane, value)


@subroutine
def write_tile(source: Array, count: int, lines: Array, rows: Rows, ends: Rows, is_whole: bool) -> None:
    size, stride = count * LANES, lines.strides[0] // 8
    for i in range(count):
        if is_whole:
            for lane in range(LANES):
                prefetch(lines, i * stride + rows[lane] - AHEAD)
            transpose_tile(source, spaced(i * LANES, size), lines, shifted(rows, i * stride))
            continue
        for lane in range(LANES):
            for t in range(min(LANES, ends[lane] - rows[lane])):
                store(lines, i * stride + rows[lane] + t, item(source, t * size + i * LANES + lane))


@subroutine
def mark_moves(bounds: Array, first: Rows, steps: int, moves: Array) -> None:
    """1 where a transition leads to a step, and 0 where it opens a sequence or a lane."""
    fill(moves, 1.0)
    for lane in range(LANES):
        moves[lane], low, high = 0.0, 0, len(bounds)
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if bounds[middle] < first[lane] else (low, middle)
        while low < len(bounds) and bounds[low] < first[lane] + steps:
            moves[(bounds[low] - first[lane]) * LANES + lane], low = 0.0, low + 1


@subroutine
def propagate(lines: int, states: int, source: Array, at: int, matrix: Array, target: Array) -> None:
    """target[j] = Σᵢ source[i] matrix[i, j], for a matrix (lines, P)."""
    width = states + -states % SUMS
    for j in range(0, states, SUMS):
        a = b = c = d = spread_line(0.0)
        for i in range(lines):
            own, entry = load(source, at + i * LANES), i * width + j
            a, b = a + own * item(matrix, entry), b + own * item(matrix, entry + 1)
            c, d = c + own * item(matrix, entry + 2), d + own * item(matrix, entry + 3)
        for place, total in enumerate((a, b, c, d)):
            if j + place < states:
                store(target, (j + place) * LANES, total)


@subroutine
def forward(states: int, start: int, transition: Array, space: tuple[Any, ...]) -> None:
    """Turn a tile's scores into emissions over each step's total, and fill its α and log totals."""
    emission, alpha, moves, logs, totals, prior, joint = space
    size = states * LANES
    for t in range(start, start + LANES):
        peak = spread_line(LOG_ZERO)
        for j in range(0, size, LANES):
            peak = larger_of(peak, load(emission, t * size + j))
        for j in range(0, size, LANES):
            store(emission, t * size + j, exp(load(emission, t * size + j) - peak))
        store(logs, (t - start) * LANES, peak)
    for t in range(start, start + LANES):
        move, total = load(moves, t * LANES), spread_line(0.0)
        for j in range(0, size, LANES):
            store(joint, j, (load(prior, j) * move + (1.0 - move)) * load(emission, t * size + j))
            total = total + load(joint, j)
        store(totals, (t - start) * LANES, total)
        propagate(states, states, joint, 0, transition, prior)  # so that it need not wait for the division
        scale = 1.0 / total
        for j in range(0, size, LANES):
            store(prior, j, load(prior, j) * scale)
            store(alpha, t * size + j, load(joint, j) * scale)
            store(emission, t * size + j, load(emission, t * size + j) * scale)
    for at in range(LANES * LANES):
        store(logs, at, item(logs, at) + log(item(totals, at)))


@subroutine
def backward(states: int, start: int, transposed: Array, space: tuple[Any, ...]) -> None:
    """Fill a tile's γ, and turn its emissions into what multiplies α and the transitions in weight * ξ."""
    ratio, alpha, moves, gamma, weights, beta, onward = space
    size = states * LANES
    for own in range(LANES - 1, -1, -1):
        move, at = load(moves, (start + own) * LANES), (start + own) * size
        for j in range(0, size, LANES):
            store(gamma, own * size + j, load(alpha, at + j) * load(beta, j))
            store(onward, j, load(ratio, at + j) * move * load(beta, j))
        propagate(states, states, onward, 0, transposed, beta)
        for j in range(0, size, LANES):
            store(beta, j, load(beta, j) + (1.0 - move))
            store(ratio, at + j, load(onward, j) * load(weights, own * LANES))


@subroutine
def count_pairs(
    lines: int, states: int, steps: int, left: tuple[Array, int], right: tuple[Array, int], pairs: Array
) -> None:
    """Add Σₜ left[t, i] right[t, j] to `pairs`. Each factor is an array, and the place of its first step."""
    (first, i_start), (second, j_start) = left, right
    size, width = states * LANES, states + -states % SUMS
    for j in range(0, states, SUMS):
        for i in range(lines):
            a = b = c = d = spread_line(0.0)
            for t in range(steps):
                own, at = load(first, i_start + (t * lines + i) * LANES), j_start + t * size + j * LANES
                a, b = a + own * load(second, at), b + own * load(second, at + LANES)
                c, d = c + own * load(second, at + 2 * LANES), d + own * load(second, at + 3 * LANES)
            for place, total in enumerate((a, b, c, d)):
                if j + place < states:
                    at = (i * width + j + place) * LANES
                    store(pairs, at, load(pairs, at) + total)


@cache
def lanes_kernel(fixed_states: int) -> Kernel:
    def smooth_lanes(
        scores: Array,  # (S, rows) from the first margin on. Like `posterior`, it has contiguous lines
        transition: Array,  # (2, S, P), and its transpose
        bounds: Array,  # the first row of each sequence, and then the number of rows
        weight: Array,  # (1, T or 0)
        edges: Array,  # the first row of each piece, and then the end of the last
        piece: int,  # the most rows of one: a multiple of LANES, as `margin` is
        margin: int,
        posterior: Array,  # (S, rows) from the first piece on, the first output
        log_total: Array,  # (1, rows), likewise
        pairs: Array,  # (S, P, LANES), flat. It gains ξ without its factor of `transition`
        seams: Array,  # (groups, 4, S, LANES): α and γ at the row before each piece, and `piece` rows later
        wide: Array,  # (2, (steps + 1) * S * LANES) of working space
        moves: Array,  # (steps * LANES,)
        tiles: Array,  # (3, LANES * S * LANES)
    ) -> None:
        states, steps, origin = fixed_states or len(scores), piece + 2 * margin, max(edges[0] - margin, 0)
        scores, weight, posterior, log_total = (
            borrow(scores),
            borrow(weight),
            borrow(posterior),
            borrow(log_total),
        )
        wide, tiles, transition, size = borrow(wide), borrow(tiles), borrow(transition), states * LANES
        emission, alpha, tile, weights = wide[0], wide[1], tiles[0], tiles[1]
        message, spare = pointer_to(tiles[2]), pointer_to(tiles[2, size:])
        if fixed_states:  # the compiler then keeps them in registers
            message, spare = on_stack(), on_stack()
        space = emission, alpha, borrow(moves), tile, weights, message, spare
        for group in range(len(seams)):
            first, ends = (
                shifted(edges[group * LANES :], -margin),
                shifted(edges[group * LANES + 1 :], -edges[0]),
            )
            shortest = steps  # at which a piece ends
            for lane in range(LANES):
                shortest = min(shortest, ends[lane] + edges[0] - first[lane])
            mark_moves(bounds, first, steps, moves)
            for j in range(0, size, LANES):
                store(message, j, spread_line(0.0))
            for t in range(0, steps, LANES):
                read_tile(scores, states, shifted(first, t - origin), emission, t * size)
                forward(states, t, transition[0], space)
                if t >= margin:
                    write_tile(tile, 1, log_total, shifted(first, t - edges[0]), ends, t + LANES <= shortest)
            for j in range(0, size, LANES):
                store(message, j, spread_line(1.0))
            fill(weights, 1.0)
            for t in range(steps - LANES, margin - 2 * LANES, -LANES):
                is_own, rows = margin <= t < margin + piece, shifted(first, t - edges[0])
                if weight.size:
                    read_tile(weight, 1, shifted(first, t), weights, 0)
                for at in range(LANES * LANES if t + 2 * LANES > shortest else 0):
                    is_inside = rows[at % LANES] + at // LANES < ends[at % LANES]
                    weights[at] = (weights[at] if weight.size else 1.0) * is_inside
                backward(states, t, transition[1], space)
                if is_own:
                    count_pairs(states, states, LANES, (alpha, (t - 1) * size), (emission, t * size), pairs)
                    write_tile(tile, states, posterior, rows, ends, t + LANES <= shortest)
                for j in range(0, size if t + LANES in (margin, margin + piece) else 0, LANES):
                    store(seams[group, 2 * is_own], j, load(alpha, (t + LANES - 1) * size + j))
                    store(seams[group, 2 * is_own + 1], j, load(tile, (LANES - 1) * size + j))

    smooth_lanes.__name__ += f"_{fixed_states}"
    whole = reads(1, types.intp)
    inputs = reads(2, order="A"), reads(3), whole, reads(2), whole, types.intp, types.intp
    outputs = (
        types.Array(types.float64, 2, "A"),
        writes(2),
        writes(1),
        writes(4),
        writes(2),
        writes(1),
        writes(2),
    )
    return Kernel(smooth_lanes, inputs + outputs)
