"""Reflecting continuous latents, with the elements of the parameters that change sign beside them.

The layout's parities are linear equations modulo 2. The sign of each element is solved for as a sum of the
latents' signs, held as the bits of an integer. What the equations then ask of the latents ties them together.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.formulas import evaluate
from symem.fitting.structure import size_of
from symem.fitting.symmetries.invariance import Invariance
from symem.runtime.layout import Array, Arrays
from symem.runtime.symmetries import Parity

Reflection = Arrays  # by parameter, True at the elements that change sign
MOST_SIGNS, MOST_EQUATIONS = 5000, 20_000_000


def reflected(invariance: Invariance, reflection: Reflection, params: Arrays) -> Arrays:
    """`params` itself, unless the reflection is a symmetry."""
    return invariance.moved(partial(negated, reflection), params)


def negated(reflection: Reflection, arrays: Arrays) -> Arrays:
    return {
        name: np.where(reflection.get(name, False), 0 - values, values) for name, values in arrays.items()
    }


def reflections(invariance: Invariance, params: Arrays) -> list[Reflection]:
    """One for each latent, or set of latents, whose sign is open."""
    symmetries, dataset = invariance.layout.symmetries, invariance.dataset
    shapes = {name: [size_of(axis, dataset) for axis in axes] for name, axes in symmetries.signs.items()}
    count = sum(map(math.prod, shapes.values()))
    work = sum(math.prod(size_of(axis, dataset) for axis in each.sizes) for each in symmetries.parities)
    if not 0 < count <= MOST_SIGNS or work > MOST_EQUATIONS:
        return []
    names = dict.fromkeys(cell[1] for each in symmetries.parities for cell in each.cells if cell[1] in params)
    slopes = {name for rank in symmetries.slopes for name in rank}
    shapes |= {name: list(np.shape(params[name])) for name in sorted(names, key=slopes.__contains__)}
    places, size = {}, 0
    for name, shape in shapes.items():
        places[name] = np.arange(size, size := size + math.prod(shape)).reshape(shape)
    bits, is_known = np.zeros(size, np.int64 if count < 63 else object), np.arange(size) < count
    bits[:count] = [1 << place for place in range(count)]
    for name, values in (*invariance.problem.fixed.items(), *invariance.init.items()):
        if name in places:
            is_known[places[name]] |= np.abs(values) > 0
    for name in dataset.arrays.keys() & symmetries.signs.keys():  # known values of the latent
        bits[places[name]] = 0
    equations = [_equations(parity, dataset, places) for parity in symmetries.parities]
    for own in places.values():  # where the equations leave a choice, the slopes take the change
        _propagate(equations, bits, is_known)
        is_known[own] = True
    ties = {int(tie) for each in equations for tie in np.unique(np.bitwise_xor.reduce(bits[each], axis=0))}
    patterns, which = np.unique(bits, return_inverse=True)
    found = []
    for latents in _null_space(ties, count):
        flips = np.array([(pattern & latents).bit_count() % 2 for pattern in patterns.tolist()], bool)[which]
        found.append({name: flips[places[name]] for name in names})
    return found


def _equations(parity: Parity, dataset: Dataset, places: Arrays) -> Array:
    """(cells, equations): the places of the signs that each equation adds."""
    shape = [size_of(axis, dataset) for axis in parity.sizes]
    value = partial(
        evaluate, indices=np.indices(shape, sparse=True), arrays=dataset.arrays | places, sizes=dataset.sizes
    )
    holds = np.broadcast_to(value(parity.where) != 0, shape)
    return np.array([np.broadcast_to(value(cell), shape)[holds] for cell in parity.cells])


def _propagate(equations: list[Array], bits: Array, is_known: Array) -> None:
    """Solves the equations that have one unknown, until none has. An unknown's bits are 0."""
    while not is_known.all():
        before = is_known.sum()
        for each in equations:
            ready = each[:, (~is_known[each]).sum(axis=0) == 1]
            solved = ready.T[~is_known[ready.T]]
            bits[solved], is_known[solved] = np.bitwise_xor.reduce(bits[ready], axis=0), True
        if is_known.sum() == before:
            return


def _null_space(rows: Iterable[int], width: int) -> Iterator[int]:
    """A basis of the vectors of bits that share an even number with every row."""
    pivots: dict[int, int] = {}
    for row in rows:
        for pivot, other in pivots.items():
            row ^= other * (row >> pivot & 1)
        if row:
            last = row.bit_length() - 1
            pivots = {pivot: other ^ row * (other >> last & 1) for pivot, other in pivots.items()} | {
                last: row
            }
    for free in (place for place in range(width) if place not in pivots):
        yield 1 << free | sum(1 << pivot for pivot, row in pivots.items() if row >> free & 1)
