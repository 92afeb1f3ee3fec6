"""How much memory this process may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class MemoryLimit(NamedTuple):
    size: int  # in bytes
    source: str  # ends the sentence "... has 2 GB"
    remedy: str  # how to get more

    def __str__(self) -> str:
        return f"{self.source} {in_gigabytes(self.size)}"


def in_gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e10 else f"{size / 1e9:.2g} GB"


def memory_limit() -> MemoryLimit:
    """Of the machine, of its container or job, or of this process, whichever is least."""
    limits = [MemoryLimit(psutil.virtual_memory().total, "the machine has", "use a machine with more memory")]
    for size in _cgroup_limits():
        limits.append(MemoryLimit(size, "this container or job is limited to", "give it more memory"))
    if hasattr(psutil, "RLIMIT_AS") and (size := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(MemoryLimit(size, "this process is limited to", "raise its limit (ulimit -v)"))
    return min(limits, key=lambda limit: limit.size)


def _cgroup_limits() -> Iterator[int]:
    """Of the process's group and those above it. A container sees its own group at the root."""
    groups = {"": "/", "memory": "/"}  # by controller, which has no name in version 2
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((CGROUPS / controller / folder / name).read_text())
