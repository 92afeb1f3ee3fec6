"""The order in which to eliminate the variables of a sparse symmetric matrix. It is found once for the data.

Each level is a set of variables of low degree, no two of them neighbours, so that NumPy eliminates them all
at once (multiple minimum degree). What is left when that no longer pays is dense, and goes to LAPACK.
A pattern is the sorted keys row * size + column of both triangles and the whole diagonal.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from symem.runtime.layout import Array, PastLimit

MOST_DENSE_VARIABLES, MOST_FILL_PRODUCTS, MOST_DENSE_CELLS = 15_000, 300_000_000, 50_000_000
# Nanoseconds to factorise and invert: for a level, an entry, a product by index, and a product in BLAS.
LEVEL_COST, ENTRY_COST, INDEXED_COST, BLAS_COST = 150_000, 10, 6, 0.035


@dataclass
class Level:
    """An entry joins an eliminated variable, its owner, to a neighbour. Slots are places in a pattern."""

    chosen: Array  # among the variables that are left
    rest: Array
    pivots: Array  # the slots of the chosen variables' diagonal
    entries: Array  # their other slots, by owner
    mirrored: Array  # the same, transposed
    owners: Array  # among the chosen
    neighbours: Array  # among the rest
    kept: Array  # the slots of the rest
    moved: Array  # and those slots in the next pattern
    next_slots: int
    # For each entry, every entry of its owner, and the slot that their product fills. None for BLAS.
    products: tuple[Array, Array, Array] | None


class Ordering:
    """`parts` numbers the array to which each variable belongs. Those marked `first` precede all others.

    A `multiplier` has no pivot until all the variables of its constraint have been eliminated.
    """

    def __init__(self, keys: Array, parts: Array, first: Array, multipliers: Array) -> None:
        self.levels: list[Level] = []
        left, size = np.arange(len(parts)), len(parts)
        of_constraint = multipliers[keys // size] & ~multipliers[keys % size]
        waiting, awaited = np.divmod(keys[of_constraint], size)
        while len(left) and (len(keys) < len(left) ** 2 or first[left].any()):
            is_left = np.zeros(size, bool)
            is_left[left] = True
            eligible = np.bincount(waiting[is_left[awaited]], minlength=size)[left] == 0
            is_forced = bool((eligible & first[left]).any())
            rows, columns = np.divmod(keys, len(left))
            chosen = independent_set(rows, columns, parts[left], eligible & (first[left] | (not is_forced)))
            if (found := next_level(rows, columns, chosen, is_forced)) is None:
                break
            self.levels.append(found[0])
            keys, left = found[1], left[~chosen]
        if len(left) > MOST_DENSE_VARIABLES:
            raise too_much_fill()
        self.tail = left
        self.tail_keys = keys if len(keys) < len(left) ** 2 else None


def too_much_fill() -> PastLimit:
    return PastLimit(
        "The latents are linked so densely that their joint posterior is past the limits: "
        f"{MOST_DENSE_VARIABLES:,} that all depend on one another, and {MOST_FILL_PRODUCTS:,} products in "
        "one stage of the factorisation. Use fewer levels in the smaller groupings."
    )


def independent_set(rows: Array, columns: Array, parts: Array, eligible: Array) -> Array:
    """Whole arrays go in the order of their mean degree, so that crossed effects leave a single block."""
    size, degrees = len(parts), np.bincount(rows)
    mean_degrees = np.bincount(parts, degrees) / np.maximum(np.bincount(parts), 1)
    ties = np.random.default_rng(0).random(size)
    ranks = np.argsort(np.lexsort((ties, degrees, np.round(2 * np.log2(mean_degrees[parts])))))
    undecided = eligible & (degrees <= 4 * np.median(degrees[eligible]))
    chosen = np.zeros(size, bool)
    links = (rows != columns) & undecided[rows] & undecided[columns]
    rows, columns = rows[links], columns[links]
    while undecided.any():
        winners = undecided.copy()
        winners[rows[ranks[columns] < ranks[rows]]] = False
        chosen |= winners
        undecided &= ~winners
        undecided[rows[winners[columns]]] = False
        links = undecided[rows] & undecided[columns]
        rows, columns = rows[links], columns[links]
    return chosen


def next_level(rows: Array, columns: Array, chosen: Array, is_forced: bool) -> tuple[Level, Array] | None:
    """With the pattern that it leaves. None if LAPACK would do better."""
    size, count = len(chosen), int(chosen.sum())
    left, numbers = size - count, np.where(chosen, np.cumsum(chosen), np.cumsum(~chosen)) - 1
    in_row, in_column = chosen[rows], chosen[columns]
    entries, mirrored = np.flatnonzero(in_row & ~in_column), np.flatnonzero(in_column & ~in_row)
    owners, neighbours = numbers[rows[entries]], numbers[columns[entries]]
    degrees = np.bincount(owners, minlength=count)
    products = int(degrees @ degrees)

    is_filled = left**2 <= 2 * products + len(rows)
    by_index = INDEXED_COST * products
    by_blas = count * left * (4 * BLAS_COST * left + ENTRY_COST)
    uses_blas = is_filled and by_blas < by_index and count * left <= MOST_DENSE_CELLS
    cost = LEVEL_COST + ENTRY_COST * len(rows) + (by_blas if uses_blas else by_index)
    if cost > BLAS_COST * (size**3 - left**3) + ENTRY_COST * (size**2 - left**2) and not is_forced:
        return None
    if not uses_blas and products > MOST_FILL_PRODUCTS:
        raise too_much_fill()

    kept = np.flatnonzero(~(in_row | in_column))
    kept_keys = numbers[rows[kept]] * left + numbers[columns[kept]]
    keys = np.arange(left**2) if is_filled else filled_in(kept_keys, owners, neighbours, (count, left))
    level = Level(
        np.flatnonzero(chosen),
        np.flatnonzero(~chosen),
        np.flatnonzero(in_row & in_column),
        entries,
        mirrored[np.argsort(columns[mirrored], kind="stable")],
        owners,
        neighbours,
        kept,
        kept_keys if is_filled else np.searchsorted(keys, kept_keys),
        len(keys),
        None if uses_blas else fill_products(owners, neighbours, degrees, left, None if is_filled else keys),
    )
    return level, keys


def filled_in(kept_keys: Array, owners: Array, neighbours: Array, shape: tuple[int, int]) -> Array:
    links = sparse.csr_array((np.ones(len(owners), bool), (owners, neighbours)), shape)
    fill = (links.T @ links).tocoo()
    return sorted_distinct(np.concatenate([kept_keys, fill.row.astype(np.int64) * shape[1] + fill.col]))


def sorted_distinct(keys: Array) -> Array:
    """Sorting is several times as fast as the hashing of `np.unique`."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def fill_products(
    owners: Array, neighbours: Array, degrees: Array, size: int, keys: Array | None
) -> tuple[Array, Array, Array]:
    """As the three arrays of a matrix with compressed rows, with the partner in place of each value."""
    lengths = degrees[owners]
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    partners = np.repeat(((np.cumsum(degrees) - degrees)[owners] - starts[:-1]).astype(np.int32), lengths)
    partners += np.arange(len(partners), dtype=np.int32)
    neighbours = neighbours.astype(np.int32 if size**2 < 2**31 else np.int64)
    targets = np.repeat(neighbours * size, lengths)
    targets += neighbours[partners]
    slots = targets if keys is None else np.searchsorted(keys, targets)
    return partners, slots.astype(np.int32, copy=False), starts
