"""Which row of a sheet or a text file names the columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symem.data.cells import TextColumn
from symem.data.numerals import Notation, marks_that_fit, means_missing
from symem.data.table import Table, folded, is_blank, wildcard

HEAD_ROWS = 100  # how far down the header is looked for
MOST_TITLE_ROWS = 12  # that are as wide as the header; more than that are data

Row = list[str]


@dataclass(frozen=True)
class Hints:
    """What the spec and the options say about a file."""

    names: tuple[str, ...] = ()  # of the columns that are looked for; * stands for any text
    decimal: str | None = None


@dataclass(frozen=True)
class Header:
    row: int
    named: bool  # if not, the file has no header, and `row` is the first row of data


def extent(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return next((position for position in range(len(row), 0, -1) if row[position - 1].strip()), 0)


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "sep="))


def find_header(rows: list[Row], hints: Hints) -> Header:
    """`rows` are the first rows of the file, of which at least one is filled."""
    rows = [[cell.strip() for cell in row] for row in rows]
    named = row_with_names(rows, hints)
    if named is not None:
        return Header(named, True)
    first = _first_full_row(rows)
    if not _is_data(rows[first], rows[first + 1 :]):
        return Header(first, True)
    if first and is_comment(rows[first - 1]) and len(rows[first - 1]) == len(rows[first]) > 1:
        return Header(first - 1, True)
    above = [number for number in range(first) if extent(rows[number]) and not is_comment(rows[number])]
    if above and len(rows[above[-1]]) == len(rows[first]) - 1 > 1:  # R gives its row names no heading
        return Header(above[-1], True)
    return Header(first, False)


def row_with_names(rows: list[Row], hints: Hints) -> int | None:
    """The row that has most of the names looked for. A name in several rows is a label, and tells nothing."""
    cells = [set(map(folded, row)) for row in rows]
    votes: Counter[int] = Counter()
    for name in hints.names:
        if "*" in name:
            having = [number for number, row in enumerate(cells) if any(map(wildcard(name).fullmatch, row))]
        else:
            wanted = folded(name)
            having = [number for number, row in enumerate(cells) if wanted in row]
        votes.update(having if len(having) == 1 else [])
    if not votes:
        return None
    best = max(votes, key=lambda number: (votes[number], extent(rows[number]), -number))
    titles = sum(extent(row) >= extent(rows[best]) and not is_comment(row) for row in rows[:best])
    # A title may well be the name of a variable.
    below = [row for row in rows[best + 1 :] if extent(row)]
    is_title = (
        extent(rows[best]) == 1 and below and extent(below[0]) > 1 and not any(map(_is_value, below[0]))
    )
    return None if is_title or (titles > MOST_TITLE_ROWS and votes[best] == 1) else best


def _first_full_row(rows: list[Row]) -> int:
    filled = [number for number, row in enumerate(rows) if extent(row)]
    filled = [number for number in filled if not is_comment(rows[number])] or filled
    numeric = [number for number in filled if marks_that_fit(",".join(rows[number]).rstrip(","))]
    if 2 * len(numeric) >= len(filled) and not any(
        extent(rows[n]) > 1 for n in filled if n == numeric[0] - 1
    ):
        # One column of numbers, so a title is as wide as the header: only an empty row sets it apart.
        first = max((number for number in filled if number < numeric[0]), default=numeric[0])
        while first - 1 in filled:
            first -= 1
        return first
    width = Counter(extent(rows[number]) for number in reversed(filled)).most_common(1)[0][0]
    first, *later = (number for number in filled if extent(rows[number]) >= width)
    # A title with separators in it looks like a header, but an empty row and another row of names follow it.
    if len(later) < 2 or extent(rows[first + 1]):
        return first
    pairs = zip(rows[later[0]], rows[later[1]], strict=False)
    over_numbers = [cell for cell, below in pairs if _is_value(below)]
    is_title = over_numbers and not any(_is_value(cell) or means_missing(cell) for cell in over_numbers)
    return later[0] if is_title else first


def _is_value(cell: str) -> bool:
    return bool(marks_that_fit(cell))


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether each cell is a number, or a label that its column has again."""
    cells = row[1:] if len(row) > 1 and not row[0] else row
    if cells == [str(position) for position in range(len(cells))]:  # as pandas names columns
        fractions = any("." in cell for other in below for cell in other)
        if fractions or len(cells) < len(row) or len(cells) > 3:
            return False
    return all(
        _is_value(cell) or means_missing(cell) or any(other[column : column + 1] == [cell] for other in below)
        for column, cell in enumerate(row)
    ) or (len(row) > 2 and bool(row[0]) and all(map(_is_value, row[1:])))


def text_table(
    source: str,
    names: Row | None,
    columns: list[Any],
    notation: Notation,
    place: Callable[[int], str],
    frame: Callable[[], Any],
    notes: tuple[str, ...] = (),
) -> Table:
    """A table of typed cells, less the margins: columns with no name and nothing in them."""
    named = names is not None
    if names is None:
        names = numbered_names(len(columns))
        notes += (f"No row names the columns, so {place(0)} was read as data.",)
    pairs = [(name.strip(), TextColumn(text, notation)) for name, text in zip(names, columns, strict=True)]
    kept = [(name, column) for name, column in pairs if (name and named) or not is_blank(column).all()]
    return Table(
        source, [name for name, _ in kept], [column for _, column in kept], place, frame, notes=notes
    )


def numbered_names(width: int) -> Row:
    return [str(position) for position in range(width)]
