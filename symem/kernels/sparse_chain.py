"""The compiled recursions over a chain's possible moves. Shapes are as in `runtime.chains.sweeps`.

Smoothing works on probabilities, scaled so that Σ α β = 1. What underflows in α then changes the likelihood
by less than its own size times β, so a sequence is done again in log space only if some β is huge. α is kept
for a span of rows at a time, and the earlier spans of a long sequence are computed twice.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import LOG_ROUNDING, larger, log
from symem.kernels.memory import zero_lines
from symem.kernels.recursions import read_emissions
from symem.kernels.runs import DIAGONAL, FAN_IN, FAN_OUT, runs_of
from symem.kernels.table import fill
from symem.kernels.vectors import LONG_WIDTH, add_up, borrow, item, load_long, spread_long, store, zero_from
from symem.runtime.chains.lanes import sequence_bounds
from symem.runtime.chains.log_chain import SmoothedChain
from symem.runtime.chains.moves import MoveGraph
from symem.runtime.chains.sweeps import SmoothedWalk, Walk, smooth_walk_in_logs, stacked_results
from symem.runtime.functions import safe_log
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.table import NEGLIGIBLE

SPAN_CELLS, SHORTEST_SPAN = 1 << 19, 64
MOST_COPIED = 1 << 24  # scores; the posterior takes the place of more, where it may
VANISHING, HUGE = 1e-280, 1e255  # less than the first is set to 0, since denormal numbers are slow
FEWEST_SPARSE_STATES, MOST_SPARSE_SHARE = 32, 1 / 8
INDICES = reads(1, types.intp)


@subroutine
def clear(values: Array, start: int, stop: int) -> None:
    for at in range(start, stop, LONG_WIDTH):
        store(values, at, spread_long(0.0))


@subroutine
def move_forward(runs: Array, chance: Array, alpha: Array, at: int) -> None:
    for run in range(len(runs)):
        kind, source, target, slot = runs[run, 0], at + runs[run, 1], at + runs[run, 2], runs[run, 3]
        if kind == DIAGONAL:
            for i in range(0, runs[run, 4], LONG_WIDTH):
                flow = load_long(chance, slot + i) * load_long(alpha, source + i)
                store(alpha, target + i, load_long(alpha, target + i) + flow)
        elif kind == FAN_OUT:
            one = item(alpha, source)
            for i in range(0, runs[run, 4], LONG_WIDTH):
                store(alpha, target + i, load_long(alpha, target + i) + load_long(chance, slot + i) * one)
        elif kind == FAN_IN:
            sums = spread_long(0.0)
            for i in range(0, runs[run, 4], LONG_WIDTH):
                sums = sums + load_long(chance, slot + i) * load_long(alpha, source + i)
            store(alpha, target, item(alpha, target) + add_up(sums))
        else:
            store(alpha, target, item(alpha, target) + item(chance, slot) * item(alpha, source))


@subroutine
def move_backward(runs: Array, chance: Array, alpha: Array, at: int, beta: Array, counts: Array) -> None:
    """`counts` lacks its factor of `chance`."""
    for run in range(len(runs) - 1, -1, -1):
        kind, source, target, slot = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        if kind == FAN_OUT:
            one, sums = item(alpha, at + source), spread_long(0.0)
            for i in range(0, runs[run, 4], LONG_WIDTH):
                later = load_long(beta, target + i)
                sums = sums + load_long(chance, slot + i) * later
                store(counts, slot + i, load_long(counts, slot + i) + later * one)
            store(beta, source, item(beta, source) + add_up(sums))
        elif kind in (DIAGONAL, FAN_IN):
            for i in range(0, runs[run, 4], LONG_WIDTH):
                later = load_long(beta, target + i) if kind == DIAGONAL else spread_long(item(beta, target))
                store(beta, source + i, load_long(beta, source + i) + load_long(chance, slot + i) * later)
                store(
                    counts, slot + i, load_long(counts, slot + i) + load_long(alpha, at + source + i) * later
                )
        else:
            store(beta, source, item(beta, source) + item(chance, slot) * item(beta, target))
            store(counts, slot, item(counts, slot) + item(alpha, at + source) * item(beta, target))


@subroutine
def observe(shape: Any, emission: Array, line: int, factor: float, alpha: Array, at: int) -> float:
    """Multiply the states from `at` on by their emissions and the factor, and add them up."""
    (rows, width, by_column), sums = shape, spread_long(0.0)
    for row in range(rows):
        shared = spread_long(0.0 if by_column else item(emission, line + row) * factor)
        for i in range(0, width, LONG_WIDTH):
            own = load_long(emission, line + i) * factor if by_column else shared
            joint = load_long(alpha, at + row * width + i) * own
            joint = zero_from(VANISHING, joint, joint)
            store(alpha, at + row * width + i, joint)
            sums = sums + joint
    return add_up(sums) + NEGLIGIBLE


@subroutine
def look_back(
    shape: Any, emission: Array, line: int, factor: float, alpha: Array, at: int, beta: Array, stride: int
) -> float:
    """Move β by `stride`, times its emissions and the factor, and leave γ in their place. Gives Σ β."""
    (rows, width, by_column), sums = shape, spread_long(0.0)
    outer, outer_step, inner, inner_step = (
        (width, LONG_WIDTH, rows * width, width) if by_column else (rows * width, width, width, LONG_WIDTH)
    )
    for turn, start in enumerate(range(0, outer, outer_step)):
        own = load_long(emission, line + start) if by_column else spread_long(item(emission, line + turn))
        own, gamma = own * factor, spread_long(0.0)
        for i in range(start, start + inner, inner_step):
            later = load_long(beta, i)
            gamma, sums, earlier = gamma + load_long(alpha, at + i) * later, sums + later, later * own
            store(beta, stride + i, zero_from(VANISHING, earlier, earlier))
            store(beta, i, spread_long(0.0))
        if by_column:
            store(emission, line + start, gamma)
        else:
            store(emission, line + turn, add_up(gamma))
    return add_up(sums)


@kernel(
    *(
        reads(2),
        INDICES,
        reads(1),
        reads(2, types.intp),
        reads(1),
        reads(1),
        types.intp,
        types.intp,
        types.boolean,
    ),
    *(writes(2), writes(1), writes(1), writes(1), writes(1, types.boolean)),
    *(writes(2), writes(2), writes(2), writes(1), writes(1), writes(2)),
)
def smooth_runs(
    scores: Array,  # (M, T) log emissions
    bounds: Array,  # of the sequences
    weight: Array,  # (T,)
    runs: Array,
    chance: Array,  # of each slot's move
    first: Array,  # (stride,), the probabilities at a first step
    rows: int,
    width: int,
    by_column: bool,
    posterior: Array,  # (M or 0, T), the first output
    log_total: Array,  # (T,)
    counts: Array,  # zeros, like `chance`
    firsts: Array,  # zeros, like `first`
    lost: Array,  # (sequences,)
    alpha: Array,  # (span + 2, stride) zeros, and the rest is working space too. The states lead in each row
    saved: Array,  # (spans, stride), α before each span
    emission: Array,  # (span, M padded) zeros
    beta: Array,  # (3 stride,)
    own_counts: Array,  # like `chance`
    lines: Array,  # (2, T + span)
) -> None:
    scores, runs, chance, alpha, beta = (
        borrow(scores),
        borrow(runs),
        borrow(chance),
        borrow(alpha),
        borrow(beta),
    )
    emission, own_counts, total, line = borrow(emission), borrow(own_counts), lines[0], lines[1]
    shape, span, stride, states = (rows, width, by_column), len(emission), alpha.shape[1], rows * width
    for sequence in range(len(lost)):
        begin, end = bounds[sequence], bounds[sequence + 1]
        spans, is_sound = (end - begin - 1) // span + 1, True
        fill(own_counts, 0.0)
        fill(beta, 0.0)
        for turn in range(2 * spans - 1):
            number = min(turn, 2 * spans - 2 - turn)
            start, stop = begin + number * span, min(begin + (number + 1) * span, end)
            read_emissions(scores, start, log_total[start:stop], emission, line)
            for i in range(states if number else 0):
                saved[number, i] = alpha[0, i] = alpha[span, i] if turn < spans else saved[number, i]
            for t in range(start, stop):
                at = (t - start) * stride
                clear(alpha, at + states, at + stride + states)
                if t > begin:
                    move_forward(runs, chance, alpha, at)
                for i in range(0 if t > begin else states):
                    alpha[1, i] = first[i]
                factor = 1 / total[t - 1] if t > begin else 1.0
                total[t] = observe(
                    shape, emission, (t - start) * emission.shape[1], factor, alpha, at + stride
                )
            if turn < spans - 1:
                continue
            if stop == end:
                fill(beta[:states], 1 / total[end - 1])
            for t in range(stop - 1, start - 1, -1):
                at, factor = (t - start) * stride, 1 / total[t - 1] if t > begin else 1.0
                size = look_back(
                    shape, emission, (t - start) * emission.shape[1], factor, alpha, at + stride, beta, stride
                )
                is_sound &= size * max(factor, 1.0) < HUGE
                if t > begin:
                    clear(beta, states, stride)
                    move_backward(runs, chance, alpha, at, beta, own_counts)
            for i in range(len(posterior)):
                written = posterior[i, start:stop]
                for t in range(len(written)):
                    written[t] = item(emission, t * emission.shape[1] + i)
            for t in range(start, stop):
                log_total[t] += log(total[t])
        lost[sequence] = not is_sound
        if is_sound:
            for i in range(len(counts)):
                counts[i] += weight[begin] * own_counts[i] * chance[i]
            for i in range(states):
                firsts[i] += weight[begin] * first[i] * beta[stride + i]
        else:  # a run reads past its end, where it must find numbers
            clear(alpha, 0, alpha.size)
            clear(emission, 0, emission.size)


def _aligned_zeros(*shape: int) -> Array:
    return zero_lines(1, math.prod(shape))[0, : math.prod(shape)].reshape(shape)


def walk_cost(walk: Walk, sizes: tuple[int, ...], emitting: tuple[int, ...]) -> float:
    """As `runtime.chains.sparse_chain.walk_cost`."""
    runs = runs_of(walk.graph, sizes, emitting)
    return 40 * len(runs.table) + 2 * (runs.slots + runs.stride) + 300


def smooth_walk(walk: Walk, weight: Array, sizes: tuple[int, ...], emitting: tuple[int, ...]) -> SmoothedWalk:
    """As `runtime.chains.sparse_chain.smooth_walk`."""
    runs, bounds, rows = runs_of(walk.graph, sizes, emitting), sequence_bounds(walk.position), len(weight)
    in_order = bool((np.diff(runs.order) == 1).all())
    scores = np.ascontiguousarray(walk.emission if in_order else walk.emission[runs.order], float)
    chance, first, peak = _aligned_zeros(runs.slots), np.zeros(runs.stride), walk.first.max(initial=LOG_ZERO)
    chance[runs.slot], first[runs.place] = np.exp(walk.score), np.exp(walk.first - peak)
    longest, line = int(np.diff(bounds).max()), -(-len(scores) // LONG_WIDTH) * LONG_WIDTH
    span = min(max(SPAN_CELLS // runs.stride, SHORTEST_SPAN, math.isqrt(longest)), longest)

    def smooth(posterior: Array) -> tuple[Array, ...]:
        results = (
            np.empty(rows),
            _aligned_zeros(runs.slots),
            np.zeros(runs.stride),
            np.empty(len(bounds) - 1, bool),
        )
        shapes = (span + 2, runs.stride), (longest // span + 1, runs.stride), (span, line), (3 * runs.stride,)
        space = (
            *(_aligned_zeros(*shape) for shape in shapes),
            _aligned_zeros(runs.slots),
            np.empty((2, rows + span)),
        )
        inputs = scores, bounds, weight, runs.table, chance, first, runs.rows, runs.width, runs.by_column
        smooth_runs(*inputs, posterior, *results, *space)
        return results

    # A trial run shows whether the scores are needed again, in log space.
    in_place = walk.is_spare and scores.size > MOST_COPIED and not smooth(np.empty((0, rows)))[-1].any()
    log_total, counts, firsts, lost = smooth(posterior := scores if in_place else np.empty(scores.shape))
    log_total[bounds[:-1]] += peak
    posterior = posterior if in_order else posterior[np.argsort(runs.order)]
    counts, firsts = counts[runs.slot], firsts[runs.place]
    if lost.any():
        redo = np.flatnonzero(lost.repeat(np.diff(bounds)))
        log_total[redo], posterior[:, redo], *more = smooth_walk_in_logs(walk.at_rows(redo), weight[redo])
        counts, firsts = counts + more[0], firsts + more[1]
    return log_total, posterior, counts, firsts


@kernel(
    *(reads(2, order="A"), INDICES, reads(1), INDICES, INDICES, reads(1), INDICES, types.boolean),
    *(writes(2), writes(2, types.int32), writes(1), writes(1, types.int32)),
)
def sweep_in_logs(
    emission: Array,
    classes: Array,
    first: Array,
    source: Array,  # in the order of the levels
    target: Array,
    score: Array,
    position: Array,
    best: bool,
    arrived: Array,
    origins: Array,
    nodes: Array,  # working space, as is `origin`, which starts as the number of each state
    origin: Array,
) -> None:
    states, last = len(first), arrived.shape[1]
    for t in range(len(position)):
        for i in range(last):
            nodes[states + i] = LOG_ZERO if position[t] or i < last - states else first[i + states - last]
        for move in range(len(source) if position[t] else 0):
            term, other = nodes[source[move]] + score[move], nodes[target[move]]
            if not term <= other:
                term, other, origin[target[move]] = other, term, origin[source[move]]
            is_lost = best or term - other < LOG_ROUNDING or term <= LOG_ZERO
            nodes[target[move]] = other if is_lost else other + math.log1p(math.exp(term - other))
        for i in range(last):
            arrived[t, i] = nodes[states + i]
        for i in range(last if best else 0):
            origins[t, i] = origin[states + i]
        top = peak = LOG_ZERO
        for i in range(len(emission)):
            top = larger(top, emission[i, t])
        for i in range(states):
            nodes[i] = nodes[last + i] + (emission[classes[i], t] - top)
            peak = larger(peak, nodes[i])
        for i in range(states):
            nodes[i] -= peak


def log_sweep(walk: Walk, best: bool) -> tuple[Array, Array]:
    """As `runtime.chains.sweeps.log_sweep`."""
    graph, rows = walk.graph, len(walk.position)
    moves, nodes = np.concatenate([graph.source[:0], *graph.stages]), len(graph.level)
    arrived, origins = (
        np.empty((rows, nodes - graph.states)),
        np.empty((rows * best, nodes - graph.states), np.int32),
    )
    classes, position = (np.ascontiguousarray(each, np.intp) for each in (walk.classes, walk.position))
    sweep_in_logs(
        *(walk.emission, classes, np.ascontiguousarray(walk.first), graph.source[moves], graph.target[moves]),
        *(walk.score[moves], position, best, arrived, origins),
        *(np.empty(nodes), np.arange(nodes, dtype=np.int32) % graph.states),
    )
    return arrived, origins


def walks_past_zeros(emission: Array, transition: Array, position: Array, zero: float) -> list[Walk]:
    """A chain as in `runtime.chains.log_chain`, by its transitions above `zero`, if few and steady."""
    states = emission.shape[1]
    if transition.shape[-1] > 1 or states < FEWEST_SPARSE_STATES:
        return []
    cells = np.flatnonzero(~(transition <= zero).all(0))
    if len(cells) > MOST_SPARSE_SHARE * states**2:
        return []
    graph, scores = (
        _graph_of_cells(states, cells.tobytes()),
        transition.reshape(len(transition), -1)[:, cells],
    )
    return [
        Walk(graph, score, np.zeros(states), own, np.arange(states), position)
        for score, own in zip(scores, emission, strict=True)
    ]


def smooth_past_zeros(walks: list[Walk]) -> SmoothedChain:
    """As `scaled_smoother`, whose transitions are probabilities."""
    graph, ones = walks[0].graph, np.ones((len(walks), len(walks[0].position)))
    walks = [walk._replace(score=safe_log(walk.score)) for walk in walks]

    def smooth(weights: Array) -> list[Array]:
        pairs = zip(walks, np.array(weights, float), strict=True)
        return stacked_results([smooth_walk(*pair, (graph.states,), (0,)) for pair in pairs])

    log_total, posterior, counts, _ = smooth(ones)

    def count_pairs(weight: Array | None) -> Array:
        pairs = np.zeros((len(walks), graph.states, graph.states, 1))
        pairs[:, graph.source, graph.target - graph.states, 0] = (
            counts if weight is None else smooth(weight)[2]
        )
        return pairs

    return log_total, posterior, count_pairs


@lru_cache(maxsize=4)
def _graph_of_cells(states: int, cells: bytes) -> MoveGraph:
    source, target = np.divmod(np.frombuffer(cells, np.intp), states)
    return MoveGraph(states, np.arange(2).repeat(states), source, target + states)
