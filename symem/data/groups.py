"""Questions that are put to the arrays of a dataset."""

from __future__ import annotations

import numpy as np

from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Arrays, Layout


def is_missing(values: Array) -> Array:
    if is_sparse(values):
        return np.broadcast_to(False, values.shape)
    return np.isnan(values) if values.dtype.kind == "f" else values < 0


def groups_of_rows(layout: Layout, codes: Arrays) -> Arrays:
    """For each of the nested groupings, the code (rows,) of the group that each row lies in."""
    found: Arrays = {}
    for name in layout.nested_groups:
        found[name] = codes[name][next(reversed(found.values()), slice(None))]
    return found
