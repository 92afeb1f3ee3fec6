"""Types for the columns of a text file that is given back to the user."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from symem.data.arrow import UNTYPED
from symem.errors import SymemError

# No leading zero and at most 15 digits before the point, so that an identifier stays text.
PLAIN_NUMBER = r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][+-]?\d+)?)?$"


def typed(table: Any) -> Any:
    """With numbers for the columns of a text file that hold nothing else."""
    if len(set(table.column_names)) < table.num_columns:
        raise SymemError("this format cannot hold two columns of the same name", "rename one, or write CSV")
    columns = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.metadata == UNTYPED and pc.all(pc.match_substring_regex(column, PLAIN_NUMBER)).as_py():
            whole = not pc.any(pc.match_substring_regex(column, "[.eE]")).as_py()
            column = pc.if_else(pc.equal(column, ""), None, column).cast(
                pa.int64() if whole else pa.float64()
            )
        columns.append(column)
    return with_columns(table, columns)


def with_columns(table: Any, columns: list[Any]) -> Any:
    fields = (field.remove_metadata() if field.metadata == UNTYPED else field for field in table.schema)
    own = [field.with_type(column.type) for field, column in zip(fields, columns, strict=True)]
    return pa.Table.from_arrays(columns, schema=pa.schema(own, table.schema.metadata))
