"""Reading small text files, and writing any file so that a failure leaves the old one as it was."""

from __future__ import annotations

import codecs
import errno
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from symem.errors import SymemError

PathLike = str | os.PathLike[str]
DATA_ENDINGS = (
    ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".npy", ".npz",
    ".feather", ".dta", ".sav", ".xpt", ".sas7bdat", ".rds", ".gz", ".bz2", ".xz", ".zst", ".zip",
)  # fmt: skip


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise SymemError(f"{path!r:.60} is not a path", "give the name of a file")
    return Path(os.path.expanduser(path))


def read_text(path: PathLike, most_bytes: int | None = None) -> str:
    """UTF-8, or the UTF-16 that a Windows shell writes when output is redirected."""
    try:
        with as_path(path).open("rb") as file:
            content = file.read(-1 if most_bytes is None else most_bytes + 1)
        if most_bytes is not None and len(content) > most_bytes:
            raise SymemError(f"{path} is too large: the limit is {most_bytes:,} bytes", "check the path")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise SymemError(f"cannot read {path}: {error.strerror}", "check the path") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SymemError(f"line {line} of {path} is not UTF-8 text", "save the file as UTF-8") from None


def parse_json(text: str, source: str, remedy: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise SymemError(f"{source} is not valid JSON: {error}", remedy) from None


def check_writable(path: PathLike) -> None:
    target = as_path(path)
    with _write_errors(path):
        if not _is_stream(target):
            _create_draft(target.resolve()).unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    target = as_path(path)
    with _write_errors(path):
        if _is_stream(target):
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()  # a link stays a link
        draft = _create_draft(target)
        try:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last value of a name, and drop the others in silence."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r:.60} is given twice")
    return dict(pairs)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _create_draft(target: Path) -> Path:
    refusal = errno.EISDIR if target.is_dir() else errno.EACCES
    if target.is_dir() or (target.exists() and not os.access(target, os.W_OK)):
        raise OSError(refusal, os.strerror(refusal))
    draft = target.with_name(f".symem-{os.urandom(8).hex()}.part")
    draft.touch(exist_ok=False)
    return draft


@contextmanager
def _write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "give the name of a file in a folder that exists and that you may write to"
        raise SymemError(f"cannot write {path}: {error.strerror or error}", remedy) from None
