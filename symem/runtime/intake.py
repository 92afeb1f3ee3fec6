"""What a generated module checks of the arrays that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.arrays import as_dense, has_fractions, is_sparse
from symem.runtime.axes import extent, size_and_offset, size_name
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Array, Arrays, Axis, Layout, Variable


def find_sizes(layout: Layout, arrays: Mapping[str, ArrayLike], given: Mapping[str, int]) -> dict[str, int]:
    """From `given`, then the shapes, then the spec's defaults, then the largest codes."""
    sizes = dict(given)
    for name, array in arrays.items():
        if name not in layout.variables:
            raise ValueError(f"The model has no variable {name}. It has {', '.join(layout.variables)}.")
        declared, shape = layout.variables[name].shape, np.shape(array)
        if name in layout.per_sequence and len(shape) > len(declared):
            shape = shape[1:]
        found = [settled(sizes, axis, length) for axis, length in zip(declared, shape, strict=False)]
        if len(shape) != len(declared) or tuple(found) != shape or 0 in shape:
            wanted = ", ".join(
                f"{a}={extent(a, sizes)}" if size_name(a) in sizes else str(a) for a in declared
            )
            raise ValueError(f"{name} has the shape {shape}, but it must be ({wanted}) and not empty.")
    sizes = layout.defaults | sizes
    for variable in layout.variables.values():
        if variable.role == "data" and variable.name not in arrays:
            raise ValueError(f"The data has no entry for {variable.name}.")
        size = variable.domain.size
        if variable.role == "data" and isinstance(size, str) and size_name(size) not in sizes:
            sharing = [
                v.name for v in layout.of_role("data").values() if v.domain.size == size and v.name in arrays
            ]
            settled(sizes, size, int(max(np.nanmax(np.asarray(arrays[name], float)) for name in sharing)) + 1)
    for axis in layout.size_names:
        if axis not in sizes:
            raise ValueError(f"No array shows the size {axis}. Give it, as in sizes={{{axis!r}: 2}}.")
    check_size_limits(layout, sizes)
    axes = (
        axis for variable in layout.variables.values() for axis in (*variable.shape, variable.domain.size)
    )
    return sizes | {axis: extent(axis, sizes) for axis in axes if isinstance(axis, str)}  # with K - 1 too


def settled(sizes: dict[str, int], axis: Axis, length: int) -> int:
    """The length of an axis, which is this one unless its size is known."""
    if isinstance(axis, str):
        name, offset = size_and_offset(axis)
        sizes.setdefault(name, length - offset)
    return extent(axis, sizes)


def check_size_limits(layout: Layout, sizes: Mapping[str, int]) -> None:
    for axis, (least, most) in layout.size_limits.items():
        if not least <= sizes.get(axis, least) <= (most or np.inf):
            limit = f"at least {least}" if sizes[axis] < least else f"at most {most}"
            raise ValueError(f"The spec needs {axis} to be {limit}, but it is {sizes[axis]}.")


def checked_lengths(lengths: ArrayLike | None, rows: int) -> Array:
    counts = np.array([rows] if lengths is None else lengths)
    if lengths is not None and (
        counts.ndim != 1 or counts.sum() != rows or (counts < 1).any() or (counts % 1).any()
    ):
        raise ValueError(f"The lengths must be positive whole numbers that add up to the {rows} rows.")
    return counts.astype(np.intp)


def checked_weights(weights: ArrayLike | None, rows: int, lengths: Array | None) -> Array | None:
    """With `lengths`, a weight belongs to a sequence, and may be given once for each."""
    if weights is None:
        return None
    values = np.asarray(weights, float)
    if lengths is not None and values.shape == lengths.shape:
        values = np.repeat(values, lengths)
    if values.shape != (rows,) or not (values.min() >= 0 and 0 < values.max() < np.inf):
        raise ValueError(f"The weights must be {rows} finite numbers, none negative and not all 0.")
    if lengths is not None and (values != np.repeat(values[np.cumsum(lengths) - 1], lengths)).any():
        raise ValueError("A weight belongs to a whole sequence here, so its rows must all have the same one.")
    return values


def with_sequence_axes(layout: Layout, data: Mapping[str, ArrayLike], sequences: int) -> Arrays:
    arrays: dict[str, Any] = {name: own if is_sparse(own) else np.asarray(own) for name, own in data.items()}
    for name in arrays.keys() & layout.per_sequence:
        own = arrays[name].shape[arrays[name].ndim - len(layout.variables[name].shape) :]
        arrays[name] = np.broadcast_to(arrays[name], (sequences, *own))
    return arrays


def split_gaps(layout: Layout, data: Arrays, sizes: dict[str, int]) -> tuple[Arrays, Arrays]:
    """The arrays with a harmless value in each missing cell, and a mask for each that has one."""
    arrays, gaps = {}, {}
    for name, array in data.items():
        variable = layout.variables[name]
        if is_sparse(array) and array.ndim == 2 and variable.domain.kind != "category":
            arrays[name] = checked_sparse(array, variable)
            continue
        array = as_dense(array)
        are_codes = variable.domain.finite and array.dtype.kind in "iu"
        array = array if are_codes else array.astype(float, copy=False)
        if not array.min() >= (0 if are_codes else -np.inf):
            gaps[name] = missing = array == -1 if are_codes else np.isnan(array)
            check_gaps(layout, variable, missing)
            array = filled(array, missing, variable)
        if variable.domain.finite:
            array = checked_codes(array, variable, sizes)
        elif variable.role == "data" and name not in layout.open_ended:
            check_bounds(array, variable)
        arrays[name] = array
    return arrays, gaps


def checked_sparse(matrix: Any, variable: Variable) -> Any:
    matrix = matrix.tocsr().astype(float, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if np.isnan(matrix.data).any():
        raise ValueError(
            f"{variable.name} is sparse, so it cannot have missing cells. Give it as a dense array."
        )
    check_bounds(matrix, variable)
    return matrix


def checked_codes(array: Array, variable: Variable, sizes: dict[str, int]) -> Array:
    count = extent(variable.domain.size or 0, sizes)
    is_whole = array.dtype.kind in "iu" or not has_fractions(array)
    if array.min() < 0 or array.max() >= count or not is_whole:
        raise ValueError(f"{variable.name} must hold the codes 0 to {count - 1}.")
    return array.astype(float if variable.domain.kind == "binary" else np.intp, copy=False)


def check_bounds(array: Array, variable: Variable) -> None:
    """The derivation takes the declared domain on trust."""
    low, high = variable.domain.low, variable.domain.high
    if (low > -np.inf and array.min() < low) or (high < np.inf and array.max() > high):
        raise ValueError(f"{variable.name} has a value outside its domain, {low:g} to {high:g}.")


def check_gaps(layout: Layout, variable: Variable, missing: Array) -> None:
    allowed = "cell" if variable.role == "latent" else layout.gaps.get(variable.name)
    refused = missing & ~missing.all(-1, keepdims=True) if allowed == "vector" else missing
    if allowed != "cell" and refused.any():
        place = ", ".join(map(str, np.argwhere(refused)[0]))
        raise ValueError(
            f"{variable.name}[{place}] is missing, and cannot be summed out. Fill it in, or drop its row."
        )


def filled(array: Array, missing: Array, variable: Variable) -> Array:
    """A real cell gets its column's mean, and any other a value that was seen."""
    domain = variable.domain
    if domain.trailing_axes:
        return np.where(missing, space_of(domain).neutral(array.shape), array)
    if missing.all():  # away from the edges, where a density need not be a number
        inner = (domain.low + domain.high) / 2 if domain.high < np.inf else max(domain.low + 1, 1.0)
        return np.full(array.shape, 0.0 if domain.discrete else inner)
    value = array.flat[missing.argmin()]
    if domain.kind == "real":
        count = (~missing).sum(0)
        value = np.where(count > 0, np.where(missing, 0, array).sum(0) / np.maximum(count, 1), value)
    return np.where(missing, value, array)
