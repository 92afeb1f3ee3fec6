"""Markdown as GitHub reads it. Its fenced forms of mathematics keep backslashes and underscores intact."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

from symem.render.formats.latex import latex_formula, latex_lines
from symem.render.outline import Algorithm, Block, Display, Heading, Inline, Reference

# As entities, these start no markup: no emphasis, link, tag, table, mention or formula.
MARKUP = re.compile(r"[\\`*\[\]<>&$#|~@!\x00-\x1f]|\b_|_\b|^[-+=]|(?<=\d)[.)](?= )|:(?=\S)")


def _part(part: Inline) -> str:
    if isinstance(part, Reference):
        return f"({part.number})"
    if isinstance(part, str):
        return MARKUP.sub(lambda found: f"&#{ord(found[0])};", part)
    return f"$`{latex_formula(part, inline=True)}`$"


def aligned(display: Display) -> str:
    lines = [line + rf" \qquad ({number})" * bool(number) for line, number in latex_lines(display)]
    return lines[0] if len(lines) == 1 else "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _block(block: Block) -> str:
    if isinstance(block, Display):
        return f"```math\n{aligned(block)}\n```"
    if isinstance(block, Algorithm):
        steps = [f"**{count}.** {markdown_document(step)}" for count, step in enumerate(block.steps, 1)]
        return textwrap.indent("\n".join(steps), "> ", lambda line: True).replace("> \n", ">\n").rstrip()
    return ("#" * block.level + " " if isinstance(block, Heading) else "") + "".join(map(_part, block.parts))


def markdown_document(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"
