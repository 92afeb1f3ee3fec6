"""Writing a table in the format that the output's name asks for."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from symem.api.files import replacing
from symem.errors import SymemError

Writer = Callable[[Any, BinaryIO], None]  # takes a pyarrow.Table

FORMULA = r"^[ \t\r\n]*(?:[=@]|[+-].)"
SIGNED_NUMBER = r"^ *[+-](?:[\d.,]+(?:[eE][+-]?\d+)?|(?i:inf|infinity)) *$"
# No leading zero and at most 15 digits before the point, so that an identifier stays text.
PLAIN_NUMBER = r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][+-]?\d+)?)?$"
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".npy", ".npz", ".gz", ".bz2", ".zst", ".zip")


def table_writer(output: str | None) -> Writer:
    ending = Path(output or "").suffix.lower()
    if ending in OTHER_FORMATS:
        raise SymemError(f"cannot write a table as {ending}", f"end its name in .csv or {', '.join(WRITERS)}")
    return WRITERS.get(ending, partial(_write_delimited, separator=","))


def emit_table(frame: pd.DataFrame, writer: Writer, output: str | None) -> None:
    columns = [column.astype("string") if column.dtype == object else column for _, column in frame.items()]
    table = pa.table(
        [pa.array(column, from_pandas=True) for column in columns], list(map(str, frame.columns))
    )
    if output is None:
        writer(table, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as file:
            writer(table, file)


def _write_delimited(table: Any, file: BinaryIO, separator: str) -> None:
    header = [pa.array([name]) for name in table.column_names]
    for part in (header, table.columns):
        columns = [column if _is_numeric(column) else _inert(column.cast(pa.string())) for column in part]
        # Arrow quotes either all text or none, and numbers that were read as text look better bare.
        text = [column for column in columns if not _is_numeric(column)]
        quote = any(pc.any(pc.match_substring_regex(each, f'["\r\n{separator}]')).as_py() for each in text)
        style = "needed" if quote else "none"
        options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style)
        csv.write_csv(pa.table(columns, table.column_names), file, options)


def _inert(text: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    risky = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, SIGNED_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _is_numeric(column: Any) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def _typed(table: Any) -> Any:
    """With numbers for the text columns that hold nothing else."""
    if len(set(table.column_names)) < table.num_columns:
        raise SymemError("this format cannot hold two columns of the same name", "rename one, or write CSV")
    columns = []
    for column in table.columns:
        is_text = column.type in (pa.string(), pa.large_string())
        if is_text and pc.all(pc.match_substring_regex(column, PLAIN_NUMBER)).as_py():
            whole = not pc.any(pc.match_substring_regex(column, "[.eE]")).as_py()
            column = pc.if_else(pc.equal(column, ""), None, column).cast(
                pa.int64() if whole else pa.float64()
            )
        columns.append(column)
    return pa.table(columns, table.column_names)


def _write_json(table: Any, file: BinaryIO, lines: bool) -> None:
    columns = [
        pc.if_else(pc.is_finite(column), column, None) if pa.types.is_floating(column.type) else column
        for column in _typed(table).columns
    ]
    records = (json.dumps(row, default=str) for row in pa.table(columns, table.column_names).to_pylist())
    file.write(("\n".join(records) + "\n" if lines else "[\n" + ",\n".join(records) + "\n]\n").encode())


def _write_parquet(table: Any, file: BinaryIO) -> None:
    from pyarrow import parquet

    parquet.write_table(_typed(table), file)


WRITERS: dict[str, Writer] = {
    ".tsv": partial(_write_delimited, separator="\t"),
    ".json": partial(_write_json, lines=False),
    ".jsonl": partial(_write_json, lines=True),
    ".parquet": _write_parquet,
}
