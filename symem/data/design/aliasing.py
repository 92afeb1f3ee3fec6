"""Columns that earlier ones determine. As in R they are left out, where that leaves the model as it is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from symem.data.design.record import ONES, Aliases
from symem.runtime.layout import Array, Layout

MOST_CHECKED = 2000  # columns
# What is left of an aliased column: a share of its spread, or the rounding of its offset.
OF_SPREAD, OF_LENGTH = 1e-8, 1e-13


def has_free_coefficients(layout: Layout, name: str) -> bool:
    """Under a prior or a bound, or as random effects, the coefficients of aliased columns add something."""
    axis, restrained = layout.variables[name].shape[-1], (*layout.with_prior, *layout.penalised)
    return all(
        each.role == "param" and each.domain.kind == "real" and each.name not in restrained
        for each in layout.variables.values()
        if axis in each.shape and each.name != name
    )


def root_beside_ones(matrix: Array, *earlier: Array) -> Array:
    """The R of the QR decomposition of a column of ones and the matrix, below the roots of `earlier` rows."""
    return np.asarray(np.linalg.qr(np.vstack([*earlier, np.c_[np.ones(len(matrix)), matrix]]), mode="r"))


def has_full_rank(matrix: Array) -> bool:
    """Beside a column of ones, and beyond doubt. Cross products are quick, but lose half the digits."""
    means = matrix.mean(axis=0)
    squares = matrix.T @ matrix
    lengths = np.sqrt(squares.diagonal())
    if not (lengths.all() and np.isfinite(squares).all()):
        return False
    cosines = (squares - len(matrix) * np.outer(means, means)) / np.outer(lengths, lengths)
    return bool(np.all(np.linalg.eigvalsh(cosines) > 1e-10))


def find_aliases(root: Array, names: tuple[str, ...], has_intercept: bool) -> Aliases:
    """By Gram and Schmidt's method, on the columns of a `root_beside_ones`."""
    basis, kept, aliases = np.zeros((len(root), min(root.shape))), list[int](), Aliases()
    lengths, titles = np.hypot.reduce(root), (ONES, *names)
    for at in range(not has_intercept, len(titles)):
        left, known = root[:, at], basis[:, : len(kept)]
        for _ in range(2):  # the second pass mends the rounding of the first
            left = left - known @ (left @ known)
        spread = np.hypot.reduce(root[1:, at], initial=0.0)
        if (size := np.hypot.reduce(left)) > max(OF_SPREAD * spread, OF_LENGTH * lengths[at]):
            basis[:, len(kept)] = left / size
            kept.append(at)
        else:
            aliases[titles[at]] = {}
    if aliases and kept:
        places = [at for at in range(1, len(titles)) if at not in kept]
        shares = np.linalg.solve(
            basis[:, : len(kept)].T @ root[:, kept], basis[:, : len(kept)].T @ root[:, places]
        )
        for at, own in zip(places, shares.T, strict=True):
            counts = np.abs(own) * lengths[kept] > OF_SPREAD * lengths[at]
            aliases[titles[at]] = {titles[kept[k]]: float(own[k]) for k in np.flatnonzero(counts)}
    return aliases


def broken_aliases(matrix: Array, names: tuple[str, ...], aliases: Aliases) -> Iterator[tuple[str, int]]:
    """Each aliased column that new rows do not have as the fit's did, with the first such row."""
    columns = {ONES: np.ones(len(matrix))} | dict(zip(names, matrix.T, strict=True))
    for name, shares in aliases.items():
        parts = [-columns[name], *(share * columns[other] for other, share in shares.items())]
        for row in np.flatnonzero(np.abs(sum(parts)) > 1e-6 * sum(map(np.abs, parts)))[:1]:
            yield name, int(row)
