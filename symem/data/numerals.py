"""Numbers as people type them: decimal commas, thousands separators and words for missing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import SupportsInt

from symem.data import arrow
from symem.runtime.layout import Array

# Among labels fewer words mean missing, since "None", "Na" and "-" are labels in their own right.
MISSING_LABELS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null"])
MISSING = r"(?i:|na|n/a|n\.a\.|#n/a|#nv|<na>|-?nan|null|none|missing|\\N|\.|\?|--?|–|—)"
OTHER_MARK = {".": ",", ",": "."}
SPACERS = " '’\u00a0\u2009\u202f"  # separate thousands, and nothing else


def _numeral(mark: str) -> str:
    other = OTHER_MARK[mark]
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return rf"[-+−]?(?:(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?|(?i:inf|infinity))"


NUMERALS = {mark: _numeral(mark) for mark in OTHER_MARK}  # by decimal mark
ONLY_WITH = {a: re.compile(f"(?!(?:{NUMERALS[b]})$){NUMERALS[a]}").fullmatch for a, b in OTHER_MARK.items()}

is_numeral = re.compile("|".join(NUMERALS.values())).fullmatch
is_value = re.compile("|".join([MISSING, *NUMERALS.values()])).fullmatch  # a number, or a missing one
means_missing = re.compile(MISSING).fullmatch


class CellFault(Exception):
    """A cell, by its flat index, that cannot be used. Whoever knows its place turns it into a DataError."""

    def __init__(self, index: SupportsInt, reason: str, remedy: str) -> None:
        self.index, self.reason, self.remedy = int(index), reason, remedy


@dataclass(frozen=True)
class Notation:
    """What the first rows of a file say of a column's decimal mark, for numbers such as 1,234."""

    usual: str = "."  # beside this file's separator
    seen: frozenset[str] = frozenset()  # in numbers that can be read only one way
    stated: str | None = None  # by the user
    is_plain: bool = False  # Arrow can parse them as they stand
    is_piece: bool = False  # other pieces of the file go by the same, so this one may not overrule it

    @classmethod
    def of_columns(cls, columns: Sequence[set[str]], separator: str, stated: str | None) -> list[Notation]:
        """A column that does not tell follows the others."""
        seen = [frozenset(mark for mark in ".," if any(map(ONLY_WITH[mark], cells))) for cells in columns]
        anywhere = frozenset().union(*seen)
        return [cls("," if separator == ";" else ".", marks or anywhere, stated) for marks in seen]

    def is_decimal(self, mark: str) -> bool:
        return mark == self.stated if self.stated else mark in (self.seen or {self.usual})


def parse_numbers(text: arrow.Text, notation: Notation, whole: bool) -> Array:
    """The nearest float64 of each cell, NaN where missing. `whole` says that the spec wants counts."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # From the cheapest way of finding the gaps to the dearest. Most columns need no more than the first two.
    for marked in (
        lambda text: text,
        lambda text: arrow.replaced(text, ["", "NA"], "nan"),
        lambda text: pc.replace_substring_regex(pc.utf8_trim_whitespace(text), f"^{MISSING}$", "nan"),
    ):
        text = marked(text)
        if notation.is_decimal("."):
            with suppress(pa.ArrowInvalid):
                text[:1000].cast("float64")  # a cast that fails is slow, so let it fail on few cells
                return arrow.to_numpy(text, "float64")
    if arrow.matches(text, "nan|(?i:true|false)").all():
        text = pc.replace_substring_regex(pc.replace_substring_regex(text, "(?i)true", "1"), "(?i)false", "0")
    mark = _decimal_mark(text, notation, whole)
    text = pc.replace_substring_regex(text, f"[{OTHER_MARK[mark]}{SPACERS}]", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
    return arrow.to_numpy(text, "float64")


def _decimal_mark(text: arrow.Text, notation: Notation, whole: bool) -> str:
    fits = {mark: arrow.matches(text, f"nan|{NUMERALS[mark]}") for mark in notation.stated or OTHER_MARK}
    possible = [mark for mark in fits if fits[mark].all()]
    if not possible:
        likeliest = max(fits, key=lambda mark: fits[mark].sum())
        row = fits[likeliest].argmin()
        if is_numeral(text[row].as_py()):
            reason = f"but the decimal mark of this column is {likeliest!r}"
            raise CellFault(row, reason, "write all its numbers in the same way")
        raise CellFault(row, "which is not a number", "write a plain number, or leave it empty if unknown")
    if len(possible) == 1:
        if notation.is_piece and not notation.stated and (notation.seen or {notation.usual}) != set(possible):
            reason = f"whose decimal mark is {possible[0]!r}, which the first rows of the file do not show"
            remedy = f"give --decimal {possible[0]} if that holds of all its numbers, or else --no-stream"
            raise CellFault(fits[OTHER_MARK[possible[0]]].argmin(), reason, remedy)
        return possible[0]
    for mark, other in OTHER_MARK.items():
        if not (marked := arrow.matches(text, f".*[{mark}].*")).any():
            continue
        if notation.is_decimal(mark):
            return mark
        if whole or notation.seen == {notation.usual}:
            return other
        reason = f"which is ambiguous: {mark!r} could be a decimal mark or a thousands separator"
        raise CellFault(marked.argmax(), reason, "say which is the decimal mark: --decimal . or --decimal ,")
    return "."
