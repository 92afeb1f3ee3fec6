"""Compile a kernel at its first call, or load it from the cache folder.

Numba's own cache runs a damaged file, and misses a change to a function that a kernel calls. Here a file is
used only if its checksum covers its bytes, the source of every kernel, the versions and the processor.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import llvmlite
import numba
import numpy as np
from numba.core import serialize, types
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from symem.kernels.folder import cache_folder
from symem.runtime import layout, scaled_chain, table

# Fused multiply-adds are the only liberty taken, so NaN and infinity behave as they do in NumPy.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
OPTIONS |= {"no_cfunc_wrapper": True, "_nrt": False}  # no entry point for C, and no reference counts
INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
CHECKSUM_BYTES = hashlib.sha256().digest_size

subroutine: Callable[[Callable[..., Any]], Any] = numba.njit(**OPTIONS, **INLINED)


def reads(axes: int, dtype: types.Type = types.float64, order: Literal["A", "C"] = "C") -> types.Array:
    return types.Array(dtype, axes, order, readonly=True)


def writes(axes: int, dtype: types.Type = types.float64) -> types.Array:
    return types.Array(dtype, axes, "C")


class Kernel:
    """A function of one signature that allocates nothing and releases the interpreter's lock."""

    def __init__(self, function: Callable[..., None], arguments: tuple[types.Type, ...]) -> None:
        self.name, self.arguments, self.ready = function.__name__, arguments, False
        self.dispatcher: Any = numba.njit(**OPTIONS)(function)

    def __call__(self, *arguments: Any) -> None:
        if not self.ready:
            self._prepare()
        self.dispatcher(*arguments)

    def _prepare(self) -> None:
        with global_compiler_lock:
            if self.ready:
                return
            folder = cache_folder()
            # Whatever goes wrong with the cache, such as another Numba's internals, costs only a compilation.
            with contextlib.suppress(Exception):
                if folder:
                    self._load(folder)
            if not self.dispatcher.signatures:
                self.dispatcher.compile(self.arguments)
                with contextlib.suppress(Exception):
                    if folder:
                        self._save(folder)
            self.dispatcher.disable_compile()
            self.ready = True

    def _identity(self) -> tuple[str, bytes]:
        """The file's name, and a digest of all that the machine code depends on."""
        machine = self.dispatcher.targetctx.codegen().magic_tuple()
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        constants = [Path(str(module.__file__)) for module in (layout, scaled_chain, table)]
        sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")) + constants]
        digest = hashlib.sha256(repr((self.name, machine, versions, sources)).encode()).digest()
        return f"{self.name}-{digest.hex()[:16]}.kernel", digest

    def _load(self, folder: Path) -> None:
        name, digest = self._identity()
        content = (folder / name).read_bytes()
        checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(digest + code).digest():
            self.dispatcher.add_overload(
                CompileResult._rebuild(self.dispatcher.targetctx, *pickle.loads(code))
            )

    def _save(self, folder: Path) -> None:
        name, digest = self._identity()
        code = serialize.dumps(self.dispatcher.overloads[self.arguments]._reduce())
        with tempfile.TemporaryDirectory(dir=folder) as draft_folder:
            draft = Path(draft_folder, name)
            draft.touch(0o600)
            draft.write_bytes(hashlib.sha256(digest + code).digest() + code)
            os.replace(draft, folder / name)


def kernel(*arguments: types.Type) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, arguments)
