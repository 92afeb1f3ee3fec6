"""Formulas and columns of text in an estimator's `columns`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from symem.data.design.binding import Designs, code_fields, with_rest
from symem.data.design.record import Design, as_design
from symem.data.field import Field
from symem.data.header import Hints
from symem.data.selection import Request
from symem.data.sizes import Sizes
from symem.data.sources import load
from symem.data.table import Table
from symem.data.wording import numbered_row
from symem.runtime.layout import Array, Layout
from symem.sklearn.features import positions_of


def with_designs(layout: Layout, columns: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """A dot stands for the features that no other variable names."""
    columns = {name: as_design(each) for name, each in columns.items()}
    designs = {name: each for name, each in columns.items() if isinstance(each, Design)}
    taken = {
        at for name in columns.keys() - designs.keys() for at in positions_of(name, columns[name], names)
    }
    own = {name for name, each in layout.of_role("data").items() if len(each.shape) == 1} - columns.keys()
    rest = [name for at, name in enumerate(names) if at not in taken and name not in own]
    return columns | {name: with_rest(layout, name, each, lambda: rest) for name, each in designs.items()}


def coded(
    layout: Layout,
    given: Any,
    X: Array,
    names: list[str],
    places: Mapping[str, list[int]],
    columns: Mapping[str, Any],
    known: Designs | None,
) -> tuple[dict[str, pd.DataFrame], dict[str, Design], list[str]]:
    """The matrices that have designs, those designs, and warnings. `given` is X with its own types."""
    table = load(given, "X", Hints())[0]
    if not isinstance(table, Table):
        table = Table("X", names, list(X.T), partial(numbered_row, source="X"))
    table = replace(table, names=names)
    fields = {name: Field.of_columns(table, places[name]) for name in layout.intercepts if name in places}
    request = Request(
        columns={name: each for name, each in columns.items() if isinstance(each, Design)} | dict(known or {})
    )
    designs, warnings = code_fields(
        layout, table, request, fields, known or {}, known is not None, Sizes(layout, {})
    )
    frames = {name: pd.DataFrame(fields[name].parts[0], columns=designs[name].names) for name in designs}
    return frames, designs, warnings
