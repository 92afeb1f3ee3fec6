"""Workbooks of Excel and LibreOffice."""

from __future__ import annotations

import io
from functools import partial
from typing import Any

from symem.data import arrow
from symem.data.cells import Deferred, TextColumn
from symem.data.header import HEAD_ROWS, Hints, Row, extent, find_header, row_with_names
from symem.data.numerals import Notation
from symem.data.table import Table, text_table
from symem.data.uncomputed import uncomputed_cells
from symem.data.wording import choices
from symem.errors import DataError


def read_workbook(source: str, content: bytes, hints: Hints) -> Table:
    """The first visible sheet that has a column looked for, or else the first that is filled."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if hints.sheet not in (None, *book.sheet_names):
            raise DataError(
                f"{source} has no sheet {hints.sheet!r}",
                choices(str(hints.sheet), book.sheet_names, "sheets"),
            )
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        names = [hints.sheet] if hints.sheet else visible
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise ValueError(error) from None
    heads = {name: _typed(sheet.to_python(False, 2 * HEAD_ROWS), hints) for name, sheet in sheets.items()}
    filled = [name for name, head in heads.items() if any(map(extent, head))]
    if not filled:
        hidden = "name a hidden sheet with --sheet, or " * (
            len(names) < len(book.sheet_names) and not hints.sheet
        )
        raise DataError(f"{source} is empty", f"{hidden}give a file with rows of data")
    name, *others = [name for name in filled if row_with_names(heads[name], hints) is not None] or filled
    source = f"sheet {name!r} of {source}" if len(filled) > 1 else source
    header = find_header(heads[name], hints)
    values = sheets[name].to_python(False)[header.start :]
    notes = header.notes(source, "row")
    notes += (f"Several sheets hold data, and only {source} was read. --sheet names another.",) * bool(others)
    notation, place = Notation(stated=hints.decimal), partial(_place, source, header.start)
    cells = zip(heads[name][0], *_typed(values, hints), strict=True)
    columns: list[Any] = [TextColumn(arrow.to_text(text), notation) for _, *text in cells]
    for row, column in reversed(uncomputed_cells(content, name)):
        if row >= header.start and column < len(columns):
            columns[column] = Deferred(len(values), partial(_refuse, place(row - header.start), column))
    stored = [list(map(_stored, column)) for column in zip(*values, strict=True)]
    return text_table(source, header.names, columns, place, notes, stored)


def _stored(cell: Any) -> Any:
    return int(cell) if type(cell) is float and cell.is_integer() else None if cell == "" else cell


def _typed(rows: list[list[Any]], hints: Hints) -> list[Row]:
    """Numbers are written with the decimal mark by which they will be read."""
    mark = hints.decimal or "."
    return [
        [
            str(cell).removesuffix(".0").replace(".", mark) if type(cell) is float else str(cell).strip()
            for cell in row
        ]
        for row in rows
    ]


def _place(source: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {source}"


def _refuse(place: str, column: int) -> Any:
    raise DataError(
        f"{place} has a formula with no stored value, in column {column + 1}",
        "open the workbook in a spreadsheet program, let it calculate, and save it",
    )
