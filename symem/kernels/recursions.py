"""The compiled loops of forward-backward on rescaled probabilities.

The S states are padded with zeros to P, a whole number of vectors. A window is a run of rows that is
smoothed on its own, in working arrays of shape (rows, P).
"""

from typing import Any

from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import exp, log
from symem.kernels.table import fill, raise_peak
from symem.kernels.vectors import LONG_WIDTH, WIDTH, add_up, item, load, load_long, spread, store
from symem.runtime.chains.scaled_chain import LOSS_TOLERANCE, UNDERFLOW_BOUND
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.table import NEGLIGIBLE

TILE = 64  # rows that stay in the fastest cache while they are transposed
HEADROOM = 2.0**960  # a factor that keeps a row from underflow until it is rescaled


@subroutine
def product(values: Array, row: int, matrices: Array, at: int, size: int) -> Any:
    """One vector of a row times a matrix. `row` and `at` are the flat indices at which they start."""
    result = spread(0.0)
    for block in range(size // WIDTH):
        i, k = row + block * WIDTH, at + block * WIDTH * size
        a = spread(item(values, i)) * load(matrices, k)
        b = spread(item(values, i + 1)) * load(matrices, k + size)
        c = spread(item(values, i + 2)) * load(matrices, k + 2 * size)
        d = spread(item(values, i + 3)) * load(matrices, k + 3 * size)
        result = (a + b) + (c + d) + result
    return result


@subroutine
def read_emissions(scores: Array, first: int, peak: Array, emission: Array, line: Array) -> None:
    """Write exp(scores - peak), from column `first` of (S, T) on, to the rows of `emission`."""
    for start in range(0, len(peak), TILE):
        top, tile = peak[start : start + TILE], emission[start:]
        fill(top, LOG_ZERO)
        for i in range(len(scores)):
            raise_peak(top, scores[i, first + start :])
        for i in range(len(scores)):
            row = scores[i, first + start :]
            whole = len(top) - len(top) % LONG_WIDTH
            for t in range(0, whole, LONG_WIDTH):
                store(line, t, exp(load_long(row, t) - load_long(top, t)))
            for t in range(whole, len(top)):
                line[t] = exp(row[t] - top[t])
            for t in range(len(top)):
                store(tile, t * tile.shape[1] + i, item(line, t))


@subroutine
def rescale(values: Array, row: int, scale: Any) -> None:
    for j in range(row * values.shape[1], (row + 1) * values.shape[1], WIDTH):
        store(values, j, load(values, j) * scale)


@subroutine
def run_forward(
    emission: Array,
    transition: Array,
    position: Array,
    floor: float,
    alpha: Array,
    predicted: Array,
    total: Array,
) -> None:
    """A row is rescaled one step late, so that the next product need not wait for the division."""
    size, scale = alpha.shape[1], spread(1.0)
    for t in range(len(position)):
        opens, step = t == 0 or position[t] == 0, min(t, len(transition) - 1)
        sums = spread(NEGLIGIBLE * HEADROOM / WIDTH)
        for j in range(0, size, WIDTH):
            prior = (
                spread(1.0)
                if opens
                else product(alpha, (t - 1) * size, transition, step * size * size + j, size) * scale
            )
            joint = prior * (load(emission, t * size + j) * HEADROOM) + floor * HEADROOM
            store(predicted, t * size + j, prior)
            store(alpha, t * size + j, joint)
            sums = sums + joint
        if t:
            rescale(alpha, t - 1, scale)
        total[t], scale = add_up(sums) * (1 / HEADROOM), spread(1 / add_up(sums))
    rescale(alpha, len(position) - 1, scale)


@subroutine
def run_backward(transposed: Array, position: Array, alpha: Array, ratio: Array, gamma: Array) -> None:
    """Fill `gamma`, and turn `ratio` from the predicted probability into γ over it, or 0 at a first step."""
    size = alpha.shape[1]
    for t in range(len(position) - 1, -1, -1):
        closes = t == len(position) - 1 or position[t + 1] == 0
        step, arrives = min(t + 1, len(transposed) - 1), spread(1.0 if position[t] else 0.0)
        for j in range(0, size, WIDTH):
            at = t * size + j
            share = load(alpha, at) * (arrives / (load(ratio, at) + spread(NEGLIGIBLE)))
            beta = (
                spread(1.0)
                if closes
                else product(ratio, (t + 1) * size, transposed, step * size * size + j, size)
            )
            store(gamma, at, load(alpha, at) * beta)
            store(ratio, at, share * beta)


@subroutine
def add_outer(sums: tuple[Any, ...], values: Array, at: int, vector: Any) -> tuple[Any, ...]:
    a, b = sums[0] + item(values, at) * vector, sums[1] + item(values, at + 1) * vector
    return a, b, sums[2] + item(values, at + 2) * vector, sums[3] + item(values, at + 3) * vector


@subroutine
def add_pairs(alpha: Array, ratio: Array, start: int, stop: int, pairs: Array) -> None:
    """Add Σₜ alpha[t - 1, i] ratio[t, j], for t from `start` to `stop`, to `pairs`, (P, P)."""
    size = alpha.shape[1]
    for i in range(0, size, WIDTH):
        for j in range(0, size, WIDTH):
            even = odd = (spread(0.0), spread(0.0), spread(0.0), spread(0.0))  # two sums overlap
            for t in range(start, stop - 1, 2):
                even = add_outer(even, alpha, (t - 1) * size + i, load(ratio, t * size + j))
                odd = add_outer(odd, alpha, t * size + i, load(ratio, (t + 1) * size + j))
            if (stop - start) % 2:
                even = add_outer(even, alpha, (stop - 2) * size + i, load(ratio, (stop - 1) * size + j))
            for place in range(WIDTH):
                at = (i + place) * size + j
                store(pairs, at, load(pairs, at) + even[place] + odd[place])


@kernel(
    *(reads(2), reads(3), reads(3), reads(1, types.intp), reads(1), reads(2, types.intp)),
    *(writes(2), writes(1), writes(1, types.boolean), writes(3), writes(3), writes(3), writes(2)),
)
def smooth_windows(
    scores: Array,  # (S, T) log emissions
    transition: Array,  # (T or 1, P, P)
    transposed: Array,
    position: Array,  # (T,)
    weight: Array,  # (T or 0,)
    windows: Array,  # (W, 4): the first row read, the first written, and the ends of those written and read
    posterior: Array,  # (S, T), the first output
    log_total: Array,  # (T,)
    lost: Array,  # (T,), or (0,) for no check
    pairs: Array,  # (T or W, P, P) zeros, for ξ without its factor of `transition`
    seams: Array,  # (W, 4, P), for α and γ at the row before those written, and at the last one written
    space: Array,  # (4, rows, P) zeros
    lines: Array,  # (4, rows)
) -> None:
    emission, alpha, ratio, gamma = space[0], space[1], space[2], space[3]
    peak, total, upper, line = lines[0], lines[1], lines[2], lines[3]
    varying = len(transition) > 1
    for w in range(len(windows)):
        first, end = windows[w, 0], windows[w, 3]
        start, stop = windows[w, 1] - first, windows[w, 2] - first
        places, step = position[first:end], first if varying else 0
        read_emissions(scores, first, peak[: end - first], emission, line)
        for attempt in range(0 if len(lost) else 1, 2):
            floor, sums = (0.0, total) if attempt else (UNDERFLOW_BOUND, upper)
            run_forward(emission, transition[step:], places, floor, alpha, ratio, sums)
        run_backward(transposed[step:], places, alpha, ratio, gamma)

        for t in range(start, stop if len(lost) else 0):
            lost[first + t] |= not abs(upper[t] - total[t]) <= LOSS_TOLERANCE * total[t]
        written, tops, sums = log_total[first + start : first + stop], peak[start:], total[start:]
        for t in range(len(written)):
            written[t] = tops[t] + log(sums[t])
        for i in range(len(scores)):
            for side, t in enumerate((max(start - 1, 0), stop - 1)):
                seams[w, 2 * side, i], seams[w, 2 * side + 1, i] = alpha[t, i], gamma[t, i]
        for t in range(start, stop if len(weight) else 0):
            rescale(ratio, t, spread(weight[first + t]))
        size = 1 if varying else TILE
        for tile in range(start, stop, size):
            tile_end = min(tile + size, stop)
            add_pairs(alpha, ratio, max(tile, 1), tile_end, pairs[first + tile if varying else w])
            for i in range(len(scores)):
                written = posterior[i, first + tile : first + tile_end]
                for t in range(len(written)):
                    written[t] = item(gamma, (tile + t) * gamma.shape[1] + i)
