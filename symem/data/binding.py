"""Binding files, frames and arrays to the variables of a spec."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symem.data.categories import Categories
from symem.data.cross_table import cell_variables, filled_cells_as_rows, is_cross_table, matrix_or_table
from symem.data.dataset import Dataset
from symem.data.design.binding import Designs, code_fields, with_dots
from symem.data.field import Field
from symem.data.selection import Request, as_table, choose_columns, gather_fields, option_field
from symem.data.sequences import (
    join_frames,
    join_pieces,
    no_weight,
    read_weights,
    sequences_by_label,
    sequences_by_length,
)
from symem.data.sizes import Sizes
from symem.data.sources import MEMORY, load
from symem.data.table import Table
from symem.data.variables import Variables
from symem.data.wording import listing
from symem.errors import DataError
from symem.runtime.axes import extent
from symem.runtime.layout import Arrays, Layout


def bind(
    layout: Layout,
    data: Any,
    *,
    sizes: Mapping[str, int] | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    all_labels: Mapping[str, Sequence[str]] | None = None,
    designs: Designs | None = None,
    is_new: bool = False,
    **options: Any,
) -> Dataset:
    """Reads and checks the data of a model.

    data: a path ("-" is standard input), a frame, a mapping, an array, or a list with one for each sequence.
    shapes: of the values given for parameters, from which sizes follow.
    labels: those of a saved fit, to code new data by.
    all_labels: where the data is a piece, those that each category variable has in any piece.
    designs: those of a fit or of all the pieces. Data that `is_new` to a fit can have no others.
    options: the other fields of a `Request`.
    """
    request = Request(data, **options)
    request.check(layout)
    known = Sizes(layout, sizes or {})
    known.match_parameters(shapes or {})
    request, table, chosen, own_lengths = _open(layout, request, known, labels or ())
    weights, sequence, lengths, clusters = request.weights, request.sequence, request.lengths, request.cluster
    if sum(each is not None for each in (sequence, lengths, own_lengths)) > 1:
        remedy = "give only one of a list of sequences, sequence= and lengths="
        raise DataError("the rows are divided into sequences in more than one way", remedy)
    lengths = own_lengths or lengths

    fields = gather_fields(layout, table, chosen, request)
    designs, redundant = code_fields(layout, table, request, fields, designs or {}, is_new, known)
    variables = Variables(layout, fields, known)
    by_row = (weights, sequence, lengths, clusters)
    rows = _count_rows(layout, table, known, needed=any(each is not None for each in by_row))
    if clusters is not None:
        field = replace(option_field(table, clusters, "--cluster"), missing=request.missing_codes)
        clusters = sequences_by_label(field, rows, "cluster").owners.codes
    if sequence is not None:
        sequences = sequences_by_label(option_field(table, sequence, "--sequence"), rows)
    else:
        sequences = sequences_by_length(lengths, rows)
    categories = Categories(layout, known, labels, all_labels or {})
    arrays = variables.read(categories, sequences)
    settled = known.complete()
    if request.optional:
        arrays |= _absent(layout, arrays, settled, len(sequences.lengths))
    if weights is not None:
        field = replace(option_field(table, weights, "--weights"), missing=request.missing_codes)
        weights = read_weights(field, rows, sequences, layout.sequential)
        if not (weights.any() or table.is_piece):
            raise no_weight()

    axes = {name: layout.variables[name].shape for name in arrays}
    row_axes = {name: axes[name].index(layout.rows) for name in arrays if layout.rows in axes[name]}
    if sequences.order is not None:
        arrays |= {name: arrays[name].take(sequences.order, axis) for name, axis in row_axes.items()}
        weights = None if weights is None else weights[sequences.order]
    by_rows = [fields[name] for name in row_axes if name in fields]
    return Dataset(
        arrays=arrays,
        sizes=settled,
        weights=weights,
        lengths=None if sequence is None and lengths is None else sequences.lengths,
        labels=categories.labels(),
        columns={name: field.columns for name, field in fields.items() if field.columns},
        order=sequences.order,
        sequence_labels=sequences.labels,
        notes=(*table.notes, *categories.notes, *redundant, *(variables.notes if labels is None else ())),
        row_size=layout.rows if isinstance(layout.rows, str) else None,
        row_axes=row_axes,
        per_sequence=tuple(name for name in layout.per_sequence if name in arrays and name not in row_axes),
        place_in_input=by_rows[0].place if table.keyed and by_rows else table.place,
        frame=table.frame,
        missing_cells=variables.missing_cells,
        designs=designs,
        clusters=clusters,
    )


def _open(
    layout: Layout, request: Request, sizes: Sizes, labelled: Collection[str]
) -> tuple[Request, Table, dict[str, list[int]], Any]:
    """The table, each variable's columns in it, and the sequences' lengths if the data is a list of them."""
    data, lengths = join_frames(request.data)
    loaded, source = load(data, MEMORY, request.hints(layout))
    variables = {each.name for each in cell_variables(layout)}
    if variables and not request.columns and variables.isdisjoint(request.extra):
        if is_cross_table(layout, loaded, sizes):
            loaded, request = filled_cells_as_rows(layout, loaded, source, request, sizes, labelled)
        elif isinstance(loaded, np.ndarray) and loaded.ndim == 2:
            raise matrix_or_table(layout, source)
    table = as_table(layout, loaded, source, request)
    request = with_dots(layout, table, request)
    chosen = choose_columns(layout, table, request, with_latents=table.keyed and source == MEMORY)
    if table.is_piece:
        return request, table, chosen, None
    if request.drop_incomplete:
        table = _complete_rows(layout, table, chosen, request)
    if table.keyed:
        if layout.has_sequences:
            table, lengths = join_pieces(layout, table, chosen)
        return request, table, chosen, lengths
    # An empty row is a missing step of a sequence, unless a date or a covariate should have been there.
    may_be_empty = {position for name in chosen if name in layout.observed for position in chosen[name]}
    table = table.without_empty_rows(keep_gaps=layout.sequential and len(may_be_empty) == len(table.names))
    if table.columns and not table.length:
        raise DataError(f"{table.source} has no rows of data", "give at least one below the header")
    return request, table, chosen, lengths


def _complete_rows(layout: Layout, table: Table, chosen: Mapping[str, list[int]], request: Request) -> Table:
    """Those with no missing cell where the model cannot have one."""
    if layout.sequential or layout.numbered_axes:
        cause = "this model ties each row to others by its place, so no row can be left out"
        raise DataError(cause, "fill in the cells, or end a sequence where one is missing")
    if table.keyed:
        raise DataError("rows can be left out only of a table", "give a file of rows, or a data frame")
    needed = {
        at
        for name, variable in layout.of_role("data").items()
        if name not in layout.gaps and variable.shape[:1] == (layout.rows,)
        for at in chosen.get(name, ())
    }
    table = table.without_empty_rows()
    gaps = {
        table.names[at]: replace(Field.of_columns(table, [at]), missing=request.missing_codes).gaps()
        for at in sorted(needed)
    }
    if not (gaps := {name: rows for name, rows in gaps.items() if rows.any()}):
        return table
    kept, where = np.flatnonzero(~np.any([*gaps.values()], axis=0)), listing(gaps)
    if not len(kept):
        raise DataError(f"every row has a missing cell in {where}", "leave out the emptiest column")
    note = f"Left out {table.length - len(kept):,} of {table.length:,} rows, for missing cells in {where}."
    return replace(table.subset(kept), notes=(*table.notes, note))


def _count_rows(layout: Layout, table: Table, sizes: Sizes, needed: bool) -> int:
    if layout.rows is None:
        if needed:
            raise DataError("the data of this spec has no rows to weight or divide", "leave out that option")
        return 1
    if isinstance(layout.rows, str) and sizes.get(layout.rows) is None and table.columns and not table.keyed:
        sizes.settle(layout.rows, table.length, table.source)
    return sizes.get(layout.rows) or sizes.complete()[str(layout.rows)]


def _absent(layout: Layout, arrays: Arrays, sizes: dict[str, int], sequences: int) -> Arrays:
    """All missing, for each data variable that was left out."""
    absent = {}
    for name, variable in layout.of_role("data").items():
        if name not in arrays:
            shape = [extent(axis, sizes) for axis in variable.shape]
            leading = [sequences] if name in layout.per_sequence and layout.rows not in variable.shape else []
            absent[name] = np.full(leading + shape, -1 if variable.domain.kind == "category" else np.nan)
    return absent
