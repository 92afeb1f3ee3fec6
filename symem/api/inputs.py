"""Data as a user gives it, with the options that say how to read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from symem.api.bundled import Example
from symem.data.binding import bind
from symem.data.dataset import Dataset
from symem.data.selection import Request
from symem.errors import DataError, SymemError
from symem.runtime.layout import Layout


@dataclass(frozen=True)
class Inputs:
    """The fields are the keywords of `Model.fit`."""

    data: Any = None
    columns: Mapping[str, Any] | None = None
    extra: Mapping[str, Any] | None = None
    weights: Any = None
    sequence: Any = None
    lengths: Any = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        check_mapping("columns", self.columns, '{"x": ["a", "b"]}')
        check_mapping("extra", self.extra, '{"dose": "doses.csv"}')

    @property
    def empty(self) -> bool:
        return self.data is None and not self.extra

    def with_example(self, example: Example | None) -> Inputs:
        if example is None:
            raise DataError(
                "no data is given", "name a data file after the spec: only bundled models have examples"
            )
        return replace(
            self,
            data=example.path,
            columns={**example.columns, **(self.columns or {})},
            weights=example.weights if self.weights is None else self.weights,
            sequence=example.sequence if self.sequence is None and self.lengths is None else self.sequence,
        )

    def request(self, optional: bool = False) -> Request:
        return Request(
            self.columns or {}, self.extra or {}, self.weights, self.sequence, optional, self.decimal
        )

    def bind(self, layout: Layout, **known: Any) -> Dataset:
        """`known` are the keywords of `binding.bind` that do not come with the data."""
        return bind(layout, **vars(self), **known)


def check_mapping(keyword: str, value: Any, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise SymemError(f"{keyword} must be a mapping by name", f"write it as in {keyword}={example}")
