"""Workbooks of Excel and LibreOffice."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from functools import partial, reduce
from typing import Any
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile, is_zipfile

from symem.data import arrow
from symem.data.cells import Deferred, TextColumn
from symem.data.header import HEAD_ROWS, Hints, Row, extent, find_header, numbered_names, row_with_names
from symem.data.numerals import Notation, is_numeral
from symem.data.table import Table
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
    values = [column[header.start :] for column in zip(*sheets[name].to_python(False), strict=True)]
    columns, rows = (
        _columns(values, hints.decimal),
        range(header.start + 1, header.start + 1 + len(values[0])),
    )
    for row, at in reversed(_uncomputed_cells(content, name)):
        if row >= header.start and at < len(columns):
            columns[at] = Deferred(len(rows), partial(_refuse, f"row {row + 1} of {source}", at))
    table, stored = header.table(source, "row", columns, rows), [list(map(_stored, each)) for each in values]
    frame = partial(arrow.table_of_values, header.names or numbered_names(len(columns)), stored)
    notes = table.notes + _empty_formulas(sheets[name], source, content)
    note = f"Several sheets hold data, and only {source} was read. --sheet names another."
    return replace(table, frame=frame, notes=notes + (note,) * bool(others))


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


def _refuse(place: str, column: int) -> Any:
    raise DataError(
        f"{place} has a formula with no stored value, in column {column + 1}",
        "open the workbook in a spreadsheet program, let it calculate, and save it",
    )


def _empty_formulas(sheet: Any, source: str, content: bytes) -> tuple[str, ...]:
    """An .xls file stores a formula that was never calculated just as one that gives empty text."""
    rows = [] if is_zipfile(io.BytesIO(content)) else sheet.to_python(False, empty_as_none=True)
    return tuple(
        f"A cell in row {number} of {source} has empty text, and is missing. If it is a formula that was"
        " never calculated, open the workbook in a spreadsheet program and save it."
        for number, row in enumerate(rows, 1)
        if "" in row
    )[:1]


def _uncomputed_cells(content: bytes, sheet: str) -> list[tuple[int, int]]:
    """The row and column of each formula that was never calculated. Calamine gives it as empty, or as 0."""
    if not is_zipfile(io.BytesIO(content)):
        return []
    with ZipFile(io.BytesIO(content)) as book:
        if "xl/workbook.xml" in book.namelist():
            return _in_xlsx(book, sheet)
        return _in_ods(book.read("content.xml"), sheet) if "content.xml" in book.namelist() else []


def _in_xlsx(book: ZipFile, sheet: str) -> list[tuple[int, int]]:
    workbook, links = book.read("xl/workbook.xml"), fromstring(book.read("xl/_rels/workbook.xml.rels"))
    sheets = fromstring(workbook).iterfind(".//{*}sheet")
    link = next(_get(each, "id") for each in sheets if each.get("name") == sheet)
    target = next(each.get("Target", "") for each in links if each.get("Id") == link)
    xml = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"<(\w+:)?f[ />]", xml):
        return []
    cells = fromstring(xml).findall(".//{*}c[@r]/{*}f/..")
    # XlsxWriter stores 0 for each formula, and asks the spreadsheet to calculate them.
    if b'fullCalcOnLoad="1"' not in workbook or any(cell.findtext("{*}v") != "0" for cell in cells):
        stored = ((cell, cell.findtext("{*}v")) for cell in cells)
        cells = [cell for cell, value in stored if value is None or (not value and cell.get("t") != "str")]
    places = (re.findall(r"([A-Z]+)(\d+)", cell.get("r", ""))[0] for cell in cells)
    return [(int(row) - 1, reduce(lambda at, x: 26 * at + ord(x) - 64, name, 0) - 1) for name, row in places]


def _in_ods(xml: bytes, sheet: str) -> list[tuple[int, int]]:
    tables = fromstring(xml).iterfind(".//{*}table") if b":formula=" in xml else []
    rows = (row for each in tables if _get(each, "name") == sheet for row in each.iterfind(".//{*}table-row"))
    found, number = [], 0
    for row in rows:
        column = 0
        for cell in row:
            if _get(cell, "formula") and not (_get(cell, "value-type") or len(cell)):
                found.append((number, column))
            column += int(_get(cell, "number-columns-repeated") or 1)
        number += int(_get(row, "number-rows-repeated") or 1)
    return found


def _get(element: Element, name: str) -> str | None:
    """An attribute in whichever namespace."""
    return next((value for key, value in element.items() if key.endswith("}" + name)), None)
