"""Linear and Newton systems in which most pairs of unknowns never meet, such as an effect for each group.

The largest block diagonal part is eliminated. The rest is factorised if it is small or dense, and otherwise
solved by conjugate gradients: the factor of two crossed groupings would fill in.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.quadratic import FLAT_CURVATURE, newton_step
from symem.runtime.optimize.unknowns import HessianBlocks, JointUnknowns, Shear, Unknown

FEWEST_SPARSE_UNKNOWNS, MOST_FACTORISED = 300, 500
DENSE_SHARE = 0.1  # of the cells of a matrix, from which BLAS is faster
RIDGE = 1e-10  # on a unit diagonal, so that rounding moves little along a flat direction


@dataclass(frozen=True)
class Diagonal:
    """A block that is 0 unless two of its axes agree. `values` lacks the second. Both count from the end."""

    values: Array
    first: int
    second: int

    def entries(self, places: Sequence[Any]) -> list[Any]:
        """The indices along the block's axes, from those along the axes of `values`."""
        cut = len(places) + 1 + self.second
        return [*places[:cut], places[self.first + 1], *places[cut:]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        dense = np.zeros(self.entries(self.values.shape))
        dense[tuple(self.entries(np.indices(self.values.shape, sparse=True)))] = self.values
        return dense


@dataclass(frozen=True)
class SparseSum:
    """A block that is the sum of a sparse matrix and another block."""

    matrix: Any
    rest: Any

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return sparse.coo_array(self.matrix).toarray() + np.asarray(self.rest)


def block_entries(
    block: Any, count: int, rows: tuple[int, ...], columns: tuple[int, ...], batch: Any
) -> list[Any]:
    """Lists of the rows, the columns and the values (count, entries) of the cells that may not be 0."""
    if isinstance(block, SparseSum):
        own = sparse.coo_array(block.matrix)
        return [(*own.coords, own.data[None]), *block_entries(block.rest, count, rows, columns, batch)]
    if isinstance(block, Diagonal):
        values = block.values
        places = block.entries(list(np.indices(values.shape[len(batch) :])))
    elif np.size(block) == 1 and not np.any(block):
        return []
    else:
        values, places = np.broadcast_to(block, batch + rows + columns), list(np.indices(rows + columns))
    flat = np.ravel_multi_index(places, rows + columns).ravel() if places else np.zeros(1, int)
    return [(*np.divmod(flat, math.prod(columns)), values.reshape(count, -1))]


@dataclass(frozen=True)
class SparseCurvature:
    """Stands for symmetric matrices (batch, n, n). No two rows of `groups` have unknowns that meet."""

    own: Array  # the diagonals
    others: list[Any]
    groups: Array

    def diagonal(self, *axes: int) -> Array:
        return self.own

    def copy(self) -> SparseCurvature:
        return replace(self, own=self.own.copy())

    def __getitem__(self, chosen: Array) -> SparseCurvature:
        return replace(self, own=self.own[chosen], others=[self.others[b] for b in np.flatnonzero(chosen)])

    def __abs__(self) -> SparseCurvature:
        return replace(self, own=abs(self.own), others=[*map(abs, self.others)])

    def __matmul__(self, steps: Array) -> Array:
        return self.own[:, :, None] * steps + [m @ step for m, step in zip(self.others, steps, strict=True)]

    def rescaled(self, units: Array) -> SparseCurvature:
        others = [
            sparse.coo_array((m.data * own[m.row] * own[m.col], m.coords), m.shape)
            for m, own in zip(self.others, units, strict=True)
        ]
        return replace(self, own=self.own * units**2, others=others)

    def step(self, gradient: Array, movable: Array, noise: Array | None) -> Array:
        """As `newton_step`."""
        scale = np.nan_to_num(np.abs(self.own) ** -0.5 * movable, posinf=0.0)
        scaled, steps = self.rescaled(scale), np.zeros_like(gradient)
        for b in np.flatnonzero(scale.any(1)):
            signs = np.where(scaled.own[b] < 0, -1.0, 1.0)
            own_noise = None if noise is None else noise[b : b + 1]
            steps[b] = eliminating_step(
                gradient[b] * scale[b], signs, scaled.others[b], self.groups, own_noise
            )
        return steps * scale


def eliminating_step(slope: Array, signs: Array, others: Any, groups: Array, noise: Array | None) -> Array:
    """For a matrix whose diagonal, `signs`, is ±1."""
    inner, width = groups.ravel(), groups.shape[1]
    is_inner = np.zeros(len(slope), bool)
    is_inner[inner] = True
    rest, place = np.flatnonzero(~is_inner), np.empty(len(slope), np.intp)
    place[inner], place[rest] = np.arange(len(inner)), np.arange(len(rest))

    def part(of_rows: bool, of_columns: bool) -> Any:
        chosen = (is_inner[others.row] == of_rows) & (is_inner[others.col] == of_columns)
        shape = [len(inner if side else rest) for side in (of_rows, of_columns)]
        return sparse.coo_array((others.data[chosen], [place[own[chosen]] for own in others.coords]), shape)

    border, corner = part(True, False), part(False, False)
    is_factorised = len(rest) <= MOST_FACTORISED or corner.nnz > DENSE_SHARE * len(rest) ** 2
    border = border.toarray() if border.nnz >= DENSE_SHARE * math.prod(border.shape) else border.tocsr()
    weighted, moves = border, slope[inner]
    if width > 1:
        within, blocks = part(True, True), signs[groups][:, :, None] * np.eye(width)
        np.add.at(blocks, (*np.divmod(within.row, width), within.col % width), within.data)
        values, vectors = np.linalg.eigh(blocks)
        values = np.where(np.abs(values) > 10 * FLAT_CURVATURE, 1 / np.abs(values), 0.0)
        blocks, starts = vectors * values[:, None] @ vectors.mT, np.arange(len(groups) + 1)
        inverse = sparse.bsr_array((blocks, starts[:-1], starts)).tocsr()
        weighted, moves = inverse @ border, inverse @ moves
    pull, step = slope[rest] - moves @ border, np.zeros(len(slope))
    if not is_factorised:
        step[rest] = by_conjugate_gradients(
            lambda move: (signs[rest] + RIDGE) * move + corner @ move - (weighted @ move) @ border, pull
        )
    elif len(rest):
        left = np.diag(signs[rest]) + corner.toarray() - border.T @ weighted
        is_moving = np.abs(left.diagonal()) > 10 * FLAT_CURVATURE
        step[rest] = newton_step(pull[None], left[None], is_moving[None], noise)[0]
    step[inner] = moves - weighted @ step[rest]
    return step


def by_conjugate_gradients(times: Any, slope: Array) -> Array:
    """The slope itself, where the curvature is wrong and the solution leads downhill."""
    from scipy.sparse.linalg import LinearOperator, cg

    step = cg(LinearOperator((len(slope),) * 2, times, dtype=float), slope, rtol=RIDGE)[0]
    return step if step @ slope > 0 else slope


class SparseUnknowns(JointUnknowns):
    """Its matrices are lists of sparse ones, if there are enough unknowns and all are scalars."""

    def __init__(
        self, unknowns: Sequence[Unknown], params: Arrays, free: Arrays | None, shear: Shear | None
    ) -> None:
        super().__init__(unknowns, params, free, None)
        are_scalars = not any(unknown.domain.trailing_axes for unknown in unknowns)
        self.is_sparse = are_scalars and self.size >= FEWEST_SPARSE_UNKNOWNS
        self.is_plain &= not self.is_sparse
        self.shear = self.matrix(shear) if shear and not self.is_sparse else None
        self.shears = [*map(self.assembled, self.entries(shear))] if shear and self.is_sparse else []

    def entries(self, blocks: Shear, mirrored: bool = False) -> list[tuple[Array, Array, Array]]:
        """The rows, the columns and the values, for each problem of the batch."""
        found = [(np.zeros(0, int), np.zeros(0, int), np.zeros((self.count, 0)))]
        for (p, q), block in blocks.items():
            for rows, columns, values in block_entries(
                block, self.count, self.rests[p], self.rests[q], self.batch
            ):
                ends = rows + self.parts[p].start, columns + self.parts[q].start
                found += [(*ends, values), (*ends[::-1], values)][: 1 + (mirrored and p != q)]
        rows, columns, values = (np.concatenate(each, -1) for each in zip(*found, strict=True))
        return [(rows, columns, own) for own in values]

    def assembled(self, entries: tuple[Array, Array, Array]) -> Any:
        return sparse.coo_array((entries[2], entries[:2]), (self.size, self.size))

    def system(self, gradient: Sequence[Array], hessian: HessianBlocks) -> tuple[Array, Any, Array]:
        if not self.is_sparse:
            return super().system(gradient, hessian)
        blocks, slope, movable = self.lower_blocks(hessian), self.vector(gradient), self.free.copy()
        diagonal, others = np.empty_like(slope), []
        for b, (rows, columns, values) in enumerate(self.entries(blocks, mirrored=True)):
            movable[b] &= np.isfinite(slope[b] + np.bincount(rows, values * (rows == columns), self.size))
            slope[b], values = (
                np.nan_to_num(slope[b], posinf=0, neginf=0),
                np.where(np.isfinite(values), values, 0),
            )
            if self.shears and not movable[b].all():  # as in the dense system
                undo = sparse.eye_array(self.size) + self.shears[b] * ~movable[b, :, None]
                matrix = (undo.T @ self.assembled((rows, columns, values)) @ undo).tocoo()
                slope[b], (rows, columns), values = slope[b] @ undo, matrix.coords, matrix.data
            apart = rows != columns
            diagonal[b] = -np.bincount(rows, values * ~apart, self.size)
            others.append(self.assembled((rows[apart], columns[apart], -values[apart])))
            if self.shears:
                shear, sizes = self.shears[b], np.abs(diagonal[b]) * movable[b]
                movable[b] &= sizes >= 1e-26 * np.bincount(
                    shear.col, sizes[shear.row] * shear.data**2, self.size
                )
        return slope, SparseCurvature(diagonal, others, self.groups(blocks)), movable

    def groups(self, blocks: Shear) -> Array:
        """The places (groups, unknowns of each) of the largest part that is block diagonal."""
        axes: dict[int, int] = {}  # by unknown, counted from the end of its own

        def axes_of(p: int, q: int) -> tuple[int, int] | None:
            block = blocks[p, q]
            return (block.first + len(self.rests[q]), block.second) if isinstance(block, Diagonal) else None

        for p in sorted(range(len(self.parts)), key=lambda p: -math.prod(self.rests[p])):
            if (own := axes_of(p, p)) and own[0] == own[1]:
                trial = axes | {p: own[0]}
                if all(axes_of(max(p, q), min(p, q)) == (trial[max(p, q)], trial[min(p, q)]) for q in axes):
                    axes = trial
        places = [
            np.moveaxis(np.r_[self.parts[p]].reshape(self.rests[p]), axis, 0) for p, axis in axes.items()
        ]
        return np.hstack([each.reshape(len(each), -1) for each in places] or [np.zeros((0, 1), int)])

    def uncentre(self, step: Array) -> Array:
        if not self.shears:
            return super().uncentre(step)
        return step - [shear @ own for shear, own in zip(self.shears, step, strict=True)]
