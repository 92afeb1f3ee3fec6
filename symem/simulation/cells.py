"""Data that nothing else reads, a few cells at a time, so that only the result takes memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from symem.data.sparse import SparseMatrix
from symem.model.sites import sites
from symem.runtime.layout import Array
from symem.simulation.context import Context
from symem.simulation.design import check_room
from symem.simulation.draws import Draw, OfCell, random_value
from symem.simulation.terms import Frame
from symem.simulation.translation import Translator
from symem.simulation.world import World

BYTES_PER_FILLED_CELL = 80  # while the matrix is put together


def _batches(world: World, name: str, result: Array, of_cell: OfCell) -> Iterator[tuple[Draw, Frame]]:
    writing = replace(world, arrays=world.arrays | {name: result}, drawn=world.drawn | {name})
    for site in sites(world.program.declarations.spec.statements):
        if (law := world.program.laws.get(id(site.statement))) and law.variable.name == name:
            present = Context(site, Translator(world)).term(law.draw.target)
            draw = Draw(Context(site, Translator(writing)), of_cell, present)
            for turns in draw.context.pieces():
                yield from ((draw, batch) for batch in draw.checked(turns))


def by_cell(world: World, name: str, of_cell: OfCell) -> Array:
    """A function of each cell's distribution, with NaN where the cell has none."""
    result = np.full(world.arrays[name].shape, np.nan)
    for draw, batch in _batches(world, name, result, of_cell):
        draw.assign(batch, draw.value.run(batch))
    return result


def sparse_draws(world: World, name: str) -> SparseMatrix | None:
    """None if the statements leave out some cells."""
    shape, parts, drawn, filled = world.arrays[name].shape, [], 0, 0
    for draw, batch in _batches(world, name, np.broadcast_to(0, shape), random_value):
        values = draw.value.each(batch)
        turns, *within = cells = np.nonzero(values)
        places = [place.each(batch)[turns] if place else within.pop(0) for place in draw.view.places]
        parts.append((values[cells], *places))
        drawn, filled = drawn + values.size, filled + len(turns)
        check_room(filled, BYTES_PER_FILLED_CELL, f"a draw of {name} with over", "simulate fewer rows")
    if drawn < prod(shape):
        return None
    values, *places = map(np.concatenate, zip(*parts, strict=True))
    return SparseMatrix((values, places), shape, float)
