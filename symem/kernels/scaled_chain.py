"""The compiled forward-backward: rows are cut into windows that fit the cache.

A window is a run of whole sequences. Where the transitions vary, it may be a piece of a long one, with
margins as in `kernels.pieces`, which serves the steady chains that it can.
"""

import os
from functools import lru_cache

import numpy as np

from symem.kernels.pieces import sides_agree, smooth_in_pieces
from symem.kernels.recursions import smooth_windows
from symem.kernels.sharing import map_shares
from symem.kernels.sparse_chain import smooth_past_zeros, walks_past_zeros
from symem.kernels.vectors import WIDTH
from symem.runtime.chains.lanes import sequence_bounds
from symem.runtime.chains.log_chain import SmoothedChain
from symem.runtime.layout import Array

WINDOW_CELLS = 4096
PIECE_ROWS = 16_384
MARGIN_ROWS = 512


def plan_windows(bounds: Array, states: int, cut: bool) -> Array:
    """(W, 4): the first row read, the first written, and the ends of those written and read."""
    return _planned(np.asarray(bounds, np.intp).tobytes(), states, cut)


@lru_cache(maxsize=256)
def _planned(content: bytes, states: int, cut: bool) -> Array:
    """Every iteration asks again."""
    bounds = np.frombuffer(content, np.intp)
    rows, lengths = bounds[-1], np.diff(bounds)
    edges = bounds[np.searchsorted(bounds, np.arange(0, rows, max(WINDOW_CELLS // states, 256)))]
    long = np.flatnonzero(cut & (lengths >= 2 * PIECE_ROWS))
    cuts = [np.arange(bounds[s], bounds[s + 1] - PIECE_ROWS + 1, PIECE_ROWS) for s in long]
    edges = np.unique(np.concatenate([edges, *cuts, [rows]]))
    margin = np.where(bounds[np.searchsorted(bounds, edges)] == edges, 0, MARGIN_ROWS)
    return np.stack([(edges - margin)[:-1], edges[:-1], edges[1:], (edges + margin)[1:]], 1)


def seams_agree(windows: Array, seams: Array) -> bool:
    cut = np.flatnonzero(windows[:, 0] < windows[:, 1])
    return sides_agree(seams[:, cut - 1], seams[:, cut])


def scaled_smoother(
    emission: Array, transition: Array, position: Array, check: bool, threads: int | None
) -> tuple[SmoothedChain, Array]:
    """As `runtime.chains.scaled_chain.scaled_smoother`."""
    emission, position = np.ascontiguousarray(emission, float), np.ascontiguousarray(position, np.intp)
    if check and (walks := walks_past_zeros(emission, transition, position, 0.0)) and transition.max() > 0:
        return smooth_past_zeros(walks), np.empty(0, np.intp)
    bounds = sequence_bounds(position)
    problems, states, rows = emission.shape
    steps, size = transition.shape[-1], -(-states // WIDTH) * WIDTH
    padded = np.zeros((problems, steps, size, size))
    padded[..., :states, :states] = transition.transpose(0, 3, 1, 2)
    transposed = padded.swapaxes(2, 3).copy()
    lost = np.zeros(rows if check else 0, bool)

    def attempt(weight: Array, cut: bool) -> tuple[Array, ...]:
        windows = plan_windows(bounds, states, cut)
        posterior, log_total = np.empty(emission.shape), np.empty((problems, rows))
        pairs = np.zeros((problems, rows if steps > 1 else len(windows), size, size))
        seams = np.zeros((problems, len(windows), 4, size))

        def work(share: slice) -> None:
            longest = (windows[share, 3] - windows[share, 0]).max()
            space = np.zeros((4, longest, size)), np.empty((4, longest))
            for c in range(problems):
                inputs = emission[c], padded[c], transposed[c], position, weight[c], windows[share]
                counts = pairs[c] if steps > 1 else pairs[c, share]
                smooth_windows(*inputs, posterior[c], log_total[c], lost, counts, seams[c, share], *space)

        pieces = int(np.count_nonzero(windows[:, 0] < windows[:, 1]))
        workers = max(min(threads or os.cpu_count() or 1, pieces // 2), 1)
        ends = np.arange(workers + 1) * len(windows) // workers
        map_shares(work, [*map(slice, ends, ends[1:])], workers)
        if pieces and not seams_agree(windows, seams):
            return ()
        counts = (pairs if steps > 1 else pairs.sum(1, keepdims=True))[..., :states, :states]
        return log_total, posterior, transition * counts.transpose(0, 2, 3, 1)

    def smooth(weight: Array) -> tuple[Array, ...]:
        """Not by recursion: a function that holds itself would keep these arrays alive after the call."""
        in_pieces = (
            steps == 1 and not check and smooth_in_pieces(emission, transition, bounds, weight, threads)
        )
        return in_pieces or attempt(weight, steps > 1 and not check) or attempt(weight, False)

    log_total, posterior, pairs = smooth(np.empty((problems, 0)))

    def count_pairs(weight: Array | None) -> Array:
        return pairs.copy() if weight is None else smooth(np.ascontiguousarray(weight, float))[2]

    return (log_total, posterior, count_pairs), np.flatnonzero(lost)
