"""The errors that a user can cause."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Integral


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    """A stretch of a spec: `source.text[start:end]`."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    def contains(self, other: Span) -> bool:
        return self.start <= other.start < self.end

    def excerpt(self) -> str:
        """The place, its line and a caret under the stretch."""
        text = self.source.text
        begin = text.rfind("\n", 0, self.start) + 1
        line = text[begin:].partition("\n")[0]
        column = self.start - begin
        lead = "".join("\t" if letter == "\t" else " " for letter in line[:column])
        carets = "^" * max(1, min(self.end - self.start, len(line) - column))
        margin = " " * (len(str(self.line)) + 1)
        return (
            f"{margin}--> {self.source.name}:{self.line}:{column + 1}\n"
            f"{margin} |\n {self.line} | {line}\n{margin} | {lead}{carets}"
        )


class SymemError(Exception):
    """A fault in a spec, the data or the options: the cause, the remedy and, in a spec, the place."""

    status = 2

    def __init__(self, cause: str, remedy: str = "", span: Span | None = None) -> None:
        super().__init__(cause, remedy, span)
        self.cause, self.remedy, self.span = cause, remedy, span

    def __str__(self) -> str:
        lines = [self.cause]
        if self.span:
            lines.append(self.span.excerpt())
        if self.remedy:
            lines.append(f"   = {self.remedy}")
        return "\n".join(lines)


class SpecError(SymemError):
    """The spec is faulty, or asks for something that the engine cannot derive."""

    def __init__(self, cause: str, remedy: str, span: Span | None) -> None:
        super().__init__(cause, remedy, span)


class DataError(SymemError):
    """The data cannot be read, or does not suit the spec."""


class NoFitError(SymemError):
    """The spec and the data are sound, but the objective has no maximum that EM could reach."""

    status = 3


def check_count(keyword: str, count: int, most: int, least: int = 1) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or not least <= count <= most:
        raise SymemError(f"{keyword} cannot be {count!r}", f"give a whole number from {least} to {most:,}")
