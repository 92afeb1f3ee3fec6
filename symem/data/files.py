"""Reading a file, by the format that its name gives."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from symem.data import typed_files
from symem.data.delimited import read_delimited, read_in_place
from symem.data.header import Hints
from symem.data.json_files import read_json, read_json_lines
from symem.data.sheets import read_workbook
from symem.data.table import Table
from symem.data.text import is_compressed, open_bytes, source_name
from symem.data.totals import without_totals
from symem.errors import DataError

PARQUET = (".parquet", ".pq")
LARGE_BYTES = 4 << 20  # a smaller file is held in memory, so it may change once it is read


def format_of(path: Path) -> str:
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def read_file(path: Path, hints: Hints) -> Any:
    """A Table; or an array, a list or a dict, from a format that holds one."""
    source, suffix = source_name(path), format_of(path)
    read = READERS.get(suffix, read_delimited)
    hints.check(source, is_text=read is read_delimited, is_workbook=read is read_workbook)
    is_plain = read is read_delimited and not is_compressed(path) and os.path.isfile(path)
    if is_plain and path.stat().st_size > LARGE_BYTES and (table := read_in_place(path, hints)):
        return without_totals(table)
    with open_bytes(path) as stream:
        content = stream.read()
    if not content:
        raise DataError(f"{source} is empty", "give a file with rows of data")
    try:
        found = read(source, content, hints)
    except (OSError, ValueError, TypeError, EOFError, RecursionError, BadZipFile, zlib.error) as error:
        remedy = "save the file again, or save its table as CSV"
        raise DataError(f"{source} cannot be read as {suffix[1:]}: {error}", remedy) from None
    return without_totals(found) if isinstance(found, Table) else found


def _read_numpy(source: str, content: bytes, hints: Hints) -> Any:
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


READERS: dict[str, Callable[[str, bytes, Hints], Any]] = {
    ".json": read_json,
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".npy", ".npz"], _read_numpy),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys(PARQUET, typed_files.read_parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], typed_files.read_feather),
    **dict.fromkeys([".sav", ".zsav"], partial(typed_files.read_with_readstat, "sav")),
    **{f".{kind}": partial(typed_files.read_with_readstat, kind) for kind in ("dta", "sas7bdat")},
    ".xpt": partial(typed_files.read_with_readstat, "xport"),
    ".rds": typed_files.read_rds,
}
