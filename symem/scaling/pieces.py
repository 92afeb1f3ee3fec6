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
from urllib.parse import unquote

import numpy as np

from symem.data import arrow
from symem.data.cells import NUMERIC_KINDS, Deferred, TextColumn, as_cells
from symem.data.files import PARQUET, READERS, format_of, is_compressed, open_bytes, read_file
from symem.data.header import Hints
from symem.data.table import Table
from symem.data.typed_files import arrow_table
from symem.data.wording import listing, numbered_row
from symem.errors import DataError
from symem.scaling.text_pieces import Hold, is_seekable, text_pieces, with_common_marks

Piece = Callable[[], Table]

TABLES = (".csv", ".tsv", ".txt", *PARQUET)  # that are read from a folder
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # the name of the folder for a missing value
# The peak memory of reading a file whole, by a byte of text, of packed text, and of Parquet's cells.
TEXT_COST, PACKED_COST, CELL_COST = 8, 40, 4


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
        return path.stat().st_size * (PACKED_COST if is_compressed(path) else TEXT_COST)
    from pyarrow import parquet

    return CELL_COST * sum(_group_bytes(parquet.read_metadata(path)))


def table_pieces(path: Path, files: list[Path], hints: Hints, size: int, hold: Hold | None) -> list[Piece]:
    """Of the `files` of a folder, or of one file."""
    found = [(file, piece) for file in files for piece in _file_pieces(file, hints, size, hold)]
    pieces = with_common_marks([piece for _, piece in found])
    return [
        partial(_with_folder_columns, path, file, piece)
        for (file, _), piece in zip(found, pieces, strict=True)
    ]


def read_folder(path: Path, files: list[Path], hints: Hints) -> Table:
    return join_tables([_with_folder_columns(path, file, partial(read_file, file, hints)) for file in files])


def _file_pieces(path: Path, hints: Hints, size: int, hold: Hold | None) -> Iterator[Piece]:
    """Pieces of about `size` bytes. What must be read in order stays whole, or is given to `hold`."""
    hints.check(str(path), is_text=format_of(path) not in READERS, is_workbook=False)
    if path.suffix.lower() in PARQUET:
        yield from _parquet_pieces(path, size, hold)
    elif can_be_cut(path) and (hold or is_seekable(path)):
        yield from text_pieces(path, hints, size, hold)
    else:
        yield partial(_whole_file, path.resolve(), hints)


def _whole_file(path: Path, hints: Hints) -> Table:
    return replace(read_file(path, hints).without_empty_rows(), is_piece=True)


def _with_folder_columns(root: Path, file: Path, read: Piece) -> Table:
    """Each folder with a name such as year=2020 adds a column, unless the file has it."""
    table, folders = read(), file.relative_to(root).parent.parts
    for name, value in (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:]):
        if name not in table.names:
            text = "" if value == NO_PARTITION else value
            table = replace(
                table,
                names=[*table.names, name],
                columns=[*table.columns, np.broadcast_to(text, table.length)],
                frame=table.frame and partial(_with_constant, table.frame, name, text),
            )
    return table


def _with_constant(frame: Callable[[], Any], name: str, text: str) -> Any:
    import pyarrow as pa

    table = frame()
    return table.append_column(
        pa.field(name, pa.string(), metadata=arrow.UNTYPED), pa.repeat(text, len(table))
    )


def _group_bytes(metadata: Any) -> list[int]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups]


def _parquet_pieces(path: Path, size: int, hold: Hold | None) -> Iterator[Piece]:
    """Small row groups are read together, and a large one in batches."""
    from pyarrow import parquet

    with open_bytes(path), parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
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

    with open_bytes(path), parquet.ParquetFile(path) as file:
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
    if other.names != first.names or other.is_text != first.is_text:
        raise DataError(
            f"{other.source} has the columns {listing(other.names)}, "
            f"but {first.source} begins with {listing(first.names)}",
            "give all the files one format, and the same columns in the same order",
        )


def _joined(columns: tuple[Any, ...]) -> Any:
    if isinstance(columns[0], TextColumn):
        floats = [column.floats for column in columns]
        joined = None if any(each is None for each in floats) else _end_to_end(floats)
        return TextColumn(partial(_joined_text, columns), columns[0].notation, joined)

    def build() -> Any:
        arrays = [np.asarray(as_cells(column, "a column")) for column in columns]
        kinds = {array.dtype.kind for array in arrays}
        # Among floats, which a gap in one piece makes, large whole numbers would be rounded.
        is_long = any(each.dtype.kind in "iu" and abs(each).max(initial=0) >= 2**53 for each in arrays)
        is_mixed = len(kinds) > 1 and (is_long or not kinds <= set(NUMERIC_KINDS))
        return np.concatenate(arrays, dtype=object if is_mixed else None)

    return Deferred(sum(map(len, columns)), build)


def _joined_text(columns: tuple[TextColumn, ...]) -> arrow.Text:
    return _end_to_end([column.text for column in columns])


def _end_to_end(arrays: list[Any]) -> Any:
    import pyarrow as pa

    return pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)


def _place_in_one(places: list[Callable[[int], str]], starts: list[int], row: int) -> str:
    number = bisect_right(starts, row) - 1
    return places[number](row - starts[number])


def _joined_frame(frames: list[Callable[[], Any]]) -> Any:
    import pyarrow as pa

    first, *others = (frame() for frame in frames)
    if all(other.schema == first.schema for other in others):  # the usual case, in which names may repeat
        return pa.concat_tables([first, *others])
    return pa.concat_tables([first, *others], promote_options="permissive")
