"""Dask arrays and data frames as pieces of a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.cells import is_instance
from symem.data.header import Hints, numbered_names
from symem.data.selection import Request
from symem.data.sequences import sequences_by_length
from symem.data.sources import MEMORY, is_dask, is_path, load
from symem.data.table import Table
from symem.data.wording import numbered_row
from symem.errors import DataError
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Layout
from symem.scaling.cluster import Cluster
from symem.scaling.members import second_tables
from symem.scaling.workers import Handle, Workers


def holds_dask(data: Any) -> bool:
    return any(map(is_dask, data.values() if isinstance(data, Mapping) else [data]))


def has_sparse_chunks(data: Any) -> bool:
    values = data.values() if isinstance(data, Mapping) else [data]
    return any(is_sparse(getattr(value, "_meta", None)) for value in values)


class Collection:
    """Weights and sequences that come as arrays become columns, and what has no rows is set apart."""

    def __init__(self, layout: Layout, data: Any, request: Request, lengths: Any) -> None:
        import dask.array as da

        if is_instance(data, "dask.dataframe", "Series"):
            data = data.to_frame()
        self.frame = data if is_instance(data, "dask.dataframe", "DataFrame") else None
        self.keyed, self.request = self.frame is None, request
        entries = {} if self.frame is not None else self._entries(layout, data)
        options = {"weights": request.weights, "sequence": request.sequence}
        columns = {name: value for name, value in options.items() if not isinstance(value, str | None)}
        self.arrays: dict[str, Any] = {}
        if not (entries or columns or lengths is not None):
            return
        chunks = self._chunks(layout, entries)
        if lengths is not None and request.sequence is not None:
            raise DataError("the rows are divided into sequences in more than one way", "give only one")
        if lengths is not None:
            stops = np.cumsum(sequences_by_length(lengths, sum(chunks)).lengths)
            steps = da.arange(sum(chunks), chunks=(chunks,))
            columns["sequence"] = steps.map_blocks(partial(np.searchsorted, stops, side="right"), dtype=int)
        extra = dict(request.extra)
        for name, value in entries.items():
            if _is_long(layout, name, value, sum(chunks)):
                self.arrays[name] = _in_chunks(value, chunks, name)
            elif name in layout.variables:
                extra[name] = value
        self.arrays |= {f"({name})": _in_chunks(value, chunks, name) for name, value in columns.items()}
        named: dict[str, Any] = {name: f"({name})" for name in columns}
        self.request = replace(request, extra=extra, **named)

    def _entries(self, layout: Layout, data: Any) -> dict[str, Any]:
        if isinstance(data, Mapping):
            return {str(name): _as_array(value) for name, value in data.items()}
        request, array = self.request, _as_array(data)
        wanted = [name for name in layout.of_role("data") if name not in request.extra]
        if array.ndim != 2 or (len(wanted) == 1 and not request.columns and not request.column_options()):
            return {wanted[0]: array}
        self.keyed = False
        return {name: array[:, column] for column, name in enumerate(numbered_names(array.shape[1]))}

    def _chunks(self, layout: Layout, entries: dict[str, Any]) -> tuple[int, ...]:
        if self.frame is not None:
            return tuple(self.frame.map_partitions(len).compute())
        lazy = {name: value for name, value in entries.items() if is_dask(value) and value.ndim}
        by_rows = [name for name in lazy if name in layout.variables and _has_rows(layout, name)]
        if not lazy:
            raise DataError("no Dask array of the data has rows", "compute the data first")
        return tuple(lazy[(by_rows or list(lazy))[0]].chunks[0])

    def pieces(self, workers: Workers) -> list[Handle]:
        from dask import delayed

        blocks = {name: array.to_delayed().ravel() for name, array in self.arrays.items()}
        frames = [None] * len(next(iter(blocks.values()))) if self.frame is None else self.frame.to_delayed()
        tables = [
            delayed(_table)(number, frame, {name: each[number] for name, each in blocks.items()}, self.keyed)
            for number, frame in enumerate(frames)
        ]
        if isinstance(workers, Cluster):
            return workers.client.compute(tables)
        return [table.compute for table in tables]  # by whichever scheduler Dask has


def _has_rows(layout: Layout, name: str) -> bool:
    return layout.rows in layout.variables[name].shape


def _is_long(layout: Layout, name: str, value: Any, rows: int) -> bool:
    if is_path(value) or isinstance(value, Mapping) or name in second_tables(layout):
        return False
    return (name in layout.variables and _has_rows(layout, name)) or np.shape(value)[:1] == (rows,)


def _as_array(value: Any) -> Any:
    """With chunks of known lengths, if it is Dask's."""
    if is_instance(value, "dask.dataframe", "DataFrame", "Series"):
        return value.to_dask_array(lengths=True)
    return value.copy().compute_chunk_sizes() if is_dask(value) and np.isnan(value.size) else value


def _in_chunks(value: Any, chunks: tuple[int, ...], name: str) -> Any:
    import dask.array as da

    array: Any = _as_array(value) if is_dask(value) else np.asarray(value)
    if array.shape[:1] != (sum(chunks),):
        count = array.shape[0] if array.ndim else 1
        raise DataError(f"{name} has {count} rows, but the data has {sum(chunks)}", "give one for each row")
    shape = (chunks, *[-1] * (array.ndim - 1))
    return array.rechunk(shape) if is_dask(array) else da.from_array(array, shape)


def _table(number: int, frame: Any, arrays: dict[str, Any], keyed: bool) -> Table:
    source = f"partition {number}"
    names, columns = list(arrays), list(arrays.values())
    if frame is not None:
        table = load(frame, MEMORY, Hints())[0]
        names, columns = table.names + names, table.columns + columns
    return Table(source, names, columns, partial(numbered_row, source=source), keyed=keyed, is_piece=True)
