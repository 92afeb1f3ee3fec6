"""Compile a kernel at its first call, or load it from the cache folder.

Numba's own cache runs a damaged file, and misses a change to a function that a kernel calls. So its files are
kept in an archive, which is unpacked for it only if a checksum covers the archive, the source of every kernel
and the versions.
"""

import contextlib
import hashlib
import io
import os
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal

import llvmlite
import numba
import numpy as np
from numba import types

from symem.runtime import layout, table
from symem.runtime.chains import scaled_chain
from symem.storage.folder import cache_folder

# Fused multiply-adds are the only liberty taken, so NaN and infinity behave as they do in NumPy.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
CHECKSUM_BYTES = hashlib.sha256().digest_size
COMPILING = threading.Lock()

subroutine: Callable[[Callable[..., Any]], Any] = numba.njit(**OPTIONS, forceinline=True)


def reads(axes: int, dtype: types.Type = types.float64, order: Literal["A", "C"] = "C") -> types.Array:
    return types.Array(dtype, axes, order, readonly=True)


def writes(axes: int, dtype: types.Type = types.float64) -> types.Array:
    return types.Array(dtype, axes, "C")


class Kernel:
    """A function of one signature that returns nothing and releases the interpreter's lock."""

    def __init__(self, function: Callable[..., None], arguments: tuple[types.Type, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.dispatcher: Any = None

    def __call__(self, *arguments: Any) -> None:
        if self.dispatcher is None:
            self.prepare()
        self.dispatcher(*arguments)

    def prepare(self) -> None:
        with COMPILING:
            if self.dispatcher is None and (folder := cache_folder()):
                with contextlib.suppress(Exception):  # whatever goes wrong there costs only a compilation
                    self._prepare_with_cache(folder)
            if self.dispatcher is None:
                self.dispatcher = numba.njit([self.arguments], **OPTIONS)(self.function)

    def _prepare_with_cache(self, folder: Path) -> None:
        name, versions = (
            self.function.__name__,
            (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
        )
        digest = hashlib.sha256(
            repr((name, self.arguments, versions)).encode() + _digest_of_sources()
        ).digest()
        archive = folder / f"{name}-{digest.hex()[:16]}.kernel"
        with tempfile.TemporaryDirectory(dir=folder) as workspace:
            _unpack(archive, digest, Path(workspace))
            unpacked = set(Path(workspace).rglob("*"))
            config: Any = numba.config
            usual, config.CACHE_DIR = config.CACHE_DIR, workspace
            try:
                self.dispatcher = numba.njit([self.arguments], cache=True, **OPTIONS)(self.function)
            finally:
                config.CACHE_DIR = usual
            if set(Path(workspace).rglob("*")) != unpacked:  # Numba adds a file for each kind of processor
                _pack(Path(workspace), digest, archive)


@cache
def _digest_of_sources() -> bytes:
    constants = [Path(str(module.__file__)) for module in (layout, scaled_chain, table)]
    paths = sorted(Path(__file__).parent.glob("*.py")) + constants
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _unpack(archive: Path, digest: bytes, workspace: Path) -> None:
    try:
        content = archive.read_bytes()
    except OSError:
        return
    checksum, files = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    if checksum == hashlib.sha256(digest + files).digest():
        zipfile.ZipFile(io.BytesIO(files)).extractall(workspace)


def _pack(workspace: Path, digest: bytes, archive: Path) -> None:
    with zipfile.ZipFile(files := io.BytesIO(), "w") as packed:
        for path in workspace.rglob("*"):
            packed.write(path, path.relative_to(workspace))
    draft = workspace / archive.name
    draft.touch(0o600)
    draft.write_bytes(hashlib.sha256(digest + files.getvalue()).digest() + files.getvalue())
    os.replace(draft, archive)


def kernel(*arguments: types.Type) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, arguments)
