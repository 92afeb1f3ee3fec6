"""How a generated module runs inside the library."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from symem.data.dataset import Dataset


def preparer(module: ModuleType, backend: str) -> Callable[[Dataset], Any]:
    def prepare(dataset: Dataset) -> Any:
        return module.prepare(dataset.arrays, sizes=dataset.sizes, weights=dataset.weights, lengths=dataset.lengths)

    return prepare
