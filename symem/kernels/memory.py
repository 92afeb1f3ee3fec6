"""Arrays that start at a line of the cache, so that no vector lies across two."""

from collections.abc import Callable

import numpy as np

from symem.kernels.vectors import LINE_WIDTH
from symem.runtime.layout import Array


def rounded_up(count: int, unit: int) -> int:
    return int(count + -count % unit)


def zero_lines(count: int, width: int, make: Callable[[int], Array] = np.zeros) -> Array:
    """Each row fills whole lines of the cache."""
    width = rounded_up(width, LINE_WIDTH)
    memory = make(count * width + LINE_WIDTH)
    return memory[-memory.ctypes.data // 8 % LINE_WIDTH :][: count * width].reshape(count, width)


def padded(lines: Array) -> Array:
    copy = zero_lines(*lines.shape)
    copy[:, : lines.shape[1]] = lines
    return copy
