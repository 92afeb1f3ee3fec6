"""Whether to stream a file, where the user has not said."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from symem.fitting.memory import memory_limit
from symem.scaling.pieces import reading_cost

SHARE_OF_MEMORY = 0.5


def is_too_large(path: Path) -> bool:
    with suppress(OSError, ValueError):  # whoever reads the file says what is wrong with it
        return path.is_file() and reading_cost(path) > SHARE_OF_MEMORY * memory_limit().size
    return False
