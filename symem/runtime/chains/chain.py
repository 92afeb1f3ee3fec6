"""The posterior of finite Markov chains whose transitions are the same at every step."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symem.runtime.arrays import spread
from symem.runtime.chains.log_chain import log_forward, most_probable_states, normalise_states, smooth_in_logs
from symem.runtime.chains.scaled_chain import smooth_chain
from symem.runtime.features import scores_of, totals_of
from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable


class Chain:
    """What the data say of coupled chains, whose K joint values act as one chain. Scores are logs.

    `emission` is (*values, *context, T), with the initial distribution included at first steps. `values` has
    an axis for each chain, and `context` holds C independent problems. `position`, (T,), is each row's place
    in its sequence. Work that depends on that array alone is remembered, so it must not change afterwards.

    `log_total`, (*context, T), sums over a sequence to its log normaliser. `posterior` is like `emission`.
    """

    log_total: Array
    posterior: Array

    def __init__(self, emission: Array, position: Array, chains: int) -> None:
        self.sizes, self.context = emission.shape[:chains], emission.shape[chains:-1]
        self.position = position
        self.emission = self.flattened(emission, self.sizes)

    def flattened(self, scores: Array, *axes: tuple[int, ...]) -> Array:
        """To (C, ..., steps), with one axis for each run of `axes`. Axes of length 1 are spread."""
        steps = np.shape(scores)[-1]
        full = spread(np.asarray(scores, float), (*sum(axes, ()), *self.context, steps))
        return np.moveaxis(full.reshape(*map(math.prod, axes), -1, steps), -2, 0)

    def in_declared_axes(self, values: Array, leading: tuple[int, ...] = ()) -> Array:
        """(C, ..., steps) to (*leading, *context, steps)."""
        return np.moveaxis(values, 0, -2).reshape(*leading, *self.context, values.shape[-1])

    def forwards(self, compute: Callable[[Array, Array, Array], Array]) -> Array:
        """A function of the emissions, transitions and positions, which reads no row after its own."""
        raise NotImplementedError

    def current(self, probability: Array) -> Array:
        """From the probabilities of the states to those of the current values, (C, K, T)."""
        return probability

    def best_values(self) -> Array:
        """(C, T)"""
        raise NotImplementedError

    def filtered(self) -> Array:
        """The posterior at each step, given no later data."""
        forward = self.forwards(lambda *scores: self.current(normalise_states(log_forward(*scores))[0]))
        return self.in_declared_axes(forward, self.sizes)

    def evidence(self) -> Array:
        """The log score of each step, given those before it: (*context, T)."""
        return self.in_declared_axes(self.forwards(lambda *scores: smooth_in_logs(*scores)[0]))

    def path(self) -> Array:
        """The most probable path of each chain, (chains, *context, T)."""
        return np.array(np.unravel_index(self.best_values(), self.sizes)).reshape(-1, *self.log_total.shape)


class SteadyChain(Chain):
    def __init__(self, emission: Array, transition: Array, position: Array, chains: int) -> None:
        super().__init__(emission, position, chains)
        self.transition = self.flattened(transition, self.sizes, self.sizes)
        log_total, posterior, self.count_pairs = smooth_chain(self.emission, self.transition, position)
        self.log_total = self.in_declared_axes(log_total)
        self.posterior = self.in_declared_axes(posterior, self.sizes)

    def forwards(self, compute: Callable[[Array, Array, Array], Array]) -> Array:
        return compute(self.emission, self.transition, self.position)

    def best_values(self) -> Array:
        return most_probable_states(self.emission, self.transition, self.position)

    def pairs(self, weight: Array | None = None) -> Array:
        """Σₜ weightₜ ξₜ, (*earlier values, *values, *context). A weight is constant within a sequence."""
        if weight is not None:
            weight = np.broadcast_to(weight, self.log_total.shape).reshape(self.emission[:, 0].shape)
        return self.in_declared_axes(self.count_pairs(weight), 2 * self.sizes)[..., 0]


def forward_backward(emission: Array, transition: Array, position: Array, chains: int = 1) -> SteadyChain:
    """Smooth a `Chain`. `transition` broadcasts to (*earlier values, *values, *context, 1)."""
    return SteadyChain(emission, transition, position, chains)


@replaceable
def chain_totals(
    coefficients: Array, features: Array, transition: Array, position: Array, weights: Array | None
) -> tuple[float, Array, Array]:
    """The log-likelihood, the totals (K, features) and Σ ξ, where the features give all the emissions."""
    chain = forward_backward(scores_of(coefficients, features), transition, position)
    if weights is None:
        return chain.log_total.sum(), totals_of(chain.posterior, features), chain.pairs()
    return (
        float(weights @ chain.log_total),
        totals_of(chain.posterior * weights, features),
        chain.pairs(weights),
    )
