"""A generated module, and functions that it makes, in forms that can be sent to a worker."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from symem.backends.loading import load_fitter
from symem.inference.units import by_terms
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays, Layout


@dataclass(frozen=True)
class Program:
    code: str = field(repr=False)

    @property
    def fitter(self) -> Fitter:
        return _loaded(self.code)

    @property
    def layout(self) -> Layout:
        return layout_of_parts(self.fitter)


_loaded = lru_cache(maxsize=32)(load_fitter)


def layout_of_parts(fitter: Fitter) -> Layout:
    """As declared. Parts may divide the rows where blocks do, though each row has parameters of its own."""
    layout = fitter.layout.as_declared
    is_plain = not (layout.group or layout.has_sequences or layout.answers or layout.locations)
    is_cut = (
        fitter.methods.cuts_rows
        and is_plain
        and layout.params_by_row
        and layout.rows not in layout.size_limits
    )
    return replace(layout, whole=False) if is_cut or layout.separable or layout.forest else by_terms(layout)


def at_rows(layout: Layout, params: Arrays, rows: Any) -> Arrays:
    axes = layout.params_by_row
    return params | {name: params[name].take(rows, axes[name]) for name in axes.keys() & params.keys()}


class Visit:
    """A closure of generated code, which travels with its arrays and is packed only once."""

    def __init__(self, function: Callable[..., tuple[Any, ...]]) -> None:
        self.function = function

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)


def _unpacked(packed: bytes) -> Visit:
    return Visit(pickle.loads(packed))
