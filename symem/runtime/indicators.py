"""Categories as features, whose indicators are never written out in full."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable


class SparseFeatures(sparse.csc_array):
    def __len__(self) -> int:
        return int(self.shape[0])


def with_codes(features: Any, *lookups: tuple[Array, int]) -> Any:
    """Each line of codes (..., rows) adds an indicator for each whole number below its size."""
    lines = [(line, size) for codes, size in lookups for line in codes.reshape(-1, codes.shape[-1])]
    *starts, count = np.cumsum([0, *(size for _, size in lines)]).tolist()
    valid = [np.where(np.clip(np.floor(line), 0, size - 1) == line, line, np.nan) for line, size in lines]
    places = np.fmin(np.transpose(valid) + starts, count).T.astype(np.intp)
    return with_indicators(features, places[(places < count).any(1)], count)


@replaceable
def with_indicators(features: Any, places: Array, count: int) -> Any:
    """With `count` more, of which a row has a 1 at its `places` (lines, rows). The place `count` is none."""
    cells = places.ravel(), np.arange(places.size) % places.shape[1]
    ones = sparse.csr_array((np.ones(places.size), cells), (count + 1, places.shape[1]))
    return SparseFeatures(sparse.vstack([sparse.csr_array(features), ones[:-1]]))
