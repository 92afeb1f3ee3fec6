"""Unicode text that fits a terminal."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from symem.render.formats.boxes import Accent, Box, Fence, Gap, Glyph, Medium, Row, Scripts
from symem.render.formats.layout import Layout
from symem.render.formats.lines import set_lines
from symem.render.formula import Formula
from symem.render.outline import Algorithm, Block, Display, Heading, Inline, Reference

WIDTH, MARGIN = 79, "    "
BELOW = dict(zip("0123456789+−=()aehijklmnoprstuvx,·", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ,.", strict=True))
ABOVE = dict(
    zip(
        "0123456789+−()⊤′abcdefghijklmnoprstuvwxyzABDEGHIJKLMNOPRTUVW",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ᵀ′ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵀᵁⱽᵂ",
        strict=True,
    )
)
GAPS = {"none": "", "wide": "    "}
ACCENTS = {"tilde": "\N{COMBINING TILDE}", "hat": "\N{COMBINING CIRCUMFLEX ACCENT}"}
UNBROKEN = "\N{NO-BREAK SPACE}"


def _printable(text: str) -> str:
    """A spec's own text cannot move the cursor."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _drawn(box: Box) -> str:
    if isinstance(box, Gap):
        return GAPS.get(box.kind, " ")
    if isinstance(box, Glyph):
        return f" {box.text} " if box.kind in ("binary", "relation") else _printable(box.text)
    if isinstance(box, Accent):
        return _drawn(box.base) + ACCENTS[box.name]
    if isinstance(box, Scripts):
        return _drawn(box.base) + _script(box.below, BELOW) + _script(box.above, ABOVE)
    assert isinstance(box, Fence), "a flat medium stacks nothing"
    return box.text


def _script(row: Row, small: dict[str, str]) -> str:
    """Unicode's small letters where it has them all. Otherwise x_g, x[a,b], x^y or x^(a+b)."""
    pieces = [box.text if isinstance(box, Glyph) and box.kind == "binary" else _drawn(box) for box in row]
    compact = "".join(pieces).replace(" ", "")
    if all(letter in small for letter in compact):
        return "".join(small[letter] for letter in compact)
    if small is ABOVE:
        return f"^{compact}" if len(row) == 1 else f"^({''.join(pieces)})"
    are_letters = all(isinstance(box, Glyph) and box.text.isalnum() for box in row)
    return f"_{compact}" if len(compact) == 1 else f"[{(',' if are_letters else '').join(pieces)}]"


@lru_cache(maxsize=4096)
def _columns(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )


TERMINAL = Medium(WIDTH - len(MARGIN), lambda box: _columns(_drawn(box)), flat=True)


def text_formula(formula: Formula) -> str:
    return "".join(map(_drawn, Layout(replace(TERMINAL, width=float("inf"))).row(formula)))


def _part(part: Inline) -> str:
    if isinstance(part, Reference):
        return f"({part.number})"
    return _printable(part) if isinstance(part, str) else text_formula(part).replace(" ", UNBROKEN)


def _wrapped(parts: Iterable[Inline], width: int) -> list[str]:
    lines = textwrap.wrap("".join(map(_part, parts)), width, break_on_hyphens=False)
    return [line.replace(UNBROKEN, " ") for line in lines]


def _display(display: Display, width: int) -> Iterator[str]:
    room = width - len(MARGIN) - len("  (10)") * any(display.numbers)
    lines = set_lines(display, replace(TERMINAL, width=room))
    drawn = [["".join(map(_drawn, row)) for row in line[:3]] for line in lines]
    lefts, rights = (max(_columns(line[side]) for line in drawn) for side in (0, 1))
    for (left, right, aside), line in zip(drawn, lines, strict=True):
        padded = " " * (lefts - _columns(left)) + left + right + " " * (rights - _columns(right))
        text = f"{MARGIN}{padded}{GAPS['wide']}{aside}".rstrip()
        yield text + f"({line.number})".rjust(width - _columns(text)) * bool(line.number)


def _algorithm(algorithm: Algorithm, width: int) -> Iterator[str]:
    room = width - len("│ 1.  │")
    yield f"┌{'─' * (width - 2)}┐"
    for count, step in enumerate(algorithm.steps, 1):
        for place, line in enumerate(line for block in step for line in _lines(block, room)):
            yield f"│ {'  ' if place else f'{count}.'} {line}{' ' * (room - _columns(line))} │"
    yield f"└{'─' * (width - 2)}┘"


def _lines(block: Block, width: int) -> Iterable[str]:
    if isinstance(block, Display):
        return _display(block, width)
    if isinstance(block, Algorithm):
        return _algorithm(block, width)
    lines = _wrapped(block.parts, width)
    if isinstance(block, Heading):
        lines.append("═─┄"[block.level - 1] * max(map(_columns, lines), default=0))
    return lines


def text_document(blocks: Iterable[Block]) -> str:
    return "\n\n".join("\n".join(_lines(block, WIDTH)) for block in blocks) + "\n"
