"""A finite chain within each row of a wide table. The rows, laid end to end, are the sequences."""

from __future__ import annotations

import math

import numpy as np

from symem.runtime.chains.varying_chain import VaryingChain
from symem.runtime.layout import Array
from symem.runtime.reports import likeliest_path
from symem.runtime.windows import row_windows


class RowChains:
    """Like `VaryingChain`, with the axes (rows, steps) in place of its last, and `transition` an array."""

    def __init__(self, emission: Array, transition: Array, orders: tuple[int, ...] = (1,)) -> None:
        self.shape = rows, steps = emission.shape[-2:]
        position, transition = np.tile(np.arange(steps), rows), self.joined(transition)
        states = math.prod(size**order for size, order in zip(emission.shape, orders, strict=False))
        windows = row_windows(position, states**2 * math.prod(emission.shape[len(orders) : -2]))
        self.chain = VaryingChain(
            self.joined(emission),
            lambda run: transition[..., run[0] : run[-1] + 1],
            position,
            windows,
            orders,
        )
        self.log_total, self.posterior = self.by_row(self.chain.log_total), self.by_row(self.chain.posterior)

    def joined(self, values: Array) -> Array:
        return np.broadcast_to(values, np.shape(values)[:-2] + self.shape).reshape(*np.shape(values)[:-2], -1)

    def by_row(self, values: Array) -> Array:
        return values.reshape(values.shape[:-1] + self.shape)

    def filtered(self) -> Array:
        return self.by_row(self.chain.filtered())

    def pairs(self) -> Array:
        return self.by_row(np.concatenate([*map(self.chain.pairs, self.chain.windows)], -1))

    def filtered_pairs(self) -> Array:
        return self.by_row(np.concatenate([*map(self.chain.filtered_pairs, self.chain.windows)], -1))

    def likeliest_path(self, context: Array | int) -> Array:
        """(chains, steps, rows), under the likeliest state of the `context`."""
        return self.by_row(likeliest_path(self.chain.path(), self.joined(np.asarray(context)))).swapaxes(1, 2)
