"""The posterior of finite Markov chains. Coupled and higher-order chains become one first-order chain."""

from __future__ import annotations

import functools
import math

import numpy as np

from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.log_chain import log_forward, most_probable_states, normalise_states, smooth_in_logs
from symem.runtime.scaled_chain import smooth_chain


class ChainStates:
    """The joint state of chains with `sizes` values each, which remembers the last `orders` steps of each.

    There are S joint states, and K combinations of the chains' current values.
    """

    def __init__(self, sizes: tuple[int, ...], orders: tuple[int, ...]) -> None:
        self.sizes = sizes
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
        """Turn scores (C, K, T) and (C, S, K, steps) into (C, S, T) and (C, S, S, steps)."""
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
        """(C, S, S, steps) to (C, S, K, steps)."""
        return pairs[:, np.arange(self.count)[:, None], self.successor] if self.has_memory else pairs


class Chain:
    """What the data say of the states. Shapes are as in `forward_backward`.

    `log_total`, (*context, T), sums over a sequence to its log normaliser. `posterior` is like `emission`.
    """

    def __init__(
        self, emission: Array, transition: Array, position: Array, orders: tuple[int, ...], varying: bool
    ) -> None:
        self.states = states = ChainStates(emission.shape[: len(orders)], orders)
        self.context, self.position, self.varying = emission.shape[len(orders) : -1], position, varying
        problems, rows = math.prod(self.context), len(position)
        steps = rows if varying else 1
        shape = (*states.lagged, *states.sizes, *self.context, steps)
        transition = np.broadcast_to(np.asarray(transition, float), shape)
        transition = transition.reshape(states.count, states.values, problems, steps).transpose(2, 0, 1, 3)
        emission = np.asarray(emission, float).reshape(states.values, problems, rows).swapaxes(0, 1)
        if varying:
            emission = emission + np.where(position == 0, transition[:, 0], 0.0)
        self.emission, self.transition = states.embed(emission, transition, position)

        log_total, posterior, self.count_pairs = smooth_chain(self.emission, self.transition, position)
        self.log_total = log_total.reshape(*self.context, rows)
        self.posterior = self.in_declared_axes(states.marginal(posterior), states.sizes)

    def in_declared_axes(self, values: Array, leading: tuple[int, ...]) -> Array:
        """(C, ..., steps) to (*leading, *context, steps)."""
        return np.moveaxis(values, 0, -2).reshape(*leading, *self.context, values.shape[-1])

    def expected_moves(self, weight: Array | None) -> Array:
        moves = self.states.moves(self.count_pairs(weight))
        return self.in_declared_axes(moves, self.states.lagged + self.states.sizes)

    def pairs(self, weight: Array | None = None) -> Array:
        """Σₜ weightₜ ξₜ, (*lagged, *current, *context). A weight is constant within a sequence."""
        if self.varying:
            return (self.pairs_by_step() * (1.0 if weight is None else weight)).sum(-1)
        if weight is not None:
            weight = np.broadcast_to(weight, self.log_total.shape).reshape(self.emission[:, 0].shape)
        return self.expected_moves(weight)[..., 0]

    def pairs_by_step(self) -> Array:
        """ξₜ of a varying chain, (*lagged, *current, *context, T)."""
        pairs, first = self.expected_moves(None), self.position == 0
        pairs[(0,) * len(self.states.lagged)][..., first] = self.posterior[..., first]
        return pairs

    def filtered(self) -> Array:
        """The posterior at each step, given no later data."""
        forward, _ = normalise_states(log_forward(self.emission, self.transition, self.position))
        return self.in_declared_axes(self.states.marginal(forward), self.states.sizes)

    def filtered_context(self, log_prior: Array) -> Array:
        """The probability (problems, T) of each of the independent problems, given no later data."""
        steps = smooth_in_logs(self.emission, self.transition, self.position)[0]
        steps = np.maximum(steps - steps.max(0), -1e6)  # so that an impossible step spoils no later sequence
        sums = np.cumsum(steps, -1)
        evidence = sums - (sums - steps)[:, np.arange(len(self.position)) - self.position]
        return normalise_states((log_prior + evidence)[None])[0][0]

    @functools.cached_property
    def best_states(self) -> Array:
        return most_probable_states(self.emission, self.transition, self.position)

    def path(self) -> Array:
        """The most probable path of each chain, (chains, *context, T)."""
        values = self.states.current[self.best_states]
        return np.array(np.unravel_index(values, self.states.sizes)).reshape(-1, *self.log_total.shape)

    def path_score(self) -> Array:
        """Each step's part of the log score of the most probable path, (*context, T)."""
        path = self.best_states
        problem, row = np.arange(len(path))[:, None], np.arange(len(self.position))
        move = self.transition[problem, np.roll(path, 1, -1), path, row if self.varying else 0]
        score = self.emission[problem, path, row] + np.where(self.position > 0, move, 0.0)
        return score.reshape(self.log_total.shape)


def forward_backward(
    emission: Array, transition: Array, position: Array, orders: tuple[int, ...] = (1,), varying: bool = False
) -> Chain:
    """Smooth coupled chains, of which chain c looks back `orders[c]` steps. Scores are logs.

    emission: (*current, *context, T), with the initial distribution included at first steps. `current` has
        an axis for each chain, and `context` holds independent problems.
    transition: broadcasts to (*lagged, *current, *context, T if varying else 1). `lagged` has each chain's
        lags, oldest first. A varying transition applies at first steps too. States before the start are 0.
    position: (T,), each row's place in its sequence. The sequences lie end to end. Work that depends on
        this array alone is remembered, so it must not be changed afterwards.
    """
    return Chain(emission, transition, position, orders, varying)
