"""Forward-backward on probabilities that are rescaled at every step. Shapes are as in `log_chain`.

This is far faster than log space, but a path can underflow and then turn out to be the best one. Where the
transitions allow that, a second forward pass adds a little to every state, which bounds the likelihood from
above. A sequence on which the two passes differ is done again in log space.
"""

from __future__ import annotations

import numpy as np

from symem.runtime.lanes import Lanes, at_steps, lanes_for, row_slabs
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.log_chain import SmoothedChain, log_messages, normalise_states, smooth_in_logs
from symem.runtime.table import NEGLIGIBLE, exponentiate

UNDERFLOW_BOUND = 1e-290  # more than a state can lose in one step
SAFE_TRANSITION = 1e-100  # if none is smaller, what underflows stays negligible
LOSS_TOLERANCE = 1e-11


def propagate(values: Array, transition: Array) -> Array:
    """Σᵢ valuesᵢ transitionᵢⱼ, for (..., S, n) and (..., S, S, n or 1)."""
    if transition.shape[-1] == 1:
        return transition[..., 0].swapaxes(-1, -2) @ values
    return np.einsum("...in,...ijn->...jn", values, transition)


def observe_step(predicted: Array, emission: Array, floor: float, out: Array) -> Array:
    """Write predicted * emission + floor, scaled to sum to 1, to `out`, (..., S, n). Return the sum."""
    np.multiply(predicted, emission, out=out)
    if floor:
        out += floor
    total = np.add.reduce(out, -2, keepdims=True, initial=NEGLIGIBLE)
    out /= total
    return total


def piece_transitions(emission: Array, transition: Array, lanes: Lanes, floor: float) -> Array:
    """The log score of each piece, from the state before it to its last state: (C, S, S, pieces)."""
    predicted = np.where(lanes.opens, 1.0, at_steps(transition, lanes.steps[0][0]))
    across, scale = np.empty(predicted.shape), np.zeros(predicted[:, :, :1].shape)
    starts = slice(None)
    for count, (step, width) in enumerate(lanes.steps):
        if count:
            predicted = propagate(across[:, starts, :, :width], at_steps(transition, step)[:, None])
        running = across[:, starts, :, :width]
        total = observe_step(predicted, emission[:, None, :, step], floor, running)
        if starts.stop is None:
            scale[..., :width] += np.log(total)
            if count % 4 == 3 and (abs(running - running[:, :1]) <= 1e-14 * running).all():
                starts, merged = slice(1), width  # the start is forgotten, so one stands for all
    if starts.stop is not None:
        across[..., :merged] = across[:, :1, :, :merged]
    return (scale + np.maximum(np.log(across), LOG_ZERO))[..., lanes.lane]


def scaled_forward(
    emission: Array, transition: Array, lanes: Lanes, floor: float
) -> tuple[Array, Array, Array, Array]:
    """Return α and its sums in packed order; and α before each lane and γ at its end, (C, S, lanes)."""
    before = after = np.zeros((*emission.shape[:2], len(lanes.piece)))
    if lanes.is_cut:
        across = piece_transitions(emission, transition, lanes, floor)
        after = log_messages(after, across.swapaxes(1, 2)[..., ::-1], lanes.pieces_left, False)
        before = log_messages(before, across, lanes.piece_position, False)
        before, after = normalise_states(before[..., lanes.piece])[0], after[..., -1 - lanes.piece]
    forward, total, previous = np.empty(emission.shape), np.empty(emission[:, :1].shape), before
    for step, width in lanes.steps:
        predicted = propagate(previous[..., :width], at_steps(transition, step))
        if step.start == 0:
            predicted[..., lanes.opens] = 1.0
        previous = forward[..., step]
        total[..., step] = observe_step(predicted, emission[..., step], floor, previous)
    return forward, total[:, 0], before, normalise_states(np.log(forward[..., lanes.last]) + after)[0]


def scaled_smoother(
    emission: Array, transition: Array, position: Array, check: bool
) -> tuple[SmoothedChain, Array]:
    """Smooth with log emissions, and transitions that are probabilities of at most 1.

    If asked to `check`, also return the rows at which underflow shows.
    """
    problems, states, rows = emission.shape
    lanes = lanes_for(position, problems * states, 2 * problems * states**2)
    emission, transition = lanes.pack(emission), lanes.pack(transition)
    slabs = row_slabs(rows, problems * states)
    log_total = np.concatenate([exponentiate(emission[..., slab], 1)[:, 0] for slab in slabs], -1)
    forward, total, before, ending = scaled_forward(emission, transition, lanes, 0.0)
    lost = np.empty(0, np.intp)
    if check:
        _, upper_total, _, upper_ending = scaled_forward(emission, transition, lanes, UNDERFLOW_BOUND)
        agree = (abs(upper_total - total) <= LOSS_TOLERANCE * total).all(0)
        agree[lanes.last] &= (abs(upper_ending - ending) <= LOSS_TOLERANCE).all((0, 1))
        lost = lanes.row[~agree]
    log_total += np.log(total, out=total)

    earlier = [before] + [forward[..., step] for step, _ in lanes.steps[:-1]]
    earlier = [alpha[..., :width] for alpha, (_, width) in zip(earlier, lanes.steps, strict=True)]
    posterior, ratios = emission, []  # the emissions are not needed again
    posterior[..., lanes.last] = ending
    # ξ(i, j) is the earlier α(i) * transition(i, j) * ratio(j), and the earlier γ is its sum over j.
    for count, (step, width) in reversed(list(enumerate(lanes.steps))):
        into = at_steps(transition, step)
        ratio = propagate(earlier[count], into)
        np.divide(posterior[..., step], np.add(ratio, NEGLIGIBLE, out=ratio), out=ratio)
        ratios.append(ratio)
        if count:
            out = posterior[..., lanes.steps[count - 1][0]][..., :width]
            np.multiply(earlier[count], propagate(ratio, into.swapaxes(1, 2)), out=out)
    ratios.reverse()
    ratios[0][..., lanes.opens] = 0.0

    def count_pairs(weight: Array | None) -> Array:
        alphas = earlier
        if weight is not None:
            packed = lanes.pack(weight)[:, None]
            alphas = [
                alpha * packed[..., step] for alpha, (step, _) in zip(earlier, lanes.steps, strict=True)
            ]
        if transition.shape[-1] > 1:
            pairs = transition * np.concatenate(ratios, -1)[:, None] * np.concatenate(alphas, -1)[:, :, None]
            return lanes.unpack(pairs)
        counts = sum(alpha @ ratio.swapaxes(1, 2) for alpha, ratio in zip(alphas, ratios, strict=True))
        return transition * np.asarray(counts)[..., None]

    return (lanes.unpack(log_total), lanes.unpack(posterior), count_pairs), lost


def smooth_chain(emission: Array, transition: Array, position: Array) -> SmoothedChain:
    """Forward-backward for any log scores, in log space only where that is needed."""
    scaled = transition.reshape(len(transition), -1, transition.shape[-1]).copy()
    peak = exponentiate(scaled, 1)[:, 0]
    check = not scaled.min() > SAFE_TRANSITION
    smoothed, lost = scaled_smoother(emission, scaled.reshape(transition.shape), position, check)
    log_total, posterior, count_scaled = smoothed
    np.add(log_total, peak, out=log_total, where=position > 0)
    if not len(lost):
        return smoothed

    sequence = np.cumsum(position == 0)
    redo = np.isin(sequence, sequence[lost])
    log_total[:, redo], posterior[..., redo], count_redone = smooth_in_logs(
        emission[..., redo], at_steps(transition, redo), position[redo]
    )

    def count_pairs(weight: Array | None) -> Array:
        weight = np.ones(log_total.shape) if weight is None else weight
        pairs = np.zeros(transition.shape) if redo.all() else count_scaled(weight * ~redo)
        pairs[..., redo if transition.shape[-1] > 1 else slice(1)] += count_redone(weight[:, redo])
        return pairs

    return log_total, posterior, count_pairs
