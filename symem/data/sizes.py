"""The named sizes of a spec: from the user, the data, the shapes of parameters and the spec's defaults."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from symem.data.wording import choices, declared, shape_words
from symem.errors import DataError, SymemError
from symem.runtime.axes import extent, size_and_offset, size_name
from symem.runtime.layout import Axis, Layout, Variable

LARGEST_SIZE = 10**12
BY_OPTION = "--size"


class Sizes:
    """What is known so far of each size, and what says so."""

    def __init__(self, layout: Layout, given: Mapping[str, Any]) -> None:
        self.layout = layout
        self.names = layout.size_names
        self.values: dict[str, int] = {}
        self.origins: dict[str, str] = {}
        for name, value in given.items():
            if name not in self.names:
                raise SymemError(f"the spec has no size {name!r}", choices(str(name), self.names, "sizes"))
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and 1 <= value <= LARGEST_SIZE and value % 1 == 0):
                remedy = f"give a whole number from 1 to {LARGEST_SIZE:.0e}"
                raise SymemError(f"the size {name} cannot be {value!r}", remedy)
            self.settle(name, int(value), BY_OPTION)

    def get(self, axis: Axis) -> int | None:
        return extent(axis, self.values) if isinstance(axis, int) or size_name(axis) in self.values else None

    def settle(self, axis: str, length: int, origin: str) -> None:
        name, offset = size_and_offset(axis)
        value = length - offset
        known = self.values.setdefault(name, value)
        first = self.origins.setdefault(name, origin)
        if known != value:
            raise DataError(f"{name} is {known} by {first}, but {value} by {origin}", "make them agree")

    def match(self, variable: Variable, shape: tuple[int, ...], origin: str, skip: int = 0) -> None:
        """Settles the axes of a variable, but for the first `skip`, by the shape of its value."""
        axes = variable.shape[skip:]
        pairs = zip(axes, shape, strict=False)
        if len(axes) != len(shape) or any(isinstance(axis, int) and axis != length for axis, length in pairs):
            cause = f"{origin} has {shape_words(shape)}, which does not fit {declared(variable)}"
            flat = "; for a flat table, give its inner sizes with --size" * (len(variable.shape) > 2)
            raise DataError(cause, f"give it in the shape that the spec declares{flat}")
        for axis, length in zip(axes, shape, strict=True):
            if isinstance(axis, str):
                self.settle(axis, length, origin)

    def match_parameters(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """A value with too few axes settles nothing; `check_parameters` says whether it can be spread."""
        for name, shape in shapes.items():
            variable = parameter(self.layout, name)
            if len(shape) == len(variable.shape) and 0 not in shape:
                self.match(variable, tuple(shape), f"the value given for {name}")

    def arrange(self, axes: tuple[Axis, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape with as many axes as declared, where that is only a matter of spelling."""
        while len(shape) > len(axes) and shape[-1] == 1:
            shape = shape[:-1]
        if len(axes) == 1 and len(shape) == 2 and shape[0] == 1 and axes[0] != self.layout.rows:
            return shape[1:]
        if not 0 < len(shape) < min(len(axes), 3):
            return shape
        cells, known = math.prod(shape[1:]), [self.get(axis) for axis in axes[1:]]
        unknown = [axis for axis, length in zip(axes[1:], known, strict=True) if length is None]
        if len(set(unknown)) > 1 and cells > 1:
            return shape
        rest = round((cells / math.prod(filter(None, known))) ** (1 / max(len(unknown), 1)))
        lengths = tuple(length or rest for length in known)
        return (shape[0], *lengths) if math.prod(lengths) == cells else shape

    def complete(self) -> dict[str, int]:
        values = self.layout.defaults | self.values
        if unset := [name for name in self.names if name not in values]:
            options = " ".join(f"--size {name}=..." for name in unset)
            raise SymemError(
                f"nothing fixes the size {' or '.join(unset)}",
                f"give {options}, or a default in the spec, as in `size {unset[0]} = 2`",
            )
        return {name: values[name] for name in self.names}


def parameter(layout: Layout, name: str, option: str = "") -> Variable:
    parameters = layout.of_role("param")
    if name not in parameters:
        cause = f"{option or 'a value'} is given for {name!r}, which is not a parameter of the spec"
        raise SymemError(cause, choices(str(name), parameters, "parameters"))
    return parameters[name]
