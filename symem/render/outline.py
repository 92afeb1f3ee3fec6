"""The tree of a document. Every string in it is plain text, which each format escapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from symem.render.formula import Formula


@dataclass(frozen=True)
class Reference:
    """To a displayed formula, by the number that `numbered` gives it."""

    formula: Formula
    number: int = 0


Inline = str | Formula | Reference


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
    numbers: tuple[int, ...] = ()  # 0 for none
    is_method: bool = False  # they say how to integrate, and the textbook module has a function that does so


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


def formulas_in(blocks: Iterable[Block], with_methods: bool = True) -> list[Formula]:
    displays = (
        block for block in blocks if isinstance(block, Display) and (with_methods or not block.is_method)
    )
    return [formula for display in displays for formula in display.formulas]


def numbered(blocks: Sequence[Block], every: bool) -> list[Block]:
    """With a number for each formula outside the frame, or only for those that the text refers to."""
    framed = (
        part for block in blocks if isinstance(block, Algorithm) for step in block.steps for part in step
    )
    inline = (part for block in (*blocks, *framed) if isinstance(block, Paragraph) for part in block.parts)
    cited, numbers = {part.formula: 0 for part in inline if isinstance(part, Reference)}, count(1)

    def number(formula: Formula) -> int:
        if cited.get(formula) != 0:
            return next(numbers) if every else 0
        cited[formula] = next(numbers)
        return cited[formula]

    def resolved(block: Any) -> Any:
        if isinstance(block, Algorithm):
            return Algorithm(tuple(tuple(map(resolved, step)) for step in block.steps))
        if isinstance(block, Paragraph):
            return Paragraph(tuple(map(resolved, block.parts)))
        return Reference(block.formula, cited[block.formula]) if isinstance(block, Reference) else block

    blocks = [
        replace(b, numbers=tuple(map(number, b.formulas))) if isinstance(b, Display) else b for b in blocks
    ]
    return list(map(resolved, blocks))
