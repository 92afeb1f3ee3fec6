"""Runs of a block's rows. What has an axis for each of two steps of a chain exists for one run at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from symem.runtime.blocks import MOST_BLOCK_ELEMENTS, Block, add_up
from symem.runtime.layout import Array, Arrays, PastLimit

WINDOW_ELEMENTS = 1 << 20  # in the widest array of a window
SAVED_ELEMENTS = 1 << 24  # over all the data; past this, what is wide is computed again when it is needed
NARROW_ROW = 32  # elements, which are saved for any number of rows


def row_windows(position: Array, width: int) -> list[Array]:
    """The rows of each window, for arrays of `width` elements to a row. Only a long sequence is cut."""
    if 4 * width > MOST_BLOCK_ELEMENTS:
        raise PastLimit(
            f"One step of the chain needs {width:,} numbers, which is past the limit of "
            f"{MOST_BLOCK_ELEMENTS // 4:,}. Use fewer states, or look fewer steps back."
        )
    size = max(WINDOW_ELEMENTS // width, 2)
    starts = np.arange(0, len(position), size)
    starts = np.unique(np.where(position[starts] < size, starts - position[starts], starts))
    return [np.arange(start, stop) for start, stop in pairwise([*starts, len(position)])]


def window_totals(tally: Callable[[Array], tuple[Any, ...]], windows: list[Array]) -> tuple[Any, ...]:
    return add_up(map(tally, windows))


def saving_window_totals(
    tally: Callable[[Array], tuple[Any, ...]], windows: list[Array], block: Block
) -> tuple[Any, ...]:
    """The last value of `tally` is what the M-step needs of the rows. It becomes a way to recall that."""

    def again(rows: Array) -> Arrays:
        return tally(rows)[-1]

    def saving(rows: Array) -> tuple[Any, ...]:
        *sums, saved = tally(rows)
        width = sum(map(np.size, saved.values())) / len(rows)
        fits = width <= NARROW_ROW or width * block.data.rows <= SAVED_ELEMENTS
        return *sums, [(block, saved.copy if fits else partial(again, rows))]

    return window_totals(saving, windows)


def window_reports(report: Callable[[Array], tuple[Array, ...]], windows: list[Array]) -> list[Array]:
    """Each array that `report` gives, joined along its last axis. Numbers are added."""
    by_window = zip(*map(report, windows), strict=True)
    return [np.concatenate(parts, -1) if np.ndim(parts[0]) else np.sum(parts) for parts in by_window]
