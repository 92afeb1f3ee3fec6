"""LaTeX that needs only amsmath and amssymb. Its mathematics is also what MathJax reads."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from symem.render.formats.boxes import Box, Fence, Gap, Glyph, Medium, Root, Row, Scripts, Stacked, ems
from symem.render.formats.layout import Layout
from symem.render.formats.lines import set_lines
from symem.render.formula import Formula
from symem.render.greek import GREEK_NAMES
from symem.render.outline import Algorithm, Block, Display, Heading, Inline

PAGE = Medium(35, ems)  # about the line of the article class, so that a pasted fragment fits too
PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath,amssymb}
\addtolength{\textwidth}{6em}\addtolength{\oddsidemargin}{-3em}
\addtolength{\textheight}{8em}\addtolength{\topmargin}{-4em}
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\emergencystretch}{6em}
\allowdisplaybreaks
\begin{document}
"""
FRAME = r"\noindent{\setlength{\fboxsep}{1em}\fbox{\parbox{\dimexpr\linewidth-2\fboxsep-2\fboxrule}{"
_SIGNS = (
    "≠ne ≤le ≥ge ∈in ∼sim ∝propto ×times ·cdot …dots ∞infty ∂partial ⊤top ′prime ∑sum ∏prod ∫int ⌊lfloor "
    r"⌋rfloor ≻succ ⊙odot ~sim \backslash {{ }} $$ && ## %% __ ‖| ^wedge"
)
MACROS = (
    {sign[0]: "\\" + sign[1:] for sign in _SIGNS.split()}
    | {letter: "\\" + name for letter, name in GREEK_NAMES.items()}
    | {letter: rf"\mathbb{{{plain}}}" for letter, plain in zip("𝔼𝕀ℝℕ", "EIRN", strict=True)}
    | {"−": "-", " ": r"\ ", "`": r"\grave{}", "ε": r"\varepsilon", "𝒬": r"\mathcal{Q}", "'": "{'}"}
)
ACCENTS = {
    "\u0300": "grave",
    "\u0301": "acute",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0308": "ddot",
    "\u030c": "check",
}
PROSE = {
    "’": "'",
    "‘": "`",
    "“": "``",
    "”": "''",
    "–": "--",
    "—": "---",
    '"': "''",
    "`": r"\`{}",
    "^": r"\^{}",
}
GAPS = {"thin": r"\,", "word": r"\ ", "wide": r"\qquad"}
SIZES = ("", r"\big", r"\Big", r"\bigg")
OPERATORS = ("log", "exp", "sin", "cos")


def _character(letter: str) -> str:
    """One character in math mode. What pdfLaTeX has no glyph for is named by its code point."""
    if letter in MACROS:
        return MACROS[letter] + " " * MACROS[letter][-1].isalpha()
    if letter.isascii():
        return (
            letter if letter.isalnum() or letter in "()[],.|+=/" else f"{{{letter}}}" * letter.isprintable()
        )
    base, *marks = list(unicodedata.normalize("NFKD", letter))
    if base == letter or not all(mark in ACCENTS for mark in marks):
        return rf"\langle\mathrm{{{ord(letter):04X}}}\rangle "
    return "".join(rf"\{ACCENTS[mark]}{{" for mark in marks) + _character(base) + "}" * len(marks)


def _glyph(glyph: Glyph) -> str:
    if glyph.kind == "relation" and glyph.text == "|":
        return r" \mid "
    if glyph.kind in ("binary", "tight", "relation"):
        return f" {MACROS.get(glyph.text, glyph.text)} "
    text = "".join(map(_character, glyph.text))
    if glyph.kind == "bold":
        return rf"\mathbf{{{text}}}" if glyph.text.isascii() else rf"\boldsymbol{{{text.strip()}}}"
    if glyph.kind == "words" and text in OPERATORS:
        return rf"\{text} "
    if glyph.kind in ("words", "upright") and glyph.text not in MACROS:
        return rf"\mathrm{{{text}}}"
    return rf"\mathit{{{text}}}" if glyph.kind == "italic" and len(glyph.text) > 1 else text


def _box(box: Box) -> str:
    if isinstance(box, Glyph):
        return _glyph(box)
    if isinstance(box, Gap):
        return GAPS.get(box.kind, "") + " " * (box.kind in ("between", "wide"))
    if isinstance(box, Fence):
        side = "l" if box.opens else "r"
        bars = {"|": rf"\{side}vert ", "‖": rf"\{side}Vert "}
        return (SIZES[box.height] + side if box.height else "") + bars.get(box.text, _character(box.text))
    if isinstance(box, Scripts):
        scripts = [f"{mark}{{{_row(row)}}}" for mark, row in (("_", box.below), ("^", box.above)) if row]
        return _box(box.base).strip() + "".join(scripts)
    if isinstance(box, Stacked):
        return rf"\{'t' * box.small}frac{{{_row(box.top)}}}{{{_row(box.bottom)}}}"
    return rf"\sqrt{{{_row(box.body)}}}" if isinstance(box, Root) else rf"\tilde{{{_box(box.base).strip()}}}"


def _row(row: Row) -> str:
    """TeX spaces its own operators, so the thin gaps beside them are dropped."""
    pieces = [_box(box) for box in row]
    spaced = [
        piece.startswith((r"\sum", r"\prod", r"\int", *(rf"\{name} " for name in OPERATORS)))
        for piece in pieces
    ]
    for place, piece in enumerate(pieces):
        if piece == GAPS["thin"] and any(spaced[max(place - 1, 0) : place + 2]):
            pieces[place] = " "
    return re.sub(r"(?<!\\) +(?=[),\]}]|$)|^ +", "", re.sub(" +", " ", "".join(pieces)))


def latex_formula(formula: Formula, inline: bool = False) -> str:
    return _row(Layout(replace(PAGE, width=float("inf")), small=inline).row(formula))


def latex_lines(display: Display, medium: Medium = PAGE) -> list[str]:
    """One line, or the lines of an alignment."""
    lines = set_lines(display.formulas, medium)
    if len(lines) == 1:
        return [_row(lines[0][0] + lines[0][1])]
    return [
        f"{_row(left)} &{_row(right)}{f' && {_row(aside)}' * bool(aside)}".strip()
        for left, right, aside in lines
    ]


def _prose(text: str) -> str:
    def character(letter: str) -> str:
        if letter in PROSE or letter in "$&#%":
            return PROSE.get(letter, "\\" + letter)
        is_safe = letter.isascii() and letter.isprintable() and letter not in "\\{}_~<>|"
        return letter if is_safe else rf"$\mathrm{{{_character(letter)}}}$"

    return "".join(map(character, text))


def _inline(parts: Iterable[Inline]) -> str:
    return "".join(_prose(p) if isinstance(p, str) else f"${latex_formula(p, inline=True)}$" for p in parts)


def _block(block: Block, medium: Medium) -> str:
    if isinstance(block, Heading):
        return rf"\{'sub' * (block.level - 1)}section*{{{_inline(block.parts)}}}"
    if isinstance(block, Display):
        lines = latex_lines(block, medium)
        name = "align*" if len(lines) > 1 else "equation*"
        return "\n".join([rf"\begin{{{name}}}", " \\\\\n".join(lines), rf"\end{{{name}}}"])
    if isinstance(block, Algorithm):
        items = [r"\item " + _blocks(step, replace(medium, width=medium.width - 5)) for step in block.steps]
        return "\n".join([FRAME, r"\begin{enumerate}", *items, r"\end{enumerate}}}}"])
    return _inline(block.parts)


def _blocks(blocks: Iterable[Block], medium: Medium) -> str:
    """A display belongs to the paragraph before it."""
    return "".join(("\n" if isinstance(b, Display) else "\n\n") + _block(b, medium) for b in blocks).lstrip()


def latex_document(blocks: Iterable[Block], standalone: bool = False) -> str:
    body = _blocks(blocks, PAGE) + "\n"
    return f"{PREAMBLE}\n{body}\n\\end{{document}}\n" if standalone else body
