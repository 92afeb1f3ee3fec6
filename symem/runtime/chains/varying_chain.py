"""The posterior of finite chains whose transitions vary with the step, or that look several steps back.

Transitions exist for one window of rows at a time. A window that continues a sequence also reads the row
before it, with log α as that row's score. The smoother then gives γ at that row, and γ / α is the β that
ends the window before. These messages are logs, so no path is lost at a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symem.runtime.chains.chain import Chain
from symem.runtime.chains.log_chain import log_forward, most_probable_states, normalise_states
from symem.runtime.chains.scaled_chain import smooth_chain
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO, Array

KEPT_PAIRS = 1 << 22  # elements of ξ that wait to be read; the rest is computed again
LONGEST_MARGIN = 256  # rows, within which most chains forget their state
Messages = dict[int, Array]  # (C, S), by the row whose state they describe


class ChainStates:
    """The joint state of chains with `sizes` values each, which remembers the last `orders` steps of each.

    There are S joint states, and K combinations of the chains' current values.
    """

    def __init__(self, sizes: tuple[int, ...], orders: tuple[int, ...]) -> None:
        self.lagged = tuple(size for size, order in zip(sizes, orders, strict=True) for _ in range(order))
        self.count, self.values = math.prod(self.lagged), math.prod(sizes)
        self.has_memory = self.count > self.values
        self.current: Array = np.arange(self.count)  # (S,): the current values in each state
        self.successor = self.current[None]  # (S or 1, K): the state after each state and new values
        if self.has_memory:
            histories = tuple(size**order for size, order in zip(sizes, orders, strict=True))
            old, new = (
                np.indices(histories).reshape(len(sizes), -1),
                np.indices(sizes).reshape(len(sizes), -1),
            )
            shifted = (old * np.array(sizes)[:, None])[:, :, None] + new[:, None]
            self.current = np.asarray(np.ravel_multi_index(tuple(old), sizes, mode="wrap"))
            self.successor = np.ravel_multi_index(tuple(shifted), histories, mode="wrap")

    def embed(self, emission: Array, transition: Array, position: Array) -> tuple[Array, Array]:
        """Turn scores (C, K, T) and (C, S, K, T) into (C, S, T) and (C, S, S, T)."""
        if not self.has_memory:
            return emission, transition
        emission = emission.take(self.current, 1)
        remembers = ~np.isin(np.arange(self.count), self.successor[0])
        emission[:, remembers[:, None] & (position == 0)] = LOG_ZERO
        square = np.full((len(transition), self.count, self.count, transition.shape[-1]), LOG_ZERO)
        square[:, np.arange(self.count)[:, None], self.successor] = transition
        return emission, square

    def marginal(self, probability: Array) -> Array:
        """(C, S, T) to (C, K, T)."""
        if not self.has_memory:
            return probability
        return np.eye(self.values)[:, self.current] @ probability

    def moves(self, pairs: Array) -> Array:
        """(C, S, S, T) to (C, S, K, T)."""
        return pairs[:, np.arange(self.count)[:, None], self.successor] if self.has_memory else pairs


class VaryingChain(Chain):
    """Chain c looks back `orders[c]` steps, and its values before the start of a sequence are 0.

    `transition_at(rows)` broadcasts to (*lagged, *values, *context, rows). `lagged` has each chain's lags,
    oldest first. Transitions apply at first steps too.
    """

    def __init__(
        self,
        emission: Array,
        transition_at: Callable[[Array], Array],
        position: Array,
        windows: list[Array],
        orders: tuple[int, ...] = (1,),
    ) -> None:
        super().__init__(emission, position, len(orders))
        self.states = ChainStates(self.sizes, orders)
        self.transition_at, self.windows = transition_at, windows
        self.alpha = self.messages_at_cuts(best=False)
        self.beta: Messages = {}
        self.waiting: dict[int, Array] = {}
        log_total, posterior = np.empty(self.emission[:, 0].shape), np.empty(self.emission.shape)
        room = KEPT_PAIRS
        for rows in reversed(windows):
            totals, gamma, count_pairs = smooth_chain(*self.scores(rows, self.alpha, self.beta))
            if (before := rows[0] - 1) in self.alpha:
                possible = (gamma[..., 0] > 0) & (self.alpha[before] > IMPOSSIBLE)
                self.beta[before] = np.where(possible, np.log(gamma[..., 0]) - self.alpha[before], LOG_ZERO)
                totals[:, 1] += totals[:, 0]
            own = slice(rows[0], rows[-1] + 1)
            log_total[:, own], posterior[..., own] = (
                totals[:, -len(rows) :],
                self.current(gamma)[..., -len(rows) :],
            )
            room -= gamma.size * self.states.values
            if room > 0:
                self.waiting[rows[0]] = self.by_move(count_pairs(None), gamma, rows)
        self.log_total = self.in_declared_axes(log_total)
        self.posterior = self.in_declared_axes(posterior, self.sizes)

    def scores(self, rows: Array, alpha: Messages, beta: Messages) -> tuple[Array, Array, Array]:
        """A window as a first-order chain that stands alone: its emissions, transitions and positions."""
        before = rows[0] - 1
        read = np.arange(before if before in alpha else rows[0], rows[-1] + 1)
        position, transition = self.position[read], self.transition_at(read)
        transition = np.broadcast_to(transition, (*np.shape(transition)[:-1], len(read)))
        transition = self.flattened(transition, self.states.lagged, self.sizes)
        emission = self.emission[..., read[0] : read[-1] + 1] + np.where(position == 0, transition[:, 0], 0.0)
        emission, transition = self.states.embed(emission, transition, position)
        if before in alpha:
            emission[..., 0] = alpha[before]
        emission[..., -1] += beta.get(rows[-1], 0.0)
        return emission, transition, np.minimum(position, read - read[0])

    def messages_at_cuts(self, best: bool) -> Messages:
        """log α, normalised, at each row after which a sequence is cut."""
        alpha: Messages = {}
        for rows in self.windows[:-1]:
            if self.position[rows[-1] + 1]:
                last = self.from_any_state(rows, best)
                if last is None:
                    last = log_forward(*self.scores(rows, alpha, {}), best)[..., -1]
                alpha[rows[-1]] = last - normalise_states(last.copy())[1][:, None]
        return alpha

    def from_any_state(self, rows: Array, best: bool) -> Array | None:
        """log α at the window's end from its last few rows, if the state before those makes no difference."""
        count = self.states.count
        margin = min(len(rows) // (4 * count), LONGEST_MARGIN)
        if margin < 2:
            return None
        emission, transition, position = self.scores(rows[-margin:], {}, {})
        emission = emission.repeat(count, 0)
        emission[..., 0] = np.tile(np.where(np.eye(count), 0.0, LOG_ZERO), (len(transition), 1))
        last = log_forward(emission, transition.repeat(count, 0), position, best)[..., -1]
        last = np.maximum(last.reshape(-1, count, count), LOG_ZERO)
        return last[:, 0] if np.allclose(last, last[:, :1], 1e-14, 1e-13) else None

    def by_move(self, pairs: Array, gamma: Array, rows: Array) -> Array:
        """ξ (C, S, S, read) as (*lagged, *values, *context, rows). A first step moves from state 0."""
        moves, first = self.states.moves(pairs)[..., -len(rows) :], self.position[rows] == 0
        moves[:, 0][..., first] = self.current(gamma[..., -len(rows) :][..., first])
        return self.in_declared_axes(moves, self.states.lagged + self.sizes)

    def pairs(self, rows: Array) -> Array:
        """ξ at each row of one of the windows."""
        if (kept := self.waiting.pop(rows[0], None)) is not None:
            return kept
        _, gamma, count_pairs = smooth_chain(*self.scores(rows, self.alpha, self.beta))
        return self.by_move(count_pairs(None), gamma, rows)

    def filtered_pairs(self, rows: Array) -> Array:
        """The same, given no later data."""
        emission, transition, position = self.scores(rows, self.alpha, {})
        forward = log_forward(emission, transition, position)
        look_back, _ = normalise_states(np.roll(forward, 1, -1)[:, :, None] + transition)
        gamma, _ = normalise_states(forward)
        return self.by_move(np.where(position > 0, look_back * gamma[:, None], 0.0), gamma, rows)

    def forwards(self, compute: Callable[[Array, Array, Array], Array]) -> Array:
        parts = [
            compute(*self.scores(rows, self.alpha, {}))[..., -len(rows) :].copy() for rows in self.windows
        ]
        return np.concatenate(parts, -1)

    def current(self, probability: Array) -> Array:
        return self.states.marginal(probability)

    def best_values(self) -> Array:
        alpha, path = self.messages_at_cuts(best=True), np.empty(self.emission[:, 0].shape, np.intp)
        chosen: Messages = {}
        for rows in reversed(self.windows):
            states = most_probable_states(*self.scores(rows, alpha, chosen))
            path[:, rows] = states[:, -len(rows) :]
            if rows[0] - 1 in alpha:
                chosen[rows[0] - 1] = np.where(np.arange(self.states.count) == states[:, :1], 0.0, LOG_ZERO)
        return self.states.current[path]
