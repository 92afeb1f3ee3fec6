"""Checking the values that a user gives for parameters: to start from, to hold fixed or to simulate."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from symem.data.domains import check_domain
from symem.data.numerals import CellFault
from symem.data.sizes import parameter
from symem.data.wording import declared, element, quoted, shape_words
from symem.errors import SymemError
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Layout, Variable


def shapes_of(values: Mapping[str, Any] | None, but: Container[str] = ()) -> dict[str, tuple[int, ...]]:
    if isinstance(values, Mapping):
        values = {name: value for name, value in values.items() if name not in but}
    return {name: array.shape for name, array in _as_arrays(values, "the values of parameters").items()}


def check_parameters(
    layout: Layout,
    values: Mapping[str, Any] | None,
    sizes: Mapping[str, int],
    option: str,
    partial_elements: bool,
) -> Arrays:
    """Fresh float64 arrays in the declared shapes. With `partial_elements`, an element may be null or NaN."""
    checked = {}
    for name, array in _as_arrays(values, option).items():
        variable = parameter(layout, name, option)
        array = _spread(variable, array, sizes, option)
        try:
            array, has_gaps = check_domain(array, variable.domain, name)
            if has_gaps and not partial_elements:
                raise CellFault(np.isnan(array).argmax(), "but every element needs a value", "give a number")
        except CellFault as fault:
            place = element(name, np.unravel_index(fault.index, array.shape))
            value = str(array.flat[fault.index]).replace("nan", "null").removesuffix(".0")
            raise SymemError(f"{option} has {place} = {value}, {fault.reason}", fault.remedy) from None
        checked[name] = array
    return checked


def off_zero(layout: Layout, estimates: Mapping[str, Any]) -> dict[str, Any]:
    """The estimate of a positive parameter can be 0, which is no value for a user to give."""
    positive = (name for name in estimates if layout.variables[name].domain.kind == "positive")
    tiny = np.finfo(float).tiny
    return {**estimates} | {name: np.where(estimates[name] == 0, tiny, estimates[name]) for name in positive}


def _as_arrays(values: Any, option: str) -> Arrays:
    if values is not None and not isinstance(values, Mapping):
        raise SymemError(f"{option} must map names to values", 'write it as in {"mu": [0, 1]}')
    arrays = {}
    for name, value in (values or {}).items():
        try:
            if np.iscomplexobj(value):
                raise TypeError
            arrays[name] = np.array(value, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise SymemError(
                f"the value given for {name} is not a number or an array of numbers: {quoted(str(value))}",
                "give a number, or nested lists of numbers in which every row has the same length",
            ) from None
    return arrays


def _spread(variable: Variable, array: Array, sizes: Mapping[str, int], option: str) -> Array:
    """One number, simplex or covariance stands for all. Anything in between could lie along either axis."""
    shape = tuple(extent(axis, sizes) for axis in variable.shape)
    one = shape[len(shape) - variable.domain.trailing_axes :]
    if [length for length in array.shape if length != 1] == [length for length in shape if length != 1]:
        return array.reshape(shape)
    if array.shape == one or (not array.ndim and (len(one) < 2 or np.isnan(array))):
        return np.broadcast_to(array, shape).copy()
    raise SymemError(
        f"{option} gives {variable.name} {shape_words(array.shape)}, "
        f"but {declared(variable)} has {shape_words(shape)}",
        "give it in the shape that the spec declares",
    )
