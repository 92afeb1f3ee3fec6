"""What LaTeX, MathML and the terminal all draw. Brackets are loose boxes, so lines can break inside them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Glyph:
    text: str
    kind: str  # italic, bold, upright, words, number, big, binary, tight (1−p), relation or sign
    latex: str = ""  # the user's own


@dataclass(frozen=True)
class Fence:
    text: str
    height: int  # see `height`
    opens: bool


@dataclass(frozen=True)
class Scripts:
    base: Box
    below: Row = ()
    above: Row = ()


@dataclass(frozen=True)
class Stacked:
    top: Row
    bottom: Row
    small: bool = False


@dataclass(frozen=True)
class Root:
    body: Row


@dataclass(frozen=True)
class Accent:
    base: Glyph
    name: str  # tilde or hat


@dataclass(frozen=True)
class Grid:
    """A matrix, with its brackets."""

    rows: tuple[tuple[Row, ...], ...]


@dataclass(frozen=True)
class Gap:
    """A space, at which a line may break for a `cost`. `between` factors, only a terminal leaves one."""

    kind: str  # none, between, thin, word, column or wide
    cost: int | None = None


Box = Glyph | Fence | Scripts | Stacked | Root | Accent | Grid | Gap
Row = tuple[Box, ...]


@dataclass(frozen=True)
class Medium:
    """Where a formula is set. A `flat` medium stacks nothing."""

    width: float
    measure: Callable[[Box], float]
    flat: bool = False

    def length(self, row: Row) -> float:
        return sum(map(self.measure, row))


def height(row: Row) -> int:
    """0 for plain symbols, 1 for nested brackets, 2 for a fraction, 3 for a big operator."""

    def of(box: Box) -> int:
        if isinstance(box, Fence):
            return max(box.height, 1)
        if isinstance(box, Stacked):
            return 0 if box.small else max(2, height(box.top + box.bottom))
        if isinstance(box, Scripts):
            return of(box.base)
        if isinstance(box, Root):
            return height(box.body)
        return 3 if isinstance(box, Grid) or (isinstance(box, Glyph) and box.kind == "big") else 0

    return max(map(of, row), default=0)


GAPS = {"none": 0.0, "between": 0.0, "thin": 0.17, "word": 0.33, "column": 1.0, "wide": 2.0}
SIGNS = {"binary": 1.25, "tight": 1.25, "relation": 1.35, "big": 1.45}
SCRIPT_SCALE = 0.8


def ems(box: Box) -> float:
    """About the width in Computer Modern, and seldom less."""
    if isinstance(box, Glyph):
        letters = sum(_letter_ems(letter, len(box.text) > 1) for letter in box.text)
        return SIGNS.get(box.kind) or letters * (1.12 if box.kind == "bold" else 1)
    if isinstance(box, Scripts):
        scripts = SCRIPT_SCALE * max(_script_ems(box.below), _script_ems(box.above))
        is_big = isinstance(box.base, Glyph) and box.base.kind == "big" and box.base.text != "∫"
        return max(ems(box.base), scripts) if is_big else ems(box.base) + scripts + 0.05
    if isinstance(box, Stacked):
        return max(sum(map(ems, box.top)), sum(map(ems, box.bottom))) + 0.25
    if isinstance(box, Root):
        return sum(map(ems, box.body)) + 1
    if isinstance(box, Fence):
        return 0.4 + 0.12 * box.height
    if isinstance(box, Grid):
        return sum(1 + max(sum(map(ems, cell)) for cell in column) for column in zip(*box.rows, strict=True))
    return ems(box.base) if isinstance(box, Accent) else GAPS[box.kind]


def _script_ems(row: Row) -> float:
    return sum(0.8 if isinstance(box, Glyph) and box.kind in SIGNS else ems(box) for box in row)


def _letter_ems(letter: str, in_word: bool) -> float:
    if ord(letter) > 0x3FF and letter.isalpha() and in_word:
        return 4.2  # pdfLaTeX has no such letter, and prints its code point
    if letter in "…∞":
        return 1.2
    if letter in ",.;' ′ijlt":
        return 0.35
    return 0.85 if letter.isupper() or letter in "mw−" else 0.5 if in_word else 0.58
