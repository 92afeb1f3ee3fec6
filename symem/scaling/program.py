"""A generated module, and functions that it makes, in forms that can be sent to a worker."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from types import ModuleType
from typing import Any

from symem.codegen.loading import load_module
from symem.runtime.layout import Layout


@dataclass(frozen=True)
class Program:
    source: str = field(repr=False)

    @property
    def module(self) -> ModuleType:
        return _loaded(self.source)

    @property
    def layout(self) -> Layout:
        return self.module.LAYOUT


_loaded = lru_cache(maxsize=32)(load_module)


class Visit:
    """A closure of a generated module. It travels with its arrays, and names the module's functions."""

    def __init__(self, function: Callable[..., tuple[Any, ...]], module: ModuleType) -> None:
        self.function, self.module = function, module
        self.packed: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.packed = self.packed or _pack(self.function, self.module)
        return {"packed": self.packed, "module": None}

    def within(self, module: ModuleType) -> Callable[..., tuple[Any, ...]]:
        if self.module is not None:
            return self.function

        class Reader(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return getattr(module, name)

        return Reader(io.BytesIO(self.packed or b"")).load()


def _pack(function: Callable[..., Any], module: ModuleType) -> bytes:
    import cloudpickle

    names = {id(value): name for name, value in vars(module).items() if callable(value)}

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return names.get(id(value))

    Writer(file := io.BytesIO()).dump(function)
    return file.getvalue()
