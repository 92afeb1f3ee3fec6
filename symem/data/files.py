"""Reading a file, by the format that its name gives."""

from __future__ import annotations

import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from symem.data import arrow
from symem.data.delimited import decode, read_delimited
from symem.data.header import (
    HEAD_ROWS,
    Hints,
    Row,
    extent,
    find_header,
    numbered_names,
    row_with_names,
    text_table,
)
from symem.data.numerals import Notation
from symem.data.table import Table
from symem.data.wording import numbered_row
from symem.errors import DataError

COMPRESSED = (".gz", ".bz2", ".zst")
PARQUET = (".parquet", ".pq")


def source_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def empty_file(source: str) -> DataError:
    return DataError(f"{source} is empty", "give a file with rows of data")


@contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {source}: {reason}", "give the path of a data file") from None


def read_file(path: Path, hints: Hints) -> Any:
    """A Table; or an array, a list or a dict, from a format that holds one."""
    source, suffix = source_name(path), path.suffix.lower()
    with reading(source):
        content = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
        if suffix in COMPRESSED:
            import pyarrow as pa

            codec = pa.Codec.detect(f"file{suffix}").name
            content, suffix = (
                pa.input_stream(pa.py_buffer(content), codec).read(),
                Path(path.stem).suffix.lower(),
            )
    if not content:
        raise empty_file(source)
    if suffix not in READERS:
        return read_delimited(source, content, hints)
    try:
        return READERS[suffix](source, content, hints)
    except (OSError, ValueError, EOFError, RecursionError, BadZipFile, zlib.error) as error:
        raise DataError(f"{source} cannot be read as {suffix[1:]}: {error}", "save the file again") from None


def _read_json(source: str, content: bytes, hints: Hints) -> Any:
    text = decode(source, content)
    if source.lower().endswith((".jsonl", ".ndjson")):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    value = json.loads(text)
    if not isinstance(value, dict):
        return value
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"}:  # pandas: orient="split"
        return [dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"]]
    lists = [entry for entry in value.values() if isinstance(entry, list)]
    if len(lists) == 1 and lists[0] and all(isinstance(record, dict) for record in lists[0]):
        return lists[0]  # records, in a wrapper
    if value and all(isinstance(entry, dict) for entry in value.values()):  # pandas: orient="columns"
        rows = list(dict.fromkeys(row for entry in value.values() for row in entry))
        return {name: list(map(entry.get, rows)) for name, entry in value.items()}
    return value


def _read_numpy(source: str, content: bytes, hints: Hints) -> Any:
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _read_parquet(source: str, content: bytes, hints: Hints) -> Table:
    from pyarrow import parquet

    return arrow_table(parquet.ParquetFile(arrow.reader_of_copy(content)).read(), source)


def arrow_table(table: Any, source: str) -> Table:
    columns = list(zip(table.column_names, table.columns, strict=True))
    index = [column for name, column in columns if name.startswith("__index_level_")]
    columns = [(name, column) for name, column in columns if not name.startswith("__index_level_")]
    return Table(
        source,
        [name for name, _ in columns],
        [column for _, column in columns],
        partial(numbered_row, source=source),
        partial(_arrow_frame, table),
        index[0] if index else None,
    )


def _arrow_frame(table: Any) -> Any:
    return table.to_pandas(integer_object_nulls=True, ignore_metadata=True)


def _read_workbook(source: str, content: bytes, hints: Hints) -> Table:
    """The first sheet that has a column looked for, or else the first that is filled."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except CalamineError as error:
        raise ValueError(error) from None
    heads = {name: _typed(sheet.to_python(False, HEAD_ROWS)) for name, sheet in sheets.items()}
    filled = [name for name, head in heads.items() if any(map(extent, head))]
    if not filled:
        raise empty_file(source)
    candidates = [name for name in filled if row_with_names(heads[name], hints) is not None] or filled
    name = candidates[0]
    header = find_header(heads[name], hints)
    start = header.row + header.named
    values = sheets[name].to_python(False)
    source = f"sheet {name!r} of {source}" if len(filled) > 1 else source
    names = heads[name][header.row]
    columns = [arrow.to_text(cells[1:]) for cells in zip(names, *_typed(values[start:]), strict=True)]
    frame = partial(_sheet_frame, values[start:], names if header.named else numbered_names(len(names)))
    place = partial(_sheet_place, source, start)
    notes = (f"Several sheets hold data, and only {source} was read.",) if len(candidates) > 1 else ()
    notation = Notation(stated=hints.decimal)
    return text_table(source, names if header.named else None, columns, notation, place, frame, notes)


def _typed(rows: list[list[Any]]) -> list[Row]:
    return [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]


def _sheet_place(source: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {source}"


def _sheet_frame(values: list[list[Any]], names: Row) -> Any:
    import pandas as pd

    whole = [
        [int(cell) if isinstance(cell, float) and cell % 1 == 0 else cell for cell in row] for row in values
    ]
    return pd.DataFrame(whole, columns=names, dtype=object)


READERS = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _read_json),
    **dict.fromkeys([".npy", ".npz"], _read_numpy),
    **dict.fromkeys(PARQUET, _read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _read_workbook),
}
