"""JSON: arrays by name, one array, records, and each way in which pandas writes a frame."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from typing import Any

from symem.data import arrow
from symem.data.header import Hints, row_with_names
from symem.data.table import Table, keyed_table
from symem.data.text import decode
from symem.errors import DataError


def read_json_lines(source: str, content: bytes, hints: Hints) -> Any:
    return _records(
        source, [json.loads(line) for line in decode(content, source).split("\n") if line.strip()]
    )


def read_json(source: str, content: bytes, hints: Hints) -> Any:
    value = json.loads(decode(content, source))
    if not isinstance(value, dict):
        return _records(source, value)
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"}:  # orient="split"
        rows = [dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"]]
        return _records(source, rows, value.get("index"))
    if value.keys() == {"name", "index", "data"}:  # the same, of a Series
        return _records(source, [{value["name"]: cell} for cell in value["data"]], value["index"])
    lists = [entry for entry in value.values() if isinstance(entry, list)]
    if len(lists) == 1 and _are_records(lists[0]):  # in a wrapper, as with orient="table"
        schema = value["schema"] if isinstance(value.get("schema"), dict) else {}
        keys = schema.get("primaryKey", ()) if "pandas_version" in schema else ()
        return replace(_records(source, lists[0]), index_names=tuple(keys))
    return _nested(source, value, hints) if _are_records(list(value.values())) else value


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _records(source: str, records: Any, index: Any = None) -> Any:
    if not _are_records(records):
        return records
    table = keyed_table(source, records)
    frame = partial(arrow.table_of_values, table.names, table.columns)
    return replace(table, frame=frame, index=index, index_names=("_row",))  # jsonlite's key for R's row names


def _nested(source: str, value: dict[str, dict[str, Any]], hints: Hints) -> Table:
    """The outer keys are the columns with orient="columns", and the rows with orient="index"."""
    outer, inner = list(value), list(dict.fromkeys(key for entry in value.values() for key in entry))
    named = row_with_names([outer, inner], hints)
    numbered = [all(key[:1].isdigit() for key in keys) for keys in (outer, inner)]  # or dated
    if named is None and numbered[0] != numbered[1]:
        named = numbered.index(False)
    if named == 1:
        return _records(source, list(value.values()), outer)
    if named is None and len(outer) > len(inner):
        raise DataError(
            f"{source} is ambiguous: its outer keys, such as {outer[0]!r:.60}, could name rows or columns",
            'name the columns with --column, or write the file with orient="split"',
        )
    table = _records(source, [{name: value[name].get(row) for name in outer} for row in inner], inner)
    notes = (f"The outer keys of {source} were taken to name its columns.",) * (named is None)
    return replace(table, notes=notes) if inner else keyed_table(source, dict.fromkeys(outer, []))
