"""Shares of one kernel's work, on threads of their own: the caller may be in the pool of the blocks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def map_shares(work: Callable[[Any], Any], shares: Sequence[Any], threads: int | None) -> list[Any]:
    """The results are in the order of the shares, so that their sum does not depend on the threads."""
    if threads == 1 or len(shares) == 1:
        return [*map(work, shares)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(work, shares)]
