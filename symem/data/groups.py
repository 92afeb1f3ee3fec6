"""From a value on each row to the one value of each group or sequence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.data.field import Field
from symem.data.wording import quoted
from symem.runtime.layout import Array, Arrays, Layout


def is_missing(values: Array) -> Array:
    return np.isnan(values) if values.dtype.kind == "f" else values < 0


def one_for_each(
    field: Field, values: Array, owners: Array, count: int, owner: Callable[[int], str]
) -> Array:
    """(rows, ...) to (count, ...): the value that an owner's filled cells agree on, missing if it has none.

    `owners` (rows,) is negative for a row that belongs to none. `owner` gives the words for one.
    """
    cells = values.reshape(len(values), -1)
    rows, columns = np.nonzero(~is_missing(cells) & (owners >= 0)[:, None])
    first = np.full((count, cells.shape[1]), len(cells))
    np.minimum.at(first, (owners[rows], columns), rows)
    firsts = first[owners[rows], columns]
    differs = cells[rows, columns] != cells[firsts, columns]
    if differs.any():
        at = differs.argmax()
        index, earlier = (row * cells.shape[1] + columns[at] for row in (rows[at], firsts[at]))
        raise field.error(
            index,
            f"but {owner(owners[rows[at]])} has {quoted(field.value(earlier))} on {field.place(firsts[at])}",
            "give it the same value on each of its rows",
        )
    found = np.take_along_axis(cells, np.minimum(first, len(cells) - 1), axis=0)
    gap = np.nan if values.dtype.kind == "f" else -1
    return np.where(first < len(cells), found, gap).reshape(count, *values.shape[1:])


def groups_of_rows(layout: Layout, codes: Arrays) -> Arrays:
    """For each of the nested groupings, the code (rows,) of the group that each row lies in."""
    found: Arrays = {}
    for name in layout.nested_groups:
        found[name] = codes[name][next(reversed(found.values()), slice(None))]
    return found
