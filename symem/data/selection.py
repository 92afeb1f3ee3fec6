"""Which columns, entries or files each variable takes."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from symem.data.cells import as_cells, label_of
from symem.data.design.record import as_design
from symem.data.field import Field
from symem.data.header import Hints, numbered_names
from symem.data.sources import MEMORY, is_path, load
from symem.data.table import Table
from symem.data.wording import choices, declared, listing
from symem.errors import DataError
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Axis, Layout, Variable


@dataclass
class Request:
    """Data, and the options that say where things are in it. `Model.fit` describes them."""

    data: Any = None
    columns: Any = None
    extra: Any = None
    weights: Any = None
    sequence: Any = None
    lengths: Any = None
    decimal: str | None = None
    missing: Any = None
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    cluster: Any = None
    drop_incomplete: bool | None = None
    optional: bool = False  # observed data that may have gaps may be left out altogether

    def __post_init__(self) -> None:
        columns, self.extra = (self.columns or {}).items(), self.extra or {}
        self.columns = {name: [each] if isinstance(each, int) else as_design(each) for name, each in columns}

    @property
    def missing_codes(self) -> tuple[str, ...]:
        given = () if self.missing is None else self.missing
        codes = [given] if isinstance(given, str) or not np.iterable(given) else given
        if isinstance(given, Mapping) or not all(isinstance(code, str | Real) for code in codes):
            raise DataError(f"missing cannot be {given!r:.60}", "give a code or a list, as in [-99, 999]")
        return tuple(map(label_of, codes))

    def column_options(self) -> dict[str, str]:
        options = {"--weights": self.weights, "--sequence": self.sequence, "--cluster": self.cluster}
        return {option: value for option, value in options.items() if isinstance(value, str)}

    def hints(self, layout: Layout) -> Hints:
        given = {*self.columns, *self.extra}
        hints = self.looking_for([name for name in layout.of_role("data") if name not in given])
        taken = [each for name, each in layout.of_role("data").items() if name not in self.extra]
        categories = [name for name, each in layout.variables.items() if each.domain.kind == "category"]
        labelled = {*layout.of_role("data"), *self.columns}.intersection(categories)
        has_labels = bool(labelled or self.column_options().keys() - {"--weights"})
        return replace(_with_needs(hints, taken), has_labels=has_labels)

    def looking_for(self, names: list[str]) -> Hints:
        """These columns, and those that the options name."""
        for patterns in self.columns.values():
            for pattern in [patterns, *patterns.split(",")] if isinstance(patterns, str) else patterns:
                names += [str(pattern), *str(pattern).split(":")]
        wanted = tuple(dict.fromkeys([*names, *self.column_options().values()]))
        several = "1" in wanted  # the second of columns that have no names
        return Hints(wanted, self.decimal, self.separator, self.header, self.sheet, several=several)

    def check(self, layout: Layout) -> None:
        if layout.rows_are_linked and (self.weights is not None or self.sequence is not None):
            cause = f"{listing(layout.parents)} links the rows, so they take no weights and form no sequences"
            raise DataError(cause, "leave out that option; several trees are one table with several roots")
        if (layout.rows_in_sums or layout.terms) and self.weights is not None:
            raise DataError(
                "the rows occur only inside sums, so a row has no term to weigh",
                "declare the counts as data, and multiply the factor by them, as in count[r] * log(...)",
            )
        for option, names in (("--column", self.columns), ("--data", self.extra)):
            for name in names:
                if name not in layout.variables or layout.variables[name].role == "param":
                    known = [*layout.of_role("data"), *layout.of_role("latent")]
                    cause = f"{option} names {name!r}, which is not data or a latent of the spec"
                    raise DataError(cause, choices(name, known, "variables"))
                if name in self.columns and name in self.extra:
                    raise DataError(f"both --column and --data give {name}", "leave one of them out")


def _with_needs(hints: Hints, variables: list[Variable]) -> Hints:
    """What the variables that a file must give say of a line such as 1,5."""
    shapes = [variable.shape for variable in variables if len(variable.shape) > 1]
    is_wide = any(last in others or (isinstance(last, int) and last > 1) for *others, last in shapes)
    whole = all(variable.domain.discrete for variable in variables)
    return replace(hints, whole=whole, several=hints.several or is_wide, any_width=bool(shapes))


def as_table(layout: Layout, loaded: Any, source: str, request: Request) -> Table:
    """One array is the spec's only data variable, or else a table with numbered columns."""
    if isinstance(loaded, Table):
        return loaded
    if loaded is None:
        return Table(source, [], [], keyed=True)
    wanted = [name for name in layout.of_role("data") if name not in request.extra]
    if len(wanted) == 1 and not request.columns and not request.column_options():
        return load({wanted[0]: loaded}, source, Hints())[0]
    cells = np.asarray(as_cells(loaded, source))
    if cells.ndim != 2:
        cause = f"{source} is one array, but the spec has the data variables {listing(wanted)}"
        raise DataError(cause, "give a mapping from their names to arrays, or a table")
    table = load(dict(zip(numbered_names(cells.shape[1]), cells.T, strict=True)), source, Hints())[0]
    return replace(table, keyed=False)


def choose_columns(
    layout: Layout, table: Table, request: Request, with_latents: bool
) -> dict[str, list[int]]:
    """The positions in the table that each variable takes."""
    chosen = {name: table.select(patterns, f"--column {name}") for name, patterns in request.columns.items()}
    used = {position for positions in chosen.values() for position in positions}
    used |= {table.require(name, option) for option, name in request.column_options().items()}
    data = [variable for name, variable in layout.of_role("data").items() if name not in request.extra]
    if with_latents:
        for name in layout.of_role("latent"):
            if name in table.names and name not in chosen and name not in request.extra:
                chosen[name] = [table.names.index(name)]
                used.update(chosen[name])
    for variable in data:
        if variable.name in chosen:
            continue
        # With both x and X in the spec, a column X is not also x's.
        taken = layout.variables.keys() - {variable.name}
        others = {at for at, name in enumerate(table.names) if name in taken}
        spare = [position for position in table.variables if position not in used]
        positions = _own_columns(variable, table, spare if len(data) == 1 else None, others)
        if positions:
            chosen[variable.name] = positions
        elif not (request.optional and variable.name in layout.gaps):
            raise _unbound(variable, table, [table.names[at] for at in spare if at not in others])
    return chosen


def _own_columns(variable: Variable, table: Table, spare: list[int] | None, others: set[int]) -> list[int]:
    """`spare` are the unused columns, if this is the only variable that could take them."""
    is_matrix = len(variable.shape) > 1
    start = f"{variable.name}["  # as in x[0], x[1]
    indexed = [at for at, name in enumerate(table.names) if is_matrix and name.startswith(start)]
    if spare and is_matrix and not table.keyed:
        return indexed or spare
    own = table.find(variable.name)
    if own is not None and own not in others:
        return [own]
    return indexed or (spare if spare and (is_matrix or len(spare) == 1) else [])


def _unbound(variable: Variable, table: Table, spare: list[str]) -> DataError:
    name = variable.name
    spare = [column for column in spare if column.isprintable()]
    example = ",".join(spare[: 3 if len(variable.shape) > 1 else 1]) or "COLUMN"
    return DataError(
        f"{table.source} has no column for {declared(variable)}; its columns are: {listing(table.names)}",
        f"say which to take, as in --column {shlex.quote(f'{name}={example}')}, or give --data {name}=FILE",
    )


def group_keys(layout: Layout, variable: Variable) -> list[str]:
    """The data variables whose labels name the entries of this variable's first axis."""
    if not variable.shape or not isinstance(variable.shape[0], str) or layout.rows in variable.shape:
        return []
    if variable.shape[0] in layout.numbered_axes:  # its entries go by their position
        return []
    data = [each for each in layout.of_role("data").values() if each.domain.kind == "category"]
    return [each.name for each in data if each.domain.size == variable.shape[0] and each is not variable]


def separate_field(variable: Variable, value: Any, key_names: list[str], decimal: str | None) -> Field:
    """A variable given on its own: an array, a frame or a file. `key_names` may name its groups."""
    name = variable.name
    if isinstance(value, str) and not variable.shape and variable.domain.finite:
        return Field.of_array(value, name)  # a label, not a path
    table, source = load(value, name, _with_needs(Hints((name, *key_names), decimal), [variable]))
    if is_sparse(table):
        from symem.data.sparse import sparse_field

        return sparse_field(variable, table, source)
    if not isinstance(table, Table):
        return Field.of_array(table, source)
    table = table.without_empty_rows()
    key_column = next((found for found in map(table.find, key_names) if found is not None), None)
    spare = [position for position in table.variables if position != key_column]
    if key_names and table.keyed and key_column is None and table.find(name) is None:  # from label to value
        return replace(Field.of_array(table.columns, source), key=Field.of_array(table.names, source))
    positions = _own_columns(variable, table, spare, set())
    if not positions:
        raise DataError(
            f"{source} has no column for {declared(variable)}; its columns are: {listing(table.names)}",
            f"name one of them {name}" + (f", and that of the groups {key_names[0]}" if key_names else ""),
        )
    field = Field.of_columns(table, positions)
    if key_column is not None:
        field.key = Field.of_columns(table, [key_column])
    elif key_names and table.row_names is not None:
        field.key = replace(Field.of_array(table.row_names, source), place=table.place)
    elif key_names and len(positions) < len(spare):
        raise DataError(
            f"no column of {source} says which group a row is for; its columns are: {listing(table.names)}",
            f"name that column {key_names[0]}",
        )
    return field


def gather_fields(
    layout: Layout, table: Table, chosen: dict[str, list[int]], request: Request
) -> dict[str, Field]:
    """The cells of each variable that is given, in the order of the spec."""
    fields = {}
    for name, variable in layout.variables.items():
        if name in request.extra:
            value = request.extra[name]
        elif name not in chosen:
            continue
        elif table.keyed and len(chosen[name]) == 1:
            value = table.columns[chosen[name][0]]
            if is_path(value) and table.source != MEMORY:
                value = np.array(value)  # text in a JSON file is a value, and never opens another file
        else:
            fields[name] = Field.of_columns(table, chosen[name], long=True)
            continue
        keys = group_keys(layout, variable)
        key_names = [table.names[position] for key in keys for position in chosen.get(key, [])] + keys
        fields[name] = field = separate_field(variable, value, key_names, request.decimal)
        if name in chosen and table.source != MEMORY and not field.columns:
            field.place, field.columns = table.place, (table.names[chosen[name][0]],)
    for name, field in fields.items():
        field.missing = request.missing_codes
        field.missing += ("-1",) * _marks_unknown(layout.variables[name], field)
    if not table.keyed:
        _cut_samples(layout, fields)
    return fields


def _marks_unknown(variable: Variable, field: Field) -> bool:
    """An integer array has no NaN, and -1 is the custom for a row with no label."""
    if variable.role != "latent" or not variable.domain.finite or not field.is_integer:
        return False
    values = set(map(int, filter(None, field.levels()[0])))
    return min(values, default=0) == -1 and values != {-1, 1}


def _cut_samples(layout: Layout, fields: dict[str, Field]) -> None:
    """Where columns run along different axes, as x[n] and y[m] do, the shorter end in empty cells."""
    samples: dict[Axis, list[Field]] = {}
    for name, field in fields.items():
        variable = layout.variables[name]
        is_owned = name in layout.per_sequence or group_keys(layout, variable)
        if field.long and variable.shape and not is_owned:
            axis = layout.rows if layout.rows in variable.shape else variable.shape[0]
            samples.setdefault(axis or 0, []).append(field)
    for sample in samples.values() if len(samples) > 1 else ():
        rows = max(field.filled_rows() for field in sample)
        for field in sample:
            field.cut(rows)


def option_field(table: Table, value: Any, option: str) -> Field:
    """The weights, the sequences or the clusters: a column's name, or an array."""
    if isinstance(value, str):
        return Field.of_columns(table, [table.require(value, option)], long=True)
    return Field.of_array(value, option.removeprefix("--"))
