"""Whatever a user gives as data, as a Table or as one array."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from symem.data.cells import is_instance
from symem.data.files import read_file, source_name
from symem.data.header import Hints
from symem.data.table import Table, are_records, keyed_table
from symem.data.typed_files import arrow_table
from symem.data.wording import numbered_row

MEMORY = "the data"  # what messages call data that came from no file


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_dask(value: Any) -> bool:
    is_frame = is_instance(value, "dask.dataframe", "DataFrame", "Series")
    return is_frame or is_instance(value, "dask.array", "Array")


def load(value: Any, source: str, hints: Hints) -> tuple[Any, str]:
    """A Table if the value has named columns or entries, or else the value; and what to call it."""
    if type(value) is np.ndarray and not value.dtype.names:
        return value, source
    if is_dask(value):
        value = value.compute()
    if is_path(value):
        value, source = read_file(Path(value), hints), source_name(Path(value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if are_records(value) or isinstance(value, Mapping):
        return keyed_table(source, value), source
    if is_instance(value, "pandas", "Series") or is_instance(value, "polars", "Series"):
        value = value.to_frame()
    if is_instance(value, "pandas", "DataFrame"):
        index = None if is_instance(value.index, "pandas", "RangeIndex") else value.index
        columns = [column for _, column in value.items()]
        place = partial(numbered_row, source=source)
        return Table(source, list(map(str, value.columns)), columns, place, value.copy, index), source
    if is_instance(value, "polars", "LazyFrame"):
        value = value.collect()
    if is_instance(value, "polars", "DataFrame"):
        value = value.to_arrow()
    if is_instance(value, "pyarrow", "Table", "RecordBatch"):
        value = arrow_table(value, source)
    return value, source
