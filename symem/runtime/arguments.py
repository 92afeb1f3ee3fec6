"""Finding the data that takes an argument of a distribution out of its domain."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.blocks import Block, Blocks
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Arrays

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
        name: space_of(param.domain).arbitrary(rng.uniform(0.3, 0.7, tuple(map(data.size_of, param.shape))))
        for name, param in data.layout.of_role("param").items()
    }
