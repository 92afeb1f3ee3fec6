"""Forward-backward on probabilities that are rescaled at every step. Shapes are as in `log_chain`.

This is far faster than log space, but a path can underflow and then turn out to be the best one. Where the
transitions allow that, a second forward pass adds a little to every state, which bounds the likelihood from
above. A sequence on which the two passes differ is done again in log space.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from symem.runtime.chains.lane_store import LaneStore
from symem.runtime.chains.lanes import Lanes, at_steps, lanes_for
from symem.runtime.chains.log_chain import SmoothedChain, log_messages, normalise_states, smooth_in_logs
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import NEGLIGIBLE, exponentiate

UNDERFLOW_BOUND = 1e-290  # more than a state can lose in one step
SAFE_TRANSITION = 1e-100  # if none is smaller, what underflows stays negligible
LOSS_TOLERANCE = 1e-11
MODERATE_PEAK = -5.0  # from here to 0, log transitions keep their scale, which saves a pass over the rows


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
) -> tuple[Array, Array, int]:
    """Take each lane from every state before it, until it ends or all lanes have forgotten that state.

    Return α there, (C, S before, S, lanes), its log scale, (C, S before, 1, lanes), and the steps taken.
    """
    alpha = np.where(lanes.opens, 1.0, transitions[0])
    across, scale = np.empty(alpha.shape), np.zeros(alpha[:, :, :1].shape)
    for step, (emission, transition) in enumerate(zip(emissions, transitions, strict=True), 1):
        width = emission.shape[-1]
        if width < alpha.shape[-1]:
            across[..., width : alpha.shape[-1]] = alpha[..., width:]
        if step > 1:
            alpha = propagate(alpha[..., :width], transition[:, None])
        alpha *= emission[:, None]
        if floor:
            alpha += floor
        if step % period == 0:
            scale[..., :width] += np.log(rescale(alpha))
            if step % 8 == 0 and (abs(alpha - alpha[:, :1]) <= 1e-14 * alpha).all():
                break
    across[..., :width] = alpha
    return across, scale, step


def link_pieces(across: Array, lanes: Lanes) -> tuple[Array, Array]:
    """α before each lane and log β after it, (C, S, lanes), by one run over the pieces in both directions."""
    across = np.maximum(across, LOG_ZERO)[..., lanes.lane]
    both = np.concatenate([across, across.swapaxes(1, 2)[..., ::-1]], -1)
    messages = log_messages(np.zeros(both[:, 0].shape), both, lanes.there_and_back, False)
    return normalise_states(messages[..., lanes.piece])[0], messages[..., -1 - lanes.piece]


class ScaledForward:
    """The forward pass, with a list entry for each step of the lanes. It fills `alphas`.

    α is rescaled at every `period`th step, and `floor` is added to it at each one.
    """

    def __init__(
        self,
        emissions: list[Array],
        transitions: list[Array],
        alphas: list[Array],
        lanes: Lanes,
        period: int,
        floor: float,
    ) -> None:
        self.emissions, self.transitions, self.alphas = emissions, transitions, alphas
        self.lanes, self.period, self.floor = lanes, period, floor
        self.totals: dict[int, Array] = {}
        self.before = after = np.zeros(alphas[0].shape)  # α before each lane, and log β after it
        steps = len(alphas)
        if lanes.is_cut:
            across, scale, steps = piece_transitions(emissions, transitions, lanes, period, floor)
            if steps == len(alphas):
                self.before, after = link_pieces(scale + np.log(across), lanes)
            else:  # The later steps can go first, and each piece then depends on its neighbours alone.
                self.advance(across[:, 0], range(steps, len(alphas)))
                previous, following = (np.roll(lanes.lane, shift)[lanes.piece] for shift in (1, -1))
                # A short piece has not been run yet, but what follows it opens a sequence.
                rescale(before := np.where(lanes.opens, 0.0, self.last_alpha()[..., previous]))
                log_beta = np.where(lanes.opens, 0.0, scale[:, :, 0] + np.log(across.sum(2)))
                self.before, after = before, log_beta[..., following]
        self.advance(self.before, range(steps))
        last = self.last_alpha()
        self.last_gamma = normalise_states(np.log(last) + after)[0]
        self.last_beta = self.last_gamma / (last + NEGLIGIBLE)
        self.last_total = rescale(last)

    def advance(self, alpha: Array, steps: range) -> None:
        for step in steps:
            emission = self.emissions[step]
            alpha = propagate(alpha[..., : emission.shape[-1]], self.transitions[step], self.alphas[step])
            if step == 0:
                alpha[..., self.lanes.opens] = 1.0
            alpha *= emission
            if self.floor:
                alpha += self.floor
            if (step + 1) % self.period == 0:
                self.totals[step] = rescale(alpha)

    def earlier(self, step: int) -> Array:
        """α before this step."""
        return self.alphas[step - 1][..., : self.alphas[step].shape[-1]] if step else self.before

    def last_alpha(self) -> Array:
        """At the end of each lane."""
        ends = [self.alphas[stop - 1] for _, stop in reversed(self.lanes.stages)]
        return np.concatenate([ends[0], *[end[..., later.shape[-1] :] for later, end in pairwise(ends)]], -1)

    def log_scale(self) -> Array:
        """Of all that each lane was divided by, (C, lanes)."""
        scale = np.log(self.last_total)
        for total in self.totals.values():
            scale[..., : total.shape[-1]] += np.log(total)
        return scale[:, 0]


def scaled_backward(forward: ScaledForward) -> Array:
    """Overwrite the emissions with γ. Return the sum over all steps of ξ without its factor of transition."""
    beta, counts = forward.last_beta[..., :0], np.zeros(forward.transitions[0].shape[:-1])
    for step in reversed(range(len(forward.alphas))):
        alpha, emission = forward.alphas[step], forward.emissions[step]
        width = alpha.shape[-1]
        if beta.shape[-1] < width:
            beta = np.concatenate([beta, forward.last_beta[..., beta.shape[-1] : width]], -1)
        if step in forward.totals:  # β has no bound in a state that cannot be reached
            ratio = np.minimum(emission / forward.totals[step] * beta, 1 / UNDERFLOW_BOUND)
        else:
            ratio = emission * beta
        np.multiply(alpha, beta, out=emission)
        if step == 0:
            ratio[..., forward.lanes.opens] = 0.0  # no transition leads to a first step
        counts += forward.earlier(step) @ ratio.mT
        propagate(ratio, forward.transitions[step].swapaxes(1, 2), beta)
    return counts[..., None]


def pair_factors(forward: ScaledForward, weight: Array) -> Iterator[tuple[Array, Array]]:
    """After the backward pass: each step's factors of weight * ξᵢⱼ = earlierᵢ * transitionᵢⱼ * ratioⱼ."""
    weight = forward.lanes.pack(weight[:, None])
    for step, (gamma, columns) in enumerate(zip(forward.emissions, forward.lanes.columns, strict=True)):
        earlier, ratio = forward.earlier(step), gamma * weight[..., columns]
        ratio /= propagate(earlier, forward.transitions[step]) + NEGLIGIBLE
        yield earlier, ratio


def underflowed_rows(forward: ScaledForward, upper: ScaledForward) -> Array:
    """Where the two passes differ."""
    total, upper_total = (
        np.concatenate([each.totals[step] for step in sorted(each.totals)], -1) for each in (forward, upper)
    )
    steps_agree = (abs(upper_total - total) <= LOSS_TOLERANCE * total).all((0, 1))
    ends_agree = (abs(upper.last_gamma - forward.last_gamma) <= LOSS_TOLERANCE).all((0, 1))
    return np.append(forward.lanes.row[~steps_agree], forward.lanes.last_row[~ends_agree])


@replaceable
def scaled_smoother(
    emission: Array, transition: Array, position: Array, check: bool
) -> tuple[SmoothedChain, Array]:
    """Smooth with log emissions, and transitions that are probabilities of at most 1.

    If asked to `check`, also return the rows at which underflow shows.
    """
    problems, states, rows = emission.shape
    lanes = lanes_for(position, problems * states, 2 * problems * states**2)
    space = np.empty((2, *emission.shape))  # fresh memory is dear, so each half serves two ends
    log_total = np.empty((problems, rows))

    def take_out_peaks(scores: Array, their_rows: Array | slice) -> None:
        log_total[:, their_rows] = exponentiate(scores, 1)[:, 0]

    store, alphas = LaneStore(lanes, space[0]), lanes.by_step(space[1])
    store.write(emission, take_out_peaks)
    packed, smallest = lanes.pack(transition), transition.min()
    transitions = [at_steps(packed, columns) for columns in lanes.columns]
    period = next((steps for steps in (8, 4, 2) if smallest**steps > SAFE_TRANSITION), 1)
    run_forward = partial(ScaledForward, store.steps, transitions, alphas, lanes, period)
    upper = run_forward(UNDERFLOW_BOUND) if check else None
    forward = run_forward(0.0)
    lost = underflowed_rows(forward, upper) if upper else np.empty(0, np.intp)
    log_total[:, lanes.last_row] += forward.log_scale()
    counts = scaled_backward(forward)
    varying = transition.shape[-1] > 1
    is_alone = not varying and lanes.opens.sum() == 1  # one weight serves all, so α need not be kept
    posterior = store.read(space[1] if is_alone else np.empty(emission.shape))

    def count_pairs(weight: Array | None) -> Array:
        if is_alone or (weight is None and not varying):
            return transition * counts * (1.0 if weight is None else weight[:, :1, None, None])
        factors = pair_factors(forward, (position > 0)[None] * (1.0 if weight is None else weight))
        if varying:
            earlier, ratio = (lanes.join(list(steps)) for steps in zip(*factors, strict=True))
            return transition * earlier[:, :, None] * ratio[:, None]
        return transition * np.asarray(sum(earlier @ ratio.mT for earlier, ratio in factors))[..., None]

    return (log_total, posterior, count_pairs), lost


def smooth_chain(emission: Array, transition: Array, position: Array) -> SmoothedChain:
    """Forward-backward for any log scores, in log space only where that is needed."""
    scaled = transition.reshape(len(transition), -1, transition.shape[-1]).copy()
    peak = exponentiate(scaled, 1)[:, 0]
    if is_moderate := ((peak > MODERATE_PEAK) & (peak <= 0)).all():
        scaled *= np.exp(peak)[:, None]
    check = not scaled.min() > SAFE_TRANSITION
    smoothed, lost = scaled_smoother(emission, scaled.reshape(transition.shape), position, check)
    log_total, posterior, count_scaled = smoothed
    if not is_moderate:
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
