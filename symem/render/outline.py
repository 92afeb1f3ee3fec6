"""The tree of a document. Every string in it is plain text, which each format escapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symem.render.formula import Formula

Inline = str | Formula


@dataclass(frozen=True)
class Heading:
    level: int  # 1 is the title
    parts: tuple[Inline, ...]


@dataclass(frozen=True)
class Paragraph:
    parts: tuple[Inline, ...]


@dataclass(frozen=True)
class Display:
    """Formulas on lines of their own, aligned at their relations."""

    formulas: tuple[Formula, ...]


@dataclass(frozen=True)
class Algorithm:
    """Numbered steps in a frame."""

    steps: tuple[tuple[Paragraph | Display, ...], ...]


Block = Heading | Paragraph | Display | Algorithm


def say(template: str, *fillers: Inline | Sequence[Inline]) -> Paragraph:
    """A paragraph with one filler for each `{}`. A list is written "a, b and c"."""
    first, *pieces = template.split("{}")
    parts: list[Inline] = [first]
    for filler, piece in zip(fillers, pieces, strict=True):
        items = [filler] if isinstance(filler, Inline) else list(filler)
        for place, item in enumerate(items):
            parts += ["" if place == 0 else " and " if place == len(items) - 1 else ", ", item]
        parts.append(piece)
    return Paragraph(tuple(part for part in parts if part != ""))


def heading(level: int, template: str, *fillers: Inline | Sequence[Inline]) -> Heading:
    return Heading(level, say(template, *fillers).parts)


def show(*formulas: Formula) -> Display:
    return Display(formulas)


def run_on(sentences: Iterable[Paragraph]) -> Paragraph:
    return Paragraph(tuple(part for sentence in sentences for part in (" ", *sentence.parts))[1:])


def formulas_in(blocks: Iterable[Block]) -> list[Formula]:
    return [formula for block in blocks if isinstance(block, Display) for formula in block.formulas]
