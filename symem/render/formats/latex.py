"""LaTeX that needs only amsmath and amssymb. Its mathematics is also what MathJax reads."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace

from symem.render.formats.boxes import Box, Fence, Gap, Glyph, Grid, Medium, Root, Row, Scripts, Stacked, ems
from symem.render.formats.layout import Layout
from symem.render.formats.lines import set_lines
from symem.render.formula import Formula
from symem.render.greek import GREEK_NAMES
from symem.render.outline import Algorithm, Block, Display, Heading, Inline, Reference

PAGE = Medium(35, ems)  # about the line of the article class, so that a pasted fragment fits too
PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath,amssymb}
\addtolength{\textwidth}{6em}\addtolength{\oddsidemargin}{-3em}
\addtolength{\textheight}{8em}\addtolength{\topmargin}{-4em}
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\emergencystretch}{6em}
\allowdisplaybreaks
\begin{document}
"""
RULE = r"\noindent\rule{\linewidth}{0.8pt}"  # a box could not break across pages
_SIGNS = (
    "≠ne ≤le ≥ge ∈in ∼sim ∝propto ×times ·cdot …dots ∞infty ∂partial ⊤top ′prime ∑sum ∏prod ∫int ⌊lfloor "
    r"⌋rfloor ≻succ ⊙odot ~sim \backslash {{ }} $$ && ## %% __ ‖| ←leftarrow"
)
MACROS = (
    {sign[0]: "\\" + sign[1:] for sign in _SIGNS.split()}
    | {letter: "\\" + name for letter, name in GREEK_NAMES.items()}
    | {letter: rf"\mathbb{{{plain}}}" for letter, plain in zip("𝔼𝕀ℝℕ", "EIRN", strict=True)}
    | {"−": "-", " ": r"\ ", "`": r"\grave{}", "ε": r"\varepsilon", "'": "{'}"}
    | {letter: rf"\mathcal{{{plain}}}" for letter, plain in zip("𝒬𝒩ℒℋ", "QNLH", strict=True)}
    | {"ϖ": r"\varpi", "^": r"\hat{\ }"}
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
GAPS = {"thin": r"\,", "word": r"\ ", "column": r"\quad", "wide": r"\qquad"}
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
    if glyph.latex:
        return f"{{{glyph.latex}}}"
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
        return GAPS.get(box.kind, "") + " " * (box.kind in ("between", "column", "wide"))
    if isinstance(box, Fence):
        side = "l" if box.opens else "r"
        bars = {"|": rf"\{side}vert ", "‖": rf"\{side}Vert "}
        return (SIZES[box.height] + side if box.height else "") + bars.get(box.text, _character(box.text))
    if isinstance(box, Scripts):
        scripts = [f"{mark}{{{_row(row)}}}" for mark, row in (("_", box.below), ("^", box.above)) if row]
        return _box(box.base).strip() + "".join(scripts)
    if isinstance(box, Stacked):
        return rf"\{'t' * box.small}frac{{{_row(box.top)}}}{{{_row(box.bottom)}}}"
    if isinstance(box, Grid):
        rows = r" \\ {}".join(" & ".join(map(_row, cells)) for cells in box.rows)
        return rf"\begin{{bmatrix}} {rows} \end{{bmatrix}}"
    if isinstance(box, Root):
        return rf"\sqrt{{{_row(box.body)}}}"
    return rf"\{'wide' * (len(box.base.text) > 1)}{box.name}{{{_box(box.base).strip()}}}"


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


def latex_lines(display: Display, medium: Medium = PAGE) -> list[tuple[str, int]]:
    """One line, or the lines of an alignment, each with its number."""
    lines = set_lines(display, medium)
    if len(lines) == 1:
        return [(_row(lines[0].left + lines[0].right), lines[0].number)]
    return [
        (f"{_row(left)} &{_row(right)}{f' && {_row(aside)}' * bool(aside)}".strip(), number)
        for left, right, aside, number in lines
    ]


def _prose(text: str) -> str:
    def character(letter: str) -> str:
        if letter in PROSE or letter in "$&#%":
            return PROSE.get(letter, "\\" + letter)
        is_safe = letter.isascii() and letter.isprintable() and letter not in "\\{}_~<>|"
        return letter if is_safe else rf"$\mathrm{{{_character(letter)}}}$"

    return "".join(map(character, text))


@dataclass(frozen=True)
class _Page:
    """With a `prefix` for labels, the numbers follow those of the paper that it is pasted into."""

    prefix: str
    medium: Medium = PAGE

    def part(self, part: Inline) -> str:
        if isinstance(part, Reference):
            return rf"\eqref{{{self.prefix}{part.number}}}" if self.prefix else f"({part.number})"
        return _prose(part) if isinstance(part, str) else f"${latex_formula(part, inline=True)}$"

    def display(self, display: Display) -> str:
        lines = [
            line
            + (
                rf" \label{{{self.prefix}{n}}}" * bool(self.prefix)
                if n
                else r" \notag" * any(display.numbers)
            )
            for line, n in latex_lines(display, self.medium)
        ]
        name = ("align" if lines[1:] else "equation") + "*" * (not any(display.numbers))
        return "\n".join([rf"\begin{{{name}}}", " \\\\\n".join(lines), rf"\end{{{name}}}"])

    def block(self, block: Block) -> str:
        if isinstance(block, Display):
            return self.display(block)
        if isinstance(block, Algorithm):
            narrow = replace(self, medium=replace(PAGE, width=PAGE.width - 3))
            items = [r"\item " + narrow.blocks(step) for step in block.steps]
            lines = [
                RULE + r"\par\begingroup\csname @beginparpenalty\endcsname=10000",  # no break after the rule
                r"\begin{enumerate}",
                *items,
                r"\csname @endparpenalty\endcsname=10000 \end{enumerate}\endgroup",
                RULE,
            ]
            return "\n".join(lines)
        text = "".join(map(self.part, block.parts))
        return rf"\{'sub' * (block.level - 1)}section*{{{text}}}" if isinstance(block, Heading) else text

    def blocks(self, blocks: Iterable[Block]) -> str:
        """A display belongs to the paragraph before it."""
        return "".join(("\n" if isinstance(b, Display) else "\n\n") + self.block(b) for b in blocks).lstrip()


def latex_document(blocks: Iterable[Block], standalone: bool = False, title: str = "") -> str:
    """A whole document knows its own numbers, so one run of pdflatex is enough."""
    if standalone:
        return f"{PREAMBLE}\n{_Page('').blocks(blocks)}\n\n\\end{{document}}\n"
    return _Page(f"eq:{re.sub('[^A-Za-z0-9]+', '-', title)}:").blocks(blocks) + "\n"
