"""Where the parts of the data lie, and tasks on them run. Here: in a temporary file, one at a time."""

from __future__ import annotations

import io
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from symem.errors import SymemError
from symem.runtime.blocks import add_up
from symem.scaling.text_pieces import Hold

Handle = Any  # stands for a value that lies elsewhere; a task gets the value from `opened`
Task = Callable[..., Any]

PIECE_BYTES = 8 << 20


class Workers(Protocol):
    """The methods are like the built-in `map`. An argument may be a handle, or a list of handles."""

    piece_bytes: int
    hold: Hold | None  # only where tasks run in this process
    shelf: Shelf | None  # where values do not stay in memory from task to task

    def keep(self, task: Task, *arguments: Iterable[Any]) -> list[Handle]:
        """The results stay where they are."""

    def run(self, task: Task, *arguments: Iterable[Any]) -> Iterable[Any]:
        """The results come to this process."""

    def add(self, task: Task, *arguments: Iterable[Any]) -> tuple[Any, ...]:
        """The results are tuples, and only their sum comes."""

    def deal(self, task: Task, handles: list[Handle], *arguments: Iterable[Any]) -> list[list[Handle]]:
        """Each result is a list with an entry for each handle. The entries are kept, each on its own."""


def opened(handle: Handle) -> Any:
    return handle() if callable(handle) else handle


class Streaming:
    """Workers that are this process alone."""

    def __init__(self) -> None:
        self.piece_bytes, self.put = PIECE_BYTES, (shelf := Shelf()).put
        self.hold: Hold | None = shelf.put
        self.shelf: Shelf | None = shelf

    def keep(self, task: Task, *arguments: Iterable[Any]) -> list[Handle]:
        return list(map(self.put, map(task, *arguments)))

    def run(self, task: Task, *arguments: Iterable[Any]) -> Iterable[Any]:
        return map(task, *arguments)

    def add(self, task: Task, *arguments: Iterable[Any]) -> tuple[Any, ...]:
        return add_up(map(task, *arguments))

    def deal(self, task: Task, handles: list[Handle], *arguments: Iterable[Any]) -> list[list[Handle]]:
        return [list(map(self.put, result)) for result in map(task, handles, *arguments)]


class Shelf:
    """Values in a temporary file with no name: it is private, and not even a kill leaves it behind."""

    def __init__(self) -> None:
        with _disk_errors():
            self.file = tempfile.TemporaryFile(prefix="symem-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.named: dict[Any, Callable[[], Any]] = {}  # what tasks leave for later ones

    def put(self, value: Any) -> Callable[[], Any]:
        with _disk_errors():
            offset = self.file.seek(0, io.SEEK_END)
            _Writer(self.file, protocol=5).dump(value)
            self.file.flush()
        return partial(Shelf.get, self, offset)

    def get(self, offset: int) -> Any:
        self.file.seek(offset)
        return _Reader(self).load()


class _Writer(pickle.Pickler):
    """A value may hold the handle of another on the same shelf."""

    def persistent_id(self, value: Any) -> str | None:
        return "shelf" if isinstance(value, Shelf) else None


class _Reader(pickle.Unpickler):
    def __init__(self, shelf: Shelf) -> None:
        super().__init__(shelf.file)
        self.shelf = shelf

    def persistent_load(self, name: Any) -> Shelf:
        return self.shelf


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SymemError(
            f"cannot keep the parts of the data in {tempfile.gettempdir()}: {error.strerror or error}",
            "set TMPDIR to a folder with room for 8 bytes for each cell that the model uses",
        ) from None
