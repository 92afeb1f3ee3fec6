"""Forward-backward on probabilities that are rescaled at every step. Shapes are as in `log_chain`.

This is far faster than log space, but a path can underflow and then turn out to be the best one. Where the
transitions allow that, a second forward pass adds a little to every state, which bounds the likelihood from
above. A sequence on which the two passes differ is done again in log space.
"""

from __future__ import annotations

import numpy as np

from symem.runtime.lanes import Lanes, at_steps, lanes_for
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.log_chain import SmoothedChain, log_messages, normalise_states, smooth_in_logs
from symem.runtime.table import NEGLIGIBLE, exponentiate

UNDERFLOW_BOUND = 1e-290  # more than a state can lose in one step
SAFE_TRANSITION = 1e-100  # if none is smaller, what underflows stays negligible
LOSS_TOLERANCE = 1e-11


def propagate(values: Array, transition: Array, out: Array | None = None) -> Array:
    """Σᵢ valuesᵢ transitionᵢⱼ, for (..., S, n) and (..., S, S, n or 1)."""
    if transition.shape[-1] == 1:
        return np.matmul(transition[..., 0].mT, values, out=out)
    return np.einsum("...in,...ijn->...jn", values, transition, out=out)


def rescale(alpha: Array) -> Array:
    """Make `alpha`, (..., S, n), sum to 1 over the states, and return what it was divided by."""
    total = np.add.reduce(alpha, -2, keepdims=True, initial=NEGLIGIBLE)
    alpha /= total
    return total


def piece_transitions(
    emissions: list[Array], transitions: list[Array], lanes: Lanes, period: int, floor: float
) -> Array:
    """The log score of each piece, from the state before it to its last state: (C, S, S, pieces)."""
    alpha = np.where(lanes.opens, 1.0, transitions[0])  # a row for each state before the piece
    across, scale = np.empty(alpha.shape), np.zeros(alpha[:, :, :1].shape)
    for step, (emission, transition) in enumerate(zip(emissions, transitions, strict=True)):
        width = emission.shape[-1]
        if width < alpha.shape[-1]:
            across[..., width : alpha.shape[-1]] = alpha[..., width:]
        if step:
            alpha = propagate(alpha[..., :width], transition[:, None])
        alpha *= emission[:, None]
        if floor:
            alpha += floor
        if (step + 1) % period == 0:
            total = rescale(alpha)
            if alpha.shape[1] > 1:
                scale[..., :width] += np.log(total)
                if step % 8 == 7 and (abs(alpha - alpha[:, :1]) <= 1e-14 * alpha).all():
                    alpha = alpha[:, :1]  # the start is forgotten, so one row stands for all
    across[..., :width] = alpha
    return (scale + np.maximum(np.log(across), LOG_ZERO))[..., lanes.lane]


def link_pieces(across: Array, lanes: Lanes) -> tuple[Array, Array]:
    """α before each lane and log β after it, (C, S, lanes), by one run over the pieces in both directions."""
    both = np.concatenate([across, across.swapaxes(1, 2)[..., ::-1]], -1)
    messages = log_messages(np.zeros(both[:, 0].shape), both, lanes.there_and_back, False)
    return normalise_states(messages[..., lanes.piece])[0], messages[..., -1 - lanes.piece]


class ScaledForward:
    """The forward pass, with a list entry for each step of the lanes. It overwrites the emissions with α.

    α is rescaled at every `period`th step, and `floor` is added to it at each one.
    """

    def __init__(
        self, emissions: list[Array], transitions: list[Array], lanes: Lanes, period: int, floor: float
    ) -> None:
        alpha = after = np.zeros(emissions[0].shape)  # α before each lane, and log β after it
        if lanes.is_cut:
            alpha, after = link_pieces(piece_transitions(emissions, transitions, lanes, period, floor), lanes)
        self.alphas, self.predicted = emissions, lanes.allocate(alpha.shape[:2])
        self.earlier, self.totals = [], []
        for step, (emission, transition) in enumerate(zip(emissions, transitions, strict=True)):
            self.earlier.append(alpha[..., : emission.shape[-1]])
            predicted = propagate(self.earlier[-1], transition, self.predicted[step])
            if step == 0:
                predicted[..., lanes.opens] = 1.0
            alpha = np.multiply(emission, predicted, out=emission)
            if floor:
                alpha += floor
            if (step + 1) % period == 0:
                self.totals.append(rescale(alpha)[:, 0])
        last = np.concatenate([self.alphas[step][..., ended] for step, ended in lanes.endings], -1)
        self.last_gamma = normalise_states(np.log(last) + after)[0]
        self.last_beta = self.last_gamma / (last + NEGLIGIBLE)
        self.last_total = rescale(last)[:, 0]


def scaled_backward(
    forward: ScaledForward, transitions: list[Array], lanes: Lanes, gamma: Array
) -> list[Array]:
    """Fill `gamma` in packed order. Overwrite each predicted probability with γ over it, and return those."""
    beta = forward.last_beta[..., :0]
    steps = zip(forward.alphas, forward.predicted, transitions, lanes.columns, strict=True)
    for alpha, ratio, transition, columns in reversed(list(steps)):
        if beta.shape != alpha.shape:
            beta = np.concatenate([beta, forward.last_beta[..., beta.shape[-1] : alpha.shape[-1]]], -1)
        gamma[..., columns] = np.multiply(beta, alpha, out=beta)
        ratio += NEGLIGIBLE
        propagate(np.divide(beta, ratio, out=ratio), transition.swapaxes(1, 2), beta)
    forward.predicted[0][..., lanes.opens] = 0.0  # no transition leads to a first step
    return forward.predicted


def underflowed_rows(forward: ScaledForward, upper: ScaledForward, lanes: Lanes) -> Array:
    total, upper_total = np.concatenate(forward.totals, -1), np.concatenate(upper.totals, -1)
    steps_agree = (abs(upper_total - total) <= LOSS_TOLERANCE * total).all(0)
    ends_agree = (abs(upper.last_gamma - forward.last_gamma) <= LOSS_TOLERANCE).all((0, 1))
    return np.append(lanes.row[~steps_agree], lanes.row[lanes.last_column[~ends_agree]])


def scaled_smoother(
    emission: Array, transition: Array, position: Array, check: bool
) -> tuple[SmoothedChain, Array]:
    """Smooth with log emissions, and transitions that are probabilities of at most 1.

    If asked to `check`, also return the rows at which underflow shows.
    """
    problems, states, _ = emission.shape
    lanes = lanes_for(position, problems * states, 2 * problems * states**2)
    emission = lanes.pack(emission)
    log_total = exponentiate(emission, 1)[:, 0]
    transitions, smallest = lanes.split(lanes.pack(transition)), transition.min()
    period = next((steps for steps in (8, 4, 2) if smallest**steps > SAFE_TRANSITION), 1)
    forward = ScaledForward(lanes.split(emission), transitions, lanes, period, 0.0)
    lost = np.empty(0, np.intp)
    if check:
        upper = ScaledForward(lanes.split(emission), transitions, lanes, period, UNDERFLOW_BOUND)
        lost = underflowed_rows(forward, upper, lanes)
    for columns, total in zip(lanes.columns[period - 1 :: period], forward.totals, strict=True):
        log_total[:, columns] += np.log(total)
    log_total[:, lanes.last_column] += np.log(forward.last_total)
    ratios = scaled_backward(forward, transitions, lanes, gamma := emission)

    def count_pairs(weight: Array | None) -> Array:
        """ξ(i, j) is the earlier α(i) * transition(i, j) * ratio(j)."""
        earlier = forward.earlier
        if weight is not None:
            earlier = list(map(np.multiply, earlier, lanes.split(lanes.pack(weight[:, None]))))
        if transition.shape[-1] > 1:
            return transition * lanes.join(earlier)[:, :, None] * lanes.join(ratios)[:, None]
        counts = sum(alpha @ ratio.mT for alpha, ratio in zip(earlier, ratios, strict=True))
        return transition * np.asarray(counts)[..., None]

    return (lanes.unpack(log_total), lanes.unpack(gamma), count_pairs), lost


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
