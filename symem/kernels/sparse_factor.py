"""The products of one level of a sparse factorisation, without a copy of each factor."""

import numpy as np
from numba import types

from symem.kernels.compiling import kernel, reads, writes
from symem.runtime.layout import Array

PLACES = reads(1, types.uint32)


@kernel(PLACES, PLACES, PLACES, reads(1), reads(1), writes(1))
def scatter(partners: Array, slots: Array, starts: Array, ratios: Array, entries: Array, fill: Array) -> None:
    for entry in range(len(entries)):
        value = entries[entry]
        for at in range(starts[entry], starts[entry + 1]):
            fill[slots[at]] += value * ratios[partners[at]]


@kernel(PLACES, PLACES, PLACES, reads(1), reads(1), writes(1))
def gather(partners: Array, slots: Array, starts: Array, ratios: Array, later: Array, sums: Array) -> None:
    for entry in range(len(sums)):
        total = 0.0
        for at in range(starts[entry], starts[entry + 1]):
            total += later[slots[at]] * ratios[partners[at]]
        sums[entry] = total


def scattered_products(
    partners: Array, slots: Array, starts: Array, ratios: Array, entries: Array, size: int
) -> Array:
    scatter(
        *(each.view(np.uint32) for each in (partners, slots, starts)), ratios, entries, fill := np.zeros(size)
    )
    return fill


def gathered_products(partners: Array, slots: Array, starts: Array, ratios: Array, later: Array) -> Array:
    gather(
        *(each.view(np.uint32) for each in (partners, slots, starts)),
        ratios,
        later,
        sums := np.empty(len(ratios)),
    )
    return sums
