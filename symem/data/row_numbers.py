"""Data that names rows by their numbers, as the parents in a tree do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from symem.data.cells import numbers
from symem.data.field import Field
from symem.errors import DataError
from symem.runtime.layout import Array, Arrays, Layout

MOST_LISTED = 10


def read_row_numbers(name: str, field: Field, count: int, is_parent: bool) -> Array:
    remedy = f"number the rows from 0 to {count - 1}" + ", and let a root name its own row" * is_parent
    try:
        values = field.read(partial(numbers, whole=True))
    except DataError as error:  # the usual remedy allows an empty cell
        raise DataError(error.cause, remedy) from None
    is_wrong = ~((values >= 0) & (values < count) & (values == np.floor(values)))
    if is_wrong.any():
        raise field.error(is_wrong.argmax(), f"but {name} holds the number of a row", remedy)
    return values.astype(np.intp)


def refuse_cycles(layout: Layout, arrays: Arrays, places: Mapping[str, Callable[[int], str]]) -> None:
    """No row descends from itself, through any of the parent columns of its axis."""
    families: dict[object, list[str]] = {}
    for name in layout.parents:
        if name in arrays:
            families.setdefault(layout.variables[name].domain.size, []).append(name)
    for axis, names in families.items():
        edges = [_edges(arrays[name], layout.variables[name].shape.index(axis)) for name in names]
        cycle = _cycle(*np.concatenate(edges, axis=1))
        if len(cycle):
            rows = ", ".join(map(str, cycle[:MOST_LISTED])) + ", ..." * (len(cycle) > MOST_LISTED)
            raise DataError(
                f"{' and '.join(names)}: the rows numbered {rows} descend from "
                f"one another, in a cycle; the first is {places[names[0]](int(cycle[0]))}",
                "correct a parent, so that each row leads to a root, which names itself; rows count from 0",
            )


def _edges(parents: Array, axis: int) -> Array:
    """(2, edges): children and parents. Earlier axes hold separate forests, and later ones more parents."""
    places = np.arange(np.prod(parents.shape[: axis + 1])).reshape(-1, parents.shape[axis], 1)
    named = parents.reshape(*places.shape[:2], -1) + places[:, :1]
    return np.stack(np.broadcast_arrays(places, named)).reshape(2, -1)


def _cycle(children: Array, parents: Array) -> Array:
    """The rows of one cycle, if there is any."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if (parents <= children).all():
        return children[:0]
    graph = coo_array((np.ones(len(children), bool), (children, parents)), shape=(children.max() + 1,) * 2)
    _, components = connected_components(graph, connection="strong")
    in_cycle = np.bincount(components)[components] > 1
    return np.flatnonzero(in_cycle & (components == components[in_cycle.argmax()]))
