"""The length of an axis, which is a number, a named size, or one with an offset."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache


@cache
def size_and_offset(axis: str) -> tuple[str, int]:
    """("K", -1) for "K - 1"."""
    name, _, offset = axis.partition(" ") if axis[0] != "#" else (axis, "", "")
    return name, int(offset.replace(" ", "") or 0)


def offset_axis(axis: str | int, by: int) -> str | int:
    if isinstance(axis, int):
        return axis + by
    name, offset = size_and_offset(axis)
    return f"{name} {'+' if offset + by > 0 else '-'} {abs(offset + by)}" if offset + by else name


def size_name(axis: str | int | None) -> str | None:
    return size_and_offset(axis)[0] if isinstance(axis, str) else None


def extent(axis: str | int, sizes: Mapping[str, int]) -> int:
    if isinstance(axis, int):
        return axis
    name, offset = size_and_offset(axis)
    return sizes[name] + offset
