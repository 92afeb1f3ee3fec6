"""What the first lines of a text file say of it all: its encoding, separator, header and decimal marks."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from symem.data.header import HEAD_ROWS, SEPARATORS, Header, Hints, Row, extent, find_header, row_with_names
from symem.data.numerals import MISSING, NUMERALS, is_numeral, is_value
from symem.data.wording import quoted
from symem.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
HEAD_LETTERS = 1 << 16  # of wide rows, fewer are looked at
FURTHER_LINES = 3  # are looked at all the same
ROW_NAMES = (
    "{unit} {above} of {source} is one cell short, so the first column was taken for row names."
    " If it is a title, give --header 0."
)
ONE_NAME = (
    "The text in {unit} {above} of {source} was taken for the name of one column, with decimal commas."
    " If it is a title over two columns, give --separator , --header 0."
)


@dataclass(frozen=True)
class Head:
    """The first lines, as one separator cuts them."""

    source: str
    separator: str
    header: Header
    above: list[str]  # the lines before the first row of data
    lines: list[str]  # the first from there on
    rows: list[Row]  # the cells of those that are filled
    is_named: bool  # the header has a name that is looked for

    @property
    def width(self) -> int:
        return len(self.header.names or next(iter(self.rows), []))

    @property
    def has_full_header(self) -> bool:
        return bool(self.header.names) and not self.header.has_row_names

    @property
    def has_quoted_names(self) -> bool:
        return bool(self.header.names) and self.above[-1].lstrip().startswith('"')

    @property
    def is_ever_cut(self) -> bool:
        return any(len(row) > 1 for row in self.rows)

    @property
    def is_numeric(self) -> bool:
        return self.mostly(lambda row: all(map(is_value, row)))

    def mostly(self, holds: Callable[[Row], bool]) -> bool:
        return 2 * sum(map(holds, self.rows)) > len(self.rows) or not self.rows


def decode(content: bytes, source: str) -> str:
    """Lines end in a newline alone. NULs, which pad fixed-width cells, are dropped."""
    from charset_normalizer import from_bytes

    # A table is not prose, so its letters are not rated: the first encoding that decodes it is taken.
    match = from_bytes(
        content, 1, 1, threshold=100, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252",
            "save it as CSV in UTF-8, or give it the ending of its format, such as .xlsx",
        )
    text = str(match).replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def records(text: str, separator: str, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of lines down to its end. A run of spaces is one separator."""
    csv.field_size_limit(2**31 - 1)  # Arrow has none
    ends = re.escape("\r\n" + separator.strip(" "))
    if re.search(rf'\\"[^"{ends}]', text):  # R's write.table escapes a quote, where others double it
        text = text.replace('\\"', '""')
    if '" ' in text:
        text = re.sub(f'" +(?=[{ends}])', '"', text)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # a quarter of a StringIO's size
    trimmed = (line.rstrip(" \r\n") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row or [""]) for row in reader)


def read_head(source: str, text: str, hints: Hints) -> Head:
    if not text[:HEAD_LETTERS].strip(' \n\t,;|"'):
        raise DataError(f"{source} is empty", "give a file with rows of data")
    text = "".join(line[0] for line in islice(re.finditer(".*\n|.+", text), _most_lines(text) + 1))
    if hints.separator:
        head = _split(source, text, hints, SEPARATORS.get(hints.separator, hints.separator))
    else:
        head = _find_separator(source, text, hints)
    if head.header.note == ROW_NAMES and not (head.is_named or _is_counted(head)):
        raise DataError(
            f"{source} is ambiguous: line {len(head.above)} could be a title, or a header over row names",
            f"give --header 0 for a title, or else --header {head.header.start}",
        )
    return head


def _find_separator(source: str, text: str, hints: Hints) -> Head:
    """Each is tried, and just one must be left. A sniffer scores them, and cannot tell when it is wrong."""
    heads = [_split(source, text, hints, each) for each in "\t;|, " if each in text[:HEAD_LETTERS]]
    tables = list(filter(_is_table, heads))
    best = max(map(_rank, tables), default=None)
    tables = [head for head in tables if _rank(head) == best]
    could_be_one = bool(tables) and not hints.several and _could_be_numbers(tables[-1], hints)
    if len(tables) > 1 and not could_be_one:
        raise _ambiguous(tables[0], "could be cut in several ways", [head.separator for head in tables])
    if tables and (tables[0].is_named or tables[0].is_numeric) and not could_be_one:
        return tables[0]
    column = _split(source, text, hints, SEPARATORS["none"])
    if could_be_one:
        return _one_or_several(tables[-1], column, hints)
    # Failing a table, one with faulty rows is taken, so that they are reported.
    others = (head for head in heads if head.separator != " " or (head.is_numeric and not column.is_numeric))
    faulty = [head for head in others if head.width > 1 and (head.is_named or head.is_ever_cut)]
    return column if column.is_named else [*tables, *faulty, column][0]


def _rank(head: Head) -> tuple[int, ...]:
    """A wrong separator hides the names, spoils numbers, and takes the header for a title."""
    return head.is_named, head.is_numeric, head.has_full_header, -head.header.start


def _is_table(head: Head) -> bool:
    """Whether most rows have the same several cells, and each quote closes where its cell ends."""
    if head.width < 2 or not head.mostly(lambda row: extent(row) <= head.width <= len(row)):
        return False
    if head.separator == " ":  # which may also pad another separator, or lie in a label such as New York
        has_names = head.has_quoted_names or (head.is_named and head.has_full_header)
        has_numbers = head.mostly(lambda row: any(map(is_numeral, row)))
        is_padding = any(cell.endswith(tuple(",;|")) for row in head.rows[:1] for cell in row[-2:-1])
        if is_padding or not (has_names or has_numbers):
            return False
    lines = [*(head.above[-1:] if head.header.names else []), *head.lines, ""]
    try:
        return all(records("\n".join(lines), head.separator, strict=True))
    except csv.Error:
        return False


def _could_be_numbers(head: Head, hints: Hints) -> bool:
    """Whether each line is also one number, as 1,5 and 58 115 are."""
    marks = hints.decimal or ("." if hints.whole else ".,")
    number = re.compile("|".join([MISSING, *(NUMERALS[mark] for mark in marks)]))
    return bool(head.rows) and all(number.fullmatch(line.strip()) for line in head.lines)


def _one_or_several(table: Head, column: Head, hints: Hints) -> Head:
    """Where each line could be one number, only the header can say that it is not."""
    is_counted = table.header.has_row_names and len(table.rows) > 3 and _is_counted(table)
    if table.has_full_header and (table.is_named or table.has_quoted_names):
        return table
    if table.separator == " ":
        if is_counted:
            return table
        if any(len(row) != table.width or "," in row[-1] for row in table.rows):
            return column
    elif not is_counted:
        is_headed = column.header.names and column.lines[0].strip() and not table.has_full_header
        if column.is_named or hints.decimal == ",":
            return column
        if is_headed:
            could_be_title = hints.any_width and " " in column.above[-1].strip() and not column.header.note
            return replace(column, header=replace(column.header, note=ONE_NAME)) if could_be_title else column
        if table.has_full_header and ", " not in table.above[-1]:  # but Weight, kg is one name
            return table
    raise _ambiguous(table, "could be one number, or several", [column.separator, table.separator])


def _ambiguous(head: Head, doubt: str, separators: Iterable[str]) -> DataError:
    words = {letter: word for word, letter in SEPARATORS.items()} | {";": "';'", "|": "'|'"}
    options = " or ".join(f"--separator {words.get(each, each)}" for each in separators)
    line = next(filter(None, map(str.strip, head.lines)), head.source)
    remedy = f"give {options}; in a file for --data, put quotes round each cell"
    return DataError(f"{head.source} is ambiguous: {quoted(line)} {doubt}", remedy)


def _most_lines(text: str) -> int:
    return text.count("\n", 0, HEAD_LETTERS) + FURTHER_LINES


def _split(source: str, text: str, hints: Hints, separator: str) -> Head:
    most = _most_lines(text)  # the text may stop inside a later row
    first, *others = islice(records(text, separator), min(most, 2 * HEAD_ROWS))
    ends, cells = zip(first, *(each for each in others if each[0] <= most), strict=True)
    lines, rows = text.split("\n", ends[-1])[: ends[-1]], [[cell.strip() for cell in row] for row in cells]
    if separator == " ":  # the # of a comment is no cell
        rows = [[" ".join(row[:2]), *row[2:]] if row[0] == "#" else row for row in rows]
    header = find_header(rows, hints)
    start, below = (0, *ends)[header.start], [row for row in rows[header.start :] if extent(row)]
    is_named = row_with_names([header.names or []], hints) is not None
    head = Head(source, separator, header, lines[:start], lines[start:], below, is_named)
    return replace(head, header=_fitted_header(head, hints)) if below else head


def _fitted_header(head: Head, hints: Hints) -> Header:
    """With a name for each cell of a row. R's write.table gives its row names none."""
    header, rows, first_line = head.header, head.rows, head.lines[0]
    firsts = [row[0] for row in rows if len(row) == head.width + bool(header.names)]
    are_distinct = len(set(firsts)) >= max(len(rows) - 1, len(firsts), 1)
    if not header.names:  # R quotes no other number
        is_row_name = re.match(rf'"\d+"{re.escape(head.separator)}[^" ]', first_line)
        return replace(header, has_row_names=are_distinct and bool(is_row_name))
    first, *others = header.names
    names = [first if first in hints.names else first.removeprefix("# "), *others]
    may_be_title = not (head.is_named or hints.header)
    is_apart = may_be_title and not first_line.strip()
    if max(map(extent, rows)) > len(names) and are_distinct and not is_apart:
        is_quoted = first_line.startswith('"') and head.has_quoted_names
        # A decimal comma, too, makes a cell too many.
        if is_quoted or _is_counted(head) or (head.separator != "," and all(map(str.isdigit, firsts))):
            is_sure = is_quoted or hints.header or (head.is_named and others and head.separator != ",")
            return Header(["", *names], header.start, header.note if is_sure else ROW_NAMES, True)
    if may_be_title and (is_apart or not others) and len(names) < extent(rows[0]):
        return Header.absent(header.start)
    return replace(header, names=names[: max(extent(names), len(rows[0]))])


def _is_counted(head: Head) -> bool:
    """Whether the first cells are words, or number the rows in any order."""
    firsts = [row[0] for row in head.rows if is_value(row[0])]
    return any(set(firsts) == set(map(str, range(start, start + len(firsts)))) for start in (0, 1))
