"""Numbering the components of one estimate as those of another."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from symem.fitting.ordering import indexed_by, relabelled
from symem.runtime.driver import Problem
from symem.runtime.layout import Array, Arrays, Axis, Layout, Variable


def aligned(layout: Layout, problem: Problem, params: Arrays, reference: Arrays) -> Arrays:
    """`params` with the labels that bring it nearest to `reference`.

    Only a relabelling that changes neither the objective nor a fixed element is made.
    """
    from scipy.optimize import linear_sum_assignment

    sizes = (latent.domain.size for latent in layout.of_role("latent").values() if latent.domain.finite)
    for size in dict.fromkeys(sizes):
        indexed = indexed_by(layout, size)
        if size is None or not indexed:
            continue
        parents = {param.shape[: param.shape.index(size)] for param in indexed}
        depth = len(parents.pop()) if len(parents) == 1 else 0  # components within each state of a parent
        ours, theirs = (
            np.concatenate(list(_features(indexed, size, depth, each)), -1) for each in (params, reference)
        )
        order = np.empty(ours.shape[:-1], int)
        for parent in np.ndindex(order.shape[:-1]):
            order[parent] = linear_sum_assignment(_distances(theirs[parent], ours[parent]))[1]
        if not np.all(np.diff(order) == 1):
            params = relabelled(problem, indexed, size, order, params)
    return params


def _features(indexed: list[Variable], size: Axis, depth: int, arrays: Arrays) -> Iterator[Array]:
    """(*parents, K, features): what describes each component, whatever the others are called."""
    for param in indexed:
        axes = [axis for axis, each in enumerate(param.shape) if each == size]
        values = arrays[param.name]
        while len(axes) > 1:
            values = np.moveaxis(np.diagonal(values, 0, axes[0], axes.pop()), -1, axes[0])
        values = np.moveaxis(values, axes[0], depth)
        yield values.reshape(*values.shape[: depth + 1], -1)


def _distances(first: Array, second: Array) -> Array:
    """(K, K), between the rows of two (K, features). Each feature is in units of its range over both."""
    spans = np.ptp(np.concatenate([first, second]), axis=0)
    return np.asarray(np.sum(((first[:, None] - second) / np.where(spans > 0, spans, 1)) ** 2, -1))
