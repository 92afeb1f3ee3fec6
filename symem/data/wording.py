"""Pieces of the messages about data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from symem.runtime.layout import Variable

MOST_LISTED = 30
LONGEST_QUOTE = 60
LONGEST_LABEL = 30
FILL_OR_DROP = "fill in the cell, or leave out such rows with --drop-incomplete"


def quoted(text: str) -> str:
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "...")


def printable(text: str) -> str:
    """A control character in a label must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def short_label(label: object) -> str:
    text = printable(str(label))
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def listing(names: Iterable[str]) -> str:
    names = list(names)
    shown = ", ".join(map(quoted, names[:MOST_LISTED])) or "none"
    return shown if len(names) <= MOST_LISTED else f"{shown} and {len(names) - MOST_LISTED} more"


def choices(name: str, known: Iterable[str], kind: str) -> str:
    """The remedy for an unknown name: the nearest known one, and all of them."""
    known = list(known)
    nearest = get_close_matches(name.casefold(), folded := {each.casefold(): each for each in known}, n=1)
    guess = f"did you mean {quoted(folded[nearest[0]])}? " if nearest else ""
    return f"{guess}the {kind} are: {listing(known)}"


def declared(variable: Variable) -> str:
    """As in "x[n, d]"."""
    return element(variable.name, variable.shape)


def element(name: str, index: Sequence[object]) -> str:
    """As in "mu[0, 1]"."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def shape_words(shape: tuple[int, ...]) -> str:
    if len(shape) > 1:
        return "shape " + " x ".join(map(str, shape))
    return f"{shape[0]} value{'s' * (shape[0] != 1)}" if shape else "a single value"


def numbered_row(row: int, source: str = "") -> str:
    return f"row {row} (counting from 0)" + (source and f" of {source}")
