"""Between Arrow and NumPy. Arrow's own conversions import pandas, which takes longer than a small fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from symem.runtime.layout import Array

Text = Any  # a pyarrow.ChunkedArray of strings, with no nulls
UNTYPED = {b"symem": b"untyped"}  # the metadata of a column of text that may well hold numbers


def to_numpy(column: Any) -> Array:
    """A chunked array of numbers. Only floats may have nulls, which become NaN."""
    if column.null_count:
        column = column.fill_null(_from_numpy(np.array([np.nan]))[0])
    chunks = list(map(np.from_dlpack, column.chunks)) or [np.empty(0)]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def to_cells(column: Any) -> Array:
    """A column of any type, with None or NaN for a null. NumPy would round large whole numbers beside one."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        if isinstance(column, pa.ChunkedArray):
            return np.concatenate([np.empty(0, object), *map(to_cells, column.chunks)])
        labels = np.append(to_cells(column.dictionary).astype(object), np.array(None))
        return labels[np.asarray(column.indices.cast("int64").fill_null(-1))]
    cells = np.asarray(column)
    is_rounded = pa.types.is_integer(column.type) and column.null_count and (abs(cells) >= 2**53).any()
    return np.array(column.to_pylist(), object) if is_rounded else cells


def table_of_values(names: list[str], columns: list[Any]) -> Any:
    """A column of Python's values has their type if they have one, and is otherwise text."""
    import pyarrow as pa

    def typed(values: Any) -> Any:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.array([None if value is None else str(value) for value in values])

    return pa.table(list(map(typed, columns)), names)


def take(column: Any, rows: Array) -> Any:
    return column.take(_from_numpy(np.ascontiguousarray(rows, np.int64)))


def _from_numpy(values: Array) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def blanked(text: Text, where: Array) -> Text:
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.if_else(pa.array(where), "", text)


def reader_of_copy(content: bytes) -> Any:
    """Arrow's threads may outlive a read, and one that frees Python's memory as Python exits aborts it."""
    import pyarrow as pa

    stream = pa.BufferOutputStream()
    stream.write(content)
    return pa.BufferReader(stream.getvalue())


def to_text(strings: Any) -> Text:
    import pyarrow as pa

    return pa.chunked_array([pa.array(strings, pa.string())])


def matches(text: Text, pattern: str) -> Array:
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$").cast("uint8")).astype(bool)
