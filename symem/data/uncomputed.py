"""The cells of a sheet whose formulas were never calculated. Calamine gives them as empty, or as 0."""

from __future__ import annotations

import io
import re
from functools import reduce
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile, is_zipfile


def uncomputed_cells(content: bytes, sheet: str) -> list[tuple[int, int]]:
    """The row and the column of each, counting from 0."""
    if not is_zipfile(io.BytesIO(content)):
        return []
    with ZipFile(io.BytesIO(content)) as book:
        if "xl/workbook.xml" in book.namelist():
            return _in_xlsx(book, sheet)
        return _in_ods(book.read("content.xml"), sheet) if "content.xml" in book.namelist() else []


def _in_xlsx(book: ZipFile, sheet: str) -> list[tuple[int, int]]:
    workbook, links = book.read("xl/workbook.xml"), fromstring(book.read("xl/_rels/workbook.xml.rels"))
    link = next(
        _get(each, "id") for each in fromstring(workbook).iterfind(".//{*}sheet") if each.get("name") == sheet
    )
    target = next(each.get("Target", "") for each in links if each.get("Id") == link)
    xml = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"<(\w+:)?f[ />]", xml):
        return []
    cells = fromstring(xml).findall(".//{*}c[@r]/{*}f/..")
    # XlsxWriter stores 0 for each formula, and asks the spreadsheet to calculate them.
    if b'fullCalcOnLoad="1"' not in workbook or any(cell.findtext("{*}v") != "0" for cell in cells):
        cells = [
            cell
            for cell in cells
            if not cell.findtext("{*}v") and (cell.get("t") != "str" or cell.find("{*}v") is None)
        ]
    places = (re.findall(r"([A-Z]+)(\d+)", cell.get("r", ""))[0] for cell in cells)
    return [
        (int(row) - 1, reduce(lambda at, each: 26 * at + ord(each) - 64, letters, 0) - 1)
        for letters, row in places
    ]


def _in_ods(xml: bytes, sheet: str) -> list[tuple[int, int]]:
    tables = fromstring(xml).iterfind(".//{*}table") if b":formula=" in xml else []
    found, number = [], 0
    for row in (
        row for each in tables if _get(each, "name") == sheet for row in each.iterfind(".//{*}table-row")
    ):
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
