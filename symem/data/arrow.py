"""Between Arrow and NumPy. Arrow's own conversions import pandas, which takes longer than a small fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symem.runtime.layout import Array

Text = Any  # a pyarrow.ChunkedArray of strings, with no nulls
UNTYPED = {b"symem": b"untyped"}  # the metadata of a column of text that may well hold numbers


def to_numpy(column: Any, kind: str) -> Array:
    """A chunked array, cast to this type. Only a float can be null, and is then NaN."""
    column = column if column.type == kind else column.cast(kind)
    if column.null_count:
        column = column.fill_null(to_text(["nan"], kind)[0])
    return np.concatenate([np.empty(0, kind), *map(np.from_dlpack, column.chunks)])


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


def table_of_text(names: list[str], columns: list[Text]) -> Any:
    import pyarrow as pa

    return pa.table(columns, schema=pa.schema([pa.field(name, "string", metadata=UNTYPED) for name in names]))


def take(column: Any, rows: slice | Array) -> Any:
    import pyarrow as pa

    if isinstance(rows, slice):
        return column[rows]
    indices = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, indices]))


def replaced(text: Text, words: Sequence[str], by: str, trim: bool = False) -> Text:
    import pyarrow.compute as pc

    found = pc.is_in(pc.utf8_trim_whitespace(text) if trim else text, to_text(words))
    return pc.if_else(found, to_text([by])[0], text)


def buffer_of(content: bytes) -> Any:
    """A copy. Arrow's threads may outlive a read, and one that frees Python's memory at exit aborts it."""
    import pyarrow as pa

    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def to_text(strings: Sequence[str], kind: str = "string") -> Text:
    import pyarrow as pa

    encoded = [each.encode() for each in strings]
    buffers = pa.py_buffer(np.cumsum([0, *map(len, encoded)])), pa.py_buffer(b"".join(encoded))
    return pa.chunked_array([pa.LargeStringArray.from_buffers(len(encoded), *buffers).cast(kind)])


def matches(text: Text, pattern: str) -> Array:
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$"), "uint8") > 0


def is_blank(column: Any) -> Array:
    """Of text, or of floats, which are null where a word says that they are missing, too."""
    import pyarrow.compute as pc

    if column.type != "string":
        return to_numpy(column.is_null(), "uint8") > 0
    is_empty = to_numpy(pc.binary_length(column), "int32") == 0
    return is_empty | (to_numpy(pc.utf8_is_space(column), "uint8") > 0)
