"""Data as a user gives it, with the options that say how to read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from symem.data.binding import bind
from symem.data.dataset import Dataset
from symem.data.selection import Request
from symem.errors import DataError, SymemError
from symem.runtime.layout import Layout
from symem.storage.bundled import Example


class Inputs(Request):
    """A request as it comes from the user."""

    def __post_init__(self) -> None:
        check_mapping("columns", self.columns, '{"x": ["a", "b"]}')
        for name, patterns in (self.columns or {}).items():
            if patterns is None:
                raise SymemError(f"columns names no column for {name}", "name one, or leave the entry out")
        check_mapping("extra", self.extra, '{"dose": "doses.csv"}')
        super().__post_init__()

    @property
    def empty(self) -> bool:
        return self.data is None and not self.extra

    @property
    def has_options(self) -> bool:
        others = (name for name in READING if name not in ("columns", "extra"))
        return bool(self.columns or self.extra) or any(getattr(self, name) is not None for name in others)

    @property
    def keywords(self) -> dict[str, Any]:
        """As `Model.fit` takes them."""
        return {name: getattr(self, name) for name in ("data", *READING)}

    def with_example(self, example: Example | None) -> Inputs:
        if example is None:
            raise DataError("no data is given", "name a data file: only bundled models have examples")
        return replace(
            self,
            data=example.path,
            columns={**example.columns, **self.columns},
            weights=example.weights if self.weights is None else self.weights,
            sequence=example.sequence if self.sequence is None and self.lengths is None else self.sequence,
        )

    def with_array_as(self, covariates: Sequence[str]) -> Inputs:
        """As in `predict(X)`: a bare array is the covariate, where there is just one."""
        first = self.data[0] if isinstance(self.data, list) and self.data else self.data
        if len(covariates) == 1 and isinstance(first, np.ndarray | list | Real) and not self.columns:
            return replace(self, data={covariates[0]: self.data})
        return self

    def request(self, optional: bool = False) -> Request:
        """The options alone, which hold for each piece of the data."""
        return replace(self, data=None, lengths=None, optional=optional)

    def bind(self, layout: Layout, **known: Any) -> Dataset:
        """`known` are the keywords of `binding.bind` that do not come with the data."""
        return bind(layout, **vars(self) | known)


READING = tuple(field.name for field in fields(Inputs) if field.name not in ("data", "optional"))


def check_mapping(keyword: str, value: Any, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise SymemError(f"{keyword} must be a mapping by name", f"write it as in {keyword}={example}")
