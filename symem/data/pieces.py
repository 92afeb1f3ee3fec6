"""A long file, or a folder of files, as pieces that can be read one at a time and in any order."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from symem.data.cells import NUMERIC_KINDS, Deferred, TextColumn, as_cells
from symem.data.files import COMPRESSED, PARQUET, READERS, arrow_table, read_file, reading
from symem.data.header import Hints
from symem.data.table import Table
from symem.data.text_pieces import Hold, is_seekable, text_pieces
from symem.data.totals import without_totals
from symem.data.units import without_units
from symem.data.wording import listing, numbered_row
from symem.errors import DataError

Piece = Callable[[], Table]

TABLES = (".csv", ".tsv", ".txt", *PARQUET)  # that are read from a folder
# The peak memory of reading a file whole, by a byte of text, of packed text, and of Parquet's cells.
TEXT_COST, PACKED_COST, CELL_COST = 8, 40, 4


def format_of(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def files_in(path: Path) -> tuple[list[Path], list[str]]:
    """The file itself, or a folder's tables in the order of their numbers; and notes on what was left out."""
    if not os.path.isdir(path):
        return [path], []
    found = [
        file
        for file in path.rglob("*")
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    ]
    found.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    tables = [file for file in found if format_of(file) in TABLES and file.stat().st_size]
    if not tables:
        endings = ", ".join(TABLES)
        raise DataError(f"the folder {path} holds no table", f"give one with files that end in {endings}")
    taken = set(tables)
    others = [file.name for file in found if file not in taken]
    return tables, [f"These files in {path} were not read: {listing(others)}."] if others else []


def can_be_cut(path: Path) -> bool:
    return format_of(path) not in READERS or path.suffix.lower() in PARQUET


def reading_cost(path: Path) -> int:
    """An estimate of the bytes of memory that it takes to read the file whole."""
    if path.suffix.lower() not in PARQUET:
        return path.stat().st_size * (PACKED_COST if path.suffix.lower() in COMPRESSED else TEXT_COST)
    from pyarrow import parquet

    return CELL_COST * sum(_group_bytes(parquet.read_metadata(path)))


def file_pieces(path: Path, hints: Hints, size: int, hold: Hold | None) -> Iterator[Piece]:
    """Pieces of about `size` bytes. What must be read in order stays whole, or is given to `hold`."""
    if path.suffix.lower() in PARQUET:
        yield from _parquet_pieces(path, size, hold)
    elif can_be_cut(path) and (hold or is_seekable(path)):
        yield from text_pieces(path, hints, size, hold)
    else:
        yield partial(_whole_file, path.resolve(), hints)


def _whole_file(path: Path, hints: Hints) -> Table:
    table = read_file(path, hints).without_empty_rows()
    return replace(without_totals(without_units(table)), is_piece=True)


def _group_bytes(metadata: Any) -> list[int]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups]


def _parquet_pieces(path: Path, size: int, hold: Hold | None) -> Iterator[Piece]:
    """Small row groups are read together, and a large one in batches."""
    from pyarrow import parquet

    with reading(str(path)), parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        sizes, first_row = _group_bytes(file.metadata), 0
        for groups in _batches(sizes, size):
            rows = sum(file.metadata.row_group(group).num_rows for group in groups)
            if hold and sizes[groups[0]] > 2 * size:
                step = max(rows * size // sizes[groups[0]], 1)
                for batch in file.iter_batches(step, groups, use_threads=False):
                    yield partial(_arrow_piece, hold(batch), str(path), first_row)
                    first_row += len(batch)
            else:
                yield partial(
                    _arrow_piece, partial(_row_groups, path.resolve(), groups), str(path), first_row
                )
                first_row += rows


def _batches(sizes: list[int], most: int) -> list[list[int]]:
    batches: list[list[int]] = []
    filled = most
    for group, size in enumerate(sizes):
        if filled + size > most or not batches:
            batches.append([])
            filled = 0
        batches[-1].append(group)
        filled += size
    return batches


def _row_groups(path: Path, groups: list[int]) -> Any:
    from pyarrow import parquet

    with reading(str(path)), parquet.ParquetFile(path) as file:
        return file.read_row_groups(groups, use_threads=False)


def _arrow_piece(read: Callable[[], Any], source: str, first_row: int) -> Table:
    import pyarrow as pa

    table = arrow_table(pa.table(read()), source)
    return replace(table, place=partial(_later_row, source, first_row), is_piece=True)


def _later_row(source: str, first_row: int, row: int) -> str:
    return numbered_row(first_row + row, source)


def join_tables(tables: Sequence[Table]) -> Table:
    """One below the other. Each row keeps its place."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table in tables:
        check_same_columns(first, table)
    starts = [0, *accumulate(table.length for table in tables)]
    frames = [table.frame for table in tables if table.frame]
    return replace(
        first,
        columns=[_joined(columns) for columns in zip(*(table.columns for table in tables), strict=True)],
        place=partial(_place_in_one, [table.place for table in tables], starts),
        frame=partial(_joined_frame, frames) if len(frames) == len(tables) else None,
        index=None,
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def check_same_columns(first: Table, other: Table) -> None:
    if other.names != first.names or other.is_typed != first.is_typed:
        raise DataError(
            f"{other.source} has the columns {listing(other.names)}, "
            f"but {first.source} begins with {listing(first.names)}",
            "give all the files one format, and the same columns in the same order",
        )


def _joined(columns: tuple[Any, ...]) -> Any:
    if isinstance(columns[0], TextColumn):
        import pyarrow as pa

        chunks = [chunk for column in columns for chunk in column.text.chunks]
        return replace(columns[0], text=pa.chunked_array(chunks, pa.string()))

    def build() -> Any:
        arrays = [np.asarray(as_cells(column, "a column")) for column in columns]
        kinds = {array.dtype.kind for array in arrays}
        is_mixed = len(kinds) > 1 and not kinds <= set(NUMERIC_KINDS)
        return np.concatenate(arrays, dtype=object if is_mixed else None)

    return Deferred(sum(map(len, columns)), build)


def _place_in_one(places: list[Callable[[int], str]], starts: list[int], row: int) -> str:
    number = bisect_right(starts, row) - 1
    return places[number](row - starts[number])


def _joined_frame(frames: list[Callable[[], Any]]) -> Any:
    import pandas as pd

    return pd.concat([frame() for frame in frames], ignore_index=True)
