"""A `map` that shares blocks among the cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from threading import Lock
from typing import Any

BLOCKS_A_ROUND = 32  # for each thread; their results wait in memory until the round ends


@cache
def core_count() -> int:
    """The cores that this process may use; OMP_NUM_THREADS lowers it, as it does for BLAS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(core_count() - 1, "symem")


class SingleThreadedBlas:
    """Threads over blocks pay only while BLAS has none of its own. Overlapping fits share one setting."""

    def __init__(self) -> None:
        self.lock, self.users = Lock(), 0
        self.controller: Any = None
        self.limits: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                from threadpoolctl import ThreadpoolController

                self.controller = self.controller or ThreadpoolController()
                self.limits = self.controller.limit(limits=1, user_api="blas")
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.restore_original_limits()


BLAS = SingleThreadedBlas()


def threaded_map(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
    """Results come in the order of the arguments."""
    jobs = zip(*arguments, strict=True)
    while batch := list(islice(jobs, BLOCKS_A_ROUND * core_count())):
        yield from (
            _in_threads(function, batch)
            if len(batch) > 1 < core_count()
            else [function(*job) for job in batch]
        )


def map_beside_kernels(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
    """For a long sequence: it is one block, and idle BLAS threads would spin against its kernels' threads."""
    return threaded_map(BLAS.held()(function), *arguments)


def _in_threads(function: Callable[..., Any], jobs: list[tuple[Any, ...]]) -> list[Any]:
    results, places = [None] * len(jobs), count()

    def work() -> None:
        while (place := next(places)) < len(jobs):
            results[place] = function(*jobs[place])

    with BLAS.held():
        others = [_pool(os.getpid()).submit(work) for _ in range(min(core_count(), len(jobs)) - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
    return results
