"""HTML with MathML, which browsers draw themselves: no script, no font and no network."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from html import escape

from symem.render.formats.boxes import (
    GAPS,
    Box,
    Fence,
    Gap,
    Glyph,
    Grid,
    Medium,
    Root,
    Row,
    Scripts,
    Stacked,
    ems,
)
from symem.render.formats.layout import Layout
from symem.render.formats.lines import set_lines
from symem.render.greek import GREEK_NAMES
from symem.render.outline import Algorithm, Block, Display, Heading, Inline, Reference

SCREEN = Medium(37, ems)
STYLE = """\
.symem-derivation { max-width: 46em; line-height: 1.5; }
.symem-derivation math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math;
  font-size: 1.08em; }
.symem-derivation .display { display: grid; grid-template-columns: 1fr auto auto auto 1fr;
  align-items: baseline; row-gap: .6em; margin: .8em 0;
  padding: .3em 0; overflow: auto hidden; }
.symem-derivation .display > :nth-child(4n + 1) { grid-column: 2; justify-self: end; }
.symem-derivation .display > :nth-child(4n + 3):not(:empty) { margin-left: 2em; }
.symem-derivation .display > :nth-child(4n) { justify-self: end; padding-left: 1em; }
.symem-derivation mtd { padding: .15em .5em; }
.symem-derivation mover[accent] > mo { padding-bottom: .15em; }
.symem-derivation .algorithm { border: 1px solid; padding: .3em 1em .3em 2.5em; }
"""
PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 17px "Latin Modern Roman", Cambria, Georgia, serif;
  max-width: 46em; margin: 2em auto; padding: 0 1em; }}
</style>
</head>
<body>
{body}</body>
</html>
"""
FENCE_HEIGHTS = ("", "", "1.8em", "2.4em")
SPACES = {"binary": 0.22, "tight": 0.22, "relation": 0.28, "big": 0.1}


def _bold(letter: str) -> str:
    """Browsers ignore `mathvariant=bold`, and draw Unicode's own bold letters."""
    words = [
        word for word in unicodedata.name(letter, "").split() if word not in ("LATIN", "GREEK", "LETTER")
    ]
    slant = "ITALIC " * (not letter.isascii() and letter.islower())
    try:
        return unicodedata.lookup(f"MATHEMATICAL BOLD {slant}{' '.join(words)}")
    except KeyError:
        return letter


def _glyph(glyph: Glyph, small: bool) -> str:
    text = escape("".join(map(_bold, glyph.text)) if glyph.kind == "bold" else glyph.text)
    if glyph.kind in ("number", "words"):
        return f"<mn>{text}</mn>" if glyph.kind == "number" else f"<mtext>{text}</mtext>"
    is_capital_greek = glyph.text in GREEK_NAMES and glyph.text.isupper()
    if glyph.kind == "italic" and not is_capital_greek:
        return f"<mi>{text}</mi>" if len(glyph.text) == 1 else f'<mi style="font-style:italic">{text}</mi>'
    if glyph.kind in ("bold", "upright", "italic"):
        return f'<mi mathvariant="normal">{text}</mi>'
    space = 0 if small else SPACES.get(glyph.kind, 0)
    after = 0.17 if glyph.text == "," and not small else 0 if glyph.kind == "big" else space
    return f'<mo lspace="{space}em" rspace="{after}em" stretchy="false">{text}</mo>'


def _box(box: Box, small: bool) -> str:
    if isinstance(box, Glyph):
        return _glyph(box, small)
    if isinstance(box, Gap):
        return f'<mspace width="{GAPS[box.kind]}em"></mspace>' if GAPS[box.kind] else ""
    if isinstance(box, Fence):
        size = FENCE_HEIGHTS[box.height]
        stretch = (
            f'stretchy="true" symmetric="true" minsize="{size}" maxsize="{size}"'
            if size
            else 'stretchy="false"'
        )
        return f'<mrow><mo lspace="0" rspace="0" {stretch}>{box.text}</mo><mspace></mspace><mi></mi></mrow>'
    if isinstance(box, Scripts):
        has_limits = isinstance(box.base, Glyph) and box.base.text in "∑∏"
        below, above = ("under", "over") if has_limits else ("sub", "sup")
        tag = "m" + below * bool(box.below) + above * bool(box.above)
        inside = _box(box.base, small) + "".join(_row(row, True) for row in (box.below, box.above) if row)
        return f"<{tag}>{inside}</{tag}>" if box.below or box.above else inside
    if isinstance(box, Stacked):
        style = ' displaystyle="false"' * box.small
        return f"<mfrac{style}>{_row(box.top, small)}{_row(box.bottom, small)}</mfrac>"
    if isinstance(box, Root):
        return f"<msqrt>{_row(box.body, small)}</msqrt>"
    if isinstance(box, Grid):
        rows = ("".join(f"<mtd>{_row(cell, small)}</mtd>" for cell in cells) for cells in box.rows)
        return f"<mrow><mo>[</mo><mtable><mtr>{'</mtr><mtr>'.join(rows)}</mtr></mtable><mo>]</mo></mrow>"
    mark = "^" if box.name == "hat" else "~"
    return f'<mover accent="true">{_box(box.base, small)}<mo stretchy="false">{mark}</mo></mover>'


def _row(row: Row, small: bool = False) -> str:
    return f"<mrow>{''.join(_box(box, small) for box in row)}</mrow>"


def _part(part: Inline) -> str:
    if isinstance(part, Reference):
        return f"({part.number})"
    return (
        escape(part)
        if isinstance(part, str)
        else f"<math>{_row(Layout(SCREEN, small=True).row(part))}</math>"
    )


def _cell(row: Row) -> str:
    return f'<span><math displaystyle="true">{_row(row)}</math></span>' if row else "<span></span>"


def _block(block: Block, medium: Medium) -> str:
    if isinstance(block, Display):
        cells = "\n".join(
            f"{''.join(map(_cell, line[:3]))}<span>{f'({line.number})' * bool(line.number)}</span>"
            for line in set_lines(block, medium)
        )
        return f'<div class="display">\n{cells}\n</div>'
    if isinstance(block, Algorithm):
        narrow = replace(medium, width=medium.width - 3)
        items = "\n".join(
            f"<li>{''.join(_block(part, narrow) for part in step)}</li>" for step in block.steps
        )
        return f'<ol class="algorithm">\n{items}\n</ol>'
    tag = f"h{block.level}" if isinstance(block, Heading) else "p"
    return f"<{tag}>{''.join(map(_part, block.parts))}</{tag}>"


def html_body(blocks: Iterable[Block]) -> str:
    """One element with its own style, for any page to embed."""
    body = "\n".join(_block(block, SCREEN) for block in blocks)
    return f'<div class="symem-derivation">\n<style>\n{STYLE}</style>\n{body}\n</div>\n'


def html_document(blocks: Iterable[Block], title: str) -> str:
    return PAGE.format(title=escape(title), body=html_body(blocks))
