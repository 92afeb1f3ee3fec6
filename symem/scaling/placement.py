"""Where the data is to lie: in memory, in parts on the disk, or in parts on a cluster."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from symem.compiled import CompiledModel
from symem.data.files import source_name
from symem.data.header import Hints
from symem.data.inputs import Inputs
from symem.data.selection import Request
from symem.data.sources import is_path
from symem.errors import DataError, SymemError
from symem.fitting.execution import Execution
from symem.fitting.sparse_tables import with_reached_cells
from symem.runtime.layout import Layout
from symem.scaling.binding import bind_parts
from symem.scaling.choice import is_too_large
from symem.scaling.cluster import connected, current_cluster
from symem.scaling.cutting import why_whole
from symem.scaling.execution import PartedExecution
from symem.scaling.partitions import Collection, has_sparse_chunks, holds_dask
from symem.scaling.pieces import can_be_cut, files_in, read_folder, table_pieces
from symem.scaling.workers import Handle, Streaming, Workers

FEWER_WITH_JOINS = 4  # times, the rows of a piece, since each has many pairs


@dataclass(frozen=True)
class InMemory:
    inputs: Inputs
    notes: tuple[str, ...] = ()

    def execution(self, model: CompiledModel, known: dict[str, Any], backend: str, seed: int) -> Execution:
        """`known` has the keywords of `bind` that do not come with the data."""
        dataset = with_reached_cells(model.fitter, self.inputs.bind(model.layout.as_declared, **known))
        return Execution(model.fitter, dataset, backend)


@dataclass(frozen=True)
class InPieces:
    workers: Workers
    pieces: list[Handle]
    request: Request
    notes: tuple[str, ...] = ()

    def execution(self, model: CompiledModel, known: dict[str, Any], backend: str, seed: int) -> Execution:
        parts = bind_parts(self.workers, model, self.request, self.pieces, known)
        return PartedExecution(parts, backend, seed)


@dataclass(frozen=True)
class Placement:
    """The fields are keywords of `Model.fit`."""

    stream: bool | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        if self.stream not in (None, True, False):
            raise SymemError(f"stream cannot be {self.stream!r:.60}", "give True or False, or leave it out")

    @contextmanager
    def opened(
        self, layout: Layout, inputs: Inputs, sizes: Iterable[str] = (), hints: Hints | None = None
    ) -> Iterator[InMemory | InPieces]:
        """`layout` is that of parts, `sizes` are those that the user fixes, and `hints` replace what the
        options say of a file."""
        is_lazy = holds_dask(inputs.data)
        if not (is_lazy or is_path(inputs.data)):
            if self.scheduler is not None:
                remedy = "give a path that the workers can read, or Dask arrays or a Dask data frame"
                raise DataError("a scheduler is given, but the data lies in this process", remedy)
            yield InMemory(inputs)
            return
        request = inputs.request()
        request.check(layout)
        default = nullcontext(current_cluster() if is_lazy else None)
        with default if self.scheduler is None else connected(self.scheduler) as cluster:
            if is_lazy:
                yield _collection(layout, inputs, request, sizes, cluster)
            else:
                yield self._files(layout, inputs, request, sizes, hints or request.hints(layout), cluster)

    def _files(
        self,
        layout: Layout,
        inputs: Inputs,
        request: Request,
        sizes: Iterable[str],
        hints: Hints,
        cluster: Workers | None,
    ) -> InMemory | InPieces:
        path = Path(inputs.data).expanduser()
        wanted = (os.path.isdir(path) or is_too_large(path)) if self.stream is None else self.stream
        files, notes = files_in(path)
        if not (wanted or cluster):
            return read_whole(inputs, hints)
        reason = why_whole(layout, request, inputs.lengths, sizes)
        if not all(map(can_be_cut, files)):
            reason = "only text files and Parquet can be read in pieces"
        if reason:
            return read_whole(
                inputs, hints, reason if self.stream or cluster or os.path.isfile(path) else None
            )
        if cluster and not all(map(os.path.isfile, files)):
            raise DataError(f"the workers cannot read {source_name(path)}", "give a file that they all see")
        workers = cluster or Streaming()
        size = workers.piece_bytes // (FEWER_WITH_JOINS if layout.joins else 1)
        pieces = table_pieces(path, files, hints, size, workers.hold)
        if not pieces or (len(pieces) == 1 and os.path.isfile(files[0]) and not cluster):
            return read_whole(inputs, hints)
        return InPieces(workers, pieces, request, tuple(notes))


def read_whole(inputs: Inputs, hints: Hints, reason: str | None = None) -> InMemory:
    """A folder's files become one table."""
    path = Path(inputs.data).expanduser()
    files, notes = files_in(path)
    if os.path.isdir(path):
        inputs = replace(inputs, data=read_folder(path, files, hints))
    return InMemory(inputs, (*notes, *_held_whole(reason)))


def _held_whole(reason: str | None) -> list[str]:
    return [f"The data was held in memory as a whole, because {reason}."] if reason else []


def _collection(
    layout: Layout, inputs: Inputs, request: Request, sizes: Iterable[str], cluster: Workers | None
) -> InMemory | InPieces:
    reason = "its chunks are sparse matrices" if has_sparse_chunks(inputs.data) else None
    collection = None if layout.whole or reason else Collection(layout, inputs.data, request, inputs.lengths)
    reason = reason or why_whole(layout, collection.request if collection else request, None, sizes)
    if reason or collection is None:
        import dask

        (computed,) = dask.compute(vars(inputs))
        return InMemory(Inputs(**computed), tuple(_held_whole(reason)))
    workers = cluster or Streaming()
    return InPieces(workers, collection.pieces(workers), collection.request)
