"""Reading a file, by the format that its name gives."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from symem.data import arrow, typed_files
from symem.data.delimited import read_delimited
from symem.data.header import Hints, without_totals
from symem.data.sheets import read_workbook
from symem.data.table import Table
from symem.errors import DataError

PARQUET = (".parquet", ".pq")
LARGE_BYTES = 4 << 20  # the text of a larger file is not kept, but read again if it is needed


def _open_zip(path: Path) -> Any:
    archive = ZipFile(path)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files, not one table", "unpack it")
    return archive.open(names[0])


def _open_zstd(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(path, "zstd")


UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip, ".zst": _open_zstd,
}  # fmt: skip


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in UNPACKERS


def source_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """A binary stream of what the file holds, unpacked."""
    if ".tar" in path.suffixes[-2:]:  # its own header would pass for text
        raise DataError(f"{path} is an archive, not one table", "unpack it")
    unpack = UNPACKERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else unpack(path.expanduser()) as stream:
            yield stream
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None)
        remedy = "give the path of a data file" if reason else "save the file again"
        raise DataError(f"cannot read {source_name(path)}: {reason or error}", remedy) from None


def format_of(path: Path) -> str:
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def read_file(path: Path, hints: Hints) -> Any:
    """A Table; or an array, a list or a dict, from a format that holds one."""
    source, suffix = source_name(path), format_of(path)
    read = READERS.get(suffix)
    hints.check(source, is_text=read is None, is_workbook=read is read_workbook)
    stamp = _stamp(path)
    if read is None and stamp is not None and stamp[0] > LARGE_BYTES:
        return without_totals(read_delimited(source, partial(_mapped, path.absolute(), stamp), hints))
    with open_bytes(path) as stream:
        content = stream.read()
    if not content:
        raise DataError(f"{source} is empty", "give a file with rows of data")
    if read is None:
        return without_totals(read_delimited(source, partial(arrow.buffer_of, content), hints))
    try:
        found = read(source, content, hints)
    except (OSError, ValueError, TypeError, EOFError, RecursionError, BadZipFile, zlib.error) as error:
        remedy = "save the file again, or save its table as CSV"
        raise DataError(f"{source} cannot be read as {suffix[1:]}: {error}", remedy) from None
    return without_totals(found) if isinstance(found, Table) else found


def _stamp(path: Path) -> tuple[int, int] | None:
    """Of a file that can be read again cheaply."""
    is_plain = os.path.isfile(path) and not is_compressed(path)
    return (path.stat().st_size, path.stat().st_mtime_ns) if is_plain else None


def _mapped(path: Path, stamp: tuple[int, int]) -> Any:
    import pyarrow as pa

    if _stamp(path) != stamp:
        raise DataError(f"{path} has changed since it was read", "pass the data again")
    with open_bytes(path), pa.memory_map(str(path)) as file:
        return file.read_buffer()


READERS: dict[str, Callable[[str, bytes, Hints], Any]] = {
    ".json": typed_files.read_json,
    **dict.fromkeys([".jsonl", ".ndjson"], typed_files.read_json_lines),
    **dict.fromkeys([".npy", ".npz"], typed_files.read_numpy),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys(PARQUET, typed_files.read_parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], typed_files.read_feather),
    **dict.fromkeys([".sav", ".zsav"], partial(typed_files.read_with_readstat, "sav")),
    **{f".{kind}": partial(typed_files.read_with_readstat, kind) for kind in ("dta", "sas7bdat")},
    ".xpt": partial(typed_files.read_with_readstat, "xport"),
    ".mtx": typed_files.read_matrix_market,
    ".rds": typed_files.read_rds,
}
