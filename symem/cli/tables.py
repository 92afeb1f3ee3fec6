"""Writing a table in the format that the output's name asks for."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from symem.cli.output import Output
from symem.data.arrow import UNTYPED
from symem.data.column_types import typed, with_columns
from symem.scaling.workers import Shelf
from symem.storage.files import replacing

Writer = Callable[[Iterable[Any], BinaryIO], None]  # takes pyarrow.Tables, one below the other

FORMULA = r"^[ \t\r\n]*(?:[=@]|[+-].)"
SIGNED_NUMBER = r"^ *[+-](?:[\d.,]+(?:[eE][+-]?\d+)?|(?i:inf|infinity)) *$"


def table_output(path: str | None) -> Output:
    return Output(path, "a table", WRITERS)


def emit_frames(frames: Iterable[pd.DataFrame], output: str | None) -> None:
    """Frames with the same columns, as one table. Only one is held at a time."""
    _emit(map(_as_arrow, frames), output)


def emit_parts(parts: Iterable[tuple[Any, pd.DataFrame]], output: str | None) -> None:
    """The rows of an input, which keep their types and metadata, each with the columns to add to them."""
    _emit(_aligned(starmap(_side_by_side, parts)), output)


def _emit(tables: Iterable[Any], output: str | None) -> None:
    writer = WRITERS.get(Path(output or "").suffix.lower(), WRITERS[".csv"])
    if output is None:
        writer(tables, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as file:
            writer(tables, file)


def _as_arrow(frame: pd.DataFrame) -> Any:
    columns = [column.astype("string") if column.dtype == object else column for _, column in frame.items()]
    arrays = [pa.array(column, from_pandas=True) for column in columns]
    fields = [
        pa.field(str(name), array.type, metadata=UNTYPED if _is_text(array.type) else None)
        for name, array in zip(frame.columns, arrays, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _side_by_side(rows: Any, added: pd.DataFrame) -> Any:
    left, right = _as_arrow(rows) if isinstance(rows, pd.DataFrame) else rows, _as_arrow(added)
    schema = pa.schema([*left.schema, *right.schema], left.schema.metadata)
    return pa.Table.from_arrays([*left.columns, *right.columns], schema=schema)


def _aligned(tables: Iterator[Any]) -> Iterator[Any]:
    """With the columns of the first: pandas may store an index in only some files of a folder."""
    yield (first := next(tables))
    for table in tables:
        if table.column_names != first.column_names:
            both = pa.concat_tables([first[:0], table], promote_options="permissive")
            table = both.select(first.column_names)
        yield table


def _with_header(tables: Iterable[Any]) -> Iterator[Any]:
    for number, table in enumerate(tables):
        if not number:
            yield pa.table([[name] for name in table.column_names], table.column_names)
        yield table


def _write_delimited(tables: Iterable[Any], file: BinaryIO, separator: str) -> None:
    for table in _with_header(tables):
        columns = [each if _is_numeric(each) else _inert(_as_text(each)) for each in table.columns]
        # Arrow quotes either all text or none, and numbers that were read as text look better bare.
        text = [column for column in columns if not _is_numeric(column)]
        quote = any(pc.any(pc.match_substring_regex(each, f'["\r\n{separator}]')).as_py() for each in text)
        style = "needed" if quote else "none"
        options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
        csv.write_csv(pa.table(columns, table.column_names), file, options)


def _as_text(column: Any) -> Any:
    """Bytes become hexadecimal digits, and lists and records JSON."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if _is_text(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind):
        with suppress(pa.ArrowNotImplementedError):
            return column.cast(pa.string())
    cells = column.to_pylist()
    text = partial(json.dumps, default=_plain) if pa.types.is_nested(kind) else _plain
    return pa.chunked_array([[None if cell is None else text(cell) for cell in cells]], pa.string())


def _plain(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def _inert(text: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    risky = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, SIGNED_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _is_numeric(column: Any) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def _typed_alike(tables: Iterable[Any]) -> Iterator[Any]:
    """A column's type depends on all its rows, so the tables wait on the disk until each has been seen."""
    tables = iter(tables)
    opening = list(islice(tables, 2))
    if len(opening) == 1:
        yield typed(opening[0])
        return
    shelf = Shelf()
    held, types = zip(
        *((shelf.put(each), typed(each).schema.types) for each in chain(opening, tables)), strict=True
    )
    common = [_common_type(set(found)) for found in zip(*types, strict=True)]
    for table in (fetch() for fetch in held):
        choices = zip(table.columns, typed(table).columns, common, strict=True)
        columns = [(text if kind == pa.string() else typed).cast(kind) for text, typed, kind in choices]
        yield with_columns(table, columns)


def _common_type(types: set[Any]) -> Any:
    types = types - {pa.null()} or types
    if len(types) == 1:
        return types.pop()
    if all(map(pa.types.is_integer, types)):
        return pa.int64()
    return (
        pa.float64()
        if all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types)
        else pa.string()
    )


def _write_json(tables: Iterable[Any], file: BinaryIO, lines: bool) -> None:
    opening, between, closing = ("", "\n", "\n") if lines else ("[\n", ",\n", "\n]\n")
    for number, table in enumerate(_typed_alike(tables)):
        columns = [
            pc.if_else(pc.is_finite(column), column, None) if pa.types.is_floating(column.type) else column
            for column in table.columns
        ]
        records = (
            json.dumps(row, default=_plain) for row in pa.table(columns, table.column_names).to_pylist()
        )
        file.write(((between if number else opening) + between.join(records)).encode())
    file.write(closing.encode())


def _write_parquet(tables: Iterable[Any], file: BinaryIO) -> None:
    from pyarrow import parquet

    typed = _typed_alike(tables)
    first = next(typed)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], typed):
            writer.write_table(table)


WRITERS: dict[str, Writer] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".json": partial(_write_json, lines=False),
    ".jsonl": partial(_write_json, lines=True),
    ".parquet": _write_parquet,
}
