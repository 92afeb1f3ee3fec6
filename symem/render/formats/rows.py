"""Putting rows of boxes together. Each pair of brackets makes the breaks inside it cost more."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from symem.render.formats.boxes import Accent, Box, Fence, Gap, Glyph, Row, Scripts, height

# What it costs to break a line, from the best place to the worst.
AT_RELATION, AT_TERM, AT_SLASH, AT_WORD, AT_FACTOR, NEVER = 0, 3, 5, 8, 13, 24
IN_BRACKETS = 6
MINUS = Glyph("−", "sign")


def joined(rows: Iterable[Row], *separator: Box) -> Row:
    return tuple(box for place, row in enumerate(rows) for box in (*(separator if place else ()), *row))


def dearer(row: Row, extra: int) -> Row:
    return tuple(
        Gap(box.kind, (box.cost or AT_WORD) + extra) if isinstance(box, Gap) and box.cost is not None else box
        for box in row
    )


def raised(base: Row, above: Row) -> Row:
    *rest, last = base
    if not isinstance(last, Scripts):
        return *rest, Scripts(last, above=above)
    if not last.above:
        return *rest, replace(last, above=above)
    return Fence("(", height(base), True), *base, Scripts(Fence(")", height(base), False), above=above)


def lowered(base: Row, below: Row) -> Row:
    return *base[:-1], Scripts(base[-1], below)


def decimal(value: Fraction) -> Row:
    """A number that is not negative, to 15 digits."""
    digits, _, exponent = f"{Decimal(value.numerator) / value.denominator:.15g}".partition("e")
    if not exponent:
        return (Glyph(digits, "number"),)
    ten = Scripts(
        Glyph("10", "number"), above=(*[MINUS] * (int(exponent) < 0), Glyph(exponent[1:], "number"))
    )
    digits = digits.rstrip("0").rstrip(".")
    return (ten,) if digits == "1" else (Glyph(digits, "number"), Glyph("×", "tight"), ten)


def multiplied(left: Row, right: Row) -> Row:
    """Two factors side by side. Words stand apart, and a dot keeps a number from what it follows."""
    before, after = _core(left[-1]), _core(right[0])
    if isinstance(after, Glyph) and after.kind == "number":
        return *left, Gap("none", AT_FACTOR), Glyph("·", "binary"), *right
    is_coefficient = len(left) == 1 and isinstance(left[0], Glyph) and left[0].kind == "number"
    is_pair = isinstance(left[-1], Fence) and isinstance(after, Fence)
    kind = "none" if is_pair or (is_coefficient and height(right[:1]) < 3) else "between"
    if any(isinstance(box, Glyph) and _is_word(box) for box in (before, after)):
        kind = "thin"
    return *left, Gap(kind, AT_FACTOR), *right


def _is_word(glyph: Glyph) -> bool:
    return (len(glyph.text) > 1 and glyph.kind != "number") or glyph.text in "𝔼𝕀𝒩"


def _core(box: Box) -> Box:
    return _core(box.base) if isinstance(box, Scripts | Accent) else box
