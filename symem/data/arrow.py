"""Between Arrow and NumPy. Arrow's own conversions import pandas, which takes longer than a small fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from symem.runtime.layout import Array

Text = Any  # a pyarrow.ChunkedArray of strings, with no nulls


def to_numpy(column: Any) -> Array:
    """A chunked array of numbers, with no nulls."""
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks] or [np.empty(0)])


def take(column: Any, rows: Array) -> Any:
    import pyarrow as pa

    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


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
