"""Whether to stream a file, where the user has not said."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

from symem.data.pieces import reading_cost

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
SHARE_OF_MEMORY = 0.5


def memory_limit() -> int:
    """Of the machine, of its container, or of this process, whichever is least."""
    limits = [psutil.virtual_memory().total]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(Path(path).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    return min(limits)


def is_too_large(path: Path) -> bool:
    with suppress(OSError, ValueError):  # whoever reads the file says what is wrong with it
        return path.is_file() and reading_cost(path) > SHARE_OF_MEMORY * memory_limit()
    return False
