"""The factorisation L D Lᵀ of a sparse symmetric matrix, and its inverse on the matrix's own pattern."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from symem.runtime.gaussian.ordering import Level, Ordering
from symem.runtime.layout import Array
from symem.runtime.replaceable import replaceable


class SparseFactor:
    """`values` are those of the pattern. A variable with w `copies` has w times the rows of one of them."""

    def __init__(self, ordering: Ordering, values: Array, multipliers: Array, copies: Array) -> None:
        self.ordering, self.copies = ordering, copies
        self.pivots = np.empty(len(copies))
        self.stages: list[tuple[Level, Array, Array]] = []  # with its variables, and its entries of L
        left = np.arange(len(copies))
        for level in ordering.levels:
            own, left = left[level.chosen], left[level.rest]
            self.pivots[own] = pivots = values[level.pivots]
            entries = values[level.entries]
            self.stages.append((level, own, ratios := entries / pivots[level.owners]))
            remainder = fill_of(level, ratios, -entries)
            remainder[level.moved] += values[level.kept]
            values = remainder
        self.is_definite = not multipliers[left].any()
        self.pivots[left] = self.factorise_tail(values) if len(left) else 0.0
        self.sizes = np.where(multipliers, np.abs(self.pivots), self.pivots)  # positive at a maximum

    def factorise_tail(self, values: Array) -> Array:
        size, keys = len(self.ordering.tail), self.ordering.tail_keys
        matrix = (values if keys is None else np.bincount(keys, values, size**2)).reshape(size, size).T
        is_own = bool(self.stages) or keys is not None
        if not self.is_definite:
            self.tail, self.swaps, _ = lapack.dgetrf(matrix, overwrite_a=is_own)
            return np.abs(self.tail.diagonal())
        self.tail, fault = lapack.dpotrf(matrix, lower=True, overwrite_a=is_own)
        return self.tail.diagonal() ** 2 * (-1 if fault else 1)

    def solve(self, vector: Array) -> Array:
        earlier = []
        for level, _, ratios in self.stages:
            earlier.append(own := vector[level.chosen])
            vector = vector[level.rest] - np.bincount(
                level.neighbours, ratios * own[level.owners], len(level.rest)
            )
        if len(vector):
            solved = (
                lapack.dpotrs(self.tail, vector, lower=True)
                if self.is_definite
                else lapack.dgetrs(self.tail, self.swaps, vector)
            )
            vector = solved[0]
        for level, own, ratios in reversed(self.stages):
            later, vector = vector, np.empty(len(own) + len(vector))
            vector[level.rest] = later
            taken = np.bincount(level.owners, ratios * later[level.neighbours], len(own))
            vector[level.chosen] = earlier.pop() / self.pivots[own] - taken
        return vector

    @cached_property
    def inverse(self) -> Array:
        """On the pattern, for one copy of each variable, by Takahashi's recursion."""
        values = self.tail_inverse().ravel() if len(self.ordering.tail) else np.empty(0)
        values = values if self.ordering.tail_keys is None else values[self.ordering.tail_keys]
        for level, own, ratios in reversed(self.stages):
            later, values = values, np.empty(len(level.kept) + len(own) + 2 * len(ratios))
            values[level.kept] = later[level.moved]
            values[level.entries] = values[level.mirrored] = entries = -times_later(level, ratios, later)
            taken = np.bincount(level.owners, ratios * entries, len(own))
            values[level.pivots] = self.copies[own] / self.pivots[own] - taken
        return values

    def tail_inverse(self) -> Array:
        if not self.is_definite:
            return lapack.dgetri(self.tail, self.swaps)[0]
        lower = lapack.dpotri(self.tail, lower=True)[0]
        both = np.add(lower, lower.T, order="C")
        np.fill_diagonal(both, lower.diagonal())
        return both


def dense_entries(level: Level, values: Array) -> Array:
    matrix = np.zeros((len(level.chosen), len(level.rest)))
    matrix[level.owners, level.neighbours] = values
    return matrix


def fill_of(level: Level, ratios: Array, entries: Array) -> Array:
    """The sum over the owners of ratios × entriesᵀ, on the next pattern."""
    if level.products is None:
        return (dense_entries(level, ratios).T @ dense_entries(level, entries)).ravel()
    return scattered_products(*level.products, ratios, entries, level.next_slots)


def times_later(level: Level, ratios: Array, later: Array) -> Array:
    """The ratios times a matrix on the next pattern, at the entries."""
    if level.products is None:
        product = dense_entries(level, ratios) @ later.reshape(len(level.rest), -1)
        return product[level.owners, level.neighbours]
    return gathered_products(*level.products, ratios, later)


@replaceable
def scattered_products(
    partners: Array, slots: Array, starts: Array, ratios: Array, entries: Array, size: int
) -> Array:
    return sparse.csc_array((ratios.take(partners), slots, starts), (size, len(entries))) @ entries


@replaceable
def gathered_products(partners: Array, slots: Array, starts: Array, ratios: Array, later: Array) -> Array:
    return sparse.csr_array((ratios.take(partners), slots, starts), (len(ratios), len(later))) @ later
