"""Recursions along a finite chain in log space, where nothing underflows.

There are C independent problems with S states and T rows. `emission` is (C, S, T). `transition` is
(C, S, S, T), and leads into each row, or (C, S, S, 1). The first step of a sequence has no transition.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.runtime.arrays import row_slabs
from symem.runtime.chains.lanes import at_steps, lanes_for, reversed_position, sequence_bounds
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import LOG_UNDERFLOW, normalise

# Log totals (C, T), posteriors (C, S, T), and a function from weights (C, T), or None, to the expected
# number of each transition, in the shape of `transition`.
SmoothedChain = tuple[Array, Array, Callable[[Array | None], Array]]


def log_product(message: Array, transition: Array, best: bool) -> Array:
    """Take (..., S, n) through (..., S, S, n), summing over the old state or keeping the `best` one."""
    terms = message[..., None, :] + transition
    peak = terms.max(-3, initial=LOG_ZERO)
    if best:
        return peak
    terms -= peak[..., None, :, :]
    return peak + np.log(np.exp(np.maximum(terms, LOG_UNDERFLOW, out=terms), out=terms).sum(-3))


def below_peak(score: Array, axis: int | tuple[int, ...]) -> Array:
    return score - score.max(axis, keepdims=True, initial=LOG_ZERO)


@replaceable
def log_messages(emission: Array, onward: Array, position: Array, best: bool) -> Array:
    """What the earlier rows say of each row's state, (C, S, T), up to a constant for each row.

    The message is 0 at a first step. The next is `log_product` of message + emission, less its peak, and
    the transition `onward` that leads out of the row.
    """
    problems, states, _ = emission.shape
    lanes = lanes_for(position, problems * states**2, 4 * problems * states**3)
    emission, onward = lanes.pack(below_peak(emission, 1)), lanes.pack(onward)
    steps = [(emission[..., columns], at_steps(onward, columns)) for columns in lanes.columns]
    message = np.zeros((problems, states, len(lanes.piece)))
    if lanes.is_cut:  # each piece acts as one transition in a shorter chain
        across = message[:, None] + np.where(np.eye(states), 0.0, LOG_ZERO)[..., None]
        for score, transition in steps:
            running = across[..., : score.shape[-1]]
            running[...] = log_product(
                below_peak(running + score[:, None], (1, 2)), transition[:, None], best
            )
        message = log_messages(message, across[..., lanes.lane], lanes.piece_position, best)[..., lanes.piece]
    messages = []
    for score, transition in steps:
        messages.append(message[..., : score.shape[-1]])
        message = log_product(below_peak(messages[-1] + score, 1), transition, best)
    return lanes.join(messages)


def log_forward(emission: Array, transition: Array, position: Array, best: bool = False) -> Array:
    """log α, (C, S, T), up to a constant for each row."""
    messages = log_messages(emission, np.roll(transition, -1, -1), position, best)
    return below_peak(messages + below_peak(emission, 1), 1)


def log_backward(emission: Array, transition: Array, position: Array) -> Array:
    """log β, (C, S, T), up to a constant for each row."""
    backward = transition.swapaxes(1, 2)[..., ::-1]
    return log_messages(emission[..., ::-1], backward, reversed_position(position), False)[..., ::-1]


def normalise_states(score: Array) -> tuple[Array, Array]:
    """`normalise` along axis 1."""
    probability, log_total = normalise(score.swapaxes(0, 1))
    return probability.swapaxes(0, 1), log_total


def smooth_in_logs(emission: Array, transition: Array, position: Array) -> SmoothedChain:
    """Forward-backward for any scores."""
    problems, states, rows = emission.shape
    forward = log_forward(emission, transition, position)
    posterior, _ = normalise_states(forward + log_backward(emission, transition, position))
    before = np.roll(forward - normalise_states(forward.copy())[1][:, None], 1, -1)
    slabs = row_slabs(rows, problems * states**2)

    def look_back(slab: slice) -> tuple[Array, Array]:
        """p(previous state | state, past), and log p(state | past)."""
        return normalise_states(before[:, :, None, slab] + at_steps(transition, slab))

    def count_pairs(weight: Array | None) -> Array:
        arrivals = posterior * (position > 0) * (1.0 if weight is None else weight[:, None])
        if transition.shape[-1] > 1:
            return look_back(slice(None))[0] * arrivals[:, None]
        counts = sum(np.einsum("cijt,cjt->cij", look_back(slab)[0], arrivals[..., slab]) for slab in slabs)
        return np.asarray(counts)[..., None]

    predicted = np.concatenate([look_back(slab)[1] for slab in slabs], -1)
    return normalise_states(emission + np.where(position > 0, predicted, 0.0))[1], posterior, count_pairs


@replaceable
def most_probable_states(emission: Array, transition: Array, position: Array) -> Array:
    """The Viterbi path, (C, T)."""
    problems, states, rows = emission.shape
    forward = log_forward(emission, transition, position, best=True)
    onward = np.roll(transition, -1, -1)
    # choice[c, j, t] is the best state at row t, given state j `reach` rows later.
    choice = np.empty(emission.shape, np.intp)
    for slab in row_slabs(rows, problems * states**2):
        choice[..., slab] = (forward[:, :, None, slab] + at_steps(onward, slab)).argmax(1)
    last = sequence_bounds(position)[1:] - 1
    choice[..., last] = forward[..., last].argmax(1)[:, None]
    reach, undecided = 1, np.arange(rows)
    while len(undecided := undecided[np.ptp(choice[..., undecided], axis=1).any(0)]):
        choice[..., undecided] = np.take_along_axis(choice[..., undecided], choice[..., undecided + reach], 1)
        reach *= 2
    return choice[:, 0]
