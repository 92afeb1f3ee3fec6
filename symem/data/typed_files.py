"""Formats that store the type of each column: those of Arrow, NumPy, Stata, SPSS, SAS and R, and JSON."""

from __future__ import annotations

import importlib
import io
import json
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.cells import is_instance
from symem.data.dialect import decode
from symem.data.header import Hints, row_with_names
from symem.data.table import UNNAMED_INDEX, Table, are_records, keyed_table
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

    return arrow_table(parquet.ParquetFile(arrow.buffer_of(content)).read(), source)


def read_feather(source: str, content: bytes, hints: Hints) -> Table:
    from pyarrow import feather

    return arrow_table(feather.read_table(arrow.buffer_of(content)), source)


def read_numpy(source: str, content: bytes, hints: Hints) -> Any:
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    if not isinstance(loaded, np.ndarray) and {"format", "shape", "data"} < loaded.keys():
        from scipy import sparse

        matrix = sparse.load_npz(io.BytesIO(content)).tocsr()
        matrix.check_format()  # SciPy trusts the indices of a file
        return matrix
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def read_matrix_market(source: str, content: bytes, hints: Hints) -> Any:
    from scipy.io import mmread

    return mmread(io.BytesIO(content))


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


def read_json_lines(source: str, content: bytes, hints: Hints) -> Any:
    return _records(source, list(map(json.loads, filter(str.strip, decode(content, source).split("\n")))))


def read_json(source: str, content: bytes, hints: Hints) -> Any:
    """Arrays by name, one array, records, or any way in which pandas writes a frame."""
    value = json.loads(decode(content, source))
    if not isinstance(value, dict):
        return _records(source, value)
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"}:  # orient="split"
        rows = [dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"]]
        return _records(source, rows, value.get("index"))
    if value.keys() == {"name", "index", "data"}:  # the same, of a Series
        return _records(source, [{value["name"]: cell} for cell in value["data"]], value["index"])
    lists = [entry for entry in value.values() if isinstance(entry, list)]
    if len(lists) == 1 and are_records(lists[0]):  # in a wrapper, as with orient="table"
        schema = value["schema"] if isinstance(value.get("schema"), dict) else {}
        keys = schema.get("primaryKey", ()) if "pandas_version" in schema else ()
        return replace(_records(source, lists[0]), index_names=tuple(keys))
    return _nested(source, value, hints) if are_records(list(value.values())) else value


def _records(source: str, records: Any, index: Any = None) -> Any:
    if not are_records(records):
        return records
    table = keyed_table(source, records)
    frame = partial(arrow.table_of_values, table.names, table.columns)
    return replace(table, frame=frame, index=index, index_names=("_row",))  # jsonlite's key for R's row names


def _nested(source: str, value: dict[str, dict[str, Any]], hints: Hints) -> Table:
    """The outer keys are the columns with orient="columns", and the rows with orient="index"."""
    outer, inner = list(value), list(dict.fromkeys(key for entry in value.values() for key in entry))
    named = row_with_names([outer, inner], hints)
    numbered = [all(key[:1].isdigit() for key in keys) for keys in (outer, inner)]  # or dated
    if named is None and numbered[0] != numbered[1]:
        named = numbered.index(False)
    if named == 1:
        return _records(source, list(value.values()), outer)
    if named is None and len(outer) > len(inner):
        raise DataError(
            f"{source} is ambiguous: its outer keys, such as {outer[0]!r:.60}, could name rows or columns",
            'name the columns with --column, or write the file with orient="split"',
        )
    table = _records(source, [{name: value[name].get(row) for name in outer} for row in inner], inner)
    notes = (f"The outer keys of {source} were taken to name its columns.",) * (named is None)
    return replace(table, notes=notes) if inner else keyed_table(source, dict.fromkeys(outer, []))
