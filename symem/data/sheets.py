"""Workbooks of Excel and LibreOffice."""

from __future__ import annotations

import io
from functools import partial
from typing import Any

from symem.data import arrow
from symem.data.cells import Deferred, TextColumn
from symem.data.header import HEAD_ROWS, Hints, Row, extent, find_header, row_with_names
from symem.data.numerals import Notation, is_numeral
from symem.data.table import Table, text_table
from symem.data.uncomputed import uncomputed_cells
from symem.data.wording import choices
from symem.errors import DataError


def read_workbook(source: str, content: bytes, hints: Hints) -> Table:
    """The first visible sheet that has a column looked for, or else the first that is filled."""
    sheets = _sheets(source, content, hints.sheet)
    heads = {
        name: [_as_text(row, ".") for row in sheet.to_python(False, 2 * HEAD_ROWS)]
        for name, sheet in sheets.items()
    }
    filled = [name for name, head in heads.items() if any(map(extent, head))]
    if not filled:
        raise DataError(f"{source} is empty", "give a workbook whose data is on a visible sheet")
    name, *others = [name for name in filled if row_with_names(heads[name], hints) is not None] or filled
    source = f"sheet {name!r} of {source}" if len(filled) > 1 else source
    header = find_header(heads[name], hints)
    notes = header.notes(source, "row")
    notes += (f"Several sheets hold data, and only {source} was read. --sheet names another.",) * bool(others)
    values = [column[header.start :] for column in zip(*sheets[name].to_python(False), strict=True)]
    columns, place = _columns(values, hints.decimal), partial(_place, source, header.start)
    for row, at in reversed(uncomputed_cells(content, name)):
        if row >= header.start and at < len(columns):
            columns[at] = Deferred(len(values[at]), partial(_refuse, place(row - header.start), at))
    stored = [list(map(_stored, column)) for column in values]
    return text_table(source, header.names, columns, place, notes, stored)


def _sheets(source: str, content: bytes, wanted: str | None) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if wanted not in (None, *book.sheet_names):
            remedy = choices(str(wanted), book.sheet_names, "sheets")
            raise DataError(f"{source} has no sheet {wanted!r}", remedy)
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        names = [wanted] if wanted else visible
        return {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise ValueError(error) from None


def _columns(values: list[Any], decimal: str | None) -> list[Any]:
    """Numbers that are stored as text set the decimal mark, and the others are written with it."""
    texts = [{cell.strip() for cell in set(column) if isinstance(cell, str)} for column in values]
    columns, notations = [], Notation.of_columns(texts, "", decimal)
    for cells, text, notation in zip(values, texts, notations, strict=True):
        mark = decimal or ("," if notation.seen == {","} and any(map(is_numeral, text)) else ".")
        own = Notation(mark, notation.seen & {mark}, decimal)
        columns.append(TextColumn(arrow.to_text(_as_text(cells, mark)), own))
    return columns


def _as_text(cells: Any, mark: str) -> Row:
    return [
        str(cell).removesuffix(".0").replace(".", mark) if type(cell) is float else str(cell).strip()
        for cell in cells
    ]


def _stored(cell: Any) -> Any:
    is_whole = type(cell) is float and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else None if cell == "" else cell


def _place(source: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {source}"


def _refuse(place: str, column: int) -> Any:
    raise DataError(
        f"{place} has a formula with no stored value, in column {column + 1}",
        "open the workbook in a spreadsheet program, let it calculate, and save it",
    )
