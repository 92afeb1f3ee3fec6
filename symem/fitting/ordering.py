"""A canonical order for components that the model cannot tell apart."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symem.fitting.guesses import Guesser
from symem.runtime.driver import Problem, Result
from symem.runtime.layout import Array, Arrays, Axis, Layout, Variable

# Components are sorted by the first parameter of the first of these kinds that they have.
SORTED_BY = ("real", "positive", "nonnegative", "interval", "probability", "simplex", "covariance")


def in_canonical_order(guesser: Guesser, problem: Problem, result: Result) -> Result:
    """Sorts each latent's components, if that changes neither the objective nor a fixed element."""
    params = result.params
    for latent in guesser.finite:
        size = latent.domain.size
        indexed = indexed_by(guesser.layout, size)
        if size is None or not indexed or latent.name in guesser.sample.arrays:
            continue
        order = _sorting(indexed, size, params)
        if np.all(np.diff(order) == 1):
            continue
        params = relabelled(problem, indexed, size, order, params)
    return replace(result, params=params)


def indexed_by(layout: Layout, size: Axis | None) -> list[Variable]:
    return [param for param in layout.of_role("param").values() if size in param.shape]


def relabelled(problem: Problem, indexed: list[Variable], size: Axis, order: Array, params: Arrays) -> Arrays:
    """With the components in this order, unless that changes the objective or a fixed element."""

    def objective(params: Arrays) -> float:
        return float(problem.e_step(params)[1] + problem.log_prior(params))

    moved, fixed = (_permuted(indexed, size, order, arrays) for arrays in (params, problem.fixed))
    if not all(np.array_equal(fixed[name], held, equal_nan=True) for name, held in problem.fixed.items()):
        return params
    before = objective(params)
    return moved if abs(objective(moved) - before) <= 1e-10 * (abs(before) + problem.weight) else params


def _sorting(indexed: list[Variable], size: Axis, params: Arrays) -> Array:
    """(..., K): the order of the components, within each parent if every parameter has the same parents."""

    def preference(param: Variable) -> tuple[int, bool]:
        own_axes = param.shape[: len(param.shape) - param.domain.trailing_axes]
        return SORTED_BY.index(param.domain.kind) + 10 * (size not in own_axes), param.shape.count(size) > 1

    def key_of(param: Variable) -> Array:
        value, axis = params[param.name], param.shape.index(size)
        first = (slice(None) if nested else 0,) * axis + (slice(None),) + (0,) * (value.ndim - axis - 1)
        return np.asarray(value[first])

    nested = len({param.shape[: param.shape.index(size)] for param in indexed}) == 1
    keys = [key_of(param) for param in sorted(indexed, key=preference, reverse=True)]
    return np.asarray(np.lexsort(keys, axis=-1))


def _permuted(indexed: list[Variable], size: Axis, order: Array, arrays: Arrays) -> Arrays:
    result = dict(arrays)
    for param in indexed:
        for axis in (axis for axis, each in enumerate(param.shape) if each == size and param.name in arrays):
            shape = [*order.shape[:-1], *[1] * (len(param.shape) - order.ndim + 1)]
            shape[axis] = order.shape[-1]
            result[param.name] = np.take_along_axis(result[param.name], order.reshape(shape), axis)
    return result
