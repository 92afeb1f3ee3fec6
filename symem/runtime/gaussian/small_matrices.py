"""Linear algebra on many small matrices at once: the matrix axes lead, and a batch follows."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array

LARGEST_LOOPED_MATRIX = 10  # above this size, a LAPACK call for each matrix beats passes over the batch
FEWEST_FOR_LAPACK = 48  # rows of a matrix, to repay a call from Python for each


def batch_product(left: Array, right: Array) -> Array:
    """(a, b, *batch) times (b, c, *batch) is (a, c, *batch)."""
    if left.shape[0] * left.shape[1] * right.shape[1] <= 216:
        return np.einsum("ab...,bc...->ac...", left, right)
    stacks = [np.ascontiguousarray(np.moveaxis(x, (0, 1), (-2, -1))) for x in (left, right)]
    return np.moveaxis(stacks[0] @ stacks[1], (-2, -1), (0, 1))


def batch_apply(matrix: Array, vector: Array) -> Array:
    """(a, b, *batch) times (b, *batch) is (a, *batch)."""
    if matrix.ndim > 2 and matrix.shape[-1] == 1 < vector.shape[-1] and len(vector) > 1:
        shared = np.ascontiguousarray(np.moveaxis(matrix[..., 0], (0, 1), (-2, -1)))
        product = np.empty((len(matrix), *np.broadcast_shapes(matrix.shape[2:], vector.shape[1:])))
        np.matmul(shared, np.moveaxis(vector, 0, -2), out=np.moveaxis(product, 0, -2))
        return product
    return np.einsum("ab...,b...->a...", matrix, vector)


def batch_diagonal(matrix: Array) -> Array:
    """The diagonal (n, *batch) of (n, n, *batch), as a view."""
    return np.einsum("aa...->a...", matrix)


def batch_cholesky(matrix: Array) -> Array:
    """The lower factor of (n, n, *batch). It holds NaN where a matrix is not positive definite."""
    if len(matrix) > LARGEST_LOOPED_MATRIX:
        try:
            return np.moveaxis(np.linalg.cholesky(np.moveaxis(matrix, (0, 1), (-2, -1))), (-2, -1), (0, 1))
        except np.linalg.LinAlgError:
            pass  # the loop marks just the matrices at fault
    factor = np.zeros(matrix.shape)
    for j in range(len(matrix)):
        column = matrix[j:, j] - np.einsum("ab...,b...->a...", factor[j:, :j], factor[j, :j])
        factor[j:, j] = column / np.sqrt(np.where(column[0] > 0, column[0], np.nan))
    return factor


def invert_lower(factor: Array) -> Array:
    """The inverse of lower-triangular matrices (n, n, *batch), by halves."""
    if len(factor) <= 1:
        return 1 / factor
    if len(factor) >= FEWEST_FOR_LAPACK:
        return each_lower("dtrtri", factor)
    half = len(factor) // 2
    inverse = np.zeros_like(factor)
    inverse[:half, :half] = first = invert_lower(factor[:half, :half])
    inverse[half:, half:] = second = invert_lower(factor[half:, half:])
    inverse[half:, :half] = -batch_product(second, batch_product(factor[half:, :half], first))
    return inverse


def lower_square(factor: Array) -> Array:
    """L'L, for lower-triangular matrices (n, n, *batch)."""
    if len(factor) < FEWEST_FOR_LAPACK:
        return batch_product(factor.swapaxes(0, 1), factor)
    lower = each_lower("dlauum", factor)
    square = lower + lower.swapaxes(0, 1)
    batch_diagonal(square)[...] = batch_diagonal(lower)
    return square


def each_lower(routine: str, factor: Array) -> Array:
    """A routine of LAPACK, which sees each matrix as an upper-triangular one in its own order."""
    from scipy.linalg import lapack

    results = np.array(np.moveaxis(factor, (0, 1), (-2, -1)), order="C")
    for matrix in results.reshape(-1, *factor.shape[:2]):
        matrix.T[...] = getattr(lapack, routine)(matrix.T, overwrite_c=True)[0]
    return np.moveaxis(results, (-2, -1), (0, 1))
