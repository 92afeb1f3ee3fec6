"""A generated module, and functions that it makes, in forms that can be sent to a worker."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from symem.backends.loading import load_fitter
from symem.inference.units import by_terms
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Layout


@dataclass(frozen=True)
class Program:
    code: str = field(repr=False)

    @property
    def fitter(self) -> Fitter:
        return _loaded(self.code)

    @property
    def layout(self) -> Layout:
        return by_terms(self.fitter.layout)


_loaded = lru_cache(maxsize=32)(load_fitter)


class Visit:
    """A closure of generated code, which travels with its arrays and is packed only once."""

    def __init__(self, function: Callable[..., tuple[Any, ...]]) -> None:
        self.function = function

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)


def _unpacked(packed: bytes) -> Visit:
    return Visit(pickle.loads(packed))
