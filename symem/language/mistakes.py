"""What to say of text that the grammar does not accept."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable

from lark import Token

from symem.errors import Source, Span, SpecError
from symem.language.habits import CAUTIONS, FORMULAS, folded, rewritten, synonym
from symem.language.tokens import OPENING_WORDS, span_of

RESERVED = ("for", "in", "if", "elif", "else", "and", "or", "not")
STATEMENTS = (
    "a line is a declaration, x ~ Distribution(...), or opens with for, if, let, fix, observe or factor"
)
APPROXIMATIONS = "write `approximate laplace(u, v)` or `approximate q(a) q(b, c)`"
CHARACTER_REMEDIES = {
    "^": "write ** for a power",
    "&": "write and",
    "!": "write not, or != to compare",
    ";": "put each statement on its own line",
    "\\": "a line continues inside brackets",
    ".": "only .T may follow a value; write functions plainly, as in exp(x), and the circle constant as PI",
    **dict.fromkeys("{}", "indentation makes blocks, and square brackets make lists"),
    **dict.fromkeys("\"'", "close the label's quotes on the same line"),
}
LISTED_CANDIDATES = 30


def suggest(name: str, candidates: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest candidate, or else all of them."""
    known = list(dict.fromkeys(candidates))
    by_folded = {folded(candidate): candidate for candidate in known}
    if folded(name) not in by_folded and (own := synonym(name, known)):
        return f"did you mean {own}?" + (f" {CAUTIONS[name]}" if name in CAUTIONS else "")
    if "logdet" in known and folded(name) in FORMULAS:
        return f"write it out, as {FORMULAS[folded(name)]}"
    if "Bernoulli" in known and folded(name).endswith("logit"):
        return "put sigmoid(...) round the argument of Bernoulli or Binomial, or softmax(...) for Categorical"
    if "Normal" in known and re.match("half|trunc", folded(name)):
        return "truncate with given, as in x[j] ~ Normal(0, sd=s) given x[j] > 0"
    # Distributions with names that are only alike are different distributions.
    if nearest := difflib.get_close_matches(folded(name), by_folded, 1, 0.8 if "Normal" in known else 0.6):
        return f"did you mean {by_folded[nearest[0]]}?"
    if not known:
        return "declare it first"
    listed = ", ".join(known[:LISTED_CANDIDATES]) + ", ..." * (len(known) > LISTED_CANDIDATES)
    return f"use one of {listed}" + f"; or define it, under distribution {name}(x: real | ...):" * (
        "Normal" in known
    )


def _habit(source: Source, place: int) -> str | None:
    """The remedy for the line that holds this place, if it is in the manner of another language."""
    return rewritten(source.text[source.text.rfind("\n", 0, place) + 1 :].partition("\n")[0])


def stray_character(source: Source, place: int) -> SpecError:
    character = source.text[place]
    shown = character if character.isprintable() else f"U+{ord(character):04X}"
    if not character.isascii():
        shown += f" ({unicodedata.name(character, 'unnamed').lower()})"
    remedy = "names have letters, digits and _; operators, quotes and spaces are plain ASCII"
    return SpecError(
        f"the character {shown} cannot stand here",
        _habit(source, place) or CHARACTER_REMEDIES.get(character, remedy),
        Span(source, place, place + 1),
    )


def unexpected_token(token: Token, line: list[Token], expected: Collection[str], source: Source) -> SpecError:
    place = next((place for place, other in enumerate(line) if other is token), 0)
    first = line[0]
    if place == 1 and first.type == "NAME" and token.type == "NAME":
        remedy = suggest(first, [*OPENING_WORDS, "for", "if"])
        remedy = _habit(source, first.start_pos or 0) or (remedy if remedy.endswith("?") else STATEMENTS)
        return SpecError(f"no statement opens with {first}", remedy, span_of(first, source))
    cause, remedy = (
        _misplaced_line(token, expected)
        or _misplaced_sign(token, line[:place], expected)
        or _plain(token, expected)
    )
    is_one_line = first.line == line[-1].line and token.type not in ("_INDENT", "_DEDENT", "$END")
    habit = _habit(source, first.start_pos or 0) if is_one_line else None
    return SpecError(cause, habit or remedy, span_of(token, source))


def _misplaced_line(token: Token, expected: Collection[str]) -> tuple[str, str] | None:
    if "_INDENT" in expected:
        return "an indented block must follow the colon", "indent the lines that belong to it"
    if token.type == "_INDENT":
        return "this line is indented, but no block opens above it", "align it with the line before"
    if token.type in ("ROLE", "_SIZE", "_REPORT", "_APPROXIMATE", "_DISTRIBUTION"):
        return (
            f"{'an' if token == 'approximate' else 'a'} {token} line belongs at the top level",
            "move it out of the block",
        )
    if token.type == "CLAUSE":
        return (
            f"a {token} line belongs in a distribution",
            "indent it under distribution Name(x: real | ...):",
        )
    if "CLAUSE" in expected:
        remedy = "use let, support, period, density, logdensity, mean or draw"
        return "this line cannot stand in a distribution", remedy
    if token in ("else", "elif") and "_LET" in expected:
        return f"this {token} follows no if", "align it with its if"
    return None


def _misplaced_sign(token: Token, before: list[Token], expected: Collection[str]) -> tuple[str, str] | None:
    if not before:
        return None
    opener, last = before[0], before[-1]
    if opener.type == "_APPROXIMATE":
        return "this approximate line is not well formed", APPROXIMATIONS
    in_subscript = sum((word == "[") - (word == "]") for word in before) > 0
    if in_subscript and ":" in (token, last) and opener.type != "ROLE":
        return "a slice with bounds is not part of the language", "take a whole axis with :, or use a loop"
    if token in RESERVED and "NAME" in expected:
        return f"{token} is a keyword, and a name or a value must stand here", "choose another name"
    if "_RANGE" in expected:
        return "a loop runs over a range", "write for j in range(n):"
    if token == "=" and opener.type == "NAME" and "~" not in before:
        return "a bare = is no statement", "write ~ for a distribution, or let name = ... to name a value"
    if token == "=" and "COMPARE" in expected:
        return "a single = cannot stand here", "write == to compare"
    if token == "|" and opener.type != "_DISTRIBUTION":
        return "| cannot stand here", "write or in a condition, abs(x) for a size, and given for truncation"
    if "~" in (last, *before[-2:-1]):
        return "a distribution and its arguments must follow ~", "write, for example, x ~ Normal(0, var=1)"
    if token.type == "_NEWLINE":
        return _unfinished(before, expected)
    if token.type in ("NAME", "NUMBER", "LPAR") and last.type in ("NAME", "NUMBER", "RPAR", "RSQB"):
        return f"something is missing before {token}", "put an operator such as *, a comma or a colon between"
    return None


def _unfinished(line: list[Token], expected: Collection[str]) -> tuple[str, str]:
    if line[0].type == "ROLE":
        return "this declaration needs a domain", f"write, for example, {line[0]} x[n]: real"
    if line[0] in ("for", "if", "elif", "else", "distribution") and "COLON" in expected:
        return "a colon is missing", "end the line with :"
    if "TILDE" in expected and line[0].type == "NAME":
        return "this line is not a statement", STATEMENTS
    return "the line ends too early", "finish it; a line continues only inside brackets"


def _plain(token: Token, expected: Collection[str]) -> tuple[str, str]:
    if "_LET" in expected:
        return f"no statement opens with {token}", STATEMENTS
    wanted = {
        "NUMBER": "a value",
        "NAME": "a name",
        "ELSE": "else",
        "IN": "in",
        "TILDE": "~",
        "EQUAL": "=",
        "COLON": "a colon",
        "COMMA": "a comma",
        "_NEWLINE": "the end of the line",
    }
    choices = " or ".join(words for kind, words in wanted.items() if kind in expected)
    return f"{token} cannot stand here", f"expected {choices}" if choices else "remove it"
