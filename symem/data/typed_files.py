"""Formats that store the type of each column: those of Arrow, Stata, SPSS, SAS and R."""

from __future__ import annotations

import importlib
import io
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import is_instance
from symem.data.header import Hints
from symem.data.table import UNNAMED_INDEX, Table
from symem.data.wording import numbered_row
from symem.errors import DataError


def arrow_table(table: Any, source: str) -> Table:
    """pandas and Dask store an index as columns, and say which. One with no name of its own is set apart."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns = list(zip(table.column_names, table.columns, strict=True))
    named = [(name, column) for name, column in columns if not name.startswith(UNNAMED_INDEX)]
    return Table(
        source,
        [name for name, _ in named],
        [column for _, column in named],
        partial(numbered_row, source=source),
        partial(table.slice, 0),
        next((column for name, column in columns if name in stored or name.startswith(UNNAMED_INDEX)), None),
        index_names=tuple(name for name, _ in named if name in stored),
    )


def read_parquet(source: str, content: bytes, hints: Hints) -> Table:
    from pyarrow import parquet

    return arrow_table(parquet.ParquetFile(arrow.reader_of_copy(content)).read(), source)


def read_feather(source: str, content: bytes, hints: Hints) -> Table:
    from pyarrow import feather

    return arrow_table(feather.read_table(arrow.reader_of_copy(content)), source)


def read_with_readstat(kind: str, source: str, content: bytes, hints: Hints) -> Table:
    """Values that have labels stay the numbers that are stored. Those declared missing are missing."""
    import pyarrow as pa

    library = _library("pyreadstat", source)
    try:
        frame, _ = getattr(library, f"read_{kind}")(io.BytesIO(content))
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise ValueError(error) from None
    table = arrow_table(pa.Table.from_pandas(frame, preserve_index=False), source)
    # pandas writes its index to a Stata file as a first column of this name.
    if kind == "dta" and table.names[:1] == ["index"] and len(table.names) > 1 and frame["index"].is_unique:
        return replace(table, index=table.columns[0], index_names=("index",))
    return table


def read_rds(source: str, content: bytes, hints: Hints) -> Any:
    """A data frame, a vector, a matrix or a named list."""
    import pandas as pd
    import pyarrow as pa

    library = _library("rdata", source)
    classes = dict(library.conversion.DEFAULT_CLASS_MAP) | {
        "ts": lambda values, _: values,
        "Date": lambda days, _: pd.to_datetime(np.ma.filled(days.astype(float), np.nan), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s", utc=True),
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of reading a tibble as a data frame
            value = library.read_rds(io.BytesIO(content), constructor_dict=classes, default_encoding="utf-8")
    except Exception as error:  # its parser has no class of its own for a damaged file
        raise ValueError(error) from None
    if is_instance(value, "xarray", "DataArray") and value.ndim == 2:  # a matrix with names
        value = value.to_pandas()
    if is_instance(value, "pandas", "DataFrame"):
        return arrow_table(pa.Table.from_pandas(value.rename(columns=str).rename_axis(None)), source)
    return value


def _library(name: str, source: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise DataError(f"reading {source} needs {name}", 'pip install "symem[formats]"') from None
