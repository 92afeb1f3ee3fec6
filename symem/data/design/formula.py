"""From the text of a formula to its terms.

Formulaic would run a call as Python. So it only expands the operators, between names that stand for the
columns and the calls.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any, NamedTuple

from symem.data.design.calls import TOKEN, Tree, parse_call
from symem.data.wording import quoted
from symem.errors import DataError

LONGEST, MOST_TERMS = 20_000, 100_000
LIST = ""  # the formula of a list of columns: a term for each, and never a column of ones
USAGE = "write it as in ~ fem*mar + log(age), and put a name with spaces or signs in backticks"
REMEDIES = {
    "~": "leave out the outcome, which the spec names",
    "|": "a random effect is a latent of the spec",
}


class Covariate(NamedTuple):
    """A column or a call."""

    title: str
    tree: Tree


class Terms(NamedTuple):
    intercept: bool
    products: tuple[tuple[Covariate, ...], ...]  # in R's order, and so are the covariates of each


@lru_cache(maxsize=64)
def parse_formula(text: str, rest: tuple[str, ...]) -> Terms:
    """`rest` are the columns that a dot stands for."""
    dot = [Covariate(name, ("column", name)) for name in rest]
    if text == LIST:
        return Terms(True, tuple((each,) for each in dot))
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    pieces = list(scan(text))
    order: dict[Tree, Covariate] = {}
    for piece in pieces:
        for each in dot if piece == "." else [] if isinstance(piece, str) else [piece]:
            order.setdefault(each.tree, each)
    names, covariates = {tree: f"v{at}" for at, tree in enumerate(order)}, list(order.values())
    plain = " ".join(piece if isinstance(piece, str) else names[piece.tree] for piece in pieces)
    parser, context = (
        DefaultFormulaParser(),
        {"__formulaic_variables_available__": [names[c.tree] for c in dot]},
    )
    try:
        _count_terms(parser.get_ast(plain), len(dot), text)
        terms: Any = parser.get_terms(plain, context=context).root
    except (FormulaicError, TypeError):  # the second for a / with nothing on its left
        raise DataError(f"the formula {quoted(text)} cannot be read", USAGE) from None
    except RecursionError:
        raise DataError(f"the formula {quoted(text)} is too long", "write . for all other columns") from None
    places = [sorted(int(each.expr[1:]) for each in term.factors if each.expr != "1") for term in terms]
    products = (tuple(covariates[at] for at in term) for term in sorted(places, key=len) if term)
    return Terms([] in places, tuple(products))


def scan(text: str) -> Iterator[Covariate | str]:
    """The covariates, and the signs between them."""
    if len(text) > LONGEST:
        raise DataError(f"a formula has at most {LONGEST:,} characters", "write . for all other columns")
    if text != LIST and not text.startswith("~"):
        raise DataError(f"the formula {quoted(text)} does not start with ~", REMEDIES["~"])
    tokens, at, depth = list(TOKEN.finditer(text)), 1, 0
    words = [*(token[0] for token in tokens), ""]
    while at < len(tokens):
        token, word, size = tokens[at], words[at], 1
        if token["name"] and words[at + 1] == "(":
            depths = accumulate((each == "(") - (each == ")") for each in islice(words, at + 1, None))
            size = next((count for count, open_ in enumerate(depths, 2) if not open_), len(tokens) - at)
            title = " ".join(text[token.start() : tokens[at + size - 1].end()].split())
            yield Covariate(title, parse_call(tokens[at : at + size], title))
        elif token["name"]:
            yield Covariate(word.strip("`"), ("column", word.strip("`")))
        elif word in (*"+-*/:^().", "**") or _is_in_place(words[at - 1], word, words[at + 1], depth):
            depth += (word == "(") - (word == ")")
            yield word
        else:
            cause = f"the formula {quoted(text)} cannot have {quoted(word)} at character {token.start() + 1}"
            raise DataError(cause, REMEDIES.get(word, f"{USAGE}, and arithmetic in I(...)"))
        at += size


def _is_in_place(before: str, number: str, after: str, depth: int) -> bool:
    """A number is a power, or it adds or removes the ones."""
    if before in ("^", "**"):
        return bool(re.fullmatch("[1-9][0-9]?", number))
    return number in ("0", "1") and not depth and {before, after} <= {"~", "+", "-", ""}


def _count_terms(node: Any, dot: int, text: str) -> int:
    """How many terms formulaic would form, before it merges any."""
    total = 0
    while (sign := node.operator.symbol if hasattr(node, "args") else "") in ("+", "-"):  # a long sum is deep
        total += sum(_count_terms(each, dot, text) for each in node.args[1:])
        node = node.args[0]
    counts = [_count_terms(each, dot, text) for each in getattr(node, "args", ())]
    if sign in ("^", "**"):
        if not (power := str(getattr(node.args[1], "token", ""))).isdecimal():
            raise DataError(f"a power in the formula {quoted(text)} is not a whole number", USAGE)
        total += counts[0] ** int(power)
    elif sign in ("*", ":"):
        total += counts[0] * counts[1] + sum(counts) * (sign == "*")
    else:
        total += dot if sign == "." else sum(counts) or 1
    if total > MOST_TERMS:
        cause = f"the formula {quoted(text)} multiplies out to more than the limit of {MOST_TERMS:,} terms"
        raise DataError(cause, "ask for interactions of fewer columns")
    return total
