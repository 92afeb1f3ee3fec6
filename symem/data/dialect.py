"""What the first lines of a text file say of it all: its encoding, dialect, header and decimal marks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

from symem.data.header import HEAD_ROWS, SEPARATORS, Header, Hints, Row, extent, find_header, row_with_names
from symem.data.numerals import Notation, is_numeral, is_value
from symem.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
HEAD_LETTERS = 1 << 16  # of wide rows, fewer are looked at


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str = '"'  # before a quote inside quotes; R's write.table has a backslash

    @classmethod
    def of(cls, text: str, separator: str) -> Dialect:
        """If quotes are doubled, only a quote or the end of a cell can follow a backslash and a quote."""
        after = '\n"' + separator.strip(" ")
        return cls(separator, "\\" if re.search(rf'\\"[^{re.escape(after)}]', text) else '"')

    @property
    def quoted(self) -> str:
        """The pattern of a cell in quotes."""
        return r'"(?:[^"]++|"")*+"' if self.escape == '"' else r'"(?:[^"\\]++|\\.|\\\n)*+"'

    @property
    def row(self) -> str:
        """The pattern of a row with its line end. A line that ends inside quotes does not end a row."""
        between = re.escape(self.separator)
        cell = rf' *+(?:{self.quoted}(?:(?!{between}) )*+|(?!")[^{between}\r\n]*+)'
        return rf"{cell}(?:{between}{cell})*+(?:\r?\n|\r(?=[^\n]))"

    def records(self, text: str) -> Iterator[str]:
        """Each row with its line end. A quote that stays open takes no further line."""
        ended = text if text[-1:] in "\n" else f"{text}\n"
        return (match[0] for match in re.finditer(rf"{self.row}|.+\n", ended))

    def split(self, record: str) -> Row:
        """The cells of a row. A run of spaces is one separator."""
        line, between = record.removesuffix("\n"), re.escape(self.separator)
        if self.separator == " ":
            line, between = line.strip(" "), " +"
        if '"' not in line:
            return re.split(between, line) if "  " in line else line.split(self.separator)
        cells = re.findall(rf"(?:^|{between})(?: *({self.quoted}))?([^{re.escape(self.separator)}]*)", line)
        return [quoted[1:-1].replace(f'{self.escape}"', '"') + rest for quoted, rest in cells]


@dataclass(frozen=True)
class Head:
    source: str
    dialect: Dialect
    header: Header
    above: str  # the text before the first row of data
    rows: list[Row]  # the first rows of data
    could_be_one_column: bool  # each of those is also one number, as 1,5 and 58 115 are
    decimal: str | None
    may_be_title: bool  # what was taken for a header over row names

    @property
    def width(self) -> int:
        return len(self.header.names or next(iter(self.rows), []))

    @cached_property
    def notations(self) -> list[Notation]:
        columns = [{cell for row in self.rows for cell in row[at : at + 1]} for at in range(self.width)]
        return Notation.of_columns(columns, self.dialect.separator, self.decimal)

    @property
    def is_table(self) -> bool:
        """Whether it has several columns, in most of its rows."""
        fits = (extent(row) <= self.width <= len(row) for row in self.rows)
        return self.width > 1 and 2 * sum(fits) >= len(self.rows)

    @property
    def is_numeric(self) -> bool:
        rows = self.rows[:20]
        return self.is_table and 2 * sum(all(map(is_value, row)) for row in rows) > len(rows)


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


def read_head(source: str, text: str, hints: Hints) -> Head:
    if not text[:HEAD_LETTERS].strip(' \n\t,;|"'):
        raise DataError(f"{source} is empty", "give a file with rows of data")
    head = _find_head(source, text, hints)
    if head.may_be_title:
        raise DataError(
            f"{source} is ambiguous: line {head.header.start} could be a title, or a header over row names",
            f"give --header 0 for a title, or else --header {head.header.start}",
        )
    return head


def _find_head(source: str, text: str, hints: Hints) -> Head:
    """Spaces, and then a lone column, come in where the likeliest separator gives no table."""
    lines = text[:HEAD_LETTERS].split("\n")[: 2 * HEAD_ROWS]
    split = partial(_split, source, text, max(len(lines), 10), hints)
    if hints.separator:
        return split(SEPARATORS.get(hints.separator, hints.separator))
    head = split(_likeliest_separator(lines, hints))
    is_named = head.is_table and row_with_names([head.header.names or []], hints) is not None
    if is_named and '" "' not in head.above and not head.could_be_one_column:
        return head
    spaced = split(" ") if any(" " in line for line in lines) else head
    if head.width == 1 and '" "' in head.above:  # so that a faulty row is reported as such
        return spaced
    has_better_names = spaced.header.names and (not head.header.names or '" "' in head.above)
    is_better = has_better_names if spaced.is_numeric == head.is_numeric else spaced.is_numeric
    if (is_better or not head.is_table) and _spaces_separate(spaced, hints):
        return spaced
    if head.is_table and head.header.names:
        if head.could_be_one_column and head.dialect.separator == "," and "," not in head.above:
            raise _one_or_several(source, ",".join(head.rows[0]), ",")  # a row name and a number
        return head
    has_title = any(line.strip() and line[0] != "#" for line in head.above.split("\n"))
    if head.width == 1 or (has_title and head.could_be_one_column):
        return split(SEPARATORS["none"])
    if head.could_be_one_column and (found := re.search(r"(?m)^(-0,|.*,0\d).*", "\n".join(lines))):
        raise _one_or_several(source, found[0], ",")
    return head


def _likeliest_separator(lines: list[str], hints: Hints) -> str:
    """The one that cuts most lines into equally many cells. It must be in the row of the names."""
    rows = [[cell.strip(' "') for cell in re.split("[,;|\t]", line)] for line in lines]
    named = row_with_names(rows, hints)
    possible = [each for each in "\t;|," if named is not None and each in lines[named]] or "\t;|,"
    cuts: Counter[tuple[str, int]] = Counter()
    for line in (re.sub(r'"[^"]*"', "", line) for line in lines[named:] if line[:1] != "#"):
        if len(cells := re.split("([;|\t])", line)) > 1:  # the commas of 1,5;2,5 cut nothing
            line = "".join(cell for cell in cells if not is_numeral(cell.strip()))
        cuts.update((each, line.count(each)) for each in possible if each in line)
    return max(cuts, key=lambda cut: (cuts[cut], -possible.index(cut[0])), default=",")[0]


def _split(source: str, text: str, count: int, hints: Hints, separator: str) -> Head:
    dialect = Dialect.of(text, separator)
    records = list(islice(dialect.records(text), count))
    rows = [[cell.strip() for cell in row] for row in map(dialect.split, records)]
    if dialect.separator == " ":  # the # of a comment is no cell
        rows = [[" ".join(row[:2]), *row[2:]] if row[0] == "#" else row for row in rows]
    header, may_be_title = find_header(rows, hints), False
    below = [row for row in rows[header.start :] if extent(row)]
    lines = [record.strip() for record in records[header.start :] if record.strip()]
    if names := header.names:
        names = [names[0] if names[0] in hints.names else names[0].removeprefix("# "), *names[1:]]
        if below and _has_row_names(below, len(names), dialect, lines[0]):
            is_sure = hints.header or lines[0][0] == '"' or row_with_names([names], hints) is not None
            firsts = [row[0] for row in below]
            is_count = _count_rows(firsts) or _count_rows(firsts, 0)
            may_be_title = all(map(str.isdigit, firsts)) and not (is_sure or is_count)
            names = ["", *names]
        header = replace(header, names=names[: max(extent(names), len(below[0]) if below else 0)])
    elif lines and re.match(rf'"\d+"{re.escape(separator)}[^" ]', lines[0]):  # R quotes no other number
        header = replace(header, has_row_names=len({row[0] for row in below}) == len(below))
    above = "".join(records[: header.start])
    return Head(source, dialect, header, above, below, all(map(is_value, lines)), hints.decimal, may_be_title)


def _has_row_names(rows: list[Row], width: int, dialect: Dialect, first_line: str) -> bool:
    """R's write.table gives them no heading. A decimal comma, too, makes a cell too many."""
    firsts = [row[0] for row in rows if len(row) == width + 1]
    if len(set(firsts)) < max(len(rows) - 1, len(firsts), 1) or max(map(extent, rows)) <= width:
        return False
    if re.match(dialect.quoted + re.escape(dialect.separator), first_line):
        return True
    if dialect.separator == "," and all(is_numeral(first.rpartition(" ")[2]) for first in firsts):
        return _count_rows(firsts) and (width > 1 or len(firsts) > 4)
    numbers = list(filter(is_numeral, firsts))
    return not numbers or (all(map(str.isdigit, numbers)) and (width > 1 or dialect.separator != ","))


def _count_rows(cells: list[str], first: int = 1) -> bool:
    return set(cells) == set(map(str, range(first, first + len(cells))))


def _spaces_separate(head: Head, hints: Hints) -> bool:
    """Whether spaces part the cells, and are not inside labels such as New York or numbers such as 58 115."""
    names, rows = head.header.names or [], head.rows
    if not head.is_table:
        return False
    if not all(names):  # the first is that of the row names
        if '"' in head.above or len(names) > 2 or (len(rows) > 4 and _count_rows([row[0] for row in rows])):
            return True
    elif re.search('" +"', head.above) or row_with_names([names], hints) is not None:
        return True
    elif row_with_names([[" ".join(names)]], hints) is not None:
        return False
    if not head.could_be_one_column:
        return 2 * sum(any(map(is_numeral, row)) for row in rows) > len(rows)
    if rows and all(len(row) > 1 and "," not in row[-1] for row in rows):
        raise _one_or_several(head.source, " ".join(rows[0]), "space")
    return False


def _one_or_several(source: str, line: str, separator: str) -> DataError:
    return DataError(
        f"{source} is ambiguous: {line!r} could be one number, or several",
        f"put quotes round each cell, or for DATA give --separator none or --separator {separator}",
    )
