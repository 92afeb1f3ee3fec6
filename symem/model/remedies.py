"""What was probably meant, where the rest of a spec shows it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from symem.algebra.nodes import Index, range_of
from symem.model.values import Value
from symem.runtime.layout import Axis


def index_over(size: Axis, scope: Mapping[str, Value]) -> str | None:
    """A loop variable that runs over an axis of this size, as j, or else a category that does, as z[j]."""
    loops = {value.expr.size: name for name, value in scope.items() if isinstance(value.expr, Index)}
    categories = (
        name + f"[{', '.join(loops[axis] for axis in value.shape)}]" * bool(value.shape)
        for name, value in scope.items()
        if range_of(value.expr) == size and loops.keys() >= set(value.shape)
    )
    return loops.get(size) or next(categories, None)


def with_index(text: str, value: Value, scope: Mapping[str, Value]) -> str | None:
    """The remedy for an array that stands where one of its entries or rows should."""
    index = index_over(value.shape[0], scope) if value.shape and re.fullmatch(r"\w+", text) else None
    return index and f"write {text}[{index}]"
