"""The workers of a Dask cluster. Dask schedules the tasks, and makes again what a dead worker held."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import getitem
from typing import Any

from symem.errors import SymemError
from symem.runtime.blocks import add_up
from symem.scaling.text_pieces import Hold
from symem.scaling.workers import Handle, Shelf, Task

PIECE_BYTES = 64 << 20  # each costs the scheduler a task in every pass
FAN_IN = 32  # results that one task adds up


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client, self.piece_bytes = client, PIECE_BYTES
        self.hold: Hold | None = None
        self.shelf: Shelf | None = None

    def keep(self, task: Task, *arguments: Iterable[Any]) -> list[Handle]:
        return self.client.map(task, *map(list, arguments), pure=False)

    def run(self, task: Task, *arguments: Iterable[Any]) -> Iterable[Any]:
        return self._gather(self.keep(task, *arguments))

    def add(self, task: Task, *arguments: Iterable[Any]) -> tuple[Any, ...]:
        """Along a fixed tree, so that the rounding does not depend on the workers."""
        results = self.keep(task, *arguments)
        while len(results) > FAN_IN:
            results = self.keep(add_up, (results[at : at + FAN_IN] for at in range(0, len(results), FAN_IN)))
        return add_up(self._gather(results))

    def deal(self, task: Task, handles: list[Handle], *arguments: Iterable[Any]) -> list[list[Handle]]:
        count, results = len(handles), self.keep(task, handles, *arguments)
        return [self.keep(getitem, [result] * count, range(count)) for result in results]

    def _gather(self, futures: list[Handle]) -> list[Any]:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            return self.client.gather(futures)
        except KilledWorker as error:
            remedy = "give the workers more memory, or the data smaller partitions"
            raise SymemError("several workers died on the same part of the data", remedy) from error
        except FutureCancelledError as error:
            raise SymemError(
                f"the cluster dropped the fit: {error.reason}",
                "check the scheduler; with --checkpoint, a fit goes on from where it stopped",
            ) from error


def current_cluster() -> Cluster | None:
    """That of the client that the user has opened, if any."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return Cluster(distributed.Client.current())
    return None


@contextmanager
def connected(scheduler: Any) -> Iterator[Cluster]:
    """`scheduler` is a client, or the address of a scheduler."""
    try:
        from distributed import Client
    except ImportError:
        raise SymemError("--scheduler needs Dask", "install it with: pip install 'symem[dask]'") from None
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
        return
    remedy = "give the address that `dask scheduler` prints, as in tcp://host:8786"
    if not (isinstance(scheduler, str) and scheduler):
        raise SymemError(f"{scheduler!r:.60} is not a Dask client or an address", remedy)
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SymemError(f"cannot reach the scheduler {scheduler}: {error}", remedy) from None
    with client:
        yield Cluster(client)
