"""From a path to its bytes, and from bytes to text."""

from __future__ import annotations

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from symem.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def _open_zip(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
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
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None)
        remedy = "give the path of a data file" if reason else "save the file again"
        raise DataError(f"cannot read {source_name(path)}: {reason or error}", remedy) from None


def decode(content: bytes, source: str) -> str:
    """Lines end in a newline alone. NULs, which pad fixed-width cells, are dropped."""
    from charset_normalizer import from_bytes

    # A table is not prose, so its letters are not rated: the first encoding that decodes it is taken.
    match = from_bytes(
        content, 1, 1, threshold=100, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252",
            "save it as CSV in UTF-8, or give it the ending of its format, such as .xlsx",
        )
    text = str(match).replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
