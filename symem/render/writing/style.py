"""The user's own symbols and index letters."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symem.errors import SymemError
from symem.language.mistakes import suggest
from symem.render.formula import Letter
from symem.render.greek import GREEK

SQUARE = re.compile(r"\^(?:2|\{2\})")
SIMPLE = re.compile(r"(\\?[^\W\d_]+)(?:_([A-Za-z0-9]|\\[A-Za-z]+)|_\{([A-Za-z0-9]+|\\[A-Za-z]+)\})?")


@dataclass(frozen=True)
class Style:
    symbols: Mapping[str, str] = field(default_factory=dict)  # LaTeX for a name of the spec
    indices: Mapping[str, str | Sequence[str]] = field(default_factory=dict)  # the letters along a size

    def letters(self, names: Collection[str]) -> dict[str, Letter]:
        """A letter with a subscript or a square shows in every format, anything else in LaTeX alone."""
        letters = {}
        for name, latex in _among(self.symbols, names, "name").items():
            _require_one_formula(name, latex)
            letters[name] = _simple(latex.strip()) or Letter(name, latex=latex.strip())
        if len(set(letters.values())) < len(letters):
            raise SymemError("two names are given the same symbol", "give each its own")
        return letters

    def index_letters(self, sizes: Collection[str]) -> dict[str, list[Letter]]:
        letters = {}
        for size, own in _among(self.indices, sizes, "size").items():
            words = re.split(r"[\s,]+", own.strip()) if isinstance(own, str) else list(map(str, own))
            letters[size] = [letter for word in words if (letter := index_letter(word.lstrip("\\")))]
            if len(letters[size]) < len(words):
                raise SymemError(
                    f"{own!r} is no list of letters for {size}", "write single letters, as in i,j"
                )
        return letters


def _simple(latex: str) -> Letter | None:
    """The square may stand before the subscript or after it."""
    rest, squares = SQUARE.subn("", latex.replace(r"\varepsilon", r"\epsilon"), count=1)
    found = SIMPLE.fullmatch(rest)
    if not found or (squares and not re.search(SQUARE.pattern + "(_|$)", latex)):
        return None
    stem, suffix = found[1], found[2] or found[3] or ""
    stem, suffix = (
        GREEK.get(stem.lstrip("\\"), stem),
        GREEK.get(suffix[1:], suffix) if "\\" in suffix else suffix,
    )
    return Letter(stem, suffix, bool(squares)) if len(stem) == 1 and "\\" not in suffix else None


def index_letter(name: str) -> Letter | None:
    return Letter(GREEK.get(name, name)) if name in GREEK or (len(name) == 1 and name.isalpha()) else None


def stem_of(letter: Letter) -> Letter:
    """The first plain or Greek letter in it, which nothing else may then be."""
    words = (word.lstrip("\\") for word in re.findall(r"\\[A-Za-z]+|[A-Za-z]", letter.latex))
    return next(filter(None, map(index_letter, words)), Letter(letter.text))


def _among(given: Mapping[str, Any], known: Collection[str], what: str) -> Mapping[str, Any]:
    for name in given:
        if name not in known:
            raise SymemError(f"the spec has no {what} {name}", suggest(str(name), known))
    return given


def _require_one_formula(name: str, latex: object) -> None:
    """It must not end the formula, the line or the group in which it stands."""
    rest = re.sub(r"\\[{}%$&#]", "x", latex) if isinstance(latex, str) and latex.isprintable() else ""
    while (inner := re.sub(r"\{([^{}]*)\}", r"(\1)", rest)) != rest:
        rest = inner
    if not rest.strip() or re.search(r"[{}%$&#`]|\\\\|\\\s*$", rest):
        remedy = r"write one symbol with balanced braces and no $, such as \sigma^2_\varepsilon"
        raise SymemError(f"{latex!r} cannot be the symbol of {name}", remedy)
