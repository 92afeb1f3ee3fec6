"""Finding the data that takes an argument of a distribution out of its domain."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.blocks import Block, Blocks
from symem.runtime.layout import Array, Arrays, Domain

NO_ROW = -1  # a fault of data that belongs to no row


def faulty_rows(block: Block, faults: ArrayLike) -> list[int]:
    """The first row of the block, if any, that has a fault. It counts in the caller's order of rows."""
    if not np.ndim(faults):
        return [NO_ROW] * bool(np.greater(faults, 0))
    rows = block.span.start + np.flatnonzero(np.greater(faults, 0))
    return np.sort(rows if block.data.order is None else block.data.order[rows])[:1].tolist()


def arbitrary_params(data: Blocks) -> Arrays:
    """Values with no relation among them, so that an identity which holds there holds everywhere."""
    rng = np.random.default_rng(0)
    return {
        name: arbitrary_value(param.domain, rng.uniform(0.3, 0.7, tuple(map(data.size_of, param.shape))))
        for name, param in data.layout.of_role("param").items()
    }


def arbitrary_value(domain: Domain, shares: Array) -> Array:
    if domain.kind == "simplex":
        return shares / shares.sum(-1, keepdims=True)
    if domain.kind == "covariance":
        return shares @ shares.swapaxes(-1, -2) + np.eye(shares.shape[-1])
    return (
        domain.low + shares * (domain.high - domain.low)
        if domain.high < np.inf
        else max(domain.low, 0) + shares
    )
