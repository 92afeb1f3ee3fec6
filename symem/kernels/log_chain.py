"""The compiled recursions in log space. Shapes are as in `runtime.chains.log_chain`."""

import math

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, subroutine, writes
from symem.kernels.elementary import LOG_ROUNDING, larger
from symem.kernels.sparse_chain import log_sweep, walks_past_zeros
from symem.runtime.chains.sweeps import best_walk
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO, Array

SCORES = reads(3, order="A"), reads(4, order="A"), reads(1, types.intp, "A")


@subroutine
def observe(message: Array, emission: Array, seen: Array) -> None:
    """Write message + emission, less its peak, to `seen`."""
    emission_peak = peak = LOG_ZERO
    for i in range(len(seen)):
        emission_peak = larger(emission_peak, emission[i])
    for i in range(len(seen)):
        seen[i] = message[i] + (emission[i] - emission_peak)
        peak = larger(peak, seen[i])
    for i in range(len(seen)):
        seen[i] -= peak


@subroutine
def best_arrival(seen: Array, transition: Array) -> tuple[float, int]:
    """The largest seen + transition, and the first state that gives it."""
    peak, source = LOG_ZERO, 0
    for i in range(len(seen)):
        term = seen[i] + transition[i]
        source = i if term > peak else source
        peak = larger(peak, term)
    return peak, source


@kernel(*SCORES, types.boolean, writes(3), writes(1))
def pass_messages(
    emission: Array, onward: Array, position: Array, best: bool, messages: Array, seen: Array
) -> None:
    """Fill `messages`, which starts as zeros."""
    for c in range(len(emission)):
        for t in range(len(position) - 1):
            if position[t + 1] == 0:
                continue
            observe(messages[c, :, t], emission[c, :, t], seen)
            step = min(t, onward.shape[3] - 1)
            for j in range(len(seen)):
                peak, source = best_arrival(seen, onward[c, :, j, step])
                total = 1.0
                for i in range(0 if best else len(seen)):
                    term = seen[i] + onward[c, i, j, step] - peak
                    if not (term < LOG_ROUNDING or (i == source and term == 0)):
                        total += math.exp(term)
                messages[c, j, t + 1] = peak if total == 1 else peak + math.log(total)


@kernel(*SCORES, writes(2, types.intp), writes(2, types.int32), writes(2))
def viterbi(
    emission: Array, transition: Array, position: Array, path: Array, sources: Array, space: Array
) -> None:
    """Fill `path`, (C, T). `sources`, (T, S), is working space, as is `space`, (3, S) of zeros."""
    message, seen, zeros, rows = space[0], space[1], space[2], len(position)
    for c in range(len(emission)):
        for t in range(rows):
            step = min(t, transition.shape[3] - 1)
            for j in range(len(seen)):
                message[j], sources[t, j] = best_arrival(seen, transition[c, :, j, step])
            observe(message if position[t] else zeros, emission[c, :, t], seen)
            if t == rows - 1 or position[t + 1] == 0:
                path[c, t] = best_arrival(seen, zeros)[1]
        for t in range(rows - 1, 0, -1):
            if position[t]:
                path[c, t - 1] = sources[t, path[c, t]]


def _typed(emission: Array, transition: Array, position: Array) -> tuple[Array, Array, Array]:
    return np.asarray(emission, float), np.asarray(transition, float), np.asarray(position, np.intp)


def log_messages(emission: Array, onward: Array, position: Array, best: bool) -> Array:
    """As `runtime.chains.log_chain.log_messages`."""
    if walks := walks_past_zeros(emission, onward, position, IMPOSSIBLE):
        return np.stack([log_sweep(walk, best)[0].T for walk in walks])
    messages = np.zeros(emission.shape)
    pass_messages(*_typed(emission, onward, position), best, messages, np.empty(emission.shape[1]))
    return messages


def most_probable_states(emission: Array, transition: Array, position: Array) -> Array:
    """As `runtime.chains.log_chain.most_probable_states`."""
    if walks := walks_past_zeros(emission, transition, position, IMPOSSIBLE):
        return np.stack([*map(best_walk, walks)])
    problems, states, rows = emission.shape
    path, sources = np.empty((problems, rows), np.intp), np.empty((rows, states), np.int32)
    viterbi(*_typed(emission, transition, position), path, sources, np.zeros((3, states)))
    return path
